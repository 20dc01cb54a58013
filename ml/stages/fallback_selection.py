"""The first step of promotion: serves or reports a baseline that beats the latest network."""

import logging
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from basketry.config.schema import Config
from basketry.ml.data.nightly_inputs import refresh_model_files
from basketry.ml.data.rule_loader import load_rules
from basketry.ml.model_spec import (
    EVALUATION_WEIGHTS,
    HISTORY_ROW_SUFFIX,
    HISTORY_TITLE_SUFFIX,
    MODEL_ROW,
    SERVING_WEIGHTS,
    Evaluator,
    ModelFiles,
    ModelSpec,
    Scores,
    Weights,
)
from basketry.ml.models.recent_sales import RECENT_SALES_FILE
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import RULE_COPY_TAG, build_nightly_input_tags
from basketry.ml.registry.scores import get_baseline_setting
from basketry.ml.registry.version_tags import TagKey, VersionTags
from basketry.ml.stages.comparison import (
    TEST_PERIOD,
    VALIDATION_PERIOD,
    MetricComparison,
    PeriodComparisons,
    compare_models,
    create_validation_evaluator,
)

logger = logging.getLogger(__name__)

FALLBACK_RELATIVE_GAIN = 0.05
"""A baseline with this relative gain is served even if the gain is within the margin of error,
because no difference is significant on a small test split."""
MAX_RELATIVE_TEST_LOSS = 0.05
"""A baseline that is further behind on the test period is not measured on the validation period."""
WARNING_RELATIVE_GAIN = 0.01
"""A baseline that cannot be served is reported above this relative gain."""


def select_fallback_model[Data](
    config: Config, registry: ModelRegistry, spec: ModelSpec[Data], data: Data, evaluator: Evaluator
) -> None:
    """Serves the best of `spec.fallback_baselines` if it beats the network of the latest version.

    A copy of that version with the fallback model then takes over its alias. A version that was
    not both trained and evaluated on `data` is skipped.
    """
    version = registry.require_latest_version()
    tags = VersionTags(version.tags)
    scores = tags.scores
    candidates = sorted(name for name in scores if name in spec.fallback_baselines)
    is_current = tags.evaluation_dataset_id == evaluator.dataset_id == tags.training_dataset_id
    if not (candidates and is_current):
        return
    if tags.fallback_note is not None or tags.rejected_fallbacks == candidates:
        return

    # Batch scoring passes the purchase history, so it decides if the network can read it.
    has_history = MODEL_ROW + HISTORY_ROW_SUFFIX in scores
    row_suffix, metric = HISTORY_ROW_SUFFIX if has_history else "", spec.primary_metric
    baseline_scores = {
        name: scores.get(name + row_suffix, scores[name])[metric.key] for name in candidates
    }
    baseline = max(candidates, key=baseline_scores.__getitem__)
    evaluators, required_score = (
        {TEST_PERIOD: evaluator},
        _get_model_score(scores, metric.key, has_history),
    )
    if baseline_scores[baseline] > (1 - MAX_RELATIVE_TEST_LOSS) * required_score and (
        validation_evaluator := create_validation_evaluator(config, spec, data, [])
    ):
        evaluators[VALIDATION_PERIOD] = validation_evaluator
    if len(evaluators) > 1 or baseline_scores[baseline] > required_score:
        setting = _resolve_baseline_setting(registry, version, evaluator, baseline)
        fallback_files = spec.build_fallback_files(data, baseline, setting)
        network_files = registry.download_files(version, EVALUATION_WEIGHTS)
        comparisons = compare_models(
            evaluators,
            {**network_files, **fallback_files[EVALUATION_WEIGHTS]},
            dict.fromkeys(evaluators, network_files),
        )
        overall_title = next(iter(comparisons))
        title = overall_title + HISTORY_TITLE_SUFFIX if has_history else overall_title
        win = _find_baseline_win(comparisons[title])
        if win and (title == overall_title or not comparisons[overall_title].is_challenger_worse):
            note = (
                f"The baseline {baseline} is served, since it beats the network on your data: "
                f"{title} {win.challenger:.3f} against {win.champion:.3f}."
            )
            _register_fallback_model(config, registry, version, fallback_files, note)
            return
    registry.set_tags(version, {TagKey.REJECTED_FALLBACKS: " ".join(candidates)})


