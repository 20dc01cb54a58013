"""Computes the rows of `backtests` from queries and ranked lists, whoever made the lists.

Shapes: Q queries, N targets, L listed products.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.jobs.backtest.intervals import (
    Estimate,
    Values,
    estimate_difference,
    estimate_mean,
    estimate_ratio,
)
from basketry.jobs.backtest.tables import LIST_LENGTH
from basketry.ml.evaluation import backtest_figures as labels
from basketry.ml.evaluation.fitted_method import ABLATED_METHOD, MODEL_METHOD
from basketry.ml.evaluation.ranking_metrics import TAIL_DECILES

type Indices = npt.NDArray[np.int64]
type Mask = npt.NDArray[np.bool_]
type FigureKey = tuple[str, str]
"""A segment and a metric."""

MIN_REGULAR_TRIPS = 3
"""A customer with fewer earlier trips is new."""
MAX_RARE_BASKETS = 5
MODEL_METHODS = [
    name + suffix
    for name in (MODEL_METHOD, ABLATED_METHOD)
    for suffix in ("", labels.HISTORY_SUFFIX)
]


class MethodSamples(NamedTuple):
    """One method's values in one period, for each basket or product."""

    metrics: dict[FigureKey, Values]
    calibration: dict[FigureKey, tuple[Values, Values]]
    """The summed scores and the summed hits."""


