"""Retention of the workspace's local files: logs and training checkpoints."""

import os
import shutil
import time
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from basketry.workspace.manifest import Workspace


def delete_expired_logs(workspace: Workspace, retention_days: int) -> None:
    """Rotates the logs of Spark and of `basketry up`, and deletes those above `retention_days`."""
    cutoff = _get_cutoff(retention_days)
    for log_path in (workspace.spark_log_path, *workspace.airflow_home.glob("*.log")):
        _rotate_log(log_path)
        for path in log_path.parent.glob(f"{log_path.name}.????-??-??"):
            _delete_if_older(path, cutoff)
    # A running Airflow task has its log open, so the last day's are always kept.
    cutoff = _get_cutoff(max(retention_days, 1))
    entries = list((workspace.airflow_home / "logs").walk(top_down=False))
    # Deleting a file updates its directory's time. A new directory is about to get a log.
    old_directories = {path for path, _, _ in entries[:-1] if path.stat().st_mtime < cutoff}
    for directory, _, file_names in entries:
        for name in file_names:
            _delete_if_older(directory / name, cutoff)
        if directory in old_directories and not any(directory.iterdir()):
            directory.rmdir()


def delete_stale_checkpoints(workspace: Workspace, retention_days: int) -> None:
    """Deletes the checkpoints of each training that was interrupted over `retention_days` ago."""
    cutoff = _get_cutoff(retention_days)
    for state_path in workspace.checkpoint_directory.glob("*/run.json"):
        directory = state_path.parent
        with suppress(Timeout), FileLock(directory.with_name(f"{directory.name}.lock"), timeout=0):
            modification_times = [path.stat().st_mtime for path in directory.glob("*")]
            if modification_times and max(modification_times) < cutoff:
                shutil.rmtree(directory)


def _rotate_log(path: Path) -> None:
    """Moves the content to `<path>.<date of the last write>`.

    The file is truncated instead of renamed, because a running process may be appending to it.
    """
    if not path.is_file() or not (status := path.stat()).st_size:
        return
    rotated_path = path.with_name(f"{path.name}.{date.fromtimestamp(status.st_mtime)}")
    with path.open("r+b") as log_file, rotated_path.open("ab") as rotated_file:
        shutil.copyfileobj(log_file, rotated_file)
        log_file.truncate(0)
    os.utime(rotated_path, (status.st_atime, status.st_mtime))


def _delete_if_older(path: Path, cutoff: float) -> None:
    with suppress(FileNotFoundError):
        if path.lstat().st_mtime < cutoff:
            path.unlink()


def _get_cutoff(retention_days: int) -> float:
    return time.time() - timedelta(retention_days).total_seconds()
