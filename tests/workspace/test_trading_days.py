from datetime import date

import pytest

from basketry.workspace.metadata import UNDATED, IngestMetadata
from basketry.workspace.trading_days import find_last_full_day


@pytest.mark.parametrize(
    ("line_counts", "expected_day"),
    [([3], 1), ([100, 100, 3], 2), ([100, 100, 40], 3), ([100, 100, 900, 90], 4)],
)
def test_last_day_is_partial_only_far_below_the_median(line_counts, expected_day):
    lines_per_day = {f"2024-03-0{day}": count for day, count in enumerate(line_counts, 1)}
    metadata = IngestMetadata(lines_per_day=lines_per_day)
    assert find_last_full_day(metadata) == date(2024, 3, expected_day)


def test_undated_data_has_no_full_day():
    assert find_last_full_day(IngestMetadata(lines_per_day={UNDATED: 4})) is None
