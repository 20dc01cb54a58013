"""Adds counts, EASE, recent sales and a reranker to a trained network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from basketry.ml.completion.ease_fitting import fit_ease_weights
from basketry.ml.completion.reranker_training import (
    RERANKER_QUERY_COUNT,
    RerankerExamples,
    build_examples,
    measure_unknown_share,
    train_reranker,
)
from basketry.ml.data.daily_sales import count_daily_sales
from basketry.ml.data.pair_counts import CountAccumulator
from basketry.ml.evaluation.queries import (
    CompletionQueries,
    attach_purchase_history,
    sample_queries,
)
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.training.callbacks import TrainingCallbacks


@dataclass(frozen=True)
class RerankerFit:
    """The evaluation weights, with the state from which the serving weights are derived."""

    model: CompletionModel
    count_accumulator: CountAccumulator
    validation_files: Sequence[str]
    example_sets: list[RerankerExamples]

    @classmethod
    def from_network(
        cls,
        network_model: CompletionModel,
        training_files: Sequence[str],
        validation_files: Sequence[str],
        callbacks: TrainingCallbacks,
    ) -> Self:
        """Counts the shards `training_files`, and trains the reranker on `validation_files`."""
        callbacks.on_progress(0, "counting co-occurrences")
        accumulator = CountAccumulator.from_shards(training_files, network_model.vocabulary)
        visible_files = [*training_files, *validation_files]
        model = _add_counts(network_model, accumulator, training_files, visible_files)
        queries = sample_queries(validation_files, model.vocabulary.products, RERANKER_QUERY_COUNT)
        example_sets = _build_example_sets(model, queries, visible_files, callbacks)
        model.reranker = train_reranker(example_sets)
        model.reranker.unknown_share.fill_(measure_unknown_share(model, queries))
        return cls(model, accumulator, validation_files, example_sets)

    def build_serving_model(
        self,
        network_model: CompletionModel,
        training_files: Sequence[str],
        holdout_files: Sequence[str],
        callbacks: TrainingCallbacks,
    ) -> CompletionModel:
        """Returns `network_model`, which is also trained on `holdout_files`, with all their counts.

        Its reranker learns from the evaluation weights' candidates in both held-out splits. On one
        period alone, it would take that period's promotions for rules.
        """
        callbacks.on_progress(0, "counting co-occurrences")
        all_files = [*training_files, *holdout_files]
        accumulator = self.count_accumulator.add_shards(holdout_files, network_model.vocabulary)
        model = _add_counts(network_model, accumulator, all_files, all_files)
        # A copy, so that the evaluation weights never hold the sales of the test split.
        earlier = self.model
        held_out_model = CompletionModel(
            earlier.vocabulary, earlier.network, earlier.cooccurrence, ease=earlier.ease
        )
        if model.recent_sales:
            held_out_model.set_recent_sales(model.recent_sales.daily_sales)
        test_files = [file for file in holdout_files if file not in self.validation_files]
        queries = sample_queries(test_files, earlier.vocabulary.products, RERANKER_QUERY_COUNT)
        test_sets = _build_example_sets(held_out_model, queries, all_files, callbacks)
        model.reranker = train_reranker([*self.example_sets, *test_sets])
        model.reranker.unknown_share.copy_(earlier.reranker.unknown_share)
        return model


def _add_counts(
    network_model: CompletionModel,
    accumulator: CountAccumulator,
    counted_files: Sequence[str],
    sales_files: Sequence[str],
) -> CompletionModel:
    vocabulary = network_model.vocabulary
    cooccurrence = accumulator.to_cooccurrence_counts(vocabulary)
    ease = fit_ease_weights(counted_files, vocabulary)
    model = CompletionModel(vocabulary, network_model.network, cooccurrence, ease=ease)
    if len(daily_sales := count_daily_sales(sales_files, vocabulary.products)):
        model.set_recent_sales(daily_sales)
    return model


def _build_example_sets(
    model: CompletionModel,
    queries: CompletionQueries,
    history_files: Sequence[str],
    callbacks: TrainingCallbacks,
) -> list[RerankerExamples]:
    """Returns the examples of `queries` as one set, or no set if they have too few baskets."""
    examples = build_examples(
        model,
        attach_purchase_history(queries, history_files) or queries,
        lambda fraction: callbacks.on_progress(fraction, "training the reranker"),
    )
    return [examples] if examples else []
