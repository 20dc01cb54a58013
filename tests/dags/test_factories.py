"""The DAGs' imports, task settings and run dates."""

from datetime import date

import pytest

from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import IngestMetadata, ScoreMetadata
from tests.dags.helpers import TASK_SETTINGS, run_airflow_script
from tests.support.project import ProjectFixture

INSPECTION_SCRIPT = """
import json, sys
from datetime import UTC, datetime
from types import SimpleNamespace
from airflow.sdk.api.datamodels._generated import DagRunType
from basketry.dags import basketry_backtest, basketry_finetune, basketry_nightly, basketry_train

start_date = datetime(2024, 4, 1, 3, tzinfo=UTC)
logical_dates = {"past": datetime(2024, 3, 5, 3, tzinfo=UTC), "now": start_date, "none": None}

def get_arguments(run_type, logical_date, date_param=None):
    run = SimpleNamespace(run_type=run_type, logical_date=logical_date, start_date=start_date)
    context = {"dag_run": run, "params": {"date": date_param}}
    return [
        basketry_nightly.dag.get_task(task_id).get_run_arguments(context)
        for task_id in ("score", "validate_output", "monitor")
    ]

arguments = {
    f"{run_type.value} {name}": get_arguments(run_type, logical_date)
    for run_type in DagRunType
    for name, logical_date in logical_dates.items()
    if run_type != DagRunType.BACKFILL or name == "past"
}
arguments["date param"] = get_arguments(DagRunType.MANUAL, None, "2024-03-09")
tasks = [*basketry_train.dag.tasks, *basketry_nightly.dag.tasks, *basketry_finetune.dag.tasks]
tasks += basketry_backtest.dag.tasks
defaults = basketry_backtest.dag.params.validate()
selection = {"periods": 2, "model": "next-basket", "compare": "/data/my lists.csv"}
arguments["backtest"] = [
    [*tasks[-1].arguments, *tasks[-1].get_run_arguments({"params": params})]
    for params in (defaults, defaults | selection)
]
print(json.dumps({
    "slow_imports": sorted({"torch", "pyspark", "mlflow"} & sys.modules.keys()),
    "has_retries_and_timeouts": all(task.retries and task.execution_timeout for task in tasks),
    "gpu_task_ids": [task.task_id for task in tasks if task.queue == "gpu"],
    "concurrency_limits": [task.max_active_tis_per_dag for task in tasks],
    "arguments": arguments,
    "backtest_schedule": basketry_backtest.dag.schedule,
}))
"""


@pytest.fixture(scope="module")
def dag_properties(tmp_path_factory):
    """The output of `INSPECTION_SCRIPT`, in a workspace where a backfill has scored 4 March."""
    project = ProjectFixture(tmp_path_factory.mktemp("dags")).update_config(
        tasks={"tea": TASK_SETTINGS}, airflow={"gpu_queue": "gpu"}
    )
    for metadata in (
        IngestMetadata(lines_per_day={"2024-03-04": 1, "2024-03-05": 1, "2024-03-31": 1}),
        ScoreMetadata(
            score_date=date(2024, 3, 4),
            latest_date=date(2024, 3, 31),
            embedded_model_id=None,
            min_catalogue_size=1,
            has_next_baskets=False,
            errors=[],
        ),
    ):
        project.workspace.publish_record(StageRecord({}, "", metadata))
    return run_airflow_script(project, INSPECTION_SCRIPT)


def test_parsing_imports_neither_torch_nor_spark_nor_mlflow(dag_properties):
    assert dag_properties["slow_imports"] == []


def test_every_task_has_retries_and_a_timeout(dag_properties):
    assert dag_properties["has_retries_and_timeouts"]


def test_only_training_tasks_use_the_gpu_queue(dag_properties):
    expected_ids = ["train_basket_completion", "train_next_basket", "finetune_tea", "backtest"]
    assert dag_properties["gpu_task_ids"] == expected_ids


def test_backtest_is_unscheduled_and_passes_its_params(dag_properties):
    assert dag_properties["backtest_schedule"] is None
    assert dag_properties["arguments"]["backtest"] == [
        ["backtest", "--periods=4"],
        ["backtest", "--periods=2", "--model=next-basket", "--compare=/data/my lists.csv"],
    ]


def test_each_task_runs_for_one_date_at_a_time(dag_properties):
    assert set(dag_properties["concurrency_limits"]) == {1}


def test_run_scores_validates_and_monitors_its_date_param(dag_properties):
    assert dag_properties["arguments"]["date param"] == [["--date=2024-03-09"]] * 3


@pytest.mark.parametrize("run_type", ["backfill", "manual", "operator_triggered"])
def test_run_scores_validates_and_monitors_its_past_logical_date(dag_properties, run_type):
    assert dag_properties["arguments"][f"{run_type} past"] == [["--date=2024-03-05"]] * 3


@pytest.mark.parametrize(
    "run", ["scheduled past", "manual none", "operator_triggered now", "operator_triggered none"]
)
def test_undated_run_validates_the_latest_date_during_a_backfill(dag_properties, run):
    assert dag_properties["arguments"][run] == [[], ["--date=2024-03-31"], []]
