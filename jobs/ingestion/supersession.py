"""Finds the earlier lines that a batch's re-exports correct, and rejects them as superseded."""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa

from basketry.config.sources import TransactionSettings
from basketry.jobs.ingestion import file_comparison
from basketry.jobs.ingestion.file_comparison import GROUP_KEY, SALE_TIME, ReceiptGroup
from basketry.jobs.ingestion.file_comparison import ReceiptStatus as Status
from basketry.jobs.ingestion.file_manifest import IngestionPlan
from basketry.jobs.ingestion.line_validation import (
    IS_PROVISIONAL,
    IS_RETURN,
    IS_SUPERSEDED,
    add_reason,
)
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.ingestion.staging import has_date_in_basket_id
from basketry.jobs.ingestion.supersession_policy import FilePair, select_superseded_groups
from basketry.jobs.readers.lines import RejectionReason

IS_COMPARABLE = f"basket_id is not null and product_id is not null and not {IS_SUPERSEDED}"
IS_INVALID = f"(reason is not null and not {IS_PROVISIONAL} and not {IS_SUPERSEDED})"
"""Tests for a line that was rejected when it was parsed."""
GROUP_TYPES = {"new_id": pa.int32(), "store_id": pa.string(), "sale_date": pa.date32()}


@dataclass(frozen=True)
class Corrections[R: Relation]:
    """What the re-exports of a batch change in earlier files."""

    superseded_keys: R | None
    """`basket_id`, `sale_date`, `product_id` and `is_return`, with the correcting `new_id`."""
    obsolete_source_ids: list[int]
    """The versions that their own file replaces entirely. Their invalid lines are deleted."""

    @property
    def is_obsolete(self) -> str:
        """The SQL test for an invalid line of an obsolete version."""
        return f"({build_in_condition('source_id', self.obsolete_source_ids)} and {IS_INVALID})"

    def apply_to_lines(self, lines: R) -> R:
        """Returns `lines` with the reason `superseded` on each corrected one, and its copies."""
        lines = lines.where(f"not {self.is_obsolete}")
        if (keys := self.superseded_keys) is None:
            return lines
        candidates = lines.keep_matches(keys, "basket_id").with_columns(
            sale_date=f"cast({SALE_TIME} as date)", is_return=IS_RETURN
        )
        marked = candidates.query(
            """
            select a.*, b.new_id from $this a left join $keys b
            on a.basket_id = b.basket_id and a.product_id = b.product_id
                and a.sale_date <=> b.sale_date and a.is_return = b.is_return
            """,
            keys=keys,
        )
        is_superseded = f"source_id < new_id and not {IS_INVALID}"
        marked = marked.with_columns(
            reason=f"if({is_superseded}, '{RejectionReason.SUPERSEDED}', reason)"
        )
        return lines.drop_matches(keys, "basket_id").union(marked)


def restore_superseded_reasons[R: Relation](
    new_lines: R, stored_lines: R, plan: IngestionPlan
) -> R:
    """Keeps a corrected line superseded when its file is read again, as after an append.

    Its product id, which new settings can change, must match only if its row has several lines.
    """
    if not (source_ids := set(plan.pending_source_ids) & set(plan.withdrawn_source_ids)):
        return new_lines
    key = ["source_id", "source_sheet", "source_line"]
    is_corrected = f"{IS_SUPERSEDED} and {build_in_condition('source_id', source_ids)}"
    corrected = stored_lines.where(is_corrected).select(*key, "product_id").materialize_keys()
    if corrected is None:
        return new_lines
    columns = ", ".join(key)
    same_row = " and ".join(f"a.{name} <=> b.{name}" for name in key)
    joined = new_lines.query(
        f"""
        select a.*, corrected_ids from $this a left join (
            select {columns}, collect_list(product_id) as corrected_ids from $corrected
            group by {columns}
        ) b on {same_row}
        """,
        corrected=corrected,
    )
    is_same_line = (
        f"count(*) over (partition by {columns}) = 1 or array_contains(corrected_ids, product_id)"
    )
    marked = joined.where("corrected_ids is not null").with_columns(
        reason=add_reason((is_same_line, RejectionReason.SUPERSEDED))
    )
    return joined.where("corrected_ids is null").select(*new_lines.columns).union(marked)


