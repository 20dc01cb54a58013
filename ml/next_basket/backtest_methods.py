"""Fits the methods that a backtest compares."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from basketry.config.schema import Config
from basketry.ml.data.dataset import Dataset
from basketry.ml.data.splits import SERVING
from basketry.ml.evaluation.fitted_method import ABLATED_METHOD, MODEL_METHOD, FittedMethod
from basketry.ml.next_basket import trainer
from basketry.ml.next_basket.baselines import (
    BOOSTED,
    DECAYED_FREQUENCY,
    TREE_COUNT_SETTING,
    BaselineTuner,
    create_tree_trainer,
    parse_setting,
)
from basketry.ml.next_basket.stacker_training import RerankerTrainer
from basketry.ml.next_basket.training_config import build_training_config
from basketry.ml.training.callbacks import TrainingCallbacks

BACKTEST_BASELINES = (BOOSTED, DECAYED_FREQUENCY, "gp-topfreq")
EPOCH_COUNT_SETTING = "{} epochs"


def fit_backtest_methods(
    config: Config, data: Dataset, settings: Mapping[str, str], callbacks: TrainingCallbacks
) -> Iterator[FittedMethod]:
    """Yields the serving model, its ablation and the baselines, fitted on all splits of `data`.

    The model, the ablation and `BOOSTED` share one fit of the trees. A preset of the paper has no
    trees, and so no ablation.
    """
    customers = data.require_customer_histories()
    training_config = build_training_config(
        config.next_basket, config.train.device, config.train.seed
    )
    if values := parse_setting(EPOCH_COUNT_SETTING, settings.get(MODEL_METHOD)):
        training_config = replace(
            training_config, max_epochs=int(values[0]), early_stopping_rounds=None
        )
    fit = trainer.train_next_basket_model(customers, training_config, callbacks)
    model = trainer.train_on_holdout(fit, customers, training_config, callbacks)
    tree_setting = settings.get(BOOSTED, settings.get(ABLATED_METHOD))
    tree_trainer = create_tree_trainer(customers, data.daily_sales, tree_setting)
    has_reranker = training_config.architecture.habits
    if has_reranker:
        RerankerTrainer(tree_trainer, fit).attach_reranker(model, SERVING)
    yield FittedMethod(MODEL_METHOD, EPOCH_COUNT_SETTING.format(fit.epoch_count), model)
    if has_reranker:
        ablation = RerankerTrainer(tree_trainer, None).build_ablated_model(SERVING)
        yield FittedMethod(
            ABLATED_METHOD, TREE_COUNT_SETTING.format(tree_trainer.tree_count), ablation
        )
    tuner = BaselineTuner(tree_trainer)
    for name in BACKTEST_BASELINES:
        yield FittedMethod(*tuner.fit_baseline(name, SERVING, settings.get(name)))
