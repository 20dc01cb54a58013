"""Fits the stacker on the holdout splits, where the network and the trees are out of sample.

Shapes: R rows, each a pair of a query and a candidate product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from basketry.ml.data.customer_histories import get_target_baskets
from basketry.ml.data.splits import TEST, VALIDATION, compute_inclusion_probabilities
from basketry.ml.models.boosted_trees import BoostedTrees
from basketry.ml.models.histories import Histories
from basketry.ml.models.next_basket_model import NextBasketModel
from basketry.ml.models.next_basket_ranker import NextBasketRanker
from basketry.ml.models.snapshot_features import Candidates
from basketry.ml.models.stacker import (
    CALIBRATION_INPUT_COUNT,
    StackedReranker,
    Stacker,
    build_stacker_inputs,
)
from basketry.ml.models.vocabulary import Vocabulary
from basketry.ml.next_basket.boosted import TreeTrainer
from basketry.ml.next_basket.trainer import NextBasketFit

MAX_ROWS, MAX_ITERATIONS = 80_000, 60
WEIGHT_PENALTY, CALIBRATION_PENALTY, BIAS_PENALTY = 3000.0, 30.0, 1.0
"""L2 penalties on the summed loss: with few queries, the stacker stays close to the mean.
The weights that change the ranking have the largest, because they overfit the holdout's weeks."""
TAIL_SMOOTHING = 3.0


class StackerRows(NamedTuple):
    """The training data of one batch of queries."""

    features: Tensor  # (R, INPUT_COUNT)
    labels: Tensor  # (R,) 1 / basket size, or 0
    weights: Tensor  # (R,)
    tail_totals: Tensor
    """(2, 2) the observed and the predicted mass of the new and the purchased non-candidates."""


@dataclass
class AblatedModel(NextBasketRanker):
    """The model without its network: the trees, calibrated by their own stacker."""

    vocabulary: Vocabulary
    reranker: StackedReranker
    last_day: int | None

    def compute_logits(self, histories: Histories) -> Tensor:
        """Return (histories, products + 1) log probabilities."""
        return self.reranker.compute_logits(histories, self.recent_sales, None)


class RerankerTrainer:
    """Fits the second stage for the network of `fit`, or for no network if that is None."""

    def __init__(self, tree_trainer: TreeTrainer, fit: NextBasketFit | None) -> None:
        self._tree_trainer, self._snapshots = tree_trainer, tree_trainer.snapshots
        self._networks = {VALIDATION: fit.validation_model, TEST: fit.model} if fit else {}
        self._rows_by_split: dict[int, list[StackerRows]] = {}

    def attach_reranker(self, model: NextBasketModel, split: int) -> None:
        """Give `model` the reranker and the recent sales of the trips before `split`."""
        model.reranker = self._fit_reranker(split)
        self._snapshots.attach_recent_sales(model, split)

    def build_ablated_model(self, split: int) -> AblatedModel:
        """Return the model without a network, fitted on the trips before `split`."""
        customers = self._snapshots.customers
        last_day = customers.split_strategy.get_last_visible_day(split)
        model = AblatedModel(customers.build_vocabulary(split), self._fit_reranker(split), last_day)
        self._snapshots.attach_recent_sales(model, split)
        return model

    def _fit_reranker(self, split: int) -> StackedReranker:
        holdouts = range(VALIDATION, split)
        for holdout in holdouts:
            if holdout not in self._rows_by_split:
                self._rows_by_split[holdout] = collect_stacker_rows(
                    self._tree_trainer, self._networks.get(holdout), holdout
                )
        batches = [batch for holdout in holdouts for batch in self._rows_by_split[holdout]]
        return StackedReranker(self._tree_trainer.fit_trees(split), fit_stacker(batches))


def collect_stacker_rows(
    tree_trainer: TreeTrainer, network_model: NextBasketModel | None, split: int
) -> list[StackerRows]:
    """Score the targets in `split` with the training split's trees, and with `network_model`.

    A target that is unknown before `split` counts towards its basket's size, and is never a hit.
    """
    snapshots = tree_trainer.snapshots
    snapshot = snapshots.get_holdout_snapshot(split)
    trees = BoostedTrees(snapshot.statistics, tree_trainer.fit_trees(VALIDATION).model_text)
    known_mask = snapshots.customers.build_vocabulary(split).known_mask
    batches = []
    for rows, batch in snapshot.iterate_batches(snapshots.recent_sales, known_mask):
        network_logits = None
        if network_model:
            network_logits = network_model.run_network(batch.histories)[0].cpu()
        logits, candidates, features = build_stacker_inputs(batch, trees, network_logits)
        weights = snapshot.weights[rows]

        probabilities = logits.exp_().mul_(known_mask).index_put_(candidates, torch.zeros(()))
        purchased, targets = batch.purchased, get_target_baskets(snapshot.queries.select_rows(rows))
        is_tail = probabilities[Candidates(targets.basket_index, targets.products)] > 0
        observed = ((weights / targets.sizes)[targets.basket_index] * is_tail).sum()
        purchased_weights = weights[purchased.history_index] * (probabilities[purchased] > 0)
        observed_repeats = purchased_weights @ snapshot.compute_labels(rows, purchased)
        predicted = weights.double() @ probabilities.sum(1, dtype=torch.double)
        predicted_repeats = purchased_weights @ probabilities[purchased]
        tail_totals = torch.tensor(
            [
                [observed - observed_repeats, observed_repeats],
                [predicted.float() - predicted_repeats, predicted_repeats],
            ]
        )
        labels = snapshot.compute_labels(rows, candidates)
        batches.append(
            StackerRows(features, labels, weights[candidates.history_index], tail_totals)
        )
    return batches


def fit_stacker(batches: Sequence[StackerRows]) -> Stacker:
    """Minimize the cross-entropy on `batches`. Without any row, the stacker returns the mean."""
    torch.manual_seed(0)
    stacker = Stacker()
    if sum(len(batch.labels) for batch in batches) < 2:
        return stacker
    observed, predicted = torch.stack([batch.tail_totals for batch in batches]).sum(0)
    stacker.tail_offsets.copy_(((observed + TAIL_SMOOTHING) / (predicted + TAIL_SMOOTHING)).log())
    features, labels, weights = (
        torch.cat(column) for column in zip(*(batch[:3] for batch in batches), strict=True)
    )
    stacker.means.copy_(features.mean(0))
    stacker.scales.copy_(features.std(0).clamp(min=0.1))
    importances = weights * (2 * labels + features[:, 0].sigmoid() + 0.001)
    probabilities = compute_inclusion_probabilities(importances, MAX_ROWS)
    is_kept = torch.rand(len(labels)) < probabilities
    mean_logits, inputs = features[is_kept, 0], stacker.standardize_features(features[is_kept])
    labels, weights = labels[is_kept], (weights / probabilities)[is_kept]
    penalties = torch.full_like(stacker.means, WEIGHT_PENALTY)
    penalties[:CALIBRATION_INPUT_COUNT] = CALIBRATION_PENALTY
    optimizer = torch.optim.LBFGS(
        stacker.parameters(), max_iter=MAX_ITERATIONS, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = mean_logits + stacker(inputs)
        loss = F.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")
        loss = loss + penalties @ stacker.weights.square()
        loss = (loss + BIAS_PENALTY * stacker.bias.square()) / (labels @ weights + 1)
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return stacker
