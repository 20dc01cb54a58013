"""The transactions as of the end of a score date."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Self

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.jobs.curation import histories
from basketry.jobs.curation.baskets import group_into_baskets
from basketry.jobs.runtime.storage import Storage
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import IngestMetadata
from basketry.workspace.trading_days import get_line_counts

MAX_BROADCAST_LINES = 5_000_000


@dataclass(frozen=True)
class ScoringSnapshot:
    """The lines, baskets and customers to score on `score_date`, at one published version."""

    storage: Storage
    config: Config
    ingest_record: StageRecord[IngestMetadata]
    score_date: date

    @classmethod
    def for_date(cls, storage: Storage, config: Config, score_date: date | None) -> Self:
        """Returns the snapshot of `score_date`, which defaults to the data's last day.

        Raises BasketryError if the data has dates, and no purchase on `score_date`.
        """
        record = storage.workspace.require_record(IngestMetadata)
        if not (trading_days := record.metadata.trading_days):
            default_date = record.metadata.last_batch_date or date.today()
            return cls(storage, config, record, score_date or default_date)
        if score_date and score_date not in trading_days:
            raise BasketryError(
                f"There are no purchases on {score_date}. "
                f"The data runs from {trading_days[0]} to {trading_days[-1]}."
            )
        return cls(storage, config, record, score_date or trading_days[-1])

    @property
    def is_latest(self) -> bool:
        """Whether `score_date` is the data's last day, as opposed to a backfill."""
        return self.score_date == self.for_date(self.storage, self.config, None).score_date

    @property
    def revision(self) -> str:
        """An id that changes whenever the rows of `transactions` change."""
        return self.ingest_record.metadata.revision

    @property
    def has_dates(self) -> bool:
        """Whether the config maps a timestamp column."""
        return self.config.has_column("timestamp")

    @cached_property
    def lines(self) -> DataFrame:
        """All rows of `transactions`, including those after `score_date`."""
        return self.storage.read_table("transactions", self.ingest_record)

    @property
    def known_lines(self) -> DataFrame:
        """The rows of `transactions` up to the end of `score_date`."""
        if not self.has_dates:
            return self.lines
        return self.lines.where(is_within_dates(None, self.score_date))

    @property
    def first_date(self) -> date:
        """The first of the `score.days` that end on `score_date`."""
        return self.score_date - timedelta(self.config.score.days - 1 if self.has_dates else 0)

    @cached_property
    def baskets(self) -> DataFrame:
        """The baskets that begin in the last `score.days` or, without dates, of the last batch."""
        if not self.has_dates:
            is_last_batch = F.col("source_id").isin(
                self.ingest_record.metadata.last_batch_source_ids
            )
            basket_ids = self.lines.where(is_last_batch).select("basket_id")
            return self.storage.checkpoint_frame(self.select_baskets(basket_ids))
        dates = list_dates(self.first_date, self.score_date)
        baskets = self.select_baskets(self.select_basket_ids(dates), dates)
        is_in_period = is_within_dates(self.first_date, self.score_date)
        return self.storage.checkpoint_frame(baskets.where(is_in_period))

    def select_basket_ids(self, dates: Collection[date]) -> DataFrame:
        """Returns the ids of the baskets with a line on `dates`, which must not be empty."""
        lines = self.lines.where(is_within_dates(min(dates), max(dates)))
        return lines.where(F.to_date("timestamp").isin(*dates)).select("basket_id").distinct()

    def hint_broadcast(self, basket_ids: DataFrame, dates: Collection[date]) -> DataFrame:
        """Marks `basket_ids`, the baskets of `dates`, for a broadcast join if they are few.

        Such a join does not shuffle the other side, whose size grows with the history.
        """
        line_counts = get_line_counts(self.ingest_record.metadata)
        if dates and sum(line_counts.get(day, 0) for day in dates) <= MAX_BROADCAST_LINES:
            return F.broadcast(basket_ids)
        return basket_ids

    def select_lines(self, basket_ids: DataFrame, dates: Collection[date] = ()) -> DataFrame:
        """Returns all lines of `basket_ids`. `dates` is only for `hint_broadcast`."""
        return self.lines.join(self.hint_broadcast(basket_ids, dates), "basket_id", "left_semi")

    def select_baskets(self, basket_ids: DataFrame, dates: Collection[date] = ()) -> DataFrame:
        """Returns `select_lines(basket_ids, dates)` as one row per basket."""
        return group_into_baskets(self.select_lines(basket_ids, dates), self.config)

    @cached_property
    def active_trips(self) -> DataFrame:
        """All trips of the customers with one in the last `score.active_days`, without guests.

        Without dates, every customer is active.
        """
        trips = self.storage.checkpoint_frame(group_into_baskets(self.known_lines, self.config))
        guest_ids = histories.find_guest_ids(histories.summarize_trips(trips), self.config)
        trips = trips.where(histories.is_known_customer(guest_ids))
        if not self.has_dates:
            return trips
        first_date = self.score_date - timedelta(self.config.score.active_days - 1)
        recent_trips = trips.where(is_within_dates(first_date, self.score_date))
        return trips.join(recent_trips.select("customer_id"), "customer_id", "left_semi")


def list_dates(first_date: date, last_date: date) -> list[date]:
    """Returns the dates of an inclusive range."""
    return [first_date + timedelta(offset) for offset in range((last_date - first_date).days + 1)]


def is_within_dates(first_date: date | None, last_date: date) -> Column:
    """Returns a filter on `timestamp` for an inclusive range of dates. None is no lower bound.

    It compares the column itself with literals, so that Delta can skip files.
    """
    is_before_end = F.col("timestamp") < F.lit(last_date + timedelta(1)).cast("timestamp_ntz")
    if not first_date:
        return is_before_end
    return is_before_end & (F.col("timestamp") >= F.lit(first_date).cast("timestamp_ntz"))
