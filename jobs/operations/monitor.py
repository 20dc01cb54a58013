"""The monitoring stage: records drift and live accuracy, and decides whether to retrain."""

import logging
from dataclasses import replace
from datetime import date, timedelta

from basketry.config.schema import Config
from basketry.jobs.inference.snapshot import ScoringSnapshot
from basketry.jobs.operations.drift import MIN_LINE_COUNT, Measurement, measure_product_mix
from basketry.jobs.operations.live_metrics import (
    LOOKBACK_DAYS,
    MonitoringRow,
    measure_completion_accuracy,
    measure_next_trip_recall,
)
from basketry.jobs.runtime.storage import Storage, open_storage
from basketry.ml.data.nightly_inputs import refresh_model_files
from basketry.ml.model_spec import SERVING_WEIGHTS
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.models.rules import Rules
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import get_original_number
from basketry.ml.registry.version_tags import VersionTags
from basketry.progress import track_progress
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import MonitorMetadata, ScoreMetadata
from basketry.workspace.trading_days import find_last_full_day, get_line_counts

logger = logging.getLogger(__name__)

RETRAIN_BACKOFF_DAYS = 3
MAX_CATCH_UP_DAYS = 14
"""Limits the metrics that take one pass per day. The next-trip recall catches up on every day."""
MONITORING_SCHEMA = (
    "score_date date, model string, metric string, value double, samples long, model_version int"
)
KEY_COLUMNS = ["score_date", "model", "metric"]


def monitor_predictions(
    config: Config, score_date: date | None = None
) -> StageRecord[MonitorMetadata]:
    """Writes a day's rows of `monitoring`, and decides whether to request retraining.

    `score_date` defaults to the data's last day, for which the recent days that were missed or have
    gained lines are measured too. Returns the published record, whose `retrain_reason` is set if a
    metric of the latest date exceeds its limit in `config.monitor`.
    """
    with open_storage(config) as storage:
        snapshot = ScoringSnapshot.for_date(storage, config, score_date)
        score_date = snapshot.score_date
        score_record = storage.workspace.require_record(ScoreMetadata)
        previous_record = storage.workspace.get_record(MonitorMetadata)
        registry = ModelRegistry(config)
        champion = registry.get_champion_as_of(score_date)
        number, digest = get_original_number(champion), config.monitor.compute_digest()
        fingerprint = f"{snapshot.revision} {score_date} {number} {digest}"
        if previous_record and previous_record.fingerprint == fingerprint:
            return previous_record

        line_counts = _get_tracked_line_counts(snapshot, previous_record)
        dates = [*_list_missed_dates(snapshot, line_counts, previous_record), score_date]
        recent_dates = [day for day in dates if (score_date - day).days < MAX_CATCH_UP_DAYS]
        storage.start_spark()
        with track_progress("Monitoring"):
            rows, metrics = [], {}
            models: dict[str, CompletionModel] = {}
            first_query_date = replace(snapshot, score_date=recent_dates[0]).first_date
            for day in recent_dates:
                version = champion if day == score_date else registry.get_champion_as_of(day)
                if version.version not in models:
                    files = registry.download_files(version, SERVING_WEIGHTS)
                    # Accuracy is measured without rules. A basket reads only earlier days' sales.
                    files = refresh_model_files(
                        config, files, score_date, first_query_date, Rules()
                    )
                    models[version.version] = CompletionModel.from_files(files)
                metrics = _measure_day(
                    replace(snapshot, score_date=day),
                    models[version.version],
                    VersionTags(version.tags).last_day,
                )
                rows += [
                    MonitoringRow(day, registry.model_name, name, *value, int(version.version))
                    for name, value in metrics.items()
                ]
            if config.has_histories and snapshot.has_dates:
                rows += measure_next_trip_recall(snapshot, score_record, dates[0])
            _upsert_rows(storage, previous_record, rows)

        last_training_date = VersionTags(champion.tags).last_day
        is_unseen_date = last_training_date is None or score_date > last_training_date
        # Without dates, the reference is the mix of all time, which retraining barely changes.
        if last_training_date is None:
            metrics.pop("drift", None)
        retrain_reason = None
        if is_unseen_date and snapshot.is_latest and not _is_in_backoff(registry, score_date):
            retrain_reason = _find_retrain_reason(config, metrics)
        if retrain_reason:
            logger.warning("It is time to retrain: %s.", retrain_reason)
        metadata = MonitorMetadata(
            retrain_reason=retrain_reason, score_date=score_date, line_counts=line_counts
        )
        # A backfill must not clear the alarm of the latest date.
        if previous_record and not snapshot.is_latest:
            metadata = previous_record.metadata
        return storage.publish_stage(fingerprint, metadata)


