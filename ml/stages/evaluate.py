"""The evaluation stage: measures the latest version and the baselines on the test split."""

from collections.abc import Iterable, Sequence
from itertools import chain

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.ml.model_spec import (
    EVALUATION_WEIGHTS,
    MODEL_ROW,
    EvaluationResult,
    Evaluator,
    Scores,
    get_model_spec,
)
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.scores import record_scores
from basketry.ml.registry.version_tags import VersionTags
from basketry.model_families import COMPLETION
from basketry.progress import track_progress


def evaluate_model(
    config: Config, baselines: Sequence[str] = (), model_name: str = COMPLETION
) -> Scores:
    """Returns the test scores of the latest version's evaluation weights and of the baselines.

    `baselines` adds to the default ones and to `evaluate.baselines`. Rows that the version already
    has for this dataset are reused, and new rows are stored with it.
    """
    registry, spec = ModelRegistry(config, model_name), get_model_spec(model_name)
    version = registry.require_latest_version()
    evaluator = spec.create_evaluator(config, spec.load_data(config))
    registry.log_run_link(version)
    tags = VersionTags(version.tags)
    if not evaluator.is_holdout_compatible(tags.holdout):
        raise BasketryError(
            f"The split has changed, and version {version.version} was trained on baskets that "
            f"are now in the test split. Run `basketry {spec.family.training_command}`."
        )
    stored_scores = tags.scores if tags.evaluation_dataset_id == evaluator.dataset_id else {}
    requested_baselines = [*config.evaluate.baselines, *baselines]
    pending_baselines = _list_pending_baselines(evaluator, requested_baselines, stored_scores)
    if MODEL_ROW in stored_scores and not pending_baselines:
        return stored_scores

    model_results: Iterable[EvaluationResult] = ()
    if MODEL_ROW not in stored_scores:
        files = registry.download_files(version, EVALUATION_WEIGHTS)
        model_results = evaluator.evaluate_model(files)
    new_scores: Scores = {}
    settings: dict[str, str] = {}
    with track_progress(f"Evaluating {model_name}") as report_progress:
        if evaluator.sample_count:
            # The model and up to two baselines have a second row, with purchase histories.
            max_row_count = len(pending_baselines) + 4
            for result in chain(model_results, evaluator.evaluate_baselines(pending_baselines)):
                new_scores[result.name], settings[result.name] = result.metrics, result.setting
                report_progress(len(new_scores) / max_row_count, result.name)
    scores = stored_scores | new_scores
    record_scores(registry, version, evaluator.dataset_id, scores, settings)
    return scores


def _list_pending_baselines(
    evaluator: Evaluator, requested_baselines: Sequence[str], stored_scores: Scores
) -> list[str]:
    """Returns the baselines still to be evaluated. Those of other families are ignored."""
    # The default baselines are evaluated with the model. One that does not apply has no row.
    is_evaluated = MODEL_ROW in stored_scores
    default_baselines = () if is_evaluated else evaluator.default_baselines
    return [
        name
        for name in dict.fromkeys([*default_baselines, *requested_baselines])
        if name in evaluator.available_baselines and not (is_evaluated and name in stored_scores)
    ]
