"""The candidates of basket completion, and the features from which the reranker scores them.

A fixed mixture of the network, co-occurrence counts, EASE and the customer's history, times
each product's recent sales lift, scores the whole catalogue and selects the candidates.

Shapes: B baskets, V products plus one, M candidates per basket, D dimensions.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from .basket_features import compute_log1p, compute_sales_range, compute_similarity_features
from .baskets import Baskets
from .cooccurrence import SHRINKAGE, CooccurrenceCounts
from .ease import FEATURE_COUNT as EASE_FEATURE_COUNT
from .ease import EaseWeights, convert_to_shares
from .history_features import compute_history_overlap
from .ranking import select_top_k
from .recent_sales import RecentSales
from .sales_signal import FEATURE_COUNT as SALES_FEATURE_COUNT
from .sales_signal import SalesSignal
from .sparse_pairs import find_list_positions
from .vocabulary import Vocabulary

CANDIDATE_COUNT = 128
RARITY_EXPONENT = 0.35
"""Candidate selection divides scores by sales to this power, so that the candidates include the
rare products that `discovery` promotes."""
COOCCURRENCE_WEIGHT, HISTORY_WEIGHT, EASE_WEIGHT = 0.5, 0.3, 0.5
"""Mixture weights. The network's weight is 1."""
CONTEXT_COVARIATES = ("store_id", "week")
"""The covariates for which sales per level are reranker features."""
FEATURE_COUNT = 37 + SALES_FEATURE_COUNT + EASE_FEATURE_COUNT
MAX_SCORES_PER_CHUNK = 2**18
"""A chunk of this many scores stays in a core's cache between operations."""


@dataclass(frozen=True)
class CandidateSet:
    """The mixture scores of the catalogue, and the candidates to rerank."""

    mixture: Tensor  # (B, V) unnormalized probabilities, 0 for excluded products
    products: Tensor  # (B, M)
    features: Tensor  # (B, M, FEATURE_COUNT)


@dataclass(frozen=True)
class CandidateSources:
    """The parts of a model from which candidates and their features are computed."""

    vocabulary: Vocabulary
    cooccurrence: CooccurrenceCounts
    ease: EaseWeights | None
    recent_sales: RecentSales | None
    unit_embeddings: Tensor  # (V, D) normalized product embeddings
    rarity_weights: Tensor  # (V,) factors on the mixture, for candidate selection only


