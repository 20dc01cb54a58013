import pytest

from basketry.errors import GateError
from tests.support.project import CSV_HEADER


def get_gate_message(project):
    with pytest.raises(GateError) as error:
        project.ingest_exports()
    return str(error.value)


def test_two_shops_with_the_same_order_numbers_stop(memory_project):
    memory_project.write_export("a.csv", CSV_HEADER + "1,A,1,2024-03-01 09:00,ann,\n")
    memory_project.ingest_exports()
    memory_project.write_export("b.csv", CSV_HEADER + "1,B,1,2024-03-01 10:00,bob,\n")
    message = get_gate_message(memory_project)
    assert 'basket = ["receipt", "customer"]' in message
    assert "max_mixed_customer_share = 1" in message
    assert "bob" not in message
    memory_project.update_config(transactions={"basket": ["receipt", "customer"]}).ingest_exports()
    assert memory_project.list_purchases() == ["1|ann A", "1|bob B"]


def test_customer_that_a_re_export_corrects_is_not_a_second_customer(memory_project):
    for name, customer in (("a.csv", "guest"), ("b.csv", "ann")):
        memory_project.write_export(name, CSV_HEADER + f"1,A,1,2024-03-01 09:00,{customer},\n")
        memory_project.ingest_exports()
    assert memory_project.read_rows("transactions", "customer_id") == [("ann",)]


def test_order_headers_of_several_customers_stop(engine_project):
    orders = {"path": "exports/orders*", "basket": "id", "customer": "who", "timestamp": "time"}
    engine_project.set_column_mapping(basket="id", product="sku").update_config(orders=orders)
    engine_project.write_export("a.csv", "id,sku\n1,A\n")
    engine_project.write_export("orders.csv", "id,who,time\n1,ann,2024-03-01 09:00\n")
    engine_project.ingest_exports()
    engine_project.write_export("orders 2.csv", "id,who,time\n1,bob,2024-03-01 10:00\n")
    assert "1 of 1 order ids have headers of several" in get_gate_message(engine_project)


def test_line_id_as_the_basket_stops_once_there_are_enough_baskets(memory_project):
    memory_project.write_sales("a.csv", *(f"{index} A" for index in range(60)))
    memory_project.ingest_exports()
    memory_project.write_sales("b.csv", *(f"{index} A" for index in range(60, 120)))
    assert "120 of 120 baskets have only one product" in get_gate_message(memory_project)
    memory_project.update_config(gates={"max_single_product_share": 1}).ingest_exports()
    assert len(memory_project.list_purchases()) == 120


@pytest.mark.parametrize(("larger_basket_count", "is_stopped"), [(3, False), (50, True)])
def test_night_of_single_products_is_judged_by_the_earlier_nights(
    memory_project, larger_basket_count, is_stopped
):
    second_lines = [f"{index} B" for index in range(larger_basket_count)]
    memory_project.write_sales("a.csv", *(f"{index} A" for index in range(100)), *second_lines)
    memory_project.ingest_exports()
    memory_project.write_sales("b.csv", *(f"{index} A 1 2" for index in range(100, 200)))
    if is_stopped:
        assert "100 of 100 baskets" in get_gate_message(memory_project)
    else:
        memory_project.ingest_exports()
        assert len(memory_project.list_purchases()) == 203


@pytest.mark.parametrize(("separator", "purchase_count"), [("|", 6), ("", 3)])
def test_products_that_look_like_lists_stop(memory_project, separator, purchase_count):
    memory_project.write_sales("a.csv", "1 Oats|Jam", "2 Jam|Figs", "3 Figs|Oats")
    assert 'product_separator = "|"' in get_gate_message(memory_project)
    memory_project.update_config(transactions={"product_separator": separator}).ingest_exports()
    assert len(memory_project.list_purchases()) == purchase_count


@pytest.mark.parametrize(
    ("setting", "purchase_count"),
    [({"keep_lines_if": {"Status": ["Paid"]}}, 1), ({"ignore_columns": ["Status"]}, 2)],
)
def test_unfiltered_status_column_stops(memory_project, setting, purchase_count):
    memory_project.set_column_mapping(basket="id", product="sku")
    memory_project.write_export("a.csv", "id,sku,Status,State\n1,A,Paid,OK\n2,B,Failed,NY\n")
    message = get_gate_message(memory_project)
    assert 'keep_lines_if = { "Status" = ["Paid"] }' in message
    assert 'ignore_columns = ["Status"]' in message
    memory_project.update_config(transactions=setting).ingest_exports()
    assert len(memory_project.list_purchases()) == purchase_count


def test_status_of_lines_that_are_rejected_anyway_needs_no_filter(memory_project):
    memory_project.set_column_mapping(basket="id", product="sku", quantity="qty")
    rows = "1,A,1,Payment\n1,B,1,Payment\n2,C,-1,Refund\n"
    memory_project.write_export("a.csv", "id,sku,qty,Event Type\n" + rows)
    memory_project.ingest_exports()
    assert memory_project.list_purchases() == ["1 A", "1 B"]
