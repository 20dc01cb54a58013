"""Measures how the product mix differs from that of a model's training data."""

from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.jobs.inference.snapshot import ScoringSnapshot, is_within_dates
from basketry.ml.models.vocabulary import Vocabulary

RECENT_DAYS = 7
REFERENCE_DAYS = 28
MIN_LINE_COUNT = 200
"""Drift is not measured, and no alarm is raised, on fewer lines."""
RESAMPLE_COUNT = 5


class Measurement(NamedTuple):
    """A monitored value, and the number of lines or queries that it is computed from."""

    value: float
    sample_count: int


def compute_drift(reference_counts: np.ndarray, recent_counts: np.ndarray) -> float:
    """Returns the share of purchases, in [0, 1], that has moved between products.

    Both arguments are (products,) purchase counts. The result is their total variation distance,
    minus its mean under random reassignment of the purchases to the two periods.
    """
    pooled_counts = reference_counts + recent_counts
    recent_share = recent_counts.sum() / pooled_counts.sum()
    rng = np.random.default_rng(0)
    resamples = rng.binomial(pooled_counts, recent_share, (RESAMPLE_COUNT, len(pooled_counts)))
    null_distance = np.mean(
        [_compute_total_variation(pooled_counts - counts, counts) for counts in resamples]
    )
    distance = _compute_total_variation(reference_counts, recent_counts)
    return max(0.0, distance - float(null_distance))


def _compute_total_variation(counts: np.ndarray, other_counts: np.ndarray) -> float:
    return float(np.abs(counts / counts.sum() - other_counts / other_counts.sum()).sum() / 2)


def measure_product_mix(
    snapshot: ScoringSnapshot, vocabulary: Vocabulary, last_training_date: date | None
) -> dict[str, Measurement]:
    """Returns the metrics `unknown_share` and `drift`, each only if there are enough lines.

    It compares up to RECENT_DAYS after `last_training_date` with the last REFERENCE_DAYS of the
    training data. Without dates, it compares the snapshot's baskets with all training baskets.
    """
    if last_training_date:
        first_date = snapshot.score_date - timedelta(RECENT_DAYS - 1)
        if snapshot.score_date > last_training_date:
            first_date = max(first_date, last_training_date + timedelta(1))
        reference_end = min(last_training_date, first_date - timedelta(1))
        reference_start = reference_end - timedelta(REFERENCE_DAYS - 1)
        lines = snapshot.lines
        recent = _count_products(lines.where(is_within_dates(first_date, snapshot.score_date)))
        reference = _count_products(lines.where(is_within_dates(reference_start, reference_end)))
    else:
        recent = _count_products(snapshot.baskets.select(F.explode("products").alias("product_id")))
        reference = pa.table({"product_id": vocabulary.ids, "count": vocabulary.counts[1:].numpy()})
    counts = reference.join(recent, "product_id", join_type="full outer", right_suffix="_recent")
    counts = counts.sort_by("product_id")
    reference_counts = counts["count"].fill_null(0).to_numpy()
    recent_counts = counts["count_recent"].fill_null(0).to_numpy()
    if not (line_count := int(recent_counts.sum())):
        return {}
    product_indices = vocabulary.resolve_product_ids(counts["product_id"].combine_chunks())
    is_trained = vocabulary.counts[product_indices].numpy() > 0
    unknown_share = float(recent_counts[~is_trained].sum() / line_count)
    metrics = {"unknown_share": Measurement(unknown_share, line_count)}
    if min(reference_counts.sum(), line_count) >= MIN_LINE_COUNT:
        metrics["drift"] = Measurement(compute_drift(reference_counts, recent_counts), line_count)
    return metrics


def _count_products(lines: DataFrame) -> pa.Table:
    return lines.groupBy("product_id").count().toArrow()
