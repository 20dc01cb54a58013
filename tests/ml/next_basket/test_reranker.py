"""The snapshots, the trees and the stacker, from the data to the stored and backtested models."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from basketry.config.model_settings import NextBasketSettings, TrainSettings
from basketry.ml.data.splits import SERVING, TEST, VALIDATION, LastBasketSplit
from basketry.ml.evaluation.fitted_method import ABLATED_METHOD, MODEL_METHOD
from basketry.ml.model_spec import SERVING_WEIGHTS
from basketry.ml.models.next_basket_model import NextBasketModel
from basketry.ml.models.stacker import INPUT_COUNT
from basketry.ml.next_basket.backtest_methods import fit_backtest_methods
from basketry.ml.next_basket.fallback import build_fallback_files
from basketry.ml.next_basket.model_trainer import NextBasketTrainer
from basketry.ml.next_basket.snapshots import RollingSnapshots
from basketry.ml.next_basket.stacker_training import StackerRows, fit_stacker
from basketry.ml.training.callbacks import TrainingCallbacks
from tests.support.repeat_customers import (
    FIRST_DAY,
    TEMPORAL_SPLIT,
    add_product,
    count_daily_sales,
    generate_trips,
    predict_columns,
    write_customer_histories,
)

TRIPS = generate_trips()
CONFIG = SimpleNamespace(
    next_basket=NextBasketSettings(dimensions=16, max_epochs=1), train=TrainSettings(device="cpu")
)


def create_dataset(directory, trips, split_strategy=TEMPORAL_SPLIT):
    directory.mkdir(exist_ok=True)
    customers = write_customer_histories(directory, trips, split_strategy)
    return SimpleNamespace(
        require_customer_histories=lambda: customers, daily_sales=count_daily_sales(trips)
    )


def replace_baskets_after(last_day, basket):
    return {
        customer: [(day, basket if day > last_day else products) for day, products in trips]
        for customer, trips in TRIPS.items()
    }


def build_snapshot_features(dataset, select_snapshot):
    """Returns each candidate's features, and the `as_of` of its query."""
    snapshots = RollingSnapshots(dataset.require_customer_histories(), dataset.daily_sales)
    features, days = [], []
    for _, batch in select_snapshot(snapshots).iterate_batches(snapshots.recent_sales):
        candidates = batch.select_candidates(batch.prior_logits, 80, 80)
        features.append(batch.build_features(candidates))
        days.append(batch.histories.as_of[candidates.history_index])
    return torch.cat(features), torch.cat(days)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return create_dataset(tmp_path_factory.mktemp("reranker"), TRIPS)


@pytest.fixture(scope="module")
def result(dataset):
    return NextBasketTrainer(CONFIG, dataset).train_model()


@pytest.fixture(scope="module")
def methods(dataset):
    methods = fit_backtest_methods(CONFIG, dataset, {}, TrainingCallbacks())
    return {method.name: method for method in methods}


def test_features_do_not_depend_on_days_after_the_query(dataset, tmp_path):
    last_day = TEMPORAL_SPLIT.validation_from - 4
    modified = create_dataset(tmp_path, replace_baskets_after(last_day, ["000", "077"]))
    (original, days), (changed, changed_days) = (
        build_snapshot_features(data, lambda snapshots: snapshots.list_snapshots(VALIDATION)[-1])
        for data in (dataset, modified)
    )
    assert (days <= last_day).any()
    assert torch.equal(original[days <= last_day], changed[changed_days <= last_day])
    assert not torch.equal(original[days > last_day], changed[changed_days > last_day])


@pytest.mark.parametrize("last_day", [None, TEMPORAL_SPLIT.last_day])
def test_features_do_not_depend_on_the_last_baskets_of_their_fold(tmp_path, last_day):
    # The first fold has every fifth customer. Held-out customers are among the first 64.
    modified_trips = {
        customer: [*trips[:-1], (trips[-1][0], ["000"])] if index % 5 == 0 or index < 64 else trips
        for index, (customer, trips) in enumerate(TRIPS.items())
    }
    original, changed = (
        build_snapshot_features(
            create_dataset(tmp_path, trips, LastBasketSplit(0.2, 0.2, last_day)),
            lambda snapshots: snapshots.list_snapshots(VALIDATION)[0],
        )[0]
        for trips in (TRIPS, modified_trips)
    )
    assert torch.equal(original, changed)


def test_evaluation_weights_do_not_depend_on_the_test_split(result, tmp_path):
    trips = replace_baskets_after(TEMPORAL_SPLIT.test_from - 1, ["000", "077"])
    modified = NextBasketTrainer(CONFIG, create_dataset(tmp_path, trips)).train_model()
    assert result.evaluation_files["trees.txt"]
    assert modified.evaluation_files == result.evaluation_files
    for name in ("trees.txt", "trees.safetensors", "stacker.safetensors", "recent_sales.parquet"):
        assert modified.serving_files[name] != result.serving_files[name]


