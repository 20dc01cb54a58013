"""Computes how a batch of parsed lines changes the stored ones. It writes nothing."""

from dataclasses import dataclass, field

import pyarrow as pa

from basketry.config.schema import Config
from basketry.errors import BasketryError
from basketry.jobs.ingestion import line_validation, listed_returns, order_headers, refunds
from basketry.jobs.ingestion.batch_plan import BatchPlan
from basketry.jobs.ingestion.database_changes import select_remaining_lines
from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.ingestion.line_validation import IS_SUPERSEDED, clear_provisional_reasons
from basketry.jobs.ingestion.listed_returns import IS_RETURNS_ROW, ReturnRows
from basketry.jobs.ingestion.product_aliases import apply_aliases, find_aliases
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.ingestion.supersession import (
    Corrections,
    find_corrections,
    restore_superseded_reasons,
)
from basketry.jobs.readers.catalogue import read_catalogue
from basketry.jobs.readers.lines import RejectionReason

CHANGE_KEY = ("source_id", "basket_id", "product_id")
"""`LineChange.before` has all stored lines of each of its values of this key, or none."""


@dataclass(frozen=True)
class LineChange[R: Relation]:
    """Stored lines, and the lines that replace them. A null `reason` is a purchase."""

    before: R | None
    """None if `after` replaces the whole of both tables."""
    after: R
    """It also has `is_applied`, which is true for a return that cancels a sale."""
    basket_summary: R
    """The result of `line_validation.summarize_baskets` for the affected baskets."""
    product_aliases: dict[str, str] = field(default_factory=dict)


def reconcile_batch[R: Relation](
    config: Config,
    plan: BatchPlan,
    new_lines: R,
    stored_lines: R | None,
    orders: R | None,
    new_returns: R | None,
) -> LineChange[R]:
    """Returns the change that `new_lines` make.

    Args:
        config: The loaded config.
        plan: The batch's files, and the metadata of the stored lines.
        new_lines: The result of `staging.read_lines`.
        stored_lines: The rows of `transactions` and `rejected`, or None for the first batch.
        orders: The latest header of each order, new or stored, or None without `[orders]`.
        new_returns: The rows of the new files of `[returns]`, or None if there is no such file.

    Raises:
        BasketryError: If a correction cannot be told from an addition.
    """
    known_aliases = plan.metadata.product_aliases
    aliases = _find_aliases(config, new_lines, stored_lines, known_aliases)
    new_lines = apply_aliases(new_lines, aliases)
    is_full_rewrite = plan.needs_full_rewrite or aliases != known_aliases
    if stored_lines is not None:
        new_lines = restore_superseded_reasons(new_lines, stored_lines, plan.lines)
    if stored_lines is not None and aliases != known_aliases:
        stored_lines = apply_aliases(stored_lines, aliases)
    returns = None
    if config.returns:
        new_returns = new_returns and apply_aliases(new_returns, aliases)
        returns = listed_returns.merge_returns(
            new_returns, stored_lines, plan.returns, config.returns
        )
    batch = _Batch(config, plan, new_lines, orders, returns)

    before = stored_lines
    if stored_lines is not None and not is_full_rewrite:
        before = batch.select_affected_lines(stored_lines, None)
    lines = batch.combine_lines(before)
    basket_summary = line_validation.summarize_baskets(lines, config).materialize_rows()
    if corrections := batch.find_corrections(lines, basket_summary, stored_lines):
        if stored_lines is not None and not is_full_rewrite:
            before = batch.select_affected_lines(stored_lines, corrections)
            lines = batch.combine_lines(before)
        lines = corrections.apply_to_lines(lines).materialize_rows()
        basket_summary = line_validation.summarize_baskets(lines, config).materialize_rows()

    truncated_ids = plan.lines.truncated_source_ids
    lines = line_validation.reconcile_baskets(lines, basket_summary, truncated_ids)
    excluded_ids = [aliases.get(text, text) for text in config.transactions.exclude_products]
    lines = line_validation.mark_invalid_lines(lines, config, pa.array(excluded_ids, pa.string()))
    if returns:
        return_rows = returns.rows
        if before is not None and not is_full_rewrite:
            return_rows = batch.select_affected_returns(returns, before)
        lines = listed_returns.add_returns(lines, return_rows)
    if stored_lines is None or before is None or is_full_rewrite:
        return LineChange(None, refunds.apply_refunds(lines), basket_summary, aliases)
    before, after = _apply_refunds_across_baskets(before, lines.materialize_rows(), stored_lines)
    return LineChange(before, after, basket_summary, aliases)


