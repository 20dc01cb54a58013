"""Chooses the columns that describe a line's product: its id, name and category."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from basketry.jobs.readers.schema_inference import dependencies
from basketry.jobs.readers.schema_inference.decisions import (
    Decisions,
    Question,
    list_names,
    rank_columns,
    select_best_column,
)
from basketry.jobs.readers.schema_inference.measures import find_product_of_columns
from basketry.jobs.readers.schema_inference.non_products import is_non_product_name
from basketry.jobs.readers.schema_inference.tables import Column, Mask, Table, compute_share

MIN_STATISTICAL_ROW_COUNT = 20
"""With fewer rows, a product id may well be unique, or look like a counter."""
NAME_CONFLICT_TOLERANCE = 0.25
"""Names get corrected, so this share of the ids may have several."""


@dataclass(frozen=True)
class ProductColumns:
    """The product's columns in `[transactions]`."""

    product: Column
    name: Column | None
    has_fallback: bool
    """Whether `name` identifies the products whose id is blank."""

    def flag_product_rows(self) -> Mask:
        """Returns whether each row has a product."""
        is_named = self.name.is_filled if self.name and self.has_fallback else False
        return self.product.is_filled | is_named

    def list_fallback_names(self) -> list[str]:
        """Returns the names on the lines without a product id."""
        if self.name is None:
            return []
        return list(self.name.select_rows(~self.product.is_filled).value_counts)


def choose_product_columns(table: Table, decisions: Decisions) -> ProductColumns | None:
    """Returns the product's columns, or None after recording a question."""
    columns = [column for column in table.columns if column.can_be_id and not column.joins]
    name = select_best_column((column, _score_name(column, columns)) for column in columns)
    product = select_best_column((column, _score_id(column, name, table)) for column in columns)
    if product is None or (product.is_text and name and product.score_name("product") < 0.5):
        product = name or product
    if product is None or product is name:
        # An id with an unknown name is preferable, as a product can be renamed.
        product = _find_unnamed_id(columns, name) or product
    product = product or _infer_from_values(table, columns)
    if product is None:
        options = list_names(columns or table.columns)
        question = Question("transactions", "product", "no column looks like a product", options)
        if not (answer := decisions.ask_for_columns(question, table)):
            return None
        product = answer[0]
    candidates = [
        column
        for column in columns
        if column is not product and (column.is_unnamed or _score_name(column, columns))
    ]
    name = choose_name(product, candidates)
    choice = ProductColumns(product, name, has_fallback=False)
    names = choice.list_fallback_names()
    # Frequent charges are excluded by name, as so many missing ids would fail the gate.
    has_fallback = not all(map(is_non_product_name, names)) or (
        bool(names) and product.fill_rate < 0.75
    )
    return ProductColumns(product, name, has_fallback)


def choose_name(product: Column, columns: Sequence[Column]) -> Column | None:
    """Returns the column of text that `product` determines, and that best tells products apart."""

    def score_column(column: Column) -> float:
        name_score = column.score_name("name")
        if column.numbers is not None or column.is_temporal or column.is_email:
            return 0
        if column.parsed_name.has_concept("category", "group", "attribute", "staff"):
            return 0
        is_unknown = not column.parsed_name.concepts and column.is_text and not product.is_text
        if not (name_score >= 0.2 or is_unknown):
            return 0
        if not dependencies.is_determined_by(column, product.codes, NAME_CONFLICT_TOLERANCE):
            return name_score * 0.35 * (column.fill_rate >= product.fill_rate)
        distinct_share = min(1, column.distinct_count / max(1, product.distinct_count))
        if distinct_share < 0.5 and column.score_name("category") >= 0.3:
            return 0  # Such as `Product Line`.
        if name_score < 0.3:
            return 0.4 * (distinct_share > 0.85)
        return name_score * (0.6 + 0.4 * distinct_share) * (0.5 + 0.5 * column.fill_rate)

    return select_best_column((column, score_column(column)) for column in columns)


def choose_category(product: Column, columns: Sequence[Column]) -> Column | None:
    """Returns a column that `product` determines. Of equally named ones, it is the finest."""

    def score_column(column: Column) -> float:
        score = column.score_name("category")
        if column.joins and column.is_text and column.parsed_name.concepts <= {"name"}:
            score = max(score, 0.9 * column.joins[-1].key.score_name("category"))
            score = max(score, 0.9 * column.joins[-1].table.parsed_name.score_role("category"))
        if score < 0.3 or not column.can_be_id:
            return 0
        if not dependencies.is_determined_by(column, product.codes, NAME_CONFLICT_TOLERANCE):
            return 0
        granularity = column.distinct_count / max(1, product.distinct_count)
        return score * (0.6 + 0.4 * column.fill_rate) + 0.01 * granularity

    return select_best_column((column, score_column(column)) for column in columns)


