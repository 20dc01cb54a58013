"""Fetches a config section's rows through Spark's JDBC reader, and stages them as Parquet."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from basketry.config.schema import SparkSettings
from basketry.config.sources import TripSettings
from basketry.errors import BasketryError
from basketry.jobs.ingestion.database_plan import NULL_PARTITION, SOURCE_PREFIX, PartitionSummary
from basketry.jobs.ingestion.database_query import BasketQuery, Column, TimeKind
from basketry.jobs.ingestion.staging import has_date_in_basket_id
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.formats.registry import get_file_format
from basketry.jobs.readers.headers import find_column_indices
from basketry.jobs.readers.line_reader import LineReader
from basketry.jobs.readers.lines import get_basket_key_columns
from basketry.jobs.runtime import spark_install
from basketry.jobs.runtime.jdbc import JdbcSource, open_jdbc_source, read_password
from basketry.jobs.runtime.storage import STAGING_DIRECTORY, Storage

logger = logging.getLogger(__name__)

PARTITION_COLUMN = "basketry_partition"
PARQUET_FORMAT = get_file_format("rows.parquet")
TIME_KINDS: dict[T.DataType, TimeKind] = {
    T.DateType(): "date",
    T.TimestampNTZType(): "local",
    T.TimestampType(): "zoned",
}


@dataclass(frozen=True)
class SparkSnapshot:
    """Fetched rows. They and their staged files are released with `storage`."""

    storage: Storage
    section: str
    source_name: str
    rows: DataFrame
    """Has the aliases of `query.columns`, followed by PARTITION_COLUMN."""
    query: BasketQuery

    @cached_property
    def summaries(self) -> dict[str, PartitionSummary]:
        """By partition name."""
        # xxhash64 skips null arguments, so it would not tell in which column a value is.
        row_hash = F.xxhash64(F.to_json(F.struct(*self.rows.columns))).cast("decimal(38, 0)")
        totals = self.rows.groupBy(PARTITION_COLUMN).agg(F.sum(row_hash), F.count("*"))
        return {
            name: PartitionSummary(f"{int(total) % 2**64:016x}", row_count)
            for name, total, row_count in totals.collect()
        }

    def stage_partitions(self, names: Collection[str]) -> dict[str, Export]:
        """Writes each of the partitions `names` to one Parquet file in the staging directory."""
        sort_columns = dict.fromkeys([*self.query.key_columns, *self.query.columns])
        rows = (
            self.rows.where(F.col(PARTITION_COLUMN).isin(list(names)))
            .repartition(PARTITION_COLUMN)
            .sortWithinPartitions(PARTITION_COLUMN, *(column.alias for column in sort_columns))
            .toDF(*(column.name for column in self.query.columns), PARTITION_COLUMN)
        )
        path = f"{STAGING_DIRECTORY}/{self.section}"
        self.storage.write_parquet(path, rows, PARTITION_COLUMN)
        filesystem, directory = self.storage.workspace.resolve_path(path)
        exports = {}
        for name in names:
            files = filesystem.ls(f"{directory}/{PARTITION_COLUMN}={name}", detail=False)
            (file,) = (file for file in files if file.endswith(".parquet"))
            location, source_file = filesystem.unstrip_protocol(file), f"{self.source_name}@{name}"
            exports[name] = Export(location, source_file, PARQUET_FORMAT, "")
        return exports


def fetch_snapshot(
    storage: Storage,
    spark_settings: SparkSettings,
    section: str,
    settings: TripSettings,
    start_date: date | None,
) -> SparkSnapshot:
    """Returns the partitions of a config `section` from `start_date` on, or all of them for None.

    Raises:
        TemporaryError: If the database is unavailable.
        BasketryError: If the login, the table, the query or a column is invalid.
    """
    database, config_key = settings.database, f"{section}.database"
    assert database is not None
    read_password(database, config_key)  # Reports an unset variable before Spark starts.
    jars = spark_install.install_driver_jars(spark_settings, database)
    source_name = SOURCE_PREFIX + (".".join(database.table) or "query")
    with open_jdbc_source(storage.spark, database, jars, config_key) as source:
        query = _build_query(source, source_name, config_key, settings)
        statement, aliases = query.build_statement(start_date), [c.alias for c in query.columns]
        rows = source.read_query(statement).toDF(*aliases)
        rows = _assign_partitions(_normalize_types(rows, query), query)
        # Evaluated once, so that the digests and the staged files are of the same rows.
        with source.recover_task_error(statement, aliases):
            rows = storage.checkpoint_frame(rows)
    rows = rows.where(F.col(PARTITION_COLUMN) >= str(start_date or ""))
    snapshot = SparkSnapshot(storage, section, source_name, rows, query)
    row_count = sum(summary.row_count for summary in snapshot.summaries.values())
    period = f", from {start_date} on" if start_date else ""
    logger.info("Fetched %s rows of %s%s.", f"{row_count:,}", source_name, period)
    return snapshot


def _build_query(
    source: JdbcSource, source_name: str, config_key: str, settings: TripSettings
) -> BasketQuery:
    database = settings.database
    assert database is not None
    relation = ".".join(map(source.quote_identifier, database.table))
    if database.query:
        # The line break ends a trailing comment.
        relation = f"({database.query.strip().rstrip(';')}\n)"
    columns = _resolve_columns(source, relation, source_name, config_key, settings)

    timestamp = columns[settings.timestamp[0]] if settings.timestamp else None
    if timestamp and timestamp.time_kind == "zoned" and not settings.timezone:
        raise BasketryError(
            f'The column "{timestamp.name}" of {source_name} is a timestamp with time zone, which '
            "does not store the till's local time. Set timezone, for example to "
            f'"Europe/London", under [{config_key.removesuffix(".database")}].'
        )
    timestamp = timestamp if timestamp and timestamp.time_kind else None
    cursor = columns[database.cursor] if database.cursor else timestamp
    if cursor and not cursor.time_kind:
        raise BasketryError(
            f'The column "{cursor.name}" of {source_name} ({config_key}.cursor) must have the '
            "type date or timestamp."
        )
    if not cursor:
        logger.warning(
            "Every run reads all rows of %s, because no mapped column has the type date or "
            "timestamp. To read only recent rows, set %s.cursor.",
            source_name,
            config_key,
        )
    key_names = get_basket_key_columns(settings)
    return BasketQuery(
        relation,
        list(dict.fromkeys(columns.values())),
        cursor,
        [columns[name] for name in key_names if not (timestamp and name in settings.timestamp)],
        timestamp if has_date_in_basket_id(settings) else None,
        settings.timezone or "UTC",
    )


def _resolve_columns(
    source: JdbcSource, relation: str, source_name: str, config_key: str, settings: TripSettings
) -> dict[str, Column]:
    """Maps each column name in `settings` to the column of `relation`, with its type.

    The result also has the status columns that nothing filters, for the plausibility check.
    """
    database = settings.database
    assert database is not None
    export = Export("", source_name, PARQUET_FORMAT, "")
    request = LineReader(settings).build_request(export)
    if database.cursor:
        cursor_key = {database.cursor: f"{config_key}.cursor"}
        request = replace(request, columns={**cursor_key, **request.columns})
    header = source.list_columns(relation)
    indices = find_column_indices(header, export, request)
    columns = {
        index: Column(header[index], source.quote_identifier(header[index]), f"c{index}")
        for index in indices.values()
    }
    schema = source.read_query(BasketQuery(relation, [*columns.values()]).build_statement()).schema
    for index, field in zip(list(columns), schema, strict=True):
        # Spark reads PostgreSQL's unconstrained `numeric` as decimal(38, 18): 20 digits, no NaN.
        is_text = database.is_postgresql and isinstance(field.dataType, T.DecimalType)
        time_kind = TIME_KINDS.get(field.dataType)
        columns[index] = replace(columns[index], time_kind=time_kind, is_fetched_as_text=is_text)
    return {name: columns[index] for name, index in indices.items()}


def _normalize_types(rows: DataFrame, query: BasketQuery) -> DataFrame:
    """Converts instants to the till's local time, and other types to those that exports have."""
    values, timezone = {}, F.lit(query.timezone)
    for column, field in zip(query.columns, rows.schema, strict=True):
        value = F.col(field.name)
        match field.dataType:
            case T.TimestampType():
                value = F.convert_timezone(None, timezone, value.cast("timestamp_ntz"))
            case T.BinaryType():
                value = F.lower(F.hex(value))
            case T.DecimalType() | T.ArrayType() | T.TimeType():
                value = value.cast("string")
        if column.is_fetched_as_text or isinstance(field.dataType, T.DecimalType):
            # The id 12 in a column with a scale of 3 is not "12.000".
            value = F.regexp_replace(value, r"(\.\d*[1-9])0+$|\.0+$", "$1")
        values[field.name] = value
    return rows.withColumns(values)


def _assign_partitions(rows: DataFrame, query: BasketQuery) -> DataFrame:
    """Adds PARTITION_COLUMN, which is the same for all rows of a basket."""
    if query.cursor is None:
        return rows.withColumn(PARTITION_COLUMN, F.lit(NULL_PARTITION))
    cursor = query.cursor.alias
    # `infinity` is outside the range in which ISO dates sort as text.
    name = f"""if({cursor} is null, '{NULL_PARTITION}', cast(
        least(greatest(cast({cursor} as date), date '{date.min}'), date '{date.max}') as string))"""
    if not query.has_one_cursor_date_per_basket:
        keys = [column.alias for column in query.key_columns]
        keys += [f"cast({query.key_date.alias} as date)"] if query.key_date else []
        has_null_key = " or ".join(f"{key} is null" for key in keys)
        name = f"if({has_null_key}, {name}, max({name}) over (partition by {', '.join(keys)}))"
    return rows.withColumn(PARTITION_COLUMN, F.expr(name))
