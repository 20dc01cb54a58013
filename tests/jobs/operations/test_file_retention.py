"""Retention of logs and checkpoints."""

import pytest
from filelock import FileLock

from basketry.jobs.operations.file_retention import delete_expired_logs, delete_stale_checkpoints
from tests.support.directories import set_age, write_old_file
from tests.support.project import ProjectFixture


@pytest.fixture
def workspace(tmp_path):
    return ProjectFixture(tmp_path).workspace


def test_log_of_a_running_process_is_rotated_and_then_expires(workspace):
    log_path = write_old_file(workspace.spark_log_path, 5, "old")
    other_file = write_old_file(log_path.with_name("notes.txt"), 100)
    with log_path.open("a") as log_file:
        delete_expired_logs(workspace, 30)
        log_file.write("new")
    assert sorted(path.read_text() for path in log_path.parent.glob("spark.*")) == ["new", "old"]
    delete_expired_logs(workspace, 3)
    assert sorted(path.read_text() for path in log_path.parent.glob("spark.*")) == ["", "new"]
    assert other_file.exists()


def test_airflow_logs_and_their_directories_expire(workspace):
    directory = workspace.airflow_home / "logs" / "dag_id=nightly"
    old_log = write_old_file(directory / "run_id=1" / "attempt=1.log", 31)
    set_age(old_log.parent, 31)
    new_log = write_old_file(directory / "run_id=2" / "attempt=1.log", 29)
    service_log = write_old_file(workspace.airflow_home / "scheduler.log", 31)
    delete_expired_logs(workspace, 30)
    assert list(directory.iterdir()) == [new_log.parent]
    assert new_log.exists()
    assert [path.read_text() for path in service_log.parent.glob("scheduler.*")] == [""]


def test_only_old_checkpoints_of_no_running_training_are_deleted(workspace):
    root = workspace.checkpoint_directory
    for name, age_days in (("stale", 31), ("recent", 29), ("running", 31)):
        write_old_file(root / name / "run.json", 40)
        write_old_file(root / name / "1.pt", age_days)
    with FileLock(root / "running.lock"):
        delete_stale_checkpoints(workspace, 30)
    assert {path.parent.name for path in root.glob("*/1.pt")} == {"recent", "running"}
