"""`basketry status`: table freshness, unscored baskets, champions, gates and monitoring.

The field names of the dataclasses are the keys of `--json`.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from datetime import date
from typing import Any

from basketry.config.schema import Config
from basketry.console import print_line, print_table
from basketry.ml.model_spec import MODEL_ROW, get_model_spec
from basketry.ml.registry.client import ModelRegistry, list_registries
from basketry.ml.registry.version_tags import VersionTags
from basketry.text import sanitize_text
from basketry.workspace import delta_tables
from basketry.workspace.manifest import GateOutcome, StageRecord, Workspace
from basketry.workspace.metadata import (
    CurateMetadata,
    IngestMetadata,
    MonitorMetadata,
    ScoreMetadata,
)
from basketry.workspace.scoring_gap import ScoringGap, find_scoring_gap
from basketry.workspace.trading_days import find_last_full_day

MAX_LISTED_DAYS = 7
_COLUMN_TITLES = {"learnt_up_to": "trained up to"}
_HIDDEN_FIELDS = ("notes", "registered_name")
"""These are printed on lines of their own, since a table would truncate them."""


@dataclass(frozen=True)
class TableFreshness:
    """The last date in a table, its age in days, and the time at which the table was published."""

    table: str
    up_to: date | None
    days_ago: int | None
    written: str


@dataclass(frozen=True)
class ModelStatus:
    """The version numbers of a model's champion and challenger, and the champion's test metric."""

    model: str
    registered_name: str
    """The model's name in MLflow."""
    champion: int
    learnt_up_to: date | None
    """The last date of the champion's training data."""
    test: str | None
    challenger: int | None
    notes: list[str]


@dataclass(frozen=True)
class MonitoredMetric:
    """A row of the `monitoring` table."""

    model: str
    metric: str
    score_date: date
    value: float


@dataclass(frozen=True)
class WorkspaceStatus:
    """Everything that `basketry status` shows."""

    tables: list[TableFreshness]
    models: list[ModelStatus]
    gates: list[GateOutcome]
    monitoring: list[MonitoredMetric]
    retrain: str | None
    """The reason for which monitoring requests retraining, if it does."""
    unscored: ScoringGap
    guests: list[str]
    """The customer ids that curation has detected as shared by many people."""


def handle_status(config: Config, as_json: bool) -> None:
    """Prints the workspace's status as tables, or as one JSON object."""
    status = get_status(config)
    if as_json:
        print(json.dumps(asdict(status), default=str))
        return
    if not status.tables and not status.gates:
        print_line(f"Nothing has run in {config.workspace} yet. Start with `basketry run`.")
    for rows in (status.tables, status.models, status.gates, status.monitoring):
        if rows:
            _print_rows(rows)
    notes = [
        f"{model.model}: registered as models:/{model.registered_name}@champion"
        for model in status.models
        if model.registered_name != model.model
    ]
    notes += [note for model in status.models for note in model.notes]
    notes += [note for gate in status.gates for note in gate.notes]
    for note in notes:
        print_line(note)
    if status.guests:
        guest_ids = ", ".join(f'"{sanitize_text(guest_id)}"' for guest_id in status.guests)
        print_line(f"These customer ids count as guests (see curate.not_guests): {guest_ids}.")
    if status.unscored.is_outdated:
        print_line(_describe_scoring_gap(status.unscored))
    if status.retrain:
        print_line(f"It is time to retrain: {status.retrain}.")


def get_status(config: Config) -> WorkspaceStatus:
    """Returns the status of the workspace and of each model that has a champion."""
    workspace = Workspace(config)
    monitor_record = workspace.get_record(MonitorMetadata)
    curate_record = workspace.get_record(CurateMetadata)
    guest_ids = curate_record.metadata.guest_ids if curate_record else []
    return WorkspaceStatus(
        tables=_list_table_freshness(workspace),
        models=[model for model in map(_get_model_status, list_registries(config)) if model],
        gates=workspace.list_gate_outcomes(),
        monitoring=_read_latest_metrics(workspace, monitor_record) if monitor_record else [],
        retrain=monitor_record.metadata.retrain_reason if monitor_record else None,
        unscored=find_scoring_gap(workspace),
        guests=[guest_id for guest_id in guest_ids if guest_id not in config.curate.guests],
    )


