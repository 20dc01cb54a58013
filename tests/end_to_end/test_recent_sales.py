"""The recent sales of a model follow the purchases, in every interface, without training."""

from datetime import date, timedelta
from itertools import pairwise

import mlflow
import pandas as pd
import pytest

from basketry.jobs.inference.stage import score_predictions
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.operations.maintain import maintain_tables
from basketry.jobs.operations.monitor import monitor_predictions
from basketry.ml.completion.fallback import build_fallback_files
from basketry.ml.data.dataset import UNIX_EPOCH, load_dataset
from basketry.ml.data.nightly_inputs import load_recent_sales, refresh_model_files
from basketry.ml.data.rule_loader import load_rules
from basketry.ml.model_spec import SERVING_WEIGHTS
from basketry.ml.models.recent_sales import RECENT_SALES_FILE, serialize_daily_sales
from basketry.ml.models.serialization import deserialize_table
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import build_nightly_input_tags, get_model_id
from basketry.ml.stages.promote import refresh_champion_rules
from tests.support.prediction_commands import get_product_ids, run_json_command

CSV_HEADER = "receipt,sku,qty,time,customer,store,name\n"
APRIL_1 = date(2024, 4, 1)


def format_sales(day, product_id, basket_count):
    """Returns CSV lines for baskets of `product_id` and 010, without customers."""
    return "".join(
        f"{day}-{index},{sku},1,{day} 10:00,,north,Item {sku}\n"
        for index in range(basket_count)
        for sku in (product_id, "010")
    )


def read_sales(config, *dates):
    rows = deserialize_table(load_recent_sales(config, *dates)).to_pylist()
    return {(UNIX_EPOCH + timedelta(row["day"]), row["product_id"]): row["baskets"] for row in rows}


def test_sales_of_transactions_equal_those_of_the_shards(trained_project, trained_dataset):
    expected = serialize_daily_sales(trained_dataset.daily_sales)
    assert load_recent_sales(trained_project.config) == expected
    assert RECENT_SALES_FILE not in refresh_model_files(trained_project.config, {})


def test_sales_end_on_a_complete_day_and_reach_back_for_older_baskets(project):
    days = [APRIL_1 - timedelta(age) for age in range(60)]
    project.write_export(
        "sales.csv",
        CSV_HEADER
        + "".join(format_sales(day, "a", 8) for day in days)
        + "late,b,1,2024-04-01 23:59,,north,Item\nlate,c,1,2024-04-02 00:01,,north,Item\n"
        + "late,b,2,2024-04-01 23:58,,north,Item\n"
        + format_sales(date(2024, 4, 4), "mistyped", 1),
    )
    ingest_exports(project.config)
    assert read_sales(project.config) == {
        **{(day, sku): 8 for day in days[:35] for sku in ("a", "010")},
        (APRIL_1, "b"): 1,
        (APRIL_1, "c"): 1,
    }
    assert read_sales(project.config, days[10]) == {
        (day, sku): 8 for day in days[10:45] for sku in ("a", "010")
    }
    assert min(read_sales(project.config, None, days[20])) == (days[48], "010")


def test_new_sales_reach_batch_scoring_cli_and_mlflow(trained_project, tmp_path, capsys):
    """The served model ranks by the last days' sales alone."""
    project = trained_project.copy_with_models(tmp_path)
    config = project.update_config(next_basket={"enabled": False}).config
    registry = ModelRegistry(config)
    files = build_fallback_files(load_dataset(config), "popularity", "lift 1 0 0")
    tags = build_nightly_input_tags(files[SERVING_WEIGHTS], load_rules(config))
    original = registry.copy_version(registry.require_champion(), files, tags)
    registry.set_alias("champion", original)
    assert refresh_champion_rules(config, registry, original) is original

    days = [date(2024, 3, 31), APRIL_1, date(2024, 4, 2)]
    best_sellers = ["021", "032", "043"]
    export = "".join(
        format_sales(day, product_id, 150)
        for day, product_id in zip(days, best_sellers, strict=True)
    )
    project.write_export("april.csv", CSV_HEADER + export)
    ingest_exports(config)
    score_predictions(config)
    monitor_record = monitor_predictions(config)
    maintain_tables(config)
    copy = registry.require_champion()
    assert copy.version != original.version
    assert get_model_id(copy) == get_model_id(original)
    assert refresh_champion_rules(config, registry, copy) is copy
    table_versions = project.get_table_versions()
    score_predictions(config)
    assert monitor_predictions(config).fingerprint == monitor_record.fingerprint
    assert project.get_table_versions() == table_versions

    model = mlflow.pyfunc.load_model("models:/basket-completion@champion")
    rows = pd.DataFrame(project.read_table("basket_completions")).sort_values("rank")
    for day, (previous_best_seller, best_seller) in zip(
        days[1:], pairwise(best_sellers), strict=True
    ):
        batch = rows[rows["basket_id"] == f"{day}-0"]
        assert batch["product_id"].iloc[0] == previous_best_seller
        query = pd.DataFrame({"products": [["010", best_seller]], "timestamp": pd.Timestamp(day)})
        assert model.predict(query)["scores"][0] == pytest.approx(batch["score"].tolist(), 1e-4)
    cli_ids = get_product_ids(run_json_command(project, capsys, "complete", "010")["products"])
    assert cli_ids[:3] == best_sellers[::-1]
    assert cli_ids == model.predict(pd.DataFrame({"products": [["010"]]}))["products"][0]
