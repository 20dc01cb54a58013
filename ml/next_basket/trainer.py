"""Trains a next-basket model on every prefix of every history, with early stopping."""

import copy
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice

import torch

from basketry.ml.data.customer_histories import CustomerHistories
from basketry.ml.data.splits import (
    SERVING,
    TEST,
    VALIDATION,
    LastBasketSplit,
    TrainingPrefixes,
    compute_inclusion_probabilities,
)
from basketry.ml.models.next_basket_model import NextBasketModel
from basketry.ml.models.repeat_network import RepeatNetwork
from basketry.ml.models.sales_trends import FORECAST_SHARE, OVERALL_SHARE
from basketry.ml.next_basket.learners import (
    BasketFormerLearner,
    NextBasketLearner,
    NextBasketTrainingConfig,
    RepeatNetworkLearner,
)
from basketry.ml.next_basket.metrics import rank_targets
from basketry.ml.runtime import distributed
from basketry.ml.training.callbacks import TrainingCallbacks
from basketry.ml.training.early_stopping import run_early_stopping
from basketry.ml.training.warm_start import WarmStart

MAX_VALIDATION_CUSTOMERS, MIN_VALIDATION_CUSTOMERS = 5000, 30
MAX_EPOCHS_WITHOUT_VALIDATION = 3
MIN_STEPS_PER_EPOCH, MAX_PASSES_PER_EPOCH = 100, 4
"""On a small dataset, an epoch makes several passes over the data."""
MIN_EPOCH_BUDGET, PREFIXES_PER_PRODUCT, PREFIXES_PER_CUSTOMER = 13_000, 40, 5
"""More prefixes per product or per customer than this add little to an epoch."""
HALF_LIFE_DAYS, HOLDOUT_HALF_LIFE_DAYS, MIN_RECENCY_WEIGHT = 90, 28, 0.05
"""Of the sampling probability of a target, if the data exceeds an epoch's budget."""
MIN_RELATIVE_GAIN = 0.005
CALIBRATION_CUSTOMERS = 1000
CALIBRATION_SMOOTHING = 2e-4
"""Damps the calibration of products below this sales share, whose estimate is too noisy."""


@dataclass(frozen=True)
class NextBasketFit:
    """A trained model, and the learner from which its training can continue."""

    model: NextBasketModel
    epoch_count: int
    ndcg: float
    """Validation NDCG, or NaN without early stopping or with too few validation customers."""
    learner: NextBasketLearner
    validation_model: NextBasketModel
    """The same network, with the product counts and sales trends of the training split only."""


def train_next_basket_model(
    customers: CustomerHistories,
    training_config: NextBasketTrainingConfig,
    callbacks: TrainingCallbacks | None = None,
    warm_start: WarmStart | None = None,
) -> NextBasketFit:
    """Train the evaluation weights, and return the fit of the best epoch.

    The network is trained on the training split. The model's product counts and sales trends also
    include the validation split.
    """
    callbacks = callbacks or TrainingCallbacks()
    queries = customers.build_queries(VALIDATION, MAX_VALIDATION_CUSTOMERS)
    early_stopping_rounds = training_config.early_stopping_rounds
    has_validation = bool(early_stopping_rounds) and len(queries) >= MIN_VALIDATION_CUSTOMERS
    vocabulary = customers.build_vocabulary(VALIDATION)
    learner: NextBasketLearner
    if training_config.architecture.habits:
        # Only held-out last baskets fall within the periods that training covers.
        is_last_basket = isinstance(customers.split_strategy, LastBasketSplit)
        period_count = len(customers.compute_period_ends(VALIDATION)) if is_last_basket else 0
        learner = RepeatNetworkLearner(vocabulary, training_config, period_count)
    else:
        learner = BasketFormerLearner(vocabulary, training_config)

    if warm_start:
        warm_start.initialize_learner(learner, vocabulary)

    def iterate_fits() -> Iterator[NextBasketFit]:
        epochs = _iterate_epochs(learner, customers, VALIDATION, training_config, callbacks)
        for epoch, (model, metrics) in enumerate(islice(epochs, training_config.max_epochs), 1):
            ndcg = math.nan
            if has_validation:
                ranks = rank_targets(model, queries)
                metrics["validation/ndcg"] = ndcg = ranks.compute_ndcg()
                metrics["validation/recall_at_10"] = ranks.compute_accuracy(10)
            callbacks.on_epoch_end(epoch, metrics)
            yield NextBasketFit(model, epoch, ndcg, copy.deepcopy(learner), model)

    if early_stopping_rounds and has_validation:
        best_fit = run_early_stopping(
            iterate_fits(), lambda fit: fit.ndcg, early_stopping_rounds, MIN_RELATIVE_GAIN
        )
    else:
        epoch_limit = MAX_EPOCHS_WITHOUT_VALIDATION if early_stopping_rounds else None
        best_fit = deque(islice(iterate_fits(), epoch_limit), maxlen=1).pop()
    sales_trends = customers.build_sales_trends(TEST).to(training_config.device)
    last_day = customers.split_strategy.get_last_visible_day(TEST)
    network = copy.deepcopy(best_fit.model.network)
    evaluation_model = NextBasketModel(
        customers.build_vocabulary(TEST), network, sales_trends, last_day
    )
    _calibrate_model(evaluation_model, customers, TEST)
    return replace(best_fit, model=evaluation_model)


