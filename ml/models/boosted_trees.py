"""Gradient-boosted trees that correct the prior of `SnapshotFeatures`, stored as LightGBM text.

Shapes: B histories, C candidates, V products plus one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from .histories import Histories
from .interfaces import Files
from .recent_sales import RecentSales
from .serialization import SAFETENSORS_SUFFIX
from .snapshot_features import PRIOR_LOGIT, PurchaseStatistics, SnapshotFeatures

if TYPE_CHECKING:
    import lightgbm

REPEAT_CANDIDATE_COUNT, NEW_CANDIDATE_COUNT = 80, 50
NON_CANDIDATE_PENALTY = 2.0
"""Subtracted from the prior of a product that the trees do not score."""


@dataclass(frozen=True)
class BoostedTrees:
    """The trees, and the statistics from which their features are computed."""

    statistics: PurchaseStatistics
    model_text: str
    """Empty if the data was too small to fit any tree. The prior then ranks the products."""

    @cached_property
    def _booster(self) -> "lightgbm.Booster":
        # Imported here, because a machine that trains only networks may lack it.
        import lightgbm

        return lightgbm.Booster(model_str=self.model_text)

    def predict_logits(self, features: Tensor) -> Tensor:
        """Return (C,) the logit of the probability that a product of the basket is this one."""
        if not (self.model_text and len(features)):
            return features[:, PRIOR_LOGIT].clone()
        residuals = self._booster.predict(
            features.numpy(), raw_score=True, num_threads=torch.get_num_threads()
        )
        return features[:, PRIOR_LOGIT] + torch.from_numpy(np.asarray(residuals)).float()

    def compute_logits(self, histories: Histories, recent_sales: RecentSales | None) -> Tensor:
        """Return (B, V) log probabilities, with the trees as the only model."""
        batch = SnapshotFeatures(histories, self.statistics, recent_sales)
        logits = batch.prior_logits
        candidates = batch.select_candidates(logits, REPEAT_CANDIDATE_COUNT, NEW_CANDIDATE_COUNT)
        tree_logits = self.predict_logits(batch.build_features(candidates))
        logits -= NON_CANDIDATE_PENALTY
        return logits.index_put_(candidates, F.logsigmoid(tree_logits))

    def to_files(self, name: str) -> dict[str, bytes]:
        """Return the contents of two files whose names start with `name`."""
        return {
            f"{name}.txt": self.model_text.encode(),
            name + SAFETENSORS_SUFFIX: safetensors.torch.save(self.statistics.state_dict()),
        }

    @classmethod
    def from_files(cls, files: Files, name: str) -> "BoostedTrees | None":
        """Load the output of `to_files(name)`, or return None if `files` lacks it."""
        if f"{name}.txt" not in files:
            return None
        buffers = safetensors.torch.load(files[name + SAFETENSORS_SUFFIX])
        return cls(PurchaseStatistics(**buffers), files[f"{name}.txt"].decode())
