"""Basket completion accuracy of every preset and baseline, on the data of any config.

    python benchmarks/accuracy.py CONFIG [--split hash time] [--models default ease ...]

Queries come from baskets of 2 to 48 products, among products with at least 5 training baskets, and
deciles rank those products. Hyperparameters are selected on the validation split. The config's
workspace is not modified.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from basketry.config.loader import load_config
from basketry.config.model_settings import COMPLETION_PRESETS, TrainSettings
from basketry.config.schema import CurateSettings
from basketry.console import open_console
from basketry.jobs.curation.stage import curate_transactions
from basketry.ml.completion.baselines.corpus import TrainingCorpus
from basketry.ml.completion.baselines.pair_search import PAIR_BASELINES, PairBaselineTuner
from basketry.ml.completion.baselines.pair_weights import PairWeightRanker
from basketry.ml.completion.baselines.tuning import BASELINES, tune_baseline
from basketry.ml.completion.trainer import train_completion_model
from basketry.ml.completion.training_config import build_training_config
from basketry.ml.data.dataset import Dataset, load_dataset
from basketry.ml.evaluation.queries import (
    CompletionQueries,
    attach_purchase_history,
    sample_queries,
)
from basketry.ml.evaluation.ranking_metrics import TAIL_DECILES, rank_targets
from basketry.ml.model_spec import EvaluationResult
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.models.vocabulary import Vocabulary

MIN_BASKET_COUNT, MAX_BASKET_SIZE = 5, 48
DISCOVERY = 0.7

type Metrics = dict[str, float]


def assign_eligible_deciles(dataset: Dataset) -> Dataset:
    """Returns `dataset` with deciles of only the products with `MIN_BASKET_COUNT` baskets."""
    ranks = np.arange(len(dataset.catalogue))
    eligible_count = int((dataset.catalogue["baskets"].to_numpy() >= MIN_BASKET_COUNT).sum())
    deciles = pa.array(ranks * 10 // eligible_count + 1, mask=ranks >= eligible_count)
    catalogue = dataset.catalogue.drop_columns("decile").append_column("decile", deciles)
    return replace(dataset, catalogue=catalogue)


def evaluate_baseline(
    name: str,
    dataset: Dataset,
    validation_queries: CompletionQueries,
    test_queries: CompletionQueries,
) -> Iterator[EvaluationResult]:
    """Yields the baseline's test metrics. The tail's are from the best setting for the tail."""
    if name in PAIR_BASELINES:
        best = PairBaselineTuner(dataset, validation_queries).tune_baseline(name)
        tail_best = PairBaselineTuner(
            dataset,
            validation_queries,
            lambda ranks: ranks.compute_decile_accuracy(10, TAIL_DECILES),
        ).tune_baseline(name)
    else:
        corpus = TrainingCorpus(dataset.train_files, Vocabulary(dataset.catalogue, []))
        metric_names = ["accuracy_at_10", "tail_accuracy_at_10"]
        best, tail_best = tune_baseline(name, corpus, validation_queries, metric_names)
    metrics = rank_targets(best.model, test_queries).compute_metrics()
    if tail_best.model is not best.model:
        tail_metrics = rank_targets(tail_best.model, test_queries).compute_metrics()
        metrics |= {key: value for key, value in tail_metrics.items() if key.startswith("tail")}
    yield EvaluationResult(name, f"{best.setting} (tail: {tail_best.setting})", metrics)
    uses_history = isinstance(best.model, PairWeightRanker) and best.model.model.uses_history
    if uses_history and (queries := attach_purchase_history(test_queries, dataset.all_files)):
        metrics = rank_targets(best.model, queries).compute_metrics()
        yield EvaluationResult(f"{name}, with history", "", metrics)


def evaluate_preset(
    preset: str, dataset: Dataset, queries: CompletionQueries
) -> Iterator[EvaluationResult]:
    """Trains `preset`, and yields its metrics on `queries`, then those of its variants."""
    fit = train_completion_model(
        dataset.catalogue,
        dataset.train_files,
        dataset.validation_files,
        dataset.test_files,
        build_training_config(TrainSettings(preset=preset)),
    )
    model, setting = fit.model, f"{fit.epoch_count} epochs, upsampling {fit.upsampling:.3g}"
    model.refresh_recent_sales(dataset.daily_sales)
    yield EvaluationResult(preset, setting, rank_targets(model, queries).compute_metrics())
    if not model.cooccurrence:
        return
    ranks = rank_targets(CompletionModel(model.vocabulary, model.network), queries)
    yield EvaluationResult(f"{preset}, the network alone", "", ranks.compute_metrics())
    ranks = rank_targets(model, queries, DISCOVERY)
    yield EvaluationResult(f"{preset}, discovery {DISCOVERY}", "", ranks.compute_metrics())
    if history_queries := attach_purchase_history(queries, dataset.all_files):
        ranks = rank_targets(model, history_queries)
        yield EvaluationResult(f"{preset}, with history", "", ranks.compute_metrics())


def evaluate_models(dataset: Dataset, names: Sequence[str]) -> Iterator[EvaluationResult]:
    """Yields the table rows of the baselines and presets in `names`."""
    dataset = assign_eligible_deciles(dataset)
    validation_queries, test_queries = (
        sample_queries(files, dataset.catalogue, query_count, MIN_BASKET_COUNT, MAX_BASKET_SIZE)
        for files, query_count in ((dataset.validation_files, 15_000), (dataset.test_files, 40_000))
    )
    for name in names:
        if name in BASELINES:
            yield from evaluate_baseline(name, dataset, validation_queries, test_queries)
        else:
            yield from evaluate_preset(name, dataset, test_queries)


def format_cells(metrics: Metrics) -> list[str]:
    """Returns the cells for accuracy@1, accuracy@10 and tail accuracy@10."""

    def format_metric(key: str) -> str:
        return f"{metrics[key]:.3f}".lstrip("0") if key in metrics else "-"

    return [
        format_metric("accuracy_at_1"),
        f"{format_metric('accuracy_at_10')} ± {format_metric('margin_at_10')}",
        f"{format_metric('tail_accuracy_at_10')} ± {format_metric('tail_margin_at_10')}",
    ]


def format_table(results: dict[str, dict[str, Metrics]]) -> str:
    """Returns a Markdown table of `results`, which are keyed by split and then by row name."""
    titles = [{"hash": "random"}.get(split, split) for split in results]
    header = ["model", *(cell for title in titles for cell in (f"{title}: @1", "@10", "tail"))]
    rows = [
        [name, *(cell for scores in results.values() for cell in format_cells(scores[name]))]
        for name in next(iter(results.values()))
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def main() -> None:
    """Runs the benchmark with the command-line arguments, and prints a Markdown table."""
    models = [*BASELINES, *reversed(COMPLETION_PRESETS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--split", nargs="+", choices=["hash", "time"], default=["hash", "time"])
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    arguments = parser.parse_args()
    results: dict[str, dict[str, Metrics]] = {split: {} for split in arguments.split}
    with open_console(), tempfile.TemporaryDirectory() as workspace:
        for split in arguments.split:
            overrides = {"workspace": workspace, "curate": CurateSettings(split=split)}
            config = load_config(arguments.config).model_copy(update=overrides)
            curate_transactions(config)
            for name, setting, metrics in evaluate_models(load_dataset(config), arguments.models):
                print(name, *format_cells(metrics), setting, sep="  ", flush=True)
                results[split][name] = metrics
    print(format_table(results))


if __name__ == "__main__":
    main()
