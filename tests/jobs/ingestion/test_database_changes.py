"""The planning and reconciliation of database rows, on DuckDB and without a database."""

import random
from collections import defaultdict
from datetime import date, datetime
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion.batch_plan import plan_batch
from basketry.jobs.ingestion.database_plan import NULL_PARTITION, PartitionSummary
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.formats.registry import get_file_format
from tests.support import memory_store

DATABASE = {"url": "jdbc:postgresql:shop", "table": "sales", "cursor": "updated"}


def build_row(receipt, sku, day, cursor_day=0, qty=1):
    """Days are of March 2024. `cursor_day` defaults to `day`, and None is a null cursor."""
    updated = None if cursor_day is None else date(2024, 3, cursor_day or day)
    values = {"receipt": receipt, "sku": sku, "qty": qty, "time": datetime(2024, 3, day, 10)}
    return values | {"customer": f"c{receipt}", "store": "north", "updated": updated}


class MemorySnapshot:
    def __init__(self, directory, rows, start_date):
        names = defaultdict(str)
        for row in rows:
            name = str(row["updated"] or NULL_PARTITION)
            names[row["receipt"]] = max(names[row["receipt"]], name)
        self.directory, self.partitions = directory, defaultdict(list)
        for row in rows:
            if names[row["receipt"]] >= str(start_date or ""):
                self.partitions[names[row["receipt"]]].append(row)
        self.summaries = {
            name: PartitionSummary(str(sorted(map(str, rows))), len(rows))
            for name, rows in self.partitions.items()
        }

    def stage_partitions(self, names):
        exports = {}
        for name in names:
            path = str(self.directory / f"{name}.parquet")
            pq.write_table(pa.Table.from_pylist(self.partitions[name]), path)
            exports[name] = Export(path, f"database:sales@{name}", get_file_format(path), "")
        return exports


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = memory_store.MemoryProject(tmp_path)
    project.update_config(transactions={"path": None, "database": DATABASE})

    def fetch_snapshot(section, settings, start_date):
        return MemorySnapshot(tmp_path, project.rows, start_date)

    planner = partial(plan_batch, fetch_snapshot=fetch_snapshot)
    monkeypatch.setattr(memory_store, "plan_batch", planner)
    return project


def ingest_rows(project, *rows):
    project.rows = rows
    project.ingest_exports()
    return project.list_purchases()


def list_rejections(project):
    return project.read_rows("rejected", "basket_id", "product_id", "reason")


def test_deleted_rows_are_superseded_until_they_are_restored(project):
    rows = [build_row("r1", "A", 1), build_row("r1", "B", 1), build_row("r2", "A", 2)]
    ingest_rows(project, *rows)
    assert ingest_rows(project, rows[0]) == ["r1 A"]
    assert list_rejections(project) == [("r1", "B", "superseded"), ("r2", "A", "superseded")]
    assert ingest_rows(project, *rows) == ["r1 A", "r1 B", "r2 A"]
    assert list_rejections(project) == []


def test_basket_that_is_updated_after_the_lookback_replaces_its_lines(project):
    recent_row = build_row("r2", "A", 12)
    ingest_rows(project, *(build_row("r1", sku, day=9, cursor_day=1) for sku in "AAB"), recent_row)
    updated_rows = [build_row("r1", "A", 9, 1), build_row("r1", "C", 9, 13)]
    assert ingest_rows(project, *updated_rows, recent_row) == ["r1 A", "r1 C", "r2 A"]


def test_deleted_return_restores_its_sale(project):
    rows = [build_row("r1", "A", 1), build_row("r2", "A", 2)]
    refund = build_row("r3", "A", 3, qty=-1) | {"customer": "cr1"}
    assert ingest_rows(project, *rows, refund) == ["r2 A"]
    assert ingest_rows(project, *rows) == ["r1 A", "r2 A"]


def test_sale_is_kept_if_its_cursor_moves_before_the_lookback(project):
    recent_row = build_row("r2", "A", 4, cursor_day=20)
    ingest_rows(project, build_row("r1", "A", 1, cursor_day=None), recent_row)
    assert ingest_rows(project, build_row("r1", "A", 1), recent_row) == ["r1 A", "r2 A"]


