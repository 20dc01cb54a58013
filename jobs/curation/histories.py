"""The steps from baskets to one row per customer, with the trips in chronological order."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.jobs.curation.baskets import hash_to_unit_interval
from basketry.ml.models.limits import DEFAULT_GAP_DAYS, MAX_GAP_DAYS, MAX_HISTORY_PRODUCTS
from basketry.ml.next_basket.reasons import summarize_purchases

PURCHASE_SUMMARY_TYPE = (
    "array<struct<product_id: string, trips: int, days_since: int, interval_days: double>>"
)
"""The type of the stored column `habits`: a customer's purchase statistics for each product."""


def summarize_trips(baskets: DataFrame, *period_columns: Column) -> DataFrame:
    """Aggregates `baskets` by `customer_id` and `period_columns`.

    Returns `trip_count`, `sequenced_trip_count` (the trips with a date or a trip number),
    `day_count` and `product_count`.
    """
    day = F.to_date("timestamp") if "timestamp" in baskets.columns else F.col("trip_number")
    return baskets.groupBy("customer_id", *period_columns).agg(
        F.count("*").alias("trip_count"),
        F.count(day).alias("sequenced_trip_count"),
        F.size(F.collect_set(day)).alias("day_count"),
        F.sum(F.size("products")).alias("product_count"),
    )


def find_guest_ids(trip_summary: DataFrame, config: Config) -> list[str]:
    """Returns `curate.guests` and the customer ids that many people appear to share, sorted.

    `trip_summary` is the result of `summarize_trips`. A shared id has 50 or more trips at 5 per
    day, or else 5% of all purchased products and 100 times the median customer's.
    """
    count_columns = ("trip_count", "day_count", "product_count")
    customers = (
        trip_summary.where(is_known_customer(config.curate.guests))
        .groupBy("customer_id")
        .agg(*(F.sum(name).alias(name) for name in count_columns))
    )
    population = customers.agg(
        F.sum("product_count").alias("total"),
        F.approx_percentile("product_count", 0.5).alias("median"),
    )
    trip_count, day_count, product_count = map(F.col, count_columns)
    has_excess_trips = (trip_count >= 50) & (trip_count >= 5 * day_count)
    has_excess_products = (product_count > F.col("total") / 20) & (
        product_count > 100 * F.col("median")
    )
    outliers = customers.crossJoin(population).where(has_excess_trips | has_excess_products)
    detected_ids = {row.customer_id for row in outliers.select("customer_id").collect()}
    return sorted((detected_ids - set(config.curate.not_guests)) | set(config.curate.guests))


def is_known_customer(guest_ids: Sequence[str]) -> Column:
    """Returns the condition that a row has a `customer_id` that is not in `guest_ids`."""
    return F.col("customer_id").isNotNull() & ~F.col("customer_id").isin(*guest_ids)


def build_histories(
    baskets: DataFrame, as_of: date | None, shard_count: int | None = None
) -> DataFrame:
    """Returns the rows of the `histories` table, in `shard_count` partitions if that is given.

    Trips after `as_of` are excluded. It is None for data without dates.
    """
    customers = collect_trips(baskets, as_of, shard_count)
    schema = f"{customers.schema.toDDL()}, habits {PURCHASE_SUMMARY_TYPE}"
    has_intervals = bool(as_of) or "days_since_previous" in baskets.columns
    return customers.mapInArrow(
        partial(_append_purchase_summaries, has_intervals=has_intervals), schema
    )


