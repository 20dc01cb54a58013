"""Shared by the readers of labels and availability, for which an invalid line is an error."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from basketry.errors import BasketryError
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.interfaces import ReadRequest, RowBatch
from basketry.jobs.readers.lines import flag_repeated_headers
from basketry.jobs.readers.values import parse_numbers

TRUE_VALUES = ["1", "true", "t", "yes", "y"]
FALSE_VALUES = ["0", "false", "f", "no", "n"]


def read_strict_batches(
    exports: Sequence[Export], request: ReadRequest
) -> Iterator[tuple[str, RowBatch]]:
    """Yields (file name, batch) without repeated headers. A malformed line is a `BasketryError`."""
    for export in exports:
        for batch in read_batches(export, request):
            raise_on_invalid_row(
                export.name,
                batch,
                pa.array(batch.is_malformed),
                "has unbalanced quotes, or too many or too few cells",
            )
            is_data = ~flag_repeated_headers(batch, export.name)
            data_batch = RowBatch(
                batch.line_numbers[is_data],
                {name: cells.filter(is_data) for name, cells in batch.columns.items()},
                batch.is_malformed[is_data],
                batch.sheet_name,
                batch.delimiter,
                batch.header,
            )
            yield export.name, data_batch


def select_newest_file_rows(
    rows: pa.Table, key_columns: list[str], exports: Sequence[Export]
) -> pa.Table:
    """Keeps, for each key, the rows whose `source_file` is last in `exports` (oldest first)."""
    file_indices = pc.index_in(rows["source_file"], pa.array([export.name for export in exports]))
    frame = rows.select(key_columns).append_column("file_index", file_indices).to_pandas()
    newest_indices = frame.groupby(key_columns, dropna=False)["file_index"].transform("max")
    return rows.filter((frame["file_index"] == newest_indices).to_numpy())


def raise_on_invalid_row(
    file_name: str, batch: RowBatch, is_invalid: pa.Array, description: str
) -> None:
    """Raises "<file_name>, line <n>, <description>." for the first row where `is_invalid`."""
    if (index := pc.index(is_invalid, True).as_py()) >= 0:
        raise BasketryError(f"{file_name}, line {batch.line_numbers[index]}, {description}.")


def parse_booleans(texts: pa.Array) -> pa.Array:
    """Parses `TRUE_VALUES` and `FALSE_VALUES` in any case, and `1.0`. Other text is null."""
    numbers = parse_numbers(texts, is_point_decimal=True).primary
    normalized = pc.coalesce(numbers.cast(pa.string()), pc.utf8_lower(texts))
    is_true = pc.is_in(normalized, pa.array(TRUE_VALUES))
    is_false = pc.is_in(normalized, pa.array(FALSE_VALUES))
    return pc.if_else(pc.or_(is_true, is_false), is_true, None)
