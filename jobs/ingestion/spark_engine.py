"""Runs ingestion's parsing and rules on Spark."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from string import Template
from typing import Any, Self, override

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from basketry.config.sources import TripSettings
from basketry.jobs.ingestion.relation import Relation
from basketry.jobs.ingestion.staging import ParseReport, ReadTask, build_staging_schema, parse_tasks
from basketry.jobs.runtime.storage import STAGING_DIRECTORY, Storage

DICTIONARY_COLUMNS = ["source_file", "source_id", "store_id", "quantity", "name", "category"]
"""The columns for which dictionary encoding saves more time than it costs."""
MAX_PARTITIONS_PER_CORE = 16
MAX_BROADCAST_ROWS = 1_000_000


@dataclass(frozen=True)
class SparkRelation(Relation):
    """A Spark frame. Its checkpoints are released with `storage`."""

    storage: Storage
    frame: DataFrame

    @property
    @override
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    @override
    def query(self, statement: str, **others: Self) -> Self:
        # Without adaptive execution, Spark cannot join a view to a checkpoint of its own columns.
        # `toDF` gives the columns new identities.
        frames = {name: other.frame.toDF(*other.columns) for name, other in others.items()}
        frames["this"] = self.frame
        statement = Template(statement).substitute({name: f"{{{name}}}" for name in frames})
        return self._wrap_frame(self.storage.spark.sql(statement, None, **frames))

    @override
    def create_relation(self, table: pa.Table) -> Self:
        return self._wrap_frame(self.storage.spark.createDataFrame(table))

    @override
    def materialize_rows(self) -> Self:
        return self._wrap_frame(self.storage.checkpoint_frame(self.frame))

    @override
    def materialize_keys(self) -> Self | None:
        keys = self.storage.checkpoint_frame(self.frame.distinct())
        if not (row_count := keys.count()):
            return None
        # Spark does not know a checkpoint's size, and would shuffle the large side of each join.
        return self._wrap_frame(keys.hint("broadcast") if row_count <= MAX_BROADCAST_ROWS else keys)

    @override
    def collect_rows(self) -> list[dict[str, Any]]:
        return [row.asDict() for row in self.frame.collect()]

    # These three need no temporary view, which makes them several times faster than `query`.

    @override
    def select(self, *expressions: str) -> Self:
        return self._wrap_frame(self.frame.selectExpr(*expressions))

    @override
    def where(self, condition: str) -> Self:
        return self._wrap_frame(self.frame.where(condition))

    @override
    def union(self, other: Self) -> Self:
        return self._wrap_frame(self.frame.union(other.frame.selectExpr(*self.columns)))

    def _wrap_frame(self, frame: DataFrame) -> Self:
        return type(self)(self.storage, frame)


def parse_on_executors(
    storage: Storage, tasks: Sequence[ReadTask], settings: TripSettings
) -> tuple[SparkRelation, list[ParseReport]]:
    """Returns the parsed lines of `tasks`, and a report from each Spark task.

    The executors write the lines as Parquet. Spark reads single columns of it many times faster
    than it could receive the lines from Python and cache them row by row.
    """
    context = storage.spark.sparkContext
    filesystem, directory = storage.workspace.resolve_path(STAGING_DIRECTORY)
    filesystem.makedirs(directory, exist_ok=True)
    partition_count = max(1, min(len(tasks), MAX_PARTITIONS_PER_CORE * context.defaultParallelism))
    reports_by_file = dict(
        context.parallelize(tasks, partition_count)
        .mapPartitions(partial(_stage_partition, settings, filesystem, directory))
        .collect()
    )
    reports = list(reports_by_file.values())
    storage.configure_for_line_count(sum(report.line_count for report in reports))
    schema = from_arrow_schema(build_staging_schema(settings), prefer_timestamp_ntz=True)
    paths = [f"{STAGING_DIRECTORY}/{file_name}" for file_name in reports_by_file]
    return SparkRelation(storage, storage.read_parquet(paths, schema)), reports


def _stage_partition(
    settings: TripSettings,
    filesystem: AbstractFileSystem,
    directory: str,
    tasks: Iterable[ReadTask],
) -> Iterator[tuple[str, ParseReport]]:
    """Runs on an executor: parses `tasks` into one Parquet file in `directory`."""
    file_name, report = f"{uuid.uuid4().hex}.parquet", ParseReport()
    schema = build_staging_schema(settings)
    with (
        filesystem.open(f"{directory}/{file_name}", "wb") as output,
        pq.ParquetWriter(
            output, schema, use_dictionary=DICTIONARY_COLUMNS, write_statistics=False
        ) as writer,
    ):
        for batch in parse_tasks(tasks, settings, report):
            writer.write_batch(batch)
    yield file_name, report
