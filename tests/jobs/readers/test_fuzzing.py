"""Any bytes give a result or a `BasketryError`, in bounded time and memory.

BASKETRY_FUZZ_EXAMPLES sets the number of examples per test, for a longer campaign.
"""

import bz2
import gzip
import io
import json
import lzma
import os
import time
import tracemalloc
import zipfile
from compression import zstd
from contextlib import suppress
from itertools import count
from unittest.mock import patch

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from basketry.config.sources import (
    AvailabilitySettings,
    DatedFileSettings,
    TaskSettings,
    TransactionSettings,
)
from basketry.errors import BasketryError
from basketry.jobs.readers.availability import read_availability
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.formats import text_rows
from basketry.jobs.readers.formats.registry import get_file_format
from basketry.jobs.readers.interfaces import ReadRequest
from basketry.jobs.readers.labels import read_labels
from basketry.jobs.readers.lines import build_line_request, parse_lines
from basketry.jobs.readers.timestamps import parse_timestamps
from basketry.jobs.readers.values import parse_numbers
from basketry.ml.models.ids import parse_id_values, parse_ids
from tests.jobs.readers.test_timestamps import SALE_TIME_SPELLINGS

fuzz_settings = settings(max_examples=int(os.environ.get("BASKETRY_FUZZ_EXAMPLES", "25")))

HEADER = b"id,sku,qty,day\n"
CSV_CONTENT = HEADER + b'1,"a, b",2,2024-03-15 17:05\n2,caf\xc3\xa9,1,15/03/24\n'
ORDER = {"id": 1, "day": "2024-03-15", "sku": "a", "qty": 1.5, "items": [{"n": {"m": [1]}}]}
LINES = TransactionSettings(path="a", basket="id", product="sku", quantity="qty", timestamp="day")
BASKETS = TransactionSettings(path="a", layout="baskets")
TOKENS = [
    *(bytes([byte]) for byte in b'",;\t|\n\r\\ \0\x1a\xff\xe9{}[]:.-+0159eT'),
    *(b'""', b'\\"', b"\\N", b"\xef\xbb\xbf", b"\xff\xfe", b"null", b"\\ud800", b"9" * 30),
    *(b"1e999", b"sku", HEADER, "²٣".encode()),
]
FILE_NUMBERS = count()


def build_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def build_workbook_members():
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (["id", "sku", "qty", "day"], [1, "a", 1.5, 45366], [None, "b", "1,5", True]):
        workbook.active.append(row)
    workbook.active["D2"].number_format = "yyyy-mm-dd"
    workbook.active.merge_cells("A2:A3")
    workbook.save(buffer)
    archive = zipfile.ZipFile(buffer)
    return {name: archive.read(name) for name in archive.namelist() if "docProps" not in name}


WORKBOOK_MEMBERS = build_workbook_members()
SHEET_PATH = "xl/worksheets/sheet1.xml"
SHEET_XML = WORKBOOK_MEMBERS[SHEET_PATH]
ARCHIVES = {
    "a.csv.gz": gzip.compress(CSV_CONTENT, mtime=0),
    "a.csv.bz2": bz2.compress(CSV_CONTENT),
    "a.csv.xz": lzma.compress(CSV_CONTENT),
    "a.csv.zst": zstd.compress(CSV_CONTENT),
    "a.zip": build_zip(**{"a.csv": CSV_CONTENT}),
    "a.xlsx": build_zip(**WORKBOOK_MEMBERS),
}


def build_workbook(sheet_xml):
    return build_zip(**WORKBOOK_MEMBERS | {SHEET_PATH: sheet_xml})


@st.composite
def mutate_bytes(draw, content):
    """Replaces a few short ranges of `content` by tokens or arbitrary bytes."""
    replacements = st.lists(st.sampled_from(TOKENS), max_size=4).map(b"".join) | st.binary()
    for _ in range(draw(st.integers(1, 4))):
        start, replacement = draw(st.integers(0, len(content))), draw(replacements)
        length = draw(st.sampled_from([0, 1, 5, len(replacement), len(replacement)]))
        content = content[:start] + replacement + content[start + length :]
    return content


def mutate_cells(*cells):
    mutated = st.sampled_from(cells).flatmap(lambda cell: mutate_bytes(cell.encode()))
    texts = mutated.map(lambda content: content.decode(errors="ignore"))
    return st.lists(texts | st.text() | st.none(), max_size=5)


@pytest.fixture(scope="module")
def write_export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fuzzing")

    def write_file(name, content):
        (directory / name).write_bytes(content)
        return Export(str(directory / name), name, get_file_format(name), str(next(FILE_NUMBERS)))

    return write_file


def count_lines(export, section):
    """Returns the number of parsed lines, or None for a `BasketryError` that names the file."""
    line_count = 0
    try:
        for batch in read_batches(export, build_line_request(section)):
            with export.translate_read_errors():
                lines = parse_lines(batch, section, export.name)
            lines.validate(full=True)
            line_count += len(lines)
    except BasketryError as error:
        if export.name not in str(error):
            raise
        return None
    return line_count


@fuzz_settings
@given(mutate_bytes(CSV_CONTENT) | st.binary())
def test_arbitrary_text_is_read_or_rejected_by_every_reader(write_export, content):
    export = write_export("a.csv", content)
    assert (count_lines(export, LINES) or 0) <= len(content)
    assert (count_lines(export, BASKETS) or 0) <= len(content)
    with suppress(BasketryError):
        list(read_batches(export, ReadRequest(LINES, {})))
    with suppress(BasketryError):
        read_availability([export], AvailabilitySettings(path="a", product="sku", available="qty"))
    with suppress(BasketryError):
        read_labels([export], TaskSettings(path="a", basket="id", date="day", label="qty"), "t")


