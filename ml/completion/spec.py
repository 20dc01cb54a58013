"""The spec of basket completion: predicting the product that a basket lacks."""

import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

from basketry.config.schema import Config
from basketry.ml.evaluation.fitted_method import FittedMethod
from basketry.ml.model_spec import (
    HISTORY_ROW_SUFFIX,
    MODEL_ROW,
    Evaluator,
    InitialModel,
    Metric,
    ModelFiles,
    OutputType,
    PredictionSchema,
    RecommenderSpec,
    Trainer,
    Weights,
)

if TYPE_CHECKING:
    from basketry.ml.data.dataset import Dataset
    from basketry.ml.training.callbacks import TrainingCallbacks


class CompletionSpec(RecommenderSpec):
    """The basket transformer with its co-occurrence counts and reranker."""

    predictor = "basketry.ml.models.completion_model:CompletionModel"
    display_metrics = (
        Metric("accuracy_at_10", "accuracy@10"),
        Metric("margin_at_10", "95% margin"),
        Metric("accuracy_at_1", "accuracy@1"),
        Metric("tail_accuracy_at_10", "tail@10"),
    )
    row_titles: ClassVar[Mapping[str, str]] = {
        MODEL_ROW + HISTORY_ROW_SUFFIX: "model, with history",
        **{name + HISTORY_ROW_SUFFIX: f"{name}, with history" for name in ("cooccurrence", "ease")},
    }
    fallback_baselines = ("popularity", "cooccurrence", "zhang", "ease")
    architecture_settings = (
        "dimensions",
        "layers",
        "heads",
        "feed_forward",
        "tied",
        "masking",
        "preset",
    )

    def describe_evaluation(self, test_metrics: Mapping[str, float] | None) -> str:
        """Returns the title of the score table or, without `test_metrics`, why there is none."""
        if not test_metrics:
            return f"No test basket has two products, so {self.model_name} is not evaluated."
        query_count = test_metrics["queries"]
        return f"Predicting the masked product of a test basket ({query_count:,.0f} queries)"

    def build_prediction_schema(self, config: Config, files: ModelFiles) -> PredictionSchema:
        """Returns the schema: a basket in, and ranked products with their attributions out."""
        return PredictionSchema(
            required_inputs=["products"],
            optional_inputs=list_context_inputs(files),
            outputs={
                "products": OutputType.STRING_LIST,
                "scores": OutputType.DOUBLE_LIST,
                "because_of": OutputType.ANY,
            },
            parameters={"k": 10, "discovery": 0.0},
        )

    def create_trainer(
        self, config: Config, data: "Dataset", initial_model: InitialModel | None
    ) -> Trainer:
        """Returns a trainer on the basket shards, warm-started from `initial_model` if given."""
        from basketry.ml.completion.model_trainer import CompletionTrainer

        return CompletionTrainer(config.train, data, initial_model)

    def create_evaluator(self, config: Config, data: "Dataset") -> Evaluator:
        """Returns an evaluator on the test baskets of `data`."""
        from basketry.ml.completion.evaluator import CompletionEvaluator

        return CompletionEvaluator(data)

    def fit_backtest_methods(
        self,
        config: Config,
        data: "Dataset",
        settings: Mapping[str, str],
        callbacks: "TrainingCallbacks",
    ) -> Iterator[FittedMethod]:
        """Yields the model, the model without its transformer, and the baselines."""
        from basketry.ml.completion.backtest_methods import fit_backtest_methods

        return fit_backtest_methods(config, data, settings, callbacks)

    def build_fallback_files(
        self, data: "Dataset", baseline: str, setting: str
    ) -> dict[Weights, ModelFiles]:
        """Returns the pair weights of `baseline`, fitted on `data` with `setting`."""
        from basketry.ml.completion.fallback import build_fallback_files

        return build_fallback_files(data, baseline, setting)


def list_context_inputs(files: ModelFiles) -> list[str]:
    """Returns the optional input columns that describe a trip to the transformer in `files`."""
    covariates = json.loads(files["model.json"])["covariates"]
    # The week is always derived from the timestamp.
    covariate_names = [covariate["name"] for covariate in covariates if covariate["name"] != "week"]
    return ["store_id", "timestamp", "history", *covariate_names]
