"""Features of (history, product) pairs at the end of a day. They are independent of any target.

Shapes: B histories, C candidate pairs, P purchased pairs, V products plus one, W periods.
"""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .decayed_frequency import DecayedFrequencyModel, compute_popularity
from .histories import Histories
from .ranking import select_top_k
from .recent_sales import LOG_IDLE_DAYS, LOG_SHARES, MAX_AGE_DAYS, RecentSales
from .repeat_features import RepeatFeatures, compute_repeat_features

# Columns of `PurchaseStatistics.product_features`.
LOG_OVERALL_SHARE, LOG_DECAYED_SHARES, LOG_DECAYED_COUNT, LOG_TRIP_COUNT = 0, slice(1, 4), 4, 5
LOG_REPURCHASE_RATE, LOG_INTERVAL = 6, 7
# The leading columns of `SnapshotFeatures.build_features`, which the stacker reads too.
PRIOR_LOGIT, IS_REPEAT, SALES_LIFTS, SUMMARY_FEATURE_COUNT = 0, 1, slice(2, 5), 16

PRIOR = DecayedFrequencyModel()
GROUP_COLUMNS = [0, 1, 3, 8, 10, 12, 14, 17]
"""The repeat features of a product group: count, recency, four shares, and how overdue it is."""
MISSING_VALUE = -9.0
WEEK_COUNT = 3


class PurchaseStatistics(nn.Module):
    """Aggregates over all customers, up to one day. The buffer names are safetensors keys."""

    product_features: Tensor  # (V, features) sales shares, repurchase rates and intervals
    groups: Tensor  # (groupings, V) each product's category and product range
    lifts: Tensor  # (sources + 1, targets) lift of a target among the buyers of a source product
    source_rows: Tensor  # (V,) each product's row of `lifts`. Row 0 is all ones.
    target_products: Tensor  # (targets,) the product of each column of `lifts`
    period_ends: Tensor  # (W,) the last `as_of` of each period
    period_shares: Tensor  # (W, V, 2) log shares in the baskets that follow a day of the period

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    @cached_property
    def overall_shares(self) -> Tensor:
        """(V,) each product's share of all sales, or 0 if it has none."""
        features = self.product_features.float()
        return features[:, LOG_OVERALL_SHARE].exp() * (features[:, LOG_TRIP_COUNT] > 0)

    @cached_property
    def float_lifts(self) -> Tensor:
        """`lifts` in single precision."""
        return self.lifts.float()

    @cached_property
    def target_columns(self) -> Tensor:
        """(V,) each product's column of `lifts`, or -1."""
        columns = torch.full_like(self.source_rows, -1)
        columns[self.target_products] = torch.arange(len(self.target_products))
        return columns


class Candidates(NamedTuple):
    """C pairs of a history and a product. As a tuple, they index a (B, V) tensor."""

    history_index: Tensor
    products: Tensor

    def select_rows(self, rows: Tensor) -> "Candidates":
        """Return the pairs that the indices or the mask `rows` select."""
        return Candidates(self.history_index[rows], self.products[rows])


