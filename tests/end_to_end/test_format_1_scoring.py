"""A workspace that was scored without `scored_baskets` and `has_lookahead` continues."""

import json

from tests.support.format_1 import EXPECTED, StoredProject, normalize_rows


def test_scoring_continues_from_the_stored_predictions(spark, tmp_path, capsys):
    project = StoredProject.extract_to(tmp_path)
    project.write_export(
        "orders/new.csv",
        "receipt,customer,store,time,payment",
        "late,customer01,north,2024-03-05 10:00,card",
        *(f"new-{day},customer01,north,2024-04-{day} 10:00,card" for day in (10, 11)),
    )
    lines = (f"{receipt},1200,1" for receipt in ("late", "new-10", "new-11"))
    project.write_export("lines/new.csv", "receipt,sku,qty", *lines)
    project.run_command("ingest")
    capsys.readouterr()
    project.run_command("status --json")
    assert json.loads(capsys.readouterr().out)["unscored"]["days"] == ["2024-04-10", "2024-04-11"]
    # The stored rows of 8 April are from version 2.
    client = project.connect_mlflow()
    client.set_model_version_tag("basket-completion", "2", "last_day", "2024-04-09")

    for command in ("score", "validate predictions", "monitor"):
        project.run_command(command)

    rows = project.read_table("basket_completions")
    assert {(row["score_date"], row.pop("has_lookahead")) for row in rows} == {
        ("2024-03-05", True),
        ("2024-04-08", True),
        *((f"2024-04-{day:02}", False) for day in (9, 10, 11)),
    }
    stored_rows = normalize_rows(EXPECTED["tables"]["basket_completions"])
    assert all(row in rows for row in stored_rows)
    new_ids = {row["basket_id"] for row in rows if row not in stored_rows}
    assert new_ids == {"late", "new-10", "new-11"}
    for table in ("next_baskets", "task_scores"):
        assert {row["has_lookahead"] for row in project.read_table(table)} == {False}