class PeriodTargets:
    """The targets of one period's queries, which measure each method's lists."""

    def __init__(self, queries: pa.Table, primary_metric: str) -> None:
        queries = queries.sort_by("query_id")
        self._primary_metric = primary_metric
        self._query_ids = queries["query_id"].combine_chunks()
        self._baskets = _encode_values(queries["basket_id"].combine_chunks())  # (Q,)
        target_lists = queries["targets"].combine_chunks()
        targets = target_lists.flatten()
        self._queries = _to_numpy(pc.list_parent_indices(target_lists), 0)  # (N,)
        self._product_ids = pc.unique(targets.field("product_id"))
        self._products = _to_numpy(pc.index_in(targets.field("product_id"), self._product_ids), 0)
        self._is_rankable = _to_numpy(targets.field("is_rankable"), 0) > 0
        self._product_segments = _build_decile_masks(_to_numpy(targets.field("decile"), 0))
        is_repeat = _to_numpy(targets.field("is_repeat"), -1)
        trip_counts = _to_numpy(queries["earlier_trip_count"], -1)[self._queries]
        self._basket_segments = {
            labels.ALL_SEGMENT: np.ones(len(targets), bool),
            labels.REPEAT_PRODUCT_SEGMENT: is_repeat == 1,
            labels.NEW_PRODUCT_SEGMENT: is_repeat == 0,
            labels.NEW_CUSTOMER_SEGMENT: (trip_counts >= 0) & (trip_counts < MIN_REGULAR_TRIPS),
            labels.REGULAR_CUSTOMER_SEGMENT: trip_counts >= MIN_REGULAR_TRIPS,
        }

    def measure_lists(self, lists: pa.Table, has_probabilities: bool) -> MethodSamples:
        """`lists` has one method's `query_id`, `rank` and `product_id`. No list is a miss."""
        is_relevant = pc.field("query_id").isin(self._query_ids) & (pc.field("rank") <= LIST_LENGTH)
        lists = lists.filter(is_relevant).sort_by(
            [("query_id", "ascending"), ("rank", "ascending")]
        )
        list_queries = _to_numpy(pc.index_in(lists["query_id"], self._query_ids), 0)  # (L,)
        list_products = _to_numpy(pc.index_in(lists["product_id"], self._product_ids), -1)
        list_keys = list_queries << 32 | list_products + 1
        target_keys = np.where(self._is_rankable, self._queries << 32 | self._products + 1, -1)
        _, target_indices, list_indices = np.intersect1d(
            target_keys, list_keys, return_indices=True
        )
        ranks = np.full(len(target_keys), np.inf)
        ranks[target_indices] = _to_numpy(lists["rank"], 0)[list_indices]
        if not has_probabilities:
            return MethodSamples(self._measure_ranks(ranks), {})
        # A score is the probability that one product drawn from the targets is the listed one.
        hits = np.zeros(len(lists))
        hits[list_indices] = 1 / np.bincount(self._queries)[list_queries[list_indices]]
        calibration = self._sum_scores_and_hits(lists, list_queries, hits)
        return MethodSamples(self._measure_ranks(ranks), calibration)

    def _measure_ranks(self, ranks: Values) -> dict[FigureKey, Values]:
        hits, gains = np.isfinite(ranks).astype(float), 1 / np.log2(1 + ranks)
        metrics = {
            (segment, self._primary_metric): _average_groups(self._products[mask], hits[mask])
            for segment, mask in self._product_segments.items()
        }
        ideal_gains = np.cumsum(1 / np.log2(np.arange(len(ranks)) + 2))
        for segment, mask in self._basket_segments.items():
            queries, groups, sizes = np.unique(
                self._queries[mask], return_inverse=True, return_counts=True
            )
            recalls = _average_groups(groups, hits[mask])
            query_values = {
                self._primary_metric: recalls,
                f"hit_rate_at_{LIST_LENGTH}": (recalls > 0).astype(float),
                f"ndcg_at_{LIST_LENGTH}": np.bincount(groups, gains[mask]) / ideal_gains[sizes - 1],
            }
            for metric, values in query_values.items():
                metrics[segment, metric] = _average_groups(self._baskets[queries], values)
        return metrics

    def _sum_scores_and_hits(
        self, lists: pa.Table, list_queries: Indices, hits: Values
    ) -> dict[FigureKey, tuple[Values, Values]]:
        segments = _build_decile_masks(_to_numpy(lists["decile"], 0)) | {
            labels.ALL_SEGMENT: np.ones(len(lists), bool),
            labels.RARE_SEGMENT: _to_numpy(lists["training_baskets"], 0) <= MAX_RARE_BASKETS,
        }
        masks = {(segment, labels.LIST_CALIBRATION): mask for segment, mask in segments.items()}
        masks[labels.ALL_SEGMENT, labels.TOP_CALIBRATION] = _to_numpy(lists["rank"], 0) == 1

        def sum_by_basket(values: Values) -> Values:
            query_sums = np.bincount(list_queries, values, len(self._baskets)).astype(float)
            return _average_groups(self._baskets, query_sums)

        scores = lists["score"].to_numpy()
        return {
            key: (sum_by_basket(np.where(mask, scores, 0)), sum_by_basket(hits * mask))
            for key, mask in masks.items()
        }


def compute_ranking_figures(queries: pa.Table, lists: pa.Table, primary_metric: str) -> pa.Table:
    """Returns the table of `FIGURE_SCHEMA` for one model's `queries` and all methods' `lists`.

    It has each period and their mean. `primary_metric` names the share of the targets listed.
    """
    model_name = queries["model"][0].as_py()
    spans = queries.group_by(["period_start", "period_end"]).aggregate([]).to_pylist()
    periods = sorted((span["period_start"], span["period_end"]) for span in spans)
    targets = [
        PeriodTargets(queries.filter(pc.field("period_start") == start), primary_metric)
        for start, _ in periods
    ]
    samples = {}
    for method in sorted(pc.unique(lists["method"]).to_pylist()):
        method_lists = lists.filter(pc.field("method") == method)
        samples[method] = [
            period_targets.measure_lists(method_lists, method in MODEL_METHODS)
            for period_targets in targets
        ]
    pairs = _select_references(samples, primary_metric)
    selections = {period: slice(index, index + 1) for index, period in enumerate(periods)}
    selections[periods[0][0], periods[-1][1]] = slice(None)
    rows = [
        dict(
            zip(
                labels.FIGURE_SCHEMA.names,
                (model_name, method, *period, *key, *estimate, reference),
                strict=True,
            )
        )
        for period, selection in selections.items()
        for method, reference, key, estimate in _iterate_estimates(
            {name: values[selection] for name, values in samples.items()}, pairs, primary_metric
        )
        if estimate
    ]
    return pa.Table.from_pylist(rows, labels.FIGURE_SCHEMA)


