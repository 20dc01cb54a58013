"""Every basket is scored once, and rows from a model that has seen later data say so."""

import json
from collections import Counter
from datetime import date

import pytest
from pyspark.sql import functions as F

from basketry.errors import GateError, PartialFailureError
from basketry.expectations.runner import Check
from basketry.jobs.inference import completions
from basketry.jobs.inference.stage import score_predictions
from basketry.jobs.ingestion.erasure import republish_line_counts
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.operations.monitor import monitor_predictions
from basketry.jobs.operations.validate import validate_table
from basketry.jobs.runtime.storage import open_storage
from basketry.workspace.scoring_gap import ScoringGap, find_scoring_gap
from tests.support.project import generate_export

FIRST_SCORE_DATE, APRIL_1, APRIL_2 = date(2024, 3, 30), date(2024, 4, 1), date(2024, 4, 2)
MARCH_31 = date(2024, 3, 31)


@pytest.fixture
def project(trained_project, tmp_path):
    """Trained up to FIRST_SCORE_DATE, of which the 50 baskets are scored."""
    return trained_project.copy_with_models(tmp_path)


@pytest.fixture
def scored_ids(monkeypatch):
    """Has one sorted list of basket ids for each pass of the completion model."""
    passes, complete_baskets = [], completions.complete_baskets

    def record_pass(snapshot, baskets, model_files):
        passes.append(sorted(row.basket_id for row in baskets.select("basket_id").collect()))
        return complete_baskets(snapshot, baskets, model_files)

    monkeypatch.setattr(completions, "complete_baskets", record_pass)
    return passes


def ingest_days(project, name, first_day, day_count, *extra_lines):
    """Each of `extra_lines` is `receipt,sku,timestamp`."""
    export = generate_export(50 * day_count, day_count, first_day)
    for line in extra_lines:
        receipt, sku, timestamp = line.split(",")
        export += f"{receipt},{sku},1,{timestamp},shopper1,north,Item [b]{sku}\n"
    project.write_export(name, export)
    ingest_exports(project.config)


def read_score_dates(project):
    """Returns the score date of each basket, and asserts that it has exactly one list."""
    rows = project.read_rows("basket_completions", "basket_id", "score_date", "rank")
    assert set(Counter((basket_id, rank) for basket_id, _, rank in rows).values()) == {1}
    return {basket_id: score_date for basket_id, score_date, _ in rows}


def test_one_pass_catches_up_on_missed_nights_and_late_files(project, scored_ids, capsys):
    late_date = date(2024, 3, 10)
    ingest_days(project, "april.csv", 30, 3, "late,010,2024-03-10 10:00:00")
    capsys.readouterr()
    project.run_cli("status", "--json")
    assert json.loads(capsys.readouterr().out)["unscored"] == {
        "is_outdated": True,
        "days": ["2024-03-10", "2024-03-31", "2024-04-01", "2024-04-02"],
        "baskets": 151,
    }
    project.run_cli("status")
    assert "Not scored yet: 151 new baskets (2024-03-10, " in capsys.readouterr().out

    score_predictions(project.config)

    assert list(map(len, scored_ids)) == [151]
    expected = dict.fromkeys([FIRST_SCORE_DATE, MARCH_31, APRIL_1, APRIL_2], 50) | {late_date: 1}
    assert Counter(read_score_dates(project).values()) == expected
    assert set(project.read_rows("basket_completions", "score_date", "has_lookahead")) == {
        (day, day == late_date) for day in expected
    }
    assert find_scoring_gap(project.workspace) == ScoringGap()

    monitor_predictions(project.config)
    rows = project.read_rows("monitoring", "score_date", "metric", "samples")
    measured_days = {day for day, metric, _ in rows if metric == "accuracy_at_10"}
    assert measured_days == {MARCH_31, APRIL_1, APRIL_2}

    validate_table(project.config, "predictions")
    with open_storage(project.config) as storage:
        storage.open_for_update("basket_completions").delete("basket_id = 'late'")
        storage.republish_tables()
    with pytest.raises(GateError, match="1 baskets have no suggestion"):
        validate_table(project.config, "predictions")


def test_changed_baskets_are_rescored_and_removed_ones_are_dropped(project, scored_ids):
    removed, moved, reassigned, edited, repeated, *_ = read_score_dates(project)
    previous_rows = project.read_table("basket_completions")
    basket_id = F.col("basket_id")
    with open_storage(project.config) as storage:
        table = storage.open_for_update("transactions")
        table.delete(basket_id == removed)
        table.update(basket_id == moved, {"timestamp": "timestamp - interval 2 days"})
        table.update(basket_id == reassigned, {"customer_id": "'shopper1'"})
        table.update(basket_id == edited, {"product_id": "'099'"})
        table.update(basket_id == repeated, {"source_id": "source_id + 1"})
        republish_line_counts(storage)
    with pytest.raises(GateError, match="2 baskets have completions, but no longer exist"):
        validate_table(project.config, "predictions")
    ingest_days(project, "night.csv", 30, 1)

    score_predictions(project.config)

    assert {name for name in scored_ids[0] if name.startswith("r29")} == {moved, reassigned, edited}
    score_dates = read_score_dates(project)
    assert (removed in score_dates, score_dates[moved]) == (False, date(2024, 3, 28))
    rows = project.read_table("basket_completions")
    changed_ids = {removed, moved, reassigned, edited}
    assert all(row in rows for row in previous_rows if row["basket_id"] not in changed_ids)
    validate_table(project.config, "predictions", FIRST_SCORE_DATE)


