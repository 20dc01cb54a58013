"""Connects to MLflow, and reads and writes a workspace's experiments and runs."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from itertools import count
from pathlib import Path
from typing import Concatenate

import mlflow
from mlflow import ActiveRun, MlflowClient, MlflowException
from mlflow.entities import Metric, Run, RunInfo, RunTag, ViewType
from mlflow.entities.model_registry import ModelVersion
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from basketry.config.schema import Config
from basketry.errors import MLFLOW_RUN_LINK_PREFIX, TemporaryError
from basketry.ml.registry.artifact_store import ArtifactStore, is_private_store
from basketry.ml.registry.errors import get_if_exists, is_duplicate_error, translate_mlflow_errors
from basketry.workspace.identity import load_identity
from basketry.workspace.manifest import Workspace

logger = logging.getLogger(__name__)

OWNER_TAG = "basketry_workspace"
"""The stored tag of a run or a registered model. Its value is the id of a workspace."""


def translate_errors[T: RunTracker, **P, R](
    method: Callable[Concatenate[T, P], R],
) -> Callable[Concatenate[T, P], R]:
    """Decorates a method of a `RunTracker` with `translate_mlflow_errors`."""

    @wraps(method)
    def call_method(tracker: T, /, *args: P.args, **kwargs: P.kwargs) -> R:
        with translate_mlflow_errors(tracker._config):
            return method(tracker, *args, **kwargs)

    return call_method


class RunTracker:
    """The MLflow tracking store of `config`. Constructing it also sets MLflow's global URIs."""

    def __init__(self, config: Config) -> None:
        # MLflow would print the server's address, including any password.
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        for library in ("mlflow", "alembic"):
            logging.getLogger(library).setLevel(logging.ERROR)
        self._config = config
        self.identity = load_identity(Workspace(config))
        self.artifacts = ArtifactStore(config, self.identity)
        self._is_private = is_private_store(config, config.tracking_uri)
        (config.local_directory / "mlflow").mkdir(parents=True, exist_ok=True)
        # MLflow caches artifact locations by run id, and a copied store has the same ids.
        _artifact_repos_cache.clear()
        mlflow.set_tracking_uri(config.tracking_uri)
        _set_registry_uri(config.registry_uri)
        with translate_mlflow_errors(config):
            self.client = MlflowClient(config.tracking_uri, config.registry_uri)
            self.artifacts.relocate_artifacts(self.client)

    @contextmanager
    def start_run(
        self, run_name: str | None = None, resume_run_id: str | None = None
    ) -> Iterator[ActiveRun]:
        """Yields the run `resume_run_id` if it is active and own, or else a new run `run_name`."""
        with translate_mlflow_errors(self._config):
            if existing_run := self.get_active_run(resume_run_id):
                mlflow.set_experiment(experiment_id=existing_run.info.experiment_id)
                run = mlflow.start_run(resume_run_id)
            else:
                mlflow.set_experiment(experiment_id=self._get_or_create_experiment())
                run = mlflow.start_run(
                    run_name=run_name,
                    nested=mlflow.active_run() is not None,
                    tags={OWNER_TAG: self.identity.id},
                )
            try:
                with run:
                    self.log_run_link(run.info)
                    yield run
            except MlflowException:
                if self.get_active_run(run.info.run_id):
                    raise
                raise TemporaryError(
                    f"The MLflow run {run.info.run_id} was deleted while in progress. Run the "
                    "command again."
                ) from None

    def _get_or_create_experiment(self) -> str:
        """Returns the id of the first of `name`, `name-2`, `name-3`, ... that can take new runs.

        A deleted experiment reserves its name, and restoring it would also restore its runs. An
        experiment that stores artifacts in another workspace is that workspace's.
        """
        configured_name = name = self._config.mlflow.experiment
        # Only a server has its own artifact root. The default is ./mlruns.
        artifact_root = None if self._config.has_mlflow_server else self.artifacts.root_uri
        suffixes, reason = count(2), None
        while True:
            if not (experiment := self.client.get_experiment_by_name(name)):
                try:
                    experiment_id = str(self.client.create_experiment(name, artifact_root))
                except MlflowException as error:
                    # A concurrent stage, or another workspace, may have created it.
                    if is_duplicate_error(error) and self.client.get_experiment_by_name(name):
                        continue
                    raise
                if reason:
                    message = 'The MLflow experiment "%s" %s. New runs go to "%s".'
                    logger.warning(message, configured_name, reason, name)
                return experiment_id
            if self.artifacts.is_foreign(experiment.artifact_location):
                reason = reason or "belongs to another workspace"
            elif experiment.lifecycle_stage == "active":
                return str(experiment.experiment_id)
            reason, name = reason or "is deleted", f"{configured_name}-{next(suffixes)}"

    def _is_own_run(self, run: Run, is_store_private: bool) -> bool:
        if self.artifacts.is_foreign(run.info.artifact_uri):
            return False
        if owner_id := run.data.tags.get(OWNER_TAG):
            return owner_id in self.identity.list_owner_ids(is_store_private)
        # The run is of format 1. In a shared store, a copy leaves it to the original.
        return is_store_private or not self.identity.original_ids

    def owns_artifacts(self, uri: str, run: Run | None) -> bool:
        """Returns whether no other workspace can need the artifacts that `run` logged to `uri`."""
        if self.artifacts.is_own(uri):
            return True
        # Copying a private store does not copy the artifacts that are outside of the workspace.
        is_own_run = run is not None and self._is_own_run(run, is_store_private=False)
        return is_own_run and not self.artifacts.is_foreign(uri)

    @translate_errors
    def list_own_runs(self) -> list[Run]:
        """Returns the runs, deleted or not, that are tagged as this workspace's."""
        experiment_ids = [
            experiment.experiment_id
            for experiment in mlflow.search_experiments(ViewType.ALL)
            if experiment.name.startswith(self._config.mlflow.experiment)
        ]
        return [
            run
            for owner_id in self.identity.list_owner_ids(self._is_private)
            if experiment_ids
            for run in mlflow.search_runs(
                experiment_ids,
                f"tags.{OWNER_TAG} = '{owner_id}'",
                ViewType.ALL,
                output_format="list",
            )
        ]

    @translate_errors
    def get_run(self, run_id: str | None) -> Run | None:
        """Returns the run, even if it is soft-deleted, or None once `mlflow gc` has purged it."""
        return get_if_exists(self.client.get_run, run_id) if run_id else None

    @translate_errors
    def get_active_run(self, run_id: str | None) -> Run | None:
        """Returns the run, or None if it is deleted, in a deleted experiment, or not an own run."""
        run = self.get_run(run_id)
        if not run or run.info.lifecycle_stage != "active":
            return None
        if not self._is_own_run(run, self._is_private):
            return None
        experiment = get_if_exists(self.client.get_experiment, run.info.experiment_id)
        return run if experiment and experiment.lifecycle_stage == "active" else None

    def is_run_unfinished(self, run_id: str | None) -> bool:
        """Returns whether the run is neither deleted nor successfully finished."""
        run = self.get_active_run(run_id)
        return run is not None and run.info.status != "FINISHED"

    def terminate_run(self, run_id: str) -> None:
        """Sets the status of the run to KILLED, unless it is deleted."""
        self._write_to_run(run_id, lambda run_id: self.client.set_terminated(run_id, "KILLED"))

    def log_to_run(
        self, version: ModelVersion, metrics: Sequence[Metric], tags: Mapping[str, str]
    ) -> None:
        """Logs `metrics` and `tags` to the run of `version`, unless that is deleted."""
        run_tags = [RunTag(key, value) for key, value in tags.items()]
        self._write_to_run(
            version.run_id, lambda run_id: self.client.log_batch(run_id, metrics, tags=run_tags)
        )

    def log_artifact(self, version: ModelVersion, path: Path) -> None:
        """Uploads the file at `path` to the run of `version`, unless that is deleted."""
        self._write_to_run(
            version.run_id, lambda run_id: self.client.log_artifact(run_id, str(path))
        )

    @translate_errors
    def _write_to_run(self, run_id: str | None, write: Callable[[str], object]) -> None:
        """Skips `write` if the run is deleted, before or during the call."""
        if run := self.get_active_run(run_id):
            try:
                write(run.info.run_id)
            except MlflowException:
                if self.get_active_run(run_id):
                    raise

    def log_run_link(self, version_or_run: ModelVersion | RunInfo) -> None:
        """Logs the URL of the run, if BASKETRY_MLFLOW_UI shows that there is an MLflow UI."""
        if "BASKETRY_MLFLOW_UI" not in os.environ:
            return
        if run := self.get_active_run(version_or_run.run_id):
            path = f"experiments/{run.info.experiment_id}/runs/{run.info.run_id}"
            logger.info("%s%s/#/%s", MLFLOW_RUN_LINK_PREFIX, self._config.mlflow_ui, path)


def _set_registry_uri(uri: str) -> None:
    """Restores MLFLOW_REGISTRY_URI afterwards: it would override the config of a child process."""
    original = os.environ.get("MLFLOW_REGISTRY_URI")
    mlflow.set_registry_uri(uri)
    if original is None:
        os.environ.pop("MLFLOW_REGISTRY_URI", None)
    else:
        os.environ["MLFLOW_REGISTRY_URI"] = original
