"""Decides which stored lines the baskets fetched from a database replace.

A fetched basket is complete, so none of the heuristics of `supersession` is needed.
"""

from datetime import timedelta

from basketry.config.database import DatabaseSettings
from basketry.errors import BasketryError
from basketry.jobs.ingestion.batch_plan import BatchPlan
from basketry.jobs.ingestion.database_plan import SOURCE_PREFIX, DatabasePlan
from basketry.jobs.ingestion.line_validation import (
    IS_RETURN,
    IS_SUPERSEDED,
    clear_provisional_reasons,
)
from basketry.jobs.ingestion.listed_returns import IS_RETURNS_ROW
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.ingestion.supersession_policy import TOLERATED_LINE_COUNT
from basketry.jobs.readers.lines import RejectionReason

SALE_DATE = "cast(timestamp as date)"


def select_remaining_lines[R: Relation](
    stored_lines: R, new_lines: R, batch_plan: BatchPlan, settings: DatabaseSettings
) -> R:
    """Returns the `stored_lines` that `new_lines` do not repeat, the deleted ones as superseded.

    Raises:
        BasketryError: If more lines are deleted than `settings.max_deleted_share` allows.
    """
    plan, last_date = batch_plan.lines, batch_plan.metadata.last_date
    assert isinstance(plan, DatabasePlan)
    lines = clear_provisional_reasons(stored_lines.where(f"not {IS_RETURNS_ROW}"))
    lines = _flag_matches(lines, new_lines)
    is_withdrawn = build_in_condition("source_id", plan.withdrawn_source_ids)
    # A stored basket with other dates and other products only has the same receipt number.
    is_fetched = f"""has_basket and (
        {is_withdrawn} or bool_or(has_date) over (partition by basket_id)
        or bool_and(has_product or {IS_SUPERSEDED}) over (partition by basket_id))"""
    lines = lines.with_columns(is_fetched=is_fetched)
    if plan.has_changed_settings:
        # The ids may be different now, so lines are matched by date.
        is_read_again = f"startswith(source_file, '{SOURCE_PREFIX}') and is_fetched_date"
        lines = _flag_fetched_dates(lines, new_lines)
        lines = lines.where(f"{IS_SUPERSEDED} or not ({is_read_again})")
        is_replaced = "is_fetched"
    else:
        start_date = plan.start_date or (
            last_date and last_date - timedelta(days=settings.lookback_days)
        )
        # An earlier sale also leaves its partition if it is purged, or if its cursor decreases.
        is_earlier = f"{SALE_DATE} < date '{start_date}'" if start_date else "false"
        is_kept = f"coalesce(basket_id is not null and {is_earlier}, false)"
        is_replaced = f"(is_fetched or ({is_withdrawn} and not {is_kept}))"
    lines = lines.with_columns(is_replaced=is_replaced).where(
        f"not is_replaced or (not has_product and (reason is null or {IS_SUPERSEDED}))"
    ).materialize_rows()  # fmt: skip
    if not plan.has_changed_settings:
        _check_deleted_count(lines.where("is_replaced and reason is null"), plan, settings)
    reason = f"if(is_replaced, '{RejectionReason.SUPERSEDED}', reason)"
    return lines.with_columns(reason=reason).select(*stored_lines.columns)


def _flag_matches[R: Relation](lines: R, new_lines: R) -> R:
    """Adds whether `new_lines` have each line's basket, and in that basket its date and product."""
    new_lines = new_lines.select(
        "basket_id", "product_id", f"{SALE_DATE} as sale_date", f"{IS_RETURN} as is_return"
    )
    return lines.query(
        f"""
        select a.*, b.basket_id is not null as has_basket,
            coalesce(first_date is null or {SALE_DATE} between first_date and last_date, true)
                as has_date,
            p.basket_id is not null as has_product
        from $this a
        left join (
            select basket_id, min(sale_date) as first_date, max(sale_date) as last_date
            from $fetched group by 1
        ) b on a.basket_id = b.basket_id
        left join (select distinct basket_id, product_id, is_return from $fetched) p
        on a.basket_id = p.basket_id and a.product_id = p.product_id and is_return = {IS_RETURN}
        """,
        fetched=new_lines,
    )


def _flag_fetched_dates[R: Relation](lines: R, new_lines: R) -> R:
    """Adds `is_fetched_date`, which is false only on a date that the database no longer has."""
    rows = new_lines.query(
        f"select distinct cast({SALE_DATE} as string) as sale_date from $this"
    ).collect_rows()
    dates = sorted(row["sale_date"] for row in rows if row["sale_date"])
    is_listed = build_in_condition(f"cast({SALE_DATE} as string)", dates) if dates else "true"
    return lines.with_columns(is_fetched_date=f"(timestamp is null or {is_listed})")


def _check_deleted_count(lines: Relation, plan: DatabasePlan, settings: DatabaseSettings) -> None:
    deleted_count = lines.select("count(*) as line_count").collect_rows()[0]["line_count"]
    limit = settings.max_deleted_share
    if limit < 1 and deleted_count > max(TOLERATED_LINE_COUNT, limit * plan.previous_row_count):
        period = f" since {plan.start_date}" if plan.start_date else ""
        raise BasketryError(
            f"The database no longer has {deleted_count:,} stored lines. That is more than "
            f"{limit:.0%} of its {plan.previous_row_count:,} rows{period} "
            "(transactions.database.max_deleted_share), so nothing was ingested. If the table is "
            "being reloaded, run again later. If the deletion is right, set max_deleted_share = 1 "
            "for one run. If the table keeps only recent rows, lower lookback_days."
        )
