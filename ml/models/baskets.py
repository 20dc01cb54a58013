"""Ragged batches of baskets, stored without padding.

Shapes: B baskets, N products in them, C covariates.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .limits import LATEST_DAY, MAX_HISTORY_PRODUCTS


@dataclass(frozen=True)
class PurchaseHistory:
    """Earlier purchases of each basket's customer, as ranges of `products`, which may overlap."""

    products: Tensor  # product indices, oldest first within a customer
    starts: Tensor  # (B,)
    sizes: Tensor  # (B,)

    def select_rows(self, rows: Tensor) -> "PurchaseHistory":
        """Returns the histories at the indices `rows`, without copying `products`."""
        return PurchaseHistory(self.products, self.starts[rows], self.sizes[rows])


@dataclass(frozen=True)
class Baskets:
    """A batch of B baskets with N products in total and C covariate tokens each."""

    products: Tensor  # (N,) product indices, concatenated in basket order
    sizes: Tensor  # (B,)
    context: Tensor  # (B, C) covariate tokens
    history: PurchaseHistory | None = None
    sales_days: Tensor | None = None
    """(B,) the last day whose sales a prediction may use: the day before the basket."""

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def basket_index(self) -> Tensor:
        """(N,) the index of the basket that contains each element of `products`."""
        return torch.repeat_interleave(self.sizes, output_size=len(self.products))

    @cached_property
    def starts(self) -> Tensor:
        """(B,) the offset of each basket in `products`."""
        return self.sizes.cumsum(0) - self.sizes

    @cached_property
    def offsets(self) -> Tensor:
        """(B + 1,) `starts` followed by N, as in a CSR matrix."""
        return torch.nn.functional.pad(self.sizes.cumsum(0), (1, 0))

    def select_rows(self, rows: Tensor) -> "Baskets":
        """Returns the baskets at the indices `rows`, with their histories."""
        sizes = self.sizes[rows]
        products = self.products[concatenate_ranges(self.starts[rows], sizes)]
        history = self.history and self.history.select_rows(rows)
        sales_days = None if self.sales_days is None else self.sales_days[rows]
        return Baskets(products, sizes, self.context[rows], history, sales_days)

    def slice_rows(self, start: int, stop: int) -> "Baskets":
        """Returns a view of the baskets in [`start`, `stop`), without their histories."""
        products = self.products[self.offsets[start] : self.offsets[stop]]
        return Baskets(products, self.sizes[start:stop], self.context[start:stop])

    def filter_products(self, keep_mask: Tensor) -> "Baskets":
        """Returns the same baskets with only the products for which `keep_mask` (N,) is true."""
        sizes = torch.bincount(self.basket_index[keep_mask], minlength=len(self))
        return Baskets(self.products[keep_mask], sizes, self.context, self.history, self.sales_days)

    def compute_leave_one_out_sums(self, sums: Tensor, terms: Tensor) -> Tensor:
        """Returns (N, ...) each product's basket `sums` (B, ...) minus its `terms` (N, ...)."""
        return sums.index_select(0, self.basket_index) - terms

    def get_sales_days(self) -> Tensor:
        """Returns (B,) `sales_days`, or `LATEST_DAY` for every basket if that is None."""
        if self.sales_days is None:
            return torch.full_like(self.sizes, LATEST_DAY)
        return self.sales_days

    def get_recent_history(self) -> "Baskets":
        """Returns the last `MAX_HISTORY_PRODUCTS` products of each history as a batch of B rows.

        Unknown products are dropped after truncation. Without a history, every row is empty.
        """
        history = self.history
        if history is None:
            zeros = torch.zeros_like(self.sizes)
            history = PurchaseHistory(self.products, zeros, zeros)
        sizes = history.sizes.clamp(max=MAX_HISTORY_PRODUCTS)
        positions = concatenate_ranges(history.starts + history.sizes - sizes, sizes)
        products = history.products[positions]
        return Baskets(products, sizes, self.context).filter_products(products > 0)

    def to(self, device: torch.device) -> "Baskets":
        """Returns the batch on `device`, without the history, which the network does not read."""
        tensors = self.products, self.sizes, self.context
        products, sizes, context = (copy_to_device(tensor, device) for tensor in tensors)
        return Baskets(products, sizes, context)

    @staticmethod
    def concatenate_batches(batches: list["Baskets"]) -> "Baskets":
        """Returns the rows of all `batches` as one batch, without their histories."""
        return Baskets(
            torch.cat([batch.products for batch in batches]),
            torch.cat([batch.sizes for batch in batches]),
            torch.cat([batch.context for batch in batches]),
        )


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Returns `tensor` on `device`. Copies to CUDA use pinned memory, so that they do not block."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def concatenate_ranges(starts: Tensor, lengths: Tensor) -> Tensor:
    """Returns the indices of all ranges: starts [5, 0] and lengths [2, 3] give [5, 6, 0, 1, 2]."""
    shifts = torch.repeat_interleave(starts - (lengths.cumsum(0) - lengths), lengths)
    return shifts + torch.arange(len(shifts), device=starts.device)
