"""Streams the shards of customer histories, split by a `SplitStrategy`.

Shapes: T trips, N target products, V products plus one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from basketry.ml.data.splits import (
    SERVING,
    TEST,
    VALIDATION,
    SplitStrategy,
    TemporalSplit,
    TrainingPrefixes,
)
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.histories import Histories, PackedHistories
from basketry.ml.models.sales_trends import DECAY_FACTORS, MAX_PERIODS, SalesTrends
from basketry.ml.models.vocabulary import Vocabulary, to_long_tensor
from basketry.ml.runtime import distributed

MIN_PERIODS = 12
"""A period is 7 days, or shorter if the training data would have fewer periods than this."""


@dataclass(frozen=True)
class NextBasketQueries:
    """Evaluation queries. Product index i refers to `ids[i - 1]`, independently of any model."""

    ids: pa.Array
    histories: PackedHistories
    targets: Baskets
    is_repeat: Tensor
    """(N,) whether the customer had purchased the target product before."""
    deciles: Tensor
    """(N,) the target product's popularity decile by training trips, or 0 if it has none."""

    def __len__(self) -> int:
        return len(self.targets)

    def encode_for_vocabulary(self, vocabulary: Vocabulary) -> tuple[Histories, Baskets]:
        """Return the histories and targets in the indices of `vocabulary`.

        An unknown product is dropped from the histories, and has index 0 in the targets.
        """
        index_map = torch.nn.functional.pad(vocabulary.encode_product_ids(self.ids), (1, 0))
        trips, targets = (
            replace(baskets, products=index_map[baskets.products])
            for baskets in (self.histories.trips, self.targets)
        )
        return replace(self.histories, trips=trips.filter_products(trips.products > 0)), targets


class HistoryShard(NamedTuple):
    """The complete histories of one file."""

    histories: PackedHistories
    trip_splits: Tensor  # (T,) TRAIN, VALIDATION or TEST


class _DatasetStatistics(NamedTuple):
    products: pa.Table  # the purchased products, in index order
    trip_counts: Tensor  # (3, V) trips that contain each product, by split
    first_day: int


def get_target_baskets(prefixes: Histories) -> Baskets:
    """Return the trip that follows each prefix."""
    return prefixes.trips.select_rows(prefixes.starts + prefixes.lengths)


def flag_repeat_purchases(histories: PackedHistories, targets: Baskets) -> Tensor:
    """Return (N,) flags: whether each target product occurs in the history of the same row."""
    return torch.isin(
        targets.basket_index << 32 | targets.products,
        histories.line_history_index << 32 | histories.trips.products,
    )


