"""Computes the `PurchaseStatistics` of a set of histories, for any subset of their earliest trips.

Shapes: B histories, T trips, N lines, V products plus one, W periods.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from basketry.ml.models.histories import PackedHistories
from basketry.ml.models.snapshot_features import PurchaseStatistics

DAY_HALF_LIVES, TRIP_HALF_LIVES = (3, 14, 60), (0.3, 1.5, 6)
"""Of the decayed sales shares. Under `LastBasketSplit`, ages are in trips before the last."""
YEAR_DAYS, SEASON_DAYS, MAX_PRODUCT_AGE_DAYS = 364, 28, 28
MAX_SOURCE_PRODUCTS, MAX_TARGET_PRODUCTS, MIN_BUYERS = 3000, 1000, 5
"""Lifts are between the products with the most buyers."""
MAX_COUNTED_PAIRS = 25_000_000
LIFT_SMOOTHING = 10
PERIOD_KERNEL_DAYS = (3, 14)


class _Lines(NamedTuple):
    """(N,) columns of the visible purchases."""

    products: Tensor
    trip_index: Tensor
    gap_days: Tensor  # since the customer's previous purchase of the product, or -1 for the first


class StatisticsBuilder:
    """Links each purchase to the previous one of its product once, for all later calls."""

    def __init__(self, histories: PackedHistories, groups: Tensor) -> None:
        """`groups` (groupings, V) is the result of `build_product_groups`."""
        self._histories, self._groups = histories, groups
        trips = histories.trips
        keys, order = (histories.line_history_index << 32 | trips.products).sort(stable=True)
        trip_index = trips.basket_index[order]
        gap_days = histories.days[trip_index] - histories.days[trip_index].roll(1)
        gap_days[keys != F.pad(keys, (1, 0), value=-1)[:-1]] = -1
        self._lines = _Lines(trips.products[order], trip_index, gap_days)
        self._inverse_sizes = 1 / trips.sizes.clamp(min=1)

    def build_up_to_day(self, last_day: int) -> PurchaseStatistics:
        """Return the statistics of the trips up to `last_day`."""
        ages = last_day - self._histories.days
        lines = self._select_lines(ages >= 0)
        # The sales of the coming weeks and of the past weeks, one year earlier.
        seasons = (YEAR_DAYS - 1 - ages).div(SEASON_DAYS, rounding_mode="floor")
        shares = [self._compute_log_shares(lines, seasons == season) for season in (0, -1)]
        period_shares = torch.stack([shares[0], shares[0] - shares[1]], 1)[None]
        decays = [0.5 ** (ages.clamp(min=0) / half_life) for half_life in DAY_HALF_LIVES]
        period_ends = torch.tensor([last_day])
        return self._build_statistics(lines, ages >= 0, ages, decays, period_ends, period_shares)

    def build_for_last_baskets(self, is_visible: Tensor, period_ends: Tensor) -> PurchaseStatistics:
        """Return the statistics of the trips in `is_visible` (T,), which hides some last trips.

        `period_ends` (W,) has one element if the data has no dates.
        """
        histories, lines = self._histories, self._select_lines(is_visible)
        is_last = histories.trip_ages == 0
        is_target = is_last & (histories.gap_days >= 0)
        target_lines = self._select_lines(is_visible & is_target)
        if len(period_ends) == 1:
            shares = [
                self._compute_log_shares(lines, weights)
                for weights in (is_target, is_last & ~is_target)
            ]
        else:
            # The distance from the day of the previous trip to the middle of each period.
            period_days = period_ends[1] - period_ends[0]
            distances = (
                histories.days - histories.gap_days - (period_ends[:, None] - period_days / 2)
            )
            shares = [
                self._compute_log_shares(target_lines, 0.5 ** (row.abs() / kernel_days))
                for row in distances
                for kernel_days in PERIOD_KERNEL_DAYS
            ]
        period_shares = torch.stack(shares).unflatten(0, (-1, 2)).transpose(1, 2)
        decays = [0.5 ** (histories.trip_ages / half_life) for half_life in TRIP_HALF_LIVES]
        ages = torch.zeros_like(histories.days)
        return self._build_statistics(lines, is_visible, ages, decays, period_ends, period_shares)

    def _select_lines(self, is_visible: Tensor) -> _Lines:
        rows = is_visible.index_select(0, self._lines.trip_index).nonzero().squeeze(1)
        return _Lines(*(column.index_select(0, rows) for column in self._lines))

    def _sum_by_product(self, products: Tensor, values: Tensor) -> Tensor:
        return torch.bincount(products, values.float(), self._groups.shape[1]).float()

    def _sum_trip_weights(self, lines: _Lines, trip_weights: Tensor) -> Tensor:
        return self._sum_by_product(lines.products, trip_weights.index_select(0, lines.trip_index))

    def _compute_log_shares(self, lines: _Lines, trip_weights: Tensor) -> Tensor:
        """Return (V,) the log probability of a product that is drawn from a weighted trip."""
        sales = self._sum_trip_weights(lines, trip_weights * self._inverse_sizes)
        return ((sales + 0.02) / (sales.double().sum().float() + 1)).log()

    def _build_statistics(
        self,
        lines: _Lines,
        is_visible: Tensor,
        ages: Tensor,
        decays: list[Tensor],
        period_ends: Tensor,
        period_shares: Tensor,
    ) -> PurchaseStatistics:
        histories = self._histories
        first_rows = (lines.gap_days < 0).nonzero().squeeze(1)
        first_products, first_trips = lines.products[first_rows], lines.trip_index[first_rows]
        buyers = histories.trip_history_index[first_trips]
        visible_counts = histories.trip_history_index[is_visible].bincount(minlength=len(histories))
        later_trip_counts = (histories.starts + visible_counts)[buyers] - first_trips - 1

        counts = self._sum_trip_weights(lines, is_visible)
        buyer_counts = torch.bincount(first_products, minlength=len(counts))
        repeat_counts = counts - buyer_counts
        exposures = self._sum_by_product(first_products, later_trip_counts)
        # Each rate is smoothed towards that of the category, which is smoothed towards the mean.
        categories = self._groups[0]
        mean_rate = (repeat_counts.double().sum() + 1) / (exposures.double().sum() + 10)
        category_rates = (categories.bincount(repeat_counts) + 3) / (
            categories.bincount(exposures) + 3 / mean_rate
        )
        prior_rates = category_rates[categories]
        log_gaps = self._sum_by_product(lines.products, lines.gap_days.clamp(min=0).log1p())
        mean_log_gap = log_gaps.double().sum() / repeat_counts.sum().clamp(min=1)
        product_ages = torch.zeros_like(buyer_counts).scatter_reduce_(
            0, first_products, ages[first_trips], "amax"
        )
        columns = [
            self._compute_log_shares(lines, is_visible),
            *(self._compute_log_shares(lines, weights) for weights in decays),
            self._sum_trip_weights(lines, decays[1]).log1p(),
            counts.log1p(),
            ((repeat_counts + 2) / (exposures + 2 / prior_rates)).log(),
            (log_gaps + 3 * mean_log_gap) / (repeat_counts + 3),
            prior_rates.log(),
            repeat_counts / (counts + 3),
            (self._sum_trip_weights(lines, self._inverse_sizes) + 0.2) / (counts + 2),
            product_ages.clamp(max=MAX_PRODUCT_AGE_DAYS),
        ]
        return PurchaseStatistics(
            product_features=torch.stack(columns, 1).half(),
            groups=self._groups,
            period_ends=period_ends,
            period_shares=period_shares.half().contiguous(),
            **_compute_lifts(buyers, first_products, buyer_counts),
        )


def _compute_lifts(buyers: Tensor, products: Tensor, buyer_counts: Tensor) -> dict[str, Tensor]:
    """Return the affinity buffers for distinct (buyer, product) pairs, sorted by buyer."""
    source_count = min(MAX_SOURCE_PRODUCTS, int((buyer_counts >= MIN_BUYERS).sum()))
    sources = buyer_counts.argsort(descending=True, stable=True)[:source_count]
    target_count = min(MAX_TARGET_PRODUCTS, source_count)
    source_rows = torch.zeros_like(buyer_counts)
    source_rows[sources] = torch.arange(1, source_count + 1)
    lifts = torch.ones(source_count + 1, target_count)
    if source_count:
        is_source = source_rows[products] > 0
        indices = (
            buyers[is_source].int().numpy(),
            source_rows[products[is_source]].int().numpy() - 1,
        )
        by_source = sparse.csr_array((np.ones(len(indices[0]), np.float32), indices))
        by_target = by_source[:, :target_count]
        target_counts = by_target.sum(1)
        pair_counts = np.cumsum(by_source.sum(1) * target_counts, dtype=np.float64)
        customer_count = int(np.searchsorted(pair_counts, MAX_COUNTED_PAIRS)) + 1
        # Each customer has about the same total weight, so frequent buyers do not dominate.
        weighted = sparse.diags_array(1 / (target_counts + 3)).tocsr() @ by_target
        product = by_source[:customer_count].T.tocsr() @ weighted[:customer_count]
        counts = torch.from_numpy(product.toarray()).float()
        counts.diagonal().zero_()
        shares = (counts.sum(0) + 1e-3) / (counts.sum() + 1e-3)
        lifts[1:] = (counts / shares + LIFT_SMOOTHING) / (counts.sum(1)[:, None] + LIFT_SMOOTHING)
    return {
        "lifts": lifts.clamp(max=1000).half(),
        "source_rows": source_rows,
        "target_products": sources[:target_count].clone(),
    }
