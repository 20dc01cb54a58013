import pytest

from basketry.errors import GateError
from tests.support.memory_store import SparkProject

HEADER = "receipt,sku,qty,time,customer,store,status\n"


def write_lines(project, name, *lines):
    """Each line is `receipt sku status [quantity]`."""
    rows = []
    for line in lines:
        receipt, sku, status, quantity = [*line.split(), "1"][:4]
        rows.append(f"{receipt},{sku},{quantity},2024-03-01 10:00,ann,north,{status}\n")
    project.write_export(name, HEADER + "".join(rows))


def ingest_lines(project, name, *lines):
    write_lines(project, name, *lines)
    project.ingest_exports()
    return project.list_purchases()


@pytest.fixture
def filtered_project(memory_project):
    return memory_project.update_config(transactions={"keep_lines_if": {"status": ["paid"]}})


def test_dropped_rows_need_no_ids_and_count_toward_no_threshold(filtered_project):
    rows = ",,x,,,,view\n" * 50 + "1,A,1,2024-03-01,,,Paid\n"
    filtered_project.write_export("a.csv", HEADER + rows)
    filtered_project.ingest_exports()
    assert filtered_project.list_purchases() == ["1 A"]
    assert filtered_project.read_rows("rejected", "reason") == [("not a purchase",)] * 50


def test_dropped_rows_do_not_dilute_the_thresholds(filtered_project):
    lines = ["1 A paid", "2 A paid 0", "3 A paid 0", *["4 A view"] * 50]
    with pytest.raises(GateError, match="2 of 3 lines are rejected"):
        ingest_lines(filtered_project, "a.csv", *lines)


def test_filter_that_keeps_nothing_is_named(filtered_project):
    with pytest.raises(GateError, match=r"No line is a purchase\. Check that keep_lines_if"):
        ingest_lines(filtered_project, "a.csv", "1 A completed")


@pytest.mark.parametrize("second_name", ["a.csv", "b.csv"])
def test_status_changes_in_a_re_export(filtered_project, second_name):
    assert ingest_lines(filtered_project, "a.csv", "1 A paid", "2 B failed") == ["1 A"]
    assert ingest_lines(filtered_project, second_name, "1 A refunded", "2 B paid") == ["2 B"]


def test_dropped_negative_line_cancels_its_sale(filtered_project):
    ingest_lines(filtered_project, "a.csv", "1 A paid", "1 B paid")
    assert ingest_lines(filtered_project, "b.csv", "2 A refund -1") == ["1 B"]


@pytest.mark.parametrize(
    ("setting", "purchase_count"),
    [
        ({"keep_lines_if": {"status": ["paid", "sent"]}}, 6),
        ({"void_lines_if": {"status": ["sent"]}}, 1),
    ],
)
def test_new_status_stops_until_the_config_settles_it(filtered_project, setting, purchase_count):
    ingest_lines(filtered_project, "a.csv", "1 A paid", "2 A X7")
    ingest_lines(
        filtered_project, "b.csv", *(f"3 p{i} {s}" for i in range(9) for s in ("X7", "void"))
    )
    with pytest.raises(GateError) as error:
        ingest_lines(filtered_project, "c.csv", *(f"4 p{index} sent" for index in range(5)))
    assert 'keep_lines_if = { "status" = ["paid", "sent"] }' in str(error.value)
    assert 'void_lines_if = { "status" = ["sent"] }' in str(error.value)
    filtered_project.update_config(transactions=setting).ingest_exports()
    assert len(filtered_project.list_purchases()) == purchase_count


def test_new_status_on_few_lines_is_a_warning(filtered_project, caplog):
    ingest_lines(filtered_project, "a.csv", "1 A paid")
    ingest_lines(filtered_project, "b.csv", "2 A paid", "3 A layby")
    assert any('new value: 1 "layby" in "status"' in message for message in caplog.messages)


def test_status_of_an_order_header_applies_to_its_lines_until_it_changes(memory_project):
    orders = {"path": "exports/orders.csv", "basket": "id", "keep_lines_if": {"state": ["paid"]}}
    memory_project.update_config(orders=orders).write_sales("a.csv", "1 A", "2 B", "2 C")
    memory_project.write_export("orders.csv", "id,state\n1,paid\n2,failed\n")
    memory_project.ingest_exports()
    assert memory_project.read_rows("rejected", "reason") == [("order not a purchase",)] * 2
    memory_project.write_export("orders.csv", "id,state\n1,cancelled\n2,paid\n")
    memory_project.ingest_exports()
    assert memory_project.list_purchases() == ["2 B", "2 C"]


def test_corrected_product_of_a_list_stays_superseded_when_its_file_grows(memory_project):
    memory_project.update_config(transactions={"product_separator": "|"})
    memory_project.write_sales("a.csv", "1 A|B")
    memory_project.ingest_exports()
    memory_project.write_sales("b.csv", "1 A|C")
    memory_project.ingest_exports()
    memory_project.write_sales("a.csv", "1 A|B", "2 D 1 2")
    memory_project.ingest_exports()
    assert memory_project.list_purchases() == ["1 A", "1 C", "2 D"]


def test_summary_shows_dropped_lines_by_value(spark, tmp_path, caplog):
    project = SparkProject(tmp_path)
    project.update_config(transactions={"keep_lines_if": {"status": ["paid"]}})
    assert ingest_lines(project, "a.csv", "1 A paid", "2 A failed", "3 B void", "4 B void") == [
        "1 A"
    ]
    assert caplog.messages[-1].endswith('Dropped by "status": 2 "void", 1 "failed".')
