"""Fills the cells that an export leaves blank on the later rows of an order."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.jobs.readers.interfaces import RowBatch
from basketry.jobs.readers.values import to_numpy_mask
from basketry.ml.models.ids import parse_ids, parse_text


class RowFiller:
    """Fills blank cells from the first row of their order, in consecutive batches of one file.

    An order begins where `key_columns` change or, without those, at a row that has a value in the
    first of `columns`.
    """

    def __init__(self, columns: Sequence[str], key_columns: Sequence[str] = ()) -> None:
        self._columns, self._key_columns = columns, key_columns
        self._sheet_name: str | None = None
        self._first_row: dict[str, pa.Array] = {}
        """The cells of the first row of the last order so far."""

    def needs_earlier_rows(self, batch: RowBatch) -> bool:
        """Returns whether the first row of `batch` may take a value from a row before it."""
        columns = self._columns if self._key_columns else self._columns[:1]
        return any(parse_text(batch.columns[name][:1]).null_count for name in columns)

    def fill_batch(self, batch: RowBatch) -> RowBatch:
        """Returns `batch` with its blanks filled. Batches must be passed in the file's order."""
        if not (self._columns and batch.row_count):
            return batch
        if batch.sheet_name != self._sheet_name:
            self._sheet_name, self._first_row = batch.sheet_name, {}
        # Shape (row_count + 1,): row 0 is carried over from the previous batch.
        cells = {
            name: self._prepend_first_row(name, batch.columns[name])
            for name in (*self._columns, *self._key_columns)
        }
        is_start = self._flag_order_starts(batch, cells)
        first_rows = np.maximum.accumulate(np.where(is_start, np.arange(len(is_start)), 0))
        self._first_row = {name: column.take(first_rows[-1:]) for name, column in cells.items()}
        filled_columns = {}
        for name in self._columns:
            is_blank = parse_text(cells[name]).is_null()
            source_rows = np.where(to_numpy_mask(is_blank), first_rows, np.arange(len(first_rows)))
            filled_columns[name] = cells[name].take(source_rows[1:])
        return batch.with_columns(filled_columns)

    def _prepend_first_row(self, name: str, cells: pa.Array) -> pa.Array:
        first_cell = self._first_row.get(name, pa.nulls(1))
        if pa.types.is_null(first_cell.type):
            first_cell = pa.nulls(1, cells.type)
        if first_cell.type != cells.type or pa.types.is_string_view(cells.type):
            first_cell, cells = parse_text(first_cell), parse_text(cells)
        return pa.concat_arrays([first_cell, cells])

    def _flag_order_starts(
        self, batch: RowBatch, cells: dict[str, pa.Array]
    ) -> npt.NDArray[np.bool_]:
        is_skipped = np.zeros(batch.row_count + 1, bool)
        if batch.is_repeated_header is not None:
            is_skipped[1:] = batch.is_repeated_header
        if not self._key_columns:
            # A malformed row may begin an order, whose other rows must not join the one above.
            is_start = to_numpy_mask(parse_text(cells[self._columns[0]]).is_valid()).copy()
            is_start[1:] |= batch.is_malformed
            return is_start & ~is_skipped
        rows = np.flatnonzero(~is_skipped)
        is_start = np.zeros(len(is_skipped), bool)
        for name in self._key_columns:
            keys = parse_ids(cells[name]).take(rows)
            is_start[rows[1:]] |= ~to_numpy_mask(pc.equal(keys[1:], keys[:-1]))
        return is_start
