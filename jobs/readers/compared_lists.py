"""Reads the file of `basketry backtest --compare`: recommendations from another system."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import DatedFileSettings
from basketry.errors import BasketryError
from basketry.jobs.readers.discovery import find_exports
from basketry.jobs.readers.export import name_file_in_errors
from basketry.jobs.readers.headers import normalize_column_name
from basketry.jobs.readers.interfaces import ReadRequest, RowBatch
from basketry.jobs.readers.lines import parse_id_column
from basketry.jobs.readers.strict_tables import (
    parse_booleans,
    raise_on_invalid_row,
    read_strict_batches,
)
from basketry.jobs.readers.timestamps import parse_timestamps
from basketry.jobs.readers.values import ConventionEvidence, ParseCandidates, parse_numbers
from basketry.ml.models.ids import ProductIdResolver

logger = logging.getLogger(__name__)


class ListKind(StrEnum):
    """The column that identifies each layout, in order of precedence."""

    BY_QUERY = "query_id"
    ITEM_TO_ITEM = "related_id"
    BY_CUSTOMER = "customer_id"


COLUMNS = [*map(str, ListKind), "product_id", "rank", "score", "score_date", "has_lookahead"]
LAYOUT_HELP = (
    "--compare needs the columns product_id, rank or score, and one of customer_id, query_id and "
    "related_id."
)


@dataclass(frozen=True)
class ComparedLists:
    """The contents of a `--compare` file."""

    path: str
    kind: ListKind
    rows: pa.Table
    """The column of `kind`, `product_id`, `rank` or `score`, and by customer any `score_date`."""


def read_compared_lists(path: str, resolver: ProductIdResolver) -> ComparedLists:
    """Reads the file, directory or glob `path`. An invalid line is a `BasketryError`.

    `resolver` converts product ids to their stored spellings.
    """
    location = path if "://" in path else str(Path(path).expanduser().absolute())
    if not (exports := find_exports([location], str(Path.cwd()))):
        raise BasketryError(f"--compare {path}: there is no such file.")
    settings = DatedFileSettings.model_construct(path=[location])
    request = ReadRequest(
        settings,
        {},
        header_hints=COLUMNS,
        select_extra_columns=partial(_select_columns, path),
    )
    tables = [
        _parse_batch(file_name, batch, settings)
        for file_name, batch in read_strict_batches(exports, request)
        if batch.row_count and batch.columns
    ]
    if not tables:
        raise BasketryError(f"{path} has no rows of lists. {LAYOUT_HELP}")
    if any(table.schema != tables[0].schema for table in tables):
        raise BasketryError(f"The files or sheets of {path} have different columns.")
    rows = pa.concat_tables(tables)
    columns = {
        name: _resolve_convention(rows, name) if name in _AMBIGUITY_FIXES else rows[name]
        for name in COLUMNS
        if name in rows.column_names
    }
    for name in columns.keys() & {"product_id", "related_id"}:
        columns[name] = resolver.resolve_ids(columns[name].combine_chunks())
    if "score_date" in columns:
        columns["score_date"] = columns["score_date"].cast(pa.date32(), safe=False)
    rows = pa.table(columns)
    if "has_lookahead" in columns:
        rows = rows.filter(~pc.field("has_lookahead")).drop_columns("has_lookahead")
        if dropped_count := len(columns["has_lookahead"]) - len(rows):
            logger.warning("%s: skipped %d rows whose has_lookahead is true.", path, dropped_count)
    rows = rows.group_by(rows.column_names, use_threads=False).aggregate([])
    _reject_repeated_products(path, rows)
    return ComparedLists(path, next(kind for kind in ListKind if kind in columns), rows)


def _select_columns(path: str, header: Sequence[str]) -> dict[str, int]:
    keys = list(map(normalize_column_name, header))
    present = [name for name in COLUMNS if normalize_column_name(name) in keys]
    if not present:  # A workbook may have a sheet of notes.
        return {}
    kind = next((kind for kind in ListKind if kind in present), None)
    # Scores can be summed over a basket, while ranks have no ties.
    order_names = ("score", "rank") if kind == ListKind.ITEM_TO_ITEM else ("rank", "score")
    order_name = next((name for name in order_names if name in present), None)
    if not (kind and order_name and "product_id" in present):
        raise BasketryError(f"{LAYOUT_HELP} {path} has {', '.join(present)}.")
    names = [str(kind), "product_id", order_name]
    if kind == ListKind.BY_CUSTOMER:
        names += [name for name in ("score_date", "has_lookahead") if name in present]
    for name in names:
        if keys.count(normalize_column_name(name)) > 1:
            raise BasketryError(f'{path} has several columns "{name}". Rename one.')
    return {name: keys.index(normalize_column_name(name)) for name in names}


def _parse_batch(file_name: str, batch: RowBatch, settings: DatedFileSettings) -> pa.Table:
    """A number or a date becomes a struct of its value under both conventions."""
    columns = {"source_file": pa.repeat(file_name, batch.row_count), "line": batch.line_numbers}
    for name, cells in batch.columns.items():
        if name == "has_lookahead":
            columns[name] = parse_booleans(cells).fill_null(False)
            continue
        if name not in _AMBIGUITY_FIXES:
            columns[name] = parse_id_column(batch, name, file_name)
            raise_on_invalid_row(file_name, batch, columns[name].is_null(), f'has no "{name}"')
            continue
        with name_file_in_errors(file_name):
            if name == "score_date":
                parsed = parse_timestamps([cells], settings)
            else:
                parsed = parse_numbers(cells, is_point_decimal=batch.delimiter in (None, ","))
        is_unparsed = pa.array(parsed.flag_unparsed_rows())
        raise_on_invalid_row(file_name, batch, is_unparsed, f'has no readable "{name}"')
        candidates = [parsed.primary, parsed.alternate]
        columns[name] = pa.StructArray.from_arrays(candidates, ["primary", "alternate"])
    return pa.table(columns)


_AMBIGUITY_FIXES = {
    "rank": "Write ranks without separators",
    "score": "Write scores with a decimal point, in a comma-separated file",
    "score_date": "Write dates as YYYY-MM-DD",
}


def _resolve_convention(rows: pa.Table, name: str) -> pa.Array:
    """Returns the column `name` under the date order or decimal mark that its values show."""
    primary, alternate = rows[name].combine_chunks().flatten()
    evidence = ParseCandidates(primary, alternate).compute_evidence()
    conventions = set(evidence.tolist()) & {
        ConventionEvidence.PRIMARY,
        ConventionEvidence.ALTERNATE,
    }
    (ambiguous_indices,) = (evidence == ConventionEvidence.AMBIGUOUS).nonzero()
    if len(ambiguous_indices) and len(conventions) != 1:
        file_name, line = (rows[key][ambiguous_indices[0]] for key in ("source_file", "line"))
        raise BasketryError(
            f'{file_name}, line {line}, has an ambiguous "{name}". {_AMBIGUITY_FIXES[name]}.'
        )
    if conventions == {ConventionEvidence.ALTERNATE}:
        return pc.coalesce(alternate, primary)
    return pc.coalesce(primary, alternate)


def _reject_repeated_products(path: str, rows: pa.Table) -> None:
    key_columns = [name for name in rows.column_names if name not in ("rank", "score")]
    counts = rows.group_by(key_columns, use_threads=False).aggregate([([], "count_all")])
    if repeated_count := len(counts.filter(pc.field("count_all") > 1)):
        # The message has no ids: `forget` cannot erase them from a log.
        raise BasketryError(
            f"{path} has {repeated_count:,} combinations of {', '.join(key_columns)} with several "
            "ranks or scores. Keep the rows of one method, and date a customer's lists with "
            "score_date."
        )
