import pytest

from basketry.errors import BasketryError, GateError
from basketry.expectations.runner import Check, run_gate
from basketry.jobs.ingestion.stage import ingest_exports
from tests.support.project import ProjectFixture, generate_export

NUMERIC_CUSTOMER_EXPECTATION = {
    "type": "expect_column_values_to_match_regex",
    "column": "customer_id",
    "regex": "^[0-9]+$",
}


def set_custom_expectation(project, **overrides):
    expectation = NUMERIC_CUSTOMER_EXPECTATION | overrides
    return project.update_config(gates={"expectations": {"transactions": [expectation]}})


def test_custom_expectation_gates_a_batch_without_storing_customer_ids(trained_project, tmp_path):
    project = trained_project.copy_without_models(tmp_path)
    project.write_export("daily.csv", generate_export(50, day_count=1, first_day=30))
    with pytest.raises(GateError, match='expect_column_values_to_match_regex on "customer_id"'):
        ingest_exports(set_custom_expectation(project).config)
    output_directory = project.workspace.root / "expectations"
    index_page = (output_directory / "data_docs" / "index.html").read_text()
    assert all(suite in index_page for suite in ("transactions-own", "baskets", "predictions"))
    output_files = [path for path in output_directory.rglob("*") if path.is_file()]
    assert not [path for path in output_files if b"shopper" in path.read_bytes()]

    ingest_exports(set_custom_expectation(project, regex="^s").config)
    assert any(purchase.startswith("r30-") for purchase in project.list_purchases())


def test_unknown_expectation_type_suggests_the_closest_match(tmp_path):
    project = set_custom_expectation(ProjectFixture(tmp_path), type="expect_column_to_exists")
    checks = [Check("purchases", 1, "No line is a purchase.", min_value=1)]
    with pytest.raises(BasketryError, match='Did you mean "expect_column_to_exist"'):
        run_gate(project.config, "transactions", checks, None)


def test_custom_expectations_store_no_observed_value_or_spark_error(project, spark):
    expectations = [
        {"type": "expect_column_values_to_be_between", "min_value": 1},
        {"type": "expect_column_mean_to_be_between", "min_value": 1},
        {"type": "expect_column_distinct_values_to_be_in_set", "value_set": ["a"]},
        {"type": "expect_column_most_common_value_to_be_in_set", "value_set": ["a"]},
        {"type": "expect_column_max_to_be_between", "max_value": "2024-01-01"},
    ]
    expectations = [entry | {"column": "customer_id"} for entry in expectations]
    project.update_config(gates={"expectations": {"transactions": expectations}})
    frame = spark.createDataFrame([("shopper1",)], "customer_id string")
    with pytest.raises(GateError) as raised:
        run_gate(project.config, "transactions", [Check("purchases", 1, "", min_value=1)], frame)
    assert str(raised.value).count("failed (gates.expectations") == len(expectations)
    output_directory = project.workspace.root / "expectations"
    (page,) = output_directory.glob("data_docs/validations/transactions-own/**/*.html")
    assert "The expectation cannot be evaluated" in page.read_text()
    output_files = [path for path in output_directory.rglob("*") if path.is_file()]
    assert not [path for path in output_files if b"shopper" in path.read_bytes()]
