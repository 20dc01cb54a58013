"""Finds the dates that only a few mistyped lines have, far outside the period of the others."""

from bisect import bisect_left
from collections.abc import Mapping
from datetime import date
from itertools import accumulate, pairwise
from statistics import median

MAX_ORDINARY_GAP_DAYS = 3
REFERENCE_DAYS = 28
"""The trading days beside a gap that define the usual volume and the usual gaps."""
MIN_VOLUME_SHARE = 0.1
FULL_VOLUME_GAP_DAYS = 180
"""Lines after a gap need `MIN_VOLUME_SHARE` of a usual day, rising to a whole day at this gap."""
MIN_LINES_PER_STRAY_LINE = 20


def find_stray_dates(line_counts: Mapping[date, int]) -> set[date]:
    """Returns the dates of `line_counts` that lie outside the trading period.

    The period grows outwards from the median line's date. It crosses an unusual gap only if the
    days beyond it have a plausible volume, as they do when a shop reopens.
    """
    days = sorted(line_counts)
    running_counts = list(accumulate(line_counts[day] for day in days))
    middle = bisect_left(running_counts, sum(line_counts.values()) / 2)
    later = _find_trailing_dates(days, middle, line_counts)
    return later | _find_trailing_dates(days[::-1], len(days) - 1 - middle, line_counts)


def _find_trailing_dates(
    days: list[date], middle: int, line_counts: Mapping[date, int]
) -> set[date]:
    """Returns the stray dates after `days[middle]`. `days` is ascending or descending."""
    total_count, period_end, start = sum(line_counts.values()), middle + 1, middle + 1
    while start < len(days):
        reference_days = days[max(0, period_end - REFERENCE_DAYS) : period_end]
        gaps = [abs(second - first).days for first, second in pairwise(reference_days)]
        # The largest gap may itself lead to a stray date on the other side.
        ordinary_gap = max([MAX_ORDINARY_GAP_DAYS, *sorted(gaps)[-2:-1]])
        end = start + 1
        while end < len(days) and abs(days[end] - days[end - 1]).days <= ordinary_gap:
            end += 1
        gap = abs(days[start] - reference_days[-1]).days
        usual_count = median(line_counts[day] for day in reference_days)
        required_share = min(1, max(MIN_VOLUME_SHARE, gap / FULL_VOLUME_GAP_DAYS))
        line_count = sum(line_counts[day] for day in days[start:end])
        is_sparse = line_count <= min(
            usual_count * required_share, total_count / MIN_LINES_PER_STRAY_LINE
        )
        if gap <= ordinary_gap or not is_sparse:
            period_end = end
        start = end
    return set(days[period_end:])
