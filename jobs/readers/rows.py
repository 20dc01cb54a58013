"""The base reader of formats that store rows of text cells, such as CSV and workbooks."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import override

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.errors import BasketryError
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.headers import (
    HEADER_SEARCH_ROWS,
    find_column_indices,
    find_header_index,
    normalize_column_name,
)
from basketry.jobs.readers.interfaces import (
    RAGGED_CELL_COLUMN,
    ExportReader,
    FileSplit,
    ReadRequest,
    RowBatch,
)

ROWS_TYPE = pa.list_(pa.string())
MAX_BATCH_CELLS = 2**24
"""Bounds memory if many columns are requested from rows that are much shorter."""
BLANK_CHARACTERS = " \t\r\n\xa0\x1a\0"


@dataclass(frozen=True)
class RowChunk:
    """Consecutive rows with all their cells, and the 1-based line on which each row starts."""

    line_numbers: npt.NDArray[np.int64]
    rows: pa.ListArray
    """Of `ROWS_TYPE`. Null is a line with unbalanced quotes."""


@dataclass(frozen=True)
class Sheet:
    """One table of a file. A text file has a single one, without a name."""

    name: str | None
    chunks: Iterator[RowChunk]
    delimiter: str | None = None


class SheetReader(ExportReader):
    """Finds the header and the malformed rows in the sheets that a subclass yields."""

    supports_ragged_rows = True

    @abstractmethod
    def read_sheets(self, export: Export, request: ReadRequest) -> Iterator[Sheet]:
        """Yields each table of `export`, including its header and any rows above the header."""

    @override
    def read_batches(
        self, export: Export, request: ReadRequest, split: FileSplit | None
    ) -> Iterator[RowBatch]:
        """Yields the requested columns of every sheet.

        A side sheet, which lacks some of them, is skipped if another sheet has them all.
        """
        requested_keys = {normalize_column_name(name) for name in request.columns}
        skipped_headers: dict[str | None, list[str]] = {}
        data_headers: list[list[str]] = []
        for sheet in self.read_sheets(export, request):
            header, chunks = _split_header(sheet.chunks, request)
            if header is None:
                continue
            if not requested_keys <= _get_column_keys(header):
                skipped_headers[sheet.name] = header
                continue
            data_headers.append(header)
            column_indices = find_column_indices(header, export, request)
            for chunk in _limit_chunks(chunks, MAX_BATCH_CELLS // max(1, len(column_indices))):
                yield _select_columns(chunk, header, column_indices, sheet, request)

        if skipped_headers and not data_headers:
            closest_header = max(
                skipped_headers.values(),
                key=lambda header: len(requested_keys & _get_column_keys(header)),
            )
            find_column_indices(closest_header, export, request)  # Raises the missing-column error.
        for sheet_name, header in skipped_headers.items():
            for data_header in data_headers:
                if problem := _describe_damaged_data_sheet(header, data_header, request):
                    raise BasketryError(
                        f'{export.name}: the sheet "{sheet_name}" {problem}. Correct its header, '
                        'or select one sheet with "sheet" in the config.'
                    )


def _limit_chunks(chunks: Iterator[RowChunk], max_row_count: int) -> Iterator[RowChunk]:
    """An empty chunk is kept, because its batch carries the header."""
    for chunk in chunks:
        for start in range(0, max(1, len(chunk.rows)), max_row_count):
            rows = slice(start, start + max_row_count)
            yield RowChunk(chunk.line_numbers[rows], chunk.rows[rows])


def _get_column_keys(header: list[str]) -> set[str]:
    return set(map(normalize_column_name, header)) - {""}


def _describe_damaged_data_sheet(
    header: list[str], data_header: list[str], request: ReadRequest
) -> str | None:
    """Returns why a sheet with `header` seems to continue the data, or None for a side sheet."""
    keys, data_keys = _get_column_keys(header), _get_column_keys(data_header)
    shared_count, has_same_width = len(keys & data_keys), len(header) == len(data_header)
    if has_same_width and not shared_count and any(key[0].isdigit() for key in keys):
        return "has as many columns as the data, but not its header"
    if shared_count > len(data_keys) * (1 / 2 if has_same_width else 2 / 3):
        name = next(name for name in request.columns if normalize_column_name(name) not in keys)
        return f'has most columns of the data, but not "{name}" ({request.columns[name]})'
    return None


def _split_header(
    chunks: Iterator[RowChunk], request: ReadRequest
) -> tuple[list[str] | None, Iterator[RowChunk]]:
    """Returns the header, or None if every row is blank, and the chunks below it."""
    if not request.has_header:
        return [], chunks
    for chunk in chunks:
        first_index = _find_first_filled_row(chunk.rows)
        if first_index is None:
            continue
        rows = chunk.rows[first_index : first_index + HEADER_SEARCH_ROWS].to_pylist()
        expected_names = request.columns or request.header_hints
        has_no_known_name = request.is_ragged and not request.columns
        header_index = 0 if has_no_known_name else find_header_index(rows, expected_names)
        start = first_index + header_index + 1
        data_chunk = RowChunk(chunk.line_numbers[start:], chunk.rows[start:])
        return rows[header_index] or [], chain([data_chunk], chunks)
    return None, chunks


def _find_first_filled_row(rows: pa.ListArray) -> int | None:
    texts = pc.utf8_trim(pc.binary_join(rows, ""), BLANK_CHARACTERS)
    index: int = pc.index(pc.not_equal(texts, "").fill_null(True), True).as_py()
    return index if index >= 0 else None


def _select_columns(
    chunk: RowChunk,
    header: list[str],
    column_indices: dict[str, int],
    sheet: Sheet,
    request: ReadRequest,
) -> RowBatch:
    """Transposes the rows into the requested columns, drops blank rows and flags malformed ones."""
    rows = chunk.rows
    cells, offsets = rows.flatten(), rows.offsets.to_numpy()
    # Shape (row_count,).
    row_starts, row_widths = offsets[:-1] - offsets[0], np.diff(offsets)
    is_malformed = rows.is_null().to_numpy(zero_copy_only=False)
    # Shape (cell_count,).
    cell_rows = np.repeat(np.arange(len(rows)), row_widths)
    cell_columns = np.arange(len(cells)) - row_starts[cell_rows]
    is_filled = pc.binary_length(pc.utf8_trim(cells, BLANK_CHARACTERS)).to_numpy() > 0

    columns = {}
    if request.is_ragged:
        is_requested = np.isin(cell_columns, list(column_indices.values()))
        product_cells = np.flatnonzero(is_filled & ~is_requested)
        malformed_rows = np.flatnonzero(is_malformed)
        output_rows = np.concatenate([cell_rows[product_cells], malformed_rows])
        columns[RAGGED_CELL_COLUMN] = pa.concat_arrays(
            [cells.take(product_cells), pa.nulls(len(malformed_rows), pa.string())]
        )
    else:
        filled_counts = np.bincount(cell_rows[is_filled], minlength=len(rows))
        output_rows = np.flatnonzero(is_malformed | (filled_counts > 0))
        # An extra delimiter shifts the cells after it, so the whole row is invalid. It shows as
        # a filled cell beyond the header or, if the last cell is empty, as an unusual width.
        is_malformed[cell_rows[is_filled & (cell_columns >= len(header))]] = True
        median_width = np.median(row_widths[output_rows]) if len(output_rows) else 0
        is_malformed |= row_widths > max(len(header), median_width)
        required_indices = (column_indices[name] for name in request.required_columns)
        is_malformed |= row_widths <= max(required_indices, default=-1)

    for name, column_index in column_indices.items():
        is_absent = is_malformed[output_rows] | (row_widths[output_rows] <= column_index)
        columns[name] = cells.take(pa.array(row_starts[output_rows] + column_index, mask=is_absent))
    line_numbers = chunk.line_numbers[output_rows]
    return RowBatch(
        line_numbers, columns, is_malformed[output_rows], sheet.name, sheet.delimiter, header
    )
