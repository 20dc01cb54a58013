"""Baselines that ignore the contents of the basket."""

from collections.abc import Iterator

import torch
from torch import Tensor

from basketry.ml.completion.baselines.candidates import BaselineCandidate, CandidateRound
from basketry.ml.completion.baselines.corpus import TrainingCorpus
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.completion_model import CompletionRanker
from basketry.ml.models.vocabulary import Vocabulary


class RandomRanker(CompletionRanker):
    """Ranks the products in a seeded random order."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self._rng = torch.Generator().manual_seed(0)
        index_count = len(vocabulary.counts)
        permutation = torch.randperm(index_count, generator=self._rng).float()
        self._rotations = permutation.repeat(2).unfold(0, index_count, 1)

    def compute_logits(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) random rotations of one permutation, which is cheaper than B x V draws."""
        offsets = torch.randint(len(self._rotations) - 1, (len(baskets),), generator=self._rng)
        return self._rotations[offsets]


class PopularityRanker(CompletionRanker):
    """Ranks the products by their number of training baskets."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def compute_logits(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) log counts, the same for each of the B `baskets`."""
        return self.vocabulary.counts.log().repeat(len(baskets), 1)


def fit_random(corpus: TrainingCorpus) -> Iterator[CandidateRound]:
    """Yields one round with a `RandomRanker` of the corpus's products."""
    yield iter([BaselineCandidate("", RandomRanker(corpus.vocabulary))])
