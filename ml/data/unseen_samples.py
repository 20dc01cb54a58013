"""Restricts a dataset's test split to the samples that an earlier model was not fitted on.

After a change of the split, the earlier model's evaluation weights have seen part of the test
split. They have not seen their own test split, or any later day.
"""

from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.exceptions import DeltaError

from basketry.ml.data.customer_histories import CustomerHistories
from basketry.ml.data.dataset import Dataset, create_split_strategy
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace
from basketry.workspace.metadata import Holdout


def select_unseen_trips(dataset: Dataset, earlier: Holdout) -> Dataset | None:
    """Returns `dataset` with only the test trips that `earlier` also holds out, if it has any."""
    current = dataset.get_holdout(for_histories=True)
    first_date = _get_first_unseen_date(earlier)
    if current.test_share and earlier.test_share:
        test_share = min(current.test_share, earlier.test_share)
        holdout = current.model_copy(update={"test_share": test_share})
    elif current.test_start and first_date:
        holdout = current.model_copy(update={"test_start": max(current.test_start, first_date)})
    else:
        return None
    histories = dataset.require_customer_histories()
    return replace(
        dataset,
        customer_histories=CustomerHistories(
            histories.files, histories.catalogue, create_split_strategy(holdout)
        ),
    )


def select_unseen_baskets(
    workspace: Workspace,
    dataset: Dataset,
    earlier: Holdout,
    baskets_version: int | None,
    output_directory: Path,
) -> Dataset:
    """Returns `dataset` with only the test baskets that `earlier` also holds out.

    `baskets_version` is the version of `baskets` that `earlier` describes. The filtered shards are
    written to `output_directory`.
    """
    first_date = _get_first_unseen_date(earlier)
    test_ids = pa.array([], pa.string())
    if earlier.test_share and baskets_version is not None:
        with suppress(DeltaError, OSError):  # `forget` or retention may have deleted the version.
            rows = delta_tables.read_table(
                workspace, "baskets", baskets_version, ["basket_id"], split="test"
            )
            test_ids = rows["basket_id"].combine_chunks()
    test_files = []
    for index, file in enumerate(dataset.test_files):
        rows = pq.ParquetFile(file).read()
        is_unseen = pc.field("basket_id").isin(test_ids)
        if first_date and "timestamp" in rows.column_names:
            is_unseen |= pc.field("timestamp").cast(pa.date32()) >= first_date
        if len(rows := rows.filter(is_unseen)):
            test_files.append(str(output_directory / f"{index}.parquet"))
            pq.write_table(rows, test_files[-1])
    return replace(dataset, test_files=test_files)


def _get_first_unseen_date(holdout: Holdout) -> date | None:
    """Returns the date from which `holdout` has no training or validation data, if it has dates."""
    return holdout.test_start or (holdout.last_date + timedelta(1) if holdout.last_date else None)
