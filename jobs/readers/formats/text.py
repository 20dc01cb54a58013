"""Reads delimited text, and detects its dialect."""

import csv
import re
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, override

from basketry.jobs.readers.export import Export
from basketry.jobs.readers.formats.decoding import MAX_LINE_LENGTH, read_line_blocks
from basketry.jobs.readers.formats.text_rows import DELIMITERS, Dialect, parse_rows
from basketry.jobs.readers.headers import HEADER_SEARCH_ROWS, find_header_index
from basketry.jobs.readers.interfaces import ReadRequest
from basketry.jobs.readers.rows import Sheet, SheetReader

DIALECT_SAMPLE_LINES = 10 * HEADER_SEARCH_ROWS
SNIFFER_SAMPLE_LENGTH = 20_000
"""The sniffer's time grows faster than the number of cells in a line."""


class SnifferResult(NamedTuple):
    """The characters that DuckDB detects in a sample."""

    delimiter: str
    escape_character: str


class TextReader(SheetReader):
    """Reads CSV, TSV and other delimited text, which may be compressed."""

    @override
    def read_sheets(self, export: Export, request: ReadRequest) -> Iterator[Sheet]:
        """Yields the file as one sheet, in the dialect detected from its first lines."""
        blocks = read_line_blocks(export, request.settings.encoding)
        first_block = next(blocks, [])
        declared_delimiter = _clear_preamble(first_block, request)
        delimiter = request.settings.delimiter or declared_delimiter
        csv.field_size_limit(MAX_LINE_LENGTH)
        dialect = _detect_dialect(first_block[:DIALECT_SAMPLE_LINES], request, delimiter)
        yield Sheet(None, parse_rows(chain([first_block], blocks), dialect), dialect.delimiter)


def _clear_preamble(lines: list[str], request: ReadRequest) -> str | None:
    """Blanks Excel's `sep=;` line and returns its delimiter, if there is one.

    Without a header to mark the start of the data, it also blanks leading `# ` comments.
    """
    declaration = re.fullmatch(r'(?i)"?sep=([^\w"\r\n])"?[\r\n]*', lines[0]) if lines else None
    if declaration:
        lines[0] = "\n"
    if not request.has_header:
        for index, line in enumerate(lines):
            if line.strip() and not line.startswith("# "):
                break
            lines[index] = "\n"
    return declaration[1] if declaration else None


def _detect_dialect(
    sample_lines: list[str], request: ReadRequest, known_delimiter: str | None
) -> Dialect:
    """Each line is split on its own, because a title above the header has no delimiter."""
    escaped_text = "".join(line for line in sample_lines if '\\"' in line)[:SNIFFER_SAMPLE_LENGTH]
    has_escapes = escaped_text and _sniff_sample(escaped_text).escape_character == "\\"
    escape_character = "\\" if has_escapes else None
    if request.is_ragged:
        delimiter = known_delimiter or _detect_ragged_delimiter(sample_lines)
        return Dialect(delimiter, escape_character, column_count=None)

    def detect_delimiter(line: str) -> str:
        unquoted = re.sub(r'"[^"]*"|\([^()]*\)', "", line)
        delimiters = [delimiter for delimiter in DELIMITERS if delimiter in unquoted]
        return known_delimiter or max(delimiters, key=unquoted.count, default=",")

    def split_line(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=detect_delimiter(line), skipinitialspace=True))

    candidate_lines = [line for line in sample_lines[:HEADER_SEARCH_ROWS] if line.strip()] or [","]
    expected_names = request.columns or request.header_hints
    header = candidate_lines[find_header_index(map(split_line, candidate_lines), expected_names)]
    return Dialect(detect_delimiter(header), escape_character, len(split_line(header)))


def _detect_ragged_delimiter(sample_lines: list[str]) -> str:
    """Sniffs the rows joined into one line. Without a usual delimiter, returns a space."""
    joined = " ".join(line.strip() for line in sample_lines)[:MAX_LINE_LENGTH]
    # Quoted text is removed, because the quotes of one row would continue into the next.
    unquoted = re.sub(r'"[^"]*"?', "x", joined)
    # A comma between digits (`Cola 0,5l`) counts only if there is no other delimiter, as in rows
    # of numeric ids.
    for sample in (re.sub(r"(?<=\d),(?=\d)", "", unquoted), unquoted):
        if match := re.search(r"[,;\t|]", sample):
            start = max(0, match.start() - 1)
            return _sniff_sample(sample[start : start + SNIFFER_SAMPLE_LENGTH]).delimiter
    return " "


@lru_cache(maxsize=256)
def _sniff_sample(sample: str) -> SnifferResult:
    import duckdb

    with tempfile.TemporaryDirectory() as temporary_directory:
        sample_path = Path(temporary_directory, "sample.csv")
        sample_path.write_text(sample.strip() + "\n", encoding="utf-8")
        query = """select Delimiter, Escape from sniff_csv(?, quote = '"', ignore_errors = true)"""
        try:
            delimiter, escape_character = duckdb.execute(query, [str(sample_path)]).fetchall()[0]
        except duckdb.Error:
            return SnifferResult(",", "")
    return SnifferResult(delimiter[0], escape_character)
