"""Decides which receipts of an earlier file a new file supersedes.

`docs/ingestion.md` states these rules for users. Each keeps the stored lines where in doubt.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_comparison import ReceiptGroup, ReceiptStatus

TOLERATED_LINE_COUNT = 10
MAX_REMOVED_SHARE = 0.2
"""A re-export that lacks more of its period's lines, beyond the tolerated ones, is ambiguous."""
MAX_EDGE_SHARE = 0.1
"""The share of lines before a re-export's first time, or after its last, that counts as removed."""
OPPOSITE_POSITION = {"head": "tail", "tail": "head"}

type StoreDay = tuple[str | None, date]


@dataclass(frozen=True)
class FilePair:
    """A new file, an earlier one, and the comparison of their receipts."""

    new_file: str
    old_file: str
    groups: Sequence[ReceiptGroup]
    is_truncated: bool
    """Whether the new file ends within a line."""
    has_date_in_id: bool
    changed_file: Literal["replaces", "adds"] | None
    """The config's answer for a file that could be either a correction or an addition."""

    @property
    def has_same_name(self) -> bool:
        """Whether the new file has overwritten the earlier one."""
        return self.new_file == self.old_file

    def select_groups(self, *statuses: ReceiptStatus) -> list[ReceiptGroup]:
        """Returns the groups that have one of `statuses`."""
        return [group for group in self.groups if group.status in statuses]


def select_superseded_groups(pair: FilePair) -> list[ReceiptGroup]:
    """Returns the receipts of which only the new file's lines remain purchases.

    Raises BasketryError if a correction cannot be told from an addition.
    """
    if not (evidence := _select_evidence(pair)):
        return _resolve_unrelated_contents(pair)
    covered_days = set() if pair.changed_file == "adds" else _find_covered_days(pair, evidence)
    removed = _select_removed_groups(pair, evidence, covered_days)
    kept = [group for group in pair.select_groups(ReceiptStatus.MISSING) if group not in removed]

    corrected = [
        group
        for group in pair.select_groups(
            ReceiptStatus.REPEATED, ReceiptStatus.REWRITTEN, ReceiptStatus.AMENDED
        )
        if group in evidence or (group.period == "inside" and _get_day(group) in covered_days)
    ]
    # With dates in the ids, the first days of a rolling window can resemble later ones by chance.
    unexplained_periods = {group.period for group in kept} if pair.has_date_in_id else set()
    moved = [
        group
        for group in pair.select_groups(ReceiptStatus.MOVED_FROM)
        if (covered_days or group in evidence) and group.period not in unexplained_periods
    ]
    return [*removed, *moved, *(group for group in corrected if not _is_split(pair, group, kept))]


def _select_evidence(pair: FilePair) -> list[ReceiptGroup]:
    """Returns the earlier receipts which show that the new file exports the same sales again."""
    repeated = pair.select_groups(ReceiptStatus.REPEATED)
    similar = pair.select_groups(ReceiptStatus.REWRITTEN, ReceiptStatus.MOVED_FROM)
    others = pair.select_groups(ReceiptStatus.ADDED, ReceiptStatus.AMENDED)
    is_mostly_known = _count_receipts(repeated + similar) >= _count_receipts(others)
    return repeated + similar if pair.has_same_name and is_mostly_known else repeated


def _resolve_unrelated_contents(pair: FilePair) -> list[ReceiptGroup]:
    """An overwritten file with other sales of the same period may be another till's, or a fix."""
    added = pair.select_groups(ReceiptStatus.ADDED)
    concurrent = [group for group in added if group.sale_date and group.period == "inside"]
    stores = {group.store_id for group in concurrent}
    missing = [
        group
        for group in pair.select_groups(ReceiptStatus.MISSING)
        if group.period == "inside" and group.store_id in stores
    ]
    is_same_period = missing and 2 * _count_receipts(concurrent) > _count_receipts(added)
    if not (pair.has_same_name and is_same_period) or pair.changed_file == "adds":
        return []
    _require_replacement_setting(pair, missing, "has none of the sales that it had before")
    return missing


