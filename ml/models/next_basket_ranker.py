"""The catalogue ranking that the next-basket model shares with its baselines.

Shapes: B histories, V products plus one.
"""

from collections.abc import Iterator
from typing import Literal, get_args

import pyarrow as pa
import torch
from torch import Tensor

from .histories import Histories
from .limits import LATEST_DAY
from .recent_sales import RecentSalesMixin
from .rules import ProductFilterMixin, get_store_ids

MAX_SCORES_PER_BATCH = 2**22

NextBasketKind = Literal["mix", "buy-again", "new"]


def compute_batch_size(index_count: int) -> int:
    """Return the number of histories whose logits over `index_count` products form one batch."""
    return min(max(32, MAX_SCORES_PER_BATCH // index_count), 256)


class NextBasketRanker(ProductFilterMixin, RecentSalesMixin):
    """Base class of the models and baselines that score all products for the next basket."""

    last_day: int | None = None
    """The last day of its data, in days since 1970, or None if the data has no dates."""

    @property
    def embedding_size(self) -> int:
        """The size of a customer embedding, or 0 if the ranker has none."""
        return 0

    def compute_logits(self, histories: Histories) -> Tensor:
        """Return (B, V) logits, in a tensor that the caller may modify."""
        raise NotImplementedError

    def compute_outputs(self, histories: Histories) -> tuple[Tensor, Tensor]:
        """Return (B, V) logits and (B, `embedding_size`) customer embeddings."""
        return self.compute_logits(histories), torch.zeros(len(histories), 0)

    def compute_scores(
        self, histories: Histories, top_indices: Tensor, top_logits: Tensor, normalizers: Tensor
    ) -> Tensor:
        """Return the (B, k) scores of `top_indices`. `normalizers` (B, 1) is each row's logsumexp.

        By default, the logits are log probabilities. Their sum may be below 1, because a basket may
        have unknown products.
        """
        return (top_logits - normalizers.clamp(min=0)).exp()

    def split_into_batches(self, histories: Histories) -> tuple[Tensor, ...]:
        """Return the row indices of each batch. Histories of similar length share a batch."""
        if not len(histories):
            return ()
        batch_size = compute_batch_size(len(self.vocabulary.counts))
        return tuple(histories.lengths.argsort(stable=True).split(batch_size))

    def iterate_logits(self, histories: Histories) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each batch's row indices and (rows, V) logits, with -inf for unknown products."""
        for row_indices in self.split_into_batches(histories):
            with torch.no_grad():
                logits = self.compute_logits(histories.select_rows(row_indices))
            unknown_indices = self.vocabulary.unknown_indices.to(logits.device)
            yield row_indices, logits.index_fill_(1, unknown_indices, -torch.inf)

    def predict_table(
        self, inputs: pa.Table, k: int = 10, kind: NextBasketKind = "mix"
    ) -> pa.Table:
        """Return each row's top `k` `products`, their `scores` and any customer `embedding`.

        `inputs` has the columns `baskets`, `days`, `as_of` and optionally `store_id`.
        `kind` "buy-again" ranks only products in the history, and "new" only the others.
        """
        if k < 1 or kind not in get_args(NextBasketKind):
            kinds = ", ".join(get_args(NextBasketKind))
            raise ValueError(f"k must be at least 1 and kind one of {kinds}; got {k=} and {kind=}.")
        histories = Histories.from_table(inputs, self.vocabulary, self._get_default_as_of())
        if self.last_day is None:
            histories = histories.reset_as_of_to_last_trip()
        k, width = min(k, len(self.vocabulary.ids)), self.embedding_size
        top_indices = torch.zeros(len(inputs), k, dtype=torch.long)
        scores, embeddings = torch.zeros(len(inputs), k), torch.zeros(len(inputs), width)
        for row_indices in self.split_into_batches(histories):
            batch = histories.select_rows(row_indices)
            logits, embeddings[row_indices] = (
                output.cpu() for output in self.compute_outputs(batch)
            )
            logits.index_fill_(1, self.vocabulary.unknown_indices, -torch.inf)
            normalizers = logits.logsumexp(1, keepdim=True)
            if kind != "mix":
                packed = batch.pack_all_trips()
                is_repeat = torch.zeros_like(logits, dtype=torch.bool)
                is_repeat[packed.line_history_index, packed.trips.products] = True
                logits.masked_fill_(is_repeat == (kind == "new"), -torch.inf)
            store_ids = get_store_ids(inputs, row_indices)
            batch_top_indices = self.product_filter.select_top_k(logits, k, store_ids)
            top_indices[row_indices] = batch_top_indices
            scores[row_indices] = self.compute_scores(
                batch, batch_top_indices, logits.gather(1, batch_top_indices), normalizers
            )
        rankings = self.vocabulary.decode_rankings(top_indices, scores)
        if not width:
            return rankings
        embedding_column = pa.FixedSizeListArray.from_arrays(embeddings.flatten().numpy(), width)
        return rankings.append_column("embedding", embedding_column.cast(pa.list_(pa.float32())))

    def _get_default_as_of(self) -> int:
        """Return the last day of the training data, or of the recent sales if that is later."""
        if self.recent_sales is None:
            return self.last_day or 0
        (latest,), _, _ = self.recent_sales.get_snapshots(torch.tensor([LATEST_DAY]))
        return max(self.last_day or 0, latest.last_day or 0)
