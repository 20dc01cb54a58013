"""Counts product pairs, sales trends and sales per covariate level, in bounded memory.

Shapes: V is the number of products plus one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import numpy.typing as npt
import torch
from scipy import sparse

from basketry.ml.data.shards import Shard
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.completion_candidates import CONTEXT_COVARIATES
from basketry.ml.models.cooccurrence import SHRINKAGE, CooccurrenceCounts
from basketry.ml.models.vocabulary import Vocabulary
from basketry.ml.runtime.prefetch import map_with_prefetch

MAX_NEIGHBOURS = 96
MAX_CONTEXT_COUNTS = 3_000_000
MAX_PAIRS_PER_BLOCK = 1_000_000
TREND_HALF_LIFE_DAYS = (7, 28)


def build_incidence_matrix(baskets: Baskets, column_count: int) -> sparse.csr_array:
    """Returns a (B, column_count) matrix with a 1 where a basket contains a product."""
    ones = np.ones(len(baskets.products), np.float32)
    csr_arrays = ones, baskets.products.int().numpy(), baskets.offsets.int().numpy()
    return sparse.csr_array(csr_arrays, (len(baskets), column_count))


@dataclass(frozen=True)
class CountAccumulator:
    """Running counts over shards.

    It keeps three times `MAX_NEIGHBOURS` pairs per product, since later shards change their order.
    """

    pairs: sparse.csr_array
    """(V, V) two counts with one sparsity pattern. The real part counts baskets. In the imaginary
    part, a basket's weight of 1 is divided among the other products in it."""
    context_counts: sparse.csr_array
    """(covariate tokens, V) sales of each product at each covariate level."""
    recent_sales: npt.NDArray[np.float64]
    """(V, half-lives) sales, exponentially decayed to `last_day`."""
    last_day: float
    """In days since 1970."""

    @classmethod
    def from_shards(cls, files: Sequence[str], vocabulary: Vocabulary) -> "CountAccumulator":
        """Returns the counts of the shards in `files`, indexed by `vocabulary`."""
        index_count = len(vocabulary.counts)
        token_count = max(1, vocabulary.covariate_token_count)
        return cls(
            sparse.csr_array((index_count, index_count), dtype=np.complex64),
            sparse.csr_array((token_count, index_count), dtype=np.float32),
            np.zeros((index_count, len(TREND_HALF_LIFE_DAYS))),
            0,
        ).add_shards(files, vocabulary)

    def add_shards(self, files: Sequence[str], vocabulary: Vocabulary) -> "CountAccumulator":
        """Returns a new accumulator that also includes the shards in `files`.

        `vocabulary` may know more products and levels than the earlier one, at the same indices.
        """
        pairs, context_counts = self.pairs, self.context_counts
        recent_sales, last_day = self.recent_sales, self.last_day
        context_columns = [
            index
            for index, covariate in enumerate(vocabulary.covariates)
            if covariate.name in CONTEXT_COVARIATES
        ]
        for shard in map(Shard.from_file, files):
            rows, days = shard.encode_rows(vocabulary), _compute_epoch_days(shard)
            incidence = build_incidence_matrix(rows, len(recent_sales))
            pairs = _add_pairs(pairs, incidence, vocabulary)

            sizes = torch.full_like(rows.sizes, len(context_columns))
            tokens = Baskets(rows.context[:, context_columns].flatten(), sizes, rows.context)
            token_incidence = build_incidence_matrix(tokens, context_counts.shape[0])
            context_counts = context_counts + token_incidence.T.tocsr() @ incidence

            previous_last_day, last_day = last_day, days.max(initial=last_day)
            shard_sales = incidence.T @ _compute_decay((last_day - days)[:, None])
            recent_sales = recent_sales * _compute_decay(last_day - previous_last_day) + shard_sales
        return CountAccumulator(pairs, context_counts, recent_sales, last_day)

    def to_cooccurrence_counts(self, vocabulary: Vocabulary) -> CooccurrenceCounts:
        """Returns the counts that a model stores, pruned to their size limits."""
        counts = vocabulary.counts.numpy().astype(np.float32)
        pruned_blocks = [
            _keep_top_pairs(self.pairs[rows], rows.start, vocabulary, MAX_NEIGHBOURS)
            for rows in split_row_blocks(np.diff(self.pairs.indptr))
        ]
        pairs = sparse.vstack(pruned_blocks, format="csr").sorted_indices()
        expected_sales = counts[:, None] * self.recent_sales.sum(0) / counts.sum()
        # The "unknown" level carries no information, although some training rows have it.
        tokens = np.arange(self.context_counts.shape[0])
        is_unknown = np.isin(tokens, vocabulary.covariate_offsets)
        context_counts = sparse.diags_array(1.0 - is_unknown) @ self.context_counts
        entries = context_counts.tocoo()
        kept = np.argsort(-entries.data, kind="stable")[:MAX_CONTEXT_COUNTS]
        keys = np.append(entries.row[kept].astype(np.int64) * len(counts) + entries.col[kept], -1)
        order = np.argsort(keys)
        arrays = {
            "pair_starts": pairs.indptr.astype(np.int64),
            "pair_products": pairs.indices.astype(np.int32),
            "pair_counts": np.stack([pairs.data.real, pairs.data.imag], 1),
            "trends": np.log((self.recent_sales + 0.5) / (expected_sales + 0.5)).astype(np.float32),
            "context_keys": keys[order],
            "context_counts": np.pad(entries.data[kept], (0, 1))[order].astype(np.float32),
            "context_totals": context_counts.sum(1).astype(np.float32),
            "id_ranks": _rank_product_ids(vocabulary),
            "categories": vocabulary.categories.numpy(),
        }
        buffers = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return CooccurrenceCounts(**buffers)


