"""Turns rows with several products into one row per product."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import TransactionSettings
from basketry.errors import BasketryError
from basketry.jobs.readers.headers import matches_column_pattern
from basketry.jobs.readers.interfaces import RAGGED_CELL_COLUMN, RowBatch
from basketry.jobs.readers.product_lists import is_list_type, split_lists
from basketry.jobs.readers.status_vocabulary import FALSE_VALUES, TRUE_VALUES, normalize_words
from basketry.jobs.readers.values import parse_numbers, to_numpy_mask
from basketry.ml.models.ids import map_distinct_values, parse_text

CELL_QUANTITY_COLUMN = "\0quantity"
"""In a reshaped one-hot batch, the column that holds each product's count."""
PRODUCT_COLUMN_PREFIX = "\0product "
"""Followed by its index in the header, the name under which a product column is read."""
UNNAMED_COLUMN_PATTERN = r"|Unnamed: \d+|__index_level_\d+__"
"""The names under which pandas writes its index."""
ABSENCE_MARKS = ("?", "-", ".", "na")

type _Indices = npt.NDArray[np.int64]


def select_product_columns(
    header: Sequence[str], settings: TransactionSettings, mapped_names: Sequence[str], file: str
) -> dict[str, int]:
    """Returns the columns of a wide or one-hot `header` that hold products, with their indices.

    Raises `BasketryError`, which names `file`, if there is none.
    """
    other_names = [*mapped_names, *settings.ignore_columns]
    indices = [
        index
        for index, name in enumerate(header)
        if not matches_column_pattern(name, other_names)
        and (
            matches_column_pattern(name, settings.product_columns)
            if settings.layout == "wide"
            else not re.fullmatch(UNNAMED_COLUMN_PATTERN, name.strip())
        )
    ]
    if not indices:
        key = "product_columns" if settings.layout == "wide" else "ignore_columns"
        raise BasketryError(
            f'{file} has no product column for layout = "{settings.layout}". Check '
            f'transactions.{key}, or select the data\'s sheet with "sheet".'
        )
    return {f"{PRODUCT_COLUMN_PREFIX}{index}": index for index in indices}


def get_product_column_name(key: str, batch: RowBatch) -> str | None:
    """Returns the header's name for a key of `batch.columns`, or None unless it holds products."""
    if not key.startswith(PRODUCT_COLUMN_PREFIX):
        return None
    return batch.header[int(key.removeprefix(PRODUCT_COLUMN_PREFIX))]


def reshape_to_lines(batch: RowBatch, settings: TransactionSettings, file_name: str) -> RowBatch:
    """Returns a row for each product of each row of `batch`, and one for a row without any."""
    if settings.layout in ("wide", "one-hot"):
        batch = _unpivot_columns(batch, settings.layout == "one-hot", file_name)
    column = settings.product or RAGGED_CELL_COLUMN
    if settings.product_separator or is_list_type(batch.columns[column].type):
        batch = _explode_lists(batch, column, settings)
    return batch


def _unpivot_columns(batch: RowBatch, is_one_hot: bool, file_name: str) -> RowBatch:
    own_columns, row_indices, products, quantities = {}, [], [], []
    is_data = _flag_data_rows(batch)
    for key, cells in batch.columns.items():
        if (name := get_product_column_name(key, batch)) is None:
            own_columns[key] = cells
            continue
        texts = pc.if_else(is_data, parse_text(cells), None)
        if is_one_hot:
            texts = _parse_counts(texts, name, file_name)
        row_indices.append(np.flatnonzero(to_numpy_mask(texts.is_valid())))
        quantities.append(texts.drop_null())
        products.append(pa.repeat(name, len(quantities[-1])) if is_one_hot else quantities[-1])
    new_columns = {RAGGED_CELL_COLUMN: pa.concat_arrays(products)}
    if is_one_hot:
        new_columns[CELL_QUANTITY_COLUMN] = pa.concat_arrays(quantities)
    return _expand_rows(replace(batch, columns=own_columns), np.concat(row_indices), new_columns)


