"""The contract of `ModelSpec`, for the registered families and for a new one."""

import subprocess
import sys

import mlflow
import pandas as pd
import pytest

from basketry.ml.model_spec import (
    SERVING_WEIGHTS,
    get_model_spec,
    list_supported_recommenders,
)
from basketry.ml.models.interfaces import Predictor
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.version_tags import VersionTags
from basketry.ml.report.score_tables import build_score_table
from basketry.ml.stages.evaluate import evaluate_model
from basketry.ml.stages.promote import promote_model
from basketry.ml.stages.train import train_model
from basketry.model_families import MODEL_FAMILIES, ModelFamily, list_recommender_names

TOY_FAMILY = ModelFamily(
    name="best-sellers", spec="tests.ml.toy_family.spec:BestSellerSpec", config_section="train"
)


def test_new_family_needs_only_its_registration(trained_project, tmp_path, monkeypatch):
    model_name = TOY_FAMILY.name
    monkeypatch.setitem(MODEL_FAMILIES, model_name, TOY_FAMILY)
    project = trained_project.copy_without_models(tmp_path)
    config = project.update_config(train={"dimensions": 48}).config
    dataset = get_model_spec(model_name).load_data(config)
    assert model_name in config.model_names
    assert model_name in list_supported_recommenders(dataset)

    train_model(config, model_name)
    table = build_score_table(model_name, evaluate_model(config, model_name=model_name))
    assert table.header == ["", "catalogue coverage"]
    assert table.rows == [["model", pytest.approx(48 / len(dataset.catalogue))]]

    config = project.update_config(train={"dimensions": 8}).config
    train_model(config, model_name)
    assert int(promote_model(config, model_name).version) == 1
    challenger = ModelRegistry(config, model_name).get_aliased_version("challenger")
    assert VersionTags(challenger.tags).decision.startswith("not promoted: coverage")

    pyfunc = mlflow.pyfunc.load_model(f"models:/{model_name}@champion")
    predictions = pyfunc.predict(pd.DataFrame({"products": [["010"]]}), {"k": 1})
    best_seller = max(dataset.catalogue.to_pylist(), key=lambda product: product["baskets"])
    assert predictions["products"].tolist() == [[best_seller["product_id"]]]


@pytest.mark.parametrize("model_name", list_recommender_names())
def test_spec_describes_the_trained_model(trained_project, model_name):
    config, spec = trained_project.config, get_model_spec(model_name)
    registry = ModelRegistry(config, model_name)
    champion = registry.require_champion()
    files = registry.download_files(champion, SERVING_WEIGHTS)
    predictor = spec.predictor_type.from_files(files)
    assert isinstance(predictor, Predictor)

    schema = spec.build_prediction_schema(config, files)
    frame = pd.DataFrame(predictor.create_warmup_input())
    assert list(frame) == list(schema.required_inputs)
    predictions = predictor.predict_table(predictor.convert_frame(frame, None), **schema.parameters)
    assert set(schema.outputs) == set(predictions.column_names) - {"embedding"}
    assert spec.primary_metric.key in VersionTags(champion.tags).scores["test"]

    evaluator = spec.create_evaluator(config, spec.load_data(config))
    assert set(spec.fallback_baselines) <= set(evaluator.available_baselines)
    available, optional = set(evaluator.available_baselines), set(spec.family.optional_baselines)
    assert available - set(evaluator.default_baselines) <= optional <= available


def test_specs_and_registry_do_not_import_torch():
    """`basketry status` and the champion prefetch would take seconds longer."""
    script = (
        "import sys\n"
        "import basketry.ml.registry.client\n"
        "from basketry.ml.model_spec import get_model_spec\n"
        "from basketry.model_families import MODEL_FAMILIES\n"
        "specs = [get_model_spec(name) for name in MODEL_FAMILIES]\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
