"""One small backtest of two periods, which the tests copy."""

import io
from datetime import date

import pandas as pd
import pytest

from basketry.errors import BasketryError
from basketry.jobs.backtest import stage
from basketry.jobs.operations.forget import forget_customers
from basketry.ml.evaluation.backtest_figures import select_mean_figures
from basketry.ml.registry.runs import RunTracker
from basketry.ml.report.backtest_summary import load_backtest_summaries
from basketry.model_families import COMPLETION, NEXT_BASKET
from basketry.workspace.manifest import BACKTEST_DIRECTORY
from tests import conftest
from tests.support.project import ProjectFixture, generate_export

FIRST_START, SECOND_START = date(2024, 3, 23), date(2024, 3, 27)
BLOCKED_PRODUCT = "000"
DISCONTINUED_PRODUCT = "discontinued"
"""A best seller until 21 March. The rules exclude it from the night of 24 March on."""


def generate_sales():
    sales = pd.read_csv(io.StringIO(generate_export(basket_count=900)), dtype=str)
    earlier_baskets = sales[sales.time < "2024-03-22"].drop_duplicates("receipt")
    return pd.concat([sales, earlier_baskets.assign(sku=DISCONTINUED_PRODUCT, name="Old")])


def create_project(directory, sales):
    project = ProjectFixture(directory).update_config(
        transactions={"name": "name"},
        curate={"holdout_days": 4, "min_baskets_per_product": 20},
        rules={"blocked_products": [BLOCKED_PRODUCT], "sold_within_days": 3},
        train={"dimensions": 16, "max_epochs": 2},
        next_basket={"max_epochs": 1},
    )
    project.write_export("sales.csv", sales.to_csv(index=False))
    return project


@pytest.fixture(scope="module")
def backtested_project(spark, tmp_path_factory):
    def run_backtest(directory):
        create_project(directory, generate_sales()).run_cli("backtest", "--periods", 2)

    directory = conftest.get_shared_directory(tmp_path_factory, "backtested", run_backtest)
    return ProjectFixture.open_existing(directory)


@pytest.fixture
def backtested_copy(backtested_project, tmp_path):
    return backtested_project.copy_with_models(tmp_path / "copy")


def read_frame(project, name):
    return pd.DataFrame(project.read_table(name))


def list_files_containing(project, customer_id):
    """Searches the workspace's Parquet files, old versions included, and its Delta logs."""
    root = project.workspace.root
    paths = [path for path in root.rglob("*.parquet") if "mlflow" not in path.parts]
    texts = {path: pd.read_parquet(path).to_csv() for path in paths}
    texts |= {path: path.read_text() for path in root.glob("tables/*/_delta_log/*.json")}
    return [path for path, text in texts.items() if customer_id in text]


def test_every_period_and_the_mean_have_figures(backtested_project):
    figures = read_frame(backtested_project, "backtests")
    accuracy = figures.query("segment == 'all' and metric in ['accuracy_at_10', 'recall_at_10']")
    for model_name in (COMPLETION, NEXT_BASKET):
        rows = accuracy[(accuracy.model == model_name) & (accuracy.method == "basketry")]
        first, mean, second = rows.sort_values(["period_start", "period_end"]).itertuples()
        assert (first.period_start, second.period_start) == (FIRST_START, SECOND_START)
        assert mean.value == pytest.approx((first.value + second.value) / 2)
        assert 0 < mean.lower < mean.value < mean.upper
    assert {"basketry+history"} < set(accuracy.method)
    assert {"lift", "difference", "top_score_calibration"} < set(figures.metric)
    assert len(load_backtest_summaries(backtested_project.workspace)) == 2
    assert not (backtested_project.workspace.root / BACKTEST_DIRECTORY).exists()


def test_mlflow_run_has_the_means_and_the_table(backtested_copy):
    figures = stage.run_backtest(backtested_copy.config, 2, model_name=NEXT_BASKET)
    tracker = RunTracker(backtested_copy.config)
    run = max(tracker.list_own_runs(), key=lambda run: run.info.start_time)
    means = select_mean_figures(figures).to_pandas().set_index(["method", "segment", "metric"])
    expected = means.value.to_dict()["basketry", "all", "recall_at_10"]
    assert run.data.metrics["next-basket/basketry/all/recall_at_10"] == expected
    assert "backtests.csv" in [file.path for file in tracker.client.list_artifacts(run.info.run_id)]
    assert set(read_frame(backtested_copy, "backtests").model) == {COMPLETION, NEXT_BASKET}


