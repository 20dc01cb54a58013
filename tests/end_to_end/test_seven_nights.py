"""A week of the DAGs' steps, with a different failure on each night."""

from datetime import date

import pytest

from basketry.jobs.ingestion.stage import ingest_exports
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import get_original_number
from tests.support.project import ProjectFixture, generate_export

pytestmark = pytest.mark.scenario
NIGHTLY_STEPS = [
    "ingest",
    "validate transactions",
    "score",
    "validate predictions",
    "monitor",
    "maintain",
]
TRAINING_STEPS = ["curate", "train --model basket-completion", "promote --model basket-completion"]


def test_seven_nights_end_with_the_expected_tables_and_champion(trained_project, tmp_path):
    project = trained_project.copy_with_models(tmp_path / "project").update_config(
        promote={"serve_baselines": False}
    )
    exports = {
        day: generate_export(50, day_count=1, first_day=30 + day, seed=day) for day in range(1, 8)
    }

    def run_steps(steps):
        for step in steps:
            project.run_cli(*step.split())

    def run_night(*export_days):
        for day in export_days:
            project.write_export(f"april-{day}.csv", exports[day])
        run_steps(NIGHTLY_STEPS)

    run_night(1)
    run_night()  # The second day's file is late.
    run_night(2, 3)

    published_rows = project.read_rows(
        "basket_completions", "score_date", "basket_id", "product_id"
    )
    project.write_export("april-4.csv", exports[4].replace("2024-04-04", "soon"))
    with pytest.raises(SystemExit, match="gate failed"):
        run_night()
    assert (
        project.read_rows("basket_completions", "score_date", "basket_id", "product_id")
        == published_rows
    )

    project.write_export("april-4.csv", exports[4])
    project.write_export("april-5.csv", exports[5])
    run_steps(NIGHTLY_STEPS[:2])
    project.kill_at_commit("score", "basket_completions")
    assert set(published_rows) <= set(
        project.read_rows("basket_completions", "score_date", "basket_id", "product_id")
    )
    run_steps(NIGHTLY_STEPS[2:])

    run_night(6)
    project.update_config(train={"dimensions": 1, "heads": 1, "evidence": False})
    run_steps(TRAINING_STEPS)
    registry = ModelRegistry(project.config)
    assert registry.get_aliased_version("challenger").tags["decision"].startswith("not promoted")
    run_night(7)
    run_steps(["score --date 2024-04-02"])

    # Each night's sales make a copy of the champion.
    original_numbers = {
        int(version.version): int(get_original_number(version))
        for version in registry.list_versions()
    }
    assert original_numbers[int(registry.require_champion().version)] == 1
    reference_project = ProjectFixture(tmp_path / "reference").update_config(
        **trained_project.settings
    )
    for file in (project.directory / "exports").iterdir():
        reference_project.write_export(file.name, file.read_bytes())
    ingest_exports(reference_project.config)
    assert (project.read_rows("transactions"), project.read_table("rejected")) == (
        reference_project.read_rows("transactions"),
        [],
    )

    score_dates = [date(2024, 3, 30), *(date(2024, 4, day) for day in (1, 2, 3, 5, 6, 7))]
    baskets_by_date = {
        (timestamp.date(), basket)
        for timestamp, basket in project.read_rows("transactions", "timestamp", "basket_id")
    }
    expected = [
        (day, basket, rank, 1)
        for day, basket in baskets_by_date
        if day >= score_dates[0]
        for rank in range(1, 11)
    ]
    actual = project.read_rows(
        "basket_completions", "score_date", "basket_id", "rank", "model_version"
    )
    assert sorted((*key, original_numbers[number]) for *key, number in actual) == sorted(expected)
    next_basket_rows = project.read_rows("next_baskets", "score_date", "customer_id", "rank")
    assert (sorted({day for day, *_ in next_basket_rows}), len(set(next_basket_rows))) == (
        score_dates,
        len(next_basket_rows),
    )
    assert set(project.read_rows("customer_embeddings", "score_date")) == {(score_dates[-1],)}
    recall_days = {
        day.day
        for day, metric in project.read_rows("monitoring", "score_date", "metric")
        if "recall" in metric
    }
    assert recall_days == set(range(1, 8))
