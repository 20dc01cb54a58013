"""A complete file format in one module: Feather, which is Arrow's IPC file format."""

import pyarrow as pa

from basketry.jobs.readers.columnar import convert_record_batches
from basketry.jobs.readers.headers import find_column_indices
from basketry.jobs.readers.interfaces import ExportReader


class FeatherReader(ExportReader):
    def read_batches(self, export, request, split):
        with export.open_stream() as file:
            table = pa.ipc.open_file(file).read_all()
        column_indices = find_column_indices(table.column_names, export, request)
        yield from convert_record_batches(table.to_batches(), table.column_names, column_indices)
