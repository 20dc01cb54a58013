"""Finds the purchases that scoring has not covered yet, without a JVM."""

from dataclasses import dataclass, field
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from basketry.model_families import COMPLETION
from basketry.workspace import delta_tables
from basketry.workspace.manifest import StageRecord, TableName, Workspace
from basketry.workspace.metadata import IngestMetadata, ScoreMetadata
from basketry.workspace.trading_days import get_line_counts


@dataclass(frozen=True)
class ScoringGap:
    """What the next `basketry score` has to catch up on. The field names are JSON keys."""

    is_outdated: bool = False
    """Whether there is anything. A correction that keeps each day's line count sets only this."""
    days: list[date] = field(default_factory=list)
    """The dates whose line count has changed since they were scored, or that were never scored."""
    baskets: int = 0
    """The number of new baskets, which have no completions yet."""


def find_scoring_gap(workspace: Workspace) -> ScoringGap:
    """Compares the published purchases with the last scoring run. Before the first, it is empty."""
    ingest_record = workspace.get_record(IngestMetadata)
    score_record = workspace.get_record(ScoreMetadata)
    if not ingest_record or not score_record:
        return ScoringGap()
    coverage = score_record.metadata.coverage
    line_counts = get_line_counts(ingest_record.metadata)
    scored_revision = coverage.revision if coverage else score_record.fingerprint.partition(" ")[0]
    has_changed = scored_revision != ingest_record.metadata.revision
    if coverage and coverage.revision:
        scored_counts = {day: summary.line_count for day, summary in coverage.days.items()}
        days = {
            day
            for day in {*line_counts, *scored_counts}
            if day >= coverage.first_date and line_counts.get(day) != scored_counts.get(day)
        }
    else:
        scored_days = _list_score_dates(workspace, score_record)
        first_date = min(scored_days, default=score_record.metadata.latest_date)
        days = {day for day in line_counts if day >= first_date} - scored_days

    # The ledger already has the baskets of the runs in which the completion model failed.
    pending_days = {
        day
        for model in (coverage.models.values() if coverage else ())
        for day in model.pending_dates
    }
    basket_count = 0
    if days or (coverage and has_changed and not line_counts):
        table_name: TableName = "scored_baskets" if coverage else "basket_completions"
        basket_ids = _read_basket_ids(workspace, ingest_record, days)
        basket_count = _count_missing_ids(workspace, score_record, table_name, basket_ids)
    if coverage and (model := coverage.models.get(COMPLETION)) and model.pending_dates:
        predicate = f"score_date >= '{model.pending_dates[0]}' and revision is not null"
        version = score_record.table_versions["scored_baskets"]
        batches = delta_tables.scan_table(
            workspace, "scored_baskets", version, ["basket_id"], predicate
        )
        basket_ids = batches.read_all()["basket_id"].cast(pa.string())
        basket_count += _count_missing_ids(
            workspace, score_record, "basket_completions", basket_ids
        )
    days |= pending_days
    return ScoringGap(has_changed or bool(days), sorted(days), basket_count)


def _list_score_dates(workspace: Workspace, record: StageRecord[ScoreMetadata]) -> set[date]:
    version = record.table_versions["basket_completions"]
    partitions = delta_tables.open_table(workspace, "basket_completions", version).partitions()
    return {date.fromisoformat(partition["score_date"]) for partition in partitions}


def _read_basket_ids(
    workspace: Workspace, record: StageRecord[IngestMetadata], days: set[date]
) -> pa.ChunkedArray:
    """Returns the distinct ids of the baskets with a line on `days`, or of all if that is empty."""
    predicate = ""
    if days:
        predicate = f"timestamp >= '{min(days)}' and timestamp < '{max(days) + timedelta(1)}'"
    version, chunks = record.table_versions["transactions"], []
    for batch in delta_tables.scan_table(
        workspace, "transactions", version, ["basket_id", "timestamp"], predicate
    ):
        basket_ids = batch["basket_id"].cast(pa.string())
        if days:
            line_dates = batch["timestamp"].cast(pa.date32())
            basket_ids = basket_ids.filter(pc.is_in(line_dates, pa.array(sorted(days))))
        chunks.append(pc.unique(basket_ids))
    return pa.chunked_array([pc.unique(pa.chunked_array(chunks, pa.string()))])


def _count_missing_ids(
    workspace: Workspace,
    record: StageRecord[ScoreMetadata],
    table_name: TableName,
    basket_ids: pa.ChunkedArray,
) -> int:
    """Returns how many of the distinct `basket_ids` the table `table_name` does not have."""
    if table_name not in record.table_versions:
        return len(basket_ids)
    version = record.table_versions[table_name]
    batches = delta_tables.scan_table(workspace, table_name, version, ["basket_id"])
    # One streaming filter builds the hash set of `basket_ids` once, instead of once per batch.
    is_listed = pc.field("basket_id").isin(basket_ids.combine_chunks())
    string_batches = batches.cast(pa.schema({"basket_id": pa.string()}))
    matches = ds.Scanner.from_batches(string_batches, filter=is_listed).to_table()
    return len(basket_ids) - len(pc.unique(matches["basket_id"]))
