"""Compares a new file with the earlier files that it overlaps, receipt by receipt.

A receipt is a basket's lines of one day, so an exchange or the rest of a sale after midnight is a
receipt of its own. The comparison is reduced to a few groups per store and day, from which
`supersession_policy` decides what the new file corrects.
"""

from dataclasses import dataclass, fields
from datetime import date
from enum import StrEnum
from typing import Literal

from basketry.jobs.ingestion.line_validation import IS_RETURN
from basketry.jobs.ingestion.relation import Relation

SALE_TIME = "coalesce(timestamp, min(timestamp) over (partition by basket_id, source_id))"
FILE_PAIR = "new_id, old_file"


class ReceiptStatus(StrEnum):
    """How the new file relates to a receipt."""

    REPEATED = "repeated"
    """Both files have a line of it with the same product and time."""
    REWRITTEN = "rewritten"
    """Both have it, with the same time or the same products, but no identical line."""
    AMENDED = "amended"
    """The new file adds a return to it, or other products at another time."""
    MOVED_FROM = "moved from"
    """Only the earlier file has it, and the new file has its products under another date."""
    MOVED_TO = "moved to"
    """The new file's counterpart of that receipt."""
    MISSING = "missing"
    ADDED = "added"


@dataclass(frozen=True)
class ReceiptGroup:
    """The receipts of one pair of files that agree in every field but the two counts."""

    new_id: int
    old_file: str
    store_id: str | None
    sale_date: date | None
    status: str
    """A value of `ReceiptStatus`."""
    period: Literal["before", "inside", "after"]
    """Their time, relative to the other file's first and last. Undated receipts are inside."""
    position: Literal["head", "middle", "tail"]
    """Their lines in their own file, relative to the receipts that both files have."""
    may_start_earlier: bool
    """Whether it is the new file's first receipt, which may have begun before that file."""
    may_end_later: bool
    """Whether it is the new file's last receipt, which may go on after that file."""
    is_last: bool
    """Whether it is the new file's last receipt."""
    has_new_lines: bool
    receipt_count: int
    line_count: int
    """Their valid lines in the earlier file."""


GROUP_KEY = [field.name for field in fields(ReceiptGroup) if not field.name.endswith("_count")]


def compare_products[R: Relation](lines: R, version_pairs: R) -> R:
    """Returns one row per pair of files, receipt, product and sign, with both files' figures.

    `version_pairs` has `new_id`, and the `old_id` and `old_file` of each version to compare with.
    A line that is listed but invalid, such as one now marked void, has a time but counts as 0.
    """
    products = lines.with_columns(timestamp=SALE_TIME).query(f"""
        select source_id, basket_id, cast(timestamp as date) as sale_date, product_id,
            {IS_RETURN} as is_return, min(store_id) as store_id, min(timestamp) as sale_time,
            count(if(reason is null, 1, null)) as line_count,
            sum(if(reason is null, coalesce(quantity, 1), 0)) as total_quantity,
            min(source_id * 4294967296 + source_line) as line_offset
        from $this group by 1, 2, 3, 4, 5
    """)
    sides = products.query(
        f"""
        select {FILE_PAIR}, false as is_new, p.* from $this p
        join $pairs v on p.source_id = v.old_id and p.line_count > 0
        union all
        select {FILE_PAIR}, true as is_new, p.* from $this p
        join (select distinct {FILE_PAIR} from $pairs) v on p.source_id = v.new_id
        """,
        pairs=version_pairs,
    )
    figures = ", ".join(
        f"sum(if({condition}, line_count, 0)) as {side}_count, "
        f"sum(if({condition}, total_quantity, 0)) as {side}_quantity, "
        f"min(if({condition}, sale_time, null)) as {side}_time, "
        f"min(if({condition}, line_offset, null)) as {side}_offset"
        for side, condition in (("old", "not is_new"), ("new", "is_new"))
    )
    return sides.query(f"""
        select {FILE_PAIR}, basket_id, sale_date, product_id, is_return,
            min(store_id) as store_id, {figures}
        from $this group by 1, 2, 3, 4, 5, 6 having sum(line_count) > 0
    """)


