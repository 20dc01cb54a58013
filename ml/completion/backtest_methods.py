"""Fits the completion methods that a backtest compares."""

import copy
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from basketry.config.schema import Config
from basketry.ml.completion import trainer
from basketry.ml.completion.baselines.serving import fit_serving_baselines
from basketry.ml.completion.reranker_training import (
    ANONYMOUS_SHARE,
    RERANKER_QUERY_COUNT,
    build_examples,
    train_reranker,
)
from basketry.ml.completion.training_config import build_training_config
from basketry.ml.data.dataset import Dataset
from basketry.ml.evaluation.fitted_method import ABLATED_METHOD, MODEL_METHOD, FittedMethod
from basketry.ml.evaluation.queries import sample_queries
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.training.callbacks import TrainingCallbacks


def fit_backtest_methods(
    config: Config, dataset: Dataset, settings: Mapping[str, str], callbacks: TrainingCallbacks
) -> Iterator[FittedMethod]:
    """Yields the serving model, the same without its network, and the baselines."""
    training_config = build_training_config(config.train)
    selected = json.loads(settings.get(MODEL_METHOD, "{}"))
    # Upsampling starts after some epochs without it, so the epoch count alone cannot repeat it.
    if selected and selected["upsampling"] == (training_config.upsampling or 0):
        training_config = replace(training_config, early_stopping_rounds=None, **selected)
    split_files = dataset.train_files, dataset.validation_files, dataset.test_files
    fit = trainer.train_completion_model(
        dataset.catalogue, *split_files, training_config, callbacks
    )
    holdout_files = dataset.validation_files + dataset.test_files
    model = trainer.train_on_holdout(fit, dataset.train_files, holdout_files, callbacks)
    setting = json.dumps({"max_epochs": fit.epoch_count, "upsampling": fit.upsampling})
    yield FittedMethod(MODEL_METHOD, setting, model, uses_history=training_config.evidence)
    if training_config.evidence:
        yield FittedMethod(ABLATED_METHOD, "", _fit_without_network(fit.model, model, dataset))
    del fit
    yield from fit_serving_baselines(dataset, settings)


def _fit_without_network(
    evaluation_model: CompletionModel, serving_model: CompletionModel, dataset: Dataset
) -> CompletionModel:
    """Returns `serving_model` with popularity in place of its network, and a reranker for that."""
    held_out_model, model = map(_remove_network, (evaluation_model, serving_model))
    held_out_model.refresh_recent_sales(dataset.daily_sales)
    # As many anonymous queries as the whole model is trained on.
    query_count = int(RERANKER_QUERY_COUNT * ANONYMOUS_SHARE)
    example_sets = [
        examples
        for files in (dataset.validation_files, dataset.test_files)
        if (
            examples := build_examples(
                held_out_model, sample_queries(files, dataset.catalogue, query_count)
            )
        )
    ]
    if example_sets:
        model.reranker = train_reranker(example_sets)
        model.reranker.unknown_share.copy_(serving_model.reranker.unknown_share)
    return model


def _remove_network(model: CompletionModel) -> CompletionModel:
    """With zero embeddings, the network's logits are its prior: the log of each product's sales."""
    network = copy.deepcopy(model.network)
    network.table.data.zero_()
    ablated = CompletionModel(model.vocabulary, network, model.cooccurrence, ease=model.ease)
    ablated.recent_sales = model.recent_sales
    return ablated
