"""Loads the training data, at the table versions that were published together."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.schema import Config
from basketry.errors import NO_HISTORIES_MESSAGE, BasketryError
from basketry.ml.data.customer_histories import CustomerHistories
from basketry.ml.data.daily_sales import count_daily_sales
from basketry.ml.data.splits import LastBasketSplit, SplitStrategy, TemporalSplit
from basketry.ml.data.task_examples import TaskExamples
from basketry.workspace import delta_tables
from basketry.workspace.manifest import StageRecord, Workspace
from basketry.workspace.metadata import CurateMetadata, ExamplesMetadata, Holdout

EXAMPLE_SORT_COLUMNS = ["draw", "basket_id", "product_id", "date", "label"]
UNIX_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Dataset:
    """The output of one curation run: the catalogue, the basket shards and the histories."""

    record: StageRecord[CurateMetadata]
    catalogue: pa.Table
    """The `products` table, sorted by `product_index`."""
    train_files: list[str]
    validation_files: list[str]
    test_files: list[str]
    customer_histories: CustomerHistories | None = None

    @property
    def all_files(self) -> list[str]:
        """The basket shards of all three splits."""
        return [*self.train_files, *self.validation_files, *self.test_files]

    @cached_property
    def daily_sales(self) -> pa.Table:
        """The baskets with each product on each day, in all splits. It is empty without dates."""
        return count_daily_sales(self.all_files, self.catalogue)

    @property
    def dataset_id(self) -> str:
        """Identifies the curation run, even among workspaces that share an MLflow server."""
        return self.record.metadata.dataset_id

    def require_customer_histories(self) -> CustomerHistories:
        """Returns `customer_histories`. Raises BasketryError if the dataset has none."""
        if self.customer_histories is None:
            raise BasketryError(NO_HISTORIES_MESSAGE)
        return self.customer_histories

    def get_holdout(self, for_histories: bool = False) -> Holdout:
        """Returns the holdout of the basket shards or, with `for_histories`, of the histories."""
        metadata = self.record.metadata
        if not for_histories:
            return metadata.holdout
        if metadata.history_holdout is None:
            raise BasketryError(NO_HISTORIES_MESSAGE)
        return metadata.history_holdout


def load_dataset(config: Config) -> Dataset:
    """Returns the published dataset. Raises BasketryError if curation has not run."""
    workspace = Workspace(config)
    record = workspace.require_record(CurateMetadata)
    versions = record.table_versions
    catalogue = delta_tables.read_table(workspace, "products", versions["products"])
    train_files, validation_files, test_files = (
        delta_tables.list_shard_files(workspace, "baskets", versions["baskets"], split)
        for split in ("train", "validation", "test")
    )
    histories = None
    if config.has_histories and (holdout := record.metadata.history_holdout):
        history_files = delta_tables.list_shard_files(workspace, "histories", versions["histories"])
        histories = CustomerHistories(history_files, catalogue, create_split_strategy(holdout))
    sorted_catalogue = catalogue.sort_by("product_index")
    return Dataset(record, sorted_catalogue, train_files, validation_files, test_files, histories)


def load_task_examples(config: Config, task_name: str) -> TaskExamples:
    """Returns the published examples of a task in a fixed order, with a column per covariate."""
    workspace = Workspace(config)
    record = workspace.require_record(ExamplesMetadata)
    metadata = record.metadata.get_task(task_name)
    if metadata is None:
        raise BasketryError(
            f"{task_name} has no examples yet. Run `basketry finetune {task_name}`."
        )
    version = record.table_versions["task_examples"]
    rows = delta_tables.read_table(workspace, "task_examples", version, task=task_name)
    rows = rows.sort_by([(column, "ascending") for column in EXAMPLE_SORT_COLUMNS])
    covariates = rows["covariates"].combine_chunks()
    for name in pc.unique(covariates.keys).to_pylist():
        rows = rows.append_column(name, pc.map_lookup(covariates, name, "first"))
    rows = rows.rename_columns({"product_id": "product", "date": "as_of"})
    return TaskExamples(
        rows, metadata.classes, metadata.class_rates, metadata.first_date, metadata.dataset_id
    )


def is_test_split_unseen(current: Holdout, earlier: Holdout) -> bool:
    """Returns whether a model trained under `earlier` saw none of the test split of `current`."""
    if current.test_share:
        # A split by hash assigns the lowest hash values to the test split.
        return current.test_share <= (earlier.test_share or 0)
    assert current.test_start is not None
    if earlier.test_start:
        return current.test_start >= earlier.test_start
    return earlier.last_date is not None and current.test_start > earlier.last_date


def create_split_strategy(holdout: Holdout) -> SplitStrategy:
    """Returns the strategy that splits the customer histories as `holdout` defines."""
    if holdout.test_share:
        return LastBasketSplit(holdout.test_share, holdout.test_share)
    return TemporalSplit(
        _to_epoch_days(holdout.validation_start),
        _to_epoch_days(holdout.test_start),
        _to_epoch_days(holdout.last_date),
    )


def _to_epoch_days(value: date | None) -> int:
    assert value is not None, "A holdout without test_share has all three dates."
    return (value - UNIX_EPOCH).days
