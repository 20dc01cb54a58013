"""Joins side tables, such as a list of customers, to the rows of an export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import LookupSettings
from basketry.errors import BasketryError
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.discovery import find_exports
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.interfaces import ReadRequest, RowBatch
from basketry.ml.models.ids import parse_ids, parse_text

if TYPE_CHECKING:
    import pandas as pd

KEY_COLUMN = "\0key"
MAX_CONFLICTING_KEY_SHARE = 0.01
"""If more of one file's keys have rows that disagree, the column is not its key."""


@dataclass(frozen=True)
class SideTable:
    """The contents of one lookup: a row for each key, with the requested columns as text."""

    settings: LookupSettings
    rows: pa.Table

    @cached_property
    def _key_index(self) -> pd.Index:
        """Keeps its hash table between batches, which `pc.index_in` would build for each."""
        import pandas as pd

        return pd.Index(self.rows[KEY_COLUMN].to_numpy(), dtype=object)

    def find_row_indices(self, keys: pa.Array) -> pa.Array:
        """Returns the index in `rows` of each of `keys`, or null for an unknown key."""
        encoded = keys.dictionary_encode()
        positions = self._key_index.get_indexer(encoded.dictionary.to_numpy(zero_copy_only=False))
        return pa.array(positions, mask=positions < 0).take(encoded.indices)

    def find_rows(self, keys: pa.Array) -> pa.Table:
        """Returns the requested columns for each of `keys`, with nulls for an unknown key."""
        return self.rows.drop_columns(KEY_COLUMN).take(self.find_row_indices(keys))

    def hash_entries(self, keys: pa.Array) -> tuple[npt.NDArray[np.uint64], npt.NDArray[np.uint64]]:
        """Returns a hash of each of `keys`, and a hash of it together with its present values."""
        from pandas.util import hash_array

        values = [column.combine_chunks().fill_null("") for column in self.find_rows(keys).columns]
        entries = pc.binary_join_element_wise(keys, *values, "\x1f")
        return (
            hash_array(keys.to_numpy(zero_copy_only=False), categorize=False),
            hash_array(entries.to_numpy(zero_copy_only=False), categorize=False),
        )


def replace_looked_up_columns(
    columns: Mapping[str, str], lookups: Sequence[LookupSettings], section: str
) -> dict[str, str]:
    """Returns `ReadRequest.columns` without those that `lookups` add, and with their `on`."""
    own_columns = dict(columns)
    for lookup in reversed(lookups):
        own_columns = {name: key for name, key in own_columns.items() if name not in lookup.columns}
        own_columns.setdefault(lookup.on, f"{section}.lookups.on")
    return own_columns


def find_lookup_exports(lookup: LookupSettings) -> list[Export]:
    """Returns the files of a side table, oldest first."""
    return find_exports(lookup.path, str(PurePosixPath(lookup.path[0]).parent))


def load_lookups(lookups: Sequence[LookupSettings], section: str) -> list[SideTable]:
    """Reads the side tables of a config `section`. Of several rows with one key, the last wins.

    Raises `BasketryError` if one has no file, lacks a column, or has a key that is not unique.
    """
    side_tables = []
    for lookup in lookups:
        if not (exports := find_lookup_exports(lookup)):
            paths = ", ".join(lookup.path)
            raise BasketryError(f"No file matches {paths} ({section}.lookups.path in the config).")
        rows = pa.concat_tables(_read_side_file(export, lookup, section) for export in exports)
        positions = pa.table({"key": rows[KEY_COLUMN], "position": np.arange(len(rows))})
        last_positions = positions.group_by("key").aggregate([("position", "max")])["position_max"]
        side_tables.append(SideTable(lookup, rows.take(last_positions).combine_chunks()))
    return side_tables


def join_lookups(
    batch: RowBatch, side_tables: Sequence[SideTable], used_keys: list[pa.Array] | None = None
) -> RowBatch:
    """Returns `batch` with the columns of `side_tables`, which are null for an unknown key.

    Appends the distinct keys that are looked up in each side table to `used_keys`.
    """
    for side_table in side_tables:
        keys = parse_ids(batch.columns[side_table.settings.on])
        if batch.is_repeated_header is not None:
            keys = pc.if_else(batch.is_repeated_header, None, keys)
        if used_keys is not None:
            used_keys.append(keys.unique().drop_null())
        rows = side_table.find_rows(keys)
        batch = batch.with_columns(
            {name: rows[name].combine_chunks() for name in rows.schema.names}
        )
    return batch


def _read_side_file(export: Export, lookup: LookupSettings, section: str) -> pa.Table:
    columns = dict.fromkeys(lookup.columns, f"{section}.lookups.columns")
    schema = pa.schema(dict.fromkeys([KEY_COLUMN, *columns], pa.string()))
    request = ReadRequest(lookup, columns | {lookup.key: f"{section}.lookups.key"}, [lookup.key])
    record_batches = [
        pa.record_batch(
            [
                parse_ids(batch.columns[lookup.key]),
                *(parse_text(batch.columns[n]) for n in columns),
            ],
            schema=schema,
        )
        for batch in read_batches(export, request)
    ]
    rows = pa.Table.from_batches(record_batches, schema)
    rows = rows.filter(rows[KEY_COLUMN].is_valid())
    key_count = len(rows[KEY_COLUMN].unique())
    conflict_count = len(rows.group_by(schema.names).aggregate([])) - key_count
    if conflict_count > MAX_CONFLICTING_KEY_SHARE * key_count:
        raise BasketryError(
            f'{export.name}: {conflict_count:,} rows repeat a value of "{lookup.key}" with other '
            f"contents. Set {section}.lookups.key to a column that is unique."
        )
    return rows
