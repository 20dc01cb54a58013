"""The models and baselines that a backtest compares. This module does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, NamedTuple, Protocol

if TYPE_CHECKING:
    import pyarrow as pa

    from basketry.ml.models.rules import Rules

MODEL_METHOD: Final = "basketry"
"""The model's name in a backtest."""
ABLATED_METHOD: Final = "no-transformer"
"""The name in a backtest of the model without its network."""


class Ranker(Protocol):
    """A recommender or a baseline, as the backtest scores it night by night."""

    def set_rules(self, rules: Rules) -> None:
        """Replaces the business rules."""
        ...

    def refresh_recent_sales(self, daily_sales: pa.Table) -> None:
        """Replaces the daily sales, if it uses any. It reads only the days before each query."""
        ...

    def predict_table(self, inputs: pa.Table, k: int = 10) -> pa.Table:
        """Returns the list columns `products` and `scores` for each row of `inputs`."""
        ...


class FittedMethod(NamedTuple):
    """A model or a baseline that has been fitted on all splits of a dataset."""

    name: str
    """`MODEL_METHOD`, `ABLATED_METHOD` or the name of a baseline."""
    setting: str
    """The hyperparameters that were selected on the validation split."""
    ranker: Ranker
    uses_history: bool = False
    """Whether a completion method can also read the input column `history`."""
