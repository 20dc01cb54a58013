"""`basketry init`, then ingestion without an edit, on the invented and the public exports."""

import os
import shutil
from datetime import date
from pathlib import Path

import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion import preview
from tests.support.initialized_project import ingest_and_count, initialize_project
from tests.support.memory_store import MemoryProject, SparkProject

CASES_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "exports"
DATA_DIRECTORY = Path(os.environ.get("BASKETRY_TEST_DATA", "data"))
# Purchases, baskets, products, customers.
EXPECTED_COUNTS = {
    "order-number-per-customer": (12, 6, 7, 3),
    "japanese-receipts": (6, 3, 3, 2),
    "shopify-two-shops": (7, 6, 6, 4),
    "list-in-cell": (11, 5, 4, 3),
    "wide-items": (11, 5, 4, 0),
    "one-hot": (11, 5, 4, 0),
    "odoo-continuation": (7, 3, 4, 2),
    "event-log": (3, 2, 2, 2),
    "woocommerce-status": (4, 2, 4, 2),
    "shopify-preview-cancelled": (2, 1, 2, 1),
    "olist-date-column": (4, 3, 3, 2),
    "star-schema": (5, 3, 3, 2),
    "workbook-returns-sheet": (5, 3, 3, 2),
    "json-lines": (5, 3, 3, 2),
    "gbk-advice": (5, 3, 4, 0),
    "mixed-encodings": (2, 2, 1, 1),
    "adjustable-flagged": (4, 2, 3, 0),
    "xlsx-merged": (3, 2, 3, 2),
}
PREVIEW_FORMAT = "{} purchases, {} baskets, {} products, {} customers."


def initialize_case(directory, case, project_type=MemoryProject):
    shutil.copytree(CASES_DIRECTORY / case, directory / "exports")
    return initialize_project(directory, project_type=project_type)


@pytest.mark.parametrize("case", EXPECTED_COUNTS)
def test_preview_and_ingestion_have_the_expected_counts(tmp_path, capsys, case):
    project = initialize_case(tmp_path, case)
    output = capsys.readouterr().out
    assert ingest_and_count(project) == EXPECTED_COUNTS[case]
    assert PREVIEW_FORMAT.format(*EXPECTED_COUNTS[case]) in output
    assert "Next, run" in output
    assert "exclude_products" not in output


def test_spark_ingestion_equals_the_preview(spark, tmp_path, capsys):
    project = initialize_case(tmp_path, "olist-date-column", SparkProject)
    assert PREVIEW_FORMAT.format(*ingest_and_count(project)) in capsys.readouterr().out


def test_header_date_and_catalogue_category_are_mapped(tmp_path, capsys):
    project = initialize_case(tmp_path, "olist-date-column")
    assert "Dates: 2026-03-14 to 2026-03-16." in capsys.readouterr().out
    assert project.config.products.category == "product_category_name"


@pytest.mark.parametrize(
    ("case", "purchase"),
    [("gbk-advice", "1 苹果"), ("mixed-encodings", "r2 Café"), ("xlsx-merged", "1 B")],
)
def test_purchase_is_read(tmp_path, case, purchase):
    project = initialize_case(tmp_path, case)
    project.ingest_exports()
    assert purchase in project.list_purchases()


def test_leading_short_year_stops_ingestion_until_date_order_is_set(tmp_path, capsys):
    project = initialize_case(tmp_path, "short-year-first")
    assert 'Could not infer "date_order"' in capsys.readouterr().out
    with pytest.raises(BasketryError, match="date_order"):
        project.ingest_exports()
    project.update_config(transactions={"date_order": "year-first"}).ingest_exports()
    dates = {row["timestamp"].date() for row in project.read_table("transactions")}
    assert dates == {date(2026, 11, 21)}


def test_text_numbers_with_a_decimal_comma_are_parsed(tmp_path):
    shutil.copytree(CASES_DIRECTORY / "xlsx-text-thousands", tmp_path, dirs_exist_ok=True)
    project = MemoryProject.open_existing(tmp_path)
    project.ingest_exports()
    quantities = project.read_rows("transactions", "product_id", "quantity")
    assert quantities == [("A", 1200), ("B", 1.5), ("C", 2400.5)]


ONLINE_RETAIL = {"product": "StockCode", "name": "Description", "quantity": "Quantity"}
ONLINE_RETAIL |= {"timestamp": "InvoiceDate"}
PUBLIC_MAPPINGS = {
    "ta_feng.csv.zip": {
        "product": "PRODUCT_ID",
        "category": "PRODUCT_SUBCLASS",
        "quantity": "AMOUNT",
        "amount": "SALES_PRICE",
        "timestamp": "TRANSACTION_DT",
        "customer": "CUSTOMER_ID",
    },
    "online_retail_2010.parquet": ONLINE_RETAIL
    | {"basket": "Invoice", "price": "Price", "customer": "Customer ID"},
    "exports/online_retail_subset.xlsx": ONLINE_RETAIL
    | {"basket": "InvoiceNo", "price": "UnitPrice", "customer": "CustomerID"},
    "supermarket_2013.parquet": {
        "basket": ["sucursal_id", "cliente_id", "fecha"],
        "product": "producto_id",
        "timestamp": "fecha",
        "customer": "cliente_id",
        "store": "sucursal_id",
    },
    "exports/groceries_baskets.csv": {"layout": "baskets"},
    "exports/BreadBasket_DMS.csv": {
        "basket": "Transaction",
        "product": "Item",
        "timestamp": ["Date", "Time"],
    },
    "exports/instacart_sample": {"basket": "order_id", "product": "product_id"},
}


@pytest.mark.parametrize("name", PUBLIC_MAPPINGS)
def test_public_data_needs_no_edit(tmp_path, capsys, monkeypatch, name):
    if not (DATA_DIRECTORY / name).exists():
        pytest.skip(f"{name} is absent")
    monkeypatch.setattr(preview, "SAMPLE_LINE_COUNT", 20_000)
    settings = initialize_project(tmp_path, DATA_DIRECTORY / name).settings
    assert "Next, run" in capsys.readouterr().out
    del settings["transactions"]["path"]
    assert settings["transactions"] == PUBLIC_MAPPINGS[name]
    if "orders" in settings:
        assert settings["orders"]["trip_number"] == "order_number"
        assert settings["orders"]["days_since_previous"] == "days_since_prior_order"
        assert settings["products"]["category"] == "aisle"
