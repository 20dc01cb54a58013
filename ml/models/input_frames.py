"""Converts the pandas frames that callers pass to an MLflow model into Arrow input tables."""

import re
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa

from .ids import format_numeric_levels, parse_id_values, parse_weekdays
from .vocabulary import parse_numbers

ID_COLUMNS = ("product", "store_id")
ID_LIST_TYPE = pa.list_(pa.string())
TIMESTAMP_TYPE = pa.timestamp("us")


def convert_basket_frame(frame: pd.DataFrame, timezone: str | None) -> pa.Table:
    """Returns the input table of a completion model or classifier for `frame`.

    Timestamps with a UTC offset are converted to local time in `timezone`. Ids and covariates
    are normalized as in ingestion. Raises ValueError for a value that is ambiguous.
    """
    columns = {}
    for name, values in frame.items():
        if name == "products":
            columns[name] = pa.array(
                _parse_id_lists(list(map(_parse_basket, values))), ID_LIST_TYPE
            )
        elif name == "history":
            # None means that the history is unknown, and [] that there are no earlier purchases.
            histories = [None if _is_missing(value) else _parse_basket(value) for value in values]
            columns[name] = pa.array(_parse_id_lists(histories), ID_LIST_TYPE)
        elif name == "trips":
            trips = [_parse_trip_timestamps(value, timezone) for value in values]
            columns[name] = pa.array(trips, pa.list_(TIMESTAMP_TYPE))
        elif name in ("timestamp", "as_of"):
            timestamps = [_parse_local_time(value, timezone) for value in values]
            columns[name] = pa.array(timestamps, TIMESTAMP_TYPE)
        else:
            columns[name] = _parse_levels(name, values)
    return pa.table(columns)


def convert_history_frame(frame: pd.DataFrame, timezone: str | None) -> pa.Table:
    """Returns the next-basket input table (`baskets`, `days`, `as_of`, `store_id`) for `frame`.

    `timestamps` and `as_of` become days since 1970, in local time in `timezone`. Raises ValueError
    for a value that is ambiguous.
    """

    def parse_day(value: Any) -> int | None:
        timestamp = _parse_local_time(value, timezone)
        return None if timestamp is None else (timestamp.date() - date(1970, 1, 1)).days

    def parse_trip_days(value: Any, trip_count: int) -> list[int] | None:
        timestamps = _parse_list(value, "timestamps must be a list of timestamps")
        days = [parse_day(timestamp) for timestamp in timestamps]
        valid_days = [day for day in days if day is not None]
        is_complete = len(days) == len(valid_days) == trip_count
        if days and (not is_complete or valid_days != sorted(valid_days)):
            raise ValueError("timestamps must have one timestamp for each basket, oldest first.")
        return valid_days or None

    def parse_baskets(value: Any) -> list[list[str | None] | None]:
        trips = _parse_list(value, "baskets must be a list of lists of ids")
        return _parse_id_lists(list(map(_parse_basket, trips)))

    baskets = [parse_baskets(value) for value in frame["baskets"]]
    nulls = [None] * len(frame)
    trip_days = map(parse_trip_days, frame.get("timestamps", nulls), map(len, baskets))
    store_ids = _parse_scalars(frame.get("store_id", nulls))
    return pa.table(
        {
            "baskets": pa.array(baskets, pa.list_(ID_LIST_TYPE)),
            "days": pa.array(list(trip_days), pa.list_(pa.int32())),
            "as_of": pa.array(list(map(parse_day, frame.get("as_of", nulls))), pa.int32()),
            "store_id": pa.array(store_ids, pa.string()),
        }
    )


def _parse_scalars(values: Iterable[Any]) -> list[str | None]:
    """Normalizes `values` as ingestion does. Missing values of any pandas type become None."""
    return parse_id_values(
        value if isinstance(value, str) or not pd.isna(value) else None for value in values
    )


def _parse_levels(name: str, values: Iterable[Any]) -> pa.Array:
    """Normalizes the values of the covariate `name` as ingestion does."""
    texts = _parse_scalars(values)
    levels = pa.array(texts, pa.string())
    if name in ID_COLUMNS or all(text is None or text.isdigit() for text in texts):
        return levels
    levels = parse_weekdays(levels) if name == "weekday" else levels
    return format_numeric_levels(levels, parse_numbers(levels))


def _parse_id_lists(id_lists: Sequence[list[Any] | None]) -> list[list[str | None] | None]:
    """Normalizes all ids in one call, since each call of Arrow has a fixed cost."""
    ids = iter(_parse_scalars(value for id_list in id_lists for value in id_list or ()))
    return [None if id_list is None else list(islice(ids, len(id_list))) for id_list in id_lists]


def _parse_list(value: Any, requirement: str) -> list[Any]:
    if pd.api.types.is_list_like(value):
        return list(value)
    if pd.isna(value):
        return []
    raise ValueError(f"Each row of {requirement}, not {value!r}.")


def _is_missing(value: Any) -> bool:
    return not pd.api.types.is_list_like(value) and pd.isna(value)


def _parse_trip_timestamps(value: Any, timezone: str | None) -> list[datetime | None] | None:
    if _is_missing(value):
        return None
    timestamps = _parse_list(value, "trips must be a list of timestamps")
    return [_parse_local_time(timestamp, timezone) for timestamp in timestamps]


def _parse_basket(basket: Any) -> list[Any]:
    return _parse_list(basket, "products or history, and each basket, must be a list of ids")


def _parse_local_time(value: Any, timezone: str | None) -> datetime | None:
    if pd.isna(value) or value == "":
        return None
    if pd.api.types.is_number(value) or not re.match(r"\d{4}", str(value)):
        raise ValueError(f'The timestamp "{value}" is not in ISO format, such as 2024-03-31 17:45.')
    timestamp = pd.Timestamp(value)
    if timezone and timestamp.tzinfo:
        timestamp = timestamp.tz_convert(timezone)
    local_time: datetime = timestamp.tz_localize(None).floor("s").to_pydatetime()
    return local_time
