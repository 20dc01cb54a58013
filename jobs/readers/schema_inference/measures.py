"""Chooses the quantity, and the price or amount, of a line."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from basketry.jobs.readers.lines import strip_currency
from basketry.jobs.readers.schema_inference import dependencies
from basketry.jobs.readers.schema_inference.decisions import rank_columns, select_best_column
from basketry.jobs.readers.schema_inference.tables import Codes, Column, Numbers, compute_share
from basketry.jobs.readers.values import ConventionEvidence, parse_numbers

ARITHMETIC_ROW_COUNT = 500
MAX_ARITHMETIC_COLUMN_COUNT = 16


def choose_measures(
    columns: Sequence[Column], product: Column | None, basket: Codes | None
) -> dict[str, Column]:
    """Returns the columns for the config keys `quantity`, and `price` or `amount`.

    `columns` are those without another role. `basket` has each row's basket, if it is known.
    """
    numeric = [column for column in columns if column.numbers is not None and not column.joins]
    numeric = [column for column in numeric if not column.is_temporal]

    def score_column(column: Column, role: str) -> float:
        score = column.score_name(role) * (0.4 + 0.6 * column.fill_rate)
        if score < 0.1 or compute_share(_get_numbers(column) != 0) < 0.3:
            return 0
        if basket is not None and _is_basket_total(column, basket):
            return score * 0.25
        if role == "quantity":
            return score * (0.5 if _is_line_number(column) else 1)
        if column.measure_match_share(r"^[01]$") == 1:  # A flag, such as `reordered`.
            return 0
        return score * (compute_share(_get_numbers(column) < 0) < 0.7)

    rankings = {
        role: rank_columns((column, score_column(column, role)) for column in numeric)
        for role in ("quantity", "price", "amount")
    }
    quantity, price, amount = (ranking[0][0] if ranking else None for ranking in rankings.values())
    if quantity is None:
        triple = find_product_of_columns(numeric)
        if triple and triple[0].parsed_name.concepts <= {"id", "amount", "count", "unit", "total"}:
            quantity, price, amount = triple
        else:
            quantity = select_best_column(
                (column, _score_count(column, product, basket, numeric)) for column in numeric
            )
            others = (column for column, _ in rankings["amount"] if column is not quantity)
            amount = next(others, None)

    if quantity and not (price or amount):
        triple = find_product_of_columns(numeric)
        price = triple[1] if triple and triple[0] is quantity else None
    # Exports use "price" for a line's total, and "amount" for a unit price.
    if quantity and product:
        if price and _compare_unit_prices(price, quantity, product) < 0.9:
            price, amount = None, price
        elif amount and not price and _compare_unit_prices(amount, quantity, product) > 1.2:
            price, amount = amount, None
    if price and amount and _has_own_negatives(amount, price, quantity):
        price = None
    measures = {"quantity": quantity, "price": price, "amount": None if price else amount}
    return {key: column for key, column in measures.items() if column}


def choose_decimal_mark(measures: Sequence[Column], columns: Sequence[Column]) -> str | None:
    """Returns the `decimal` that the other `columns` show, if `measures` do not show their own."""

    def collect_evidence(numeric_columns: Sequence[Column]) -> ConventionEvidence:
        evidence = ConventionEvidence(0)
        for column in numeric_columns:
            if column.has_fractions and not column.is_temporal and not column.joins:
                candidates = parse_numbers(strip_currency(column.values), is_point_decimal=False)
                evidence |= int(np.bitwise_or.reduce(candidates.compute_evidence()))
        return evidence

    if collect_evidence(measures) != ConventionEvidence.AMBIGUOUS:
        return None
    marks = {ConventionEvidence.PRIMARY: ".", ConventionEvidence.ALTERNATE: ","}
    return marks.get(collect_evidence(columns) & ~ConventionEvidence.AMBIGUOUS)


def choose_refunded_quantity(columns: Sequence[Column], quantity: Column | None) -> Column | None:
    """Returns the column of each line's refunded units, unless refunds have rows of their own."""
    if quantity is None or quantity.numbers is None or (quantity.numbers < 0).any():
        return None
    for column in columns:
        concepts = column.parsed_name.concepts - {"line", "product"}
        is_named = concepts == {"refund", "quantity"} and not column.joins
        if is_named and column.numbers is not None:
            return None if (np.abs(column.numbers) > quantity.numbers).any() else column
    return None


