"""Parses a project's exports as the executors do, without Spark."""

from datetime import datetime
from pathlib import Path

from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.readers.batches import list_splits
from basketry.jobs.readers.line_reader import LineReader
from basketry.jobs.readers.lines import parse_lines

SALE_TIME = datetime(2024, 3, 15, 17, 5)


def parse_exports(project):
    """Returns every line of the project's transaction exports, as a dict of staging columns."""
    config = project.config
    settings = config.transactions
    return [
        line
        for export in find_section_exports(config, settings)
        for split in list_splits(export)
        for batch in LineReader(settings).read_lines(export, split)
        for line in parse_lines(batch, settings, export.name).to_pylist()
    ]


def list_line_outcomes(project):
    """Returns (line number, rejection reason or else product id) for every line."""
    return [
        (line["source_line"], line["reason"] or line["product_id"])
        for line in parse_exports(project)
    ]


def copy_case(project, case_name):
    """Copies the exports of one directory of tests/fixtures/exports into the project."""
    for path in (Path(__file__).parents[2] / "fixtures" / "exports" / case_name).iterdir():
        if path.suffix != ".toml":
            project.write_export(path.name, path.read_bytes())
