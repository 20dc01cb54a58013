"""Checks that thirty untidy nights end with the purchases of one clean ingestion, all scored.

    python benchmarks/untidy_nights.py online_retail_2010.parquet [--first-day 2010-03-01]

The source has the columns of UCI's Online Retail II. Files are overwritten, appended to, cut off,
late, overlapping and corrected, some nights are missed, and two jobs are killed after a commit.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import pandas as pd

from basketry.config.loader import load_config
from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.jobs.inference.stage import score_predictions
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.pipeline import run_pipeline
from basketry.workspace import delta_tables
from basketry.workspace.manifest import TableName, Workspace

CONFIG_TEXT = """
[transactions]
path = "exports"
basket = "Invoice"
product = "StockCode"
name = "Description"
quantity = "Quantity"
price = "Price"
timestamp = "InvoiceDate"
customer = "Customer ID"
store = "Country"

[train]
dimensions = 32
max_epochs = 1

[next_basket]
enabled = false
"""
COMPARED_COLUMNS = [
    *("basket_id", "product_id", "customer_id", "store_id"),
    *("timestamp", "quantity", "price"),
]
DAY_COUNT, HISTORY_DAYS = 30, 21
DELIVERIES = [
    *("overwritten", "overwritten", "appended", "cut off", "late", "window", "window"),
    *("corrected", "appended", "overlapping", "corrected by name"),
]
KILLED_JOBS: dict[int, tuple[str, TableName]] = {
    4: ("ingest", "transactions"),
    12: ("score", "basket_completions"),
}
"""By night: the command, and the table after whose commit it is killed."""

type Delivery = dict[str, str]
"""The contents of the files that are written before one ingestion, by name."""


def plan_deliveries(lines: pd.DataFrame) -> Iterator[Delivery]:
    """Yields the files of each night. The last one completes all days of `lines`."""
    days = [rows for _, rows in lines.groupby(lines["InvoiceDate"].dt.date)]
    appended_days: list[pd.DataFrame] = []
    overdue: Delivery = {}
    for index, (rows, kind) in enumerate(zip(days, cycle(DELIVERIES))):
        files, overdue = overdue, {}
        invoices, name = rows["Invoice"].unique(), f"day-{index}.csv"
        if kind == "overwritten":
            files["today.csv"] = _format_rows(rows)
        elif kind == "appended":
            appended_days.append(rows)
            files["log.csv"] = _format_rows(*appended_days)
        elif kind == "cut off":
            overdue[name] = _format_rows(rows)
            files[name] = overdue[name][: len(overdue[name]) // 2]
        elif kind == "late":
            is_late = rows["Invoice"].isin(invoices[::3])
            files[name] = _format_rows(rows[~is_late])
            overdue[f"late-{name}"] = _format_rows(rows[is_late])
        elif kind in ("window", "overlapping"):
            files["window.csv" if kind == "window" else name] = _format_rows(days[index - 1], rows)
        else:
            # A test sale, and a wrong product on every 50th line.
            test_sale = rows[rows["Invoice"] == invoices[len(invoices) // 2]].head(2)
            wrong_rows = rows.assign(StockCode=rows["StockCode"].mask(rows.index % 50 == 0, "X"))
            wrong_rows = pd.concat([wrong_rows, test_sale.assign(Invoice=f"TEST{index}")])
            files[name] = _format_rows(wrong_rows.sort_index(kind="stable"))
            overdue[name if kind == "corrected" else f"fixed-{name}"] = _format_rows(rows)
        yield files
    yield overdue


def _format_rows(*frames: pd.DataFrame) -> str:
    return pd.concat(frames).to_csv(index=False)


def create_project(directory: Path, lines: pd.DataFrame) -> Config:
    """Writes the config, and `lines` as the first export."""
    (directory / "exports").mkdir(parents=True)
    (directory / "basketry.toml").write_text(CONFIG_TEXT)
    lines.to_parquet(directory / "exports" / "history.parquet", index=False)
    return load_config(directory / "basketry.toml")


def kill_after_commit(config: Config, command: str, table: TableName) -> None:
    """Runs `basketry command`, and kills it once it has committed the next version of `table`."""
    workspace = Workspace(config)
    version = (delta_tables.get_latest_version(workspace, table) or 0) + 1
    commit_path = Path(workspace.get_table_uri(table), "_delta_log", f"{version:020}.json")
    arguments = [sys.executable, "-m", "basketry", command]
    with subprocess.Popen(arguments, cwd=workspace.root.parent, start_new_session=True) as process:
        while not commit_path.exists():
            if process.poll() is not None:
                sys.exit(f"{command} ended without a commit to {table}.")
            time.sleep(0.002)
        os.killpg(process.pid, signal.SIGKILL)


def read_table(config: Config, name: TableName, columns: list[str]) -> pd.DataFrame:
    """Returns the published rows of the table `name`, sorted by `columns`."""
    workspace = Workspace(config)
    rows = delta_tables.read_table(workspace, name, workspace.get_table_versions()[name], columns)
    return rows.to_pandas().sort_values(columns, ignore_index=True)


def main() -> None:
    """Plays the nights, and exits with an error if the tables differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--first-day", type=pd.Timestamp, default="2010-03-01")
    arguments = parser.parse_args()
    lines = pd.read_parquet(arguments.source)
    day_offsets = (lines["InvoiceDate"] - arguments.first_day).dt.days
    history = lines[day_offsets.between(-HISTORY_DAYS, -1)]
    new_lines = lines[day_offsets.between(0, DAY_COUNT - 1)]

    with tempfile.TemporaryDirectory() as directory:
        config = create_project(Path(directory, "untidy"), history)
        run_pipeline(config)
        for night, files in enumerate(plan_deliveries(new_lines)):
            print(f"Night {night}: {', '.join(files)}", flush=True)
            for name, content in files.items():
                Path(directory, "untidy", "exports", name).write_text(content)
            command, table = KILLED_JOBS.get(night, ("", "transactions"))
            if command == "ingest":
                kill_after_commit(config, command, table)
            with suppress(BasketryError):  # A cut-off file may fail its gate for one night.
                ingest_exports(config)
            if command == "score":
                kill_after_commit(config, command, table)
            elif night % 3 == 2:
                score_predictions(config)
        ingest_exports(config)
        score_predictions(config)

        clean_config = create_project(Path(directory, "clean"), pd.concat([history, new_lines]))
        ingest_exports(clean_config)
        purchases = read_table(config, "transactions", COMPARED_COLUMNS)
        expected = read_table(clean_config, "transactions", COMPARED_COLUMNS)
        pd.testing.assert_frame_equal(purchases, expected)

        new_baskets = set(purchases["basket_id"][purchases["timestamp"] >= arguments.first_day])
        completions = read_table(config, "basket_completions", ["basket_id", "rank"])
        list_counts = completions[completions["rank"] == 1]["basket_id"].value_counts()
        if new_baskets - set(list_counts.index) or list_counts.max() > 1:
            sys.exit("A basket is not scored exactly once.")
        if set(list_counts.index) - set(purchases["basket_id"]):
            sys.exit("A basket that is no longer a purchase has completions.")
        print(
            f"{len(purchases):,} purchases equal those of one clean ingestion, and each of the "
            f"{len(new_baskets):,} baskets of the {DAY_COUNT} days is scored once."
        )


if __name__ == "__main__":
    main()