def _score_name(column: Column, columns: Sequence[Column]) -> float:
    """A bare `Name` may be the order's or the customer's, which do not vary within an order."""
    score = column.score_name("name")
    if score < 0.3 or column.numbers is not None or column.is_email:
        return 0
    if not column.parsed_name.has_concept("product", "product_name"):
        score *= column.is_text
        basket = select_best_column((other, other.score_name("basket")) for other in columns)
        if basket and basket.uniqueness < 0.9:
            score *= not dependencies.is_determined_by(column, basket.codes)
    return score * (0.5 + 0.5 * column.fill_rate)


def _score_id(column: Column, name: Column | None, table: Table) -> float:
    score = column.score_name("product")
    for other in table.columns:
        if other.joins and other.joins[0].on == column.name and _is_catalogue(other.joins[0].table):
            score = max(score, 0.6) + 0.3
            break
    if score < 0.3:
        return 0
    is_named = column.parsed_name.has_concept("product", "sku", "barcode", "variant")
    if dependencies.is_line_counter(column) and column.distinct_count < table.row_count:
        has_order_name = column.parsed_name.has_concept("order", "line", "document")
        if has_order_name or table.row_count >= MIN_STATISTICAL_ROW_COUNT:
            score *= 0.35
    if column.uniqueness == 1 and column.counts.sum() >= MIN_STATISTICAL_ROW_COUNT:
        score *= 0.55 if name is None or name.uniqueness > 0.9 else 0.2  # The id of the line.
    if column.distinct_count == 1 and table.row_count >= MIN_STATISTICAL_ROW_COUNT:
        return 0
    if name and name is not column:
        conflict_share = dependencies.measure_conflict_share(column.codes, name)
        # An id that several names share is a parent's id, or no product id.
        score *= 1 - (0.8 if is_named else 2) * max(0, conflict_share - 0.1)
        is_filled = column.is_filled & ~column.flag_values(["0"])
        fill_rate = compute_share(is_filled[name.is_filled])
    else:
        fill_rate = column.fill_rate
        score *= 0.7 if name is column else is_named or score > 0.5
    return score * (0.7 + 0.3 * fill_rate if fill_rate > 0.1 or name else 0.3)


def _is_catalogue(table: Table) -> bool:
    concepts = table.parsed_name.concepts
    return bool(concepts & {"product", "variant", "sku"}) and "order" not in concepts


def _find_unnamed_id(columns: Sequence[Column], name: Column | None) -> Column | None:
    if name is None or name.uniqueness > 0.9 or not name.is_text:
        return None
    ids = (
        column
        for column in columns
        if column.is_unnamed and not column.is_text and column.fill_rate >= name.fill_rate
        if _has_code_format(column) and dependencies.are_equivalent(column, name)
    )
    return next(ids, None)


def _has_code_format(column: Column) -> bool:
    """Whole prices also correspond to products, but most of them end in 0, 5 or 9."""
    return column.numbers is None or column.measure_match_share(r"[059]$") < 0.7


def _infer_from_values(table: Table, columns: Sequence[Column]) -> Column | None:
    """A product recurs, differs from the row above, and determines other columns."""
    triple = find_product_of_columns(table.columns) or ()
    scores = []
    for column in columns:
        if not column.is_unnamed or column in triple or column.is_email or column.fill_rate < 0.7:
            continue
        if column.distinct_count < 3 or column.uniqueness > 0.95:
            continue
        change_share = compute_share(dependencies.flag_run_starts(column.codes))
        if change_share < 0.8 or dependencies.is_line_counter(column):
            continue
        is_count = column.numbers is not None and np.nanmedian(column.numbers) <= 5
        if is_count or not _has_code_format(column):
            continue
        dependent_count = sum(
            other.distinct_count > 2 and dependencies.is_determined_by(other, column.codes)
            for other in table.columns
            if other is not column
        )
        score = 1 + min(dependent_count, 2) + 0.1 * np.log(column.distinct_count)
        scores.append((column, float(score + 0.05 * (not column.is_text))))
    ranking = rank_columns(scores)
    if not ranking:
        return None
    best, best_score = ranking[0]
    has_rival = any(
        score > best_score - 0.1 and not dependencies.are_equivalent(column, best)
        for column, score in ranking[1:]
    )
    return None if has_rival else best
