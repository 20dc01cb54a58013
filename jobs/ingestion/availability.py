"""Ingests the availability files, unless they appear to be incomplete."""

import hashlib
import logging
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.schema import Config
from basketry.config.sources import AvailabilitySettings
from basketry.errors import BasketryError, GateError, TemporaryError
from basketry.jobs.ingestion.file_manifest import create_no_files_error, find_section_exports
from basketry.jobs.readers.availability import Availability, FileEnd, read_availability
from basketry.jobs.runtime.storage import Storage
from basketry.ml.data import stored_products
from basketry.ml.models.ids import ProductIdResolver
from basketry.text import sanitize_text
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import AvailabilityMetadata, IngestMetadata

logger = logging.getLogger(__name__)

GATE_NAME = "availability"
MIN_COVERAGE = 0.05
"""The minimum share of the recently sold products that must be available in some store."""
DEFAULT_COVERAGE_DAYS = 90
"""Defines "recently" if `rules.sold_within_days` is 0."""
OVERRIDE_HINT = "Export the files again or, if they are right, set gates.max_availability_drop = 1."


def ingest_availability(storage: Storage, config: Config) -> None:
    """Publishes the `[availability]` files as the table `availability`, if they have changed.

    Call it after the sales are published, since the files are checked against them. The outcome is
    recorded as that of a gate.

    Raises:
        GateError: If the files are missing, invalid or incomplete. Nothing is published.
    """
    workspace = storage.workspace
    if config.availability is None:
        if any(outcome.gate == GATE_NAME for outcome in workspace.list_gate_outcomes()):
            workspace.record_gate_outcome(GATE_NAME, [])
        return
    try:
        _publish_changed_files(storage, config, config.availability)
    except TemporaryError:
        raise
    except BasketryError as error:
        consequence = "The previous availability table stays in use."
        if not workspace.get_record(AvailabilityMetadata):
            consequence = "No product can be recommended until the availability has been read."
        message = f"{error} {consequence}"
        workspace.record_gate_outcome(GATE_NAME, [message])
        raise GateError(message) from None
    workspace.record_gate_outcome(GATE_NAME, [])


def _publish_changed_files(
    storage: Storage, config: Config, settings: AvailabilitySettings
) -> None:
    workspace = storage.workspace
    if not (exports := find_section_exports(config, settings)):
        raise create_no_files_error("availability", settings.path)
    settings_digest = settings.compute_digest("path")
    parts = [settings_digest, *(export.compute_digest().hex_digest for export in exports)]
    resolver = stored_products.load_product_resolver(workspace)
    if resolver.aliases:
        parts.append(hashlib.sha256(repr(sorted(resolver.aliases.items())).encode()).hexdigest())
    fingerprint = " ".join(parts)
    record = workspace.get_record(AvailabilityMetadata)
    if record and record.fingerprint == fingerprint:
        return

    availability = read_availability(exports, settings)
    rows = stored_products.resolve_availability_ids(availability.rows, resolver)
    previous_rows, expects_line_break = None, False
    # Tables that were read with different settings are not comparable.
    if record and record.fingerprint.startswith(settings_digest):
        version = record.table_versions["availability"]
        stored_rows = delta_tables.read_table(workspace, "availability", version)
        previous_rows = stored_products.resolve_availability_ids(stored_rows, resolver)
        expects_line_break = record.metadata.ends_with_line_break and len(rows) < len(previous_rows)

    for file_end in availability.file_ends:
        if not file_end.has_line_break:
            is_cut_id = resolver.is_incomplete_id(file_end.product_id or "")
            _check_unterminated_line(file_end, expects_line_break or is_cut_id)
    _check_empty_files(availability, previous_rows)
    if (max_drop := config.gates.max_availability_drop) < 1:
        file_name = exports[-1].name if len(exports) == 1 else "availability.path"
        if previous_rows is not None:
            _check_drops(file_name, rows, previous_rows, availability.file_ends, max_drop)
        _check_coverage(file_name, rows, previous_rows, _list_recent_products(workspace, config))

    # Only aliases are final. A match by letter case is decided whenever the rules are loaded.
    alias_resolver = ProductIdResolver(aliases=resolver.aliases)
    published_rows = stored_products.resolve_availability_ids(availability.rows, alias_resolver)
    storage.overwrite_table("availability", storage.spark.createDataFrame(published_rows))
    has_line_breaks = all(file_end.has_line_break for file_end in availability.file_ends)
    storage.publish_stage(fingerprint, AvailabilityMetadata(ends_with_line_break=has_line_breaks))


