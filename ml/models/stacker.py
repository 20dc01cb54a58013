"""Combines a network's scores with those of boosted trees, and calibrates the result.

Shapes: B histories, C candidates, V products plus one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .boosted_trees import BoostedTrees
from .histories import Histories
from .interfaces import Files
from .recent_sales import RecentSales
from .snapshot_features import (
    IS_REPEAT,
    SALES_LIFTS,
    SUMMARY_FEATURE_COUNT,
    Candidates,
    SnapshotFeatures,
)

REPEAT_CANDIDATE_COUNT, NEW_CANDIDATE_COUNT, MIXTURE_NEW_CANDIDATE_COUNT = 24, 24, 12
NETWORK_WEIGHT = 0.25
"""In the mean from which the stacker starts. The trees have the remainder."""
SALES_LIFT_WEIGHTS = (0.35, 0.25, -0.2)
"""Adjust the network, which has no daily sales, by `SALES_LIFTS`. They are halved for a repeat."""
INPUT_COUNT, CALIBRATION_INPUT_COUNT = SUMMARY_FEATURE_COUNT + 5, 2
"""The calibration inputs come first. They are functions of the mean alone."""
LIKELY_LOGIT = -3.5
"""Above this, the calibration has a second slope."""
MIN_LOGIT = -16.0
TREES_NAME, STACKER_FILE = "trees", "stacker.safetensors"


class StackerInputs(NamedTuple):
    """The first-stage scores of one batch."""

    logits: Tensor  # (B, V) the mixture of the network and the counts
    candidates: Candidates
    features: (
        Tensor  # (C, INPUT_COUNT). Column 0 is the log of the mean of the network and the trees.
    )


def build_stacker_inputs(
    batch: SnapshotFeatures, trees: BoostedTrees, network_logits: Tensor | None
) -> StackerInputs:
    """Select and score the candidates. Modifies `network_logits` (B, V), log probabilities.

    Without `network_logits`, the counts select the candidates, and the trees replace the network.
    """
    logits = batch.prior_logits
    if network_logits is not None:
        # Approximates the log of the mean probability, at a fraction of its cost.
        logits = torch.maximum(network_logits.clamp_(min=MIN_LOGIT), logits).mul_(0.5)
        logits.add_(network_logits, alpha=0.25).add_(batch.prior_logits, alpha=0.25)
    # The prior selects its own new products, since the network would displace last night's.
    selections = (
        batch.select_candidates(logits, REPEAT_CANDIDATE_COUNT, MIXTURE_NEW_CANDIDATE_COUNT),
        batch.select_candidates(batch.prior_logits, 0, NEW_CANDIDATE_COUNT),
    )
    pairs = torch.cat([rows << 32 | products for rows, products in selections]).unique()
    candidates = Candidates(pairs >> 32, pairs & (2**32 - 1))
    features = batch.build_features(candidates)
    tree_scores = network_scores = trees.predict_logits(features)
    is_repeat = features[:, IS_REPEAT]
    if network_logits is not None:
        sales_terms = features[:, SALES_LIFTS] @ torch.tensor(SALES_LIFT_WEIGHTS)
        network_scores = network_logits[candidates] + sales_terms * (1 - is_repeat / 2)
    # A mean of probabilities keeps a product that only one of the two models predicts.
    means = torch.logaddexp(
        network_scores + math.log(NETWORK_WEIGHT), tree_scores + math.log(1 - NETWORK_WEIGHT)
    )
    differences = network_scores - tree_scores
    likely_terms = (means - LIKELY_LOGIT).clamp(min=0)
    columns = [means, likely_terms, differences, means * is_repeat, differences * is_repeat]
    inputs = torch.cat([torch.stack(columns, 1), features[:, :SUMMARY_FEATURE_COUNT]], 1)
    return StackerInputs(logits, candidates, inputs)


class Stacker(nn.Module):
    """Adds a linear residual, initially 0, to the mean's logit. Names are safetensors keys."""

    means: Tensor  # (INPUT_COUNT,)
    scales: Tensor  # (INPUT_COUNT,)
    tail_offsets: Tensor  # (2,) added to the logits of new and of purchased non-candidates

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(INPUT_COUNT))
        self.register_buffer("scales", torch.ones(INPUT_COUNT))
        self.register_buffer("tail_offsets", torch.zeros(2))
        self.weights = nn.Parameter(torch.zeros(INPUT_COUNT))
        self.bias = nn.Parameter(torch.zeros(()))

    def standardize_features(self, features: Tensor) -> Tensor:
        """Return (C, INPUT_COUNT) z-scores, clipped so that no outlier is extrapolated."""
        return ((features - self.means) / self.scales).clamp(-10, 10)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return (C,) the residuals for the output of `standardize_features`."""
        return inputs @ self.weights + self.bias

    @torch.no_grad()
    def compute_logits(self, inputs: StackerInputs, purchased: Candidates) -> Tensor:
        """Return (B, V) the log probability that a product drawn from the basket is each one."""
        logits, candidates, features = inputs
        new_offset, repeat_offset = self.tail_offsets.tolist()
        logits.add_(new_offset)[purchased] += repeat_offset - new_offset
        scores = features[:, 0] + self(self.standardize_features(features))
        return logits.index_put_(candidates, F.logsigmoid(scores))


@dataclass(frozen=True)
class StackedReranker:
    """The second stage of the next-basket model."""

    trees: BoostedTrees
    stacker: Stacker

    def compute_logits(
        self, histories: Histories, recent_sales: RecentSales | None, network_logits: Tensor | None
    ) -> Tensor:
        """Return (B, V) calibrated log probabilities. Modifies `network_logits` (B, V)."""
        batch = SnapshotFeatures(histories, self.trees.statistics, recent_sales)
        inputs = build_stacker_inputs(batch, self.trees, network_logits)
        return self.stacker.compute_logits(inputs, batch.purchased)

    def to_files(self) -> dict[str, bytes]:
        """Return the contents of its files by name."""
        weights = safetensors.torch.save(self.stacker.state_dict())
        return self.trees.to_files(TREES_NAME) | {STACKER_FILE: weights}

    @classmethod
    def from_files(cls, files: Files) -> "StackedReranker | None":
        """Load the output of `to_files`, or return None if `files` lacks it."""
        trees = BoostedTrees.from_files(files, TREES_NAME)
        if trees is None:
            return None
        stacker = Stacker()
        stacker.load_state_dict(safetensors.torch.load(files[STACKER_FILE]))
        return cls(trees, stacker)
