"""Compares next-basket prediction with the paper's models and all baselines, on three protocols.

    python benchmarks/next_basket.py CONFIG [--protocols time paper] [--models default ...]
    python benchmarks/next_basket.py DIRECTORY --protocols reality-check

`time` holds out the last 14 days, and validates on the 14 before. `paper` holds out the last basket
of 20% of the customers, and validates on another 10%. `reality-check` takes the directory with Li
et al.'s tafeng_merged.json and tafeng_keyset_N.json, and pools the test customers of its folds.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from basketry.config.loader import load_config
from basketry.config.model_settings import NEXT_BASKET_PRESETS, NextBasketSettings
from basketry.console import open_console
from basketry.jobs.curation.stage import curate_transactions
from basketry.ml.data.customer_histories import CustomerHistories
from basketry.ml.data.dataset import load_dataset
from basketry.ml.data.splits import TEST, LastBasketSplit, TemporalSplit
from basketry.ml.model_spec import EvaluationResult
from basketry.ml.models.fallback_models import PurchaseFrequencyModel
from basketry.ml.models.next_basket_fallback import CountBaseline
from basketry.ml.models.next_basket_ranker import NextBasketRanker
from basketry.ml.models.vocabulary import Vocabulary
from basketry.ml.next_basket.baselines import BASELINES, BaselineTuner, create_tree_trainer
from basketry.ml.next_basket.boosted import TreeTrainer
from basketry.ml.next_basket.metrics import NextBasketRanks, rank_targets
from basketry.ml.next_basket.stacker_training import RerankerTrainer
from basketry.ml.next_basket.trainer import iterate_scoring_variants, train_next_basket_model
from basketry.ml.next_basket.training_config import build_training_config

PUBLISHED_BASELINES = {
    "popular, as published": PurchaseFrequencyModel(own=False, popular=True, ties="oldest"),
    "frequent, as published": PurchaseFrequencyModel(own=True, popular=False, ties="oldest"),
    "gp-topfreq, as published": PurchaseFrequencyModel(own=True, popular=True, ties="oldest"),
}
"""Li et al. break ties in favour of the product that was purchased first."""
METRIC_COLUMNS = {
    **{f"Recall@{k}": f"recall_at_{k}" for k in (5, 10, 20)},
    **{f"NDCG@{k}": f"ndcg_at_{k}" for k in (5, 10, 20)},
    **{f"hit rate@{k}": f"hit_rate_at_{k}" for k in (5, 10, 20)},
    "repeat@10": "repeat_recall_at_10",
    "explore@10": "explore_recall_at_10",
}
OVERRIDE_TYPES = {"dimensions": int, "layers": int, "max_epochs": int, "learning_rate": float}

type Overrides = dict[str, float]


def load_reality_check_folds(
    input_directory: Path, output_directory: Path
) -> Iterator[CustomerHistories]:
    """Convert each of Li et al.'s folds to a shard in `output_directory`, and yield its dataset."""
    histories = json.loads((input_directory / "tafeng_merged.json").read_text())
    for keyset_file in sorted(input_directory.glob("tafeng_keyset_*.json")):
        fold = json.loads(keyset_file.read_text())
        draws = {
            customer: draw
            for split_name, draw in (("test", 0), ("val", 0.25), ("train", 1))
            for customer in fold[split_name]
        }
        baskets = [
            [list(map(str, dict.fromkeys(basket))) for basket in histories[customer]]
            for customer in draws
        ]
        days = [[7 * index for index in range(len(trips))] for trips in baskets]
        file = output_directory / f"{keyset_file.stem}.parquet"
        pq.write_table(
            pa.table({"baskets": baskets, "days": days, "holdout_draw": list(draws.values())}), file
        )
        ids = sorted({product for trips in baskets for basket in trips for product in basket})
        nulls = pa.nulls(len(ids), pa.string())
        catalogue = pa.table({"product_id": ids, "name": nulls, "category": nulls})
        yield CustomerHistories([str(file)], catalogue, LastBasketSplit(0.2, 0.1))


def build_published_baseline(
    customers: CustomerHistories, rule: PurchaseFrequencyModel
) -> CountBaseline:
    """Return a baseline whose popularity excludes every customer's last basket, as in Li et al."""
    vocabulary = customers.build_vocabulary(TEST)
    earlier_products = [
        histories.trips.products[histories.trip_ages[histories.trips.basket_index] > 0]
        for histories, _ in customers.iterate_shards()
    ]
    counts = torch.cat(earlier_products).bincount(minlength=len(vocabulary.counts))[1:]
    products = vocabulary.products.drop_columns("baskets").append_column(
        "baskets", [counts.numpy()]
    )
    return CountBaseline(Vocabulary(products, []), rule)


