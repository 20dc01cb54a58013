"""Joins the rows of `[orders]` to their lines."""

import logging

from basketry.config.sources import OrderSettings, TransactionSettings
from basketry.jobs.ingestion.file_manifest import IngestionPlan
from basketry.jobs.ingestion.line_validation import add_reason
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.ingestion.staging import build_covariate_map
from basketry.jobs.readers.lines import RejectionReason, get_covariate_columns

logger = logging.getLogger(__name__)

HEADER_COLUMNS = ["basket_id", "customer_id", "store_id", "timestamp", "covariates", "reason"]


def merge_headers[R: Relation](new_orders: R, stored_orders: R | None, plan: IngestionPlan) -> R:
    """Returns one header per `basket_id`, new or stored: the last line of the latest file."""
    is_expected = build_in_condition(
        "reason", [RejectionReason.REPEATED_HEADER, RejectionReason.NOT_PURCHASE]
    )
    invalid_orders = new_orders.query(
        "select source_file, source_line, reason from $this "
        f"where basket_id is null and not {is_expected} limit 1"
    )
    for example in invalid_orders.collect_rows():
        logger.warning("%s: skipped order headers such as line %s (%s).", *example.values())
    orders = new_orders
    if stored_orders is not None:
        is_withdrawn = build_in_condition("source_id", plan.withdrawn_source_ids)
        orders = orders.union(stored_orders.where(f"not {is_withdrawn}"))
    rank = "row_number() over (partition by basket_id order by source_id desc, source_line desc)"
    ranked = orders.where("basket_id is not null").with_columns(header_rank=rank)
    return ranked.where("header_rank = 1").select(*orders.columns).materialize_rows()


def join_headers[R: Relation](
    lines: R, orders: R, line_settings: TransactionSettings, order_settings: OrderSettings
) -> R:
    """Returns `lines` with the trip columns of their order header, which take precedence.

    If the headers have the timestamps, an undated line is rejected until its header is ingested.
    """
    joined = lines.query(
        "select * from $this a left join $headers b on a.basket_id = b.header_basket_id",
        headers=orders.select(*(f"{name} as header_{name}" for name in HEADER_COLUMNS)),
    )
    names = get_covariate_columns(order_settings) | get_covariate_columns(line_settings)
    covariates = build_covariate_map(
        {name: f"coalesce(header_covariates['{name}'], covariates['{name}'])" for name in names}
    )
    is_waiting = "header_basket_id is null and timestamp is null"
    reason = add_reason(
        (f"header_reason = '{RejectionReason.CANCELLED}'", RejectionReason.BASKET_CANCELLED),
        (f"header_reason = '{RejectionReason.NOT_PURCHASE}'", RejectionReason.ORDER_NOT_PURCHASE),
        (f"{is_waiting} and {bool(order_settings.timestamp)}", RejectionReason.NO_HEADER),
    )
    return joined.with_columns(
        customer_id="coalesce(header_customer_id, customer_id)",
        store_id="coalesce(header_store_id, store_id)",
        timestamp="coalesce(header_timestamp, timestamp)",
        covariates=f"coalesce({covariates}, covariates)",
        reason=reason,
    ).select(*lines.columns)
