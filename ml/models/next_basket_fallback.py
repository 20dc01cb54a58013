"""The next-basket baselines that need no network, and can be served in its place.

Shapes: B histories, V products plus one.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict

from torch import Tensor

from .boosted_trees import BoostedTrees
from .decayed_frequency import DecayedFrequencyModel
from .fallback_models import PurchaseFrequencyModel
from .histories import Histories
from .next_basket_ranker import NextBasketRanker
from .vocabulary import Vocabulary

FALLBACK_FILE = "stand_in.json"
DECAYED_FALLBACK_FILE, FALLBACK_TREES_NAME = "fallback_decayed_frequency.json", "fallback_trees"

FallbackRule = PurchaseFrequencyModel | DecayedFrequencyModel | BoostedTrees


class CountBaseline(NextBasketRanker):
    """Ranks products by a `rule` that needs no network."""

    def __init__(
        self, vocabulary: Vocabulary, rule: FallbackRule, last_day: int | None = None
    ) -> None:
        self.vocabulary, self.rule, self.last_day = vocabulary, rule, last_day

    def compute_logits(self, histories: Histories) -> Tensor:
        """Return (B, V) logits."""
        return compute_rule_logits(self.rule, self, histories)

    def compute_scores(
        self, histories: Histories, top_indices: Tensor, top_logits: Tensor, normalizers: Tensor
    ) -> Tensor:
        """Return the (B, k) scores of `top_indices`."""
        if isinstance(self.rule, PurchaseFrequencyModel):
            return self.rule.compute_purchase_shares(histories, self.vocabulary.counts, top_indices)
        return super().compute_scores(histories, top_indices, top_logits, normalizers)


def compute_rule_logits(
    rule: FallbackRule, ranker: NextBasketRanker, histories: Histories
) -> Tensor:
    """Return the (B, V) logits of `rule`, with the product counts and sales of `ranker`."""
    if isinstance(rule, BoostedTrees):
        return rule.compute_logits(histories, ranker.recent_sales)
    if isinstance(rule, DecayedFrequencyModel):
        return rule.compute_logits(histories, ranker.vocabulary.counts, ranker.recent_sales)
    return rule.compute_logits(histories, ranker.vocabulary.counts)


def serialize_fallback_rule(rule: FallbackRule) -> dict[str, bytes]:
    """Return the files that make a `NextBasketModel` serve `rule`."""
    if isinstance(rule, BoostedTrees):
        return rule.to_files(FALLBACK_TREES_NAME)
    name = DECAYED_FALLBACK_FILE if isinstance(rule, DecayedFrequencyModel) else FALLBACK_FILE
    return {name: json.dumps(asdict(rule)).encode()}


def load_fallback_rule(files: Mapping[str, bytes]) -> FallbackRule | None:
    """Load the output of `serialize_fallback_rule`, or return None if `files` lacks it."""
    if FALLBACK_FILE in files:
        return PurchaseFrequencyModel(**json.loads(files[FALLBACK_FILE]))
    if DECAYED_FALLBACK_FILE in files:
        return DecayedFrequencyModel(**json.loads(files[DECAYED_FALLBACK_FILE]))
    return BoostedTrees.from_files(files, FALLBACK_TREES_NAME)
