from datetime import datetime, timedelta
from itertools import chain

import numpy as np
import pyarrow as pa
import pytest
import torch

from basketry.ml.completion.baselines import weighted_counts
from basketry.ml.completion.baselines.pair_search import descend_coordinates
from basketry.ml.completion.baselines.pair_settings import PairSettings
from basketry.ml.completion.baselines.pair_weights import PairModelFitter
from basketry.ml.completion.baselines.serving import fit_serving_baselines
from basketry.ml.completion.baselines.weighted_counts import BasketMatrix
from basketry.ml.completion.baselines.zhang import fit_zhang
from basketry.ml.completion.evaluator import CompletionEvaluator
from basketry.ml.completion.fallback import build_fallback_files
from basketry.ml.data.dataset import Dataset
from basketry.ml.model_spec import EVALUATION_WEIGHTS
from basketry.ml.models.baskets import Baskets
from basketry.ml.models.pair_weight_model import PairWeightModel
from basketry.ml.models.vocabulary import Vocabulary
from tests.ml.completion.baselines.helpers import BASKETS, build_corpus
from tests.support.shards import build_dataset, count_catalogue, train_small_model, write_shard

FIRST_DAY = datetime(2024, 3, 1)


def build_basket(*products):
    return Baskets(torch.tensor(products), torch.tensor([len(products)]), torch.zeros(1, 0))


def fit_model(corpus_files, vocabulary, name, setting):
    fitter = PairModelFitter(BasketMatrix.from_shards(corpus_files, vocabulary))
    return fitter.fit_model(name, PairSettings.from_text(setting))


def compute_scores(directory, name, setting, basket):
    """Returns the pair scores by product index for `basket`, after fitting on `BASKETS`."""
    corpus = build_corpus(directory)
    model = fit_model(corpus.files, corpus.vocabulary, name, setting)
    return model.compute_pair_scores(build_basket(*basket))[0].tolist()


@pytest.mark.parametrize("head_size", [2, 100])
@pytest.mark.parametrize("power", [1, 4])
def test_cooccurrence_is_the_norm_of_shrunk_confidences(tmp_path, monkeypatch, head_size, power):
    monkeypatch.setattr(weighted_counts, "MAX_HEAD_PRODUCTS", head_size)
    scores = compute_scores(tmp_path, "cooccurrence", f"shrinkage 1, power {power}", [1, 3])
    expected = [np.linalg.norm([2 / 4, 1 / 3], power), 1 / 4]
    assert [scores[2], scores[4]] == pytest.approx(expected, abs=1e-5)


def test_zhang_matches_paper_formula(tmp_path):
    model = dict(chain.from_iterable(fit_zhang(build_corpus(tmp_path))))["support 1"]
    scores = model.compute_logits(build_basket(3))[0].tolist()
    # Observed and expected support with product 3: 1/4 and 3/8 for product 1, 1/4 and 1/4 for
    # product 2. Product 4 never co-occurs with it.
    assert [scores[index] - 1 for index in (1, 2, 4)] == pytest.approx([-1 / 3, 0, -1], abs=1e-5)


def test_ease_equals_ridge_regression_on_other_products(tmp_path):
    incidence = np.array([np.isin([1, 2, 3, 4], basket) for basket in BASKETS], float)
    features, target = incidence[:, [0, 2, 3]], incidence[:, 1]
    weights = np.linalg.solve(features.T @ features + 3 * np.eye(3), features.T @ target)
    scores = compute_scores(tmp_path, "ease", "penalty 3", [1, 3])
    assert scores[2] == pytest.approx(weights[0] + weights[1], abs=1e-5)


def test_ease_approximates_pairs_outside_the_best_sellers(tmp_path, monkeypatch):
    monkeypatch.setattr(weighted_counts, "MAX_HEAD_PRODUCTS", 2)
    # Products 4 and 1 have 1 and 4 of the 10 ordered pairs, and share the only basket of product 4.
    scores = compute_scores(tmp_path, "ease", "penalty 3", [4])
    assert scores[1] == pytest.approx((1 - 1 * 4 / 10) / (1 + 3))


def test_basket_weight_falls_with_size_and_age_and_old_baskets_are_dropped(tmp_path, monkeypatch):
    timestamps = [FIRST_DAY, FIRST_DAY + timedelta(7), FIRST_DAY + timedelta(7)]
    files = write_shard(tmp_path / "a", [[1, 2], [1, 3], [1, 4, 5, 6]], timestamp=timestamps)
    vocabulary = Vocabulary(count_catalogue(files, 6), [])

    def compute_confidences():
        model = fit_model(files, vocabulary, "cooccurrence", "size power 1, half life 7")
        return model.compute_pair_scores(build_basket(1))[0, 2:5].tolist()

    assert compute_confidences() == pytest.approx([1 / 4, 1 / 2, 1 / 4])
    monkeypatch.setattr(weighted_counts, "MAX_LINES", 6)
    assert compute_confidences() == pytest.approx([0, 2 / 3, 1 / 3])


