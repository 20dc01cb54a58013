"""The ingest stage: reads new and changed exports into `transactions` and `rejected`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import override

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.config.sources import ReturnSettings, TripSettings
from basketry.errors import DeferredErrors
from basketry.expectations.runner import preload_great_expectations, run_gate
from basketry.jobs.ingestion import erasure
from basketry.jobs.ingestion.availability import ingest_availability
from basketry.jobs.ingestion.batch import LineStore, process_batch, store_lookup_usage
from basketry.jobs.ingestion.batch_gate import MeasuredBatch
from basketry.jobs.ingestion.batch_plan import plan_batch
from basketry.jobs.ingestion.database_snapshot import fetch_snapshot
from basketry.jobs.ingestion.file_manifest import create_no_files_error, find_section_exports
from basketry.jobs.ingestion.plausibility import describe_value_counts
from basketry.jobs.ingestion.reconciliation import CHANGE_KEY, LineChange
from basketry.jobs.ingestion.spark_engine import SparkRelation, parse_on_executors
from basketry.jobs.ingestion.staging import ParseReport, ReadTask
from basketry.jobs.ingestion.suppression_list import SuppressionList
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.catalogue import build_catalogue_request
from basketry.jobs.readers.lines import RejectionReason
from basketry.jobs.readers.lookups import load_lookups
from basketry.jobs.runtime.session import translate_spark_errors
from basketry.jobs.runtime.storage import Storage, open_storage
from basketry.progress import track_progress
from basketry.workspace.manifest import StageRecord, TableName
from basketry.workspace.metadata import IngestMetadata

logger = logging.getLogger(__name__)

FORMAT_2_COLUMNS = ["price", "original_quantity"]
SUMMARIZED_CHANGES = [
    RejectionReason.SUPERSEDED,
    RejectionReason.REFUNDED,
    RejectionReason.RETURNED,
    RejectionReason.VOID,
    RejectionReason.ORDER_NOT_PURCHASE,
]
"""The reasons for which the summary counts the earlier purchases that a batch rejects."""


def ingest_exports(config: Config) -> StageRecord[IngestMetadata]:
    """Reads new and changed exports into `transactions` and `rejected`.

    Returns the published record. The sales and the availability do not depend on each other, so
    either is published if only the other is invalid.

    Raises:
        GateError: If the batch fails its gate. None of its lines is published.
        PartialFailureError: If the sales are published, and the availability or the catalogue is
            invalid.
    """
    errors, record = DeferredErrors(), None
    with open_storage(config) as storage:
        with errors.capture_errors(), translate_spark_errors(storage.workspace.spark_log_path):
            record = _ingest_sales(storage, config)
        storage.roll_back_unpublished()
        with errors.capture_errors(), translate_spark_errors(storage.workspace.spark_log_path):
            ingest_availability(storage, config)
    with errors.capture_errors():
        _check_catalogue_header(config)
    errors.raise_if_any(is_partial=record is not None)
    assert record is not None
    return record


def _ingest_sales(storage: Storage, config: Config) -> StageRecord[IngestMetadata]:
    # Planning files needs no Spark, so a configuration error is reported before it starts.
    plan = plan_batch(
        config,
        storage.workspace.get_record(IngestMetadata),
        partial(fetch_snapshot, storage, config.spark),
    )
    if plan.is_empty:
        logger.info("No new exports.")
        return storage.publish_stage(plan.fingerprint, plan.metadata)

    preload_great_expectations()
    with track_progress("Ingesting") as report_progress:
        report_progress(0.0, "reading")
        batch, orders = process_batch(_DeltaLineStore(storage, config), config, plan)
        report_progress(0.6, "checking")
        run_gate(config, "transactions", batch.checks, batch.gated_purchases.frame)
        report_progress(0.7, "writing")
        _write_change(storage, batch.change)
        if orders is not None and plan.orders.pending_files:
            storage.overwrite_table("orders", orders.frame)
        store_lookup_usage(config, batch)
        record = storage.publish_stage(plan.fingerprint, batch.update_metadata(plan))
    logger.info(_format_summary(batch, len(plan.lines.pending_files)))
    return record


@dataclass(frozen=True)
class _DeltaLineStore(LineStore[SparkRelation]):
    storage: Storage
    config: Config

    @override
    def parse_tasks(
        self, tasks: Sequence[ReadTask], settings: TripSettings
    ) -> tuple[SparkRelation, list[ParseReport]]:
        return parse_on_executors(self.storage, tasks, settings)

    @override
    def read_lines(self) -> SparkRelation | None:
        purchases, rejected = self._read_table("transactions"), self._read_table("rejected")
        if purchases is None or rejected is None:
            return None
        lines = rejected.unionByName(purchases, allowMissingColumns=True)
        return SparkRelation(self.storage, lines)

    @override
    def read_orders(self) -> SparkRelation | None:
        orders = self._read_table("orders")
        return None if orders is None else SparkRelation(self.storage, orders)

    @override
    def read_suppression_list(self) -> SuppressionList[SparkRelation] | None:
        return erasure.read_suppression_list(self.storage)

    @override
    def erase_baskets(self, baskets: SparkRelation) -> dict[str, int]:
        erasure.erase_late_identified_baskets(self.storage, self.config, baskets.frame)
        return self.storage.workspace.require_record(IngestMetadata).metadata.lines_per_day

    def _read_table(self, name: TableName) -> DataFrame | None:
        record = self.storage.workspace.get_record(IngestMetadata)
        if not record or name not in record.table_versions:
            return None
        rows = self.storage.read_table(name, record)
        missing_columns = [column for column in FORMAT_2_COLUMNS if column not in rows.columns]
        return rows.withColumns(dict.fromkeys(missing_columns, F.lit(None).cast("double")))


def _check_catalogue_header(config: Config) -> None:
    if config.products:
        if not (exports := find_section_exports(config, config.products)):
            raise create_no_files_error("products", config.products.path)
        next(read_batches(exports[-1], build_catalogue_request(config.products)), None)
        load_lookups(config.products.lookups, "products")


def _write_change(storage: Storage, change: LineChange[SparkRelation]) -> None:
    conditions: dict[TableName, str] = {
        "transactions": "reason is null",
        "rejected": "reason is not null",
    }
    for table, condition in conditions.items():
        rows = change.after.frame.where(condition).drop("is_applied")
        rows = rows.drop("reason") if table == "transactions" else rows
        if change.before is None:
            storage.overwrite_table(table, rows)
        elif not (stale_rows := change.before.frame.where(condition)).isEmpty():
            storage.replace_rows(table, stale_rows.select(*CHANGE_KEY).distinct(), rows)
        elif not rows.isEmpty():
            storage.append_rows(table, rows)


def _format_summary(batch: MeasuredBatch[SparkRelation], file_count: int) -> str:
    line_count, purchase_count = batch.reason_counts.total(), batch.reason_counts[None]
    rejections = ", ".join(
        f"{count:,} {reason}" for reason, count in batch.reason_counts.most_common() if reason
    )
    earlier_changes = ", ".join(
        f"{count:,} {reason}"
        for reason in SUMMARIZED_CHANGES
        if (count := batch.stored_reason_changes[reason]) > 0
    )
    return_summaries = [
        f" Read {report.profile.line_count:,} rows of [returns]."
        for report in batch.section_reports
        if isinstance(report.settings, ReturnSettings)
    ]
    filter_summaries = [
        f' Dropped by "{column}": {describe_value_counts(counts)}.'
        for report in batch.section_reports
        for column, counts in report.profile.get_dropped_statuses().items()
        if counts
    ]
    return (
        f"Read {line_count:,} lines from {file_count:,} {'file' if file_count == 1 else 'files'}: "
        f"{purchase_count:,} purchases, {line_count - purchase_count:,} rejected"
        + (f" ({rejections})." if rejections else ".")
        + "".join(return_summaries + filter_summaries)
        + (f" Earlier lines that are now rejected: {earlier_changes}." if earlier_changes else "")
    )
