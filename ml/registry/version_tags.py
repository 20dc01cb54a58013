"""The tags of a model version, which hold the state of the pipeline."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, Final

from mlflow.entities.model_registry import ModelVersion

from basketry.ml.model_spec import Scores


class TagKey:
    """The stored tag keys. Registered versions have them, so the values must not change."""

    # Written by training.
    FINGERPRINT: Final = "inputs"
    HOLDOUT: Final = "holdout"
    LAST_DAY: Final = "last_day"
    SETTINGS: Final = "settings"
    EPOCH_COUNT: Final = "epochs"
    RULES_FINGERPRINT: Final = "rules"
    SALES_FINGERPRINT: Final = "recent_sales"
    PRETRAINED_SOURCE: Final = "base"
    # Written by evaluation.
    SCORES: Final = "scores"
    DECILE_SCORES: Final = "decile_scores"
    BASELINE_SETTINGS: Final = "baseline_settings"
    EVALUATION_DATASET_ID: Final = "evaluated_on"
    # Written by promotion and rollback.
    REJECTED_FALLBACKS: Final = "baselines_tried"
    FALLBACK_NOTE: Final = "served_by"
    COMPARISON: Final = "comparison"
    COMPARISON_ID: Final = "contest"
    DECISION: Final = "decision"
    PREVIOUS_CHAMPION: Final = "previous"
    ROLLED_BACK: Final = "rolled_back"
    TRAINING_RUN_ID: Final = "training_run_id"
    # Written when a workspace copies a version from the registered model of another.
    IMPORTED_FROM: Final = "imported_from"
    # Written by `basketry forget`.
    IRREPRODUCIBLE: Final = "irreproducible"


@dataclass(frozen=True)
class VersionTags:
    """Typed read access to `ModelVersion.tags`. An unset tag reads as None or as empty."""

    tags: Mapping[str, str]

    @property
    def fingerprint(self) -> str | None:
        """Identifies the data and the settings of the training run."""
        return self.tags.get(TagKey.FINGERPRINT)

    @property
    def training_dataset_id(self) -> str | None:
        """The id of the training data, which is the first word of the fingerprint."""
        return self.fingerprint.split()[0] if self.fingerprint else None

    @property
    def holdout(self) -> str:
        """The value of `ModelSpec.get_holdout_tag` at training. Every trained version has it."""
        return self.tags[TagKey.HOLDOUT]

    @property
    def last_day(self) -> date | None:
        """The last date of the training data. None if the data has no dates."""
        value = self.tags.get(TagKey.LAST_DAY)
        return date.fromisoformat(value) if value else None

    @property
    def settings(self) -> dict[str, Any]:
        """The config section that a recommender was trained with."""
        return self._parse_json(TagKey.SETTINGS)

    @property
    def epoch_count(self) -> int | None:
        """The number of epochs that training selected."""
        return self._parse_integer(TagKey.EPOCH_COUNT)

    @property
    def rules_fingerprint(self) -> str | None:
        """Identifies the business rules in the serving files. A task has none."""
        return self.tags.get(TagKey.RULES_FINGERPRINT)

    @property
    def sales_fingerprint(self) -> str | None:
        """Identifies the recent sales in the serving files. None if the model uses none."""
        return self.tags.get(TagKey.SALES_FINGERPRINT)

    @property
    def pretrained_source(self) -> str | None:
        """Describes the weights that a task's model was fine-tuned from."""
        return self.tags.get(TagKey.PRETRAINED_SOURCE)

    @property
    def scores(self) -> Scores:
        """The test metrics of the model and the baselines, without those by decile."""
        return self._parse_json(TagKey.SCORES)

    @property
    def decile_scores(self) -> dict[str, list[float]]:
        """The primary metric in each of the ten popularity deciles, by row of `scores`."""
        return self._parse_json(TagKey.DECILE_SCORES)

    @property
    def baseline_settings(self) -> dict[str, str]:
        """The setting that was selected on the validation split, by row of `scores`."""
        return self._parse_json(TagKey.BASELINE_SETTINGS)

    @property
    def evaluation_dataset_id(self) -> str | None:
        """The id of the data on which `scores` were measured."""
        return self.tags.get(TagKey.EVALUATION_DATASET_ID)

    @property
    def rejected_fallbacks(self) -> list[str]:
        """The sorted names of the servable baselines that did not beat the network."""
        return self.tags.get(TagKey.REJECTED_FALLBACKS, "").split()

    @property
    def fallback_note(self) -> str | None:
        """Names the baseline that is served in place of the network, and gives the reason."""
        return self.tags.get(TagKey.FALLBACK_NOTE)

    @property
    def comparison_id(self) -> str | None:
        """Identifies the dataset and the champion of the last promotion decision."""
        return self.tags.get(TagKey.COMPARISON_ID)

    @property
    def decision(self) -> str | None:
        """The text of the last promotion decision, for display."""
        return self.tags.get(TagKey.DECISION)

    @property
    def previous_champion(self) -> str | None:
        """The number of the version that this one replaced as champion."""
        return self.tags.get(TagKey.PREVIOUS_CHAMPION)

    @property
    def is_rolled_back(self) -> bool:
        """Whether `basketry rollback` has demoted the version."""
        return TagKey.ROLLED_BACK in self.tags

    @property
    def training_run_id(self) -> str | None:
        """For a copy, the run that trained the original. See `get_training_run_id`."""
        return self.tags.get(TagKey.TRAINING_RUN_ID)

    @property
    def irreproducible_note(self) -> str | None:
        """States when customers were removed from the version's training data."""
        return self.tags.get(TagKey.IRREPRODUCIBLE)

    @property
    def is_reproducible(self) -> bool:
        """Whether no customer has been forgotten since the version was trained."""
        return TagKey.IRREPRODUCIBLE not in self.tags

    def get_table_version(self, table_name: str) -> int | None:
        """Returns the Delta version of `table_name` that training read, if it read that table."""
        return self._parse_integer(f"{table_name}_version")

    def _parse_json(self, key: str) -> dict[str, Any]:
        return dict(json.loads(self.tags.get(key, "{}")))

    def _parse_integer(self, key: str) -> int | None:
        value = self.tags.get(key)
        return int(value) if value else None


def build_table_version_tags(table_versions: Mapping[Any, int]) -> dict[str, str]:
    """Returns the tags that `VersionTags.get_table_version` reads, from versions by table name."""
    return {f"{name}_version": str(version) for name, version in table_versions.items()}


def get_training_run_id(version: ModelVersion) -> str:
    """Returns the id of the run that trained the weights of `version`.

    It identifies the weights: all copies of a version have the same, even if the run is deleted.
    """
    return str(VersionTags(version.tags).training_run_id or version.run_id)
