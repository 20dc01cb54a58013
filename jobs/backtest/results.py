"""Computes the figures of the stored lists, and publishes them to `backtests` and MLflow."""

import logging
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import mlflow
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.jobs.backtest import tables
from basketry.jobs.backtest.comparison import match_lists_to_queries
from basketry.jobs.backtest.protocols import PROTOCOLS
from basketry.jobs.readers.compared_lists import ComparedLists
from basketry.jobs.runtime.storage import open_storage
from basketry.ml.evaluation.backtest_figures import select_mean_figures
from basketry.ml.model_spec import get_recommender_spec
from basketry.ml.registry.runs import RunTracker
from basketry.workspace.metadata import BacktestMetadata

logger = logging.getLogger(__name__)

MEASURED_COLUMNS = [
    *("method", "query_id", "rank", "product_id"),
    *("score", "decile", "training_baskets"),
]


def publish_figures(
    config: Config, model_names: Sequence[str], compared: ComparedLists | None
) -> pa.Table:
    """Replaces the rows of `model_names` in `backtests`, logs an MLflow run, and returns them."""
    with open_storage(config) as storage:
        workspace, figures, is_compared = storage.workspace, {}, False
        for name in model_names:
            queries = tables.read_model_rows(workspace, "backtest_queries", name)
            lists = tables.read_model_rows(workspace, "backtest_lists", name, MEASURED_COLUMNS)
            if not len(lists):
                logger.warning("%s has no queries in the periods, and is skipped.", name)
                continue
            protocol = PROTOCOLS[name]
            if compared and compared.kind in protocol.compared_kinds:
                compared_lists = match_lists_to_queries(compared, queries)
                if len(compared_lists):
                    is_compared = True
                    _log_coverage(compared.path, name, compared_lists, queries, lists)
                    lists = pa.concat_tables([lists, compared_lists], promote_options="default")
            metric_key = get_recommender_spec(name).primary_metric.key
            figures[name] = protocol.compute_figures(queries, lists, metric_key)
        if not figures:
            raise BasketryError("The periods have no basket to predict. Raise curate.holdout_days.")
        if compared and not is_compared:
            raise BasketryError(
                f"{compared.path} has no list for any query in backtest_queries. Check that its "
                "ids keep their leading zeros, and that any score_date precedes the trips."
            )
        metadata = workspace.require_record(BacktestMetadata).metadata
        for name, rows in figures.items():
            tables.write_model_rows(workspace, "backtests", name, rows, replaces=True)
        storage.publish_stage("", metadata)
    _log_run(config, figures, metadata)
    return pa.concat_tables(figures.values())


def _log_coverage(
    path: str, model_name: str, compared_lists: pa.Table, queries: pa.Table, own_lists: pa.Table
) -> None:
    missing_count = len(queries) - len(pc.unique(compared_lists["query_id"]))
    logger.info(
        "%s has no list for %s of %s queries of %s. They count as misses.",
        *(path, f"{missing_count:,}", f"{len(queries):,}", model_name),
    )
    if not pc.any(pc.is_in(compared_lists["product_id"], own_lists["product_id"])).as_py():
        logger.warning("No other method lists a product of %s. Check its product ids.", path)


def _log_run(config: Config, figures: dict[str, pa.Table], metadata: BacktestMetadata) -> None:
    """Logs the means over the periods as metrics, and all `figures` as an artifact."""
    metrics = {}
    for model_name, rows in figures.items():
        for row in select_mean_figures(rows).to_pylist():
            if not row["segment"].startswith("decile_"):
                parts = model_name, row["method"], row["segment"], row["metric"], row["reference"]
                metrics[re.sub(r"[^\w/.-]", "_", "/".join(filter(None, parts)))] = row["value"]
    with RunTracker(config).start_run("backtest"), tempfile.TemporaryDirectory() as directory:
        mlflow.log_params(
            {f"{name}.periods": metadata.models[name].period_count for name in figures}
        )
        mlflow.log_dict({name: metadata.models[name].settings for name in figures}, "settings.json")
        mlflow.log_metrics(metrics)
        path = Path(directory) / "backtests.csv"
        pyarrow.csv.write_csv(pa.concat_tables(figures.values()), path)
        mlflow.log_artifact(str(path))
