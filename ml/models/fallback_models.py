"""Count-based baselines that can be served in place of a network that they outperform.

Shapes: B rows, N products in them, k recommendations, V products plus one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .histories import Histories


@dataclass(frozen=True)
class PurchaseFrequencyModel:
    """Ranks products for a next basket by purchase counts. Field names are stored JSON keys."""

    own: bool
    """Ranks the customer's past products first, by their personal frequency."""
    popular: bool
    """Ranks the remaining products by global frequency. Otherwise they are excluded."""
    ties: str = "oldest"
    """Breaks ties in personal frequency: "oldest", "newest" or "popular" first."""

    def compute_logits(self, histories: Histories, product_counts: Tensor) -> Tensor:
        """Returns (B, V) scores for `histories`. `product_counts` (V,) is the global frequency.

        The scores are distinct ranks, because evaluation counts ties against a model.
        """
        popularity = -product_counts.argsort(descending=True, stable=True).argsort().float()
        logits = (popularity if self.popular else popularity - torch.inf).repeat(len(histories), 1)
        if self.own:
            packed = histories.pack_all_trips()
            products = packed.trips.products
            keys, inverse, purchase_counts = (packed.line_history_index << 32 | products).unique(
                return_inverse=True, return_counts=True
            )
            line_indices = torch.arange(len(inverse))
            priorities = {
                "oldest": -line_indices,
                "newest": line_indices,
                "popular": popularity[products].long(),
            }
            tie_breakers = torch.empty_like(keys).scatter_reduce_(
                0, inverse, priorities[self.ties], "amax", include_self=False
            )
            ranks = ((purchase_counts << 32) + tie_breakers).argsort().argsort()
            logits[keys >> 32, keys & (2**32 - 1)] = 1 + ranks.float()
        return logits

    def compute_purchase_shares(
        self, histories: Histories, product_counts: Tensor, top_indices: Tensor
    ) -> Tensor:
        """Returns (B, k) the share of each customer's purchases that `top_indices` (B, k) have.

        One pseudo-purchase, distributed as `product_counts` (V,), smooths the other products.
        """
        packed = (
            histories.pack_all_trips() if self.own else histories.pack_latest_trips(max_trips=0)
        )
        history_index = packed.line_history_index
        matches = (top_indices[history_index] == packed.trips.products[:, None]).float()
        purchase_counts = torch.zeros(top_indices.shape).index_add_(0, history_index, matches)
        line_counts = torch.bincount(history_index, minlength=len(top_indices))[:, None]
        global_shares = product_counts[top_indices] / product_counts.sum()
        return purchase_counts.where(purchase_counts > 0, global_shares) / (line_counts + 1)
