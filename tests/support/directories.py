"""Detects writes to a directory, and makes files old."""

import os
import time


def snapshot_directory(directory):
    """Returns the size and modification time of every file below `directory`, by path."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}


def write_old_file(path, age_days, content="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    set_age(path, age_days)
    return path


def set_age(path, age_days):
    timestamp = time.time() - age_days * 86_400
    os.utime(path, (timestamp, timestamp))
