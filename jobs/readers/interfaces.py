"""The interface that each file format implements, with its request and result types."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from fsspec import AbstractFileSystem

from basketry.config.sources import FileSettings
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.formats.registry import FileFormat

RAGGED_CELL_COLUMN = "\0entry"
"""In a ragged batch, the column that holds every non-blank cell outside the requested columns."""

type FileSplit = tuple[int, int]
"""A half-open range of a file that one task reads, in the format's unit, such as row groups."""


@dataclass(frozen=True)
class ReadRequest:
    """Which columns to read from an export, and how its rows are laid out."""

    settings: FileSettings
    columns: Mapping[str, str]
    """Maps each column to read to the config key that names it, for error messages."""
    required_columns: Collection[str] = ()
    """A row that ends before one of these is malformed. Other trailing cells may be absent."""
    is_ragged: bool = False
    """Whether each row is a basket, with a product in each cell."""
    has_header: bool = True
    header_hints: Sequence[str] = ()
    """Column names that identify the header row when `columns` is empty."""
    select_extra_columns: Callable[[Sequence[str]], Mapping[str, int]] | None = None
    """Maps a header to the names and indices of columns to read in addition to `columns`."""


@dataclass(frozen=True)
class RowBatch:
    """The requested columns of consecutive rows. Every array has shape (row_count,)."""

    line_numbers: npt.NDArray[np.int64]
    """1-based, within the file or sheet. In a ragged batch, each cell of a line is a row."""
    columns: dict[str, pa.Array]
    """Keyed by the names in the request, whatever their spelling in the file."""
    is_malformed: npt.NDArray[np.bool_]
    sheet_name: str | None = None
    delimiter: str | None = None
    """None unless the file is delimited text."""
    header: list[str] = field(default_factory=list)
    """All the column names of the file or sheet, including those that were not requested."""
    is_repeated_header: npt.NDArray[np.bool_] | None = None
    """Set before the cells are changed, after which such rows could not be recognized."""

    @property
    def row_count(self) -> int:
        """The number of rows, including malformed ones."""
        return len(self.line_numbers)

    def with_columns(self, columns: Mapping[str, pa.Array]) -> RowBatch:
        """Returns a copy with `columns` added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def take_rows(self, indices: npt.NDArray[np.int64]) -> RowBatch:
        """Returns the rows at `indices`, which may repeat."""
        is_header = self.is_repeated_header
        return replace(
            self,
            line_numbers=self.line_numbers[indices],
            columns={name: cells.take(indices) for name, cells in self.columns.items()},
            is_malformed=self.is_malformed[indices],
            is_repeated_header=None if is_header is None else is_header[indices],
        )


class ExportReader(ABC):
    """Reads one file format. It is constructed without arguments, on the driver and executors."""

    supports_ragged_rows: ClassVar[bool] = False
    """Whether the format can hold `layout = "baskets"`."""
    has_multiple_sheets: ClassVar[bool] = False
    """Whether the batches of one file can have different headers."""

    @abstractmethod
    def read_batches(
        self, export: Export, request: ReadRequest, split: FileSplit | None
    ) -> Iterator[RowBatch]:
        """Yields the requested columns of `split`, or of the whole export if it is None.

        Raises `BasketryError` if the export is corrupt or lacks a requested column.
        """

    def list_splits(self, export: Export) -> list[FileSplit | None]:
        """Returns the ranges that tasks can read in parallel. None is the whole export."""
        return [None]

    def get_change_token(self, filesystem: AbstractFileSystem, path: str, location: str) -> str:
        """Returns `Export.change_token` for `path` in `filesystem`, whose URI is `location`."""
        change_token: str = filesystem.ukey(path)
        return change_token


def create_reader(file_format: FileFormat) -> ExportReader:
    """Imports and instantiates the reader that is registered for `file_format`."""
    reader_type: type[ExportReader] = pkgutil.resolve_name(file_format.reader)
    return reader_type()
