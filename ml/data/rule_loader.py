"""Builds the business rules from the config and from the tables that show what is on sale."""

import hashlib
from datetime import date

import pyarrow as pa

from basketry.config.schema import Config
from basketry.errors import BasketryError, suggest_closest_match
from basketry.ml.data import product_categories, stored_products
from basketry.ml.models.ids import ProductIdResolver, parse_id, parse_id_values
from basketry.ml.models.rules import Rules
from basketry.text import sanitize_text
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import AvailabilityMetadata


def load_rules(config: Config, as_of_date: date | None = None) -> Rules:
    """Returns the rules at the end of `as_of_date`, by default the last day of the data."""
    workspace, settings = Workspace(config), config.rules
    resolver = stored_products.load_product_resolver(
        workspace, with_catalogue=bool(config.products)
    )
    blocked_products = settings.blocked_products + _find_products_in_categories(
        workspace, settings.blocked_categories
    )
    availability = recently_sold = None
    if config.availability:
        availability = _load_availability(workspace, resolver)
    elif settings.sold_within_days and (trading_days := workspace.list_trading_days()):
        recently_sold = stored_products.list_sold_products(
            workspace, as_of_date or trading_days[-1], settings.sold_within_days
        )
    return Rules(
        _list_spellings(blocked_products, resolver),
        settings.max_per_category,
        recently_sold,
        availability,
        resolver.list_case_variants(),
    )


def compute_rules_fingerprint(rules: Rules) -> str:
    """Returns two digests, separated by a space.

    The first covers the blocked products and the category cap. The second also covers product
    availability. Version tags and the scoring record store the result, so it must not change.
    """
    configured_rules = repr((rules.blocked_products, rules.max_per_category)).encode()
    all_rules = b"".join(rules.to_files().values())
    return " ".join(hashlib.sha256(part).hexdigest()[:16] for part in (configured_rules, all_rules))


def _list_spellings(product_ids: list[str], resolver: ProductIdResolver) -> list[str]:
    """Returns the stored ids that `product_ids` may refer to, followed by their aliases.

    A model that was trained before two spellings were merged has both in its vocabulary.
    """
    stored_ids = [
        match
        for product_id in filter(None, parse_id_values(product_ids))
        for match in resolver.find_matches(product_id) or [resolver.resolve_id(product_id)]
    ]
    id_set = set(stored_ids)
    return stored_ids + sorted(
        alias for alias, stored_id in resolver.aliases.items() if stored_id in id_set
    )


def _load_availability(workspace: Workspace, resolver: ProductIdResolver) -> pa.Table:
    """Resolves the ids again, since the stored spellings may be newer than the table."""
    if not (record := workspace.get_record(AvailabilityMetadata)):
        raise BasketryError(
            "The files of availability.path have not been read yet, so it is unknown which "
            "products may be recommended. Run `basketry ingest`, or remove [availability]."
        )
    rows = delta_tables.read_table(workspace, "availability", record.table_versions["availability"])
    return stored_products.resolve_availability_ids(rows, resolver)


def _find_products_in_categories(workspace: Workspace, categories: list[str]) -> list[str]:
    """Uses the current catalogue, since a model's categories may be outdated. Ignores case."""
    if not categories:
        return []
    categories = [parse_id(category) or category for category in categories]
    curated = product_categories.read_curated_categories(workspace)
    current = curated | product_categories.read_category_updates(workspace)
    known_categories = sorted({*curated.values(), *current.values()})
    for category in categories:
        # A misspelt category would silently block nothing.
        if category.lower() not in map(str.lower, known_categories):
            raise BasketryError(
                sanitize_text(
                    f'No product has the category "{category}" (rules.blocked_categories).'
                    + suggest_closest_match(category, known_categories)
                )
            )
    blocked_names = {category.lower() for category in categories}
    return sorted(
        product_id for product_id, name in current.items() if name.lower() in blocked_names
    )
