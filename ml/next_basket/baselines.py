"""The next-basket baselines, and their tuning on the validation split."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, replace
from functools import cache, cached_property, partial

import pyarrow as pa

from basketry.ml.data.customer_histories import (
    CustomerHistories,
    NextBasketQueries,
    flag_repeat_purchases,
    get_target_baskets,
)
from basketry.ml.data.splits import SERVING, TEST, VALIDATION
from basketry.ml.evaluation.tuned_baseline import TunedBaseline
from basketry.ml.models.decayed_frequency import DecayedFrequencyModel
from basketry.ml.models.fallback_models import PurchaseFrequencyModel
from basketry.ml.models.next_basket_fallback import CountBaseline, FallbackRule
from basketry.ml.models.next_basket_ranker import NextBasketRanker
from basketry.ml.models.recent_sales import HALF_LIFE_DAYS
from basketry.ml.next_basket import tifu
from basketry.ml.next_basket.boosted import TreeTrainer
from basketry.ml.next_basket.candidates import BaselineCandidate
from basketry.ml.next_basket.metrics import rank_targets
from basketry.ml.next_basket.snapshots import RollingSnapshots

MAX_VALIDATION_CUSTOMERS = 3000
DECAYED_FREQUENCY, BOOSTED = "decayed-frequency", "boosted"
DECAYED_FREQUENCY_GRID = {
    "smoothing": (1, 3, 8, 25, 80, 250),
    "sales_half_life": (0, *HALF_LIFE_DAYS),
    "half_life": (15, 30, 60, 120, 360),
    "size_exponent": (0, 0.5, 1),
}
"""Searched one field at a time, in this order."""
DECAYED_FREQUENCY_SETTING = "half-life {}, size exponent {}, smoothing {}, sales half-life {}"
TREE_COUNT_SETTING = "{} trees"


def parse_setting(template: str, setting: str | None) -> list[float] | None:
    """Return the numbers in `setting`, or None if it is not of the form `template`."""
    match = re.fullmatch(template.replace("{}", r"(\d+\.?\d*)"), setting or "")
    return [float(number) for number in match.groups()] if match else None


def _iterate_frequency_candidates(
    customers: CustomerHistories, *, use_history: bool, use_popularity: bool
) -> Iterator[BaselineCandidate]:
    def build_model(tie_breaker: str, split: int) -> NextBasketRanker:
        rule = PurchaseFrequencyModel(use_history, use_popularity, tie_breaker)
        last_day = customers.split_strategy.get_last_visible_day(split)
        return CountBaseline(customers.build_vocabulary(split), rule, last_day)

    for tie_breaker in ("popular", "newest", "oldest") if use_history else ("",):
        setting = f"ties go to the {tie_breaker}" if tie_breaker else ""
        yield BaselineCandidate(setting, partial(build_model, tie_breaker))


LISTED_BASELINES: dict[str, Callable[[CustomerHistories], Iterator[BaselineCandidate]]] = {
    "popular": partial(_iterate_frequency_candidates, use_history=False, use_popularity=True),
    "frequent": partial(_iterate_frequency_candidates, use_history=True, use_popularity=False),
    "gp-topfreq": partial(_iterate_frequency_candidates, use_history=True, use_popularity=True),
    "tifu-knn": tifu.iterate_candidates,
}
"""The baselines whose search tries each setting of a list."""
BASELINES = (*LISTED_BASELINES, DECAYED_FREQUENCY, BOOSTED)
DEFAULT_BASELINES = (BOOSTED, DECAYED_FREQUENCY, "gp-topfreq", "frequent", "popular")
"""The baselines that are fast enough to run in every evaluation."""


class BaselineTuner:
    """Tunes and fits baselines. It shares the snapshots and the trees of `tree_trainer`."""

    def __init__(self, tree_trainer: TreeTrainer) -> None:
        self._tree_trainer, self._snapshots = tree_trainer, tree_trainer.snapshots
        self._customers = self._snapshots.customers

    def fit_baseline(
        self, name: str, split: int, setting: str | None = None
    ) -> TunedBaseline[NextBasketRanker]:
        """Return the baseline `name`, fitted on the trips before `split`.

        Without a valid `setting`, the validation split selects one. The setting of `BOOSTED` is
        always the tree count of the `TreeTrainer`.
        """
        if name == BOOSTED:
            model = self._build_model(self._tree_trainer.fit_trees(split), split)
            setting = TREE_COUNT_SETTING.format(self._tree_trainer.tree_count)
            return TunedBaseline(name, setting, model)
        if name == DECAYED_FREQUENCY:
            values = parse_setting(DECAYED_FREQUENCY_SETTING, setting)
            rule = DecayedFrequencyModel(*values) if values else self._search_decayed_frequency()
            setting = DECAYED_FREQUENCY_SETTING.format(*(f"{value:g}" for value in astuple(rule)))
            return TunedBaseline(name, setting, self._build_model(rule, split))
        candidates = list(LISTED_BASELINES[name](self._customers))
        candidates = [option for option in candidates if option.setting == setting] or candidates
        best = candidates[0]
        if len(candidates) > 1 and len(self._queries):
            best = max(
                candidates,
                key=lambda candidate: rank_targets(
                    candidate.build_model(VALIDATION), self._queries
                ).compute_accuracy(10),
            )
        return TunedBaseline(name, best.setting, best.build_model(split))

    @cached_property
    def _queries(self) -> NextBasketQueries:
        return self._customers.build_queries(VALIDATION, MAX_VALIDATION_CUSTOMERS)

    def _build_model(self, rule: FallbackRule, split: int) -> CountBaseline:
        last_day = self._customers.split_strategy.get_last_visible_day(split)
        model = CountBaseline(self._customers.build_vocabulary(split), rule, last_day)
        self._snapshots.attach_recent_sales(model, split)
        return model

    def _search_decayed_frequency(self) -> DecayedFrequencyModel:
        """Maximize Recall@10 on the validation snapshot, whose queries read last night's sales."""
        snapshot, best = self._snapshots.get_holdout_snapshot(VALIDATION), DecayedFrequencyModel()
        if not len(snapshot.queries):
            return best
        histories, targets = (
            snapshot.queries.pack_latest_trips(),
            get_target_baskets(snapshot.queries),
        )
        ids = self._customers.build_vocabulary(SERVING).ids
        is_repeat = flag_repeat_purchases(histories, targets)
        queries = NextBasketQueries(ids, histories, targets, is_repeat, targets.products * 0)
        model = CountBaseline(self._customers.build_vocabulary(VALIDATION), best)
        model.recent_sales = self._snapshots.recent_sales

        @cache
        def compute_recall(rule: DecayedFrequencyModel) -> float:
            model.rule = rule
            recalls = rank_targets(model, queries).compute_hit_rates(10)
            return float((recalls * snapshot.weights).sum())

        for key, values in DECAYED_FREQUENCY_GRID.items():
            rules = [best, *(replace(best, **{key: value}) for value in values)]
            best = max(rules, key=compute_recall)
        return best


def create_tree_trainer(
    customers: CustomerHistories, daily_sales: pa.Table | None, setting: str | None = None
) -> TreeTrainer:
    """Return a trainer that reuses the tree count of `setting`, a setting of `BOOSTED`, if any."""
    values = parse_setting(TREE_COUNT_SETTING, setting)
    return TreeTrainer(RollingSnapshots(customers, daily_sales), int(values[0]) if values else None)


def tune_baselines(
    customers: CustomerHistories, names: Iterable[str], daily_sales: pa.Table | None = None
) -> Iterator[TunedBaseline[NextBasketRanker]]:
    """Yield each baseline in `names`, tuned on the validation split.

    Its model is built from the trips and the `daily_sales` before the test split.
    """
    tuner = BaselineTuner(create_tree_trainer(customers, daily_sales))
    return (tuner.fit_baseline(name, TEST) for name in names)
