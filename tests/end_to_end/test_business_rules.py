"""Business rules and attributions in batch scoring, on the command line and in MLflow."""

import mlflow
import pandas as pd
import pytest

from basketry.jobs.curation.stage import curate_transactions
from basketry.jobs.inference.stage import score_predictions
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.operations.maintain import maintain_tables
from basketry.ml.data.rule_loader import load_rules
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.rule_copies import get_model_id
from basketry.ml.stages.promote import promote_model, refresh_champion_rules, rollback_model
from basketry.ml.stages.train import train_model
from basketry.model_families import COMPLETION, NEXT_BASKET
from tests.support.prediction_commands import get_product_ids, run_json_command
from tests.support.project import generate_export


def test_batch_completions_are_attributed_to_products_of_their_basket(trained_project):
    purchases = set(trained_project.read_rows("transactions", "basket_id", "product_id"))
    attributions = set(trained_project.read_rows("basket_completions", "basket_id", "because_of"))
    assert attributions
    assert attributions <= purchases


def test_changed_rules_apply_to_batch_scoring_cli_and_mlflow(trained_project, tmp_path, capsys):
    project = trained_project.copy_with_models(tmp_path).update_config(
        rules={"blocked_products": ["011"]},
        availability={"path": "exports/range.csv", "product": "sku", "store": "store"},
    )
    assortments = {
        store_id: [f"0{theme}{item}" for theme in themes for item in range(6)]
        for store_id, themes in (("north", range(5)), ("south", range(5, 10)))
    }
    lines = [
        f"{store_id},{product_id}\n"
        for store_id, product_ids in assortments.items()
        for product_id in product_ids
    ]
    project.write_export("range.csv", "store,sku\n" + "".join(lines))
    ingest_exports(project.config)
    score_predictions(project.config)
    assortments["north"].remove("011")
    store_by_basket = dict(project.read_rows("transactions", "basket_id", "store_id"))
    rows = project.read_rows("basket_completions", "basket_id", "product_id")
    assert len(rows) == 500
    assert all(product in assortments[store_by_basket[basket]] for basket, product in rows)
    assert ("011",) not in project.read_rows("related_products", "related_id")

    result = run_json_command(project, capsys, "complete", "010", "--store", "north")
    completion_ids = get_product_ids(result["products"])
    assert len(set(completion_ids) & set(assortments["north"])) == 10
    assert [str(promote_model(project.config).version) for _ in range(2)] == ["2", "2"]
    model = mlflow.pyfunc.load_model("models:/basket-completion@champion")
    frame = pd.DataFrame({"products": [["010"]], "store_id": "north"})
    assert model.predict(frame)["products"][0] == completion_ids

    batch_rows = [
        row for row in project.read_table("next_baskets") if row["customer_id"] == "shopper7"
    ]
    result = run_json_command(project, capsys, "next", "shopper7")
    next_basket_ids = get_product_ids(result["products"])
    assert next_basket_ids == get_product_ids(sorted(batch_rows, key=lambda row: row["rank"]))
    assert any(set(next_basket_ids) <= set(product_ids) for product_ids in assortments.values())


def test_discontinued_product_is_not_recommended(trained_project, tmp_path, capsys):
    project = trained_project.copy_with_models(tmp_path)
    project.update_config(rules={"sold_within_days": 3})
    assert "011" in load_rules(project.config).sold_lately
    export = generate_export(400, day_count=4, first_day=30).replace(",011,", ",012,")
    project.write_export("april.csv", export)
    ingest_exports(project.config)
    result = run_json_command(project, capsys, "complete", "010")
    assert "011" not in get_product_ids(result["products"])


def test_maintenance_applies_current_blocked_categories_to_mlflow_champion(
    trained_project, tmp_path
):
    project = trained_project.copy_with_models(tmp_path).update_config(
        products={"path": "exports/list.csv", "product": "sku", "category": "kind"},
        rules={"blocked_categories": ["beer"]},
    )
    project.write_export("list.csv", "sku,kind\n011,Beer\n012,Tea\n")
    curate_transactions(project.config)
    maintain_tables(project.config)
    model = mlflow.pyfunc.load_model("models:/basket-completion@champion")
    recommended_ids = model.predict(pd.DataFrame({"products": [["010"]]}))["products"][0]
    assert "011" not in recommended_ids
    assert "012" in recommended_ids


def write_assortments(project, *unavailable_ids):
    """The south store lacks group 2, and both stores lack `unavailable_ids`."""
    lines = [
        f"{store_id},0{group}{item}\n"
        for store_id in ("north", "south")
        for group in range(10)
        for item in range(6)
        if f"0{group}{item}" not in unavailable_ids and (store_id, group) != ("south", 2)
    ]
    project.write_export("range.csv", "store,sku\n" + "".join(lines))


