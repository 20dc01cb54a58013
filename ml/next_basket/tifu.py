"""TIFU-KNN: a customer's time-decayed purchase counts, mixed with those of similar customers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from basketry.ml.data.customer_histories import CustomerHistories
from basketry.ml.models.histories import Histories, PackedHistories
from basketry.ml.models.next_basket_ranker import NextBasketRanker
from basketry.ml.models.vocabulary import Vocabulary
from basketry.ml.next_basket.candidates import BaselineCandidate

MAX_GROUPS = 7


def compute_customer_vectors(
    histories: PackedHistories, column_count: int, decay_rates: tuple[float, float]
) -> sparse.csr_array:
    """Return (histories, column_count) time-decayed purchase counts.

    A history is divided into equal groups of consecutive baskets. `decay_rates` are the decay per
    basket and the decay per group.
    """
    basket_decay, group_decay = decay_rates
    lengths = histories.lengths[histories.trip_history_index]
    group_counts = lengths.clamp(max=MAX_GROUPS)
    group_ages = histories.trip_ages * group_counts // lengths
    group_keys = histories.trip_history_index * MAX_GROUPS + group_ages
    group_sizes = torch.bincount(group_keys)[group_keys]
    decays = basket_decay**histories.trip_ages * group_decay**group_ages
    weights = (decays / (group_sizes * group_counts))[histories.trips.basket_index]
    indices = (histories.line_history_index.int().numpy(), histories.trips.products.int().numpy())
    return sparse.csr_array((weights.numpy(), indices), (len(histories), column_count))


@dataclass
class TifuKnn(NextBasketRanker):
    """Scores products by alpha * the customer's vector + (1 - alpha) * the neighbours' mean."""

    vocabulary: Vocabulary
    customer_vectors: sparse.csr_array
    decay_rates: tuple[float, float]
    neighbour_count: int
    alpha: float

    def __post_init__(self) -> None:
        vectors = self.customer_vectors
        self._transposed_vectors = vectors.T.tocsr()
        self._squared_norms = torch.from_numpy(vectors.multiply(vectors).sum(1))

    def compute_logits(self, histories: Histories) -> Tensor:
        """Return (histories, products + 1) scores. Neighbours are by Euclidean distance."""
        query_vectors = compute_customer_vectors(
            histories.pack_all_trips(), self.customer_vectors.shape[1], self.decay_rates
        )
        dot_products = torch.from_numpy((query_vectors @ self._transposed_vectors).toarray())
        similarities = 2 * dot_products - self._squared_norms
        neighbour_count = min(self.neighbour_count, len(self._squared_norms))
        neighbours = similarities.topk(neighbour_count, sorted=False).indices
        weights = np.full(neighbours.numel(), (1 - self.alpha) / neighbour_count, np.float32)
        offsets = np.arange(len(neighbours) + 1, dtype=np.int32) * neighbour_count
        neighbour_weights = sparse.csr_array(
            (weights, neighbours.int().flatten().numpy(), offsets), similarities.shape
        )
        mixed_vectors = self.alpha * query_vectors + neighbour_weights @ self.customer_vectors
        scores = torch.from_numpy(mixed_vectors.toarray())
        # Popularity breaks ties.
        return scores * (1 + 1e-5 * self.vocabulary.counts.clamp(min=1).log())


def iterate_candidates(customers: CustomerHistories) -> Iterator[BaselineCandidate]:
    """Yield the settings to tune. The first is the one that its authors give for Ta-Feng."""

    @lru_cache(maxsize=1)
    def build_vectors(decay_rates: tuple[float, float], split: int) -> sparse.csr_array:
        column_count = len(customers.build_vocabulary(split).counts)
        shards = customers.iterate_visible_histories(split)
        return sparse.vstack(
            [compute_customer_vectors(shard, column_count, decay_rates) for shard in shards]
        )

    def build_model(
        decay_rates: tuple[float, float], neighbour_count: int, alpha: float, split: int
    ) -> TifuKnn:
        vocabulary, vectors = customers.build_vocabulary(split), build_vectors(decay_rates, split)
        return TifuKnn(vocabulary, vectors, decay_rates, neighbour_count, alpha)

    for decay_rates in ((0.9, 0.7), (1, 0.9), (1, 0.7)):
        for neighbour_count, alpha in ((300, 0.7), (300, 0.2), (900, 0.4)):
            yield BaselineCandidate(
                f"decays {decay_rates}, {neighbour_count} neighbours, alpha {alpha}",
                partial(build_model, decay_rates, neighbour_count, alpha),
            )
