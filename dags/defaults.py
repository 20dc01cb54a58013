"""The settings that all DAGs share: task defaults, the time zone and GPU placement."""

import asyncio
import atexit
import sys
from datetime import date, datetime, timedelta
from typing import Any

from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException

from basketry.config.schema import AirflowSettings, Config
from basketry.dags.callbacks import send_failure_alert
from basketry.dags.operators import require_config


@atexit.register
def close_async_connections() -> None:
    """Closes the aiosqlite connections that `airflow dags test` leaves in Airflow's pool.

    Airflow 3.4's exit handler `dispose_orm` closes them outside an event loop, and logs a
    MissingGreenlet traceback. This handler is registered later, so it runs first. Connections of
    other drivers can be bound to the event loop that opened them, and are left to Airflow.
    """
    engine = getattr(sys.modules.get("airflow.settings"), "async_engine", None)
    if engine is not None and engine.driver == "aiosqlite":
        asyncio.run(engine.dispose())


def load_config_if_valid() -> Config | None:
    """Returns the config, or None if it is invalid: the DAG still parses, and its tasks say why."""
    try:
        return require_config()
    except AirflowFailException:
        return None


def build_dag_defaults(config: Config | None) -> dict[str, Any]:
    """Returns the keyword arguments of `DAG` that all DAGs share."""
    settings = config.airflow if config else AirflowSettings()
    return {
        "catchup": False,
        "max_active_runs": 1,
        "tags": ["basketry"],
        "default_args": {
            "retries": settings.retries,
            "retry_delay": timedelta(seconds=settings.retry_seconds),
            "execution_timeout": timedelta(hours=settings.timeout_hours),
            "on_failure_callback": send_failure_alert,
            # A backfill ignores the DAG's max_active_runs. This limit applies across all runs.
            "max_active_tis_per_dag": 1,
            # A task that a run's params exclude is skipped, and must not skip downstream tasks.
            "trigger_rule": "none_failed",
        },
    }


def build_gpu_task_options(config: Config | None) -> dict[str, Any]:
    """Returns the `queue` and `pool` arguments of a training task, for those that are set."""
    settings = config.airflow if config else AirflowSettings()
    options = {"queue": settings.gpu_queue, "pool": settings.gpu_pool}
    return {key: value for key, value in options.items() if value}


def get_default_timezone() -> Any:
    """Returns Airflow's default time zone, which also applies to a plain cron schedule."""
    return DAG("unused").timezone


def convert_to_local_date(timestamp: datetime | None) -> date | None:
    """Returns the date of `timestamp` in Airflow's default time zone."""
    return timestamp.astimezone(get_default_timezone()).date() if timestamp else None
