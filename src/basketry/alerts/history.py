"""Records which alerts each address has received, in the workspace's `alerts.json`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field

from basketry.alerts.messages import Alert
from basketry.config.schema import Config
from basketry.workspace.atomic_write import write_atomically
from basketry.workspace.manifest import Workspace

logger = logging.getLogger(__name__)

HISTORY_FILE = "alerts.json"
MAX_KEYS_PER_ADDRESS = 1000


class AlertHistory(BaseModel):
    """The delivered alerts, and the arrival of the latest data. The fields are stored keys."""

    delivered: dict[str, list[str]] = Field(default_factory=dict)
    """The keys of the delivered alerts, oldest first, by `Address.label`."""
    latest_data: str | None = None
    arrival_date: date | None = None

    def is_delivered(self, address_label: str, alert: Alert) -> bool:
        """Returns whether the address has received an alert about the event of `alert`."""
        return alert.key in self.delivered.get(address_label, ())

    def record_delivery(self, address_label: str, alert: Alert) -> None:
        """Records that the address has received `alert`."""
        keys = [*self.delivered.get(address_label, ()), alert.key, *alert.implied_keys]
        self.delivered[address_label] = list(dict.fromkeys(keys))[-MAX_KEYS_PER_ADDRESS:]

    def clear_topic(self, topic: str) -> None:
        """Deletes the keys of `topic`, so that a recurrence is alerted again."""
        for keys in self.delivered.values():
            keys[:] = [key for key in keys if not key.startswith(f"{topic}/")]

    def track_arrival(self, latest_data: str, batch_date: date) -> date:
        """Returns the `batch_date` of the first call since `latest_data` last changed."""
        if latest_data != self.latest_data or self.arrival_date is None:
            self.latest_data, self.arrival_date = latest_data, batch_date
        return self.arrival_date


@contextmanager
def open_history(config: Config | None) -> Iterator[AlertHistory]:
    """Yields the history under a lock, and stores its changes.

    A duplicate alert is better than none, and a broken workspace may be the event to report. The
    history is therefore empty if it cannot be read, or if `config` is None.
    """
    history = AlertHistory()
    if config is None:
        yield history
        return
    with ExitStack() as stack:
        with suppress(OSError):  # Includes the lock's timeout.
            lock_path = config.local_directory / "alerts.lock"
            stack.enter_context(FileLock(lock_path, timeout=config.alerts.timeout_seconds))
        with suppress(Exception):
            filesystem, path = Workspace(config).resolve_path(HISTORY_FILE)
            history = AlertHistory.model_validate_json(filesystem.cat_file(path))
        stored_history = history.model_copy(deep=True)
        yield history
        if history != stored_history:
            _write_history(config, history)


def _write_history(config: Config, history: AlertHistory) -> None:
    content = history.model_dump_json(indent=1).encode()
    try:
        filesystem, path = Workspace(config).resolve_path(HISTORY_FILE)
        if config.is_remote:
            filesystem.pipe_file(path, content)
        else:
            write_atomically(Path(path), content)
    except Exception as error:
        logger.warning(
            "%s/%s cannot be written (%s), so alerts may repeat.",
            *(config.workspace, HISTORY_FILE, type(error).__name__),
        )
