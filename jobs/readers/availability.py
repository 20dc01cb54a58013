"""Reads the optional table of the products that each store sells."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import AvailabilitySettings
from basketry.errors import BasketryError
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.formats.decoding import read_line_blocks
from basketry.jobs.readers.interfaces import ReadRequest, RowBatch
from basketry.jobs.readers.lines import parse_id_column
from basketry.jobs.readers.rows import BLANK_CHARACTERS
from basketry.jobs.readers.strict_tables import (
    parse_booleans,
    raise_on_invalid_row,
    read_strict_batches,
    select_newest_file_rows,
)
from basketry.jobs.readers.values import parse_numbers
from basketry.ml.models.ids import parse_ids

AVAILABILITY_SCHEMA = pa.schema(
    {"store_id": pa.string(), "product_id": pa.string(), "available": pa.bool_()}
)
PARSED_SCHEMA = AVAILABILITY_SCHEMA.append(pa.field("source_file", pa.string()))


@dataclass(frozen=True)
class FileEnd:
    """The last row of a file, which is where a truncation shows."""

    file_name: str
    line_number: int
    store_id: str | None
    product_id: str | None
    has_line_break: bool
    """Always true for a format other than delimited text."""
    lacks_cells: bool
    """Whether the line has no line break, and fewer cells than the header."""


@dataclass(frozen=True)
class Availability:
    """The combined contents of the availability files."""

    rows: pa.Table
    """One row of `AVAILABILITY_SCHEMA` per store and product. A null `store_id` is every store."""
    file_ends: list[FileEnd]
    """Omits a file whose last store is superseded by a newer file."""
    empty_file_names: list[str]


def read_availability(exports: Sequence[Export], settings: AvailabilitySettings) -> Availability:
    """Reads the files. An invalid line, or a newest file without rows, is a `BasketryError`.

    `exports` is oldest first. A store's rows come from the newest file that lists the store.
    """
    mapping = settings.model_dump(include={"product", "store", "available"}, exclude_none=True)
    columns = {column: f"availability.{key}" for key, column in mapping.items()}
    request = ReadRequest(settings, columns, [settings.product])
    record_batches, file_ends, empty_file_names = [], [], []
    for export in exports:
        last_batch = None
        for _, batch in read_strict_batches([export], request):
            if batch.row_count:
                record_batches.append(_parse_batch(export.name, batch, settings))
                last_batch = batch
        if last_batch:
            file_ends.append(_inspect_file_end(export, settings, last_batch, record_batches[-1]))
        elif export is exports[-1]:
            raise BasketryError(f"{export.name} has no rows. Export it again.")
        else:
            empty_file_names.append(export.name)

    rows = pa.Table.from_batches(record_batches, PARSED_SCHEMA)
    rows = rows.filter(pc.field("product_id").is_valid())
    rows = select_newest_file_rows(rows, ["store_id"], exports)
    key_columns = ["store_id", "product_id"]
    latest = rows.group_by(key_columns, use_threads=False).aggregate([("available", "last")])
    if not pc.any(latest["available_last"]).as_py():
        raise BasketryError(f"{exports[-1].name} lists no product as available.")
    sources = rows.group_by(["store_id", "source_file"]).aggregate([]).to_pylist()
    file_by_store = {source["store_id"]: source["source_file"] for source in sources}
    newest_name = exports[-1].name
    return Availability(
        latest.select([*key_columns, "available_last"]).rename_columns(AVAILABILITY_SCHEMA.names),
        [
            end
            for end in file_ends
            if end.file_name in (newest_name, file_by_store.get(end.store_id))
        ],
        empty_file_names,
    )


def _parse_batch(file_name: str, batch: RowBatch, settings: AvailabilitySettings) -> pa.RecordBatch:
    product_ids = parse_id_column(batch, settings.product, file_name)
    store_ids = pa.nulls(batch.row_count, pa.string())
    if settings.store:
        store_ids = parse_id_column(batch, settings.store, file_name)
    is_available = pa.repeat(True, batch.row_count)
    if settings.available:
        is_available = _parse_available_column(file_name, batch, settings.available)
    arrays = [store_ids, product_ids, is_available, pa.repeat(file_name, batch.row_count)]
    return pa.record_batch(arrays, schema=PARSED_SCHEMA)


def _inspect_file_end(
    export: Export, settings: AvailabilitySettings, batch: RowBatch, parsed_batch: pa.RecordBatch
) -> FileEnd:
    """`batch` is the last batch of `export`, and `parsed_batch` its parsed rows."""
    has_line_break, lacks_cells = True, False
    if batch.delimiter:
        (last_block,) = deque(read_line_blocks(export, settings.encoding), maxlen=1)
        last_line = last_block[-1]
        has_line_break = last_line.endswith(("\n", "\r")) or not last_line.strip(BLANK_CHARACTERS)
        cell_count = last_line.count(batch.delimiter) + 1
        lacks_cells = not has_line_break and cell_count < len(batch.header)
    (row,) = parsed_batch[-1:].to_pylist()
    line_number = int(batch.line_numbers[-1])
    return FileEnd(
        export.name, line_number, row["store_id"], row["product_id"], has_line_break, lacks_cells
    )


def _parse_available_column(file_name: str, batch: RowBatch, column: str) -> pa.Array:
    """Returns True for a true boolean or a positive stock count, and False for a blank cell."""
    cells = batch.columns[column]
    texts = parse_ids(cells)
    # The sign of a number does not depend on its decimal mark.
    stock_counts = parse_numbers(cells, is_point_decimal=False)
    is_in_stock = pc.greater(pc.coalesce(stock_counts.primary, stock_counts.alternate), 0)
    is_available = pc.coalesce(parse_booleans(texts), is_in_stock)
    raise_on_invalid_row(
        file_name,
        batch,
        pc.and_(texts.is_valid(), is_available.is_null()),
        "has neither a boolean (yes or no) nor a number for availability.available",
    )
    return is_available.fill_null(False)
