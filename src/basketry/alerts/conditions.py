"""The alerts that derive from published state: stale data, drift and lost promotions."""

import re
from collections.abc import Sequence
from datetime import date, timedelta

from basketry.alerts.history import AlertHistory
from basketry.alerts.messages import Alert
from basketry.config.schema import Config
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import CurateMetadata, IngestMetadata, MonitorMetadata

DRIFT_TOPIC = "drift"
MIN_SCHEDULE_DAYS = 14
MAX_SCHEDULE_DAYS = 56
"""The weekdays on which a shop trades are inferred from this many of the data's last days."""


def find_stale_data(config: Config, history: AlertHistory) -> list[Alert]:
    """Returns an alert if no newer purchases have arrived for `alerts.stale_after_days`.

    The days count from the arrival of the data's last date, not from that date. Replaying
    historical data thus raises no alert, and re-exporting the same old dates suppresses none.
    """
    limit = config.alerts.stale_after_days
    if not (limit and (record := Workspace(config).get_record(IngestMetadata))):
        return []
    metadata = record.metadata
    latest_data = str(metadata.last_date or metadata.purchase_count)
    arrival_date = history.track_arrival(latest_data, metadata.last_batch_date or date.today())
    day_count = count_trading_days(arrival_date, date.today(), metadata.trading_days)
    if day_count < limit:
        return []
    lines = [
        f"No newer purchases have arrived since {arrival_date}, which is {day_count} trading days "
        f"(alerts.stale_after_days is {limit}).",
        *([f"The data ends on {metadata.last_date}."] if metadata.last_date else []),
        "Check the export that writes to transactions.path.",
    ]
    return [Alert(f"stale/{latest_data} {arrival_date}", "warning", "no new data", lines)]


def count_trading_days(start: date, end: date, trading_days: Sequence[date]) -> int:
    """Counts the days in [`start`, `end`) on a weekday that recent `trading_days` include.

    `trading_days` is sorted. If it is too short to show a weekly schedule, every day counts.
    """
    weekdays = set(range(7))
    recent_days = [day for day in trading_days if (trading_days[-1] - day).days < MAX_SCHEDULE_DAYS]
    if recent_days and (recent_days[-1] - recent_days[0]).days >= MIN_SCHEDULE_DAYS:
        weekdays = {day.weekday() for day in recent_days}
    days = (start + timedelta(offset) for offset in range((end - start).days))
    return sum(day.weekday() in weekdays for day in days)


def find_drift(config: Config, history: AlertHistory) -> list[Alert]:
    """Returns an alert while monitoring requests retraining, with one key until it stops."""
    record = Workspace(config).get_record(MonitorMetadata)
    if not (record and (reason := record.metadata.retrain_reason)):
        history.clear_topic(DRIFT_TOPIC)
        return []
    lines = [
        f"On {record.metadata.score_date}, {reason}.",
        "The nightly DAG triggers retraining. Without Airflow, `basketry run` retrains.",
    ]
    exceeded_settings = " ".join(re.findall(r"monitor\.\w+", reason))
    return [Alert(f"{DRIFT_TOPIC}/{exceeded_settings}", "warning", "the data has drifted", lines)]


def find_lost_promotions(config: Config, history: AlertHistory) -> list[Alert]:
    """Returns an alert for each challenger that has lost to its champion."""
    if not Workspace(config).get_record(CurateMetadata):
        return []
    # These import MLflow and torch.
    from basketry.ml.registry.client import list_registries
    from basketry.ml.registry.version_tags import VersionTags, get_training_run_id

    alerts = []
    for registry in list_registries(config):
        if not (challenger := registry.get_aliased_version("challenger")):
            continue
        decision = VersionTags(challenger.tags).decision or ""
        if decision.startswith("not promoted"):
            lines = [
                f"{registry.model_name} version {challenger.version} is {decision}.",
                "The champion stays in use. `basketry status` shows both versions.",
            ]
            key = f"promotion/{registry.model_name}/{get_training_run_id(challenger)}"
            alerts.append(Alert(key, "warning", "a challenger was not promoted", lines))
    return alerts
