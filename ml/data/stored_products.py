"""The product ids of the `transactions` table, and the other spellings that refer to them."""

import json
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from basketry.ml.models.ids import ProductIdResolver
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import CurateMetadata, IngestMetadata


def load_product_resolver(workspace: Workspace, with_catalogue: bool = False) -> ProductIdResolver:
    """Returns the resolver of the stored product ids. Before the first ingestion it has none.

    `with_catalogue` adds the unsold products of the last curation, so that they stay distinct from
    sold products whose ids differ only in case.
    """
    if not (record := workspace.get_record(IngestMetadata)):
        return ProductIdResolver()
    product_ids, aliases = list_stored_products(workspace), record.metadata.product_aliases
    if with_catalogue and (curate_record := workspace.get_record(CurateMetadata)):
        version = curate_record.table_versions["products"]
        products = delta_tables.read_table(workspace, "products", version, ["product_id"])
        product_ids += products["product_id"].to_pylist()
    return ProductIdResolver(
        (product_id for product_id in product_ids if product_id not in aliases), aliases
    )


def list_stored_products(workspace: Workspace) -> list[str]:
    """Returns the sorted ids of all products with a purchase."""
    return _scan_product_ids(workspace, "stored-product-ids", "")


def list_sold_products(workspace: Workspace, last_date: date, day_count: int) -> list[str]:
    """Returns the sorted ids of the products sold in the `day_count` days up to `last_date`."""
    first_date = last_date - timedelta(day_count - 1)
    predicate = f"timestamp >= '{first_date}' and timestamp < '{last_date + timedelta(1)}'"
    return _scan_product_ids(workspace, "sold", predicate)


def resolve_availability_ids(availability: pa.Table, resolver: ProductIdResolver) -> pa.Table:
    """Returns `availability` with the stored spellings, sorted, one row per store and product.

    A product with several rows in a store is available if any of them says so. A row that matches
    only by letter case yields to an exact match or an alias, since it may be another product.
    """
    key_columns = ["store_id", "product_id"]
    listed_ids = availability["product_id"].combine_chunks()
    resolved_ids = resolver.resolve_ids(listed_ids)
    if not resolved_ids.equals(listed_ids):
        is_alias = pc.is_in(listed_ids, pa.array(resolver.aliases.keys(), pa.string()))
        is_certain = pc.or_(is_alias, pc.equal(listed_ids, resolved_ids))
        rows = availability.drop_columns("product_id").append_column("product_id", resolved_ids)
        rows = rows.append_column("is_certain", is_certain)
        rows = rows.sort_by([("is_certain", "ascending"), ("available", "ascending")])
        merged = rows.group_by(key_columns, use_threads=False).aggregate([("available", "last")])
        availability = merged.rename_columns({"available_last": "available"}).select(
            availability.column_names
        )
    return availability.sort_by([(column, "ascending") for column in key_columns])


def _scan_product_ids(workspace: Workspace, cache_name: str, predicate: str) -> list[str]:
    """The result is cached: the scan is too slow for a CLI query."""
    record = workspace.require_record(IngestMetadata)
    version = record.table_versions["transactions"]

    def scan_transactions() -> bytes:
        product_ids: set[str] = set()
        for batch in delta_tables.scan_table(
            workspace, "transactions", version, ["product_id"], predicate
        ):
            product_ids.update(pc.unique(batch["product_id"].cast(pa.string())).to_pylist())
        return json.dumps(sorted(product_ids)).encode()

    cache_key = f"{record.metadata.revision} {predicate}"
    content = workspace.get_or_compute_cached(cache_name, cache_key, scan_transactions)
    return list(json.loads(content))
