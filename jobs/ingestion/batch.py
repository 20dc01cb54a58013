"""The steps from planned files to a measured change, on any engine. Nothing here writes a table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from basketry.config.schema import Config
from basketry.config.sources import TripSettings
from basketry.expectations.runner import Check
from basketry.jobs.ingestion import (
    listed_returns,
    lookup_usage,
    order_headers,
    plausibility,
    staging,
)
from basketry.jobs.ingestion.batch_gate import MeasuredBatch, SectionReport, measure_batch
from basketry.jobs.ingestion.batch_plan import BatchPlan
from basketry.jobs.ingestion.file_manifest import IngestionPlan
from basketry.jobs.ingestion.listed_returns import IS_RETURNS_ROW
from basketry.jobs.ingestion.reconciliation import reconcile_batch
from basketry.jobs.ingestion.relation import Relation
from basketry.jobs.ingestion.staging import ParseReport, ReadTask
from basketry.jobs.ingestion.suppression_list import SuppressionList
from basketry.jobs.readers.lines import get_section_name
from basketry.workspace.metadata import FileManifest


class LineStore[R: Relation](ABC):
    """An engine, with the tables that earlier batches have stored."""

    @abstractmethod
    def parse_tasks(
        self, tasks: Sequence[ReadTask], settings: TripSettings
    ) -> tuple[R, list[ParseReport]]:
        """Returns the lines that `staging.parse_tasks` yields, and its reports."""

    @abstractmethod
    def read_lines(self) -> R | None:
        """Returns the rows of `transactions` and `rejected`, or None before the first batch."""

    @abstractmethod
    def read_orders(self) -> R | None:
        """Returns the rows of `orders`, or None if there is no such table."""

    @abstractmethod
    def read_suppression_list(self) -> SuppressionList[R] | None:
        """Returns the list, or None if nobody has been forgotten."""

    @abstractmethod
    def erase_baskets(self, baskets: R) -> dict[str, int]:
        """Erases and suppresses the anonymous lines of `baskets`. Returns `lines_per_day`."""


def process_batch[R: Relation](
    store: LineStore[R], config: Config, plan: BatchPlan
) -> tuple[MeasuredBatch[R], R | None]:
    """Returns the change that the files of `plan` make, and the new contents of `orders`."""
    metadata, orders, new_returns = plan.metadata, None, None
    column_checks: list[Check] = []
    reports: list[SectionReport] = []

    def read_section(settings: TripSettings, files: IngestionPlan, manifest: FileManifest) -> R:
        parsed = staging.read_lines(store.parse_tasks, files.pending_files, settings, manifest)
        column_checks.extend(plausibility.build_column_checks(parsed.profile, settings, manifest))
        reports.append(
            SectionReport(settings, files, manifest, parsed.profile, parsed.lookup_usage)
        )
        return parsed.lines

    new_lines = read_section(config.transactions, plan.lines, metadata.transaction_manifest)
    if config.orders:
        new_orders = read_section(config.orders, plan.orders, metadata.order_manifest)
        stored_orders = store.read_orders()
        orders = order_headers.merge_headers(new_orders, stored_orders, plan.orders)
        if config.orders.customer and plan.orders.pending_files:
            column_checks.append(
                plausibility.check_header_customers(new_orders, stored_orders, plan.orders, config)
            )
    if config.returns and metadata.return_manifest and plan.returns.pending_files:
        parsed_returns = read_section(config.returns, plan.returns, metadata.return_manifest)
        new_returns = listed_returns.convert_parsed_rows(parsed_returns, config.returns)
    if suppression_list := store.read_suppression_list():
        all_rows = new_lines.union(new_returns) if new_returns else new_lines
        result = suppression_list.filter_batch(all_rows, orders)
        new_lines, orders = result.lines.where(f"not {IS_RETURNS_ROW}"), result.orders
        new_returns = new_returns and result.lines.where(IS_RETURNS_ROW)
        if result.new_baskets:
            metadata.lines_per_day = store.erase_baskets(result.new_baskets)
    change = reconcile_batch(config, plan, new_lines, store.read_lines(), orders, new_returns)
    batch = measure_batch(change, plan, config)
    return replace(batch, checks=batch.checks + column_checks, section_reports=reports), orders


def store_lookup_usage[R: Relation](config: Config, batch: MeasuredBatch[R]) -> None:
    """Records the side tables' entries that `batch` has used. Call it before publishing."""
    for report in batch.section_reports:
        if report.settings.lookups and report.plan.pending_files:
            source_ids = [*report.plan.pending_source_ids, *report.plan.withdrawn_source_ids]
            section = get_section_name(report.settings)
            lookup_usage.store_usage(
                config, section, report.manifest, report.lookup_usage, source_ids
            )
