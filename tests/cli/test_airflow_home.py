"""The Airflow home of `basketry up`, after a copy of the workspace."""

import sqlite3
from contextlib import closing

import pytest

from basketry.cli import services
from tests.support.directories import snapshot_directory
from tests.support.project import ProjectFixture


def create_supervisor(project):
    home = project.workspace.airflow_home
    home.mkdir(parents=True, exist_ok=True)
    environment = services._build_environment(project.config, project.config_path, home, 8080)
    return services.ServiceSupervisor(home, environment)


@pytest.mark.scenario
def test_copy_cleans_its_own_airflow_database(tmp_path, capsys):
    original = ProjectFixture(tmp_path / "original")
    create_supervisor(original).run_airflow_command("db", "migrate")
    copy = original.copy_with_models(tmp_path / "copy")
    original_files = snapshot_directory(original.directory)
    with closing(sqlite3.connect(copy.workspace.airflow_home / "airflow.db")) as database:
        rows = [("2020-01-01 00:00:00.000000", "old"), ("2200-01-01 00:00:00.000000", "new")]
        with database:
            database.execute("delete from log")
            database.executemany("insert into log (dttm, event) values (?, ?)", rows)

        services._relocate_airflow_config(copy.workspace.airflow_home)
        services._clean_airflow_database(create_supervisor(copy), 30)

        events = {event for (event,) in database.execute("select event from log")}
    assert events & {"old", "new"} == {"new"}
    assert "failed" not in capsys.readouterr().out
    assert str(original.directory) not in (copy.workspace.airflow_home / "airflow.cfg").read_text()
    assert snapshot_directory(original.directory) == original_files
