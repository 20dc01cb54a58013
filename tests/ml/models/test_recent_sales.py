import math

import pyarrow as pa
import pytest
import torch

from basketry.ml.models.limits import LATEST_DAY
from basketry.ml.models.recent_sales import (
    DAILY_SALES_SCHEMA,
    LOG_AGE,
    LOG_IDLE_DAYS,
    SHORT_TERM_LIFT,
    STORED_DAYS,
    RecentSales,
    serialize_daily_sales,
)
from basketry.ml.models.serialization import deserialize_table
from basketry.ml.models.vocabulary import Vocabulary
from tests.support.shards import build_catalogue

VOCABULARY = Vocabulary(build_catalogue(50, 50), [])


def build_daily_sales(*rows):
    """Each row is (day, product id, baskets)."""
    return pa.table(list(zip(*rows, strict=True)), schema=DAILY_SALES_SCHEMA)


def get_features(daily_sales, last_day):
    recent_sales = RecentSales(daily_sales, VOCABULARY)
    return recent_sales.get_features(torch.tensor([last_day]), torch.tensor([[1, 2]]))[0]


def test_lift_compares_the_latest_share_with_the_overall_share():
    features = get_features(build_daily_sales((10, "p1", 15), (10, "p2", 3)), 10)
    # Each product is expected to sell 9 of the 18, and both counts are smoothed by 1.
    assert features[:, SHORT_TERM_LIFT].exp().tolist() == pytest.approx([1.6, 0.4], abs=0.01)


def test_features_ignore_later_days():
    earlier_rows = [(9, "p2", 4), (10, "p1", 5)]
    expected = get_features(build_daily_sales(*earlier_rows), 10)
    assert get_features(build_daily_sales(*earlier_rows, (11, "p2", 99)), 10).equal(expected)
    assert expected[:, LOG_IDLE_DAYS].expm1().round().tolist() == [0, 1]


@pytest.mark.parametrize(("last_day", "expected_age"), [(10, 0), (13, 3), (LATEST_DAY, 0)])
def test_age_counts_the_days_since_the_last_sales(last_day, expected_age):
    features = get_features(build_daily_sales((10, "p1", 5)), last_day)
    assert float(features[0, LOG_AGE]) == pytest.approx(math.log1p(expected_age))


def test_unknown_share_is_observed_and_then_extrapolated():
    recent_sales = RecentSales(build_daily_sales((10, "p1", 9), (10, "launch", 1)), VOCABULARY)
    shares = recent_sales.estimate_unknown_shares(torch.tensor([10, 24]), torch.tensor(0.05))
    assert shares.tolist() == pytest.approx([0.1, 0.2])


def test_stored_sales_give_the_features_of_the_whole_table():
    daily_sales = build_daily_sales(*((day, f"p{day % 2 + 1}", day) for day in range(1, 100)))
    stored = deserialize_table(serialize_daily_sales(daily_sales))
    assert len(stored) == STORED_DAYS
    assert get_features(stored, 95).equal(get_features(daily_sales, 95))
