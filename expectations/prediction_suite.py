"""The checks on the predictions of a scoring run."""

from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from basketry.expectations.runner import Check
from basketry.expectations.shard_suite import count_violations


class RowConstraint(NamedTuple):
    """A condition that every row must meet, with the name and description of its violations."""

    violation_name: str
    condition: Column
    violation_description: str


def build_completion_checks(completions: DataFrame, catalogue_size: int) -> list[Check]:
    """Returns the checks on one row per basket: `products`, and `suggested` with `scores`.

    Suggestions are ordered best first. A basket may have none only if it has at least
    `catalogue_size` products.
    """
    excludes_basket_products = RowConstraint(
        "with_input_products",
        ~F.arrays_overlap("products", "suggested"),
        "are offered a product that they already contain",
    )
    allow_empty = F.size("products") >= catalogue_size
    constraints = [excludes_basket_products, *_build_ranking_constraints(allow_empty)]
    return _evaluate_constraints(completions, "baskets", constraints)


def build_orphan_check(orphan_count: int) -> Check:
    """Returns the check that no completions are stored under a date that lacks their basket."""
    message = (
        f"{orphan_count:,} baskets have completions, but no longer exist on that date. "
        "Run `basketry score`."
    )
    return Check("orphaned_completions", orphan_count, message, max_value=0)


def build_next_basket_checks(predictions: DataFrame, allow_empty: bool) -> list[Check]:
    """Returns the checks on one row per customer: `suggested` with `scores`, best first."""
    constraints = _build_ranking_constraints(F.lit(allow_empty))
    return _evaluate_constraints(predictions, "customers", constraints)


def build_task_checks(scores: DataFrame, task_name: str) -> list[Check]:
    """Returns the check that every `score` of a task is in [0, 1]."""
    invalid_count = scores.agg(count_violations(F.col("score").between(0, 1))).collect()[0][0]
    message = f"{invalid_count:,} examples of {task_name} have scores that are not probabilities."
    return [Check(f"{task_name}_with_invalid_scores", invalid_count, message, max_value=0)]


def _build_ranking_constraints(allow_empty: Column) -> list[RowConstraint]:
    suggested, scores = F.col("suggested"), F.col("scores")
    has_probabilities = F.coalesce(
        (F.array_min(scores) >= 0) & (F.array_max(scores) <= 1), allow_empty
    )
    return [
        RowConstraint(
            "without_suggestions", (F.size(suggested) > 0) | allow_empty, "have no suggestion"
        ),
        RowConstraint(
            "with_repeats",
            F.size(F.array_distinct(suggested)) == F.size(suggested),
            "are offered a product twice",
        ),
        RowConstraint(
            "with_invalid_scores",
            has_probabilities & (scores == F.sort_array(scores, asc=False)),
            "have scores that are not probabilities in descending order",
        ),
    ]


def _evaluate_constraints(
    rows: DataFrame, subject: str, constraints: Sequence[RowConstraint]
) -> list[Check]:
    """Returns one check per constraint. `subject` is the plural of a row."""
    violation_counts = rows.agg(
        *(count_violations(constraint.condition) for constraint in constraints)
    ).collect()[0]
    return [
        Check(
            f"{subject}_{constraint.violation_name}",
            violation_count,
            f"{violation_count:,} {subject} {constraint.violation_description}.",
            max_value=0,
        )
        for constraint, violation_count in zip(constraints, violation_counts, strict=True)
    ]
