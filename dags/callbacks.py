"""Alerts about failed tasks. The alerting code is imported on use, so that DAGs parse quickly.

A task's child process reports an error that no retry can fix, because it knows the stage and the
checks. The callback reports the rest: a last failed retry, a timeout, or a process that was killed.
Both use the DAG run as the alert's key, so a failed run is reported once.
"""

from airflow.sdk import Context


def build_alert_variables(context: Context) -> dict[str, str]:
    """Returns the environment variables that tell a task's child process its DAG run."""
    from basketry.alerts.job_watch import DAG_RUN_VARIABLE

    return {DAG_RUN_VARIABLE: _describe_dag_run(context)} if "dag_run" in context else {}


def send_failure_alert(context: Context) -> None:
    """The `on_failure_callback` of every task. For a dead worker, the DAG processor calls it."""
    from basketry.alerts.messages import Job, build_failure_alert
    from basketry.alerts.notifier import Notifier

    error = context.get("exception")
    job = Job(context["ti"].task_id, _describe_dag_run(context))
    alert = build_failure_alert(job, error if isinstance(error, BaseException) else None)
    Notifier.from_config_path(None).send_alerts([alert])


def _describe_dag_run(context: Context) -> str:
    """A run that fails again after it was cleared is a new event."""
    dag_run = context["dag_run"]
    suffix = f" (rerun {dag_run.clear_number})" if dag_run.clear_number else ""
    return f"{dag_run.dag_id} {dag_run.run_id}{suffix}"
