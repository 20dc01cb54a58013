"""The basket transformer's training config and the loss of one training step."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from basketry.ml.data.product_attributes import build_product_features
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.layers import Architecture
from basketry.ml.models.transformer import BasketTransformer
from basketry.ml.models.vocabulary import Vocabulary
from basketry.ml.training.config import TrainingConfig
from basketry.ml.training.loop import BatchLoss, Learner
from basketry.ml.training.objectives import MaskingPolicy, NegativeSampler, compute_completion_loss

COVARIATE_DROPOUT = 0.1
"""Probability of replacing a covariate by "unknown", so that the model can predict without it."""


@dataclass(frozen=True)
class CompletionTrainingConfig(TrainingConfig):
    """Hyperparameters of basket completion. Fields that are `[train]` keys share their name."""

    architecture: Architecture = field(default_factory=Architecture)
    masking: MaskingPolicy | None = None
    """None makes every product a target in one pass, which requires a single layer."""
    covariates: bool = True
    recency: bool = True
    """Whether the week is a covariate."""
    evidence: bool = True
    """Whether a reranker combines the network with co-occurrence counts and purchase history."""
    negatives: int = 512
    """Sampled negatives per batch. 0 selects the full softmax."""
    upsampling: float | None = None
    """Strength in [0, 1]. None selects it on the validation split."""
    max_growth: float = 2
    """Upper bound on the size of an upsampled epoch, as a multiple of the training data."""
    max_epoch_size_per_product: int | None = None
    """An epoch samples at most this many targets per sold product. A small catalogue converges
    within a fraction of a large dataset, and validation has to notice that."""
    correct_popularity: bool = True
    """Whether the trained model's prior is the true popularity instead of the upsampled one."""
    products_per_batch: int | None = None
    """None derives it from the epoch size and the number of ranks."""


def compute_log_prior(counts: Tensor) -> Tensor:
    """Returns (products + 1,) the log of `counts`, with a Good-Turing estimate for zeros.

    The unsold products share as many sales as the products that sold exactly once.
    """
    unsold_estimate = ((counts == 1).sum().clamp(min=1) / (counts == 0).sum()).clamp(max=1)
    return torch.where(counts > 0, counts, unsold_estimate).log()


class CompletionLearner(Learner[BasketTransformer, Baskets]):
    """Trains a basket transformer to predict each target product from the rest of its basket."""

    training_config: CompletionTrainingConfig

    def __init__(self, vocabulary: Vocabulary, training_config: CompletionTrainingConfig) -> None:
        """Creates a network for `vocabulary`, initialized from `training_config.seed`."""
        torch.manual_seed(training_config.seed)
        architecture, index_count = training_config.architecture, len(vocabulary.counts)
        if architecture.tied:
            features = build_product_features(vocabulary.products, vocabulary.known_mask)
        else:
            features = torch.arange(index_count)[:, None]
        network = BasketTransformer(architecture, features, vocabulary.covariate_token_count)
        # The embedding of an unsold product comes from its category and name only.
        network.table.data[:index_count][vocabulary.known_mask & (vocabulary.counts == 0)] = 0
        super().__init__(network, training_config, use_adagrad=architecture.tied)
        self._unknown_tokens = vocabulary.covariate_offsets.to(training_config.device)
        self.set_training_counts(vocabulary.counts)

    def set_training_counts(self, counts: Tensor) -> None:
        """Sets the negative sampler and the prior from (products + 1,) occurrences per epoch.

        The network learns the residual over that prior.
        """
        config = self.training_config
        self._sampler = NegativeSampler(counts, config.negatives, config.device)
        self.network.log_prior.copy_(compute_log_prior(counts))

    def get_batch_size(self, batch: Baskets) -> int:
        """Returns the number of products in `batch`."""
        return len(batch.products)

    def compute_loss(self, batch: Baskets) -> BatchLoss:
        """Returns the sampled softmax loss of `batch`, after covariate dropout."""
        config = self.training_config
        batch = batch.to(config.device)
        is_dropped = torch.rand(batch.context.shape, device=config.device) < COVARIATE_DROPOUT
        context = self._unknown_tokens.where(is_dropped, batch.context)
        batch = Baskets(batch.products, batch.sizes, context)
        loss, target_count = compute_completion_loss(
            self.network, batch, self._sampler, config.masking
        )
        return BatchLoss(loss, target_count, batch.products)
