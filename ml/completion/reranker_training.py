"""Trains the reranker on held-out baskets, which neither the network nor the counts include.

Shapes: Q queries, M sampled candidates per query, F features.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from basketry.ml.evaluation.queries import CompletionQueries
from basketry.ml.evaluation.ranking_metrics import compute_group_means
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.completion_candidates import FEATURE_COUNT, CandidateSet
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.models.mlp_reranker import MlpReranker

RERANKER_QUERY_COUNT = 15_000
"""From each held-out split."""
EPOCH_COUNT = 4
BATCH_SIZE = 128
LEARNING_RATE = 3e-3
MIN_BASKET_COUNT = 25
ANONYMOUS_SHARE = 0.55
STALE_SALES_SHARE, MAX_SALES_LAG_DAYS = 0.3, 14
"""This share of the queries gets outdated sales, as a model does that is loaded only once."""
TOP_CANDIDATE_COUNT, SAMPLING_STRIDE = 24, 4
"""Training uses the best candidates, and a weighted sample of one in every few of the others."""
EXCLUDED_LOGIT = -1e4


class RerankerExamples(NamedTuple):
    """The queries whose target the model knows."""

    features: Tensor  # (Q, M, F) in half precision
    logits: Tensor  # (Q, M + 1) the last class is the rest of the catalogue
    labels: Tensor  # (Q,)
    weights: Tensor  # (Q,)
    is_validation: Tensor  # (Q,) true for the fifth of the baskets that select the best epoch


def measure_unknown_share(model: CompletionModel, queries: CompletionQueries) -> float:
    """Returns the mean over baskets of the share of targets that `model` does not know."""
    _, targets = queries.encode_for_vocabulary(model.vocabulary)
    return float(compute_group_means(queries.basket_index, targets == 0).mean().nan_to_num())


@torch.no_grad()
def build_examples(
    model: CompletionModel,
    queries: CompletionQueries,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> RerankerExamples | None:
    """Returns the examples of one held-out split, or None if it has too few baskets.

    `queries` have the customers' histories, if the data has any.
    """
    rng = torch.Generator().manual_seed(0)
    baskets, targets = queries.encode_for_vocabulary(model.vocabulary)
    known_rows = targets.nonzero().squeeze(1)
    if len(queries.basket_index[known_rows].unique()) < MIN_BASKET_COUNT:
        return None
    if baskets.history is not None and 2 * len(known_rows) <= RERANKER_QUERY_COUNT:
        known_rows = known_rows.repeat(2)  # Most queries then occur with and without a history.
    baskets, sales_lags = _drop_inputs(baskets.select_rows(known_rows), rng)
    targets, basket_index = targets[known_rows], queries.basket_index[known_rows]

    buffers: list[Tensor] = []
    batches = model.split_into_batches(baskets)
    for batch_index, rows in enumerate(batches):
        candidates = model.generate_candidates(baskets.select_rows(rows), sales_lags[rows])
        parts = _sample_candidates(candidates, targets[rows], rng)
        # Preallocated: small long-lived tensors would fragment the freed score blocks.
        buffers = buffers or [part.new_empty(len(baskets), *part.shape[1:]) for part in parts]
        for buffer, part in zip(buffers, parts, strict=True):
            buffer[rows] = part
        report_progress(batch_index / len(batches))
    features, logits, labels = buffers
    # Baskets have equal weight in the metrics, and so in the calibration.
    weights = 1 / torch.bincount(basket_index)[basket_index]
    return RerankerExamples(
        features, logits, labels, weights / weights.mean(), basket_index % 5 == 0
    )


def _drop_inputs(baskets: Baskets, rng: torch.Generator) -> tuple[Baskets, Tensor]:
    """Removes the history from a share of `baskets`, and draws (Q,) lags of their sales."""
    history = baskets.history
    history_draws, sales_draws = torch.rand(2, len(baskets), generator=rng)
    # A random lag, unlike one fixed day, does not tell the reranker the date of a query.
    lags = torch.randint(1, MAX_SALES_LAG_DAYS + 1, (len(baskets),), generator=rng)
    if history is not None:
        history = replace(history, sizes=history.sizes * (history_draws >= ANONYMOUS_SHARE))
    sales_lags = lags * (sales_draws < STALE_SALES_SHARE)
    return replace(baskets, history=history), sales_lags


def _sample_candidates(
    candidates: CandidateSet, targets: Tensor, rng: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the features, logits and labels of a batch, with a last slot for each target."""
    scores = candidates.mixture.gather(1, candidates.products)
    remainder = candidates.mixture.scatter_(1, candidates.products, 0).sum(1, keepdim=True)
    is_target = candidates.products == targets[:, None]
    order = scores.argsort(descending=True)
    sample_size = max(0, order.shape[1] - TOP_CANDIDATE_COUNT) // SAMPLING_STRIDE
    offsets = torch.randint(SAMPLING_STRIDE, (len(order), sample_size), generator=rng)
    sampled_ranks = TOP_CANDIDATE_COUNT + SAMPLING_STRIDE * torch.arange(sample_size) + offsets
    target_columns = is_target.byte().argmax(1, keepdim=True)
    top_columns, sampled_columns = order[:, :TOP_CANDIDATE_COUNT], order.gather(1, sampled_ranks)
    columns = torch.cat([top_columns, sampled_columns, target_columns], 1)
    other_scores = scores * ~is_target
    weighted_scores = [
        other_scores.gather(1, top_columns),
        other_scores.gather(1, sampled_columns) * SAMPLING_STRIDE,
        (scores * is_target).sum(1, keepdim=True),
        remainder.clamp(min=1e-30),
    ]
    logits = torch.cat(weighted_scores, 1).log().clamp(min=EXCLUDED_LOGIT)
    features = candidates.features[torch.arange(len(order))[:, None], columns]
    return features.half(), logits, columns.shape[1] - is_target.any(1).long()


