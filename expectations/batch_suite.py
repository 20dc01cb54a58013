"""The checks on an incoming batch of lines, and on the stored `transactions` table."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Literal

from basketry.config.schema import Config, GateSettings
from basketry.expectations.runner import Check

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

type RejectionCategory = Literal["rejected", "unreadable", "missing_id", "impossible_date"]
"""A group of rejection reasons, limited by `gates.max_<category>_share`."""

MAX_BASKET_LINES = 20_000
REFERENCE_DAYS, MIN_REFERENCE_DAYS = 28, 7
"""The number of trading days whose median is the reference volume."""
TOLERATED_LINE_COUNT = 10
"""This many rejected lines of a category fail a batch only if the config sets its limit."""


@dataclass(frozen=True)
class BatchStatistics:
    """The measurements of one batch. Volumes are purchase lines by ISO date."""

    line_count: int
    rejection_counts: Mapping[RejectionCategory, int]
    describe_first_rejection: Callable[[RejectionCategory], str]
    """Returns a sentence with the file and line of the first rejection in a category."""
    total_purchase_count: int
    """The rows that `transactions` has once the batch is written."""
    daily_volumes: Mapping[str, int]
    """For each date in the batch, including the purchases of earlier batches."""
    previous_daily_volumes: Mapping[str, int]
    """For each date in the table before the batch."""
    basket_count: int
    """The baskets that the batch affects."""
    reused_key_count: int
    """Those whose id is in several stores or on several days."""
    max_basket_lines: int


def build_checks(statistics: BatchStatistics, config: Config) -> list[Check]:
    """Returns the checks on a batch's `statistics`, with the thresholds in `config.gates`."""
    gates = config.gates
    empty_message = "No line is a purchase."
    if any(section and section.keep_lines_if for section in (config.transactions, config.orders)):
        empty_message += " Check that keep_lines_if lists the values that purchases have."

    def build_share_check(
        category: RejectionCategory, problem: str, limit: float | None, default_limit: float = 0
    ) -> Check:
        line_count = max(1, statistics.line_count)
        rejected_count = statistics.rejection_counts[category]
        limit = max(default_limit, TOLERATED_LINE_COUNT / line_count) if limit is None else limit
        return Check(
            f"{category}_share",
            rejected_count / line_count,
            lambda: (
                f"{rejected_count:,} of {line_count:,} lines {problem}, more than {limit:.1%} "
                f"(gates.max_{category}_share). {statistics.describe_first_rejection(category)}"
            ),
            max_value=limit,
        )

    return [
        Check("purchases", statistics.total_purchase_count, empty_message, min_value=1),
        build_share_check("rejected", "are rejected", gates.max_rejected_share),
        build_share_check(
            "unreadable", "cannot be read or dated", gates.max_unreadable_share, 0.02
        ),
        build_share_check(
            "missing_id", "lack a product or basket id", gates.max_missing_id_share, 0.3
        ),
        build_share_check(
            "impossible_date", "have an impossible date", gates.max_impossible_date_share, 0.01
        ),
        *_build_basket_key_checks(statistics, config),
        *_build_volume_checks(statistics, gates),
    ]


def build_stored_checks(transactions: DataFrame) -> list[Check]:
    """Returns the checks that the whole `transactions` table has rows, and only purchases."""
    from pyspark.sql import functions as F  # `basketry init` uses the other checks without Spark.

    has_ids = F.col("basket_id").isNotNull() & F.col("product_id").isNotNull()
    is_purchase = has_ids & (F.coalesce("quantity", F.lit(1.0)) > 0)
    counts = transactions.agg(F.count("*"), F.count_if(~is_purchase))
    line_count, invalid_count = counts.collect()[0]
    return [
        Check("purchases", line_count, "The table is empty.", min_value=1),
        Check(
            "non_purchase_lines",
            invalid_count,
            f"{invalid_count:,} lines are not purchases.",
            max_value=0,
        ),
    ]


def _build_basket_key_checks(statistics: BatchStatistics, config: Config) -> list[Check]:
    basket_count, reused_count = statistics.basket_count, statistics.reused_key_count
    max_line_count = statistics.max_basket_lines
    settings, store_advice = config.transactions, ""
    if settings.store and settings.store not in settings.basket:
        key = json.dumps([settings.store, *settings.basket_key_columns], ensure_ascii=False)
        store_advice = f"basket = {key} or "
    return [
        Check(
            "reused_key_share",
            reused_count / max(1, basket_count),
            f"{reused_count:,} of {basket_count:,} basket ids occur in several stores or on "
            f"several days. If receipt numbers repeat, set {store_advice}basket_per_day = true "
            "under [transactions], or add a till column to basket. If they are single baskets, set "
            "max_reused_key_share = 1 under [gates].",
            max_value=config.gates.max_reused_key_share,
        ),
        Check(
            "lines_in_largest_basket",
            max_line_count,
            f"One basket has {max_line_count:,} lines, and the limit is {MAX_BASKET_LINES:,}. "
            "Check that transactions.basket identifies a receipt.",
            max_value=MAX_BASKET_LINES,
        ),
    ]


def _build_volume_checks(statistics: BatchStatistics, gates: GateSettings) -> list[Check]:
    """Checks the batch's busiest day only, so that a partly covered day does not fail it."""
    volumes, previous_volumes = statistics.daily_volumes, statistics.previous_daily_volumes
    if len(previous_volumes) < MIN_REFERENCE_DAYS or not volumes:
        return []
    reference_days = sorted(previous_volumes)[-REFERENCE_DAYS:]
    median_volume = median(previous_volumes[day] for day in reference_days)
    busiest_day = max(volumes, key=lambda day: volumes[day])
    # A correction to an accepted day is not checked against the same bounds a second time.
    accepted_volume = previous_volumes.get(busiest_day, 0)
    return [
        Check(
            "volume_ratio",
            volumes[busiest_day] / median_volume,
            f"The batch's busiest day, {busiest_day}, has {volumes[busiest_day]:,} purchases, and "
            f"the median day has {median_volume:,.0f} (gates.min_volume_ratio and "
            "gates.max_volume_ratio).",
            min_value=0 if accepted_volume else gates.min_volume_ratio,
            max_value=gates.max_volume_ratio * max(1, accepted_volume / median_volume),
        )
    ]
