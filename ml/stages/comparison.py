"""Compares two models on the same samples of the test period and of the validation period."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, Self

from torch import Tensor

from basketry.config.schema import Config
from basketry.ml.data.dataset import Dataset
from basketry.ml.data.validation_period import select_validation_period
from basketry.ml.evaluation.ranking_metrics import compute_margin_of_error
from basketry.ml.model_spec import Evaluator, ModelFiles, ModelSpec
from basketry.ml.registry.scores import STORED_DECIMALS
from basketry.workspace.metadata import Holdout

TEST_PERIOD, VALIDATION_PERIOD = "test", "validation"
GROSS_RELATIVE_LOSS = 0.1
"""The validation period cannot offset a significant loss above this share on the test period,
because rerankers and baselines are fitted on validation baskets."""


@dataclass(frozen=True)
class MetricComparison:
    """Two versions' means of one metric. The fields are stored keys of the `comparison` tag."""

    challenger: float
    champion: float
    margin: float
    """The 95% margin of error of the paired difference."""

    @classmethod
    def from_samples(cls, challenger_values: Tensor, champion_values: Tensor) -> Self:
        """Compares the values of the two versions on the same samples, each of shape (samples,)."""
        margin = compute_margin_of_error(challenger_values - champion_values)
        return cls(
            challenger=round(float(challenger_values.mean()), STORED_DECIMALS),
            champion=round(float(champion_values.mean()), STORED_DECIMALS),
            # The margin is undefined for a single sample, which must not reject the challenger.
            margin=1 if math.isnan(margin) else round(margin, STORED_DECIMALS),
        )

    @property
    def is_challenger_worse(self) -> bool:
        """Whether the challenger is below the champion by more than the margin."""
        return self.challenger < self.champion - self.margin

    @property
    def has_gross_difference(self) -> bool:
        """Whether either is below the other by more than the margin and `GROSS_RELATIVE_LOSS`."""
        threshold = GROSS_RELATIVE_LOSS * abs(max(self.challenger, self.champion))
        return abs(self.challenger - self.champion) > max(self.margin, threshold)


@dataclass(frozen=True)
class PeriodComparisons:
    """The comparison of one metric in each period that has samples of it."""

    periods: Mapping[str, MetricComparison]

    @property
    def pooled(self) -> MetricComparison:
        """The means with equal period weights, and their margin for independent periods."""
        periods = self.periods.values()
        values = (
            fmean(period.challenger for period in periods),
            fmean(period.champion for period in periods),
            math.hypot(*(period.margin for period in periods)) / len(periods),
        )
        return MetricComparison(*(round(value, STORED_DECIMALS) for value in values))

    @property
    def gross_test_result(self) -> MetricComparison | None:
        """The comparison on the test period, if it has a gross difference."""
        test = self.periods.get(TEST_PERIOD)
        return test if test and test.has_gross_difference else None

    @property
    def is_challenger_worse(self) -> bool:
        """Whether the challenger is significantly worse when pooled, or grossly so in the test."""
        results = filter(None, (self.pooled, self.gross_test_result))
        return any(result.is_challenger_worse for result in results)

    def to_stored_fields(self) -> dict[str, Any]:
        """Returns the entry of the `comparison` tag: the pooled figures, and those by period."""
        periods = {name: asdict(comparison) for name, comparison in self.periods.items()}
        return asdict(self.pooled) | {"periods": periods}


def create_validation_evaluator[Data](
    config: Config, spec: ModelSpec[Data], data: Data, holdout_tags: Iterable[str]
) -> Evaluator | None:
    """Returns an evaluator of the validation period, or None if that cannot be compared on.

    It needs a recommender, a split by time, and evaluation weights, described by `holdout_tags`,
    that were not trained on the period.
    """
    if not isinstance(data, Dataset):
        return None
    holdouts = map(Holdout.from_tag, holdout_tags)
    period_data: Any = select_validation_period(data, spec.family.requires_histories, holdouts)
    if period_data is None:
        return None
    evaluator = spec.create_evaluator(config, period_data)
    return evaluator if evaluator.sample_count else None


def compare_models(
    evaluators: Mapping[str, Evaluator],
    challenger_files: ModelFiles,
    champion_files: Mapping[str, ModelFiles],
) -> dict[str, PeriodComparisons]:
    """Returns the comparisons by metric title. `evaluators` and `champion_files` are by period."""
    comparisons: dict[str, dict[str, MetricComparison]] = {}
    for period, evaluator in evaluators.items():
        challenger_metrics = evaluator.compute_sample_metrics(challenger_files)
        champion_metrics = evaluator.compute_sample_metrics(champion_files[period])
        for title, values in challenger_metrics.items():
            # A single validation sample has no margin, and would void the pooled one.
            if len(values) > (period != TEST_PERIOD):
                comparison = MetricComparison.from_samples(values, champion_metrics[title])
                comparisons.setdefault(title, {})[period] = comparison
    return {title: PeriodComparisons(periods) for title, periods in comparisons.items()}