@dataclass(frozen=True)
class CustomerHistories:
    """The next-basket dataset. A method with a `split` reads the trips of the earlier splits."""

    files: Sequence[str]
    catalogue: pa.Table
    """`product_id`, `name` and `category` of every product in `files`."""
    split_strategy: SplitStrategy
    _shard_cache: dict[str, HistoryShard] = field(default_factory=dict, init=False)

    @cached_property
    def _statistics(self) -> _DatasetStatistics:
        """Products are ordered by their first split, so held-out data shifts no earlier index."""
        catalogue = self.catalogue.select(["product_id", "name", "category"]).sort_by("product_id")
        ids, first_days = catalogue["product_id"].combine_chunks(), []
        counts = torch.zeros(SERVING, len(ids) + 1, dtype=torch.long)
        for histories, trip_splits in (self._read_shard(file, ids) for file in self.files):
            indices = trip_splits[histories.trips.basket_index], histories.trips.products
            counts.index_put_(indices, torch.tensor(1), accumulate=True)
            first_days.append(int(histories.days.min()))
        purchased = counts.any(0).nonzero().squeeze(1)
        first_splits = (counts[:, purchased] > 0).byte().argmax(0)
        order = purchased[first_splits.argsort(stable=True)]
        counts = torch.nn.functional.pad(counts[:, order], (1, 0))
        return _DatasetStatistics(catalogue.take(order.numpy() - 1), counts, min(first_days))

    def _read_shard(self, file: str, ids: pa.Array) -> HistoryShard:
        table = pq.ParquetFile(file).read(["baskets", "days", "holdout_draw"])
        basket_lists = table["baskets"].combine_chunks()
        baskets = basket_lists.flatten()
        lengths = to_long_tensor(pc.list_value_length(basket_lists))
        sizes = to_long_tensor(pc.list_value_length(baskets))
        products = to_long_tensor(pc.index_in(baskets.flatten(), ids)) + 1
        trips = Baskets(products, sizes, sizes.new_zeros(len(sizes), 0))
        days = to_long_tensor(table["days"].combine_chunks().flatten())
        ends = lengths.cumsum(0)
        histories = PackedHistories(trips, days, ends - lengths, lengths, days[ends - 1])
        holdout_draws = torch.tensor(table["holdout_draw"].to_numpy())
        return HistoryShard(histories, self.split_strategy.assign_splits(histories, holdout_draws))

    def iterate_shards(self, files: Sequence[str] | None = None) -> Iterator[HistoryShard]:
        """Yield the shards of `files` (by default all). One shard is in memory at a time."""
        for file in files or self.files:
            if file not in self._shard_cache:
                self._shard_cache.clear()
                self._shard_cache[file] = self._read_shard(file, self.build_vocabulary(SERVING).ids)
            yield self._shard_cache[file]

    def iterate_visible_histories(self, split: int) -> Iterator[PackedHistories]:
        """Yield each shard's histories before `split`, without the empty ones."""
        for histories, trip_splits in self.iterate_shards():
            lengths = torch.bincount(
                histories.trip_history_index[trip_splits < split], minlength=len(histories)
            )
            truncated = replace(histories, lengths=lengths)
            yield truncated.select_rows(lengths.nonzero().squeeze(1)).pack_all_trips()

    def sample_customers(self, max_line_count: int) -> HistoryShard:
        """Return the complete histories of customers with about `max_line_count` training lines.

        Each shard contributes its first rows, which are a random sample, and at least one.
        """
        batches, batch_splits = [], []
        for histories, trip_splits in self.iterate_shards():
            line_counts = histories.trips.sizes * (trip_splits < VALIDATION)
            preceding_counts = (line_counts.cumsum(0) - line_counts)[histories.starts]
            rows = (preceding_counts < max_line_count / len(self.files)).nonzero().squeeze(1)
            batches.append(histories.select_rows(rows).pack_all_trips())
            batch_splits.append(trip_splits[: len(batches[-1].days)])
        return HistoryShard(_concatenate_histories(batches), torch.cat(batch_splits))

    def build_vocabulary(self, split: int) -> Vocabulary:
        """Return a vocabulary with the trip counts before `split`. All splits share its indices."""
        products, counts, _ = self._statistics
        return Vocabulary(
            products.append_column("baskets", [counts[:split, 1:].sum(0).numpy()]), []
        )

    def compute_period_ends(self, split: int) -> Tensor:
        """Return each period's last day, in ascending order, ending on the last visible day."""
        first_day = self._statistics.first_day
        last_day = self.split_strategy.get_last_visible_day(split)
        last_training_day = self.split_strategy.get_last_visible_day(VALIDATION)
        if last_day is None or last_training_day is None:
            return torch.zeros(1, dtype=torch.long)
        period_days = min(7, max(1, (last_training_day - first_day) // MIN_PERIODS))
        period_count = min(MAX_PERIODS, max(1, (last_day - first_day + 1) // period_days))
        return last_day - period_days * torch.arange(period_count).flip(0)

    def build_sales_trends(self, split: int) -> SalesTrends:
        """Return the sales by period and product of the trips before `split`."""
        ends = self.compute_period_ends(split)
        sales = torch.zeros(len(ends), self._statistics.trip_counts.shape[1], 2)
        for histories, trip_splits in self.iterate_shards():
            row_indices = (trip_splits < split).nonzero().squeeze(1)
            trips = histories.trips.select_rows(row_indices)
            periods = torch.searchsorted(ends, histories.days[row_indices]).clamp(max=len(ends) - 1)
            counts = torch.stack([1 / trips.sizes, torch.ones(len(trips))], 1)[trips.basket_index]
            sales.index_put_((periods[trips.basket_index], trips.products), counts, accumulate=True)
        # A last basket may occur at any later time, so only the all-time sales predict it.
        is_temporal = isinstance(self.split_strategy, TemporalSplit)
        mixture_weights = None if is_temporal else torch.eye(len(DECAY_FACTORS))[0]
        return SalesTrends(sales.bfloat16(), ends, mixture_weights)

    def iterate_training_prefixes(
        self, split: int, is_rank_local: bool = False
    ) -> Iterator[TrainingPrefixes]:
        """Yield each shard's prefixes with a target before `split`, in random shard order.

        With `is_rank_local`, yield only this process's partition of the data.
        """
        files, row_slice = self.files, slice(None)
        if is_rank_local:
            files, row_slice = distributed.partition_files(self.files)
        first_day = int(self.compute_period_ends(split)[0])
        shuffled_files = [files[index] for index in torch.randperm(len(files))]
        for histories, trip_splits in self.iterate_shards(shuffled_files):
            examples = self.split_strategy.build_training_prefixes(
                histories, trip_splits < split, first_day
            )
            yield examples.select_rows(torch.arange(len(examples.weights))[row_slice])

    def build_queries(self, split: int, max_query_count: int) -> NextBasketQueries:
        """Return a query for the first trip in `split` of each customer with an earlier trip.

        The sample is deterministic, with an equal share of `max_query_count` from each shard.
        """
        assert split in (VALIDATION, TEST)
        shard_histories, shard_targets = [], []
        for histories, trip_splits in self.iterate_shards():
            is_first_in_split = (trip_splits == split) & (trip_splits.roll(1) < split)
            row_indices = (is_first_in_split & (histories.gap_days >= 0)).nonzero()
            # A shard's customers are ordered by a hash, so its first rows are a random sample.
            row_indices = row_indices[: -(-max_query_count // len(self.files)), 0]
            prefixes = self.split_strategy.build_queries(histories, row_indices, split)
            shard_histories.append(prefixes.pack_all_trips())
            shard_targets.append(get_target_baskets(prefixes))
        histories = _concatenate_histories(shard_histories)
        targets = Baskets.concatenate_batches(shard_targets)
        counts = self.build_vocabulary(VALIDATION).counts
        ranks = counts.argsort(descending=True, stable=True).argsort()
        deciles = ((ranks * 10 // (counts > 0).sum() + 1) * (counts > 0))[targets.products]
        ids = self.build_vocabulary(SERVING).ids
        is_repeat = flag_repeat_purchases(histories, targets)
        return NextBasketQueries(ids, histories, targets, is_repeat, deciles)


def _concatenate_histories(batches: Sequence[PackedHistories]) -> PackedHistories:
    lengths = torch.cat([batch.lengths for batch in batches])
    return PackedHistories(
        Baskets.concatenate_batches([batch.trips for batch in batches]),
        torch.cat([batch.days for batch in batches]),
        lengths.cumsum(0) - lengths,
        lengths,
        torch.cat([batch.as_of for batch in batches]),
    )
