"""In-memory tables, with the types and the statistics of their columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import DatedFileSettings
from basketry.jobs.readers.dates import AmbiguousYearError
from basketry.jobs.readers.lines import strip_currency
from basketry.jobs.readers.schema_inference.names import ColumnName, parse_column_name
from basketry.jobs.readers.timestamps import parse_timestamps
from basketry.jobs.readers.values import ParseCandidates, parse_numbers, to_numpy_mask
from basketry.ml.models.ids import parse_ids

type Codes = npt.NDArray[np.int64]
"""One integer per row. Equal values have equal codes, and a missing value is -1."""
type Mask = npt.NDArray[np.bool_]
type Numbers = npt.NDArray[np.float64]

MIN_TYPED_SHARE = 0.85
"""A column has a type if this share of its filled cells does. Totals and typos are the rest."""
PROBE_VALUE_COUNT = 50
_DATE_SETTINGS = DatedFileSettings(path=["."])
_YEAR_FIRST_SETTINGS = DatedFileSettings(path=["."], date_order="year-first")


@dataclass(frozen=True, eq=False)
class Column:
    """A dictionary-encoded column of normalized text."""

    name: str
    codes: Codes
    values: pa.Array
    """The text of each code. Some may not occur in `codes`."""
    joins: tuple[Join, ...] = ()
    """The joins through which a side table's column was added. Empty for a table's own."""

    @classmethod
    def from_cells(cls, name: str, cells: pa.Array) -> Column:
        """Encodes `cells` of any scalar type, normalized as ingestion normalizes ids."""
        encoded = parse_ids(cells).dictionary_encode()
        return cls(name, encoded.indices.fill_null(-1).to_numpy().astype(int), encoded.dictionary)

    @property
    def parsed_name(self) -> ColumnName:
        """The concepts in `name`."""
        return parse_column_name(self.name)

    @property
    def is_unnamed(self) -> bool:
        """Whether the name says nothing about the role."""
        return self.parsed_name.concepts <= {"id"}

    @cached_property
    def is_filled(self) -> Mask:
        """Whether each row has a value."""
        return self.codes >= 0

    @cached_property
    def fill_rate(self) -> float:
        """The share of rows with a value."""
        return compute_share(self.is_filled)

    @cached_property
    def counts(self) -> Codes:
        """The number of rows with each of `values`."""
        return np.bincount(self.codes[self.is_filled], minlength=len(self.values))

    @cached_property
    def distinct_count(self) -> int:
        """The number of values that occur."""
        return int(np.count_nonzero(self.counts))

    @property
    def uniqueness(self) -> float:
        """The distinct values per filled row, in [0, 1]."""
        return self.distinct_count / max(1, int(self.counts.sum()))

    @cached_property
    def value_counts(self) -> dict[str, int]:
        """The row count of each value that occurs."""
        pairs = zip(self.values.to_pylist(), self.counts.tolist(), strict=True)
        return {value: count for value, count in pairs if count}

    @cached_property
    def numbers(self) -> Numbers | None:
        """Each row's number or NaN, or None if the column is not numeric."""
        if self.measure_match_share(r"^\D{0,5}\d[\d\s.,']*\D{0,5}$") < MIN_TYPED_SHARE:
            return None
        if self.measure_match_share(r"^-?\d{1,18}$") == 1:
            digits = pc.if_else(
                pc.match_substring_regex(self.values, r"^-?\d+$"), self.values, None
            )
            return self._expand_values(digits.cast(pa.float64()))
        candidates = parse_numbers(strip_currency(self.values), is_point_decimal=False)
        numbers = self._expand_values(_select_convention(candidates))
        return numbers if self._is_mostly_parsed(numbers) else None

    @cached_property
    def has_fractions(self) -> bool:
        """Whether the column has numbers with a fractional part, as a measure does."""
        is_decimal = self.measure_match_share(r"\d[.,]\d") > 0.1
        is_id = {"customer", "id"} <= self.parsed_name.concepts  # Web analytics ids have a dot.
        return is_decimal and not is_id and self.numbers is not None

    @cached_property
    def date_candidates(self) -> ParseCandidates | None:
        """`values` as month-first and day-first times, or None if they are not dates."""
        is_named = self.parsed_name.has_concept("date", "time", "created")
        if self.measure_match_share(r"^\d+([.,]\d+)?$") > 0.5:
            # Ids also parse as serial dates and as Unix time.
            if not is_named and (self.parsed_name.concepts or not self._has_long_numbers()):
                return None
        elif self.measure_match_share(r"\d.*\d.*\d") < MIN_TYPED_SHARE:
            return None
        probe = _parse_dates(self.values.filter(self.counts > 0)[:PROBE_VALUE_COUNT])
        if compute_share(probe.flag_unparsed_rows()) > 0.5:
            return None
        return _parse_dates(self.values)

    @cached_property
    def seconds(self) -> Numbers | None:
        """Each row's Unix time or NaN, or None if the column does not have plausible dates."""
        if self.date_candidates is None:
            return None
        seconds = self._expand_values(_select_convention(self.date_candidates).cast(pa.int64()))
        seconds /= 1e6
        years = 1970 + seconds / (365.25 * 86_400)
        is_plausible = (years >= 1970) & (years < date.today().year + 10)
        return seconds if self._is_mostly_parsed(np.where(is_plausible, 0, np.nan)) else None

    @property
    def has_leading_short_year(self) -> bool:
        """Whether the dates, such as `26-11-21`, cannot be parsed without `date_order`."""
        try:
            parse_timestamps([self.values], _DATE_SETTINGS)
        except AmbiguousYearError:
            return True
        return False

    @property
    def has_time_of_day(self) -> bool:
        """Whether the column has dates with varying times of day."""
        if self.seconds is None:
            return False
        times = self.seconds[~np.isnan(self.seconds)] % 86_400
        return bool(times.any()) and (len(times) < 3 or bool(np.ptp(times)))

    @cached_property
    def is_time_of_day(self) -> bool:
        """Whether the values are times without a date, or on a spreadsheet's day zero."""
        pattern = (
            r"(?i)^((1899|1900|1970)-\d\d-\d\d[T ])?\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]\.?m\.?)?$"
        )
        return self.measure_match_share(pattern) >= MIN_TYPED_SHARE

    @property
    def is_temporal(self) -> bool:
        """Whether the values are dates or times."""
        return self.is_time_of_day or self.seconds is not None

    @property
    def can_be_id(self) -> bool:
        """Whether the column has values, which are neither dates, times nor fractions."""
        return bool(self.distinct_count) and not self.is_temporal and not self.has_fractions

    @cached_property
    def is_text(self) -> bool:
        """Whether the values are words, rather than numbers or codes."""
        return self.measure_match_share(r"^\D+$|\pL\pL \S|\S \pL\pL") > 0.6 and not self.is_temporal

    @cached_property
    def is_email(self) -> bool:
        """Whether the values are e-mail addresses."""
        return self.measure_match_share(r"^[^@\s]+@[^@\s]+\.\w+$") >= MIN_TYPED_SHARE

    def score_name(self, role: str) -> float:
        """Returns how well the name fits `role`, from 0 to about 1."""
        return self.parsed_name.score_role(role)

    def flag_matches(self, pattern: str) -> Mask:
        """Returns whether each row's value contains the regular expression `pattern`."""
        is_match = to_numpy_mask(pc.match_substring_regex(self.values, pattern))
        return np.asarray(np.append(is_match, False)[self.codes], np.bool_)

    def flag_values(self, values: Sequence[str]) -> Mask:
        """Returns whether each row has one of `values`, where "" is a missing value."""
        is_listed = to_numpy_mask(pc.is_in(self.values, pa.array(values, pa.string())))
        return np.asarray(np.append(is_listed, "" in values)[self.codes], np.bool_)

    def measure_match_share(self, pattern: str) -> float:
        """Returns the share of the filled rows that contain the regular expression `pattern`."""
        return compute_share(self.flag_matches(pattern)[self.is_filled])

    def select_rows(self, rows: Mask | Codes) -> Column:
        """Returns the rows of a mask, or at indices, where -1 gives a missing value."""
        codes = self.codes[rows] if rows.dtype == bool else np.append(self.codes, -1)[rows]
        selected = replace(self, codes=codes)
        if "date_candidates" in vars(self):  # It depends on `values`, and is slow to compute.
            vars(selected)["date_candidates"] = self.date_candidates
        return selected

    def _expand_values(self, numbers: pa.Array) -> Numbers:
        floats = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return np.asarray(np.append(floats, np.nan)[self.codes], np.float64)

    def _is_mostly_parsed(self, numbers: Numbers) -> bool:
        return compute_share(~np.isnan(numbers[self.is_filled])) >= MIN_TYPED_SHARE

    def _has_long_numbers(self) -> bool:
        """Whether the values are `yyyymmdd`, or Unix times that are too sparse to be a counter."""
        if self.measure_match_share(r"^(19|20)\d\d[01]\d[0-3]\d(\d{6})?$") >= MIN_TYPED_SHARE:
            return True
        if self.measure_match_share(r"^1\d{9}(\d{3})?$") < 1:
            return False
        seconds = [int(value[:10]) for value in self.value_counts]
        return 10 * len(seconds) < max(seconds) - min(seconds) < 5 * 365 * 86_400


