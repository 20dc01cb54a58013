"""Zhang's association metric, summed over the basket: a baseline of the paper."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from basketry.ml.completion.baselines.candidates import BaselineCandidate, CandidateRound
from basketry.ml.completion.baselines.corpus import TrainingCorpus
from basketry.ml.data.pair_counts import build_incidence_matrix
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.completion_model import CompletionRanker
from basketry.ml.models.vocabulary import Vocabulary


class ZhangRanker(CompletionRanker):
    """Scores product j by the sum of `weights[i, j]` over the basket's products i.

    `weights` is (V, V). Popularity breaks ties.
    """

    def __init__(self, vocabulary: Vocabulary, weights: sparse.csr_array) -> None:
        self.vocabulary, self.weights = vocabulary, weights
        self._tie_break = 1e-6 * vocabulary.counts / vocabulary.counts.max()

    def compute_logits(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) scores for B `baskets`."""
        incidence = build_incidence_matrix(baskets, len(self._tie_break))
        # With another index dtype, SciPy would copy all the weights' indices in each call.
        incidence.indices, incidence.indptr = sparse.safely_cast_index_arrays(
            incidence, self.weights.indices.dtype
        )
        return torch.from_numpy((incidence @ self.weights).toarray()).add_(self._tie_break)


def fit_zhang(corpus: TrainingCorpus) -> Iterator[CandidateRound]:
    """Yields one round whose weights are (P(i, j) - P(i) P(j)) / max(P(i, j), P(i) P(j)).

    That is -1 for a pair that never co-occurs, so adding 1 makes the matrix sparse and changes no
    rank. Pairs in fewer baskets than the minimum support count as never co-occurring.
    """
    pair_counts, counts = corpus.pair_counts, corpus.pair_counts.diagonal()
    row_rates = _broadcast_row_values(pair_counts, counts / corpus.basket_count)
    expected_counts = row_rates * counts[pair_counts.indices]
    observed_counts = pair_counts.data
    values = 1 + (observed_counts - expected_counts) / np.maximum(observed_counts, expected_counts)

    def iterate_candidates() -> CandidateRound:
        for min_support in (1, 2, 3, 5, 10, 30, 100):
            weights = _replace_values(pair_counts, values * (observed_counts >= min_support)).copy()
            weights.eliminate_zeros()
            model = ZhangRanker(corpus.vocabulary, weights)
            yield BaselineCandidate(f"support {min_support}", model)

    yield iterate_candidates()


def _broadcast_row_values(matrix: sparse.csr_array, row_values: np.ndarray) -> np.ndarray:
    """Returns, for each stored entry of `matrix`, the value of its row."""
    return np.repeat(row_values, np.diff(matrix.indptr))


def _replace_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """Returns a matrix of `values` that shares the index arrays of `matrix`."""
    arrays = values.astype(np.float32, copy=False), matrix.indices, matrix.indptr
    return sparse.csr_array(arrays, matrix.shape)
