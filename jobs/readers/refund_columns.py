"""Reads refunds that an export does not write as a negative quantity."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from basketry.jobs.readers.status_vocabulary import REFUND_VALUES, normalize_words
from basketry.jobs.readers.values import ParseCandidates
from basketry.ml.models.ids import map_distinct_values, parse_text


def subtract_refunded_units(
    quantities: ParseCandidates, refunded: ParseCandidates
) -> ParseCandidates:
    """Returns each sale's quantity less its `refunded` one, which may have either sign."""

    def subtract_units(sold: pa.Array, returned: pa.Array) -> pa.Array:
        remaining = pc.max_element_wise(pc.subtract(sold, pc.abs(returned).fill_null(0)), 0)
        return pc.if_else(pc.greater(sold, 0), remaining, sold)

    return ParseCandidates(
        subtract_units(quantities.primary, refunded.primary),
        subtract_units(quantities.alternate, refunded.alternate),
    )


def scale_amounts(
    amounts: ParseCandidates, sold: ParseCandidates, kept: ParseCandidates
) -> ParseCandidates:
    """Returns the part of each line's amount that its `kept` units have, of those `sold`."""

    def scale_amount(amount: pa.Array, sold_units: pa.Array, kept_units: pa.Array) -> pa.Array:
        is_lower = pc.less(kept_units, sold_units).fill_null(False)
        return pc.if_else(is_lower, pc.multiply(amount, pc.divide(kept_units, sold_units)), amount)

    return ParseCandidates(
        scale_amount(amounts.primary, sold.primary, kept.primary),
        scale_amount(amounts.alternate, sold.alternate, kept.alternate),
    )


def negate_refund_rows(
    quantities: ParseCandidates, prices: ParseCandidates, status_cells: Sequence[pa.Array]
) -> ParseCandidates:
    """Makes a return of each row that a status calls a refund, if only its price is negative."""
    is_credit = pc.less(pc.coalesce(prices.primary, prices.alternate), 0).fill_null(False)
    if not status_cells or not pc.any(is_credit).as_py():
        return quantities
    is_refund = pa.repeat(False, len(is_credit))
    for cells in status_cells:
        is_refund = pc.or_(is_refund, map_distinct_values(_flag_refunds, cells).fill_null(False))

    def negate_units(units: pa.Array) -> pa.Array:
        return pc.if_else(pc.and_(is_refund, is_credit), pc.negate(pc.abs(units)), units)

    return ParseCandidates(negate_units(quantities.primary), negate_units(quantities.alternate))


def _flag_refunds(statuses: pa.Array) -> pa.Array:
    texts = parse_text(statuses).to_pylist()
    return pa.array(
        [REFUND_VALUES.occurs_in(normalize_words(text or "")) for text in texts], pa.bool_()
    )
