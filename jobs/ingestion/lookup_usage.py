"""Records which entries of the side tables each file was joined with, as hashes.

When a side table changes, only the files whose own entries differ are read again.
"""

import hashlib
import io
import logging
import uuid
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from basketry.config.schema import Config
from basketry.config.sources import TripSettings
from basketry.jobs.readers.lines import get_section_name
from basketry.jobs.readers.lookups import KEY_COLUMN, SideTable, find_lookup_exports, load_lookups
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import FileManifest

logger = logging.getLogger(__name__)

USAGE_SCHEMA = pa.schema(
    {
        "source_id": pa.int32(),
        "lookup_index": pa.int32(),
        "key_hash": pa.uint64(),
        "entry_hash": pa.uint64(),
        "is_missing": pa.bool_(),
    }
)


def build_usage(
    source_id: int, side_tables: Sequence[SideTable], used_keys: Sequence[pa.Array]
) -> list[pa.RecordBatch]:
    """Returns the rows of `USAGE_SCHEMA` for the `used_keys` of each of `side_tables`."""
    return [
        pa.record_batch(
            [
                np.full(len(keys), source_id, np.int32),
                np.full(len(keys), index, np.int32),
                *side_table.hash_entries(keys),
                side_table.find_row_indices(keys).is_null(),
            ],
            schema=USAGE_SCHEMA,
        )
        for index, (side_table, keys) in enumerate(zip(side_tables, used_keys, strict=True))
    ]


def merge_usage(record_batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """Returns the distinct rows of `record_batches`."""
    usage = pa.Table.from_batches(record_batches, USAGE_SCHEMA)
    return usage.group_by(USAGE_SCHEMA.names).aggregate([])


def warn_of_missing_keys(usage: pa.Table, settings: TripSettings) -> None:
    """Logs how many of the keys in `usage` each side table lacks."""
    for index, lookup in enumerate(settings.lookups):
        keys = usage.filter(pc.field("lookup_index") == index)
        if missing_count := len(keys.filter(pc.field("is_missing"))["key_hash"].unique()):
            logger.warning(
                f'{missing_count:,} of {len(keys["key_hash"].unique()):,} values of "{lookup.on}" '
                f"are not in {PurePosixPath(lookup.path[0]).name}. Their looked-up columns are "
                "blank until it lists them."
            )


def find_stale_source_ids(
    config: Config, settings: TripSettings, manifest: FileManifest
) -> set[int]:
    """Returns the files for which a side table has new values, and updates `lookup_token`.

    A key that a side table no longer lists keeps its values. Without the record of an earlier
    ingestion, every file is stale.
    """
    tokens = [
        [export.change_token for export in find_lookup_exports(lookup)]
        for lookup in settings.lookups
    ]
    token = hashlib.sha256(repr(tokens).encode()).hexdigest()[:16] if tokens else ""
    if token == manifest.lookup_token:
        return set()
    manifest.lookup_token = token
    side_tables = load_lookups(settings.lookups, get_section_name(settings))
    if (usage := _read_usage(config, manifest)) is None:
        return {version.source_id for version in manifest.versions.values()}
    stale_ids: set[int] = set()
    for index, side_table in enumerate(side_tables):
        keys = side_table.rows[KEY_COLUMN].combine_chunks()
        key_hashes, entry_hashes = map(pa.array, side_table.hash_entries(keys))
        is_stale = pc.field("key_hash").isin(key_hashes) & ~pc.field("entry_hash").isin(
            entry_hashes
        )
        stale_rows = usage.filter((pc.field("lookup_index") == index) & is_stale)
        stale_ids.update(stale_rows["source_id"].unique().to_pylist())
    return stale_ids


def store_usage(
    config: Config, section: str, manifest: FileManifest, usage: pa.Table, source_ids: list[int]
) -> None:
    """Replaces the record of the files `source_ids` with `usage`.

    It is written under a new name in `manifest`, so that it takes effect when that is published.
    """
    if (previous := _read_usage(config, manifest)) is not None:
        is_replaced = pc.field("source_id").isin(pa.array(source_ids, pa.int32()))
        usage = pa.concat_tables([previous.filter(~is_replaced), usage])
    workspace, content = Workspace(config), io.BytesIO()
    filesystem, directory = workspace.resolve_path(f"lookups/{section}")
    for path in filesystem.find(directory):
        if PurePosixPath(path).name != PurePosixPath(manifest.lookup_usage_file).name:
            filesystem.rm_file(path)
    pq.write_table(usage, content)
    manifest.lookup_usage_file = f"lookups/{section}/{uuid.uuid4().hex}.parquet"
    workspace.write_file(manifest.lookup_usage_file, content.getvalue())


def _read_usage(config: Config, manifest: FileManifest) -> pa.Table | None:
    if not manifest.lookup_usage_file:
        return None
    filesystem, path = Workspace(config).resolve_path(manifest.lookup_usage_file)
    try:
        return pq.read_table(pa.BufferReader(filesystem.cat_file(path)))
    except FileNotFoundError:
        return None
