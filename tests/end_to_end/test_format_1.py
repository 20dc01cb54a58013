"""The current code opens and extends a workspace in storage format 1.

A failure means that an upgrade breaks users' stored data. Add a migration: do not regenerate the
fixture. Its champions are networks. Version 2 of both base models serves a baseline, and is the
champion that version 3 replaced.
"""

import json

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from basketry.ml.training.loop import Learner
from tests.support.format_1 import EXPECTED, StoredProject, normalize_rows, split_floats

COMPLETION, NEXT_BASKET, TASK = "basket-completion", "next-basket", "coupons"
BASE_MODELS = [COMPLETION, NEXT_BASKET]
CHAMPIONS = {COMPLETION: 3, NEXT_BASKET: 3, TASK: 1}
MODEL_VERSIONS = [
    (model, version) for model, last in CHAMPIONS.items() for version in range(1, last + 1)
]
FORGOTTEN_CUSTOMER = EXPECTED["forgotten_customer"]
NEW_PRODUCT = "1000"


def assert_close(actual, expected):
    """Floats may differ between CPUs and library versions. All other values must be equal."""
    actual_exact, actual_floats = split_floats(actual)
    expected_exact, expected_floats = split_floats(expected)
    assert actual_exact == expected_exact
    assert actual_floats == pytest.approx(expected_floats, abs=1e-4, rel=1e-3)


def get_expected_rows(table):
    return normalize_rows(EXPECTED["tables"][table])


def get_expected_predictions(model, version):
    return EXPECTED["models"][model]["predictions"][str(version)]


@pytest.fixture
def project(spark, tmp_path):
    return StoredProject.extract_to(tmp_path)


@pytest.fixture(scope="module")
def read_only_project(tmp_path_factory):
    return StoredProject.extract_to(tmp_path_factory.mktemp("format_1"))


@pytest.fixture(scope="module")
def extended_project(spark, tmp_path_factory):
    """Curated after a new export with a new product, the forgotten customer and an old receipt of
    theirs. Tests that write use `copy_to`."""
    project = StoredProject.extract_to(tmp_path_factory.mktemp("format_1_extended"))
    old_orders = (project.root / "exports" / "orders" / "history.csv").read_text().splitlines()
    old_receipt = next(line.split(",")[0] for line in old_orders if FORGOTTEN_CUSTOMER in line)
    project.write_export(
        "orders/late.csv",
        "receipt,customer,store,time,payment",
        "late-1,customer01,east,2024-03-05 10:00,card",
        f"late-2,{FORGOTTEN_CUSTOMER},north,2024-03-05 11:00,card",
    )
    project.write_export(
        "lines/late.csv",
        "receipt,sku,qty",
        f"late-1,{NEW_PRODUCT},1",
        "late-1,1200,1",
        "late-2,1400,1",
        f"{old_receipt},1400,1",
    )
    project.run_command("curate")
    return project


@pytest.mark.parametrize("table", EXPECTED["tables"])
def test_deltalake_reads_the_stored_rows(read_only_project, table):
    assert read_only_project.read_table(table) == get_expected_rows(table) != []


@pytest.mark.parametrize("table", EXPECTED["tables"])
def test_spark_reads_the_stored_rows(spark, read_only_project, table):
    rows = spark.read.format("delta").load(read_only_project.get_table_path(table)).toArrow()
    assert normalize_rows(rows.to_pylist()) == get_expected_rows(table)


@pytest.mark.parametrize(("model", "version"), MODEL_VERSIONS)
def test_stored_code_reproduces_predictions(read_only_project, model, version):
    predictions = read_only_project.predict_with_stored_code(model, version)
    assert_close(predictions, get_expected_predictions(model, version))


@pytest.mark.parametrize(("model", "version"), MODEL_VERSIONS)
def test_current_code_reproduces_predictions(read_only_project, model, version):
    predictions = read_only_project.predict_with_current_code(model, version)
    assert_close(predictions, get_expected_predictions(model, version))


@pytest.mark.parametrize("command", EXPECTED["queries"])
def test_query_command_reproduces_its_output(read_only_project, capsys, command):
    read_only_project.run_command(command)
    assert_close(json.loads(capsys.readouterr().out), EXPECTED["queries"][command])


def test_every_stage_is_up_to_date(project):
    """Fails if a settings digest, a stage's fingerprint or a stored field name changes."""
    table_versions = project.get_table_versions()
    for command in ("curate", "train", "promote", "finetune", "score", "monitor"):
        project.run_command(command)
        assert project.get_table_versions() == table_versions, command
    for model, version in CHAMPIONS.items():
        assert project.get_aliases(model) == {"champion": version}
    # Each field of the file manifest has a default, so a renamed field would load without an error.
    stages = json.loads((project.root / "workspace" / "published.json").read_text())["stages"]
    stored_metadata, current_metadata = (
        {
            path: value
            for path, value in split_floats(record["ingest"]["facts"])[0].items()
            if path[-1] != "stamp"  # It depends on the inode, which extraction changes.
        }
        for record in (EXPECTED["stages"], stages)
    )
    assert stored_metadata.items() <= current_metadata.items()


def test_new_export_appends_only_its_own_lines(extended_project):
    """The stored rows include baskets that the overwritten `daily.csv` no longer has."""
    rows, rejected_rows = map(extended_project.read_table, ("transactions", "rejected"))
    for row in rows + rejected_rows:
        assert (row.pop("price"), row.pop("original_quantity")) == (None, None)
    old_rows = [row for row in rows if row["basket_id"] != "late-1"]
    assert old_rows == get_expected_rows("transactions")
    assert [row["product_id"] for row in rows if row["basket_id"] == "late-1"] == ["1000", "1200"]
    assert rejected_rows == get_expected_rows("rejected")


