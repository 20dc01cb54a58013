"""The `Alert` type, and the alerts about failures.

An exception's message can quote ids and cell values, so no alert includes one.
"""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

from basketry.errors import BasketryError, TemporaryError
from basketry.expectations.failures import GateFailure

STAGES_BY_MODULE = {
    "basketry.config.loader": "loading the config",
    "basketry.jobs.ingestion.stage": "ingest",
    "basketry.jobs.curation.stage": "curate",
    "basketry.jobs.curation.task_examples": "reading labels",
    "basketry.ml.stages.train": "train",
    "basketry.ml.stages.finetune": "finetune",
    "basketry.ml.stages.evaluate": "evaluate",
    "basketry.ml.stages.promote": "promote",
    "basketry.jobs.inference.stage": "score",
    "basketry.jobs.operations.validate": "validate",
    "basketry.jobs.operations.monitor": "monitor",
    "basketry.jobs.operations.maintain": "maintain",
    "basketry.ml.report.page": "report",
}


@dataclass(frozen=True)
class Alert:
    """A plain-text message about one event."""

    key: str
    """Identifies the event, as "<topic>/<details>". An address receives each key once."""
    severity: Literal["info", "warning", "failure"]
    title: str
    """Contains no user-supplied text, because Apprise escapes only the body for every service."""
    lines: Sequence[str]
    implied_keys: Sequence[str] = ()
    """Other events that need no alert of their own once this one is delivered."""


@dataclass(frozen=True)
class Job:
    """A command, a spark-submit job or an Airflow task."""

    name: str
    dag_run: str | None = None
    """Identifies the DAG run that the job belongs to. All its tasks share one failure alert."""

    @property
    def failure_topic(self) -> str:
        """The prefix of the keys of the job's failures outside Airflow."""
        return f"failure/{self.name}"

    def build_failure_key(self, cause: str) -> str:
        """Returns the key of a failure: one per DAG run, or else one per `cause` and day."""
        if self.dag_run:
            return f"dag-run/{self.dag_run}"
        return f"{self.failure_topic}/{date.today()} {cause}"

    def describe_log_location(self) -> str:
        """Returns a sentence that says where the job's error message is."""
        if self.dag_run:
            return f"The details are in the task's log, in the Airflow run {self.dag_run}."
        return "The details are in the job's output."


def build_failure_alert(job: Job, error: BaseException | None) -> Alert:
    """Returns the alert for a job that raised `error`, or that was killed if `error` is None."""
    if error is None:
        lines = ["The process was killed, for example by a timeout or for lack of memory."]
    else:
        lines = [f"Error: {type(error).__name__}"]
        if stage := _find_stage(error):
            lines.append(f"Stage: {stage}")
        if isinstance(error, TemporaryError):
            lines.append("The failure may be temporary: run the job again.")
        elif isinstance(error, BasketryError):
            lines.append("An input or a setting needs a correction. A retry will not help.")
    key = job.build_failure_key(" ".join(lines[:2]))
    return Alert(key, "failure", f"{job.name} failed", [*lines, job.describe_log_location()])


def build_gate_alert(job: Job, failure: GateFailure) -> Alert:
    """Returns the alert for a failed gate. Jobs that fail it alike on one day share the key."""
    lines = [
        f"The {failure.gate} gate failed in {job.name}. The last published tables stay in use.",
        *(f"- {check}" for check in failure.failed_checks),
        f"{job.describe_log_location()} `basketry status` also shows them.",
    ]
    key = f"gate/{failure.gate}/{date.today()} {' '.join(failure.failed_checks)}"
    dag_run_keys = [job.build_failure_key("gate")] if job.dag_run else []
    return Alert(key, "failure", "a data quality gate failed", lines, dag_run_keys)


def _find_stage(error: BaseException) -> str | None:
    """Returns the innermost stage in the traceback of `error`."""
    modules = [
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    return next(
        (STAGES_BY_MODULE[name] for name in modules[::-1] if name in STAGES_BY_MODULE), None
    )
