"""Reads the optional product catalogue."""

import logging
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import ProductSettings
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.interfaces import ReadRequest
from basketry.jobs.readers.lookups import join_lookups, load_lookups, replace_looked_up_columns
from basketry.ml.models.ids import ProductIdResolver, group_by_lowercase, parse_ids

logger = logging.getLogger(__name__)

CATALOGUE_SCHEMA = pa.schema(dict.fromkeys(["product_id", "name", "category"], pa.string()))


def build_catalogue_request(settings: ProductSettings) -> ReadRequest:
    """Returns the request for the columns that `[products]` names."""
    mapping = {"product": settings.product, "name": settings.name, "category": settings.category}
    columns = {column: f"products.{key}" for key, column in mapping.items() if column}
    columns = replace_looked_up_columns(columns, settings.lookups, "products")
    return ReadRequest(settings, columns, columns.keys() & {settings.product})


def read_catalogue(
    exports: Sequence[Export], settings: ProductSettings, resolver: ProductIdResolver | None = None
) -> pa.Table:
    """Returns one row of `CATALOGUE_SCHEMA` per product. Malformed lines are logged and skipped.

    `exports` is oldest first. Of several rows for one product, the last takes precedence.
    `resolver` converts product ids to their stored spellings.
    """
    columns = settings.product, settings.name, settings.category
    side_tables = load_lookups(settings.lookups, "products")
    record_batches = []
    for export in exports:
        malformed_lines = []
        for batch in read_batches(export, build_catalogue_request(settings)):
            cells = join_lookups(batch, side_tables).columns
            nulls = pa.nulls(batch.row_count, pa.string())
            arrays = [parse_ids(cells[column]) if column else nulls for column in columns]
            record_batches.append(pa.record_batch(arrays, schema=CATALOGUE_SCHEMA))
            malformed_lines += batch.line_numbers[batch.is_malformed].tolist()
        if malformed_lines:
            logger.warning(
                f"{export.name}: skipped {len(malformed_lines):,} malformed lines, "
                f"from line {malformed_lines[0]}."
            )
    rows = pa.Table.from_batches(record_batches, CATALOGUE_SCHEMA)
    products = _merge_rows(rows.filter(pc.field("product_id").is_valid()))
    product_ids = _resolve_spellings(products, resolver or ProductIdResolver())
    return _merge_rows(products.set_column(0, "product_id", product_ids))


def _resolve_spellings(products: pa.Table, resolver: ProductIdResolver) -> pa.Array:
    """Returns the stored spelling of each id or, for an unsold product, its first spelling.

    Listed ids that differ only in case are one product if they are aliases or have one name.
    """
    names = dict(zip(products["product_id"].to_pylist(), products["name"].to_pylist(), strict=True))
    resolved_ids = {}
    for spellings in group_by_lowercase(names).values():
        distinct_names = {(names[spelling] or "").lower() for spelling in spellings}
        is_one_product = len(spellings) == 1 or (len(distinct_names) == 1 and all(distinct_names))
        for spelling in spellings:
            if not is_one_product:
                resolved_ids[spelling] = resolver.aliases.get(spelling, spelling)
            elif resolver.find_matches(spelling):
                resolved_ids[spelling] = resolver.resolve_id(spelling)
            else:
                resolved_ids[spelling] = resolver.resolve_id(spellings[0])
    return pa.array([resolved_ids[product_id] for product_id in names], pa.string())


def _merge_rows(rows: pa.Table) -> pa.Table:
    """Returns one row per `product_id`, with its last non-null name and category."""
    latest = rows.group_by("product_id", use_threads=False).aggregate(
        [("name", "last"), ("category", "last")]
    )
    latest = latest.select(["product_id", "name_last", "category_last"])
    return latest.rename_columns(CATALOGUE_SCHEMA.names)
