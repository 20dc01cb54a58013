"""Rejects a batch's stray dates, and measures the change that it would make for its gate."""

import uuid
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date

import pyarrow as pa

from basketry.config.schema import Config
from basketry.config.sources import TripSettings
from basketry.expectations import batch_suite
from basketry.expectations.batch_suite import RejectionCategory
from basketry.expectations.runner import Check
from basketry.jobs.ingestion import plausibility
from basketry.jobs.ingestion.batch_plan import RULES_VERSION, BatchPlan
from basketry.jobs.ingestion.column_profile import ColumnProfile
from basketry.jobs.ingestion.file_manifest import IngestionPlan
from basketry.jobs.ingestion.line_validation import FILTERED_REASONS, add_reason
from basketry.jobs.ingestion.listed_returns import IS_RETURNS_ROW
from basketry.jobs.ingestion.reconciliation import LineChange
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.ingestion.stray_dates import find_stray_dates
from basketry.jobs.readers.lines import RejectionReason
from basketry.workspace.metadata import UNDATED, BasketSizeCounts, FileManifest, IngestMetadata

BENIGN_REASONS = [
    *FILTERED_REASONS,
    RejectionReason.RETURNED,
    RejectionReason.CANCELLED,
    RejectionReason.BASKET_CANCELLED,
    RejectionReason.DUPLICATE,
    RejectionReason.EXCLUDED,
    RejectionReason.REPEATED_HEADER,
    RejectionReason.NO_HEADER,
    RejectionReason.SUPERSEDED,
    RejectionReason.REFUNDED,
    RejectionReason.STOCK_ADJUSTMENT,
]
"""Rejections that count toward no threshold. Nor does a return that cancels a sale."""
REASONS_BY_CATEGORY: dict[RejectionCategory, list[RejectionReason]] = {
    "rejected": [reason for reason in RejectionReason if reason not in BENIGN_REASONS],
    "unreadable": [
        RejectionReason.MALFORMED,
        RejectionReason.BAD_TIMESTAMP,
        RejectionReason.BAD_QUANTITY,
        RejectionReason.NO_TIMESTAMP,
    ],
    "missing_id": [RejectionReason.NO_PRODUCT, RejectionReason.NO_BASKET],
    "impossible_date": [RejectionReason.IMPOSSIBLE_DATE, RejectionReason.STRAY_DATE],
}


@dataclass(frozen=True)
class LineGroup:
    """A number of lines with the same properties. It is negative for replaced stored lines."""

    sale_date: date | None
    reason: str | None
    is_new: bool
    is_applied: bool
    line_count: int


@dataclass(frozen=True)
class SectionReport:
    """What parsing has observed in the new files of one config section."""

    settings: TripSettings
    plan: IngestionPlan
    manifest: FileManifest
    profile: ColumnProfile
    lookup_usage: pa.Table


@dataclass(frozen=True)
class MeasuredBatch[R: Relation]:
    """A change with its final reasons, its counts and the checks of its gate."""

    change: LineChange[R]
    checks: list[Check]
    gated_purchases: R
    """The lines that custom expectations apply to."""
    reason_counts: Counter[str | None]
    """The new lines by rejection reason. None counts the purchases."""
    stored_reason_changes: Counter[str | None]
    """The net change of the earlier lines' counts by reason. Empty for a full rewrite."""
    lines_per_day: dict[str, int]
    """The purchases on each day in `transactions`, once the change is written."""
    basket_sizes: BasketSizeCounts
    """The new value of `IngestMetadata.basket_sizes`."""
    section_reports: list[SectionReport] = field(default_factory=list)

    @property
    def dropped_values(self) -> Counter[tuple[str, str]]:
        """The number of rows that `keep_lines_if` has dropped, by column and value."""
        counts: Counter[tuple[str, str]] = Counter()
        for report in self.section_reports:
            for column, value_counts in report.profile.get_dropped_statuses().items():
                counts.update({(column, value): count for value, count in value_counts.items()})
        return counts

    def list_failures(self) -> list[str]:
        """Returns the messages of the failed checks. The gate itself runs Great Expectations."""
        return [check.describe_failure() for check in self.checks if not check.is_met]

    def update_metadata(self, plan: BatchPlan) -> IngestMetadata:
        """Returns the metadata of `plan` as it is to be published with the change."""
        metadata = plan.metadata
        metadata.lines_per_day = self.lines_per_day
        metadata.basket_sizes = self.basket_sizes
        metadata.product_aliases = self.change.product_aliases
        metadata.rules_version, metadata.revision = RULES_VERSION, uuid.uuid4().hex
        if self.reason_counts[None]:
            metadata.last_batch_source_ids = plan.lines.pending_source_ids
            metadata.last_batch_date = date.today()
        return metadata


