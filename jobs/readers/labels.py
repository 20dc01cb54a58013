"""Reads the label files of a classification task."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import TaskSettings
from basketry.errors import BasketryError, suggest_closest_match
from basketry.jobs.readers.export import Export, name_file_in_errors
from basketry.jobs.readers.interfaces import ReadRequest, RowBatch
from basketry.jobs.readers.lines import parse_id_column
from basketry.jobs.readers.strict_tables import (
    parse_booleans,
    raise_on_invalid_row,
    read_strict_batches,
    select_newest_file_rows,
)
from basketry.jobs.readers.timestamps import LOCAL_TIMESTAMP_TYPE, parse_timestamps
from basketry.jobs.readers.values import ConventionEvidence, ParseCandidates
from basketry.ml.models.ids import ProductIdResolver, parse_id, parse_ids
from basketry.text import sanitize_text

MAX_CLASS_COUNT = 50
MAX_ROW_COUNT = 20_000_000
BINARY_CLASSES = ["0", "1"]
MISSING_LABEL_MARKERS = ["na", "?", "-", "."]
"""Only for binary tasks. In a multiclass task, `NA` may be a region."""


@dataclass(frozen=True)
class Labels:
    """The rows of a task's label files, and its class names."""

    rows: pa.Table
    """Columns: `basket_id` or `customer_id`, `product_id`, `source_file`, `source_line`, `date`
    and `label`. A label is an index into `classes`, or null."""
    classes: list[str]


def read_labels(
    exports: Sequence[Export],
    task: TaskSettings,
    task_name: str,
    resolver: ProductIdResolver | None = None,
) -> Labels:
    """Reads the labels of `[tasks.<task_name>]`. An invalid line is a `BasketryError`.

    `exports` is oldest first. An example in several files has the rows of the newest.
    `resolver` converts product ids to their stored spellings.
    """
    request = _build_label_request(task, task_name)
    tables, row_count = [], 0
    for file_name, batch in read_strict_batches(exports, request):
        tables.append(_parse_label_batch(file_name, batch, task))
        row_count += batch.row_count
        if row_count > MAX_ROW_COUNT:
            raise BasketryError(
                f"tasks.{task_name} has over {MAX_ROW_COUNT:,} rows. Use a sample of them."
            )
    if not row_count:
        raise BasketryError(f"The files of tasks.{task_name} have no rows.")
    rows = _resolve_date_order(pa.concat_tables(tables), task_name)
    if resolver:
        product_ids = resolver.resolve_ids(rows["product_id"].combine_chunks())
        rows = rows.set_column(rows.column_names.index("product_id"), "product_id", product_ids)
    if len(exports) > 1:
        rows = select_newest_file_rows(rows, [rows.column_names[0], "product_id", "date"], exports)
    class_indices, classes = _encode_classes(rows["label"].combine_chunks(), task, task_name)
    return Labels(rows.drop_columns("label").append_column("label", class_indices), classes)


def _build_label_request(task: TaskSettings, task_name: str) -> ReadRequest:
    section = f"tasks.{task_name}"
    key_columns = dict.fromkeys(task.basket, f"{section}.basket")
    for key, column in (
        ("customer", task.customer),
        ("product", task.product),
        ("date", task.date),
    ):
        if column:
            key_columns[column] = f"{section}.{key}"
    return ReadRequest(task, key_columns | {task.label: f"{section}.label"}, key_columns)


def _parse_label_batch(file_name: str, batch: RowBatch, task: TaskSettings) -> pa.Table:
    def parse_required_ids(column: str) -> pa.Array:
        ids = parse_id_column(batch, column, file_name)
        raise_on_invalid_row(file_name, batch, ids.is_null(), f'has no "{column}"')
        return ids

    key_parts = [parse_required_ids(column) for column in task.basket or [str(task.customer)]]
    if len(key_parts) > 1:  # Ingestion escapes the parts of a basket id in the same way.
        key_parts = [pc.replace_substring_regex(part, r"([\\|])", r"\\\1") for part in key_parts]
    null_dates = pa.nulls(batch.row_count, LOCAL_TIMESTAMP_TYPE)
    dates = ParseCandidates(null_dates, null_dates)
    if task.date:
        with name_file_in_errors(file_name):
            dates = parse_timestamps([batch.columns[task.date]], task)
        is_unparsed = pa.array(dates.flag_unparsed_rows())
        raise_on_invalid_row(file_name, batch, is_unparsed, f'has no readable "{task.date}"')
    product_ids = pa.nulls(batch.row_count, pa.string())
    if task.product:
        product_ids = parse_required_ids(task.product)
    id_column = "basket_id" if task.basket else "customer_id"
    return pa.table(
        {
            id_column: pc.binary_join_element_wise(*key_parts, "|"),
            "product_id": product_ids,
            "month_first": dates.primary,
            "day_first": dates.alternate,
            "evidence": dates.compute_evidence(),
            "label": parse_ids(batch.columns[task.label]),
            "source_file": pa.repeat(file_name, batch.row_count),
            "source_line": batch.line_numbers,
        }
    )


