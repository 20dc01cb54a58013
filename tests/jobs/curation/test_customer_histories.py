"""Curation of the `histories` table."""

import random

import torch

from basketry.jobs.curation.stage import curate_transactions
from basketry.ml.data.dataset import load_dataset
from basketry.ml.data.splits import TEST
from basketry.ml.model_spec import list_supported_recommenders
from basketry.ml.models.histories import Histories
from tests.support.project import ProjectFixture
from tests.support.repeat_customers import (
    FIRST_DAY,
    TEMPORAL_SPLIT,
    build_history_table,
    format_export,
    generate_trips,
    to_date,
    train_small_model,
)


def test_test_period_affects_no_feature_and_no_prediction(spark, tmp_path):
    original_trips, rng = generate_trips(), random.Random(1)
    test_from, last_day = TEMPORAL_SPLIT.test_from, TEMPORAL_SPLIT.last_day
    test_days = range(test_from, last_day + 1)
    earlier_trips = {
        customer: [(day, basket) for day, basket in trips if day < test_from]
        for customer, trips in original_trips.items()
    }
    products = ["000", "077", "0-new", "new", "008x"]
    modified_trips = {
        customer: earlier_trips.get(customer, [])
        + [(day, rng.sample(products, 3)) for day in test_days[::3]]
        for customer in [*original_trips, "a newcomer", "zed"]
    }
    # Enough trips to classify the id as a guest id, if the test period counted.
    modified_trips["shopper0"] += [(day, ["000"]) for day in test_days] * 20

    def get_modified_name(day, product):
        return f"Item {product}" if day < test_from else "Something else"

    def compute_features_and_logits(directory_name, export):
        project = ProjectFixture(tmp_path / directory_name)
        project.update_config(transactions={"name": "name"}).write_export("sales.csv", export)
        curate_transactions(project.config)
        customers = load_dataset(project.config).customer_histories
        assert customers.split_strategy == TEMPORAL_SPLIT
        model = train_small_model(customers).model
        index_count = int(customers.build_vocabulary(TEST).known_mask.sum()) + 1
        inputs = build_history_table(*earlier_trips.values(), as_of=test_from - 1)
        logits = model.compute_logits(Histories.from_table(inputs, model.vocabulary, last_day))
        (histories,) = customers.iterate_visible_histories(TEST)
        return {
            "products": histories.trips.products,
            "days": histories.days,
            "lengths": histories.lengths,
            "sales_features": model.sales_trends.features[:, :index_count],
            "logits": logits[:, :index_count],
        }

    torch.testing.assert_close(
        compute_features_and_logits("original", format_export(original_trips)),
        compute_features_and_logits("modified", format_export(modified_trips, get_modified_name)),
    )


def test_histories_summarize_purchases_and_exclude_guests(project, caplog, capsys):
    trips = {
        "ann": [(FIRST_DAY, ["tea", "jam"]), (FIRST_DAY + 6, ["tea"]), (FIRST_DAY + 6, ["tea"])],
        "bob": [(FIRST_DAY + 9, ["jam"])],
        "": [(FIRST_DAY + day, ["tea"]) for day in range(9)],
        "staff": [(FIRST_DAY, ["tea"])] * 2,
        "0000": [(FIRST_DAY + index % 9, ["tea"]) for index in range(90)],
        "hotel": [(FIRST_DAY + index % 9, ["tea"]) for index in range(90)],
    }
    project.write_export("sales.csv", format_export(trips))
    project.update_config(curate={"guests": ["staff"], "not_guests": ["hotel"]})
    curate_transactions(project.update_config(gates={"max_single_product_share": 1}).config)
    rows = {row["customer_id"]: row for row in project.read_table("histories")}
    assert rows.keys() == {"ann", "bob", "hotel"}
    log_text = "\n".join(caplog.messages)
    assert "count as guests: 1." in log_text
    assert "0000" not in log_text
    project.run_cli("status")
    assert '"0000"' in capsys.readouterr().out
    assert rows["ann"]["baskets"] == [["jam", "tea"], ["tea"], ["tea"]]
    assert rows["ann"]["as_of"] == to_date(FIRST_DAY + 9)
    assert sorted(tuple(summary.values()) for summary in rows["ann"]["habits"]) == [
        ("jam", 1, 9, None),
        ("tea", 3, 3, 3),
    ]


def test_next_basket_is_skipped_without_repeat_customers_in_training(project, caplog, capsys):
    trips = [(FIRST_DAY + day, ["tea", "jam"]) for day in range(16)]
    project.write_export("a.csv", format_export({"": trips, "ann": trips[-4:]}))
    curate_transactions(project.config)
    assert "No customer has two trips before 2024-01-13" in "\n".join(caplog.messages)
    assert list_supported_recommenders(load_dataset(project.config)) == ["basket-completion"]
    capsys.readouterr()
    project.run_cli("train", "--model", "next-basket")
    assert "no customer histories" in capsys.readouterr().out
