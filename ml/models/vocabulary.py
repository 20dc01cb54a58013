"""Maps a retailer's product ids and covariate values to a model's indices.

Product index 0 is reserved for padding and unknown ids.
Shapes: B rows, C covariates, V products plus one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from .baskets import Baskets, PurchaseHistory
from .ids import ProductIdResolver
from .limits import LATEST_DAY

NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$"
LATEST_WEEK_VALID_DAYS = 14
"""Dates within this many days of the start of the latest trained week use that week's token.
Later dates use the unknown token, because promotions will have changed."""


@dataclass(frozen=True)
class Covariate:
    """A categorical or binned numeric input. Field names are keys of model.json.

    Token 0 means unknown, and token i + 1 is `levels[i]`.
    """

    name: str
    levels: list[str]
    known: int
    """The number of leading `levels` that were trained."""
    edges: list[float] | None = None
    """For a numeric covariate, the lower bound of every level except the first."""

    def encode_levels(self, table: pa.Table) -> Tensor:
        """Returns (B,) this covariate's token for each row of `table`, counted from 0."""
        values = get_covariate_values(table, self.name)
        if self.edges is None:
            level_indices = pc.index_in(values, pa.array(self.levels[: self.known], pa.string()))
            return to_long_tensor(pc.add(level_indices, 1).fill_null(0))
        numbers = parse_numbers(values).to_numpy(zero_copy_only=False)
        bins = np.searchsorted(self.edges[: self.known - 1], numbers, side="right") + 1
        if self.name != "week":
            return torch.from_numpy(bins * ~np.isnan(numbers))
        # NaN sorts last, so a basket without a timestamp is assigned to the latest week.
        is_expired = numbers >= self.edges[self.known - 2] + LATEST_WEEK_VALID_DAYS
        return torch.from_numpy(bins * ~is_expired)


