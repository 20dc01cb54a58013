import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest

from basketry.cli import init_prompts
from basketry.cli.app import main
from basketry.errors import BasketryError
from basketry.jobs.ingestion import preview
from tests.support.initialized_project import ingest_and_count
from tests.support.memory_store import MemoryProject

SHOPIFY_EXPORT = """\
Name,Email,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Cancelled at,Billing Name
#1001,a@example.com,2024-03-01 22:10:00 -0500,1,Blue mug,MUG-1,,A
#1001,,,2,Gift wrap,,,
#1002,b@example.com,2024-03-02 09:00:00 -0500,1,Blue mug,MUG-1,2024-03-03 10:00:00 -0500,B
#1002,,,1,Teapot,POT-1,,
#1003,,2024-03-02 11:00:00 -0500,1,Teapot,POT-1,,
"""
SQUARE_EXPORT = """\
Date,Time,Category,Item,Qty,SKU,Transaction ID,Location,Customer ID,Event Type
2024-03-01,08:15:00,Drinks,Latte,1.0,,t1,High Street,c1,Payment
2024-03-01,08:15:00,Food,Scone,2.0,0042,t1,High Street,c1,Payment
2024-03-01,09:00:00,Drinks,Latte,1.0,,t2,High Street,c1,Refund
"""


@pytest.fixture
def run_init(tmp_path, monkeypatch, capsys):
    """A function that writes exports, runs `basketry init`, and returns the project and stdout."""

    def run_command(files, *options):
        project = MemoryProject(tmp_path)
        project.config_path.unlink()
        for file_name, content in files.items():
            project.write_export(file_name, content)
        monkeypatch.chdir(tmp_path)
        main(["init", "exports", *options])
        return project, capsys.readouterr().out

    return run_command


def get_column_mapping(section):
    return section.model_dump(exclude_defaults=True, exclude={"path", "encoding"})


def test_shopify_export_is_ingested_with_the_inferred_config(run_init):
    project, _ = run_init({"orders_export.csv": SHOPIFY_EXPORT})
    project.ingest_exports()
    assert project.list_purchases() == ["#1001 Gift wrap", "#1001 MUG-1", "#1003 POT-1"]
    rows = project.read_rows("transactions", "customer_id", "timestamp")
    trips = {(customer_id, timestamp.hour) for customer_id, timestamp in rows}
    assert trips == {("a@example.com", 22), (None, 11)}


def test_square_export_is_ingested_with_the_inferred_config(run_init):
    project, _ = run_init({"items.csv": SQUARE_EXPORT})
    project.ingest_exports()
    assert project.list_purchases() == ["t1 0042", "t1 Latte"]
    assert project.read_rows("rejected", "reason") == [("not a purchase",)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(
            "Report\nInvoiceNo;StockCode;Description;Quantity;InvoiceDate;CustomerID;Country\n"
            "1;2;Mug;1;2024-03-01;7;UK",
            {
                "basket": ["InvoiceNo"],
                "product": "StockCode",
                "name": "Description",
                "quantity": "Quantity",
                "timestamp": ["InvoiceDate"],
                "customer": "CustomerID",
            },
            id="online retail",
        ),
        pytest.param(
            "TRANSACTION_DT,CUSTOMER_ID,PRODUCT_SUBCLASS,PRODUCT_ID,AMOUNT,SALES_PRICE\n"
            "3/15/2024,1,2,3,1,9",
            {
                "timestamp": ["TRANSACTION_DT"],
                "customer": "CUSTOMER_ID",
                "product": "PRODUCT_ID",
                "category": "PRODUCT_SUBCLASS",
                "quantity": "AMOUNT",
                "price": "SALES_PRICE",
            },
            id="ta-feng",
        ),
        pytest.param(
            "household_id,store_id,basket_id,product_id,amount,transaction_timestamp,Name\n"
            "1,2,3,4,9.5,2024-03-01,A\n1,2,3,5,2.5,2024-03-01,A",
            {
                "customer": "household_id",
                "store": "store_id",
                "basket": ["basket_id"],
                "product": "product_id",
                "timestamp": ["transaction_timestamp"],
                "amount": "amount",
            },
            id="complete journey",
        ),
        pytest.param(
            "Receipt,Item,Date,Store\n1,tea,2024-03-01,a\n1,tea,2024-03-01,b\n1,tea,2024-03-02,a",
            {
                "basket": ["Store", "Receipt"],
                "basket_per_day": True,
                "product": "Item",
                "timestamp": ["Date"],
                "store": "Store",
            },
            id="reused receipt numbers",
        ),
        pytest.param("tea,jam\nmilk\ntea,milk,eggs\n", {"layout": "baskets"}, id="ragged"),
        pytest.param(
            "0,1,2\ntea,jam,\nmilk,,\ntea,milk,eggs\n",
            {"layout": "baskets", "header": True},
            id="ragged below column numbers",
        ),
    ],
)
def test_column_mapping_is_inferred_from_common_headers(run_init, content, expected):
    project, _ = run_init({"a.csv": content})
    assert get_column_mapping(project.config.transactions) == expected


