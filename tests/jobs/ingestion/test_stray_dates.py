from datetime import date, timedelta

import pytest

from basketry.jobs.ingestion.stray_dates import find_stray_dates

FIRST_DAY = date(2024, 3, 1)
MONTH = dict.fromkeys(range(30), 100)


@pytest.mark.parametrize(
    ("line_counts", "expected_offsets"),
    [
        pytest.param(MONTH | {394: 1}, {394}, id="next year"),
        pytest.param(MONTH | {-365: 2, 59: 1, 394: 40}, {-365, 59, 394}, id="several"),
        pytest.param(MONTH | {36: 3}, {36}, id="next week"),
        pytest.param({0: 60, 365: 1}, {365}, id="after one day"),
        pytest.param(dict.fromkeys(range(30), 2) | {394: 2}, {394}, id="small shop"),
        pytest.param(MONTH | {30: 1}, set(), id="sale after midnight"),
        pytest.param(MONTH | {42: 60}, set(), id="reopening after a holiday"),
        pytest.param(MONTH | {200: 50, 201: 90}, set(), id="new season"),
        pytest.param(MONTH | {100: 1} | {200: 300}, set(), id="sale during a closure"),
        pytest.param(dict.fromkeys(range(0, 200, 7), 100) | {203: 2}, set(), id="weekly market"),
        pytest.param({0: 2, 19: 1}, set(), id="too few lines to tell"),
        pytest.param({}, set(), id="no dates"),
    ],
)
def test_only_sparse_dates_beyond_a_gap_are_stray(line_counts, expected_offsets):
    counts = {FIRST_DAY + timedelta(offset): count for offset, count in line_counts.items()}
    assert {(day - FIRST_DAY).days for day in find_stray_dates(counts)} == expected_offsets


def test_stray_line_becomes_a_purchase_once_sales_surround_it(memory_project):
    memory_project.write_sales("a.csv", *(f"a{index} tea" for index in range(40)), "early jam 1 20")
    memory_project.ingest_exports()
    assert memory_project.get_metadata().trading_days == [FIRST_DAY]
    assert memory_project.read_rows("rejected", "basket_id", "reason") == [("early", "stray date")]

    memory_project.write_sales("b.csv", *(f"b{index} tea 1 21" for index in range(40)))
    memory_project.ingest_exports()
    assert "early jam" in memory_project.list_purchases()
    assert memory_project.get_metadata().purchase_count == 81
