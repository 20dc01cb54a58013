"""The `Evaluator` of basket completion: ranks the masked product of each test query."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from torch import Tensor

from basketry.ml.completion.baselines import tuning
from basketry.ml.completion.baselines.pair_weights import PairWeightRanker
from basketry.ml.evaluation.queries import (
    CompletionQueries,
    attach_purchase_history,
    sample_queries,
)
from basketry.ml.evaluation.ranking_metrics import TAIL_DECILES, rank_targets
from basketry.ml.model_spec import (
    HISTORY_ROW_SUFFIX,
    HISTORY_TITLE_SUFFIX,
    MODEL_ROW,
    EvaluationResult,
    ModelFiles,
)
from basketry.ml.models.completion_model import CompletionModel, CompletionRanker
from basketry.ml.recommender_evaluator import MAX_TEST_QUERIES, RecommenderEvaluator
from basketry.workspace.metadata import Holdout


class CompletionEvaluator(RecommenderEvaluator):
    """Evaluates completion models and baselines on the same sample of test queries."""

    default_baselines: Sequence[str] = tuning.DEFAULT_BASELINES
    available_baselines: Sequence[str] = tuple(tuning.BASELINES)

    @property
    def holdout(self) -> Holdout:
        """The holdout of the basket shards."""
        return self.dataset.get_holdout()

    @cached_property
    def queries(self) -> CompletionQueries:
        """Test baskets with one product masked in each."""
        return sample_queries(self.dataset.test_files, self.dataset.catalogue, MAX_TEST_QUERIES)

    @cached_property
    def history_queries(self) -> CompletionQueries | None:
        """`queries` with each customer's earlier purchases. None without customers or dates."""
        return attach_purchase_history(self.queries, self.dataset.all_files)

    @property
    def sample_count(self) -> int:
        """The number of test queries."""
        return len(self.queries)

    def compute_sample_metrics(self, files: ModelFiles) -> dict[str, Tensor]:
        """Returns the top-10 hit rate per basket (baskets,) and per tail product (products,).

        If the queries have purchase histories, the hit rate per basket with them is the last entry.
        """
        model = self._load_model(files)
        ranks = rank_targets(model, self.queries)
        metrics = {
            "accuracy@10": ranks.compute_hit_rates(10),
            "tail accuracy@10": ranks.compute_product_hit_rates(10, TAIL_DECILES),
        }
        if self.history_queries:
            if _uses_history(model):
                ranks = rank_targets(model, self.history_queries)
            metrics[f"accuracy@10{HISTORY_TITLE_SUFFIX}"] = ranks.compute_hit_rates(10)
        return metrics

    def evaluate_model(self, files: ModelFiles) -> Iterator[EvaluationResult]:
        """Yields the metrics with purchase histories, if the model can use any, and without."""
        return self._evaluate_ranker(MODEL_ROW, "", self._load_model(files))

    def evaluate_baselines(self, names: Sequence[str]) -> Iterator[EvaluationResult]:
        """Tunes each baseline of `names` on the validation split, and yields its test metrics."""
        for name, setting, model in tuning.tune_baselines(self.dataset, names):
            model.refresh_recent_sales(self.dataset.daily_sales)
            yield from self._evaluate_ranker(name, setting, model)

    def _load_model(self, files: ModelFiles) -> CompletionModel:
        """Each query then sees the sales up to the night before it, as in nightly scoring."""
        model = CompletionModel.from_files(files)
        model.refresh_recent_sales(self.dataset.daily_sales)
        return model

    def _evaluate_ranker(
        self, name: str, setting: str, ranker: CompletionRanker
    ) -> Iterator[EvaluationResult]:
        if _uses_history(ranker) and self.history_queries:
            metrics = rank_targets(ranker, self.history_queries).compute_metrics()
            yield EvaluationResult(name + HISTORY_ROW_SUFFIX, setting, metrics)
        yield EvaluationResult(name, setting, rank_targets(ranker, self.queries).compute_metrics())


def _uses_history(ranker: CompletionRanker) -> bool:
    if isinstance(ranker, PairWeightRanker):
        return ranker.model.uses_history
    if not isinstance(ranker, CompletionModel):
        return False
    if ranker.fallback_model is not None:
        return ranker.fallback_model.uses_history
    return ranker.cooccurrence is not None
