"""Alerts about failed tasks."""

import pytest

from tests.dags.helpers import run_airflow_script
from tests.support.alert_servers import SECRET, list_titles, start_webhook_server
from tests.support.project import ProjectFixture

FAILING_DAGS = """
import time
from datetime import timedelta
from airflow.sdk import DAG, task
from basketry.dags import defaults
from basketry.dags.operators import CommandOperator, SparkJobOperator

options = defaults.build_dag_defaults(defaults.load_config_if_valid())
with DAG("invalid_input", **options):
    SparkJobOperator(task_id="spark_job", job="ingest")
    CommandOperator(task_id="command", arguments=["ingest"])
with DAG("timeout", **options):
    task(task_id="sleep", execution_timeout=timedelta(seconds=1))(lambda: time.sleep(30))()
"""


def test_each_failed_dag_run_alerts_once(tmp_path):
    script = """
import json, sys
from types import SimpleNamespace
from basketry.dags.factories.nightly import create_nightly_dag
from basketry.dags.operators import CommandOperator

dag = create_nightly_dag()
imported = [name for name in ("apprise", "basketry.alerts") if name in sys.modules]
(callback,) = {callback for task in dag.tasks for callback in task.on_failure_callback}
assert all(task.on_failure_callback for task in dag.tasks)

def build_context(run_id, clear_number=0):
    dag_run = SimpleNamespace(dag_id=dag.dag_id, run_id=run_id, clear_number=clear_number)
    return {"dag_run": dag_run, "ti": SimpleNamespace(task_id="score")}

def run_ingest(run_id):
    context = build_context(run_id)
    try:
        CommandOperator(task_id="ingest", arguments=["ingest"]).execute(context)
    except Exception as error:
        return context | {"exception": error}

callback(run_ingest("invalid-input"))
from basketry.dags.operators import require_config
from basketry.workspace.manifest import Workspace
with Workspace(require_config()).acquire_writer_lock():
    run_ingest("succeeds-on-retry")
for clear_number in (0, 0, 1):
    callback(build_context("killed", clear_number))
print(json.dumps(imported))
"""
    with start_webhook_server() as webhook:
        project = ProjectFixture(tmp_path)
        project.update_config(lock_timeout=0, alerts={"urls": [webhook.url]})
        assert run_airflow_script(project, script) == []
    assert list_titles(webhook) == ["ingest failed", "score failed", "score failed"]
    invalid_input, killed, rerun = (message["message"] for message in webhook.messages)
    assert "Stage: ingest" in invalid_input
    assert "basketry_nightly invalid-input" in invalid_input
    assert "The process was killed" in killed
    assert "(rerun 1)" in rerun


@pytest.mark.scenario
def test_airflow_alerts_once_for_invalid_input_and_for_a_retried_timeout(tmp_path):
    (tmp_path / "dags").mkdir()
    (tmp_path / "dags" / "failing.py").write_text(FAILING_DAGS)
    project = ProjectFixture(tmp_path).update_config(
        alerts={"urls": ["env:BASKETRY_ALERT_URL"]}, airflow={"retries": 1, "retry_seconds": 0}
    )
    commands = ["db migrate", "dags test invalid_input", "dags test timeout"]
    with start_webhook_server() as webhook:
        for command in commands:
            result = project.run_process(
                *("airflow", *command.split()),
                BASKETRY_ALERT_URL=webhook.url,
                BASKETRY_CONFIG=str(project.config_path),
                AIRFLOW_HOME=str(tmp_path / "airflow"),
                AIRFLOW__CORE__DAGS_FOLDER=str(tmp_path / "dags"),
                AIRFLOW__CORE__LOAD_EXAMPLES="false",
            )
            assert SECRET not in result.stdout + result.stderr
    assert list_titles(webhook) == ["ingest failed", "sleep failed"]
    assert "Error: AirflowTaskTimeout" in webhook.messages[1]["message"]
