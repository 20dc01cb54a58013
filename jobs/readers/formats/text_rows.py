"""Splits lines into cells. Every line becomes a row, a part of a row, or a malformed row.

Python's `csv` module defines the result. Arrow, which is several times faster, parses the regular
lines: those that are one complete row, in a syntax on which both parsers agree.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from basketry.jobs.readers.formats.decoding import MAX_LINE_LENGTH
from basketry.jobs.readers.rows import ROWS_TYPE, RowChunk
from basketry.jobs.readers.values import to_numpy_mask

DELIMITERS = "\t;,|"
"""The delimiters that are detected, in order of precedence."""
MAX_REGULAR_COLUMN_COUNT = 200
"""Bounds the size of the pattern for a regular line."""


@dataclass(frozen=True)
class Dialect:
    """How the lines of one file are split into cells."""

    delimiter: str
    escape_character: str | None
    column_count: int | None
    """The number of cells in the header, or None for ragged rows."""


@dataclass
class IrregularRows:
    """The rows of one block that the `csv` module parsed."""

    line_indices: list[int]
    rows: list[list[str] | None]
    is_consumed: npt.NDArray[np.bool_]
    """Shape (line_count,). Includes the regular lines inside a multi-line cell."""
    pending_index: int
    """The first line of a row that continues in the next block, or else the line count."""


@dataclass
class LineCursor(Iterator[str]):
    """Iterates over `lines[index:stop_index]`. Both indices may be set between rows."""

    lines: list[str]
    index: int = 0
    stop_index: int = 0

    def __next__(self) -> str:
        """Returns the line at `index`, and advances it."""
        if self.index == self.stop_index:
            raise StopIteration
        self.index += 1
        return self.lines[self.index - 1]


def parse_rows(blocks: Iterator[list[str]], dialect: Dialect) -> Iterator[RowChunk]:
    """Yields the rows of each block of lines. An unclosed quote invalidates only its own line."""
    pending_lines: list[str] = []
    line_offset = 0
    for block in chain(blocks, [None]):
        lines = pending_lines + _normalize_lines(block or [], dialect)
        if not lines:
            continue
        line_array = pa.array(lines, pa.string())
        is_regular = _flag_regular_lines(line_array, dialect)
        irregular = _parse_irregular_lines(lines, is_regular, dialect, is_last_block=block is None)
        regular_indices = np.flatnonzero(~irregular.is_consumed[: irregular.pending_index])
        line_indices = np.concatenate([regular_indices, np.array(irregular.line_indices, np.int64)])
        rows = _parse_regular_lines(line_array.take(regular_indices), dialect)
        if irregular.rows:
            order = np.argsort(line_indices)
            rows = pa.concat_arrays([rows, pa.array(irregular.rows, ROWS_TYPE)]).take(order)
            line_indices = line_indices[order]
        if len(rows):
            yield RowChunk(line_offset + line_indices + 1, rows)
        pending_lines = lines[irregular.pending_index :]
        line_offset += irregular.pending_index


def _normalize_lines(lines: list[str], dialect: Dialect) -> list[str]:
    if dialect.delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    if dialect.escape_character:  # Unescaping would turn the null marker \N into the letter N.
        lines = [re.sub(r"(?<!\\)\\N\b", "", line) if "\\N" in line else line for line in lines]
    return lines


def _flag_regular_lines(lines: pa.Array, dialect: Dialect) -> npt.NDArray[np.bool_]:
    """Flags the lines with `column_count` cells and no leading space, escape or open quote."""
    column_count = dialect.column_count or 0
    if dialect.delimiter not in DELIMITERS or not 2 <= column_count <= MAX_REGULAR_COLUMN_COUNT:
        return np.zeros(len(lines), bool)
    delimiter = rf"\x{ord(dialect.delimiter):02x}"
    # Arrow would drop a byte order mark at the start of its input.
    excluded = r"\r\n\x00\x{feff}" + (r"\\" if dialect.escape_character else "")
    quoted_cell = f'"(?:[^"{excluded}]|"")*"'
    unquoted_cell = f'[^ "{delimiter}{excluded}][^{delimiter}{excluded}]*'
    cell = f"(?:{quoted_cell}|{unquoted_cell})?"
    pattern = rf"^{cell}(?:{delimiter}{cell}){{{column_count - 1}}}(?:\r\n|\n|\r)$"
    return to_numpy_mask(pc.match_substring_regex(lines, pattern))


def _parse_regular_lines(lines: pa.Array, dialect: Dialect) -> pa.ListArray:
    if not len(lines):
        return pa.array([], ROWS_TYPE)
    names = [str(index) for index in range(dialect.column_count or 0)]
    content = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content), column_names=names),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
    row_major_indices = np.arange(len(cells), dtype=np.int32).reshape(len(names), -1).T.ravel()
    offsets = np.arange(0, len(cells) + 1, len(names), dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, cells.take(row_major_indices))


def _parse_irregular_lines(
    lines: list[str], is_regular: npt.NDArray[np.bool_], dialect: Dialect, is_last_block: bool
) -> IrregularRows:
    """Parses each row that starts on an irregular line, in time linear in the size of `lines`."""
    result = IrregularRows([], [], ~is_regular, len(lines))
    cursor, failure_index = LineCursor(lines), 0
    reader = csv.reader(
        cursor,
        delimiter=dialect.delimiter,
        escapechar=dialect.escape_character,
        skipinitialspace=True,
        strict=True,
    )
    for start in np.flatnonzero(~is_regular).tolist():
        if start < cursor.index:
            continue
        # A quote that opens inside an invalid row would scan the same lines again.
        is_single_line = start < failure_index or dialect.column_count is None
        cursor.index, cursor.stop_index = start, start + 1 if is_single_line else len(lines)
        try:
            cells: list[str] | None = next(reader)
        except csv.Error:
            cells = None
            may_continue = not (is_last_block or is_single_line) and cursor.index == len(lines)
            if may_continue and sum(map(len, lines[start:])) <= MAX_LINE_LENGTH:
                result.pending_index = start
                break
        if cursor.index > start + 1:
            if cells is None or _has_merged_rows(lines[start : cursor.index], cells, dialect):
                cells, failure_index, cursor.index = None, cursor.index - 1, start + 1
            result.is_consumed[start : cursor.index] = True
        result.line_indices.append(start)
        result.rows.append(cells)
    return result


def _has_merged_rows(lines: list[str], cells: list[str], dialect: Dialect) -> bool:
    """Whether `lines` are separate rows joined by unbalanced quotes, not one multi-line cell."""
    column_count = dialect.column_count or 0
    is_complete_row = [
        line.count(dialect.delimiter) == column_count - 1 for line in lines if line.strip()
    ]
    if len(cells) != column_count:
        return any(is_complete_row[1:])
    return all(is_complete_row) or (column_count > 3 and any(is_complete_row[1:-1]))