def test_files_are_assigned_to_transactions_orders_and_products(run_init):
    project, output = run_init(
        {
            "order_products__prior.csv": "order_id,product_id\n1,7\n",
            "order_products__train.csv": "order_id,product_id\n2,7\n",
            "orders_2024-03-01.csv": "order_id,user_id,order_dow,order_hour_of_day\n1,5,0,9\n",
            "products.csv": "product_id,product_name,aisle_id\n7,Green tea,3\n",
            "staff.csv": "employee,shift\nAnn,early\n",
            "aisles.csv": "aisle_id,aisle\n3,tea\n",
        }
    )
    config = project.config
    assert [Path(path).name for path in config.transactions.path] == [
        "order_products__prior.csv",
        "order_products__train.csv",
    ]
    assert Path(config.orders.path[0]).name == "orders_[0-9]*.csv"
    assert get_column_mapping(config.orders) == {
        "basket": ["order_id"],
        "customer": "user_id",
        "hour": "order_hour_of_day",
        "weekday": "order_dow",
    }
    assert get_column_mapping(config.products) == {
        "product": "product_id",
        "name": "product_name",
        "category": "aisle",
        "lookups": ANY,
    }
    assert "Green tea" in output
    assert "Not used: exports/staff.csv, because no column" in output


def test_non_products_are_commented_out(run_init):
    content = (
        "Receipt,Item,Date\n1,NONE,1/22/2024\n1,Postage,1/22/2024\n1,Jumbo bag caf\xe9,1/22/2024\n"
    )
    project, output = run_init({"a.csv": content.encode("cp1252")}, "--encoding", "cp1252")
    assert "Possibly not products (see exclude_products): NONE, Postage." in output
    assert '# exclude_products = ["NONE", "Postage"]' in project.config_path.read_text()
    mapped_keys = get_column_mapping(project.config.transactions).keys()
    assert mapped_keys == {"basket", "product", "timestamp"}
    assert project.config.transactions.encoding == "cp1252"


UNDECIDABLE_EXPORTS = {
    "product": "Receipt,Foo,Bar\n1,a,x\n1,b,y\n2,c,z\n",
    "basket": "Item,Foo\ntea,a\njam,b\n",
    "date_order": "Receipt,Item,Date\n1,tea,1/2/2024\n",
    "timestamp": "Receipt,Item,Ship Date\n1,tea,2024-03-01\n",
    "keep_lines_if": "Receipt,Item,Status\n1,tea,Completed\n2,tea,Cancelled\n3,jam,Zq7\n",
}


@pytest.mark.parametrize("key", UNDECIDABLE_EXPORTS)
def test_undecided_key_is_named_and_stops_ingestion(run_init, key):
    project, output = run_init({"a.csv": UNDECIDABLE_EXPORTS[key]})
    assert f'Could not infer "{key}" under [transactions]' in output
    with pytest.raises(BasketryError, match=key):
        project.ingest_exports()


@pytest.mark.parametrize(
    ("key", "replies", "expected"),
    [
        ("product", ["9", "x", "3"], "Bar"),
        ("basket", ["1"], ["Foo"]),
        ("date_order", ["2"], "day-first"),
        ("timestamp", ["0"], []),
        ("keep_lines_if", ["1, 2"], {"Status": ["Completed", "Zq7"]}),
    ],
)
def test_undecided_key_is_asked_at_a_terminal(run_init, monkeypatch, key, replies, expected):
    remaining_replies = iter(replies)
    monkeypatch.setattr(init_prompts, "is_interactive", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: next(remaining_replies))
    project, output = run_init({"a.csv": UNDECIDABLE_EXPORTS[key]})
    assert getattr(project.config.transactions, key) == expected
    assert "Next, run" in output


def test_charges_without_an_id_and_totals_are_not_products(run_init):
    project, _ = run_init(
        {
            "a.csv": "Order,SKU,Item Name,Qty\n1,A,Tea,1\n1,,Scone,2\n1,,Standard Shipping,1\n"
            "2,B,Jam,1\nTotal,,,5\n"
        }
    )
    project.ingest_exports()
    assert project.list_purchases() == ["1 A", "1 Scone", "2 B"]


def test_receipt_and_payment_rows_are_dropped_by_line_type(run_init):
    rows = (
        "{0},Sale,2024-03-0{0},c{0},,1\n{0},Sale Line,,,A,1\n{0},Sale Line,,,B,1\n{0},Payment,,,,\n"
    )
    header = "Receipt Number,Line Type,Date,Customer Code,Sku,Quantity\n"
    project, output = run_init({"a.csv": header + "".join(map(rows.format, range(1, 9)))})
    assert '8 rows are dropped because "Line Type" is "Payment"' in output
    assert ingest_and_count(project) == (16, 8, 2, 8)


