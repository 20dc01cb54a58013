"""Compares the rows fetched from a database with the stored ones, and plans which to ingest.

A *partition* is the baskets whose latest cursor value is on one date, or those with a null cursor.
It is the unit of change detection, as a file is for exports.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple, Protocol

from basketry.config.sources import TripSettings
from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_manifest import IngestionPlan, PendingFile, compute_parsing_digest
from basketry.jobs.readers.export import Export
from basketry.workspace.metadata import FileManifest, PartitionState

NULL_PARTITION = "no-cursor"
"""The name of the partition with null cursors. It sorts after the others, which are ISO dates."""
SOURCE_PREFIX = "database:"
"""Begins the `source_file` of every line that was read from a database."""


class PartitionSummary(NamedTuple):
    """Identifies the rows of a partition, regardless of their order."""

    digest: str
    row_count: int


class Snapshot(Protocol):
    """The result of one statement."""

    @property
    def summaries(self) -> Mapping[str, PartitionSummary]:
        """By partition name."""

    def stage_partitions(self, names: Collection[str]) -> dict[str, Export]:
        """Writes each of the partitions `names` to a temporary file."""


type SnapshotFetcher = Callable[[str, TripSettings, date | None], Snapshot]
"""Fetches the partitions of a config section from a start date on, or all of them for None."""


@dataclass
class DatabasePlan(IngestionPlan):
    """The partitions that have changed. `withdrawn_source_ids` has their previous versions."""

    start_date: date | None = None
    """The first cursor date that was fetched, or None if all rows were."""
    previous_row_count: int = 0
    """The rows that the partitions from `start_date` on had before."""


def plan_database_ingestion(
    fetch_snapshot: SnapshotFetcher, section: str, settings: TripSettings, manifest: FileManifest
) -> DatabasePlan:
    """Fetches the recent rows of a config `section`, and records them as ingested in `manifest`.

    The caller publishes `manifest`, and with it the cursor, only after the lines are written.
    """
    database = settings.database
    assert database is not None
    settings_digest = compute_parsing_digest(settings) + database.compute_digest(
        "url", "user", "password_env", "lookback_days", "max_deleted_share"
    )
    plan = DatabasePlan(has_changed_settings=settings_digest != manifest.settings_digest)
    if plan.has_changed_settings:
        manifest.settings_digest, manifest.format_evidence = settings_digest, {}
        manifest.cursor = None
    if manifest.cursor:
        plan.start_date = manifest.cursor - timedelta(days=database.lookback_days)

    snapshot = fetch_snapshot(section, settings, plan.start_date)
    summaries = snapshot.summaries
    if plan.has_changed_settings and not summaries:
        raise BasketryError(
            f"{section}.database.{'table' if database.table else 'query'} has no rows."
        )
    stored = {
        name: state
        for name, state in manifest.partitions.items()
        if name >= str(plan.start_date or "")
    }
    plan.previous_row_count = sum(state.row_count for state in stored.values())
    unchanged_names = {
        name
        for name, state in stored.items()
        if summaries.get(name) == (state.digest, state.row_count) and not plan.has_changed_settings
    }
    for name in stored.keys() - unchanged_names:
        source_id = manifest.partitions.pop(name).source_id
        # After a change of settings, a missing partition is one that the database has purged.
        if name in summaries or not plan.has_changed_settings:
            plan.withdrawn_source_ids.append(source_id)
    changed_names = sorted(summaries.keys() - unchanged_names)
    exports = snapshot.stage_partitions(changed_names) if changed_names else {}
    for name in changed_names:
        source_id = manifest.last_source_id = manifest.last_source_id + 1
        manifest.partitions[name] = PartitionState(source_id=source_id, **summaries[name]._asdict())
        plan.pending_files.append(PendingFile(exports[name], exports[name].name, source_id))

    # A mistyped future date must not move the cursor past the rows that are yet to be written.
    past_names = [name for name in summaries if name <= str(date.today())]
    dates = [manifest.cursor, *map(date.fromisoformat, past_names)]
    manifest.cursor = max(filter(None, dates), default=None)
    return plan
