"""Incremental ingestion of files that are late, repeated, corrected or deleted."""

import os
import random
import shutil
from datetime import datetime

import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.readers.export import Export
from tests.support.project import CSV_HEADER, ProjectFixture


def test_copied_renamed_or_deleted_file_changes_no_table(project, monkeypatch):
    path = project.write_sales("a.csv", "1 tea", "1 tea")
    ingest_exports(project.config)
    initial_versions = project.get_table_versions()
    shutil.copy(path, path.with_name("copy.csv"))
    os.utime(path, (0, 0))
    ingest_exports(project.config)
    path.rename(path.with_name("renamed.csv"))
    ingest_exports(project.config)
    monkeypatch.delattr(Export, "open_stream")  # An unmodified file must not be opened again.
    ingest_exports(project.config)
    shutil.rmtree(path.parent)
    ingest_exports(project.config)
    assert project.get_table_versions() == initial_versions
    assert project.list_purchases() == ["1 tea", "1 tea"]


def test_changed_file_replaces_the_receipts_that_it_contains(memory_project):
    memory_project.write_sales(
        "export.csv", "1 tea", "2 tea 1 2", "2 jam 1 2", "2 milk 0 2", "3 ham 1 2"
    )
    memory_project.ingest_exports()
    memory_project.write_sales("export.csv", "2 bread 1 2", "3 ham 1 2", "4 eggs 1 3")
    memory_project.ingest_exports()
    assert memory_project.list_purchases() == ["1 tea", "2 bread", "3 ham", "4 eggs"]
    assert set(memory_project.read_rows("rejected", "basket_id", "reason")) == {("2", "superseded")}


def test_corrected_date_replaces_a_basket_and_a_later_refund_does_not(memory_project):
    for day in (1, 2):
        memory_project.write_sales("export.csv", f"1 tea 1 {day}", f"1 jam 1 {day}")
        memory_project.ingest_exports()
    memory_project.write_sales("export.csv", "1 jam -1 5", "2 eggs 1 5")
    memory_project.ingest_exports()
    rows = memory_project.read_rows("transactions", "product_id", "timestamp")
    assert [(product, timestamp.day) for product, timestamp in rows] == [("eggs", 5), ("tea", 2)]


def test_corrected_file_clears_its_rejected_lines(memory_project):
    memory_project.write_export(
        "a.csv", f'{CSV_HEADER}1,tea,1,2024-03-01,,\n2,"jam,1,2024-03-01,,\n'
    )
    memory_project.ingest_exports()
    assert memory_project.read_rows("rejected", "source_line", "reason") == [(3, "malformed line")]
    memory_project.write_sales("a.csv", "1 tea", "2 jam")
    memory_project.ingest_exports()
    assert (memory_project.list_purchases(), memory_project.read_table("rejected")) == (
        ["1 tea", "2 jam"],
        [],
    )


def test_overlapping_exports_are_deduplicated_without_losing_lines(memory_project):
    memory_project.write_sales("a.csv", "1 tea", "1 tea", "2 jam", "3 eggs")
    memory_project.ingest_exports()
    memory_project.write_sales("b.csv", "3 eggs", "3 bread", "3 eggs -1 2")
    memory_project.ingest_exports()
    assert memory_project.list_purchases() == ["1 tea", "1 tea", "2 jam", "3 bread"]
    assert memory_project.read_rows("rejected", "basket_id", "reason") == [
        ("3", "duplicate"),
        ("3", "return"),
        ("3", "void"),
    ]


def test_late_file_uses_the_date_order_of_earlier_files(memory_project):
    first_path = memory_project.write_export("a.csv", f"{CSV_HEADER}1,tea,1,15/03/2024,,\n")
    memory_project.ingest_exports()
    first_path.unlink()
    memory_project.write_export("late.csv", f"{CSV_HEADER}2,jam,1,02/03/2024,,\n")
    memory_project.ingest_exports()
    assert memory_project.read_rows("transactions", "basket_id", "timestamp") == [
        ("1", datetime(2024, 3, 15)),
        ("2", datetime(2024, 3, 2)),
    ]


