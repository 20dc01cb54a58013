"""The next-basket ranking metrics."""

import math

import pytest
import torch

from basketry.ml.data.splits import TEST
from basketry.ml.models.fallback_models import PurchaseFrequencyModel
from basketry.ml.models.next_basket_fallback import CountBaseline
from basketry.ml.next_basket.metrics import NextBasketRanks, rank_targets


def test_metrics_match_expected_values_for_two_customers():
    metrics = NextBasketRanks(
        basket_index=torch.tensor([0, 0, 1]),
        ranks=torch.tensor([1, 30, math.inf]),
        is_repeat=torch.tensor([True, False, False]),
        deciles=torch.tensor([1, 2, 0]),
    ).compute_metrics()
    expected = {
        "recall_at_10": 0.25,
        "hit_rate_at_10": 0.5,
        "decile_01_recall_at_10": 1,
        "ndcg_at_10": 0.613 / 2,
        "repeat_recall_at_10": 1,
        "explore_recall_at_10": 0,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_tied_scores_count_as_misses(customers, queries):
    class ConstantRanker(CountBaseline):
        def compute_logits(self, histories):
            return torch.zeros_like(super().compute_logits(histories))

    rule = PurchaseFrequencyModel(own=False, popular=True)
    model = ConstantRanker(customers.build_vocabulary(TEST), rule)
    assert rank_targets(model, queries).compute_accuracy(20) == 0
