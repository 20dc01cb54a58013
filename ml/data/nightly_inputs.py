"""Replaces the files of a model that change without training: its rules and its recent sales."""

import hashlib
import tempfile
from datetime import date, timedelta

import pyarrow as pa

from basketry.config.schema import Config
from basketry.ml.data.dataset import UNIX_EPOCH
from basketry.ml.data.rule_loader import load_rules
from basketry.ml.models.interfaces import Files
from basketry.ml.models.recent_sales import (
    DAILY_SALES_SCHEMA,
    RECENT_SALES_FILE,
    STORED_DAYS,
    WINDOW_DAYS,
    serialize_daily_sales,
)
from basketry.ml.models.rules import Rules
from basketry.ml.models.serialization import serialize_table
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import IngestMetadata
from basketry.workspace.trading_days import list_complete_days

BASKET_SPAN_DAYS = 7
"""The scan starts this many days early, to find the first line of a basket that spans days."""
DAILY_SALES_QUERY = f"""
    select first_date - date '{UNIX_EPOCH}' as day, product_id, count(distinct basket_id) as baskets
    from (select *, min("timestamp") over (partition by basket_id)::date as first_date from lines)
    where first_date between $first_day and $last_day
    group by all
    order by day, product_id
"""


def refresh_model_files(
    config: Config,
    files: Files,
    as_of_date: date | None = None,
    first_query_date: date | None = None,
    rules: Rules | None = None,
) -> dict[str, bytes]:
    """Returns a model's `files` with the rules and the sales at the end of `as_of_date`.

    A model without recent sales gets none. `rules` defaults to `load_rules`. The two dates are
    those of `load_recent_sales`.
    """
    rules = load_rules(config, as_of_date) if rules is None else rules
    refreshed_files = {**files, **rules.to_files()}
    if RECENT_SALES_FILE in files:
        refreshed_files[RECENT_SALES_FILE] = load_recent_sales(config, as_of_date, first_query_date)
    return refreshed_files


def load_recent_sales(
    config: Config, as_of_date: date | None = None, first_query_date: date | None = None
) -> bytes:
    """Returns the content of `RECENT_SALES_FILE`, counted in the published `transactions`.

    It ends on the last complete day up to `as_of_date`, by default the last date of the data. It
    has more than `STORED_DAYS` only if a basket of `first_query_date` needs earlier days.
    """
    workspace = Workspace(config)
    record = workspace.require_record(IngestMetadata)
    as_of_date = as_of_date or record.metadata.last_date
    if not as_of_date or not (days := list_complete_days(record.metadata, as_of_date)):
        return serialize_daily_sales(DAILY_SALES_SCHEMA.empty_table())
    first_day = first_stored_day = days[-1] - timedelta(STORED_DAYS - 1)
    if first_query_date:
        window_end = max((day for day in days if day < first_query_date), default=days[0])
        first_day = min(first_day, max(days[0], window_end - timedelta(WINDOW_DAYS - 1)))
    is_extended = first_day < first_stored_day
    scan_end = min(as_of_date, days[-1] + timedelta(BASKET_SPAN_DAYS)) + timedelta(1)
    scan_start = first_day - timedelta(BASKET_SPAN_DAYS)
    predicate = f"timestamp >= '{scan_start}' and timestamp < '{scan_end}'"

    def scan_transactions() -> bytes:
        version = record.table_versions["transactions"]
        columns = ["basket_id", "product_id", "timestamp"]
        lines = delta_tables.scan_table(workspace, "transactions", version, columns, predicate)
        daily_sales = _count_daily_sales(lines, first_day, days[-1])
        return serialize_table(daily_sales) if is_extended else serialize_daily_sales(daily_sales)

    # A backfill or a catch-up must not evict the entry that the command line reads.
    is_latest = as_of_date == record.metadata.last_date and not is_extended
    cache_name = "recent-sales" if is_latest else "earlier-sales"
    cache_key = f"{record.metadata.revision} {predicate} {days[-1]}"
    return workspace.get_or_compute_cached(cache_name, cache_key, scan_transactions)


def compute_sales_fingerprint(content: bytes) -> str:
    """Returns the digest of a `RECENT_SALES_FILE`, which a model version stores in a tag."""
    return hashlib.sha256(content).hexdigest()[:16]


def _count_daily_sales(lines: pa.RecordBatchReader, first_day: date, last_day: date) -> pa.Table:
    """Counts each basket on the date of its first line, as curation does."""
    import duckdb  # Only a cache miss pays for the import.

    with (
        tempfile.TemporaryDirectory() as spill_directory,
        duckdb.connect(config={"temp_directory": spill_directory, "memory_limit": "2GB"}) as engine,
    ):
        engine.register("lines", lines)
        parameters = {"first_day": first_day, "last_day": last_day}
        daily_sales = engine.sql(DAILY_SALES_QUERY, params=parameters).to_arrow_table()
        return daily_sales.cast(DAILY_SALES_SCHEMA)
