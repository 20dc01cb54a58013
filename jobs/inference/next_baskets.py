"""Scores the next-basket model for every active customer."""

from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from basketry.expectations import prediction_suite
from basketry.jobs.curation import histories
from basketry.jobs.inference.batch_prediction import explode_rankings, predict_partitions
from basketry.jobs.inference.interfaces import Predictions, Scorer
from basketry.jobs.inference.prediction_tables import (
    LOOKAHEAD_COLUMN,
    format_date_predicate,
    write_predictions,
)
from basketry.jobs.inference.snapshot import ScoringSnapshot
from basketry.ml.models.next_basket_model import NextBasketModel
from basketry.options import NextBasketKind

# `habits` is the column of the `histories` table with a purchase summary for each product.
NEXT_BASKET_SCHEMA = (
    "customer_id string, suggested array<string>, scores array<double>, embedding array<float>, "
    f"habits {histories.PURCHASE_SUMMARY_TYPE}"
)


class NextBasketScorer(Scorer):
    """Writes `next_baskets` and `customer_embeddings`."""

    def predict(self) -> Predictions:
        """Returns the top `score.k` products of each active customer's next basket."""
        snapshots, version = self.context.customer_snapshots, self.champion.version_number
        model_files = self.context.load_model_files(self.champion)
        daily_rankings = [predict_next_baskets(snapshot, model_files) for snapshot in snapshots]
        rankings = reduce(lambda left, right: left.unionByName(right), daily_rankings)
        rows = self.champion.add_version_columns(
            explode_rankings(rankings, "customer_id", "habits")
        )
        rows = rows.select(
            *("score_date", "customer_id", "rank", "product_id", "score"),
            F.col("habits").isNotNull().alias("is_repeat"),
            *("model_version", "habits.trips", "habits.days_since", "habits.interval_days"),
            LOOKAHEAD_COLUMN,
        )
        allow_empty = (
            self.snapshot.config.score.kind != "mix" or not self.context.min_catalogue_size
        )
        customer_count = daily_rankings[-1].count()
        return Predictions(
            rankings,
            rows,
            {snapshot.score_date for snapshot in snapshots},
            prediction_suite.build_next_basket_checks(rankings, allow_empty),
            f"Predicted {customer_count:,} customers' next baskets with version {version}.",
        )

    def write_tables(self, predictions: Predictions) -> None:
        """Replaces the score date's lists and, except in a backfill, the customer embeddings."""
        storage, score_date = self.snapshot.storage, self.snapshot.score_date
        replace_where = format_date_predicate(predictions.dates)
        # A correction can remove the last trading day, whose lists would otherwise stay the latest.
        if self.snapshot.has_dates and self.snapshot.is_latest:
            replace_where += f" or score_date > '{score_date}'"
        write_predictions(self.snapshot, "next_baskets", predictions.rows, replace_where)
        if self.context.updates_undated_tables:
            embeddings = predictions.results.where(F.col("score_date") == score_date).select(
                "customer_id",
                "embedding",
                F.lit(self.champion.version_number).alias("model_version"),
                F.lit(score_date).alias("score_date"),
            )
            storage.overwrite_table("customer_embeddings", embeddings)


def predict_next_baskets(snapshot: ScoringSnapshot, model_files: dict[str, bytes]) -> DataFrame:
    """Returns one checkpointed row of NEXT_BASKET_SCHEMA and `score_date` per active customer.

    `habits` is aligned with `suggested`, and is null for a product that is new to the customer.
    """
    as_of = snapshot.score_date if snapshot.has_dates else None
    customers = histories.build_histories(snapshot.active_trips, as_of)
    predict = partial(_predict_batch, k=snapshot.config.score.k, kind=snapshot.config.score.kind)
    rankings = predict_partitions(
        customers, NextBasketModel, model_files, predict, NEXT_BASKET_SCHEMA
    )
    habits = F.transform("suggested", _find_purchase_summary)
    return snapshot.storage.checkpoint_frame(
        rankings.withColumns({"habits": habits, "score_date": F.lit(snapshot.score_date)})
    )


def _find_purchase_summary(product_id: Column) -> Column:
    return F.get(F.filter("habits", lambda summary: summary["product_id"] == product_id), 0)


def _predict_batch(
    model: NextBasketModel, customers: pa.Table, k: int, kind: NextBasketKind
) -> pa.Table:
    rankings = model.predict_table(customers, k, kind).rename_columns({"products": "suggested"})
    for name in ("customer_id", "habits"):
        rankings = rankings.append_column(name, customers[name])
    return rankings
