"""Reads and writes the versions and aliases of one registered model."""

import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import mlflow
from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from basketry.config.schema import Config
from basketry.ml.model_spec import (
    EVALUATION_WEIGHTS,
    SERVING_WEIGHTS,
    ModelFiles,
    Weights,
)
from basketry.ml.registry.errors import get_if_exists
from basketry.ml.registry.packaging import log_pyfunc_model
from basketry.ml.registry.runs import RunTracker, translate_errors
from basketry.ml.registry.tag_encoding import decode_long_tags, encode_long_tags
from basketry.ml.registry.version_tags import VersionTags
from basketry.model_families import get_model_family

REGISTERED_TAG = "registered_as"
"""The stored tag of a logged model that has become a version. Its value is the registered name."""


class VersionStore(RunTracker):
    """The registered model `registered_name`, which holds versions of the model `model_name`.

    The versions whose numbers are in `foreign_versions` are treated as absent.
    """

    def __init__(
        self,
        config: Config,
        model_name: str,
        registered_name: str,
        foreign_versions: Collection[str] = (),
    ) -> None:
        super().__init__(config)
        self.model_name, self.family = model_name, get_model_family(model_name)
        self._registered_name, self._foreign_versions = registered_name, foreign_versions

    @property
    def registered_name(self) -> str:
        """The name in `models:/` URIs."""
        return self._registered_name

    def _get_writable_name(self) -> str:
        return self.registered_name

    @translate_errors
    def _get_registered_model(self) -> RegisteredModel | None:
        return get_if_exists(self.client.get_registered_model, self.registered_name)

    def get_version(self, version_number: str | None) -> ModelVersion | None:
        """Returns the version with its long tags decoded, or None if it is deleted or foreign."""
        version = self._fetch_version(version_number)
        return None if str(version_number) in self._foreign_versions else version

    @translate_errors
    def _fetch_version(self, version_number: str | None) -> ModelVersion | None:
        if not version_number:
            return None
        version: ModelVersion | None = get_if_exists(
            self.client.get_model_version, self.registered_name, version_number
        )
        return version and decode_long_tags(version)

    def get_aliased_version(self, alias: str) -> ModelVersion | None:
        """Returns the version that has `alias`, if there is one."""
        model = self._get_registered_model()
        return self.get_version(model.aliases.get(alias)) if model else None

    def get_previous_champion(self, version: ModelVersion) -> ModelVersion | None:
        """Returns the champion that `version` replaced, unless that has been deleted."""
        return next(self.iterate_previous_champions(version), None)

    def iterate_previous_champions(self, version: ModelVersion) -> Iterator[ModelVersion]:
        """Yields the champions before `version`, latest first."""
        number, visited_numbers = VersionTags(version.tags).previous_champion, set()
        while number not in visited_numbers and (predecessor := self._fetch_version(number)):
            if number not in self._foreign_versions:
                yield predecessor
            visited_numbers.add(number)
            number = VersionTags(predecessor.tags).previous_champion

    @translate_errors
    def list_versions(self) -> list[ModelVersion]:
        """Returns all versions. Unity Catalog omits their tags here: `get_version` reads them."""
        if not self._get_registered_model():
            return []
        versions = self.search_versions(f"name='{self.registered_name}'")
        return [item for item in versions if str(item.version) not in self._foreign_versions]

    @translate_errors
    def search_versions(self, filter_string: str) -> list[ModelVersion]:
        """Returns the versions of all registered models that match MLflow's `filter_string`."""
        page = self.client.search_model_versions(filter_string)
        versions = list(page)
        while page.token:
            page = self.client.search_model_versions(filter_string, page_token=page.token)
            versions += page
        return versions

    def list_tagged_versions(self) -> list[ModelVersion]:
        """Returns all versions with their tags, oldest first."""
        versions = sorted(self.list_versions(), key=lambda version: int(version.version))
        if not self._config.uses_unity_catalog:
            return versions
        return list(filter(None, (self.get_version(version.version) for version in versions)))

    @translate_errors
    def get_artifact_uri(self, version: ModelVersion) -> str:
        """Returns the location that the registry records for the files of `version`."""
        return str(self.client.get_model_version_download_uri(version.name, version.version))

    @translate_errors
    def download_files(self, version: ModelVersion, weights: Weights) -> dict[str, bytes]:
        """Returns the files of the serving or evaluation `weights` of `version`, by file name."""
        if self._config.uses_unity_catalog:
            # Its storage needs temporary credentials, which MLflow requests only for models:/ URIs.
            model_uri = f"models:/{self.registered_name}/{version.version}"
        else:
            model_uri = self.artifacts.prefer_own_copy(self.get_artifact_uri(version))
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = mlflow.artifacts.download_artifacts(
                f"{model_uri}/artifacts/{weights}", dst_path=temporary_directory
            )
            return {path.name: path.read_bytes() for path in Path(directory).iterdir()}

    def download_all_files(self, version: ModelVersion) -> dict[Weights, dict[str, bytes]]:
        """Returns `download_files` for both the serving and the evaluation weights."""
        all_weights: list[Weights] = [SERVING_WEIGHTS, EVALUATION_WEIGHTS]
        return {weights: self.download_files(version, weights) for weights in all_weights}

    @translate_errors
    def set_alias(self, alias: str, version: ModelVersion) -> None:
        """Moves `alias` to `version`."""
        self.client.set_registered_model_alias(self._get_writable_name(), alias, version.version)

    @translate_errors
    def set_tags(self, version: ModelVersion, tags: Mapping[str, str]) -> None:
        """Stores `tags` on the registered version. The object `version` is not updated."""
        name = self._get_writable_name()
        for key, value in self._encode_tags(tags).items():
            self.client.set_model_version_tag(name, version.version, key, value)

    def _encode_tags(self, tags: Mapping[str, str]) -> dict[str, str]:
        return encode_long_tags(tags) if self._config.uses_unity_catalog else dict(tags)

    @translate_errors
    def create_version(
        self, files_by_weights: Mapping[Weights, ModelFiles], tags: Mapping[str, str]
    ) -> ModelVersion:
        """Logs the files to the active run, and returns a new version without an alias."""
        name = self._get_writable_name()
        logged_model = log_pyfunc_model(self._config, self.model_name, files_by_weights)
        source = logged_model.model_uri
        model_id: str | None = logged_model.model_id
        registry_uri = self._config.registry_uri
        if registry_uri.startswith("http") and registry_uri != self._config.tracking_uri:
            # A registry server resolves model_id in its own tracking store. It accepts an object
            # store's URI without one.
            location = self.client.get_logged_model(logged_model.model_id).artifact_location
            if not location.startswith(("/", "file:", "mlflow-artifacts:")):
                source, model_id = location, None
        version = self.client.create_model_version(
            name,
            source,
            logged_model.run_id,
            tags=self._encode_tags(tags),
            model_id=model_id,
        )
        self.client.set_logged_model_tags(logged_model.model_id, {REGISTERED_TAG: name})
        return decode_long_tags(version)
