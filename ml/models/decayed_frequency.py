"""A next-basket baseline: the customer's time-decayed purchase counts, mixed with popularity.

Shapes: B histories, N lines in them, V products plus one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .histories import Histories, PackedHistories
from .recent_sales import HALF_LIFE_DAYS, LOG_SHARES, RecentSales

RECENT_SALES_WEIGHT = 0.8
"""The weight of the recent sales in popularity. The all-time sales have the remainder."""


def compute_popularity(
    overall_shares: Tensor, recent_sales: RecentSales | None, sales_days: Tensor, half_life: float
) -> tuple[Tensor, Tensor]:
    """Return the sales shares at the end of `sales_days` (B,): distinct rows (n, V), and indices.

    `half_life` is one of `HALF_LIFE_DAYS`. If it is 0, or a day has no sales before it, the shares
    are `overall_shares` (V,).
    """
    if recent_sales is None or not half_life:
        return overall_shares[None], torch.zeros_like(sales_days)
    column = LOG_SHARES.start + HALF_LIFE_DAYS.index(half_life)
    snapshots, row_index, _ = recent_sales.get_snapshots(sales_days)
    rows = [
        overall_shares
        if snapshot.last_day is None
        else overall_shares.lerp(snapshot.features[:, column].float().exp(), RECENT_SALES_WEIGHT)
        for snapshot in snapshots
    ]
    return torch.stack(rows), row_index


@dataclass(frozen=True)
class DecayedFrequencyModel:
    """A customer's shares of purchases, smoothed by popularity. Field names are stored keys."""

    half_life: float = 60
    """Of the weight of a trip, in days."""
    size_exponent: float = 0.5
    """A product has the weight basket size ** -`size_exponent`."""
    smoothing: float = 8
    """The weight of popularity, in purchases."""
    sales_half_life: float = 3
    """Of the recent sales, in days. 0 selects the all-time sales."""

    def compute_line_weights(self, histories: PackedHistories) -> Tensor:
        """Return (N,) the weight of each purchase."""
        decays = 0.5 ** (histories.days_ago / self.half_life)
        trip_weights = decays / histories.trips.sizes.clamp(min=1) ** self.size_exponent
        return trip_weights[histories.trips.basket_index]

    def compute_logits(
        self, histories: Histories, product_counts: Tensor, recent_sales: RecentSales | None
    ) -> Tensor:
        """Return (B, V) log shares. `product_counts` (V,) is the all-time popularity."""
        packed = histories.pack_latest_trips()
        shares, row_index = compute_popularity(
            product_counts / product_counts.sum().clamp(min=1),
            recent_sales,
            packed.as_of,
            self.sales_half_life,
        )
        # Evaluation counts ties against a model, so the product index breaks them.
        tie_breakers = 1 - 1e-5 * (torch.arange(len(product_counts)) % 251)
        scores = (self.smoothing * shares)[row_index]
        history_index, weights = packed.line_history_index, self.compute_line_weights(packed)
        scores.index_put_((history_index, packed.trips.products), weights, accumulate=True)
        totals = torch.full((len(packed),), float(self.smoothing))
        totals.index_add_(0, history_index, weights)
        return scores.mul_(tie_breakers).div_(totals[:, None]).clamp_(min=1e-20).log_()
