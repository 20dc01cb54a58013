"""Runs `basketry init` on a directory, and ingests with the config that it writes."""

from basketry.cli.app import main
from tests.support.memory_store import MemoryProject


def initialize_project(directory, exports_path=None, *options, project_type=MemoryProject):
    exports_path = exports_path or directory / "exports"
    main(["init", str(exports_path), "--config", str(directory / "basketry.toml"), *options])
    return project_type.open_existing(directory)


def ingest_and_count(project):
    """Returns the numbers of purchases, baskets, products and customers."""
    project.ingest_exports()
    rows = project.read_table("transactions")
    columns = "basket_id", "product_id", "customer_id"
    return len(rows), *(len({row[column] for row in rows} - {None}) for column in columns)
