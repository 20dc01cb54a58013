"""Encodes a classification task's examples as product tokens and engineered features.

The target product is the product that an example's label refers to, if the task has one.
Shapes: B examples, D dimensions, F features, G feature groups, V products plus one.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn import functional as F

from .baskets import Baskets, concatenate_ranges
from .vocabulary import Vocabulary, to_long_tensor

SIMILARITY_THRESHOLDS = torch.tensor([0.1, 0.2, 0.3, 0.45, 0.6, 0.8])
"""Each gives one feature: the number of products with at least this cosine to the target."""
RECENT_PRODUCT_COUNT = 100
"""The length of the suffix of a history that has similarity features of its own."""
TRIP_WINDOW_DAYS = (7, 28, 91, 365)
SIMILARITY_FEATURE_COUNT = len(SIMILARITY_THRESHOLDS) + 3
FEATURE_GROUP_SIZES = (
    1 + SIMILARITY_FEATURE_COUNT,  # basket
    1 + 2 * SIMILARITY_FEATURE_COUNT + 1,  # history
    1 + len(TRIP_WINDOW_DAYS) + 4,  # trips
    2,  # delay from the basket's timestamp to `as_of`
)
"""The last three groups may be missing, and each starts with a presence indicator."""


@dataclass(frozen=True)
class TaskBatch:
    """The input of a `TaskNetwork`."""

    baskets: Baskets
    history: Baskets
    product: Tensor  # (B,) the target product, 0 for none
    history_embedding: Tensor  # (B, D) normalized mean embedding of the history
    features: Tensor  # (B, F)
    group_mask: Tensor  # (B, G) true for the feature groups that are present

    def __len__(self) -> int:
        return len(self.product)

    @property
    def feature_mask(self) -> Tensor:
        """(B, F) true for the features that are present."""
        group_sizes = torch.tensor(FEATURE_GROUP_SIZES, device=self.group_mask.device)
        return self.group_mask.repeat_interleave(group_sizes, 1)

    @property
    def _dense_tensors(self) -> tuple[Tensor, ...]:
        return self.product, self.history_embedding, self.features, self.group_mask

    def select_rows(self, rows: Tensor) -> "TaskBatch":
        """Returns the examples at the indices `rows`."""
        tensors = (tensor[rows] for tensor in self._dense_tensors)
        return TaskBatch(self.baskets.select_rows(rows), self.history.select_rows(rows), *tensors)

    def to(self, device: torch.device) -> "TaskBatch":
        """Returns the batch on `device`."""
        tensors = (tensor.to(device) for tensor in self._dense_tensors)
        return TaskBatch(self.baskets.to(device), self.history.to(device), *tensors)

    def mask_feature_groups(self, visible_groups: Tensor) -> "TaskBatch":
        """Returns the batch with the inputs removed where `visible_groups` (B, G) is false."""
        has_history = visible_groups[:, 1]
        return replace(
            self,
            history=self.history.filter_products(has_history[self.history.basket_index]),
            history_embedding=self.history_embedding * has_history[:, None],
            group_mask=self.group_mask & visible_groups,
        )

    def append_target_product(self) -> tuple[Baskets, Tensor]:
        """Returns the baskets with their target products appended, and a mask of those products."""
        has_target = self.product > 0
        sizes = self.baskets.sizes + has_target
        is_target = torch.ones(int(sizes.sum()), dtype=torch.bool, device=sizes.device)
        is_target[concatenate_ranges(sizes.cumsum(0) - sizes, self.baskets.sizes)] = False
        products = torch.zeros_like(is_target, dtype=torch.long)
        products[is_target] = self.product[has_target]
        products[~is_target] = self.baskets.products
        return Baskets(products, sizes, self.baskets.context), is_target


def encode_task_batch(
    table: pa.Table, vocabulary: Vocabulary, unit_embeddings: Tensor, is_same_trip: bool
) -> TaskBatch:
    """Encodes the column `products`, and any of `product`, `history`, `trips`, `as_of`, covariates.

    `unit_embeddings` (V, D) defines product similarity. If `is_same_trip`, labels describe the
    basket's own trip, so the target product is removed from the basket: it could leak the label.
    """
    optional_columns = {
        "product": pa.string(),
        "history": pa.list_(pa.string()),
        "trips": pa.list_(pa.timestamp("us")),
        "timestamp": pa.timestamp("us"),
        "as_of": pa.date32(),
    }
    for name in optional_columns.keys() - set(table.column_names):
        table = table.append_column(name, pa.nulls(len(table), optional_columns[name]))
    baskets = vocabulary.encode_baskets(table)
    product = vocabulary.resolve_product_ids(table["product"].combine_chunks())
    if is_same_trip:
        baskets = baskets.filter_products(baskets.products != product[baskets.basket_index])
    # Predictions are for weeks after the last label, so the week must not be an input.
    week_columns = [
        index for index, covariate in enumerate(vocabulary.covariates) if covariate.name == "week"
    ]
    baskets.context[:, week_columns] = vocabulary.covariate_offsets[week_columns]

    history = baskets.get_recent_history()
    history_embedding = F.normalize(
        F.embedding_bag(history.products, unit_embeddings, history.starts, mode="mean")
    )
    history_ends = (history.starts + history.sizes)[history.basket_index]
    ages = history_ends - torch.arange(len(history.products))
    basket_similarity, history_similarity, recent_similarity = (
        _compute_similarity_features(group, product, vocabulary, unit_embeddings)
        for group in (baskets, history, history.filter_products(ages <= RECENT_PRODUCT_COUNT))
    )
    history_cosine = (history_embedding * unit_embeddings[product]).sum(1)
    basket_days = _convert_to_days(table["timestamp"].combine_chunks())
    delay_days = _convert_to_days(table["as_of"].combine_chunks()) - basket_days
    trip_features = _compute_trip_features(table["trips"].combine_chunks(), basket_days, delay_days)
    indicator = torch.ones(len(table))
    # One line per group of `FEATURE_GROUP_SIZES`.
    columns = [
        *(vocabulary.counts[product].log1p(), basket_similarity),
        *(indicator, history_similarity, recent_similarity, history_cosine),
        *(indicator, trip_features),
        *(indicator, delay_days.clamp(min=0).log1p()),
    ]
    features = torch.cat([column if column.dim() > 1 else column[:, None] for column in columns], 1)
    has_history, has_trips = (
        to_long_tensor(table[name].is_valid()) > 0 for name in ("history", "trips")
    )
    group_masks = [
        torch.ones_like(has_history),
        has_history,
        has_trips & ~basket_days.isnan(),
        ~delay_days.isnan(),
    ]
    return TaskBatch(
        replace(baskets, history=None),
        history,
        product,
        history_embedding,
        features.float().nan_to_num(),
        torch.stack(group_masks, 1),
    )


def _compute_similarity_features(
    group: Baskets, product: Tensor, vocabulary: Vocabulary, unit_embeddings: Tensor
) -> Tensor:
    """Returns (B, SIMILARITY_FEATURE_COUNT) log counts of the products in each row of `group`.

    They count all products, those similar or equal to the target `product`, and its category.
    """
    counts = torch.zeros(len(group), SIMILARITY_FEATURE_COUNT)
    counts[:, 0] = group.sizes
    for rows in product.nonzero().squeeze(1).split(256):
        batch, targets = group.select_rows(rows), product[rows]
        basket_index = batch.basket_index
        unique_products, inverse = batch.products.unique(return_inverse=True)
        cosine_matrix = unit_embeddings[targets] @ unit_embeddings[unique_products].T
        cosines = cosine_matrix[basket_index, inverse]
        categories = vocabulary.categories[targets][basket_index]
        matches = [
            cosines[:, None] >= SIMILARITY_THRESHOLDS,
            (batch.products == targets[basket_index])[:, None],
            ((vocabulary.categories[batch.products] == categories) & (categories > 0))[:, None],
        ]
        sums = torch.zeros(len(rows), SIMILARITY_FEATURE_COUNT - 1)
        counts[rows, 1:] = sums.index_add_(0, basket_index, torch.cat(matches, 1).float())
    return counts.log1p()


def _compute_trip_features(trips: pa.Array, basket_days: Tensor, delay_days: Tensor) -> Tensor:
    """Returns (B, len(TRIP_WINDOW_DAYS) + 4) log features of the lists of timestamps `trips`.

    They are the trip count in each window and in total, the days since the first and the last
    trip, and the mean interval in days.
    """
    row_index = to_long_tensor(pc.list_parent_indices(trips))
    delay_days = delay_days.nan_to_num().clamp(min=0)
    ages = (basket_days[row_index] - _convert_to_days(trips.flatten())).nan_to_num().clamp(min=0)
    windows = torch.tensor([*TRIP_WINDOW_DAYS, torch.inf])
    is_in_window = (ages + delay_days[row_index])[:, None] <= windows
    counts = torch.zeros(len(basket_days), len(windows))
    counts.index_add_(0, row_index, is_in_window.float())
    max_ages, min_ages = (
        torch.zeros_like(basket_days).scatter_reduce_(
            0, row_index, ages, reduction, include_self=False
        )
        for reduction in ("amax", "amin")
    )
    durations = torch.stack([max_ages, min_ages, max_ages / counts[:, -1].clamp(min=1)], 1)
    return torch.cat([counts, durations], 1).log1p()


def _convert_to_days(timestamps: pa.Array) -> Tensor:
    """Returns fractional days since 1970, with NaN for null."""
    values = timestamps.cast(pa.timestamp("us")).to_numpy(zero_copy_only=False)
    return torch.from_numpy((values - np.datetime64(0, "us")) / np.timedelta64(1, "D"))
