"""Decides which registered model belongs to a workspace.

A registered model is created with a tag that names its owner, which is atomic. The first workspace
gets the configured name, and any other one appends its id. A moved workspace updates the tag. A
copy registers its own copies of the versions in use, and never writes to the original's model.
"""

import logging
from contextlib import ExitStack, suppress
from typing import NamedTuple

from mlflow import MlflowException
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from pydantic import BaseModel, Field

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.ml.registry.artifact_store import is_private_store
from basketry.ml.registry.errors import PERMANENT_ERROR_CODES, get_if_exists, is_duplicate_error
from basketry.ml.registry.runs import OWNER_TAG
from basketry.ml.registry.version_tags import TagKey, get_training_run_id
from basketry.ml.registry.versions import VersionStore
from basketry.workspace.identity import IDENTITY_DIRECTORY
from basketry.workspace.manifest import Workspace

logger = logging.getLogger(__name__)

NAME_SUFFIX_LENGTH = 8


class ModelRecord(BaseModel):
    """What a workspace stores about one of its registered models. The fields are stored keys."""

    registered_name: str
    created_at: int | None = None
    """The model's creation timestamp, which distinguishes it from a later one of that name."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """The version numbers that this workspace last assigned. A copy of it starts with these."""
    foreign_versions: list[str] = Field(default_factory=list)
    """The numbers of the versions that other format-1 workspaces added to the model."""


class Resolution(NamedTuple):
    """The registered model that a workspace uses."""

    record: ModelRecord
    model: RegisteredModel | None
    """None until the first version is registered."""
    is_writable: bool = True
    """False in a read-only copy, which reads the model of its original."""


class NameResolver:
    """Finds, creates or takes over the registered model of `store.model_name`."""

    def __init__(self, config: Config, store: VersionStore) -> None:
        self._config, self._store, self._workspace = config, store, Workspace(config)
        self._client, self._identity = store.client, store.identity
        self._configured_name = config.get_registered_name(store.model_name)
        self._record_path = f"{IDENTITY_DIRECTORY}/models/{self._configured_name}"
        self._is_private = is_private_store(config, config.registry_uri)
        self._owner_ids = self._identity.list_owner_ids(self._is_private)

    def resolve_model(self) -> Resolution:
        """Returns the workspace's model. It writes only after an upgrade, a move or a copy."""
        record = self._read_record()
        model = self._get_model(record.registered_name if record else self._configured_name)
        if model and record and model.creation_timestamp == record.created_at:
            if model.tags.get(OWNER_TAG) == self._identity.id:
                return Resolution(record, model)
        elif record or not model or not self._workspace.has_format_1_origin():
            return self._find_model()
        with ExitStack() as stack:
            try:
                stack.enter_context(self._workspace.acquire_lock(self._record_path))
            except OSError:
                return self._resolve_read_only(record, model)
            if self._read_record() == record:
                return self._migrate_model(record, self._get_model(model.name) or model)
        return self.resolve_model()  # Another process has migrated it.

    def get_or_create_model(self) -> Resolution:
        """Returns `resolve_model()`, after creating the registered model if there is none."""
        resolution = self.resolve_model()
        if resolution.model is None:
            resolution = self._create_model()
            self._write_record(resolution.record)
        return resolution

    def record_aliases(self) -> None:
        """Stores the present aliases in the workspace."""
        record, model, _ = self.resolve_model()
        if model:
            self._write_record(record.model_copy(update={"aliases": _get_aliases(model)}))

    def _find_model(self) -> Resolution:
        """Returns the first of the workspace's possible names that is its own or else unused."""
        names = [
            self._configured_name,
            *(f"{self._configured_name}-{id_[:NAME_SUFFIX_LENGTH]}" for id_ in self._owner_ids),
        ]
        models = {name: self._get_model(name) for name in names}
        for model in filter(None, models.values()):
            if model.tags.get(OWNER_TAG) in self._owner_ids:
                return Resolution(_build_record(model), model)
        for name, existing_model in models.items():
            if existing_model is None or self._is_placeholder(existing_model):
                return Resolution(ModelRecord(registered_name=name), None)
        raise BasketryError(
            f"The registered models {' and '.join(names)} belong to other workspaces. Set "
            "mlflow.model_prefix in the config."
        )

    def _is_placeholder(self, model: RegisteredModel) -> bool:
        """An administrator may create an empty model in advance, to grant permissions on it."""
        return OWNER_TAG not in model.tags and not self._open_store(model.name).list_versions()

    def _create_model(self) -> Resolution:
        while (resolution := self._find_model()).model is None:
            name = resolution.record.registered_name
            try:
                self._client.create_registered_model(name, {OWNER_TAG: self._identity.id})
            except MlflowException as error:
                if not is_duplicate_error(error):
                    raise
                if not (model := self._get_model(name)):
                    raise
                if self._is_placeholder(model):
                    self._client.set_registered_model_tag(name, OWNER_TAG, self._identity.id)
        if (name := resolution.record.registered_name) != self._configured_name:
            logger.warning(
                'The registered model "%s" belongs to another workspace. This one uses '
                "models:/%s@champion.",
                self._configured_name,
                name,
            )
        return resolution

    def _migrate_model(self, record: ModelRecord | None, model: RegisteredModel) -> Resolution:
        """Takes over `model`, or imports its versions. Without a `record`, it is of format 1."""
        owner_id = model.tags.get(OWNER_TAG)
        record = record or self._inspect_format_1_model(model)
        if record.created_at is None:
            self._write_record(record)
            return self._find_model()
        if owner_id not in self._owner_ids and (owner_id or not self._can_claim(record, model)):
            return self._import_versions(record, model)
        self._write_record(record)
        try:
            self._client.set_registered_model_tag(model.name, OWNER_TAG, self._identity.id)
        except MlflowException as error:
            # With read-only credentials, the next writer completes the migration.
            if error.error_code not in PERMANENT_ERROR_CODES:
                raise
        return Resolution(record, model)

    def _resolve_read_only(self, record: ModelRecord | None, model: RegisteredModel) -> Resolution:
        record = record or self._inspect_format_1_model(model)
        if record.created_at is None:
            return self._find_model()
        return Resolution(record, model, is_writable=False)

    def _inspect_format_1_model(self, model: RegisteredModel) -> ModelRecord:
        """Returns the record of `model`, or one without `created_at` if no version is own."""
        from basketry.ml.registry import format_1  # Its imports would slow every prediction.

        store = self._open_store(model.name)
        versions = store.list_tagged_versions()
        own_versions = format_1.select_own_versions(self._config, store, versions)
        if not own_versions:
            return ModelRecord(registered_name=model.name)
        own_numbers = {version.version for version in own_versions}
        return ModelRecord(
            registered_name=model.name,
            created_at=model.creation_timestamp,
            aliases=format_1.select_aliases(_get_aliases(model), versions, own_versions),
            foreign_versions=[
                str(version.version) for version in versions if version.version not in own_numbers
            ],
        )

    def _can_claim(self, record: ModelRecord, model: RegisteredModel) -> bool:
        """A model without an owner belongs to the workspace of its champion, not to a copy."""
        champion_number = _get_aliases(model).get("champion")
        if champion_number in record.foreign_versions:
            return False
        if self._is_private or champion_number is None:
            return True
        uri = self._client.get_model_version_download_uri(model.name, champion_number)
        is_copy = self._identity.original_ids or self._store.artifacts.is_copied_from_original(uri)
        return not is_copy

    def _import_versions(self, record: ModelRecord, model: RegisteredModel) -> Resolution:
        """Copies the versions in use from `model` to a registered model of this workspace."""
        source = self._open_store(model.name, record.foreign_versions)
        aliased_versions = {
            alias: version
            for alias, number in record.aliases.items()
            if (version := source.get_version(number))
        }
        # The original may have deleted the recorded champion since.
        if "champion" not in aliased_versions and (
            champion := source.get_aliased_version("champion")
        ):
            aliased_versions["champion"] = champion
        champion = aliased_versions.get("champion")
        previous_champion = source.get_previous_champion(champion) if champion else None

        target = self._open_store(self._create_model().record.registered_name)
        copies: dict[str | None, ModelVersion] = {}
        versions = filter(None, [previous_champion, *aliased_versions.values()])
        for version in sorted(versions, key=lambda version: int(version.version)):
            if str(version.version) not in copies:
                copies[str(version.version)] = _import_version(source, target, version)
        if champion and previous_champion:
            previous_number = str(copies[str(previous_champion.version)].version)
            target.set_tags(
                copies[str(champion.version)], {TagKey.PREVIOUS_CHAMPION: previous_number}
            )
        for alias, version in aliased_versions.items():
            target.set_alias(alias, copies[str(version.version)])
        # The record changes last, so an interrupted import is repeated.
        resolution = self._find_model()
        self._write_record(resolution.record)
        logger.info(
            "Copied %d versions of %s to %s.", len(copies), model.name, target.registered_name
        )
        return resolution

    def _open_store(self, name: str, foreign_versions: list[str] | None = None) -> VersionStore:
        return VersionStore(self._config, self._store.model_name, name, foreign_versions or ())

    def _get_model(self, name: str) -> RegisteredModel | None:
        # Unity Catalog rejects a filter in search_registered_models.
        return get_if_exists(self._client.get_registered_model, name)

    def _read_record(self) -> ModelRecord | None:
        filesystem, path = self._workspace.resolve_path(f"{self._record_path}.json")
        with suppress(FileNotFoundError):
            return ModelRecord.model_validate_json(filesystem.cat_file(path))
        return None

    def _write_record(self, record: ModelRecord) -> None:
        content = record.model_dump_json(indent=1).encode()
        self._workspace.write_file(f"{self._record_path}.json", content)


def _import_version(
    source: VersionStore, target: VersionStore, version: ModelVersion
) -> ModelVersion:
    files_by_weights = source.download_all_files(version)
    tags = {key: value for key, value in version.tags.items() if key != TagKey.PREVIOUS_CHAMPION}
    tags[TagKey.TRAINING_RUN_ID] = get_training_run_id(version)
    tags[TagKey.IMPORTED_FROM] = f"models:/{version.name}/{version.version}"
    with target.start_run(target.model_name):
        return target.create_version(files_by_weights, tags)


def _build_record(model: RegisteredModel) -> ModelRecord:
    return ModelRecord(
        registered_name=model.name, created_at=model.creation_timestamp, aliases=_get_aliases(model)
    )


def _get_aliases(model: RegisteredModel) -> dict[str, str]:
    return {alias: str(number) for alias, number in model.aliases.items()}
