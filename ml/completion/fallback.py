"""Serializes a completion baseline, so that a model version serves it instead of its network."""

import safetensors.torch

from basketry.ml.completion.baselines.corpus import TrainingCorpus
from basketry.ml.completion.baselines.pair_settings import PairSettings
from basketry.ml.completion.baselines.pair_weights import PairModelFitter, build_pair_model
from basketry.ml.completion.baselines.weighted_counts import BasketMatrix, keep_largest_per_row
from basketry.ml.completion.baselines.zhang import ZhangRanker, fit_zhang
from basketry.ml.data.dataset import Dataset
from basketry.ml.model_spec import EVALUATION_WEIGHTS, SERVING_WEIGHTS, ModelFiles, Weights
from basketry.ml.models.completion_model import FALLBACK_FILE
from basketry.ml.models.pair_weight_model import PairWeightModel
from basketry.ml.models.recent_sales import RECENT_SALES_FILE, serialize_daily_sales
from basketry.ml.models.vocabulary import Vocabulary

MAX_STORED_PAIRS = 20_000_000


def build_fallback_files(
    dataset: Dataset, baseline: str, setting: str
) -> dict[Weights, ModelFiles]:
    """Returns the fallback model's files for each set of weights.

    The serving copy is fitted on all splits, and the evaluation copy on the training split. Both
    use the product indices of `dataset`, so they fit only a version that was trained on it.
    """
    vocabulary = Vocabulary(dataset.catalogue, [])

    def fit_fallback_model(shard_files: list[str]) -> ModelFiles:
        if baseline == "zhang":
            model = _fit_zhang_model(TrainingCorpus(shard_files, vocabulary), setting)
        else:
            fitter = PairModelFitter(BasketMatrix.from_shards(shard_files, vocabulary))
            model = fitter.fit_model(baseline, PairSettings.from_text(setting))
        files = {FALLBACK_FILE: safetensors.torch.save(model.state_dict())}
        if model.uses_recent_sales:
            files[RECENT_SALES_FILE] = serialize_daily_sales(dataset.daily_sales)
        return files

    return {
        SERVING_WEIGHTS: fit_fallback_model(dataset.all_files),
        EVALUATION_WEIGHTS: fit_fallback_model(dataset.train_files),
    }


def _fit_zhang_model(corpus: TrainingCorpus, setting: str) -> PairWeightModel:
    """Above `MAX_STORED_PAIRS`, each product keeps its largest weights."""
    ranker = next(model for text, model in next(fit_zhang(corpus)) if text == setting)
    assert isinstance(ranker, ZhangRanker)
    weights = ranker.weights
    if weights.nnz > MAX_STORED_PAIRS:
        weights = keep_largest_per_row(weights, max(1, MAX_STORED_PAIRS // corpus.index_count))
    return build_pair_model(weights)
