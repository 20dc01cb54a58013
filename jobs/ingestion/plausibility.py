"""The checks that the column mapping fits the data. Each message has the line that settles it."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from basketry.config.schema import Config
from basketry.config.sources import TransactionSettings, TripSettings
from basketry.expectations.batch_suite import TOLERATED_LINE_COUNT
from basketry.expectations.runner import Check
from basketry.jobs.ingestion.column_profile import ColumnProfile
from basketry.jobs.ingestion.file_manifest import IngestionPlan
from basketry.jobs.ingestion.relation import Relation, build_in_condition
from basketry.jobs.ingestion.suppression_list import CUSTOMER_IDENTITY
from basketry.jobs.readers.lines import flag_listed_values, get_section_name
from basketry.jobs.readers.product_lists import find_list_separator
from basketry.jobs.readers.statuses import classify_status_column, classify_status_values
from basketry.workspace.metadata import BasketSizeCounts, FileManifest, FilterHistory

logger = logging.getLogger(__name__)

MIN_BASKET_COUNT = 100
"""Fewer baskets may all have one product by chance."""
MIN_EXPECTED_LARGER_BASKETS = 20
"""A batch is judged alone if earlier ones predict this many baskets of several products."""
MIN_TOLERATED_LINE_COUNT, TOLERATED_SHARE = 3, 0.05
"""Lines that an unknown status may drop: this share of the batch, up to `TOLERATED_LINE_COUNT`."""


def build_column_checks(
    profile: ColumnProfile, settings: TripSettings, manifest: FileManifest
) -> list[Check]:
    """Returns the checks on one section's new files, and updates `manifest.filter_history`."""
    checks = [_check_new_statuses(profile, settings, manifest)]
    if get_section_name(settings) != "returns":
        checks.append(_check_unfiltered_statuses(profile, settings))
    if isinstance(settings, TransactionSettings) and settings.product_separator is None:
        checks.append(_check_product_lists(profile))
    return checks


def check_mixed_customers(
    lines: Relation, candidate_count: int, basket_count: int, config: Config
) -> Check:
    """Returns the check that a basket has one customer.

    `candidate_count` baskets had several before duplicates were removed, as has one whose customer
    a re-export corrects. They are counted again in the final `lines` only if they are too many.
    """
    limit, mixed_count = config.gates.max_mixed_customer_share, candidate_count
    if candidate_count > limit * basket_count:
        mixed_count = lines.query(f"""
            select count(*) as mixed_count from (
                select basket_id from $this where reason is null group by basket_id
                having min({CUSTOMER_IDENTITY}) != max({CUSTOMER_IDENTITY})
            ) mixed_baskets
        """).collect_rows()[0]["mixed_count"]
    settings = config.transactions
    key = _format_list([*settings.basket, settings.customer or ""])
    return Check(
        "mixed_customer_share",
        mixed_count / max(1, basket_count),
        f"{mixed_count:,} of {basket_count:,} basket ids belong to several customers, as when two "
        "shops use the same order numbers. Under [transactions], add the column that tells the "
        f"orders apart: basket = {key}, or a shop or till column. If customers do share baskets, "
        "set max_mixed_customer_share = 1 under [gates].",
        max_value=limit,
    )


def check_header_customers[R: Relation](
    new_orders: R, stored_orders: R | None, plan: IngestionPlan, config: Config
) -> Check:
    """Returns the check that an order id has one customer in the files of `[orders]`.

    A later file's header with another customer but the same time is a correction.
    """
    assert config.orders is not None
    headers = new_orders.where("basket_id is not null")
    if stored_orders is not None:
        is_withdrawn = build_in_condition("source_id", plan.withdrawn_source_ids)
        earlier = stored_orders.where(f"not {is_withdrawn}").keep_matches(headers, "basket_id")
        headers = headers.union(earlier)
    order_count, mixed_count = (
        headers.query(f"""
        select count(*) as order_count, count(if(is_mixed, 1, null)) as mixed_count from (
            select min({CUSTOMER_IDENTITY}) != max({CUSTOMER_IDENTITY}) and
                (min(source_id) = max(source_id) or min(timestamp) != max(timestamp)) as is_mixed
            from $this group by basket_id
        ) order_ids
    """)
        .collect_rows()[0]
        .values()
    )
    return Check(
        "mixed_customer_share_in_orders",
        mixed_count / max(1, order_count),
        f"{mixed_count:,} of {order_count:,} order ids have headers of several customers, as when "
        f"two shops use the same order numbers. Add the shop's column to basket = "
        f"{_format_list(config.orders.basket)} under [orders], and to basket under [transactions]. "
        "If the last header is the right one, set max_mixed_customer_share = 1 under [gates].",
        max_value=config.gates.max_mixed_customer_share,
    )