def measure_batch[R: Relation](
    change: LineChange[R], plan: BatchPlan, config: Config
) -> MeasuredBatch[R]:
    """Returns the measurements of the `change` that the files of `plan` make."""
    is_new = build_in_condition("source_id", plan.lines.pending_source_ids)
    previous_volumes = {} if change.before is None else plan.metadata.lines_per_day
    groups = _count_line_groups(change, is_new)
    volumes = _add_volumes(previous_volumes, groups)
    if stray_dates := _find_new_stray_dates(volumes, groups):
        is_stray = build_in_condition("cast(cast(timestamp as date) as string)", stray_dates)
        reason = add_reason((is_stray, RejectionReason.STRAY_DATE))
        change = replace(change, after=change.after.with_columns(reason=reason))
        groups = _count_line_groups(change, is_new)
        volumes = _add_volumes(previous_volumes, groups)

    # New order headers can invalidate stored lines, so those are gated again.
    has_new_orders = bool(plan.orders.pending_files)
    gated_lines = change.after.where(
        f"({is_new} or {has_new_orders}) and not is_applied and not {IS_RETURNS_ROW}"
    )
    gated_groups = [
        group
        for group in groups
        if (group.is_new or (has_new_orders and group.line_count > 0))
        and group.reason not in FILTERED_REASONS
    ]
    gated_counts = _count_by_reason([group for group in gated_groups if not group.is_applied])

    def describe_first_rejection(category: RejectionCategory) -> str:
        rejected_lines = gated_lines.where(
            build_in_condition("reason", REASONS_BY_CATEGORY[category])
        )
        line = rejected_lines.query(
            "select source_file, source_line, reason from $this "
            "order by source_id, source_line limit 1"
        ).collect_rows()[0]
        return "The first is {source_file}, line {source_line}: {reason}.".format_map(line)

    new_groups = [group for group in groups if group.is_new]
    batch_dates = {
        str(group.sale_date) for group in new_groups if group.sale_date and not group.reason
    }
    basket_counts = change.basket_summary.select(
        "count(if(line_count > 0, 1, null)) as basket_count",
        "count(if(is_key_reused, 1, null)) as reused_key_count",
        "coalesce(max(line_count), 0) as max_basket_lines",
        "count(if(has_several_customers, 1, null)) as mixed_count",
        "count(has_several_products) as total",
        "count(if(has_several_products, 1, null)) as multi_product",
    ).collect_rows()[0]
    mixed_count = basket_counts.pop("mixed_count")
    sizes = BasketSizeCounts(
        **{name: basket_counts.pop(name) for name in ("total", "multi_product")}
    )
    earlier_sizes = (change.before and plan.metadata.basket_sizes) or BasketSizeCounts()
    if change.before is not None and not plan.lines.pending_files:
        sizes = BasketSizeCounts()
    statistics = batch_suite.BatchStatistics(
        line_count=sum(group.line_count for group in gated_groups),
        rejection_counts={
            category: sum(gated_counts[reason] for reason in reasons)
            for category, reasons in REASONS_BY_CATEGORY.items()
        },
        describe_first_rejection=describe_first_rejection,
        total_purchase_count=sum(volumes.values()),
        daily_volumes={iso_date: volumes[iso_date] for iso_date in batch_dates},
        previous_daily_volumes={
            iso_date: volume for iso_date, volume in previous_volumes.items() if iso_date != UNDATED
        },
        **basket_counts,
    )
    checks = [
        *batch_suite.build_checks(statistics, config),
        plausibility.check_mixed_customers(
            change.after, mixed_count, statistics.basket_count, config
        ),
        plausibility.check_single_product_baskets(sizes, earlier_sizes, config),
    ]
    stored_groups = [group for group in groups if not group.is_new and change.before is not None]
    return MeasuredBatch(
        change,
        checks,
        gated_lines.where("reason is null").drop_columns("reason", "is_applied"),
        _count_by_reason(new_groups),
        _count_by_reason(stored_groups),
        volumes,
        earlier_sizes + sizes,
    )


def _count_line_groups[R: Relation](change: LineChange[R], is_new: str) -> list[LineGroup]:
    properties = ["cast(timestamp as date) as sale_date", "reason"]
    is_line = f"not {IS_RETURNS_ROW}"
    lines = change.after.where(is_line).select(
        *properties, f"{is_new} as is_new", "is_applied", "1 as delta"
    )
    if change.before is not None:
        lines = lines.union(
            change.before.where(is_line).select(
                *properties, "false as is_new", "false as is_applied", "-1 as delta"
            )
        )
    groups = lines.query(
        "select sale_date, reason, is_new, is_applied, sum(delta) as line_count from $this "
        "group by sale_date, reason, is_new, is_applied, delta"
    )
    return [LineGroup(**row) for row in groups.collect_rows()]


def _add_volumes(previous_volumes: dict[str, int], groups: list[LineGroup]) -> dict[str, int]:
    volumes = Counter(previous_volumes)
    for group in groups:
        if group.reason is None:
            volumes[str(group.sale_date or UNDATED)] += group.line_count
    return {iso_date: volume for iso_date, volume in sorted(volumes.items()) if volume}


def _find_new_stray_dates(volumes: dict[str, int], groups: list[LineGroup]) -> list[str]:
    """A date that also has purchases outside the batch was accepted earlier, and stays so."""
    batch_volumes = _add_volumes({}, [group for group in groups if group.line_count > 0])
    line_counts = {
        date.fromisoformat(iso_date): volume
        for iso_date, volume in volumes.items()
        if iso_date != UNDATED
    }
    stray_dates = map(str, find_stray_dates(line_counts))
    return sorted(day for day in stray_dates if batch_volumes.get(day) == volumes[day])


def _count_by_reason(groups: list[LineGroup]) -> Counter[str | None]:
    counts: Counter[str | None] = Counter()
    for group in groups:
        counts[group.reason] += group.line_count
    return counts
