"""Reranker features that relate a basket to its customer's earlier purchases.

Shapes: B baskets, H purchases in their histories, M candidates per basket.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .baskets import Baskets

NEIGHBOURHOOD_RADII = (4, 16)
"""A history lists each trip's products together, so purchases this close often share a trip."""


def compute_history_overlap(baskets: Baskets, history: Baskets) -> tuple[Tensor, list[Tensor]]:
    """Measures how much of each basket its customer has bought before, and beside what.

    Returns (B,) the share of the basket that is in the history. Also returns, per radius, (H,) the
    strength of the basket's products near each purchase. A product that the customer buys on every
    trip says little about a single trip, so each product's occurrences share a weight of 1.
    """
    basket_keys = baskets.basket_index << 32 | baskets.products
    sorted_keys = F.pad(basket_keys.sort().values, (0, 1), value=2**62)
    history_keys = history.basket_index << 32 | history.products
    positions = torch.searchsorted(sorted_keys, history_keys)
    is_in_basket = (sorted_keys[positions] == history_keys).double()
    occurrences = is_in_basket.new_zeros(len(sorted_keys)).index_add_(0, positions, is_in_basket)
    repeat_counts = torch.zeros(len(baskets))
    repeat_counts.index_add_(0, sorted_keys[:-1] >> 32, (occurrences[:-1] > 0).float())

    sums = F.pad((is_in_basket / occurrences[positions].clamp(min=1)).cumsum(0), (1, 0))
    indices, starts = torch.arange(len(history_keys)), history.starts[history.basket_index]
    ends = starts + history.sizes[history.basket_index]
    strengths = [
        (sums[ends.minimum(indices + radius + 1)] - sums[starts.maximum(indices - radius)]).float()
        for radius in NEIGHBOURHOOD_RADII
    ]
    return repeat_counts / baskets.sizes.clamp(min=1), strengths
