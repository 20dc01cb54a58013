"""Joins order headers whose key has several columns, through one derived column."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from basketry.jobs.readers.schema_inference.decisions import Section
from basketry.jobs.readers.schema_inference.joins import (
    MIN_KEY_UNIQUENESS,
    add_joined_columns,
    measure_inclusion,
)
from basketry.jobs.readers.schema_inference.tables import Column, Join, Table

SEPARATOR = "\x1f"
"""Separates the parts in the name and the values of a derived column."""
MAX_SHARED_COLUMN_COUNT, MAX_PART_COUNT = 6, 4


def join_composite_headers(lines: Table, tables: Sequence[Table]) -> tuple[Table, Join | None]:
    """Returns `lines` with the columns of the headers that equally named columns identify."""
    for table in tables:
        pairs = [
            (column, other)
            for column in lines.columns
            if not column.joins and not column.has_fractions and column.fill_rate > 0.9
            if (other := table.find_column(column.name))
            if max(column.score_name("product"), column.score_name("quantity")) < 0.5
        ][:MAX_SHARED_COLUMN_COUNT]
        # The largest key is the safest: a smaller one may be unique only in the sample.
        for part_count in range(MAX_PART_COUNT, 1, -1):
            for parts in combinations(pairs, part_count):
                if not any(column.score_name("basket") >= 0.5 for column, _ in parts):
                    continue
                foreign_key, key = map(_concatenate_columns, zip(*parts, strict=True))
                is_unique = key.uniqueness >= MIN_KEY_UNIQUENESS and foreign_key.uniqueness < 1
                if is_unique and measure_inclusion(foreign_key, key) > 0.8:
                    join = Join(foreign_key.name, table, key)
                    lines = replace(lines, columns=[*lines.columns, foreign_key])
                    return add_joined_columns(lines, join, table), join
    return lines, None


def expand_composite_key(sections: dict[str, Section], lines: Table, header: Join) -> None:
    """Replaces the derived column by its parts. A date among them becomes `basket_per_day`."""
    names = header.on.split(SEPARATOR)
    dates = [
        name for name in names if (part := lines.find_column(name)) and part.seconds is not None
    ]
    for section in filter(None, map(sections.get, ("transactions", "orders"))):
        section["basket"] = [name for name in names if name not in dates]
        if dates:
            section.setdefault("timestamp", dates[0])
            section["basket_per_day"] = True


def _concatenate_columns(columns: Sequence[Column]) -> Column:
    texts = [
        column.values.take(pa.array(column.codes, mask=~column.is_filled)) for column in columns
    ]
    name = SEPARATOR.join(column.name for column in columns)
    return Column.from_cells(name, pc.binary_join_element_wise(*texts, SEPARATOR))