def test_setting_text_round_trips_and_rejects_unknown_names():
    settings = PairSettings(size_power=0.5, half_life=28, penalty=100_000, lift=(0.1, -0.25, 0))
    assert PairSettings.from_text(settings.to_text()) == settings
    assert PairSettings.from_text("") == PairSettings()
    with pytest.raises(ValueError, match='"support 2" starts with none of'):
        PairSettings.from_text("support 2")


def test_fallback_file_with_only_the_csr_matrix_keeps_its_scores():
    model = PairWeightModel(
        starts=torch.tensor([0, 0, 1, 1]),
        others=torch.tensor([2], dtype=torch.int32),
        weights=torch.tensor([0.5]),
    )
    scores = model.compute_logits(build_basket(1), torch.tensor([0, 10, 5])).exp()
    assert scores[0, 1:].tolist() == pytest.approx([1.01e-6, 0.5], rel=1e-4)


def test_coordinate_descent_revisits_coupled_fields():
    def compute_objective(settings):
        return -abs(settings.penalty - settings.power) + 1.5 * settings.power

    grid = {"penalty": (0, 1, 2, 3), "power": (1, 2, 3)}
    best = descend_coordinates(PairSettings(), grid, compute_objective)
    assert (best.penalty, best.power) == (3, 3)


def test_serving_baselines_know_products_of_the_holdout_without_dates(tmp_path):
    dataset = build_dataset(tmp_path, 4, [[1, 2]] * 5, [], [[3, 4]] * 3)
    methods = list(fit_serving_baselines(dataset, {"ease": "penalty 1"}))
    assert [(method.name, method.uses_history) for method in methods] == [
        ("popularity", False),
        ("cooccurrence", False),
        ("ease", False),
    ]
    assert methods[2].setting == "penalty 1"
    for method in methods[1:]:
        prediction = method.ranker.predict_table(pa.table({"products": [["p3"]]}), k=1)
        assert prediction["products"].to_pylist() == [["p4"]]


def build_trending_dataset(directory):
    """A basket has product 1, its customer's favourite, and the product on offer in those days."""
    rng, files = np.random.default_rng(0), []
    for name, days in {
        "train": range(40),
        "validation": range(40, 52),
        "test": range(52, 64),
    }.items():
        trips = [(day, int(customer)) for day in days for customer in rng.choice(60, 40)]
        baskets = [
            [1, 2 + customer, 62 + day // 4 * 7 % 10 * 3 + customer % 3] for day, customer in trips
        ]
        columns = {
            "timestamp": [FIRST_DAY + timedelta(day) for day, _ in trips],
            "customer_id": [str(customer) for _, customer in trips],
        }
        files.append(write_shard(directory / name, baskets, **columns))
    return Dataset(None, count_catalogue(files[0], 91), *files)


def test_tuned_adjustments_help_and_are_served_exactly(tmp_path):
    dataset = build_trending_dataset(tmp_path)
    evaluator = CompletionEvaluator(dataset)
    network_files = train_small_model(dataset, max_epochs=1, evidence=False).model.to_files()

    def serve_baseline(name, setting):
        files = build_fallback_files(dataset, name, setting)[EVALUATION_WEIGHTS]
        return {row.name: row.metrics for row in evaluator.evaluate_model(network_files | files)}

    for name, unadjusted_setting in {"cooccurrence": "shrinkage 5", "ease": "penalty 100"}.items():
        with_history, anonymous = evaluator.evaluate_baselines([name])
        assert (with_history.name, anonymous.name) == (f"{name}_with_history", name)
        assert serve_baseline(name, anonymous.setting) == {
            "test": anonymous.metrics,
            "test_with_history": with_history.metrics,
        }
        (unadjusted,) = serve_baseline(name, unadjusted_setting).values()
        assert anonymous.metrics["accuracy_at_3"] > unadjusted["accuracy_at_3"] + 0.05
        assert with_history.metrics["accuracy_at_3"] > anonymous.metrics["accuracy_at_3"] + 0.2


def test_rarest_pairs_are_pruned_above_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("basketry.ml.completion.baselines.corpus.MAX_PAIRS", 40)
    baskets = [[1, 2]] * 9 + [[index, index + 1] for index in range(3, 60)]
    pair_counts = build_corpus(tmp_path, baskets, 60).pair_counts
    assert pair_counts.nnz <= 40
    assert pair_counts[1, 2] == 9
