"""The table abstraction that ingestion's rules are written on, in Spark SQL.

The rules are written once. The stage runs them on Spark. Previews and property tests, which cannot
wait for a JVM, run the same statements on DuckDB.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self

import pyarrow as pa


class Relation(ABC):
    """A lazily evaluated table. Expressions and statements are Spark SQL.

    They contain no text from exports or from the config: such values are passed as relations.
    """

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The column names, in order."""

    @abstractmethod
    def query(self, statement: str, **others: Self) -> Self:
        """Returns the result of `statement`, in which `$this` and `$name` refer to relations."""

    @abstractmethod
    def create_relation(self, table: pa.Table) -> Self:
        """Returns `table` as a relation of the same engine."""

    @abstractmethod
    def materialize_rows(self) -> Self:
        """Evaluates the relation once, so that later queries read the stored rows."""

    @abstractmethod
    def materialize_keys(self) -> Self | None:
        """Materializes the distinct rows for the small side of joins. None if there are none."""

    @abstractmethod
    def collect_rows(self) -> list[dict[str, Any]]:
        """Returns all rows, in no particular order."""

    def select(self, *expressions: str) -> Self:
        """Returns one column for each of `expressions`."""
        return self.query(f"select {', '.join(expressions)} from $this")

    def where(self, condition: str) -> Self:
        """Returns the rows for which `condition` is true."""
        return self.query(f"select * from $this where {condition}")

    def union(self, other: Self) -> Self:
        """Returns the rows of both relations, with this one's columns, matched by name."""
        columns = ", ".join(self.columns)
        return self.query(
            f"select {columns} from $this union all select {columns} from $other", other=other
        )

    def with_columns(self, **expressions: str) -> Self:
        """Adds or replaces columns. The expressions refer to the columns before the change."""
        names = dict.fromkeys([*self.columns, *expressions])
        return self.select(*(f"{expressions.get(name, name)} as {name}" for name in names))

    def drop_columns(self, *names: str) -> Self:
        """Returns the other columns."""
        return self.select(*(name for name in self.columns if name not in names))

    def keep_matches(self, other: Self, *keys: str) -> Self:
        """Returns the rows whose `keys` occur in `other`. A null key matches nothing."""
        return self._filter_by_join("semi", other, keys)

    def drop_matches(self, other: Self, *keys: str) -> Self:
        """Returns the rows that `keep_matches` does not."""
        return self._filter_by_join("anti", other, keys)

    def _filter_by_join(self, join_type: str, other: Self, keys: Sequence[str]) -> Self:
        condition = " and ".join(f"a.{key} = b.{key}" for key in keys)
        return self.query(
            f"select a.* from $this a left {join_type} join $other b on {condition}", other=other
        )


def build_in_condition(column: str, constants: Iterable[int | str]) -> str:
    """Returns the SQL test that `column` is one of the program's own `constants`, never null."""
    literals = [f"'{value}'" if isinstance(value, str) else str(value) for value in constants]
    return f"coalesce({column} in ({', '.join(literals)}), false)" if literals else "false"
