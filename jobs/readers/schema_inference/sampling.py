"""Reads the first rows of exports into tables, one for each distinct header."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import islice

import numpy as np
import pyarrow as pa

from basketry.config.sources import FileSettings
from basketry.errors import BasketryError
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.headers import normalize_column_name
from basketry.jobs.readers.interfaces import RAGGED_CELL_COLUMN, ReadRequest, create_reader
from basketry.jobs.readers.schema_inference.names import parse_column_name
from basketry.jobs.readers.schema_inference.tables import Column, Table, compute_share
from basketry.ml.models.ids import parse_text

SAMPLE_ROW_COUNT = 60_000
SAMPLE_CELL_COUNT = 1_500_000
MIN_SAMPLE_ROW_COUNT = 2_000
SAMPLE_SOURCE_COUNT = 8
ID_ROLES = ("basket", "product", "customer", "quantity")


class RaggedLayout(Enum):
    """What precedes the rows of a file that has a basket in each row."""

    NO_HEADER = auto()
    NUMBERED_HEADER = auto()
    """`0,1,2`, as a data frame without column names is written."""


@dataclass(frozen=True)
class TableSource:
    """A file, or one sheet of a workbook."""

    export: Export
    sheet: str | None
    header: list[str]

    @property
    def name(self) -> str:
        """The name in messages."""
        return f"{self.export.name}:{self.sheet}" if self.sheet else self.export.name


def sample_tables(
    exports: Sequence[Export], settings: FileSettings
) -> dict[Table, list[TableSource]]:
    """Returns the table of each distinct header, with the files and sheets that have it.

    A table has the first rows of up to `SAMPLE_SOURCE_COUNT` of them, so that adjacent lines stay
    adjacent. Sources without rows are left out.
    """
    groups: dict[frozenset[str] | RaggedLayout, list[TableSource]] = defaultdict(list)
    for export in exports:
        for source in _list_sources(export, settings):
            key = frozenset(map(normalize_column_name, source.header))
            ragged_layout = None if key in groups else _detect_ragged_layout(source, settings)
            groups[ragged_layout or key].append(source)
    tables = {}
    for header_key, sources in groups.items():
        if isinstance(header_key, RaggedLayout):
            header = sources[0].header if header_key is RaggedLayout.NUMBERED_HEADER else []
            tables[Table(sources[0].name, [], header, is_ragged=True)] = sources
        elif (table := _read_table(sources, settings)).row_count:
            tables[table] = sources
    return tables


def select_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Returns up to `count` evenly spaced `items`, including the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(count, len(items))).round()
    return [items[int(index)] for index in indices]


def _list_sources(export: Export, settings: FileSettings) -> list[TableSource]:
    batch_limit = None if create_reader(export.file_format).has_multiple_sheets else 1
    batches = islice(read_batches(export, ReadRequest(settings, {})), batch_limit)
    headers = {batch.sheet_name: [cell.strip() for cell in batch.header] for batch in batches}
    return [TableSource(export, sheet, header) for sheet, header in headers.items()]


def _read_table(sources: list[TableSource], settings: FileSettings) -> Table:
    header = sources[0].header
    # The config cannot name a blank or repeated column.
    names = [name for name, count in Counter(header).items() if name and count == 1]
    sampled_sources = select_evenly(sources, SAMPLE_SOURCE_COUNT)
    row_limit = min(SAMPLE_ROW_COUNT, max(MIN_SAMPLE_ROW_COUNT, SAMPLE_CELL_COUNT // len(header)))
    row_limit //= len(sampled_sources)
    chunks: dict[str, list[pa.Array]] = defaultdict(list)
    is_complete = len(sampled_sources) == len(sources)
    for source in sampled_sources:
        request = ReadRequest(_select_sheet(settings, source), dict.fromkeys(names, "a column"))
        remaining_count = row_limit
        for batch in read_batches(source.export, request):
            indices = np.flatnonzero(~batch.is_malformed)[:remaining_count]
            for name, cells in _convert_to_text(batch.columns, indices):
                chunks[name].append(cells)
            remaining_count -= len(indices)
            if not remaining_count:
                is_complete = False
                break
    arrays = {name: pa.concat_arrays(cells) for name, cells in chunks.items()}
    table = Table.from_arrays(sources[0].name, arrays, is_complete)
    return replace(table, header=header)


def _convert_to_text(
    columns: dict[str, pa.Array], indices: np.ndarray
) -> Iterator[tuple[str, pa.Array]]:
    """Skips the columns that have no text form, such as lists and binary data."""
    for name, cells in columns.items():
        try:
            yield name, parse_text(cells[: indices.max(initial=0) + 1]).take(indices)
        except pa.ArrowException:
            continue


def _select_sheet(settings: FileSettings, source: TableSource) -> FileSettings:
    return settings.model_copy(update={"sheet": source.sheet})


def _detect_ragged_layout(source: TableSource, settings: FileSettings) -> RaggedLayout | None:
    """Returns None unless each row is a basket. A header has the full width, and never recurs.

    Raises `BasketryError` if there is no header, and the cells are not all products.
    """
    names = list(map(parse_column_name, source.header))
    has_names = sum(any(name.score_role(role) > 0.6 for name in names) for role in ID_ROLES) >= 2
    if has_names or not create_reader(source.export.file_format).supports_ragged_rows:
        return None
    request = ReadRequest(_select_sheet(settings, source), {}, is_ragged=True, has_header=False)
    batch = next(read_batches(source.export, request), None)
    if batch is None or not batch.row_count:
        return None
    _, starts, widths = np.unique(batch.line_numbers, return_index=True, return_counts=True)
    cells = Column.from_cells("", batch.columns[RAGGED_CELL_COLUMN])
    is_recurring = np.isin(cells.codes[: widths[0]], cells.codes[widths[0] :])
    has_varying_widths = np.bincount(widths).max() < 0.6 * len(widths)
    columns = [
        cells.select_rows(starts[widths > index] + index)
        for index in range(min(int(widths.max()), 20))
    ]
    measures = [column for column in columns if column.is_temporal or column.has_fractions]
    if measures:
        is_first_row_data = any(
            column.flag_matches(r"^\D{0,3}\d+[-/.,:]\d")[0] and len(column.codes) == len(widths)
            for column in measures
        )
        if is_first_row_data and is_recurring.any():
            raise _create_no_header_error(source)
        return None
    first_row = cells.values.take(
        cells.codes[: widths[0]][cells.is_filled[: widths[0]]]
    ).to_pylist()
    is_numbered = first_row in (
        [str(index + start) for index in range(widths.max())] for start in (0, 1)
    )
    if is_numbered and has_varying_widths and not is_recurring.any():
        return RaggedLayout.NUMBERED_HEADER
    if not (is_recurring.any() or (has_varying_widths and widths[0] < widths.max())):
        return None
    if widths.min() > 1 and len(widths) > 3:
        # The first cell is a basket id if its values occur in no other column.
        is_shared = np.isin(cells.codes[starts], np.delete(cells.codes, starts))
        if compute_share(is_shared) < 0.2 and (len(widths) >= 20 or not has_varying_widths):
            if widths[0] < np.median(widths) or not is_recurring.any():  # A title, or a header.
                return None
            raise _create_no_header_error(source)
    return RaggedLayout.NO_HEADER


def _create_no_header_error(source: TableSource) -> BasketryError:
    return BasketryError(
        f"{source.name} seems to have no header, and not all of its cells are products. "
        "Add a first row with the column names."
    )
