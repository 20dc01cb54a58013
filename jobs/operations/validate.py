"""Runs a gate on a published table.

Each job gates its rows before it writes them. This job reads the published version back, so it also
detects missing or corrupt files, and settings that have changed since.
"""

import logging
from datetime import date, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.expectations import batch_suite, prediction_suite, shard_suite
from basketry.expectations.runner import SuiteName, preload_great_expectations, run_gate
from basketry.jobs.inference.ledger import BASKET_KEY
from basketry.jobs.inference.snapshot import ScoringSnapshot
from basketry.jobs.runtime.storage import Storage, open_storage
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import CurateMetadata, IngestMetadata, ScoreMetadata

logger = logging.getLogger(__name__)


def validate_table(config: Config, suite: SuiteName, score_date: date | None = None) -> None:
    """Runs the gate `suite` on the published table, and raises GateError if it fails.

    `score_date` selects the predictions, and defaults to that of the last scoring run.
    """
    if score_date and suite != "predictions":
        raise BasketryError(
            f"--date={score_date} applies only to predictions, not to {suite}. Remove it."
        )
    preload_great_expectations()
    with open_storage(config) as storage:
        storage.start_spark()
        match suite:
            case "transactions":
                _validate_transactions(storage, config)
            case "baskets":
                _validate_baskets(storage, config)
            case "predictions":
                _validate_predictions(storage, config, score_date)


def _validate_transactions(storage: Storage, config: Config) -> None:
    lines = storage.read_table("transactions", storage.workspace.require_record(IngestMetadata))
    checks = batch_suite.build_stored_checks(lines)
    run_gate(config, "transactions", checks, None, title="stored-transactions")
    logger.info("The published transactions pass their gate.")


def _validate_baskets(storage: Storage, config: Config) -> None:
    record = storage.workspace.require_record(CurateMetadata)
    baskets = storage.read_table("baskets", record)
    products = storage.read_table("products", record)
    run_gate(config, "baskets", shard_suite.build_checks(baskets, products, config.curate), baskets)
    logger.info("The published baskets pass their gate.")


def _validate_predictions(storage: Storage, config: Config, score_date: date | None) -> None:
    record = storage.workspace.require_record(ScoreMetadata)
    score_date = score_date or record.metadata.score_date
    if "basket_completions" not in record.table_versions:
        raise BasketryError("There are no basket completions. Run `basketry score`.")
    snapshot = ScoringSnapshot.for_date(storage, config, score_date)
    baskets, rows = _select_baskets_and_rows(snapshot, record)
    has_rows, retention_days = not rows.isEmpty(), config.retention.prediction_days
    # In a backfill, another run's `maintain` can delete this date before it is validated.
    if not has_rows and score_date + timedelta(retention_days) <= record.metadata.latest_date:
        logger.info(
            "Nothing to validate: predictions for %s are not retained "
            "(retention.prediction_days is %d).",
            score_date,
            retention_days,
        )
        return
    completions = baskets.join(_collect_rankings(rows, "basket_id"), "basket_id", "left")
    completions = completions.withColumns(
        {name: F.coalesce(name, F.array()) for name in ("suggested", "scores")}
    )
    # The metadata describes the last scoring run. The catalogue size only determines which empty
    # lists are valid, so the model of another date is loaded only if there is an empty list.
    catalogue_size = record.metadata.min_catalogue_size
    is_other_date = score_date != record.metadata.score_date
    if is_other_date and not completions.where(F.size("suggested") == 0).isEmpty():
        catalogue_size = _load_catalogue_size(config, rows, score_date)
        if not has_rows and not baskets.where(F.size("products") < catalogue_size).isEmpty():
            raise BasketryError(
                f"There are no predictions for {score_date}. "
                f"Run `basketry score --date {score_date}`."
            )
    checks = prediction_suite.build_completion_checks(completions, catalogue_size)
    if record.metadata.coverage:
        orphans = rows.join(baskets, BASKET_KEY, "left_anti").select("basket_id").distinct()
        checks.append(prediction_suite.build_orphan_check(orphans.count()))
    if "next_baskets" in record.table_versions:
        next_baskets = storage.read_table("next_baskets", record)
        rankings = _collect_rankings(
            next_baskets.where(F.col("score_date") == score_date), "customer_id"
        )
        checks += prediction_suite.build_next_basket_checks(rankings, allow_empty=False)
    run_gate(config, "predictions", checks, rows if has_rows else None)
    logger.info("The published predictions for %s pass their gate.", score_date)


