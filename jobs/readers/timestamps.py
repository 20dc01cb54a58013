"""Parses cells into the till's local time, both month-first and day-first."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import DatedFileSettings
from basketry.jobs.readers.dates import (
    check_year_position,
    parse_date,
    parse_with_format,
    to_local_time,
)
from basketry.jobs.readers.values import ParseCandidates, parse_distinct_values
from basketry.ml.models.ids import map_distinct_values, parse_ids

LOCAL_TIMESTAMP_TYPE = pa.timestamp("us")
MAX_TIMESTAMP_LENGTH = 100

ISO_PATTERN = r"^[12]\d{3}-\d\d-\d\d[T ]\d\d:\d\d(:[0-5]\d(\.\d{1,6})?)?$"
TIMESTAMP_PATTERN = (
    r"(?i)^(?P<date>.*?)(?:(?:T|[ ,]+|[ ,]+at )"
    r"(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?:(?P<meridiem>[ap])\.? ?m\.?)?"
    r" ?(?P<zone>[a-z]{0,5}) ?"
    r"(?:(?P<offset_sign>[+-])(?P<offset_hours>\d\d?):?(?P<offset_minutes>\d\d)?)?)?$"
)
TIME_REWRITES = [
    (r"\x{202f}", " "),
    (r"(:\d\d.*?) ?(\([\pL ]+\)|\[[\w/]+\])$", r"\1"),  # 09:00 GMT+0100 (CET)
    (r"(\d\d?) ?[時时시] ?(\d\d) ?[分분] ?(\d\d) ?[秒초]", r" \1:\2:\3"),
    (r"(\d\d?) ?[時时시] ?(\d\d) ?[分분]", r" \1:\2"),
    (r"([日)])(\d\d?:)", r"\1 \2"),
    (r"(?:上午|午前|오전) *([\d:]+)$", r" \1 am"),
    (r"(?:下午|午後|오후) *([\d:]+)$", r" \1 pm"),
    (r"(?i)(\d) ?(?:π\.?μ\.?|ÖÖ)$", r"\1 am"),
    (r"(?i)(\d) ?(?:μ\.?μ\.?|ÖS)$", r"\1 pm"),
    (r"(?i)(\d{4}|[a-z]\d\d):(\d\d:\d\d:\d\d)", r"\1 \2"),  # 14MAR2026:09:00:00
    (r"^(\d{4}-\d\d-\d\d)[-_](\d\d)[.:-](\d\d)[.:-](\d\d)", r"\1 \2:\3:\4"),
    (r"(\d[-/. ]+\d{2,4},? (?:\pL+\.? )?\d\d?)\.(\d\d)\.(\d\d)\b", r"\1:\2:\3"),  # 09.00.00
    (r"(\d[-/. ]+\d{2,4},? (?:\pL+\.? )?\d\d?)\.(\d\d)$", r"\1:\2"),
    (r"(?i)(\pL[- ]\d{2,4} \d\d?)\.(\d\d)\.(\d\d)\b", r"\1:\2:\3"),  # 14-MAR-26 09.00.00
    (r"( \d\d?)h(\d\d)$", r"\1:\2"),
    (r"(?i)( \d\d?) ?([ap]m)$", r"\1:00 \2"),
    (r"( \d\d?:\d\d:\d\d)[,:](\d+)", r"\1.\2"),
    (r"^(\pL.* \d\d?) (\d\d?:\d\d:\d\d(?: \S+)?) (\d{4})$", r"\1 \3 \2"),  # Mar 14 09:00:00 2026
    (r"(?i)^(\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?),? (.*\d.*)$", r"\2 \1"),  # 09:00 14/03/2026
]
"""Patterns and replacements that convert other spellings of a time to `TIMESTAMP_PATTERN`."""
ANY_REWRITE_PATTERN = "|".join(f"(?:{pattern})" for pattern, _ in TIME_REWRITES)


def parse_timestamps(columns: Sequence[pa.Array], settings: DatedFileSettings) -> ParseCandidates:
    """Returns month-first and day-first local times, without a time zone.

    `columns` is one column with date and time, or a date column and a time column. Both
    candidates are equal if the column is typed or `settings` fixes the format or the date order.
    """
    cells = columns[0]
    if len(columns) == 2:
        # Spreadsheets append midnight to a date, and prepend a date to a time.
        midnight_pattern = r"[T ](0?0:00(:00(\.0+)?)?Z?|12:00(:00)? AM)$"
        dates = pc.replace_substring_regex(parse_ids(cells), midnight_pattern, "")
        times = pc.replace_substring_regex(parse_ids(columns[1]), r"^\d{4}-\d\d-\d\d[T ]", "")
        if not settings.timestamp_format:
            times = map_distinct_values(_format_numeric_times, times)
        cells = pc.if_else(times.is_valid(), pc.binary_join_element_wise(dates, times, " "), dates)
    elif pa.types.is_temporal(cells.type) and not pa.types.is_time(cells.type):
        if getattr(cells.type, "tz", None):
            zoned_type = pa.timestamp(cells.type.unit, settings.timezone or cells.type.tz)
            cells = pc.local_timestamp(cells.cast(zoned_type))
        local_times = cells.cast(LOCAL_TIMESTAMP_TYPE, safe=False)
        return ParseCandidates(local_times, local_times)

    parse_texts = _parse_configured_format if settings.timestamp_format else _parse_any_format
    candidates: ParseCandidates = parse_distinct_values(
        lambda distinct: parse_texts(parse_ids(distinct), settings), cells
    )
    if settings.date_order in ("month-first", "day-first"):
        return candidates.select_convention(use_alternate=settings.date_order == "day-first")
    return candidates


def _format_numeric_times(times: pa.Array) -> pa.Array:
    """Converts a column of `930`, `093000` or fractions of a day to `09:30:00`."""

    def matches_all(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(times, pattern)).as_py())

    if matches_all(r"^\d{1,6}$"):
        # An integer column has no leading zeros, so the longest value shows the format.
        width = (pc.max(pc.utf8_length(times)).as_py() + 1) // 2 * 2
        digits = pc.utf8_rpad(pc.utf8_lpad(times, width, "0"), 6, "0")
        return pc.replace_substring_regex(digits, r"(..)(..)(..)", r"\1:\2:\3")
    if matches_all(r"^0([.,]\d+)?$"):
        fractions = pc.replace_substring(times, ",", ".").cast(pa.float64())
        seconds = pc.min_element_wise(
            pc.round(pc.multiply(fractions, 86_400)), 86_399, skip_nulls=False
        )
        return seconds.cast(pa.int32()).cast(pa.time32("s")).cast(pa.string())
    return pc.replace_substring_regex(times, r"^(\d\d?)\.(\d\d)$", r"\1:\2")


def _parse_configured_format(texts: pa.Array, settings: DatedFileSettings) -> ParseCandidates:
    def parse_timestamp(text: str | None) -> datetime | None:
        timestamp = parse_with_format(text or "", settings.timestamp_format or "")
        return timestamp and to_local_time(timestamp, settings.timezone)

    local_times = pa.array(map(parse_timestamp, texts.to_pylist()), LOCAL_TIMESTAMP_TYPE)
    return ParseCandidates(local_times, local_times)


def _parse_any_format(texts: pa.Array, settings: DatedFileSettings) -> ParseCandidates:
    if pc.all(pc.match_substring_regex(texts, ISO_PATTERN)).as_py():
        with suppress(pa.ArrowInvalid):  # One impossible date fails the whole cast.
            local_times = texts.cast(LOCAL_TIMESTAMP_TYPE)
            return ParseCandidates(local_times, local_times)
    texts = pc.if_else(pc.greater(pc.utf8_length(texts), MAX_TIMESTAMP_LENGTH), None, texts)
    if pc.any(pc.match_substring_regex(texts, ANY_REWRITE_PATTERN)).as_py():
        for pattern, replacement in TIME_REWRITES:
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return _parse_with_pattern(texts, settings)


def _parse_with_pattern(texts: pa.Array, settings: DatedFileSettings) -> ParseCandidates:
    """The few distinct dates are parsed in Python, and the many times of day in Arrow."""
    groups = pc.extract_regex(texts, TIMESTAMP_PATTERN)

    def get_text(group_name: str) -> pa.Array:
        return pc.utf8_lower(pc.struct_field(groups, group_name)).fill_null("")

    def get_number(group_name: str) -> npt.NDArray[np.float64]:
        digits = pc.utf8_lpad(pc.struct_field(groups, group_name).fill_null(""), 1, "0")
        return np.asarray(digits.cast(pa.float64()))

    def parse_dates(date_texts: pa.Array) -> ParseCandidates:
        distinct_texts = date_texts.to_pylist()
        if not settings.date_order:
            check_year_position(distinct_texts)
        is_year_first = settings.date_order == "year-first"
        pairs = [parse_date(text, settings.timezone, is_year_first) for text in distinct_texts]
        return ParseCandidates(
            pa.array([month_first for month_first, _ in pairs], LOCAL_TIMESTAMP_TYPE),
            pa.array([day_first for _, day_first in pairs], LOCAL_TIMESTAMP_TYPE),
        )

    meridiem, hour = get_text("meridiem").to_numpy(zero_copy_only=False), get_number("hour")
    hour = hour + 12 * ((meridiem == "p") & (hour < 12)) - 12 * ((meridiem == "a") & (hour == 12))
    seconds_of_day = 3600 * hour + 60 * get_number("minute") + get_number("second")
    is_negative_offset = get_text("offset_sign").to_numpy(zero_copy_only=False) == "-"
    offset_seconds = 3600 * get_number("offset_hours") + 60 * get_number("offset_minutes")
    offset_seconds = offset_seconds * (1 - 2 * is_negative_offset)
    has_offset = pc.or_(
        pc.not_equal(get_text("offset_sign"), ""),
        pc.is_in(get_text("zone"), pa.array(["z", "utc", "gmt"])),
    )

    def add_seconds(dates: pa.Array, seconds: pa.Array) -> pa.Array:
        return pc.add(dates, pa.array((seconds * 1e6).round().astype("timedelta64[us]")))

    def add_time_of_day(dates: pa.Array) -> pa.Array:
        literal_times = add_seconds(dates, seconds_of_day)
        if not settings.timezone:
            return literal_times
        utc_times = add_seconds(dates, seconds_of_day - offset_seconds)
        local_times = pc.local_timestamp(utc_times.cast(pa.timestamp("us", settings.timezone)))
        return pc.if_else(has_offset, local_times, literal_times)

    dates = parse_distinct_values(parse_dates, get_text("date"))
    return ParseCandidates(add_time_of_day(dates.primary), add_time_of_day(dates.alternate))
