"""Describes failed gates without any value from a row. It imports neither Spark nor the suites."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class GateFailure:
    """A gate that failed. Unlike the message of `GateError`, it may leave the machine."""

    gate: str
    failed_checks: list[str]
    """The name, metric value and bound of each check, or the type of a custom expectation."""


_collected_failures: ContextVar[list[GateFailure]] = ContextVar("collected_failures")


@contextmanager
def collect_gate_failures() -> Iterator[list[GateFailure]]:
    """Yields a list of the gates that fail inside the context, even if the error is caught."""
    with _collected_failures.set(failures := list[GateFailure]()):
        yield failures


def report_gate_failure(failure: GateFailure) -> None:
    """Appends `failure` to the list of the active `collect_gate_failures`, if there is one."""
    _collected_failures.get([]).append(failure)