@dataclass(frozen=True)
class Vocabulary:
    """The products and covariates that a model has indices for."""

    products: pa.Table
    """Row i has the `product_id`, `name` and `category` of index i + 1, and `baskets`: the number
    of training rows that contain it. A product with 0 is known only if the optional column
    `described` is true, which means that its category or name gives it an embedding."""
    covariates: list[Covariate]
    distinct_ids: tuple[str, ...] = ()
    """Ids of separate products, which never resolve to an id in another letter case."""

    @cached_property
    def ids(self) -> pa.Array:
        """(V - 1,) product ids. Element i is the id of index i + 1."""
        return self.products["product_id"].combine_chunks()

    @cached_property
    def counts(self) -> Tensor:
        """(V,) the number of training rows that contain each product."""
        basket_counts = to_long_tensor(self.products["baskets"])
        return torch.cat([torch.zeros(1, dtype=torch.long), basket_counts])

    @cached_property
    def known_mask(self) -> Tensor:
        """(V,) true for the products that have a trained embedding."""
        known_mask = self.counts > 0
        if "described" in self.products.column_names:
            known_mask[1:] |= to_long_tensor(self.products["described"]) > 0
        return known_mask

    @cached_property
    def unknown_indices(self) -> Tensor:
        """The indices at which `known_mask` is false, including 0."""
        return (~self.known_mask).nonzero().squeeze(1)

    @cached_property
    def categories(self) -> Tensor:
        """(V,) each product's category code, or 0 if it has no category."""
        codes = self.products["category"].combine_chunks().dictionary_encode().indices
        return torch.nn.functional.pad(to_long_tensor(codes.fill_null(-1)) + 1, (1, 0))

    @property
    def covariate_token_count(self) -> int:
        """The number of tokens of all covariates, including their unknown tokens."""
        return sum(len(covariate.levels) + 1 for covariate in self.covariates)

    @cached_property
    def covariate_offsets(self) -> Tensor:
        """(C,) each covariate's first token, which is its unknown token. Its levels follow."""
        sizes = torch.tensor(
            [len(covariate.levels) + 1 for covariate in self.covariates], dtype=torch.long
        )
        return sizes.cumsum(0) - sizes

    @cached_property
    def _index_by_id(self) -> dict[str, int]:
        return {product_id: index for index, product_id in enumerate(self.ids.to_pylist(), 1)}

    @cached_property
    def resolver(self) -> ProductIdResolver:
        """Maps an id in any letter case to one of `ids`, unless it is one of `distinct_ids`."""
        return ProductIdResolver([*self._index_by_id, *self.distinct_ids])

    def encode_product_ids(self, ids: pa.Array) -> Tensor:
        """Returns the index of each of `ids`, or 0 for a product that the model does not know."""
        return self._encode_ids(ids, ignore_case=False)

    def resolve_product_ids(self, ids: pa.Array) -> Tensor:
        """Like `encode_product_ids`, but an unlisted id gets its only match in another case."""
        return self._encode_ids(ids, ignore_case=True)

    def _encode_ids(self, ids: pa.Array, ignore_case: bool) -> Tensor:
        encoded = ids.dictionary_encode(null_encoding="encode")
        unique_ids = encoded.dictionary.to_pylist()
        if ignore_case:
            resolve_id = self.resolver.resolve_id
            unique_ids = [product_id and resolve_id(product_id) for product_id in unique_ids]
        indices = torch.tensor(
            [self._index_by_id.get(product_id, 0) for product_id in unique_ids], dtype=torch.long
        )
        return (indices * self.known_mask[indices])[to_long_tensor(encoded.indices)]

    def encode_covariates(self, table: pa.Table) -> Tensor:
        """Returns (B, C) the covariate tokens of the rows of `table`. Any column may be missing."""
        columns = [covariate.encode_levels(table) for covariate in self.covariates]
        levels = (
            torch.stack(columns, 1) if columns else torch.zeros(len(table), 0, dtype=torch.long)
        )
        return levels + self.covariate_offsets

    def encode_baskets(self, table: pa.Table) -> Baskets:
        """Encodes the id lists `products` and `history` (optional), and any covariate columns.

        Each basket is sorted by index, and its duplicate and unknown products are dropped.
        """
        product_lists = table["products"].combine_chunks()
        basket_index = to_long_tensor(pc.list_parent_indices(product_lists))
        products = self.resolve_product_ids(product_lists.flatten())
        vocabulary_size = len(self.counts)
        keys = (basket_index * vocabulary_size + products)[products > 0].unique()
        sizes = torch.bincount(keys // vocabulary_size, minlength=len(table))
        history = None
        if "history" in table.column_names:
            history_lists = table["history"].combine_chunks()
            lengths = to_long_tensor(pc.list_value_length(history_lists).fill_null(0))
            history_products = self.resolve_product_ids(history_lists.flatten())
            history = PurchaseHistory(history_products, lengths.cumsum(0) - lengths, lengths)
        context, sales_days = self.encode_covariates(table), compute_sales_days(table)
        return Baskets(keys % vocabulary_size, sizes, context, history, sales_days)

    def decode_rankings(
        self, top_indices: Tensor, scores: Tensor, **index_columns: Tensor
    ) -> pa.Table:
        """Converts (B, k) tensors to the list columns `products`, `scores` and `index_columns`.

        Positions where `top_indices` is 0 are dropped. A 0 in `index_columns` becomes null.
        """
        is_filled = top_indices > 0

        def decode_ids(indices: Tensor) -> pa.Array:
            flat_indices = indices[is_filled].numpy()
            return self.ids.take(pa.array(flat_indices - 1, mask=flat_indices == 0))

        offsets = pa.array(np.append(0, is_filled.sum(1).cumsum(0)), pa.int32())
        columns = {
            "products": decode_ids(top_indices),
            "scores": scores[is_filled].double().numpy(),
        }
        columns |= {name: decode_ids(indices) for name, indices in index_columns.items()}
        return pa.table(
            {name: pa.ListArray.from_arrays(offsets, values) for name, values in columns.items()}
        )


def get_covariate_values(table: pa.Table, name: str) -> pa.Array:
    """Returns the covariate `name` of each row of `table` as a string, or null if it is missing.

    A missing hour, weekday or week is derived from the column `timestamp`.
    """
    values = pa.nulls(len(table), pa.string())
    if name in ("hour", "weekday", "week") and "timestamp" in table.column_names:
        timestamps = table["timestamp"].combine_chunks()
        if name == "hour":
            values = pc.hour(timestamps)
        elif name == "weekday":
            values = pc.day_of_week(timestamps, count_from_zero=False)
        else:  # The week's Monday, in days since 1970.
            values = pc.floor_temporal(timestamps, unit="week").cast(pa.date32()).cast(pa.int32())
    values = values.cast(pa.string())
    if name in table.column_names:
        values = pc.coalesce(table[name].combine_chunks().cast(pa.string()), values)
    return values


def compute_sales_days(table: pa.Table) -> Tensor | None:
    """Returns (B,) the day before each row's `timestamp`, or None if `table` lacks the column."""
    if "timestamp" not in table.column_names:
        return None
    days = table["timestamp"].cast(pa.date32()).cast(pa.int32())
    return to_long_tensor(pc.subtract(days, 1).fill_null(LATEST_DAY))


def parse_numbers(values: pa.Array) -> pa.Array:
    """Converts the strings `values` to float64. A string that is not a number becomes null."""
    is_number = pc.match_substring_regex(values, NUMBER_PATTERN)
    return pc.if_else(is_number, values, None).cast(pa.float64())


def to_long_tensor(values: pa.Array) -> Tensor:
    """Copies an integer or boolean array without nulls to an int64 tensor."""
    return torch.from_numpy(np.asarray(values).astype(np.int64))