def _check_unterminated_line(file_end: FileEnd, is_suspect: bool) -> None:
    """Some exporters never end the last line, so that alone does not show a truncation."""
    if file_end.lacks_cells or is_suspect:
        raise BasketryError(
            f"{file_end.file_name} appears to be truncated in line {file_end.line_number}, which "
            "has no line break. Export it again. If it is complete, end it with a line break."
        )


def _check_empty_files(availability: Availability, previous_rows: pa.Table | None) -> None:
    """An older empty file is harmless, unless it is the file of a store that is now missing."""
    has_lost_stores = previous_rows is not None and bool(
        _list_stores(previous_rows) - _list_stores(availability.rows)
    )
    for file_name in availability.empty_file_names:
        if has_lost_stores:
            raise BasketryError(f"{file_name} has no rows. Export it again, or remove it.")
        logger.warning("Skipping %s: it has no rows.", file_name)


def _check_drops(
    file_name: str,
    rows: pa.Table,
    previous_rows: pa.Table,
    file_ends: Sequence[FileEnd],
    max_drop: float,
) -> None:
    counts = dict(_iterate_counts(rows, file_ends))
    for description, previous_count in _iterate_counts(previous_rows, file_ends):
        if previous_count - counts[description] > max_drop * previous_count:
            raise BasketryError(
                f"{file_name}: the number of {description} fell from {previous_count:,} to "
                f"{counts[description]:,}, by more than {max_drop:.0%} "
                f"(gates.max_availability_drop). {OVERRIDE_HINT}"
            )


def _iterate_counts(rows: pa.Table, file_ends: Sequence[FileEnd]) -> Iterator[tuple[str, int]]:
    """Yields the description and the value of each count that a truncation lowers."""
    yield "stores", len(_list_stores(rows))
    yield "rows", len(rows)
    yield "available rows", len(rows.filter(pc.field("available")))
    # A file that is sorted by store can lose few rows overall, but most of its last store's.
    for store_id in sorted({end.store_id for end in file_ends if end.store_id}):
        store_rows = rows.filter(pc.field("store_id") == store_id)
        yield f'rows of the store "{sanitize_text(store_id)}"', len(store_rows)


def _check_coverage(
    file_name: str, rows: pa.Table, previous_rows: pa.Table | None, sold_ids: list[str]
) -> None:
    """A table that was accepted with a low coverage exempts its successors."""

    def count_available(table: pa.Table) -> int:
        available_ids = pc.unique(table.filter(pc.field("available"))["product_id"])
        return len(set(available_ids.to_pylist()).intersection(sold_ids))

    min_count, available_count = MIN_COVERAGE * len(sold_ids), count_available(rows)
    is_exempt = previous_rows is not None and 0 < count_available(previous_rows) < min_count
    if available_count < min_count and not (is_exempt and available_count):
        raise BasketryError(
            f"{file_name}: only {available_count:,} of the {len(sold_ids):,} recently sold "
            "products are listed as available. Check that availability.product has the ids of "
            f'the sales, such as "{sanitize_text(sold_ids[0])}". {OVERRIDE_HINT}'
        )


def _list_stores(rows: pa.Table) -> set[str | None]:
    return set(pc.unique(rows["store_id"]).to_pylist())


def _list_recent_products(workspace: Workspace, config: Config) -> list[str]:
    """Returns all stored products if the data has no dates."""
    if not (record := workspace.get_record(IngestMetadata)):
        return []
    if not record.metadata.last_date:
        return stored_products.list_stored_products(workspace)
    day_count = config.rules.sold_within_days or DEFAULT_COVERAGE_DAYS
    return stored_products.list_sold_products(workspace, record.metadata.last_date, day_count)
