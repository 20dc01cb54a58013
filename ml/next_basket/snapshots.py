"""Rolling snapshots: past states of the statistics, each with the next baskets that followed it.

Shapes: Q queries, C candidates, T trips.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from basketry.ml.data.customer_histories import CustomerHistories, HistoryShard, get_target_baskets
from basketry.ml.data.product_attributes import build_product_groups
from basketry.ml.data.splits import (
    HORIZON_DAYS,
    SERVING,
    TEST,
    TRAIN,
    VALIDATION,
    TemporalSplit,
    build_prefixes,
    compute_inclusion_probabilities,
)
from basketry.ml.models.histories import Histories
from basketry.ml.models.next_basket_ranker import NextBasketRanker, compute_batch_size
from basketry.ml.models.recent_sales import STORED_DAYS, RecentSales
from basketry.ml.models.snapshot_features import Candidates, PurchaseStatistics, SnapshotFeatures
from basketry.ml.next_basket.statistics_builder import StatisticsBuilder

MAX_SAMPLED_LINES = 1_500_000
"""Snapshots are computed from a sample of customers with about this many training lines."""
SNAPSHOT_COUNT, FOLD_COUNT = 8, 5
MAX_TRAINING_QUERIES, MAX_HOLDOUT_QUERIES, MIN_QUERIES = 20_000, 4000, 1000
EARLIER_NIGHT_SHARE, FROZEN_SALES_SHARE = 0.35, 0.15
"""The shares of queries as of a random night before the trip, and with the snapshot's sales."""


@dataclass(frozen=True)
class Snapshot:
    """Queries whose targets are in `split`, and statistics that include none of those targets."""

    split: int
    statistics: PurchaseStatistics
    queries: Histories
    """The target of each is the trip that follows it."""
    sales_days: Tensor  # (Q,) the last day whose sales a query may read
    weights: Tensor  # (Q,) gives each customer the same total weight. The mean is 1.

    def iterate_batches(
        self, recent_sales: RecentSales | None, known_mask: Tensor | None = None
    ) -> Iterator[tuple[Tensor, SnapshotFeatures]]:
        """Yield row indices and their features. Products outside `known_mask` (V,) are dropped."""
        if not len(self.queries):
            return
        batch_size = 2 * compute_batch_size(len(self.statistics.source_rows))
        for rows in self.sales_days.argsort(stable=True).split(batch_size):
            histories = self.queries.select_rows(rows)
            if known_mask is not None:
                packed = histories.pack_latest_trips()
                trips = packed.trips.filter_products(known_mask[packed.trips.products])
                histories = replace(packed, trips=trips)
            sales_days = self.sales_days[rows]
            yield rows, SnapshotFeatures(histories, self.statistics, recent_sales, sales_days)

    def compute_labels(self, rows: Tensor, candidates: Candidates) -> Tensor:
        """Return (C,) 1 / basket size for a product of the next basket, and otherwise 0."""
        targets = get_target_baskets(self.queries.select_rows(rows))
        is_purchased = torch.isin(
            candidates.history_index << 32 | candidates.products,
            targets.basket_index << 32 | targets.products,
        )
        return is_purchased / targets.sizes.clamp(min=1)[candidates.history_index]


