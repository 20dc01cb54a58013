"""One broken input stops only the stages of `basketry run` that depend on it."""

from datetime import date

import pytest

from basketry.errors import PartialFailureError
from basketry.jobs.curation import stage as curation
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.ml.registry.client import ModelRegistry
from basketry.workspace.metadata import CurateMetadata
from tests.support.project import generate_export

NEW_DATE = date(2024, 3, 31)


@pytest.fixture
def project(trained_project, tmp_path, monkeypatch):
    """Has a new day's export, and no report."""
    # The copy's MLflow runs still store their artifacts in the shared project.
    monkeypatch.setattr(ModelRegistry, "log_artifact", lambda *_: None)
    project = trained_project.copy_with_models(tmp_path)
    project.write_export("night.csv", generate_export(50, day_count=1, first_day=30))
    (project.workspace.root / "report.html").unlink()
    return project


def assert_run_fails_after_the_report(project, message):
    with pytest.raises(SystemExit, match=message) as exit_info:
        project.run_cli("run")
    assert exit_info.value.code == 65
    for table_name in ("basket_completions", "next_baskets", "monitoring"):
        assert (NEW_DATE,) in project.read_rows(table_name, "score_date")
    assert (project.workspace.root / "report.html").exists()


def test_run_continues_after_broken_availability_and_labels(project, monkeypatch):
    def ingest_with_broken_availability(config):
        ingest_exports(config)
        raise PartialFailureError("range.csv is truncated.")

    trained_names = []
    monkeypatch.setattr(curation, "ingest_exports", ingest_with_broken_availability)
    monkeypatch.setattr(
        "basketry.ml.stages.train.train_model", lambda _, name: trained_names.append(name)
    )
    monkeypatch.setattr("basketry.ml.stages.evaluate.evaluate_model", lambda *_, **__: None)
    monkeypatch.setattr("basketry.ml.stages.promote.promote_model", lambda *_: None)
    project.write_export("labels.csv", "receipt,y\n,1\n")
    task = {"path": "exports/labels.csv", "basket": "receipt", "label": "y"}
    project.update_config(tasks={"tea": task})

    assert_run_fails_after_the_report(project, r"(?s)range.csv is truncated.*labels.csv.*line 2")

    assert trained_names == ["basket-completion", "next-basket"]
    assert project.workspace.require_record(CurateMetadata).metadata.holdout.last_date == NEW_DATE


def test_run_scores_the_published_purchases_after_a_failed_ingest_gate(project):
    ingest_exports(project.config)
    export = generate_export(50, day_count=1, first_day=31)
    project.write_export("broken.csv", export.replace("2024-04-01", "soon"))
    assert_run_fails_after_the_report(project, "gate failed")
    assert ModelRegistry(project.config).get_aliased_version("challenger") is None
