"""Reads and writes the tables that are partitioned by `score_date`."""

from collections.abc import Collection
from datetime import date

from mlflow.entities.model_registry import ModelVersion
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from basketry.jobs.inference.snapshot import ScoringSnapshot
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.version_tags import VersionTags
from basketry.model_families import COMPLETION, NEXT_BASKET
from basketry.workspace import delta_tables
from basketry.workspace.manifest import StageRecord, TableName
from basketry.workspace.metadata import ScoreMetadata

LOOKAHEAD_COLUMN = "has_lookahead"
MODEL_NAMES_BY_TABLE: dict[TableName, str | None] = {
    "basket_completions": COMPLETION,
    "next_baskets": NEXT_BASKET,
    "task_scores": None,
}
"""None stands for the value of the column `task`."""


def has_lookahead(version: ModelVersion) -> Column:
    """Returns the condition that `version` was trained on data after a row's `score_date`."""
    last_day = VersionTags(version.tags).last_day
    return F.col("score_date") < last_day if last_day else F.lit(False)


def format_date_predicate(dates: Collection[date]) -> str:
    """Returns the SQL condition that `score_date` is one of `dates`, which must not be empty."""
    return "score_date in ({})".format(", ".join(f"date'{day}'" for day in sorted(dates)))


def read_predictions(
    snapshot: ScoringSnapshot, name: TableName, record: StageRecord[ScoreMetadata] | None
) -> DataFrame | None:
    """Returns the published rows of the table `name`, or None if it has never been written.

    If they lack LOOKAHEAD_COLUMN, it is derived from the registry, and is null for a version that
    has been deleted.
    """
    if not record or name not in record.table_versions:
        return None
    rows = snapshot.storage.read_table(name, record)
    if LOOKAHEAD_COLUMN in rows.columns:
        return rows
    fixed_name = MODEL_NAMES_BY_TABLE[name]
    model_column = F.lit(fixed_name) if fixed_name else F.col("task")
    cases = [F.lit(None).cast("boolean")]
    for model_name, number in rows.select(model_column, "model_version").distinct().collect():
        if version := ModelRegistry(snapshot.config, model_name).get_version(str(number)):
            is_version = (model_column == model_name) & (F.col("model_version") == number)
            cases.append(F.when(is_version, has_lookahead(version)))
    return rows.withColumn(LOOKAHEAD_COLUMN, F.coalesce(*cases))


def write_predictions(
    snapshot: ScoringSnapshot, name: TableName, rows: DataFrame, replace_where: str
) -> None:
    """Replaces the rows of the table `name` that match the SQL `replace_where` with `rows`.

    A table without LOOKAHEAD_COLUMN is first rewritten with it.
    """
    storage, workspace = snapshot.storage, snapshot.storage.workspace
    stored_rows = None
    if delta_tables.get_latest_version(workspace, name) is not None:
        column_names = delta_tables.open_table(workspace, name).schema().to_arrow().names
        if LOOKAHEAD_COLUMN not in column_names:
            stored_rows = read_predictions(snapshot, name, workspace.get_record(ScoreMetadata))
    if stored_rows is not None:
        storage.overwrite_table(name, stored_rows, "score_date")
    storage.overwrite_table(name, rows, "score_date", replace_where)
