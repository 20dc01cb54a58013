"""Tunes the popularity, co-occurrence and EASE baselines on the validation split."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property

import pyarrow as pa

from basketry.ml.completion.baselines import adjustments
from basketry.ml.completion.baselines.pair_settings import PairSettings
from basketry.ml.completion.baselines.pair_weights import PairModelFitter, PairWeightRanker
from basketry.ml.completion.baselines.weighted_counts import MAX_HEAD_PRODUCTS, BasketMatrix
from basketry.ml.data.dataset import Dataset
from basketry.ml.evaluation.queries import (
    CompletionQueries,
    attach_purchase_history,
    sample_queries,
)
from basketry.ml.evaluation.ranking_metrics import (
    CompletionRanks,
    compute_group_means,
    rank_targets,
)
from basketry.ml.evaluation.tuned_baseline import TunedBaseline
from basketry.ml.models.completion_model import CompletionRanker
from basketry.ml.models.vocabulary import Vocabulary

type Grid = Mapping[str, Sequence[float]]
"""The ordered values of some fields of `PairSettings`."""

QUERY_COUNT = 5000
SEARCH_PRODUCT_COUNT = 1500
"""The basket weights are searched on this many best sellers, since each value needs new counts."""
INITIAL_SETTINGS = {
    "popularity": PairSettings(),
    "cooccurrence": PairSettings(size_power=0.5, shrinkage=20, power=2),
    "ease": PairSettings(size_power=0.5, penalty=300),
}
PAIR_BASELINES = tuple(INITIAL_SETTINGS)
SIZE_POWERS = (0, 0.5, 1, 1.5)
HALF_LIVES = (7, 14, 28, 56, 112, math.inf)
INITIAL_HALF_LIFE = 56
SHRINKAGES = (1, 5, 20, 80, 320, 1280)
SEARCH_GRIDS: dict[str, Grid] = {
    "cooccurrence": {"power": (1, 2, 4, 8), "shrinkage": SHRINKAGES},
    "ease": {"penalty": (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000)},
}
TAIL_GRIDS: dict[str, Grid] = {
    "cooccurrence": {"shrinkage": SHRINKAGES},
    "ease": {"tail_scale": (0.25, 0.5, 1, 2)},
}
"""The fields that matter most for rare products, and are searched on the whole catalogue."""


def compute_smooth_accuracy(ranks: CompletionRanks) -> float:
    """Returns accuracy@10 with a soft threshold, which is less noisy than the hard one."""
    return float(compute_group_means(ranks.basket_index, 1 / (1 + (ranks.ranks / 10) ** 2)).mean())


class PairBaselineTuner:
    """Tunes baselines for `objective` on `queries`, by default a sample of the validation split."""

    def __init__(
        self,
        dataset: Dataset,
        queries: CompletionQueries | None = None,
        objective: Callable[[CompletionRanks], float] = compute_smooth_accuracy,
    ) -> None:
        self._dataset, self._objective = dataset, objective
        if queries is None:
            queries = sample_queries(dataset.validation_files, dataset.catalogue, QUERY_COUNT)
        self._queries = queries
        self._vocabulary = Vocabulary(dataset.catalogue, [])

    @cached_property
    def _fitter(self) -> PairModelFitter:
        return PairModelFitter(
            BasketMatrix.from_shards(self._dataset.train_files, self._vocabulary)
        )

    @cached_property
    def _search_fitter(self) -> PairModelFitter:
        baskets = self._fitter.baskets.select_first_products(SEARCH_PRODUCT_COUNT)
        return PairModelFitter(baskets, cache_size=16)

    @cached_property
    def _history_queries(self) -> CompletionQueries | None:
        files = self._dataset.train_files + self._dataset.validation_files
        return attach_purchase_history(self._queries, files)

    def tune_baseline(self, name: str) -> TunedBaseline[CompletionRanker]:
        """Returns the baseline `name`, fitted on the training split, with the dataset's sales."""
        settings, daily_sales = INITIAL_SETTINGS[name], self._dataset.daily_sales
        has_pairs = name in SEARCH_GRIDS
        if len(daily_sales):
            settings = replace(settings, lift=adjustments.INITIAL_LIFT)
        if has_pairs:
            settings = replace(settings, prior=adjustments.INITIAL_PRIOR)
        if has_pairs and len(self._queries):
            settings = self._search_on_best_sellers(name, settings)
        ranker = fit_ranker(self._fitter, self._vocabulary, name, settings, daily_sales)
        if has_pairs and len(self._queries) and len(self._vocabulary.ids) >= MAX_HEAD_PRODUCTS:
            settings = self._search_grid(name, settings, TAIL_GRIDS[name], self._fitter, ranker)
        with suppress(adjustments.NoCandidateHitError):
            if has_pairs or settings.lift:
                ranker.model = self._fitter.fit_model(name, settings)
                settings = adjustments.fit_sales_adjustments(ranker, self._queries, settings)
            if has_pairs and self._history_queries:
                settings = replace(settings, history=adjustments.INITIAL_HISTORY)
                ranker.model = self._fitter.fit_model(name, settings)
                settings = adjustments.fit_history_adjustments(
                    ranker, self._history_queries, settings
                )
        ranker.model = self._fitter.fit_model(name, settings)
        return TunedBaseline(name, settings.to_text(), ranker)

    def _search_on_best_sellers(self, name: str, settings: PairSettings) -> PairSettings:
        grid = {**SEARCH_GRIDS[name], "size_power": SIZE_POWERS}
        if len(daily_sales := self._dataset.daily_sales):
            grid["half_life"] = HALF_LIVES
            settings = replace(settings, half_life=INITIAL_HALF_LIFE)
        # Product indices are in descending order of sales.
        vocabulary = Vocabulary(self._dataset.catalogue.slice(0, SEARCH_PRODUCT_COUNT), [])
        ranker = fit_ranker(self._search_fitter, vocabulary, name, settings, daily_sales)
        return self._search_grid(name, settings, grid, self._search_fitter, ranker)

    def _search_grid(
        self,
        name: str,
        settings: PairSettings,
        grid: Grid,
        fitter: PairModelFitter,
        ranker: PairWeightRanker,
    ) -> PairSettings:
        """Runs `descend_coordinates` on the objective. It replaces the model of `ranker`."""

        def compute_objective(settings: PairSettings) -> float:
            ranker.model = fitter.fit_model(name, settings)
            return self._objective(rank_targets(ranker, self._queries))

        return descend_coordinates(settings, grid, compute_objective)


def fit_ranker(
    fitter: PairModelFitter,
    vocabulary: Vocabulary,
    name: str,
    settings: PairSettings,
    daily_sales: pa.Table,
) -> PairWeightRanker:
    """Returns the baseline `name` with `settings`. It has `daily_sales` only if it uses them."""
    ranker = PairWeightRanker(vocabulary, fitter.fit_model(name, settings))
    if ranker.model.uses_recent_sales:
        ranker.set_recent_sales(daily_sales)
    return ranker


def descend_coordinates(
    settings: PairSettings, grid: Grid, compute_objective: Callable[[PairSettings], float]
) -> PairSettings:
    """Moves each field to a neighbouring value of `grid` until none raises the objective."""
    compute_objective, previous = cache(compute_objective), None
    while settings != previous:
        previous = settings
        for field, values in grid.items():
            for step in (-1, 1):
                while 0 <= (index := values.index(getattr(settings, field)) + step) < len(values):
                    neighbour = replace(settings, **{field: values[index]})  # type: ignore[arg-type]
                    if not compute_objective(settings) < compute_objective(neighbour):
                        break
                    settings = neighbour
    return settings