def train_reranker(example_sets: Sequence[RerankerExamples]) -> MlpReranker:
    """Returns a reranker that is trained on `example_sets`. Without any, it is untrained."""
    reranker = MlpReranker(FEATURE_COUNT)
    if not example_sets:
        return reranker
    features, logits, labels, weights, is_validation = map(
        torch.cat, zip(*example_sets, strict=True)
    )
    feature_sample = features[:: len(features) // 2000 + 1].flatten(0, 1).float()
    reranker.centre.copy_(feature_sample.mean(0))
    reranker.spread.copy_(feature_sample.std(0) + 0.05)
    training_rows = (~is_validation).nonzero().squeeze(1)
    validation_rows = is_validation.nonzero().squeeze(1)
    if not (len(training_rows) and len(validation_rows)):
        return reranker

    def compute_loss(rows: Tensor) -> Tensor:
        corrections = F.pad(reranker(features[rows].float()), (0, 1))
        losses = F.cross_entropy(logits[rows] + corrections, labels[rows], reduction="none")
        return losses @ weights[rows]

    @torch.no_grad()
    def compute_validation_loss() -> float:
        return sum(float(compute_loss(rows)) for rows in validation_rows.split(4 * BATCH_SIZE))

    steps_per_epoch = len(training_rows.split(BATCH_SIZE))
    optimizer = torch.optim.Adam(reranker.parameters(), LEARNING_RATE, fused=True)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCH_COUNT * steps_per_epoch)
    best_reranker, best_loss = copy.deepcopy(reranker), compute_validation_loss()
    for _ in range(EPOCH_COUNT):
        for rows in training_rows[torch.randperm(len(training_rows))].split(BATCH_SIZE):
            optimizer.zero_grad()
            compute_loss(rows).backward()
            optimizer.step()
            scheduler.step()
        if (validation_loss := compute_validation_loss()) < best_loss:
            best_reranker, best_loss = copy.deepcopy(reranker), validation_loss
    return best_reranker
