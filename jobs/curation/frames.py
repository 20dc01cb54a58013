"""Builds the curated tables as Spark frames, for the curate stage and for backtests."""

import logging
import math
import uuid
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.config.schema import Config, CurateSettings
from basketry.jobs.curation import baskets, histories
from basketry.jobs.curation.baskets import HoldoutStarts
from basketry.jobs.curation.catalogue import load_catalogue
from basketry.jobs.curation.upsampling import upsample_long_tail
from basketry.jobs.runtime.storage import Storage
from basketry.workspace.metadata import CurateMetadata, Holdout

logger = logging.getLogger(__name__)


class ShardCounts(NamedTuple):
    """The sizes of the `baskets` table, as `CurateMetadata` defines them."""

    basket_counts: dict[str, int]
    training_row_count: int
    added_copy_count: int


class HistoryTrips(NamedTuple):
    """The baskets that `histories` is built from, with its holdout and its number of shards."""

    trips: DataFrame
    holdout: Holdout
    shard_count: int


@dataclass(frozen=True)
class CuratedFrames:
    """The contents of one curation. The frames are valid until their storage is released."""

    products: DataFrame
    shards: DataFrame
    history_trips: HistoryTrips | None
    guest_ids: list[str]
    starts: HoldoutStarts | None
    holdout: Holdout

    def build_metadata(self, transactions_version: int) -> CurateMetadata:
        """Counts the shards' rows, and returns the metadata of a new dataset."""
        counts = _count_shard_rows(self.shards)
        return CurateMetadata(
            basket_counts=counts.basket_counts,
            training_row_count=counts.training_row_count,
            added_copy_count=counts.added_copy_count,
            split_description=_describe_split(self.starts),
            transactions_version=transactions_version,
            holdout=self.holdout,
            history_holdout=self.history_trips.holdout if self.history_trips else None,
            guest_ids=self.guest_ids,
            dataset_id=uuid.uuid4().hex,
        )


def build_curated_frames(
    storage: Storage,
    transactions: DataFrame,
    whole_baskets: DataFrame,
    trading_days: list[date],
    config: Config,
) -> CuratedFrames:
    """Curates `transactions`, whose checkpointed `group_into_baskets` is `whole_baskets`."""
    settings = config.curate
    starts = baskets.compute_holdout_starts(trading_days, settings)
    if not starts and settings.split == "auto":
        cause = f"under {baskets.MIN_TIME_SPLIT_DAYS} days" if trading_days else "no dates"
        logger.info("Splitting by hash, since the data has %s.", cause)
    rows = baskets.assign_splits(whole_baskets, starts, settings.holdout_share)
    rows = baskets.split_into_parts(rows, settings.basket_size)
    products = _build_products(storage, rows, transactions, starts, config)
    shards = _build_shards(storage, rows, products, settings)
    history_trips, guest_ids = _select_known_trips(storage, whole_baskets, trading_days, config)
    holdout = _build_holdout(starts, trading_days, settings)
    return CuratedFrames(products, shards, history_trips, guest_ids, starts, holdout)


def _build_products(
    storage: Storage,
    rows: DataFrame,
    transactions: DataFrame,
    starts: HoldoutStarts | None,
    config: Config,
) -> DataFrame:
    """Returns the `products` table, in the order of `product_index`."""
    catalogue = None
    if config.products:
        listed = load_catalogue(storage.workspace, config)
        is_excluded = F.col("product_id").isin(config.transactions.exclude_products)
        catalogue = storage.spark.createDataFrame(listed).where(~is_excluded)
    products = baskets.rank_into_deciles(baskets.count_products(rows, catalogue))
    is_training = F.to_date("timestamp") < starts.validation if starts else F.lit(True)
    lines = transactions.withColumn("is_training", is_training)
    products = baskets.add_product_attributes(products, lines, catalogue, config)
    return storage.checkpoint_frame(products.repartition(1).sortWithinPartitions("product_index"))


