"""Serializes a baseline, so that a model version serves it instead of its own model."""

from basketry.ml.data.dataset import Dataset
from basketry.ml.data.splits import SERVING, TEST
from basketry.ml.model_spec import EVALUATION_WEIGHTS, SERVING_WEIGHTS, ModelFiles, Weights
from basketry.ml.models.next_basket_fallback import CountBaseline, serialize_fallback_rule
from basketry.ml.next_basket.baselines import BaselineTuner, create_tree_trainer


def build_fallback_files(
    dataset: Dataset, baseline: str, setting: str
) -> dict[Weights, ModelFiles]:
    """Returns the fallback model's files for each set of weights.

    They have no vocabulary: the product indices and counts are those of the model version.
    """
    customers = dataset.require_customer_histories()
    tuner = BaselineTuner(create_tree_trainer(customers, dataset.daily_sales, setting))

    def build_files(split: int) -> ModelFiles:
        model = tuner.fit_baseline(baseline, split, setting).model
        assert isinstance(model, CountBaseline)
        return serialize_fallback_rule(model.rule) | model.serialize_recent_sales()

    return {SERVING_WEIGHTS: build_files(SERVING), EVALUATION_WEIGHTS: build_files(TEST)}
