"""Decides which baskets a run scores, by comparing `transactions` with `scored_baskets`.

A checksum per day finds the dates that changed, and only the baskets of those dates are compared.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from basketry.jobs.inference import ledger
from basketry.jobs.inference.ledger import BASKET_KEY, LEDGER_COLUMNS
from basketry.jobs.inference.prediction_tables import format_date_predicate
from basketry.jobs.inference.snapshot import ScoringSnapshot, list_dates
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import ScoreMetadata, ScoringCoverage
from basketry.workspace.trading_days import find_last_full_day


@dataclass(frozen=True)
class BasketSelection:
    """The baskets that one model scores, and the partitions that it rewrites."""

    baskets: DataFrame
    """One row per basket to score, with its `score_date`."""
    dates: set[date]
    retained_keys: DataFrame
    """The BASKET_KEY of the baskets on `dates` whose stored predictions stay."""

    def merge_rows(self, new_rows: DataFrame, stored_rows: DataFrame | None) -> DataFrame:
        """Returns all rows of `dates`: `new_rows`, and those of `stored_rows` that stay."""
        if stored_rows is None:
            return new_rows
        stored_rows = stored_rows.where(_is_on_dates(self.dates))
        return new_rows.unionByName(stored_rows.join(self.retained_keys, BASKET_KEY, "left_semi"))


@dataclass(frozen=True)
class BasketPlan:
    """The difference between the purchases and the ledger. See `plan_baskets`."""

    snapshot: ScoringSnapshot
    entries: DataFrame
    """The ledger after this run, with the additional column `is_due`."""
    changed_dates: set[date]
    """The dates on which a basket is added, changed or removed, and the score date."""
    period_dates: list[date]
    """The last `score.days`, which are scored again after a change of model or settings."""
    coverage: ScoringCoverage
    """The coverage after this run, with the models' entries from before it."""
    is_new_ledger: bool

    def select_baskets(self, repeated_dates: Collection[date]) -> BasketSelection:
        """Selects the new and changed baskets, and all covered baskets of `repeated_dates`."""
        dates = self.changed_dates | set(repeated_dates)
        entries = self.entries.where(_is_on_dates(dates) & F.col("revision").isNotNull())
        is_selected = F.col("is_due") | _is_on_dates(repeated_dates)
        keys = entries.where(is_selected).select(BASKET_KEY)
        baskets = self.snapshot.select_baskets(
            keys.select("basket_id"), dates if self.snapshot.has_dates else ()
        )
        return BasketSelection(
            self.snapshot.storage.checkpoint_frame(baskets.join(keys, "basket_id")),
            dates,
            entries.where(~is_selected).select(BASKET_KEY),
        )

    def write_ledger(self) -> None:
        """Replaces the changed partitions of `scored_baskets`, and deletes the expired ones."""
        rows, predicate = self.entries.select(LEDGER_COLUMNS), ""
        first_date = self.coverage.first_date
        if not self.is_new_ledger:
            rows = rows.where(_is_on_dates(self.changed_dates))
            predicate = format_date_predicate(self.changed_dates)
        # An undated basket that is missing from the ledger would count as new, so none expires.
        if self.snapshot.has_dates:
            rows = rows.where(F.col("score_date") >= first_date)
            predicate = predicate and f"{predicate} or score_date < '{first_date}'"
        self.snapshot.storage.overwrite_table(
            "scored_baskets", rows.repartition("score_date"), "score_date", predicate
        )


def plan_baskets(
    snapshot: ScoringSnapshot, record: StageRecord[ScoreMetadata] | None, is_catch_up: bool
) -> BasketPlan:
    """Finds the baskets that are new, changed or removed since the run of `record`.

    Without `is_catch_up`, it considers only the last `score.days`. Every basket of those days is
    covered, even if it was stored before the first run.
    """
    storage, previous = snapshot.storage, record.metadata.coverage if record else None
    period_dates = _list_period_dates(snapshot, is_catch_up)
    coverage = _advance_coverage(snapshot, record, period_dates[0], is_catch_up)
    compared_dates, changed_dates = set(period_dates), {snapshot.score_date}
    if record and previous:
        stored = storage.read_table("scored_baskets", record)
    elif record:
        stored = ledger.reconstruct_ledger(snapshot, record, coverage.first_date)
        # Rewriting these removes the duplicates of baskets under several score dates.
        completions = storage.read_table("basket_completions", record)
        scored_dates = _collect_dates(completions.select("score_date"))
        changed_dates |= {day for day in scored_dates if day >= coverage.first_date}
    else:
        stored = ledger.build_initial_ledger(snapshot, coverage.first_date)
    if not previous:
        stored = storage.checkpoint_frame(stored)
    if record and is_catch_up:
        previous_days = previous.days if previous else {}
        known_dates = {*coverage.days, *previous_days, *changed_dates}
        compared_dates |= {
            day
            for day in known_dates
            if day >= coverage.first_date
            and (not previous or coverage.days.get(day) != previous_days.get(day))
        }

    if snapshot.has_dates:
        tracked_period = (coverage.first_date if is_catch_up else period_dates[0], period_dates[-1])
        pairs = _compare_dated_baskets(snapshot, stored, compared_dates, tracked_period)
        is_due = F.col("old_revision").isNull() & _is_on_dates(period_dates)
    else:
        pairs, is_due = _compare_undated_baskets(snapshot, stored, is_catch_up), F.lit(False)
    for name in ("score_date", "digest"):
        is_due |= ~F.col(name).eqNullSafe(F.col(f"old_{name}"))
    is_modified = F.col("is_due") | ~F.col("last_date").eqNullSafe(F.col("old_last_date"))
    changes = storage.checkpoint_frame(pairs.withColumn("is_due", is_due).where(is_modified))
    changed_dates |= _collect_dates(
        changes.select(F.explode(F.array("score_date", "old_score_date")))
    )

    revision = F.when(F.col("is_due"), F.lit(snapshot.revision)).otherwise(F.col("old_revision"))
    new_entries = changes.where(F.col("digest").isNotNull()).withColumn("revision", revision)
    changed_ids = snapshot.hint_broadcast(
        changes.select("basket_id"), compared_dates if snapshot.has_dates else ()
    )
    entries = (
        stored.join(changed_ids, "basket_id", "left_anti")
        .withColumn("is_due", F.lit(False))
        .unionByName(new_entries.select(*LEDGER_COLUMNS, "is_due"))
    )
    return BasketPlan(snapshot, entries, changed_dates, period_dates, coverage, not previous)


