"""Decodes a text file into blocks of lines, for the formats that have one record per line."""

import io
import re
from collections.abc import Iterator
from functools import lru_cache

from basketry.errors import BasketryError
from basketry.jobs.readers.export import Export

MAX_LINE_LENGTH = 1_000_000
BLOCK_LENGTH = 2**21
ENCODING_SAMPLE_BYTES = 200_000
CELL_SEPARATOR_PATTERN = re.compile(rb'[,;\t\r\n"]')
ENCODING_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{number}" for number in range(1250, 1259)),
    *("cp850", "cp866", "cp874", "cp932", "cp949", "gb18030", "big5hkscs"),
)
"""What tills and spreadsheets write. Rare encodings would be false matches for short cells."""


@lru_cache(maxsize=1024)
def detect_encoding(export: Export) -> str:
    """Returns the codec name that chardet detects. Raises `BasketryError` for a binary file."""
    import chardet

    encoding = chardet.detect(
        _read_encoding_sample(export),
        max_bytes=ENCODING_SAMPLE_BYTES,
        include_encodings=ENCODING_CANDIDATES,
        compat_names=False,
    )["encoding"]
    if encoding is None:
        raise _create_encoding_error(export, "text in a known encoding")
    return encoding


def _read_encoding_sample(export: Export) -> bytes:
    """Returns the first cell, and the distinct cells of the first non-ASCII lines.

    Those lines may be anywhere in the file. Repeated ASCII cells would dominate chardet's scores.
    """
    with export.open_stream() as file:
        block, lines = file.read(BLOCK_LENGTH), b""
        if b"\0" in block[:100]:  # Code units of several bytes cannot be split at ASCII bytes.
            return block
        # Any other cell, such as `OTTO Käse`, could be mistaken for a file signature.
        first_cell = CELL_SEPARATOR_PATTERN.split(block, maxsplit=1)[0]
        while block and len(lines) < ENCODING_SAMPLE_BYTES:
            block += file.readline(BLOCK_LENGTH)
            if not block.isascii():
                lines += b"".join(line for line in io.BytesIO(block) if not line.isascii())
            block = file.read(BLOCK_LENGTH)
    cells = dict.fromkeys(CELL_SEPARATOR_PATTERN.split(lines))
    return b" ".join([first_cell, *(cell for cell in cells if not cell.isascii()), b""])


def read_line_blocks(export: Export, configured_encoding: str | None) -> Iterator[list[str]]:
    """Yields the lines with their line breaks, in lists of about `BLOCK_LENGTH` characters."""
    encoding = configured_encoding or detect_encoding(export)
    line_count = 0
    with export.open_stream() as file:
        try:
            stream = io.TextIOWrapper(file, encoding, newline="")
            while text := stream.read(BLOCK_LENGTH):
                text += stream.readline(MAX_LINE_LENGTH + 1)
                if not line_count:
                    text = text.removeprefix("\ufeff")
                lines = io.StringIO(text, newline="").readlines()
                if (length := max(map(len, lines), default=0)) > MAX_LINE_LENGTH:
                    line_number = line_count + list(map(len, lines)).index(length) + 1
                    raise BasketryError(
                        f"{export.name}, line {line_number}, is longer than the limit of "
                        f"{MAX_LINE_LENGTH:,} characters. Check that the file has one row per line."
                    )
                line_count += len(lines)
                yield lines
        except UnicodeError, LookupError:
            raise _create_encoding_error(export, f"{encoding} text") from None


def _create_encoding_error(export: Export, expected_content: str) -> BasketryError:
    return BasketryError(
        f'{export.name} is not {expected_content}. Set "encoding" beside its path in the config to '
        "the encoding that the file was saved in, or pass --encoding to `basketry init`."
    )