@dataclass(frozen=True, eq=False)
class Table:
    """The sampled rows of all files or sheets with one header."""

    name: str
    """For messages, and as evidence: the first file's name, or the sheet's."""
    columns: list[Column]
    header: list[str] = field(default_factory=list)
    """Every column name, including blank and repeated ones, which are not in `columns`."""
    is_complete: bool = True
    """Whether the sample has every row."""
    is_ragged: bool = False
    """Whether each row lists the products of a basket. `columns` is then empty."""

    @classmethod
    def from_arrays(
        cls, name: str, arrays: Mapping[str, pa.Array], is_complete: bool = True
    ) -> Table:
        """Returns a table of equally long `arrays`. Nested ones are left out."""
        columns = [
            Column.from_cells(column_name, cells)
            for column_name, cells in arrays.items()
            if not pa.types.is_nested(cells.type)
        ]
        return cls(name, columns, list(arrays), is_complete)

    @property
    def row_count(self) -> int:
        """The number of sampled rows."""
        return len(self.columns[0].codes) if self.columns else 0

    @property
    def parsed_name(self) -> ColumnName:
        """The concepts in the sheet's name, or in the file's without directory and extension."""
        return parse_column_name(re.sub(r"^.*[/:]|(\.\w{2,7})+$", "", self.name))

    def find_column(self, name: str) -> Column | None:
        """Returns the first column called `name`."""
        return next((column for column in self.columns if column.name == name), None)

    def select_rows(self, rows: Mask) -> Table:
        """Returns the rows where `rows` is true."""
        if rows.all():
            return self
        return replace(self, columns=[column.select_rows(rows) for column in self.columns])


@dataclass(frozen=True, eq=False)
class Join:
    """An inclusion dependency: the values of the column `on` are in `key`, which is unique."""

    on: str
    table: Table
    key: Column


def compute_share(mask: Mask) -> float:
    """Returns the share of true values, or 0 if there are none."""
    return float(mask.mean()) if len(mask) else 0.0


def _select_convention(candidates: ParseCandidates) -> pa.Array:
    """Returns the values under the convention that parses more of them."""
    is_alternate = candidates.alternate.null_count < candidates.primary.null_count
    return candidates.alternate if is_alternate else candidates.primary


def _parse_dates(texts: pa.Array) -> ParseCandidates:
    try:
        return parse_timestamps([texts], _DATE_SETTINGS)
    except AmbiguousYearError:  # See `has_leading_short_year`.
        return parse_timestamps([texts], _YEAR_FIRST_SETTINGS)
