"""A trained next-basket model, and its serialization.

Shapes: B histories, V products plus one, D dimensions.
"""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from .basketformer import BasketFormer, NextBasketArchitecture
from .histories import Histories, PackedHistories
from .layers import ProductEmbeddings
from .next_basket_fallback import (
    CountBaseline,
    FallbackRule,
    compute_rule_logits,
    load_fallback_rule,
)
from .next_basket_ranker import NextBasketRanker
from .repeat_network import RepeatNetwork
from .rules import Rules
from .sales_trends import SalesTrends
from .serialization import deserialize_model, serialize_model
from .stacker import StackedReranker
from .vocabulary import Vocabulary

if TYPE_CHECKING:
    import pandas as pd


class NextBasketModel(NextBasketRanker):
    """A trained network with its vocabulary and sales trends.

    If `reranker` is set, it combines the network with boosted trees. If `fallback_model` is set, it
    ranks the products instead of both.
    """

    reranker: StackedReranker | None = None
    fallback_model: FallbackRule | None = None

    def __init__(
        self,
        vocabulary: Vocabulary,
        network: BasketFormer | RepeatNetwork,
        sales_trends: SalesTrends,
        last_day: int | None,
    ) -> None:
        self.vocabulary, self.network = vocabulary, network.eval()
        self.sales_trends, self.last_day = sales_trends, last_day
        self._sales_factor_cache: tuple[list[int], Tensor] = [], torch.empty(0)

    @property
    def embedding_size(self) -> int:
        """The network's width."""
        return self.network.architecture.dimensions

    @cached_property
    def product_embeddings(self) -> ProductEmbeddings:
        """The embeddings of all V products."""
        return self.network.embed_catalogue()

    def compute_logits(self, histories: Histories) -> Tensor:
        """Return the (B, V) logits of the fallback model if it is set, or else of the model."""
        if self.fallback_model:
            return compute_rule_logits(self.fallback_model, self, histories)
        return self.compute_outputs(histories)[0]

    def compute_outputs(self, histories: Histories) -> tuple[Tensor, Tensor]:
        """Return (B, V) logits, and the network's (B, D) customer embeddings."""
        logits, embeddings = self.run_network(histories.pack_latest_trips())
        if self.fallback_model:
            logits = self.compute_logits(histories)
        elif self.reranker:
            logits = self.reranker.compute_logits(histories, self.recent_sales, logits.cpu())
        return logits, embeddings

    def compute_scores(
        self, histories: Histories, top_indices: Tensor, top_logits: Tensor, normalizers: Tensor
    ) -> Tensor:
        """Return the (B, k) scores of `top_indices`. Those of a network alone are its softmax."""
        if self.fallback_model:
            baseline = CountBaseline(self.vocabulary, self.fallback_model)
            return baseline.compute_scores(histories, top_indices, top_logits, normalizers)
        if self.reranker:
            return super().compute_scores(histories, top_indices, top_logits, normalizers)
        return (top_logits - normalizers).exp()

    @torch.no_grad()
    def run_network(self, histories: PackedHistories) -> tuple[Tensor, Tensor]:
        """Return (B, V) logits and (B, D) customer embeddings, on the network's device."""
        device = self.product_embeddings.bias.device
        if isinstance(self.network, BasketFormer):
            return self.network.score_catalogue(histories.to(device), self.product_embeddings)
        return self.network.score_catalogue(
            histories.to(device),
            self.product_embeddings,
            self.sales_trends,
            self._get_sales_factors,
            self.vocabulary.unknown_indices.to(device),
        )

    def _get_sales_factors(self, periods: Tensor) -> Tensor:
        """Cache the last result, because nearly every call is for the latest period."""
        assert isinstance(self.network, RepeatNetwork)
        cached_periods, factors = self._sales_factor_cache
        if cached_periods != periods.tolist():
            products = torch.arange(len(self.vocabulary.counts), device=periods.device)
            factors = self.network.compute_sales_factors(
                self.sales_trends, periods[:, None], products
            )
            self._sales_factor_cache = periods.tolist(), factors
        return factors

    @staticmethod
    def convert_frame(frame: "pd.DataFrame", timezone: str | None) -> pa.Table:
        """Convert an MLflow input frame to the `inputs` of `predict_table`."""
        # Imported here, because only the MLflow model needs pandas.
        from .input_frames import convert_history_frame

        return convert_history_frame(frame, timezone)

    @staticmethod
    def create_warmup_input() -> dict[str, list[Any]]:
        """Return the columns of an input frame with one empty history."""
        return {"baskets": [[]]}

    def to_files(self) -> dict[str, bytes]:
        """Return the contents of the model's files by name, without rules or a fallback model."""
        # "weights", "market", "design" and "last_day" are stored keys.
        modules: dict[str, nn.Module] = {"weights": self.network, "market": self.sales_trends}
        architecture = asdict(self.network.architecture)
        files = serialize_model(
            self.vocabulary, modules, design=architecture, last_day=self.last_day
        )
        reranker_files = self.reranker.to_files() if self.reranker else {}
        return files | reranker_files | self.serialize_recent_sales()

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "NextBasketModel":
        """Load the output of `to_files`, and any rules and fallback model among `files`."""
        vocabulary, state_dicts, metadata = deserialize_model(files)
        architecture, weights = NextBasketArchitecture(**metadata["design"]), state_dicts["weights"]
        network: BasketFormer | RepeatNetwork
        if architecture.habits:
            period_count = len(weights["calendar"])
            network = RepeatNetwork(
                architecture, weights["features"], weights["groups"], period_count
            )
        else:
            network = BasketFormer(architecture, weights["features"])
        network.load_state_dict(weights)
        model = cls(vocabulary, network, SalesTrends(**state_dicts["market"]), metadata["last_day"])
        model.set_rules(Rules.from_files(files))
        model.load_recent_sales(files)
        model.reranker = StackedReranker.from_files(files)
        model.fallback_model = load_fallback_rule(files)
        return model
