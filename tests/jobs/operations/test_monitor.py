import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

from basketry.jobs.inference.stage import score_predictions
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.operations.drift import compute_drift
from basketry.jobs.operations.monitor import monitor_predictions
from basketry.model_families import COMPLETION, NEXT_BASKET
from tests.support.project import generate_export


def test_drift_excludes_sampling_noise():
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 5001)
    shares /= shares.sum()
    reference_counts = rng.multinomial(20_000, shares)
    assert compute_drift(reference_counts, rng.multinomial(500, shares)) < 0.05
    drift = compute_drift(np.array([5000, 5000, 0]), np.array([500, 0, 500]))
    assert drift == pytest.approx(0.5, abs=0.05)


def compute_first_trip_recalls(lines, predicted_pairs):
    """Returns the recall of `predicted_pairs` on the first basket of each of their customers."""
    frame = pd.DataFrame(lines).sort_values(["timestamp", "basket_id"])
    first_basket_ids = frame.groupby("customer_id")["basket_id"].transform("first")
    frame = frame[frame["basket_id"] == first_basket_ids]
    pairs = zip(frame["customer_id"], frame["product_id"], strict=True)
    frame["is_hit"] = [pair in predicted_pairs for pair in pairs]
    customer_ids = {customer_id for customer_id, _ in predicted_pairs}
    return frame[frame["customer_id"].isin(customer_ids)].groupby("basket_id")["is_hit"].mean()


def test_monitoring_measures_a_day_and_unknown_products_trigger_retraining(
    trained_project, tmp_path, capsys
):
    project = trained_project.copy_with_models(tmp_path)
    export = generate_export(150, day_count=1, first_day=30)
    project.write_export("night.csv", export.replace(",01", ",new").replace(",02", ",odd"))
    ingest_exports(project.config)
    score_predictions(project.config)
    assert "unknown_share" in monitor_predictions(project.config).metadata.retrain_reason
    backfill = monitor_predictions(project.config, date(2024, 3, 2))
    assert "unknown_share" in backfill.metadata.retrain_reason, "a backfill cleared the alert"

    score_date = date(2024, 3, 31)
    metrics = {
        (row["model"], row["metric"]): row
        for row in project.read_table("monitoring")
        if row["score_date"] == score_date
    }
    transactions = project.read_table("transactions")
    lines = [line for line in transactions if line["timestamp"].date() == score_date]
    unknown_share = np.mean([line["product_id"].startswith(("new", "odd")) for line in lines])
    assert metrics[COMPLETION, "unknown_share"]["value"] == pytest.approx(unknown_share)
    accuracy = metrics[COMPLETION, "accuracy_at_10"]["value"]
    assert accuracy == pytest.approx(1 - unknown_share, abs=0.15)

    predicted_pairs = set(trained_project.read_rows("next_baskets", "customer_id", "product_id"))
    recalls = compute_first_trip_recalls(lines, predicted_pairs)
    recall = metrics[NEXT_BASKET, "next_trip_recall_at_10"]
    assert (recall["value"], recall["samples"]) == (pytest.approx(recalls.mean()), len(recalls))

    capsys.readouterr()
    project.run_cli("status", "--json")
    status = json.loads(capsys.readouterr().out)
    assert [row["up_to"] for row in status["tables"]] == ["2024-03-31", "2024-03-30", "2024-03-31"]
    assert {gate["outcome"] for gate in status["gates"]} == {"passed"}
    project.run_cli("status")
    output = capsys.readouterr().out
    assert "time to retrain" in output
    assert "registered" not in output


def test_next_trip_recall_counts_a_later_backfill_and_a_file_that_is_weeks_late(
    trained_project, tmp_path
):
    project = trained_project.copy_with_models(tmp_path)
    project.write_export("april.csv", generate_export(150, day_count=3, first_day=30))
    project.write_export("latest.csv", generate_export(50, day_count=1, first_day=47))
    ingest_exports(project.config)
    monitor_predictions(project.config)
    day = date(2024, 4, 2)

    def get_sample_count():
        return next(
            row["samples"]
            for row in project.read_table("monitoring")
            if (row["score_date"], row["model"]) == (day, NEXT_BASKET)
        )

    # The backfill's predictions also apply to customers who have shopped since the last scoring.
    sample_count = get_sample_count()
    score_predictions(project.config, date(2024, 4, 1))
    monitor_predictions(project.config, date(2024, 4, 1))
    backfilled_count = get_sample_count()
    assert backfilled_count > sample_count

    late_export = generate_export(40, day_count=1, first_day=32, seed=1)
    project.write_export("late.csv", late_export.replace("\nr32-", "\nlate-"))
    ingest_exports(project.config)
    monitor_predictions(project.config)
    assert get_sample_count() > backfilled_count
