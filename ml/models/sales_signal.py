"""The effect of recent sales on a batch of completions. It fades with the age of the sales.

Shapes: B baskets, M candidates per basket, V products plus one.
"""

import torch
from torch import Tensor

from .recent_sales import (
    LOG_AGE,
    LOG_COUNT,
    MAX_AGE_DAYS,
    MEDIUM_TERM_LIFT,
    RecentSales,
    compute_lift_decay,
)

LIFT_EXPONENT = 0.5
FEATURE_COUNT = LOG_AGE - LOG_COUNT + 1


class SalesSignal:
    """The sales that each basket of a batch may use."""

    def __init__(self, recent_sales: RecentSales, sales_days: Tensor, lags: Tensor | int) -> None:
        """Uses the sales up to `lags` (B,) days before `sales_days` (B,)."""
        self._recent_sales, self._last_days = recent_sales, sales_days - lags
        snapshots, snapshot_index, ages = recent_sales.get_snapshots(self._last_days)
        ages = (ages + lags).clamp(max=MAX_AGE_DAYS)
        self._decays = compute_lift_decay(ages)
        # Baskets of the same day share a row of factors.
        keys, self._factor_rows = (snapshot_index << 32 | ages).unique(return_inverse=True)
        log_lifts = torch.stack(
            [snapshots[index].features[:, MEDIUM_TERM_LIFT] for index in (keys >> 32).tolist()]
        )
        exponents = LIFT_EXPONENT * compute_lift_decay(keys & (2**32 - 1))
        self._factors = (log_lifts * exponents[:, None]).exp_()

    def multiply_by_lifts(self, scores: Tensor) -> None:
        """Multiplies `scores` (B, V) by a power of each product's sales lift, in place."""
        scores *= self._factors if len(self._factors) == 1 else self._factors[self._factor_rows]

    def get_lift_factors(self, candidates: Tensor) -> Tensor:
        """Returns (B, M) the factors of `multiply_by_lifts` for `candidates` (B, M)."""
        return self._factors[self._factor_rows[:, None], candidates]

    def compute_features(self, candidates: Tensor) -> Tensor:
        """Returns (B, M, FEATURE_COUNT) the reranker's features of `candidates` (B, M)."""
        features = self._recent_sales.get_features(self._last_days, candidates)[..., LOG_COUNT:]
        features[..., -1] = 1
        return features * self._decays[:, None, None]
