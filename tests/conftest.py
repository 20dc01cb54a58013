import logging
import os
import shutil

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from basketry.cli.app import main
from basketry.config.loader import load_config
from basketry.config.schema import SparkSettings
from basketry.jobs.curation.stage import curate_transactions
from basketry.jobs.runtime.session import get_spark_session
from basketry.ml.data.dataset import load_dataset
from basketry.pipeline import run_pipeline
from tests.support.memory_store import MemoryProject
from tests.support.project import ProjectFixture, generate_export

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
logging.getLogger("basketry").setLevel(logging.INFO)

# On a few rows, compiling a query and formatting its plan cost more than running it. Tests that
# start a process use the production settings.
SMALL_DATA_SPARK_SETTINGS = {
    "spark.sql.shuffle.partitions": "2",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.maxPlanStringLength": "1024",
    "spark.sql.ui.explainMode": "simple",
}


def get_shared_directory(tmp_path_factory, name, populate_directory):
    """Returns a directory that the first xdist worker to need it fills by `populate_directory`."""
    root = tmp_path_factory.getbasetemp()
    directory = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / name
    completion_marker = directory.with_suffix(".complete")
    with FileLock(directory.with_suffix(".lock")):
        if not completion_marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            populate_directory(directory)
            completion_marker.touch()
    return directory


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """The active session, which every job in the test process reuses."""
    config = ProjectFixture(tmp_path_factory.mktemp("spark")).config
    spark_settings = SparkSettings(conf=SMALL_DATA_SPARK_SETTINGS, memory="2g")
    return get_spark_session(config.model_copy(update={"spark": spark_settings}))


@pytest.fixture
def project(spark, tmp_path):
    return ProjectFixture(tmp_path)


@pytest.fixture
def memory_project(tmp_path):
    return MemoryProject(tmp_path)


@pytest.fixture(scope="session")
def trained_project(spark, tmp_path_factory):
    """A simulated retailer after `basketry run`. It is read-only: tests that write use a copy."""
    sections = {
        "transactions": {"name": "name"},
        "train": {"dimensions": 32, "max_epochs": 4},
        "next_basket": {"max_epochs": 1},
        "promote": {"serve_baselines": False},
    }

    def create_trained_project(directory):
        project = ProjectFixture(directory).update_config(**sections)
        project.write_export("sales.csv", generate_export())
        run_pipeline(project.config)

    directory = get_shared_directory(tmp_path_factory, "trained_project", create_trained_project)
    return ProjectFixture.open_existing(directory)


@pytest.fixture(scope="session")
def trained_dataset(trained_project):
    return load_dataset(trained_project.config)


@pytest.fixture(scope="session")
def simulated_config(spark, tmp_path_factory):
    """The config of `basketry simulate`, after curation."""

    def create_simulated_project(directory):
        config_file = directory / "basketry.toml"
        main(["simulate", "--baskets", "4000", "--products", "200", "--config", str(config_file)])
        config_file.write_text(config_file.read_text() + '[curate]\nsplit = "hash"\n')
        curate_transactions(load_config(config_file))

    directory = get_shared_directory(tmp_path_factory, "simulated", create_simulated_project)
    return load_config(directory / "basketry.toml")