def classify_receipts[R: Relation](products: R, has_date_in_id: bool) -> R:
    """Returns `basket_id`, `line_count`, `new_start` and `GROUP_KEY` for each compared receipt."""
    receipts = _summarize_receipts(products).materialize_rows()
    is_shared = "old_offset is not null and new_offset is not null"
    bounds = ", ".join(
        f"min({side}_time) as {side}_start, max({side}_time) as {side}_end, "
        f"min({side}_offset) as first_{side}_offset, max({side}_offset) as last_{side}_offset, "
        f"min(if({is_shared}, {side}_offset, null)) as first_shared_{side}_offset, "
        f"max(if({is_shared}, {side}_offset, null)) as last_shared_{side}_offset"
        for side in ("old", "new")
    )
    receipts = receipts.query(f"""
        select * from $this a
        join (select {FILE_PAIR}, {bounds} from $this group by 1, 2) b using ({FILE_PAIR})
    """)

    receipt_number, is_target = "basket_id", "old_offset is null"
    if has_date_in_id:
        # Such numbers recur, so a receipt on a date that is new to the file is just a new sale.
        receipt_number = "regexp_extract(basket_id, '^(.*)[|]', 1)"
        is_target += " and sale_date between cast(old_start as date) and cast(old_end as date)"
    same_contents = f"partition by {FILE_PAIR}, {receipt_number}, coalesce(old_hash, new_hash)"
    status = f"""case
        when {is_shared} and has_new_return then '{ReceiptStatus.AMENDED}'
        when has_identical_line then '{ReceiptStatus.REPEATED}'
        when {is_shared} and (old_time <=> new_time or old_hash = new_hash)
            then '{ReceiptStatus.REWRITTEN}'
        when {is_shared} then '{ReceiptStatus.AMENDED}'
        when new_offset is null and bool_or({is_target}) over ({same_contents})
            then '{ReceiptStatus.MOVED_FROM}'
        when new_offset is null then '{ReceiptStatus.MISSING}'
        when {is_target} and bool_or(new_offset is null) over ({same_contents})
            then '{ReceiptStatus.MOVED_TO}'
        else '{ReceiptStatus.ADDED}' end"""
    period = """case
        when if(old_offset is null, new_time < old_start, old_time < new_start) then 'before'
        when if(old_offset is null, new_time > old_end, old_time > new_end) then 'after'
        else 'inside' end"""
    position = """case
        when coalesce(old_offset < first_shared_old_offset, new_offset < first_shared_new_offset)
            then 'head'
        when coalesce(old_offset > last_shared_old_offset, new_offset > last_shared_new_offset)
            then 'tail'
        else 'middle' end"""
    is_first, is_last = "new_offset <=> first_new_offset", "new_offset <=> last_new_offset"
    return receipts.with_columns(
        status=status,
        period=period,
        position=position,
        may_start_earlier=f"{is_first} and (lacks_head or old_offset <=> last_old_offset)",
        may_end_later=f"{is_last} and (lacks_tail or old_offset <=> first_old_offset)",
        is_last=is_last,
    ).select("basket_id", "line_count", "new_start", *GROUP_KEY)


def group_receipts(receipts: Relation) -> list[ReceiptGroup]:
    """Returns the groups of the result of `classify_receipts`."""
    key = ", ".join(GROUP_KEY)
    groups = receipts.query(
        f"select {key}, count(*) as receipt_count, sum(line_count) as line_count "
        f"from $this group by {key}"
    )
    return [ReceiptGroup(**row) for row in groups.collect_rows()]


def _summarize_receipts[R: Relation](products: R) -> R:
    listed = "if(new_offset is not null, old_offset, null)"
    unlisted = "if(new_offset is null, old_offset, null)"
    figures = ", ".join(
        f"min({side}_time) as {side}_time, min({side}_offset) as {side}_offset, "
        f"bit_xor(if({side}_count > 0, xxhash64(product_id, is_return), null)) as {side}_hash"
        for side in ("old", "new")
    )
    return products.query(f"""
        select {FILE_PAIR}, basket_id, sale_date, min(store_id) as store_id, {figures},
            sum(old_count) as line_count,
            bool_or({listed} is not null and old_time <=> new_time) as has_identical_line,
            bool_or(old_count = 0) as has_new_lines,
            bool_or(old_count = 0 and is_return) as has_new_return,
            coalesce(max({unlisted}) < min({listed}), false) as lacks_head,
            coalesce(min({unlisted}) > max({listed}), false) as lacks_tail
        from $this group by 1, 2, 3, 4
    """)
