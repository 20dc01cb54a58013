"""The registration table of export file formats."""

from dataclasses import dataclass
from pathlib import PurePosixPath


@dataclass(frozen=True)
class FileFormat:
    """How to recognize one format, and which class reads it."""

    name: str
    reader: str
    """The "module:Class" path of an `ExportReader`. It is imported on first use."""
    extensions: tuple[str, ...] = ()
    """Lowercase, with the leading dot."""
    marker_directory: str | None = None
    """For a table stored as a directory: the subdirectory that identifies it."""
    is_text: bool = False
    """Whether the file is a sequence of lines. Only such a file may be compressed."""


TEXT_FORMAT = FileFormat(
    "text",
    "basketry.jobs.readers.formats.text:TextReader",
    (".csv", ".tsv", ".tab", ".txt"),
    is_text=True,
)

FILE_FORMATS: list[FileFormat] = [
    TEXT_FORMAT,
    FileFormat(
        "json-lines",
        "basketry.jobs.readers.formats.json_lines:JsonLinesReader",
        (".jsonl", ".ndjson"),
        is_text=True,
    ),
    FileFormat(
        "parquet", "basketry.jobs.readers.formats.parquet:ParquetReader", (".parquet", ".pq")
    ),
    FileFormat(
        "workbook",
        "basketry.jobs.readers.formats.workbook:WorkbookReader",
        (".xlsx", ".xlsm", ".xls"),
    ),
    FileFormat(
        "delta", "basketry.jobs.readers.formats.delta:DeltaReader", marker_directory="_delta_log"
    ),
]

COMPRESSION_BY_EXTENSION = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zstd",
    ".zip": "zip",
}


def get_extension(path: str) -> str:
    """Returns the last extension of `path` in lowercase, with its dot, or ""."""
    return PurePosixPath(path).suffix.lower()


def has_export_extension(path: str) -> bool:
    """Whether `path` ends in the extension of a registered format or of a compression."""
    extension = get_extension(path)
    return extension in COMPRESSION_BY_EXTENSION or any(
        extension in file_format.extensions for file_format in FILE_FORMATS
    )


def get_file_format(path: str) -> FileFormat:
    """Returns the format of a file by its extension, before that of any compression.

    A file with an unregistered extension is delimited text.
    """
    is_compressed = get_extension(path) in COMPRESSION_BY_EXTENSION
    extension = get_extension(PurePosixPath(path).stem if is_compressed else path)
    for file_format in FILE_FORMATS:
        if extension in file_format.extensions and (file_format.is_text or not is_compressed):
            return file_format
    return TEXT_FORMAT
