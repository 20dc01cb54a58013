"""Builds the SQL statement that fetches the recently changed baskets from a database."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Literal
from zoneinfo import ZoneInfo

type TimeKind = Literal["date", "local", "zoned"]
"""A `date`, a `timestamp` or a `timestamp with time zone`."""


@dataclass(frozen=True)
class Column:
    """A column of the table or query."""

    name: str
    quoted_name: str
    alias: str
    """Its name in the fetched rows. Unlike `name`, it is a plain identifier in any dialect."""
    time_kind: TimeKind | None = None
    is_fetched_as_text: bool = False


@dataclass(frozen=True)
class BasketQuery:
    """The columns to fetch from `relation`, and their roles."""

    relation: str
    """A quoted table name, or a query in parentheses."""
    columns: Sequence[Column]
    cursor: Column | None = None
    key_columns: Sequence[Column] = ()
    """The rows of a basket agree in these, and in the local date of `key_date`."""
    key_date: Column | None = None
    timezone: str = "UTC"

    @property
    def has_one_cursor_date_per_basket(self) -> bool:
        """Whether all rows of a basket necessarily have the same cursor date."""
        return self.cursor is None or self.cursor == self.key_date

    def build_statement(self, start_date: date | None = None) -> str:
        """Returns the statement for each basket that has a cursor from `start_date` on, or null.

        It selects all rows if `start_date` is None. With `key_date`, it can also select rows of
        the adjacent days' baskets.
        """
        projection = ", ".join(map(_build_projection, self.columns))
        selection = f"SELECT {projection} FROM {self.relation} r"
        if start_date is None or self.cursor is None:
            return selection
        cursor, bound = self.cursor.quoted_name, self._build_bound(start_date)
        recent_rows = f"{selection} WHERE r.{cursor} >= {bound} OR r.{cursor} IS NULL"
        if self.has_one_cursor_date_per_basket:
            return recent_rows
        conditions = [f"(c.{cursor} >= {bound} OR c.{cursor} IS NULL)"]
        conditions += [f"c.{key.quoted_name} = r.{key.quoted_name}" for key in self.key_columns]
        if self.key_date:
            # A range, since the database's date of an instant may not be the till's.
            name, margin = self.key_date.quoted_name, "INTERVAL '2' DAY"
            conditions.append(f"r.{name} BETWEEN c.{name} - {margin} AND c.{name} + {margin}")
        # Unlike a disjunction, each branch of the union can use an index.
        return (
            f"{recent_rows} UNION ALL {selection} WHERE r.{cursor} < {bound} "
            f"AND EXISTS (SELECT 1 FROM {self.relation} c WHERE {' AND '.join(conditions)})"
        )

    def _build_bound(self, start_date: date) -> str:
        """Returns the literal for the till's midnight. Drivers translate JDBC's `{}` escapes."""
        assert self.cursor is not None
        if self.cursor.time_kind == "date":
            return f"{{d '{start_date}'}}"
        if self.cursor.time_kind == "local":
            return f"{{ts '{start_date} 00:00:00'}}"
        return f"'{datetime.combine(start_date, time(), ZoneInfo(self.timezone))}'"


def _build_projection(column: Column) -> str:
    value = f"r.{column.quoted_name}"
    return f"{f'CAST({value} AS text)' if column.is_fetched_as_text else value} AS {column.alias}"
