"""Simulated customers with repeat purchases, as history shards, model inputs and exports.

A trip is a pair of a day (since 1970) and a list of product ids.
"""

import random
from collections import Counter
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from basketry.config.model_settings import NextBasketSettings
from basketry.ml.data.customer_histories import CustomerHistories
from basketry.ml.data.splits import TemporalSplit
from basketry.ml.models.recent_sales import DAILY_SALES_SCHEMA
from basketry.ml.next_basket.trainer import train_next_basket_model
from basketry.ml.next_basket.training_config import build_training_config
from tests.support.project import CSV_HEADER

FIRST_DAY, DAY_COUNT, CATEGORY_COUNT = 19_723, 80, 8
"""The data starts on 2024-01-01. The validation and test periods are 10 days each."""
TEMPORAL_SPLIT = TemporalSplit(FIRST_DAY + 60, FIRST_DAY + 70, FIRST_DAY + DAY_COUNT - 1)
SMALL_PAPER_SETTINGS = {"layers": 1, "learning_rate": 0.003, "max_epochs": 2, "max_products": 12}
"""Overrides with which the paper's presets train in seconds."""


def generate_trips(customer_count=160, seed=0):
    """Return the trips of each customer id.

    A customer buys from one category C, with ids 0C0 to 0C9: two staples with probability .9 each,
    and one random product.
    """
    rng, trips_by_customer = random.Random(seed), {}
    for index in range(customer_count):
        products = [f"0{index % CATEGORY_COUNT}{item}" for item in range(10)]
        staples, gap_days = rng.sample(products, 2), rng.randint(4, 9)
        trips_by_customer[f"shopper{index}"] = [
            (
                FIRST_DAY + day,
                sorted({rng.choice(products), *(item for item in staples if rng.random() < 0.9)}),
            )
            for day in range(rng.randrange(gap_days), DAY_COUNT, gap_days)
        ]
    return trips_by_customer


def add_product(trips_by_customer, product, is_sold_on=lambda day: True):
    """Return a copy with `product` in every trip whose day satisfies `is_sold_on`."""
    return {
        customer: [
            (day, [*basket, product] if is_sold_on(day) else basket) for day, basket in trips
        ]
        for customer, trips in trips_by_customer.items()
    }


def count_daily_sales(trips_by_customer):
    """Return the trips as a table of `DAILY_SALES_SCHEMA`."""
    counts = Counter(
        (day, product)
        for trips in trips_by_customer.values()
        for day, basket in trips
        for product in basket
    )
    rows = [(*key, count) for key, count in sorted(counts.items())]
    return pa.table(list(zip(*rows, strict=True)), schema=DAILY_SALES_SCHEMA)


def to_date(day):
    """Convert days since 1970 to a date."""
    return date(1970, 1, 1) + timedelta(day)


def format_export(trips_by_customer, get_name=lambda day, product: f"Item {product}"):
    """Return the trips as the text of a CSV export."""
    return CSV_HEADER.replace("store", "store,name") + "".join(
        f"{customer}-{index},{product},1,{to_date(day)} 10:00,{customer},north,"
        f"{get_name(day, product)}\n"
        for customer, trips in trips_by_customer.items()
        for index, (day, products) in enumerate(trips)
        for product in products
    )


def build_history_table(*histories, as_of=None):
    """Return a model input with one row for each list of trips."""
    baskets = [[products for _, products in trips] for trips in histories]
    days = [[day for day, _ in trips] for trips in histories]
    return pa.table(
        {
            "baskets": pa.array(baskets, pa.list_(pa.list_(pa.string()))),
            "days": pa.array(days, pa.list_(pa.int32())),
            "as_of": pa.array([as_of] * len(histories), pa.int32()),
        }
    )


def write_customer_histories(
    directory, trips_by_customer, split_strategy=TEMPORAL_SPLIT, shard_count=1
):
    """Write the trips as shards in `directory`, and return their `CustomerHistories`."""
    customer_count, histories = len(trips_by_customer), trips_by_customer.values()
    table = build_history_table(*histories).append_column(
        "holdout_draw", [[index / customer_count for index in range(customer_count)]]
    )
    files = [str(directory / f"histories{index}") for index in range(shard_count)]
    for index, file in enumerate(files):
        pq.write_table(table.take(list(range(index, customer_count, shard_count))), file)
    ids = sorted({product for trips in histories for _, basket in trips for product in basket})
    catalogue = {
        "product_id": ids,
        "name": pa.nulls(len(ids), pa.string()),
        "category": [product[:2] for product in ids],
    }
    return CustomerHistories(files, pa.table(catalogue), split_strategy)


def build_test_config(**settings):
    """Return a small CPU training config, with `settings` as overrides of `[next_basket]`."""
    defaults = {"dimensions": 32, "max_epochs": 2}
    return build_training_config(NextBasketSettings(**defaults | settings), "cpu", 0)


def train_small_model(customers, **settings):
    """Return the `NextBasketFit` of `build_test_config(**settings)`."""
    return train_next_basket_model(customers, build_test_config(**settings))


def predict_columns(model, *histories, as_of=None, **params):
    """Return the model's output columns as lists, with one row for each list of trips."""
    return model.predict_table(build_history_table(*histories, as_of=as_of), **params).to_pydict()
