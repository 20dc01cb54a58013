"""The latency of a one-row prediction by each loaded champion, through MLflow.

python benchmarks/latency.py CONFIG
"""

import argparse
import time
from datetime import date, timedelta

import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from basketry.config.loader import load_config
from basketry.ml.data.dataset import load_dataset
from basketry.ml.registry.client import ModelRegistry
from basketry.model_families import COMPLETION, NEXT_BASKET

QUERY_COUNT = 300


def build_query(model_name: str, baskets: list[list[str]], days: list[int]) -> pd.DataFrame:
    """Returns one input row from a customer's baskets and their dates, in days since 1970."""
    if model_name == COMPLETION:
        return pd.DataFrame({"products": baskets[-1:]})
    timestamps = [str(date(1970, 1, 1) + timedelta(day)) for day in days]
    return pd.DataFrame({"baskets": [baskets], "timestamps": [timestamps]})


def main() -> None:
    """Prints the first, median and 95th-percentile latency of each champion, in ms."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    config = load_config(parser.parse_args().config)
    # A shard is ordered by a hash, so its first rows are a random sample of customers.
    shard = pq.read_table(load_dataset(config).require_customer_histories().files[0])
    for model_name in (COMPLETION, NEXT_BASKET):
        version = ModelRegistry(config, model_name).require_champion()
        model = mlflow.pyfunc.load_model(f"models:/{version.name}/{version.version}")
        latencies_ms = []
        for row in shard[:QUERY_COUNT].select(["baskets", "days"]).to_pylist():
            query = build_query(model_name, **row)
            start_time = time.perf_counter()
            model.predict(query)
            latencies_ms.append(1000 * (time.perf_counter() - start_time))
        median, p95 = np.percentile(latencies_ms, [50, 95])
        print(
            f"{model_name}: first {latencies_ms[0]:.1f} ms, median {median:.1f}, "
            f"95th percentile {p95:.1f}"
        )


if __name__ == "__main__":
    main()
