"""Runs a first ingestion in this process, on a sample of the exports. It writes nothing."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, override

import duckdb
import pyarrow as pa

from basketry.config.schema import Config
from basketry.config.sources import TransactionSettings, TripSettings
from basketry.errors import BasketryError
from basketry.jobs.ingestion import staging
from basketry.jobs.ingestion.batch import process_batch
from basketry.jobs.ingestion.batch_plan import plan_batch
from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.ingestion.local_engine import LocalLineStore, LocalRelation
from basketry.jobs.ingestion.staging import FormatAmbiguity, ParseReport, ReadTask
from basketry.jobs.readers.catalogue import read_catalogue
from basketry.jobs.readers.lines import get_section_name
from basketry.jobs.readers.schema_inference.non_products import ProductSummary
from basketry.jobs.readers.values import ConventionEvidence

SAMPLE_LINE_COUNT = 100_000
SAMPLE_FILE_COUNT = 100
MAX_SCANNED_ROW_COUNT = 5_000_000
"""The limit for order headers and returns, and for the search for an unambiguous date."""
EXAMPLE_BASKET_COUNT = 3


@dataclass(frozen=True)
class Preview:
    """What ingestion makes of the sample."""

    is_complete: bool = True
    """Whether the sample has every line."""
    failures: list[str] = field(default_factory=list)
    """The messages with which ingestion stops."""
    ambiguities: list[tuple[str, FormatAmbiguity]] = field(default_factory=list)
    """The format choices that a section's values leave open, with the section's name."""
    reason_counts: Counter[str | None] = field(default_factory=Counter)
    """The lines by rejection reason, where None counts the purchases. Empty if parsing fails."""
    dropped_values: Counter[tuple[str, str]] = field(default_factory=Counter)
    basket_count: int = 0
    customer_count: int = 0
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    products: list[ProductSummary] = field(default_factory=list)
    """The most frequent first."""
    example_baskets: list[list[dict[str, Any]]] = field(default_factory=list)
    """The `timestamp` and `product_id` of each line of the first baskets."""


def preview_ingestion(config: Config) -> Preview:
    """Ingests about the first `SAMPLE_LINE_COUNT` lines, as if the workspace were empty."""
    with duckdb.connect() as connection:
        store = _SampleStore(connection)
        try:
            exports = find_section_exports(config, config.transactions)
            if len(exports) > SAMPLE_FILE_COUNT:  # Planning reads each file, for its digest.
                paths = [export.location for export in exports[:SAMPLE_FILE_COUNT]]
                settings = config.transactions.model_copy(update={"path": paths})
                config, store.is_complete = (
                    config.model_copy(update={"transactions": settings}),
                    False,
                )
            batch, _ = process_batch(store, config, plan_batch(config, None))
            purchases = batch.change.after.where("reason is null").materialize_rows()
            products = _summarize_products(purchases, config)
        except BasketryError as error:
            return Preview(store.is_complete, [str(error)], store.ambiguities)
        totals = purchases.select(
            "count(distinct basket_id) as basket_count",
            "count(distinct customer_id) as customer_count",
            "min(timestamp) as first_timestamp",
            "max(timestamp) as last_timestamp",
        ).collect_rows()[0]
        preview = Preview(store.is_complete, batch.list_failures(), **totals)
        return replace(
            preview,
            reason_counts=+batch.reason_counts,
            dropped_values=batch.dropped_values,
            products=products,
            example_baskets=_list_first_baskets(purchases),
        )


class _SampleStore(LocalLineStore):
    """An empty store that stops parsing at the end of the sample."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        super().__init__(connection)
        self.is_complete = True
        self.ambiguities: list[tuple[str, FormatAmbiguity]] = []

    @override
    def parse_tasks(
        self, tasks: Sequence[ReadTask], settings: TripSettings
    ) -> tuple[LocalRelation, list[ParseReport]]:
        is_sampled = isinstance(settings, TransactionSettings)
        row_limit = SAMPLE_LINE_COUNT if is_sampled else MAX_SCANNED_ROW_COUNT
        report, batches, row_count = ParseReport(), [], 0
        profile = report.profile
        for batch in staging.parse_tasks(tasks, settings, report):
            if row_count >= row_limit:
                self.is_complete = False
                # A file may begin with the first twelve days of a month.
                if not _list_ambiguities(report) or row_count >= MAX_SCANNED_ROW_COUNT:
                    break
            else:
                batches.append(batch)
                profile = deepcopy(report.profile)
            row_count += len(batch)
        report.profile = profile  # Without the batches that were only scanned.
        section = get_section_name(settings)
        self.ambiguities += [(section, ambiguity) for ambiguity in _list_ambiguities(report)]
        lines = pa.Table.from_batches(batches, staging.build_staging_schema(settings))
        return LocalRelation.from_arrow(self.connection, lines), [report]


def _list_ambiguities(report: ParseReport) -> list[FormatAmbiguity]:
    evidence: dict[FormatAmbiguity, int] = {}
    for observation in report.observations:
        ambiguity = observation.ambiguity
        evidence[ambiguity] = evidence.get(ambiguity, 0) | observation.evidence
    return [key for key, flags in evidence.items() if flags == ConventionEvidence.AMBIGUOUS]


def _summarize_products(purchases: LocalRelation, config: Config) -> list[ProductSummary]:
    names = {}
    if config.products:
        catalogue = read_catalogue(find_section_exports(config, config.products), config.products)
        names = {row["product_id"]: row["name"] for row in catalogue.to_pylist()}
    rows = purchases.query("""
        select product_id, coalesce(max(name), product_id) as name, count(*) as line_count,
            count(distinct price) as price_count, coalesce(max(quantity), 1) as max_quantity
        from $this group by product_id order by line_count desc, product_id
    """).collect_rows()
    return [
        ProductSummary(**row | {"name": names.get(row["product_id"]) or row["name"]})
        for row in rows
    ]


def _list_first_baskets(purchases: LocalRelation) -> list[list[dict[str, Any]]]:
    basket_ids = purchases.query(
        "select basket_id from $this group by basket_id "
        f"order by min(source_id), min(source_line) limit {EXAMPLE_BASKET_COUNT}"
    )
    lines = purchases.keep_matches(basket_ids, "basket_id").query(
        "select basket_id, timestamp, product_id from $this order by source_id, source_line"
    )
    baskets: dict[str, list[dict[str, Any]]] = {}
    for line in lines.collect_rows():
        baskets.setdefault(line.pop("basket_id"), []).append(line)
    return list(baskets.values())
