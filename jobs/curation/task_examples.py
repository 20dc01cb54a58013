"""Joins each task's labels to their baskets and histories, for fine-tuning and for scoring."""

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from basketry.config.schema import Config
from basketry.config.sources import TaskSettings
from basketry.errors import BasketryError, DeferredErrors
from basketry.jobs.curation.baskets import group_into_baskets, hash_to_unit_interval
from basketry.jobs.curation.histories import join_purchase_history
from basketry.jobs.ingestion.file_manifest import create_no_files_error, find_section_exports
from basketry.jobs.readers.export import Export
from basketry.jobs.readers.labels import read_labels
from basketry.jobs.runtime.storage import Storage, open_storage
from basketry.ml.data.stored_products import load_product_resolver
from basketry.progress import track_progress
from basketry.text import sanitize_text
from basketry.workspace.metadata import (
    CurateMetadata,
    ExamplesMetadata,
    IngestMetadata,
    TaskExamplesMetadata,
)

logger = logging.getLogger(__name__)

MAX_EXAMPLES, MIN_LABELS_PER_CLASS = 100_000, 20
TEST_SHARE, VALIDATION_SHARE = 0.2, 0.15
KEY_COLUMNS = ["basket_id", "customer_id", "product_id", "date"]


class LabelFiles(NamedTuple):
    """A task's label files. `fingerprint` changes with their contents or parse settings."""

    exports: list[Export]
    fingerprint: str


def prepare_task_examples(config: Config, task: str | None = None) -> None:
    """Writes the labelled examples of `task`, or of every task, into `task_examples`.

    The error of one task is raised after the other tasks' examples are published.
    """
    errors = DeferredErrors()
    for task_name in [task] if task else config.tasks:
        with errors.capture_errors(), open_storage(config) as storage:
            _write_task_examples(storage, config, task_name)
    errors.raise_if_any(is_partial=False)


def find_label_files(config: Config, task_name: str) -> LabelFiles:
    """Returns the label files of a task, or raises BasketryError if it has none."""
    task = config.get_task(task_name)
    if not (exports := find_section_exports(config, task)):
        raise create_no_files_error(f"tasks.{task_name}", task.path)
    file_digests = [export.compute_digest().hex_digest for export in exports]
    return LabelFiles(exports, " ".join([task.compute_digest("path", "score"), *file_digests]))


def join_baskets(
    examples: DataFrame, lines: DataFrame, config: Config, task: TaskSettings
) -> DataFrame:
    """Adds the columns of each example's basket in `lines`, or nulls if it has none.

    In a task about customers, that is the customer's last basket before the example's `date`.
    """
    key = "basket_id" if task.basket else "customer_id"
    baskets = group_into_baskets(lines.join(examples.select(key), key, "left_semi"), config)
    if task.customer:
        earlier_baskets = baskets.join(examples.select(key, "date").distinct(), key).where(
            "timestamp < date"
        )
        last_basket_id = F.max(F.struct("timestamp", "basket_id"))["basket_id"].alias("basket_id")
        last_baskets = earlier_baskets.groupBy(key, "date").agg(last_basket_id)
        examples = examples.join(last_baskets, [key, "date"], "left")
        baskets = baskets.drop(key)
    joined = examples.join(baskets, "basket_id", "left")
    optional_types = {"customer_id": "string", "store_id": "string", "timestamp": "timestamp_ntz"}
    return joined.withColumns(
        {
            name: F.lit(None).cast(data_type)
            for name, data_type in optional_types.items()
            if name not in joined.columns
        }
    )


def join_history_features(examples: DataFrame, lines: DataFrame) -> DataFrame:
    """Adds the classifier inputs `history`, `trips`, `product` and `as_of` to `examples`.

    `examples` is the result of `join_baskets`. An undated basket has no history.
    """
    is_undated = F.col("timestamp").isNull()
    return join_purchase_history(examples, lines).withColumns(
        {name: F.when(~is_undated, F.col(name)) for name in ("history", "trips")}
        | {"product": F.col("product_id"), "as_of": F.col("date")}
    )


def _write_task_examples(storage: Storage, config: Config, task_name: str) -> None:
    label_files, task = find_label_files(config, task_name), config.get_task(task_name)
    curate_metadata = storage.workspace.require_record(CurateMetadata).metadata
    ingest_record = storage.workspace.require_record(IngestMetadata)
    fingerprint = " ".join(
        [label_files.fingerprint, curate_metadata.dataset_id, ingest_record.metadata.revision]
    )
    dataset_id = hashlib.sha256(fingerprint.encode()).hexdigest()[:32]
    previous = storage.workspace.get_record(ExamplesMetadata)
    metadata_by_task = previous.metadata.root if previous else {}
    if task_name in metadata_by_task and metadata_by_task[task_name].dataset_id == dataset_id:
        return

    resolver = load_product_resolver(storage.workspace, with_catalogue=bool(config.products))
    labels = read_labels(label_files.exports, task, task_name, resolver)
    file_counts = Counter(labels.rows["label"].drop_null().to_pylist())
    _check_class_counts(file_counts, labels.classes, task_name)
    with track_progress(f"Preparing {task_name}"):
        lines = storage.read_table("transactions", ingest_record)
        labelled = storage.spark.createDataFrame(labels.rows).where(F.col("label").isNotNull())
        joined = storage.checkpoint_frame(join_baskets(labelled, lines, config, task))
        _check_label_matches(joined, task, task_name)
        matched = joined.where(F.col("products").isNotNull())
        class_counts = Counter(
            {row["label"]: row["count"] for row in matched.groupBy("label").count().collect()}
        )
        _check_class_counts(class_counts, labels.classes, task_name)

        guest_ids = [*curate_metadata.guest_ids, *config.curate.guests]
        examples = _assign_splits(_downsample_classes(matched, class_counts), guest_ids)
        examples = join_history_features(examples, lines)
        examples = storage.checkpoint_frame(_select_stored_columns(examples, task_name))
        _check_split_coverage(examples, labels.classes, task_name)
        storage.overwrite_table("task_examples", examples, "task", f"task = '{task_name}'")

        label_count = class_counts.total()
        class_rates = [class_counts[label] / label_count for label in range(len(labels.classes))]
        task_metadata = TaskExamplesMetadata(
            dataset_id=dataset_id,
            classes=labels.classes,
            class_rates=[1 - task.base_rate, task.base_rate] if task.base_rate else class_rates,
            label_count=label_count,
            first_date=matched.agg(F.min("date")).collect()[0][0],
        )
        storage.publish_stage("", ExamplesMetadata(metadata_by_task | {task_name: task_metadata}))


