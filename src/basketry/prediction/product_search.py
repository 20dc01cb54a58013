"""Finds the products of a model's vocabulary by id or by name."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from basketry.ml.models.ids import parse_id
from basketry.ml.models.vocabulary import Vocabulary
from basketry.text import sanitize_text

MAX_LISTED_MATCHES = 5


class ResolvedProducts(NamedTuple):
    """The result of resolving a list of queries."""

    product_ids: list[str]
    """The distinct ids of the queries that match exactly one product, in query order."""
    errors: dict[str, str]
    """An error message for each query that matches no product or several."""


class ProductSearch:
    """Converts between the ids and the names of the products in `vocabulary`."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def get_name(self, product_id: str) -> str | None:
        """Returns the name of a product of the vocabulary, or None if it has no name."""
        index = int(self._vocabulary.encode_product_ids(pa.array([product_id])))
        name: str | None = self._vocabulary.products["name"][index - 1].as_py()
        return name

    def format_label(self, product_id: str) -> str:
        """Returns "name (id)", or the id of a product without a name, safe for a terminal."""
        name = self.get_name(product_id)
        return sanitize_text(f"{name} ({product_id})" if name else product_id)

    def resolve_products(self, queries: Sequence[str]) -> ResolvedProducts:
        """Resolves each of `queries`, which is an id, a name or a substring of a name."""
        product_ids, errors = [], {}
        for query in queries:
            printable_query = sanitize_text(query)
            matches = self._find_matches(parse_id(printable_query) or "")
            if len(matches) == 1:
                product_ids.append(matches[0])
            elif matches:
                examples = ", ".join(map(self.format_label, matches[:MAX_LISTED_MATCHES]))
                errors[query] = (
                    f'"{printable_query}" matches {len(matches):,} products, such as {examples}. '
                    "Give the id of one."
                )
            else:
                errors[query] = f'The model\'s vocabulary has no product "{printable_query}".'
        return ResolvedProducts(list(dict.fromkeys(product_ids)), errors)

    def _find_matches(self, query: str) -> list[str]:
        """Returns the ids that match by id, or else by name, or else by substring of the name."""
        vocabulary = self._vocabulary
        matching_ids = pa.array(vocabulary.resolver.find_matches(query), pa.string())
        is_known = vocabulary.encode_product_ids(matching_ids) > 0
        if is_known.any():
            return list(matching_ids.filter(is_known.numpy()).to_pylist())
        known_products = vocabulary.products.filter(vocabulary.known_mask[1:].numpy())
        lowercase_names = pc.utf8_lower(known_products["name"])
        lowercase_query = pc.utf8_lower(pa.scalar(query)).as_py()
        matches = known_products.filter(pc.equal(lowercase_names, lowercase_query))
        # A numeric query is an id, even if it is a substring of some name.
        if not len(matches) and query and not query.isdigit():
            matches = known_products.filter(pc.match_substring(lowercase_names, lowercase_query))
        return list(matches["product_id"].to_pylist())