def collect_trips(
    baskets: DataFrame, as_of: date | None, shard_count: int | None = None
) -> DataFrame:
    """Returns `build_histories` without the column `habits`, which no model reads."""
    order = [name for name in ("timestamp", "trip_number", "basket_id") if name in baskets.columns]
    baskets = baskets.repartition(shard_count, "customer_id") if shard_count else baskets
    if as_of:
        baskets = baskets.where(F.to_date("timestamp") <= as_of)
        day = F.unix_date(F.to_date("timestamp"))
    else:
        baskets = baskets.where(F.col("trip_number").isNotNull())
        has_intervals = "days_since_previous" in baskets.columns
        gap_days = F.col("days_since_previous") if has_intervals else F.lit(DEFAULT_GAP_DAYS)
        gap_days = F.when(gap_days.between(0, MAX_GAP_DAYS), gap_days).otherwise(DEFAULT_GAP_DAYS)
        day = F.sum(gap_days).over(Window.partitionBy("customer_id").orderBy(*order)).cast("int")
    store = F.col("store_id") if "store_id" in baskets.columns else F.lit(None).cast("string")
    trip = F.struct(*order, "day", F.sort_array("products").alias("products"), store.alias("store"))
    return (
        baskets.withColumn("day", day)
        .groupBy("customer_id")
        .agg(F.sort_array(F.collect_list(trip)).alias("trips"))
        .select(
            "customer_id",
            hash_to_unit_interval("customer_id").alias("holdout_draw"),
            F.col("trips.products").alias("baskets"),
            F.col("trips.day").alias("days"),
            F.lit(as_of).cast("date").alias("as_of"),
            F.element_at("trips.store", -1).alias("store_id"),
        )
        .sortWithinPartitions("holdout_draw", "customer_id")
    )


def join_purchase_history(baskets: DataFrame, transactions: DataFrame) -> DataFrame:
    """Adds the customer's purchases in `transactions` from before each basket, oldest first.

    `history` has the last `MAX_HISTORY_PRODUCTS` product ids, and `trips` their distinct
    timestamps. Both are null for a basket without a customer, and empty for a new customer.
    """
    time_ranges = baskets.groupBy("customer_id").agg(
        F.min("timestamp").alias("range_start"), F.max("timestamp").alias("range_end")
    )
    purchases = (
        transactions.join(time_ranges, "customer_id")
        .groupBy("customer_id", "range_start", "range_end", "basket_id")
        .agg(F.min("timestamp").alias("timestamp"), F.collect_set("product_id").alias("products"))
        .where(F.col("timestamp") < F.col("range_end"))
        .withColumns(
            {
                "product_id": F.explode("products"),
                "is_before_range": F.expr("timestamp < range_start"),
            }
        )
    )
    purchase = F.struct("timestamp", "product_id")
    newest_first = Window.partitionBy("customer_id", "is_before_range").orderBy(purchase.desc())
    # The second limit bounds the history of an id that a till assigns to all guests.
    limit = F.when(F.col("is_before_range"), MAX_HISTORY_PRODUCTS).otherwise(
        10 * MAX_HISTORY_PRODUCTS
    )
    customer_histories = (
        purchases.repartition("customer_id")
        .withColumn("is_retained", F.row_number().over(newest_first) <= limit)
        .where("is_retained")
        .groupBy("customer_id")
        .agg(F.sort_array(F.collect_list(purchase)).alias("history"))
    )
    earlier_purchases = F.filter("history", lambda item: item["timestamp"] < F.col("timestamp"))
    history = F.coalesce(F.col("history"), F.array())
    slice_start = F.greatest(F.size(history) - MAX_HISTORY_PRODUCTS + 1, F.lit(1))
    latest_purchases = F.slice(history, slice_start, MAX_HISTORY_PRODUCTS)
    return (
        baskets.join(customer_histories, "customer_id", "left")
        .withColumn("history", earlier_purchases)
        .withColumn("history", F.when(F.col("customer_id").isNotNull(), latest_purchases))
        .withColumns(
            {"history": F.col("history.product_id"), "trips": F.array_distinct("history.timestamp")}
        )
    )


def _append_purchase_summaries(
    batches: Iterator[pa.RecordBatch], has_intervals: bool
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch.append_column("habits", summarize_purchases(batch, has_intervals))
