"""Fits a model's methods before a period, and lists their recommendations night by night."""

import logging
import time
from collections.abc import Iterator, Mapping
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.schema import Config
from basketry.jobs.backtest.period_data import PeriodData
from basketry.jobs.backtest.queries import Queries
from basketry.jobs.backtest.tables import LIST_KEY_COLUMNS, LIST_LENGTH, LIST_SCHEMA
from basketry.ml.evaluation.backtest_figures import HISTORY_SUFFIX
from basketry.ml.evaluation.fitted_method import FittedMethod
from basketry.ml.model_spec import RecommenderSpec
from basketry.ml.training.callbacks import TrainingCallbacks

logger = logging.getLogger(__name__)


def score_methods(
    config: Config,
    spec: RecommenderSpec,
    data: PeriodData,
    queries: Queries,
    settings: Mapping[str, str],
    callbacks: TrainingCallbacks,
) -> tuple[pa.Table, dict[str, str]]:
    """Returns all methods' lists, of `LIST_SCHEMA`, and their hyperparameters by method.

    A method in `settings` reuses those hyperparameters.
    """
    score_dates = queries.rows["score_date"]
    nights = sorted(pc.unique(score_dates).to_pylist())
    batches = [
        (rules, pc.indices_nonzero(pc.is_in(score_dates, pa.array(list(equal_nights)))))
        for rules, equal_nights in groupby(nights, data.build_rules)
    ]
    tables, selected_settings = [LIST_SCHEMA.empty_table()], {}
    start_time = time.monotonic()
    for method in spec.fit_backtest_methods(config, data.dataset, settings, callbacks):
        fitted_time = time.monotonic()
        selected_settings[method.name] = method.setting
        method.ranker.refresh_recent_sales(data.daily_sales)
        for batch_index, (rules, indices) in enumerate(batches):
            callbacks.on_progress(batch_index / len(batches), f"scoring {method.name}")
            method.ranker.set_rules(rules)
            keys = queries.rows.select(LIST_KEY_COLUMNS).take(indices)
            for name, inputs in _iterate_variants(method, queries.inputs.take(indices)):
                rankings = method.ranker.predict_table(inputs, LIST_LENGTH)
                tables.append(_explode_rankings(name, keys, rankings))
        logger.info(
            "  %s, %s: fitted in %.1f s, scored in %.1f s.",
            *(spec.model_name, method.name),
            *(fitted_time - start_time, time.monotonic() - fitted_time),
        )
        start_time = time.monotonic()
    return _add_product_columns(pa.concat_tables(tables[1:] or tables), data), selected_settings


def _iterate_variants(method: FittedMethod, inputs: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    if "history" not in inputs.column_names:
        yield method.name, inputs
        return
    yield method.name, inputs.drop_columns("history")
    if method.uses_history:
        yield method.name + HISTORY_SUFFIX, inputs


def _explode_rankings(method_name: str, keys: pa.Table, rankings: pa.Table) -> pa.Table:
    products = rankings["products"].combine_chunks()
    row_indices = pc.list_parent_indices(products).to_numpy()
    ranks = np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices) + 1
    return (
        keys.take(row_indices)
        .append_column("method", pa.repeat(method_name, len(ranks)))
        .append_column("rank", pa.array(ranks))
        .append_column("product_id", products.flatten())
        .append_column("score", pc.list_flatten(rankings["scores"]))
    )


def _add_product_columns(lists: pa.Table, data: PeriodData) -> pa.Table:
    products = data.products.take(pc.index_in(lists["product_id"], data.products["product_id"]))
    columns = {name: lists[name] for name in lists.column_names}
    columns |= {name: products[name] for name in ("decile", "training_baskets")}
    return pa.table(columns).cast(LIST_SCHEMA)