def _check_label_matches(examples: DataFrame, task: TaskSettings, task_name: str) -> None:
    """Raises if a basket leaks its label or most labels match no basket. Warns if some do not."""
    location = F.struct("source_file", "source_line")
    is_unmatched, is_leaking = F.col("products").isNull(), F.col("timestamp") >= F.col("date")
    label_count, unmatched_count, first_unmatched, first_leaking = examples.agg(
        F.count("*"),
        F.count_if(is_unmatched),
        F.min(F.when(is_unmatched, location)),
        F.min(F.when(is_leaking, location)),
    ).collect()[0]
    if first_leaking:
        raise BasketryError(
            f"{first_leaking.source_file}, line {first_leaking.source_line}: the basket is not "
            f"earlier than the label's date, so it may leak the label. tasks.{task_name}.date is "
            "the first day that a label refers to. Remove that key if labels refer to the basket's "
            "own trip."
        )
    if not unmatched_count:
        return
    subject = (
        "baskets that are not in the data" if task.basket else "customers with no earlier trip"
    )
    message = (
        f"{unmatched_count:,} of the {label_count:,} labels of {task_name} are for {subject}, "
        f"first in {first_unmatched.source_file}, line {first_unmatched.source_line}."
    )
    if unmatched_count > label_count / 2:
        key = "basket" if task.basket else "customer"
        raise BasketryError(
            f"{message} The ids in tasks.{task_name}.{key} must match {key}_id in the table "
            "`transactions`."
        )
    logger.warning("%s The rest are used.", message)


def _check_class_counts(class_counts: Counter[int], classes: Sequence[str], task_name: str) -> None:
    if len(class_counts) < 2:
        problem = f'only the class "{classes[min(class_counts)]}"' if class_counts else "no labels"
        raise BasketryError(
            sanitize_text(f"{task_name} has {problem}. A task needs at least two classes.")
        )
    rarest = min(range(len(classes)), key=class_counts.__getitem__)
    if class_counts[rarest] < MIN_LABELS_PER_CLASS:
        raise BasketryError(
            sanitize_text(
                f'{task_name} has too few labels: {class_counts[rarest]} of "{classes[rarest]}". '
                f"Each class needs at least {MIN_LABELS_PER_CLASS}."
            )
        )


def _check_split_coverage(examples: DataFrame, classes: Sequence[str], task_name: str) -> None:
    """Raises unless each of the three splits has at least two examples of every class."""
    covered_count = examples.groupBy("split", "label").count().where("count >= 2").count()
    if covered_count < 3 * len(classes):
        raise BasketryError(
            f"{task_name} has too few labels: they come from so few customers that the training, "
            "validation and test splits cannot each contain every class."
        )


def _downsample_classes(examples: DataFrame, class_counts: Counter[int]) -> DataFrame:
    """Limits each class to its share of `MAX_EXAMPLES`. The metadata keeps the true rates."""
    class_limit = MAX_EXAMPLES / len(class_counts)
    sampling_rates = [class_limit / class_counts[label] for label in range(len(class_counts))]
    example_hash = hash_to_unit_interval(*KEY_COLUMNS, salt="sample")
    return examples.where(example_hash < F.lit(sampling_rates)[F.col("label")])


def _assign_splits(examples: DataFrame, guest_ids: Sequence[str]) -> DataFrame:
    """Splits by customer, or by basket for a guest. The stored column `draw` is the hash value."""
    customer_id = F.when(~F.col("customer_id").isin(*guest_ids), F.col("customer_id"))
    group_hash = hash_to_unit_interval(F.coalesce(customer_id, "basket_id"), salt="task")
    split = (
        F.when(group_hash < TEST_SHARE, "test")
        .when(group_hash < TEST_SHARE + VALIDATION_SHARE, "validation")
        .otherwise("train")
    )
    return examples.withColumns({"draw": group_hash, "split": split})


def _select_stored_columns(examples: DataFrame, task_name: str) -> DataFrame:
    """The covariates depend on the config, so they are stored in one map column."""
    fixed_columns = [
        *KEY_COLUMNS,
        *("label", "split", "draw", "products", "history", "trips", "timestamp"),
    ]
    non_covariates = {*fixed_columns, "source_file", "source_line", "product", "as_of"}
    covariate_names = [column for column in examples.columns if column not in non_covariates]
    levels = F.array(*(F.col(column).cast("string") for column in covariate_names))
    covariates = F.map_from_arrays(F.lit(covariate_names), levels).alias("covariates")
    return examples.select(F.lit(task_name).alias("task"), *fixed_columns, covariates)
