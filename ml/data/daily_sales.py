"""Counts the baskets with each product on each day, from the basket shards."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from basketry.ml.models.recent_sales import DAILY_SALES_SCHEMA


def count_daily_sales(files: Sequence[str], catalogue: pa.Table) -> pa.Table:
    """Returns a table of `DAILY_SALES_SCHEMA` for the shard `files`. It is empty without dates.

    `catalogue` is the `products` table in index order.
    """
    totals = None
    for file in files:
        parquet = pq.ParquetFile(file)
        if "timestamp" not in parquet.schema_arrow.names:
            continue
        rows = parquet.read(["timestamp", "product_indices"]).combine_chunks()
        days = rows["timestamp"].cast(pa.date32()).cast(pa.int32())
        products = pc.list_flatten(rows["product_indices"])
        is_product = pc.greater(products, 0)
        row_indices = pc.list_parent_indices(rows["product_indices"]).filter(is_product)
        lines = pa.table({"day": days.take(row_indices), "product": products.filter(is_product)})
        counts = lines.drop_null().group_by(["day", "product"]).aggregate([([], "count_all")])
        if totals is not None:
            merged = pa.concat_tables([totals, counts]).group_by(["day", "product"])
            counts = merged.aggregate([("count_all", "sum")]).rename_columns(counts.column_names)
        totals = counts
    if totals is None:
        return DAILY_SALES_SCHEMA.empty_table()
    totals = totals.sort_by([("day", "ascending"), ("product", "ascending")])
    product_ids = catalogue["product_id"].take(pc.subtract(totals["product"], 1))
    columns = [totals["day"], product_ids, totals["count_all"]]
    return pa.table(columns, DAILY_SALES_SCHEMA.names).cast(DAILY_SALES_SCHEMA)
