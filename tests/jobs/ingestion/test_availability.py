"""An incomplete availability file is refused, and the last complete table stays in use."""

import os

import pytest

from basketry.errors import BasketryError, GateError
from basketry.jobs.ingestion.availability import ingest_availability
from basketry.jobs.runtime.storage import open_storage
from basketry.ml.data.rule_loader import load_rules

HEADER = "store,sku,stock\n"
PRODUCT_IDS = [f"0{group}{item}" for group in range(10) for item in range(6)]
STORE_IDS = ["east", "north", "south", "west"]
SETTINGS = {"path": "stock", "product": "sku", "store": "store", "available": "stock"}


def format_rows(store_ids=STORE_IDS, product_ids=PRODUCT_IDS, stock=12):
    return "".join(f"{store},{sku},{stock}\n" for store in store_ids for sku in product_ids)


COMPLETE_FILE = HEADER + format_rows()
THREE_STORES = HEADER + format_rows(STORE_IDS[:3])


@pytest.fixture
def project(trained_project, tmp_path):
    (tmp_path / "stock").mkdir()
    return trained_project.copy_without_models(tmp_path).update_config(availability=SETTINGS)


def ingest_file(project, content, name="stock.csv"):
    (project.directory / "stock" / name).write_text(content)
    with open_storage(project.config) as storage:
        ingest_availability(storage, project.config)


def get_gate_outcome(project):
    outcomes = project.workspace.list_gate_outcomes()
    return next(outcome.outcome for outcome in outcomes if outcome.gate == "availability")


def test_incomplete_file_is_refused_and_the_previous_table_stays_in_use(project):
    ingest_file(project, COMPLETE_FILE)
    expected = load_rules(project.config).availability
    cases = [
        ("", "stock.csv has no rows"),
        (HEADER, "stock.csv has no rows"),
        (HEADER[:7], 'stock.csv has no column "sku"'),
        (THREE_STORES + "we", "line 182, has unbalanced quotes, or too many or too few cells"),
        (THREE_STORES + "west,000", "truncated in line 182"),
        (THREE_STORES[:-2], "truncated in line 181"),
        (HEADER + format_rows(["east"]), "stores fell from 4 to 1"),
        (HEADER + format_rows(product_ids=PRODUCT_IDS[:20]), "rows fell from 240 to 80"),
        (THREE_STORES + "west,000,12\n", 'rows of the store "west" fell from 60 to 1'),
        (COMPLETE_FILE.replace(",12", ",0", 200), "available rows fell from 240 to 40"),
        (COMPLETE_FILE.replace(",0", ","), "only 0 of the 60 recently sold products"),
    ]
    for content, message in cases:
        with pytest.raises(GateError, match=f"(?s){message}.*previous availability table stays"):
            ingest_file(project, content)
        assert load_rules(project.config).availability == expected
        assert get_gate_outcome(project) == "failed"

    ingest_file(project, THREE_STORES)
    assert len(load_rules(project.config).availability) == 180
    assert get_gate_outcome(project) == "passed"


def test_incomplete_first_file_is_refused_and_nothing_is_recommended(project):
    with pytest.raises(GateError, match=r"only 2 of the 60 .* No product can be recommended"):
        ingest_file(project, HEADER + format_rows(["east"], PRODUCT_IDS[:2]))
    project.update_config(availability={"available": None})
    with pytest.raises(GateError, match="truncated in line 61"):
        ingest_file(project, "store,sku\n" + format_rows(["east"]).replace(",12", "")[:-2])
    with pytest.raises(BasketryError, match="have not been read yet"):
        load_rules(project.config)


def test_exporter_without_final_line_break_and_intended_drop_are_accepted(project):
    ingest_file(project, COMPLETE_FILE.rstrip())
    ingest_file(project, THREE_STORES.rstrip())
    project.update_config(gates={"max_availability_drop": 1})
    ingest_file(project, HEADER + format_rows(["east"], PRODUCT_IDS[:2]))
    project.update_config(gates={"max_availability_drop": None})
    ingest_file(project, HEADER + format_rows(["east"], PRODUCT_IDS[2:4]))
    assert project.read_rows("availability", "product_id") == [("002",), ("003",)]


def test_older_incomplete_file_is_refused_only_while_a_store_depends_on_it(project):
    def write_older_file(content):
        path = project.directory / "stock" / "older.csv"
        path.write_text(content)
        os.utime(path, (0, 0))

    write_older_file(HEADER + format_rows(["west"]))
    ingest_file(project, THREE_STORES)
    for content, message in ((HEADER, "has no rows"), (HEADER + "west,000", "appears to be")):
        write_older_file(content)
        with pytest.raises(GateError, match=f"older.csv {message}"):
            ingest_file(project, THREE_STORES)
    ingest_file(project, COMPLETE_FILE)
    assert get_gate_outcome(project) == "passed"
