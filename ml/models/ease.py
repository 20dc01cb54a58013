"""EASE among the best sellers: a ridge regression of each product on the rest of its basket.

Unlike pair counts, it does not count twice the evidence of similar products in a large basket.

Shapes: B baskets, H best sellers, M candidates per basket, V products plus one.
"""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .baskets import Baskets

FEATURE_COUNT = 3


class EaseWeights(nn.Module):
    """The regression's weights. Buffer names are safetensors keys."""

    products: Tensor  # (H,)
    positions: Tensor  # (V,) each product's position in `products`, or H
    weights: Tensor  # (H, H) in half precision

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    @cached_property
    def _float_weights(self) -> Tensor:
        return self.weights.float()

    def compute_scores(self, baskets: Baskets) -> Tensor:
        """Returns (B, H) the regression's predictions, with 0 for the baskets' own products."""
        covered = baskets.filter_products(self.positions[baskets.products] < len(self.products))
        positions = self.positions[covered.products]
        scores = F.embedding_bag(positions, self._float_weights, covered.starts, mode="sum")
        return scores.index_put_((covered.basket_index, positions), torch.zeros(()))

    def gather_candidate_values(self, values: Tensor, candidates: Tensor) -> Tensor:
        """Returns (B, M) the `values` (B, H) of `candidates` (B, M), or 0 outside `products`."""
        return F.pad(values, (0, 1)).gather(1, self.positions[candidates])

    def compute_features(self, scores: Tensor, shares: Tensor, candidates: Tensor) -> Tensor:
        """Returns (B, M, FEATURE_COUNT) for `candidates`, from `scores` and `shares` (B, H)."""
        columns = [
            (self.gather_candidate_values(scores, candidates) / 0.003).asinh(),
            (self.gather_candidate_values(shares, candidates) + 1e-4).log(),
            self.positions[candidates] < len(self.products),
        ]
        return torch.stack(columns, -1)


def convert_to_shares(scores: Tensor) -> Tensor:
    """Returns (B, H) sharpened `scores` (B, H), which sum to at most 1 in each row.

    Most positive predictions are noise, and the square concentrates the mass on the large ones.
    """
    squares = scores.clamp(min=0).square_()
    return squares.div_(squares.sum(1, keepdim=True) + 1e-3)
