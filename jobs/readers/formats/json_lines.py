"""Reads JSON Lines: one object per line, which is a receipt line or an order with its items."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, override

import numpy as np
import pyarrow as pa

from basketry.errors import BasketryError, suggest_closest_match
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.formats.decoding import BLOCK_LENGTH, read_line_blocks
from basketry.jobs.readers.headers import find_column_indices, normalize_column_name
from basketry.jobs.readers.interfaces import ExportReader, FileSplit, ReadRequest, RowBatch
from basketry.jobs.readers.values import mark_text_number

logger = logging.getLogger(__name__)

MAX_COLUMN_NAME_LENGTH = 300
MAX_COLUMN_COUNT = 10_000
MAX_EXPLODED_LENGTH = 16 * BLOCK_LENGTH
"""The limit on the characters of one order, with its own values repeated for every item."""
ITEM_ARRAY_PATTERN = re.compile(r"item|product|article|position|(^|order|sale)_?lines?$", re.I)

type Fields = dict[str, Any]
"""An object's values by dotted path. No value is an object."""


class NumberText(str):
    """A JSON number as it is written, so that a long id keeps its digits."""

    __slots__ = ()


class Record(NamedTuple):
    """One non-blank line."""

    line_number: int
    fields: Fields | None
    """None for a malformed line."""
    arrays: dict[str, list[Fields]]
    """The arrays of objects, by dotted path."""


_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=NumberText, parse_constant=lambda _: None, strict=False
)


class JsonLinesReader(ExportReader):
    """Reads .jsonl and .ndjson files, which may be compressed."""

    @override
    def read_batches(
        self, export: Export, request: ReadRequest, split: FileSplit | None
    ) -> Iterator[RowBatch]:
        """Yields one row per line or, if the lines have an array of items, per item."""
        header, array_path = _find_columns(export, request)
        if header is None:
            return
        paths = _match_columns(header, export, request)
        line_numbers: list[int] = []
        rows: list[list[str | None] | None] = []
        for records in _read_records(export, request):
            batch_length = 0
            for record in records:
                record_rows, length = _explode_record(record, array_path, list(paths.values()))
                rows += record_rows
                line_numbers += [record.line_number] * len(record_rows)
                batch_length += length
                if batch_length > MAX_EXPLODED_LENGTH or record is records[-1]:
                    yield _build_batch(line_numbers, rows, list(paths), header)
                    line_numbers, rows, batch_length = [], [], 0


def _read_records(export: Export, request: ReadRequest) -> Iterator[list[Record]]:
    line_offset = 0
    for lines in read_line_blocks(export, request.settings.encoding):
        yield [
            _parse_record(line_number, text)
            for line_number, line in enumerate(lines, line_offset + 1)
            if (text := line.strip(" \t\r\n\0\x1a\x1e\ufeff"))
        ]
        line_offset += len(lines)


def _parse_record(line_number: int, text: str) -> Record:
    try:
        value = _DECODER.decode(text)
        if "\\ud" in text or "\\uD" in text:  # Arrow cannot store an unpaired surrogate.
            json.dumps(value, ensure_ascii=False).encode()
        if not isinstance(value, dict):
            return Record(line_number, None, {})
        fields = _flatten_object(value, "")
        arrays = {
            path: [_flatten_object(item, f"{path}.") for item in items if item is not None]
            for path, items in fields.items()
            if type(items) is list and any(type(item) is dict for item in items)
        }
    except ValueError, RecursionError:
        return Record(line_number, None, {})
    return Record(line_number, fields, arrays)


def _flatten_object(value: Any, prefix: str) -> Fields:
    if not isinstance(value, dict):
        raise ValueError("An array has both objects and other values.")
    fields: Fields = {}
    for key, child in value.items():
        if len(path := prefix + key) > MAX_COLUMN_NAME_LENGTH:
            raise ValueError("A path is longer than MAX_COLUMN_NAME_LENGTH.")
        if type(child) is dict:
            fields |= _flatten_object(child, f"{path}.")
        else:
            fields[path] = child
    return fields


