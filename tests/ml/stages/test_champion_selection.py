"""Promotion, rollback and fallback models, on a trained project."""

import json
import math
from datetime import date, timedelta

import mlflow
import pandas as pd
import pytest
import torch

from basketry.errors import BasketryError
from basketry.jobs.curation.stage import curate_transactions
from basketry.jobs.inference.stage import score_predictions
from basketry.ml.completion.evaluator import CompletionEvaluator
from basketry.ml.data.dataset import UNIX_EPOCH, load_dataset
from basketry.ml.model_spec import EVALUATION_WEIGHTS, SERVING_WEIGHTS, get_model_spec
from basketry.ml.models.completion_model import FALLBACK_FILE
from basketry.ml.next_basket.fallback import build_fallback_files
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import get_original_number
from basketry.ml.stages.comparison import create_validation_evaluator
from basketry.ml.stages.evaluate import evaluate_model
from basketry.ml.stages.fallback_selection import select_fallback_model
from basketry.ml.stages.promote import promote_model, rollback_model
from basketry.ml.stages.train import train_model
from basketry.model_families import COMPLETION, NEXT_BASKET
from tests.support.project import generate_export

UNDERFIT_SETTINGS = {"dimensions": 1, "heads": 1, "evidence": False}


def get_champion_number(project):
    return int(ModelRegistry(project.config).require_champion().version)


def test_worse_challenger_is_not_promoted_and_an_equal_one_is(
    trained_project, tmp_path, monkeypatch
):
    project = trained_project.copy_without_models(tmp_path)
    assert int(train_model(project.config).version) == 1
    train_model(project.update_config(train=UNDERFIT_SETTINGS).config)
    assert int(promote_model(project.config).version) == 1
    equal_settings = {"dimensions": 32, "heads": 8, "evidence": True, "seed": 1}
    train_model(project.update_config(train=equal_settings).config)
    promote_model(project.config)
    assert get_champion_number(project) == 3

    # Under another split, the champion's evaluation weights were trained on test baskets.
    curate_transactions(project.update_config(curate={"split": "hash"}).config)
    with pytest.raises(BasketryError, match="was trained on baskets"):
        evaluate_model(project.config)
    train_model(project.config)
    compared_dates = set()
    compute_sample_metrics = CompletionEvaluator.compute_sample_metrics

    def record_compared_dates(evaluator, files):
        compared_dates.update(evaluator.queries.covariates["timestamp"].cast("date32").to_pylist())
        return compute_sample_metrics(evaluator, files)

    with monkeypatch.context() as patch:
        patch.setattr(CompletionEvaluator, "compute_sample_metrics", record_compared_dates)
        assert int(promote_model(project.config).version) == 4
    assert min(compared_dates) == load_dataset(trained_project.config).get_holdout().test_start
    train_model(project.update_config(train=UNDERFIT_SETTINGS).config)
    assert int(promote_model(project.config, force=True).version) == 5


def test_challenger_that_is_worse_only_on_the_tail_is_not_promoted(
    trained_project, tmp_path, monkeypatch
):
    project = trained_project.copy_with_models(tmp_path)
    registry = ModelRegistry(project.config)
    marker_files = {EVALUATION_WEIGHTS: {"challenger": b""}}
    challenger = registry.copy_version(registry.require_champion(), marker_files, {})
    registry.set_alias("challenger", challenger)

    def compute_sample_metrics(evaluator, files):
        tail_hits = torch.arange(50.0) % 2 if "challenger" in files else torch.ones(50)
        return {"overall": torch.ones(50), "tail": tail_hits}

    monkeypatch.setattr(CompletionEvaluator, "compute_sample_metrics", compute_sample_metrics)
    assert int(promote_model(project.config).version) == 1
    tags = registry.get_aliased_version("challenger").tags
    assert tags["decision"].startswith("not promoted")
    tail_comparison = json.loads(tags["comparison"])["tail"]
    assert tail_comparison.items() >= {"challenger": 0.5, "champion": 1}.items()


