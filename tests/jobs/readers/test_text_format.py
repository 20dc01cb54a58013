import pytest
from hypothesis import given
from hypothesis import strategies as st

from basketry.errors import BasketryError
from basketry.jobs.readers.formats import decoding
from tests.jobs.readers.helpers import list_line_outcomes, parse_exports
from tests.support.project import CSV_HEADER, ProjectFixture

MALFORMED = "malformed line"


@pytest.mark.parametrize("quoted_cell", ['"7"", RED"', '"7\\", RED"'])
def test_escaped_quote_does_not_shift_columns(project, quoted_cell):
    project.write_export("a.csv", f"{CSV_HEADER}1,{quoted_cell},1,2024-03-15,,\n")
    assert list_line_outcomes(project) == [(2, '7", RED')]


@pytest.mark.parametrize("block_length", [1, 30, 60, 1000])
def test_malformed_line_does_not_affect_other_lines(project, monkeypatch, block_length):
    monkeypatch.setattr(decoding, "BLOCK_LENGTH", block_length)
    lines = [
        '1,"unclosed,1,2024-03-15,c,s',
        "2,b,1,2024-03-15,c,s",
        '3,"two\nlines",1,2024-03-15,c,s',
        "4,d,with comma,1,2024-03-15,c,s",
        "5,e,1",
        "6,f,1,2024-03-15",
        CSV_HEADER.strip(),
        '7,"stray,1,2024-03-15,c,s',
        '8,7",1,2024-03-15,c,s',
        '9,"never closed,1,2024-03-15,c,s',
    ]
    project.write_export("a.csv", CSV_HEADER + "\n".join(lines))
    assert list_line_outcomes(project) == [
        (2, MALFORMED),
        (3, "b"),
        (4, "two\nlines"),
        (6, MALFORMED),
        (7, MALFORMED),
        (8, "f"),
        (9, "repeated header"),
        (10, MALFORMED),
        (11, '7"'),
        (12, MALFORMED),
    ]


@given(st.lists(st.text('ab1,;" ', max_size=12), max_size=12))
def test_valid_lines_are_read_between_arbitrary_lines(tmp_path_factory, arbitrary_lines):
    project = ProjectFixture(tmp_path_factory.mktemp("arbitrary"))
    valid_line = "1,milk,1,2024-03-15,c,s\n"
    body = "".join(f"{line}\n{valid_line}" for line in arbitrary_lines)
    project.write_export("a.csv", CSV_HEADER + body)
    line_numbers = [number for number, outcome in list_line_outcomes(project) if outcome == "milk"]
    assert line_numbers == [3 + 2 * index for index in range(len(arbitrary_lines))]


@pytest.mark.parametrize(
    "content",
    [
        'whole milk,tea \n\njam\n"a; b",c,d,e\n',
        'whole milk;tea;;\n;;;\njam;;;\n"a; b";c;d;e\n',
        "whole milk\ttea\n\njam\na; b\tc\td\te\n",
        '"whole milk"   tea\r\n\r\n jam\r\n"a; b" c d e',
    ],
)
def test_ragged_rows_are_not_truncated_to_the_first_row_width(project, content):
    project.set_column_mapping(layout="baskets").write_export("retail.dat", content)
    assert list_line_outcomes(project) == [
        (1, "whole milk"),
        (1, "tea"),
        (3, "jam"),
        *((4, product) for product in ("a; b", "c", "d", "e")),
    ]


def test_delimiter_declaration_and_leading_comments_are_not_baskets(project):
    project.set_column_mapping(layout="baskets")
    project.write_export("a.csv", "sep=;\n# Exported: today\na,b;c\n# 10 can\n")
    assert list_line_outcomes(project) == [(3, "a,b"), (3, "c"), (4, "# 10 can")]


def test_decimal_commas_in_ragged_rows_are_not_delimiters(project):
    project.set_column_mapping(layout="baskets")
    project.write_export("a.csv", "Milch 1,5%;Brot\nCola 0,5l\nWasser 1,5l\n")
    expected = [(1, "Milch 1,5%"), (1, "Brot"), (2, "Cola 0,5l"), (3, "Wasser 1,5l")]
    assert list_line_outcomes(project) == expected


def test_ragged_rows_can_have_a_header_and_a_basket_key(project):
    project.set_column_mapping(layout="baskets", header=True, basket="id")
    project.write_export("a.csv", "Sales report\nid,items\n7,tea,jam\n")
    rows = [(line["key 0"], line["product_id"]) for line in parse_exports(project)]
    assert rows == [("7", "tea"), ("7", "jam")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV_HEADER + "1,4.7102E+12,1,2024-03-15,,\n", "line 2: the id .* has lost digits"),
        (CSV_HEADER + "x" * 1_000_001, "line 2, is longer than the limit"),
        ("sku," + CSV_HEADER + "1", 'several columns "sku"'),
        ("1,A Name,1 High St\n", "It seems to have no header"),
        (CSV_HEADER + "sku,receipt,qty,time,customer,store\n", "line 2, is a second header"),
    ],
    ids=["rounded id", "long line", "duplicate column", "no header", "reordered header"],
)
def test_invalid_text_file_is_rejected(project, content, message):
    project.write_export("a.csv", content)
    with pytest.raises(BasketryError, match=message):
        parse_exports(project)
