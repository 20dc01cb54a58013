"""The spec of next-basket prediction: ranking the products of a customer's next trip."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from basketry.config.schema import Config
from basketry.ml.evaluation.fitted_method import FittedMethod
from basketry.ml.model_spec import (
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


class NextBasketSpec(RecommenderSpec):
    """The repeat network with boosted trees, or BasketFormer and its ablations."""

    predictor = "basketry.ml.models.next_basket_model:NextBasketModel"
    display_metrics = (
        Metric("recall_at_10", "Recall@10"),
        Metric("margin_at_10", "95% margin"),
        Metric("ndcg_at_10", "NDCG@10"),
        Metric("hit_rate_at_10", "hit rate"),
        Metric("repeat_recall_at_10", "repeat"),
        Metric("explore_recall_at_10", "explore"),
    )
    # TIFU-KNN is excluded because it would store a vector for each customer.
    fallback_baselines = ("popular", "gp-topfreq", "decayed-frequency", "boosted")
    architecture_settings = ("dimensions", "layers", "heads", "habits", "preset")

    def describe_evaluation(self, test_metrics: Mapping[str, float] | None) -> str:
        """Returns the title of the score table or, without `test_metrics`, why there is none."""
        if not test_metrics:
            return f"No test trip has a known customer, so {self.model_name} is not evaluated."
        return f"Predicting the next basket ({test_metrics['customers']:,.0f} customers)"

    def build_prediction_schema(self, config: Config, files: ModelFiles) -> PredictionSchema:
        """Returns the schema: a customer's baskets in, and ranked products out."""
        return PredictionSchema(
            required_inputs=["baskets"],
            optional_inputs=["timestamps", "as_of", "store_id"],
            outputs={"products": OutputType.STRING_LIST, "scores": OutputType.DOUBLE_LIST},
            parameters={"k": 10, "kind": "mix"},
        )

    def can_warm_start(self, config: Config, stored_settings: Mapping[str, Any]) -> bool:
        """Returns whether the architecture is unchanged. BasketFormer has no warm start."""
        return config.next_basket.habits and super().can_warm_start(config, stored_settings)

    def create_trainer(
        self, config: Config, data: "Dataset", initial_model: InitialModel | None
    ) -> Trainer:
        """Returns a trainer on the histories, warm-started from `initial_model` if given."""
        from basketry.ml.next_basket.model_trainer import NextBasketTrainer

        return NextBasketTrainer(config, data, initial_model)

    def create_evaluator(self, config: Config, data: "Dataset") -> Evaluator:
        """Returns an evaluator on the test trips of `data`."""
        from basketry.ml.next_basket.evaluator import NextBasketEvaluator

        return NextBasketEvaluator(config, data)

    def fit_backtest_methods(
        self,
        config: Config,
        data: "Dataset",
        settings: Mapping[str, str],
        callbacks: "TrainingCallbacks",
    ) -> Iterator[FittedMethod]:
        """Yields the model, the model without its transformer, and the baselines."""
        from basketry.ml.next_basket.backtest_methods import fit_backtest_methods

        return fit_backtest_methods(config, data, settings, callbacks)

    def build_fallback_files(
        self, data: "Dataset", baseline: str, setting: str
    ) -> dict[Weights, ModelFiles]:
        """Returns the ranking rule or the trees of `baseline` with `setting`."""
        from basketry.ml.next_basket.fallback import build_fallback_files

        return build_fallback_files(data, baseline, setting)
