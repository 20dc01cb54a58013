"""The maintenance stage: retention, compaction, vacuuming, and updating the champions' rules."""

import logging
from collections import defaultdict
from datetime import date
from typing import get_args

import pyarrow as pa

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.jobs.operations.file_retention import delete_expired_logs, delete_stale_checkpoints
from basketry.jobs.runtime.storage import Storage, open_storage
from basketry.ml.registry import retention
from basketry.ml.registry.client import ModelRegistry, list_registries
from basketry.ml.registry.version_tags import VersionTags
from basketry.ml.stages.promote import refresh_champion_rules
from basketry.workspace import delta_tables
from basketry.workspace.manifest import TableName, Workspace
from basketry.workspace.metadata import CurateMetadata, IngestMetadata

logger = logging.getLogger(__name__)

APPENDED_TABLES: list[TableName] = ["transactions", "rejected"]
SMALL_FILE_BYTES = 32 * 2**20
MAX_SMALL_FILES = 30


def maintain_tables(config: Config) -> None:
    """Applies `config.retention` to tables, models, checkpoints and logs, and compacts small files.

    It also registers a copy of each champion whose business rules or recent sales are outdated.
    """
    with open_storage(config) as storage:
        delete_expired_logs(storage.workspace, config.retention.log_days)
        delete_stale_checkpoints(storage.workspace, config.retention.model_days)
        _delete_expired_predictions(storage, config.retention.prediction_days)
        _compact_small_files(storage)
        storage.republish_tables()
        deleted_file_count = _vacuum_tables(storage, config)
    registries = list_registries(config)
    for registry in registries:
        if champion := registry.get_aliased_version("champion"):
            refresh_champion_rules(config, registry, champion)
    _delete_expired_models(config, registries)
    if deleted_file_count:
        logger.info("Deleted %s files of old table versions.", f"{deleted_file_count:,}")


def _delete_expired_models(config: Config, registries: list[ModelRegistry]) -> None:
    # A scoring run holds the lock while it uses a former champion.
    with Workspace(config).acquire_writer_lock():
        try:
            for registry in registries:
                if version_count := retention.delete_expired_versions(config, registry):
                    logger.info(
                        "Deleted %d unused versions of %s.", version_count, registry.model_name
                    )
            retention.delete_failed_run_artifacts(config, registries)
        except BasketryError as error:
            # A server may deny deletions, which must not fail every night.
            logger.warning("Unused model versions were not deleted. %s", error)


def _delete_expired_predictions(storage: Storage, retention_days: int) -> None:
    """Keeps the latest `retention_days` scored dates in each table that is partitioned by them.

    Only dates with predictions count, and no future ones, so a wrong year deletes nothing early.
    """
    # Scoring prunes its own record: a basket that is missing from it would be scored again.
    names = storage.workspace.get_table_versions().keys() - {"scored_baskets"}
    dates_by_table = {name: _list_score_dates(storage, name) for name in sorted(names)}
    today = date.today()
    past_dates = sorted({day for dates in dates_by_table.values() for day in dates if day <= today})
    if len(past_dates) <= retention_days:
        return
    first_date = past_dates[-retention_days]
    for name, dates in dates_by_table.items():
        if dates and min(dates) < first_date:
            storage.open_for_update(name).delete(f"score_date < '{first_date}'")


def _list_score_dates(storage: Storage, name: TableName) -> set[date]:
    """Returns the table's `score_date` partitions, which are none if it has no such column."""
    files = _list_data_files(storage, name)
    if "partition.score_date" not in files.column_names:
        return set()
    return set(files["partition.score_date"].drop_null().to_pylist())


def _compact_small_files(storage: Storage) -> None:
    if not storage.workspace.get_record(IngestMetadata):
        return
    for name in APPENDED_TABLES:
        files = _list_data_files(storage, name)
        if (
            len(files)
            and (files["size_bytes"].to_numpy() < SMALL_FILE_BYTES).sum() > MAX_SMALL_FILES
        ):
            storage.open_for_update(name).optimize().executeCompaction()


def _vacuum_tables(storage: Storage, config: Config) -> int:
    """Returns the number of deleted files."""
    workspace, required_versions = storage.workspace, _find_required_versions(storage, config)
    retention_days = config.retention.history_days
    return sum(
        delta_tables.vacuum_table(workspace, name, retention_days, required_versions[name])
        for name in get_args(TableName)
        if delta_tables.get_latest_version(workspace, name) is not None
    )


def _list_data_files(storage: Storage, name: TableName) -> pa.Table:
    return pa.table(delta_tables.open_table(storage.workspace, name).get_add_actions(flatten=True))


def _find_required_versions(storage: Storage, config: Config) -> dict[str, set[int]]:
    """Returns, by table, the published version and those that a model in use was trained on."""
    versions: dict[str, set[int]] = defaultdict(set)
    for name, version in storage.workspace.get_table_versions().items():
        versions[name].add(version)
    if curate_record := storage.workspace.get_record(CurateMetadata):
        versions["transactions"].add(curate_record.metadata.transactions_version)
    for registry in list_registries(config):
        for model_version in registry.list_versions_in_use():
            tags = VersionTags(model_version.tags)
            for name in get_args(TableName) if tags.is_reproducible else ():
                if (table_version := tags.get_table_version(name)) is not None:
                    versions[name].add(table_version)
    return versions
