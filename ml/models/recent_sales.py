"""The sales of the last few weeks, which are refreshed each night without retraining.

Shapes: B rows, M products per row, V products plus one.
"""

from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from .interfaces import Files
from .limits import LATEST_DAY
from .serialization import deserialize_table, serialize_table
from .vocabulary import Vocabulary, to_long_tensor

RECENT_SALES_FILE = "recent_sales.parquet"
DAILY_SALES_SCHEMA = pa.schema(
    {"day": pa.int32(), "product_id": pa.string(), "baskets": pa.int32()}
)
"""The number of baskets with each product on each day, in days since 1970."""
WINDOW_DAYS = 28
"""The features of a day summarize this many days, up to the last day with sales."""
STORED_DAYS = WINDOW_DAYS + 7
"""A model stores a week more than it needs, for the baskets of files that arrive late."""
HALF_LIFE_DAYS = (0.7, 3, 10)
MAX_AGE_DAYS = 28
LIFT_HALVING_DAYS = 7
"""Sales of this age have half the lift powers of last night's."""
MAX_CACHED_ROWS = 2**24

# Columns of the features. Those with a slice have one column per half-life.
LOG_SHARES, LOG_COUNT, LOG_IDLE_DAYS, LOG_LIFTS, LOG_AGE = slice(0, 3), 3, 4, slice(5, 8), 8
FEATURE_COUNT = 9
SHORT_TERM_LIFT, MEDIUM_TERM_LIFT, LONG_TERM_LIFT = range(LOG_LIFTS.start, LOG_LIFTS.stop)


class SalesSnapshot(NamedTuple):
    """The sales up to the end of one day."""

    features: Tensor
    """(V, FEATURE_COUNT - 1) in half precision. A lift is relative to the vocabulary's counts."""
    unknown_share: float
    """The share of the latest sales that is of products outside the vocabulary."""
    last_day: int | None
    """The last day with sales, or None if there is none. The features are then 0."""


