"""Estimates with 95% intervals. Each argument has one array per period, of one value per sample.

Periods have equal weight, and count as independent samples. Empty periods are ignored.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

type Values = npt.NDArray[np.float64]

NORMAL_QUANTILE = 1.96


class Estimate(NamedTuple):
    """The bounds are None if a period has only one sample."""

    value: float
    lower: float | None
    upper: float | None
    sample_count: int


def estimate_mean(periods: Sequence[Values]) -> Estimate | None:
    """Returns the mean of the periods' means, or None without samples."""
    if not (periods := [values for values in periods if len(values)]):
        return None
    mean = sum(float(values.mean()) for values in periods) / len(periods)
    sample_count = sum(map(len, periods))
    if min(map(len, periods)) < 2:
        return Estimate(mean, None, None, sample_count)
    variance = sum(values.var(ddof=1) / len(values) for values in periods)
    margin = NORMAL_QUANTILE * math.sqrt(variance) / len(periods)
    return Estimate(mean, mean - margin, mean + margin, sample_count)


def estimate_difference(first: Sequence[Values], second: Sequence[Values]) -> Estimate | None:
    """Returns the mean of `first` minus that of `second`, with a paired interval."""
    return estimate_mean([left - right for left, right in zip(first, second, strict=True)])


def estimate_ratio(numerators: Sequence[Values], denominators: Sequence[Values]) -> Estimate | None:
    """Returns the ratio of two paired means, or None if the denominator is 0.

    The interval is the delta method's, on the logarithm of the ratio.
    """
    numerator, denominator = estimate_mean(numerators), estimate_mean(denominators)
    if not (numerator and denominator and denominator.value):
        return None
    ratio = numerator.value / denominator.value
    residual = estimate_difference(numerators, [ratio * values for values in denominators])
    if not (ratio and residual and residual.upper is not None):
        return Estimate(ratio, None, None, numerator.sample_count)
    factor = math.exp((residual.upper - residual.value) / numerator.value)
    return Estimate(ratio, ratio / factor, ratio * factor, numerator.sample_count)
