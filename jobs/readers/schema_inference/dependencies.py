"""Measures how rows group: functional dependencies, adjacency and line counters."""

import numpy as np

from basketry.jobs.readers.schema_inference.tables import (
    Codes,
    Column,
    Mask,
    Numbers,
    compute_share,
)

MAX_CONFLICT_SHARE = 0.02
"""A dependency holds if at most this share of its groups are outliers."""


def combine_codes(first: Codes, *others: Codes) -> Codes:
    """Returns the codes of a composite key, which is missing where any part is."""
    for other in others:
        is_missing = (first < 0) | (other < 0)
        combined = np.unique(first * (other.max(initial=0) + 1) + other, return_inverse=True)[1]
        first = np.where(is_missing, -1, combined)
    return first


def encode_numbers(numbers: Numbers) -> Codes:
    """Returns the codes of `numbers`, where NaN is missing."""
    return np.where(np.isnan(numbers), -1, np.unique(numbers, return_inverse=True)[1])


def count_groups(key: Codes) -> int:
    """Returns the number of distinct values of `key`."""
    return int(np.count_nonzero(np.bincount(key[key >= 0])))


def measure_group_size(key: Codes) -> float:
    """Returns the mean number of rows per value of `key`."""
    return int((key >= 0).sum()) / max(1, count_groups(key))


def measure_spread_share(key: Codes, numbers: Numbers, tolerance: float = 0) -> float:
    """Returns the share of the groups of `key` whose `numbers` differ by more than `tolerance`."""
    is_known = (key >= 0) & ~np.isnan(numbers)
    lowest = np.full(key.max(initial=0) + 1, np.inf)
    highest = -lowest
    np.minimum.at(lowest, key[is_known], numbers[is_known])
    np.maximum.at(highest, key[is_known], numbers[is_known])
    return compute_share((highest - lowest)[np.isfinite(lowest)] > tolerance)


def measure_conflict_share(key: Codes, column: Column) -> float:
    """Returns the share of the groups of `key` that have several values of `column`."""
    return measure_spread_share(key, np.where(column.is_filled, column.codes, np.nan))


def is_determined_by(column: Column, key: Codes, tolerance: float = MAX_CONFLICT_SHARE) -> bool:
    """Whether the functional dependency of `column` on `key` holds."""
    return measure_conflict_share(key, column) <= tolerance


def are_equivalent(first: Column, second: Column) -> bool:
    """Whether the two columns group the rows in the same way."""
    return is_determined_by(first, second.codes) and is_determined_by(second, first.codes)


def flag_run_starts(key: Codes) -> Mask:
    """Returns whether each row's `key` differs from that of the row above."""
    return np.asarray(np.diff(key, prepend=-2) != 0)


def measure_adjacency(key: Codes) -> float:
    """Returns the share of the repetitions of a `key` value that directly follow that value."""
    key = key[key >= 0]
    repetition_count = len(key) - count_groups(key)
    return int((~flag_run_starts(key)).sum()) / repetition_count if repetition_count else 0.0


def measure_coverage(key: Codes, column: Column) -> float:
    """Returns the share of the groups of `key` in which `column` has a value."""
    return count_groups(key[column.is_filled]) / max(1, count_groups(key))


def fill_down(column: Column, is_start: Mask) -> Column:
    """Returns `column` with each row's value from the nearest start row at or above it."""
    indices = np.maximum.accumulate(np.where(is_start, np.arange(len(is_start)), -1))
    return column.select_rows(np.where(column.is_filled, np.arange(len(is_start)), indices))


def is_line_counter(column: Column) -> bool:
    """Whether the values count up in equal steps and restart, as in 1, 2, 3, 1, 2."""
    if column.numbers is None or column.distinct_count < 2:
        return False
    numbers = column.numbers[~np.isnan(column.numbers)]
    first, steps = numbers.min(), np.diff(numbers)
    if first not in (0, 1, 10, 100, 1000, 10_000) or numbers[0] != first:
        return False
    return compute_share((steps == max(first, 1)) | (numbers[1:] == first)) >= 0.95
