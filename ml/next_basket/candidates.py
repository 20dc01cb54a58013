"""The type in which a next-basket baseline lists its hyperparameter settings for tuning."""

from collections.abc import Callable
from typing import NamedTuple

from basketry.ml.models.next_basket_ranker import NextBasketRanker


class BaselineCandidate(NamedTuple):
    """One hyperparameter setting of a baseline."""

    setting: str
    """Its description. Version tags store it as a lookup key, so the text must not change."""
    build_model: Callable[[int], NextBasketRanker]
    """Takes a split, and builds the model from the trips before it."""
