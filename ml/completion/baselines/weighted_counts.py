"""Counts product pairs with a weight for each basket's size and age.

Shapes: B baskets, V products plus one, H head products.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import numpy.typing as npt
import torch
from scipy import sparse
from torch import Tensor

from basketry.ml.data.pair_counts import build_incidence_matrix, split_row_blocks
from basketry.ml.data.shards import Shard
from basketry.ml.models.vocabulary import Vocabulary, compute_sales_days

MAX_LINES = 20_000_000
"""Above this number of lines, only the latest baskets are counted."""
MAX_HEAD_PRODUCTS = 4000
"""All pairs among this many best sellers are kept. EASE takes cubic time in it."""
MAX_TAIL_NEIGHBOURS = 200
"""Each product keeps this many of its other pairs."""
MIN_RECENCY_WEIGHT = 1e-3


@dataclass(frozen=True, eq=False)
class WeightedCounts:
    """Sums of basket weights, by product and by pair."""

    totals: npt.NDArray[np.float32]  # (V,) baskets with each product
    pair_totals: npt.NDArray[np.float32]  # (V,) each product's pairs, before pruning
    head_products: Tensor  # (H,)
    head: Tensor  # (H, H) with `totals` on the diagonal
    tail: sparse.csr_array  # (V, V) the largest pairs outside `head`, without the diagonal


@dataclass(frozen=True)
class BasketMatrix:
    """The baskets that pairs are counted in."""

    incidence: sparse.csr_array  # (B, V)
    sizes: npt.NDArray[np.integer]  # (B,) including products that `incidence` omits
    days: npt.NDArray[np.integer]  # (B,) all 0 without dates

    @classmethod
    def from_shards(cls, files: Sequence[str], vocabulary: Vocabulary) -> Self:
        """Reads the latest `MAX_LINES` lines of the shard `files`."""
        index_count = len(vocabulary.counts)
        blocks = [sparse.csr_array((0, index_count), dtype=np.float32)]
        day_blocks = [np.zeros(0, np.int64)]
        for file_index, shard in enumerate(map(Shard.from_file, files), 1):
            blocks.append(build_incidence_matrix(shard.encode_baskets(vocabulary), index_count))
            days = compute_sales_days(shard.covariates)
            days = torch.zeros_like(shard.sizes) if days is None else days
            day_blocks.append(days[shard.parts == 0].numpy())
            if file_index == len(files) or sum(block.nnz for block in blocks) > 1.5 * MAX_LINES:
                incidence, all_days = sparse.vstack(blocks, "csr"), np.concatenate(day_blocks)
                if incidence.nnz > MAX_LINES:
                    order = np.argsort(-all_days, kind="stable")
                    rows = order[np.diff(incidence.indptr)[order].cumsum() <= MAX_LINES]
                    incidence, all_days = incidence[rows], all_days[rows]
                blocks, day_blocks = [incidence], [all_days]
        return cls(blocks[0], np.diff(blocks[0].indptr), day_blocks[0])

    def select_first_products(self, product_count: int) -> Self:
        """Returns the same baskets with only the product indices up to `product_count`."""
        return replace(self, incidence=self.incidence[:, : product_count + 1])

    @cached_property
    def _by_product(self) -> sparse.csr_array:
        return self.incidence.T.tocsr()

    def count_pairs(
        self, size_power: float, half_life: float, head_size: int | None = None
    ) -> WeightedCounts:
        """Returns the counts under the basket weights that `PairSettings` describes.

        `head_size` defaults to `MAX_HEAD_PRODUCTS`.
        """
        weights = self._compute_weights(size_power, half_life)
        incidence, by_product = self.incidence, self._by_product
        lengths = np.diff(incidence.indptr)
        weighted = sparse.csr_array(
            (np.repeat(weights, lengths), incidence.indices, incidence.indptr), incidence.shape
        )
        totals = by_product @ weights
        head_products = np.sort(
            np.argsort(-totals, kind="stable")[: head_size or MAX_HEAD_PRODUCTS]
        )
        positions = np.full(len(totals), -1, np.int32)
        positions[head_products] = np.arange(len(head_products))
        head = np.zeros((len(head_products),) * 2, np.float32)
        tail_blocks = []
        for rows in split_row_blocks(by_product @ lengths):
            block = by_product[rows] @ weighted
            if len(head_products) == len(totals):
                head[rows] = block.toarray()
                tail_blocks.append(sparse.csr_array(block.shape, dtype=np.float32))
                continue
            products = np.repeat(np.arange(rows.start, rows.stop), np.diff(block.indptr))
            head_rows, head_columns = positions[products], positions[block.indices]
            in_head = np.flatnonzero((head_rows >= 0) & (head_columns >= 0))
            head[head_rows[in_head], head_columns[in_head]] = block.data[in_head]
            block.data[in_head] = block.data[products == block.indices] = 0
            block.eliminate_zeros()
            tail_blocks.append(keep_largest_per_row(block, MAX_TAIL_NEIGHBOURS))
        return WeightedCounts(
            totals,
            by_product @ (weights * (lengths - 1)).astype(np.float32),
            torch.from_numpy(head_products),
            torch.from_numpy(head),
            sparse.vstack(tail_blocks, "csr"),
        )

    def _compute_weights(self, size_power: float, half_life: float) -> npt.NDArray[np.float32]:
        """Returns (B,) weights that sum, over the lines, to their effective sample size.

        A shrinkage or penalty then means about the same under any weighting.
        """
        recency = 0.5 ** ((self.days.max(initial=0) - self.days) / half_life)
        weights = recency.clip(MIN_RECENCY_WEIGHT) / self.sizes.clip(1) ** float(size_power)
        scale = (self.sizes @ weights) / max(self.sizes @ weights**2, 1e-30)
        return np.asarray(weights * scale, np.float32)


def keep_largest_per_row(matrix: sparse.csr_array, k: int) -> sparse.csr_array:
    """Returns `matrix`, whose entries are positive, with only the `k` largest in each row."""
    keep_mask = np.ones(matrix.nnz, bool)
    for row in np.flatnonzero(np.diff(matrix.indptr) > k):
        start, end = matrix.indptr[row : row + 2]
        keep_mask[start + np.argpartition(matrix.data[start:end], -k)[:-k]] = False
    offsets = np.append(0, np.diff(matrix.indptr).clip(max=k).cumsum())
    arrays = matrix.data[keep_mask], matrix.indices[keep_mask], offsets.astype(matrix.indptr.dtype)
    return sparse.csr_array(arrays, matrix.shape)