@fuzz_settings
@given(mutate_bytes(f"{json.dumps(ORDER)}\n".encode() * 2))
def test_arbitrary_json_lines_are_read_or_rejected(write_export, content):
    export = write_export("a.jsonl", content)
    for section in (LINES, LINES.model_copy(update={"product": "items.n.m"})):
        assert (count_lines(export, section) or 0) <= len(content)


@pytest.mark.parametrize("name", ARCHIVES)
@fuzz_settings
@given(st.data())
def test_corrupt_archive_is_read_or_rejected(write_export, name, data):
    export = write_export(name, data.draw(mutate_bytes(ARCHIVES[name])))
    assert (count_lines(export, LINES) or 0) < 100
    with suppress(BasketryError):
        export.compute_digest()


@fuzz_settings
@given(mutate_bytes(SHEET_XML))
def test_corrupt_sheet_is_read_or_rejected(write_export, sheet_xml):
    assert (count_lines(write_export("a.xlsx", build_workbook(sheet_xml)), LINES) or 0) <= 3


@fuzz_settings
@given(
    mutate_cells(*SALE_TIME_SPELLINGS, "0001-01-01 00:00+23", "9999-12-31T23:59", "0930", "0.5"),
    st.sampled_from([{}, {"date_order": "year-first"}, {"timestamp_format": "%Y-%m-%d %H:%M%z"}]),
)
def test_arbitrary_timestamps_are_parsed_or_null(cells, overrides):
    section = DatedFileSettings(path="a", timezone="Asia/Tokyo", **overrides)
    column = pa.array(cells, pa.string())
    for columns in ([column], [pa.repeat("20240315", len(cells)), column]):
        with suppress(BasketryError):
            candidates = parse_timestamps(columns, section)
            assert len(
                candidates.primary.to_pylist() + candidates.alternate.to_pylist()
            ) == 2 * len(cells)


@fuzz_settings
@given(mutate_cells("1,234.5", "(1.234,5)", "1e308", "17850.0", "+.5"), st.booleans())
def test_arbitrary_numbers_are_finite_and_ids_agree_with_scalar_ids(cells, is_point_decimal):
    column = pa.array(cells, pa.string())
    candidates = parse_numbers(column, is_point_decimal)
    assert np.isfinite(candidates.primary.drop_null()).all()
    assert np.isfinite(candidates.alternate.drop_null()).all()
    assert parse_ids(column).to_pylist() == parse_id_values(cells)


def parse_rows(blocks, dialect):
    return [
        row
        for chunk in text_rows.parse_rows(iter(blocks), dialect)
        for row in zip(chunk.line_numbers, chunk.rows.to_pylist(), strict=True)
    ]


CELLS = st.sampled_from(["a", "", '"a,b"', '""', '"a""b"', '7"']) | st.text(
    'a," \\\n\r\0\ufeff\té', max_size=4
)


@fuzz_settings
@given(
    st.lists(st.lists(CELLS, min_size=2, max_size=4).map(",".join), max_size=12),
    st.sampled_from([None, "\\"]),
    st.integers(0, 12),
)
def test_arrow_and_block_boundaries_do_not_change_rows(rows, escape_character, split_index):
    lines = io.StringIO("\n".join(rows), newline="").readlines()
    dialect = text_rows.Dialect(",", escape_character, 3)
    with patch.object(text_rows, "MAX_REGULAR_COLUMN_COUNT", 0):
        expected = parse_rows([lines], dialect)
    assert parse_rows([lines[:split_index], lines[split_index:]], dialect) == expected


def build_json_line(**fields):
    return json.dumps(ORDER | fields).encode()


PATHOLOGICAL_FILES = {
    "reopened quotes.csv": lambda: HEADER + b'a","b\n' * 15_000,
    "unclosed quote.csv": lambda: HEADER + b'"\n' + b"\n" * 20_000,
    "escapes.csv": lambda: HEADER + b'\\",' * 30_000,
    "wide header.csv": lambda: b"a," * 20_000 + HEADER + b"1,a,1,2024-03-15\n" * 1000,
    "wide row.csv": lambda: HEADER + b",;" * 200_000 + b"\n",
    "parentheses.csv": lambda: b"(" * 300_000 + b"\n" + HEADER,
    "long cells.csv": lambda: HEADER + b",".join([b"1" * 200_000] * 4),
    "endless line.csv.gz": lambda: gzip.compress(b"a" * 2**20) * 100,
    "long path.jsonl": lambda: build_json_line(**{"k" * 300_000: dict.fromkeys(range(30_000))}),
    "exploded order.jsonl": lambda: build_json_line(id="1" * 300_000, items=[{"n": 1}] * 10_000),
    "merged range.xlsx": lambda: build_workbook(SHEET_XML.replace(b"A2:A3", b"A2:XFD1048576")),
    "distant cell.xlsx": lambda: build_workbook(SHEET_XML.replace(b'"D3"', b'"XFD1048576"')),
}


@pytest.mark.parametrize("name", PATHOLOGICAL_FILES)
def test_pathological_file_takes_little_time_and_memory(write_export, name):
    export = write_export(name, PATHOLOGICAL_FILES[name]())
    count_lines(write_export("small.csv", CSV_CONTENT), LINES)  # Loads the libraries.
    items = LINES.model_copy(update={"product": "items.n"})
    start = time.process_time()
    tracemalloc.start()
    try:
        for section in (LINES, items if name.endswith(".jsonl") else BASKETS):
            count_lines(export, section)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert time.process_time() - start < 10
    assert peak_bytes < 200 * 2**20
