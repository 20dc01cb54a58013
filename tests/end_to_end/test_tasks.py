"""Fine-tuning, on the simulated export in which each basket has a theme."""

import random
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import date, datetime

import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from basketry.errors import BasketryError, PartialFailureError
from basketry.jobs.inference.stage import score_predictions
from basketry.ml.classification.metrics import compute_classification_metrics
from basketry.ml.classification.pretraining import select_leak_free_baskets
from basketry.ml.classification.trainer import FineTuner, TaskTrainingConfig
from basketry.ml.data.dataset import load_dataset, load_task_examples
from basketry.ml.model_spec import EVALUATION_WEIGHTS
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.version_tags import VersionTags
from basketry.ml.training.callbacks import TrainingCallbacks
from tests.support.project import REPOSITORY_ROOT, generate_export

CHURN_DATE = date(2024, 3, 15)
TASKS = {
    "coupons": {"basket": "receipt", "product": "coupon", "label": "redeemed"},
    "themes": {"basket": "receipt", "label": "kind", "score": "current"},
    "churn": {"customer": "customer", "date": "day", "label": "churned", "score": "current"},
}


@pytest.fixture(scope="module")
def trips(trained_project):
    """Maps each basket id, in order, to its last line plus the list of its `products`."""
    trips_by_id = defaultdict(lambda: {"products": []})
    for line in trained_project.read_table("transactions"):
        trips_by_id[line["basket_id"]] |= line
        trips_by_id[line["basket_id"]]["products"].append(line["product_id"])
    return dict(sorted(trips_by_id.items()))


def generate_label_files(trips):
    """Returns the CSV text of each task.

    A coupon is mostly redeemed if it has the basket's theme. The last two coupons have no label.
    """
    rng, coupons, themes = random.Random(0), [], []
    for basket_id, trip in trips.items():
        theme = trip["product_id"][:2]
        for coupon_theme in (theme, *(f"0{rng.randrange(10)}" for _ in range(2))):
            is_redeemed = rng.random() < (0.7 if coupon_theme == theme else 0.02)
            coupons.append(f"{basket_id},{coupon_theme}{rng.randrange(6)},{int(is_redeemed)}\n")
        themes.append(f"{basket_id},{['tea', 'jam', 'ham'][int(theme) % 3]}\n")
    coupons += ["no such receipt,010,1\n", f"{max(trips)},090,\n", f"{max(trips)},091,\n"]
    customer_ids = sorted({trip["customer_id"] for trip in trips.values()})
    churn = [
        f"{customer_id},{CHURN_DATE},{index % 2}\n"
        for index, customer_id in enumerate(customer_ids)
    ]
    return {
        "coupons": "receipt,coupon,redeemed\n" + "".join(coupons),
        "themes": "receipt,kind\n" + "".join(themes),
        "churn": "customer,day,churned\n" + "".join(churn),
    }


