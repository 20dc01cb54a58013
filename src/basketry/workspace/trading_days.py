"""Distinguishes a full trading day from the few sales after midnight that end an export."""

from datetime import date
from statistics import median

from basketry.workspace.metadata import UNDATED, IngestMetadata

REFERENCE_DAY_COUNT = 7
MIN_FULL_DAY_SHARE = 0.25
"""The last day is partial below this share of the median line count of the days before it."""


def get_line_counts(metadata: IngestMetadata) -> dict[date, int]:
    """Returns the number of purchase lines of each trading day, in ascending order of date."""
    items = sorted(metadata.lines_per_day.items())
    return {date.fromisoformat(day): count for day, count in items if day != UNDATED}


def find_last_full_day(metadata: IngestMetadata) -> date | None:
    """Returns the last trading day, or the one before if that is partial. None without dates."""
    line_counts = get_line_counts(metadata)
    if not line_counts:
        return None
    days = list(line_counts)
    return days[-2] if _is_last_day_partial(list(line_counts.values())) else days[-1]


def list_complete_days(metadata: IngestMetadata, last_date: date) -> list[date]:
    """Returns the trading days up to `last_date`, without all the partial days that end them.

    Several can occur if a few lines have mistyped dates in the future.
    """
    line_counts = {
        day: count for day, count in get_line_counts(metadata).items() if day <= last_date
    }
    while _is_last_day_partial(list(line_counts.values())):
        line_counts.popitem()
    return list(line_counts)


def _is_last_day_partial(line_counts: list[int]) -> bool:
    reference_counts = line_counts[-REFERENCE_DAY_COUNT - 1 : -1]
    return bool(reference_counts) and line_counts[-1] < MIN_FULL_DAY_SHARE * median(
        reference_counts
    )
