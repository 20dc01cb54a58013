"""Sends an alert when a job is killed by a signal, including SIGKILL, which no handler can catch.

A child process reads from a pipe. The job kills the child when it ends by itself, so the child
sees the end of the pipe only if the job has died. Until then, it imports only the standard library.
"""

import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from basketry.alerts.messages import Alert
    from basketry.alerts.notifier import Notifier


@contextmanager
def alert_if_killed(notifier: Notifier, alert: Alert) -> Iterator[None]:
    """Sends `alert` if this process dies inside the context."""
    with ExitStack() as stack:
        with suppress(OSError):  # The job also runs if the child cannot start.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "basketry.alerts.watchdog"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                # `timeout` and shells signal the whole process group.
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            assert process.stdin is not None
            process.stdin.write(pickle.dumps((notifier, alert)))
        yield


def main() -> None:
    """Waits for the end of stdin, and sends the alert that it contained."""
    if payload := sys.stdin.buffer.read():
        notifier, alert = pickle.loads(payload)
        notifier.send_alerts([alert])


if __name__ == "__main__":
    main()
