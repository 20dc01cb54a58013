"""The curate stage: builds `products`, `baskets` and `histories` from `transactions`."""

import logging

from basketry.config.schema import Config, CurateSettings
from basketry.errors import BasketryError, PartialFailureError
from basketry.expectations import shard_suite
from basketry.expectations.runner import preload_great_expectations, run_gate
from basketry.jobs.curation import baskets, histories
from basketry.jobs.curation.frames import build_curated_frames
from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.readers.lookups import find_lookup_exports
from basketry.jobs.runtime.storage import Storage, open_storage
from basketry.progress import track_progress
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import CurateMetadata, IngestMetadata

logger = logging.getLogger(__name__)


def curate_transactions(config: Config) -> StageRecord[CurateMetadata]:
    """Ingests the exports, and builds `products`, `baskets` and `histories` from them.

    Returns the published record of the curated tables. A PartialFailureError of ingestion is raised
    after they are published. After any other error, they are unchanged.
    """
    partial_failure = None
    try:
        ingest_exports(config)
    except PartialFailureError as error:
        partial_failure = error
    try:
        with open_storage(config) as storage:
            record = build_curated_tables(storage, config)
    except BasketryError as error:
        if partial_failure and str(error) not in str(partial_failure):
            raise type(error)(f"{partial_failure}\n{error}") from None
        raise
    if partial_failure:
        raise partial_failure
    return record


def build_curated_tables(storage: Storage, config: Config) -> StageRecord[CurateMetadata]:
    """Curates the published `transactions` unless the tables are up to date. Returns their record.

    If the shards fail their gate, raises GateError and publishes nothing.
    """
    ingest_record = storage.workspace.require_record(IngestMetadata)
    fingerprint = compute_curation_fingerprint(config, ingest_record.metadata)
    previous = storage.workspace.get_record(CurateMetadata)
    if previous and previous.fingerprint == fingerprint:
        logger.info("The baskets are up to date.")
        return previous

    preload_great_expectations()
    settings = config.curate
    with track_progress("Curating") as report_progress:
        report_progress(0.0, "building baskets")
        transactions = storage.read_table("transactions", ingest_record)
        whole_baskets = storage.checkpoint_frame(baskets.group_into_baskets(transactions, config))

        report_progress(0.3, "counting and upsampling")
        trading_days = ingest_record.metadata.trading_days
        frames = build_curated_frames(storage, transactions, whole_baskets, trading_days, config)
        products, shards = frames.products, frames.shards

        report_progress(0.7, "checking")
        run_gate(config, "baskets", shard_suite.build_checks(shards, products, settings), shards)

        report_progress(0.8, "writing")
        storage.overwrite_table("products", products)
        storage.overwrite_table("baskets", shards, partition_by="split")
        if frames.history_trips:
            trips, holdout, shard_count = frames.history_trips
            rows = histories.build_histories(trips, holdout.last_date, shard_count)
            storage.overwrite_table("histories", rows)
        metadata = frames.build_metadata(ingest_record.table_versions["transactions"])
        record = storage.publish_stage(fingerprint, metadata)
    logger.info(_format_summary(metadata, settings))
    return record


def compute_curation_fingerprint(config: Config, ingest_metadata: IngestMetadata) -> str:
    """Identifies the lines, the catalogue and the settings that curation depends on."""
    parts = [ingest_metadata.revision, config.curate.compute_digest(), str(config.has_histories)]
    if config.products:
        exports = find_section_exports(config, config.products)
        exports += [file for side in config.products.lookups for file in find_lookup_exports(side)]
        parts.append(config.products.compute_digest("path"))
        parts.append(repr(config.transactions.exclude_products))
        parts += [export.compute_digest().hex_digest for export in exports]
    return " ".join(parts)


def _format_summary(metadata: CurateMetadata, settings: CurateSettings) -> str:
    split_sizes = ", ".join(
        f"{metadata.basket_counts.get(split, 0):,} {split}"
        for split in ("train", "validation", "test")
    )
    return (
        f"Baskets: {split_sizes} (split by {metadata.split_description}).\n"
        f"Upsampling to {settings.min_baskets_per_product:,} baskets per product adds "
        f"{metadata.added_copy_count:,} copies to {metadata.training_row_count:,} training rows "
        f"(+{metadata.added_copy_count / metadata.training_row_count:,.0%})."
    )
