"""Merges the rows of `[returns]`, and adds them to the lines whose sales they cancel.

They are stored in `rejected`, with the negated `source_id` of their own file manifest.
"""

import logging
from dataclasses import dataclass

from basketry.config.sources import ReturnSettings
from basketry.jobs.ingestion.file_manifest import IngestionPlan
from basketry.jobs.ingestion.line_validation import add_reason
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.ingestion.staging import ROW_LOCATION
from basketry.jobs.readers.lines import RejectionReason as Reason

logger = logging.getLogger(__name__)

IS_RETURNS_ROW = "(source_id < 0)"
IS_LISTED_RETURN = f"(reason <=> '{Reason.LISTED_RETURN}')"
_IDENTITY = f"nullif(basket_id, {ROW_LOCATION}), customer_id, product_id, timestamp"
"""What a row has in common with its copy in another file."""


@dataclass(frozen=True)
class ReturnRows[R: Relation]:
    """All rows of `[returns]` once the batch is applied."""

    rows: R
    changed_baskets: R | None
    """The `basket_id` of each row that the batch adds or removes, if it has any file."""


def convert_parsed_rows[R: Relation](parsed_rows: R, settings: ReturnSettings) -> R:
    """Returns the result of `staging.read_lines` as it is stored.

    A null `quantity` stands for the whole order, or for all its units of one product. A row
    without a basket has its own location as `basket_id`.
    """
    has_basket = "basket_id is not null" if settings.basket else "false"
    has_sale = f"({has_basket} or (customer_id is not null and product_id is not null))"
    is_filtered = build_in_condition("reason", [Reason.NOT_PURCHASE, Reason.CANCELLED])
    is_valid = f"(reason is null or reason = '{Reason.NO_BASKET}')"
    rows = parsed_rows.with_columns(
        basket_id=f"if({has_basket}, basket_id, {ROW_LOCATION})",
        source_id="-source_id",
        quantity=f"if({has_basket} and {not settings.quantity}, null, -abs(coalesce(quantity, 1)))",
        reason=f"""case when {is_filtered} then '{Reason.NOT_RETURN}'
            when not {is_valid} then reason
            when {has_sale} then '{Reason.LISTED_RETURN}' else '{Reason.NO_BASKET}' end""",
    )
    is_expected = [Reason.LISTED_RETURN, Reason.NOT_RETURN, Reason.REPEATED_HEADER]
    invalid_rows = rows.query(
        "select source_file, count(*) as row_count, min(source_line) as first_line, reason "
        f"from $this where not {build_in_condition('reason', is_expected)} "
        "group by source_file, reason order by row_count desc limit 5"
    )
    for group in invalid_rows.collect_rows():
        logger.warning("%s: skipped %s returns, from line %s (%s).", *group.values())
    return rows


def merge_returns[R: Relation](
    new_rows: R | None, stored_lines: R | None, plan: IngestionPlan, settings: ReturnSettings
) -> ReturnRows[R] | None:
    """Returns the new and the stored rows. A return that several files list is the latest's."""
    if stored_lines is None:
        return ReturnRows(_remove_copies(new_rows, plan, settings), None) if new_rows else None
    stored_rows = stored_lines.where(IS_RETURNS_ROW)
    if new_rows is None:
        return ReturnRows(stored_rows, None)
    is_withdrawn = build_in_condition("-source_id", plan.withdrawn_source_ids)
    rows = _remove_copies(new_rows.union(stored_rows.where(f"not {is_withdrawn}")), plan, settings)
    contents = "basket_id, customer_id, product_id, timestamp, quantity, reason, source_id"
    changed_baskets = rows.query(
        f"""
        select basket_id from (
            select {contents}, source_line, 1 as delta from $this
            union all select {contents}, source_line, -1 as delta from $stored
        ) both_versions group by {contents}, source_line having sum(delta) != 0
        """,
        stored=stored_rows,
    )
    return ReturnRows(rows, changed_baskets)


def add_returns[R: Relation](lines: R, return_rows: R) -> R:
    """Returns `lines` with `return_rows`, and rejects the sales that are returned whole."""
    whole_returns = return_rows.where(f"{IS_LISTED_RETURN} and quantity is null")
    if keys := whole_returns.select("basket_id", "product_id").materialize_keys():
        marked = lines.query(
            """
            select a.*, coalesce(b.basket_id, c.basket_id) is not null as is_returned from $this a
            left join (select * from $keys where product_id is null) b on a.basket_id = b.basket_id
            left join $keys c on a.basket_id = c.basket_id and a.product_id = c.product_id
            """,
            keys=keys,
        )
        reason = add_reason(("is_returned", Reason.RETURNED))
        lines = marked.with_columns(reason=reason).select(*lines.columns)
    return lines.union(return_rows)


def _remove_copies[R: Relation](rows: R, plan: IngestionPlan, settings: ReturnSettings) -> R:
    """Also removes the rows that an overwritten file no longer lists."""
    columns = rows.columns
    overwritten_ids = [-file.source_id for file in plan.pending_files if file.is_overwritten]
    if overwritten_ids and settings.changed_file != "adds":
        rows = _remove_retracted_rows(rows, overwritten_ids, settings.changed_file == "replaces")
    ranked = rows.with_columns(latest_id=f"min(source_id) over (partition by {_IDENTITY})")
    return ranked.where("source_id = latest_id").select(*columns).materialize_rows()


def _remove_retracted_rows[R: Relation](rows: R, new_ids: list[int], is_replaced: bool) -> R:
    """A new version that repeats some of its earlier rows retracts the others of its period.

    Without dates, that period is the range of the repeated rows, or everything if no row is new.
    """
    is_new = build_in_condition("source_id", new_ids)
    same_return = f"over (partition by source_file, {_IDENTITY})"
    same_file, same_version = "over (partition by source_file)", "over (partition by source_id)"
    rows = rows.with_columns(
        is_repeated=f"bool_or({is_new}) {same_return} and bool_or(not {is_new}) {same_return}"
    )
    repeated_line = "if(is_repeated, source_line, null)"
    is_in_period = f"""coalesce(
        cast(timestamp as date) >= min(if({is_new}, cast(timestamp as date), null)) {same_file},
        source_line between min({repeated_line}) {same_version}
            and max({repeated_line}) {same_version}
            or bool_and(is_repeated or not {is_new}) {same_file},
        false
    )"""
    is_retracted = f"bool_or(is_repeated) {same_file} and {is_in_period}"
    if is_replaced:
        is_retracted = f"bool_or({is_new}) {same_file}"
    return rows.with_columns(is_retracted=is_retracted).where(f"{is_new} or not is_retracted")
