"""Parses cells into numbers, under both decimal marks. Each distinct value is parsed once."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntFlag

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.ml.models.ids import encode_distinct_values, normalize_text

TEXT_NUMBER_MARKER = "\ufeff"
"""Precedes a number that a typed format stores as text. `normalize_text` removes it."""
TEXT_NUMBER_PATTERN = re.compile(r"[\s($€£+\u2212-]{0,4}\d+\.(\d+|\d{3}(\.\d{3})+)[\s)$€£-]{0,4}")
MAX_NUMBER_LENGTH = 400


class ConventionEvidence(IntFlag):
    """What a value shows about a file's date order or decimal mark. The numbers are stored."""

    PRIMARY = 1
    """Valid only month-first, or only with a decimal point."""
    ALTERNATE = 2
    """Valid only day-first, or only with a decimal comma."""
    AMBIGUOUS = 4
    """Valid under both conventions, with different results."""


@dataclass(frozen=True)
class ParseCandidates:
    """A column parsed under two conventions, with null where a convention does not apply."""

    primary: pa.Array
    """Month-first, or with a decimal point."""
    alternate: pa.Array
    """Day-first, or with a decimal comma."""

    def compute_evidence(self) -> npt.NDArray[np.int32]:
        """Returns the `ConventionEvidence` of each row, or 0 for a row that shows nothing."""
        has_primary = to_numpy_mask(self.primary.is_valid())
        has_alternate = to_numpy_mask(self.alternate.is_valid())
        is_ambiguous = to_numpy_mask(pc.not_equal(self.primary, self.alternate))
        evidence = (
            (has_primary & ~has_alternate) * ConventionEvidence.PRIMARY.value
            + (has_alternate & ~has_primary) * ConventionEvidence.ALTERNATE.value
            + is_ambiguous * ConventionEvidence.AMBIGUOUS.value
        )
        return np.asarray(evidence, np.int32)

    def flag_unparsed_rows(self) -> npt.NDArray[np.bool_]:
        """Returns a mask of the rows that are null under both conventions."""
        return to_numpy_mask(self.primary.is_null()) & to_numpy_mask(self.alternate.is_null())

    def select_rows(self, indices: pa.Array) -> ParseCandidates:
        """Returns the rows at `indices`. A null index gives a null row."""
        return ParseCandidates(self.primary.take(indices), self.alternate.take(indices))

    def select_convention(self, use_alternate: bool) -> ParseCandidates:
        """Returns candidates that both equal the selected one, so that no row is ambiguous."""
        selected = self.alternate if use_alternate else self.primary
        return ParseCandidates(selected, selected)


def to_numpy_mask(array: pa.Array) -> npt.NDArray[np.bool_]:
    """Converts a boolean Arrow array to NumPy, with null as False."""
    return np.asarray(array.fill_null(False).to_numpy(zero_copy_only=False), bool)


def parse_distinct_values(
    parse: Callable[[pa.Array], ParseCandidates], cells: pa.Array
) -> ParseCandidates:
    """Applies `parse` to the distinct values of `cells`, and expands the result to every row."""
    encoded = encode_distinct_values(cells)
    return parse(encoded.dictionary).select_rows(encoded.indices)


def find_rounded_id(ids: pa.Array) -> int | None:
    """Returns the index of the first id in scientific notation, like `4.7102E+12`, or None."""
    distinct = pc.unique(ids)
    rounded = distinct.filter(pc.match_substring_regex(distinct, r"^\d([.,]\d+)?[Ee]\+\d\d$"))
    return int(pc.index(ids, rounded[0]).as_py()) if len(rounded) else None


def mark_text_number(text: str) -> str:
    """Marks a text cell such as `1.200`, whose point, unlike a number cell's, may group digits."""
    if "." in text and TEXT_NUMBER_PATTERN.fullmatch(text):
        return TEXT_NUMBER_MARKER + text
    return text


def parse_numbers(cells: pa.Array, is_point_decimal: bool) -> ParseCandidates:
    """Parses the cells as float64, with a decimal point and with a decimal comma.

    `1,234` has two values. So has `1.234`, unless `is_point_decimal`, which the caller sets for
    typed or comma-separated files. It does not apply to a cell that `mark_text_number` marked.
    """

    def parse_distinct(distinct: pa.Array) -> ParseCandidates:
        texts = normalize_text(distinct)
        is_marked = pc.starts_with(distinct.cast(pa.string()), TEXT_NUMBER_MARKER)
        has_decimal_point = pc.and_(pc.invert(is_marked), is_point_decimal)
        texts = pc.if_else(pc.greater(pc.utf8_length(texts), MAX_NUMBER_LENGTH), None, texts)
        if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
            texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "\u2212", "-")
        texts = pc.replace_substring_regex(texts, r"[\s'\x{2019}]", "")
        # Accounting software writes -2 as `(2)` or `2-`.
        texts = pc.replace_substring_regex(texts, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
        with_point = _parse_with_marks(texts, decimal_mark=".", group_mark=",")
        with_comma = _parse_with_marks(texts, decimal_mark=",", group_mark=".")
        is_certain = pc.and_(has_decimal_point, pc.invert(pc.match_substring(texts, ",")))
        return ParseCandidates(with_point, pc.if_else(is_certain, with_point, with_comma))

    return parse_distinct_values(parse_distinct, cells)


def _parse_with_marks(texts: pa.Array, decimal_mark: str, group_mark: str) -> pa.Array:
    """Returns the finite numbers, and null for other text."""
    integer = rf"(\d+|[1-9]\d{{0,2}}([{group_mark}]\d{{3}})+)"
    pattern = rf"^[+-]?({integer}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)([eE][+-]?\d{{1,3}})?$"
    texts = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
    texts = pc.replace_substring(pc.replace_substring(texts, group_mark, ""), decimal_mark, ".")
    numbers = pc.utf8_ltrim(texts, "+").cast(pa.float64())
    return pc.if_else(pc.is_finite(numbers), numbers, None)
