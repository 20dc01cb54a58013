"""Fits the EASE component of the completion model."""

from collections.abc import Sequence

import torch

from basketry.ml.completion.baselines.pair_weights import solve_ease
from basketry.ml.completion.baselines.weighted_counts import BasketMatrix
from basketry.ml.models.ease import EaseWeights
from basketry.ml.models.vocabulary import Vocabulary

MAX_PRODUCTS = 3000
SIZE_POWER, HALF_LIFE_DAYS, PENALTY = 0.5, 112, 100
"""These are not tuned for each retailer: the reranker learns how far to trust the result."""


def fit_ease_weights(files: Sequence[str], vocabulary: Vocabulary) -> EaseWeights:
    """Returns the weights of the `MAX_PRODUCTS` recent best sellers in the shard `files`."""
    baskets = BasketMatrix.from_shards(files, vocabulary)
    counts = baskets.count_pairs(SIZE_POWER, HALF_LIFE_DAYS, MAX_PRODUCTS)
    products = counts.head_products
    positions = torch.full_like(vocabulary.counts, len(products))
    positions[products] = torch.arange(len(products))
    weights = solve_ease(counts, PENALTY).half()
    return EaseWeights(products=products, positions=positions, weights=weights)