def find_product_of_columns(columns: Sequence[Column]) -> tuple[Column, Column, Column] | None:
    """Returns columns for which quantity * price = amount, where the quantity is not always 1."""
    numbers = {
        column: np.abs(column.numbers[:ARITHMETIC_ROW_COUNT])
        for column in columns
        if column.numbers is not None and column.distinct_count > 1 and not column.joins
    }
    for triple in permutations(list(numbers)[-MAX_ARITHMETIC_COLUMN_COUNT:], 3):
        quantity, price, amount = (numbers[column] for column in triple)
        is_informative = (quantity != 1) & (quantity * price > 0) & (price != 1)
        is_equal = np.abs(quantity * price - amount) <= 0.011 * np.maximum(1, quantity)
        if is_informative.sum() >= 2 and compute_share(is_equal[is_informative]) >= 0.7:
            first, second, third = triple
            return triple if _is_smaller_count(first, second) else (second, first, third)
    return None


def _get_numbers(column: Column) -> Numbers:
    assert column.numbers is not None
    return column.numbers[~np.isnan(column.numbers)]


def _is_smaller_count(first: Column, second: Column) -> bool:
    def measure_size(column: Column) -> tuple[bool, float]:
        numbers = _get_numbers(column)
        return compute_share(numbers % 1 != 0) > 0.5, float(np.median(np.abs(numbers)))

    return measure_size(first) <= measure_size(second)


def _is_line_number(column: Column) -> bool:
    return column.distinct_count > 2 and dependencies.is_line_counter(column)


def _is_basket_total(column: Column, basket: Codes) -> bool:
    """Whether the value varies between baskets, but never between the lines of one."""
    line_counts = np.bincount(basket[basket >= 0])
    has_evidence = (line_counts > 1).sum() >= 5 and column.counts.max() < 0.6 * column.counts.sum()
    return bool(has_evidence) and dependencies.is_determined_by(column, basket, 0)


def _score_count(
    column: Column, product: Column | None, basket: Codes | None, columns: Sequence[Column]
) -> float:
    """Scores small whole numbers, of which 1 is the most frequent, under an uninformative name."""
    numbers = _get_numbers(column)
    concepts = column.parsed_name.concepts
    if not concepts <= {"amount", "unit", "product", "sale"} or column.fill_rate < 0.9:
        return 0
    if not concepts and not all(other.is_unnamed for other in columns):
        return 0  # The export names its numbers, so this one is something else.
    if (numbers % 1).any() or compute_share(numbers == 0) > 0.05 or _is_line_number(column):
        return 0
    if compute_share(numbers == 1) < 0.3 or (
        basket is not None and _is_basket_total(column, basket)
    ):
        return 0
    is_attribute = product and product.uniqueness < 0.7 and column.distinct_count > 1
    if is_attribute and product and dependencies.is_determined_by(column, product.codes):
        return 0
    return 0.4 + 0.2 * bool(concepts) + 0.1 * (column.distinct_count > 1)


def _compare_unit_prices(price: Column, quantity: Column, product: Column) -> float:
    """Returns the products' distinct values of `price / quantity`, relative to those of `price`."""
    assert price.numbers is not None
    assert quantity.numbers is not None
    unit_prices = price.numbers / np.where(quantity.numbers == 0, np.nan, quantity.numbers)
    counts = [
        dependencies.count_groups(
            dependencies.combine_codes(
                product.codes, dependencies.encode_numbers(np.abs(numbers).round(1))
            )
        )
        for numbers in (unit_prices, np.where(np.isnan(unit_prices), np.nan, price.numbers))
    ]
    return counts[0] / counts[1] if counts[1] else 1


def _has_own_negatives(amount: Column, price: Column, quantity: Column | None) -> bool:
    """Whether only the sign of `amount` marks some refunds."""
    assert amount.numbers is not None
    assert price.numbers is not None
    is_refund = (amount.numbers < 0) & (price.numbers > 0)
    if quantity and quantity.numbers is not None:
        is_refund &= quantity.numbers > 0
    return bool(is_refund.any())
