"""Lets a DAG run continue after a failed task, and still end as failed."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, BaseOperator, chain, task
from airflow.sdk.exceptions import AirflowFailException


def wait_for_task(upstream_task: BaseOperator, propagate_skip: bool = False) -> BaseOperator:
    """Returns a task that succeeds when `upstream_task` has ended, even if that has failed.

    A task downstream of it runs after `upstream_task`, and can still require the success of another
    task, which one trigger rule cannot express. With `propagate_skip`, a skip is passed on.
    """
    trigger_rule = "none_skipped" if propagate_skip else "all_done"
    barrier = EmptyOperator(task_id=f"after_{upstream_task.task_id}", trigger_rule=trigger_rule)
    chain(upstream_task, barrier)
    return barrier


@task(trigger_rule="one_failed")
def fail_run() -> None:
    """Fails if any other task has failed, and is otherwise skipped."""
    raise AirflowFailException("A task of this run failed. Its log has the cause.")


def add_failure_watcher(dag: DAG) -> None:
    """Adds `fail_run` after every task: Airflow derives a run's state from its leaf tasks alone."""
    upstream_tasks = list(dag.tasks)
    chain(upstream_tasks, fail_run())