def _find_covered_days(pair: FilePair, evidence: list[ReceiptGroup]) -> set[StoreDay]:
    """Returns the stores and days that the new file exports again, as opposed to mentioning them.

    It must repeat as many of their receipts as it lacks, or more if it goes on to another period.
    """
    missing = [
        group for group in pair.select_groups(ReceiptStatus.MISSING) if group.period == "inside"
    ]
    repeated_counts, missing_counts = _count_by_day(evidence), _count_by_day(missing)
    if not any(count >= missing_counts[day] for day, count in repeated_counts.items()):
        return set()
    listed_counts = repeated_counts + _count_by_day(
        pair.select_groups(ReceiptStatus.ADDED, ReceiptStatus.AMENDED)
    )
    dates_by_store: dict[str | None, list[date]] = {}
    for (store_id, sale_date), count in listed_counts.items():
        if count >= missing_counts[store_id, sale_date]:
            dates_by_store.setdefault(store_id, []).append(sale_date)
    spans = {store_id: (min(dates), max(dates)) for store_id, dates in dates_by_store.items()}
    days = {
        (store_id, sale_date)
        for store_id, sale_date in map(_get_day, pair.groups)
        if store_id in spans and spans[store_id][0] <= sale_date <= spans[store_id][1]
    }
    balance = sum(repeated_counts[day] - missing_counts[day] for day in days)
    new_groups = pair.select_groups(ReceiptStatus.ADDED, ReceiptStatus.AMENDED)
    has_other_period = any(group.period != "inside" for group in new_groups)
    return days if balance >= int(has_other_period) else set()


def _select_removed_groups(
    pair: FilePair, evidence: list[ReceiptGroup], covered_days: set[StoreDay]
) -> list[ReceiptGroup]:
    """Returns the receipts that the new file lacks on the days that it covers."""
    all_missing = pair.select_groups(ReceiptStatus.MISSING)
    missing = [
        group
        for group in all_missing
        if _get_day(group) in covered_days and not _is_cut_off(pair, group.position)
    ]
    removed = [group for group in missing if group.period == "inside"]
    covered_count = _count_lines(evidence) + _count_lines(removed)
    if _count_lines(removed) > max(TOLERATED_LINE_COUNT, MAX_REMOVED_SHARE * covered_count):
        _require_replacement_setting(pair, removed, f"repeats only part of {pair.old_file}")
    for period in ("before", "after"):
        edge = [group for group in missing if group.period == period]
        is_whole_side = len(edge) == sum(group.period == period for group in all_missing)
        tolerated_count = TOLERATED_LINE_COUNT if pair.has_same_name and is_whole_side else 0
        if _count_lines(edge) <= max(tolerated_count, MAX_EDGE_SHARE * covered_count):
            removed += edge
    return removed


def _is_cut_off(pair: FilePair, position: str) -> bool:
    """Whether the new file lacks the earlier one's head or tail because its range is another."""
    return (position == "tail" and pair.is_truncated) or any(
        group.position == OPPOSITE_POSITION.get(position)
        for group in pair.select_groups(ReceiptStatus.ADDED)
    )


def _is_split(pair: FilePair, group: ReceiptGroup, kept: list[ReceiptGroup]) -> bool:
    """Whether the new file begins or ends within the receipt, whose lines are then merged."""
    if group.is_last and pair.is_truncated:
        return True
    kept_positions = {other.position for other in kept}
    if group.may_start_earlier and "head" in kept_positions and _is_cut_off(pair, "head"):
        return True
    if group.may_end_later and "tail" in kept_positions and _is_cut_off(pair, "tail"):
        return True
    is_day_unfinished = any(
        other.position == "tail" and other.sale_date == group.sale_date for other in kept
    )
    return group.may_end_later and is_day_unfinished and not group.has_new_lines


def _require_replacement_setting(pair: FilePair, missing: list[ReceiptGroup], cause: str) -> None:
    if pair.changed_file == "replaces":
        return
    dates = sorted({str(group.sale_date) for group in missing if group.sale_date})
    period = " of " + " to ".join(dict.fromkeys([dates[0], dates[-1]])) if dates else ""
    raise BasketryError(
        f"{pair.new_file} {cause}: it lacks {_count_lines(missing):,} stored lines{period}. It "
        "could correct that period, add to it, or be incomplete, so nothing was ingested. Export "
        'it again, or set changed_file = "replaces" or "adds" under [transactions].'
    )


def _get_day(group: ReceiptGroup) -> StoreDay:
    return group.store_id, group.sale_date or date.min


def _count_by_day(groups: Iterable[ReceiptGroup]) -> Counter[StoreDay]:
    counts: Counter[StoreDay] = Counter()
    for group in groups:
        counts[_get_day(group)] += group.receipt_count
    return counts


def _count_receipts(groups: Iterable[ReceiptGroup]) -> int:
    return sum(group.receipt_count for group in groups)


def _count_lines(groups: Iterable[ReceiptGroup]) -> int:
    return sum(group.line_count for group in groups)
