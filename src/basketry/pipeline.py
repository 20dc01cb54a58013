"""Sequences of several stages.

The model stages are imported inside the functions: torch and MLflow take seconds to import, and
invalid data should be reported before that.
"""

import logging
from pathlib import Path

from basketry.config.schema import Config
from basketry.errors import NO_HISTORIES_MESSAGE, BasketryError, DeferredErrors, PartialFailureError
from basketry.jobs.curation.stage import curate_transactions
from basketry.jobs.curation.task_examples import prepare_task_examples
from basketry.model_families import COMPLETION, get_model_family, list_recommender_names
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import CurateMetadata

logger = logging.getLogger(__name__)


def run_pipeline(config: Config) -> Path:
    """Runs every stage, skipping those that are up to date. Returns the path of the report.

    An error stops only the stages that depend on the failed one, and is raised at the end.
    """
    if config.train.device.startswith("cuda"):
        from basketry.ml.runtime.devices import select_device

        select_device(config.train.device)  # A missing GPU must fail the run before any write.
    errors = DeferredErrors()
    if _curate(config, errors):
        _train_all_models(config, _prepare_tasks(config, errors), errors)
    if not _has_champion(config, *list_recommender_names()):
        errors.raise_if_any(is_partial=False)

    from basketry.jobs.inference.stage import score_predictions
    from basketry.jobs.operations.maintain import maintain_tables
    from basketry.jobs.operations.monitor import monitor_predictions
    from basketry.ml.report.page import write_report

    for run_stage in (score_predictions, monitor_predictions, maintain_tables):
        with errors.capture_errors():
            run_stage(config)
    with errors.capture_errors():
        report_path = write_report(config)
    errors.raise_if_any(footer="The stages that do not depend on this have run.")
    return report_path


def _curate(config: Config, errors: DeferredErrors) -> bool:
    """Returns whether the curated tables are up to date. Raises if there have never been any."""
    is_curated = False
    with errors.capture_errors():
        try:
            curate_transactions(config)
        except PartialFailureError:
            is_curated = True
            raise
        is_curated = True
    if not is_curated and not Workspace(config).get_record(CurateMetadata):
        errors.raise_if_any(is_partial=False)
    return is_curated


def _prepare_tasks(config: Config, errors: DeferredErrors) -> list[str]:
    """Returns the names of the tasks whose examples are up to date."""
    task_names = []
    for task_name in config.tasks:
        with errors.capture_errors():
            prepare_task_examples(config, task_name)
            task_names.append(task_name)
        if task_name not in task_names:
            logger.warning("%s is not fine-tuned. The cause is shown at the end.", task_name)
    return task_names


def _train_all_models(config: Config, task_names: list[str], errors: DeferredErrors) -> None:
    from basketry.ml.stages.evaluate import evaluate_model
    from basketry.ml.stages.promote import promote_model
    from basketry.ml.stages.train import train_model

    for model_name in select_recommenders(config):
        with errors.capture_errors():
            train_model(config, model_name)
            evaluate_model(config, model_name=model_name)
            promote_model(config, model_name)
    for task_name in task_names if _has_champion(config, COMPLETION) else ():
        with errors.capture_errors():
            finetune_and_promote(config, task_name)


def _has_champion(config: Config, *model_names: str) -> bool:
    """Whether any of `model_names` has a champion."""
    from basketry.ml.registry.client import ModelRegistry

    return any(ModelRegistry(config, name).get_aliased_version("champion") for name in model_names)


def train_models(
    config: Config, model_name: str | None = None, preset: str | None = None
) -> list[str]:
    """Trains and registers recommenders, and returns their names.

    Args:
        config: The loaded config.
        model_name: The recommender to train. The default is all that the data supports.
        preset: Replaces the config's settings. Only the recommenders that have it are trained.
    """
    from basketry.ml.model_spec import get_recommender_spec
    from basketry.ml.runtime import distributed
    from basketry.ml.stages.train import train_model

    names = select_recommenders(config, model_name)
    if preset:
        if model_name and preset not in get_model_family(model_name).presets:
            raise BasketryError(f'{model_name} has no preset "{preset}".')
        names = [name for name in names if preset in get_model_family(name).presets]
        if not (names or model_name):
            raise BasketryError(NO_HISTORIES_MESSAGE)
    # Under torchrun, one process group has to span all the models. Otherwise this does nothing.
    with distributed.start_process_group(1):
        for name in names:
            spec = get_recommender_spec(name)
            train_model(spec.apply_preset(config, preset) if preset else config, name)
    return names


def finetune_and_promote(config: Config, task_name: str) -> None:
    """Fine-tunes a model on the task's prepared examples, evaluates it and promotes it."""
    from basketry.ml.stages.evaluate import evaluate_model
    from basketry.ml.stages.finetune import finetune_task
    from basketry.ml.stages.promote import promote_model

    finetune_task(config, task_name)
    evaluate_model(config, model_name=task_name)
    promote_model(config, task_name)


def promote_models(config: Config, model_name: str | None = None, force: bool = False) -> None:
    """Runs promotion for the models that `select_trained_models` returns."""
    from basketry.ml.stages.promote import promote_model

    errors = DeferredErrors()
    for name in select_trained_models(config, model_name):
        with errors.capture_errors():
            promote_model(config, name, force)
    errors.raise_if_any(is_partial=False)


def select_trained_models(config: Config, model_name: str | None = None) -> list[str]:
    """Returns the models to evaluate or promote: `model_name`, or the trained recommenders.

    A task is selected only by name, since it is fine-tuned in a later step, from the champion. If
    no recommender has a champion, all are returned, so that the stage reports what is missing.
    """
    if model_name and get_model_family(config.validate_model_name(model_name)).is_finetuned:
        return [model_name]
    supported_names = select_recommenders(config, model_name)
    trained_names = [name for name in supported_names if _has_champion(config, name)]
    return trained_names or supported_names


def select_recommenders(config: Config, model_name: str | None = None) -> list[str]:
    """Returns the recommenders that the curated data supports, limited to `model_name` if given."""
    from basketry.ml.data.dataset import load_dataset
    from basketry.ml.model_spec import list_supported_recommenders

    supported_names = list_supported_recommenders(load_dataset(config))
    if not model_name:
        return supported_names
    if model_name not in supported_names:
        logger.warning("%s is skipped. %s", model_name, NO_HISTORIES_MESSAGE)
        return []
    return [model_name]
