"""Trains basket completion: streams the shards, and stops early on the validation split."""

import copy
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import pyarrow as pa

from basketry.ml.completion.learner import (
    CompletionLearner,
    CompletionTrainingConfig,
    compute_log_prior,
)
from basketry.ml.completion.reranker_pipeline import RerankerFit
from basketry.ml.data.shards import count_products, stream_batches
from basketry.ml.data.vocabulary_builder import (
    build_covariates,
    build_vocabulary,
    extend_vocabulary,
)
from basketry.ml.evaluation.queries import (
    CompletionQueries,
    sample_balanced_queries,
    sample_queries,
)
from basketry.ml.evaluation.ranking_metrics import rank_targets
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.models.transformer import BasketTransformer
from basketry.ml.models.vocabulary import Vocabulary
from basketry.ml.runtime import distributed
from basketry.ml.training.callbacks import TrainingCallbacks
from basketry.ml.training.early_stopping import run_early_stopping
from basketry.ml.training.warm_start import WarmStart

VALIDATION_QUERY_COUNT = 6000
MIN_VALIDATION_BASKETS = 30
EPOCHS_WITHOUT_VALIDATION = 3
"""With too little validation data for early stopping, a few epochs are safer than `max_epochs`."""
EPOCHS_PER_HOLDOUT_EPOCH = 3
"""Holdout epochs continue past the point of early stopping. With more of them, the network overfits
rare products, and is more confident than the one that the reranker was calibrated on."""
MIN_RELATIVE_GAIN = 0.002
MIN_SAMPLED_EPOCH_SIZE = 1_000_000
PAPER_UPSAMPLING_GROWTH = 0.75
"""The fraction by which upsampling enlarged the paper's training data."""


@dataclass(frozen=True)
class CompletionFit:
    """A trained model, with the state that is needed to continue training it."""

    model: CompletionModel
    epoch_count: int
    upsampling: float
    ndcg: float
    """Validation NDCG of the network without the reranker. NaN without validation."""
    learner: CompletionLearner
    reranker_fit: RerankerFit | None = None


def compute_batch_size(epoch_size: float, training_config: CompletionTrainingConfig) -> int:
    """Returns the products per batch on each rank, for an epoch of `epoch_size` products.

    A small dataset needs enough steps per epoch, while large batches use the hardware better.
    """
    max_size = min(max(epoch_size / 10_000, 2048), 16_384)
    size = min(max(epoch_size / 150, 128) / distributed.get_world_size(), max_size)
    return training_config.products_per_batch or int(size * (2 if training_config.masking else 1))


def _compute_epoch_fraction(
    vocabulary: Vocabulary, training_config: CompletionTrainingConfig
) -> float:
    """Returns the fraction of the rows that an epoch samples, to stay within its size limit."""
    if training_config.max_epoch_size_per_product is None:
        return 1
    max_size = training_config.max_epoch_size_per_product * int((vocabulary.counts > 0).sum())
    return min(1, max(max_size, MIN_SAMPLED_EPOCH_SIZE) / float(vocabulary.counts.sum()))


def train_completion_model(
    catalogue: pa.Table,
    training_files: Sequence[str],
    validation_files: Sequence[str],
    test_files: Sequence[str],
    training_config: CompletionTrainingConfig,
    callbacks: TrainingCallbacks | None = None,
    warm_start: WarmStart | None = None,
) -> CompletionFit:
    """Trains the network and, if configured, the reranker. Returns the evaluation weights.

    `catalogue` is the `products` table in index order, and the files are shards. `test_files` only
    reserves tokens for its covariate levels, which `train_on_holdout` trains.
    """
    callbacks = callbacks or TrainingCallbacks()
    covariates = []
    if training_config.covariates:
        covariates = [
            covariate
            for covariate in build_covariates(training_files, [*validation_files, *test_files])
            if training_config.recency or covariate.name != "week"
        ]
    vocabulary = build_vocabulary(catalogue, covariates, training_config.architecture.tied)
    run = _TrainingRun(
        catalogue, vocabulary, training_files, validation_files, training_config, callbacks
    )
    best_fit = run.train_network(warm_start)
    if not training_config.evidence:
        return best_fit

    reranker_fit = RerankerFit.from_network(
        best_fit.model, training_files, validation_files, callbacks
    )
    return replace(best_fit, model=reranker_fit.model, reranker_fit=reranker_fit)


