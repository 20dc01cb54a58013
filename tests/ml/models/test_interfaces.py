"""The `Predictor` contract, on an untrained model of each family."""

import json

import pandas as pd
import pyarrow as pa
import pytest
import torch

from basketry.ml.models.basketformer import BasketFormer, NextBasketArchitecture
from basketry.ml.models.classifier import Classifier, TaskNetwork
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.models.interfaces import Predictor
from basketry.ml.models.layers import Architecture
from basketry.ml.models.next_basket_model import NextBasketModel
from basketry.ml.models.rules import Rules
from basketry.ml.models.sales_trends import SalesTrends
from basketry.ml.models.serialization import FORMAT_VERSION, METADATA_FILE
from basketry.ml.models.transformer import BasketTransformer
from basketry.ml.models.vocabulary import Vocabulary
from tests.support.shards import build_catalogue

VOCABULARY = Vocabulary(build_catalogue(5, 4, 3, 2, 1), [])
FEATURES = torch.arange(6)[:, None]
BASKET_FRAME = pd.DataFrame({"products": [["p1", "p2"], ["p3", "unknown id"], []]})
HISTORY_FRAME = pd.DataFrame({"baskets": [[["p1"], ["p2", "p3"]], [["unknown id"]], []]})


def build_completion_model():
    return CompletionModel(VOCABULARY, BasketTransformer(Architecture(16), FEATURES, 0))


def build_next_basket_model():
    network = BasketFormer(NextBasketArchitecture(16, habits=False), FEATURES)
    torch.nn.init.normal_(network.table)
    sales_trends = SalesTrends(torch.ones(1, 6, 2), torch.tensor([0]))
    return NextBasketModel(VOCABULARY, network, sales_trends, last_day=None)


def build_classifier():
    network = TaskNetwork(Architecture(16), FEATURES, 0, 3)
    return Classifier(VOCABULARY, network, torch.eye(6, 16), ["a", "b", "c"], is_same_trip=False)


@pytest.fixture(
    params=[
        (build_completion_model, BASKET_FRAME),
        (build_next_basket_model, HISTORY_FRAME),
        (build_classifier, BASKET_FRAME),
    ],
    ids=["completion", "next-basket", "classification"],
)
def model_and_frame(request):
    build_model, frame = request.param
    torch.manual_seed(0)
    return build_model(), frame


def test_serialization_round_trip_preserves_predictions(model_and_frame):
    model, frame = model_and_frame
    assert isinstance(model, Predictor)
    inputs = model.convert_frame(frame, None)
    expected = model.predict_table(inputs)
    assert len(expected) == len(frame)
    assert type(model).from_files(model.to_files()).predict_table(inputs) == expected


def test_prediction_is_invariant_to_the_spelling_of_ids(model_and_frame):
    model, frame = model_and_frame

    def respell_ids(value):
        return list(map(respell_ids, value)) if isinstance(value, list) else f"\xa0{value.upper()} "

    def predict(frame):
        return model.predict_table(model.convert_frame(frame, None))

    assert predict(frame.map(respell_ids)) == predict(frame)
    assert predict(frame[:1]) != predict(frame[2:])


def test_distinct_product_does_not_resolve_to_another_letter_case():
    files = build_completion_model().to_files() | Rules(distinct_products=["P1", "p1"]).to_files()
    inputs = pa.table({"products": [["P1"], [], ["P2"], ["p2"]]})
    rows = CompletionModel.from_files(files).predict_table(inputs).to_pylist()
    assert rows[0] == rows[1] != rows[2] == rows[3]


def test_warmup_input_gives_one_prediction(model_and_frame):
    model, _ = model_and_frame
    inputs = model.convert_frame(pd.DataFrame(model.create_warmup_input()), None)
    assert len(model.predict_table(inputs)) == 1


def test_newer_format_is_rejected(model_and_frame):
    model, _ = model_and_frame
    files = model.to_files()
    metadata = json.loads(files[METADATA_FILE]) | {"format": FORMAT_VERSION + 1}
    with pytest.raises(ValueError, match=f"newer basketry .* format {FORMAT_VERSION + 1}"):
        type(model).from_files(files | {METADATA_FILE: json.dumps(metadata).encode()})
