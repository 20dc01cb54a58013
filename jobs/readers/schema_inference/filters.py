"""Chooses `keep_lines_if` and `void_baskets_if` from status, event and void columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from basketry.jobs.readers.schema_inference.decisions import Decisions, Question
from basketry.jobs.readers.schema_inference.names import parse_column_name
from basketry.jobs.readers.schema_inference.tables import Column, Join, Mask, compute_share
from basketry.jobs.readers.statuses import MAX_STATUS_VALUES, classify_status_column


@dataclass
class Filters:
    """The conditions on rows, and their result on the sample."""

    is_kept: Mask
    kept_values: dict[Column, list[str]] = field(default_factory=dict)
    void_columns: list[Column] = field(default_factory=list)
    """Any value in one of these, such as a date of cancellation, voids the basket."""


def choose_filters(
    columns: Sequence[Column], has_product: Mask, header: Join | None, decisions: Decisions
) -> Filters:
    """Keeps completed purchases. Asks about a status whose other values are not all recognized."""
    filters = Filters(np.ones(len(has_product), bool))
    for column in columns:
        name = _get_status_name(column, header)
        if name is None:
            continue
        if _is_cancellation_time(column):
            filters.void_columns.append(column)
            filters.is_kept &= ~column.is_filled
            continue
        if not 0 < column.distinct_count <= MAX_STATUS_VALUES:
            continue
        counts = dict(column.value_counts)
        if blank_count := int((~column.is_filled).sum()):
            counts[""] = blank_count
        section = "orders" if header and column.joins[:1] == (header,) else "transactions"
        values = _choose_status_values(column, name, counts, has_product, section, decisions)
        if values is None:
            values = _find_product_line_types(column, has_product)
        if values is not None:
            filters.kept_values[column] = values
            filters.is_kept &= column.flag_values(values)
    return filters


def _get_status_name(column: Column, header: Join | None) -> str | None:
    """Returns the name to classify, or None for a column that describes a customer or a product."""
    if column.joins in ((), (header,)):
        return column.name
    join = column.joins[-1]
    is_status_table = join.table.parsed_name.has_concept("status") and column.is_text
    return join.on if is_status_table else None


def _is_cancellation_time(column: Column) -> bool:
    name = column.parsed_name
    if "void" not in name.concepts or not name.concepts <= {"void", "date", "time", "order"}:
        return False
    if not column.distinct_count:
        return name.has_concept("date", "time") or column.name.lower().endswith(("at", "on"))
    return column.seconds is not None and column.fill_rate < 0.7


def _choose_status_values(
    column: Column,
    name: str,
    counts: dict[str, int],
    has_product: Mask,
    section: str,
    decisions: Decisions,
) -> list[str] | None:
    status = classify_status_column(name, counts)
    if status is None:
        return None
    # An unknown value may be a cancellation, unless the column is only about delivery.
    is_about_delivery = parse_column_name(name).has_concept("later")
    if not status.dropped_values and (is_about_delivery or not status.unknown_values):
        if status.unknown_values:
            values = ", ".join(f'"{value}"' for value in status.unknown_values)
            decisions.notes.append(
                f'Lines whose "{column.name}" is {values} count as purchases. '
                "If they are not, set keep_lines_if."
            )
        return None
    # A value that no product line has needs no decision.
    unknown_values = [
        value
        for value in status.unknown_values
        if (column.flag_values([value]) & has_product).any()
    ]
    if not unknown_values and status.kept_values:
        return status.kept_values
    listed_values = ", ".join(f'"{value}"' for value in unknown_values or status.dropped_values)
    question = Question(
        section,
        "keep_lines_if",
        f'"{column.name}" has {listed_values}, which may or may not be purchases',
        [*status.kept_values, *status.unknown_values, *status.dropped_values],
        allows_several=True,
        column=column.name,
    )
    answer = decisions.ask_question(question)
    return [*status.kept_values, *unknown_values] if answer is None else answer


def _find_product_line_types(column: Column, has_product: Mask) -> list[str] | None:
    """Returns the values of a type column that separates product rows from payment and tax rows."""
    is_type = column.parsed_name.has_concept("type") or column.is_unnamed
    if not is_type or column.distinct_count > 8 or compute_share(~has_product) < 0.1:
        return None
    if column.fill_rate < 0.98 or not column.parsed_name.concepts <= {
        "type",
        "line",
        "id",
        "order",
    }:
        return None
    values = list(column.select_rows(has_product).value_counts)
    return values if values and not column.flag_values(values)[~has_product].any() else None