class RollingSnapshots:
    """Builds the snapshots of `customers` on demand, and caches them.

    Under `LastBasketSplit`, a training snapshot hides the last baskets of one fold of customers.
    `daily_sales` is then ignored, because it would include the held-out baskets.
    """

    def __init__(self, customers: CustomerHistories, daily_sales: pa.Table | None = None) -> None:
        self.customers = customers
        strategy = customers.split_strategy
        self._temporal_split = strategy if isinstance(strategy, TemporalSplit) else None
        self._daily_sales = daily_sales if self._temporal_split and daily_sales else None
        self._statistics: dict[int, PurchaseStatistics] = {}
        self._holdout_snapshots: dict[int, Snapshot] = {}

    @cached_property
    def _sample(self) -> HistoryShard:
        return self.customers.sample_customers(MAX_SAMPLED_LINES)

    @cached_property
    def _builder(self) -> StatisticsBuilder:
        groups = build_product_groups(self.customers.build_vocabulary(SERVING).products)
        return StatisticsBuilder(self._sample.histories, groups)

    @cached_property
    def recent_sales(self) -> RecentSales | None:
        """The sales of all splits. A query reads only those up to its own day."""
        if self._daily_sales is None:
            return None
        return RecentSales(self._daily_sales, self.customers.build_vocabulary(SERVING))

    def attach_recent_sales(self, ranker: NextBasketRanker, split: int) -> None:
        """Give `ranker` the daily sales before `split`, if there are any."""
        if self._temporal_split and self._daily_sales is not None:
            last_day = self._temporal_split.get_last_visible_day(split)
            is_stored = (pc.field("day") <= last_day) & (pc.field("day") > last_day - STORED_DAYS)
            ranker.set_recent_sales(self._daily_sales.filter(is_stored))

    def get_statistics(self, split: int) -> PurchaseStatistics:
        """Return the statistics of the trips before `split`."""
        if split not in self._statistics:
            if self._temporal_split:
                last_day = self._temporal_split.get_last_visible_day(split)
                self._statistics[split] = self._builder.build_up_to_day(last_day)
            else:
                self._statistics[split] = self._hide_last_baskets(self._sample.trip_splits >= split)
        return self._statistics[split]

    def list_snapshots(self, split: int) -> list[Snapshot]:
        """Return the latest snapshots whose targets precede `split`, oldest first."""
        holdout = [self.get_holdout_snapshot(index) for index in range(VALIDATION, split)]
        return [*self._training_snapshots, *holdout][-SNAPSHOT_COUNT:]

    def get_holdout_snapshot(self, split: int) -> Snapshot:
        """Return the snapshot whose targets are the trips of `split`, VALIDATION or TEST."""
        assert split in (VALIDATION, TEST)
        if split not in self._holdout_snapshots:
            self._holdout_snapshots[split] = self._sample_queries(
                split,
                self.get_statistics(split),
                self._sample.trip_splits == split,
                self._temporal_split.get_last_visible_day(split) if self._temporal_split else None,
                MAX_HOLDOUT_QUERIES,
            )
        return self._holdout_snapshots[split]

    @cached_property
    def _training_snapshots(self) -> list[Snapshot]:
        histories, trip_splits = self._sample
        snapshots = []
        if self._temporal_split is None:
            is_last = (histories.trip_ages == 0) & (trip_splits == TRAIN)
            for fold in range(FOLD_COUNT):
                is_target = is_last & (histories.trip_history_index % FOLD_COUNT == fold)
                statistics = self._hide_last_baskets(is_target | (trip_splits > TRAIN))
                query_count = MAX_TRAINING_QUERIES // FOLD_COUNT
                snapshots.append(
                    self._sample_queries(TRAIN, statistics, is_target, None, query_count)
                )
            return snapshots
        end_day = self._temporal_split.get_last_visible_day(VALIDATION)
        day_count = end_day - int(histories.days.min()) + 1
        interval = min(max(day_count // SNAPSHOT_COUNT, 1), HORIZON_DAYS)
        for index in range(min(SNAPSHOT_COUNT, day_count // interval - 1), 0, -1):
            last_day = end_day - index * interval
            is_target = (histories.days > last_day) & (histories.days <= last_day + interval)
            statistics = self._builder.build_up_to_day(last_day)
            query_count = MAX_TRAINING_QUERIES // SNAPSHOT_COUNT
            snapshots.append(
                self._sample_queries(TRAIN, statistics, is_target, last_day, query_count)
            )
        return snapshots

    def _hide_last_baskets(self, is_hidden: Tensor) -> PurchaseStatistics:
        period_ends = self.customers.compute_period_ends(VALIDATION)
        return self._builder.build_for_last_baskets(~is_hidden, period_ends)

    def _sample_queries(
        self,
        split: int,
        statistics: PurchaseStatistics,
        is_target: Tensor,
        last_day: int | None,
        max_query_count: int,
    ) -> Snapshot:
        """Sample the trips of `is_target` (T,). `last_day` is None under `LastBasketSplit`."""
        histories = self._sample.histories
        # A nightly list predicts the first trip of a day.
        min_gap = 0 if last_day is None else 1
        trips = (is_target & (histories.gap_days >= min_gap)).nonzero().squeeze(1)
        customers = histories.trip_history_index[trips]
        weights = 1 / torch.bincount(customers)[customers]
        # Further trips of the same customers add little, and their long histories cost the most.
        query_count = min(max_query_count, max(MIN_QUERIES, len(customers.unique())))
        probabilities = compute_inclusion_probabilities(weights, query_count)
        generator = torch.Generator().manual_seed(last_day or 0)
        is_sampled = torch.rand(len(trips), generator=generator) < probabilities
        trips, weights = trips[is_sampled], (weights / probabilities)[is_sampled]
        queries = build_prefixes(histories, trips).reset_as_of_to_last_trip()
        sales_days = queries.as_of
        if last_day is not None:
            kind_draws, night_draws = torch.rand(2, len(trips), generator=generator)
            night_counts = histories.days[trips] - queries.as_of.clamp(min=last_day)
            offsets = (night_draws * night_counts).long() * (kind_draws < EARLIER_NIGHT_SHARE)
            queries = replace(queries, as_of=histories.days[trips] - 1 - offsets)
            sales_days = queries.as_of.masked_fill(kind_draws > 1 - FROZEN_SALES_SHARE, last_day)
        return Snapshot(split, statistics, queries, sales_days, weights / weights.mean())
