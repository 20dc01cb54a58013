"""The promotion stage: decides which registered version of a model is the champion."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow.entities.model_registry import ModelVersion

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.ml.model_spec import (
    EVALUATION_WEIGHTS,
    SERVING_WEIGHTS,
    Evaluator,
    ModelSpec,
    Weights,
    get_model_spec,
)
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import apply_nightly_inputs
from basketry.ml.registry.version_tags import TagKey, VersionTags, get_training_run_id
from basketry.ml.stages.comparison import (
    TEST_PERIOD,
    VALIDATION_PERIOD,
    PeriodComparisons,
    compare_models,
    create_validation_evaluator,
)
from basketry.ml.stages.fallback_selection import select_fallback_model, warn_of_better_baseline
from basketry.model_families import COMPLETION
from basketry.progress import track_progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PromotionDecision:
    """Whether the challenger becomes champion, and why."""

    is_promoted: bool
    reason: str

    @property
    def summary(self) -> str:
        """The text of the version's `decision` tag."""
        return f"{'promoted' if self.is_promoted else 'not promoted'}: {self.reason}"


def promote_model(
    config: Config, model_name: str = COMPLETION, force: bool = False
) -> ModelVersion:
    """Makes the challenger champion unless it is significantly worse, and returns the champion.

    `force` skips the comparison. The returned champion has the current rules and sales.
    """
    registry, spec = ModelRegistry(config, model_name), get_model_spec(model_name)
    registry.log_run_link(registry.require_latest_version())
    data = spec.load_data(config)
    evaluator = spec.create_evaluator(config, data)
    if config.promote.serve_baselines:
        select_fallback_model(config, registry, spec, data, evaluator)
    warn_of_better_baseline(registry, spec)

    champion, challenger = registry.require_champion(), registry.get_aliased_version("challenger")
    comparison_id = f"{evaluator.dataset_id} {get_training_run_id(champion)}"
    if challenger and (force or _needs_comparison(challenger, comparison_id)):
        decision = (
            PromotionDecision(True, "forced by --force")
            if force
            else _compare_versions(config, registry, spec, data, evaluator, champion, challenger)
        )
        champion = _apply_decision(registry, challenger, decision, comparison_id)
    else:
        logger.info("%s version %s is champion.", model_name, champion.version)
    return refresh_champion_rules(config, registry, champion)


def rollback_model(config: Config, model_name: str) -> ModelVersion:
    """Restores the previous champion, and returns it with the current business rules and sales.

    The demoted version becomes challenger if there is none. Otherwise the next pipeline run would
    train and promote the same model again.
    """
    registry = ModelRegistry(config, config.validate_model_name(model_name))
    champion = registry.require_champion()
    previous_champion = registry.get_previous_champion(champion)
    if previous_champion is None:
        raise BasketryError(
            f"No version of {model_name} was champion before version {champion.version}."
        )
    # The alias moves last, so that it never serves the rules that the version was stored with.
    restored_version = _apply_current_rules(config, registry, previous_champion)
    registry.set_tags(champion, {TagKey.ROLLED_BACK: f"to version {previous_champion.version}"})
    if not registry.get_aliased_version("challenger"):
        registry.set_alias("challenger", champion)
    registry.set_alias("champion", restored_version)
    logger.info(
        "%s version %s is champion again. Run `basketry score` to update the predictions.",
        model_name,
        previous_champion.version,
    )
    return restored_version


def refresh_champion_rules(
    config: Config, registry: ModelRegistry, champion: ModelVersion
) -> ModelVersion:
    """Returns `champion` or, if its rules or recent sales are outdated, a copy that replaces it.

    Versions are immutable, so new inputs need a new version with the same weights. A change of the
    rules that affects no product of the model's vocabulary needs none.
    """
    version = _apply_current_rules(config, registry, champion)
    if version is champion:
        return champion
    current_champion = registry.require_champion()
    if current_champion.version != champion.version:  # A concurrent promotion replaced it.
        return refresh_champion_rules(config, registry, current_champion)
    registry.set_alias("champion", version)
    return version


def _apply_current_rules(
    config: Config, registry: ModelRegistry, version: ModelVersion
) -> ModelVersion:
    """Returns `version`, or a copy without an alias if its rules or sales are outdated."""
    updated_version = apply_nightly_inputs(config, registry, version)
    if updated_version is not version:
        logger.info(
            "%s version %s is version %s with the current rules and sales.",
            registry.model_name,
            updated_version.version,
            version.version,
        )
    return updated_version


