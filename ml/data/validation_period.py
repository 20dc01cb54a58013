"""Presents a dataset's validation period as its test split, so that any evaluator measures it."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import date, timedelta
from typing import override

from basketry.ml.data.customer_histories import CustomerHistories, NextBasketQueries
from basketry.ml.data.dataset import Dataset
from basketry.ml.data.splits import TEST, VALIDATION
from basketry.workspace.metadata import Holdout


class _ValidationHistories(CustomerHistories):
    """A history file holds all splits, so the queries are redirected instead of the files."""

    @override
    def build_queries(self, split: int, max_query_count: int) -> NextBasketQueries:
        return super().build_queries(VALIDATION if split == TEST else split, max_query_count)


def select_validation_period(
    dataset: Dataset, for_histories: bool, model_holdouts: Iterable[Holdout]
) -> Dataset | None:
    """Returns `dataset` with the validation period as its test split, for measuring models only.

    Returns None if the split is by hash, or if the training split of any of `model_holdouts`
    reaches into that period. `for_histories` selects the holdout of the customer histories.
    """
    holdout = dataset.get_holdout(for_histories)
    start, test_start = holdout.validation_start, holdout.test_start
    if not (start and test_start) or any(_is_trained_on(other, start) for other in model_holdouts):
        return None
    period = holdout.model_copy(
        update={"test_start": start, "last_date": test_start - timedelta(1)}
    )
    holdout_field = "history_holdout" if for_histories else "holdout"
    metadata = dataset.record.metadata.model_copy(update={holdout_field: period})
    dataset = replace(dataset, record=replace(dataset.record, metadata=metadata))
    if not for_histories:
        return replace(dataset, validation_files=[], test_files=dataset.validation_files)
    histories = dataset.require_customer_histories()
    redirected = _ValidationHistories(
        histories.files, histories.catalogue, histories.split_strategy
    )
    return replace(dataset, customer_histories=redirected)


def _is_trained_on(holdout: Holdout, first_date: date) -> bool:
    """Returns whether the training split of `holdout` may have baskets from `first_date` on."""
    if holdout.validation_start:
        return holdout.validation_start > first_date
    return holdout.last_date is None or holdout.last_date >= first_date
