"""Parses exports into lines with the columns of `transactions`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from basketry.config.sources import TransactionSettings, TripSettings
from basketry.errors import BasketryError
from basketry.jobs.ingestion import lookup_usage
from basketry.jobs.ingestion.column_profile import ColumnProfile
from basketry.jobs.ingestion.file_manifest import PendingFile
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.readers.batches import list_splits, read_batches
from basketry.jobs.readers.interfaces import FileSplit
from basketry.jobs.readers.line_reader import LineReader
from basketry.jobs.readers.lines import (
    ALTERNATE_SUFFIX,
    DATE_EVIDENCE_COLUMN,
    NUMBER_EVIDENCE_COLUMN,
    RejectionReason,
    build_line_schema,
    get_basket_key_columns,
    get_covariate_columns,
    parse_lines,
)
from basketry.jobs.readers.values import ConventionEvidence
from basketry.workspace.metadata import FileManifest

MAX_REPORTED_ERRORS = 5
ROW_LOCATION = "concat_ws(':', source_file, source_sheet, source_line)"
"""The SQL for the `basket_id` of a row without a basket key."""


class ReadTask(NamedTuple):
    """One split of a file. A `split` of None is the whole file."""

    file: PendingFile
    split: FileSplit | None


@dataclass(frozen=True)
class FormatAmbiguity:
    """A format choice that single values may leave open, with the texts of its error message."""

    evidence_column: str
    description: str
    setting_hint: str


DATE_ORDER = FormatAmbiguity(
    DATE_EVIDENCE_COLUMN,
    "dates that can be read both month-first and day-first",
    'date_order = "month-first" or "day-first"',
)
DECIMAL_MARK = FormatAmbiguity(
    NUMBER_EVIDENCE_COLUMN,
    "numbers that can be read with both a decimal point and a decimal comma",
    'decimal = "." or ","',
)


class FormatObservation(NamedTuple):
    """The `ConventionEvidence` flags of one batch of a file, and the first line that sets any."""

    ambiguity: FormatAmbiguity
    source_id: int
    evidence: int
    first_line: int


@dataclass
class ParseReport:
    """What one process observed while parsing its tasks."""

    line_count: int = 0
    observations: list[FormatObservation] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    profile: ColumnProfile = field(default_factory=ColumnProfile)
    lookup_usage: list[pa.RecordBatch] = field(default_factory=list)
    """Rows of `lookup_usage.USAGE_SCHEMA`."""


@dataclass(frozen=True)
class ParsedFiles[R: Relation]:
    """The lines of one section's new files, with what all processes observed about them."""

    lines: R
    profile: ColumnProfile
    lookup_usage: pa.Table


type TaskParser[R] = Callable[[Sequence[ReadTask], TripSettings], tuple[R, list[ParseReport]]]
"""Runs `parse_tasks` on an engine, and returns the lines with the reports."""


def check_headers(pending_files: Sequence[PendingFile], settings: TripSettings) -> None:
    """Raises BasketryError if the last file lacks a mapped column, without starting Spark."""
    if pending_files:
        export = pending_files[-1].export
        next(read_batches(export, LineReader(settings).build_request(export)), None)


def read_lines[R: Relation](
    parser: TaskParser[R],
    pending_files: Sequence[PendingFile],
    settings: TripSettings,
    manifest: FileManifest,
) -> ParsedFiles[R]:
    """Returns every line of `pending_files`, with `reason` set where a line is invalid by itself.

    Adds the files' evidence on date order and decimal mark to `manifest`.
    """
    tasks = [ReadTask(file, split) for file in pending_files for split in list_splits(file.export)]
    staged_lines, reports = parser(tasks, settings)
    if errors := [error for report in reports for error in report.errors]:
        raise BasketryError("\n".join(list(dict.fromkeys(errors))[:MAX_REPORTED_ERRORS]))

    observations = [item for report in reports for item in report.observations]
    file_names = {file.source_id: file.export.name for file in pending_files}
    day_first_ids = _resolve_ambiguity(observations, DATE_ORDER, file_names, manifest)
    decimal_comma_ids = _resolve_ambiguity(observations, DECIMAL_MARK, file_names, manifest)
    lines = _select_transaction_columns(staged_lines, settings, day_first_ids, decimal_comma_ids)

    profile = ColumnProfile()
    for report in reports:
        profile.add_profile(report.profile)
    usage = lookup_usage.merge_usage(rows for report in reports for rows in report.lookup_usage)
    lookup_usage.warn_of_missing_keys(usage, settings)
    return ParsedFiles(lines, profile, usage)