def _build_shards(
    storage: Storage, rows: DataFrame, products: DataFrame, settings: CurateSettings
) -> DataFrame:
    """Returns the `baskets` table: `rows` indexed, upsampled, sharded and padded."""
    min_basket_count = settings.min_baskets_per_product
    ranking = products.select("product_id", "baskets").toArrow()
    frequent_product_count = int((ranking["baskets"].to_numpy() >= min_basket_count).sum())
    product_ids = ranking["product_id"].combine_chunks()
    indexed_rows = storage.checkpoint_frame(baskets.index_products(rows, product_ids))
    upsampled_rows = upsample_long_tail(indexed_rows, frequent_product_count + 1, min_basket_count)
    shard_count = math.ceil(indexed_rows.count() / settings.rows_per_shard)
    shards = storage.checkpoint_frame(baskets.partition_into_shards(upsampled_rows, shard_count))
    return baskets.pad_baskets(shards, settings.basket_size)


def _select_known_trips(
    storage: Storage, whole_baskets: DataFrame, trading_days: list[date], config: Config
) -> tuple[HistoryTrips | None, list[str]]:
    """Returns the trips of `histories`, or None if there are none to train on, and the guests."""
    if not config.has_histories:
        return None, []
    settings = config.curate
    # Split by time whenever the dates allow it: a random split would leak future trips.
    auto_settings = settings.model_copy(update={"split": "auto"})
    starts = baskets.compute_holdout_starts(trading_days, auto_settings)
    is_training = F.to_date("timestamp") < starts.validation if starts else F.lit(True)
    is_before_test = F.to_date("timestamp") < starts.test if starts else F.lit(True)
    trip_summary = storage.checkpoint_frame(
        histories.summarize_trips(
            whole_baskets, is_training.alias("is_training"), is_before_test.alias("is_before_test")
        )
    )
    guest_ids = histories.find_guest_ids(trip_summary, config)
    if detected_ids := [guest_id for guest_id in guest_ids if guest_id not in settings.guests]:
        # The ids are not logged: `forget` cannot erase them from a log.
        logger.warning(
            "Customer ids with too many purchases for one person count as guests: %d. "
            "`basketry status` lists them. List any real customers in curate.not_guests.",
            len(detected_ids),
        )
    # Test-period data must not decide whose earlier trips are included.
    guest_ids_before_test = guest_ids
    if starts:
        summary_before_test = trip_summary.where("is_before_test")
        guest_ids_before_test = histories.find_guest_ids(summary_before_test, config)
    is_known_before_test = histories.is_known_customer(guest_ids_before_test)
    repeat_customers = trip_summary.where(is_known_before_test).where(
        "is_training and sequenced_trip_count > 1"
    )
    if repeat_customers.isEmpty():
        logger.warning(
            "No customer has two trips%s, so there are no next baskets to train on.",
            f" before {starts.validation}" if starts else "",
        )
        return None, guest_ids

    is_known = histories.is_known_customer(guest_ids)
    trips = whole_baskets.where(F.when(is_before_test, is_known_before_test).otherwise(is_known))
    trip_count = trip_summary.agg(F.sum("trip_count")).collect()[0][0]
    shard_count = math.ceil(trip_count / settings.rows_per_shard)
    holdout = _build_holdout(starts, trading_days, settings)
    return HistoryTrips(trips, holdout, shard_count), guest_ids


def _build_holdout(
    starts: HoldoutStarts | None, trading_days: list[date], settings: CurateSettings
) -> Holdout:
    return Holdout(
        test_share=None if starts else settings.holdout_share,
        validation_start=starts.validation if starts else None,
        test_start=starts.test if starts else None,
        last_date=trading_days[-1] if trading_days else None,
    )


def _count_shard_rows(shards: DataFrame) -> ShardCounts:
    totals = shards.groupBy("split").agg(
        F.count_if(F.col("part") == 0).alias("basket_count"),
        F.count("*").alias("row_count"),
        F.sum("copies").alias("copy_count"),
    )
    totals_by_split = {row["split"]: row for row in totals.collect()}
    training = totals_by_split["train"]
    return ShardCounts(
        basket_counts={split: row.basket_count for split, row in totals_by_split.items()},
        training_row_count=training.row_count,
        added_copy_count=training.copy_count - training.row_count,
    )


def _describe_split(starts: HoldoutStarts | None) -> str:
    if not starts:
        return "hash"
    return f"time: validation from {starts.validation}, test from {starts.test}"
