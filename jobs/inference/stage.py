"""The scoring stage: runs each champion's scorer, gates the predictions and publishes them."""

import logging
from collections.abc import Iterable, Sequence
from datetime import date
from pkgutil import resolve_name

from basketry.config.schema import Config
from basketry.errors import DeferredErrors
from basketry.expectations.runner import Check, preload_great_expectations, run_gate
from basketry.jobs.curation.catalogue import update_categories
from basketry.jobs.inference.interfaces import Champion, Predictions, Scorer, ScoringContext
from basketry.jobs.inference.prediction_tables import LOOKAHEAD_COLUMN
from basketry.jobs.inference.snapshot import ScoringSnapshot
from basketry.jobs.runtime.storage import open_storage
from basketry.ml.data.rule_loader import load_rules
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.version_tags import VersionTags
from basketry.model_families import COMPLETION, list_enabled_models
from basketry.progress import ProgressCallback, track_progress
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import ModelCoverage, ScoreMetadata

logger = logging.getLogger(__name__)


def score_predictions(config: Config, score_date: date | None = None) -> StageRecord[ScoreMetadata]:
    """Scores the new and changed baskets, the active customers and the tasks' examples.

    An explicit `score_date` scores only that date, with the latest champions that were trained on
    no later date. Returns the published record. If a model cannot be scored, the other predictions
    are published, and PartialFailureError is raised afterwards.
    """
    with open_storage(config) as storage:
        snapshot = ScoringSnapshot.for_date(storage, config, score_date)
        previous_record = storage.workspace.get_record(ScoreMetadata)
        errors = DeferredErrors()
        champions = _resolve_champions(config, score_date or date.max, errors)
        if not champions:
            errors.raise_if_any(is_partial=False)
        with errors.capture_errors(
            "The blocked categories are those of the last valid catalogue: "
        ):
            update_categories(storage.workspace, config)
        rules = load_rules(config, snapshot.score_date)
        context = ScoringContext(
            snapshot, rules, champions.get(COMPLETION), previous_record, score_date is None
        )
        scorers = [
            resolve_name(scorer_path)(context, champion)
            for champion in champions.values()
            if (scorer_path := champion.registry.family.scorer)
        ]
        fingerprint = _compute_fingerprint(context, scorers)
        if previous_record and not errors.messages and _is_up_to_date(context, fingerprint):
            logger.info("The predictions for %s are up to date.", snapshot.score_date)
            return previous_record

        preload_great_expectations()
        storage.start_spark()
        with track_progress("Scoring") as report_progress:
            plan = context.plan
            results = _run_scorers(scorers, errors, report_progress)
            report_progress(0.6, "checking")
            results = _select_valid_results(config, results, errors)
            if not results:
                errors.raise_if_any(is_partial=False)
            report_progress(0.7, "writing")
            for scorer, predictions in results.items():
                scorer.write_tables(predictions)
            plan.write_ledger()
            metadata = _build_metadata(context, list(results), errors.messages)
            record = storage.publish_stage(fingerprint, metadata)
        for predictions in results.values():
            logger.info("%s", predictions.summary)
        _warn_about_later_training_data(snapshot, list(results))
        errors.raise_if_any(footer="The other predictions are written.")
        return record


def _resolve_champions(
    config: Config, champion_date: date, errors: DeferredErrors
) -> dict[str, Champion]:
    """Returns the champion of each enabled model that has one. Only the base model must."""
    champions = {}
    for model_name, _ in list_enabled_models(config.has_histories, config.tasks):
        with errors.capture_errors():
            registry = ModelRegistry(config, model_name)
            if model_name == COMPLETION or registry.get_aliased_version("champion"):
                version = registry.get_champion_as_of(champion_date)
                champions[model_name] = Champion(registry, version)
    return champions


def _compute_fingerprint(context: ScoringContext, scorers: Sequence[Scorer]) -> str:
    snapshot = context.snapshot
    parts = [snapshot.revision, str(snapshot.score_date), context.settings_fingerprint]
    parts += [part for scorer in scorers for part in scorer.list_fingerprint_parts()]
    return " ".join(parts)


def _is_up_to_date(context: ScoringContext, fingerprint: str) -> bool:
    record = context.previous_record
    if not record or record.fingerprint != fingerprint or record.metadata.errors:
        return False
    if not context.is_catch_up or not (coverage := record.metadata.coverage):
        return True
    # A run with the last date as its explicit date has the same fingerprint, but does not catch up.
    has_pending_dates = any(model.pending_dates for model in coverage.models.values())
    return coverage.revision == context.snapshot.revision and not has_pending_dates


