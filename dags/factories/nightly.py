"""Ingests new exports, scores what is new or changed, monitors the models and writes the report."""

from datetime import date
from itertools import pairwise

from airflow.sdk import DAG, Context, Param, chain
from airflow.sdk.exceptions import AirflowSkipException

from basketry.dags import assets, defaults
from basketry.dags.factories.failure_handling import add_failure_watcher, wait_for_task
from basketry.dags.operators import CommandOperator, SparkJobOperator, require_config
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import ScoreMetadata


def get_date_arguments(context: Context) -> list[str]:
    """Returns the run's --date argument, or no argument to score all that is new or changed.

    The `date` param takes precedence. Without it, a backfill, or a run that is triggered for an
    earlier logical date, scores its logical date, and is skipped if that has no purchases.
    """
    dag_run = context["dag_run"]
    if requested_date := context["params"]["date"]:
        return [f"--date={date.fromisoformat(requested_date)}"]
    logical_date = defaults.convert_to_local_date(dag_run.logical_date)
    start_date = defaults.convert_to_local_date(dag_run.start_date)
    is_triggered = dag_run.run_type in ("manual", "operator_triggered")
    is_past = logical_date is not None and start_date is not None and logical_date < start_date
    if not (dag_run.run_type == "backfill" or (is_triggered and is_past)):
        return []
    if logical_date not in Workspace(require_config()).list_trading_days():
        raise AirflowSkipException(f"There are no purchases on {logical_date}.")
    return [f"--date={logical_date}"]


def get_validation_arguments(context: Context) -> list[str]:
    """Always returns a --date: a concurrent backfill may have scored another since this run's."""
    if arguments := get_date_arguments(context):
        return arguments
    score_record = Workspace(require_config()).require_record(ScoreMetadata)
    return [f"--date={score_record.metadata.latest_date}"]


def create_nightly_dag() -> DAG:
    """Returns the DAG `basketry_nightly`, which runs daily at 03:00."""
    date_param = Param(
        None,
        type=["null", "string"],
        format="date",
        title="Date",
        description="The date to score, from the data up to its end. Empty is the last date.",
    )
    with DAG(
        "basketry_nightly",
        schedule="0 3 * * *",
        params={"date": date_param},
        doc_md=__doc__,
        **defaults.build_dag_defaults(defaults.load_config_if_valid()),
    ) as dag:
        ingested_assets = assets.create_table_assets("transactions", "rejected")
        prediction_assets = assets.create_table_assets(
            *("basket_completions", "next_baskets", "task_scores", "related_products"),
            *("product_embeddings", "covariate_embeddings", "customer_embeddings"),
        )
        ingest = SparkJobOperator(task_id="ingest", job="ingest", outlets=ingested_assets)
        # A failed `ingest` has published a consistent set of tables, or has left the last one.
        validate = SparkJobOperator(
            task_id="validate", job="validate", arguments=["transactions"], trigger_rule="all_done"
        )
        score = SparkJobOperator(
            task_id="score",
            job="score",
            get_run_arguments=get_date_arguments,
            outlets=prediction_assets,
        )
        chain(ingest, validate, score)
        # With "all_success", these tasks are skipped when `score` is.
        monitor = SparkJobOperator(
            task_id="monitor",
            job="monitor",
            get_run_arguments=get_date_arguments,
            outlets=assets.create_table_assets("monitoring"),
            trigger_rule="all_success",
        )
        later_tasks = [
            SparkJobOperator(
                task_id="validate_output",
                job="validate",
                arguments=["predictions"],
                get_run_arguments=get_validation_arguments,
                trigger_rule="all_success",
            ),
            monitor,
            CommandOperator(task_id="report", arguments=["report"], trigger_rule="all_success"),
            SparkJobOperator(task_id="maintain", job="maintain", trigger_rule="all_success"),
        ]
        # Each needs valid purchases, but not the success of the task before it.
        for previous, current in pairwise([score, *later_tasks]):
            barrier = wait_for_task(previous, propagate_skip=True)
            chain([validate, barrier], current)
        chain(monitor, assets.request_training())
        add_failure_watcher(dag)
    return dag