def generate_candidates(
    probabilities: Tensor, baskets: Baskets, sources: CandidateSources, sales_lags: Tensor | int
) -> CandidateSet:
    """Returns the candidates for `baskets`, with their features.

    `probabilities` (B, V) is the network's output, and becomes the mixture in place. The last
    `sales_lags` (B,) days of recent sales are withheld.
    """
    vocabulary, cooccurrence, ease = sources.vocabulary, sources.cooccurrence, sources.ease
    counts, history = vocabulary.counts.float(), baskets.get_recent_history()
    vocabulary_size = len(counts)
    positions, neighbours, pair_counts = cooccurrence.find_neighbours(baskets)
    shrunk_counts = counts[baskets.products] + SHRINKAGE
    scales = COOCCURRENCE_WEIGHT / shrunk_counts / baskets.sizes[baskets.basket_index]

    pair_terms = pair_counts[:, 1] * scales.index_select(0, positions)
    history_terms = HISTORY_WEIGHT / (history.sizes + SHRINKAGE)[history.basket_index]
    flat_mixture = probabilities.view(-1)
    pair_indices = (baskets.basket_index * vocabulary_size).index_select(0, positions) + neighbours
    history_indices = history.basket_index * vocabulary_size + history.products
    for indices, terms in ((pair_indices, pair_terms), (history_indices, history_terms)):
        # Multiplying by the sign keeps excluded products at 0.
        flat_mixture.scatter_add_(0, indices, terms * flat_mixture.index_select(0, indices).sign_())
    if ease:
        ease_scores = ease.compute_scores(baskets)
        ease_shares = convert_to_shares(ease_scores)
        probabilities.index_add_(1, ease.products, ease_shares, alpha=EASE_WEIGHT)
    sales_signal = sources.recent_sales and SalesSignal(
        sources.recent_sales, baskets.get_sales_days(), sales_lags
    )
    if sales_signal:
        sales_signal.multiply_by_lifts(probabilities)
    candidate_count = min(CANDIDATE_COUNT, vocabulary_size)
    products = torch.cat(
        [
            select_top_k(chunk * sources.rarity_weights, candidate_count, is_sorted=False)[1]
            for chunk in probabilities.split(max(1, MAX_SCORES_PER_CHUNK // vocabulary_size))
        ]
    )
    scores = probabilities.gather(1, products)
    sales_features = scores.new_zeros(*scores.shape, SALES_FEATURE_COUNT)
    if sales_signal:
        sales_features = sales_signal.compute_features(products)
        scores = scores / sales_signal.get_lift_factors(products)
    ease_terms, ease_features = 0 * scores, scores.new_zeros(*scores.shape, EASE_FEATURE_COUNT)
    if ease:
        ease_terms = EASE_WEIGHT * ease.gather_candidate_values(ease_shares, products)
        ease_features = ease.compute_features(ease_scores, ease_shares, products)

    def match_candidates(flat_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Returns which `flat_indices` into (B, V) are candidates, and their indices in (B, M)."""
        matches, list_positions = find_list_positions(products, vocabulary_size, flat_indices)
        basket_index = flat_indices.index_select(0, matches) // vocabulary_size
        return matches, basket_index * candidate_count + list_positions

    def reduce_by_candidate(indices: Tensor, values: list[Tensor], reduction: str) -> Tensor:
        """Returns (B, M, len(values)) reductions of `values` by flat `indices` into (B, M)."""
        reduced = scores.new_zeros(len(values), scores.numel())
        reduced.scatter_reduce_(1, indices.expand(len(values), -1), torch.stack(values), reduction)
        return reduced.T.reshape(*scores.shape, len(values))

    matches, candidate_indices = match_candidates(pair_indices)
    positions, neighbours, pair_counts, pair_terms = (
        tensor.index_select(0, matches)
        for tensor in (positions, neighbours, pair_counts, pair_terms)
    )
    support, weighted_support = pair_counts.unbind(1)
    antecedent_counts = shrunk_counts.index_select(0, positions)
    consequent_counts = counts.index_select(0, neighbours) + SHRINKAGE
    associations = [
        weighted_support / antecedent_counts,
        support / antecedent_counts,  # confidence
        support / consequent_counts,  # reverse confidence
        support / (antecedent_counts * consequent_counts).sqrt(),  # cosine
    ]
    pair_sums = reduce_by_candidate(
        candidate_indices, [pair_terms, torch.ones_like(support), *associations], "sum"
    )
    pair_maxima = reduce_by_candidate(candidate_indices, [support, *associations], "amax")

    matches, candidate_indices = match_candidates(history_indices)
    # The age of a purchase is its distance, in products, from the end of the history.
    ages = (history.starts + history.sizes)[history.basket_index[matches]] - matches
    decayed_counts = [(-ages / decay_length).exp() for decay_length in (30, 200, torch.inf)]
    history_sums = reduce_by_candidate(
        candidate_indices, [history_terms[matches], *decayed_counts], "sum"
    )

    repeat_shares, strengths = compute_history_overlap(baskets, history)
    strength_sums = reduce_by_candidate(
        candidate_indices, [strength[matches] for strength in strengths], "sum"
    )

    sales = counts.take(products)
    network_terms = scores - pair_sums[..., 0] - history_sums[..., 0] - ease_terms
    score_features = scores, network_terms, scores.amax(1, keepdim=True).expand_as(scores)
    count_features = sales, pair_sums[..., 1], pair_maxima[..., 0], 4 * history_sums[..., 1:]
    association_features = pair_sums[..., 2:], pair_maxima[..., 1:]
    # Stored rerankers depend on the order of these columns.
    columns = [
        *(feature.clamp(min=1e-9).log() for feature in score_features),
        *(compute_log1p(feature) for feature in count_features),
        *((feature + 1e-3).log() for feature in association_features),
        F.embedding(products, cooccurrence.trends),
        *compute_similarity_features(
            baskets, history, products, cooccurrence, sources.unit_embeddings
        ),
    ]
    covariate_names = [covariate.name for covariate in vocabulary.covariates]
    for name in CONTEXT_COVARIATES:
        if name in covariate_names:
            tokens = baskets.context[:, covariate_names.index(name)]
            sales_shares = sales / counts.sum()
            columns.append(cooccurrence.compute_context_features(tokens, products, sales_shares))
        else:
            columns.append(scores.new_zeros(*scores.shape, 2))
    basket_features = torch.stack([repeat_shares, *compute_sales_range(baskets, counts)], 1)
    columns += [
        compute_log1p(4 * strength_sums),
        basket_features[:, None].expand(-1, candidate_count, -1),
        sales_features,
        ease_features,
    ]
    features = torch.cat([column.reshape(*scores.shape, -1) for column in columns], -1)
    return CandidateSet(probabilities, products, features)