def _list_period_dates(snapshot: ScoringSnapshot, is_catch_up: bool) -> list[date]:
    """In a nightly run, a partial last day does not count towards `score.days`."""
    first_date = snapshot.first_date
    if is_catch_up and (last_full_day := find_last_full_day(snapshot.ingest_record.metadata)):
        first_date -= snapshot.score_date - last_full_day
    return list_dates(first_date, snapshot.score_date)


def _advance_coverage(
    snapshot: ScoringSnapshot,
    record: StageRecord[ScoreMetadata] | None,
    period_start: date,
    is_catch_up: bool,
) -> ScoringCoverage:
    previous = record.metadata.coverage if record else None
    if previous and not is_catch_up:
        if previous.revision == snapshot.revision:
            return previous
        # The ledger moves ahead on these dates, so they are compared even if the change is undone.
        reset_days = {
            day: summary.model_copy(update={"checksum": 0})
            for day, summary in previous.days.items()
            if period_start <= day <= snapshot.score_date
        }
        return previous.model_copy(update={"days": previous.days | reset_days})
    last_date = snapshot.ingest_record.metadata.last_date or snapshot.score_date
    first_date = last_date - timedelta(snapshot.config.retention.prediction_days - 1)
    if previous:  # The ledger has no earlier baskets, even if the retention period was extended.
        first_date = max(first_date, previous.first_date)
    if is_catch_up:
        first_date = min(first_date, period_start)
    coverage = ScoringCoverage(
        first_date=first_date,
        last_full_day=find_last_full_day(snapshot.ingest_record.metadata),
        models=previous.models if previous else {},
    )
    if previous and (previous.revision, previous.first_date) == (snapshot.revision, first_date):
        return previous
    if is_catch_up or not record:
        coverage.revision = snapshot.revision
        coverage.days = ledger.summarize_days(snapshot, first_date)
    return coverage


def _compare_dated_baskets(
    snapshot: ScoringSnapshot,
    stored: DataFrame,
    dates: set[date],
    tracked_period: tuple[date, date],
) -> DataFrame:
    """Pairs the baskets that have or had a line on `dates` with their entries in `stored`.

    A basket that begins outside `tracked_period` counts as absent.
    """
    had_line = F.exists(
        F.lit(sorted(dates)), lambda day: day.between(F.col("score_date"), F.col("last_date"))
    )
    stored_ids = stored.where(had_line & (F.col("score_date") <= max(dates))).select("basket_id")
    basket_ids = snapshot.storage.checkpoint_frame(
        snapshot.select_basket_ids(dates).union(stored_ids).distinct()
    )
    current = ledger.summarize_baskets(snapshot.select_lines(basket_ids, dates))
    pairs = _pair_entries(
        current.where(F.col("score_date").between(*tracked_period)),
        stored.join(snapshot.hint_broadcast(basket_ids, dates), "basket_id", "left_semi"),
    )
    # A backfill leaves the baskets of other dates to the next nightly run.
    is_tracked = F.col("old_score_date").between(*tracked_period)
    is_after_data = F.lit(snapshot.is_latest) & (F.col("old_score_date") > snapshot.score_date)
    return pairs.where(F.col("digest").isNotNull() | is_tracked | is_after_data)


def _compare_undated_baskets(
    snapshot: ScoringSnapshot, stored: DataFrame, is_catch_up: bool
) -> DataFrame:
    """A basket keeps its score date until it changes. An explicit date selects the last batch."""
    current, score_date = ledger.summarize_baskets(snapshot.lines), F.lit(snapshot.score_date)
    if is_catch_up:
        is_unchanged = F.col("digest") == F.col("old_digest")
        score_date = F.when(is_unchanged, F.col("old_score_date")).otherwise(score_date)
    else:
        current = current.join(snapshot.baskets, "basket_id", "left_semi")
        stored = stored.join(snapshot.baskets, "basket_id", "left_semi")
    return _pair_entries(current, stored).withColumn(
        "score_date", F.when(F.col("digest").isNotNull(), score_date)
    )


def _pair_entries(current: DataFrame, stored: DataFrame) -> DataFrame:
    """Returns the full outer join, with the prefix `old_` on the columns of `stored`."""
    old_names = {name: f"old_{name}" for name in LEDGER_COLUMNS if name != "basket_id"}
    return current.join(stored.withColumnsRenamed(old_names), "basket_id", "full")


def _collect_dates(dates: DataFrame) -> set[date]:
    return {row[0] for row in dates.distinct().collect() if row[0]}


def _is_on_dates(dates: Collection[date]) -> Column:
    return F.col("score_date").isin(sorted(dates))