def count_cooccurrences(files: Sequence[str], vocabulary: Vocabulary) -> CooccurrenceCounts:
    """Returns the co-occurrence counts of the shards in `files`, indexed by `vocabulary`."""
    return CountAccumulator.from_shards(files, vocabulary).to_cooccurrence_counts(vocabulary)


def split_row_blocks(pair_counts: npt.NDArray[np.integer]) -> list[slice]:
    """Returns consecutive row ranges with about `MAX_PAIRS_PER_BLOCK` pairs each.

    `pair_counts` (V,) is an upper bound on the number of pairs in each row.
    """
    costs = np.clip(pair_counts, 8, len(pair_counts))
    block_indices = np.cumsum(costs, dtype=np.float64) // MAX_PAIRS_PER_BLOCK
    offsets = [0, *(np.flatnonzero(np.diff(block_indices)) + 1), len(pair_counts)]
    return [slice(start, stop) for start, stop in pairwise(offsets)]


def _add_pairs(
    pairs: sparse.csr_array, incidence: sparse.csr_array, vocabulary: Vocabulary
) -> sparse.csr_array:
    """Returns `pairs` (V, V) plus the pairs in `incidence` (B, V), pruned block by block."""
    sizes = np.diff(incidence.indptr)
    weights = (1 + 1j / np.maximum(sizes - 1, 1)).astype(np.complex64)
    by_product = incidence.T.tocsr()
    weighted = sparse.csr_array(
        (np.repeat(weights, sizes), incidence.indices, incidence.indptr), incidence.shape
    )

    def update_block(rows: slice) -> sparse.csr_array:
        block = pairs[rows] + by_product[rows] @ weighted
        return _keep_top_pairs(block, rows.start, vocabulary, 3 * MAX_NEIGHBOURS)

    blocks = split_row_blocks(by_product @ sizes + np.diff(pairs.indptr))
    return sparse.vstack(list(map_with_prefetch(update_block, blocks)), format="csr")


def _keep_top_pairs(
    block: sparse.csr_array, first_product: int, vocabulary: Vocabulary, k: int
) -> sparse.csr_array:
    """Keeps the `k` highest-scoring pairs in each row of `block`. Row 0 is `first_product`."""
    lengths = np.diff(block.indptr)
    rows, columns = np.repeat(np.arange(len(lengths)), lengths), block.indices
    # Popular products co-occur with everything, and the network already models them well.
    rarity = (vocabulary.counts + SHRINKAGE).rsqrt().numpy()
    scores = (block.data.imag + block.data.real / 10) * rarity[columns]
    scores[rows + first_product == columns] = 0
    # Sorting packed (row, score, column) integers is many times faster than an argsort. The bits
    # of a positive float sort in the same order as its value.
    keys = rows << 45 | (scores.view(np.int32) >> 10).astype(np.int64) << 24 | columns % 2**24
    thresholds = np.sort(keys)[(block.indptr[1:] - np.minimum(lengths, k))[lengths > 0]]
    kept = np.flatnonzero((keys >= np.repeat(thresholds, lengths[lengths > 0])) & (scores > 0))
    row_offsets = np.searchsorted(kept, block.indptr).astype(columns.dtype)
    return sparse.csr_array((block.data[kept], columns[kept], row_offsets), block.shape)


def _compute_decay(age_days: npt.ArrayLike) -> npt.NDArray[np.float64]:
    """Returns the decay factors of `age_days`, with one half-life per index of the last axis."""
    return np.asarray(0.5 ** (age_days / np.array(TREND_HALF_LIFE_DAYS)))


def _rank_product_ids(vocabulary: Vocabulary) -> npt.NDArray[np.int32]:
    """Returns (V,) ranks in id order. Shorter ids sort first, which orders numeric ids by value."""
    ids, known = vocabulary.ids.to_pylist(), np.flatnonzero(vocabulary.known_mask.numpy())
    order = sorted(known, key=lambda index: (len(ids[index - 1]), ids[index - 1]))
    ranks = np.full(len(ids) + 1, -(10**6), np.int32)
    ranks[order] = np.arange(len(known))
    return ranks


def _compute_epoch_days(shard: Shard) -> npt.NDArray[np.float64]:
    """Returns (rows,) fractional days since 1970, or 0 where there is no timestamp."""
    if "timestamp" not in shard.covariates.column_names:
        return np.zeros(len(shard.sizes))
    times = shard.covariates["timestamp"].to_numpy().astype("datetime64[s]")
    return np.asarray(np.nan_to_num((times - np.datetime64(0, "s")) / np.timedelta64(1, "D")))
