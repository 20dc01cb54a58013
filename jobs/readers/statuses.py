"""Recognizes status, event, line type and void columns, and which of their values are purchases."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from basketry.jobs.readers import status_vocabulary as vocabulary
from basketry.jobs.readers.status_vocabulary import normalize_words

MAX_STATUS_VALUES = 50
"""A column with more distinct values is not a status."""
MAX_STATUS_WORDS = 8
MIN_RECOGNIZED_SHARE = 0.8
"""Without "status" in a column's name, this share of its non-blank cells must be recognized."""

type _Verdicts = dict[str, bool | None]
"""Maps each value to whether it is a purchase, or to None if that is unknown."""


@dataclass(frozen=True)
class StatusColumn:
    """The values of a status column as they were given, most frequent first. "" is blank."""

    kept_values: list[str]
    dropped_values: list[str]
    unknown_values: list[str]


def is_status_name(name: str) -> bool:
    """Returns whether a column's name suggests a status, an event, a line type or a void flag."""
    words = normalize_words(name)
    if _get_flag_meaning(words) is not None:
        return True
    is_named = vocabulary.STATUS_NAMES.occurs_in(words) or vocabulary.TYPE_NAMES.occurs_in(words)
    return is_named and not _has_other_subject(words)


def classify_status_column(name: str, value_counts: Mapping[str, int]) -> StatusColumn | None:
    """Sorts the values of a column into purchases, non-purchases and unknown ones.

    `value_counts` maps each value to its number of lines, with "" for blank. Returns None if the
    column is not the status of a sale. A status whose values are all purchases has no
    `dropped_values`.
    """
    words = normalize_words(name)
    if len(value_counts) > MAX_STATUS_VALUES:
        return None
    verdicts = classify_status_values(name, value_counts)
    counts = {value: count for value, count in value_counts.items() if value.strip()}
    known_values = [value for value in counts if verdicts[value] is not None]
    if _get_flag_meaning(words) is not None and len(known_values) == len(counts):
        is_status = bool(counts)
    elif _has_other_subject(words) or any(
        vocabulary.OTHER_VALUES.matches_all(normalize_words(value)) for value in counts
    ):
        is_status = False
    elif vocabulary.STATUS_NAMES.occurs_in(words):
        is_status = bool(known_values)
    else:
        known_count = sum(counts[value] for value in known_values)
        is_status = {verdicts[value] for value in known_values} == {True, False} and (
            known_count >= MIN_RECOGNIZED_SHARE * sum(counts.values())
        )
    if not is_status:
        return None
    values = sorted(value_counts, key=lambda value: (-value_counts[value], value))
    return StatusColumn(
        *([value for value in values if verdicts[value] is kind] for kind in (True, False, None))
    )


def classify_status_values(name: str, values: Collection[str]) -> _Verdicts:
    """Maps each value of the status column `name` to whether it is a purchase, or to None.

    A blank is a purchase. The values are each other's context: `Payment` is a purchase beside
    `Refund`, but not beside `Item`.
    """
    name_words = normalize_words(name)
    value_words = {value: normalize_words(value) for value in values}
    flag_meaning = _get_flag_meaning(name_words)
    is_reversal_column = vocabulary.REVERSAL_NAMES.occurs_in(name_words)
    classify_line_type = _build_line_type_classifier(name_words, value_words.values())

    def classify_value(words: str) -> bool | None:
        if not words:
            return True
        if flag_meaning is not None and vocabulary.TRUE_VALUES.matches_all(words):
            return flag_meaning
        if flag_meaning is not None and vocabulary.FALSE_VALUES.matches_all(words):
            return not flag_meaning
        if len(words.split()) > MAX_STATUS_WORDS or vocabulary.AMBIGUOUS_VALUES.occurs_in(words):
            return None
        if vocabulary.UNCONDITIONAL_NON_PURCHASES.occurs_in(words):
            return False
        if vocabulary.NON_PURCHASES.occurs_in(words):
            if is_reversal_column and not vocabulary.REVERSAL_NAMES.occurs_in(words):
                return None  # A failed refund leaves the purchase.
            return vocabulary.QUALIFIERS.occurs_in(words)
        if vocabulary.QUALIFIERS.matches_all(words) and words not in ("no", "non", "nao"):
            return True
        if is_reversal_column:
            return None  # A completed refund is not a completed purchase.
        if (verdict := classify_line_type(words)) is not None:
            return verdict
        return vocabulary.PURCHASES.occurs_in(words) or None

    return {value: classify_value(words) for value, words in value_words.items()}


def _build_line_type_classifier(
    name_words: str, value_words: Collection[str]
) -> Callable[[str], bool | None]:
    """Returns a function that tells product rows from a receipt's payment, tax and total rows."""
    product_values = list(filter(vocabulary.PRODUCT_LINES.matches_all, value_words))
    has_child_lines = any(map(vocabulary.CHILD_LINES.occurs_in, product_values))
    has_sales = bool(product_values) or any(map(vocabulary.PARENT_LINES.occurs_in, value_words))
    is_line_type = has_sales and not vocabulary.STATUS_NAMES.occurs_in(name_words)

    def classify_line_type(words: str) -> bool | None:
        if vocabulary.PRODUCT_LINES.matches_all(words):
            return True
        if vocabulary.PAYMENT_LINES.matches_all(words):
            return not is_line_type
        if has_child_lines and vocabulary.PARENT_LINES.matches_all(words):
            return False
        return False if is_line_type and vocabulary.CHARGE_LINES.occurs_in(words) else None

    return classify_line_type


def _get_flag_meaning(name_words: str) -> bool | None:
    """Returns whether true marks a purchase in a Boolean column, or None if it is not a flag."""
    subject = vocabulary.FLAG_NAME_FILLERS.remove_from(name_words.removeprefix("is"))
    if vocabulary.SALE_FLAG_NAMES.matches_all(subject):
        return True
    names = vocabulary.REVERSAL_NAMES, vocabulary.NON_SALE_FLAG_NAMES
    return False if any(terms.matches_all(subject) for terms in names) else None


def _has_other_subject(name_words: str) -> bool:
    """Returns whether a column describes a product, a customer or a payment method."""
    is_payment_method = vocabulary.PAYMENT_NAMES.occurs_in(name_words) and not (
        vocabulary.STATUS_NAMES.occurs_in(name_words) or name_words.endswith("state")
    )
    return is_payment_method or vocabulary.OTHER_SUBJECTS.occurs_in(name_words)
