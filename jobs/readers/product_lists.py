"""Recognizes and splits cells that hold a list of products."""

import json
import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from basketry.errors import BasketryError
from basketry.ml.models.ids import map_distinct_values, parse_ids, parse_text

LIST_SEPARATORS = ("|", ";", ",", "\n", " + ")
MIN_LIST_COUNT = 3
MIN_LIST_SHARE = 0.25
"""The share of a column's distinct values that must be lists."""

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_BRACKETED = r"""^(?:\[[^\[\]]*\]|\{[^{}]*\}|\[\s*["'].*["']\s*\]|\(\s*["'].*["'],?\s*\))$"""
"""A list as JSON, Python or PostgreSQL writes it. `[A1] Oats [500 g]` is not one."""
_ELEMENT = re.compile(rf"\s*(?:({_QUOTED})\s*|([^,]*))(?:,|$)")


def is_list_type(data_type: pa.DataType) -> bool:
    """Returns whether a column of this type holds lists, as Parquet can."""
    return isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def split_lists(cells: pa.Array, separator: str) -> pa.Array:
    """Returns a list of strings for each cell, or null for a blank one."""
    list_type = pa.list_(pa.string())
    if is_list_type(cells.type):
        return cells.cast(list_type)

    def split_distinct(texts: pa.Array) -> pa.Array:
        is_bracketed = pc.match_substring_regex(texts, _BRACKETED).fill_null(False)
        bracketed_texts = pc.if_else(is_bracketed, texts, None).to_pylist()
        bracketed = [text and _split_bracketed(text, separator) for text in bracketed_texts]
        return pc.coalesce(pa.array(bracketed, list_type), pc.split_pattern(texts, separator))

    return map_distinct_values(split_distinct, parse_text(cells))


def find_list_separator(values: Collection[str]) -> str | None:
    """Returns the separator if the distinct `values` of a product column are lists, or None.

    Names such as `Shirt, red, XL` have separators too, but their later parts never come first.
    """
    min_count = max(MIN_LIST_COUNT, MIN_LIST_SHARE * len(values))
    bracketed = [value for value in values if re.match(_BRACKETED, value) and "," in value]
    if len(bracketed) >= min_count:
        return ","
    for separator in LIST_SEPARATORS:
        lists = [[part.strip() for part in value.split(separator)] for value in values]
        first_parts = {parts[0] for parts in lists}
        candidates = [parts for parts in lists if len(parts) > 1]
        # Short numbers recur by chance, as the two halves of `1,5` do.
        list_count = sum(
            any(part in first_parts and part != parts[0] and len(part) > 1 for part in parts[1:])
            for parts in candidates
        )
        if len(candidates) >= min_count and 2 * list_count >= len(candidates):
            return separator
    return None


def _split_bracketed(text: str, separator: str) -> list[str]:
    contents = text[1:-1].strip()
    if separator != "," and separator in contents and contents[0] not in "\"'":
        return contents.split(separator)
    return [
        _unquote(match[1]) if match[1] else match[2]
        for match in _ELEMENT.finditer(contents)
        if match[0]
    ]


def _unquote(text: str) -> str:
    try:
        return str(json.loads(text)).encode(errors="replace").decode()
    except ValueError:
        return re.sub(r"\\(.)", r"\1", text[1:-1])


def extract_product_ids(texts: pa.Array, pattern: str) -> pa.Array:
    """Returns the first group of the RE2 `pattern` in each text, or the text if it has no match."""
    try:
        return parse_ids(pc.replace_substring_regex(texts, f"(?s)^.*?(?:{pattern}).*$", r"\1"))
    except pa.ArrowInvalid as error:
        raise BasketryError(
            f"transactions.product_pattern must be a regular expression with a group: {error}"
        ) from None