def build_staging_schema(settings: TripSettings) -> pa.Schema:
    """Returns the schema of the record batches that `parse_tasks` yields."""
    source_fields = pa.schema({"source_file": pa.string(), "source_id": pa.int32()})
    return pa.schema([*build_line_schema(settings), *source_fields])


def parse_tasks(
    tasks: Iterable[ReadTask], settings: TripSettings, report: ParseReport
) -> Iterator[pa.RecordBatch]:
    """Yields the lines of `tasks`, and records their count, formats and errors in `report`."""
    reader = LineReader(settings)
    for file, split in tasks:
        try:
            for batch in _parse_split(file, split, reader, report):
                report.line_count += len(batch)
                report.observations.extend(_observe_formats(batch, file.source_id))
                yield batch
        except BasketryError as error:
            # Recorded, so that Spark neither retries the task nor adds a stack trace.
            report.errors.append(str(error))


def _parse_split(
    file: PendingFile, split: FileSplit | None, reader: LineReader, report: ParseReport
) -> Iterator[pa.RecordBatch]:
    source_values = {
        "source_file": file.source_file,
        "source_id": pa.scalar(file.source_id, pa.int32()),
    }
    usage = []
    for row_batch in reader.read_lines(file.export, split):
        with file.export.translate_read_errors():
            batch = parse_lines(row_batch, reader.settings, file.export.name)
            report.profile.add_batch(row_batch, batch, reader.settings)
        usage += lookup_usage.build_usage(file.source_id, reader.side_tables, reader.used_keys)
        for name, value in source_values.items():
            batch = batch.append_column(name, pa.repeat(value, len(batch)))
        yield batch
    if usage:
        report.lookup_usage += lookup_usage.merge_usage(usage).to_batches()


def _observe_formats(batch: pa.RecordBatch, source_id: int) -> Iterator[FormatObservation]:
    for ambiguity in (DATE_ORDER, DECIMAL_MARK):
        flags = batch[ambiguity.evidence_column].fill_null(0).to_numpy()
        if flags.any():
            first_line = int(batch["source_line"].to_numpy()[flags > 0].min())
            evidence = int(np.bitwise_or.reduce(flags))
            yield FormatObservation(ambiguity, source_id, evidence, first_line)


def _resolve_ambiguity(
    observations: Sequence[FormatObservation],
    ambiguity: FormatAmbiguity,
    file_names: dict[int, str],
    manifest: FileManifest,
) -> list[int]:
    """Returns the source ids of the files that use the alternate convention.

    A file's own values decide where they can. Otherwise it follows the other files, including
    those in `manifest`, if they agree.
    """
    both_conventions = ConventionEvidence.PRIMARY | ConventionEvidence.ALTERNATE
    observations = [item for item in observations if item.ambiguity == ambiguity]
    evidence_by_file: dict[int, int] = defaultdict(int)
    for observation in observations:
        evidence_by_file[observation.source_id] |= observation.evidence
    stored_evidence = manifest.format_evidence.get(ambiguity.evidence_column, 0)
    overall_evidence = reduce(or_, evidence_by_file.values(), stored_evidence) & both_conventions
    manifest.format_evidence[ambiguity.evidence_column] = int(overall_evidence)

    alternate_source_ids = []
    for source_id, file_evidence in sorted(evidence_by_file.items()):
        convention = (file_evidence & both_conventions) or overall_evidence
        if file_evidence & ConventionEvidence.AMBIGUOUS and convention in (0, both_conventions):
            line = min(item.first_line for item in observations if item.source_id == source_id)
            raise BasketryError(
                f"{file_names[source_id]} has {ambiguity.description} (see from line {line}). "
                f"Set {ambiguity.setting_hint} in the config section that has its path."
            )
        if convention == ConventionEvidence.ALTERNATE:
            alternate_source_ids.append(source_id)
    return alternate_source_ids