@pytest.mark.parametrize("model_name", [COMPLETION, NEXT_BASKET])
def test_validation_period_is_measured_only_if_no_version_was_trained_on_it(
    trained_project, trained_dataset, model_name
):
    config, spec = trained_project.config, get_model_spec(model_name)
    holdout = spec.get_holdout(trained_dataset)
    evaluator = create_validation_evaluator(config, spec, trained_dataset, [holdout.to_tag()])
    if model_name == COMPLETION:
        days = set(evaluator.queries.covariates["timestamp"].cast("date32").to_pylist())
        assert (min(days), max(days) + timedelta(1)) == (
            holdout.validation_start,
            holdout.test_start,
        )
    else:
        (as_of,) = evaluator.queries.histories.as_of.unique().tolist()
        assert UNIX_EPOCH + timedelta(as_of + 1) == holdout.validation_start
    assert evaluator.is_test_period_after(holdout.validation_start - timedelta(1))
    assert not evaluator.is_test_period_after(holdout.validation_start)
    later = holdout.model_copy(update={"validation_start": holdout.validation_start + timedelta(1)})
    assert not create_validation_evaluator(config, spec, trained_dataset, [later.to_tag()])


def test_one_misleading_period_does_not_decide_promotion(trained_project, tmp_path, monkeypatch):
    project = trained_project.copy_with_models(tmp_path)
    registry, test_files = ModelRegistry(project.config), load_dataset(project.config).test_files

    def compute_sample_metrics(evaluator, files):
        hit_counts = json.loads(files.get("hit_counts", "[5000, 5000]"))
        hit_count = hit_counts[evaluator.dataset.test_files == test_files]
        return {"overall": (torch.arange(10_000) < hit_count).double()}

    def promote_challenger(validation_hit_count, test_hit_count):
        files = {"hit_counts": json.dumps([validation_hit_count, test_hit_count]).encode()}
        challenger = registry.copy_version(
            registry.require_champion(), {EVALUATION_WEIGHTS: files}, {}
        )
        registry.set_alias("challenger", challenger)
        promote_model(project.config)
        return registry.get_version(challenger.version).tags

    monkeypatch.setattr(CompletionEvaluator, "compute_sample_metrics", compute_sample_metrics)
    assert promote_challenger(4600, 5100)["decision"].startswith("not promoted: overall 0.485")
    decision = promote_challenger(7000, 4000)["decision"]
    assert decision.startswith("not promoted: overall in the test period 0.400 against 0.500")
    tags = promote_challenger(5300, 4800)
    assert tags["decision"].startswith("promoted")
    comparison = json.loads(tags["comparison"])["overall"]
    test, validation = comparison["periods"]["test"], comparison["periods"]["validation"]
    assert test["challenger"] < test["champion"] - test["margin"]
    assert (comparison["challenger"], validation["challenger"]) == (0.505, 0.53)
    expected_margin = math.hypot(test["margin"], validation["margin"]) / 2
    assert comparison["margin"] == pytest.approx(expected_margin, abs=1e-5)


def test_fallback_selection_compares_history_with_history(trained_project, tmp_path, monkeypatch):
    project = trained_project.copy_with_models(tmp_path)
    config, spec = project.config, get_model_spec(COMPLETION)
    registry, dataset = ModelRegistry(config), load_dataset(config)
    evaluator = spec.create_evaluator(config, dataset)

    def is_fallback_served(anonymous_accuracy, history_accuracy):
        """The network has an accuracy of 0.4 without history, and of 0.6 with it."""
        accuracies = {"test": 0.4, "test_with_history": 0.6}
        accuracies |= {"ease": anonymous_accuracy, "ease_with_history": history_accuracy}

        def compute_sample_metrics(evaluator, files):
            row = "ease" if FALLBACK_FILE in files else "test"
            return {
                "accuracy": torch.full([9], accuracies[row]),
                "accuracy with history": torch.full([9], accuracies[f"{row}_with_history"]),
            }

        monkeypatch.setattr(CompletionEvaluator, "compute_sample_metrics", compute_sample_metrics)
        scores = {row: {"accuracy_at_10": value} for row, value in accuracies.items()}
        tags = {"scores": json.dumps(scores), "baselines_tried": ""}
        registry.set_tags(registry.require_champion(), tags)
        select_fallback_model(config, registry, spec, dataset, evaluator)
        return "served_by" in registry.require_champion().tags

    assert not is_fallback_served(0.5, 0.59)
    assert not is_fallback_served(0.3, 0.7)
    assert is_fallback_served(0.45, 0.7)