def check_single_product_baskets(
    batch: BasketSizeCounts, earlier: BasketSizeCounts, config: Config
) -> Check:
    """Returns the check that some baskets have several products.

    A batch that is too small to tell is judged together with the `earlier` ones.
    """
    expected_count = batch.total * earlier.multi_product / max(1, earlier.total)
    is_conclusive = (
        batch.total >= MIN_BASKET_COUNT and expected_count >= MIN_EXPECTED_LARGER_BASKETS
    )
    counts = batch if is_conclusive else batch + earlier
    single_count = counts.total - counts.multi_product
    settings = config.transactions
    advice = "set basket to the column that identifies the receipt or order"
    if settings.basket and settings.customer and settings.timestamp:
        advice += ", or to [] for one basket per customer and timestamp"
    return Check(
        "single_product_share",
        single_count / counts.total if batch.total and counts.total >= MIN_BASKET_COUNT else 0,
        f"{single_count:,} of {counts.total:,} baskets have only one product, so "
        f"basket = {_format_list(settings.basket)} may identify a line. Under [transactions], "
        f'{advice}. If a cell lists several products, set product_separator = "," or its other '
        "separator. If customers do buy one product at a time, set max_single_product_share = 1 "
        "under [gates].",
        max_value=config.gates.max_single_product_share,
    )


def describe_value_counts(counts: Mapping[str, int]) -> str:
    """Returns text such as `12 "failed", 3 "void"`, with the most frequent value first."""
    return ", ".join(f"{count:,} {_quote(value)}" for value, count in Counter(counts).most_common())


def _check_product_lists(profile: ColumnProfile) -> Check:
    separator = find_list_separator(profile.product_ids)
    return Check(
        "has_product_lists",
        int(separator is not None),
        "The products look like lists of products. Under [transactions], set product_separator = "
        f'{_quote(separator or "")} to split them, or product_separator = "" if each is one '
        "product.",
        max_value=0,
    )


def _check_unfiltered_statuses(profile: ColumnProfile, settings: TripSettings) -> Check:
    line_count, messages, section = 0, [], get_section_name(settings)
    filters, ignored_names = dict(settings.keep_lines_if), list(settings.ignore_columns)
    for name, counts in profile.unfiltered_values.items():
        if not (column := classify_status_column(name, counts)) or not column.dropped_values:
            continue
        dropped_counts = {value: counts[value] for value in column.dropped_values}
        line_count += sum(dropped_counts.values())
        messages.append(
            f"Nothing filters the column {_quote(name)}, which marks lines that are not purchases: "
            f"{describe_value_counts(dropped_counts)}."
        )
        filters[name] = [*column.kept_values, *column.unknown_values] or [""]
        ignored_names.append(name)
    return Check(
        f"unfiltered_status_lines_in_{section}",
        line_count,
        f"{' '.join(messages)} Under [{section}], set keep_lines_if = {_format_table(filters)} to "
        f"reject them, or ignore_columns = {_format_list(ignored_names)} if they are purchases.",
        max_value=0,
    )


def _check_new_statuses(
    profile: ColumnProfile, settings: TripSettings, manifest: FileManifest
) -> Check:
    """The values that a filter drops when it is first applied are taken to be intended."""
    section = get_section_name(settings)
    void_key = "void_lines_if" if isinstance(settings, TransactionSettings) else "void_baskets_if"
    void_values: dict[str, list[str]] = getattr(settings, void_key)
    new_counts: dict[str, Counter[str]] = {}
    dropped_statuses, histories = profile.get_dropped_statuses(), {}
    for name, kept_values in settings.keep_lines_if.items():
        counts = dropped_statuses.get(name, Counter())
        history = manifest.filter_history.get(name)
        if history is None or history.kept_values != kept_values:
            dropped_values = {*counts, *(history.dropped_values if history else ())}
            history = FilterHistory(kept_values=kept_values, dropped_values=sorted(dropped_values))
        histories[name] = history
        values = list(counts)
        known_values = [*history.dropped_values, *void_values.get(name, ())]
        is_known = flag_listed_values(pa.array(values, pa.string()), known_values)
        verdicts = classify_status_values(name, [*values, *kept_values])
        for value, is_listed in zip(values, is_known, strict=True):
            if not is_listed and (verdicts[value] is not False or section == "returns"):
                new_counts.setdefault(name, Counter())[value] = counts[value]
    if profile.line_count:
        manifest.filter_history = histories

    line_count = sum(counts.total() for counts in new_counts.values())
    limit = max(MIN_TOLERATED_LINE_COUNT, int(TOLERATED_SHARE * profile.line_count))
    limit = min(limit, TOLERATED_LINE_COUNT)
    descriptions = "; ".join(
        f"{describe_value_counts(counts)} in {_quote(name)}" for name, counts in new_counts.items()
    )
    message = (
        f"keep_lines_if rejects lines with a new value: {descriptions}. Under [{section}], set "
        f"keep_lines_if = {_format_table(_add_values(settings.keep_lines_if, new_counts))} to keep "
        f"them, or {void_key} = {_format_table(_add_values(void_values, new_counts))} to confirm "
        "that they are rejected."
    )
    if 0 < line_count <= limit:
        logger.warning(message)
    return Check(f"new_status_lines_in_{section}", line_count, message, max_value=limit)


def _add_values(
    conditions: Mapping[str, Sequence[str]], additions: Mapping[str, Iterable[str]]
) -> dict[str, list[str]]:
    names = dict.fromkeys([*conditions, *additions])
    return {name: [*conditions.get(name, ()), *additions.get(name, ())] for name in names}


def _format_table(conditions: Mapping[str, Sequence[str]]) -> str:
    entries = (f"{_quote(name)} = {_format_list(values)}" for name, values in conditions.items())
    return "{ " + ", ".join(entries) + " }"


def _format_list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(_quote, values))}]"


def _quote(text: str) -> str:
    """Returns a TOML string, in which control characters are escaped."""
    return json.dumps(text, ensure_ascii=not text.isprintable())
