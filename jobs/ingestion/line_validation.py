"""Gives each line that is no purchase a rejection reason, from the lines of its own basket.

The result depends on all known lines of a basket, whichever files and batches they came from. New
lines are therefore validated together with the stored lines of the same baskets.
"""

from datetime import date, timedelta

import pyarrow as pa

from basketry.config.schema import Config
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.readers.lines import RejectionReason

TRIP_COLUMNS = ["customer_id", "store_id", "timestamp", "covariates"]
_REASONS = list(RejectionReason)
IS_PROVISIONAL = build_in_condition("reason", _REASONS[_REASONS.index(RejectionReason.DUPLICATE) :])
"""Tests for a reason that depends on other lines or on settings, and so can change later."""
IS_SUPERSEDED = f"(reason <=> '{RejectionReason.SUPERSEDED}')"
IS_CANCELLED = f"(reason <=> '{RejectionReason.CANCELLED}')"
IS_RETURN = "coalesce(quantity < 0, false)"
FILTERED_REASONS = [RejectionReason.NOT_PURCHASE, RejectionReason.ORDER_NOT_PURCHASE]
"""The reasons that `keep_lines_if` gives. Such lines are in no count that a gate limits."""


def clear_provisional_reasons[R: Relation](lines: R) -> R:
    """Returns stored `lines` as they were parsed: with their first quantity and reason."""
    return lines.with_columns(
        reason=f"if({IS_PROVISIONAL}, null, reason)",
        quantity="coalesce(original_quantity, quantity)",
        original_quantity="cast(null as double)",
    )


def add_reason(*cases: tuple[str, RejectionReason]) -> str:
    """Returns the SQL for a line's existing reason, or else that of the first true condition."""
    branches = " ".join(f"when {condition} then '{reason}'" for condition, reason in cases)
    return f"coalesce(reason, case {branches} end)"


def summarize_baskets[R: Relation](lines: R, config: Config) -> R:
    """Returns one row per `basket_id`, with `line_count` and five flags.

    `is_shared`: several file versions have lines of it. `is_key_reused`: its sales are in several
    stores or over 12 hours apart. `needs_reconciliation`: its lines affect each other. Most
    baskets need none, and skip that shuffle. `has_several_customers` and `has_several_products`
    describe its sales, and are null if none has a customer or if there is no sale.
    """
    null_flags = ", ".join(f"{name} is null" for name in TRIP_COLUMNS)
    origin_hash = f"xxhash64(source_id, source_sheet, {null_flags})"
    is_filtered = build_in_condition("reason", FILTERED_REASONS)
    is_sale = "reason is null and coalesce(quantity, 1) > 0"
    store_hash = f"if({is_sale} and store_id is not null, xxhash64(store_id), null)"
    customer_hash = f"if({is_sale} and customer_id is not null, xxhash64(customer_id), null)"
    product_hash = f"if({is_sale}, xxhash64(product_id), null)"
    sale_time = f"if({is_sale} and not {_build_impossible_date_test(config)}, timestamp, null)"
    # An exchange comes days later under the same receipt number, with a return.
    return lines.query(f"""
        select basket_id, count(if({is_filtered}, null, 1)) as line_count,
            min(source_id) != max(source_id) as is_shared,
            min({origin_hash}) != max({origin_hash})
                or bool_or({IS_CANCELLED} or coalesce(price = 0, false)) as needs_reconciliation,
            not bool_or({IS_RETURN}) and coalesce(
                min({store_hash}) != max({store_hash})
                or max({sale_time}) > min({sale_time}) + interval 12 hours, false
            ) as is_key_reused,
            min({customer_hash}) != max({customer_hash}) as has_several_customers,
            min({product_hash}) != max({product_hash}) as has_several_products
        from $this where basket_id is not null group by basket_id
    """)


def reconcile_baskets[R: Relation](lines: R, basket_summary: R, truncated_ids: list[int]) -> R:
    """Applies the rules under which a basket's lines affect each other.

    `truncated_ids` has the `source_id` of each file that ends within a line.
    """
    baskets = basket_summary.where("needs_reconciliation").select("basket_id").materialize_keys()
    if baskets is None:
        return lines
    reconciled = _fill_trip_columns(lines.keep_matches(baskets, "basket_id"))
    reconciled = _mark_whole_baskets(_mark_duplicates(reconciled, truncated_ids))
    return lines.drop_matches(baskets, "basket_id").union(reconciled.materialize_rows())


