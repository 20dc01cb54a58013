"""Lookups and `[returns]`, over several nights."""

import pandas as pd
import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion.batch_plan import plan_batch
from tests.support.project import CSV_HEADER

LOOKUP = {"path": "exports/people.csv", "key": "id", "on": "customer", "columns": ["person"]}
RETURNS = {"path": "exports/returns*.csv"}


def ingest_file(project, name, content):
    project.write_export(name, content)
    project.ingest_exports()
    return project.list_purchases()


def list_pending_files(project):
    plan = plan_batch(project.config, project.record)
    return [file.source_file for file in plan.lines.pending_files]


def test_only_files_whose_entries_change_are_read_again(memory_project):
    project = memory_project.update_config(transactions={"customer": "person", "lookups": [LOOKUP]})
    for number in "123":
        project.write_sales(f"{number}.csv", f"{number} A")
    ingest_file(project, "people.csv", "id,person\nc1,ann\nc2,bob\n")
    assert project.read_rows("transactions", "customer_id") == [("ann",), ("bob",), (None,)]

    for people, expected_files in [
        ("c9,zoe\nc2,bob\nc1,ann\n", []),
        ("c3,cat\nc2,bob\n", ["exports/3.csv"]),
        ("c3,cat\nc2,rob\n", ["exports/2.csv"]),
    ]:
        project.write_export("people.csv", "id,person\n" + people)
        assert list_pending_files(project) == expected_files
        project.ingest_exports()
    assert project.read_rows("transactions", "customer_id") == [("ann",), ("cat",), ("rob",)]
    assert len(list((project.workspace.root / "lookups/transactions").iterdir())) == 2


def test_forgotten_customer_is_erased_when_a_late_lookup_identifies_them(memory_project):
    project = memory_project.update_config(transactions={"customer": "person", "lookups": [LOOKUP]})
    project.write_sales("a.csv", "1 A", "2 B", "3 C")
    ingest_file(project, "people.csv", "id,person\nc1,ann\nc2,bob\n")
    project.forget_customer("ann")
    assert ingest_file(project, "people.csv", "id,person\nc1,ann\nc2,bob\nc3,ann\n") == ["2 B"]


def test_lookup_key_that_is_not_unique_is_an_error(memory_project):
    memory_project.update_config(transactions={"customer": "person", "lookups": [LOOKUP]})
    memory_project.write_sales("a.csv", "1 A")
    with pytest.raises(BasketryError, match=r"people\.csv: 1 rows repeat .*lookups\.key"):
        ingest_file(memory_project, "people.csv", "id,person\nc1,ann\nc1,bob\n")


def test_order_headers_can_have_lookups(memory_project):
    orders = {"path": "exports/orders.csv", "basket": "id", "customer": "person"}
    memory_project.update_config(orders=orders | {"lookups": [LOOKUP]})
    memory_project.write_sales("a.csv", "1 A")
    memory_project.write_export("orders.csv", "id,customer\n1,k1\n")
    for person in ("ann", "anne"):
        ingest_file(memory_project, "people.csv", f"id,person\nk1,{person}\n")
        assert memory_project.read_rows("transactions", "customer_id") == [(person,)]


def test_returned_orders_follow_their_file_over_several_nights(engine_project):
    project = engine_project.update_config(returns=RETURNS | {"basket": "order"})
    project.write_sales("a.csv", "1 A", "1 B", "2 A", "3 A")
    assert ingest_file(project, "returns.csv", "order\n1\n3\n4\n") == ["2 A"]
    project.write_sales("b.csv", "4 A 1 2", "5 A 1 2")
    assert ingest_file(project, "returns.csv", "order\n1\n4\n") == ["2 A", "3 A", "5 A"]
    reasons = [reason for (reason,) in project.read_rows("rejected", "reason")]
    assert reasons == ["listed return"] * 2 + ["returned"] * 3


def test_returns_file_may_arrive_late_roll_over_and_be_removed(memory_project):
    project = memory_project.update_config(returns=RETURNS | {"basket": "order"})
    project.write_sales("a.csv", "1 A", "2 A", "3 A", "4 A")
    project.ingest_exports()
    assert ingest_file(project, "returns.csv", "order\n1\n2\n") == ["3 A", "4 A"]
    assert ingest_file(project, "returns.csv", "order\n2\n3\n") == ["4 A"]
    assert project.get_metadata().purchase_count == 1
    (project.directory / "exports/returns.csv").unlink()
    del project.settings["returns"]
    project.update_config().ingest_exports()
    assert len(project.list_purchases()) == 4
    assert project.read_table("rejected") == []


