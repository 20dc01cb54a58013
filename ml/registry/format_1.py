"""Finds the model versions that a format-1 workspace trained.

Format 1 recorded no owner, and the workspaces on one MLflow store added their versions to the same
registered model. A version is attributed by its training data.
"""

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError
from mlflow.entities.model_registry import ModelVersion

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.ml.model_spec import EVALUATION_WEIGHTS
from basketry.ml.registry.artifact_store import is_private_store
from basketry.ml.registry.version_tags import VersionTags, get_training_run_id
from basketry.ml.registry.versions import VersionStore
from basketry.model_families import COMPLETION
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import CurateMetadata, ExamplesMetadata, ScoreMetadata

PRODUCTS_FILE = "products.parquet"
"""The vocabulary of a format-1 model."""


def select_own_versions(
    config: Config, store: VersionStore, versions: list[ModelVersion]
) -> list[ModelVersion]:
    """Returns those of the `versions` of `store` that the workspace of `config` trained."""
    matcher = _TrainingDataMatcher(config)
    is_own = matcher.is_own_task if store.family.is_finetuned else matcher.is_own_recommender
    results = [(version, is_own(version)) for version in versions]
    own_versions = [version for version, result in results if result]
    if any(result is False for _, result in results):
        return own_versions
    # Nothing indicates a second workspace, so one sign of ownership covers the undecided versions.
    score_record = Workspace(config).get_record(ScoreMetadata)
    scored_run_ids = score_record.fingerprint.split() if score_record else []
    has_scored = any(version.run_id in scored_run_ids for version in versions)
    is_private = is_private_store(config, config.registry_uri)
    return versions if own_versions or has_scored or is_private else []


def select_aliases(
    aliases: dict[str, str], versions: list[ModelVersion], own_versions: list[ModelVersion]
) -> dict[str, str]:
    """Returns the `aliases` that are on `own_versions`, a sorted, non-empty part of `versions`.

    If another workspace's version is champion, the latest own former champion takes its place or,
    without one, the latest own version.
    """
    numbers = [str(version.version) for version in own_versions]
    own_aliases = {alias: number for alias, number in aliases.items() if number in numbers}
    if "champion" not in own_aliases:
        replaced_numbers = {VersionTags(version.tags).previous_champion for version in versions}
        own_aliases["champion"] = max(reversed(numbers), key=replaced_numbers.__contains__)
        if own_aliases.get("challenger") == own_aliases["champion"]:
            del own_aliases["challenger"]
    return own_aliases


class _TrainingDataMatcher:
    """Compares versions with the workspace's tables. None means that the data no longer exists."""

    def __init__(self, config: Config) -> None:
        self._workspace = Workspace(config)
        self._base_store = VersionStore(config, COMPLETION, config.get_registered_name(COMPLETION))
        self._base_versions = self._base_store.list_tagged_versions()
        self._results_by_dataset: dict[str | None, bool | None] = {}

    def is_own_recommender(self, version: ModelVersion) -> bool | None:
        tags, record = VersionTags(version.tags), self._workspace.get_record(CurateMetadata)
        dataset_id, table_version = tags.training_dataset_id, tags.get_table_version("products")
        if record is None or table_version is None:
            return False
        if dataset_id == record.metadata.dataset_id:
            return True
        # Each earlier dataset of this workspace has an earlier version of the table.
        if table_version >= record.table_versions["products"]:
            return False
        if dataset_id not in self._results_by_dataset:
            self._results_by_dataset[dataset_id] = self._compare_products(dataset_id, table_version)
        return self._results_by_dataset[dataset_id]

    def is_own_task(self, version: ModelVersion) -> bool | None:
        tags, record = VersionTags(version.tags), self._workspace.get_record(ExamplesMetadata)
        table_version = tags.get_table_version("task_examples")
        if record is None or table_version is None or not tags.fingerprint:
            return False
        if tags.training_dataset_id in {task.dataset_id for task in record.metadata.root.values()}:
            return True
        if table_version >= record.table_versions["task_examples"]:
            return False
        # The fingerprint names the run of the pretrained model.
        for base_version in self._base_versions:
            if get_training_run_id(base_version) in tags.fingerprint.split():
                return self.is_own_recommender(base_version)
        return None

    def _compare_products(self, dataset_id: str | None, table_version: int) -> bool | None:
        """Compares the basket counts in `products` with those in a model of `dataset_id`."""
        for version in self._base_versions:
            if VersionTags(version.tags).training_dataset_id != dataset_id:
                continue
            try:
                products = delta_tables.read_table(self._workspace, "products", table_version)
            except DeltaError, OSError, pa.ArrowException:  # The version has been vacuumed.
                return None
            try:
                content = self._base_store.download_files(version, EVALUATION_WEIGHTS)
            except BasketryError:
                # The files of a version may be in a workspace that has been moved or deleted.
                if not self._base_store.artifacts.is_foreign(
                    self._base_store.get_artifact_uri(version)
                ):
                    raise
                return None
            vocabulary = pq.read_table(pa.BufferReader(content[PRODUCTS_FILE]))
            return _get_basket_counts(products) == _get_basket_counts(vocabulary)
        return None


def _get_basket_counts(products: pa.Table) -> dict[str, int]:
    rows = products.select(["product_id", "baskets"]).to_pylist()
    return {row["product_id"]: row["baskets"] for row in rows if row["baskets"]}
