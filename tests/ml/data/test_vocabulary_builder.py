"""Selection and binning of covariate levels."""

from datetime import datetime

import pyarrow as pa

from basketry.ml.data.vocabulary_builder import build_covariates
from tests.support.shards import write_shard


def test_rare_covariate_level_is_not_stored(tmp_path):
    payments = ["cash"] * 30 + ["voucher"] * 20 + ["card 4929"] * 2
    (payment,) = build_covariates(write_shard(tmp_path / "a", [[1]] * 52, payment=payments), [])
    assert payment.levels == ["cash", "voucher"]


def test_level_of_one_regular_customer_is_not_stored(tmp_path):
    def write_rows(name, rows):
        notes, customer_ids = map(list, zip(*rows, strict=True))
        return write_shard(tmp_path / name, [[1]] * len(rows), note=notes, customer_id=customer_ids)

    shared_rows = [("ann@shop.test", "ann"), ("gift", "ann"), ("gift", "bob"), ("cash", None)] * 25
    training_files = [
        *write_rows("a", [*shared_rows, ("cash", "bob")]),
        *write_rows("b", [("gift", "cy"), *[("ann@shop.test", None)] * 5]),
    ]
    holdout_files = write_rows("c", [("bob@shop.test", "bob")] * 25)
    (note,) = build_covariates(training_files, holdout_files)
    assert note.levels == ["gift", "cash"]


def test_numbers_are_binned_and_last_known_week_covers_the_next(tmp_path):
    timestamps = [datetime(2024, 1, 1 + row % 14) for row in range(160)]
    files = write_shard(
        tmp_path / "a",
        [[1]] * 160,
        price=[str(row / 2) for row in range(160)],
        timestamp=timestamps,
        till=["1"] * 160,
    )
    price, week = build_covariates(files, [])
    assert (len(price.levels), week.levels) == (16, ["2024-01-01", "2024-01-08"])
    inputs = pa.table(
        {
            "price": ["-3", "1000", "?", None],
            "timestamp": [timestamps[0], datetime(2024, 1, 21), None, datetime(2024, 1, 22)],
        }
    )
    assert price.encode_levels(inputs).tolist() == [1, 16, 0, 0]
    assert week.encode_levels(inputs).tolist() == [1, 2, 2, 0]
