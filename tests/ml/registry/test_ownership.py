"""Workspaces that share an MLflow store, and workspaces that were moved or copied."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.ml.registry import retention
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.ownership import NameResolver
from basketry.ml.stages.promote import rollback_model
from basketry.model_families import COMPLETION
from basketry.workspace.manifest import Workspace
from tests.support.directories import snapshot_directory
from tests.support.project import ProjectFixture
from tests.support.registry import (
    read_registry_state,
    read_version_name,
    register_champions,
    register_named_version,
)


def open_registry(project):
    return ModelRegistry(project.config)


def move_project(project, directory, across_filesystems=False):
    if across_filesystems:
        shutil.copytree(project.directory, directory)
        shutil.rmtree(project.directory)
    else:
        project.directory.rename(directory)
    return ProjectFixture.open_existing(directory)


def delete_unused_versions(project):
    config = project.update_config(retention={"model_days": 0}).config
    return retention.delete_expired_versions(config, ModelRegistry(config))


@pytest.mark.parametrize("store", ["database", "default-store", "unity-catalog"])
def test_workspaces_on_one_store_get_their_own_models(
    create_project, create_store, monkeypatch, capsys, caplog, store
):
    settings = {} if store == "default-store" else {"tracking_uri": create_store("shared.db")}
    if store == "unity-catalog":
        settings |= {"registry_uri": create_store("registry.db"), "model_prefix": "a.b"}
        monkeypatch.setattr(Config, "uses_unity_catalog", True)
    first = create_project("first", **settings)
    second = create_project("second", **settings | {"tracking_uri": first.config.tracking_uri})
    first_registry, second_registry = open_registry(first), open_registry(second)
    plain_name = first.config.get_registered_name(COMPLETION)
    assert second_registry.registered_name == plain_name  # Nobody owns it yet.

    register_champions(first_registry, "first")
    first_files = snapshot_directory(first.workspace.root / "mlflow" / "artifacts")
    assert second_registry.get_version("1") is None
    assert second_registry.get_aliased_version("champion") is None
    register_champions(second_registry, "second 1", "second 2", "second 3")
    assert delete_unused_versions(second) == 1

    assert read_version_name(open_registry(first)) == "first"
    assert read_version_name(open_registry(second)) == "second 3"
    assert open_registry(first).registered_name == plain_name
    second_name = open_registry(second).registered_name
    assert second_name.startswith(f"{plain_name}-")
    assert f"models:/{second_name}@champion" in "\n".join(caplog.messages)
    second.run_cli("status")
    assert second_name in capsys.readouterr().out
    assert snapshot_directory(first.workspace.root / "mlflow" / "artifacts") == first_files


def test_loser_of_a_creation_race_gets_another_name(create_project, create_store, monkeypatch):
    uri = create_store("shared.db")
    winner, loser = (open_registry(create_project(name, tracking_uri=uri)) for name in "ab")
    create_model = loser.client.create_registered_model

    def create_model_after_winner(name, tags):
        NameResolver(winner._config, winner).get_or_create_model()
        return create_model(name, tags)

    monkeypatch.setattr(loser.client, "create_registered_model", create_model_after_winner)
    register_champions(loser, "loser")
    assert (winner.registered_name, winner.list_versions()) == (COMPLETION, [])
    assert loser.registered_name != COMPLETION
    assert read_version_name(loser) == "loser"


def test_empty_model_that_was_created_in_advance_is_used(registry):
    registry.client.create_registered_model(COMPLETION)
    assert register_named_version(registry, "a").name == COMPLETION


@pytest.mark.parametrize("across_filesystems", [False, True])
@pytest.mark.parametrize("is_external", [False, True])
def test_moved_workspace_keeps_its_names(
    create_project, create_store, tmp_path, is_external, across_filesystems
):
    settings = {"tracking_uri": create_store("external.db")} if is_external else {}
    project = create_project("old", **settings)
    register_champions(open_registry(project), "a")
    moved = move_project(project, tmp_path / "new", across_filesystems)

    registry = open_registry(moved)
    assert (registry.registered_name, read_version_name(registry)) == (COMPLETION, "a")
    copy = registry.copy_version(registry.require_champion(), {}, {})
    assert copy.run_id == registry.require_champion().run_id
    for version in (registry.require_champion(), copy, register_named_version(registry, "b")):
        assert Path(registry.get_artifact_uri(version)).is_relative_to(moved.directory)
    assert not project.directory.exists()


@pytest.mark.parametrize("is_external", [False, True])
def test_copy_serves_its_champion_and_leaves_the_original_unchanged(
    create_project, create_store, tmp_path, is_external
):
    settings = {"tracking_uri": create_store("external.db")} if is_external else {}
    original = create_project("original", **settings)
    register_champions(open_registry(original), "a", "b")
    copy = original.copy_with_models(tmp_path / "copy 100% #1")
    register_champions(open_registry(original), "later")
    original_state = read_registry_state(open_registry(original))
    original_files = snapshot_directory(original.directory)

    registry = open_registry(copy)
    assert read_version_name(registry) == "b"
    assert (registry.registered_name == COMPLETION) != is_external
    registry.log_artifact(registry.require_champion(), copy.config_path)
    assert read_version_name(registry, rollback_model(copy.config, COMPLETION)) == "a"
    register_champions(registry, "c", "d")
    assert delete_unused_versions(copy) == 2

    assert snapshot_directory(original.directory) == original_files
    assert read_registry_state(open_registry(original)) == original_state
    shutil.rmtree(original.directory)
    assert read_version_name(open_registry(copy)) == "d"


def test_experiment_without_artifacts_follows_a_move(create_project, tmp_path):
    project = create_project("old")
    with open_registry(project).start_run() as run:
        pass
    registry = open_registry(move_project(project, tmp_path / "new"))
    artifact_uri = registry.get_active_run(run.info.run_id).info.artifact_uri
    assert Path(artifact_uri).is_relative_to(tmp_path / "new")


def test_new_workspace_at_the_former_location_is_distinct(create_project, create_store, tmp_path):
    uri = create_store("external.db")
    project = create_project("old", tracking_uri=uri)
    register_champions(open_registry(project), "moved")
    moved = move_project(project, tmp_path / "new")
    successor = create_project("old", tracking_uri=uri)
    register_champions(open_registry(successor), "successor")

    registry = open_registry(moved)
    champion_directory = Path(registry.get_artifact_uri(registry.require_champion()))
    assert champion_directory.is_relative_to(moved.directory)
    assert (registry.registered_name, read_version_name(registry)) == (COMPLETION, "moved")
    assert read_version_name(open_registry(successor)) == "successor"


def test_copy_does_not_resume_the_run_of_the_original(create_project, create_store, tmp_path):
    original = create_project("original", tracking_uri=create_store("external.db"))
    with pytest.raises(KeyboardInterrupt), open_registry(original).start_run() as run:
        raise KeyboardInterrupt
    copy = original.copy_with_models(tmp_path / "copy")
    assert open_registry(original).is_run_unfinished(run.info.run_id)
    assert not open_registry(copy).is_run_unfinished(run.info.run_id)


def test_two_copies_of_a_deleted_workspace_do_not_share_a_model(
    create_project, create_store, tmp_path
):
    original = create_project("original", tracking_uri=create_store("external.db"))
    register_champions(open_registry(original), "a")
    copies = [original.copy_with_models(tmp_path / name) for name in ("first", "second")]
    shutil.rmtree(original.directory)
    register_champions(open_registry(copies[0]), "b")
    assert [read_version_name(open_registry(copy)) for copy in copies] == ["b", "a"]


def test_read_only_copy_serves_but_does_not_write(
    create_project, create_store, tmp_path, monkeypatch
):
    original = create_project("original", tracking_uri=create_store("external.db"))
    register_champions(open_registry(original), "a", "b")
    copy = original.copy_with_models(tmp_path / "copy")

    def deny_lock(*arguments):
        raise PermissionError

    monkeypatch.setattr(Workspace, "acquire_lock", deny_lock)
    assert read_version_name(open_registry(copy)) == "b"
    with pytest.raises(BasketryError, match="not writable"):
        rollback_model(copy.config, COMPLETION)


@contextmanager
def run_mlflow_server(store_uri, directory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", store_uri]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--artifacts-destination", str(directory)]
    environment = ProjectFixture(directory).build_environment(
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", MLFLOW_DISABLE_TELEMETRY="true"
    )
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            while not is_port_open(port):
                assert process.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def is_port_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.scenario
def test_copy_and_move_with_an_mlflow_server(create_project, create_store, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with run_mlflow_server(create_store("server.db"), tmp_path / "server") as uri:
        original = create_project("original", tracking_uri=uri)
        register_champions(open_registry(original), "a", "b")
        original_state = read_registry_state(open_registry(original))
        original_files = snapshot_directory(tmp_path / "server")

        copy = original.copy_with_models(tmp_path / "copy")
        assert read_version_name(open_registry(copy)) == "b"
        register_champions(open_registry(copy), "c", "d")
        assert delete_unused_versions(copy) == 2
        retention.delete_failed_run_artifacts(copy.config, [open_registry(copy)])

        moved = move_project(original, tmp_path / "moved", across_filesystems=True)
        assert open_registry(moved).registered_name == COMPLETION
        assert read_registry_state(open_registry(moved)) == original_state
        assert original_files.items() <= snapshot_directory(tmp_path / "server").items()
        assert len(list((tmp_path / "server").rglob("MLmodel"))) == 4