@dataclass
class _TrainingRun:
    """Trains the network, and selects its epoch count and upsampling on the validation split."""

    catalogue: pa.Table
    vocabulary: Vocabulary
    training_files: Sequence[str]
    validation_files: Sequence[str]
    training_config: CompletionTrainingConfig
    callbacks: TrainingCallbacks
    total_epoch_count: int = 0
    """Over all upsampling strengths. It is the step of the logged metrics."""

    def train_network(self, warm_start: WarmStart | None) -> CompletionFit:
        """Returns the best fit on the validation split or, without early stopping, the last."""
        config = self.training_config
        learner = CompletionLearner(self.vocabulary, config)
        if warm_start:
            warm_start.initialize_learner(learner, self.vocabulary)
        queries = sample_queries(self.validation_files, self.catalogue, VALIDATION_QUERY_COUNT)
        usable_baskets = queries.basket_index[self.vocabulary.known_mask[queries.targets]].unique()
        has_validation = len(usable_baskets) >= MIN_VALIDATION_BASKETS
        fits = self._iterate_epochs(
            learner, config.upsampling or 0, 0, queries if has_validation else None
        )
        rounds = config.early_stopping_rounds
        if rounds is None or not has_validation:
            epoch_limit = rounds and EPOCHS_WITHOUT_VALIDATION
            return deque(islice(fits, epoch_limit), maxlen=1).pop()
        latest_fits: deque[CompletionFit] = deque(maxlen=rounds)

        def record_and_score(fit: CompletionFit) -> float:
            latest_fits.append(fit)
            return fit.ndcg

        best_fit = run_early_stopping(fits, record_and_score, rounds, MIN_RELATIVE_GAIN)
        if config.upsampling is not None:
            return best_fit
        later_fits = chain(
            (fit for fit in latest_fits if fit.epoch_count > best_fit.epoch_count), fits
        )
        return self._select_upsampling(best_fit, later_fits, queries)

    def _select_upsampling(
        self,
        best_fit: CompletionFit,
        later_fits: Iterator[CompletionFit],
        queries: CompletionQueries,
    ) -> CompletionFit:
        """Continues with the paper's upsampling growth, then at full strength, while that helps.

        The score adds the NDCG on product-balanced queries to that on `queries`, so rare products
        must gain more than typical baskets lose. `later_fits`, the further epochs without
        upsampling, are scored first, so that their gain is not attributed to upsampling.
        """
        upsampled_counts = count_products(self.training_files, len(self.catalogue), 1)
        growth = float(upsampled_counts.sum() / self.vocabulary.counts.sum()) - 1
        balanced_queries = sample_balanced_queries(
            self.validation_files, self.catalogue, VALIDATION_QUERY_COUNT // 2
        )
        if not (growth and len(balanced_queries)):
            return best_fit

        def compute_score(fit: CompletionFit) -> float:
            return fit.ndcg + rank_targets(fit.model, balanced_queries).compute_ndcg()

        best_fit = run_early_stopping(
            chain([best_fit], later_fits), compute_score, early_stopping_rounds=1
        )
        for strength in sorted({min(1, PAPER_UPSAMPLING_GROWTH / growth), 1}):
            fits = self._iterate_epochs(
                copy.deepcopy(best_fit.learner), strength, best_fit.epoch_count, queries
            )
            best_fit = run_early_stopping(
                chain([best_fit], fits), compute_score, early_stopping_rounds=1
            )
            if best_fit.upsampling != strength:
                break
        return best_fit

    def _iterate_epochs(
        self,
        learner: CompletionLearner,
        upsampling: float,
        completed_epochs: int,
        queries: CompletionQueries | None,
    ) -> Iterator[CompletionFit]:
        """Yields the fit after each further epoch, up to `max_epochs`, validated on `queries`."""
        config, vocabulary = self.training_config, self.vocabulary
        counts = count_products(self.training_files, len(self.catalogue), upsampling)
        learner.set_training_counts(counts)
        sample_fraction = min(1, config.max_growth * float(vocabulary.counts.sum() / counts.sum()))
        sample_fraction *= _compute_epoch_fraction(vocabulary, config)
        epoch_size = sample_fraction * float(counts.sum())
        batch_size = compute_batch_size(epoch_size, config)
        for epoch in range(completed_epochs + 1, config.max_epochs + 1):
            batches = stream_batches(
                self.training_files,
                vocabulary,
                batch_size,
                upsampling,
                sample_fraction,
                group_by_size=bool(config.masking),
            )
            metrics = learner.run_epoch(batches, epoch_size, f"epoch {epoch}", self.callbacks)
            metrics["train/upsampling"] = upsampling
            model, ndcg = snapshot_model(learner, vocabulary), math.nan
            if queries:
                ranks = rank_targets(model, queries, include_loss=True)
                metrics["validation/ndcg"] = ndcg = ranks.compute_ndcg()
                metrics["validation/accuracy_at_10"] = ranks.compute_accuracy(10)
                metrics["validation/loss"] = ranks.compute_loss()
            self.total_epoch_count += 1
            self.callbacks.on_epoch_end(self.total_epoch_count, metrics)
            yield CompletionFit(model, epoch, upsampling, ndcg, copy.deepcopy(learner))


