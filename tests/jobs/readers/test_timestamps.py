from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from basketry.config.sources import DatedFileSettings
from basketry.errors import BasketryError
from basketry.jobs.readers.dates import AmbiguousYearError
from basketry.jobs.readers.timestamps import parse_timestamps
from tests.jobs.readers.helpers import SALE_TIME
from tests.support.memory_store import MemoryProject
from tests.support.project import CSV_HEADER

SALE_TIME_SPELLINGS = [
    *("15.03.2024 17:05", "15.3.2024 klo 17.05", "15.03.2024 17.05.00", "15/03/2024 17h05"),
    *("Mar 15, 2024 5:05:00 PM PDT", "15/3/2024 5:05:00 p. m.", "17:05 15/03/2024"),
    *("2024年3月15日 17:05", "2024年3月15日(金)17時05分", "2024/3/15 下午 5:05:00"),
    *("2024. 3. 15. 오후 5:05:00", "15/3/2024 5:05 μμ", "2024. márc. 15. 17:05"),
    *("15 mars 2024 à 17:05", "vie, 15 de marzo de 2024 17:05", "15 марта 2024 \u0433., 17:05"),
    *("15 marca 2024 17:05", "15-mrt-24 17:05", "Freitag, 15. März 2024 um 17:05 Uhr"),
    *("1710522300000", "1710522300.000", "1710522300000000", "2024-03-15 17:05:00.0000000"),
    *("20240315 1705", "20240315T170500Z", "15MAR2024:17:05:00", "2024-03-15-17.05.00.000000"),
    *("15-MAR-24 05.05.00.000000 PM", "Fri Mar 15 17:05:00 UTC 2024", "2024-03-15 17:05:00,000"),
    *("Fri Mar 15 2024 17:05:00 GMT+0100 (Central European Time)", "2024-03-15 17:05 GMT+1"),
]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-03-15 17:05", SALE_TIME),
        ("2024-03-15T17:05:00.000Z", SALE_TIME),
        ("2024/3/15 5:05 PM", SALE_TIME),
        ("20240315170500", SALE_TIME),
        ("15.03.2024, 17:05", SALE_TIME),
        ("3/15/24 5:05:00 p.m.", SALE_TIME),
        ("15-Mar-2024 17:05", SALE_TIME),
        ("45366.7118055556", SALE_TIME),
        ("Friday, March 15th, 2024 at 5:05pm", SALE_TIME),
        ("2024-03-15 17:05:00 -0500", SALE_TIME),
        ("1710522300", SALE_TIME),
        ("2024-03-15 12:30 AM", datetime(2024, 3, 15, 0, 30)),
        ("20240315", datetime(2024, 3, 15)),
        *((cell, SALE_TIME) for cell in SALE_TIME_SPELLINGS),
        ("15-Mar-24", datetime(2024, 3, 15)),
        ("15. März 2024", datetime(2024, 3, 15)),
        ("2024年3月15日", datetime(2024, 3, 15)),
        ("24年3月15日", datetime(2024, 3, 15)),
        ("2024-02-30 10:00", None),
        ("Total 15 March 2024", None),
        ("2024-02-30", None),
        ("2024-03-15 25:00", None),
        ("March", None),
        ("17:05", None),
        ("13/13/2024", None),
    ],
)
def test_common_timestamp_formats_parse_without_settings(cell, expected):
    candidates = parse_timestamps([pa.array([cell])], DatedFileSettings(path="unused"))
    assert (candidates.primary[0].as_py() or candidates.alternate[0].as_py()) == expected


@pytest.mark.parametrize(
    ("cells", "overrides"),
    [
        (["2024-03-15", "17:05:00"], {}),
        ([datetime(2024, 3, 15), SALE_TIME.time()], {}),
        ([SALE_TIME.replace(tzinfo=ZoneInfo("Asia/Tokyo"))], {}),
        ([SALE_TIME.replace(hour=16, tzinfo=UTC)], {"timezone": "Europe/Berlin"}),
        (["2024-03-15T11:05:00-05:00"], {"timezone": "Europe/Berlin"}),
        (["2024-03-15 17:05"], {"timezone": "Europe/Berlin"}),
        (["20240315", "1705"], {}),
        ([20240315, 170500], {}),
        (["2024-03-15", "17.05"], {}),
        (["2024-03-15", "0.711805556"], {}),
        (["2024-03-15 12:00:00 AM", "5:05 PM"], {}),
        (["24-03-15 17:05"], {"date_order": "year-first"}),
        (["240315", "1705"], {"date_order": "year-first"}),
        (["15-03-24 17:05"], {"date_order": "day-first"}),
        (["240315", "1705"], {"timestamp_format": "%y%m%d %H%M"}),
    ],
)
def test_timestamps_are_converted_to_local_time(cells, overrides):
    settings = DatedFileSettings(path="unused", **overrides)
    candidates = parse_timestamps([pa.array([cell]) for cell in cells], settings)
    assert candidates.primary.to_pylist() == [SALE_TIME]


def parse_cells(*columns):
    candidates = parse_timestamps(list(map(pa.array, columns)), DatedFileSettings(path="unused"))
    return [str(timestamp) for timestamp in candidates.alternate.to_pylist()]


def test_longest_integer_time_determines_whether_times_have_seconds():
    assert parse_cells([20240315] * 2, [5, 930]) == ["2024-03-15 00:05:00", "2024-03-15 09:30:00"]
    assert parse_cells([20240315] * 2, [930, 93000])[0] == "2024-03-15 00:09:30"


@pytest.mark.parametrize(
    "cells",
    [["26-11-21 10:00"], ["24-01-15", "24-01-16"], ["24/01/15", "24/02/15"], ["25/11/21"]],
)
def test_dates_that_may_begin_with_the_year_require_date_order(cells):
    with pytest.raises(AmbiguousYearError, match="may begin or end with the year"):
        parse_cells(cells)


@pytest.mark.parametrize(
    "cells", [["15/03/24"], ["15-03-24", "16-03-24"], ["15.03.24", "26.03.24"], ["15-03-99"]]
)
def test_dates_that_plausibly_end_with_the_year_need_no_setting(cells):
    assert parse_cells(cells)[0][4:10] == "-03-15"


def test_ambiguous_year_error_names_the_file_and_date_order_resolves_it(tmp_path):
    project = MemoryProject(tmp_path)
    project.write_export("a.csv", CSV_HEADER + "1,a,1,25-11-21 10:00,,\n")
    with pytest.raises(BasketryError, match=r'a\.csv: dates such as "25-11-21"'):
        project.ingest_exports()
    project.update_config(transactions={"date_order": "year-first"}).ingest_exports()
    assert project.read_table("transactions")[0]["timestamp"] == datetime(2025, 11, 21, 10)
