"""Returns, and lines that are no sales. These tests run the rules on DuckDB."""

import pytest

HEADER = "receipt,sku,qty,time,customer,store,price\n"


def deliver_lines(project, name, *lines):
    """Each line is `receipt customer quantity day [price]` of tea. The customer `-` is blank."""
    rows = [f"{name},jam,1,2024-03-01,,north,1\n"]
    for line in lines:
        receipt, customer, quantity, day, price = [*line.split(), "2.50"][:5]
        rows.append(
            f"{receipt},tea,{quantity},2024-03-0{day},{customer.strip('-')},north,{price}\n"
        )
    project.write_export(name, HEADER + "".join(rows))
    project.update_config(gates={"max_rejected_share": 1}).ingest_exports()


def get_quantities(project):
    rows = project.read_rows("transactions", "basket_id", "product_id", "quantity")
    return {basket_id: quantity for basket_id, product_id, quantity in rows if product_id == "tea"}


@pytest.mark.parametrize("is_one_batch", [True, False])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param(["1 ann 3 1", "1 ann -1 2"], {"1": 2}, id="part"),
        pytest.param(["1 - 2 1", "1 - -1 2", "1 - -1 3"], {}, id="two equal parts"),
        pytest.param(["1 ann 0.3 1", "1 ann -0.1 2", "1 ann -0.2 3"], {}, id="fractions"),
        pytest.param(["1 ann 900 1", "2 ann 9 2", "c ann -900 3"], {"2": 9}, id="same quantity"),
        pytest.param(["1 ann 5 1", "2 ann 2 2", "c ann -3 3"], {"1": 4}, id="latest first"),
        pytest.param(["c ann -1 1", "1 ann 1 2"], {"1": 1}, id="return before the sale"),
        pytest.param(["c ann -1 2", "1 ann 1 1"], {}, id="sale arrives late"),
        pytest.param(["1 ann 1 1", "c bob -1 2"], {"1": 1}, id="other customer"),
        pytest.param(["1 - 1 1", "c - -1 2"], {"1": 1}, id="no customer"),
    ],
)
def test_return_cancels_the_matching_units(memory_project, lines, expected, is_one_batch):
    for index, batch in enumerate([lines] if is_one_batch else [[line] for line in lines]):
        deliver_lines(memory_project, f"{index}.csv", *batch)
    assert get_quantities(memory_project) == expected


def test_sale_is_restored_when_a_correction_drops_its_refund(memory_project):
    deliver_lines(memory_project, "sales.csv", "1 ann 2 1")
    deliver_lines(memory_project, "later.csv", "2 bob 1 2", "c ann -2 2", "3 cy 1 2")
    assert get_quantities(memory_project) == {"2": 1, "3": 1}
    deliver_lines(memory_project, "later.csv", "2 bob 1 2", "3 cy 1 2")
    assert get_quantities(memory_project) == {"1": 2, "2": 1, "3": 1}


def test_file_of_only_credit_notes_passes_the_gate(memory_project):
    memory_project.write_sales("a.csv", "1 tea", "2 tea", "3 tea")
    memory_project.ingest_exports()
    memory_project.write_sales("credits.csv", "1 tea -1 2", "2 tea -1 2")
    memory_project.ingest_exports()
    assert memory_project.list_purchases() == ["3 tea"]


def test_reversal_that_a_column_marks_cancels_its_sale_once(memory_project):
    memory_project.update_config(transactions={"void_lines_if": {"price": ["void"]}})
    lines = "1 ann 3 1", "c ann -1 2 void", "2 ann 1 3 void", "2 ann -1 3 void"
    deliver_lines(memory_project, "a.csv", *lines)
    deliver_lines(memory_project, "overlap.csv", *lines[1:])
    assert get_quantities(memory_project) == {"1": 2}


@pytest.mark.parametrize("key", ["price", "amount"])
def test_stock_adjustments_and_negative_prices_are_rejected(memory_project, key):
    memory_project.update_config(transactions={key: "price"})
    lines = "found - 40 1 0", "lost - -5 1 0", "debt - 1 1 -99", "gift ann 1 1 0", "1 - 2 1 £3"
    deliver_lines(memory_project, "a.csv", *lines)
    assert memory_project.read_rows("rejected", "basket_id", "reason") == [
        ("debt", "negative price"),
        ("found", "stock adjustment"),
        ("lost", "stock adjustment"),
    ]
    prices = dict(memory_project.read_rows("transactions", "basket_id", "price"))
    assert prices == {"1": 3 if key == "price" else 1.5, "gift": 0, "a.csv": 1}
