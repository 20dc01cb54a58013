"""One export file or table: its identity, its decompressed bytes and their digest."""

import hashlib
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, NamedTuple

import fsspec
import pyarrow as pa

from basketry.errors import BasketryError
from basketry.jobs.readers.formats.registry import (
    COMPRESSION_BY_EXTENSION,
    FileFormat,
    get_extension,
    get_file_format,
)

READ_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zstd.ZstdError,
    pa.ArrowInvalid,
)
"""What the file system, the decompressors and Arrow raise for a missing or corrupt file."""
ZIP_ERRORS = (RuntimeError, ValueError, OverflowError)
"""What `zipfile` also raises, for a password, an unsupported method or a corrupt directory."""
DIGEST_CHUNK_BYTES = 2**20


class CellValueError(BasketryError):
    """Raised by a parser of cells. `name_file_in_errors` adds the file name."""


@contextmanager
def name_file_in_errors(file_name: str) -> Iterator[None]:
    """Prefixes the message of a `CellValueError` with `file_name`."""
    try:
        yield
    except CellValueError as error:
        raise type(error)(f"{file_name}: {error}") from None


class ContentDigest(NamedTuple):
    """A hash of an export's decompressed bytes, and the number of bytes that it covers."""

    hex_digest: str
    byte_count: int
    has_final_newline: bool | None = None
    """Whether those bytes end with a line break. None unless they are text."""


@dataclass(frozen=True)
class Export:
    """A file, or a table stored as a directory. It is pickled and sent to Spark executors."""

    location: str
    """The absolute path or URI."""
    name: str
    """The name in tables and messages: the path relative to the workspace's parent directory,
    or `location` if the export is outside that directory."""
    file_format: FileFormat
    change_token: str
    """Obtained without reading the contents. It changes whenever they may have changed."""
    modified_at: float = 0
    """Unix time in seconds, or 0 for a directory."""
    excluded_sheets: tuple[str, ...] = ()
    """The sheets of a workbook that other sections of the config read."""

    @property
    def is_directory(self) -> bool:
        """Whether this is a table stored as a directory, which `open_stream` cannot read."""
        return self.file_format.marker_directory is not None

    @contextmanager
    def translate_read_errors(self, *format_errors: type[Exception]) -> Iterator[None]:
        """Converts `READ_ERRORS` and `format_errors` into a `BasketryError` that names the file."""
        error_types = (*READ_ERRORS, *format_errors)
        try:
            with name_file_in_errors(self.name):
                yield
        except error_types as error:
            raise BasketryError(
                f"{self.name} cannot be read: {error}. Export it again, or remove it."
            ) from None

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """Opens the decompressed bytes. Read errors inside the block become `BasketryError`."""
        filesystem, path = fsspec.url_to_fs(self.location)
        compression = COMPRESSION_BY_EXTENSION.get(get_extension(path))
        with self.translate_read_errors():
            if compression != "zip":
                with filesystem.open(path, "rb", compression=compression) as file:
                    yield file
                return
            with filesystem.open(path, "rb") as file:
                with self.translate_read_errors(*ZIP_ERRORS):
                    member = self._open_only_member(zipfile.ZipFile(file))
                with member:
                    yield member

    def _open_only_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not is_auxiliary_file(name)
        ]
        if len(names) != 1 or not (member_format := get_file_format(names[0])).is_text:
            raise BasketryError(
                f"{self.name} must contain exactly one text file. Extract the archive."
            )
        if member_format != self.file_format:
            raise BasketryError(
                f"{self.name} contains a {member_format.name} file. Extract the archive, or "
                f"rename it to end in {member_format.extensions[0]}.zip."
            )
        return archive.open(names[0])

    def compute_digest(self, byte_limit: int | None = None) -> ContentDigest:
        """Hashes the decompressed contents, or their first `byte_limit` bytes.

        A directory is not read: its digest is its change token, and covers 0 bytes.
        """
        if self.is_directory:
            return ContentDigest(self.change_token, 0)
        digest, byte_count, last_bytes = hashlib.sha256(), 0, b""
        with self.open_stream() as file:
            while True:
                read_size = DIGEST_CHUNK_BYTES
                if byte_limit is not None:
                    read_size = min(read_size, byte_limit - byte_count)
                if not (chunk := file.read(read_size)):
                    break
                digest.update(chunk)
                byte_count += len(chunk)
                last_bytes = (last_bytes + chunk[-4:])[-4:]
        # In UTF-16 and UTF-32, NUL bytes follow the line break.
        has_final_newline = last_bytes.rstrip(b"\0").endswith((b"\n", b"\r"))
        is_text = self.file_format.is_text
        return ContentDigest(
            digest.hexdigest()[:32], byte_count, has_final_newline if is_text else None
        )


def is_auxiliary_file(path: str) -> bool:
    """Whether `path` is a config, a README, or metadata of an editor, an archiver or Hadoop."""
    parts = PurePosixPath(path).parts
    return (
        any(part.startswith((".", "~$", "__MACOSX", "_temporary")) for part in parts)
        or PurePosixPath(path).name in ("_SUCCESS", "Thumbs.db")
        or get_extension(path) in (".toml", ".md")
    )
