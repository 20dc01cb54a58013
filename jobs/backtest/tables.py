"""Reads and writes the backtest's Delta tables. They are small, so this needs no JVM."""

import pyarrow as pa
from deltalake import write_deltalake

from basketry.workspace import delta_tables
from basketry.workspace.manifest import TableName, Workspace

LIST_LENGTH = 10

TARGET_TYPE = pa.struct(
    {
        "product_id": pa.string(),
        "decile": pa.int32(),
        "is_repeat": pa.bool_(),
        "is_rankable": pa.bool_(),
    }
)
QUERY_SCHEMA = pa.schema(
    {
        "model": pa.string(),
        "period_start": pa.date32(),
        "period_end": pa.date32(),
        "query_id": pa.string(),
        "score_date": pa.date32(),
        "basket_id": pa.string(),
        "customer_id": pa.string(),
        "earlier_trip_count": pa.int64(),
        "products": pa.list_(pa.string()),
        "targets": pa.list_(TARGET_TYPE),
    }
)
LIST_KEY_COLUMNS = ["model", "period_start", "query_id", "score_date", "basket_id", "customer_id"]
LIST_SCHEMA = pa.schema(
    {name: QUERY_SCHEMA.field(name).type for name in LIST_KEY_COLUMNS}
    | {
        "method": pa.string(),
        "rank": pa.int32(),
        "product_id": pa.string(),
        "score": pa.float64(),
        "decile": pa.int32(),
        "training_baskets": pa.int64(),
    }
)
TABLE_PROPERTIES = {
    # File statistics would copy customer ids into the Delta log.
    "delta.dataSkippingNumIndexedCols": "0",
    "delta.enableExpiredLogCleanup": "false",
}


def write_model_rows(
    workspace: Workspace, name: TableName, model_name: str, rows: pa.Table, replaces: bool
) -> None:
    """Adds `rows`, unpublished. `replaces` deletes the earlier rows of `model_name`.

    The caller holds the writer lock.
    """
    version, uri = delta_tables.get_latest_version(workspace, name), workspace.get_table_uri(name)
    workspace.set_unpublished_tables({name: version} | workspace.get_unpublished_tables())
    if version is None:
        write_deltalake(uri, rows, partition_by="model", configuration=TABLE_PROPERTIES)
    elif replaces:
        write_deltalake(uri, rows, mode="overwrite", predicate=f"model = '{model_name}'")
    else:
        write_deltalake(uri, rows, mode="append")


def read_model_rows(
    workspace: Workspace, name: TableName, model_name: str, columns: list[str] | None = None
) -> pa.Table:
    """Returns `columns`, by default all, of the published rows of `model_name`."""
    version = workspace.get_table_versions()[name]
    return delta_tables.read_table(workspace, name, version, columns, model=model_name)