def test_rollback_survives_retraining_and_restores_the_embeddings(
    trained_project, tmp_path, capsys
):
    project = trained_project.copy_with_models(tmp_path)
    project.update_config(next_basket={"enabled": False})
    with pytest.raises(BasketryError, match="was champion before version 1"):
        rollback_model(project.config, COMPLETION)
    project.write_export("april.csv", generate_export(200, day_count=4, first_day=30))
    curate_transactions(project.update_config(train={"warm_start": True}).config)
    new_version = train_model(project.config)
    run = ModelRegistry(project.config).client.get_run(new_version.run_id)
    assert run.data.params["warm_started_from"] == "1"
    comparison = json.loads(promote_model(project.config).tags["comparison"])
    assert (get_champion_number(project), comparison["champions_weights"]) == (2, SERVING_WEIGHTS)

    # A backfill uses the champion that was not trained on later dates.
    score_predictions(project.config)
    score_predictions(project.config, date(2024, 3, 31))
    versions = dict(project.read_rows("basket_completions", "score_date", "model_version"))
    assert (versions[date(2024, 3, 31)], versions[date(2024, 4, 3)]) == (1, 2)
    assert set(project.read_rows("product_embeddings", "model_version")) == {(2,)}

    project.run_cli("rollback", COMPLETION)
    train_model(project.config)
    promote_model(project.config)
    score_predictions(project.config)
    # The restored champion is a copy of version 1 with April's sales.
    champion = ModelRegistry(project.config).require_champion()
    assert (int(champion.version), get_original_number(champion)) == (3, "1")
    for table_name in ("product_embeddings", "covariate_embeddings", "related_products"):
        assert set(project.read_rows(table_name, "model_version")) == {(3,)}
    capsys.readouterr()
    project.run_cli("status", "--json")
    assert "rolled back" in json.loads(capsys.readouterr().out)["models"][0]["notes"][0]


def test_baseline_that_beats_the_network_becomes_the_fallback_model(
    trained_project, tmp_path, caplog
):
    project = trained_project.copy_without_models(tmp_path)
    project.update_config(
        train=UNDERFIT_SETTINGS | {"max_epochs": 1}, promote={"serve_baselines": True}
    )
    train_model(project.config)
    evaluate_model(project.config)
    promote_model(project.config)
    assert "is served, since it beats the network" in "\n".join(caplog.messages)
    assert int(promote_model(project.config).version) == 2
    model = mlflow.pyfunc.load_model("models:/basket-completion@champion")
    predictions = model.predict(pd.DataFrame({"products": [["010"]]}), {"k": 5})
    (prediction,) = predictions.to_dict("records")
    assert sorted(prediction["products"]) == ["011", "012", "013", "014", "015"]
    assert prediction["because_of"] == ["010"] * 5
    assert sum(prediction["scores"]) == pytest.approx(1, 0.01)


def test_frequency_baseline_can_serve_next_baskets(trained_project, tmp_path):
    project = trained_project.copy_with_models(tmp_path)
    registry = ModelRegistry(project.config, NEXT_BASKET)
    dataset = load_dataset(project.config)
    fallback_files = build_fallback_files(dataset, "gp-topfreq", "ties go to the newest")
    fallback_version = registry.copy_version(registry.require_champion(), fallback_files, {})
    registry.set_alias("champion", fallback_version)
    model = mlflow.pyfunc.load_model("models:/next-basket@champion")
    query = pd.DataFrame({"baskets": [[["010", "020"], ["020"]]]})
    (prediction,) = model.predict(query, {"k": 3}).to_dict("records")
    assert (prediction["products"][:2], prediction["scores"][:2]) == (["020", "010"], [0.5, 0.25])
    score_predictions(project.config)
    expected_row_count = len(trained_project.read_table("next_baskets"))
    assert len(project.read_table("next_baskets")) == expected_row_count
