import math

import numpy as np
import pytest

from basketry.jobs.backtest.intervals import estimate_difference, estimate_mean, estimate_ratio


def to_periods(*periods):
    return [np.array(values, float) for values in periods]


def test_mean_weights_periods_equally():
    # Means 1/2 and 1/4, whose variances are 1/4 and 1/16.
    margin = 1.96 * math.sqrt(1 / 4 + 1 / 16) / 2
    estimate = estimate_mean(to_periods([1, 0], [1, 0, 0, 0], []))
    assert estimate == pytest.approx((0.375, 0.375 - margin, 0.375 + margin, 6))


def test_single_sample_has_no_interval():
    assert estimate_mean(to_periods([1])) == (1, None, None, 1)


def test_difference_is_paired():
    # The differences 1, 0, 0, 0 have a standard error of 1/4.
    estimate = estimate_difference(to_periods([1, 1, 1, 0]), to_periods([0, 1, 1, 0]))
    assert estimate == pytest.approx((0.25, 0.25 - 0.49, 0.25 + 0.49, 4))


def test_ratio_is_paired():
    # The residuals 1, -1/2, -1/2, 0 have a variance of 1/2, and the numerator is 3/4.
    factor = math.exp(1.96 * math.sqrt(0.5 / 4) / 0.75)
    estimate = estimate_ratio(to_periods([1, 1, 1, 0]), to_periods([0, 1, 1, 0]))
    assert estimate == pytest.approx((1.5, 1.5 / factor, 1.5 * factor, 4))


def test_ratio_to_zero_is_undefined():
    assert estimate_ratio(to_periods([1, 0]), to_periods([0, 0])) is None


def test_ratio_interval_covers_the_true_ratio_in_95_percent_of_samples():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(1000):
        draws = rng.random((4, 500))
        estimate = estimate_ratio(to_periods(*draws < 0.24), to_periods(*draws < 0.2))
        covered_count += estimate.lower <= 1.2 <= estimate.upper
    assert 930 <= covered_count <= 970