def iterate_scoring_variants(
    name: str, model: NextBasketModel
) -> Iterator[tuple[str, NextBasketModel]]:
    """Yield (name, model) and, for an InfoNCE model, a copy with the popularity correction."""
    yield name, model
    architecture = model.network.architecture
    if architecture.contrastive and not (architecture.habits or architecture.correct_popularity):
        corrected = copy.deepcopy(model)
        corrected.network.architecture = replace(architecture, correct_popularity=True)
        yield f"{name}_with_popularity", corrected


def train_on_holdout(
    fit: NextBasketFit,
    customers: CustomerHistories,
    training_config: NextBasketTrainingConfig,
    callbacks: TrainingCallbacks,
) -> NextBasketModel:
    """Return the serving model: a copy of `fit`, trained for one more epoch on all splits."""
    learner = copy.deepcopy(fit.learner)
    model, _ = next(_iterate_epochs(learner, customers, SERVING, training_config, callbacks))
    return model


def _iterate_epochs(
    learner: NextBasketLearner,
    customers: CustomerHistories,
    split: int,
    training_config: NextBasketTrainingConfig,
    callbacks: TrainingCallbacks,
) -> Iterator[tuple[NextBasketModel, dict[str, float]]]:
    """Train on the trips before `split`, and yield the model and metrics after each epoch."""
    vocabulary = customers.build_vocabulary(split)
    sales_trends = customers.build_sales_trends(split).to(training_config.device)
    learner.set_training_data(vocabulary, sales_trends)
    half_life = HOLDOUT_HALF_LIFE_DAYS if split == SERVING else HALF_LIFE_DAYS
    shard_sizes = (
        float(shard.weights.sum()) for shard in customers.iterate_training_prefixes(split)
    )
    full_size = max(1, sum(shard_sizes))
    pass_size = min(full_size, _compute_epoch_budget(customers, training_config))
    world_size = distributed.get_world_size()
    max_batch_size = 256 if training_config.device.type == "cpu" else 2048
    global_batch_size = max(min(full_size / 200, pass_size / MIN_STEPS_PER_EPOCH), 32)
    batch_size = training_config.batch_size or int(
        min(global_batch_size / world_size, max_batch_size)
    )
    pass_count = min(
        math.ceil(MIN_STEPS_PER_EPOCH * batch_size * world_size / pass_size), MAX_PASSES_PER_EPOCH
    )
    last_day = customers.split_strategy.get_last_visible_day(split)
    for epoch in count(1):
        description = "the holdout epoch" if split == SERVING else f"epoch {epoch}"
        batches = (
            batch
            for _ in range(pass_count)
            for shard in customers.iterate_training_prefixes(split, is_rank_local=True)
            for batch in iterate_batches(
                _favour_recent_targets(shard, pass_size / full_size, half_life),
                batch_size,
                training_config.architecture.habits,
            )
        )
        metrics = learner.run_epoch(batches, pass_count * pass_size, description, callbacks)
        network = copy.deepcopy(learner.averaged_network)
        model = NextBasketModel(vocabulary, network, sales_trends, last_day)
        _calibrate_model(model, customers, split)
        yield model, metrics