def test_forgotten_customer_stays_out_of_every_table(extended_project):
    exports = (extended_project.root / "exports" / "orders").iterdir()
    lines = [line for export in exports for line in export.read_text().splitlines()]
    receipts = {line.split(",")[0] for line in lines if FORGOTTEN_CUSTOMER in line}
    assert receipts > {"late-2"}
    for table in EXPECTED["tables"]:
        values = split_floats(extended_project.read_table(table))[0].values()
        assert not {FORGOTTEN_CUSTOMER, *receipts}.intersection(map(str, values)), table


def test_curation_keeps_the_holdout_assignment(extended_project):
    """A changed hash salt would move customers that the stored models trained on into test."""
    actual, expected = (
        {row["customer_id"]: row["holdout_draw"] for row in rows}
        for rows in (extended_project.read_table("histories"), get_expected_rows("histories"))
    )
    assert actual == expected


def test_scoring_reproduces_the_stored_predictions(project):
    table_versions = project.get_table_versions()
    project.update_config(score={"active_days": 181})  # Changes the digest, not the customers.
    project.run_command("score")
    for table in ("basket_completions", "next_baskets", "task_scores", "related_products"):
        assert project.get_table_versions()[table] > table_versions[table]
        rows = project.read_table(table)
        if table != "related_products":
            assert {row.pop("has_lookahead") for row in rows} == {False}
        assert_close(normalize_rows(rows), get_expected_rows(table))


@pytest.mark.parametrize("model", BASE_MODELS)
def test_retrained_model_is_compared_with_the_stored_champion(extended_project, tmp_path, model):
    project = extended_project.copy_to(tmp_path)
    project.run_command(f"train --model {model}")
    assert project.get_aliases(model) == {"champion": 3, "challenger": 4}
    project.run_command(f"promote --model {model}")
    comparison = json.loads(project.get_model_version(model, 4).tags["comparison"])
    assert comparison["champion"] == 3
    project.run_command(f"promote --model {model} --force")
    assert project.get_aliases(model) == {"champion": 4}
    project.run_command(f"rollback {model}")
    assert project.get_aliases(model) == {"champion": 3, "challenger": 4}


@pytest.mark.parametrize("model", BASE_MODELS)
def test_warm_start_copies_the_stored_parameters(extended_project, tmp_path, monkeypatch, model):
    project = extended_project.copy_to(tmp_path)
    project.update_config(train={"warm_start": True, "seed": 1})
    parameter_names = set()

    def skip_epoch(learner, *arguments):
        """Without optimizer steps, the registered parameters are the initial ones."""
        parameter_names.update(dict(learner.network.named_parameters()))
        return {"train/loss": 0.0}

    monkeypatch.setattr(Learner, "run_epoch", skip_epoch)
    project.run_command(f"train --model {model} --train-only")

    def load_evaluation_weights(version):
        directory = project.get_model_directory(model, version) / "artifacts" / "twin"
        state = load_file(directory / "weights.safetensors")
        parameters = {name: state[name] for name in parameter_names - {"table", "covariates"}}
        rows = pq.read_table(directory / "rows.parquet").to_pylist()
        for index, row in enumerate(rows):
            parameters[f"row {row['name']}"] = state["table"][index]
            parameters[f"accumulator {row['name']}"] = torch.tensor(row["squares"])
        tokens = [
            f"token {covariate['name']} {level}"
            for covariate in json.loads((directory / "model.json").read_text())["covariates"]
            for level in ("", *covariate["levels"])
        ]
        return parameters | dict(zip(tokens, state.get("covariates", []), strict=True))

    stored, initial = load_evaluation_weights(3), load_evaluation_weights(4)
    assert {"row id 1100", "row stem 2 11", "row category tea", "row organic"} < stored.keys()
    assert f"row id {NEW_PRODUCT}" in initial.keys() - stored.keys()
    del stored["row "], stored["accumulator "]  # The padding row is not copied.
    torch.testing.assert_close({name: initial[name] for name in stored}, stored, rtol=0, atol=0)


@pytest.mark.parametrize("model", BASE_MODELS)
def test_new_rules_reissue_the_stored_champion(project, model):
    expected = get_expected_predictions(model, 3)
    blocked_product, runner_up = expected["products"][0][:2]
    project.update_config(rules={"blocked_products": ["1105", blocked_product]})
    project.run_command(f"promote --model {model}")
    assert project.get_aliases(model) == {"champion": 4}
    predictions = project.predict_with_stored_code(model, 4)
    assert all(blocked_product not in products for products in predictions["products"])
    assert predictions["products"][0][0] == runner_up
    assert predictions["scores"][0][0] == pytest.approx(expected["scores"][0][1], rel=1e-3)


@pytest.mark.parametrize("model", BASE_MODELS)
def test_rollback_restores_the_stored_baseline(project, model):
    project.run_command(f"rollback {model}")
    assert project.get_aliases(model) == {"champion": 2, "challenger": 3}
    project.run_command(f"promote --model {model} --force")
    assert project.get_aliases(model) == {"champion": 3}


def test_finetuning_uses_the_stored_examples_and_champion(project):
    project.update_config(train={"seed": 1})
    project.run_command("finetune --train-only")
    assert project.get_aliases(TASK) == {"champion": 1, "challenger": 2}
    assert f"{COMPLETION} version 3" in project.get_model_version(TASK, 2).tags["base"]
    project.run_command(f"promote --model {TASK}")
    assert json.loads(project.get_model_version(TASK, 2).tags["comparison"])["champion"] == 1