def _select_baskets_and_rows(
    snapshot: ScoringSnapshot, record: StageRecord[ScoreMetadata]
) -> tuple[DataFrame, DataFrame]:
    """Returns the baskets that must have completions, with `score_date`, and the rows to check.

    Those are the baskets of the score date and, for the latest date, also the baskets of earlier
    dates that the last nightly run scored.
    """
    storage, coverage = snapshot.storage, record.metadata.coverage
    rows = storage.read_table("basket_completions", record)
    if not coverage:
        baskets = snapshot.baskets.withColumn("score_date", F.lit(snapshot.score_date))
        return baskets, rows.where(F.col("score_date") == snapshot.score_date)
    is_in_period = F.col("score_date").between(snapshot.first_date, snapshot.score_date)
    ledger = storage.read_table("scored_baskets", record).where(F.col("revision").isNotNull())
    first_retained_date = record.metadata.latest_date - timedelta(
        snapshot.config.retention.prediction_days - 1
    )
    is_caught_up = (
        F.lit(snapshot.score_date == record.metadata.latest_date)
        & (F.col("revision") == coverage.revision)
        & (F.col("score_date") >= first_retained_date)
    )
    if snapshot.has_dates:
        keys = ledger.where(is_caught_up & ~is_in_period).select(BASKET_KEY)
        baskets = snapshot.baskets
        if dates := [row[0] for row in keys.select("score_date").distinct().collect()]:
            earlier_baskets = snapshot.select_baskets(keys.select("basket_id"), dates)
            baskets = baskets.unionByName(earlier_baskets)
        baskets = baskets.withColumn("score_date", F.to_date("timestamp"))
        earlier_rows = rows.where(F.col("score_date").isin(dates)).join(
            keys, BASKET_KEY, "left_semi"
        )
        rows = rows.where(is_in_period).unionByName(earlier_rows)
    else:
        keys = ledger.where(is_in_period).select(BASKET_KEY)
        baskets = snapshot.select_baskets(keys.select("basket_id")).join(keys, "basket_id")
        rows = rows.where(is_in_period)
    return storage.checkpoint_frame(baskets), rows


def _load_catalogue_size(config: Config, rows: DataFrame, score_date: date) -> int:
    """Returns the number of products that the model version in `rows` can suggest on the date."""
    # These import torch and MLflow, which the other code paths do not need.
    from basketry.ml.data.nightly_inputs import refresh_model_files
    from basketry.ml.model_spec import SERVING_WEIGHTS
    from basketry.ml.models.completion_model import CompletionModel
    from basketry.ml.registry.client import ModelRegistry

    registry = ModelRegistry(config)
    row = rows.select("model_version").first()
    version = registry.get_version(str(row["model_version"])) if row else None
    version = version or registry.get_champion_as_of(score_date)
    model_files = registry.download_files(version, SERVING_WEIGHTS)
    model = CompletionModel.from_files(refresh_model_files(config, model_files, score_date))
    return model.product_filter.min_allowed_count


def _collect_rankings(rows: DataFrame, key_column: str) -> DataFrame:
    """Returns one row per key, with the lists `suggested` and `scores` in rank order."""
    entries = F.sort_array(F.collect_list(F.struct("rank", "product_id", "score")))
    return rows.groupBy(key_column).agg(
        entries["product_id"].alias("suggested"), entries["score"].alias("scores")
    )