def _resolve_date_order(rows: pa.Table, task_name: str) -> pa.Table:
    """Replaces the month-first and day-first candidates by one `date` column."""
    evidence = set(pc.unique(rows["evidence"]).to_pylist())
    conventions = evidence & {ConventionEvidence.PRIMARY, ConventionEvidence.ALTERNATE}
    if ConventionEvidence.AMBIGUOUS in evidence and len(conventions) != 1:
        ambiguous_rows = rows.filter(pc.field("evidence") == ConventionEvidence.AMBIGUOUS.value)
        (row,) = ambiguous_rows[:1].to_pylist()
        raise BasketryError(
            f"{row['source_file']}, line {row['source_line']}, has an ambiguous date. "
            f'Set date_order = "month-first" or "day-first" under [tasks.{task_name}].'
        )
    date_columns = ["month_first", "day_first"]
    if conventions == {ConventionEvidence.ALTERNATE}:
        date_columns.reverse()
    dates = pc.coalesce(*(rows[column] for column in date_columns)).cast(pa.date32(), safe=False)
    return rows.drop_columns([*date_columns, "evidence"]).append_column("date", dates)


def _encode_classes(
    labels: pa.Array, task: TaskSettings, task_name: str
) -> tuple[pa.Array, list[str]]:
    """Returns each label's class index, and the class names. Letter case is ignored.

    With `task.positive`, all other labels form the negative class.
    """
    is_marker = pc.is_in(pc.utf8_lower(labels), pa.array(MISSING_LABEL_MARKERS))
    without_markers = pc.if_else(is_marker, None, labels)
    is_boolean = parse_booleans(without_markers).null_count == without_markers.null_count
    if task.positive is not None or is_boolean:
        labels = without_markers
    lowercase_labels = pc.utf8_lower(labels)
    distinct_labels = sorted(pc.unique(lowercase_labels).drop_null().to_pylist())
    if task.positive is not None:
        positive_label = (parse_id(task.positive) or task.positive).lower()
        if len(distinct_labels) > 1 and positive_label not in distinct_labels:
            raise BasketryError(
                f'No label is "{task.positive}" (tasks.{task_name}.positive).'
                + suggest_closest_match(task.positive, distinct_labels[:MAX_CLASS_COUNT])
            )
        return pc.equal(lowercase_labels, positive_label).cast(pa.int32()), BINARY_CLASSES
    if is_boolean:
        return parse_booleans(labels).cast(pa.int32()), BINARY_CLASSES

    class_count = len(distinct_labels)
    if class_count > MAX_CLASS_COUNT:
        raise BasketryError(
            f'"{task.label}" (tasks.{task_name}.label) has {class_count:,} distinct values, and '
            f"the limit is {MAX_CLASS_COUNT} classes. Check that it is the label column."
        )
    if class_count == 2:
        raise BasketryError(
            sanitize_text(f'The labels are "{distinct_labels[0]}" and "{distinct_labels[1]}". ')
            + f'Set the class to predict with positive = "..." under [tasks.{task_name}].'
        )
    if task.base_rate and class_count > 2:
        raise BasketryError(
            f"tasks.{task_name}.base_rate requires two classes, but the labels have {class_count}."
        )
    # Each class is named by its most frequent spelling.
    spelling_counts = Counter(labels.drop_null().to_pylist()).most_common()
    class_names = {spelling.lower(): spelling for spelling, _ in reversed(spelling_counts)}
    classes = [class_names.get(label, label) for label in distinct_labels]
    return pc.index_in(lowercase_labels, pa.array(distinct_labels, pa.string())), classes
