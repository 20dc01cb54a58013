"""Handlers of `basketry run`, `train`, `evaluate`, `finetune` and `report`.

As in `basketry.pipeline`, modules that import torch or MLflow are imported inside the functions.
"""

from collections.abc import Sequence

from basketry import pipeline
from basketry.config.schema import Config
from basketry.console import print_line
from basketry.errors import BasketryError, DeferredErrors
from basketry.jobs.curation.task_examples import prepare_task_examples


def handle_run(config: Config) -> None:
    """Runs the whole pipeline, and prints the champions' scores and the output locations."""
    report_path = pipeline.run_pipeline(config)

    from basketry.cli.summary import print_run_summary

    print_run_summary(config)
    print_line(f"Report:  {report_path}")


def handle_train(
    config: Config, model_name: str | None, preset: str | None, device: str | None, train_only: bool
) -> None:
    """Trains the recommenders and, unless `train_only`, evaluates them and prints their scores."""
    from basketry.ml.runtime import distributed

    if distributed.is_torchrun_worker():
        # The worker imports the training code while rank 0 prepares the first job.
        import basketry.ml.stages.train  # noqa: F401

        distributed.run_worker()
        return
    config = config.with_device(device)
    trained_names = pipeline.train_models(config, model_name, preset)
    if not train_only:
        for name in trained_names:
            handle_evaluate(config, name)


def handle_evaluate(config: Config, model_name: str | None, baselines: Sequence[str] = ()) -> None:
    """Evaluates `model_name`, or each trained recommender, and prints its scores."""
    from basketry.cli.summary import print_scores
    from basketry.ml.stages.evaluate import evaluate_model

    errors = DeferredErrors()
    for name in pipeline.select_trained_models(config, model_name):
        with errors.capture_errors():
            print_scores(name, evaluate_model(config, baselines, name))
    errors.raise_if_any(is_partial=False)


def handle_finetune(config: Config, task: str | None, device: str | None, train_only: bool) -> None:
    """Prepares, fine-tunes, evaluates and promotes `task`, or each task, and prints its scores.

    With `train_only`, it only fine-tunes, on examples that are already prepared. The error of one
    task is raised after the other tasks have run.
    """
    from basketry.cli.summary import print_scores
    from basketry.ml.registry.client import ModelRegistry
    from basketry.ml.registry.version_tags import VersionTags
    from basketry.ml.stages.finetune import finetune_task

    config = config.with_device(device)
    if not (task or config.tasks):
        raise BasketryError("The config has no task. Add a [tasks.NAME] section.")
    errors = DeferredErrors()
    for task_name in [task] if task else config.tasks:
        # Reports an unknown task or a missing pretrained model before Spark starts.
        config.get_task(task_name)
        ModelRegistry(config).require_champion()
        with errors.capture_errors():
            if train_only:
                finetune_task(config, task_name)
                continue
            prepare_task_examples(config, task_name)
            pipeline.finetune_and_promote(config, task_name)
            version = ModelRegistry(config, task_name).require_latest_version()
            print_scores(task_name, VersionTags(version.tags).scores)
    errors.raise_if_any(is_partial=False)


def handle_report(config: Config) -> None:
    """Writes the HTML report, and prints its path."""
    from basketry.ml.report.page import write_report

    print_line(f"Report:  {write_report(config)}")