def _find_baseline_win(comparison: PeriodComparisons) -> MetricComparison | None:
    """Returns the figures by which the baseline, as challenger, beats the network, if it does."""
    # The baseline is tuned on the validation period, which therefore cannot offset a real loss.
    if comparison.periods[TEST_PERIOD].is_challenger_worse:
        return None
    for result in filter(None, (comparison.pooled, comparison.gross_test_result)):
        gain = result.challenger - result.champion
        if gain > min(FALLBACK_RELATIVE_GAIN * result.champion, result.margin):
            return result
    return None


def _register_fallback_model(
    config: Config,
    registry: ModelRegistry,
    version: ModelVersion,
    fallback_files: dict[Weights, ModelFiles],
    note: str,
) -> None:
    """Moves the alias of `version` to a copy with `fallback_files`."""
    # The copy predicts differently, so it must not inherit the model id of a rule copy.
    tags = {TagKey.FALLBACK_NOTE: note, RULE_COPY_TAG: ""}
    if RECENT_SALES_FILE in fallback_files.get(SERVING_WEIGHTS, {}):
        rules = load_rules(config)
        serving_files = refresh_model_files(config, fallback_files[SERVING_WEIGHTS], rules=rules)
        fallback_files = fallback_files | {SERVING_WEIGHTS: serving_files}
        tags |= build_nightly_input_tags(serving_files, rules)
    copy = registry.copy_version(version, fallback_files, tags)
    has_challenger = registry.get_aliased_version("challenger") is not None
    registry.set_alias("challenger" if has_challenger else "champion", copy)
    logger.info("%s version %s: %s", registry.model_name, copy.version, note)


def warn_of_better_baseline(registry: ModelRegistry, spec: ModelSpec[Any]) -> None:
    """Logs a warning if the row that leads the latest version by the most cannot be served."""
    tags = VersionTags(registry.require_latest_version().tags)
    scores, metric = tags.scores, spec.primary_metric
    if MODEL_ROW not in scores or tags.fallback_note is not None:
        return
    model_scores = {
        name: _get_model_score(scores, metric.key, name.endswith(HISTORY_ROW_SUFFIX))
        for name in scores
    }
    best_row = max(scores, key=lambda name: scores[name][metric.key] - model_scores[name])
    best_score, model_score = scores[best_row][metric.key], model_scores[best_row]
    is_better = best_score > (1 + WARNING_RELATIVE_GAIN) * model_score
    if is_better and best_row.removesuffix(HISTORY_ROW_SUFFIX) not in spec.fallback_baselines:
        logger.warning(
            "On your data, %s beats %s: %s %.3f against %.3f. That baseline cannot be served.",
            spec.get_row_title(best_row),
            registry.model_name,
            metric.title,
            best_score,
            model_score,
        )


def _get_model_score(scores: Scores, metric_key: str, with_history: bool) -> float:
    """Returns the model's value with purchase history, or else the best of its other rows."""
    history_row = MODEL_ROW + HISTORY_ROW_SUFFIX
    if with_history and history_row in scores:
        return scores[history_row][metric_key]
    row_names = (name for name in scores if name.startswith(MODEL_ROW) and name != history_row)
    return max(scores[name][metric_key] for name in row_names)


def _resolve_baseline_setting(
    registry: ModelRegistry, version: ModelVersion, evaluator: Evaluator, baseline: str
) -> str:
    """Returns the stored setting of `baseline`, and tunes the baseline again if that is lost."""
    setting = get_baseline_setting(registry, version, baseline)
    if setting is not None:
        return setting
    results = evaluator.evaluate_baselines([baseline])
    return next(result.setting for result in results if result.name == baseline)
