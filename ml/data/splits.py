"""Strategies that split customer histories, and build training prefixes and evaluation queries.

Shapes: B histories, T trips.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from basketry.ml.models.histories import Histories, PackedHistories

TRAIN, VALIDATION, TEST, SERVING = range(4)
"""A model for a split may read the trips of all earlier splits. SERVING has no trips of its own."""
HORIZON_DAYS = 14
"""A nightly prediction is trained on next trips that occur within this many days."""
EARLIER_TRIP_WEIGHT = 0.3
"""Under `LastBasketSplit`, the training weight of a trip that is not the customer's last."""


@dataclass(frozen=True)
class TrainingPrefixes:
    """History prefixes. The target of each is the trip that follows it."""

    prefixes: Histories
    weights: Tensor
    """(B,) sampling probability of each prefix per epoch, in [0, 1]."""
    target_days: Tensor
    """(B,) the target's day. The network receives it in training, to separate promotions and
    seasonality from customer preferences. -1 if the prefix is presented like a query, without it.
    """

    def select_rows(self, row_indices: Tensor) -> "TrainingPrefixes":
        """Return the prefixes at `row_indices`."""
        return TrainingPrefixes(
            self.prefixes.select_rows(row_indices),
            self.weights[row_indices],
            self.target_days[row_indices],
        )


def compute_inclusion_probabilities(importances: Tensor, sample_size: float) -> Tensor:
    """Return probabilities up to 1, proportional to `importances`, that sum to `sample_size`."""
    if len(importances) <= sample_size:
        return torch.ones_like(importances)
    scale = sample_size / importances.sum()
    for _ in range(8):  # Each pass redistributes the mass that the limit of 1 removes.
        scale = scale * sample_size / (importances * scale).clamp(max=1).sum()
    return (importances * scale).clamp(max=1)


def build_prefixes(histories: PackedHistories, row_indices: Tensor) -> Histories:
    """Return the history that precedes each of the trips at `row_indices`."""
    starts = histories.starts[histories.trip_history_index[row_indices]]
    return Histories(
        histories.trips, histories.days, starts, row_indices - starts, histories.days[row_indices]
    )


@dataclass(frozen=True)
class TemporalSplit:
    """Holds out all trips from a day on, as in nightly scoring. Fields are days since 1970."""

    validation_from: int
    test_from: int
    last_day: int

    def get_last_visible_day(self, split: int) -> int:
        """Return the last day whose trips a model for `split` may read."""
        last_days = {VALIDATION: self.validation_from - 1, TEST: self.test_from - 1}
        return last_days.get(split, self.last_day)

    def assign_splits(self, histories: PackedHistories, holdout_draws: Tensor) -> Tensor:
        """Return the (T,) split of each trip, by its day. `holdout_draws` is ignored."""
        return (histories.days >= self.validation_from).long() + (histories.days >= self.test_from)

    def build_queries(
        self, histories: PackedHistories, row_indices: Tensor, split: int
    ) -> Histories:
        """Return the prefixes of the trips at `row_indices`, as of the day before `split`."""
        as_of = torch.full_like(row_indices, self.get_last_visible_day(split))
        return replace(build_prefixes(histories, row_indices), as_of=as_of)

    def build_training_prefixes(
        self, histories: PackedHistories, is_visible: Tensor, first_day: int
    ) -> TrainingPrefixes:
        """Return a prefix for each trip in `is_visible` (T,), as of a random earlier night.

        Its weight is proportional to the number of nights, from `first_day` on and up to
        HORIZON_DAYS, on which its target was the customer's next trip.
        """
        row_indices = is_visible.nonzero().squeeze(1)
        gaps, days = histories.gap_days[row_indices], histories.days[row_indices]
        night_counts = gaps.where(gaps >= 0, HORIZON_DAYS // 4).minimum(days - first_day)
        night_counts = night_counts.clamp(0, HORIZON_DAYS)
        as_of = days - 1 - (torch.rand(len(row_indices)) * night_counts).long()
        prefixes = replace(build_prefixes(histories, row_indices), as_of=as_of)
        return TrainingPrefixes(prefixes, night_counts / HORIZON_DAYS, days)


@dataclass(frozen=True)
class LastBasketSplit:
    """Holds out the last trip of a share of the customers."""

    test_share: float
    validation_share: float
    last_day: int | None = None
    """Days since 1970, or None if the data has no dates."""

    def get_last_visible_day(self, split: int) -> int | None:
        """Return `last_day` for every split: this strategy holds out no period."""
        return self.last_day

    def assign_splits(self, histories: PackedHistories, holdout_draws: Tensor) -> Tensor:
        """Return the (T,) split of each trip. `holdout_draws` (B,) are uniform in [0, 1]."""
        is_test = holdout_draws < self.test_share
        is_held_out = holdout_draws < self.test_share + self.validation_share
        customer_splits = (is_test.long() + is_held_out) * (histories.lengths > 1)
        return customer_splits[histories.trip_history_index] * (histories.trip_ages == 0)

    def build_queries(
        self, histories: PackedHistories, row_indices: Tensor, split: int
    ) -> Histories:
        """Return the prefixes of the trips at `row_indices`, each as of its own last trip."""
        return build_prefixes(histories, row_indices).reset_as_of_to_last_trip()

    def build_training_prefixes(
        self, histories: PackedHistories, is_visible: Tensor, first_day: int
    ) -> TrainingPrefixes:
        """Return a prefix for each trip of the customers whose last trip is in `is_visible`."""
        last_trips = (histories.starts + histories.lengths - 1)[histories.trip_history_index]
        row_indices = is_visible[last_trips].nonzero().squeeze(1)
        is_query = (histories.trip_ages[row_indices] == 0) & (histories.gap_days[row_indices] >= 0)
        target_days = histories.days[row_indices] * (self.last_day is not None)
        return TrainingPrefixes(
            self.build_queries(histories, row_indices, TRAIN),
            torch.where(is_query, 1, EARLIER_TRIP_WEIGHT),
            target_days.masked_fill(is_query, -1),
        )


SplitStrategy = TemporalSplit | LastBasketSplit
