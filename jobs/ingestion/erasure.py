"""Erases customers and baskets from every table, and from all earlier table versions."""

import secrets
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import get_args

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.jobs.ingestion.spark_engine import SparkRelation
from basketry.jobs.ingestion.suppression_list import SuppressionList
from basketry.jobs.runtime.storage import Storage
from basketry.workspace import delta_tables
from basketry.workspace.manifest import TableName
from basketry.workspace.metadata import UNDATED, ForgetMetadata, IngestMetadata

SOURCE_TABLES: list[TableName] = ["orders", "rejected", "transactions"]


def read_suppression_list(storage: Storage) -> SuppressionList[SparkRelation] | None:
    """Returns the published list, or None if nobody has been forgotten."""
    if not (record := storage.workspace.get_record(ForgetMetadata)):
        return None
    digests = SparkRelation(storage, storage.read_table("forgotten", record))
    return SuppressionList(digests, record.metadata.salt)


def add_to_suppression_list(storage: Storage, *ids: DataFrame, has_removed_data: bool) -> None:
    """Publishes the list with `ids` added. Each has the one column `customer_id` or `basket_id`.

    Baskets are listed because a file that is read again may have lines without the customer id.
    `has_removed_data` increments the request count, which restarts any training in progress.
    """
    previous = storage.workspace.get_record(ForgetMetadata)
    suppression_list = read_suppression_list(storage) or SuppressionList(
        SparkRelation(storage, storage.spark.createDataFrame([], "digest string")),
        secrets.token_hex(16),
    )
    digests = suppression_list.digests
    for frame in ids:
        digests = digests.union(suppression_list.hash_ids(SparkRelation(storage, frame)))
    storage.overwrite_table("forgotten", digests.frame.distinct().coalesce(1))
    request_count = (previous.metadata.request_count if previous else 0) + int(has_removed_data)
    metadata = ForgetMetadata(salt=suppression_list.salt, request_count=request_count)
    storage.publish_stage("", metadata)


def erase_late_identified_baskets(storage: Storage, config: Config, baskets: DataFrame) -> None:
    """Erases and suppresses `baskets`, which a new file shows to be a forgotten customer's.

    They are suppressed last, so that the retry of an interrupted job finds them again.
    """
    stored_ids = read_all_stored_ids(storage, SOURCE_TABLES).where("customer_id is null")
    stored_baskets = storage.checkpoint_frame(baskets.join(stored_ids, "basket_id", "left_semi"))
    if is_stored := not stored_baskets.isEmpty():
        with erase_rows(storage, config, None, stored_baskets):
            pass
    add_to_suppression_list(storage, baskets, has_removed_data=is_stored)


def list_existing_tables(storage: Storage) -> list[TableName]:
    """The source tables come last, so that a retry can still find the customers' baskets there."""
    names = [*sorted({*get_args(TableName)} - {*SOURCE_TABLES}), *SOURCE_TABLES]
    workspace = storage.workspace
    return [name for name in names if delta_tables.get_latest_version(workspace, name) is not None]


def read_all_stored_ids(storage: Storage, table_names: list[TableName]) -> DataFrame:
    """Returns (customer_id, basket_id) of all data files, of old versions and killed jobs too."""
    table_names = [name for name in list_existing_tables(storage) if name in table_names]
    rows = storage.read_parquet(
        [f"tables/{name}" for name in table_names],
        "customer_id string, basket_id string",
        recursiveFileLookup=True,
        ignoreCorruptFiles=True,
    )
    # ignoreCorruptFiles also skips unreachable files. For a current file, that must be an error.
    for name in set(table_names) & set(SOURCE_TABLES):
        current_rows = storage.spark.read.format("delta").load(storage.get_table_uri(name))
        rows = rows.union(current_rows.select(rows.columns))
    return rows


@contextmanager
def erase_rows(
    storage: Storage, config: Config, customers: DataFrame | None, baskets: DataFrame
) -> Iterator[None]:
    """Deletes the rows of `customers` and the anonymous rows of `baskets` from every table.

    The block may rebuild derived tables. The tables' earlier versions are erased when it ends.
    """
    # MLflow takes seconds to import, and ingestion rarely needs it.
    from basketry.ml.registry.client import list_registries
    from basketry.ml.registry.version_tags import TagKey

    affected_tables = _delete_rows(storage, customers, baskets)
    republish_line_counts(storage)
    note = f"Customers were removed from its training data on {date.today()}."
    for registry in list_registries(config):
        for version in registry.list_versions():
            registry.set_tags(version, {TagKey.IRREPRODUCIBLE: note})
    try:
        yield
    finally:
        storage.roll_back_unpublished()
        for name in affected_tables:
            storage.erase_table_history(name)


def _delete_rows(
    storage: Storage, customers: DataFrame | None, baskets: DataFrame
) -> list[TableName]:
    """Returns the names of the tables that can have such rows."""
    affected_tables = []
    for name in list_existing_tables(storage):
        columns = delta_tables.open_table(storage.workspace, name).schema().to_arrow().names
        keys_by_condition = {}
        if "customer_id" in columns and customers is not None:
            keys_by_condition["old.customer_id = new.customer_id"] = customers
        if "basket_id" in columns:
            anonymous_only = " and old.customer_id is null" if "customer_id" in columns else ""
            keys_by_condition[f"old.basket_id = new.basket_id{anonymous_only}"] = baskets
        # A merge, because Delta's log would record the condition of a DELETE, and with it the id.
        for condition, keys in keys_by_condition.items():
            table = storage.open_for_update(name).alias("old")
            table.merge(F.broadcast(keys).alias("new"), condition).whenMatchedDelete().execute()
        if keys_by_condition:
            affected_tables.append(name)
    return affected_tables


def republish_line_counts(storage: Storage) -> None:
    """Publishes the tables with new daily counts and a new revision."""
    metadata = storage.workspace.require_record(IngestMetadata).metadata
    lines = storage.open_for_update("transactions").toDF()
    daily_counts = lines.groupBy(F.to_date("timestamp")).count().collect()
    metadata.lines_per_day = dict(
        sorted((str(day or UNDATED), line_count) for day, line_count in daily_counts)
    )
    metadata.revision = uuid.uuid4().hex
    storage.republish_tables(metadata)
