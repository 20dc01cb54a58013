"""The sequences of nights in `fixtures/nightly`, on Spark and Delta."""

import shutil
from datetime import date, datetime
from pathlib import Path

import pytest

from basketry.jobs.inference.stage import score_predictions
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.operations.maintain import maintain_tables
from basketry.workspace.metadata import ScoreMetadata
from tests.support.files import find_files_containing
from tests.support.project import CSV_HEADER, ProjectFixture, generate_export

CASES = Path(__file__).parents[2] / "fixtures" / "nightly"


@pytest.fixture
def play_nights(spark, tmp_path):
    """A function that ingests the given nights of a case, or all of them. Returns the project."""

    def ingest_nights(case, *night_numbers):
        shutil.copy(CASES / case / "basketry.toml", tmp_path)
        project = ProjectFixture.open_existing(tmp_path)
        nights = [CASES / case / f"night{number}" for number in night_numbers]
        for night in nights or sorted((CASES / case).glob("night*")):
            shutil.copytree(night, tmp_path / "exports", dirs_exist_ok=True)
            ingest_exports(project.config)
        return project

    return ingest_nights


def list_unpadded_purchases(project):
    return [purchase for purchase in project.list_purchases() if not purchase.endswith("PAD")]


def test_overwritten_file_that_mentions_earlier_receipts_keeps_their_lines(play_nights):
    project = play_nights("rolling-file-exchange")
    assert list_unpadded_purchases(project) == ["r1 B", "r1 C", "r1 D", "r2 X", "r2 Y", "r2 Z"]


def test_reexport_under_its_own_name_corrects_a_date_and_drops_a_sale(play_nights):
    project = play_nights("corrected-own-name")
    assert project.list_purchases() == ["r1|2026-11-01 A", "r2|2026-11-02 B"]
    assert project.read_rows("rejected", "basket_id", "reason") == [
        ("r2|2026-11-20", "superseded"),
        ("r3|2026-11-01", "superseded"),
    ]


def test_reexport_under_another_name_corrects_a_product(play_nights):
    assert play_nights("corrected-other-name", 1, 2).list_purchases() == ["r1 A", "r1 RIGHT"]
    assert play_nights("corrected-other-name", 3).list_purchases() == ["r1 A", "r1 RIGHT"]


def test_half_written_file_leaves_no_trace(play_nights):
    project = play_nights("half-written")
    assert project.list_purchases() == [
        "ann|2026-11-21 10:00:00 A",
        "bob|2026-11-21 11:00:00 B",
        "bob|2026-11-21 11:00:00 C",
    ]
    assert project.read_table("rejected") == []
    assert project.workspace.list_trading_days() == [date(2026, 11, 21)]


def test_refunds_cancel_their_sales_across_receipts_and_nights(play_nights):
    project = play_nights("refunds", 1, 2)
    rows = project.read_rows("transactions", "product_id", "quantity", "original_quantity")
    assert [row for row in rows if row[0] != "PAD"] == [("A", 1, 2)]
    assert list_unpadded_purchases(play_nights("refunds", 3)) == []


def test_forget_removes_every_spelling_of_an_id(play_nights):
    project = play_nights("forget-case")
    project.run_cli("forget", "ann@example.com", "17850")
    project.write_export("b.csv", f"{CSV_HEADER}r9,C,1,2026-11-03 10:00,ANN@EXAMPLE.COM,north\n")
    ingest_exports(project.config)
    assert list_unpadded_purchases(project) == []
    assert find_files_containing(project, "Ann@Example.com") == []


def test_forget_erases_lines_that_arrive_before_their_header(play_nights):
    play_nights("forget-lines-first", 1).run_cli("forget", "ann")
    project = play_nights("forget-lines-first", 3, 4)
    assert project.list_purchases() == ["r0 PAD", "r3 PAD"]
    assert find_files_containing(project, "PREGNANCY-TEST") == []


def test_mistyped_year_moves_no_date(trained_project, tmp_path):
    """The case `typo-year`, on a simulated retailer whose data ends on 30 March 2024."""
    project = trained_project.copy_with_models(tmp_path)
    stray_line = "typo,010,1,2025-03-31 11:00,shopper1,north,Item [b]010\n"
    project.write_export("next.csv", generate_export(50, day_count=1, first_day=30) + stray_line)
    ingest_exports(project.config)
    score_predictions(project.config)
    maintain_tables(project.config)

    assert project.read_rows("rejected", "timestamp", "reason") == [
        (datetime(2025, 3, 31, 11), "stray date")
    ]
    assert project.workspace.require_record(ScoreMetadata).metadata.latest_date == date(2024, 3, 31)
    scored_baskets = set(project.read_rows("basket_completions", "score_date", "basket_id"))
    scored_dates = [score_date for score_date, _ in scored_baskets]
    assert scored_dates.count(date(2024, 3, 30)) == scored_dates.count(date(2024, 3, 31)) == 50