def test_sales_after_midnight_do_not_displace_the_full_day(project, scored_ids, capsys):
    ingest_days(
        project,
        "night-1.csv",
        *(30, 1),
        *("span,010,2024-03-31 23:59:00", "span,011,2024-04-01 00:01:00"),
    )
    score_predictions(project.config)
    validate_table(project.config, "predictions")
    monitor_predictions(project.config)

    assert Counter(read_score_dates(project).values()) == {FIRST_SCORE_DATE: 50, MARCH_31: 51}
    next_basket_dates = {day for (day,) in project.read_rows("next_baskets", "score_date")}
    assert next_basket_dates == {FIRST_SCORE_DATE, MARCH_31, APRIL_1}
    capsys.readouterr()
    project.run_cli("status", "--json")
    metrics = json.loads(capsys.readouterr().out)["monitoring"]
    dates_by_metric = {row["metric"]: row["score_date"] for row in metrics}
    for metric in ("accuracy_at_10", "unknown_share", "next_trip_recall_at_10"):
        assert dates_by_metric[metric] == str(MARCH_31)

    # `score.days` widens the period, but a later night does not score a basket again.
    ingest_days(project, "night-2.csv", 31, 1)
    score_predictions(project.update_config(score={"days": 4}).config)
    assert {name[:3] for name in scored_ids[1]} == {"r28", "r31"}
    assert read_score_dates(project)["span"] == MARCH_31


def test_backfill_does_not_hide_a_gap_and_monitoring_excludes_its_lookahead(project):
    score_predictions(project.config, date(2024, 3, 29))
    for table_name in ("basket_completions", "next_baskets"):
        assert set(project.read_rows(table_name, "score_date", "has_lookahead")) == {
            (date(2024, 3, 29), True),
            (FIRST_SCORE_DATE, False),
        }
    for day in (date(2024, 3, 29), FIRST_SCORE_DATE):
        monitor_predictions(project.update_config(monitor={"max_drift": 0.4}).config, day)
    rows = project.read_rows("monitoring", "score_date", "metric")
    assert set(rows) == {(FIRST_SCORE_DATE, "drift"), (FIRST_SCORE_DATE, "unknown_share")}

    ingest_days(project, "april.csv", 30, 2)
    score_predictions(project.config, APRIL_1)
    assert find_scoring_gap(project.workspace).baskets == 50
    score_predictions(project.config)
    assert Counter(read_score_dates(project).values())[MARCH_31] == 50


def test_model_that_fails_its_gate_catches_up_later_and_stops_no_other(project, monkeypatch):
    ingest_days(project, "night-1.csv", 30, 1)
    with monkeypatch.context() as patch:
        failed_check = Check("broken", 1, "The lists are broken.", max_value=0)
        patch.setattr(
            completions.prediction_suite, "build_completion_checks", lambda *_: [failed_check]
        )
        with pytest.raises(PartialFailureError, match=r"(?s)completion was not scored.*broken"):
            score_predictions(project.config)
    assert set(read_score_dates(project).values()) == {FIRST_SCORE_DATE}
    assert (MARCH_31,) in project.read_rows("next_baskets", "score_date")
    assert find_scoring_gap(project.workspace) == ScoringGap(True, [MARCH_31], 50)

    ingest_days(project, "night-2.csv", 31, 1)
    score_predictions(project.config)
    expected = dict.fromkeys([FIRST_SCORE_DATE, MARCH_31, APRIL_1], 50)
    assert Counter(read_score_dates(project).values()) == expected
    assert find_scoring_gap(project.workspace) == ScoringGap()


def test_baskets_outside_the_retention_period_are_not_tracked(project, scored_ids):
    project.update_config(retention={"prediction_days": 3})
    ingest_days(project, "night.csv", 30, 1, "late,010,2024-03-10 10:00:00")
    score_predictions(project.config)
    assert len(scored_ids[0]) == 50
    assert min(project.read_rows("scored_baskets", "score_date")) == (date(2024, 3, 29),)


def test_undated_data_is_scored_for_every_batch_since_the_last_run(project, scored_ids):
    for name in ("tables", "published.json"):
        (project.workspace.root / name).rename(project.directory / f"old-{name}")
    project.update_config(transactions={"timestamp": None}, next_basket={"enabled": False})
    ingest_exports(project.config)
    ingest_days(project, "batch-1.csv", 30, 1)
    score_predictions(project.config)
    ingest_days(project, "batch-2.csv", 31, 1)
    ingest_days(project, "batch-3.csv", 32, 1)
    assert find_scoring_gap(project.workspace) == ScoringGap(True, [], 100)

    score_predictions(project.config)

    assert [{name[:3] for name in ids} for ids in scored_ids] == [{"r30"}, {"r31", "r32"}]
    assert len(read_score_dates(project)) == 150
    validate_table(project.config, "predictions")
