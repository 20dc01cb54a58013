import pytest

from tests.support.memory_store import MemoryProject, SparkProject


@pytest.fixture(params=["duckdb", "spark"])
def engine_project(request, tmp_path):
    if request.param == "duckdb":
        return MemoryProject(tmp_path)
    request.getfixturevalue("spark")
    return SparkProject(tmp_path)
