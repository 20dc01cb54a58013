from basketry.jobs.backtest import tables
from basketry.jobs.runtime.storage import open_storage
from basketry.workspace.metadata import BacktestMetadata
from tests.jobs.backtest.helpers import build_queries, build_query
from tests.support.project import ProjectFixture


def test_period_without_queries_replaces_only_its_models_rows(tmp_path):
    project = ProjectFixture(tmp_path)

    def publish_queries(model_name, query_ids, replaces):
        rows = build_queries(*(build_query(name, "x", model=model_name) for name in query_ids))
        with open_storage(project.config) as storage:
            workspace = storage.workspace
            tables.write_model_rows(workspace, "backtest_queries", model_name, rows, replaces)
            storage.publish_stage("", BacktestMetadata())
        rows = tables.read_model_rows(workspace, "backtest_queries", model_name)
        return sorted(rows["query_id"].to_pylist())

    assert publish_queries("first", "", replaces=True) == []
    assert publish_queries("first", "a", replaces=False) == ["a"]
    assert publish_queries("second", "b", replaces=True) == ["b"]
    assert publish_queries("first", "", replaces=True) == []
    assert publish_queries("second", "c", replaces=False) == ["b", "c"]