def test_queries_describe_the_sales(backtested_project):
    sales = generate_sales().assign(day=lambda sales: pd.to_datetime(sales.time).dt.date)
    queries = read_frame(backtested_project, "backtest_queries")
    for query in queries.sample(60, random_state=0).itertuples():
        earlier = sales[(sales.customer == query.customer_id) & (sales.day <= query.score_date)]
        targets = {target["product_id"]: target["is_repeat"] for target in query.targets}
        basket = sales[sales.receipt == query.basket_id]
        assert sorted([*(query.products or ()), *targets]) == sorted(basket.sku)
        assert (basket.day.iloc[0] - query.score_date).days == 1
        assert query.earlier_trip_count == earlier.receipt.nunique()
        assert targets == {product_id: product_id in set(earlier.sku) for product_id in targets}
    trips = queries.query("model == @NEXT_BASKET")
    assert not trips.duplicated(["period_start", "customer_id"]).any()
    assert trips.earlier_trip_count.min() == 1


def test_lists_follow_the_rules_of_each_night(backtested_project):
    lists = read_frame(backtested_project, "backtest_lists")
    assert BLOCKED_PRODUCT not in set(lists.product_id)
    assert lists.query("product_id == @DISCONTINUED_PRODUCT").score_date.max() == date(2024, 3, 23)


def test_later_data_changes_no_list(backtested_project, tmp_path):
    sales = generate_sales()
    earlier, later = sales[sales.time < "2024-03-25"], sales[sales.time >= "2024-03-25"]
    # These cancel sales of the training data, and of the period's first days.
    refunds = earlier[::5].assign(qty="-1", time="2024-03-25 09:00:00")
    refunds["receipt"] = "refund-" + refunds.customer
    refunds["store"] = "north"
    guest_trips = pd.concat([later.assign(receipt=later.receipt + copy) for copy in "ab"])
    rewritten = [
        earlier,
        refunds,
        later.assign(sku=later.sku.replace({"011": "new", "022": DISCONTINUED_PRODUCT})),
        guest_trips.assign(customer=earlier.customer.iloc[-1], name="Renamed"),
    ]
    project = create_project(tmp_path, pd.concat(rewritten))
    project.update_config(gates={"max_reused_key_share": 1})

    def read_early_lists(project):
        lists = read_frame(project, "backtest_lists")
        lists = lists[lists.score_date < date(2024, 3, 24)]
        return lists.set_index(["query_id", "method", "rank"]).sort_index()

    with pytest.MonkeyPatch.context() as patch:
        interrupt_at_period(patch, SECOND_START)
        with pytest.raises(KeyboardInterrupt):
            stage.run_backtest(project.config, 2)

    assert "refunded" in set(read_frame(project, "rejected").reason)
    expected, actual = read_early_lists(backtested_project), read_early_lists(project)
    # Which of a customer's trips is sampled depends on the later ones.
    shared = expected.index.intersection(actual.index)
    assert len(shared) > 0.9 * len(expected)
    assert set(expected.loc[shared].model) == {COMPLETION, NEXT_BASKET}
    pd.testing.assert_frame_equal(actual.loc[shared], expected.loc[shared], atol=1e-5)


def test_anonymous_sales_are_backtested_without_blocked_categories(spark, tmp_path):
    sales = generate_sales().assign(category=lambda sales: "Group " + sales.sku.str[1])
    project = create_project(tmp_path, sales).update_config(
        transactions={"customer": None, "store": None, "category": "category"},
        rules={"blocked_categories": ["group 1"]},
    )

    figures = stage.run_backtest(project.config, 1).to_pandas()

    assert set(figures.model) == {COMPLETION}
    assert not figures.method.str.endswith("+history").any()
    assert not figures.segment.str.endswith("_customer").any()
    listed_groups = set(read_frame(project, "backtest_lists").product_id.str[:2])
    assert "01" not in listed_groups
    assert "02" in listed_groups


def interrupt_at_period(monkeypatch, start):
    prepare_period = stage._prepare_period

    def prepare_or_interrupt(config, period, model_names):
        if period.start == start:
            (config.local_directory / BACKTEST_DIRECTORY).mkdir()
            raise KeyboardInterrupt
        return prepare_period(config, period, model_names)

    monkeypatch.setattr(stage, "_prepare_period", prepare_or_interrupt)


