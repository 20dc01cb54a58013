"""Normalizes ids, for ingestion and for every interface that accepts one.

The readers and the config import this module, so it must not import torch.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NULL_MARKERS = ["", "null", "\\n", "n/a", "#n/a", "<na>"]
CASE_SENSITIVE_NULL_MARKERS = ["nan", "NaN", "NaT"]
"""Excludes `NONE`, `NA` and `Nan`, which occur as the names of products and regions."""
WEEKDAY_PREFIXES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]

_PLAIN_ID_PATTERN = re.compile(r"(?!null$|nan$|nat$)[\w-]+(?: [\w-]+)*", re.ASCII | re.IGNORECASE)
"""Matches only strings that `parse_ids` does not change."""


def map_distinct_values(convert: Callable[[pa.Array], pa.Array], cells: pa.Array) -> pa.Array:
    """Applies `convert` to the distinct values of `cells`, and expands the result to every row."""
    encoded = encode_distinct_values(cells)
    return convert(encoded.dictionary).take(encoded.indices)


def encode_distinct_values(cells: pa.Array) -> pa.DictionaryArray:
    """Returns the distinct values of `cells`, with the index of each row's value."""
    if pa.types.is_string_view(cells.type) or pa.types.is_null(cells.type):
        cells = cells.cast(pa.string())
    return cells.dictionary_encode()


def parse_text(cells: pa.Array) -> pa.Array:
    """Returns the cells as trimmed strings in Unicode form NFC, with null for missing values."""
    return map_distinct_values(normalize_text, cells)


def parse_ids(cells: pa.Array) -> pa.Array:
    """Like `parse_text`, but `17850.0` becomes `17850`.

    Many tools convert an integer column with missing values to floats.
    """
    if pa.types.is_integer(cells.type):
        return cells.cast(pa.string())
    # `12.000` may be twelve thousand, so it is not changed.
    integer_pattern = r"^(?:(\d+)[.,](?:00?|0000+)|(\d{4,})[.,]000)$"

    def strip_zero_fractions(distinct: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(normalize_text(distinct), integer_pattern, r"\1\2")

    return map_distinct_values(strip_zero_fractions, cells)


def parse_id_values(values: Iterable[Any]) -> list[str | None]:
    """Applies `parse_ids` to Python or NumPy scalars of mixed types. None is a missing value.

    Plain ids bypass Arrow, whose fixed cost per call is significant in a single request.
    """
    ids: list[Any] = []
    indices_by_type: dict[type, list[int]] = defaultdict(list)
    for index, value in enumerate(values):
        if isinstance(value, float | bool | bytes | np.floating | np.bool_):
            indices_by_type[type(value)].append(index)
        elif value is not None and not _PLAIN_ID_PATTERN.fullmatch(value := str(value)):
            indices_by_type[str].append(index)
        ids.append(value)
    for indices in indices_by_type.values():
        parsed_ids = parse_ids(pa.array([ids[index] for index in indices])).to_pylist()
        for index, parsed_id in zip(indices, parsed_ids, strict=True):
            ids[index] = parsed_id
    return ids


def parse_id(value: Any) -> str | None:
    """Applies `parse_ids` to one scalar. Returns None for a missing value."""
    return parse_id_values([value])[0]


def parse_weekdays(cells: pa.Array) -> pa.Array:
    """Converts English day names to "1" (Monday) through "7". Other values are parsed as ids."""
    texts = parse_ids(cells)
    prefixes = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, 3))
    day_indices = pc.index_in(prefixes, pa.array(WEEKDAY_PREFIXES))
    return pc.coalesce(pc.add(day_indices, 1).cast(pa.string()), texts)


def format_numeric_levels(levels: pa.Array, numbers: pa.Array) -> pa.Array:
    """Makes `1.50` and `1.5` one level of a covariate. `007` keeps its leading zeros.

    `numbers` has the value of each of `levels`, or null for a level that is not a number.
    """
    formatted = pc.coalesce(numbers.cast(pa.string()), levels)
    return pc.if_else(pc.utf8_is_digit(levels), levels, formatted)


def normalize_text(cells: pa.Array) -> pa.Array:
    """Like `parse_text`, for `cells` that are already distinct."""
    if pa.types.is_floating(cells.type):
        # Arrow formats large integral floats with an exponent.
        is_integer = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**53))
        digits = pc.if_else(is_integer, cells, None).cast(pa.int64(), safe=False).cast(pa.string())
        cells = pc.coalesce(digits, cells.cast(pa.string()))
    cells = pc.replace_substring(cells.cast(pa.string()), "\xa0", " ")
    cells = pc.utf8_trim_whitespace(pc.utf8_trim(cells, "\0\ufeff"))
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        composed = [cell and unicodedata.normalize("NFC", cell) for cell in cells.to_pylist()]
        cells = pa.array(composed, pa.string())
    is_missing = pc.or_(
        pc.is_in(pc.utf8_lower(cells), pa.array(NULL_MARKERS)),
        pc.is_in(cells, pa.array(CASE_SENSITIVE_NULL_MARKERS)),
    )
    return pc.if_else(is_missing, None, cells)


def group_by_lowercase(ids: Iterable[str]) -> dict[str, list[str]]:
    """Returns the spellings among `ids` of each lowercase id, in their original order."""
    groups: dict[str, list[str]] = {}
    for spelling in ids:
        groups.setdefault(spelling.lower(), []).append(spelling)
    return groups


class ProductIdResolver:
    """Maps normalized product ids in any letter case to `known_ids`.

    `aliases` maps other spellings to known ids, and takes precedence.
    """

    def __init__(
        self, known_ids: Iterable[str] = (), aliases: Mapping[str, str] | None = None
    ) -> None:
        self._known_ids = dict.fromkeys(known_ids)
        self.aliases = aliases or {}

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        return group_by_lowercase(self._known_ids)

    def find_matches(self, product_id: str) -> list[str]:
        """Returns the alias or exact match of `product_id`, or else its matches in other cases."""
        product_id = self.aliases.get(product_id, product_id)
        if product_id in self._known_ids:
            return [product_id]
        return self._spellings.get(product_id.lower(), [])

    def resolve_id(self, product_id: str) -> str:
        """Returns the only match of `product_id`, or else its alias or `product_id` itself."""
        matches = self.find_matches(product_id)
        return matches[0] if len(matches) == 1 else self.aliases.get(product_id, product_id)

    def resolve_ids(self, ids: pa.Array) -> pa.Array:
        """Applies `resolve_id` to each of `ids`. Nulls are preserved."""

        def resolve_distinct(distinct: pa.Array) -> pa.Array:
            return pa.array(map(self.resolve_id, distinct.to_pylist()), pa.string())

        return map_distinct_values(resolve_distinct, ids)

    def is_incomplete_id(self, text: str) -> bool:
        """Returns whether `text` matches no known id, but is a prefix of one."""
        return not self.find_matches(text) and any(
            product_id.startswith(text) for product_id in self._known_ids
        )

    def list_case_variants(self) -> list[str]:
        """Returns the known ids that differ from another only in letter case, sorted."""
        groups = (group for group in self._spellings.values() if len(group) > 1)
        return sorted(spelling for group in groups for spelling in group)
