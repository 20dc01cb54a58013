"""Reads Parquet files, with Hive partition directories as additional columns."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import override
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from basketry.jobs.readers.columnar import convert_record_batches
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.headers import find_column_indices
from basketry.jobs.readers.interfaces import ExportReader, FileSplit, ReadRequest, RowBatch

ROWS_PER_BATCH = 131_072
ROWS_PER_SPLIT = 1_000_000


class ParquetReader(ExportReader):
    """Reads one Parquet file. A split is a range of row groups."""

    @override
    def list_splits(self, export: Export) -> list[FileSplit | None]:
        """Returns ranges of row groups with about `ROWS_PER_SPLIT` rows each."""
        with export.open_stream() as file:
            metadata = pq.read_metadata(file)
        group_count = metadata.num_row_groups
        groups_per_split = max(1, ROWS_PER_SPLIT * group_count // max(1, metadata.num_rows))
        return [
            (start, min(start + groups_per_split, group_count))
            for start in range(0, group_count, groups_per_split)
        ]

    @override
    def read_batches(
        self, export: Export, request: ReadRequest, split: FileSplit | None
    ) -> Iterator[RowBatch]:
        """Yields the requested columns of the row groups in `split`, or of all of them."""
        with export.open_stream() as file:
            parquet_file = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
            stored_names = parquet_file.schema_arrow.names
            partition_values = {
                name: value
                for name, value in _parse_partition_values(export.name).items()
                if name not in stored_names
            }
            header = [*stored_names, *partition_values]
            column_indices = find_column_indices(header, export, request)
            requested_names = {header[index] for index in column_indices.values()}
            # At least one stored column is read, so that the batches have a row count.
            selected_names = sorted(requested_names & set(stored_names)) or stored_names[:1]

            start, stop = split or (0, parquet_file.num_row_groups)
            metadata = parquet_file.metadata
            row_offset = sum(metadata.row_group(index).num_rows for index in range(start))
            record_batches = _append_constant_columns(
                parquet_file.iter_batches(ROWS_PER_BATCH, range(start, stop), selected_names),
                partition_values,
            )
            yield from convert_record_batches(record_batches, header, column_indices, row_offset)


def _parse_partition_values(path: str) -> dict[str, str]:
    """Returns the keys and URL-decoded values of the `key=value` directories in `path`."""
    directories = PurePosixPath(path).parts[:-1]
    pairs = (directory.split("=", 1) for directory in directories if "=" in directory)
    return {key: unquote(value) for key, value in pairs}


def _append_constant_columns(
    record_batches: Iterable[pa.RecordBatch], values: Mapping[str, str]
) -> Iterator[pa.RecordBatch]:
    for record_batch in record_batches:
        for name, value in values.items():
            record_batch = record_batch.append_column(name, pa.repeat(value, len(record_batch)))
        yield record_batch
