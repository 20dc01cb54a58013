"""Measures the champions' accuracy on purchases that were made after their predictions."""

from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, Window
from pyspark.sql import functions as F

from basketry.jobs.curation.baskets import group_into_baskets, hash_to_unit_interval
from basketry.jobs.inference.prediction_tables import LOOKAHEAD_COLUMN, read_predictions
from basketry.jobs.inference.snapshot import ScoringSnapshot, is_within_dates
from basketry.jobs.operations.drift import RECENT_DAYS, Measurement
from basketry.ml.models.completion_model import CompletionModel
from basketry.model_families import COMPLETION, NEXT_BASKET
from basketry.workspace.manifest import StageRecord, TableName
from basketry.workspace.metadata import ScoreMetadata

MAX_QUERY_COUNT = 3000
LOOKBACK_DAYS = 14
"""A trip is compared with the predictions of at most this many days before it."""


class MonitoringRow(NamedTuple):
    """A row of the `monitoring` table."""

    score_date: date
    model: str
    metric: str
    value: float
    samples: int
    model_version: int


def measure_completion_accuracy(
    snapshot: ScoringSnapshot, model: CompletionModel
) -> dict[str, Measurement]:
    """Returns `accuracy_at_10` for one masked product of each of the snapshot's baskets.

    The result is empty if no basket has two products.
    """
    draw = hash_to_unit_interval("basket_id", salt="hidden")
    target_index = F.floor(draw * F.size("products")).cast("int")
    # The space prevents a collision with the name of a covariate.
    target_column = "target product"
    queries = (
        snapshot.baskets.where(F.size("products") > 1)
        .orderBy(hash_to_unit_interval("basket_id", salt="query"), "basket_id")
        .limit(MAX_QUERY_COUNT)
        .withColumn(target_column, F.get(F.sort_array("products"), target_index))
        .withColumn("products", F.array_remove("products", F.col(target_column)))
        .toArrow()
    )
    rankings = model.predict_table(queries)["products"].to_pylist()
    targets = queries[target_column].to_pylist()
    hits = [target in ranking for target, ranking in zip(targets, rankings, strict=True)]
    return {"accuracy_at_10": Measurement(float(np.mean(hits)), len(hits))} if hits else {}


def measure_next_trip_recall(
    snapshot: ScoringSnapshot, score_record: StageRecord[ScoreMetadata], first_missed_date: date
) -> list[MonitoringRow]:
    """Returns each model's `next_trip_recall_at_10` for each of the last RECENT_DAYS.

    Earlier days are measured again so that late files count, at least from `first_missed_date` on.
    So are the later days that a backfilled prediction applies to, so backfills may have any order.
    A trip is compared with the latest next-basket prediction before it, and with the completions of
    the customer's previous trip. Predictions with lookahead are excluded.
    """
    first_date = min(first_missed_date, snapshot.score_date - timedelta(RECENT_DAYS - 1))
    lookback_date = first_date - timedelta(LOOKBACK_DAYS)
    last_date = snapshot.score_date + timedelta(LOOKBACK_DAYS)
    lines = snapshot.lines.where(is_within_dates(lookback_date, last_date))
    trip_order = Window.partitionBy("customer_id").orderBy("timestamp", "basket_id")
    trips = snapshot.storage.checkpoint_frame(
        group_into_baskets(lines.where("customer_id is not null"), snapshot.config)
        .withColumn("day", F.to_date("timestamp"))
        .withColumns(
            {f"last_{name}": F.lag(name).over(trip_order) for name in ("basket_id", "day")}
        )
        .where(F.col("day") >= first_date)
    )

    is_next_trip = F.coalesce(F.col("last_day") <= F.col("score_date"), F.lit(True))
    is_recent_prediction = F.datediff("day", "score_date").between(1, LOOKBACK_DAYS)
    joins: dict[str, tuple[TableName, str, Column]] = {
        COMPLETION: ("basket_completions", "basket_id", F.col("key") == F.col("last_basket_id")),
        NEXT_BASKET: (
            "next_baskets",
            "customer_id",
            (F.col("key") == F.col("customer_id")) & is_next_trip,
        ),
    }
    recall = F.size(F.array_intersect("products", "listed")) / F.size("products")
    rows = []
    for model_name, (table_name, key_column, join_condition) in joins.items():
        if (stored_rows := read_predictions(snapshot, table_name, score_record)) is None:
            continue
        predictions = (
            stored_rows.where(F.col("score_date").between(lookback_date, last_date))
            .where((F.col("rank") <= 10) & ~F.col(LOOKAHEAD_COLUMN))
            .groupBy(F.col(key_column).alias("key"), "score_date", "model_version")
            .agg(F.collect_set("product_id").alias("listed"))
        )
        daily_recalls = (
            trips.join(predictions, join_condition & is_recent_prediction)
            .groupBy("day", "basket_id")
            .agg(
                F.max_by(recall, "score_date").alias("recall"),
                F.max_by("model_version", "score_date").alias("version"),
            )
            .groupBy("day")
            .agg(F.mean("recall"), F.count("*"), F.mode("version", True))
        )
        rows += [
            MonitoringRow(day, model_name, "next_trip_recall_at_10", value, trip_count, version)
            for day, value, trip_count, version in daily_recalls.collect()
        ]
    return rows
