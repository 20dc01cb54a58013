"""Samples the queries of a period. Every choice is made by a hash, so it is repeatable."""

import hashlib
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.jobs.backtest.period_data import PeriodData
from basketry.jobs.backtest.tables import QUERY_SCHEMA
from basketry.jobs.curation import histories
from basketry.jobs.runtime.storage import Storage
from basketry.ml.evaluation.queries import MAX_QUERIES_PER_BASKET
from basketry.model_families import COMPLETION, NEXT_BASKET

MAX_COMPLETION_QUERIES = 6000
MAX_NEXT_BASKET_QUERIES = 5000
OUTCOME_COLUMNS = ["earlier_trip_count", "repeat_products"]


class Queries(NamedTuple):
    """The queries of one model and period, as two tables with the same row order."""

    rows: pa.Table
    """Of `QUERY_SCHEMA`."""
    inputs: pa.Table
    """The input of `Ranker.predict_table`."""


class _Query(NamedTuple):
    basket_index: int
    products: list[str] | None
    targets: list[str]


def sample_completion_queries(
    storage: Storage, config: Config, data: PeriodData, trips: DataFrame
) -> Queries:
    """Masks one product in each sampled basket, or several in turn if there are few baskets."""
    sample = storage.checkpoint_frame(
        trips.where((F.to_date("timestamp") >= data.period.start) & (F.size("products") > 1))
        .orderBy(F.xxhash64(F.lit("backtest"), "basket_id"), "basket_id")
        .limit(MAX_COMPLETION_QUERIES)
    )
    frame = sample
    if "customer_id" in trips.columns:
        lines = trips.withColumn("product_id", F.explode("products"))
        frame = histories.join_purchase_history(sample, lines).drop("trips")
        frame = frame.join(_summarize_earlier_trips(sample, trips, data), "basket_id", "left")
    baskets = frame.toArrow().sort_by("basket_id")
    contents = baskets.select(["basket_id", "products"]).to_pylist()
    sizes = np.array([len(basket["products"]) for basket in contents], int)
    query_count = max(
        count
        for count in range(1, MAX_QUERIES_PER_BASKET + 1)
        if sizes.clip(max=count).sum() <= MAX_COMPLETION_QUERIES
    )
    queries = []
    for index, basket in enumerate(contents):
        products = sorted(basket["products"])
        digests = {product: _hash_values(basket["basket_id"], product) for product in products}
        for target in sorted(products, key=digests.__getitem__)[:query_count]:
            queries.append(
                _Query(index, [other for other in products if other != target], [target])
            )
    rows = _build_query_rows(COMPLETION, data, baskets, queries)
    input_columns = [name for name in baskets.column_names if name not in OUTCOME_COLUMNS]
    indices = pa.array([query.basket_index for query in queries], pa.int64())
    inputs = baskets.select(input_columns).drop_columns("products").take(indices)
    return Queries(rows, inputs.append_column("products", rows["products"]))


def sample_next_basket_queries(
    storage: Storage, config: Config, data: PeriodData, trips: DataFrame
) -> Queries:
    """Selects one trip per sampled customer, who was active on the night before that trip."""
    period, day = data.period, F.to_date("timestamp")
    known_trips = trips.where(histories.is_known_customer(data.dataset.record.metadata.guest_ids))
    by_customer = Window.partitionBy("customer_id")
    previous_day = F.lag(day).over(by_customer.orderBy("timestamp", "basket_id"))
    trip_order = by_customer.orderBy(F.xxhash64(F.lit("backtest"), "basket_id"), "basket_id")
    sample = storage.checkpoint_frame(
        known_trips.where(day >= period.start - timedelta(config.score.active_days))
        .withColumn("gap_days", F.date_diff(day, previous_day))
        .where((day >= period.start) & F.col("gap_days").between(1, config.score.active_days))
        .withColumn("trip_rank", F.row_number().over(trip_order))
        .where("trip_rank = 1")
        .orderBy(F.xxhash64(F.lit(str(period.start)), "customer_id"), "customer_id")
        .limit(MAX_NEXT_BASKET_QUERIES)
        .select("basket_id", "customer_id", "timestamp", "products")
    )
    nights = sample.select("customer_id", F.date_sub(day, 1).alias("night"))
    earlier_trips = trips.join(F.broadcast(nights), "customer_id").where(day <= F.col("night"))
    baskets = (
        histories.collect_trips(earlier_trips, period.end)
        .join(sample, "customer_id")
        .withColumn("as_of", F.date_sub(day, 1))
        .join(_summarize_earlier_trips(sample, trips, data), "basket_id", "left")
        .toArrow()
        .sort_by("basket_id")
    )
    queries = [
        _Query(index, None, sorted(products))
        for index, products in enumerate(baskets["products"].to_pylist())
    ]
    inputs = baskets.select(["customer_id", "baskets", "days", "as_of", "store_id"])
    return Queries(_build_query_rows(NEXT_BASKET, data, baskets, queries), inputs)


def _summarize_earlier_trips(sample: DataFrame, trips: DataFrame, data: PeriodData) -> DataFrame:
    """Returns `basket_id` and `OUTCOME_COLUMNS` for the baskets of `sample` that are no guest's."""
    is_known = histories.is_known_customer(data.dataset.record.metadata.guest_ids)
    day = F.to_date("timestamp")
    sample = sample.where(is_known).select("basket_id", "customer_id", "products", day.alias("day"))
    other_trips = trips.select(
        "customer_id", day.alias("other_day"), F.col("products").alias("other_products")
    )
    is_earlier = F.col("other_day") < F.col("day")
    repeats = F.when(is_earlier, F.array_intersect("other_products", "products"))
    return (
        other_trips.join(F.broadcast(sample), "customer_id")
        .groupBy("basket_id")
        .agg(
            F.count_if(is_earlier).alias("earlier_trip_count"),
            F.array_distinct(F.flatten(F.collect_set(repeats))).alias("repeat_products"),
        )
    )


def _build_query_rows(
    model_name: str, data: PeriodData, baskets: pa.Table, queries: Sequence[_Query]
) -> pa.Table:
    names = {"basket_id", "customer_id", "timestamp", *OUTCOME_COLUMNS} & {*baskets.column_names}
    basket_rows = baskets.select(sorted(names)).to_pylist()
    product_ids, deciles = (data.products[name].to_pylist() for name in ("product_id", "decile"))
    decile_by_id = dict(zip(product_ids, deciles, strict=True))
    rankable_ids = decile_by_id.keys() - data.constant_rules.blocked_products

    def build_row(query: _Query) -> dict[str, Any]:
        basket: dict[str, Any] = basket_rows[query.basket_index]
        repeat_ids = basket.get("repeat_products")
        targets = [
            {
                "product_id": product_id,
                "decile": decile_by_id.get(product_id),
                "is_repeat": None if repeat_ids is None else product_id in repeat_ids,
                "is_rankable": product_id in rankable_ids,
            }
            for product_id in query.targets
        ]
        return basket | {
            "model": model_name,
            "period_start": data.period.start,
            "period_end": data.period.end,
            # The letter keeps a spreadsheet from converting the id to a number.
            "query_id": "q" + _hash_values(model_name, basket["basket_id"], *query.targets),
            "score_date": basket["timestamp"].date() - timedelta(1),
            "products": query.products,
            "targets": targets,
        }

    return pa.Table.from_pylist(list(map(build_row, queries)), QUERY_SCHEMA)


def _hash_values(*values: str) -> str:
    return hashlib.blake2b("\0".join(values).encode(), digest_size=8).hexdigest()
