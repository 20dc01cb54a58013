"""A fine-tuned model: the basket transformer with a classification head.

Shapes: B examples, V products plus one, K classes, D dimensions.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .basket_inputs import BasketInputMixin
from .interfaces import Files
from .layers import Architecture
from .serialization import deserialize_model, serialize_model
from .task_features import FEATURE_GROUP_SIZES, TaskBatch, encode_task_batch
from .transformer import BasketTransformer
from .vocabulary import Vocabulary

HIDDEN_SIZE = 64
SUMMARY_SIZE = 16
DROPOUT = 0.3
INFERENCE_BATCH_SIZE = 1024
PRODUCT_WEIGHT_SCALE = 10
"""Raises the effective learning rate of per-product weights, each of which gets few updates."""
TRANSFORMER_PATH, PRODUCT_WEIGHTS_PATH = 0, 1
"""Indices into `TaskNetwork.paths`."""


class TaskNetwork(BasketTransformer):
    """An MLP on an example's features and embeddings, with two optional input paths.

    One path is the transformer's output, and the other is a weight for each purchased product.
    Both can identify individual customers, so they may overfit when labels are few.
    Attribute names are safetensors keys.
    """

    centre: Tensor  # mean of each feature
    spread: Tensor  # standard deviation of each feature
    paths: Tensor  # (2,) true for the optional paths that are enabled
    calibration: Tensor  # (1 + K,) the scale of the logits, followed by each class's offset

    def __init__(
        self,
        architecture: Architecture,
        features: Tensor,
        covariate_token_count: int,
        class_count: int,
    ) -> None:
        super().__init__(architecture, features, covariate_token_count)
        width, feature_count = architecture.dimensions, sum(FEATURE_GROUP_SIZES)
        # The segment embedding that marks the target product.
        self.role = nn.Parameter(torch.randn(width) * 0.02)
        # Per-product weights: V rows for the basket, then V rows for the history.
        self.singles = nn.Parameter(torch.zeros(2 * len(features), class_count))
        self.summary = nn.Linear(2 * width, SUMMARY_SIZE)
        self.from_output = nn.Linear(width + 1, SUMMARY_SIZE, bias=False)
        nn.init.zeros_(self.from_output.weight)
        # The linear skip connection around `head`.
        self.direct = nn.Linear(feature_count + SUMMARY_SIZE, class_count)
        self.head = nn.Sequential(
            nn.Linear(feature_count + SUMMARY_SIZE, HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(HIDDEN_SIZE, class_count),
        )
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("spread", torch.ones(feature_count))
        self.register_buffer("paths", torch.zeros(2, dtype=torch.bool))
        self.register_buffer("calibration", F.pad(torch.ones(1), (0, class_count)))

    def forward(self, batch: TaskBatch) -> Tensor:
        """Returns (B, K) uncalibrated logits for `batch`."""
        baskets, is_target = batch.append_target_product()
        products = torch.cat([baskets.products, batch.product])
        unique_products, inverse = products.unique(return_inverse=True)
        embeddings = self.embed_products(unique_products)
        basket_rows, target_rows = inverse.split([len(is_target), len(batch)])
        target = F.normalize(embeddings.outputs[target_rows])
        summary = self.summary(self._apply_dropout(torch.cat([target, batch.history_embedding], 1)))
        if self.paths[TRANSFORMER_PATH]:
            tokens = embeddings.inputs[basket_rows] + is_target[:, None] * self.role
            token_indices = torch.arange(len(basket_rows), device=basket_rows.device)
            output = F.normalize(self.encode_baskets(baskets, tokens, token_indices))
            similarity = 4 * (output * target).sum(1, keepdim=True)
            summary = summary + self.from_output(
                torch.cat([self._apply_dropout(output), similarity], 1)
            )

        features = ((batch.features - self.centre) / self.spread).clamp(-6, 6) * batch.feature_mask
        head_inputs = torch.cat([features, summary], 1)
        logits: Tensor = self.direct(head_inputs) + self.head(head_inputs)
        if self.paths[PRODUCT_WEIGHTS_PATH]:
            for group_index, group in enumerate((batch.baskets, batch.history)):
                rows = group.products + group_index * len(self.features)
                sums = F.embedding_bag(rows, self.singles, group.starts, mode="sum")
                logits = logits + PRODUCT_WEIGHT_SCALE * sums * (group.sizes[:, None] + 1).rsqrt()
        return logits

    def _apply_dropout(self, unit_vectors: Tensor) -> Tensor:
        """Also scales `unit_vectors` up, since their components are small."""
        return 4 * F.dropout(unit_vectors, DROPOUT, self.training)


@dataclass
class Classifier(BasketInputMixin):
    """A `TaskNetwork` with its input encoding and class labels. Implements `Predictor`."""

    vocabulary: Vocabulary
    network: TaskNetwork
    unit_embeddings: Tensor
    """(V, D) normalized product embeddings, frozen before fine-tuning, for the features."""
    classes: list[str]
    is_same_trip: bool
    """Whether a label describes the basket's own trip instead of a later date."""

    def encode_examples(self, table: pa.Table) -> TaskBatch:
        """Returns the network's input for `table`. `encode_task_batch` lists the columns."""
        return encode_task_batch(
            table, self.vocabulary, self._float_unit_embeddings, self.is_same_trip
        )

    @cached_property
    def _float_unit_embeddings(self) -> Tensor:
        return self.unit_embeddings.float()

    @torch.no_grad()
    def compute_logits(self, batch: TaskBatch) -> Tensor:
        """Returns (B, K) uncalibrated logits for `batch`, on the CPU."""
        device, network = self.network.centre.device, self.network.eval()
        chunks = torch.arange(len(batch)).split(INFERENCE_BATCH_SIZE) if len(batch) else ()
        logits = [network(batch.select_rows(rows).to(device)).cpu() for rows in chunks]
        return torch.cat([torch.zeros(0, len(self.classes)), *logits])

    def compute_probabilities(self, batch: TaskBatch) -> Tensor:
        """Returns (B, K) calibrated class probabilities for `batch`, in float64."""
        calibration = self.network.calibration.cpu()
        return (self.compute_logits(batch) * calibration[0] + calibration[1:]).softmax(1).double()

    def predict_table(self, inputs: pa.Table) -> pa.Table:
        """Classifies each row of `inputs`.

        With two classes, the only column is `score`, the probability of label 1. With more,
        `score` is the probability of the most likely `label`, and `scores` has every class's.
        """
        probabilities = self.compute_probabilities(self.encode_examples(inputs)).numpy()
        classes = pa.array(self.classes)
        if len(classes) == 2:
            return pa.table({"score": probabilities[:, 1]})
        offsets = np.arange(len(inputs) + 1, dtype=np.int32) * len(classes)
        keys = classes.take(np.tile(np.arange(len(classes)), len(inputs)))
        return pa.table(
            {
                "score": probabilities.max(1),
                "label": classes.take(probabilities.argmax(1)),
                "scores": pa.MapArray.from_arrays(offsets, keys, probabilities.ravel()),
            }
        )

    def to_files(self) -> dict[str, bytes]:
        """Returns the serialized model, by file name."""
        # "directions" is the stored key of `unit_embeddings`.
        frozen = nn.ParameterDict({"directions": self.unit_embeddings})
        modules: dict[str, nn.Module] = {"weights": self.network, "frozen": frozen}
        return serialize_model(
            self.vocabulary,
            modules,
            architecture=asdict(self.network.architecture),
            classes=self.classes,
            same_trip=self.is_same_trip,
        )

    @classmethod
    def from_files(cls, files: Files) -> Self:
        """Loads a model from the output of `to_files`."""
        vocabulary, state_dicts, metadata = deserialize_model(files)
        architecture, classes = Architecture(**metadata["architecture"]), metadata["classes"]
        weights = state_dicts["weights"]
        network = TaskNetwork(
            architecture, weights["features"], vocabulary.covariate_token_count, len(classes)
        )
        network.load_state_dict(weights)
        unit_embeddings = state_dicts["frozen"]["directions"]
        return cls(vocabulary, network, unit_embeddings, classes, metadata["same_trip"])