class RecentSales:
    """Features of a table of `DAILY_SALES_SCHEMA`. Those for a day use no later day."""

    def __init__(self, daily_sales: pa.Table, vocabulary: Vocabulary) -> None:
        self.daily_sales = daily_sales
        self._days, order = to_long_tensor(daily_sales["day"]).sort(stable=True)
        product_ids = daily_sales["product_id"].combine_chunks()
        self._products = vocabulary.encode_product_ids(product_ids)[order]
        self._counts = to_long_tensor(daily_sales["baskets"])[order].float()
        self._overall_shares = vocabulary.counts / vocabulary.counts.sum().clamp(min=1)
        cache_size = max(16, MAX_CACHED_ROWS // len(vocabulary.counts))
        self._get_snapshot_of_rows = lru_cache(cache_size)(self._compute_snapshot)

    def get_snapshots(self, last_days: Tensor) -> tuple[list[SalesSnapshot], Tensor, Tensor]:
        """Returns the distinct snapshots at the end of `last_days` (B,).

        Also returns (B,) each row's index in them, and (B,) its age: the days since its last sales.
        """
        row_counts = torch.searchsorted(self._days, last_days.contiguous(), right=True)
        unique_counts, snapshot_index = row_counts.unique(return_inverse=True)
        snapshots = list(map(self._get_snapshot_of_rows, unique_counts.tolist()))
        sales_days = torch.tensor([snapshot.last_day or 0 for snapshot in snapshots])
        ages = (last_days - sales_days[snapshot_index]).where(last_days != LATEST_DAY, 0)
        return snapshots, snapshot_index, ages.clamp(max=MAX_AGE_DAYS)

    def get_features(self, last_days: Tensor, products: Tensor) -> Tensor:
        """Returns (B, M, FEATURE_COUNT) for `products` (B, M) at the end of `last_days` (B,)."""
        snapshots, snapshot_index, ages = self.get_snapshots(last_days)
        features = torch.empty(*products.shape, FEATURE_COUNT)
        for index, snapshot in enumerate(snapshots):
            rows = (snapshot_index == index).nonzero().squeeze(1)
            features[rows, :, :LOG_AGE] = snapshot.features[products[rows]].float()
        features[..., LOG_AGE] = ages.log1p()[:, None]
        return features

    def estimate_unknown_shares(self, last_days: Tensor, weekly_growth: Tensor) -> Tensor:
        """Returns (B,) the share of products outside the vocabulary on the day after `last_days`.

        It is the share in the latest sales, plus `weekly_growth` for each week since then.
        """
        snapshots, snapshot_index, ages = self.get_snapshots(last_days)
        shares = torch.tensor([snapshot.unknown_share for snapshot in snapshots])
        return shares[snapshot_index] + weekly_growth * ages / 7

    def _compute_snapshot(self, row_count: int) -> SalesSnapshot:
        """Summarizes the window that ends with the first `row_count` rows."""
        index_count = len(self._overall_shares)
        if not row_count:
            return SalesSnapshot(torch.zeros(index_count, LOG_AGE, dtype=torch.half), 0, None)
        last_day = int(self._days[row_count - 1])
        start = int(torch.searchsorted(self._days, last_day - WINDOW_DAYS, right=True))
        products, ages = self._products[start:row_count], last_day - self._days[start:row_count]
        decays = 0.5 ** (ages[:, None] / torch.tensor(HALF_LIFE_DAYS))
        sales = torch.zeros(index_count, len(HALF_LIFE_DAYS))
        sales.index_add_(0, products, self._counts[start:row_count, None] * decays)
        totals = sales.sum(0)
        idle_days = torch.full((index_count,), WINDOW_DAYS).scatter_reduce_(
            0, products, ages, "amin"
        )
        columns = [
            ((sales + 0.1) / totals).log(),
            sales[:, -1:].log1p(),
            idle_days[:, None].log1p(),
            ((sales + 1) / (self._overall_shares[:, None] * totals + 1)).log(),
        ]
        return SalesSnapshot(torch.cat(columns, 1).half(), float(sales[0, 0] / totals[0]), last_day)


class RecentSalesMixin:
    """Adds recent sales to a model. By default it has none."""

    vocabulary: Vocabulary
    recent_sales: RecentSales | None = None

    def set_recent_sales(self, daily_sales: pa.Table) -> None:
        """Replaces the sales by `daily_sales`, a table of `DAILY_SALES_SCHEMA`."""
        self.recent_sales = RecentSales(daily_sales, self.vocabulary)

    def refresh_recent_sales(self, daily_sales: pa.Table) -> None:
        """Like `set_recent_sales`, but leaves a model that was fitted without sales unchanged."""
        if self.recent_sales is not None:
            self.set_recent_sales(daily_sales)

    def load_recent_sales(self, files: Files) -> None:
        """Sets the sales that `files` has, if any."""
        if RECENT_SALES_FILE in files:
            self.set_recent_sales(deserialize_table(files[RECENT_SALES_FILE]))

    def serialize_recent_sales(self) -> dict[str, bytes]:
        """Returns the file of the latest sales by name, or nothing for a model without any."""
        if self.recent_sales is None:
            return {}
        return {RECENT_SALES_FILE: serialize_daily_sales(self.recent_sales.daily_sales)}


def compute_lift_decay(ages: Tensor) -> Tensor:
    """Returns (B,) the factor on the lift powers for sales that are `ages` (B,) days old."""
    return 1 / (1 + ages / LIFT_HALVING_DAYS)


def serialize_daily_sales(daily_sales: pa.Table) -> bytes:
    """Returns the last `STORED_DAYS` of `daily_sales` as Parquet, in a canonical order."""
    last_day = pc.max(daily_sales["day"]).as_py() or 0
    latest = daily_sales.filter(pc.field("day") > last_day - STORED_DAYS)
    latest = latest.sort_by([("day", "ascending"), ("product_id", "ascending")])
    return serialize_table(latest.cast(DAILY_SALES_SCHEMA).combine_chunks())
