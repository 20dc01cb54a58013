"""Finds the keys that join tables, and adds the side tables' columns to a table."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from basketry.jobs.readers.headers import normalize_column_name
from basketry.jobs.readers.schema_inference.decisions import Section
from basketry.jobs.readers.schema_inference.tables import (
    Codes,
    Column,
    Join,
    Table,
    compute_share,
)

MAX_JOIN_DEPTH = 2
MIN_KEY_UNIQUENESS = 0.98
_ENTITY_CONCEPTS = {
    *("order", "document", "sale", "product", "sku", "barcode", "variant", "customer", "store"),
    *("category", "group", "status", "date", "till"),
}


def find_joins(table: Table, side_tables: Sequence[Table]) -> list[Join]:
    """Returns the best join from `table` to each of `side_tables` that it refers to."""
    joins = []
    for side_table in side_tables:
        scored_joins = [
            (score, Join(column.name, side_table, key))
            for key in side_table.columns
            if key.uniqueness >= MIN_KEY_UNIQUENESS and key.fill_rate > 0.9
            if side_table is not table and not key.has_fractions
            for column in table.columns
            if (score := _score_join(column, side_table, key))
        ]
        if scored_joins:
            joins.append(max(scored_joins, key=lambda pair: pair[0])[1])
    return joins


def join_side_tables(table: Table, side_tables: Sequence[Table], depth: int = 1) -> Table:
    """Returns `table` with the columns of the tables up to `MAX_JOIN_DEPTH` joins away."""
    joins = find_joins(table, side_tables)
    remaining_tables = [
        other for other in side_tables if all(join.table is not other for join in joins)
    ]
    for join in joins:
        side_table = join.table
        if depth < MAX_JOIN_DEPTH:
            side_table = join_side_tables(side_table, remaining_tables, depth + 1)
        table = add_joined_columns(table, join, side_table)
    return table


def add_joined_columns(table: Table, join: Join, side_table: Table) -> Table:
    """Returns `table` with the columns of `side_table`, which has the rows of `join.table`."""
    foreign_key = table.find_column(join.on)
    assert foreign_key is not None
    rows = match_rows(foreign_key, join.key)
    columns = [
        replace(column.select_rows(rows), joins=(join, *column.joins))
        for column in side_table.columns
        if column is not join.key
    ]
    return replace(table, columns=[*table.columns, *columns])


def match_rows(foreign_key: Column, key: Column) -> Codes:
    """Returns, for each row of `foreign_key`, the index of the row with that `key`, or -1."""
    key_rows = np.full(len(key.values) + 1, -1)
    key_rows[key.codes[key.is_filled]] = np.flatnonzero(key.is_filled)
    key_codes = pc.index_in(foreign_key.values, key.values).fill_null(-1).to_numpy()
    return np.asarray(np.append(key_rows[key_codes], -1)[foreign_key.codes], np.int64)


def measure_inclusion(column: Column, key: Column) -> float:
    """Returns the share of the filled rows of `column` whose value is in `key`."""
    return compute_share(match_rows(column, key)[column.is_filled] >= 0)


def build_lookups(columns: Sequence[Column], skipped_join_count: int) -> list[Section]:
    """Returns the `lookups` that provide `columns`, with each `Table` in place of its path.

    `skipped_join_count` is 1 for a section whose own table is the first join of each column.
    """
    names_by_join: dict[Join, list[str]] = {}
    for column in columns:
        joins = column.joins[skipped_join_count:]
        names = [*(join.on for join in joins[1:]), column.name]
        for join, name in zip(joins, names, strict=False):
            names_by_join.setdefault(join, []).append(name)
    return [
        {"path": join.table, "key": join.key.name, "on": join.on, "columns": sorted(set(names))}
        for join, names in names_by_join.items()
    ]


def _score_join(column: Column, side_table: Table, key: Column) -> float:
    """Small integers are included in any serial key, so they need names that agree too."""
    name_score = _score_names(column, side_table, key)
    is_distinctive = key.measure_match_share(r"\pL|\d{5}") > 0.9 and not key.is_temporal
    if not (name_score or is_distinctive) or not column.distinct_count:
        return 0
    inclusion = measure_inclusion(column, key)
    min_inclusion = (0.3 if side_table.is_complete else 0) if name_score else 0.8
    if inclusion < min_inclusion or (not name_score and column.distinct_count < 2):
        return 0
    return name_score + inclusion + 0.1 * (key is side_table.columns[0])


def _score_names(column: Column, side_table: Table, key: Column) -> float:
    concepts, key_concepts = column.parsed_name.concepts, key.parsed_name.concepts
    is_bare_id = concepts == {"id"} and not column.parsed_name.unknown_word_count
    if is_bare_id or column.parsed_name.has_concept("quantity", "price", "amount", "total"):
        return 0
    name = normalize_column_name(column.name)
    if name == normalize_column_name(key.name):
        return 1 if concepts & {"id", *_ENTITY_CONCEPTS} or not concepts else 0
    if key_concepts == {"id"}:
        stem = re.sub(r"^(id|fk)|y?(id|key|no|code)$", "", name)
        if len(stem) > 2 and stem in normalize_column_name(side_table.name.rpartition("/")[2]):
            return 0.9
        key_concepts |= side_table.parsed_name.concepts
    entities = concepts - {"id", "header"}
    if entities & _ENTITY_CONCEPTS and entities - {"sale"} == key_concepts - {"id", "sale"}:
        return 0.7
    return 0
