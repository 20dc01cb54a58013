"""Basket completion queries: held-out baskets, each with one target product removed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor

from basketry.ml.data.shards import Shard, count_products
from basketry.ml.models.baskets import Baskets, PurchaseHistory, concatenate_ranges
from basketry.ml.models.limits import MAX_HISTORY_PRODUCTS
from basketry.ml.models.vocabulary import Vocabulary, compute_sales_days
from basketry.ml.runtime.prefetch import map_with_prefetch

MAX_QUERIES_PER_BASKET = 64
MAX_QUERIES_PER_PRODUCT = 100
TIMESTAMP_BITS = 34
"""The low bits of a trip key, which hold its time in seconds since 1970."""


@dataclass(frozen=True)
class CompletionQueries:
    """Q queries, in the indices of the `products` table so that all models can share them."""

    catalogue: pa.Table
    baskets: Baskets  # one per query, without its target
    covariates: pa.Table  # one row per query
    targets: Tensor  # (Q,) product indices
    basket_index: Tensor  # (Q,) the held-out basket that each query comes from

    def __len__(self) -> int:
        return len(self.targets)

    def encode_for_vocabulary(self, vocabulary: Vocabulary) -> tuple[Baskets, Tensor]:
        """Returns the baskets and the (Q,) targets in the indices of `vocabulary`.

        Products that it lacks are dropped from the baskets, and are 0 among the targets.
        """
        product_ids = self.catalogue["product_id"].combine_chunks()
        index_map = torch.cat(
            [torch.zeros(1, dtype=torch.long), vocabulary.encode_product_ids(product_ids)]
        )
        products = index_map[self.baskets.products]
        history = self.baskets.history
        if history is not None:
            history = replace(history, products=index_map[history.products])
        context = vocabulary.encode_covariates(self.covariates)
        sales_days = compute_sales_days(self.covariates)
        baskets = Baskets(products, self.baskets.sizes, context, history, sales_days)
        return baskets.filter_products(products > 0), index_map[self.targets]


def sample_queries(
    files: Sequence[str],
    catalogue: pa.Table,
    query_count: int,
    min_basket_count: int = 0,
    max_basket_size: int | None = None,
) -> CompletionQueries:
    """Returns about `query_count` queries from the shard `files`, deterministically.

    Products with fewer than `min_basket_count` training baskets are removed first. Queries then
    come from the baskets of 2 to `max_basket_size` products.
    """
    rng = torch.Generator().manual_seed(0)
    counts = Vocabulary(catalogue, []).counts
    sampling_rate = query_count / max(1, sum(pq.read_metadata(file).num_rows for file in files))

    def select_baskets(baskets: Baskets) -> tuple[Baskets, Tensor]:
        baskets = baskets.filter_products(counts[baskets.products] >= min_basket_count)
        is_eligible = (baskets.sizes >= 2) & (baskets.sizes <= (max_basket_size or math.inf))
        is_sampled = torch.rand(len(baskets), generator=rng) < sampling_rate
        rows = (is_eligible & is_sampled).nonzero().squeeze(1)
        return baskets.select_rows(rows), rows

    baskets, covariates = _collect_baskets(files, catalogue, select_baskets)
    queries_per_basket = 1
    while (
        queries_per_basket < MAX_QUERIES_PER_BASKET
        and baskets.sizes.clamp(max=queries_per_basket + 1).sum() <= query_count
    ):
        queries_per_basket += 1
    target_counts = baskets.sizes.clamp(max=queries_per_basket)
    # Noise in [0, 1) added to the basket index shuffles the products within each basket.
    noise = torch.rand(len(baskets.products), generator=rng, dtype=torch.double)
    shuffled_positions = (baskets.basket_index + noise).argsort()
    positions = shuffled_positions[concatenate_ranges(baskets.starts, target_counts)]
    basket_index = torch.repeat_interleave(target_counts)
    return _build_queries(catalogue, baskets, covariates, baskets.products[positions], basket_index)


def sample_balanced_queries(
    files: Sequence[str], catalogue: pa.Table, query_count: int
) -> CompletionQueries:
    """Returns about `query_count` queries from the shard `files`, deterministically.

    Every product with training baskets is the target equally often, as far as the files allow.
    """
    rng = torch.Generator().manual_seed(0)
    counts = count_products(files, len(catalogue)) * (Vocabulary(catalogue, []).counts > 0)
    queries_per_product = query_count / max(1, int((counts > 0).sum()))
    while (
        queries_per_product < MAX_QUERIES_PER_PRODUCT
        and counts.clamp(max=queries_per_product + 1).sum() <= query_count
    ):
        queries_per_product += 1
    probabilities = torch.where(counts > 0, queries_per_product / counts, 0)
    targets = [torch.zeros(0, dtype=torch.long)]

    def select_baskets(baskets: Baskets) -> tuple[Baskets, Tensor]:
        draws = torch.rand(len(baskets.products), generator=rng)
        is_target = draws < probabilities[baskets.products]
        is_target &= baskets.sizes[baskets.basket_index] >= 2
        targets.append(baskets.products[is_target])
        rows = baskets.basket_index[is_target]
        return baskets.select_rows(rows), rows

    baskets, covariates = _collect_baskets(files, catalogue, select_baskets)
    basket_index = torch.arange(len(baskets))
    return _build_queries(catalogue, baskets, covariates, torch.cat(targets), basket_index)


def select_example_baskets(
    files: Sequence[str], catalogue: pa.Table, basket_count: int
) -> list[list[str]]:
    """Returns the product ids of up to `basket_count` short baskets to display, largest first."""
    queries = sample_queries(files, catalogue, 500, min_basket_count=1, max_basket_size=6)
    first_rows = queries.basket_index.diff(prepend=torch.tensor([-1])).nonzero().squeeze(1)
    order = queries.baskets.sizes[first_rows].argsort(descending=True, stable=True)
    baskets = queries.baskets.select_rows(first_rows[order[:basket_count]])
    return [
        catalogue["product_id"].take(products.numpy() - 1).to_pylist()
        for products in baskets.products.split(baskets.sizes.tolist())
    ]


def attach_purchase_history(
    queries: CompletionQueries, files: Sequence[str]
) -> CompletionQueries | None:
    """Returns `queries` with each customer's earlier purchases from the shard `files`.

    Returns None if the queries have no customer ids or no timestamps.
    """
    if not {"customer_id", "timestamp"} <= set(queries.covariates.column_names):
        return None
    customer_ids = queries.covariates["customer_id"].drop_null().unique()
    if not len(customer_ids):
        return None

    def compute_trip_keys(table: pa.Table) -> Tensor:
        """Keys that sort by customer, then time. Negative for guests and unqueried customers."""
        customer_indices = pc.index_in(table["customer_id"], customer_ids).fill_null(-1).to_numpy()
        seconds = table["timestamp"].to_numpy().astype("datetime64[s]").astype("int64")
        high_bits = customer_indices.astype("int64") << TIMESTAMP_BITS
        return torch.from_numpy(high_bits + seconds.clip(0))

    query_keys = compute_trip_keys(queries.covariates)
    products = keys = torch.zeros(0, dtype=torch.long)
    for shard in map_with_prefetch(Shard.from_file, files):
        shard_keys = compute_trip_keys(shard.covariates).repeat_interleave(shard.sizes)
        keys, order = torch.cat([keys, shard_keys[shard_keys >= 0]]).sort(stable=True)
        products = torch.cat([products, shard.products[shard_keys >= 0]])[order]
        # Keep only the purchases shortly before a query, so that memory is independent of the
        # size of the data.
        ends = torch.searchsorted(keys, query_keys).unique()
        positions = torch.arange(len(keys))
        next_end_indices = torch.searchsorted(ends, positions, right=True)
        distances = ends[next_end_indices.clamp(max=len(ends) - 1)] - positions
        keep_mask = (distances > 0) & (distances <= MAX_HISTORY_PRODUCTS)
        keys, products = keys[keep_mask], products[keep_mask]
    starts = torch.searchsorted(keys, query_keys >> TIMESTAMP_BITS << TIMESTAMP_BITS)
    ends = torch.searchsorted(keys, query_keys)
    history = PurchaseHistory(products, starts, ends - starts)
    return replace(queries, baskets=replace(queries.baskets, history=history))


def _collect_baskets(
    files: Sequence[str],
    catalogue: pa.Table,
    select_baskets: Callable[[Baskets], tuple[Baskets, Tensor]],
) -> tuple[Baskets, pa.Table]:
    """Concatenates the baskets that `select_baskets` returns per shard, and their covariates.

    `select_baskets` also returns their row indices among the shard's baskets.
    """
    empty = torch.zeros(0, dtype=torch.long)
    batches, tables = [Baskets(empty, empty, empty.view(0, 0))], []
    for shard in map(Shard.from_file, files):
        baskets, rows = select_baskets(shard.encode_baskets(Vocabulary(catalogue, [])))
        batches.append(baskets)
        tables.append(shard.covariates.take((shard.parts == 0).nonzero()[rows, 0].numpy()))
    baskets = Baskets.concatenate_batches(batches)
    if tables and tables[0].num_columns:
        return baskets, pa.concat_tables(tables)
    # A table without columns has no rows, so a placeholder column carries the row count.
    return baskets, pa.table({"query": torch.arange(len(baskets)).numpy()})


def _build_queries(
    catalogue: pa.Table,
    baskets: Baskets,
    covariates: pa.Table,
    targets: Tensor,
    basket_index: Tensor,
) -> CompletionQueries:
    """Query i is the basket at `basket_index[i]` without the product `targets[i]`."""
    complete = baskets.select_rows(basket_index)
    inputs = complete.filter_products(complete.products != targets[complete.basket_index])
    query_covariates = covariates.take(basket_index.numpy())
    return CompletionQueries(catalogue, inputs, query_covariates, targets, basket_index)