def _find_columns(export: Export, request: ReadRequest) -> tuple[list[str] | None, str | None]:
    """Returns the column names, or None for an empty file, and the path of the array of items.

    Blocks are read until every requested column has occurred, because any line may omit a key.
    """
    requested_keys = {normalize_column_name(name) for name in request.columns}
    array_by_column: dict[str, str | None] = {}
    item_counts: Counter[str] = Counter()
    needs_all_keys = getattr(request.settings, "layout", None) in ("wide", "one-hot")
    is_empty = True
    for records in _read_records(export, request):
        for record in records:
            is_empty = False
            array_by_column |= dict.fromkeys(record.fields or ())
            for path, items in record.arrays.items():
                item_counts[path] += len(items)
                array_by_column |= {column: path for item in items for column in item}
        if len(array_by_column) > MAX_COLUMN_COUNT:
            raise BasketryError(
                f"{export.name} has over {MAX_COLUMN_COUNT:,} distinct keys. Export an order's "
                "items as an array of objects, not as an object with a key per product."
            )
        keys = set(map(normalize_column_name, array_by_column))
        if keys and requested_keys <= keys and not needs_all_keys:
            break
    if is_empty:
        return None, None
    if not array_by_column:
        raise BasketryError(f"{export.name} is not JSON Lines: no line is a JSON object with keys.")
    array_path = _select_item_array(array_by_column, item_counts, export, request)
    columns = [column for column, path in array_by_column.items() if path in (None, array_path)]
    # An object or array that is null or empty on some line is not a column.
    parents = {column[: dot.start()] for column in columns for dot in re.finditer(r"\.", column)}
    excluded = {*parents, *item_counts} - request.columns.keys()
    header = [column for column in columns if column not in excluded]
    return header, array_path if _needs_items(array_by_column, request) else None


def _list_requested_arrays(
    array_by_column: dict[str, str | None], request: ReadRequest
) -> list[str]:
    array_by_key = {normalize_column_name(name): path for name, path in array_by_column.items()}
    paths = {
        array_by_column.get(name, array_by_key.get(normalize_column_name(name)))
        for name in request.columns
    }
    return sorted(path for path in paths if path is not None)


def _needs_items(array_by_column: dict[str, str | None], request: ReadRequest) -> bool:
    """Whether to explode the array. A request for the order's own columns gets a row per order."""
    return not request.columns or bool(_list_requested_arrays(array_by_column, request))


def _select_item_array(
    array_by_column: dict[str, str | None],
    item_counts: Counter[str],
    export: Export,
    request: ReadRequest,
) -> str | None:
    """Returns the array that has requested columns, or else the one most like a list of items."""
    requested_paths = _list_requested_arrays(array_by_column, request)
    if len(requested_paths) > 1:
        raise BasketryError(
            f'{export.name}: the config names columns of both "{requested_paths[0]}" and '
            f'"{requested_paths[1]}". Map the columns of only one array.'
        )
    return max(
        requested_paths or item_counts,
        key=lambda path: (bool(ITEM_ARRAY_PATTERN.search(path)), item_counts[path]),
        default=None,
    )


def _match_columns(header: list[str], export: Export, request: ReadRequest) -> dict[str, str]:
    """Maps each requested column to its path. An optional column may be absent from a file."""
    keys = set(map(normalize_column_name, header))
    absent_names = [
        name
        for name in request.columns
        if name not in request.required_columns and normalize_column_name(name) not in keys
    ]
    if not request.required_columns:
        absent_names = []
    columns = {name: key for name, key in request.columns.items() if name not in absent_names}
    indices = find_column_indices(header, export, replace(request, columns=columns))
    for name in absent_names:
        logger.warning(
            f'{export.name}: no line has the key "{name}" ({request.columns[name]} in the config), '
            f"so its values are missing.{suggest_closest_match(name, header)}"
        )
    paths = {name: header[index] for name, index in indices.items()}
    return paths | {name: name for name in absent_names}


def _explode_record(
    record: Record, array_path: str | None, paths: list[str]
) -> tuple[list[list[str | None] | None], int]:
    """Returns the cells of each row, or one None if malformed, and their approximate length."""
    if record.fields is None:
        return [None], 0
    try:
        cells = [_format_value(record.fields.get(path)) for path in paths]
        if array_path is None or not (items := record.arrays.get(array_path)):
            return [cells], len(cells)
        length = len(items) * sum(len(cell or " ") for cell in cells)
        if length > MAX_EXPLODED_LENGTH:
            return [None], 0
        pairs = list(zip(paths, cells, strict=True))
        return [
            [_format_value(item[path]) if path in item else cell for path, cell in pairs]
            for item in items
        ], length
    except RecursionError:
        return [None], 0


def _format_value(value: Any) -> str | None:
    if type(value) is str:
        return mark_text_number(value)
    if value is None or type(value) is NumberText:
        return value
    return json.dumps(value, ensure_ascii=False) if value != [] else None


def _build_batch(
    line_numbers: list[int],
    rows: list[list[str | None] | None],
    names: list[str],
    header: list[str],
) -> RowBatch:
    columns = {
        name: pa.array([row[index] if row else None for row in rows], pa.string())
        for index, name in enumerate(names)
    }
    is_malformed = np.array([row is None for row in rows], bool)
    return RowBatch(np.array(line_numbers, np.int64), columns, is_malformed, header=header)
