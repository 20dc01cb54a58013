"""Builds a new model's vocabulary from curated data."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch

from basketry.ml.data.product_attributes import build_product_features
from basketry.ml.data.shards import count_products, read_covariates
from basketry.ml.models.vocabulary import Covariate, Vocabulary, get_covariate_values, parse_numbers
from basketry.ml.runtime.prefetch import map_with_prefetch

MAX_LEVELS = 10_000
MIN_ROWS_PER_LEVEL = 20
MIN_CUSTOMERS_PER_LEVEL = 3
BUILT_IN_COVARIATES = ("store_id", "hour", "weekday")
BIN_COUNT = 16
MAX_UNBINNED_LEVELS = 32
CUSTOMER_COLUMNS = ("customer_id", "trip_number", "days_since_previous")
"""Shard columns that describe the customer. They are not used as covariates."""


def build_vocabulary(
    catalogue: pa.Table, covariates: list[Covariate], use_attributes: bool
) -> Vocabulary:
    """Returns the vocabulary of `catalogue`, the `products` table in index order.

    With `use_attributes`, an unsold product is known if its listed name or category is shared with
    other products. A product that occurs only in holdout baskets stays unknown, as it would have
    been at training time.
    """
    products = catalogue.select(["product_id", "name", "category", "baskets"])
    is_described = np.zeros(len(products), bool)
    if use_attributes and "listed_name" in catalogue.column_names:
        is_sold = pc.greater(catalogue["baskets"], 0)
        visible_columns = {
            column: pc.if_else(is_sold, catalogue[column], catalogue[f"listed_{column}"])
            for column in ("name", "category")
        }
        # The ids are blank because a shared id prefix does not describe a product.
        without_ids = visible_columns | {
            "product_id": [""] * len(is_sold),
            "baskets": catalogue["baskets"],
        }
        features = build_product_features(
            pa.table(without_ids), torch.ones(len(is_sold) + 1, dtype=torch.bool)
        )
        is_described = features[1:, 1:].any(1).numpy()
        for column_index, (column, values) in enumerate(visible_columns.items(), 1):
            products = products.set_column(
                column_index, column, pc.if_else(is_described, values, catalogue[column])
            )
    return Vocabulary(products.append_column("described", [is_described]), covariates)


def build_covariates(
    training_files: Sequence[str], holdout_files: Sequence[str]
) -> list[Covariate]:
    """Returns the covariates that have at least two levels in `training_files`.

    Levels that occur only in `holdout_files` get a token, but are not marked as known.
    """
    training_levels, holdout_levels = _count_levels(training_files), _count_levels(holdout_files)
    covariates = []
    for name, counts in training_levels.items():
        if len(counts) < 2:
            continue
        holdout_counts = holdout_levels.get(name, Counter())
        new_levels = sorted(holdout_counts.keys() - counts.keys())
        numbers = parse_numbers(pa.array(list(counts)))
        if name == "week":
            weeks = sorted(map(int, [*counts, *new_levels]))  # Mondays, in days since 1970
            labels = [str(date(1970, 1, 1) + timedelta(days=week)) for week in weeks]
            known_count = weeks.index(max(map(int, counts))) + 1
            edges = [float(week) for week in weeks[1:]]
            covariates.append(Covariate(name, labels, known_count, edges))
        elif name != "store_id" and len(counts) > MAX_UNBINNED_LEVELS and not numbers.null_count:
            covariates.append(_bin_by_quantile(name, numbers.to_numpy(), list(counts.values())))
        else:
            # A rare level of a user-defined column cannot be learned, and may identify a person.
            min_rows = 1 if name in BUILT_IN_COVARIATES else MIN_ROWS_PER_LEVEL
            frequent = (level for level in counts if counts[level] >= min_rows)
            levels = sorted(frequent, key=lambda level: (-counts[level], level))[:MAX_LEVELS]
            new_levels = [level for level in new_levels if holdout_counts[level] >= min_rows]
            if name not in BUILT_IN_COVARIATES:
                levels = _drop_personal_levels(name, levels, counts, training_files)
                new_levels = _drop_personal_levels(name, new_levels, holdout_counts, holdout_files)
            covariates.append(Covariate(name, [*levels, *new_levels][:MAX_LEVELS], len(levels)))
    return covariates


def extend_vocabulary(vocabulary: Vocabulary, holdout_files: Sequence[str]) -> Vocabulary:
    """Returns `vocabulary` for a model that is also trained on `holdout_files`.

    Indices are unchanged. Product counts include the holdout, and every covariate level is known.
    """
    counts = vocabulary.counts + count_products(holdout_files, len(vocabulary.ids)).long()
    products = vocabulary.products.drop_columns("baskets").append_column(
        "baskets", [counts[1:].numpy()]
    )
    covariates = [
        replace(covariate, known=len(covariate.levels)) for covariate in vocabulary.covariates
    ]
    return Vocabulary(products, covariates)


def _count_levels(files: Sequence[str]) -> dict[str, Counter[str]]:
    """Returns the row count of each level, by covariate. Rare levels are pruned to bound memory."""
    counts: dict[str, Counter[str]] = {}
    for shard_counts in map_with_prefetch(_count_levels_in_shard, files):
        for name, value_counts in shard_counts.items():
            levels, row_counts = (field.to_pylist() for field in value_counts.flatten())
            level_counts = counts.setdefault(name, Counter())
            level_counts.update(dict(zip(levels, row_counts, strict=True)))
            if len(level_counts) > 100 * MAX_LEVELS:
                counts[name] = Counter(dict(level_counts.most_common(50 * MAX_LEVELS)))
    return counts


def _count_levels_in_shard(file: str) -> dict[str, pa.StructArray]:
    table = read_covariates(file)
    names = (
        "week" if column == "timestamp" else column
        for column in table.column_names
        if column not in CUSTOMER_COLUMNS
    )
    return {name: pc.value_counts(get_covariate_values(table, name).drop_null()) for name in names}


def _drop_personal_levels(
    name: str, levels: list[str], row_counts: Counter[str], files: Sequence[str]
) -> list[str]:
    """Returns `levels` without those, such as an e-mail address, that identify a regular customer.

    Such a level has fewer than `MIN_CUSTOMERS_PER_LEVEL` customers, who own most of its rows.
    """

    def list_customers(file: str) -> list[tuple[str, list[str], int]]:
        if "customer_id" not in pq.read_schema(file).names:
            return []
        table = pq.read_table(file, columns=[name, "customer_id"])
        rows = pa.table({"level": get_covariate_values(table, name), "id": table["customer_id"]})
        groups = rows.filter(pc.field("level").isin(levels)).group_by("level")
        totals = groups.aggregate([("id", "distinct"), ("id", "count")])
        first_ids = pc.list_slice(totals["id_distinct"], 0, MIN_CUSTOMERS_PER_LEVEL)
        columns = totals["level"], first_ids, totals["id_count"]
        return list(zip(*(column.to_pylist() for column in columns), strict=True))

    customers: defaultdict[str, set[str]] = defaultdict(set)
    identified_counts: Counter[str] = Counter()
    for shard_levels in map_with_prefetch(list_customers, files if levels else []):
        for level, customer_ids, row_count in shard_levels:
            customers[level].update(customer_ids)
            identified_counts[level] += row_count
    return [
        level
        for level in levels
        if len(customers[level]) >= MIN_CUSTOMERS_PER_LEVEL
        or 2 * identified_counts[level] <= row_counts[level]
    ]


def _bin_by_quantile(name: str, values: Sequence[float], counts: Sequence[int]) -> Covariate:
    """Returns a numeric covariate whose bins contain about equally many training rows."""
    quantiles = np.arange(1, BIN_COUNT) / BIN_COUNT
    all_edges = np.quantile(values, quantiles, weights=counts, method="inverted_cdf")
    edges = np.unique(all_edges).tolist()
    labels = [f"under {edges[0]:g}", *(f"from {edge:g}" for edge in edges)]
    return Covariate(name, labels, len(labels), edges)