def _parse_counts(texts: pa.Array, name: str, file_name: str) -> pa.Array:
    """Returns the quantities in the one-hot column `name` as text, with null for no purchase."""

    def parse_distinct(distinct: pa.Array) -> pa.Array:
        numbers = parse_numbers(distinct, is_point_decimal=True)
        counts: list[str | None] = []
        unreadable_count = 0
        for text, number in zip(
            distinct.to_pylist(),
            pc.coalesce(numbers.primary, numbers.alternate).to_pylist(),
            strict=True,
        ):
            words = normalize_words(text)
            if number is not None:
                counts.append(text if number else None)
            elif text == name.strip() or TRUE_VALUES.matches_all(words) or text in ("✓", "✔"):
                counts.append("1")
            elif FALSE_VALUES.matches_all(words) or text.lower() in ABSENCE_MARKS:
                counts.append(None)
            else:
                counts.append(text)
                unreadable_count += 1
        if unreadable_count > 1 and unreadable_count == len(distinct):
            raise BasketryError(
                f'{file_name}: with layout = "one-hot", the column "{name}" is a product, but it '
                "has neither counts nor Boolean values. Map it to a key, or add "
                f'ignore_columns = ["{name}"] under [transactions].'
            )
        return pa.array(counts, pa.string())

    return map_distinct_values(parse_distinct, texts)


def _explode_lists(batch: RowBatch, column: str, settings: TransactionSettings) -> RowBatch:
    """Another mapped cell with as many elements as the product's has one for each product."""
    separator = settings.product_separator or ","
    lists = split_lists(batch.columns[column], separator)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    row_indices = np.repeat(np.arange(batch.row_count), lengths)
    positions = np.arange(len(row_indices)) - (np.cumsum(lengths) - lengths)[row_indices]
    new_columns = {column: parse_text(lists.flatten())}

    descriptions = [settings.name, settings.category, settings.product_fallback]
    for name in {*descriptions, settings.quantity, settings.price, settings.amount} - {column}:
        if name is None:
            continue
        cells = batch.columns[name]
        elements = split_lists(cells, separator)
        element_counts = pc.list_value_length(elements).fill_null(0).to_numpy()
        is_parallel = (element_counts == lengths)[row_indices]
        element_indices = (np.cumsum(element_counts) - element_counts)[row_indices] + positions
        values = elements.flatten().take(pa.array(element_indices, mask=~is_parallel))
        if not is_list_type(cells.type):
            is_shared = (lengths == 1)[row_indices] | (name not in descriptions)
            whole_cells = cells.cast(pa.string()).take(pa.array(row_indices, mask=~is_shared))
            values = pc.if_else(is_parallel & (lengths > 1)[row_indices], values, whole_cells)
        new_columns[name] = values

    is_kept = to_numpy_mask(new_columns[column].is_valid()) & _flag_data_rows(batch)[row_indices]
    new_columns = {name: cells.filter(is_kept) for name, cells in new_columns.items()}
    return _expand_rows(batch, row_indices[is_kept], new_columns)


def _expand_rows(batch: RowBatch, row_indices: _Indices, columns: dict[str, pa.Array]) -> RowBatch:
    """Returns the rows at `row_indices` with `columns`, and the other rows with nulls, in order."""
    empty_rows = np.flatnonzero(np.bincount(row_indices, minlength=batch.row_count) == 0)
    all_indices = np.concat([row_indices, empty_rows])
    order = np.argsort(all_indices, kind="stable")
    cell_indices = pa.array(order, mask=order >= len(row_indices))
    return batch.take_rows(all_indices[order]).with_columns(
        {name: cells.take(cell_indices) for name, cells in columns.items()}
    )


def _flag_data_rows(batch: RowBatch) -> npt.NDArray[np.bool_]:
    is_header = batch.is_repeated_header
    return ~(batch.is_malformed if is_header is None else batch.is_malformed | is_header)
