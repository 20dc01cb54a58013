"""Selects the periods of a backtest."""

from datetime import date, timedelta
from typing import NamedTuple

from basketry.errors import BasketryError
from basketry.jobs.curation.baskets import MIN_TIME_SPLIT_DAYS
from basketry.workspace.metadata import IngestMetadata
from basketry.workspace.trading_days import find_last_full_day


class Period(NamedTuple):
    """An inclusive range of dates."""

    start: date
    end: date

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"


def select_periods(metadata: IngestMetadata, period_count: int, max_days: int) -> list[Period]:
    """Returns the last `period_count` periods, oldest first. Each ends on a full trading day.

    They are shorter than `max_days` where that leaves half of the trading days for training.
    """
    if not (last_day := find_last_full_day(metadata)):
        raise BasketryError("A backtest needs dates. Set transactions.timestamp in the config.")
    days = [day for day in metadata.trading_days if day <= last_day]
    if len(days) < (min_day_count := MIN_TIME_SPLIT_DAYS + period_count):
        raise BasketryError(
            f"A backtest with --periods {period_count} needs {min_day_count} full trading days, "
            f"and the data has {len(days)}. Add earlier exports, or lower --periods."
        )
    available_days = min(len(days) // 2, len(days) - MIN_TIME_SPLIT_DAYS)
    period_days = min(max_days, max(1, available_days // period_count))
    periods = []
    for _ in range(period_count):
        periods.append(Period(days[-1] - timedelta(period_days - 1), days[-1]))
        days = [day for day in days if day < periods[-1].start]
    return periods[::-1]
