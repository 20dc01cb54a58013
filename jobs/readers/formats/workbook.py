"""Reads Excel workbooks, with every cell converted to text."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, override

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from basketry.errors import BasketryError, suggest_closest_match
from basketry.jobs.readers.export import ZIP_ERRORS, Export
from basketry.jobs.readers.interfaces import ReadRequest
from basketry.jobs.readers.rows import ROWS_TYPE, RowChunk, Sheet, SheetReader
from basketry.jobs.readers.values import mark_text_number

MAX_WORKBOOK_BYTES = 2 * 10**9
"""The limit on the uncompressed size. A sheet is loaded into memory whole."""
CHUNK_LENGTH = 2**22
"""The number of characters and cells after which a chunk ends."""

type NumberedRow = tuple[int, list[Any]]
"""A 0-based row index, and the cells from the sheet's first used column."""


class WorkbookReader(SheetReader):
    """Reads .xlsx, .xlsm and .xls files."""

    has_multiple_sheets = True

    @override
    def read_sheets(self, export: Export, request: ReadRequest) -> Iterator[Sheet]:
        """Yields every non-empty sheet, or only the one that the `sheet` setting names."""
        with export.open_stream() as file, _translate_workbook_errors(export):
            _check_uncompressed_size(file, export)
            file.seek(0)
            workbook = CalamineWorkbook.from_filelike(file)
        names = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet
        ]
        if (selected_name := request.settings.sheet) is not None and selected_name not in names:
            suggestion = suggest_closest_match(selected_name, names)
            raise BasketryError(f'{export.name} has no sheet "{selected_name}".{suggestion}')
        names = [name for name in names if name not in export.excluded_sheets]
        for name in [selected_name] if selected_name else names:
            with _translate_workbook_errors(export, name):
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
            if sheet.height:
                yield Sheet(name, _split_into_chunks(_read_rows(sheet, export)))


@contextmanager
def _translate_workbook_errors(export: Export, sheet_name: str | None = None) -> Iterator[None]:
    try:
        with export.translate_read_errors(CalamineError, *ZIP_ERRORS):
            try:
                yield
            except BaseException as error:
                # A Rust panic is not an `Exception`, and its class cannot be imported.
                if type(error).__name__ != "PanicException":
                    raise
                raise CalamineError(str(error)) from None
    except BasketryError as error:
        if sheet_name is None:
            raise
        raise BasketryError(
            f'{error} If the sheet "{sheet_name}" has no data, name the one that has with "sheet" '
            "in the config."
        ) from None


def _check_uncompressed_size(file: IO[bytes], export: Export) -> None:
    if not zipfile.is_zipfile(file):
        return
    byte_count = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    if byte_count > MAX_WORKBOOK_BYTES:
        raise BasketryError(
            f"{export.name} is {byte_count / 1e9:.1f} GB uncompressed, and the limit for a "
            f"workbook is {MAX_WORKBOOK_BYTES / 1e9:g} GB. Export CSV or Parquet instead."
        )


def _read_rows(sheet: CalamineSheet, export: Export) -> Iterator[NumberedRow]:
    """Yields the non-blank rows. A merged range's value fills its first column, downwards.

    A blank row stays blank, so a header that is merged over two rows is not repeated.
    """
    first_row, first_column = sheet.start or (0, 0)
    ranges_by_row: dict[int, dict[int, int]] = defaultdict(dict)
    # Column index -> (last row index, value).
    open_ranges: dict[int, tuple[int, Any]] = {}
    with _translate_workbook_errors(export, sheet.name):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            if bottom > top >= first_row and 0 <= left - first_column < sheet.width:
                ranges_by_row[top][left - first_column] = bottom
        for row_index, row in enumerate(sheet.iter_rows()):
            if row.count("") == len(row):
                continue
            for column, (bottom, value) in list(open_ranges.items()):
                if bottom < row_index:
                    del open_ranges[column]
                elif row[column] == "":
                    row[column] = value
            for column, bottom in ranges_by_row.get(row_index, {}).items():
                open_ranges[column] = bottom, row[column]
            yield row_index, row


def _split_into_chunks(rows: Iterator[NumberedRow]) -> Iterator[RowChunk]:
    while True:
        row_indices, texts, length = [], [], 0
        for row_index, row in rows:
            row_indices.append(row_index)
            texts.append(cells := [_format_cell(cell) for cell in row])
            if (length := length + len(cells) + sum(map(len, cells))) >= CHUNK_LENGTH:
                break
        if not texts:
            return
        yield RowChunk(np.array(row_indices, np.int64) + 1, pa.array(texts, ROWS_TYPE))


def _format_cell(cell: Any) -> str:
    if isinstance(cell, str):
        return mark_text_number(cell)
    # A float64 holds 15 digits. A longer id has lost digits, so it keeps the exponent that
    # `find_rounded_id` detects.
    is_integer = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16
    return str(int(cell)) if is_integer else str(cell)
