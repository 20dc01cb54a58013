"""Real SQLite stores for the registry, in a project without tables."""

import shutil

import pytest
from mlflow import MlflowClient

from basketry.ml.registry.client import ModelRegistry
from tests.support.project import ProjectFixture


@pytest.fixture(scope="session")
def empty_database_path(tmp_path_factory):
    """Migrated once, since creating MLflow's schema takes seconds."""
    path = tmp_path_factory.mktemp("database") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def create_store(empty_database_path, tmp_path):
    """Returns a function from a file name to the URI of a new, empty store."""
    return lambda name: f"sqlite:///{shutil.copy(empty_database_path, tmp_path / name)}"


@pytest.fixture
def empty_project(tmp_path, create_store):
    project = ProjectFixture(tmp_path)
    return project.update_config(mlflow={"tracking_uri": create_store("tracking.db")})


@pytest.fixture
def registry(empty_project):
    return ModelRegistry(empty_project.config)


@pytest.fixture
def create_project(empty_database_path, tmp_path):
    """Returns a function from a directory name and [mlflow] keys to a project without tables."""

    def create_project_directory(name, **mlflow_settings):
        project = ProjectFixture(tmp_path / name).update_config(mlflow=mlflow_settings)
        if "tracking_uri" not in mlflow_settings:
            (project.workspace.root / "mlflow").mkdir(parents=True)
            shutil.copy(empty_database_path, project.workspace.root / "mlflow")
        return project

    return create_project_directory
