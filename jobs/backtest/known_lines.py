"""Reconstructs the purchase lines without the effect of later returns."""

import duckdb
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from basketry.jobs.backtest.periods import Period
from basketry.jobs.inference.snapshot import is_within_dates
from basketry.jobs.ingestion import listed_returns, refunds
from basketry.jobs.ingestion.listed_returns import IS_LISTED_RETURN, IS_RETURNS_ROW
from basketry.jobs.ingestion.local_engine import LocalRelation
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.ingestion.spark_engine import SparkRelation
from basketry.jobs.ingestion.stage import FORMAT_2_COLUMNS
from basketry.jobs.readers.lines import RejectionReason as Reason
from basketry.jobs.runtime.storage import Storage
from basketry.workspace import delta_tables
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import IngestMetadata

MAX_LOCAL_LINES = 1_000_000
"""Up to this many lines are netted on the driver."""
NETTED_COLUMNS = [
    *("basket_id", "product_id", "customer_id", "timestamp", "quantity", "reason"),
    *("source_id", "source_line", *FORMAT_2_COLUMNS),
]
IS_CANCELLED_SALE = (
    f"({build_in_condition('reason', [Reason.VOID, Reason.REFUNDED, Reason.RETURNED])} "
    "and coalesce(quantity, 1) > 0)"
)


def read_known_lines(
    storage: Storage, record: StageRecord[IngestMetadata], period: Period
) -> DataFrame:
    """Returns the purchases up to the end of `period`. Their `quantity` is not reconstructed.

    Lines before the period are as of the night before it. A basket of the period is as of the end
    of its first day, except that only a return on its own receipt cancels a sale.
    """
    lines = storage.read_table("transactions", record)
    cancelled_sales = delta_tables.scan_table(
        storage.workspace,
        "rejected",
        record.table_versions["rejected"],
        ["reason"],
        IS_CANCELLED_SALE,
    )
    if any(batch.num_rows for batch in cancelled_sales):
        rejected = storage.read_table("rejected", record)
        earlier_sales = _restore_earlier_sales(storage, lines, rejected, period)
        period_sales = _restore_period_sales(rejected, period)
        restored = earlier_sales.select(lines.columns).union(period_sales.select(lines.columns))
        lines = lines.union(storage.checkpoint_frame(restored))
    return lines.where(is_within_dates(None, period.end))


def drop_later_additions(lines: DataFrame, period: Period) -> DataFrame:
    """Drops the lines in `period` that extend a basket of an earlier day, as an exchange does."""
    day = F.to_date("timestamp")
    first_day = F.min(day).over(Window.partitionBy("basket_id"))
    is_known = (day < period.start) | (day == first_day)
    return lines.withColumn("is_known", is_known).where("is_known").drop("is_known")


def _restore_earlier_sales(
    storage: Storage, purchases: DataFrame, rejected: DataFrame, period: Period
) -> DataFrame:
    """Returns the cancelled sales before `period` that the returns before it do not cancel."""
    lines = rejected.unionByName(purchases, allowMissingColumns=True)
    lines = lines.withColumns(
        {name: F.lit(None).cast("double") for name in FORMAT_2_COLUMNS if name not in lines.columns}
    )
    lines = lines.where(F.col("timestamp").isNull() | (F.to_date("timestamp") < period.start))
    # A return cancels only sales of its product to its customer, or else on its receipt.
    key = F.xxhash64(F.coalesce("customer_id", "basket_id"), "product_id").alias("key")
    keys = rejected.where(IS_CANCELLED_SALE).select(key)
    sales = lines.where(f"not {IS_RETURNS_ROW}").select("*", key).join(keys, "key", "left_semi")
    affected_lines = storage.checkpoint_frame(
        sales.drop("key")
        .unionByName(lines.where(IS_LISTED_RETURN))
        .withColumn("line_id", F.monotonically_increasing_id())
    )
    netted_lines = affected_lines.select("line_id", *NETTED_COLUMNS)
    if affected_lines.count() > MAX_LOCAL_LINES:
        line_ids = _find_uncancelled_sales(SparkRelation(storage, netted_lines)).frame
    else:
        # Spark needs longer to plan the netting's windows than DuckDB needs to run them.
        with duckdb.connect() as connection:
            relation = LocalRelation.from_arrow(connection, netted_lines.toArrow())
            ids = [row["line_id"] for row in _find_uncancelled_sales(relation).collect_rows()]
        line_ids = storage.spark.createDataFrame(pa.table({"line_id": pa.array(ids, pa.int64())}))
    return affected_lines.join(line_ids, "line_id", "left_semi")


def _find_uncancelled_sales[R: Relation](lines: R) -> R:
    """Repeats ingestion's netting, and returns the `line_id` of each sale that it restores."""
    lines = lines.with_columns(
        was_cancelled=IS_CANCELLED_SALE, reason=f"if({IS_CANCELLED_SALE}, null, reason)"
    )
    sales = refunds.undo_refunds(lines.where(f"not {IS_RETURNS_ROW}"))
    netted = refunds.apply_refunds(listed_returns.add_returns(sales, lines.where(IS_RETURNS_ROW)))
    return netted.where("was_cancelled and reason is null").select("line_id")


def _restore_period_sales(rejected: DataFrame, period: Period) -> DataFrame:
    """Returns the cancelled sales from `period` on, except those voided on their own day."""
    day = F.to_date("timestamp")
    last_returns = (
        rejected.where(refunds.IS_REFUND)
        .groupBy(*refunds.PURCHASE_KEY)
        .agg(F.max(day).alias("return_day"))
    )
    return (
        rejected.where(F.expr(IS_CANCELLED_SALE) & (day >= period.start))
        .join(last_returns, list(refunds.PURCHASE_KEY), "left")
        .where((F.col("reason") != Reason.VOID.value) | (F.col("return_day") > day))
    )
