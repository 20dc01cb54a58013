"""The next-basket baselines."""

import pytest

from basketry.ml.data.splits import SERVING, TEST
from basketry.ml.models.decayed_frequency import DecayedFrequencyModel
from basketry.ml.models.fallback_models import PurchaseFrequencyModel
from basketry.ml.models.histories import Histories
from basketry.ml.models.next_basket_fallback import CountBaseline
from basketry.ml.next_basket.baselines import tune_baselines
from basketry.ml.next_basket.metrics import rank_targets
from basketry.ml.next_basket.tifu import compute_customer_vectors
from tests.support.repeat_customers import (
    FIRST_DAY,
    TEMPORAL_SPLIT,
    build_history_table,
    count_daily_sales,
    predict_columns,
    write_customer_histories,
)


def encode_history(trips, vocabulary):
    return Histories.from_table(build_history_table(trips), vocabulary, TEMPORAL_SPLIT.last_day)


@pytest.mark.parametrize(
    ("use_history", "use_popularity", "expected"),
    [(False, True, "abcd"), (True, False, "dc"), (True, True, "dcab")],
)
def test_frequency_baselines_rank_by_counts(tmp_path, use_history, use_popularity, expected):
    trips = [(FIRST_DAY, ["c", "d"]), (FIRST_DAY + 1, ["d"])]
    other_trips = [(FIRST_DAY, list(basket)) for basket in ("abc", "abc", "ab", "ab", "a")]
    customers = write_customer_histories(tmp_path, {"queried": trips, "other": other_trips})
    vocabulary = customers.build_vocabulary(SERVING)
    model = CountBaseline(vocabulary, PurchaseFrequencyModel(use_history, use_popularity))
    ((_, logits),) = model.iterate_logits(encode_history(trips, vocabulary))
    order = logits[0].argsort(descending=True)[: int(logits.isfinite().sum())]
    assert "".join(vocabulary.ids.take(order.numpy() - 1).to_pylist()) == expected


def test_tifu_vectors_decay_by_basket_and_by_group(customers):
    trips = [(FIRST_DAY, ["000"]), (FIRST_DAY + 1, ["000", "001"])]
    histories = encode_history(trips, customers.build_vocabulary(TEST)).pack_all_trips()
    vector = compute_customer_vectors(histories, 81, (0.9, 0.7)).toarray()[0]
    assert vector[1:4] == pytest.approx([(0.9 * 0.7 + 1) / 2, 1 / 2, 0])


@pytest.mark.parametrize("name", ["tifu-knn", "boosted", "decayed-frequency"])
def test_tuned_baselines_predict_repeat_purchases(customers, queries, name):
    (baseline,) = tune_baselines(customers, [name])
    assert rank_targets(baseline.model, queries).compute_accuracy(5) > 0.7


def test_decayed_frequency_matches_a_worked_example(tmp_path):
    trips = [(FIRST_DAY, ["a"]), (FIRST_DAY + 10, ["b", "c"])]
    customers = write_customer_histories(
        tmp_path, {"queried": trips, "other": [(FIRST_DAY, ["d"])]}
    )
    rule = DecayedFrequencyModel(half_life=10, size_exponent=0, smoothing=2)
    model = CountBaseline(customers.build_vocabulary(SERVING), rule, FIRST_DAY + 10)
    predictions = predict_columns(model, trips)
    scores = dict(zip(predictions["products"][0], predictions["scores"][0], strict=True))
    # The weights are .5, 1 and 1, and each product gets a quarter of the smoothing.
    assert scores == pytest.approx({"a": 2 / 9, "b": 3 / 9, "c": 3 / 9, "d": 1 / 9}, rel=1e-3)


@pytest.mark.parametrize("name", ["boosted", "decayed-frequency"])
def test_strong_baselines_rank_with_too_few_trips_to_tune(tmp_path, name):
    trips = {"only": [(FIRST_DAY, ["a", "b"]), (FIRST_DAY + 3, ["a"])]}
    customers = write_customer_histories(tmp_path, trips)
    (baseline,) = tune_baselines(customers, [name], count_daily_sales(trips))
    assert predict_columns(baseline.model, trips["only"], [])["products"] == [["a", "b"]] * 2
