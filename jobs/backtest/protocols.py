"""What differs between the model families in a backtest: their queries and their metrics."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame

from basketry.config.schema import Config
from basketry.jobs.backtest import queries
from basketry.jobs.backtest.metrics import compute_ranking_figures
from basketry.jobs.backtest.period_data import PeriodData
from basketry.jobs.readers.compared_lists import ListKind
from basketry.jobs.runtime.storage import Storage
from basketry.model_families import COMPLETION, NEXT_BASKET


@dataclass(frozen=True)
class BacktestProtocol:
    """How one family is backtested. Its methods come from its `RecommenderSpec`."""

    sample_queries: Callable[[Storage, Config, PeriodData, DataFrame], queries.Queries]
    """Its last argument has all baskets up to the end of the period."""
    compute_figures: Callable[[pa.Table, pa.Table, str], pa.Table]
    """Maps the queries, the lists and the primary metric's key to rows of `backtests`."""
    compared_kinds: tuple[ListKind, ...]
    """The layouts of a `--compare` file that can answer its queries."""


PROTOCOLS = {
    COMPLETION: BacktestProtocol(
        queries.sample_completion_queries,
        compute_ranking_figures,
        (ListKind.BY_QUERY, ListKind.ITEM_TO_ITEM),
    ),
    NEXT_BASKET: BacktestProtocol(
        queries.sample_next_basket_queries,
        compute_ranking_figures,
        (ListKind.BY_QUERY, ListKind.BY_CUSTOMER),
    ),
}
"""By model name. A family without an entry is not backtested."""
