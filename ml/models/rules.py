"""Business rules. They apply before top-k selection, so that lists keep their full length.

Shapes: B rows, V products plus one.
"""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from .interfaces import Files
from .ranking import select_top_k
from .serialization import deserialize_table, serialize_table
from .vocabulary import Vocabulary, to_long_tensor

ProductIds = list[str]

RULES_FILE = "rules.json"
AVAILABILITY_FILE = "availability.parquet"


@dataclass(frozen=True)
class Rules:
    """Business rules by product id. Field names, in this order, are the keys of `RULES_FILE`."""

    blocked_products: ProductIds = field(default_factory=list)
    max_per_category: int | None = None
    sold_lately: ProductIds | None = None
    """Recently sold products. Any other product with training sales counts as discontinued."""
    availability: pa.Table | None = None
    """Columns `store_id`, `product_id` and `available`. A null `store_id` applies to all stores."""
    distinct_products: ProductIds = field(default_factory=list)
    """Ids that differ only in letter case, but are different products."""

    def to_files(self) -> dict[str, bytes]:
        """Returns the serialized rules, by file name."""
        fields = {name: value for name, value in vars(self).items() if name != "availability"}
        if not self.distinct_products:  # The rules of format 1 keep their stored fingerprints.
            del fields["distinct_products"]
        availability = b"" if self.availability is None else serialize_table(self.availability)
        return {RULES_FILE: json.dumps(fields).encode(), AVAILABILITY_FILE: availability}

    @classmethod
    def from_files(cls, files: Files) -> "Rules":
        """Loads the rules in `files`. Missing files give the default rules."""
        content = files.get(AVAILABILITY_FILE)
        availability = deserialize_table(content) if content else None
        return cls(**json.loads(files.get(RULES_FILE, "{}")), availability=availability)

    def list_product_ids(self) -> ProductIds:
        """Returns the ids that the rules block or allow, with duplicates."""
        product_ids = [*self.blocked_products, *(self.sold_lately or ())]
        if self.availability is not None:
            product_ids += pc.unique(self.availability["product_id"]).to_pylist()
        return product_ids


