"""Assigns tables to their roles: the lines, the order headers, the catalogue and the returns."""

from collections.abc import Sequence

from basketry.jobs.readers.schema_inference import dependencies
from basketry.jobs.readers.schema_inference.decisions import Section, select_best_column
from basketry.jobs.readers.schema_inference.joins import (
    build_lookups,
    find_joins,
    join_side_tables,
    measure_inclusion,
)
from basketry.jobs.readers.schema_inference.layouts import find_one_hot_columns, find_wide_columns
from basketry.jobs.readers.schema_inference.products import choose_category, choose_name
from basketry.jobs.readers.schema_inference.tables import Column, Join, Table


def choose_line_table(tables: Sequence[Table]) -> Table:
    """Returns the table of purchases. It has products and baskets, and refers to the others."""
    if len(tables) == 1:
        return tables[0]
    joins = {table: find_joins(table, tables) for table in tables}

    def score_table(table: Table) -> tuple[float, int]:
        if table.is_ragged:
            return 1, 0
        ids = [column for column in table.columns if column.can_be_id]
        product, basket, quantity = (
            max((score for column in ids if (score := column.score_name(role)) >= 0.5), default=0)
            for role in ("product", "basket", "quantity")
        )
        product = max([product, *(column.score_name("name") * 0.8 for column in ids)])
        product = max(product, bool(find_wide_columns(table) or find_one_hot_columns(table)))
        has_date = any(column.seconds is not None for column in table.columns)
        is_referenced = any(join.table is table for other in tables for join in joins[other])
        score = product * (1 + max(basket, 0.5 * has_date)) + 0.3 * quantity + 0.1 * has_date
        score += 0.2 * min(2, len(joins[table])) - 0.3 * is_referenced
        score += 0.2 * table.parsed_name.has_concept("order", "sale")
        return score - 1.5 * is_returns_table(table), table.row_count

    return max(tables, key=score_table)


def is_returns_table(table: Table) -> bool:
    """Whether the name of the table says that its rows are returns."""
    return table.parsed_name.has_concept("refund")


def choose_header_join(lines: Table) -> Join | None:
    """Returns the join to the order headers, among those of the columns of `lines`."""
    best_score, best_join = 0.0, None
    for join in dict.fromkeys(column.joins[0] for column in lines.columns if column.joins):
        foreign_key = lines.find_column(join.on)
        assert foreign_key is not None
        has_date = any(column.seconds is not None for column in join.table.columns)
        has_customer = any(column.score_name("customer") > 0.5 for column in join.table.columns)
        score = foreign_key.score_name("basket")
        if score < 0.5 and foreign_key.parsed_name.concepts <= {"id", "attribute"}:
            is_named = join.table.parsed_name.has_concept("order", "sale")
            is_adjacent = dependencies.measure_adjacency(foreign_key.codes) > 0.9
            score = 0.5 * (has_date and (is_named or is_adjacent))
        if score >= 0.5 and (score := score + has_date + has_customer) > best_score:
            best_score, best_join = score, join
    return best_join


def build_product_section(product: Column, tables: Sequence[Table]) -> Section | None:
    """Returns `[products]`, if one of `tables` has a name or a category for `product`."""
    sections = []
    for table in tables:
        key = select_best_column(
            (column, _score_catalogue_key(column, product))
            for column in table.columns
            if column.uniqueness > 0.8 and column.can_be_id
        )
        if key is None or is_returns_table(table):
            continue
        others = [other for other in tables if other is not table]
        columns = [
            column for column in join_side_tables(table, others).columns if column is not key
        ]
        name = choose_name(key, [column for column in columns if _can_name_product(column)])
        # A lookup's column hides the table's own column of the same name.
        used_names = {key.name, name and name.name}
        category = choose_category(key, [col for col in columns if col.name not in used_names])
        mapping = {"name": name, "category": category}
        if mapped := {role: column for role, column in mapping.items() if column}:
            section: Section = {"path": table, "product": key.name}
            section |= {role: column.name for role, column in mapped.items()}
            if lookups := build_lookups(list(mapped.values()), 0):
                section["lookups"] = lookups
            sections.append(section)
    return max(sections, key=len, default=None)


def build_return_section(table: Table, mapping: dict[str, Column]) -> Section:
    """Returns the keys of `[returns]` that `table` has. `mapping` has the sales' columns."""
    section: Section = {"path": table}
    for key, sales_column in mapping.items():
        column = select_best_column(
            (column, inclusion + column.score_name(key) + (column.name == sales_column.name))
            for column in table.columns
            if column.score_name(key) >= 0.5 or column.name == sales_column.name
            if (inclusion := measure_inclusion(column, sales_column)) > 0
        )
        if column:
            section[key] = column.name
    for column in table.columns:
        concepts = column.parsed_name.concepts - {"refund", "product"}
        if concepts == {"quantity"} and column.numbers is not None:
            section.setdefault("quantity", column.name)
        elif column.seconds is not None and not concepts & {"order", "sale"}:
            section.setdefault("timestamp", column.name)
    return section


def _score_catalogue_key(column: Column, product: Column) -> float:
    is_named = column.name == product.name or column.score_name("product") >= 0.3
    if not (is_named or column.is_unnamed or column.score_name("name") >= 0.3):
        return 0
    inclusion = measure_inclusion(product, column)
    return (inclusion + column.score_name("product")) * (inclusion >= 0.3)


def _can_name_product(column: Column) -> bool:
    """A variant's name may be its product's, but never its supplier's or its category's."""
    return not column.joins or column.joins[-1].table.parsed_name.concepts <= {"product", "type"}
