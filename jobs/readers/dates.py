"""Parses the date part of a timestamp, both month-first and day-first."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo

from basketry.jobs.readers.export import CellValueError

SPREADSHEET_EPOCH = datetime(1899, 12, 30)
LANGUAGES = (
    *("en", "de", "de_AT", "fr", "es", "it", "pt", "nl", "pl", "cs", "sv", "da", "nb", "fi"),
    *("hu", "ro", "tr", "el", "ru", "uk", "id"),
)
"""The languages of month and weekday names. No name is two different months among them."""
EXTRA_MONTH_NAMES = {"sept": 9, "mrz": 3, "maerz": 3}
FILLER_WORDS = frozenset(
    {"st", "nd", "rd", "th", "of", "at", "de", "del", "er", "le", "den", "r", "um", "a", "as"}
    | {"las", "alle", "ore", "om", "kl", "klo", "tues", "thur", "thurs"}
)
SHORT_DATE_PATTERN = re.compile(r"(\d\d)([-/. ])(\d\d?)\2(\d\d)")

type DatePair = tuple[datetime | None, datetime | None]
"""The month-first and the day-first value, which are equal if the order is known."""


class AmbiguousYearError(CellValueError):
    """Dates may begin with a two-digit year, and `date_order` is not set."""


@lru_cache(maxsize=65_536)
def parse_date(text: str, timezone: str | None, is_year_first: bool) -> DatePair:
    """Parses lowercase `text`. `is_year_first` applies to dates without a four-digit year."""
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # A spreadsheet's serial date, in days.
        seconds = round(float(text.replace(",", ".")) * 86_400)
        timestamp: datetime | None = SPREADSHEET_EPOCH + timedelta(seconds=seconds)
    elif re.fullmatch(r"1\d{9}(\d{3}){0,3}(\.\d+)?", text):  # Unix time, from s to ns.
        timestamp = to_local_time(datetime.fromtimestamp(int(text[:10]), UTC), timezone)
    elif is_year_first and re.fullmatch(r"\d{6}", text):
        timestamp = parse_with_format(text, "%y%m%d")
    elif match := re.fullmatch(r"(\d{8})(?:[t _-]?(\d{4}|\d{6})(z?))?", text):
        timestamp = parse_with_format(match[1] + (match[2] or "").ljust(6, "0"), "%Y%m%d%H%M%S")
        if timestamp and match[3]:
            timestamp = to_local_time(timestamp.replace(tzinfo=UTC), timezone)
    else:
        return _parse_separated_date(text, is_year_first or bool(re.search("[年년]", text)))
    return timestamp, timestamp


def _parse_separated_date(text: str, is_year_first: bool) -> DatePair:
    numbers = re.findall(r"\d+", text)
    month = None
    for word in re.findall(r"[^\W\d_]+", _remove_accents(text)):
        # The last one counts: `mar` before a month name is a weekday.
        month = _load_month_names().get(word, month)
        if word.isascii() and not _is_date_word(word):
            return None, None
    if month and len(numbers) == 2:
        is_year_first = len(numbers[0]) == 4 or (is_year_first and len(numbers[1]) != 4)
        year, day = numbers if is_year_first else reversed(numbers)
        return (date := _build_date(year, str(month), day)), date
    if len(numbers) != 3:
        return None, None
    first, second, third = numbers
    if len(first) == 4 or (is_year_first and len(third) != 4):
        return (date := _build_date(first, second, third)), date
    return _build_date(third, first, second), _build_date(third, second, first)


def _build_date(year: str, month: str, day: str) -> datetime | None:
    return parse_with_format(f"{year} {month} {day}", "%Y %m %d" if len(year) == 4 else "%y %m %d")


def _remove_accents(text: str) -> str:
    characters = unicodedata.normalize("NFKD", text)
    return "".join(character for character in characters if not unicodedata.combining(character))


def _is_date_word(word: str) -> bool:
    return word in FILLER_WORDS or word in _load_month_names() or word in _load_weekday_words()


@cache
def _load_month_names() -> dict[str, int]:
    months_by_name: dict[str, set[int]] = defaultdict(set)
    for month, name in _list_calendar_words("months"):
        months_by_name[name].add(month)
    names = {name: min(months) for name, months in months_by_name.items() if len(months) == 1}
    return names | EXTRA_MONTH_NAMES


@cache
def _load_weekday_words() -> frozenset[str]:
    return frozenset(word for _, word in _list_calendar_words("days"))


def _list_calendar_words(unit: str) -> list[tuple[int, str]]:
    """Returns the number and each lowercase word of CLDR's names for "months" or "days"."""
    from babel import Locale

    return [
        (number, word)
        for language in LANGUAGES
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
        for number, name in getattr(Locale.parse(language), unit)[context][width].items()
        for word in re.findall(r"[^\W\d_]+", _remove_accents(name.lower()))
    ]


def check_year_position(texts: Sequence[str]) -> None:
    """Raises `AmbiguousYearError` if distinct dates such as `26-11-21` may be year-first.

    The order under which they span the shortest period is the plausible one. If both do, as for a
    single date, they are year-last only if that is the more recent order, and have no hyphens.
    """
    short_texts = [
        text
        for text in texts
        if SHORT_DATE_PATTERN.fullmatch(text) and any(parse_date(text, None, False))
    ]
    year_first = [parse_date(text, None, True)[0] for text in short_texts]
    if not short_texts or not all(year_first):
        return
    year_last_orders = zip(*(parse_date(text, None, False) for text in short_texts), strict=True)
    year_last = min(year_last_orders, key=_measure_dates)
    if year_last == tuple(year_first):
        return
    (span, age), (year_last_span, year_last_age) = map(_measure_dates, (year_first, year_last))
    is_tie = span == year_last_span
    if span < year_last_span or (is_tie and (age < year_last_age or "-" in short_texts[0])):
        raise AmbiguousYearError(
            f'dates such as "{short_texts[0]}" may begin or end with the year. Set date_order = '
            '"year-first", "day-first" or "month-first" beside the path in the config.'
        )


def _measure_dates(dates: Sequence[datetime | None]) -> tuple[timedelta, timedelta]:
    """Returns their span and the age of the last. Invalid and future dates give the maximum."""
    valid_dates = [date for date in dates if date]
    if len(valid_dates) < len(dates):
        return timedelta.max, timedelta.max
    age = datetime.now(UTC).replace(tzinfo=None) + timedelta(days=1) - max(valid_dates)
    return max(valid_dates) - min(valid_dates), age if age >= timedelta() else timedelta.max


def parse_with_format(text: str, timestamp_format: str) -> datetime | None:
    """Parses `text` with a `strptime` format, or returns None."""
    try:
        return datetime.strptime(text, timestamp_format)
    except ValueError, re.error:
        return None


def to_local_time(timestamp: datetime, timezone: str | None) -> datetime | None:
    """Converts an aware `timestamp` to `timezone`, if set, and removes its zone."""
    if timezone and timestamp.tzinfo:
        try:
            timestamp = timestamp.astimezone(ZoneInfo(timezone))
        except OverflowError:
            return None
    return timestamp.replace(tzinfo=None)