def _get_tracked_line_counts(
    snapshot: ScoringSnapshot, previous_record: StageRecord[MonitorMetadata] | None
) -> dict[date, int]:
    """Returns the line counts since monitoring began, of days whose predictions are retained."""
    ingest_metadata = snapshot.ingest_record.metadata
    first_date = find_last_full_day(ingest_metadata) or snapshot.score_date
    if previous_record:
        previous = previous_record.metadata
        first_date = min(first_date, previous.score_date, *previous.line_counts)
    day_count = max(MAX_CATCH_UP_DAYS, snapshot.config.retention.prediction_days - LOOKBACK_DAYS)
    first_date = max(first_date, snapshot.score_date - timedelta(day_count - 1))
    return {
        day: line_count
        for day, line_count in get_line_counts(ingest_metadata).items()
        if first_date <= day <= snapshot.score_date
    }


def _list_missed_dates(
    snapshot: ScoringSnapshot,
    line_counts: dict[date, int],
    previous_record: StageRecord[MonitorMetadata] | None,
) -> list[date]:
    """Returns the earlier dates that have gained lines since they were measured, if they were."""
    if not snapshot.is_latest:
        return []
    measured_counts = previous_record.metadata.line_counts if previous_record else {}
    return [
        day
        for day, line_count in line_counts.items()
        if day < snapshot.score_date and line_count > measured_counts.get(day, 0)
    ]


def _measure_day(
    snapshot: ScoringSnapshot, model: CompletionModel, last_training_date: date | None
) -> dict[str, Measurement]:
    """Returns no metric for a model that was trained on dates after the snapshot's."""
    if last_training_date and last_training_date > snapshot.score_date:
        return {}
    metrics = measure_product_mix(snapshot, model.vocabulary, last_training_date)
    if last_training_date and last_training_date < snapshot.score_date:
        metrics |= measure_completion_accuracy(snapshot, model)
    return metrics


def _is_in_backoff(registry: ModelRegistry, score_date: date) -> bool:
    """Whether a challenger was trained so recently that retraining would repeat its result."""
    challenger = registry.get_aliased_version("challenger")
    last_training_date = VersionTags(challenger.tags).last_day if challenger else None
    if last_training_date is None:
        return False
    return (score_date - last_training_date).days < RETRAIN_BACKOFF_DAYS


def _upsert_rows(
    storage: Storage,
    previous_record: StageRecord[MonitorMetadata] | None,
    rows: list[MonitoringRow],
) -> None:
    """The table is small, so each run rewrites it as one file."""
    frame = storage.spark.createDataFrame(rows, MONITORING_SCHEMA)
    if previous_record:
        stored_rows = storage.read_table("monitoring", previous_record)
        frame = frame.unionByName(stored_rows.join(frame, KEY_COLUMNS, "left_anti"))
    storage.overwrite_table("monitoring", frame.repartition(1))


def _find_retrain_reason(config: Config, metrics: dict[str, Measurement]) -> str | None:
    limits = {"unknown_share": config.monitor.max_unknown_share, "drift": config.monitor.max_drift}
    violations = [
        f"{name} is {measurement.value:.2f}, over monitor.max_{name} of {limit:g}"
        for name, limit in limits.items()
        if (measurement := metrics.get(name))
        and measurement.value > limit
        and measurement.sample_count >= MIN_LINE_COUNT
    ]
    return "; ".join(violations) or None
