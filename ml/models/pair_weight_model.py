"""The count-based completion model, which can be served in place of a network that it outperforms.

Shapes: B baskets, N products in them, k recommendations, V products plus one, H head products,
P (basket, product) pairs of the purchase histories.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .baskets import Baskets
from .recent_sales import LOG_LIFTS, RecentSales, compute_lift_decay
from .sparse_pairs import find_pair_rows, gather_pair_values

DEFAULT_PRIOR = 1e-6
"""At this weight, popularity only breaks ties."""
HISTORY_HALF_LIVES = (40, 400)
"""The decay of a purchase frequency, in purchased products: a history has no dates."""


class HistoryFeatures(NamedTuple):
    """One row for each distinct product in each basket's purchase history."""

    rows: Tensor  # (P,) basket indices
    products: Tensor  # (P,)
    values: Tensor
    """(P, 6) a constant, then the logs of: both decayed frequencies, the decayed length of the
    history, the basket's size and the product's popularity."""


class PairWeightModel(nn.Module):
    """Scores a product by its pair weights with the basket, its recent sales and the history.

    score = (norm of the pair weights + prior * popularity) * lifts ** lift_powers. A product of the
    history adds a term that is log-linear in that score and in its `HistoryFeatures`.
    """

    # The buffer names are safetensors keys. Only the three of the CSR matrix are required.
    starts: Tensor  # (V + 1,) row offsets
    others: Tensor  # column indices
    weights: Tensor
    head_products: Tensor  # (H,) the best sellers, whose mutual pairs are not in the CSR matrix
    head_weights: Tensor  # (H, H)
    power: Tensor  # () the order of the norm: 1, 2, 4 or 8. The weights are stored raised to it.
    prior: Tensor  # ()
    lift_powers: Tensor  # (3,) one per half-life of the recent sales, or empty
    history_powers: Tensor  # (7,) for `HistoryFeatures.values` and the log score, or empty

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        defaults = {
            "head_products": torch.zeros(0, dtype=torch.long),
            "head_weights": torch.zeros(0, 0),
            "power": torch.tensor(1.0),
            "prior": torch.tensor(DEFAULT_PRIOR),
            "lift_powers": torch.zeros(0),
            "history_powers": torch.zeros(0),
        }
        for name, buffer in (defaults | buffers).items():
            self.register_buffer(name, buffer)

    @property
    def uses_history(self) -> bool:
        """Whether a purchase history changes the scores."""
        return len(self.history_powers) > 0

    @property
    def uses_recent_sales(self) -> bool:
        """Whether the recent sales change the scores."""
        return len(self.lift_powers) > 0

    def compute_logits(
        self, baskets: Baskets, product_counts: Tensor, recent_sales: RecentSales | None = None
    ) -> Tensor:
        """Returns (B, V) log scores for `baskets`. `product_counts` (V,) is the popularity."""
        popularity = compute_popularity(product_counts)
        logits = self.compute_pair_scores(baskets).add_(self.prior * popularity).log_()
        if self.uses_recent_sales and recent_sales is not None:
            snapshots, snapshot_index, ages = recent_sales.get_snapshots(baskets.get_sales_days())
            log_lifts = torch.stack(
                [
                    snapshot.features[:, LOG_LIFTS].float() @ self.lift_powers
                    for snapshot in snapshots
                ]
            )
            logits.addcmul_(log_lifts[snapshot_index], compute_lift_decay(ages)[:, None])
        if self.uses_history and baskets.history is not None:
            rows, products, values = compute_history_features(baskets, popularity)
            logits[rows, products] = add_history_term(
                logits[rows, products], values, self.history_powers
            )
        return logits

    def compute_pair_scores(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) the `power`-norm of each product's pair weights with `baskets`, or 0."""
        index_count = len(self.starts) - 1
        scores = torch.zeros(len(baskets), index_count)
        if len(self.head_products):
            head = baskets.filter_products(self._head_positions[baskets.products] >= 0)
            scores[:, self.head_products] = F.embedding_bag(
                self._head_positions[head.products], self.head_weights, head.starts, mode="sum"
            )
        positions, neighbours, weights = self._find_pairs(baskets)
        flat_indices = (baskets.basket_index * index_count).index_select(0, positions) + neighbours
        scores.view(-1).index_add_(0, flat_indices, weights)
        scores.clamp_(min=0)
        # torch's square root and power are many times slower where most arguments are 0.
        for _ in range(int(self.power.log2())):
            np.sqrt(scores.numpy(), out=scores.numpy())
        return scores

    def compute_attributions(self, baskets: Baskets, top_indices: Tensor) -> Tensor:
        """Returns (N, k) each product's pair weight with its basket's `top_indices` (B, k)."""
        values = gather_pair_values(baskets, top_indices, *self._find_pairs(baskets))
        if not len(self.head_products):
            return values
        rows = self._head_positions[baskets.products, None]
        columns = self._head_positions[top_indices[baskets.basket_index]]
        return values + self.head_weights[rows, columns] * ((rows >= 0) & (columns >= 0))

    @cached_property
    def _head_positions(self) -> Tensor:
        """(V,) each product's position in `head_products`, or -1."""
        positions = torch.full((len(self.starts) - 1,), -1)
        return positions.index_copy_(0, self.head_products, torch.arange(len(self.head_products)))

    def _find_pairs(self, baskets: Baskets) -> tuple[Tensor, Tensor, Tensor]:
        positions, rows = find_pair_rows(self.starts, baskets)
        neighbours = self.others.index_select(0, rows).long()
        return positions, neighbours, self.weights.index_select(0, rows)


def compute_popularity(product_counts: Tensor) -> Tensor:
    """Returns (V,) the smoothed `product_counts` relative to the best seller's."""
    return (product_counts + 0.1) / product_counts.max()


def compute_history_features(baskets: Baskets, popularity: Tensor) -> HistoryFeatures:
    """Returns the features of the products in the histories of `baskets`."""
    history = baskets.get_recent_history()
    ages = history.offsets[1:][history.basket_index] - 1 - torch.arange(len(history.products))
    decays = 0.5 ** (ages[:, None] / torch.tensor(HISTORY_HALF_LIVES))
    keys, inverse = (history.basket_index << 32 | history.products).unique(return_inverse=True)
    rows, products = keys >> 32, keys & (2**32 - 1)
    frequencies = torch.zeros(len(keys), len(HISTORY_HALF_LIVES)).index_add_(0, inverse, decays)
    lengths = torch.zeros(len(baskets)).index_add_(0, history.basket_index, decays[:, -1])
    columns = [
        torch.ones(len(keys)),
        *(frequencies + 0.05).log().T,
        lengths[rows].log(),
        baskets.sizes[rows].log1p(),
        popularity[products].log(),
    ]
    return HistoryFeatures(rows, products, torch.stack(columns, 1))


def add_history_term(logits: Tensor, values: Tensor, history_powers: Tensor) -> Tensor:
    """Returns (P,) the `logits` (P,) of history products with `HistoryFeatures.values` added.

    The last of `history_powers` makes the term additive at 0, and multiplicative at 1.
    """
    return torch.logaddexp(logits, values @ history_powers[:-1] + history_powers[-1] * logits)
