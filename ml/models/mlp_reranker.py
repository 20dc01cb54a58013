"""A small MLP that corrects the logits of a few candidates from their features.

Shapes: B rows, M candidates per row, F features.
"""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn


class MlpReranker(nn.Module):
    """Predicts an additive correction to each candidate's logit. Buffer names are stored keys."""

    centre: Tensor  # (F,) the mean of each feature
    spread: Tensor  # (F,) its standard deviation
    unknown_share: Tensor  # () the share of held-out targets that the model did not know

    def __init__(self, feature_count: int, hidden_size: int = 48) -> None:
        super().__init__()
        output_layer = nn.Linear(hidden_size, 1)
        # An untrained reranker leaves the logits unchanged.
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        self.layers = nn.Sequential(
            nn.Linear(feature_count, hidden_size),
            nn.SiLU(),
            nn.Linear(hidden_size, hidden_size),
            nn.SiLU(),
            output_layer,
        )
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        self.register_buffer("unknown_share", torch.zeros(()))

    @classmethod
    def from_state_dict(cls, state_dict: Mapping[str, Tensor]) -> Self:
        """Returns the stored reranker. That of a format-1 model has no `unknown_share`."""
        hidden_size, feature_count = state_dict["layers.0.weight"].shape
        reranker = cls(feature_count, hidden_size)
        reranker.load_state_dict({"unknown_share": reranker.unknown_share, **state_dict})
        return reranker

    def forward(self, features: Tensor) -> Tensor:
        """Returns (B, M) logit corrections for `features` (B, M, F or more).

        It ignores the features that were added after it was trained, which come last.
        """
        standardized = (features[..., : len(self.centre)] - self.centre) / self.spread
        # Clamping limits extrapolation for rows outside the training distribution.
        corrections: Tensor = self.layers(standardized.clamp(-8, 8))
        return corrections.squeeze(-1)
