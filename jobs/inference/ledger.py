"""The table `scored_baskets`, which records the state in which scoring last saw each basket.

Its columns are `score_date` (the date of the basket's first line), `basket_id`, `last_date` (that
of its last line), `digest` (of its product set and customer) and `revision` (of the purchases
when it was scored, or null if it was already stored before the first run and was never scored).
"""

from datetime import date

from deltalake.exceptions import DeltaError
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.jobs.inference.snapshot import ScoringSnapshot, is_within_dates
from basketry.workspace import delta_tables
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import DaySummary, ScoreMetadata

BASKET_KEY = ["score_date", "basket_id"]
LEDGER_COLUMNS = [*BASKET_KEY, "last_date", "digest", "revision"]


def summarize_days(snapshot: ScoringSnapshot, first_date: date) -> dict[date, DaySummary]:
    """Returns the summary of each trading day from `first_date` on, in one scan without a join."""
    if not snapshot.has_dates:
        return {}
    # The shift keeps the sum from overflowing. With XOR, two equal lines would cancel.
    line_hash = F.shiftright(F.xxhash64("basket_id", "product_id", "customer_id"), 20)
    totals = (
        snapshot.lines.where(F.col("timestamp") >= F.lit(first_date).cast("timestamp_ntz"))
        .groupBy(F.to_date("timestamp"))
        .agg(F.count("*"), F.sum(line_hash))
    )
    return {
        day: DaySummary(line_count=line_count, checksum=checksum)
        for day, line_count, checksum in sorted(totals.collect())
    }


def summarize_baskets(lines: DataFrame) -> DataFrame:
    """Returns the ledger's columns except `revision`. The dates are null for undated `lines`."""
    products = F.sort_array(F.collect_set("product_id"))
    return lines.groupBy("basket_id").agg(
        F.to_date(F.min("timestamp")).alias("score_date"),
        F.to_date(F.max("timestamp")).alias("last_date"),
        F.xxhash64(products, F.min("customer_id")).alias("digest"),
    )


def build_initial_ledger(snapshot: ScoringSnapshot, first_date: date) -> DataFrame:
    """Returns the ledger before the first run: the stored baskets, which are not to be scored."""
    baskets = summarize_baskets(snapshot.lines).withColumn("revision", F.lit(None).cast("string"))
    if snapshot.has_dates:
        return baskets.where(F.col("score_date") >= first_date).select(LEDGER_COLUMNS)
    earlier_baskets = baskets.join(snapshot.baskets, "basket_id", "left_anti")
    return earlier_baskets.withColumn("score_date", F.lit(snapshot.score_date)).select(
        LEDGER_COLUMNS
    )


def reconstruct_ledger(
    snapshot: ScoringSnapshot, record: StageRecord[ScoreMetadata], first_date: date
) -> DataFrame:
    """Returns the ledger of a workspace that was scored without one, from `basket_completions`.

    It omits the baskets that were skipped since the first score date, or that have completions
    only under another date, so that they count as new.
    """
    completions = snapshot.storage.read_table("basket_completions", record)
    scored_dates = completions.groupBy("basket_id").agg(F.collect_set("score_date").alias("dates"))
    baskets = summarize_baskets(_read_lines_at_last_run(snapshot, record))
    baskets = baskets.join(scored_dates, "basket_id", "left").withColumn(
        "revision", F.when(F.col("dates").isNotNull(), F.lit(record.fingerprint.split()[0]))
    )
    if not snapshot.has_dates:
        score_date = F.coalesce(F.array_max("dates"), F.lit(record.metadata.latest_date))
        return baskets.withColumn("score_date", score_date).select(LEDGER_COLUMNS)
    first_scored_date = completions.agg(F.min("score_date")).collect()[0][0]
    is_before_start = F.col("score_date") < (first_scored_date or record.metadata.latest_date)
    is_current = F.coalesce(F.array_contains("dates", F.col("score_date")), is_before_start)
    return baskets.where(is_current & (F.col("score_date") >= first_date)).select(LEDGER_COLUMNS)


def _read_lines_at_last_run(
    snapshot: ScoringSnapshot, record: StageRecord[ScoreMetadata]
) -> DataFrame:
    """Returns `transactions` as the run of `record` read it.

    If that version has been vacuumed, returns the current lines that the run can have seen.
    """
    if record.fingerprint.startswith(snapshot.revision):
        return snapshot.lines
    if (version := _find_version_at_last_run(snapshot, record)) is not None:
        reader = snapshot.storage.spark.read.format("delta").option("versionAsOf", version)
        return reader.load(snapshot.storage.get_table_uri("transactions"))
    if snapshot.has_dates:
        return snapshot.lines.where(is_within_dates(None, record.metadata.latest_date))
    return snapshot.lines.join(snapshot.baskets, "basket_id", "left_anti")


def _find_version_at_last_run(
    snapshot: ScoringSnapshot, record: StageRecord[ScoreMetadata]
) -> int | None:
    workspace = snapshot.storage.workspace
    # Every run except a backfill overwrites `related_products`, and no other stage writes it.
    run_times = [
        commit["timestamp"]
        for commit in delta_tables.open_table(workspace, "related_products").history()
        if commit["operation"] == "WRITE"
        and commit["version"] <= record.table_versions["related_products"]
    ]
    versions = [
        int(commit["version"])
        for commit in delta_tables.open_table(workspace, "transactions").history()
        if commit["timestamp"] < max(run_times, default=0)
    ]
    if not versions:
        return None
    try:
        table = delta_tables.open_table(workspace, "transactions", max(versions))
    except DeltaError:
        return None
    filesystem, directory = workspace.resolve_path("tables/transactions")
    stored_names = {path.rpartition("/")[2] for path in filesystem.find(directory)}
    has_all_files = all(uri.rpartition("/")[2] in stored_names for uri in table.file_uris())
    return max(versions) if has_all_files else None