def _describe_scoring_gap(gap: ScoringGap) -> str:
    days = ", ".join(map(str, gap.days))
    if len(gap.days) > MAX_LISTED_DAYS:
        days = f"{len(gap.days):,} days from {gap.days[0]} to {gap.days[-1]}"
    subject = f"{gap.baskets:,} new baskets" if gap.baskets else "changed purchases"
    return f"Not scored yet: {subject}{f' ({days})' if days else ''}. Run `basketry score`."


def _print_rows(rows: Sequence[Any]) -> None:
    """Prints instances of one dataclass as a table, without `_HIDDEN_FIELDS`."""
    names = [field.name for field in fields(rows[0]) if field.name not in _HIDDEN_FIELDS]
    header = [_COLUMN_TITLES.get(name, name.replace("_", " ")) for name in names]
    print_table(header, ([getattr(row, name) for name in names] for row in rows))
    print_line()


def _list_table_freshness(workspace: Workspace) -> list[TableFreshness]:
    rows = []

    def add_row(title: str, last_date: date | None, published_at: str) -> None:
        age_days = (date.today() - last_date).days if last_date else None
        rows.append(TableFreshness(title, last_date, age_days, published_at))

    if ingest_record := workspace.get_record(IngestMetadata):
        add_row("purchases", ingest_record.metadata.last_date, ingest_record.published_at)
    if curate_record := workspace.get_record(CurateMetadata):
        add_row("baskets", curate_record.metadata.holdout.last_date, curate_record.published_at)
    if score_record := workspace.get_record(ScoreMetadata):
        add_row("predictions", score_record.metadata.latest_date, score_record.published_at)
    return rows


def _get_model_status(registry: ModelRegistry) -> ModelStatus | None:
    """Returns None if the model has no champion."""
    if not (champion := registry.get_aliased_version("champion")):
        return None
    tags = VersionTags(champion.tags)
    notes = [note for note in (tags.fallback_note, tags.irreproducible_note) if note]
    if challenger := registry.get_aliased_version("challenger"):
        state = _describe_challenger(VersionTags(challenger.tags))
        notes.append(f"Version {challenger.version} is {state}.")
    metric = get_model_spec(registry.model_name).primary_metric
    value = tags.scores.get(MODEL_ROW, {}).get(metric.key)
    return ModelStatus(
        model=registry.model_name,
        registered_name=registry.registered_name,
        champion=int(champion.version),
        learnt_up_to=tags.last_day,
        test=None if value is None else f"{metric.title} {value:.3f}",
        challenger=int(challenger.version) if challenger else None,
        notes=[f"{registry.model_name}: {note}" for note in notes],
    )


def _describe_challenger(tags: VersionTags) -> str:
    if tags.is_rolled_back:
        return "rolled back"
    return tags.decision or "waiting for `basketry promote`"


def _read_latest_metrics(
    workspace: Workspace, record: StageRecord[MonitorMetadata]
) -> list[MonitoredMetric]:
    """Returns the row with the latest score date for each model and metric.

    A partial last day is shown only for a metric that has no row for the full day before it.
    """
    columns = [field.name for field in fields(MonitoredMetric)]
    version = record.table_versions["monitoring"]
    table = delta_tables.read_table(workspace, "monitoring", version, columns)
    sorted_table = table.sort_by([(key, "ascending") for key in ("model", "metric", "score_date")])
    rows = sorted_table.to_pylist()
    full_day = find_last_full_day(workspace.require_record(IngestMetadata).metadata)
    rows += [row for row in rows if row["score_date"] == full_day]
    latest_rows = {(row["model"], row["metric"]): row for row in rows}
    return [MonitoredMetric(**row) for row in latest_rows.values()]