@dataclass(frozen=True)
class _Batch[R: Relation]:
    config: Config
    plan: BatchPlan
    new_lines: R
    orders: R | None
    returns: ReturnRows[R] | None

    def select_affected_lines(self, stored_lines: R, corrections: Corrections[R] | None) -> R:
        """Returns the stored lines of every basket that the batch can change."""
        is_deleted = build_in_condition("source_id", self.plan.lines.withdrawn_source_ids)
        basket_ids = self.new_lines.select("basket_id")
        if self.orders is not None:
            is_new = build_in_condition("source_id", self.plan.orders.pending_source_ids)
            basket_ids = basket_ids.union(self.orders.where(is_new))
        if self.returns and self.returns.changed_baskets:
            basket_ids = basket_ids.union(self.returns.changed_baskets)
        if corrections:
            is_deleted = f"({is_deleted} or {corrections.is_obsolete})"
            if corrections.superseded_keys:
                basket_ids = basket_ids.union(corrections.superseded_keys)
        # A stray date becomes an ordinary one when later sales surround it.
        is_stray = f"reason = '{RejectionReason.STRAY_DATE}'"
        basket_ids = basket_ids.union(stored_lines.where(f"{is_deleted} or {is_stray}"))
        affected_lines = stored_lines.where(f"basket_id is null and {is_deleted}")
        if keys := basket_ids.materialize_keys():
            affected_lines = affected_lines.union(stored_lines.keep_matches(keys, "basket_id"))
        return affected_lines.materialize_rows()

    def select_affected_returns(self, returns: ReturnRows[R], affected_lines: R) -> R:
        """Returns the rows of `[returns]` that replace those among `affected_lines`."""
        basket_ids = affected_lines.select("basket_id")
        if returns.changed_baskets:
            basket_ids = basket_ids.union(returns.changed_baskets)
        return returns.rows.keep_matches(basket_ids, "basket_id")

    def combine_lines(self, stored_lines: R | None) -> R:
        """Returns the new lines and the remaining `stored_lines`, with their order headers."""
        lines = self.new_lines
        if stored_lines is not None:
            lines = lines.union(self._select_remaining_lines(stored_lines))
        return lines if self.orders is None else self._join_headers(lines).materialize_rows()

    def find_corrections(
        self, lines: R, basket_summary: R, stored_lines: R | None
    ) -> Corrections[R] | None:
        """`lines` is the result of `combine_lines`, and `stored_lines` are the whole tables."""
        settings, plan = self.config.transactions, self.plan.lines
        if settings.database or not settings.basket_key_columns or not plan.pending_files:
            return None
        shared_ids = basket_summary.where("is_shared").select("basket_id").materialize_keys()
        shared_lines = shared_ids and lines.keep_matches(shared_ids, "basket_id")
        is_new = build_in_condition("source_id", plan.pending_source_ids)
        all_lines = clear_provisional_reasons(lines.where(is_new))
        if stored_lines is not None:
            is_withdrawn = build_in_condition("source_id", plan.withdrawn_source_ids)
            remaining_lines = stored_lines.where(f"not {is_withdrawn} and not {IS_RETURNS_ROW}")
            all_lines = all_lines.union(clear_provisional_reasons(remaining_lines))
        return find_corrections(all_lines, shared_lines, plan, settings)

    def _select_remaining_lines(self, stored_lines: R) -> R:
        if database := self.config.transactions.database:
            return select_remaining_lines(stored_lines, self.new_lines, self.plan, database)
        plan = self.plan.lines
        is_withdrawn = build_in_condition("source_id", plan.withdrawn_source_ids)
        lines = clear_provisional_reasons(
            stored_lines.where(f"not {is_withdrawn} and not {IS_RETURNS_ROW}")
        )
        if not any(file.is_overwritten for file in plan.pending_files):
            return lines
        # A superseded line that its own file lists again is a purchase once more. Of a file that
        # each version replaces whole, only the last version's superseded lines are kept.
        key = (
            ["source_file"] if plan.replaced_source_ids else ["source_file", *refunds.PURCHASE_KEY]
        )
        listed_lines = self.new_lines.where("reason is null").select(*key)
        superseded_lines = lines.where(IS_SUPERSEDED).drop_matches(listed_lines, *key)
        is_replaced = build_in_condition("source_id", plan.replaced_source_ids)
        return (
            lines.where(f"not {IS_SUPERSEDED} and (reason is null or not {is_replaced})")
            .with_columns(reason=f"if({is_replaced}, '{RejectionReason.SUPERSEDED}', reason)")
            .union(superseded_lines)
        )

    def _join_headers(self, lines: R) -> R:
        assert self.orders is not None
        assert self.config.orders is not None
        return order_headers.join_headers(
            lines, self.orders, self.config.transactions, self.config.orders
        )


def _find_aliases[R: Relation](
    config: Config, new_lines: R, stored_lines: R | None, known_aliases: dict[str, str]
) -> dict[str, str]:
    products = new_lines.select("product_id", "name")
    if config.products and config.products.name:
        try:
            catalogue = read_catalogue(
                find_section_exports(config, config.products), config.products
            )
        except BasketryError:  # The stage reports it, after the sales are stored.
            return known_aliases
        products = products.union(products.create_relation(catalogue))
    elif not config.transactions.name:
        return known_aliases
    if stored_lines is not None and config.transactions.name:
        products = products.union(stored_lines)
    return find_aliases(products, known_aliases)


def _apply_refunds_across_baskets[R: Relation](before: R, lines: R, stored_lines: R) -> tuple[R, R]:
    """Returns `before` and the refunded `lines`, each with the other baskets' lines that change."""
    # The earlier lines count too: a return that is gone no longer cancels its sale.
    changed_lines = lines.union(before)
    other_lines = stored_lines.drop_matches(before, "basket_id")
    if (context := refunds.find_refund_context(changed_lines, other_lines)) is None:
        return before, refunds.apply_refunds(lines)
    after = refunds.apply_refunds(lines.union(refunds.undo_refunds(context))).materialize_rows()

    # Each rewritten line rewrites a whole data file, so unchanged ones are left out.
    outcome = "basket_id, product_id, source_id, source_line, quantity, reason"
    changed_keys = context.query(
        f"select {outcome} from $this except select {outcome} from $after", after=after
    ).select(*refunds.PURCHASE_KEY)
    unchanged_keys = context.drop_matches(changed_keys, *refunds.PURCHASE_KEY)
    if keys := unchanged_keys.select(*refunds.PURCHASE_KEY).materialize_keys():
        context = context.drop_matches(keys, *refunds.PURCHASE_KEY)
        after = after.drop_matches(keys, *refunds.PURCHASE_KEY)
    return before.union(context), after
