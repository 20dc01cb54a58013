"""Converts the contents of a `--compare` file to one ranked list per query."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from basketry.jobs.backtest.tables import LIST_LENGTH
from basketry.jobs.readers.compared_lists import ComparedLists, ListKind
from basketry.ml.evaluation.backtest_figures import COMPARED_METHOD

QUERIES_PER_JOIN = 1000
"""Bounds the memory of joining each basket's products with their related products."""


def match_lists_to_queries(compared: ComparedLists, queries: pa.Table) -> pa.Table:
    """Returns `method`, `query_id`, `rank` and `product_id` for the `queries` that are covered."""
    rows = compared.rows
    if compared.kind != ListKind.ITEM_TO_ITEM:
        key = str(compared.kind)
        rows = rows.filter(pc.field(key).isin(pc.unique(queries[key]).drop_null()))
    frame = rows.to_pandas(date_as_object=False)
    if compared.kind == ListKind.ITEM_TO_ITEM:
        lists = _sum_related_products(frame, queries)
    elif compared.kind == ListKind.BY_CUSTOMER:
        lists = _select_top_products(_join_customer_lists(frame, queries))
    else:
        lists = _select_top_products(frame)
    schema = pa.schema({"query_id": pa.string(), "rank": pa.int32(), "product_id": pa.string()})
    table = pa.Table.from_pandas(lists, schema, preserve_index=False)
    return table.append_column("method", pa.repeat(COMPARED_METHOD, len(table)))


def _join_customer_lists(rows: pd.DataFrame, queries: pa.Table) -> pd.DataFrame:
    """Each query gets its customer's latest list that is dated before the trip."""
    trips = queries.select(["query_id", "customer_id", "score_date"]).to_pandas(
        date_as_object=False
    )
    trips = trips.rename(columns={"score_date": "night"})
    if "score_date" not in rows:
        return trips.merge(rows, on="customer_id")
    dated = trips.merge(rows[["customer_id", "score_date"]].drop_duplicates(), on="customer_id")
    dated = dated[dated["score_date"] <= dated["night"]]
    latest = dated.sort_values("score_date").drop_duplicates("query_id", keep="last")
    return latest.merge(rows, on=["customer_id", "score_date"])


def _sum_related_products(rows: pd.DataFrame, queries: pa.Table) -> pd.DataFrame:
    """Sums the scores, or the reciprocal ranks, over each basket, without its own products."""
    if "score" not in rows:
        # Ranks may start at 0 or at 1.
        rows = rows.assign(score=1 / (rows["rank"] - rows["rank"].min() + 1))
    rows = rows[["product_id", "related_id", "score"]]
    lists = []
    for batch in queries.select(["query_id", "products"]).to_batches(QUERIES_PER_JOIN):
        query_ids = batch["query_id"].take(pc.list_parent_indices(batch["products"]))
        lines = pa.table({"query_id": query_ids, "product_id": batch["products"].flatten()})
        contents = lines.to_pandas()
        pairs = contents.merge(rows, on="product_id")
        totals = pairs.groupby(["query_id", "related_id"], as_index=False)["score"].sum()
        totals = totals.rename(columns={"related_id": "product_id"})
        totals = totals.merge(contents, how="left_anti", on=["query_id", "product_id"])
        lists.append(_select_top_products(totals))
    return pd.concat(lists)


def _select_top_products(rows: pd.DataFrame) -> pd.DataFrame:
    """Orders by `rank`, or else by descending `score`, and renumbers. Product ids break ties."""
    order_column = "rank" if "rank" in rows else "score"
    rows = rows.sort_values([order_column, "product_id"], ascending=[order_column == "rank", True])
    rows = rows.assign(rank=rows.groupby("query_id").cumcount() + 1)
    return rows.loc[rows["rank"] <= LIST_LENGTH, ["query_id", "rank", "product_id"]]
