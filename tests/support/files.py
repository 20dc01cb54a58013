"""Placeholder jars and executables."""

import pyarrow.parquet as pq


def write_jars(directory, names):
    for name in names:
        (directory / name).write_text(name)
    return [str(directory / name) for name in names]


def write_script(file, body):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{body}\n")
    file.chmod(0o755)


def read_searchable_bytes(file):
    if file.suffix == ".parquet":
        return repr(pq.read_table(file).to_pylist()).encode()
    return file.read_bytes()


def find_files_containing(project, text):
    """Searches the workspace, except for MLflow's files and static web assets."""
    root = project.workspace.root
    return [
        str(file.relative_to(root))
        for file in root.rglob("*")
        if file.is_file()
        and {"mlflow", "static"}.isdisjoint(file.parts)
        and text.encode() in read_searchable_bytes(file)
    ]
