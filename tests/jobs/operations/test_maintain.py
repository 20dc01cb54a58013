from datetime import date
from pathlib import Path

from basketry.jobs.curation.stage import curate_transactions
from basketry.jobs.inference.stage import score_predictions
from basketry.jobs.operations.maintain import maintain_tables
from basketry.jobs.runtime.storage import open_storage
from basketry.workspace import delta_tables
from basketry.workspace.metadata import AvailabilityMetadata
from tests.support.directories import write_old_file
from tests.support.project import generate_export


def test_retention_deletes_old_versions_but_keeps_the_champion_training_data(
    trained_project, tmp_path, monkeypatch
):
    monkeypatch.setattr("basketry.jobs.operations.maintain.MAX_SMALL_FILES", 1)
    project = trained_project.copy_with_models(tmp_path)
    project.update_config(retention={"prediction_days": 1, "history_days": 0})
    for day in (30, 31):
        project.write_export(f"{day}.csv", generate_export(50, day_count=1, first_day=day))
        curate_transactions(project.config)
    score_predictions(project.config)
    purchases, workspace = project.list_purchases(), project.workspace
    # The champion was trained on version 0 of `baskets`, and version 2 is published.
    obsolete_files = list(map(Path, delta_tables.list_shard_files(workspace, "baskets", 1)))
    assert obsolete_files
    assert all(file.exists() for file in obsolete_files)

    maintain_tables(project.config)

    assert project.list_purchases() == purchases
    assert len(delta_tables.open_table(workspace, "transactions").file_uris()) == 1
    assert set(project.read_rows("basket_completions", "score_date")) == {(date(2024, 4, 1),)}
    for table_name in ("baskets", "transactions"):
        expected_row_count = len(trained_project.read_table(table_name))
        assert len(delta_tables.read_table(workspace, table_name, 0)) == expected_row_count
    assert [file for file in obsolete_files if file.exists()] == []

    table_versions = project.get_table_versions()
    for run_stage in (curate_transactions, score_predictions, maintain_tables):
        run_stage(project.config)
    assert project.get_table_versions() == table_versions


def test_retention_counts_scored_dates_in_every_partitioned_table(project):
    project.update_config(retention={"prediction_days": 3})
    # The last two dates are those of files with a wrong year.
    dates = [*(date(2014, 3, day) for day in (1, 2, 3)), date(2024, 3, 4), date(2204, 3, 5)]
    with open_storage(project.config) as storage:
        frame = storage.spark.createDataFrame([(day, 1) for day in dates], "score_date date, n int")
        storage.overwrite_table("basket_completions", frame, "score_date")
        storage.overwrite_table("next_baskets", frame, "score_date")
        storage.overwrite_table("scored_baskets", frame, "score_date")
        storage.overwrite_table("monitoring", frame)
        storage.publish_stage("", AvailabilityMetadata())
    expired_files = [
        write_old_file(project.workspace.root / path, 31)
        for path in ("checkpoints/next-basket/run.json", "logs/spark.log.2024-03-01")
    ]

    maintain_tables(project.config)

    for table, expected in (
        ("basket_completions", dates[1:]),
        ("next_baskets", dates[1:]),
        ("scored_baskets", dates),
        ("monitoring", dates),
    ):
        assert sorted(row["score_date"] for row in project.read_table(table)) == expected
    assert not any(file.exists() for file in expired_files)
