"""Terminal output: log messages, progress bars, tables and errors. Only entry points use it."""

import io
import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from basketry.errors import BasketryError
from basketry.progress import ProgressCallback, use_progress_renderer
from basketry.text import sanitize_text

INTERRUPTED_EXIT_CODE = 130

# Product names and file names are plain text, never rich markup.
_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def open_console(logs_to_stderr: bool = False) -> Iterator[None]:
    """Prints basketry's log messages and progress bars to stdout inside the context.

    `logs_to_stderr` keeps the messages out of output that a program parses.

    Raises:
        SystemExit: On a `BasketryError`, with its exit code, after printing its message to stderr
            without a stack trace. On Ctrl-C, with exit code 130.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The locale's encoding may not be able to represent a product name.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler() if logs_to_stderr else _ConsoleHandler()
    try:
        with _attach_log_handler(handler), use_progress_renderer(_render_progress_bar):
            yield
    except BasketryError as error:
        print(error, file=sys.stderr)
        system_exit = SystemExit(str(error))
        system_exit.code = error.exit_code
        raise system_exit from None
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)


def print_line(text: str = "") -> None:
    """Prints `text` to stdout, above the progress bar if one is active."""
    _console.print(text)


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints a table. Floats have three decimals, and None and NaN are shown as "-"."""
    table = Table(*header, box=None)
    for row in rows:
        table.add_row(*map(_format_cell, row))
    _console.print(table)


def _format_cell(value: object) -> Text:
    is_missing = value is None or value != value  # NaN and NaT differ from themselves.
    if is_missing:
        return Text("-")
    return Text(f"{value:.3f}" if isinstance(value, float) else sanitize_text(str(value)))


class _ConsoleHandler(logging.Handler):
    """Prints the message of each record, without a level or a timestamp."""

    def emit(self, record: logging.LogRecord) -> None:
        print_line(self.format(record))


@contextmanager
def _attach_log_handler(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("basketry")
    previous_level, previous_propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # A handler that a library adds to the root logger would print each message a second time.
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


@contextmanager
def _render_progress_bar(title: str) -> Iterator[ProgressCallback]:
    with Progress(
        TextColumn(title, markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=_console,
        transient=True,
        refresh_per_second=4,
        disable=not _console.is_terminal,
    ) as progress_bar:
        task_id = progress_bar.add_task("", total=1)

        def update_progress_bar(fraction: float, description: str) -> None:
            progress_bar.update(task_id, completed=fraction, description=description)

        yield update_progress_bar
