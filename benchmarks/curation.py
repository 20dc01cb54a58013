"""The time of the gates, and of ingesting one more day, after a month and a year of exports.

python benchmarks/curation.py [--lines-per-day 50000]
"""

import argparse
import functools
import importlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

CONFIG_TEXT = """
[transactions]
path = "exports"
basket = "receipt"
product = "sku"
timestamp = "time"
store = "store"
quantity = "quantity"
"""


def generate_daily_sales(day_index: int, line_count: int) -> pa.Table:
    """Returns one day's lines. Receipt ids are random, so Delta cannot skip files by them."""
    rng, basket_count = np.random.default_rng(day_index), line_count // 9
    basket_indices = np.sort(rng.integers(basket_count, size=line_count))
    popularity = 1 / (np.arange(30_000) + 30)
    opening_time = np.datetime64("2023-01-01T08:00:00") + np.timedelta64(day_index, "D")
    return pa.table(
        {
            "receipt": rng.integers(2**62, size=basket_count)[basket_indices],
            "sku": rng.choice(len(popularity), line_count, p=popularity / popularity.sum()),
            "time": opening_time
            + np.sort(rng.integers(12 * 3600, size=basket_count))[basket_indices].astype("m8[s]"),
            "store": rng.integers(147, size=basket_count)[basket_indices],
            "quantity": rng.choice([1, 2, -1], line_count, p=[0.9, 0.099, 0.001]),
        }
    )


def measure_gate_time() -> None:
    """Curates the project in the working directory, and prints the gates' share of the time.

    The share includes the import of Great Expectations, which a job overlaps with Spark's start.
    """
    start_time = time.perf_counter()
    from basketry.config.loader import load_config
    from basketry.expectations import shard_suite
    from basketry.jobs.curation import stage as curation_stage
    from basketry.jobs.ingestion import batch
    from basketry.jobs.ingestion import stage as ingestion_stage

    gate_seconds = []

    def record_duration(function):
        @functools.wraps(function)
        def call_with_timer(*arguments):
            call_start_time = time.perf_counter()
            result = function(*arguments)
            gate_seconds.append(time.perf_counter() - call_start_time)
            return result

        return call_with_timer

    record_duration(importlib.import_module)("great_expectations")
    batch.measure_batch = record_duration(batch.measure_batch)
    ingestion_stage.run_gate = record_duration(ingestion_stage.run_gate)
    curation_stage.run_gate = record_duration(curation_stage.run_gate)
    shard_suite.build_checks = record_duration(shard_suite.build_checks)
    curation_stage.curate_transactions(load_config())
    total_seconds = time.perf_counter() - start_time
    terms = " + ".join(f"{seconds:.1f}" for seconds in gate_seconds)
    gate_share = sum(gate_seconds) / total_seconds
    print(f"curation {total_seconds:.0f} s, of which gates {terms} s: {gate_share:.1%}")


def measure_incremental_ingestion(day_count: int, lines_per_day: int) -> float:
    """Curates `day_count` days, and returns the seconds that ingesting one more day takes."""
    with tempfile.TemporaryDirectory() as directory:
        export_directory = Path(directory, "exports")
        export_directory.mkdir()
        Path(directory, "basketry.toml").write_text(CONFIG_TEXT)
        for day_index in range(day_count):
            sales = generate_daily_sales(day_index, lines_per_day)
            pa.parquet.write_table(sales, export_directory / f"{day_index:03}.parquet")
        print(f"\n{day_count} days, {day_count * lines_per_day:,} lines", flush=True)
        subprocess.run(
            [sys.executable, Path(__file__).absolute(), "--gates"], cwd=directory, check=True
        )
        sales = generate_daily_sales(day_count, lines_per_day)
        pa.csv.write_csv(sales, export_directory / "night.csv")
        start_time = time.perf_counter()
        subprocess.run([sys.executable, "-m", "basketry", "ingest"], cwd=directory, check=True)
        return time.perf_counter() - start_time


def main() -> None:
    """Prints the ingestion time of one more day, after a month and after a year of exports."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines-per-day", type=int, default=50_000)
    parser.add_argument("--gates", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.gates:
        measure_gate_time()
        return
    month_seconds = measure_incremental_ingestion(30, arguments.lines_per_day)
    year_seconds = measure_incremental_ingestion(365, arguments.lines_per_day)
    print(
        f"\nOne more day: {month_seconds:.1f} s after a month, {year_seconds:.1f} s after a year, "
        f"{year_seconds / month_seconds:.2f}x"
    )


if __name__ == "__main__":
    main()
