"""The training stage: trains a recommender on the published dataset, and registers a version."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import mlflow
import safetensors.torch
from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion

from basketry.config.schema import Config
from basketry.ml.data.dataset import Dataset, is_test_split_unseen
from basketry.ml.data.nightly_inputs import refresh_model_files
from basketry.ml.data.rule_loader import load_rules
from basketry.ml.model_spec import (
    EVALUATION_WEIGHTS,
    SERVING_WEIGHTS,
    RecommenderSpec,
    Trainer,
    TrainingResult,
    get_recommender_spec,
)
from basketry.ml.models.serialization import SAFETENSORS_SUFFIX
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import build_nightly_input_tags
from basketry.ml.registry.version_tags import TagKey, VersionTags, build_table_version_tags
from basketry.ml.runtime import distributed
from basketry.ml.training.callbacks import TrainingCallbacks
from basketry.ml.training.checkpoints import CheckpointStore
from basketry.ml.training.loop import TrainingDivergedError
from basketry.model_families import COMPLETION
from basketry.progress import ProgressCallback, track_progress
from basketry.workspace.atomic_write import write_atomically
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import Holdout

logger = logging.getLogger(__name__)

EXECUTION_SETTINGS = ("device", "processes", "warm_start")
"""A change of these config keys does not make a version outdated."""


def train_model(config: Config, model_name: str = COMPLETION) -> ModelVersion:
    """Trains the recommender `model_name`, and returns the registered version.

    If the latest version has the same data and settings, it returns that one without training.
    """
    checkpoint_root = Workspace(config).checkpoint_directory
    checkpoint_root.mkdir(parents=True, exist_ok=True)
    with FileLock(checkpoint_root / f"{model_name}.lock"):
        return _train_if_outdated(config, get_recommender_spec(model_name))


def _train_if_outdated(config: Config, spec: RecommenderSpec) -> ModelVersion:
    dataset, registry = spec.load_data(config), ModelRegistry(config, spec.model_name)
    settings = spec.get_settings(config)
    settings_digest = settings.compute_digest(*EXECUTION_SETTINGS)
    fingerprint = f"{dataset.dataset_id} {settings_digest} {config.train.seed}"
    if version := registry.find_up_to_date_version(fingerprint):
        return version

    rules = load_rules(config)
    warm_start_version = _find_warm_start_version(config, spec, registry, dataset)
    warm_start_number = warm_start_version.version if warm_start_version else None
    initial_model = registry.load_initial_model(warm_start_version) if warm_start_version else None
    trainer = spec.create_trainer(config, dataset, initial_model)
    table_tags = _build_table_tags(dataset)
    run_fingerprint = f"{fingerprint} {table_tags} {warm_start_number}"
    with (
        track_progress(f"Training {spec.model_name}") as report_progress,
        start_resumable_run(config, registry, run_fingerprint, report_progress) as callbacks,
    ):
        mlflow.log_params(
            settings.model_dump(exclude=set(EXECUTION_SETTINGS))
            | config.curate.model_dump(exclude={"guests", "not_guests"})
            | {"warm_started_from": warm_start_number}
            | table_tags
        )
        result = _run_on_all_ranks(trainer, callbacks, config.train.processes)
        _require_finite_weights(result)
        holdout_tag = spec.get_holdout_tag(config, dataset)
        _log_training_result(result, holdout_tag)

        report_progress(1, "registering")
        tags = table_tags | {
            TagKey.FINGERPRINT: fingerprint,
            TagKey.HOLDOUT: holdout_tag,
            TagKey.LAST_DAY: str(spec.get_holdout(dataset).last_date or ""),
            TagKey.SETTINGS: json.dumps(settings.model_dump()),
        }
        tags |= {name: str(value) for name, value in result.hyperparameters.items()}
        serving_files = refresh_model_files(config, result.serving_files, rules=rules)
        tags |= build_nightly_input_tags(serving_files, rules)
        version = registry.register_version(
            {SERVING_WEIGHTS: serving_files, EVALUATION_WEIGHTS: result.evaluation_files}, tags
        )
    logger.info(
        "Registered %s version %s, trained on %s: %s.",
        spec.model_name,
        version.version,
        result.training_config.device,
        ", ".join(f"{name} {value:.2g}" for name, value in result.hyperparameters.items()),
    )
    return version


def _find_warm_start_version(
    config: Config, spec: RecommenderSpec, registry: ModelRegistry, dataset: Dataset
) -> ModelVersion | None:
    """Returns the champion if `train.warm_start` is set and its evaluation weights are usable."""
    champion = registry.get_aliased_version("champion") if config.train.warm_start else None
    if champion is None:
        return None
    tags = VersionTags(champion.tags)
    if not spec.can_warm_start(config, tags.settings):
        reason = "has a different architecture, or one without a warm start"
    elif not tags.is_reproducible:
        reason = "was trained on customers who have been forgotten"
    elif not is_test_split_unseen(spec.get_holdout(dataset), Holdout.from_tag(tags.holdout)):
        reason = "was trained on baskets that are now in the test split"
    else:
        return champion
    logger.info("Training from scratch, since version %s %s.", champion.version, reason)
    return None


def _build_table_tags(dataset: Dataset) -> dict[str, str]:
    """Returns a tag for the Delta version of each table that `dataset` depends on."""
    record = dataset.record
    return build_table_version_tags(
        {**record.table_versions, "transactions": record.metadata.transactions_version}
    )


@contextmanager
def start_resumable_run(
    config: Config, registry: ModelRegistry, run_fingerprint: str, report_progress: ProgressCallback
) -> Iterator[TrainingCallbacks]:
    """Starts an MLflow run, and yields callbacks that log to it and write checkpoints.

    If an interrupted training had the same `run_fingerprint`, its run and checkpoints are resumed.
    If that run has been deleted, the checkpoints are resumed in a new run.
    """
    directory = Workspace(config).checkpoint_directory / registry.model_name
    # The stored keys of run.json are "inputs" (the digest) and "run" (the MLflow run id).
    state_path = directory / "run.json"
    state = json.loads(state_path.read_bytes()) if state_path.exists() else {}
    digest = hashlib.sha256(run_fingerprint.encode()).hexdigest()
    previous_run_id, has_same_fingerprint = state.get("run"), state.get("inputs") == digest

    resume_run_id = previous_run_id if registry.is_run_unfinished(previous_run_id) else None
    if resume_run_id and not has_same_fingerprint:
        registry.terminate_run(resume_run_id)
        resume_run_id = None
    if resume_run_id or (has_same_fingerprint and not registry.get_active_run(previous_run_id)):
        epoch_count = len(list(directory.glob("*.pt")))
        logger.info("Resuming %s after %d epochs.", registry.model_name, epoch_count)
    else:
        shutil.rmtree(directory, ignore_errors=True)

    with registry.start_run(registry.model_name, resume_run_id) as run:
        run_id = run.info.run_id
        write_atomically(state_path, json.dumps({"inputs": digest, "run": run_id}).encode())
        loss_history = registry.client.get_metric_history(run_id, "train/loss")
        logged_epochs = {metric.step for metric in loss_history}

        def log_epoch_metrics(epoch: int, metrics: dict[str, float]) -> None:
            if epoch not in logged_epochs:
                mlflow.log_metrics(metrics, epoch)

        try:
            yield TrainingCallbacks(report_progress, log_epoch_metrics, CheckpointStore(directory))
        except TrainingDivergedError:
            # Resuming from these checkpoints would diverge again.
            shutil.rmtree(directory)
            raise
    shutil.rmtree(directory)


def _run_on_all_ranks(
    trainer: Trainer, callbacks: TrainingCallbacks, process_count: int
) -> TrainingResult:
    """Returns the result of rank 0, which is this process and the only one with `callbacks`."""
    with distributed.start_process_group(process_count):
        mlflow.set_tag("processes", distributed.get_world_size())
        distributed.dispatch_to_workers(trainer.train_model)
        return trainer.train_model(callbacks)


def _require_finite_weights(result: TrainingResult) -> None:
    for name, content in (*result.serving_files.items(), *result.evaluation_files.items()):
        if not name.endswith(SAFETENSORS_SUFFIX):
            continue
        for key, tensor in safetensors.torch.load(content).items():
            if tensor.isnan().any() or tensor.isinf().any():
                raise TrainingDivergedError(
                    f'Training diverged: "{key}" in {name} is not finite. No model was registered.'
                )


def _log_training_result(result: TrainingResult, holdout_tag: str) -> None:
    device = str(result.training_config.device)
    # "recipe.json" is the stored artifact name of the training config.
    mlflow.log_dict(asdict(result.training_config) | {"device": device}, "recipe.json")
    mlflow.set_tags({"device": device, "holdout": holdout_tag})
    mlflow.log_metrics(result.hyperparameters)
