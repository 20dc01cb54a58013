"""Scores a fine-tuned classifier on the examples that its task selects."""

from contextlib import suppress
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.errors import BasketryError
from basketry.expectations import prediction_suite
from basketry.jobs.curation import task_examples
from basketry.jobs.inference.batch_prediction import predict_partitions
from basketry.jobs.inference.interfaces import Predictions, Scorer
from basketry.jobs.inference.prediction_tables import (
    format_date_predicate,
    read_predictions,
    write_predictions,
)
from basketry.jobs.readers.labels import read_labels
from basketry.ml.data.stored_products import load_product_resolver
from basketry.ml.models.classifier import Classifier

TASK_SCORE_SCHEMA = (
    "basket_id string, customer_id string, product_id string, date date, score double, "
    "label string, scores map<string, double>"
)


class TaskScorer(Scorer):
    """Writes one task's rows of `task_scores`."""

    def list_fingerprint_parts(self) -> list[str]:
        """Adds the task's `score` setting and the digest of its label files, if they exist."""
        config = self.snapshot.config
        parts = [*super().list_fingerprint_parts(), config.get_task(self.model_name).score]
        with suppress(BasketryError):
            parts.append(task_examples.find_label_files(config, self.model_name).fingerprint)
        return parts

    def predict(self) -> Predictions:
        """Returns the scores of each distinct example whose basket exists on the score date."""
        task, selection = self.snapshot.config.get_task(self.model_name), None
        if task.score != "current":
            scores = self._score_examples(self._select_listed_keys())
            scores = scores.withColumn("score_date", F.lit(self.snapshot.score_date))
            dates = {self.snapshot.score_date}
        elif task.basket:
            selection = self.select_baskets()
            baskets, dates = selection.baskets.select("basket_id", "score_date"), selection.dates
            scores = self._score_examples(self._build_current_keys(baskets), is_whole_basket=True)
            scores = scores.join(baskets, "basket_id")
        else:
            snapshots = self.context.customer_snapshots
            daily_customers = (
                snapshot.active_trips.select(
                    "customer_id", F.lit(snapshot.score_date).alias("score_date")
                )
                for snapshot in snapshots
            )
            customers = reduce(lambda left, right: left.union(right), daily_customers)
            scores = self._score_examples(self._build_current_keys(customers))
            scores = scores.withColumn("score_date", F.date_sub("date", 1))
            dates = {snapshot.score_date for snapshot in snapshots}

        score_columns = [name for name in scores.columns if name != "score_date"]
        rows = scores.select("score_date", F.lit(self.model_name).alias("task"), *score_columns)
        rows = self.champion.add_version_columns(rows)
        if selection:
            rows = selection.merge_rows(rows, self._read_stored_rows())
        return Predictions(
            scores,
            rows,
            dates,
            prediction_suite.build_task_checks(scores, self.model_name),
            f"Scored {scores.count():,} examples of {self.model_name}.",
        )

    def write_tables(self, predictions: Predictions) -> None:
        """Replaces the rows of this task on the dates of `predictions`."""
        replace_where = f"{format_date_predicate(predictions.dates)} and task = '{self.model_name}'"
        write_predictions(self.snapshot, "task_scores", predictions.rows, replace_where)

    def _score_examples(self, keys: DataFrame, is_whole_basket: bool = False) -> DataFrame:
        """With `is_whole_basket`, a basket includes its lines after the score date."""
        storage, config = self.snapshot.storage, self.snapshot.config
        task, known_lines = config.get_task(self.model_name), self.snapshot.known_lines
        basket_lines = self.snapshot.lines if is_whole_basket else known_lines
        examples = task_examples.join_baskets(keys.distinct(), basket_lines, config, task)
        examples = storage.checkpoint_frame(examples.where("products is not null"))
        examples = task_examples.join_history_features(examples, known_lines)
        return storage.checkpoint_frame(
            predict_partitions(
                examples, Classifier, self.champion.files, _classify_batch, TASK_SCORE_SCHEMA
            )
        )

    def _build_current_keys(self, subjects: DataFrame) -> DataFrame:
        """`subjects` has a basket or customer id, and `score_date`. The label's date follows it."""
        has_date = self.snapshot.config.get_task(self.model_name).date
        label_date = F.date_add("score_date", 1) if has_date else F.lit(None).cast("date")
        return subjects.withColumns(
            {"product_id": F.lit(None).cast("string"), "date": label_date}
        ).drop("score_date")

    def _select_listed_keys(self) -> DataFrame:
        """Returns the (basket or customer id, product id, date) keys of the label files."""
        snapshot, task = self.snapshot, self.snapshot.config.get_task(self.model_name)
        exports = task_examples.find_label_files(snapshot.config, self.model_name).exports
        resolver = load_product_resolver(
            snapshot.storage.workspace, with_catalogue=bool(snapshot.config.products)
        )
        labels = read_labels(exports, task, self.model_name, resolver)
        keys = snapshot.storage.spark.createDataFrame(labels.rows)
        if task.date and not snapshot.is_latest:  # A backfill excludes later dates.
            keys = keys.where(F.col("date") <= F.date_add(F.lit(snapshot.score_date), 1))
        if task.score == "unlabelled":
            keys = keys.where(F.col("label").isNull())
        return keys.select("basket_id" if task.basket else "customer_id", "product_id", "date")

    def _read_stored_rows(self) -> DataFrame | None:
        rows = read_predictions(self.snapshot, "task_scores", self.context.previous_record)
        return None if rows is None else rows.where(F.col("task") == self.model_name)


def _classify_batch(model: Classifier, examples: pa.Table) -> pa.Table:
    # A binary classifier returns only `score`.
    null_columns = {
        "label": pa.nulls(len(examples), pa.string()),
        "scores": pa.nulls(len(examples), pa.map_(pa.string(), pa.float64())),
    }
    scores = model.predict_table(examples)
    keys = {name: examples[name] for name in task_examples.KEY_COLUMNS}
    return pa.table(keys | null_columns | {name: scores[name] for name in scores.column_names})
