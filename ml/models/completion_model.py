"""The trained basket-completion model, and the ranking logic that it shares with its baselines.

Shapes: B baskets, N products in them, k recommendations, V products plus one.
"""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from typing import Self

import pyarrow as pa
import torch
from torch import Tensor, nn

from .attribution import (
    compute_cooccurrence_attributions,
    compute_network_attributions,
    select_top_contributors,
)
from .basket_inputs import BasketInputMixin
from .baskets import Baskets
from .completion_candidates import (
    FEATURE_COUNT,
    RARITY_EXPONENT,
    CandidateSet,
    CandidateSources,
    generate_candidates,
)
from .cooccurrence import SHRINKAGE, CooccurrenceCounts
from .ease import EaseWeights
from .interfaces import Files
from .layers import Architecture, ProductEmbeddings
from .mlp_reranker import MlpReranker
from .pair_weight_model import PairWeightModel
from .precision import apply_linear
from .recent_sales import RecentSalesMixin
from .rules import ProductFilterMixin, Rules, get_store_ids
from .serialization import SAFETENSORS_SUFFIX, deserialize_model, serialize_model
from .transformer import BasketTransformer
from .vocabulary import Vocabulary

MAX_SCORES_PER_BATCH = 2**23
MAX_BATCHED_BASKET_SIZE = 700
"""A larger basket is scored alone, because the reranker pads a batch to its largest basket."""
MAX_UNKNOWN_SHARE = 0.5

# The stored names of the modules. Each is the stem of a safetensors file.
NETWORK_KEY = "weights"
COOCCURRENCE_KEY = "evidence"
EASE_KEY = "ease"
RERANKER_KEY = "blend"
FALLBACK_KEY = "stand_in"
FALLBACK_FILE = FALLBACK_KEY + SAFETENSORS_SUFFIX


class CompletionRanker(ProductFilterMixin, RecentSalesMixin):
    """Base class of models that score every product as the one missing from a basket.

    A subclass sets `vocabulary` and implements `compute_logits`.
    """

    def compute_logits(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) logits for `baskets`, in a tensor that the caller may modify."""
        raise NotImplementedError

    def split_into_batches(self, baskets: Baskets) -> tuple[Tensor, ...]:
        """Returns the row indices of each inference batch. A batch has baskets of similar size."""
        batch_size = min(max(64, MAX_SCORES_PER_BATCH // len(self.vocabulary.counts)), 256)
        sizes, order = baskets.sizes.sort(stable=True)
        batched_count = int((sizes <= MAX_BATCHED_BASKET_SIZE).sum())
        batches = (*order[:batched_count].split(batch_size), *order[batched_count:].split(1))
        return tuple(rows for rows in batches if len(rows))

    def mask_excluded_products(self, scores: Tensor, baskets: Baskets, fill_value: float) -> Tensor:
        """Sets `scores` (B, V) of unknown and in-basket products to `fill_value`, in place."""
        scores.index_fill_(1, self.vocabulary.unknown_indices.to(scores.device), fill_value)
        scores[baskets.basket_index, baskets.products] = fill_value
        return scores

    def iterate_logits(
        self, baskets: Baskets, discovery: float = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each batch's row indices and (rows, V) logits, with -inf for excluded products.

        `discovery`, in [0, 1], raises the logits of rare products.
        """
        for rows in self.split_into_batches(baskets):
            batch = baskets.select_rows(rows)
            with torch.no_grad():
                logits = self.compute_logits(batch)
            if discovery:
                logits += self._compute_discovery_log_weights(discovery).to(logits.device)
            yield rows, self.mask_excluded_products(logits, batch, -torch.inf)

    def _compute_discovery_log_weights(self, discovery: float) -> Tensor:
        """Returns (V,) the log utility of a hit on each product.

        At 0 every hit has utility 1. At 1 utility is inverse to sales, so all products count
        equally. In between, rare products move up while best sellers keep their order.
        """
        sales = self.vocabulary.counts + SHRINKAGE
        mean_sales = sales[self.vocabulary.counts > 0].float().mean()
        return (1 - discovery + discovery * mean_sales / sales).log()

    def compute_unnormalized_probabilities(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) scores proportional to the probabilities, with 0 for excluded products."""
        logits = self.mask_excluded_products(self.compute_logits(baskets), baskets, -torch.inf)
        return logits.softmax(1).nan_to_num_()

    def estimate_known_shares(self, baskets: Baskets) -> Tensor:
        """Returns (B,) the sum of each basket's scores over the vocabulary. This default is 1."""
        return torch.ones(len(baskets))

    @torch.no_grad()
    def predict_table(self, inputs: pa.Table, k: int = 10, discovery: float = 0) -> pa.Table:
        """Recommends up to `k` products for each row of `products`, `history` and covariates.

        Returns the list columns `products` (best first), `scores` (probabilities) and `because_of`
        (the basket product that contributes most). `discovery`, in [0, 1], favours rare products.
        """
        if k < 1 or not 0 <= discovery <= 1:
            raise ValueError(
                f"k must be at least 1 and discovery from 0 to 1; got k={k} and "
                f"discovery={discovery}."
            )
        baskets = self.vocabulary.encode_baskets(inputs)
        k = min(k, len(self.vocabulary.ids))
        top_indices = torch.zeros(len(inputs), k, dtype=torch.long)
        top_scores = torch.zeros(len(inputs), k)
        contributors = torch.zeros_like(top_indices)
        for rows in self.split_into_batches(baskets):
            batch = baskets.select_rows(rows)
            scores = self.compute_unnormalized_probabilities(batch)
            if discovery:
                scores *= self._compute_discovery_log_weights(discovery).exp().to(scores.device)
            known_shares = self.estimate_known_shares(batch).to(scores.device)
            totals = (scores.sum(1) / known_shares)[:, None]
            scores[batch.basket_index, batch.products] = -torch.inf
            selected = self.product_filter.select_top_k(scores, k, get_store_ids(inputs, rows))
            top_indices[rows] = selected
            top_scores[rows] = (scores.gather(1, selected.to(scores.device)) / totals).cpu()
            attributions = self.compute_attributions(batch, selected)
            contributors[rows] = select_top_contributors(batch, attributions)
        return self.vocabulary.decode_rankings(top_indices, top_scores, because_of=contributors)

    def compute_attributions(self, baskets: Baskets, top_indices: Tensor) -> Tensor:
        """Returns (N, k) each product's contribution to the scores of `top_indices` (B, k).

        This default returns NaN, which means that the model has no attributions.
        """
        return torch.full((len(baskets.products), top_indices.shape[1]), torch.nan)


