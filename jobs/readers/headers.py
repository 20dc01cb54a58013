"""Finds the header row, and matches the config's column names against it."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from basketry.errors import BasketryError, suggest_closest_match
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.interfaces import ReadRequest

HEADER_SEARCH_ROWS = 100
"""The number of leading rows that are searched for the header."""
BOOLEAN_WORDS = frozenset({"true", "false", "yes", "no"})


def normalize_column_name(name: str) -> str:
    """Returns a key that is equal for `Stock Code`, `stock_code` and `StockCode`."""
    return re.sub(r"[^\w#%]|_", "", name.casefold()) or name.strip()


def matches_column_pattern(name: str, patterns: Iterable[str]) -> bool:
    """Returns whether the column `name` is one of `patterns`, which are names or globs."""
    return any(
        fnmatchcase(name.strip().casefold(), pattern.casefold())
        if "*" in pattern
        else normalize_column_name(name) == normalize_column_name(pattern)
        for pattern in patterns
    )


def find_header_index(rows: Iterable[Sequence[str] | None], expected_names: Iterable[str]) -> int:
    """Returns the index of the first row with the most of `expected_names`.

    Ties go to the row with the most cells that start with a letter, other than Boolean values.
    """
    expected_keys = {normalize_column_name(name) for name in expected_names}
    best_score, best_index = (0, 0), 0
    for index, row in enumerate(rows):
        keys = {normalize_column_name(cell) for cell in row or ()}
        match_count = len(expected_keys & keys)
        if expected_keys and match_count == len(expected_keys):
            return index
        score = match_count, sum(key[:1].isalpha() for key in keys - BOOLEAN_WORDS)
        if score > best_score:
            best_score, best_index = score, index
    return best_index


def find_column_indices(
    header: Sequence[str], export: Export, request: ReadRequest
) -> dict[str, int]:
    """Maps each requested column, and each extra one, to its index in `header`.

    An exact match takes precedence over a normalized one. Raises `BasketryError` if a column is
    missing or occurs more than once.
    """
    column_indices = {}
    for name, config_key in request.columns.items():
        matches = [index for index, cell in enumerate(header) if cell.strip() == name]
        if not matches:
            key = normalize_column_name(name)
            matches = [
                index for index, cell in enumerate(header) if normalize_column_name(cell) == key
            ]
        if len(matches) > 1:
            raise BasketryError(
                f'{export.name} has several columns "{name}" ({config_key}). Rename one.'
            )
        if not matches:
            raise BasketryError(
                f'{export.name} has no column "{name}" ({config_key} in the config).\n'
                + _describe_header(header, name, request)
            )
        column_indices[name] = matches[0]
    if request.select_extra_columns is None:
        return column_indices
    return {**request.select_extra_columns(header), **column_indices}


def _describe_header(header: Sequence[str], missing_name: str, request: ReadRequest) -> str:
    names = [cell.strip()[:60] for cell in header[:60] if cell.strip()]
    requested_keys = {normalize_column_name(name) for name in request.columns}
    is_unrelated = requested_keys.isdisjoint(map(normalize_column_name, header))
    # A data row is never quoted: it may hold a name or an address, and messages are logged.
    if is_unrelated and any(name[0].isdigit() for name in names):
        return "It seems to have no header."
    return f"Its columns are: {', '.join(names)}.{suggest_closest_match(missing_name, names)}"
