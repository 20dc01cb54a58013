"""Reads the catalogue for curation, and for the nightly update of the blocked categories."""

from collections.abc import Sequence

import pyarrow as pa

from basketry.config.schema import Config
from basketry.config.sources import ProductSettings
from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_manifest import create_no_files_error, find_section_exports
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.catalogue import build_catalogue_request, read_catalogue
from basketry.jobs.readers.export import Export
from basketry.ml.data.product_categories import write_category_updates
from basketry.ml.data.stored_products import load_product_resolver
from basketry.workspace.manifest import Workspace


def load_catalogue(workspace: Workspace, config: Config) -> pa.Table:
    """Returns the rows of `config.products`, which must be set, with the stored product ids.

    Raises BasketryError if `rules.blocked_categories` depends on the catalogue, and it has no files
    or a malformed line.
    """
    assert config.products is not None
    exports = find_section_exports(config, config.products)
    if _has_blocked_catalogue_categories(config):
        if not exports:
            raise create_no_files_error("products", config.products.path)
        _reject_malformed_lines(exports, config.products)
    return read_catalogue(exports, config.products, load_product_resolver(workspace))


def update_categories(workspace: Workspace, config: Config) -> None:
    """Makes `rules.blocked_categories` follow the current catalogue, without a curation."""
    if _has_blocked_catalogue_categories(config):
        rows = load_catalogue(workspace, config).select(["product_id", "category"]).drop_null()
        write_category_updates(
            workspace, {row["product_id"]: row["category"] for row in rows.to_pylist()}
        )


def _has_blocked_catalogue_categories(config: Config) -> bool:
    return bool(config.rules.blocked_categories and config.products and config.products.category)


def _reject_malformed_lines(exports: Sequence[Export], settings: ProductSettings) -> None:
    for export in exports:
        for batch in read_batches(export, build_catalogue_request(settings)):
            if line_numbers := batch.line_numbers[batch.is_malformed].tolist():
                raise BasketryError(
                    f"{export.name}, line {line_numbers[0]}: the line is malformed, so its product "
                    "could escape rules.blocked_categories. Correct its quotes or its cell count."
                )
