"""Builds queries and lists by hand."""

from datetime import date, timedelta

import pyarrow as pa

from basketry.jobs.backtest.tables import QUERY_SCHEMA

FIRST_START = date(2024, 3, 1)


def build_query(query_id, targets, period_index=0, **columns):
    """A target is a product id, or a dict of its fields. A period has 7 days."""
    start = FIRST_START + timedelta(7 * period_index)
    defaults = {"decile": 1, "is_repeat": False, "is_rankable": True}
    return {
        "model": "next-basket",
        "period_start": start,
        "period_end": start + timedelta(6),
        "query_id": query_id,
        "basket_id": query_id,
        "score_date": start,
        "earlier_trip_count": 5,
        "targets": [
            defaults | (target if isinstance(target, dict) else {"product_id": target})
            for target in targets
        ],
    } | columns


def build_queries(*queries):
    return pa.Table.from_pylist(list(queries), QUERY_SCHEMA)