class ProductFilter:
    """Applies `rules` to scores that are indexed by `vocabulary`."""

    def __init__(self, rules: Rules, vocabulary: Vocabulary) -> None:
        self._rules, self._vocabulary = rules, vocabulary
        self._get_store_mask = lru_cache(maxsize=256)(self._compute_store_mask)

    @cached_property
    def allowed_mask(self) -> Tensor:
        """(V,) true for the products that may be recommended in at least one store."""
        rules, vocabulary = self._rules, self._vocabulary
        # An ambiguous spelling blocks every product that it may refer to.
        matches = map(vocabulary.resolver.find_matches, rules.blocked_products)
        blocked_ids = [product_id for product_ids in matches for product_id in product_ids]
        allowed = vocabulary.known_mask & ~self._build_product_mask(blocked_ids)
        if rules.availability is not None:
            products, is_available = self._availability_rows
            return allowed & self._convert_to_mask(products[is_available])
        if rules.sold_lately is not None:
            is_unsold = vocabulary.counts == 0
            return allowed & (self._build_product_mask(rules.sold_lately) | is_unsold)
        return allowed

    @cached_property
    def min_allowed_count(self) -> int:
        """The minimum over stores of the number of products that may be recommended."""
        return min(
            int(self.compute_allowed_mask(store_id).sum()) for store_id in (None, *self.store_ids)
        )

    @property
    def store_ids(self) -> list[str]:
        """The stores that have availability rows of their own."""
        if self._rules.availability is None:
            return []
        return [store_id for store_id in self._availability_by_store if store_id is not None]

    def compute_allowed_mask(self, store_id: str | None) -> Tensor:
        """Returns (V,) true for the products that may be recommended in the store `store_id`."""
        if self._rules.availability is None:
            return self.allowed_mask
        return self.allowed_mask & self._get_store_mask(store_id)

    def select_top_k(self, logits: Tensor, k: int, store_ids: pa.Array | None = None) -> Tensor:
        """Returns (B, k) the highest-scoring allowed indices, padded with 0, on the CPU.

        Modifies `logits` (B, V). `store_ids` (B,) selects each row's availability.
        """
        logits.index_fill_(1, self._excluded_indices.to(logits.device), -torch.inf)
        if store_ids is not None and self._rules.availability is not None:
            is_available = torch.stack(list(map(self._get_store_mask, store_ids.to_pylist())))
            logits.masked_fill_(~is_available.to(logits.device), -torch.inf)
        if self._rules.max_per_category:
            return self._select_with_category_cap(logits.cpu(), k, min(4 * k, logits.shape[1]))
        values, top_indices = select_top_k(logits, k)
        return (top_indices * values.isfinite()).cpu()

    def _select_with_category_cap(self, logits: Tensor, k: int, depth: int) -> Tensor:
        """Selects among the top `depth` products, and retries deeper for rows with fewer than k."""
        values, indices = select_top_k(logits, depth)
        categories, order = self._vocabulary.categories[indices].sort(stable=True)
        ranks_in_category = torch.arange(depth) - torch.searchsorted(categories, categories)
        is_under_cap = (ranks_in_category < (self._rules.max_per_category or 0)) | (categories == 0)
        is_kept = torch.zeros_like(is_under_cap).scatter_(1, order, is_under_cap)
        is_kept &= values.isfinite()
        top_indices = (indices * is_kept).gather(1, (~is_kept).argsort(stable=True)[:, :k])
        is_incomplete = (top_indices[:, -1] == 0) & values[:, -1].isfinite()
        if depth < logits.shape[1] and is_incomplete.any():
            top_indices[is_incomplete] = self._select_with_category_cap(
                logits[is_incomplete], k, min(8 * depth, logits.shape[1])
            )
        return top_indices

    @cached_property
    def _excluded_indices(self) -> Tensor:
        return (~self.allowed_mask).nonzero().squeeze(1)

    @cached_property
    def _availability_rows(self) -> tuple[Tensor, Tensor]:
        """The product index and the `available` flag of each availability row."""
        table = self._rules.availability
        assert table is not None
        products = self._encode_listed_ids(table["product_id"].combine_chunks())
        return products, to_long_tensor(table["available"]) > 0

    @cached_property
    def _availability_by_store(self) -> dict[str | None, tuple[Tensor, Tensor]]:
        """The product indices and `available` flags of each store's rows."""
        table = self._rules.availability
        assert table is not None
        stores = table["store_id"].combine_chunks().dictionary_encode(null_encoding="encode")
        store_codes, order = to_long_tensor(stores.indices).sort()
        columns = (
            column[order].split(torch.bincount(store_codes).tolist())
            for column in self._availability_rows
        )
        return dict(zip(stores.dictionary.to_pylist(), zip(*columns, strict=True), strict=True))

    def _compute_store_mask(self, store_id: str | None) -> Tensor:
        """Returns (V,) availability in one store, whose rows override those for all stores.

        An unlisted store gets the rows for all stores or, without any, what any store has.
        """
        if store_id is None or not self._availability_by_store.keys() & {store_id, None}:
            return self.allowed_mask
        mask = torch.zeros_like(self.allowed_mask)
        for key in (None, store_id):
            if key in self._availability_by_store:
                products, is_available = self._availability_by_store[key]
                mask[products] = is_available
        return mask

    def _build_product_mask(self, ids: ProductIds) -> Tensor:
        return self._convert_to_mask(self._encode_listed_ids(pa.array(ids, pa.string())))

    def _convert_to_mask(self, products: Tensor) -> Tensor:
        return torch.zeros_like(self._vocabulary.known_mask).index_fill_(0, products, True)

    def _encode_listed_ids(self, ids: pa.Array) -> Tensor:
        """A spelling in another case gets index 0 if `ids` also has the vocabulary's spelling."""
        exact = self._vocabulary.encode_product_ids(ids)
        resolved = self._vocabulary.resolve_product_ids(ids)
        return exact.where(self._convert_to_mask(exact)[resolved], resolved)


class ProductFilterMixin:
    """Adds business rules to a model. The default rules allow every known product."""

    vocabulary: Vocabulary
    rules = Rules()

    def set_rules(self, rules: Rules) -> None:
        """Replaces the rules of later predictions."""
        self.rules = rules
        vars(self).pop("product_filter", None)
        if (distinct_ids := tuple(rules.distinct_products)) != self.vocabulary.distinct_ids:
            self.vocabulary = replace(self.vocabulary, distinct_ids=distinct_ids)

    @cached_property
    def product_filter(self) -> ProductFilter:
        """The filter for `rules`."""
        return ProductFilter(self.rules, self.vocabulary)


def have_same_effect(stored: Rules, current: Rules, vocabulary: Vocabulary) -> bool:
    """Returns whether a model with `vocabulary` predicts the same lists under both rules."""
    if stored.max_per_category != current.max_per_category:
        return False
    changed_ids = set(stored.distinct_products) ^ set(current.distinct_products)
    if any(vocabulary.resolver.resolve_id(product_id) != product_id for product_id in changed_ids):
        return False
    # The code that is stored in a version of format 1 matches ids only in their exact case.
    all_listed_ids = [*stored.list_product_ids(), *current.list_product_ids()]
    for distinct_ids in (current.distinct_products, all_listed_ids):
        matching_vocabulary = replace(vocabulary, distinct_ids=tuple(distinct_ids))
        first, second = (ProductFilter(rules, matching_vocabulary) for rules in (stored, current))
        # No store has an empty id, so "" represents the unlisted stores.
        for store_id in {None, "", *first.store_ids, *second.store_ids}:
            if not first.compute_allowed_mask(store_id).equal(
                second.compute_allowed_mask(store_id)
            ):
                return False
    return True


def get_store_ids(table: pa.Table, rows: Tensor) -> pa.Array | None:
    """Returns `store_id` at the indices `rows` as strings, or None if `table` lacks the column."""
    if "store_id" not in table.column_names:
        return None
    return table["store_id"].take(rows.numpy()).combine_chunks().cast(pa.string())
