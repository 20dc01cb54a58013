"""Deletes the model versions that no alias or rollback needs, and the artifacts of failed runs."""

import re
import time

import mlflow
from mlflow.entities import LoggedModel, Run
from mlflow.entities.model_registry import ModelVersion

from basketry.config.schema import Config
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.errors import get_if_exists, translate_mlflow_errors
from basketry.ml.registry.runs import RunTracker
from basketry.ml.registry.version_tags import TagKey, VersionTags, get_training_run_id
from basketry.ml.registry.versions import REGISTERED_TAG

SUPERSEDED_COPY_DAYS = 2
"""The retention of a copy that a later copy has replaced. New sales create one every night."""
IN_PROGRESS_DAYS = 1
"""Until this age, a model without a version or an alias may belong to a running command."""
ARTIFACTS_DELETED_TAG = "artifacts_deleted"
SECONDS_PER_DAY = 86_400


def delete_expired_versions(config: Config, registry: ModelRegistry) -> int:
    """Deletes unused versions older than `retention.model_days`, and returns their number.

    The files of a version go with it, and the artifacts of a run with its last version. The run's
    parameters and metrics stay.
    """
    versions = registry.list_tagged_versions()
    numbers_in_use = {str(version.version) for version in registry.list_versions_in_use()}
    if not numbers_in_use:
        return 0
    expired_versions = _select_expired(versions, numbers_in_use, config.retention.model_days)
    _relink_previous_champions(registry, versions, expired_versions)
    deleted_count = 0
    with translate_mlflow_errors(config):
        for version in expired_versions:
            # An alias may have moved since the listing.
            if all(version.version != used.version for used in registry.list_versions_in_use()):
                versions = [other for other in versions if other is not version]
                _delete_version(config, registry, version, versions)
                deleted_count += 1
    return deleted_count


def delete_failed_run_artifacts(config: Config, registries: list[ModelRegistry]) -> None:
    """Deletes what failed or killed commands logged more than `retention.model_days` days ago."""
    tracker = RunTracker(config)
    retention_days = max(config.retention.model_days, IN_PROGRESS_DAYS)
    versions = [version for registry in registries for version in registry.list_versions()]
    runs = {run.info.run_id: run for run in tracker.list_own_runs()}
    registered_ids = set(map(_get_logged_model_id, versions))
    with translate_mlflow_errors(config):
        for model in _list_logged_models(list(runs.values())):
            if (
                model.source_run_id in runs
                and model.name in config.model_names
                and REGISTERED_TAG not in model.tags
                and model.model_id not in registered_ids
                and _get_age_days(model.creation_timestamp) > retention_days
            ):
                _delete_logged_model(tracker, model, runs[model.source_run_id])
        for run_id in runs.keys() - {version.run_id for version in versions}:
            run = runs[run_id]
            if (
                run.info.status != "FINISHED"
                and _get_age_days(run.info.end_time or run.info.start_time) > retention_days
            ):
                _delete_run_artifacts(tracker, run)


def _select_expired(
    versions: list[ModelVersion], numbers_in_use: set[str], retention_days: int
) -> list[ModelVersion]:
    former_champions = {VersionTags(version.tags).previous_champion for version in versions}
    latest_by_weights = {get_training_run_id(version): version for version in versions}
    last_number_in_use = max(map(int, numbers_in_use))

    def get_retention_days(version: ModelVersion) -> int:
        if int(version.version) > last_number_in_use:
            return max(retention_days, IN_PROGRESS_DAYS)
        is_superseded_copy = (
            VersionTags(version.tags).training_run_id is not None
            and latest_by_weights[get_training_run_id(version)] is not version
            and str(version.version) not in former_champions
        )
        return min(retention_days, SUPERSEDED_COPY_DAYS) if is_superseded_copy else retention_days

    return [
        version
        for version in versions
        if str(version.version) not in numbers_in_use
        and _get_age_days(version.creation_timestamp) > get_retention_days(version)
    ]


def _relink_previous_champions(
    registry: ModelRegistry, versions: list[ModelVersion], expired_versions: list[ModelVersion]
) -> None:
    """Makes each remaining version's `previous` tag skip the expired versions."""
    expired_numbers = {str(version.version) for version in expired_versions}
    for version in versions:
        number = VersionTags(version.tags).previous_champion
        if number not in expired_numbers or str(version.version) in expired_numbers:
            continue
        for predecessor in registry.iterate_previous_champions(version):
            if str(predecessor.version) not in expired_numbers:
                registry.set_tags(version, {TagKey.PREVIOUS_CHAMPION: str(predecessor.version)})
                break


def _delete_version(
    config: Config, registry: ModelRegistry, version: ModelVersion, remaining: list[ModelVersion]
) -> None:
    """Deletes the version last, so that an interrupted deletion is repeated."""
    client, run = registry.client, registry.get_run(version.run_id)
    # Unity Catalog stores its own copy of a version's files, and cannot search by run.
    run_versions = [other for other in remaining if other.run_id == version.run_id]
    is_shared = False
    if version.run_id and not config.uses_unity_catalog:
        run_versions = [
            other
            for other in registry.search_versions(f"run_id='{version.run_id}'")
            if (other.name, str(other.version)) != (version.name, str(version.version))
        ]
        # A user may have registered the same files under another name.
        is_shared = registry.get_artifact_uri(version) in map(
            registry.get_artifact_uri, run_versions
        )
    if not is_shared and (model_id := _get_logged_model_id(version)):
        if model := get_if_exists(client.get_logged_model, model_id):
            _delete_logged_model(registry, model, run)
        elif registry.artifacts.is_own(uri := registry.get_artifact_uri(version)):
            registry.artifacts.delete_artifacts(uri)
    if run and not run_versions:
        _delete_run_artifacts(registry, run)
    client.delete_model_version(version.name, version.version)


def _delete_logged_model(tracker: RunTracker, model: LoggedModel, run: Run | None) -> None:
    if tracker.owns_artifacts(model.artifact_location, run):
        tracker.artifacts.delete_artifacts(model.artifact_location)
        tracker.client.delete_logged_model(model.model_id)


def _delete_run_artifacts(tracker: RunTracker, run: Run) -> None:
    if ARTIFACTS_DELETED_TAG in run.data.tags:
        return
    if tracker.owns_artifacts(run.info.artifact_uri, run):
        tracker.artifacts.delete_artifacts(run.info.artifact_uri)
        if tracker.get_active_run(run.info.run_id):
            tracker.client.set_tag(run.info.run_id, ARTIFACTS_DELETED_TAG, "true")


def _list_logged_models(runs: list[Run]) -> list[LoggedModel]:
    """Returns the logged models of the experiments of `runs`."""
    experiment_ids = sorted({run.info.experiment_id for run in runs})
    return mlflow.search_logged_models(experiment_ids, output_format="list") if runs else []


def _get_logged_model_id(version: ModelVersion) -> str | None:
    """Not every registry stores `model_id`, but the source URI also contains it."""
    match = re.search(r"m-[0-9a-f]{32}", f"{version.model_id} {version.source}")
    return match[0] if match else None


def _get_age_days(timestamp_milliseconds: int) -> float:
    return (time.time() - timestamp_milliseconds / 1000) / SECONDS_PER_DAY