def test_new_settings_apply_to_stored_lines_and_keep_lines_of_deleted_files(memory_project):
    deleted_path = memory_project.write_sales("a.csv", "1 tea", "1 bag")
    memory_project.write_sales("b.csv", "2 bag", "2 jam")
    memory_project.update_config(transactions={"exclude_products": ["tea"], "store": None})
    memory_project.ingest_exports()
    deleted_path.unlink()
    memory_project.update_config(transactions={"exclude_products": ["bag"], "store": "store"})
    memory_project.ingest_exports()
    assert memory_project.read_rows("transactions", "product_id", "store_id") == [
        ("jam", "north"),
        ("tea", None),
    ]
    assert memory_project.read_rows("rejected", "product_id") == [("bag",), ("bag",)]


def test_baskets_without_a_key_are_identified_by_file_and_line(project):
    def ingest_content(content, **settings):
        project.write_export("a.txt", content)
        ingest_exports(project.update_config(transactions=settings).config)
        return [purchase.removeprefix("exports/a.txt") for purchase in project.list_purchases()]

    project.set_column_mapping(layout="baskets")
    assert ingest_content("tea\ntea\n") == [":1 tea", ":2 tea"]
    assert ingest_content("tea\ntea\njam\n") == [":1 tea", ":2 tea", ":3 jam"]
    with pytest.raises(BasketryError, match='changed_file = "replaces" or "adds"'):
        ingest_content("eggs\n")
    assert ingest_content("eggs\n", changed_file="replaces") == [":1 eggs"]
    assert ingest_content("milk\n", changed_file="adds") == ["#2:1 milk", ":1 eggs"]


@pytest.mark.parametrize("seed", range(2))
def test_every_line_is_stored_once_whatever_the_file_order_and_partitioning(spark, tmp_path, seed):
    rng = random.Random(seed)
    lines = [
        f"{basket},{rng.choice([*'abcde', ''])},{rng.choice([1, 1, 1, 2, 0, -1, 'x'])},"
        f"2024-03-{1 + basket % 5:02},c{basket},s\n"
        for basket in range(40)
        for _ in range(rng.randint(1, 6))
    ]
    # Three overlapping ranges, whose boundaries may fall inside a basket.
    boundaries = sorted(rng.sample(range(1, len(lines)), 4))
    lines_by_file = {
        "a.csv": lines[: boundaries[1]],
        "b.csv": lines[boundaries[0] : boundaries[3]],
        "c.csv": lines[boundaries[2] :],
    }
    expected_locations = [
        (f"exports/{name}", index + 2)
        for name, file_lines in lines_by_file.items()
        for index in range(len(file_lines))
    ]

    def ingest_batches(batches, partition_count):
        project = ProjectFixture(tmp_path / str(partition_count))
        categories = ("rejected", "unreadable", "missing_id")
        project.update_config(gates={f"max_{category}_share": 1 for category in categories})
        original_count = spark.conf.get("spark.sql.shuffle.partitions")
        spark.conf.set("spark.sql.shuffle.partitions", partition_count)
        try:
            for file_names in batches:
                for name in file_names:
                    project.write_export(name, CSV_HEADER + "".join(lines_by_file[name]))
                ingest_exports(project.config)
        finally:
            spark.conf.set("spark.sql.shuffle.partitions", original_count)
        stored_rows = project.read_table("transactions") + project.read_table("rejected")
        locations = sorted((row["source_file"], row["source_line"]) for row in stored_rows)
        assert locations == expected_locations
        rejections = project.read_rows("rejected", "basket_id", "product_id", "reason")
        return project.read_rows("transactions"), rejections

    shuffled_batches = rng.sample([["c.csv"], ["b.csv", "a.csv"]], 2)
    assert ingest_batches([["a.csv", "b.csv", "c.csv"]], 1) == ingest_batches(shuffled_batches, 5)
