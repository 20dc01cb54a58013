"""Runs ingestion's parsing and rules in this process, on DuckDB."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from string import Template
from typing import Any, Self, override

import duckdb
import pyarrow as pa
import sqlglot

from basketry.config.sources import TripSettings
from basketry.jobs.ingestion.batch import LineStore
from basketry.jobs.ingestion.relation import Relation
from basketry.jobs.ingestion.staging import ParseReport, ReadTask, build_staging_schema, parse_tasks
from basketry.jobs.ingestion.suppression_list import SuppressionList


@dataclass(frozen=True)
class LocalRelation(Relation):
    """A DuckDB table or subquery. Its tables are released with `connection`."""

    connection: duckdb.DuckDBPyConnection
    source: str
    """A table name, or a statement in parentheses."""
    known_columns: list[str] | None = None
    """The columns, if they are known without asking DuckDB to bind `source`."""

    @classmethod
    def from_arrow(cls, connection: duckdb.DuckDBPyConnection, table: pa.Table) -> Self:
        """Returns a relation with a copy of `table`."""
        name = _create_name()
        connection.from_arrow(table).create(name)
        return cls(connection, name, table.column_names)

    @cached_property
    @override
    def columns(self) -> list[str]:
        return self.known_columns or self.connection.sql(f"from {self.source}").columns

    @override
    def query(self, statement: str, **others: Self) -> Self:
        relations = others | {"this": self}
        template, columns = _translate_statement(statement, tuple(relations))
        sources = {alias: relation.source for alias, relation in relations.items()}
        return type(self)(self.connection, f"({template.substitute(sources)})", columns)

    @override
    def where(self, condition: str) -> Self:
        return replace(super().where(condition), known_columns=self.known_columns)

    @override
    def create_relation(self, table: pa.Table) -> Self:
        return self.from_arrow(self.connection, table)

    @override
    def materialize_rows(self) -> Self:
        return self._create_table("*")[0]

    @override
    def materialize_keys(self) -> Self | None:
        keys, row_count = self._create_table("distinct *")
        return keys if row_count else None

    @override
    def collect_rows(self) -> list[dict[str, Any]]:
        result = self.connection.execute(f"from {self.source}")
        names = [column[0] for column in result.description]
        return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def _create_table(self, projection: str) -> tuple[Self, int]:
        """Returns the new table and its row count."""
        name = _create_name()
        statement = f"create table {name} as select {projection} from {self.source}"
        return replace(self, source=name), self.connection.execute(statement).fetchall()[0][0]


def parse_in_process(
    connection: duckdb.DuckDBPyConnection, tasks: Sequence[ReadTask], settings: TripSettings
) -> tuple[LocalRelation, list[ParseReport]]:
    """Returns the parsed lines of `tasks`, and the report on them."""
    report = ParseReport()
    batches = list(parse_tasks(tasks, settings, report))
    lines = pa.Table.from_batches(batches, build_staging_schema(settings))
    return LocalRelation.from_arrow(connection, lines), [report]


class LocalLineStore(LineStore[LocalRelation]):
    """Tables in a DuckDB connection. They are absent until the owner assigns them."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection
        self.lines: LocalRelation | None = None
        self.orders: LocalRelation | None = None
        self.suppression_list: SuppressionList[LocalRelation] | None = None

    @override
    def parse_tasks(
        self, tasks: Sequence[ReadTask], settings: TripSettings
    ) -> tuple[LocalRelation, list[ParseReport]]:
        return parse_in_process(self.connection, tasks, settings)

    @override
    def read_lines(self) -> LocalRelation | None:
        return self.lines

    @override
    def read_orders(self) -> LocalRelation | None:
        return self.orders

    @override
    def read_suppression_list(self) -> SuppressionList[LocalRelation] | None:
        return self.suppression_list

    @override
    def erase_baskets(self, baskets: LocalRelation) -> dict[str, int]:
        raise NotImplementedError("A store with a suppression_list must override erase_baskets.")


def _create_name() -> str:
    return f"relation_{uuid.uuid4().hex}"


@lru_cache(maxsize=1024)
def _translate_statement(
    statement: str, aliases: tuple[str, ...]
) -> tuple[Template, list[str] | None]:
    """Returns a Spark SQL `statement` in DuckDB's dialect, and its columns unless it has a `*`."""
    statement = Template(statement).substitute({alias: f"__{alias}" for alias in aliases})
    query = sqlglot.parse_one(statement, read="spark")
    assert isinstance(query, sqlglot.exp.Query)
    # Hashes are only compared with each other, so the two engines need not agree on their values.
    translated = query.sql("duckdb").replace("XXHASH64(", "HASH(").replace(" __", " $")
    return Template(translated), None if query.is_star else query.named_selects
