"""Top-k selection under business rules."""

from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from basketry.ml.models.rules import ProductFilter, Rules, have_same_effect
from basketry.ml.models.vocabulary import Vocabulary
from tests.support.shards import build_catalogue

VOCABULARY = Vocabulary(
    build_catalogue(9, 8, 7, 6, 5, category=["Beer", "Beer", "Tea", None, None]), []
)


def select_top_three(rules, store_id=None):
    """Serializes and reloads `rules`, and applies them to logits that rank p1 to p5 in order."""
    product_filter = ProductFilter(Rules.from_files(rules.to_files()), VOCABULARY)
    store_ids = pa.array([store_id], pa.string())
    return product_filter.select_top_k(-torch.arange(6.0)[None], 3, store_ids)[0].tolist()


def build_availability_rules(*rows):
    columns = list(map(list, zip(*rows, strict=True)))
    return Rules(availability=pa.table(columns, ["store_id", "product_id", "available"]))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (Rules(), [1, 2, 3]),
        (Rules(blocked_products=["p2", "unknown id"]), [1, 3, 4]),
        (Rules(max_per_category=1), [1, 3, 4]),
        (Rules(sold_lately=["p2", "p5"]), [2, 5, 0]),
    ],
)
def test_rules_apply_before_top_k_selection(rules, expected):
    assert select_top_three(rules) == expected


def test_availability_is_applied_per_store():
    rows = [("north", "p2", True), ("north", "p1", False), ("south", "p3", True)]
    store_rules = build_availability_rules(*rows)
    assert select_top_three(store_rules, "north") == [2, 0, 0]
    assert select_top_three(store_rules, "new") == select_top_three(store_rules) == [2, 3, 0]
    global_rules = build_availability_rules(*rows, (None, "p1", True), (None, "p5", True))
    assert select_top_three(global_rules, "north") == [2, 5, 0]
    assert select_top_three(global_rules, "south") == [1, 3, 5]
    assert select_top_three(global_rules, "new") == [1, 5, 0]


@given(
    st.lists(st.sampled_from([*"aaaaaaaaaab", "c", None]), min_size=1, max_size=150),
    st.integers(1, 3),
)
def test_category_cap_equals_greedy_scan_of_full_ranking(categories, max_per_category):
    products = build_catalogue(*[1] * len(categories), category=pa.array(categories, pa.string()))
    category_counts, expected, k = Counter(), [], min(4, len(categories))
    for index, category in enumerate(categories, 1):
        category_counts[category] += 1
        if category is None or category_counts[category] <= max_per_category:
            expected.append(index)
    rules = Rules(max_per_category=max_per_category)
    product_filter = ProductFilter(rules, Vocabulary(products, []))
    top_indices = product_filter.select_top_k(-torch.arange(len(categories) + 1.0)[None], k)
    assert top_indices[0].tolist() == [*expected, 0, 0, 0][:k]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (Rules(blocked_products=["P2"]), [1, 3, 4]),
        (Rules(sold_lately=["P2", "p5"]), [2, 5, 0]),
        (build_availability_rules(("north", "P2", True), ("north", "p3", True)), [2, 3, 0]),
        (build_availability_rules(("north", "p2", False), ("north", "P2", True)), [0, 0, 0]),
    ],
)
def test_rules_match_products_in_another_letter_case(rules, expected):
    assert select_top_three(rules, "north") == expected


def test_blocking_keeps_distinct_products_apart_and_covers_ambiguous_spellings():
    products = build_catalogue(3, 2, 1).drop_columns("product_id")
    vocabulary = Vocabulary(products.append_column("product_id", [["ab", "AB", "c"]]), [], ("C",))

    def list_allowed(*blocked_ids):
        return ProductFilter(Rules(list(blocked_ids)), vocabulary).allowed_mask[1:].tolist()

    assert list_allowed("AB", "C") == [True, False, True]
    assert list_allowed("Ab") == [False, False, True]


STORE_RULES = build_availability_rules(("north", "p1", True), ("south", "p2", True))


@pytest.mark.parametrize(
    ("stored", "current", "expected"),
    [
        (Rules(), Rules(["unknown id"], distinct_products=["X", "x"]), True),
        (Rules(sold_lately=["p1"]), Rules(sold_lately=["new", "p1"]), True),
        (Rules(["p2"], sold_lately=["p1", "p2"]), Rules(["p2"], sold_lately=["p1"]), True),
        (
            STORE_RULES,
            build_availability_rules(
                ("north", "p1", True), ("north", "p3", False), ("south", "p2", True)
            ),
            True,
        ),
        (Rules(), Rules(["p1"]), False),
        (Rules(["P1"]), Rules(["p1"]), False),  # The stored code may be case-sensitive.
        (Rules(), Rules(distinct_products=["P1", "p1"]), False),
        (STORE_RULES, replace(STORE_RULES, max_per_category=1), False),
        (
            STORE_RULES,
            build_availability_rules(("north", "p2", True), ("south", "p1", True)),
            False,
        ),
    ],
)
def test_rules_are_compared_by_their_effect_on_the_vocabulary(stored, current, expected):
    assert have_same_effect(stored, current, VOCABULARY) is expected
