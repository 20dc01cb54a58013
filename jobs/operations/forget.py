"""`basketry forget`: erases customers from every table, and from all earlier table versions."""

import logging
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.jobs.curation.stage import build_curated_tables
from basketry.jobs.ingestion import erasure
from basketry.jobs.ingestion.suppression_list import CUSTOMER_IDENTITY
from basketry.jobs.runtime.storage import Storage, open_storage
from basketry.ml.models.ids import parse_ids
from basketry.progress import track_progress
from basketry.text import sanitize_text
from basketry.workspace.metadata import CurateMetadata, IngestMetadata

logger = logging.getLogger(__name__)

LIMITATIONS_MESSAGE = (
    "What basketry cannot remove: their lines in your exports and label files, any backups or "
    "earlier object versions that your storage keeps, and the influence of their baskets on "
    "trained weights and counts. Models that are trained from now on exclude them."
)


def forget_customers(config: Config, customer_ids: Sequence[str]) -> None:
    """Erases `customer_ids` from all tables, and excludes them from future ingestion.

    The operation is idempotent: after an interruption, the same call completes it.
    """
    normalized_ids = parse_ids(pa.array(customer_ids, pa.string()))
    if normalized_ids.null_count:
        raise BasketryError("A customer id cannot be blank.")
    with open_storage(config) as storage, track_progress("Forgetting"):
        storage.workspace.require_record(IngestMetadata)
        requested = storage.spark.createDataFrame(pa.table({"customer_id": normalized_ids}))
        candidates = storage.checkpoint_frame(_find_similar_ids(storage, config, requested))
        spellings = (
            candidates.select("requested_id", "customer_id", "is_match").distinct().collect()
        )
        matches = candidates.where("is_match")
        baskets = matches.select("basket_id").dropna().distinct()
        matched_ids = {row.requested_id for row in spellings if row.is_match}
        erasure.add_to_suppression_list(
            storage, requested, baskets, has_removed_data=bool(matched_ids)
        )
        if matched_ids:
            customers = matches.select("customer_id").distinct()
            with erasure.erase_rows(storage, config, customers, baskets):
                if storage.workspace.get_record(CurateMetadata):
                    build_curated_tables(storage, config)
    for customer_id in sorted(set(normalized_ids.to_pylist()) - matched_ids):
        logger.info(
            'No table has a customer "%s". That id is excluded from future ingestion.',
            sanitize_text(customer_id),
        )
    if matched_ids:
        counts = f"{len(matched_ids):,} of {len(customer_ids):,}"
        logger.info("Removed %s from every table and its history.", counts)
        logger.info(LIMITATIONS_MESSAGE)
    removed_ids = {row.customer_id for row in spellings if row.is_match}
    for customer_id in sorted({row.customer_id for row in spellings} - removed_ids):
        logger.warning(
            'The customer "%s" differs only in letter case, and remains. Forget that id too if it '
            "is the same person.",
            sanitize_text(customer_id),
        )


def _find_similar_ids(storage: Storage, config: Config, requested: DataFrame) -> DataFrame:
    """Returns the stored (`customer_id`, `basket_id`) that equal a `requested_id` but for case.

    `is_match` is true if they are the same person.
    """
    stored_ids = erasure.read_all_stored_ids(storage, erasure.list_existing_tables(storage))
    if not config.transactions.basket:
        # Without a basket column, a basket's id begins with its customer's id.
        stored_ids = stored_ids.withColumn(
            "customer_id", F.coalesce("customer_id", F.substring_index("basket_id", "|", 1))
        )
    requested = requested.selectExpr(
        "customer_id as requested_id", f"{CUSTOMER_IDENTITY} as identity"
    )
    return (
        stored_ids.join(F.broadcast(requested), F.lower("customer_id") == F.lower("requested_id"))
        .withColumn("is_match", F.expr(f"{CUSTOMER_IDENTITY} = identity"))
        .distinct()
    )