def find_corrections[R: Relation](
    all_lines: R, shared_lines: R | None, plan: IngestionPlan, settings: TransactionSettings
) -> Corrections[R] | None:
    """Returns what the pending files of `plan` correct, or None if they only add lines.

    Args:
        all_lines: The stored and the new lines, without provisional reasons.
        shared_lines: The subset in baskets that several file versions have, if there are any.
        plan: The batch's files.
        settings: The section of the files.

    Raises:
        BasketryError: If a correction cannot be told from an addition.
    """
    if not (version_pairs := _find_version_pairs(all_lines, shared_lines, plan)):
        return None
    source_ids = {pair[key] for pair in version_pairs for key in ("new_id", "old_id")}
    lines = all_lines.where(f"{IS_COMPARABLE} and {build_in_condition('source_id', source_ids)}")
    pair_table = lines.create_relation(pa.Table.from_pylist(version_pairs))
    products = file_comparison.compare_products(lines, pair_table).materialize_rows()
    has_date_in_id = has_date_in_basket_id(settings)
    receipts = file_comparison.classify_receipts(products, has_date_in_id).materialize_rows()

    groups_by_pair: dict[tuple[int, str], list[ReceiptGroup]] = defaultdict(list)
    for group in file_comparison.group_receipts(receipts):
        groups_by_pair[group.new_id, group.old_file].append(group)
    new_files = {pair["new_id"]: pair["new_file"] for pair in version_pairs}
    superseded_groups, obsolete_ids = [], []
    for (new_id, old_file), groups in sorted(groups_by_pair.items()):
        is_truncated = new_id in plan.truncated_source_ids
        pair = FilePair(
            new_files[new_id], old_file, groups, is_truncated, has_date_in_id, settings.changed_file
        )
        selected = select_superseded_groups(pair)
        superseded_groups += selected
        old_groups = set(groups) - set(pair.select_groups(Status.ADDED, Status.MOVED_TO))
        if pair.has_same_name and old_groups <= set(selected):
            obsolete_ids += [
                versions["old_id"]
                for versions in version_pairs
                if (versions["new_id"], versions["old_file"]) == (new_id, old_file)
            ]
    keys = _select_superseded_keys(products, receipts, superseded_groups)
    return Corrections(keys, obsolete_ids) if keys or obsolete_ids else None


def _find_version_pairs[R: Relation](
    all_lines: R, shared_lines: R | None, plan: IngestionPlan
) -> list[dict[str, Any]]:
    """Returns `new_id`, `new_file`, `old_id` and `old_file` of the file versions to compare.

    A line is compared with its previous copy only, so many cumulative exports cost no more than
    their lines. An overwritten file is also compared with its own lines of the same period.
    """
    candidates = []
    if shared_lines is not None:
        versions = shared_lines.where(IS_COMPARABLE)
        for partition in ("basket_id, product_id", "basket_id, source_file"):
            window = f"over (partition by {partition} order by source_id)"
            candidates.append(
                versions.select(
                    "source_id as new_id",
                    "source_file as new_file",
                    f"lag(source_id) {window} as old_id",
                    f"lag(source_file) {window} as old_file",
                )
            )
    if overwritten_ids := [file.source_id for file in plan.pending_files if file.is_overwritten]:
        candidates.append(
            all_lines.where(IS_COMPARABLE).query(f"""
                select new_id, new_file, source_id as old_id, source_file as old_file
                from $this a join (
                    select source_id as new_id, source_file as new_file,
                        min(timestamp) as new_start, max(timestamp) as new_end
                    from $this where {build_in_condition("source_id", overwritten_ids)}
                    group by 1, 2
                ) b on source_file = new_file and timestamp between new_start and new_end
            """)
        )
    if not candidates:
        return []
    is_pending = build_in_condition("new_id", plan.pending_source_ids)
    pairs = reduce(lambda left, right: left.union(right), candidates)
    return pairs.query(
        f"select distinct * from $this where old_id < new_id and {is_pending}"
    ).collect_rows()


def _select_superseded_keys[R: Relation](
    products: R, receipts: R, groups: list[ReceiptGroup]
) -> R | None:
    """Returns the products of `groups` that the new file has with fewer lines or another total."""
    if not groups:
        return None
    selected = pa.table(
        {
            name: pa.array([getattr(group, name) for group in groups], GROUP_TYPES.get(name))
            for name in GROUP_KEY
        }
    )
    same_group = " and ".join(f"r.{name} <=> g.{name}" for name in GROUP_KEY)
    # A receipt that is open for hours can have lines from before the new file's first.
    is_out_of_range = f"status = '{Status.REPEATED}' and coalesce(old_time < new_start, false)"
    return products.query(
        f"""
        select p.basket_id, p.sale_date, product_id, is_return, max(p.new_id) as new_id
        from $this p join (select r.* from $receipts r left semi join $groups g on {same_group}) r
        on p.new_id = r.new_id and p.old_file = r.old_file
            and p.basket_id = r.basket_id and p.sale_date <=> r.sale_date
        where old_count > 0 and not ({is_out_of_range})
            and (new_count < old_count or abs(new_quantity - old_quantity) > 1e-9)
        group by 1, 2, 3, 4
        """,
        receipts=receipts,
        groups=products.create_relation(selected),
    ).materialize_keys()
