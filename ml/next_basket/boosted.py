"""Fits LightGBM on rolling snapshots. The baseline `boosted` and the model share the trees.

Shapes: R training rows, each a pair of a query and a candidate product.
"""

from typing import NamedTuple

import lightgbm
import torch
from torch import Tensor

from basketry.ml.data.splits import VALIDATION, compute_inclusion_probabilities
from basketry.ml.models.boosted_trees import (
    NEW_CANDIDATE_COUNT,
    REPEAT_CANDIDATE_COUNT,
    BoostedTrees,
)
from basketry.ml.models.snapshot_features import PRIOR_LOGIT
from basketry.ml.next_basket.snapshots import RollingSnapshots, Snapshot

MAX_ROWS_PER_SNAPSHOT = 45_000
MAX_TREE_COUNT, DEFAULT_TREE_COUNT, EARLY_STOPPING_ROUNDS = 80, 40, 15
MIN_POSITIVE_ROWS = 50
"""With fewer, no tree is fitted on the training rows, and no search uses the validation rows."""
PARAMETERS = {
    "objective": "cross_entropy",
    "learning_rate": 0.13,
    "num_leaves": 24,
    "max_bin": 63,
    "min_data_in_leaf": 100,
    "min_sum_hessian_in_leaf": 1.0,
    "lambda_l2": 10.0,
    "max_delta_step": 2.0,
    "feature_fraction": 0.4,
    "bin_construct_sample_cnt": 30_000,
    "force_col_wise": True,
    "deterministic": True,
    "seed": 0,
    "verbosity": -1,
}


class _Rows(NamedTuple):
    features: Tensor  # (R, features)
    labels: Tensor  # (R,) 1 / basket size, or 0
    weights: Tensor  # (R,)


class TreeTrainer:
    """Fits the trees of each split once. Without `tree_count`, early stopping selects it."""

    def __init__(self, snapshots: RollingSnapshots, tree_count: int | None = None) -> None:
        self.snapshots, self._tree_count = snapshots, tree_count
        self._rows_by_snapshot: dict[int, list[_Rows]] = {}
        self._trees_by_split: dict[int, BoostedTrees] = {}

    @property
    def tree_count(self) -> int:
        """The number of boosting rounds. Reading it may run the search."""
        if self._tree_count is None:
            self.fit_trees(VALIDATION)
        return self._tree_count or DEFAULT_TREE_COUNT

    def fit_trees(self, split: int) -> BoostedTrees:
        """Return the trees and the statistics of the trips before `split`."""
        if split not in self._trees_by_split:
            statistics = self.snapshots.get_statistics(split)
            self._trees_by_split[split] = BoostedTrees(statistics, self._fit_model_text(split))
        return self._trees_by_split[split]

    def _fit_model_text(self, split: int) -> str:
        validation_set = None
        if self._tree_count is None and split == VALIDATION:
            self._tree_count = DEFAULT_TREE_COUNT
            validation_set = self._build_dataset([self.snapshots.get_holdout_snapshot(split)])
        tree_count = self.tree_count
        training_set = self._build_dataset(self.snapshots.list_snapshots(split))
        if training_set is None:
            return ""
        parameters = PARAMETERS | {"num_threads": torch.get_num_threads()}
        if validation_set is None:
            booster = lightgbm.train(parameters, training_set, tree_count)
        else:
            stopping = lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)
            booster = lightgbm.train(
                parameters, training_set, MAX_TREE_COUNT, [validation_set], callbacks=[stopping]
            )
            self._tree_count = booster.best_iteration
        # The trailing list of parameters has the thread count, which must not change the files.
        trees, separator, _ = booster.model_to_string().partition("end of trees\n")
        return trees + separator

    def _build_dataset(self, snapshots: list[Snapshot]) -> lightgbm.Dataset | None:
        """Return None if `snapshots` have too few positive rows."""
        for snapshot in snapshots:
            if id(snapshot) not in self._rows_by_snapshot:
                self._rows_by_snapshot[id(snapshot)] = self._sample_rows(snapshot)
        batches = [rows for snapshot in snapshots for rows in self._rows_by_snapshot[id(snapshot)]]
        if sum(int(rows.labels.count_nonzero()) for rows in batches) < MIN_POSITIVE_ROWS:
            return None
        features, labels, weights = (
            torch.cat(column).numpy() for column in zip(*batches, strict=True)
        )
        return lightgbm.Dataset(
            features, labels, weight=weights, init_score=features[:, PRIOR_LOGIT].copy()
        )

    def _sample_rows(self, snapshot: Snapshot) -> list[_Rows]:
        """Sample the candidates by importance, and weight them by the inverse probability."""
        generator, batches = torch.Generator().manual_seed(0), []
        for rows, batch in snapshot.iterate_batches(self.snapshots.recent_sales):
            logits = batch.prior_logits
            candidates = batch.select_candidates(
                logits, REPEAT_CANDIDATE_COUNT, NEW_CANDIDATE_COUNT
            )
            labels = snapshot.compute_labels(rows, candidates)
            weights = snapshot.weights[rows][candidates.history_index]
            # An estimate of each row's gradient, with a floor for the unlikely products.
            importances = weights * (2 * labels + logits[candidates].exp() + 0.003)
            row_budget = MAX_ROWS_PER_SNAPSHOT * len(rows) / len(snapshot.queries)
            probabilities = compute_inclusion_probabilities(importances, row_budget)
            is_kept = torch.rand(len(labels), generator=generator) < probabilities
            features = batch.build_features(candidates.select_rows(is_kept))
            batches.append(_Rows(features, labels[is_kept], (weights / probabilities)[is_kept]))
        return batches