def test_interrupted_backtest_resumes_after_its_finished_periods(backtested_copy, monkeypatch):
    expected = read_frame(backtested_copy, "backtest_lists")
    # This changes the fingerprint, and no list.
    config = backtested_copy.update_config(score={"active_days": 170}).config
    with pytest.MonkeyPatch.context() as patch:
        interrupt_at_period(patch, SECOND_START)
        with pytest.raises(KeyboardInterrupt):
            stage.run_backtest(config, 2, model_name=NEXT_BASKET)
    assert not (config.local_directory / BACKTEST_DIRECTORY).exists()
    score_methods, calls = stage.score_methods, []

    def record_call(config, spec, data, queries, settings, callbacks):
        calls.append((data.period.start, "basketry" in settings))
        return score_methods(config, spec, data, queries, settings, callbacks)

    monkeypatch.setattr(stage, "score_methods", record_call)
    stage.run_backtest(config, 2)

    # Basket completion is outdated too, and next-basket reuses its first period's settings.
    assert calls == [(FIRST_START, False), (SECOND_START, True), (SECOND_START, True)]
    key = ["query_id", "method", "rank"]
    actual = read_frame(backtested_copy, "backtest_lists")
    pd.testing.assert_frame_equal(
        actual.set_index(key).sort_index(), expected.set_index(key).sort_index(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("columns", "model_names"),
    [(["query_id"], [COMPLETION, NEXT_BASKET]), (["customer_id", "score_date"], [NEXT_BASKET])],
)
def test_own_lists_reproduce_own_figures_without_training(
    backtested_copy, monkeypatch, capsys, columns, model_names
):
    lists = read_frame(backtested_copy, "backtest_lists")
    lists = lists.query("method == 'basketry' and model in @model_names")
    path = backtested_copy.directory / "lists.csv"
    lists[[*columns, "product_id", "rank"]].to_csv(path, index=False)
    backtested_copy.write_sales("later.csv", "r1 001 1 31", "r1 002 1 31")
    monkeypatch.delattr(stage, "score_methods")

    backtested_copy.run_cli("backtest", "--periods", 2, "--compare", path)

    figures = read_frame(backtested_copy, "backtests").query("model in @model_names")
    key = ["model", "period_start", "period_end", "segment", "metric"]
    own, compared = (
        figures[(figures.method == method) & figures.metric.str.endswith("_at_10")]
        .drop(columns="method")
        .sort_values(key, ignore_index=True)
        for method in ("basketry", "compared")
    )
    pd.testing.assert_frame_equal(compared, own, check_exact=True)
    lifts = figures.query("method == 'basketry' and reference == 'compared' and metric == 'lift'")
    assert set(lifts.value) == {1}
    output = capsys.readouterr().out
    assert "has no list for 0 of" in output
    assert "basketry / compared" in output


def test_file_that_covers_no_query_is_an_error(backtested_copy):
    path = backtested_copy.directory / "lists.csv"
    path.write_text("customer_id,product_id,rank\nstranger,001,1\n")
    with pytest.raises(BasketryError, match="has no list for any query"):
        stage.run_backtest(backtested_copy.config, 2, str(path))
    with pytest.raises(BasketryError, match="do not apply to basket-completion"):
        stage.run_backtest(backtested_copy.config, 2, str(path), COMPLETION)


def test_customer_who_is_forgotten_during_training_is_in_no_file(backtested_copy, monkeypatch):
    queries = read_frame(backtested_copy, "backtest_queries")
    # An id of three digits is no prefix of another.
    is_candidate = (queries.customer_id.str.len() == 10) & (queries.period_start == SECOND_START)
    customer_id = queries[is_candidate].groupby("customer_id").model.nunique().idxmax()
    config = backtested_copy.update_config(lock_timeout=0.1).config
    score_methods, calls = stage.score_methods, []

    def forget_and_score(*arguments):
        calls.append(len(list_files_containing(backtested_copy, customer_id)))
        if len(calls) == 1:
            forget_customers(config, [customer_id])
            assert list_files_containing(backtested_copy, customer_id) == []
        return score_methods(*arguments)

    monkeypatch.setattr(stage, "score_methods", forget_and_score)
    stage.run_backtest(config, 1, model_name=NEXT_BASKET)

    assert calls[0] > 0
    assert calls[1:] == [0]
    assert list_files_containing(backtested_copy, customer_id) == []
    assert set(read_frame(backtested_copy, "backtest_lists").model) == {COMPLETION, NEXT_BASKET}