def _select_references(
    samples: dict[str, list[MethodSamples]], primary_metric: str
) -> list[tuple[str, str]]:
    """Returns the (method, reference) pairs that get a lift and a difference."""

    def compute_overall_mean(method: str) -> float:
        estimate = estimate_mean(_get_values(samples[method], (labels.ALL_SEGMENT, primary_metric)))
        return estimate.value if estimate else 0

    baselines = [name for name in samples if name not in (*MODEL_METHODS, labels.COMPARED_METHOD)]
    baselines.sort(key=compute_overall_mean, reverse=True)
    best_anonymous = [name for name in baselines if not name.endswith(labels.HISTORY_SUFFIX)][:1]
    best_personal = [name for name in baselines if name.endswith(labels.HISTORY_SUFFIX)][:1]
    references = {
        MODEL_METHOD: [*best_anonymous, ABLATED_METHOD, labels.COMPARED_METHOD],
        MODEL_METHOD + labels.HISTORY_SUFFIX: [
            *best_anonymous,
            *best_personal,
            ABLATED_METHOD + labels.HISTORY_SUFFIX,
            labels.COMPARED_METHOD,
        ],
    }
    pairs = ((method, other) for method, others in references.items() for other in others)
    return [pair for pair in pairs if samples.keys() >= set(pair)]


def _iterate_estimates(
    samples: dict[str, list[MethodSamples]], pairs: list[tuple[str, str]], primary_metric: str
) -> Iterator[tuple[str, str | None, FigureKey, Estimate | None]]:
    """Yields the method, reference, key and estimate of each figure over the given periods."""
    for method, periods in samples.items():
        for key in periods[0].metrics:
            yield (
                method,
                None,
                key,
                _clip_to_unit_interval(estimate_mean(_get_values(periods, key))),
            )
        for key in periods[0].calibration:
            scores, hits = zip(*(period.calibration[key] for period in periods), strict=True)
            yield method, None, key, estimate_ratio(scores, hits)
    for method, reference in pairs:
        for segment, metric in samples[method][0].metrics:
            if metric == primary_metric:
                get_values = partial(_get_values, key=(segment, metric))
                values = get_values(samples[method]), get_values(samples[reference])
                yield method, reference, (segment, labels.LIFT), estimate_ratio(*values)
                yield method, reference, (segment, labels.DIFFERENCE), estimate_difference(*values)


def _clip_to_unit_interval(estimate: Estimate | None) -> Estimate | None:
    if estimate is None or estimate.lower is None or estimate.upper is None:
        return estimate
    return estimate._replace(lower=max(estimate.lower, 0), upper=min(estimate.upper, 1))


def _get_values(periods: list[MethodSamples], key: FigureKey) -> list[Values]:
    return [period.metrics[key] for period in periods]


def _build_decile_masks(deciles: Indices) -> dict[str, Mask]:
    masks = {f"decile_{decile:02}": deciles == decile for decile in range(1, 11)}
    return masks | {labels.TAIL_SEGMENT: deciles >= TAIL_DECILES.start}


def _average_groups(groups: Indices, values: Values) -> Values:
    """Returns the mean of `values` for each of `groups` that occurs, in ascending order."""
    counts = np.bincount(groups)
    return np.asarray(np.bincount(groups, values)[counts > 0] / counts[counts > 0], float)


def _encode_values(values: pa.Array) -> Indices:
    return _to_numpy(values.dictionary_encode().indices, 0)


def _to_numpy(values: pa.Array, null_value: int) -> Indices:
    return np.asarray(values.cast(pa.int64()).fill_null(null_value).to_numpy())
