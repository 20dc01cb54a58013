"""The context manager in which the command line and spark-submit run a pipeline job."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from basketry.alerts import conditions
from basketry.alerts.delivery import resolve_addresses
from basketry.alerts.history import AlertHistory
from basketry.alerts.messages import Alert, Job, build_failure_alert, build_gate_alert
from basketry.alerts.notifier import AlertFinder, Notifier
from basketry.alerts.watchdog import alert_if_killed
from basketry.config.schema import Config
from basketry.errors import BasketryError, GateError
from basketry.expectations.failures import GateFailure, collect_gate_failures

logger = logging.getLogger(__name__)

DAG_RUN_VARIABLE = "BASKETRY_DAG_RUN"
"""The environment variable in which an Airflow task passes `Job.dag_run` to its child process."""


@contextmanager
def watch_job(name: str, config_path: str | None, promotes_models: bool = False) -> Iterator[None]:
    """Sends the alerts about the job that runs inside the context. It never changes its outcome.

    Args:
        name: The name of the command or the spark-submit job.
        config_path: The value of --config.
        promotes_models: Whether to look for lost promotions afterwards, which imports MLflow.
    """
    notifier = Notifier.from_config_path(config_path)
    # torchrun terminates rank 0 when another rank fails, so rank 0 reports for all of them.
    # `ml.runtime.distributed` makes the same test, but imports torch.
    is_torchrun_worker = "MASTER_ADDR" in os.environ and os.environ.get("RANK", "0") != "0"
    if not notifier.settings.urls or is_torchrun_worker:
        yield
        return
    for address in resolve_addresses(notifier.settings):
        if not address.url:
            logger.warning("%s gets no alerts: the environment variable is not set.", address.label)
    job = Job(name, os.environ.get(DAG_RUN_VARIABLE))
    # Airflow's callback reports a killed task, after its last retry.
    watchdog = (
        nullcontext() if job.dag_run else alert_if_killed(notifier, build_failure_alert(job, None))
    )
    with collect_gate_failures() as gate_failures:
        try:
            with watchdog:
                yield
        except Exception as error:
            _report_outcome(notifier, job, error, gate_failures, promotes_models)
            raise
    _report_outcome(notifier, job, None, gate_failures, promotes_models)


def _report_outcome(
    notifier: Notifier,
    job: Job,
    error: Exception | None,
    gate_failures: Sequence[GateFailure],
    promotes_models: bool,
) -> None:
    def clear_failures(config: Config, history: AlertHistory) -> list[Alert]:
        history.clear_topic(job.failure_topic)
        return []

    is_retryable = error is not None and not (
        isinstance(error, BasketryError) and error.exit_code == BasketryError.exit_code
    )
    alerts = [build_gate_alert(job, failure) for failure in gate_failures]
    finders: list[AlertFinder] = [conditions.find_stale_data, conditions.find_drift]
    if error is None:
        finders.append(clear_failures)
    elif not (alerts and isinstance(error, GateError)) and not (job.dag_run and is_retryable):
        alerts.append(build_failure_alert(job, error))
    # A retryable error may be that MLflow is unreachable, and asking it again would take minutes.
    if promotes_models and not is_retryable:
        finders.append(conditions.find_lost_promotions)
    notifier.send_alerts(alerts, finders)
