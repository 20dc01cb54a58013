"""Fits the popularity, co-occurrence and EASE baselines with given settings.

Shapes: B baskets, V products plus one, H head products.
"""

from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from basketry.ml.completion.baselines.pair_settings import PairSettings
from basketry.ml.completion.baselines.weighted_counts import BasketMatrix, WeightedCounts
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.completion_model import CompletionRanker
from basketry.ml.models.pair_weight_model import PairWeightModel
from basketry.ml.models.vocabulary import Vocabulary

MIN_STORED_WEIGHT = 1e-30
"""A smaller power of a confidence is stored as 0, because subnormal floats are slow."""


class PairWeightRanker(CompletionRanker):
    """Ranks with a `PairWeightModel`, exactly as a version that serves it as its fallback model."""

    def __init__(self, vocabulary: Vocabulary, model: PairWeightModel) -> None:
        self.vocabulary, self.model = vocabulary, model

    def compute_logits(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) log scores for `baskets`."""
        return self.model.compute_logits(baskets, self.vocabulary.counts, self.recent_sales)


class PairModelFitter:
    """Fits models on one set of baskets. It caches the counts of `cache_size` basket weightings."""

    def __init__(self, baskets: BasketMatrix, cache_size: int = 1) -> None:
        self.baskets = baskets
        self._count_pairs = lru_cache(cache_size)(baskets.count_pairs)
        self._solve_ease = lru_cache(1)(solve_ease)

    def fit_model(self, name: str, settings: PairSettings) -> PairWeightModel:
        """Returns the baseline `name`: "popularity", "cooccurrence" or "ease"."""
        buffers = {
            "power": torch.tensor(float(settings.power)),
            "prior": torch.tensor(float(settings.prior)),
            "lift_powers": torch.tensor(settings.lift, dtype=torch.float),
            "history_powers": torch.tensor(settings.history, dtype=torch.float),
        }
        if name == "popularity":
            index_count = self.baskets.incidence.shape[1]
            return build_pair_model(sparse.csr_array((index_count, index_count)), **buffers)
        counts = self._count_pairs(settings.size_power, settings.half_life)
        rows = np.repeat(np.arange(len(counts.totals)), np.diff(counts.tail.indptr))
        if name == "ease":
            head = self._solve_ease(counts, settings.penalty)
            values = settings.tail_scale * _approximate_ease(counts, rows, settings.penalty)
        else:
            denominators = torch.from_numpy(counts.totals + settings.shrinkage).clamp(min=1e-6)
            head = _raise_confidences(
                counts.head / denominators[counts.head_products, None], settings.power
            )
            confidences = torch.from_numpy(counts.tail.data / denominators.numpy()[rows])
            values = _raise_confidences(confidences, settings.power).numpy()
        tail = sparse.csr_array(
            (values, counts.tail.indices, counts.tail.indptr), counts.tail.shape
        )
        return build_pair_model(
            tail, head_products=counts.head_products, head_weights=head, **buffers
        )


def build_pair_model(weights: sparse.csr_array, **buffers: Tensor) -> PairWeightModel:
    """Returns the model with the CSR `weights` (V, V) and the optional `buffers`."""
    return PairWeightModel(
        starts=torch.from_numpy(weights.indptr.astype(np.int64)),
        others=torch.from_numpy(weights.indices.astype(np.int32, copy=False)),
        weights=torch.from_numpy(weights.data.astype(np.float32, copy=False)),
        **buffers,
    )


def _raise_confidences(confidences: Tensor, power: float) -> Tensor:
    """Raises `confidences` to `power`, which is a power of 2, in place."""
    torch.threshold_(confidences, MIN_STORED_WEIGHT ** (1 / power), 0)
    for _ in range(int(power).bit_length() - 1):
        confidences.square_()
    return confidences


def solve_ease(counts: WeightedCounts, penalty: float) -> Tensor:
    """Returns (H, H) the weights of a ridge regression of each head product on all the others."""
    regularized = counts.head.clone()
    # The floor keeps the matrix positive definite after rounding to single precision.
    regularized.diagonal().mul_(1 + 1e-5).add_(penalty)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(regularized)).contiguous()
    return inverse.div_(-inverse.diagonal().clone()).fill_diagonal_(0)


def _approximate_ease(counts: WeightedCounts, rows: np.ndarray, penalty: float) -> np.ndarray:
    """Returns a first-order EASE weight for each entry of `counts.tail`, whose row is in `rows`.

    The count expected under independence is subtracted, as the other regressors would explain it.
    """
    shares = counts.pair_totals / max(float(counts.pair_totals.sum()), 1e-30)
    residuals = counts.tail.data - counts.pair_totals[rows] * shares[counts.tail.indices]
    return np.asarray(residuals / (counts.totals[rows] + penalty))
