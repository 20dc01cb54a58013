"""Errors that the user can act on. They are shown without a stack trace."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

MLFLOW_RUN_LINK_PREFIX = "MLflow run: "
"""Prefix of the output line from which an Airflow task extracts the URL of its MLflow run."""
NO_HISTORIES_MESSAGE = (
    "There are no customer histories. They require `customer` and either `timestamp` or "
    "`trip_number` in the config, next_basket.enabled, and customers with more than one trip."
)


class BasketryError(Exception):
    """An error whose message names the file or setting, the cause and the fix."""

    exit_code = 65
    """The process exit code (EX_DATAERR). Airflow does not retry a task that exits with it."""


class TemporaryError(BasketryError):
    """An error that a retry may resolve, such as a lock timeout."""

    exit_code = 75


class GateError(BasketryError):
    """Data failed an expectation, and was not published."""


class PartialFailureError(BasketryError):
    """An input is broken, and everything that did not depend on it is published."""


class DeferredErrors:
    """Collects the errors of independent steps, so that the remaining steps run first.

    Attributes:
        messages: One message for each distinct error so far.
    """

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._errors: list[Exception] = []

    @contextmanager
    def capture_errors(self, prefix: str = "") -> Iterator[None]:
        """Stores an error of the block, with `prefix` before its message, instead of raising it.

        A TemporaryError propagates: an outage or a lock timeout affects the later steps too.
        """
        try:
            yield
        except TemporaryError:
            raise
        except Exception as error:
            self._errors.append(error)
            # The text of a library's exception may quote rows, and `messages` can be published.
            text = str(error) if isinstance(error, BasketryError) else type(error).__name__
            if prefix + text not in self.messages:
                self.messages.append(prefix + text)

    def raise_if_any(self, is_partial: bool = True, footer: str = "") -> None:
        """Raises one error with all messages, followed by the line `footer`.

        It is a PartialFailureError if `is_partial`, and a single error is otherwise raised as it
        is. An exception that is not a BasketryError takes precedence, and keeps its traceback.
        """
        if not self._errors:
            return
        message = "\n".join(filter(None, [*self.messages, footer]))
        for error in self._errors:
            if not isinstance(error, BasketryError):
                logger.error("%s", message)
                raise error
        if is_partial:
            raise PartialFailureError(message)
        if message == str(self._errors[0]):
            raise self._errors[0]
        raise BasketryError(message)


def suggest_closest_match(word: str, choices: Iterable[str]) -> str:
    """Returns ' Did you mean "X"?' for the choice closest to `word`, or "" if none is close."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), choices_by_lowercase, n=1)
    return f' Did you mean "{choices_by_lowercase[matches[0]]}"?' if matches else ""
