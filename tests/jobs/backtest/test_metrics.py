"""Worked examples of each metric."""

import math
from datetime import date

import pyarrow as pa
import pytest

from basketry.jobs.backtest.metrics import compute_ranking_figures
from basketry.jobs.backtest.tables import LIST_SCHEMA
from basketry.ml.evaluation.backtest_figures import select_mean_figures
from basketry.ml.report.backtest_summary import build_backtest_summaries
from tests.jobs.backtest.helpers import build_queries, build_query

RECALL = "recall_at_10"


def compute_figures(queries, lists_by_method):
    """A list is a string of one-letter products. Its scores are 0.4, 0.2 and so on. z is rare."""
    rows = [
        {"method": method, "query_id": query_id, "rank": rank, "product_id": product}
        | {"score": 0.4 / rank, "decile": 9 if product == "z" else 1}
        | {"training_baskets": 5 if product == "z" else 6}
        for method, lists in lists_by_method.items()
        for query_id, products in lists.items()
        for rank, product in enumerate(products, 1)
    ]
    lists = pa.Table.from_pylist(rows, LIST_SCHEMA)
    return compute_ranking_figures(build_queries(*queries), lists, RECALL)


def measure_model(queries, **lists):
    figures = select_mean_figures(compute_figures(queries, {"basketry": lists}))
    return {(row["segment"], row["metric"]): row["value"] for row in figures.to_pylist()}


def test_recall_hit_rate_and_ndcg():
    queries = [build_query("q1", "ab"), build_query("q2", "c"), build_query("q3", "d")]
    values = measure_model(queries, q1="xya", q2="c")
    assert values["all", RECALL] == pytest.approx((1 / 2 + 1 + 0) / 3)
    assert values["all", "hit_rate_at_10"] == pytest.approx(2 / 3)
    first_ndcg = (1 / math.log2(4)) / (1 + 1 / math.log2(3))
    assert values["all", "ndcg_at_10"] == pytest.approx((first_ndcg + 1 + 0) / 3)


def test_rank_11_is_a_miss():
    queries = [build_query("q1", "j"), build_query("q2", "k")]
    assert measure_model(queries, q1="abcdefghijk", q2="abcdefghijk")["all", RECALL] == 0.5


def test_unknown_or_blocked_target_is_a_miss():
    queries = [build_query("q1", ["a", {"product_id": "b", "is_rankable": False}])]
    assert measure_model(queries, q1="ba")["all", RECALL] == 0.5


def test_baskets_have_equal_weight_and_are_the_samples():
    queries = [build_query(name, name, basket_id="first") for name in "ab"] + [
        build_query("c", "c")
    ]
    figures = compute_figures(queries, {"ease": {"a": "a", "b": "x", "c": "c"}}).to_pylist()
    (row,) = (row for row in figures if (row["segment"], row["metric"]) == ("all", RECALL))
    assert (row["value"], row["sample_count"], row["upper"]) == (0.75, 2, 1)


def test_deciles_weight_products_equally():
    frequent, rare = {"product_id": "a", "decile": 6}, {"product_id": "b", "decile": 10}
    queries = [build_query("q1", [frequent, "c"]), build_query("q2", [frequent, rare])]
    values = measure_model(queries, q1="ac", q2="b")
    assert [values[f"decile_{decile}", RECALL] for decile in ("01", "06", "10")] == [1, 0.5, 1]
    assert values["deciles_6_to_10", RECALL] == 0.75
    assert ("decile_02", RECALL) not in values


def test_product_and_customer_segments_exclude_guests():
    queries = [
        build_query("q1", [{"product_id": "a", "is_repeat": True}, "b"], earlier_trip_count=3),
        build_query("q2", "cdef", earlier_trip_count=2),
        build_query("q3", [{"product_id": "a", "is_repeat": None}], earlier_trip_count=None),
    ]
    values = measure_model(queries, q1="a", q2="c", q3="a")
    segments = ["repeat_product", "new_product", "regular_customer", "new_customer"]
    assert [values[segment, RECALL] for segment in segments] == [1, 0.125, 0.5, 0.25]


def test_calibration_divides_scores_by_shares_of_the_basket():
    values = measure_model([build_query("q1", "az"), build_query("q2", "b")], q1="az", q2="zb")
    assert values["all", "top_score_calibration"] == pytest.approx((0.4 + 0.4) / (1 / 2 + 0))
    assert values["all", "list_calibration"] == pytest.approx((0.6 + 0.6) / (1 + 1))
    assert values["rare_product", "list_calibration"] == pytest.approx((0.2 + 0.4) / (1 / 2))
    assert values["decile_01", "list_calibration"] == pytest.approx((0.4 + 0.2) / (1 / 2 + 1))


@pytest.fixture
def two_period_figures():
    queries = [build_query("q1", "abcd"), build_query("q2", "abcd", period_index=1)]
    lists = {
        "basketry": {"q1": "ab", "q2": "abcd"},
        "basketry+history": {"q1": "abcd", "q2": "abcd"},
        "popularity": {"q1": "ab", "q2": "x"},
        "ease": {"q1": "a", "q2": "ab"},
        "ease+history": {"q1": "ab", "q2": "ab"},
        "compared": {"q1": "abcd", "q2": "abcd"},
    }
    return compute_figures(queries, lists)


def test_reference_is_the_baseline_with_the_best_mean(two_period_figures):
    rows = [row for row in two_period_figures.to_pylist() if row["segment"] == "all"]
    lifts = {}
    for row in rows:
        if row["metric"] == "lift":
            lifts.setdefault((row["method"], row["reference"]), []).append(row["value"])
    # The first period, the second, and the ratio of the means.
    assert lifts == {
        ("basketry", "ease"): [2, 2, 2],
        ("basketry", "compared"): [0.5, 1, 0.75],
        ("basketry+history", "ease"): [4, 2, pytest.approx(8 / 3)],
        ("basketry+history", "ease+history"): [2, 2, 2],
        ("basketry+history", "compared"): [1, 1, 1],
    }
    last_row = [row for row in rows if row["metric"] == "difference"][-5]
    assert (last_row["period_start"], last_row["period_end"]) == (
        date(2024, 3, 1),
        date(2024, 3, 14),
    )
    assert (last_row["reference"], last_row["value"]) == ("ease", 0.375)


def test_summary_has_the_methods_by_period_and_the_lifts(two_period_figures):
    (summary,) = build_backtest_summaries(two_period_figures)
    methods, lifts, _ = summary.tables
    assert methods.header == ["", "03-01", "03-08", "mean", "tail", "explore"]
    assert methods.rows[-1] == ["popularity", 0.5, 0, 0.25, None, 0.25]
    assert ["basketry / ease", "2.00", None, "2.00"] in lifts.rows
