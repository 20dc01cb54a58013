import pyarrow as pa
import pytest

from basketry.jobs.readers.values import parse_numbers
from basketry.ml.models.ids import parse_ids


@pytest.mark.parametrize(
    ("cell", "with_point", "with_comma"),
    [
        ("2", 2, 2),
        ("1,5", None, 1.5),
        ("0.250", 0.25, None),
        ("1,234", 1234, 1.234),
        ("1.234,5", None, 1234.5),
        ("1\xa0234.5", 1234.5, None),
        ("(2)", -2, -2),
        ("2-", -2, -2),
        ("inf", None, None),
        ("two", None, None),
    ],
)
def test_numbers_are_parsed_with_both_decimal_marks(cell, with_point, with_comma):
    candidates = parse_numbers(pa.array([cell]), is_point_decimal=False)
    assert candidates.primary.to_pylist() == [with_point]
    assert candidates.alternate.to_pylist() == [with_comma]


def test_text_ids_are_normalized_without_numeric_conversion():
    expected_ids = {
        "00123": "00123",
        "15056D": "15056D",
        " 17850.0 ": "17850",
        "1.10": "1.10",
        "NONE": "NONE",
        "NA": "NA",
        "NULL": None,
        "": None,
        "Cafe\u0301": "Caf\xe9",
        "12E3": "12E3",
        "12.000": "12.000",
        "Nan": "Nan",
    }
    assert parse_ids(pa.array(list(expected_ids))).to_pylist() == list(expected_ids.values())


def test_float_ids_are_formatted_without_an_exponent():
    floats = pa.array([4710199010372.0, 1.5, float("nan"), None])
    assert parse_ids(floats).to_pylist() == ["4710199010372", "1.5", None, None]
