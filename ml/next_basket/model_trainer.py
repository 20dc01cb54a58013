"""The `Trainer` of next-basket prediction: turns the config and the dataset into model files."""

from dataclasses import dataclass

from basketry.config.schema import Config
from basketry.ml.data.dataset import Dataset
from basketry.ml.data.splits import SERVING, TEST, VALIDATION
from basketry.ml.model_spec import InitialModel, TrainingResult
from basketry.ml.next_basket import trainer
from basketry.ml.next_basket.boosted import TreeTrainer
from basketry.ml.next_basket.snapshots import RollingSnapshots
from basketry.ml.next_basket.stacker_training import RerankerTrainer
from basketry.ml.next_basket.training_config import build_training_config
from basketry.ml.runtime import distributed
from basketry.ml.training.callbacks import TrainingCallbacks
from basketry.ml.training.warm_start import WarmStart, serialize_table_rows


@dataclass(frozen=True)
class NextBasketTrainer:
    """Trains the evaluation weights on the training trips, then a copy on all trips."""

    config: Config
    dataset: Dataset
    initial_model: InitialModel | None = None

    def train_model(self, callbacks: TrainingCallbacks | None = None) -> TrainingResult:
        """Returns both sets of weights, and the selected numbers of epochs and trees."""
        callbacks = callbacks or TrainingCallbacks()
        config, histories = self.config, self.dataset.require_customer_histories()
        training_config = build_training_config(
            config.next_basket, config.train.device, config.train.seed
        )
        warm_start = WarmStart(self.initial_model.evaluation_files) if self.initial_model else None
        fit = trainer.train_next_basket_model(histories, training_config, callbacks, warm_start)
        serving_model = trainer.train_on_holdout(fit, histories, training_config, callbacks)
        hyperparameters: dict[str, float] = {"epochs": fit.epoch_count}
        # Only the result of rank 0 is used, and the second stage exchanges nothing between ranks.
        if training_config.architecture.habits and distributed.get_rank() == 0:
            callbacks.on_progress(1, "boosted trees")
            tree_trainer = TreeTrainer(RollingSnapshots(histories, self.dataset.daily_sales))
            reranker_trainer = RerankerTrainer(tree_trainer, fit)
            reranker_trainer.attach_reranker(fit.model, TEST)
            reranker_trainer.attach_reranker(serving_model, SERVING)
            hyperparameters["trees"] = tree_trainer.tree_count
        table_rows = serialize_table_rows(fit.learner, histories.build_vocabulary(VALIDATION))
        return TrainingResult(
            serving_files=serving_model.to_files(),
            evaluation_files=fit.model.to_files() | table_rows,
            training_config=training_config,
            hyperparameters=hyperparameters,
        )