def read_batch_lists(project, table_name, key_column):
    """Returns the ranked product ids of the latest score date, by `key_column`."""
    rows = pd.DataFrame(project.read_table(table_name)).sort_values("rank")
    rows = rows[rows["score_date"] == rows["score_date"].max()]
    return rows.groupby(key_column)["product_id"].apply(list).to_dict()


@pytest.mark.parametrize("rule", ["availability", "sold_within_days"])
def test_after_a_night_every_interface_gives_the_same_lists(
    trained_project, tmp_path, capsys, rule
):
    project = trained_project.copy_with_models(tmp_path)
    export = generate_export(120, day_count=2, first_day=30)
    if rule == "availability":
        write_assortments(project, "011")
        settings = {"path": "exports/range.csv", "product": "sku", "store": "store"}
        project.update_config(availability=settings)
    else:
        export = export.replace(",011,", ",012,")
        project.update_config(rules={"sold_within_days": 2})
    # Without a customer there is no history, which the command line cannot pass.
    project.write_export("april.csv", export + "guest,010,1,2024-04-01 10:00,,north,Item\n")
    for run_stage in (ingest_exports, score_predictions, maintain_tables):
        run_stage(project.config)

    table_versions = project.get_table_versions()
    score_predictions(project.config)  # A rule copy is not a new model.
    assert project.get_table_versions() == table_versions

    lines = pd.DataFrame(project.read_table("transactions")).sort_values("product_id")
    baskets = lines.groupby("basket_id").agg(
        products=("product_id", list),
        **{name: (name, "first") for name in ("timestamp", "store_id", "customer_id")},
    )
    baskets = baskets.sort_values(["timestamp", "basket_id"])

    completion_model = mlflow.pyfunc.load_model(f"models:/{COMPLETION}@champion")
    batch_completions = read_batch_lists(project, "basket_completions", "basket_id")
    queries = baskets.loc[list(batch_completions)]
    queries["history"] = [
        baskets["products"][
            (baskets["customer_id"] == query.customer_id) & (baskets["timestamp"] < query.timestamp)
        ].sum()
        or []
        for query in queries.itertuples()
    ]
    predictions = completion_model.predict(queries.drop(columns="customer_id"))
    assert predictions["products"].to_dict() == batch_completions
    assert {"012", "013"} < set(batch_completions["guest"])
    assert "011" not in batch_completions["guest"]
    for store_id in ("north", "south"):
        query = pd.DataFrame({"products": [[" 010", "020.0"]], "store_id": f"{store_id}\xa0"})
        result = run_json_command(
            project, capsys, "complete", "010.0", "020 ", "--store", f" {store_id}"
        )
        product_ids = get_product_ids(result["products"])
        assert product_ids == completion_model.predict(query)["products"][0]
        assert ("021" in product_ids) == (store_id == "north" or rule != "availability")

    next_basket_model = mlflow.pyfunc.load_model(f"models:/{NEXT_BASKET}@champion")
    batch_next_baskets = read_batch_lists(project, "next_baskets", "customer_id")
    histories = baskets.groupby("customer_id").agg(
        baskets=("products", list), timestamps=("timestamp", list), store_id=("store_id", "last")
    )
    predictions = next_basket_model.predict(histories.assign(as_of="2024-04-01"))
    assert predictions["products"].to_dict() == batch_next_baskets
    assert not any("011" in product_ids for product_ids in batch_next_baskets.values())
    result = run_json_command(project, capsys, "next", " shopper7\xa0")
    assert get_product_ids(result["products"]) == batch_next_baskets["shopper7"]


def test_rule_copies_do_not_affect_training_promotion_or_rollback(trained_project, tmp_path):
    project = trained_project.copy_with_models(tmp_path)
    registry = ModelRegistry(project.config)
    first_champion = registry.require_champion()
    registry.set_alias("challenger", registry.copy_version(first_champion, {}, {}))
    second_champion = promote_model(project.config, force=True)

    def block_products(*product_ids):
        config = project.update_config(rules={"blocked_products": list(product_ids)}).config
        return refresh_champion_rules(config, registry, registry.require_champion())

    assert block_products("not in the vocabulary").version == second_champion.version
    copies = [block_products("011"), block_products("012")]
    assert [int(copy.version) for copy in copies] == [3, 4]
    assert {get_model_id(copy) for copy in copies} == {get_model_id(second_champion)}
    assert int(train_model(project.config).version) == 4
    assert int(promote_model(project.config).version) == 4
    assert "comparison" not in registry.require_champion().tags

    restored = rollback_model(project.config, COMPLETION)
    assert get_model_id(restored) == get_model_id(first_champion) != get_model_id(second_champion)
    model = mlflow.pyfunc.load_model(f"models:/{COMPLETION}@champion")
    recommended_ids = model.predict(pd.DataFrame({"products": [["010"]]}))["products"][0]
    assert {"011", "012"} & set(recommended_ids) == {"011"}
    assert promote_model(project.config).version == restored.version