def _run_scorers(
    scorers: Sequence[Scorer], errors: DeferredErrors, report_progress: ProgressCallback
) -> dict[Scorer, Predictions]:
    results = {}
    for index, scorer in enumerate(scorers):
        report_progress(0.6 * index / len(scorers), scorer.model_name)
        with errors.capture_errors(f"{scorer.model_name} was not scored: "):
            results[scorer] = scorer.predict()
    return results


def _select_valid_results(
    config: Config, results: dict[Scorer, Predictions], errors: DeferredErrors
) -> dict[Scorer, Predictions]:
    """Runs the predictions gate, and returns the results of the models that pass it."""
    valid = {
        scorer: predictions
        for scorer, predictions in results.items()
        if all(check.is_met for check in predictions.checks)
    }
    invalid = {scorer: results[scorer] for scorer in results if scorer not in valid}
    # The user's own expectations apply to the base model's table.
    base_scorer = next((scorer for scorer in valid if scorer.model_name == COMPLETION), None)
    base_result = valid.pop(base_scorer) if base_scorer else None
    if base_scorer and base_result:
        with errors.capture_errors(f"{COMPLETION} was not scored: "):
            rows = None if base_result.rows.isEmpty() else base_result.rows
            run_gate(config, "predictions", _list_checks([base_result, *valid.values()]), rows)
            valid = {base_scorer: base_result} | valid
    # This is last, because the gate's stored outcome is that of its latest run.
    if invalid:
        model_names = " and ".join(scorer.model_name for scorer in invalid)
        with errors.capture_errors(f"{model_names} was not scored: "):
            run_gate(config, "predictions", _list_checks(invalid.values()), None)
    return valid


def _list_checks(results: Iterable[Predictions]) -> list[Check]:
    return [check for predictions in results for check in predictions.checks]


def _build_metadata(
    context: ScoringContext, written_scorers: Sequence[Scorer], errors: list[str]
) -> ScoreMetadata:
    """Call this before publishing, while the tables of this run are still marked unpublished."""
    snapshot, previous = context.snapshot, context.previous_metadata
    written_tables = snapshot.storage.workspace.get_unpublished_tables()
    latest_date = snapshot.score_date
    if previous and not context.updates_undated_tables:
        latest_date = previous.latest_date
    embedded_model_id = previous.embedded_model_id if previous else None
    if context.base_champion and "product_embeddings" in written_tables:
        embedded_model_id = context.base_champion.model_id
    models = _build_model_coverage(context, written_scorers)
    return ScoreMetadata(
        score_date=snapshot.score_date,
        latest_date=latest_date,
        embedded_model_id=embedded_model_id,
        min_catalogue_size=context.min_catalogue_size,
        has_next_baskets="next_baskets" in written_tables,
        errors=errors,
        coverage=context.plan.coverage.model_copy(update={"models": models}),
    )


def _build_model_coverage(
    context: ScoringContext, written_scorers: Sequence[Scorer]
) -> dict[str, ModelCoverage]:
    """Covers the models that score baskets. One that was not written keeps its dates pending."""
    config, plan = context.snapshot.config, context.plan
    scorers_by_name = {scorer.model_name: scorer for scorer in written_scorers}
    task_names = [
        name
        for name, task in config.tasks.items()
        if task.basket and task.score == "current"
        if name in scorers_by_name or name in plan.coverage.models
    ]
    models = {}
    for name in (COMPLETION, *task_names):
        model = plan.coverage.models.get(name, ModelCoverage()).model_copy()
        if not (scorer := scorers_by_name.get(name)):
            dates = {*model.pending_dates, *plan.changed_dates}
            model.pending_dates = sorted(day for day in dates if day >= plan.coverage.first_date)
        elif context.updates_undated_tables:
            model.fingerprint = scorer.fingerprint
        if scorer and context.is_catch_up:
            model.pending_dates = []
        models[name] = model
    return models


def _warn_about_later_training_data(snapshot: ScoringSnapshot, scorers: Sequence[Scorer]) -> None:
    model_names = [
        scorer.model_name
        for scorer in scorers
        if (VersionTags(scorer.champion.version.tags).last_day or date.min) > snapshot.score_date
    ]
    if model_names and not snapshot.is_latest:
        logger.warning(
            "Every champion of %s so far was trained on later dates. The rows have %s = true.",
            " and ".join(model_names),
            LOOKAHEAD_COLUMN,
        )
