"""The `Evaluator` of next-basket prediction: ranks the products of each customer's test trip."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from torch import Tensor

from basketry.config.model_settings import NextBasketSettings
from basketry.config.schema import Config
from basketry.ml.data.customer_histories import NextBasketQueries
from basketry.ml.data.dataset import Dataset
from basketry.ml.data.splits import TEST
from basketry.ml.evaluation.ranking_metrics import TAIL_DECILES
from basketry.ml.model_spec import MODEL_ROW, EvaluationResult, ModelFiles
from basketry.ml.models.next_basket_model import NextBasketModel
from basketry.ml.models.next_basket_ranker import NextBasketRanker
from basketry.ml.next_basket import trainer
from basketry.ml.next_basket.baselines import BASELINES, DEFAULT_BASELINES, tune_baselines
from basketry.ml.next_basket.metrics import NextBasketRanks, rank_targets
from basketry.ml.next_basket.training_config import build_training_config
from basketry.ml.recommender_evaluator import MAX_TEST_QUERIES, RecommenderEvaluator
from basketry.workspace.metadata import Holdout

BERT4REC = "bert4rec"
"""The one baseline that is a preset of the network."""


class NextBasketEvaluator(RecommenderEvaluator):
    """Evaluates next-basket models and baselines on the same sample of customers."""

    default_baselines: Sequence[str] = DEFAULT_BASELINES
    available_baselines: Sequence[str] = (*BASELINES, BERT4REC)

    def __init__(self, config: Config, dataset: Dataset) -> None:
        """`config` provides the device and the seed with which presets are trained."""
        super().__init__(dataset)
        self._device, self._seed = config.train.device, config.train.seed

    @property
    def holdout(self) -> Holdout:
        """The holdout of the customer histories."""
        return self.dataset.get_holdout(for_histories=True)

    @cached_property
    def queries(self) -> NextBasketQueries:
        """One history and its next basket for each sampled test customer."""
        return self.dataset.require_customer_histories().build_queries(TEST, MAX_TEST_QUERIES)

    @property
    def sample_count(self) -> int:
        """The number of test customers."""
        return len(self.queries)

    def compute_sample_metrics(self, files: ModelFiles) -> dict[str, Tensor]:
        """Returns Recall@10 per customer (customers,), on all products and on the tail."""
        ranks = self._rank_targets(NextBasketModel.from_files(files))
        return {
            "Recall@10": ranks.compute_hit_rates(10),
            "tail Recall@10": ranks.compute_subset_recall(ranks.deciles >= TAIL_DECILES.start, 10),
        }

    def evaluate_model(self, files: ModelFiles) -> Iterator[EvaluationResult]:
        """Yields the test metrics of the model in `files`."""
        yield self._evaluate_ranker(MODEL_ROW, "", NextBasketModel.from_files(files))

    def evaluate_baselines(self, names: Sequence[str]) -> Iterator[EvaluationResult]:
        """Tunes each baseline of `names` on the validation split, and yields its test metrics."""
        histories = self.dataset.require_customer_histories()
        tuned_names = [name for name in names if name in BASELINES]
        for baseline in tune_baselines(histories, tuned_names, self.dataset.daily_sales):
            yield self._evaluate_ranker(baseline.name, baseline.setting, baseline.model)
        if BERT4REC in names:
            preset = NextBasketSettings.model_validate({"preset": BERT4REC})
            yield from self.evaluate_presets([preset])

    def evaluate_presets(self, presets: Sequence[NextBasketSettings]) -> Iterator[EvaluationResult]:
        """Trains a network with each of `presets`, and yields a row per scoring variant."""
        for settings in presets:
            training_config = build_training_config(settings, self._device, self._seed)
            histories = self.dataset.require_customer_histories()
            fit = trainer.train_next_basket_model(histories, training_config)
            for name, model in trainer.iterate_scoring_variants(settings.preset, fit.model):
                yield self._evaluate_ranker(name, f"{fit.epoch_count} epochs", model)

    def _evaluate_ranker(
        self, name: str, setting: str, ranker: NextBasketRanker
    ) -> EvaluationResult:
        return EvaluationResult(name, setting, self._rank_targets(ranker).compute_metrics())

    def _rank_targets(self, ranker: NextBasketRanker) -> NextBasketRanks:
        """Each query reads only the sales up to its `as_of`."""
        ranker.refresh_recent_sales(self.dataset.daily_sales)
        return rank_targets(ranker, self.queries)