def mark_invalid_lines[R: Relation](lines: R, config: Config, excluded_ids: pa.Array) -> R:
    """Adds the reasons that depend only on the line, the config and the `excluded_ids`."""
    if len(excluded_ids):
        lines = lines.query(
            "select a.*, b.product_id is not null as is_excluded "
            "from $this a left join $excluded b on a.product_id = b.product_id",
            excluded=lines.create_relation(pa.table({"product_id": excluded_ids.unique()})),
        )
    reason = add_reason(
        ("is_excluded" if len(excluded_ids) else "false", RejectionReason.EXCLUDED),
        (f"timestamp is null and {config.has_column('timestamp')}", RejectionReason.NO_TIMESTAMP),
        (_build_impossible_date_test(config), RejectionReason.IMPOSSIBLE_DATE),
        (IS_RETURN, RejectionReason.RETURN),
        ("quantity = 0", RejectionReason.VOID),
        ("price < 0", RejectionReason.NEGATIVE_PRICE),
    )
    return lines.with_columns(reason=reason).drop_columns("is_excluded")


def _build_impossible_date_test(config: Config) -> str:
    latest_date = config.gates.latest_date or date.today() + timedelta(days=1)
    bounds = f"date '{config.gates.earliest_date}' and date '{latest_date}'"
    return f"(cast(timestamp as date) not between {bounds})"


def _fill_trip_columns[R: Relation](lines: R) -> R:
    """Some exports have an order's customer or time on its first line only.

    A line takes the value from its own file or, if that has none, from the latest other one.
    """
    order = (
        "order by source_id desc, source_line "
        "rows between unbounded preceding and unbounded following"
    )
    values = {}
    for name in TRIP_COLUMNS:
        first_value = f"first(if({IS_SUPERSEDED}, null, {name}), true)"
        values[name] = (
            f"coalesce({name}, {first_value} over (partition by basket_id, source_id {order}), "
            f"{first_value} over (partition by basket_id {order}))"
        )
    return lines.with_columns(**values)


def _mark_duplicates[R: Relation](lines: R, truncated_ids: list[int]) -> R:
    """Where files overlap, keeps a product's lines from the file with the most, then the latest.

    Each product is deduplicated separately, so a basket that spans two files loses no line. Returns
    must agree in their time too, since a refund can come in parts. A file's repetitions of its own
    earlier lines are deleted, so that a nightly re-export does not grow `rejected`.
    """
    line_key = (
        f"basket_id, product_id, cast(timestamp as date), {IS_RETURN}, "
        f"if({IS_RETURN}, timestamp, null)"
    )
    ranked = lines.with_columns(
        valid_count=f"count(if(reason is null, 1, null)) over "
        f"(partition by {line_key}, source_id, source_sheet)"
    )
    is_truncated = build_in_condition("source_id", truncated_ids)
    priority = f"order by valid_count desc, {is_truncated}, source_id desc, source_sheet desc"
    ranked = ranked.with_columns(
        is_duplicate=f"rank() over (partition by {line_key} {priority}) > 1",
        kept_id=f"first(source_id) over (partition by {line_key}, source_file {priority})",
    )
    is_repetition = "(source_id < kept_id or (source_id > kept_id and reason is null))"
    return (
        ranked.where(f"not {is_repetition} or {IS_SUPERSEDED}")
        .with_columns(reason=add_reason(("is_duplicate", RejectionReason.DUPLICATE)))
        .select(*lines.columns)
    )


def _mark_whole_baskets[R: Relation](lines: R) -> R:
    """A receipt without a customer, on which nothing has a price, only records a stock movement."""
    is_cancelled = f"bool_or({IS_CANCELLED}) over (partition by basket_id)"
    is_valueless = "(price <=> 0 and customer_id is null)"
    is_adjustment = f"bool_and({is_valueless} or {IS_SUPERSEDED}) over (partition by basket_id)"
    return lines.with_columns(
        reason=add_reason(
            (is_cancelled, RejectionReason.BASKET_CANCELLED),
            (is_adjustment, RejectionReason.STOCK_ADJUSTMENT),
        )
    )
