"""Subtracts returned quantities from the sales that they cancel.

A return cancels sales of its product: first on its own receipt, then its customer's latest earlier
sale of the same quantity, and then that customer's latest earlier sales of any quantity.
"""

from basketry.jobs.ingestion.line_validation import FILTERED_REASONS, IS_RETURN
from basketry.jobs.ingestion.listed_returns import IS_LISTED_RETURN
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.readers.lines import RejectionReason

_IS_MARKED = build_in_condition(
    "reason", [*FILTERED_REASONS, RejectionReason.MARKED_VOID, RejectionReason.RETURNED]
)
_IS_UNMARKED = build_in_condition("reason", [RejectionReason.RETURN, RejectionReason.LISTED_RETURN])
IS_REFUND = f"({IS_RETURN} and ({_IS_UNMARKED} or {_IS_MARKED}))"
"""Tests for a valid line with a negative quantity, whether or not a column marks it as well."""
PURCHASE_KEY = ("basket_id", "product_id")
CUSTOMER_KEY = ("customer_id", "product_id")
DECIMAL_PLACES = 6
"""Running sums are rounded to this, so that 0.1 + 0.2 - 0.3 leaves nothing."""


def apply_refunds[R: Relation](lines: R) -> R:
    """Lowers the `quantity` of partly refunded sales, and rejects fully refunded ones.

    `lines` must have all lines of each product of the baskets and customers that it covers. The
    result has the additional column `is_applied`, which is true for a return that found a sale.
    """
    unchanged = lines.with_columns(is_applied="false")
    refunds = lines.where(IS_REFUND).select("basket_id", *CUSTOMER_KEY).materialize_keys()
    if refunds is None:
        return unchanged
    sales = lines.keep_matches(refunds, *CUSTOMER_KEY).select(*PURCHASE_KEY)
    keys = sales.union(refunds).materialize_keys()
    assert keys is not None
    netted = _net_quantities(lines.keep_matches(keys, *PURCHASE_KEY))
    return unchanged.drop_matches(keys, *PURCHASE_KEY).union(netted.materialize_rows())


def find_refund_context[R: Relation](changed_lines: R, other_stored_lines: R) -> R | None:
    """Returns the stored lines whose refunds can change with `changed_lines`, or None.

    They are the same customers' lines of the same products, where any of them is a return.
    """
    refunds = changed_lines.where(IS_REFUND).select(*CUSTOMER_KEY)
    stored_refunds = other_stored_lines.where(IS_REFUND)
    refunds = refunds.union(stored_refunds.keep_matches(changed_lines, *CUSTOMER_KEY))
    if (pairs := refunds.where("customer_id is not null").materialize_keys()) is None:
        return None
    keys = other_stored_lines.keep_matches(pairs, *CUSTOMER_KEY).select(*PURCHASE_KEY)
    if (purchase_keys := keys.materialize_keys()) is None:
        return None
    return other_stored_lines.keep_matches(purchase_keys, *PURCHASE_KEY).materialize_rows()


def undo_refunds[R: Relation](stored_lines: R) -> R:
    """Returns `stored_lines` as they were before `apply_refunds`."""
    is_cancelled = build_in_condition("reason", [RejectionReason.VOID, RejectionReason.REFUNDED])
    return stored_lines.with_columns(
        reason=f"if({is_cancelled} and coalesce(quantity, 1) > 0, null, reason)",
        quantity="coalesce(original_quantity, quantity)",
        original_quantity="cast(null as double)",
    )


def _net_quantities[R: Relation](lines: R) -> R:
    # Marked lines keep their reason when files overlap, so they are deduplicated here.
    is_latest_copy = (
        "source_id = max(source_id) over "
        "(partition by basket_id, product_id, reason, timestamp, quantity)"
    )
    is_counted = f"if({_IS_MARKED}, {is_latest_copy}, reason is null or {IS_REFUND})"
    netted = lines.with_columns(balance=f"if({is_counted}, coalesce(quantity, 1), 0)")
    # A till may mark both a sale and its reversal as void: that reversal cancels nothing else.
    receipt_order = f"balance < 0, {_IS_MARKED}, timestamp, quantity, price, source_line"
    netted = _cancel_latest_sales(netted, "basket_id, product_id", receipt_order)
    is_listed = f"bool_or({IS_LISTED_RETURN}) over (partition by basket_id, product_id)"
    netted = netted.with_columns(
        balance=f"if({_IS_MARKED} and balance > 0, 0, balance)",
        is_void=f"balance = 0 and not {is_listed}",
    )
    customer = "customer_id, if(customer_id is null, basket_id, null), product_id"
    # A listed return often has no time of day, or no date. It then follows the sales.
    history_order = (
        f"{IS_LISTED_RETURN} and timestamp is null, cast(timestamp as date), {IS_LISTED_RETURN}, "
        "timestamp, balance < 0, basket_id, quantity, price, source_line"
    )
    netted = _cancel_latest_sales(netted, f"{customer}, abs(balance)", history_order)
    netted = _cancel_latest_sales(netted, customer, history_order)

    is_changed = f"balance != round(coalesce(quantity, 1), {DECIMAL_PLACES})"
    is_partial = f"reason is null and {is_changed} and balance > 0"
    full_reason = f"if(is_void, '{RejectionReason.VOID}', '{RejectionReason.REFUNDED}')"
    return netted.with_columns(
        quantity=f"if({is_partial}, balance, quantity)",
        original_quantity=f"if({is_partial}, coalesce(quantity, 1), null)",
        reason=f"if(reason is null and {is_changed} and balance = 0, {full_reason}, reason)",
        is_applied=f"{IS_REFUND} and {is_changed}",
    ).select(*lines.columns, "is_applied")


def _cancel_latest_sales[R: Relation](lines: R, partition: str, order: str) -> R:
    """Nets the signed `balance` of each partition's lines, last in, first out.

    What remains of a sale is the part that the running total never falls below afterwards. What
    remains of a return is the part by which it takes the total to a new minimum below zero.
    """
    window = f"partition by {partition} order by {order}"
    totals = lines.with_columns(
        line_index=f"row_number() over ({window})",
        total=f"sum(balance) over ({window} rows between unbounded preceding and current row)",
    )
    by_index = f"partition by {partition} order by line_index"
    later_minimum = (
        f"min(total) over ({by_index} desc rows between unbounded preceding and current row)"
    )
    earlier_minimum = (
        f"min(total) over ({by_index} rows between unbounded preceding and 1 preceding)"
    )
    remainder = (
        f"if(balance >= 0, greatest(0, {later_minimum} - (total - balance)), "
        f"least(0, total - least(0, {earlier_minimum})))"
    )
    return totals.with_columns(balance=f"round({remainder}, {DECIMAL_PLACES})").select(
        *lines.columns
    )