def _needs_comparison(challenger: ModelVersion, comparison_id: str) -> bool:
    """False after a rollback, or after a loss to the same champion on the same dataset."""
    tags = VersionTags(challenger.tags)
    return not tags.is_rolled_back and tags.comparison_id != comparison_id


def _compare_versions[Data](
    config: Config,
    registry: ModelRegistry,
    spec: ModelSpec[Data],
    data: Data,
    evaluator: Evaluator,
    champion: ModelVersion,
    challenger: ModelVersion,
) -> PromotionDecision:
    """Measures both versions on the same samples, and stores the result in `comparison`.

    Those are the test samples, and the validation samples if neither was trained on them. After a
    change of the split, the test samples are those that neither was fitted on, if there are any.
    """
    if not evaluator.is_holdout_compatible(VersionTags(challenger.tags).holdout):
        raise BasketryError(
            "The split has changed since the last training. "
            f"Run `basketry {spec.family.training_command}`."
        )
    champion_tags = VersionTags(champion.tags)
    is_champion_compatible = evaluator.is_holdout_compatible(champion_tags.holdout)
    if not is_champion_compatible and spec.holdout_defines_target:
        return PromotionDecision(True, f"version {champion.version} predicts a different target")
    if not evaluator.sample_count:
        return PromotionDecision(True, "there are no test baskets to compare on")

    is_unbiased = is_champion_compatible
    with track_progress("Comparing with the champion"), TemporaryDirectory() as directory:
        if not is_champion_compatible:
            baskets_version = champion_tags.get_table_version("baskets")
            unseen_data = spec.select_unseen_data(
                config, data, champion_tags.holdout, baskets_version, Path(directory)
            )
            if unseen_data and (subset := spec.create_evaluator(config, unseen_data)).sample_count:
                evaluator, is_unbiased = subset, True
        evaluators = {TEST_PERIOD: evaluator}
        holdout_tags = [VersionTags(challenger.tags).holdout, champion_tags.holdout]
        if validation_evaluator := create_validation_evaluator(config, spec, data, holdout_tags):
            evaluators[VALIDATION_PERIOD] = validation_evaluator
        champion_weights: dict[str, Weights] = {
            period: SERVING_WEIGHTS
            if period_evaluator.is_test_period_after(champion_tags.last_day)
            else EVALUATION_WEIGHTS
            for period, period_evaluator in evaluators.items()
        }
        champion_files = {
            weights: registry.download_files(champion, weights)
            for weights in set(champion_weights.values())
        }
        comparisons = compare_models(
            evaluators,
            registry.download_files(challenger, EVALUATION_WEIGHTS),
            {period: champion_files[weights] for period, weights in champion_weights.items()},
        )
    comparison_tag = {
        "champion": int(champion.version),
        "champions_weights": champion_weights[TEST_PERIOD],
        "champions_weights_by_period": champion_weights,
        **{title: comparison.to_stored_fields() for title, comparison in comparisons.items()},
    }
    registry.set_tags(challenger, {TagKey.COMPARISON: json.dumps(comparison_tag)})

    is_worse = any(comparison.is_challenger_worse for comparison in comparisons.values())
    reason = ", ".join(_describe_comparison(*item) for item in comparisons.items())
    reason += f" of version {champion.version}"
    if is_worse and not is_unbiased:
        reason += (
            ", which was trained on some of these baskets. `basketry promote --force` overrides "
            "the comparison"
        )
    return PromotionDecision(not is_worse, reason)


def _describe_comparison(title: str, comparison: PeriodComparisons) -> str:
    """Gives the pooled figures, or those of the test period if only they reject the challenger."""
    result = comparison.pooled
    if comparison.is_challenger_worse and not result.is_challenger_worse:
        title, result = f"{title} in the test period", comparison.periods[TEST_PERIOD]
    return f"{title} {result.challenger:.3f} against {result.champion:.3f}"


def _apply_decision(
    registry: ModelRegistry,
    challenger: ModelVersion,
    decision: PromotionDecision,
    comparison_id: str,
) -> ModelVersion:
    """Moves the aliases, stores `decision` on `challenger`, and returns the champion."""
    if decision.is_promoted:
        registry.set_champion(challenger)
    registry.set_tags(
        challenger, {TagKey.DECISION: decision.summary, TagKey.COMPARISON_ID: comparison_id}
    )
    logger.info("%s version %s is %s.", registry.model_name, challenger.version, decision.summary)
    return registry.require_champion()
