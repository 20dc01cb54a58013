"""Prints the preview of `basketry init`."""

from collections import Counter

from basketry.console import print_line
from basketry.jobs.ingestion.preview import Preview
from basketry.text import sanitize_text

EXAMPLE_PRODUCT_COUNT = 5


def print_preview(preview: Preview) -> None:
    """Prints the counts, the rejected lines by reason and the first baskets."""
    if not preview.reason_counts:
        return
    line_count = preview.reason_counts.total()
    scope = f"Read {line_count:,} lines"
    if not preview.is_complete:
        scope = f"In a sample of the first {line_count:,} lines"
    print_line(
        f"{scope}: {preview.reason_counts[None]:,} purchases, {preview.basket_count:,} baskets, "
        f"{len(preview.products):,} products, {preview.customer_count:,} customers."
    )
    if preview.first_timestamp and preview.last_timestamp:
        print_line(f"Dates: {preview.first_timestamp.date()} to {preview.last_timestamp.date()}.")
    for reason, count in preview.reason_counts.most_common():
        if reason:
            print_line(f"  {count:,} lines will be rejected: {reason}")
    for (column, value), count in preview.dropped_values.most_common():
        print_line(sanitize_text(f'  {count:,} rows are dropped because "{column}" is "{value}"'))
    _print_example_baskets(preview)
    spelling_counts = Counter(product.product_id.casefold() for product in preview.products)
    if variant_count := spelling_counts.total() - len(spelling_counts):
        print_line(
            f"{variant_count:,} product ids differ from another only in letter case, "
            "and stay separate."
        )


def _print_example_baskets(preview: Preview) -> None:
    names_by_id = {product.product_id: product.name for product in preview.products}
    if preview.example_baskets:
        print_line("The first baskets:")
    for lines in preview.example_baskets:
        names = list(dict.fromkeys(names_by_id[line["product_id"]] for line in lines))
        prefix = f"{lines[0]['timestamp']}  " if lines[0]["timestamp"] else ""
        omitted_count = len(names) - EXAMPLE_PRODUCT_COUNT
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        print_line(sanitize_text(f"  {prefix}{'; '.join(names[:EXAMPLE_PRODUCT_COUNT])}{suffix}"))
