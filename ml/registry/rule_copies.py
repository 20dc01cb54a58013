"""Versions that differ from another version only in their business rules and recent sales."""

from mlflow.entities.model_registry import ModelVersion

from basketry.config.schema import Config
from basketry.ml.data.nightly_inputs import compute_sales_fingerprint, load_recent_sales
from basketry.ml.data.rule_loader import compute_rules_fingerprint, load_rules
from basketry.ml.model_spec import SERVING_WEIGHTS, ModelFiles
from basketry.ml.models.recent_sales import RECENT_SALES_FILE
from basketry.ml.models.rules import Rules, have_same_effect
from basketry.ml.models.serialization import PRODUCTS_FILE, deserialize_table
from basketry.ml.models.vocabulary import Vocabulary
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.version_tags import TagKey, VersionTags

RULE_COPY_TAG = "rule_copy_of"
"""The stored key of a rule copy's `get_model_id`. Other versions lack it, or have it empty."""


def get_model_id(version: ModelVersion) -> str:
    """Identifies what `version` serves, apart from its rules and sales. A rule copy keeps it.

    The run id distinguishes versions if the registry is recreated and reuses a number.
    """
    return str(version.tags.get(RULE_COPY_TAG) or f"{version.version} {version.run_id}")


def get_original_number(version: ModelVersion) -> str:
    """Returns the number of `version` or, for a rule copy, that of its original."""
    return get_model_id(version).split()[0]


def build_nightly_input_tags(files: ModelFiles, rules: Rules) -> dict[str, str]:
    """Returns the tags that identify `rules`, and the recent sales if `files` has any."""
    tags = {TagKey.RULES_FINGERPRINT: compute_rules_fingerprint(rules)}
    if RECENT_SALES_FILE in files:
        tags[TagKey.SALES_FINGERPRINT] = compute_sales_fingerprint(files[RECENT_SALES_FILE])
    return tags


def apply_nightly_inputs(
    config: Config, registry: ModelRegistry, version: ModelVersion
) -> ModelVersion:
    """Returns `version` if its rules and sales are current, or else a copy with the current ones.

    Rules with the same effect count as current. The copy has no alias. It inherits the tags of
    `version`, including the previous champion, so a rollback skips all copies of the same weights.
    """
    stored_tags = VersionTags(version.tags)
    if stored_tags.rules_fingerprint is None:
        return version
    rules = load_rules(config)
    files = rules.to_files()
    if stored_tags.sales_fingerprint:
        files[RECENT_SALES_FILE] = load_recent_sales(config)
    tags = build_nightly_input_tags(files, rules)
    if stored_tags.sales_fingerprint == tags.get(TagKey.SALES_FINGERPRINT) and (
        stored_tags.rules_fingerprint == tags[TagKey.RULES_FINGERPRINT]
        or _has_equivalent_rules(registry.download_files(version, SERVING_WEIGHTS), rules)
    ):
        return version
    tags[RULE_COPY_TAG] = get_model_id(version)
    return registry.copy_version(version, {SERVING_WEIGHTS: files}, tags)


def _has_equivalent_rules(files: ModelFiles, rules: Rules) -> bool:
    if PRODUCTS_FILE not in files:
        return False
    vocabulary = Vocabulary(deserialize_table(files[PRODUCTS_FILE]), [])
    return have_same_effect(Rules.from_files(files), rules, vocabulary)
