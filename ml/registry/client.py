"""A workspace's champion, challenger and other versions of one model."""

import logging
from collections.abc import Iterator, Mapping
from datetime import date
from typing import override

from mlflow.entities.model_registry import ModelVersion, RegisteredModel

from basketry.config.schema import Config
from basketry.errors import BasketryError, TemporaryError
from basketry.ml.model_spec import (
    EVALUATION_WEIGHTS,
    InitialModel,
    ModelFiles,
    Weights,
)
from basketry.ml.registry.ownership import NameResolver, Resolution
from basketry.ml.registry.runs import translate_errors
from basketry.ml.registry.version_tags import TagKey, VersionTags, get_training_run_id
from basketry.ml.registry.versions import VersionStore
from basketry.model_families import COMPLETION
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import ForgetMetadata

logger = logging.getLogger(__name__)


class ModelRegistry(VersionStore):
    """The registered model that the workspace owns for the recommender or task `model_name`.

    The pipeline's state is in version tags, because a user can delete any run or experiment.
    MLflow errors are raised as BasketryError or TemporaryError.
    """

    def __init__(self, config: Config, model_name: str = COMPLETION) -> None:
        self._forget_request_count = _count_forget_requests(config)
        super().__init__(config, model_name, config.get_registered_name(model_name))
        self._resolver = NameResolver(config, self)
        self._resolution: Resolution | None = None

    @property
    @override
    def registered_name(self) -> str:
        """The name in `models:/` URIs. It has a suffix if another workspace owns the plain name."""
        return (self._resolution or self._resolve_model()).record.registered_name

    @translate_errors
    def _resolve_model(self) -> Resolution:
        self._resolution = self._resolver.resolve_model()
        self._foreign_versions = self._resolution.record.foreign_versions
        return self._resolution

    @override
    def _get_registered_model(self) -> RegisteredModel | None:
        return self._resolve_model().model

    @override
    def _get_writable_name(self) -> str:
        resolution = self._resolve_model()
        if not resolution.is_writable:
            raise BasketryError(f"The workspace {self._config.workspace} is not writable.")
        return resolution.record.registered_name

    @override
    def _fetch_version(self, version_number: str | None) -> ModelVersion | None:
        # Until this workspace has created its model, another one may take the name.
        has_model = (self._resolution and self._resolution.model) or self._get_registered_model()
        return super()._fetch_version(version_number) if has_model else None

    # Reading versions

    def require_champion(self) -> ModelVersion:
        """Returns the champion. Raises BasketryError if the model has not been trained."""
        if champion := self.get_aliased_version("champion"):
            return champion
        raise BasketryError(
            f"There is no {self.model_name} model yet. "
            f"Run `basketry {self.family.training_command}` first."
        )

    def require_latest_version(self) -> ModelVersion:
        """Returns the challenger or, if there is none, `require_champion()`."""
        return self.get_aliased_version("challenger") or self.require_champion()

    def get_champion_as_of(self, as_of_date: date) -> ModelVersion:
        """Returns the latest champion with no training data after `as_of_date`.

        If every retained champion has later training data, it returns the current one.
        """
        for version in self._iterate_champions():
            last_day = VersionTags(version.tags).last_day
            if last_day is None or last_day <= as_of_date:
                return version
        return self.require_champion()

    def _iterate_champions(self) -> Iterator[ModelVersion]:
        """Yields the champion and then its predecessors, latest first."""
        yield (champion := self.require_champion())
        yield from self.iterate_previous_champions(champion)

    def list_versions_in_use(self) -> list[ModelVersion]:
        """Returns the versions with any alias, and the one that a rollback would restore."""
        model = self._get_registered_model()
        if not model or not (champion := self.get_version(model.aliases.get("champion"))):
            return []
        aliased_versions = (self.get_version(number) for number in model.aliases.values())
        return list(filter(None, [*aliased_versions, self.get_previous_champion(champion)]))

    def find_up_to_date_version(self, fingerprint: str) -> ModelVersion | None:
        """Returns the latest version if it has `fingerprint`, and logs that it is up to date."""
        version = self.get_aliased_version("challenger") or self.get_aliased_version("champion")
        if not version or VersionTags(version.tags).fingerprint != fingerprint:
            return None
        logger.info("%s version %s is up to date.", self.model_name, version.version)
        return version

    def load_initial_model(self, version: ModelVersion) -> InitialModel:
        """Returns the evaluation weights and tags of `version`, for a warm start or fine-tuning."""
        tags = VersionTags(version.tags)
        return InitialModel(
            description=f"{version.name} version {version.version}",
            evaluation_files=self.download_files(version, EVALUATION_WEIGHTS),
            holdout_tag=tags.holdout,
            settings=tags.settings,
            epoch_count=tags.epoch_count,
            is_reproducible=tags.is_reproducible,
        )

    # Writing versions

    @override
    @translate_errors
    def set_alias(self, alias: str, version: ModelVersion) -> None:
        super().set_alias(alias, version)
        self._resolver.record_aliases()

    @translate_errors
    def set_champion(self, version: ModelVersion) -> None:
        """Makes the challenger `version` champion, and records its predecessor for a rollback."""
        champion_numbers = [str(champion.version) for champion in self._iterate_champions()]
        # For an earlier champion, a new predecessor would create a cycle.
        if str(version.version) not in champion_numbers:
            self.set_tags(version, {TagKey.PREVIOUS_CHAMPION: champion_numbers[0]})
        self.set_alias("champion", version)
        self.client.delete_registered_model_alias(self.registered_name, "challenger")
        self._resolver.record_aliases()

    def register_version(
        self, files_by_weights: Mapping[Weights, ModelFiles], tags: Mapping[str, str]
    ) -> ModelVersion:
        """Logs the files to the active run, and returns the new version.

        The first version of a model becomes champion, and each later one challenger.
        """
        if _count_forget_requests(self._config) != self._forget_request_count:
            raise TemporaryError(
                "Customers were forgotten during training, so the model was not registered. Run "
                "the command again to train without them."
            )
        version = self.create_version(files_by_weights, tags)
        has_champion = self.get_aliased_version("champion") is not None
        self.set_alias("challenger" if has_champion else "champion", version)
        return version

    def copy_version(
        self,
        version: ModelVersion,
        changed_files: Mapping[Weights, ModelFiles],
        tags: Mapping[str, str],
    ) -> ModelVersion:
        """Returns a new version without an alias: `version`, with `changed_files` and `tags`.

        It is logged to the run of `version`, or to a new run if that one is deleted or foreign.
        """
        files_by_weights = {
            weights: {**files, **changed_files.get(weights, {})}
            for weights, files in self.download_all_files(version).items()
        }
        copy_tags = {**version.tags, TagKey.TRAINING_RUN_ID: get_training_run_id(version), **tags}
        with self.start_run(self.model_name, version.run_id):
            return self.create_version(files_by_weights, copy_tags)

    @override
    @translate_errors
    def create_version(
        self, files_by_weights: Mapping[Weights, ModelFiles], tags: Mapping[str, str]
    ) -> ModelVersion:
        self._resolver.get_or_create_model()
        return super().create_version(files_by_weights, tags)


def list_registries(config: Config) -> list[ModelRegistry]:
    """Returns a registry for each recommender and each task of `config`."""
    return [ModelRegistry(config, model_name) for model_name in config.model_names]


def _count_forget_requests(config: Config) -> int:
    record = Workspace(config).get_record(ForgetMetadata)
    return record.metadata.request_count if record else 0
