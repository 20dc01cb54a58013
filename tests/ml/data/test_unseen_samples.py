"""After a change of the split, only the samples that both holdouts exclude are selected."""

from dataclasses import replace
from datetime import date

import pyarrow.parquet as pq

from basketry.ml.data.dataset import UNIX_EPOCH
from basketry.ml.data.splits import TEST
from basketry.ml.data.unseen_samples import select_unseen_baskets, select_unseen_trips
from basketry.workspace.metadata import Holdout

LAST_DATE = date(2024, 3, 30)
UNDATED_HOLDOUT = Holdout(test_share=0.1, validation_start=None, test_start=None, last_date=None)


def read_test_baskets(dataset):
    tables = [pq.ParquetFile(file).read(["basket_id", "timestamp"]) for file in dataset.test_files]
    return {
        row["basket_id"]: row["timestamp"].date() for rows in tables for row in rows.to_pylist()
    }


def test_baskets_are_of_the_earlier_test_split_or_of_a_later_day(
    trained_project, trained_dataset, tmp_path
):
    # This test split contains every basket.
    dataset = replace(trained_dataset, test_files=trained_dataset.all_files)
    version = dataset.record.table_versions["baskets"]

    def select_baskets(earlier, baskets_version):
        workspace = trained_project.workspace
        return read_test_baskets(
            select_unseen_baskets(workspace, dataset, earlier, baskets_version, tmp_path)
        )

    expected = read_test_baskets(trained_dataset)
    assert select_baskets(dataset.get_holdout(), None) == expected
    assert select_baskets(UNDATED_HOLDOUT, version) == expected
    missing_version = version + 100
    assert select_baskets(UNDATED_HOLDOUT, missing_version) == {}
    dated_holdout = UNDATED_HOLDOUT.model_copy(update={"last_date": date(2024, 3, 29)})
    assert set(select_baskets(dated_holdout, missing_version).values()) == {LAST_DATE}


def test_trips_are_of_the_earlier_test_period(trained_dataset):
    current = trained_dataset.get_holdout(for_histories=True)
    earlier = current.model_copy(update={"test_start": LAST_DATE})
    histories = select_unseen_trips(trained_dataset, earlier).customer_histories
    queries = histories.build_queries(TEST, 1000)
    assert 0 < len(queries) < len(trained_dataset.customer_histories.build_queries(TEST, 1000))
    assert set(queries.histories.as_of.tolist()) == {(LAST_DATE - UNIX_EPOCH).days - 1}

    after_last_date = UNDATED_HOLDOUT.model_copy(update={"last_date": LAST_DATE})
    histories = select_unseen_trips(trained_dataset, after_last_date).customer_histories
    assert len(histories.build_queries(TEST, 1000)) == 0
    assert select_unseen_trips(trained_dataset, UNDATED_HOLDOUT) is None