def train_on_holdout(
    fit: CompletionFit,
    training_files: Sequence[str],
    holdout_files: Sequence[str],
    callbacks: TrainingCallbacks | None = None,
) -> CompletionModel:
    """Returns the serving weights: a copy of `fit.model` that is also trained on `holdout_files`.

    The batches of the holdout, usually the newest data, alternate with batches replayed from
    `training_files`, which prevents forgetting.
    With an empty holdout, the result is `fit.model` itself.
    """
    callbacks = callbacks or TrainingCallbacks()
    learner, old_vocabulary = copy.deepcopy(fit.learner), fit.model.vocabulary
    vocabulary = extend_vocabulary(old_vocabulary, holdout_files)
    holdout_size = float((vocabulary.counts - old_vocabulary.counts).sum())
    if not holdout_size:
        return fit.model
    for network in (learner.network, learner.averaged_network):
        network.load_state_dict(fit.model.network.state_dict())
        _initialize_holdout_levels(network, old_vocabulary)
    training_counts = count_products(training_files, len(old_vocabulary.ids), fit.upsampling)
    learner.set_training_counts(training_counts + vocabulary.counts - old_vocabulary.counts)

    config = learner.training_config
    fraction, group_by_size = _compute_epoch_fraction(old_vocabulary, config), bool(config.masking)
    batch_size = compute_batch_size(fraction * float(old_vocabulary.counts.sum()), config)
    holdout_size *= fraction
    replay_fraction = min(1, holdout_size / float(training_counts.sum()))
    epoch_count = math.ceil(fit.epoch_count / EPOCHS_PER_HOLDOUT_EPOCH)
    for epoch in range(1, epoch_count + 1):
        replay_batches = stream_batches(
            training_files, vocabulary, batch_size, fit.upsampling, replay_fraction, group_by_size
        )
        holdout_batches = stream_batches(
            holdout_files, vocabulary, batch_size, 0, fraction, group_by_size
        )
        batch_pairs = ([*islice(replay_batches, 1), batch] for batch in holdout_batches)
        description = f"holdout epoch {epoch} of {epoch_count}"
        learner.run_epoch(
            chain.from_iterable(batch_pairs), 2 * holdout_size, description, callbacks
        )
    model = snapshot_model(learner, vocabulary)
    if fit.reranker_fit is None:
        return model
    return fit.reranker_fit.build_serving_model(model, training_files, holdout_files, callbacks)


def _initialize_holdout_levels(network: BasketTransformer, vocabulary: Vocabulary) -> None:
    """Copies the last trained week to untrained weeks, and "unknown" to other untrained levels."""
    offsets = vocabulary.covariate_offsets.tolist()
    for offset, covariate in zip(offsets, vocabulary.covariates, strict=True):
        source_token = offset + covariate.known if covariate.name == "week" else offset
        new_tokens = slice(offset + covariate.known + 1, offset + len(covariate.levels) + 1)
        network.covariates.data[new_tokens] = network.covariates.data[source_token].clone()


def snapshot_model(learner: CompletionLearner, vocabulary: Vocabulary) -> CompletionModel:
    """Returns a model with a copy of the averaged network of `learner`, and no reranking."""
    network = copy.deepcopy(learner.averaged_network)
    if learner.training_config.correct_popularity:
        # Upsampling overstates the popularity of rare products. The true counts correct that.
        network.log_prior.copy_(compute_log_prior(vocabulary.counts))
    else:
        network.log_prior.copy_(learner.network.log_prior)
    return CompletionModel(vocabulary, network)