def _select_transaction_columns[R: Relation](
    staged_lines: R, settings: TripSettings, day_first_ids: list[int], decimal_comma_ids: list[int]
) -> R:
    timestamp = _select_convention("timestamp", day_first_ids)
    quantity = _select_convention("quantity", decimal_comma_ids)
    price = _select_convention("price", decimal_comma_ids)
    if isinstance(settings, TransactionSettings) and settings.amount and not settings.price:
        price = f"{price} / nullif(coalesce({quantity}, 1), 0)"
    basket_id = _build_basket_id(settings, timestamp)
    covariates = {
        name: _select_convention(f"covariate {name}", decimal_comma_ids)
        for name in get_covariate_columns(settings)
    }
    is_header = f"reason <=> '{RejectionReason.REPEATED_HEADER}'"
    return staged_lines.select(
        f"if({is_header}, null, {basket_id}) as basket_id",
        *("product_id", "customer_id", "store_id"),
        f"{timestamp} as timestamp",
        f"{quantity} as quantity",
        *("name", "category"),
        f"{build_covariate_map(covariates)} as covariates",
        *("source_file", "source_sheet", "source_line", "source_id"),
        f"{price} as price",
        "cast(null as double) as original_quantity",
        f"coalesce(reason, if({basket_id} is null, '{RejectionReason.NO_BASKET}', null)) as reason",
    )


def build_covariate_map(levels: dict[str, str]) -> str:
    """Returns the SQL map of each covariate's name to its expression, or null if all are null."""
    if not levels:
        return "cast(null as map<string, string>)"
    names, values = ", ".join(f"'{name}'" for name in levels), ", ".join(levels.values())
    return f"if(coalesce({values}) is null, null, map_from_arrays(array({names}), array({values})))"


def _select_convention(column: str, alternate_source_ids: list[int]) -> str:
    """Returns the SQL value of `column` under the convention of each line's file."""
    primary, alternate = f"`{column}`", f"`{column}{ALTERNATE_SUFFIX}`"
    uses_alternate = build_in_condition("source_id", alternate_source_ids)
    return f"if({uses_alternate}, {alternate}, coalesce({primary}, {alternate}))"


def _build_basket_id(settings: TripSettings, timestamp: str) -> str:
    """Joins the key's parts with `|`. It uses the parsed timestamp, whatever its format was."""
    key_columns = get_basket_key_columns(settings)
    if not key_columns:
        return ROW_LOCATION
    parts = [
        f"`key {index}`" for index, name in enumerate(key_columns) if name not in settings.timestamp
    ]
    if len(parts) > 1:
        parts = [rf"replace(replace({part}, '\\', '\\\\'), '|', '\\|')" for part in parts]
    if settings.timestamp and set(settings.timestamp) <= set(key_columns):
        parts.append(f"replace(cast({timestamp} as string), ' 00:00:00', '')")
    elif has_date_in_basket_id(settings):
        parts.append(f"cast(cast({timestamp} as date) as string)")
    return "(" + " || '|' || ".join(parts) + ")"


def has_date_in_basket_id(settings: TripSettings) -> bool:
    """Returns whether the last part of a `basket_id` is its date or timestamp."""
    key_columns = get_basket_key_columns(settings)
    return settings.basket_per_day or any(name in key_columns for name in settings.timestamp)