def test_returned_units_are_subtracted_once(memory_project):
    returns = {"basket": "order", "product": "sku", "quantity": "units"}
    project = memory_project.update_config(returns=RETURNS | returns)
    project.write_sales("a.csv", "1 A 5", "1 B 1", "1 C 1")
    ingest_file(project, "returns.csv", "order,sku,units\n1,A,2\n")
    ingest_file(project, "returns 2.csv", "order,sku,units\n1,A,2\n1,B,-1\n")
    assert project.read_rows("transactions", "product_id", "quantity") == [("A", 3), ("C", 1)]
    assert ("B", "refunded") in project.read_rows("rejected", "product_id", "reason")


def test_return_without_a_quantity_column_cancels_its_whole_line(memory_project):
    returns = {"basket": "order", "product": "sku", "keep_lines_if": {"state": ["approved"]}}
    project = memory_project.update_config(returns=RETURNS | returns)
    project.write_sales("a.csv", "1 A 5", "1 B", "1 C")
    header = "order,sku,state\n1,,approved\n"
    assert ingest_file(project, "returns.csv", header + "1,A,approved\n1,B,open\n") == [
        "1 B",
        "1 C",
    ]
    assert ingest_file(project, "returns.csv", header + "1,A,open\n1,B,approved\n") == [
        "1 A",
        "1 C",
    ]


def test_return_by_customer_cancels_a_late_sale_and_is_forgotten(memory_project):
    returns = {"customer": "who", "product": "sku", "timestamp": "day"}
    project = memory_project.update_config(returns=RETURNS | returns)
    project.write_export(
        "a.csv", CSV_HEADER + "9,A,1,2024-03-03 10:00,ann,\n8,A,1,2024-03-03,bob,\n"
    )
    assert ingest_file(project, "returns.csv", "who,sku,day\nann,A,2024-03-02\n") == ["8 A", "9 A"]
    late_sale = CSV_HEADER + "1,A,1,2024-03-02 10:00,ann,\n"
    assert ingest_file(project, "b.csv", late_sale) == ["8 A", "9 A"]
    project.forget_customer("ann")
    ingest_file(project, "returns.csv", "who,sku,day\nann,A,2024-03-02\nann,A,2024-03-04\n")
    assert project.read_table("rejected") == []


@pytest.mark.parametrize("sales_sheet", ["Sales", None])
def test_sections_can_share_a_workbook(memory_project, sales_sheet):
    sheets = {
        "Sales": {"id": [1, 1, 2], "sku": ["A", "B", "A"]},
        "Orders": {"id": [1, 2], "who": ["ann", "bob"]},
        "Returns": {"id": [1], "sku": ["B"]},
    }
    with pd.ExcelWriter(memory_project.directory / "exports/shop.xlsx") as writer:
        for name, columns in sheets.items():
            pd.DataFrame(columns).to_excel(writer, sheet_name=name, index=False)
    workbook = {"path": "exports/shop.xlsx", "basket": "id"}
    memory_project.set_column_mapping(basket="id", product="sku").update_config(
        transactions={"sheet": sales_sheet},
        orders=workbook | {"sheet": "Orders", "customer": "who"},
        returns=workbook | {"sheet": "Returns", "product": "sku"},
    )
    memory_project.ingest_exports()
    rows = memory_project.read_rows("transactions", "customer_id", "product_id")
    assert rows == [("ann", "A"), ("bob", "A")]


def test_catalogue_workbook_with_notes_is_not_read_as_sales(memory_project):
    with pd.ExcelWriter(memory_project.directory / "exports/items.xlsx") as writer:
        pd.DataFrame({"sku": ["A"]}).to_excel(writer, sheet_name="Items", index=False)
        pd.DataFrame({"note": ["prices"]}).to_excel(writer, sheet_name="Notes", index=False)
    products = {"path": "exports/items.xlsx", "sheet": "Items", "product": "sku"}
    memory_project.update_config(products=products).write_sales("a.csv", "1 A")
    memory_project.ingest_exports()
    assert memory_project.list_purchases() == ["1 A"]
    assert list_pending_files(memory_project) == []