def test_returned_products_cancel_their_sales(run_init):
    project, _ = run_init(
        {
            "sales.csv": "order_id,sku,qty\n1,A,1\n1,B,1\n2,A,1\n",
            "returns.csv": "order_id,sku,return_qty\n1,B,1\n",
        }
    )
    project.ingest_exports()
    assert project.list_purchases() == ["1 A", "2 A"]


def test_lines_without_a_header_are_not_read_as_baskets(run_init):
    with pytest.raises(SystemExit, match="seems to have no header"):
        run_init({"a.csv": "1,2024-03-01,tea\n1,2024-03-01,jam\n2,2024-03-02,tea\n"})


def test_sample_is_announced_and_later_dates_decide_the_date_order(run_init, monkeypatch):
    monkeypatch.setattr(preview, "SAMPLE_LINE_COUNT", 1)
    header = "Receipt,Item,Date\n"
    _, output = run_init(
        {"a.csv": f"{header}1,tea,1/2/2024\n", "b.csv": f"{header}2,jam,13/2/2024\n"}
    )
    assert "In a sample of the first 1 lines" in output
    assert "Dates: 2024-02-01 to 2024-02-01." in output


def test_init_imports_neither_spark_nor_torch():
    script = (
        "import sys, basketry.cli.init; sys.exit(bool({'pyspark', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], env=os.environ).returncode == 0


def test_existing_config_is_not_overwritten(run_init):
    project, _ = run_init({"a.csv": "Receipt,Item\n1,tea\n"})
    project.config_path.write_text("# edited")
    with pytest.raises(SystemExit, match="already exists"):
        main(["init", "exports"])
    assert project.config_path.read_text() == "# edited"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        pytest.param(
            "Order,Items\n1,1 x Tea; 2 x Jam\n2,2 x Jam; 1 x Tea\n",
            [("1", "Jam", 1), ("1", "Tea", 1), ("2", "Jam", 1), ("2", "Tea", 1)],
            id="list entries with counts",
        ),
        pytest.param(
            'Order,Product Details\n1,"Qty: 1, SKU: T|Qty: 2, SKU: J"\n2,"Qty: 3, SKU: T|Qty: 1, '
            'SKU: J"\n',
            [("1", "J", 1), ("1", "T", 1), ("2", "J", 1), ("2", "T", 1)],
            id="list entries with fields",
        ),
        pytest.param(
            "Order,SKU,Qty,Qty Refunded\n1,tea,3,1\n1,jam,2,2\n2,tea,1,0\n",
            [("1", "tea", 2), ("2", "tea", 1)],
            id="refunded quantity column",
        ),
        pytest.param(
            "Order,SKU,Qty,Amount,Transaction Type\n1,tea,3,6.00,Sale\n1,jam,1,4.00,Sale\n"
            "2,tea,1,2.00,Sale\n1,tea,1,-2.00,Refund\n",
            [("1", "jam", 1), ("1", "tea", 2), ("2", "tea", 1)],
            id="refund row with a positive quantity",
        ),
        pytest.param(
            "Order;SKU;Qty;Weight\n1;tea;1,000;0,25\n1;jam;2,000;0,4\n2;tea;1,000;0,25\n",
            [("1", "jam", 2), ("1", "tea", 1), ("2", "tea", 1)],
            id="decimal mark from another column",
        ),
        pytest.param(
            "Order,Date,SKU,Qty\n1,2024-03-01,tea,1\n1,2024-03-01,jam,1\n2,2024-03-02,tea,1\n"
            ",,Total,3\n",
            [("1", "jam", 1), ("1", "tea", 1), ("2", "tea", 1)],
            id="total row",
        ),
    ],
)
def test_purchases_are_read_without_an_edit(run_init, content, expected):
    project, _ = run_init({"a.csv": content})
    project.ingest_exports()
    assert project.read_rows("transactions", "basket_id", "product_id", "quantity") == expected


def test_unrecognized_status_is_not_taken_for_a_purchase(run_init):
    _, output = run_init({"a.csv": "Receipt,Item,Status\n1,tea,Completed\n2,tea,Zq7\n"})
    assert 'Could not infer "keep_lines_if"' in output


def test_placeholder_is_no_customer(run_init):
    project, _ = run_init({"a.csv": "Order,SKU,Customer ID\n1,tea,0\n1,jam,0\n2,tea,507\n"})
    project.ingest_exports()
    assert set(project.read_rows("transactions", "customer_id")) == {(None,), ("507",)}


def test_partly_refunded_line_keeps_its_unit_price(memory_project):
    memory_project.set_column_mapping(
        basket="order", product="sku", quantity="qty", refunded_quantity="back", amount="total"
    )
    memory_project.write_export("a.csv", "order,sku,qty,back,total\n1,tea,4,1,8\n")
    memory_project.ingest_exports()
    assert memory_project.read_rows("transactions", "quantity", "price") == [(3, 2)]