def apply_protocol(protocol: str, customers: CustomerHistories | None) -> CustomerHistories:
    """Return `customers` with the split of `protocol`, which is "time" or "paper"."""
    if customers is None or not isinstance(customers.split_strategy, TemporalSplit):
        raise SystemExit(f'The protocol "{protocol}" needs data with customers and dates.')
    if protocol == "time":
        return customers
    last_day = customers.split_strategy.last_day
    return replace(customers, split_strategy=LastBasketSplit(0.2, 0.1, last_day))


def fit_models(
    tree_trainer: TreeTrainer, name: str, overrides: Overrides
) -> Iterator[tuple[str, str, NextBasketRanker]]:
    """Yield the title, tuned setting and model of each table row for the model `name`."""
    customers = tree_trainer.snapshots.customers
    if name in PUBLISHED_BASELINES:
        yield name, "", build_published_baseline(customers, PUBLISHED_BASELINES[name])
    elif name in BASELINES:
        yield BaselineTuner(tree_trainer).fit_baseline(name, TEST)
    else:
        settings = NextBasketSettings(preset=name, **({} if name == "default" else overrides))
        fit = train_next_basket_model(customers, build_training_config(settings, "auto", seed=0))
        if settings.habits:
            yield f"{name}, the network alone", f"{fit.epoch_count} epochs", fit.model
            RerankerTrainer(tree_trainer, fit).attach_reranker(fit.model, TEST)
        for title, model in iterate_scoring_variants(name, fit.model):
            yield title.replace("_", " "), f"{fit.epoch_count} epochs", model


def evaluate_folds(
    folds: Sequence[TreeTrainer], name: str, overrides: Overrides
) -> Iterator[EvaluationResult]:
    """Yield each row of `fit_models`, with metrics over the test customers of all `folds`.

    Each fold is a `TreeTrainer`, so that the baseline and the default model share their trees.
    """
    results_by_title, query_count = defaultdict(list), 0
    for tree_trainer in folds:
        queries = tree_trainer.snapshots.customers.build_queries(TEST, 10**6)
        for title, setting, model in fit_models(tree_trainer, name, overrides):
            ranks = rank_targets(model, queries)
            tensors = ranks.basket_index + query_count, ranks.ranks, ranks.is_repeat, ranks.deciles
            results_by_title[title].append((setting, *tensors))
        query_count += len(queries)
    for title, fold_results in results_by_title.items():
        settings, *tensors = zip(*fold_results, strict=True)
        metrics = NextBasketRanks(*map(torch.cat, tensors)).compute_metrics()
        yield EvaluationResult(title, "; ".join(settings), metrics)


def format_row(title: str, metrics: dict[str, float]) -> str:
    """Return a Markdown table row."""
    cells = {key: f"{metrics.get(key, 0):.3f}".lstrip("0") for key in METRIC_COLUMNS.values()}
    cells["recall_at_10"] += " ± " + f"{metrics['margin_at_10']:.3f}".lstrip("0")
    return f"| {' | '.join([title, *cells.values()])} |"


def main() -> None:
    """Print one Markdown table for each protocol."""
    model_names = [*BASELINES, *reversed(NEXT_BASKET_PRESETS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    protocols = ["time", "paper", "reality-check"]
    parser.add_argument("--protocols", nargs="+", choices=protocols, default=protocols[:2])
    parser.add_argument("--models", nargs="+", choices=model_names, default=model_names)
    for key, value_type in OVERRIDE_TYPES.items():
        parser.add_argument(f"--{key}", type=value_type, help="overrides the paper's value")
    arguments = parser.parse_args()
    overrides = {key: value for key in OVERRIDE_TYPES if (value := getattr(arguments, key))}
    with open_console(), tempfile.TemporaryDirectory() as temporary_directory:
        for protocol in arguments.protocols:
            if protocol == "reality-check":
                datasets = load_reality_check_folds(arguments.source, Path(temporary_directory))
                folds = [create_tree_trainer(customers, None) for customers in datasets]
                names = [*PUBLISHED_BASELINES, *arguments.models]
            else:
                config = load_config(arguments.source)
                config = config.model_copy(update={"workspace": temporary_directory})
                curate_transactions(config)
                dataset = load_dataset(config)
                customers = apply_protocol(protocol, dataset.customer_histories)
                folds = [create_tree_trainer(customers, dataset.daily_sales)]
                names = arguments.models
            print(f"\n| {protocol} | {' | '.join(METRIC_COLUMNS)} |")
            print("|---" * (len(METRIC_COLUMNS) + 1) + "|")
            for name in names:
                for result in evaluate_folds(folds, name, overrides):
                    print(format_row(result.name, result.metrics), flush=True)


if __name__ == "__main__":
    main()
