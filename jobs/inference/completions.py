"""Scores the basket-completion model, and writes its related products and embeddings."""

from functools import partial

import pyarrow as pa
import torch
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.expectations import prediction_suite
from basketry.jobs.curation import histories
from basketry.jobs.inference.batch_prediction import explode_rankings, predict_partitions
from basketry.jobs.inference.interfaces import Predictions, Scorer
from basketry.jobs.inference.prediction_tables import (
    format_date_predicate,
    read_predictions,
    write_predictions,
)
from basketry.jobs.inference.snapshot import ScoringSnapshot
from basketry.ml.completion.related import RELATED_PRODUCTS_FILE, rank_related_products
from basketry.ml.models.completion_model import FALLBACK_FILE, CompletionModel
from basketry.ml.models.serialization import deserialize_table

COMPLETION_SCHEMA = (
    "basket_id string, products array<string>, suggested array<string>, scores array<double>, "
    "because_of array<string>"
)


class CompletionScorer(Scorer):
    """Writes `basket_completions`, `related_products`, and product and covariate embeddings."""

    def predict(self) -> Predictions:
        """Returns the top `score.k` products to add to each basket that is due."""
        selection = self.select_baskets()
        model_files = self.context.load_model_files(
            self.champion, min(selection.dates, default=None)
        )
        catalogue_size = self.context.base_model.product_filter.min_allowed_count
        completions = complete_baskets(self.snapshot, selection.baskets, model_files)
        rows = explode_rankings(completions, "basket_id", "because_of")
        stored_rows = read_predictions(
            self.snapshot, "basket_completions", self.context.previous_record
        )
        return Predictions(
            completions,
            selection.merge_rows(self.champion.add_version_columns(rows), stored_rows),
            selection.dates,
            prediction_suite.build_completion_checks(completions, catalogue_size),
            _format_summary(completions, self.champion.version_number),
        )

    def write_tables(self, predictions: Predictions) -> None:
        """Replaces the changed dates' completions and, except in a backfill, the undated tables."""
        replace_where = format_date_predicate(predictions.dates)
        write_predictions(self.snapshot, "basket_completions", predictions.rows, replace_where)
        if not self.context.updates_undated_tables:
            return
        self._write_related_products()
        previous = self.context.previous_metadata
        if not previous or previous.embedded_model_id != self.champion.model_id:
            self._write_product_embeddings()
            self._write_covariate_embeddings()

    def _write_related_products(self) -> None:
        model = self.context.base_model
        related_products = rank_related_products(
            deserialize_table(self.champion.files[RELATED_PRODUCTS_FILE]),
            model.vocabulary.ids,
            model.product_filter,
            self.snapshot.config.score.k,
        )
        frame = self._create_versioned_frame(related_products)
        self.snapshot.storage.overwrite_table("related_products", frame)

    def _write_product_embeddings(self) -> None:
        model = self.context.base_model
        is_known = model.vocabulary.known_mask
        embeddings = {
            "product_id": model.vocabulary.ids.filter(is_known[1:].numpy()),
            "embedding": _to_list_array(model.product_embeddings.inputs[is_known]),
        }
        frame = self._create_versioned_frame(pa.table(embeddings))
        self.snapshot.storage.overwrite_table("product_embeddings", frame)

    def _write_covariate_embeddings(self) -> None:
        model = self.context.base_model
        names, levels, tokens = [], [], []
        for covariate, offset in zip(
            model.vocabulary.covariates, model.vocabulary.covariate_offsets.tolist(), strict=True
        ):
            # The token at `offset` stands for an unknown level.
            for token, level in enumerate(covariate.levels, offset + 1):
                names.append(covariate.name)
                levels.append(level)
                tokens.append(token)
        embeddings = {
            "covariate": pa.array(names, pa.string()),
            "level": pa.array(levels, pa.string()),
            "embedding": _to_list_array(model.network.covariates[tokens]),
        }
        frame = self._create_versioned_frame(pa.table(embeddings))
        self.snapshot.storage.overwrite_table("covariate_embeddings", frame)

    def _create_versioned_frame(self, table: pa.Table) -> DataFrame:
        frame = self.snapshot.storage.spark.createDataFrame(table)
        return frame.withColumn("model_version", F.lit(self.champion.version_number))


def complete_baskets(
    snapshot: ScoringSnapshot, baskets: DataFrame, model_files: dict[str, bytes]
) -> DataFrame:
    """Returns one checkpointed row of COMPLETION_SCHEMA and `score_date` per row of `baskets`."""
    score_dates = baskets.select("basket_id", "score_date")
    baskets = baskets.drop("score_date")
    # Only a fallback model and the reranker, which needs co-occurrence counts, use the history.
    uses_history = not {"evidence.safetensors", FALLBACK_FILE}.isdisjoint(model_files)
    if uses_history and {"customer_id", "timestamp"} <= set(baskets.columns):
        baskets = histories.join_purchase_history(baskets, snapshot.known_lines).drop("trips")
    predict = partial(_complete_batch, k=snapshot.config.score.k)
    completions = predict_partitions(
        baskets, CompletionModel, model_files, predict, COMPLETION_SCHEMA
    )
    return snapshot.storage.checkpoint_frame(completions.join(score_dates, "basket_id"))


def _format_summary(completions: DataFrame, version_number: int) -> str:
    basket_count, first_date, last_date = completions.agg(
        F.count("*"), F.min("score_date"), F.max("score_date")
    ).collect()[0]
    if not basket_count:
        return "No basket is new or changed."
    period = first_date if first_date == last_date else f"{first_date} to {last_date}"
    return f"Scored {basket_count:,} baskets of {period} with version {version_number}."


def _complete_batch(model: CompletionModel, baskets: pa.Table, k: int) -> pa.Table:
    completions = model.predict_table(baskets, k).rename_columns({"products": "suggested"})
    for name in ("basket_id", "products"):
        completions = completions.append_column(name, baskets[name])
    return completions


def _to_list_array(vectors: torch.Tensor) -> pa.Array:
    """Converts (N, D) `vectors` into N lists of D floats."""
    values = pa.array(vectors.detach().flatten().numpy())
    return pa.FixedSizeListArray.from_arrays(values, vectors.shape[1]).cast(pa.list_(values.type))
