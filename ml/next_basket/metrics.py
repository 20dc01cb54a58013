"""Ranking metrics for the products of each customer's next basket.

Shapes: N target products.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from basketry.ml.data.customer_histories import NextBasketQueries
from basketry.ml.evaluation.ranking_metrics import (
    TargetRanks,
    compute_group_means,
    compute_margin_of_error,
)
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.next_basket_ranker import NextBasketRanker
from basketry.ml.models.ranking import select_top_k

MAX_RANK = 50
"""A target with a larger rank is assigned the rank inf."""


@dataclass(frozen=True)
class NextBasketRanks(TargetRanks):
    """The ranks of the target products. `compute_hit_rates(k)` is each customer's Recall@k."""

    is_repeat: Tensor  # (N,) whether the customer had purchased the product before
    deciles: Tensor  # (N,) popularity decile, or 0 for a product without training trips

    def compute_subset_recall(self, mask: Tensor, k: int) -> Tensor:
        """Return Recall@k among the targets in `mask` (N,), for each customer who has any."""
        return compute_group_means(self.basket_index[mask], self.ranks[mask] <= k)

    def compute_ndcg_at(self, k: int) -> float:
        """Return the mean NDCG@k. The ideal DCG covers the whole basket, even beyond `k`.

        Ranks 1 and 30, at k = 10, give 1 / (1 + 1 / log2(3)) = .613.
        """
        sizes = torch.bincount(self.basket_index)
        gains = (self.ranks <= k) / (1 + self.ranks.double()).log2()
        dcg = torch.bincount(self.basket_index, gains)
        ideal_dcg = (1 / torch.arange(2, int(sizes.max()) + 2).log2()).cumsum(0)
        return float((dcg / ideal_dcg[sizes - 1]).mean())

    def compute_metrics(self) -> dict[str, float]:
        """Return all metrics by name, omitting those that are undefined for these queries."""
        metrics = {"customers": float(self.basket_index.max() + 1)}
        for k in (5, 10, 20):
            recalls_by_prefix = {
                "": self.compute_hit_rates(k),
                "repeat_": self.compute_subset_recall(self.is_repeat, k),
                "explore_": self.compute_subset_recall(~self.is_repeat, k),
            }
            for prefix, recalls in recalls_by_prefix.items():
                metrics[f"{prefix}recall_at_{k}"] = float(recalls.mean())
                metrics[f"{prefix}margin_at_{k}"] = compute_margin_of_error(recalls)
            metrics[f"ndcg_at_{k}"] = self.compute_ndcg_at(k)
            metrics[f"hit_rate_at_{k}"] = float((self.compute_hit_rates(k) > 0).double().mean())
        for decile in range(1, 11):
            recalls = self.compute_subset_recall(self.deciles == decile, 10)
            metrics[f"decile_{decile:02}_recall_at_10"] = float(recalls.mean())
        return {name: value for name, value in metrics.items() if math.isfinite(value)}


def rank_targets(model: NextBasketRanker, queries: NextBasketQueries) -> NextBasketRanks:
    """Return the rank that `model` gives each target of `queries` in the whole catalogue."""
    histories, targets = queries.encode_for_vocabulary(model.vocabulary)
    ranks = torch.zeros(len(targets.products))
    # Baskets of indices into `ranks`, so that selecting rows also selects their targets.
    target_indices = Baskets(torch.arange(len(ranks)), targets.sizes, targets.context)
    for row_indices, logits in model.iterate_logits(histories):
        batch, logits = target_indices.select_rows(row_indices), logits.cpu()
        target_logits = logits[batch.basket_index, targets.products[batch.products]]
        top_logits = select_top_k(logits, min(MAX_RANK + 1, logits.shape[1]))[0]
        # Counting strictly lower logits makes ties and NaN count against the model.
        lower_counts = (top_logits[batch.basket_index] < target_logits[:, None]).sum(1).float()
        batch_ranks = top_logits.shape[1] - lower_counts
        is_miss = (batch_ranks > MAX_RANK) | ~target_logits.isfinite()
        ranks[batch.products] = batch_ranks.masked_fill(is_miss, math.inf)
    return NextBasketRanks(targets.basket_index, ranks, queries.is_repeat, queries.deciles)