def _compute_epoch_budget(
    customers: CustomerHistories, training_config: NextBasketTrainingConfig
) -> float:
    """Return the limit on prefixes per epoch. Only the default network on a CPU has one."""
    if training_config.device.type != "cpu" or not training_config.architecture.habits:
        return math.inf
    product_count = int(customers.build_vocabulary(VALIDATION).known_mask.sum())
    customer_count = sum(map(len, customers.iterate_visible_histories(VALIDATION)))
    budget = min(PREFIXES_PER_PRODUCT * product_count, PREFIXES_PER_CUSTOMER * customer_count)
    return max(budget, MIN_EPOCH_BUDGET)


def _favour_recent_targets(
    examples: TrainingPrefixes, sampling_rate: float, half_life: float
) -> TrainingPrefixes:
    """Reduce the sum of the weights by the factor `sampling_rate`, and that of old targets most."""
    if sampling_rate >= 1 or not examples.weights.any():
        return examples
    days = examples.target_days
    ages = (days.max() - days).where(days >= 0, 0)
    importances = examples.weights * (0.5 ** (ages / half_life) + MIN_RECENCY_WEIGHT)
    sample_size = sampling_rate * float(examples.weights.sum())
    return replace(examples, weights=compute_inclusion_probabilities(importances, sample_size))


def _calibrate_model(model: NextBasketModel, customers: CustomerHistories, split: int) -> None:
    """Move each product's mean log probability halfway to its log sales share, in place.

    The share is the geometric mean of the overall and forecast shares. Training attributes
    promotions to the target's period embedding, so the uncalibrated network predicts a week
    without promotions, and underestimates products with sales spikes.
    """
    network, last_day = model.network, model.last_day
    if not isinstance(network, RepeatNetwork) or network.has_period_embeddings or last_day is None:
        return
    histories = next(shard for shard in customers.iterate_visible_histories(split) if len(shard))
    sample = histories.select_rows(torch.arange(min(len(histories), CALIBRATION_CUSTOMERS)))
    sample = replace(sample, as_of=torch.full_like(sample.as_of, last_day))
    network.anchor.zero_()
    probability_sums = sum(logits.softmax(1).sum(0) for _, logits in model.iterate_logits(sample))
    mean_probabilities = probability_sums / len(sample)
    log_shares = model.sales_trends.features[-1][:, [FORECAST_SHARE, OVERALL_SHARE]]
    shares = log_shares.float().mean(1).exp()
    ratios = (shares + CALIBRATION_SMOOTHING) / (mean_probabilities + CALIBRATION_SMOOTHING)
    network.anchor.copy_(ratios.log() / 2)


def iterate_batches(
    examples: TrainingPrefixes, batch_size: int, mix_lengths: bool
) -> Iterator[TrainingPrefixes]:
    """Sample `examples` by their weights, and return shuffled batches of about `batch_size`.

    Without `mix_lengths`, each batch contains prefixes with similar numbers of products.
    """
    row_indices = (torch.rand(len(examples.weights)) < examples.weights).nonzero().squeeze(1)
    row_indices = row_indices[torch.randperm(len(row_indices))]
    if not mix_lengths:  # BasketFormer's encoder makes one attention call per distinct length.
        prefixes, offsets = examples.prefixes, examples.prefixes.trips.offsets
        lengths = offsets[prefixes.starts + prefixes.lengths] - offsets[prefixes.starts]
        row_indices = row_indices[lengths[row_indices].argsort(stable=True)]
    batches = row_indices.tensor_split(max(1, round(len(row_indices) / batch_size)))
    return (examples.select_rows(batches[index]) for index in torch.randperm(len(batches)))
