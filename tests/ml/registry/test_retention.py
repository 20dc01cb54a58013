"""Deleting unused model versions and the artifacts of failed runs."""

import time
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pytest

from basketry.ml.registry import retention
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.stages.promote import rollback_model
from tests.support.registry import read_version_name, register_champions, register_named_version


@pytest.fixture
def apply_retention(empty_project, registry, monkeypatch):
    """Returns a function that applies the default retention some days from now."""

    def apply_retention_after(days):
        clock = SimpleNamespace(time=lambda: time.time() + days * 86_400)
        monkeypatch.setattr(retention, "time", clock)
        retention.delete_expired_versions(empty_project.config, registry)
        retention.delete_failed_run_artifacts(empty_project.config, [registry])
        return [int(version.version) for version in registry.list_tagged_versions()]

    return apply_retention_after


def read_artifacts(project, name):
    return sorted(path.read_text() for path in project.directory.rglob(name))


def test_versions_without_an_alias_or_rollback_expire(empty_project, registry, apply_retention):
    versions = []
    for index, name in enumerate("abcde"):
        versions.append(register_named_version(registry, name, last_day=f"2024-03-0{index + 1}"))
        if index:
            registry.set_champion(versions[-1])
    registry.set_alias("audit", versions[1])

    assert apply_retention(29) == [1, 2, 3, 4, 5]
    assert apply_retention(31) == apply_retention(32) == [2, 4, 5]

    assert read_artifacts(empty_project, "served/name.txt") == ["b", "d", "e"]
    assert read_artifacts(empty_project, "report.html") == ["b", "d", "e"]
    assert registry.get_active_run(versions[0].run_id)
    champions = [registry.get_champion_as_of(date(2024, 3, day)) for day in (1, 3, 4)]
    assert [read_version_name(registry, version) for version in champions] == ["e", "b", "d"]
    for expected_name in "db":
        rollback_model(empty_project.config, registry.model_name)
        assert read_version_name(registry) == expected_name


def test_nightly_copies_expire_early_and_keep_the_rollback(
    empty_project, registry, apply_retention
):
    register_champions(registry, "a", "b")
    for _ in range(3):
        registry.set_alias("champion", registry.copy_version(registry.require_champion(), {}, {}))
    assert apply_retention(1) == [1, 2, 3, 4, 5]
    assert apply_retention(3) == [1, 2, 5]
    assert apply_retention(31) == [1, 5]
    assert read_artifacts(empty_project, "report.html") == ["a", "b"]
    rollback_model(empty_project.config, registry.model_name)
    assert read_version_name(registry) == "a"


def test_version_that_awaits_its_alias_is_kept(empty_project, registry, apply_retention):
    empty_project.update_config(retention={"model_days": 0})
    registry.copy_version(*register_champions(registry, "a"), {}, {})
    assert apply_retention(0) == [1, 2]


def test_files_that_a_user_registered_under_another_name_are_kept(registry, apply_retention):
    register_champions(registry, "a", "b", "c")
    copy = registry.client.copy_model_version(f"models:/{registry.registered_name}/1", "release")
    assert apply_retention(31) == [2, 3]
    assert Path(registry.get_artifact_uri(copy), "MLmodel").exists()


def test_only_own_failed_runs_lose_their_artifacts(
    empty_project, create_project, registry, apply_retention, monkeypatch
):
    other_project = create_project("other", tracking_uri=empty_project.config.tracking_uri)
    with registry.start_run("studies"):
        mlflow.log_text("finished", "report.html")

    def raise_interrupt(*arguments, **keywords):
        raise KeyboardInterrupt

    monkeypatch.setattr(mlflow.MlflowClient, "create_model_version", raise_interrupt)
    for name, project in (("own", empty_project), ("other", other_project)):
        with pytest.raises(KeyboardInterrupt):
            register_named_version(ModelRegistry(project.config), name)

    apply_retention(29)
    assert read_artifacts(empty_project, "served/name.txt") == ["other", "own"]
    apply_retention(31)
    assert read_artifacts(empty_project, "served/name.txt") == ["other"]
    assert read_artifacts(empty_project, "report.html") == ["finished", "other"]
