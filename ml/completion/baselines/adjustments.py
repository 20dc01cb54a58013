"""Fits the weights of popularity, recent sales and purchase history on validation queries.

They are too correlated for coordinate descent, so they maximize the likelihood of the target among
each query's top candidates.

Shapes: Q queries, M candidates per query, P candidates that are in the purchase history.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from basketry.ml.completion.baselines.pair_settings import PairSettings
from basketry.ml.completion.baselines.pair_weights import PairWeightRanker
from basketry.ml.evaluation.queries import CompletionQueries
from basketry.ml.models.pair_weight_model import (
    add_history_term,
    compute_history_features,
    compute_popularity,
)
from basketry.ml.models.ranking import select_top_k
from basketry.ml.models.recent_sales import LOG_LIFTS, compute_lift_decay

CANDIDATE_COUNT = 150
INITIAL_PRIOR = 1e-3
INITIAL_LIFT = (0.1, 0.2, 0.2)
INITIAL_HISTORY = (0.0, 0.2, 0.6, -0.3, 0.0, -0.2, 0.6)
REGULARIZATION = 2.0
"""The weight of the squared distance from the initial values, which few queries then keep."""
MAX_ITERATIONS = 40


class Candidates(NamedTuple):
    """The queries whose target is among their candidates."""

    pair_scores: Tensor  # (Q, M)
    popularity: Tensor  # (Q, M)
    log_lifts: Tensor  # (Q, M, 3), or (Q, M, 0) without sales
    is_excluded: Tensor  # (Q, M)
    targets: Tensor  # (Q,) positions among the candidates
    history_indices: Tensor  # (P,) into the flattened (Q, M)
    history_values: Tensor  # (P, 6)

    def compute_logits(self, prior: Tensor, lift_powers: Tensor) -> Tensor:
        """Returns (Q, M) the log scores without history."""
        return (self.pair_scores + prior * self.popularity).log() + self.log_lifts @ lift_powers


def fit_sales_adjustments(
    ranker: PairWeightRanker, queries: CompletionQueries, settings: PairSettings
) -> PairSettings:
    """Returns `settings`, which `ranker` was fitted with, with the best `prior` and `lift`."""
    candidates = _gather_candidates(ranker, queries)
    initial = torch.tensor([settings.prior, *settings.lift])
    # The penalty applies to a quarter of the log prior, since its scale varies between data sets.
    initial[0] = initial[0].log() / 4
    values = _maximize_likelihood(
        candidates,
        initial,
        lambda values: candidates.compute_logits((4 * values[0].clamp(-4, 1)).exp(), values[1:]),
    )
    prior = float((4 * values[0].clamp(-4, 1)).exp())
    return replace(settings, prior=float(f"{prior:.2g}"), lift=_round_values(values[1:]))


def fit_history_adjustments(
    ranker: PairWeightRanker, queries: CompletionQueries, settings: PairSettings
) -> PairSettings:
    """Returns `settings`, which `ranker` was fitted with, with the best `history`."""
    candidates = _gather_candidates(ranker, queries)
    logits = candidates.compute_logits(ranker.model.prior, ranker.model.lift_powers)
    indices = candidates.history_indices

    def compute_logits(powers: Tensor) -> Tensor:
        adjusted = add_history_term(logits.take(indices), candidates.history_values, powers)
        return logits.put(indices, adjusted)

    values = _maximize_likelihood(candidates, torch.tensor(settings.history), compute_logits)
    return replace(settings, history=_round_values(values))


def _gather_candidates(ranker: PairWeightRanker, queries: CompletionQueries) -> Candidates:
    """Returns the features of the products that `ranker` ranks highest for `queries`."""
    baskets, targets = queries.encode_for_vocabulary(ranker.vocabulary)
    popularity = compute_popularity(ranker.vocabulary.counts)
    batches, offset = [], 0
    for rows, logits in ranker.iterate_logits(baskets):
        top_logits, products = select_top_k(logits, min(CANDIDATE_COUNT, len(popularity)))
        hit_rows, positions = (
            ((products == targets[rows, None]) & top_logits.isfinite()).nonzero().T
        )
        if not len(hit_rows):
            continue
        batch, products = baskets.select_rows(rows[hit_rows]), products[hit_rows]
        log_lifts = torch.zeros(*products.shape, 0)
        if ranker.recent_sales is not None:
            days = batch.get_sales_days()
            decay = compute_lift_decay(ranker.recent_sales.get_snapshots(days)[2])
            features = ranker.recent_sales.get_features(days, products)
            log_lifts = features[..., LOG_LIFTS] * decay[:, None, None]
        history = compute_history_features(batch, popularity)
        is_match = products[history.rows] == history.products[:, None]
        history_rows, history_positions = is_match.nonzero().T
        history_indices = history.rows[history_rows] * products.shape[1] + history_positions
        batches.append(
            Candidates(
                ranker.model.compute_pair_scores(batch).gather(1, products),
                popularity[products],
                log_lifts,
                top_logits[hit_rows].isinf(),
                positions,
                history_indices + offset,
                history.values[history_rows],
            )
        )
        offset += products.numel()
    if not batches:
        raise NoCandidateHitError
    return Candidates(*map(torch.cat, zip(*batches, strict=True)))


class NoCandidateHitError(Exception):
    """No query has its target among its candidates, so there is no likelihood to maximize."""


def _maximize_likelihood(
    candidates: Candidates, initial: Tensor, compute_logits: Callable[[Tensor], Tensor]
) -> Tensor:
    """Returns the argument of `compute_logits`, which returns (Q, M), that fits the targets best.

    A temperature is fitted with it and discarded, since it changes no rank.
    """
    start = torch.cat([initial, torch.zeros(1)])
    values = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([values], max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = compute_logits(values[:-1]) * values[-1].clamp(-3, 3).exp()
        loss = torch.nn.functional.cross_entropy(
            logits.masked_fill(candidates.is_excluded, -1e9), candidates.targets, reduction="sum"
        )
        loss = (loss + REGULARIZATION * (values - start).square().sum()) / len(logits)
        loss.backward()
        return loss.detach()

    optimizer.step(compute_loss)
    return values.detach()[:-1] if values.isfinite().all() else initial


def _round_values(values: Tensor) -> tuple[float, ...]:
    """Rounds `values`, so that the text of a setting reproduces them exactly."""
    return tuple(round(value, 2) for value in values.tolist())