class SnapshotFeatures:
    """Selects candidates for one batch of histories, and computes their features.

    `sales_days` (B,) is the last day whose sales each row may read. The default is its `as_of`.
    """

    def __init__(
        self,
        histories: Histories,
        statistics: PurchaseStatistics,
        recent_sales: RecentSales | None,
        sales_days: Tensor | None = None,
    ) -> None:
        self.histories = packed = histories.pack_latest_trips()
        self._statistics, self._recent_sales = statistics, recent_sales
        self._sales_days = packed.as_of if sales_days is None else sales_days
        self._purchases = purchases = compute_repeat_features(packed, packed.trips.products)
        self.purchased = Candidates(purchases.history_index, purchases.key)
        self._pair_weights = torch.zeros(len(purchases.key)).index_add_(
            0, purchases.pair_index, PRIOR.compute_line_weights(packed)
        )
        self._total_weights = self._sum_by_history(self._pair_weights, purchases.history_index)
        self._pair_counts = torch.bincount(purchases.history_index, minlength=len(packed))

    def _sum_by_history(self, values: Tensor, history_index: Tensor) -> Tensor:
        return torch.zeros(len(self.histories)).index_add_(0, history_index, values.float())

    @cached_property
    def _log_affinities(self) -> Tensor:
        """(B, targets + 1) the mean lift from the customer's products. The last column is 0."""
        statistics = self._statistics
        if not len(statistics.target_products):
            return torch.zeros(len(self.histories), 1)
        rows = statistics.source_rows[self.purchased.products]
        is_source = rows > 0
        history_index = self.purchased.history_index[is_source]
        weights = self._pair_weights[is_source].sqrt()
        counts = torch.bincount(history_index, minlength=len(self.histories))
        sums = F.embedding_bag(
            rows[is_source],
            statistics.float_lifts,
            counts.cumsum(0) - counts,
            mode="sum",
            per_sample_weights=weights,
        )
        totals = self._sum_by_history(weights, history_index)
        return F.pad(((sums + 0.5) / (totals[:, None] + 0.5)).log(), (0, 1))

    @cached_property
    def prior_logits(self) -> Tensor:
        """(B, V) log of the decayed frequency, with popularity multiplied by affinity."""
        statistics = self._statistics
        shares, row_index = compute_popularity(
            statistics.overall_shares, self._recent_sales, self._sales_days, PRIOR.sales_half_life
        )
        # A product without sales in `statistics` is unknown to a model that stores them.
        shares = shares * (statistics.overall_shares > 0)
        logits = (PRIOR.smoothing * shares + 1e-7).log()[row_index]
        logits[:, statistics.target_products] += self._log_affinities[:, :-1]
        logits[self.purchased] = (logits[self.purchased].exp() + self._pair_weights).log()
        return logits.sub_((self._total_weights + PRIOR.smoothing).log()[:, None])

    def select_candidates(self, logits: Tensor, repeat_count: int, new_count: int) -> Candidates:
        """Return each history's best purchased and best new products by `logits` (B, V)."""
        purchased, purchased_logits = self.purchased, logits[self.purchased]
        order = (purchased.history_index * 1000.0 - purchased_logits.double()).argsort(stable=True)
        starts = self._pair_counts.cumsum(0) - self._pair_counts
        ranks = torch.arange(len(order)) - starts[purchased.history_index]
        repeats = purchased.select_rows(order[ranks < repeat_count])
        logits[purchased] = -torch.inf
        top_logits, top_products = select_top_k(logits, min(new_count, logits.shape[1]), False)
        logits[purchased] = purchased_logits
        # Sorting makes the order independent of the width of `logits`.
        is_sold = self._statistics.overall_shares[top_products] > 0
        top_products = (top_products * (top_logits.isfinite() & is_sold)).sort().values
        history_index, columns = top_products.nonzero(as_tuple=True)
        return Candidates(
            torch.cat([repeats.history_index, history_index]),
            torch.cat([repeats.products, top_products[history_index, columns]]),
        )

    def build_features(self, candidates: Candidates) -> Tensor:
        """Return (C, features). A feature of a purchase that did not occur is `MISSING_VALUE`."""
        statistics, packed = self._statistics, self.histories
        history_index, products = candidates
        repeat_features = _look_up_features(self._purchases, history_index, products)
        is_repeat = repeat_features[:, 0] > MISSING_VALUE
        product_features = statistics.product_features[products].float()
        sales = self._build_sales_features(candidates, product_features)
        log_shares = sales[:, LOG_SHARES]
        customer_features = self._build_customer_features()[history_index]
        periods = torch.searchsorted(statistics.period_ends, packed.as_of.contiguous())
        periods = periods.clamp(max=len(statistics.period_ends) - 1)[history_index]
        period_shares = statistics.period_shares[periods, products].float()
        # Repeat features hold log1p(days) / 2 - 1.
        overdue = 2 * (repeat_features[:, 1] + 1) - product_features[:, LOG_INTERVAL]
        summary = [
            self.prior_logits[candidates],
            is_repeat,
            *(log_shares - product_features[:, LOG_OVERALL_SHARE, None]).T,
            log_shares[:, 0] - log_shares[:, 2],
            *sales[:, LOG_IDLE_DAYS:].T,
            *product_features[:, [LOG_TRIP_COUNT, LOG_REPURCHASE_RATE]].T,
            *customer_features[:, :3].T,
            self._log_affinities[history_index, statistics.target_columns[products]],
            *self._build_weekday_lifts(candidates).T,
        ]
        group_features = [
            _look_up_features(
                compute_repeat_features(packed, groups[packed.trips.products]),
                history_index,
                groups[products],
            )[:, GROUP_COLUMNS]
            for groups in statistics.groups
        ]
        columns = [
            torch.stack(summary, 1),
            repeat_features,
            overdue.where(is_repeat, MISSING_VALUE)[:, None],
            *group_features,
            customer_features[:, 3:],
            product_features,
            sales[:, :LOG_IDLE_DAYS],
            period_shares,
            period_shares - product_features[:, LOG_OVERALL_SHARE, None],
        ]
        return torch.cat(columns, 1)

    def _build_sales_features(self, candidates: Candidates, product_features: Tensor) -> Tensor:
        """Return (C, 6): the recent sales up to `LOG_IDLE_DAYS`, and their age.

        The lifts of `RecentSales` are omitted: they read the vocabulary's counts, which include the
        targets of training rows. A row without recent sales gets those of the statistics.
        """
        features = F.pad(product_features[:, LOG_DECAYED_SHARES.start : LOG_TRIP_COUNT], (0, 2))
        if self._recent_sales is None:
            return features
        _, _, ages = self._recent_sales.get_snapshots(self._sales_days)
        ages = (ages + self.histories.as_of - self._sales_days).clamp(max=MAX_AGE_DAYS)
        features[:, -1] = ages.log1p()[candidates.history_index]
        self._copy_sales(candidates, self._sales_days, features[:, :-1])
        return features

    def _build_weekday_lifts(self, candidates: Candidates) -> Tensor:
        """Return (C, 2) log lifts on the weekday after `as_of`: the latest, and the weeks' mean."""
        shares = torch.zeros(WEEK_COUNT, len(candidates.products), 2)
        last_days = self._sales_days - (self._sales_days - self.histories.as_of - 1) % 7
        for week in range(WEEK_COUNT):
            self._copy_sales(candidates, last_days - 7 * week, shares[week])
        lifts = shares[..., 0] - shares[..., 1]
        return torch.stack([lifts[0], lifts.mean(0)], 1)

    def _copy_sales(self, candidates: Candidates, last_days: Tensor, output: Tensor) -> None:
        """Set `output` (C, n) to the first n sales features, where `last_days` (B,) has sales."""
        if self._recent_sales is None:
            return
        snapshots, snapshot_index, _ = self._recent_sales.get_snapshots(last_days)
        snapshot_index = snapshot_index[candidates.history_index]
        for index, snapshot in enumerate(snapshots):
            if snapshot.last_day is not None:
                rows = (snapshot_index == index).nonzero().squeeze(1)
                values = snapshot.features.index_select(0, candidates.products[rows])
                output[rows] = values[:, : output.shape[1]].float()

    def _build_customer_features(self) -> Tensor:
        """Return (B, 8): the customer's activity, basket size, repeat share and rhythm."""
        packed, purchases = self.histories, self._purchases
        trip_index, trip_counts = packed.trip_history_index, packed.lengths
        line_counts = self._sum_by_history(packed.trips.sizes, trip_index)
        inverse_sizes = self._sum_by_history(1 / packed.trips.sizes.clamp(min=1), trip_index)
        idle_days = self._sum_by_history(packed.days_ago * (packed.trip_ages == 0), trip_index)
        gap_sums = self._sum_by_history(packed.gap_days.clamp(min=0), trip_index)
        mean_gaps = gap_sums / (trip_counts - 1).clamp(min=1)
        # The share of repeat purchases that the next trip would have, estimated by leave-one-out.
        single_counts = self._sum_by_history(
            purchases.features[:, -2] == 0, purchases.history_index
        )
        columns = [
            trip_counts.log1p(),
            idle_days.log1p(),
            (line_counts - single_counts) / (line_counts + 2),
            line_counts / trip_counts.clamp(min=1),
            inverse_sizes / trip_counts.clamp(min=1),
            mean_gaps,
            (idle_days + 1) / (mean_gaps + 1),
            self._total_weights,
        ]
        return torch.stack(columns, 1)


def _look_up_features(pairs: RepeatFeatures, history_index: Tensor, keys: Tensor) -> Tensor:
    """Return the features of each (history, key), or `MISSING_VALUE` if `pairs` lacks it."""
    sorted_keys = F.pad(pairs.history_index << 32 | pairs.key, (0, 1), value=2**62)
    query_keys = history_index << 32 | keys
    rows = torch.searchsorted(sorted_keys, query_keys)
    rows.masked_fill_(sorted_keys[rows] != query_keys, len(pairs.key))
    return F.pad(pairs.features, (0, 0, 0, 1), value=MISSING_VALUE).index_select(0, rows)
