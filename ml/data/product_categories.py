"""The products' current categories: those of the last curation, updated from the catalogue."""

import json
from collections.abc import Mapping

from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import CurateMetadata

UPDATES_FILE = "category_updates.json"
"""The catalogue's categories that differ from `products`, with the `dataset_id` of that table."""


def read_curated_categories(workspace: Workspace) -> dict[str, str]:
    """Returns the category of each product that has one in the `products` table."""
    version = workspace.require_record(CurateMetadata).table_versions["products"]
    products = delta_tables.read_table(workspace, "products", version, ["product_id", "category"])
    return {row["product_id"]: row["category"] for row in products.drop_null().to_pylist()}


def read_category_updates(workspace: Workspace) -> dict[str, str]:
    """Returns the categories that have changed since the last curation, by product id."""
    filesystem, path = workspace.resolve_path(UPDATES_FILE)
    try:
        stored = json.loads(filesystem.cat_file(path))
    except FileNotFoundError:
        return {}
    dataset_id = workspace.require_record(CurateMetadata).metadata.dataset_id
    return dict(stored["categories"]) if stored["dataset_id"] == dataset_id else {}


def write_category_updates(workspace: Workspace, listed_categories: Mapping[str, str]) -> None:
    """Stores those of `listed_categories` that differ from the `products` table."""
    updates = dict(sorted(listed_categories.items() - read_curated_categories(workspace).items()))
    if updates != read_category_updates(workspace):
        dataset_id = workspace.require_record(CurateMetadata).metadata.dataset_id
        content = json.dumps({"dataset_id": dataset_id, "categories": updates})
        workspace.write_file(UPDATES_FILE, content.encode())
