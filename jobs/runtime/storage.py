"""Transactional access to the workspace's Delta tables for Spark jobs."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from delta import DeltaTable
from pyspark import StorageLevel
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from basketry.config.schema import Config
from basketry.jobs.runtime.session import get_spark_session, translate_spark_errors
from basketry.workspace import delta_tables
from basketry.workspace.manifest import StageRecord, TableName, Workspace
from basketry.workspace.metadata import IngestMetadata, StageMetadata

logger = logging.getLogger(__name__)

STAGING_DIRECTORY = "basketry-staging"
"""The workspace's directory for a job's temporary files. It is deleted recursively, so its name
must be one that no user would choose."""
MAX_LINES_IN_MEMORY = 25_000_000
LINES_PER_TASK = 4_000_000


class Storage:
    """The tables of a workspace whose writer lock this process holds. See `open_storage`.

    Writes are invisible to other stages until `publish_stage` or `republish_tables` is called.
    """

    def __init__(self, config: Config) -> None:
        self.workspace = Workspace(config)
        self._config = config
        self._checkpointed_frames: list[DataFrame] = []
        self._storage_level = StorageLevel.MEMORY_AND_DISK_DESER

    @property
    def spark(self) -> SparkSession:
        """The Spark session. The first access starts it."""
        return get_spark_session(self._config)

    def start_spark(self) -> None:
        """A stage calls this once it has work, since PySpark builds no column without a session."""
        get_spark_session(self._config)

    def get_table_uri(self, name: TableName) -> str:
        """Returns the location of the table `name`, with the URI scheme that Spark expects."""
        return _to_hadoop_uri(self.workspace.get_table_uri(name))

    def read_table(self, name: TableName, record: StageRecord[Any]) -> DataFrame:
        """Returns the table `name` at the version that `record` published."""
        if name == "transactions" and isinstance(record.metadata, IngestMetadata):
            self.configure_for_line_count(record.metadata.purchase_count)
        reader = self.spark.read.format("delta").option("versionAsOf", record.table_versions[name])
        return reader.load(self.get_table_uri(name))

    def read_parquet(
        self, paths: Iterable[str], schema: StructType | str, **options: bool
    ) -> DataFrame:
        """Reads the Parquet files at `paths`, relative to the workspace, ignoring any Delta log."""
        # Spark treats a path as a glob pattern, and the workspace's path may contain brackets.
        root = re.sub(r"[][{}*?]", r"\\\g<0>", _to_hadoop_uri(self.workspace.location))
        reader = self.spark.read.schema(schema).options(**options)
        return reader.parquet(*(f"{root}/{path}" for path in paths))

    def write_parquet(self, path: str, frame: DataFrame, partition_by: str) -> None:
        """Replaces the directory `path`, relative to the workspace, with the rows of `frame`."""
        self._delete_directory(path)
        root = _to_hadoop_uri(self.workspace.location)
        frame.write.partitionBy(partition_by).parquet(f"{root}/{path}")

    def configure_for_line_count(self, line_count: int) -> None:
        """Bounds a local Spark's memory for `line_count` lines, by using disk and more tasks."""
        is_large = line_count > MAX_LINES_IN_MEMORY
        if is_large and str(self.spark.sparkContext.master).startswith("local"):
            self._storage_level = StorageLevel.DISK_ONLY
            configured_count = int(self.spark.conf.get("spark.sql.shuffle.partitions") or 1)
            partition_count = max(configured_count, line_count // LINES_PER_TASK)
            self.spark.conf.set("spark.sql.shuffle.partitions", partition_count)

    def checkpoint_frame(self, frame: DataFrame) -> DataFrame:
        """Materializes `frame`, so that the rows that pass a gate are the rows that get written."""
        self._checkpointed_frames.append(frame.localCheckpoint(True, self._storage_level))
        return self._checkpointed_frames[-1]

    def overwrite_table(
        self,
        name: TableName,
        frame: DataFrame,
        partition_by: str | None = None,
        replace_where: str = "",
    ) -> None:
        """Replaces the table with `frame`, or only its rows that match the SQL `replace_where`."""
        writer = self._create_writer(name, frame).mode("overwrite")
        writer = writer.partitionBy(partition_by) if partition_by else writer
        option = ("replaceWhere", replace_where) if replace_where else ("overwriteSchema", "true")
        if name in ("transactions", "rejected"):
            writer = writer.option("delta.dataSkippingStatsColumns", "timestamp")
        writer.option(*option).save(self.get_table_uri(name))

    def append_rows(self, name: TableName, frame: DataFrame) -> None:
        """Appends the rows of `frame` to the table `name`."""
        self._create_writer(name, frame).mode("append").save(self.get_table_uri(name))

    def replace_rows(self, name: TableName, keys: DataFrame, frame: DataFrame) -> None:
        """In one commit, deletes the rows that match a row of `keys` and inserts `frame`."""
        source = keys.withColumn("stale", F.lit(True)).unionByName(frame, allowMissingColumns=True)
        key_conditions = (f"old.{key} <=> new.{key}" for key in keys.columns)
        inserted_values = {column: f"new.{column}" for column in frame.columns}
        (
            self.open_for_update(name)
            .alias("old")
            .merge(source.alias("new"), " and ".join(["new.stale", *key_conditions]))
            .whenMatchedDelete()
            .whenNotMatchedInsert("new.stale is null", {**inserted_values})
            .execute()
        )

    def open_for_update(self, name: TableName) -> DeltaTable:
        """Marks the table `name` as unpublished, and returns it for a delete, update or merge."""
        self._mark_unpublished(name)
        return DeltaTable.forPath(self.spark, self.get_table_uri(name))

    def erase_table_history(self, name: TableName) -> None:
        """Deletes the data files of all earlier versions, and their log entries."""
        table = delta_tables.open_table(self.workspace, name)
        table.create_checkpoint()
        # The latest commit still describes the files that it removed, so an empty commit follows.
        table.alter.set_table_properties({"delta.enableExpiredLogCleanup": "false"})
        table.create_checkpoint()
        self.workspace.republish_tables({name: table.version()})
        delta_tables.delete_log_before(self.workspace, name, table.version())
        delta_tables.vacuum_table(self.workspace, name, 0, ())
        self.spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()  # type: ignore[union-attr]

    def republish_tables(self, metadata: StageMetadata | None = None) -> None:
        """Publishes the changed tables in their existing records, with one stage's `metadata`."""
        if (unpublished := self.workspace.get_unpublished_tables()) or metadata is not None:
            self.workspace.republish_tables(self._get_latest_versions(unpublished), metadata)

    def publish_stage[M: StageMetadata](self, fingerprint: str, metadata: M) -> StageRecord[M]:
        """Atomically publishes all writes so far as the record of `metadata`'s stage.

        `fingerprint` identifies the stage's inputs. Returns the new record.
        """
        previous_record = self.workspace.get_record(type(metadata))
        table_versions = dict(previous_record.table_versions) if previous_record else {}
        table_versions |= self._get_latest_versions(self.workspace.get_unpublished_tables())
        record = StageRecord(table_versions, fingerprint, metadata)
        self.workspace.publish_record(record)
        return record

    def roll_back_unpublished(self) -> None:
        """Restores each table that an interrupted job changed to its published version."""
        unpublished = self.workspace.get_unpublished_tables()
        for name, version in unpublished.items():
            if version is None:
                self._delete_directory(f"tables/{name}")
            elif version != delta_tables.get_latest_version(self.workspace, name):
                DeltaTable.forPath(self.spark, self.get_table_uri(name)).restoreToVersion(version)
        if unpublished:
            self.republish_tables()
            logger.info("Undid an interrupted job's changes to %s.", ", ".join(unpublished))

    def release_resources(self) -> None:
        """Frees the checkpointed frames and deletes the staging directory."""
        # DataFrame.unpersist does not free a checkpoint's blocks.
        for frame in self._checkpointed_frames:
            frame._jdf.logicalPlan().rdd().unpersist(False)
        self._delete_directory(STAGING_DIRECTORY)

    def _delete_directory(self, relative_path: str) -> None:
        filesystem, path = self.workspace.resolve_path(relative_path)
        with suppress(FileNotFoundError):
            filesystem.rm(path, recursive=True)

    def _get_latest_versions(self, names: Iterable[TableName]) -> dict[TableName, int]:
        versions = {name: delta_tables.get_latest_version(self.workspace, name) for name in names}
        return {name: version for name, version in versions.items() if version is not None}

    def _create_writer(self, name: TableName, frame: DataFrame) -> DataFrameWriter:
        self._mark_unpublished(name)
        return frame.write.format("delta")

    def _mark_unpublished(self, name: TableName) -> None:
        """Records the version to restore, unless an earlier write of this job has done so."""
        versions = {name: delta_tables.get_latest_version(self.workspace, name)}
        self.workspace.set_unpublished_tables(versions | self.workspace.get_unpublished_tables())


def _to_hadoop_uri(location: str) -> str:
    return location.replace("s3://", "s3a://", 1)


@contextmanager
def open_storage(config: Config) -> Iterator[Storage]:
    """Acquires the workspace's writer lock, rolls back any interrupted job and yields a Storage."""
    storage = Storage(config)
    workspace = storage.workspace
    with workspace.acquire_writer_lock(), translate_spark_errors(workspace.spark_log_path):
        storage.roll_back_unpublished()
        try:
            yield storage
        finally:
            storage.release_resources()
