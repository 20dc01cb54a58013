"""Runs a model on Spark's executors, and converts its ranked lists into rows."""

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
import torch
from pyspark import Broadcast
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from basketry.ml.models.interfaces import Predictor
from basketry.ml.runtime.devices import reuse_freed_memory


def predict_partitions[Model: Predictor](
    inputs: DataFrame,
    model_type: type[Model],
    model_files: dict[str, bytes],
    predict: Callable[[Model, pa.Table], pa.Table],
    schema: str,
) -> DataFrame:
    """Returns the predictions for `inputs`, with the columns of the DDL string `schema`.

    Each task loads a `model_type` from `model_files`, and calls `predict(model, batch)` on its
    Arrow batches. `predict` returns at least the columns of `schema`.
    """
    spark_context, output_schema = inputs.sparkSession.sparkContext, StructType.fromDDL(schema)
    assert isinstance(output_schema, StructType)
    predict_batches = partial(
        _predict_batches,
        model_type=model_type,
        model_files=spark_context.broadcast(model_files),
        predict=predict,
        column_names=output_schema.names,
    )
    # Rows are small and slow to score, so Spark's partitioning by size would leave cores idle.
    partitioned_inputs = inputs.repartition(spark_context.defaultParallelism)
    return partitioned_inputs.mapInArrow(predict_batches, output_schema)


def _predict_batches[Model: Predictor](
    batches: Iterator[pa.RecordBatch],
    model_type: type[Model],
    model_files: Broadcast[dict[str, bytes]],
    predict: Callable[[Model, pa.Table], pa.Table],
    column_names: list[str],
) -> Iterator[pa.RecordBatch]:
    torch.set_num_threads(1)  # Spark runs one task per core.
    reuse_freed_memory()
    model = model_type.from_files(model_files.value)
    for batch in batches:
        yield from predict(model, pa.table(batch)).select(column_names).to_batches()


def explode_rankings(rankings: DataFrame, key_column: str, *extra_columns: str) -> DataFrame:
    """Returns one row per entry of the list columns `suggested` and `scores`, ranked from 1.

    `rankings` also has `score_date`. `extra_columns` names further list columns of the same length.
    """
    entries = F.posexplode(F.arrays_zip("suggested", "scores", *extra_columns))
    return rankings.select("score_date", key_column, entries).select(
        "score_date",
        key_column,
        (F.col("pos") + 1).alias("rank"),
        F.col("col.suggested").alias("product_id"),
        F.col("col.scores").alias("score"),
        *(f"col.{name}" for name in extra_columns),
    )
