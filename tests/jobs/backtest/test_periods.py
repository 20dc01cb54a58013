from datetime import date, timedelta

import pytest

from basketry.errors import BasketryError
from basketry.jobs.backtest.periods import select_periods
from basketry.workspace.metadata import UNDATED, IngestMetadata

FIRST_DAY = date(2024, 1, 1)


def select_offsets(line_counts, period_count=4):
    """Returns each period's first and last day, as indices of `line_counts`."""
    days = {
        str(FIRST_DAY + timedelta(day)): count for day, count in enumerate(line_counts) if count
    }
    periods = select_periods(IngestMetadata(lines_per_day=days), period_count, 14)
    return [tuple((day - FIRST_DAY).days for day in period) for period in periods]


def test_120_days_give_four_periods_of_14():
    assert select_offsets([100] * 120) == [(64, 77), (78, 91), (92, 105), (106, 119)]


def test_periods_leave_half_of_short_data_for_training():
    assert select_offsets([100] * 24) == [(12, 14), (15, 17), (18, 20), (21, 23)]


def test_partial_last_day_is_excluded():
    assert select_offsets([100] * 120 + [3]) == select_offsets([100] * 120)


def test_no_period_falls_within_a_closure():
    assert select_offsets([100] * 100 + [0] * 30 + [100] * 14, 2) == [(86, 99), (130, 143)]


def test_too_few_days_are_an_error():
    with pytest.raises(BasketryError, match="needs 12 full trading days, and the data has 11"):
        select_offsets([100] * 11)


def test_undated_data_is_an_error():
    with pytest.raises(BasketryError, match="needs dates"):
        select_periods(IngestMetadata(lines_per_day={UNDATED: 100}), 4, 14)