class CompletionModel(CompletionRanker, BasketInputMixin):
    """The basket transformer with pair counts, EASE and a reranker. Implements `Predictor`.

    Without `cooccurrence`, the network alone predicts. A `fallback_model` replaces them all.
    """

    fallback_model: PairWeightModel | None = None

    def __init__(
        self,
        vocabulary: Vocabulary,
        network: BasketTransformer,
        cooccurrence: CooccurrenceCounts | None = None,
        reranker: MlpReranker | None = None,
        ease: EaseWeights | None = None,
    ) -> None:
        self.vocabulary = vocabulary
        self.network = network.eval()
        self.cooccurrence, self.ease = cooccurrence, ease
        self.reranker = reranker or MlpReranker(FEATURE_COUNT)

    @cached_property
    def product_embeddings(self) -> ProductEmbeddings:
        """The embeddings of all V indices, on the network's device."""
        return self.network.embed_catalogue()

    @cached_property
    def _unit_embeddings(self) -> Tensor:
        return torch.nn.functional.normalize(self.product_embeddings.inputs).cpu()

    @cached_property
    def _rarity_weights(self) -> Tensor:
        return (self.vocabulary.counts + SHRINKAGE) ** -RARITY_EXPONENT

    def compute_unnormalized_probabilities(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) scores proportional to the probabilities, with 0 for excluded products."""
        if self.cooccurrence is None or self.fallback_model is not None:
            return super().compute_unnormalized_probabilities(baskets)
        candidates = self.generate_candidates(baskets)
        scores = candidates.mixture.gather(1, candidates.products)
        reranked = scores * self.reranker(candidates.features).exp()
        return candidates.mixture.scatter_(1, candidates.products, reranked)

    def compute_logits(self, baskets: Baskets) -> Tensor:
        """Returns (B, V) logits for `baskets`, in a tensor that the caller may modify."""
        if self.fallback_model is not None:
            counts = self.vocabulary.counts
            return self.fallback_model.compute_logits(baskets, counts, self.recent_sales)
        if self.cooccurrence is None:
            return self._compute_network_logits(baskets)
        candidates = self.generate_candidates(baskets)
        logits = candidates.mixture.log_()
        return logits.scatter_add_(1, candidates.products, self.reranker(candidates.features))

    def compute_attributions(self, baskets: Baskets, top_indices: Tensor) -> Tensor:
        """Returns (N, k) each product's contribution to the scores of `top_indices` (B, k)."""
        if self.fallback_model is not None:
            return self.fallback_model.compute_attributions(baskets, top_indices)
        attributions = compute_network_attributions(
            self.network, self.product_embeddings, baskets, top_indices
        )
        if self.cooccurrence is None:
            return attributions
        return attributions + compute_cooccurrence_attributions(
            self.cooccurrence, self.vocabulary.counts, baskets, top_indices
        )

    def generate_candidates(self, baskets: Baskets, sales_lags: Tensor | int = 0) -> CandidateSet:
        """Returns the reranker's candidates for `baskets`. Requires `cooccurrence`.

        Training withholds the last `sales_lags` (B,) days of recent sales.
        """
        assert self.cooccurrence is not None
        logits = self.mask_excluded_products(self._compute_network_logits(baskets), baskets, -1e9)
        probabilities = self.mask_excluded_products(logits.softmax(1).clamp_(min=1e-30), baskets, 0)
        sources = CandidateSources(
            self.vocabulary,
            self.cooccurrence,
            self.ease,
            self.recent_sales,
            self._unit_embeddings,
            self._rarity_weights,
        )
        return generate_candidates(probabilities.cpu(), baskets, sources, sales_lags)

    def estimate_known_shares(self, baskets: Baskets) -> Tensor:
        """Returns (B,) the probability that the missing product is in the vocabulary."""
        if self.fallback_model is not None:
            return super().estimate_known_shares(baskets)
        shares = self.reranker.unknown_share.expand(len(baskets))
        if self.recent_sales:
            shares = self.recent_sales.estimate_unknown_shares(baskets.get_sales_days(), shares)
        return 1 - shares.clamp(max=MAX_UNKNOWN_SHARE)

    def _compute_network_logits(self, baskets: Baskets) -> Tensor:
        input_embeddings, output_embeddings, bias = self.product_embeddings
        baskets = baskets.to(input_embeddings.device)
        unique_products, inverse = baskets.products.unique(return_inverse=True)
        vectors = input_embeddings.index_select(0, unique_products)
        outputs = self.network.encode_baskets(baskets, vectors, inverse)
        return apply_linear(outputs, output_embeddings, bias)

    def to_files(self) -> dict[str, bytes]:
        """Returns the serialized model, by file name, without its rules and fallback model."""
        modules: dict[str, nn.Module] = {NETWORK_KEY: self.network}
        if self.cooccurrence is not None:
            modules |= {COOCCURRENCE_KEY: self.cooccurrence, RERANKER_KEY: self.reranker}
        if self.ease is not None:
            modules[EASE_KEY] = self.ease
        architecture = asdict(self.network.architecture)
        files = serialize_model(self.vocabulary, modules, architecture=architecture)
        return files | self.serialize_recent_sales()

    @classmethod
    def from_files(cls, files: Files) -> Self:
        """Loads the output of `to_files`, and any rules and fallback model in `files`."""
        vocabulary, state_dicts, metadata = deserialize_model(files)
        architecture, weights = Architecture(**metadata["architecture"]), state_dicts[NETWORK_KEY]
        network = BasketTransformer(
            architecture, weights["features"], vocabulary.covariate_token_count
        )
        network.load_state_dict(weights)
        model = cls(vocabulary, network)
        model.set_rules(Rules.from_files(files))
        model.load_recent_sales(files)
        if FALLBACK_KEY in state_dicts:
            model.fallback_model = PairWeightModel(**state_dicts[FALLBACK_KEY])
        if EASE_KEY in state_dicts:
            model.ease = EaseWeights(**state_dicts[EASE_KEY])
        if COOCCURRENCE_KEY in state_dicts:
            model.cooccurrence = CooccurrenceCounts(**state_dicts[COOCCURRENCE_KEY])
            model.reranker = MlpReranker.from_state_dict(state_dicts[RERANKER_KEY])
        return model
