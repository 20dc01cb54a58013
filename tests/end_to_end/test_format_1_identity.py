"""Format-1 workspaces, which have no id, after a copy and on a shared MLflow store."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import tomlkit
from deltalake import write_deltalake

from basketry.config.loader import load_config
from basketry.ml.registry import retention
from basketry.ml.registry.client import ModelRegistry
from basketry.model_families import COMPLETION
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from tests.support.directories import snapshot_directory
from tests.support.format_1 import EXPECTED, StoredProject
from tests.support.project import ProjectFixture

OTHER_DATASET_ID = "0" * 32


def open_registry(project, model_name=COMPLETION):
    return ModelRegistry(load_config(project.config_path), model_name)


def list_version_numbers(registry):
    return [int(version.version) for version in registry.list_tagged_versions()]


def use_external_store(project, database_path):
    """Moves the project's database to `database_path`."""
    project.database_path = shutil.move(project.database_path, database_path)
    settings = tomlkit.dumps({"mlflow": {"tracking_uri": f"sqlite:///{database_path}"}})
    project.config_path.write_text(f"{project.config_path.read_text()}\n{settings}")


def execute_sql(project, statement):
    with closing(sqlite3.connect(project.database_path)) as database, database:
        database.execute(statement)


def publish_new_dataset(project, dataset_id):
    """Has the effect of a curation on `products` and on the manifest, but keeps format 1."""
    workspace = Workspace(load_config(project.config_path))
    products = delta_tables.read_table(workspace, "products", 1)
    write_deltalake(project.get_table_path("products"), products, mode="overwrite")
    manifest = json.loads((workspace.root / "published.json").read_text())
    manifest["stages"]["curate"]["versions"]["products"] = 2
    manifest["stages"]["curate"]["facts"]["id"] = dataset_id
    workspace.write_file("published.json", json.dumps(manifest).encode())


@pytest.fixture
def project(tmp_path):
    """Its MLflow store has its present paths, as that of a workspace that was never moved."""
    project = StoredProject.extract_to(tmp_path / "original")
    project.run_command("status")
    shutil.rmtree(project.root / "workspace" / "identity")
    execute_sql(project, "delete from registered_model_tags")
    return project


def test_copy_writes_and_deletes_only_its_own_files(spark, project, tmp_path):
    copy = project.copy_to(tmp_path / "copy")
    original_files = snapshot_directory(project.root)
    copy.update_config(rules={"blocked_products": ["1100"]})
    copy.config_path.write_text(f"{copy.config_path.read_text()}\n[retention]\nmodel_days = 0\n")
    copy.run_command("maintain")

    assert snapshot_directory(project.root) == original_files
    assert list_version_numbers(open_registry(copy)) == [2, 4]
    assert len(list(copy.root.rglob("MLmodel"))) == 5
    shutil.rmtree(project.root)
    assert copy.predict_with_stored_code(COMPLETION, 4)["products"]


def test_copy_on_an_external_store_leaves_the_name_to_the_original(project, tmp_path):
    use_external_store(project, tmp_path / "shared.db")
    copy_registry = open_registry(project.copy_to(tmp_path / "copy"), "coupons")
    assert copy_registry.require_champion().tags["imported_from"] == "models:/coupons/1"
    assert open_registry(project, "coupons").registered_name == "coupons"


def test_moved_and_recurated_workspace_keeps_its_models(project, tmp_path):
    use_external_store(project, tmp_path / "shared.db")
    publish_new_dataset(project, OTHER_DATASET_ID)
    moved = StoredProject(project.root.rename(tmp_path / "moved"))
    for model_name, values in EXPECTED["models"].items():
        registry = open_registry(moved, model_name)
        assert registry.registered_name == model_name
        assert list_version_numbers(registry) == sorted(map(int, values["predictions"]))
        assert str(moved.root) in registry.get_artifact_uri(registry.require_champion())


def test_new_workspace_does_not_claim_format_1_models(project, tmp_path):
    settings = {"tracking_uri": f"sqlite:///{project.database_path}"}
    new_project = ProjectFixture(tmp_path / "new").update_config(mlflow=settings)
    assert open_registry(new_project).get_aliased_version("champion") is None
    assert list_version_numbers(open_registry(project)) == [1, 2, 3]


@pytest.mark.parametrize("is_other_first", [False, True])
def test_two_workspaces_divide_the_versions_of_a_shared_model(project, tmp_path, is_other_first):
    """The other workspace trained versions 1 and 2. Version 3 is champion."""
    use_external_store(project, tmp_path / "shared.db")
    other = project.copy_to(tmp_path / "other")
    shutil.rmtree(other.root / "workspace" / "mlflow")
    execute_sql(
        project,
        f"update model_version_tags set value = '{OTHER_DATASET_ID}' "
        "where key = 'inputs' and version < 3",
    )
    execute_sql(project, "update model_version_tags set value = 1 where key = 'products_version'")
    manifest_path = other.root / "workspace" / "published.json"
    dataset_id = EXPECTED["stages"]["curate"]["facts"]["id"]
    manifest_path.write_text(manifest_path.read_text().replace(dataset_id, OTHER_DATASET_ID))
    if is_other_first:
        open_registry(other).require_champion()

    registry = open_registry(project)
    assert (registry.registered_name, list_version_numbers(registry)) == (COMPLETION, [3])
    assert registry.get_previous_champion(registry.require_champion()) is None
    config = load_config(project.config_path)
    settings = config.retention.model_copy(update={"model_days": 0})
    config = config.model_copy(update={"retention": settings})
    assert retention.delete_expired_versions(config, registry) == 0

    other_champion = open_registry(other).require_champion()
    assert other_champion.name != COMPLETION
    assert other_champion.tags["imported_from"] == f"models:/{COMPLETION}/2"


def test_models_of_other_data_are_not_claimed(project, tmp_path):
    use_external_store(project, tmp_path / "shared.db")
    publish_new_dataset(project, OTHER_DATASET_ID)
    # Each version now names a version of `products` whose basket counts are not the model's.
    execute_sql(
        project, "update model_version_tags set value = 1 - value where key = 'products_version'"
    )
    assert open_registry(project).get_aliased_version("champion") is None
