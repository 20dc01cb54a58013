"""The deploy mode and the settings with which a Spark job is submitted."""

import json

from tests.dags.helpers import run_airflow_script
from tests.support.project import ProjectFixture

MASTER = "spark://127.0.0.1:7077"
SET_CONNECTION = f"import os; os.environ['AIRFLOW_CONN_BASKETRY_SPARK'] = {MASTER!r}"


def test_spark_task_rejects_cluster_deploy_mode_on_a_standalone_cluster(tmp_path):
    spark = {"conf": {"spark.submit.deployMode": "cluster"}}
    project = ProjectFixture(tmp_path).update_config(spark=spark)
    cluster_mode, client_mode = {"deploy-mode": "cluster"}, {"deploy-mode": "client"}
    connections = [
        json.dumps({"conn_type": "spark", "host": MASTER, "extra": cluster_mode}),
        f"{MASTER}?deploy-mode=cluster",
        MASTER,
        json.dumps({"conn_type": "spark", "host": MASTER, "extra": client_mode}),
        json.dumps({"conn_type": "spark", "host": "yarn", "extra": cluster_mode}),
    ]
    script = f"""
import json, os
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk.exceptions import AirflowFailException
from basketry.dags.operators import SparkJobOperator
from basketry.jobs.runtime import spark_install

outcomes = []
spark_install.install_spark_jars = lambda *arguments: None
SparkSubmitOperator.execute = lambda self, context: outcomes.append("submitted")
for connection in {connections!r}:
    os.environ["AIRFLOW_CONN_BASKETRY_SPARK"] = connection
    try:
        SparkJobOperator(task_id="ingest", job="ingest").execute({{}})
    except AirflowFailException as error:
        outcomes.append(str(error))
print(json.dumps(outcomes))
"""
    json_error, uri_error, config_error, *other_outcomes = run_airflow_script(project, script)
    assert json_error == uri_error
    assert json_error.startswith('"deploy-mode" in the Airflow connection basketry_spark')
    assert f"{MASTER} cannot run Python jobs in cluster deploy mode" in json_error
    assert config_error.startswith('"spark.submit.deployMode" in the config')
    assert other_outcomes == ["submitted"] * 2


def test_credentials_in_spark_conf_are_masked_in_the_task_log(tmp_path):
    settings = {
        "spark.hadoop.fs.s3a.session.token": "credential-1",
        "spark.hadoop.fs.azure.account.key.shop.dfs.core.windows.net": "credential-2",
        "spark.sql.session.timeZone": "Europe/London",
    }
    script = """
import json
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk._shared.secrets_masker import redact
from basketry.dags.operators import SparkJobOperator
from basketry.jobs.runtime import spark_install

spark_install.install_spark_jars = lambda *arguments: None
SparkSubmitOperator.execute = lambda self, context: print(json.dumps(redact(str(self.conf))))
SparkJobOperator(task_id="ingest", job="ingest").execute({})
"""
    project = ProjectFixture(tmp_path).update_config(spark={"conf": settings})
    logged_settings = run_airflow_script(project, f"{SET_CONNECTION}\n{script}")
    assert "Europe/London" in logged_settings
    assert "credential" not in logged_settings
