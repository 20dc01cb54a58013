"""Which tasks still run after a failure. Airflow runs the DAGs, with the jobs replaced by stubs."""

import pytest

from tests.dags.helpers import TASK_SETTINGS, run_airflow_script
from tests.support.project import REPOSITORY_ROOT, ProjectFixture

pytestmark = pytest.mark.scenario

SCRIPT = """
import json, os
os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = {dags_directory!r}
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "false"
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.utils.db import initdb
from basketry.dags import basketry_finetune, basketry_nightly, basketry_train, operators

def execute(operator, context):
    if operator.task_id in failing_ids:
        raise AirflowFailException("broken input")
    if operator.task_id in skipped_ids:
        raise AirflowSkipException("no purchases")

operators.SparkJobOperator.execute = operators.CommandOperator.execute = execute
initdb()
results = {{}}
for name, (dag_name, failing_ids, skipped_ids) in {scenarios!r}.items():
    dag = globals()[f"basketry_{{dag_name}}"].dag
    run = dag.test()
    succeeded_ids = [
        instance.task_id
        for instance in run.get_task_instances()
        if instance.state == "success" and not instance.task_id.startswith("after_")
    ]
    results[name] = [run.state, sorted(succeeded_ids)]
print(json.dumps(results))
"""

# Each scenario has the DAG, the tasks that fail and the tasks that are skipped.
SCENARIOS = {
    "broken inputs": ("nightly", ["ingest", "score", "monitor"], []),
    "invalid purchases": ("nightly", ["validate"], []),
    "backfill without purchases": ("nightly", [], ["score"]),
    "broken model": ("train", ["curate", "train_basket_completion"], []),
    "invalid baskets": ("train", ["validate"], []),
    "broken labels": ("finetune", ["prepare_tea"], []),
}
EXPECTED = {
    "broken inputs": ["failed", ["maintain", "report", "validate", "validate_output"]],
    "invalid purchases": ["failed", ["ingest"]],
    "backfill without purchases": ["success", ["ingest", "validate"]],
    "broken model": ["failed", ["evaluate", "promote", "train_next_basket", "validate"]],
    "invalid baskets": ["failed", ["curate"]],
    "broken labels": ["failed", ["evaluate_jam", "finetune_jam", "prepare_jam", "promote_jam"]],
}


def test_failure_stops_only_dependent_tasks_and_fails_the_run(tmp_path):
    project = ProjectFixture(tmp_path).update_config(
        tasks={"tea": TASK_SETTINGS, "jam": TASK_SETTINGS}, airflow={"retries": 0}
    )
    script = SCRIPT.format(dags_directory=str(REPOSITORY_ROOT / "dags"), scenarios=SCENARIOS)
    assert run_airflow_script(project, script) == EXPECTED