def test_future_cursor_does_not_skip_later_rows(project):
    rows = [build_row("r1", "A", 1), build_row("r2", "A", 1) | {"updated": date(2999, 1, 1)}]
    ingest_rows(project, *rows)
    assert ingest_rows(project, *rows, build_row("r3", "A", 2)) == ["r1 A", "r2 A", "r3 A"]


def test_reused_receipt_number_does_not_replace_a_purged_sale(project):
    project.update_config(gates={"max_reused_key_share": 1})
    recent_row = build_row("r2", "A", 2, cursor_day=20)
    ingest_rows(project, build_row("r1", "A", 1), recent_row)
    assert ingest_rows(project, build_row("r1", "B", 3, 21), recent_row) == ["r1 A", "r1 B", "r2 A"]


def test_emptied_table_stops_ingestion_unless_the_limit_allows_it(project):
    rows = [build_row(f"r{index}", "A", 1) for index in range(20)]
    ingest_rows(project, *rows)
    with pytest.raises(BasketryError, match=r"no longer has 20 stored lines.*max_deleted_share"):
        ingest_rows(project)
    project.update_config(transactions={"database": DATABASE | {"max_deleted_share": 1}})
    assert ingest_rows(project, rows[0]) == ["r0 A"]


def test_empty_table_is_an_error_on_the_first_run(project):
    with pytest.raises(BasketryError, match=r"transactions\.database\.table has no rows"):
        ingest_rows(project)


def test_changed_mapping_reads_all_rows_and_keeps_purged_dates(project):
    rows = [build_row("r1", "A", 1), build_row("r2", "A", 2), build_row("r3", "A", 3, 20)]
    ingest_rows(project, *rows)
    project.update_config(transactions={"basket": ["store", "receipt"]})
    assert ingest_rows(project, *rows[1:]) == ["north|r2 A", "north|r3 A", "r1 A"]
    assert list_rejections(project) == []


def test_longer_lookback_corrects_earlier_rows(project):
    recent_row = build_row("r2", "A", 2, cursor_day=20)
    ingest_rows(project, build_row("r1", "A", 1), recent_row)
    assert ingest_rows(project, build_row("r1", "B", 1), recent_row) == ["r1 A", "r2 A"]
    project.update_config(transactions={"database": DATABASE | {"lookback_days": 30}})
    assert ingest_rows(project, build_row("r1", "B", 1), recent_row) == ["r1 B", "r2 A"]


def test_database_continues_a_workspace_of_files_without_duplicates(project):
    project.update_config(transactions={"path": "exports", "database": None})
    project.write_sales("sales.csv", "r1 A", "r2 A", "r2 B")
    project.ingest_exports()
    project.update_config(transactions={"path": None, "database": DATABASE})
    rows = [build_row("r2", "A", 1), build_row("r2", "B", 1), build_row("r3", "A", 2)]
    assert ingest_rows(project, *rows) == ["r1 A", "r2 A", "r2 B", "r3 A"]


def test_forgotten_customer_is_not_ingested_again(project):
    rows = [build_row("r1", "A", 1), build_row("r2", "A", 1)]
    ingest_rows(project, *rows)
    project.forget_customer("cr1")
    assert ingest_rows(project, *rows, build_row("r3", "A", 1)) == ["r2 A", "r3 A"]


def test_purchases_equal_the_table_after_random_changes(project):
    project.update_config(transactions={"database": DATABASE | {"lookback_days": 2}})
    rng, rows = random.Random(0), []
    for day in range(2, 10):
        for row in rng.sample(rows, min(3, len(rows))):
            row |= {"sku": rng.choice("ABC"), "qty": rng.randint(1, 3)}
            row["updated"] = date(2024, 3, day)
        recent_rows = [row for row in rows if row["time"].day == day - 1]
        for row in rng.sample(recent_rows, min(2, len(recent_rows))):
            rows.remove(row)
        for sale_day in rng.choices([day - 1, day], k=10):
            rows.append(build_row(f"r{sale_day}-{rng.randrange(4)}", rng.choice("ABC"), sale_day))
        ingest_rows(project, *rows)
        expected = [(row["receipt"], row["sku"], float(row["qty"])) for row in rows]
        actual = project.read_rows("transactions", "basket_id", "product_id", "quantity")
        assert actual == sorted(expected)
        assert project.get_metadata().purchase_count == len(rows)
