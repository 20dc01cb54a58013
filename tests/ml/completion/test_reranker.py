"""The reranked model on simulated shops with promotions, launches and a long tail."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from basketry.ml.completion.trainer import train_on_holdout
from basketry.ml.data.daily_sales import count_daily_sales
from basketry.ml.data.dataset import Dataset
from basketry.ml.models.completion_model import CompletionModel
from tests.support.shards import count_catalogue, train_small_model, write_shard

PRODUCT_COUNT, START = 400, datetime(2024, 1, 1)
LAUNCHED_PRODUCT = PRODUCT_COUNT + 1
SPLIT_DAYS = {"train": (0, 28), "validation": (28, 40), "test": (40, 52), "future": (52, 64)}


def get_promoted_product(day):
    return 20 + day // 4


def generate_pairs(day, rng):
    """Returns a day's baskets of two independent products. A launch follows the test split."""
    weights = np.append(np.arange(1, PRODUCT_COUNT + 1) ** -1.2, 0)
    weights[get_promoted_product(day) - 1] = 1.5
    weights[-1] = 0.6 if day >= SPLIT_DAYS["future"][0] else 0
    probabilities = weights / weights.sum()
    return [(rng.choice(len(weights), 2, False, probabilities) + 1).tolist() for _ in range(200)]


@pytest.fixture(scope="module")
def promotion_shop(tmp_path_factory):
    """Returns the stored serving model, the future's queries and targets, and all daily sales."""
    directory, rng, files = tmp_path_factory.mktemp("shop"), np.random.default_rng(0), []
    for split, day_range in SPLIT_DAYS.items():
        rows = [(day, pair) for day in range(*day_range) for pair in generate_pairs(day, rng)]
        timestamps = [START + timedelta(day) for day, _ in rows]
        files.append(write_shard(directory / split, [row[1] for row in rows], timestamp=timestamps))
    dataset = Dataset(None, count_catalogue(files[0], LAUNCHED_PRODUCT), *files[:3])
    model = train_on_holdout(train_small_model(dataset), files[0], files[1] + files[2])
    pairs = [rng.permutation(pair) for _, pair in rows]
    queries = pa.table({"products": [[f"p{pair[0]}"] for pair in pairs], "timestamp": timestamps})
    daily_sales = count_daily_sales([*dataset.all_files, *files[3]], dataset.catalogue)
    return model.to_files(), queries, [f"p{pair[1]}" for pair in pairs], daily_sales


def load_refreshed_model(files, daily_sales):
    model = CompletionModel.from_files(files)
    model.refresh_recent_sales(daily_sales)
    return model


def test_refreshed_sales_reveal_a_promotion_that_began_after_training(promotion_shop):
    files, _, _, daily_sales = promotion_shop
    query = pa.table({"products": [["p1"]], "timestamp": [START + timedelta(58)]})
    refreshed, outdated = (
        model.predict_table(query, k=2)["products"][0].as_py()
        for model in (load_refreshed_model(files, daily_sales), CompletionModel.from_files(files))
    )
    assert f"p{get_promoted_product(58)}" in set(refreshed) - set(outdated)


def test_scores_are_calibrated_on_later_days_with_an_unknown_product(promotion_shop):
    files, queries, targets, daily_sales = promotion_shop
    model = load_refreshed_model(files, daily_sales)
    predictions = model.predict_table(queries, k=PRODUCT_COUNT).to_pylist()
    counts = {row["product_id"]: row["baskets"] for row in model.vocabulary.products.to_pylist()}
    listed = [
        (rank, counts[product_id] <= 5, score, product_id == target)
        for row, target in zip(predictions, targets, strict=True)
        for rank, (product_id, score) in enumerate(zip(row["products"], row["scores"], strict=True))
    ]
    ranks, is_rare, scores, hits = map(np.array, zip(*listed, strict=True))
    assert hits.sum() < 0.95 * len(targets)
    assert scores.sum() == pytest.approx(hits.sum(), rel=0.05)
    assert scores[ranks == 0].sum() == pytest.approx(hits[ranks == 0].sum(), rel=0.2)
    assert scores[is_rare].sum() == pytest.approx(hits[is_rare].sum(), rel=0.5)
