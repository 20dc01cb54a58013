"""Where a workspace's MLflow artifacts are stored.

Without an MLflow server they are in `<workspace>/mlflow/artifacts`, and MLflow's database has their
absolute locations. Those are rewritten once the workspace has been moved or copied.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

import fsspec
import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from basketry.config.schema import Config
from basketry.workspace.identity import WorkspaceIdentity, normalize_location
from basketry.workspace.manifest import Workspace

logger = logging.getLogger(__name__)

ARTIFACT_DIRECTORY = "mlflow/artifacts"
ARTIFACT_PATTERN = re.compile(
    rf"(.*)/{ARTIFACT_DIRECTORY}(?:/((?:models/m-)?[0-9a-f]{{32}})(?:/.*)?)?"
)
REGISTRY_COLUMNS = [("model_versions", "storage_location"), ("model_versions", "source")]
TRACKING_COLUMNS = [
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("experiments", "artifact_location"),
]


class ArtifactLocation(NamedTuple):
    """A location in the artifact directory of some workspace."""

    workspace: str
    directory: str
    """That of a run or a logged model, relative to `ARTIFACT_DIRECTORY`. Empty for the root."""


def is_private_store(config: Config, uri: str) -> bool:
    """Returns whether `uri` is a SQLite file in the workspace, which a copy of it duplicates."""
    if config.is_remote or not uri.startswith("sqlite:///"):
        return False
    database_path = Path(uri.removeprefix("sqlite:///")).resolve()
    return database_path.is_relative_to(Path(config.workspace).resolve())


class ArtifactStore:
    """The artifact directory of the workspace of `config`.

    Attributes:
        root_uri: The artifact location of its experiments.
    """

    def __init__(self, config: Config, identity: WorkspaceIdentity) -> None:
        self._config, self._identity, self._workspace = config, identity, Workspace(config)
        self.root_uri = f"{config.workspace}/{ARTIFACT_DIRECTORY}"
        # MLflow parses a path as a URI.
        if not config.is_remote and re.search(r"[#?%;]", self.root_uri):
            self.root_uri = Path(self.root_uri).as_uri()

    def is_own(self, uri: str) -> bool:
        """Returns whether `uri` is in this workspace's artifact directory."""
        location = self._parse_location(uri)
        return location is not None and location.workspace == self._identity.location

    def is_foreign(self, uri: str) -> bool:
        """Returns whether `uri` is in the artifact directory of another workspace."""
        return self._parse_location(uri) is not None and not self.is_own(uri)

    def is_copied_from_original(self, uri: str) -> bool:
        """Returns whether both another workspace and this one have the artifacts at `uri`."""
        return self._has_copy(uri) and _has_files(uri)

    def prefer_own_copy(self, uri: str) -> str:
        """Returns the location of this workspace's copy of the artifacts at `uri`, or `uri`."""
        if not self._has_copy(uri):
            return uri
        return self.root_uri + uri.rpartition(f"/{ARTIFACT_DIRECTORY}")[2]

    def delete_artifacts(self, uri: str) -> None:
        """Deletes the artifacts of the run or logged model at `uri`. The caller must own it."""
        location = self._parse_location(uri)
        if location is None:
            get_artifact_repository(uri).delete_artifacts()
        elif self.is_own(uri) and location.directory:
            filesystem, path = self._resolve_directory(location)
            with suppress(FileNotFoundError):
                if self._config.is_remote:
                    filesystem.rm(path, recursive=True)
                else:  # fsspec would expand the path as a glob.
                    shutil.rmtree(path)

    def relocate_artifacts(self, client: MlflowClient) -> None:
        """Replaces this workspace's earlier locations in MLflow's databases by the present one."""
        if self._config.has_mlflow_server or not _is_database(self._config.tracking_uri):
            return
        for experiment in client.search_experiments(ViewType.ALL):
            old_root = experiment.artifact_location
            if not (moved_uris := self._find_moved_uris(old_root)):
                continue
            try:
                # The experiment changes last, so an interrupted relocation is repeated.
                self._replace_root(
                    self._config.registry_uri, REGISTRY_COLUMNS, old_root, moved_uris
                )
                self._replace_root(
                    self._config.tracking_uri, TRACKING_COLUMNS, old_root, moved_uris
                )
            except sqlalchemy.exc.OperationalError:
                # A reader without write permission is served by `prefer_own_copy`.
                if os.access(self._config.local_directory / "mlflow", os.W_OK):
                    raise
            else:
                logger.info("MLflow's artifacts are now in %s.", self.root_uri)

    def _find_moved_uris(self, root: str) -> set[str]:
        """Returns the recorded locations at or below `root` that are now in this workspace."""
        location = self._parse_location(root)
        if location is None or self.is_own(root):
            return set()
        is_private = is_private_store(self._config, self._config.tracking_uri)
        is_original = location.workspace in self._identity.original_locations
        is_former = location.workspace in self._identity.former_locations
        is_in_use = not is_private and _has_files(root)
        if not is_private and not is_former and (is_original or is_in_use):
            return set()
        with _begin_transaction(self._config.tracking_uri) as connection:
            uris = {
                uri
                for table, column in TRACKING_COLUMNS
                for uri in _select_values(connection, table, column)
                if uri.startswith(f"{root}/")
            }
        # Format 1 recorded no location, but the directories of runs and models have unique names.
        directories = self._list_directories()
        own_uris = {
            uri
            for uri in uris
            if (item := self._parse_location(uri)) and item.directory in directories
        }
        if is_in_use:  # Another workspace has been created at the former location.
            return own_uris
        if own_uris or ((is_former or is_original) and not any(map(_has_files, uris))):
            return {root, *uris}
        return set()

    def _list_directories(self) -> set[str]:
        """Returns the `ArtifactLocation.directory` of every run and model that has files here."""
        directories = set()
        for prefix in ("", "models/"):
            filesystem, parent = self._workspace.resolve_path(f"{ARTIFACT_DIRECTORY}/{prefix}")
            with suppress(FileNotFoundError):
                paths = filesystem.ls(parent, detail=False)
                directories |= {prefix + Path(path).name for path in paths}
        return directories

    def _replace_root(
        self, store_uri: str, columns: list[tuple[str, str]], old_root: str, uris: set[str]
    ) -> None:
        """Replaces the prefix `old_root` of each value of `columns` that is in `uris`."""
        if not _is_database(store_uri):
            return
        with _begin_transaction(store_uri) as connection:
            for table, name in columns:
                statement = sqlalchemy.text(f"update {table} set {name} = :new where {name} = :old")
                for uri in _select_values(connection, table, name) & uris:
                    new_uri = self.root_uri + uri.removeprefix(old_root)
                    connection.execute(statement, {"new": new_uri, "old": uri})

    def _has_copy(self, uri: str) -> bool:
        location = self._parse_location(uri)
        if location is None or not location.directory or self.is_own(uri):
            return False
        filesystem, path = self._resolve_directory(location)
        return bool(filesystem.exists(path))

    def _resolve_directory(
        self, location: ArtifactLocation
    ) -> tuple[fsspec.AbstractFileSystem, str]:
        return self._workspace.resolve_path(f"{ARTIFACT_DIRECTORY}/{location.directory}")

    def _parse_location(self, uri: str) -> ArtifactLocation | None:
        """Returns None for a location outside of every workspace, such as an MLflow server's."""
        match = ARTIFACT_PATTERN.fullmatch(_decode_uri(uri))
        if not match or self._config.has_mlflow_server:
            return None
        return ArtifactLocation(normalize_location(match[1]), match[2] or "")


@contextmanager
def _begin_transaction(store_uri: str) -> Iterator[sqlalchemy.Connection]:
    engine = sqlalchemy.create_engine(store_uri, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        yield connection


def _select_values(connection: sqlalchemy.Connection, table: str, column: str) -> set[str]:
    return set(filter(None, connection.scalars(sqlalchemy.text(f"select {column} from {table}"))))


def _is_database(store_uri: str) -> bool:
    return store_uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


def _decode_uri(uri: str) -> str:
    return unquote(urlparse(uri).path) if uri.startswith("file:") else uri


def _has_files(uri: str) -> bool:
    """Returns whether `uri` exists. One that cannot be inspected counts as existing."""
    location = _decode_uri(uri)
    try:
        if "://" in location:
            filesystem, path = fsspec.url_to_fs(location, use_listings_cache=False)
            filesystem.info(path)
        else:
            Path(location).stat()
    except (OSError, ImportError) as error:
        return not isinstance(error, FileNotFoundError)
    return True