def test_scores_are_calibrated_on_later_baskets_with_unknown_products(tmp_path):
    trips_by_customer = {
        customer: [(day, [*basket, f"99 only on day {day}"]) for day, basket in trips]
        for customer, trips in TRIPS.items()
    }
    result = NextBasketTrainer(CONFIG, create_dataset(tmp_path, trips_by_customer)).train_model()
    model, as_of = NextBasketModel.from_files(result.evaluation_files), TEMPORAL_SPLIT.test_from - 1
    predictions = predict_columns(model, *trips_by_customer.values(), as_of=as_of, k=1)
    baskets = [
        next(basket for day, basket in trips if day > as_of) for trips in trips_by_customer.values()
    ]
    hits = sum(
        (product in basket) / len(basket)
        for (product,), basket in zip(predictions["products"], baskets, strict=True)
    )
    assert sum(score for (score,) in predictions["scores"]) / hits == pytest.approx(1, abs=0.1)


def test_refreshed_sales_raise_a_promoted_product(tmp_path):
    def is_promoted(day):
        return (day - FIRST_DAY) // 6 % 3 == 2

    trips = add_product(TRIPS, "offer", is_promoted)
    dataset = create_dataset(tmp_path, trips)
    settings = {MODEL_METHOD: "1 epochs", "boosted": "60 trees"}
    model = next(fit_backtest_methods(CONFIG, dataset, settings, TrainingCallbacks())).ranker
    as_of = TEMPORAL_SPLIT.last_day + 2

    def predict_offer_score(extra_products):
        later_trips = [(as_of - 1, [f"0{index % 8}0", *extra_products]) for index in range(25)]
        model.refresh_recent_sales(count_daily_sales(trips | {"later": later_trips}))
        predictions = predict_columns(model, TRIPS["shopper0"], as_of=as_of, k=81)
        return predictions["scores"][0][predictions["products"][0].index("offer")]

    assert predict_offer_score(["offer"]) > 1.5 * predict_offer_score([])


def test_stored_model_predicts_like_the_backtested_one(result, methods):
    loaded = NextBasketModel.from_files(result.serving_files)
    histories = [*TRIPS.values(), [], [(FIRST_DAY, ["unknown"])]]
    predictions = predict_columns(loaded, *histories)
    assert predictions == predict_columns(methods[MODEL_METHOD].ranker, *histories)
    assert all(0 < sum(scores) <= 1.001 for scores in predictions["scores"])
    assert predict_columns(loaded, [])["products"] == predictions["products"][-2:-1]


@pytest.mark.parametrize("name", ["boosted", "decayed-frequency"])
def test_fallback_model_predicts_like_its_baseline(dataset, result, methods, name):
    files = build_fallback_files(dataset, name, methods[name].setting)[SERVING_WEIGHTS]
    predictions = predict_columns(
        NextBasketModel.from_files({**result.serving_files, **files}), *TRIPS.values()
    )
    del predictions["embedding"]
    assert predictions == predict_columns(methods[name].ranker, *TRIPS.values())


def test_fallback_with_a_setting_of_an_earlier_release_is_tuned_again(dataset, methods):
    expected = build_fallback_files(dataset, "boosted", methods["boosted"].setting)
    assert build_fallback_files(dataset, "boosted", "with trend") == expected


def test_backtest_reuses_settings(dataset, methods):
    settings = {
        MODEL_METHOD: "2 epochs",
        ABLATED_METHOD: "3 trees",
        "boosted": "3 trees",
        "decayed-frequency": "half-life 7, size exponent 0.25, smoothing 2, sales half-life 0.7",
        "gp-topfreq": "ties go to the oldest",
    }
    refitted = list(fit_backtest_methods(CONFIG, dataset, settings, TrainingCallbacks()))
    assert {method.name: method.setting for method in refitted} == settings
    assert methods.keys() == settings.keys()
    for method in refitted:
        (products,) = predict_columns(method.ranker, TRIPS["shopper1"], k=2)["products"]
        assert {product[:2] for product in products} == {"01"}


def test_snapshots_of_a_split_end_before_it(dataset):
    snapshots = RollingSnapshots(dataset.require_customer_histories())
    for split in (VALIDATION, TEST, SERVING):
        queries = snapshots.list_snapshots(split)[-1].queries
        target_days = queries.days[queries.starts + queries.lengths]
        assert target_days.max() == TEMPORAL_SPLIT.get_last_visible_day(split)
        assert (queries.as_of < target_days).all()


def test_stacker_stays_close_to_the_average_with_few_rows():
    features = torch.randn(20, INPUT_COUNT, generator=torch.Generator().manual_seed(0)) - 3
    rows = StackerRows(features, torch.eye(20)[0], torch.ones(20), torch.zeros(2, 2))
    stacker = fit_stacker([rows])
    assert stacker(stacker.standardize_features(features)).abs().max() < 0.5


def test_network_trainer_imports_without_lightgbm():
    script = "import sys; sys.modules['lightgbm'] = None; import basketry.ml.next_basket.trainer"
    subprocess.run([sys.executable, "-c", script], check=True)