@pytest.fixture(scope="module")
def finetuned_project(trained_project, trips, tmp_path_factory):
    """A project whose `TASKS` are fine-tuned and scored."""
    project = trained_project.copy_with_models(tmp_path_factory.mktemp("finetuned"))
    for name, content in generate_label_files(trips).items():
        project.write_export(f"{name}.csv", content)
    project.update_config(
        tasks={name: keys | {"path": f"exports/{name}.csv"} for name, keys in TASKS.items()}
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("basketry.ml.classification.baselines.FOREST_TRIAL_COUNT", 1)
        project.run_cli("finetune")
    score_predictions(project.config)
    return project


def get_champion_tags(project, task_name):
    return VersionTags(ModelRegistry(project.config, task_name).require_champion().tags)


def load_champion_pyfunc(project, task_name):
    ModelRegistry(project.config)  # Sets MLflow's tracking and registry URIs.
    return mlflow.pyfunc.load_model(f"models:/{task_name}@champion")


def finetune_and_predict(project, examples):
    """Fine-tunes the completion champion on `examples`, and returns their (N, K) probabilities."""
    registry = ModelRegistry(project.config)
    files = registry.download_files(registry.require_champion(), EVALUATION_WEIGHTS)
    pretrained = CompletionModel.from_files(files)
    fine_tuner = FineTuner.from_pretrained(pretrained.network, pretrained.vocabulary, examples, 0)
    model = fine_tuner.train_classifier(
        examples.get_split_mask("train"),
        examples.get_split_mask("validation"),
        TaskTrainingConfig(),
        TrainingCallbacks(),
    )
    return model.compute_probabilities(fine_tuner.encoded_examples).numpy()


def test_task_is_evaluated_with_baselines(finetuned_project):
    scores = get_champion_tags(finetuned_project, "coupons").scores
    for name in ("random", "random_forest", "logistic_regression", "without_pretraining"):
        assert {"precision", "recall", "f1", "auc"} <= scores[name].keys()
    assert scores["test"]["auc"] > 0.85
    assert scores["random"]["auc"] == pytest.approx(0.5, abs=0.06)


def test_pretraining_improves_auc_with_few_labels(finetuned_project):
    scores = get_champion_tags(finetuned_project, "coupons").scores
    assert scores["tenth_of_labels"]["auc"] > scores["tenth_without_pretraining"]["auc"]


def test_mean_score_matches_base_rate(finetuned_project):
    metrics = get_champion_tags(finetuned_project, "coupons").scores["test"]
    assert metrics["mean_score"] == pytest.approx(metrics["base_rate"], rel=0.15)


def test_multiclass_task_is_learned(finetuned_project):
    assert get_champion_tags(finetuned_project, "themes").scores["test"]["auc"] > 0.98


def test_shuffled_labels_give_auc_near_half(finetuned_project):
    examples = load_task_examples(finetuned_project.config, "coupons")
    shuffled_labels = np.random.default_rng(0).permutation(examples.labels)
    rows = examples.rows.drop_columns("label").append_column("label", [shuffled_labels])
    examples = replace(examples, rows=rows)
    probabilities = finetune_and_predict(finetuned_project, examples)
    metrics = compute_classification_metrics(examples, probabilities)
    assert metrics["auc"] == pytest.approx(0.5, abs=0.06)


def test_scores_are_calibrated_to_base_rate_instead_of_file_rate(finetuned_project):
    examples = load_task_examples(finetuned_project.config, "coupons")
    examples = replace(examples, class_rates=[0.98, 0.02])
    scores = finetune_and_predict(finetuned_project, examples)[:, 1]
    assert np.average(scores, weights=examples.sample_weights) == pytest.approx(0.02, rel=0.2)


def test_each_customer_is_in_one_split(finetuned_project):
    splits_by_customer = defaultdict(set)
    for row in load_task_examples(finetuned_project.config, "coupons").rows.to_pylist():
        splits_by_customer[row["customer_id"]].add(row["split"])
    assert {len(splits) for splits in splits_by_customer.values()} == {1}


def test_inputs_exclude_purchases_from_label_date(finetuned_project, trips):
    rows = load_task_examples(finetuned_project.config, "churn").rows.to_pylist()
    assert rows
    for row in rows:
        earlier_trips = [
            trip
            for trip in trips.values()
            if trip["customer_id"] == row["customer_id"] and trip["timestamp"].date() < CHURN_DATE
        ]
        assert row["timestamp"] == max(trip["timestamp"] for trip in earlier_trips)
        assert sorted(row["history"]) == sorted(
            product_id
            for trip in earlier_trips
            if trip["timestamp"] < row["timestamp"]
            for product_id in trip["products"]
        )


def test_pretraining_excludes_baskets_from_label_date(finetuned_project, tmp_path):
    config = finetuned_project.config
    examples = load_task_examples(config, "churn")
    (file,) = select_leak_free_baskets(load_dataset(config), examples, tmp_path).train_files
    assert max(pq.read_table(file)["timestamp"].to_pylist()) < datetime(2024, 3, 15)
    assert f"before {CHURN_DATE}" in get_champion_tags(finetuned_project, "churn").pretrained_source


@pytest.fixture(scope="module")
def scores_by_task(finetuned_project):
    rows = defaultdict(list)
    for row in finetuned_project.read_table("task_scores"):
        rows[row["task"]].append(row)
    return rows


def test_scoring_covers_examples_selected_by_each_task(scores_by_task, trips):
    last_basket_id = max(trips)
    assert {"090", "091"} <= {
        row["product_id"] for row in scores_by_task["coupons"] if row["basket_id"] == last_basket_id
    }
    assert len(scores_by_task["themes"]) == 50
    assert {row["date"] for row in scores_by_task["churn"]} == {date(2024, 3, 31)}
    assert len(scores_by_task["churn"]) == len({trip["customer_id"] for trip in trips.values()})


def test_batch_scores_equal_pyfunc_predictions(finetuned_project, scores_by_task, trips):
    row = scores_by_task["themes"][0]
    trip = trips[row["basket_id"]]
    history = sorted(
        (other["timestamp"], product_id)
        for other in trips.values()
        if other["customer_id"] == trip["customer_id"] and other["timestamp"] < trip["timestamp"]
        for product_id in other["products"]
    )
    inputs = {key: [trip[key]] for key in ("products", "store_id", "timestamp")} | {
        "history": [[product_id for _, product_id in history]],
        "trips": [sorted({str(timestamp) for timestamp, _ in history})],
    }
    model = load_champion_pyfunc(finetuned_project, "themes")
    (prediction,) = model.predict(pd.DataFrame(inputs)).to_dict("records")
    assert (prediction["label"], prediction["score"]) == (row["label"], pytest.approx(row["score"]))
    assert prediction["scores"] == pytest.approx(dict(row["scores"]), abs=1e-5)


def test_model_predicts_without_optional_inputs(finetuned_project):
    model = load_champion_pyfunc(finetuned_project, "coupons")
    inputs = {
        "products": [["010", "011"], ["010", "011"], [], ["new"]],
        "product": ["012", "072", "012", "newer"],
    }
    same_theme, other_theme, *edge_cases = model.predict(pd.DataFrame(inputs))["score"]
    assert same_theme > 0.5 > 0.15 > other_theme
    assert all(0 < score < 1 for score in edge_cases)

    # The target product is removed from its basket, where it would leak the label.
    with_target = pd.DataFrame({"products": [["010", "011", "012"]], "product": "012"})
    assert model.predict(with_target)["score"][0] == pytest.approx(same_theme, rel=1e-4)


def test_malformed_label_file_fails_only_its_task(finetuned_project, tmp_path):
    project = finetuned_project.copy_with_models(tmp_path)
    project.write_export("coupons.csv", "receipt,coupon,redeemed\n,010,1\n")
    with pytest.raises(BasketryError, match=r"coupons was not scored: .*line 2"):
        score_predictions(project.config, date(2024, 3, 29))
    rows = project.read_rows("task_scores", "score_date", "task")
    assert {task for score_date, task in rows if score_date.day == 29} == {"themes", "churn"}


def test_basket_task_catches_up_while_another_task_has_broken_labels(finetuned_project, tmp_path):
    project = finetuned_project.copy_with_models(tmp_path)
    project.write_export("coupons.csv", "receipt,coupon,redeemed\n,010,1\n")
    project.write_export("april.csv", generate_export(100, day_count=2, first_day=30))
    project.run_cli("ingest")
    with pytest.raises(PartialFailureError, match="coupons was not scored"):
        score_predictions(project.config)
    rows = project.read_rows("task_scores", "task", "score_date", "has_lookahead")
    assert Counter(row[1:] for row in rows if row[0] == "themes") == {
        (day, False): 50 for day in (date(2024, 3, 30), date(2024, 3, 31), date(2024, 4, 1))
    }


def test_report_includes_tasks(finetuned_project):
    finetuned_project.run_cli("report")
    page = (finetuned_project.workspace.root / "report.html").read_text()
    assert all(text in page for text in ("Predicting churn", "random forest", "10% of the labels"))
    assert "shopper" not in page  # The prefix of every customer id.
    assert str(REPOSITORY_ROOT) not in page
