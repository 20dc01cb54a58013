from dataclasses import replace

import openpyxl
import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.lines import build_line_request
from tests.jobs.readers.helpers import SALE_TIME, copy_case, parse_exports
from tests.support.memory_store import MemoryProject
from tests.support.project import CSV_HEADER

COLUMN_NAMES = CSV_HEADER.strip().split(",")


def test_data_sheets_are_read_and_a_sheet_of_notes_is_skipped(project):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on this export"])
    for sheet_name, sku in (("March", 22423), ("April", "00123")):
        sheet = workbook.create_sheet(sheet_name)
        row = [1, sku, 1.234, SALE_TIME, 17850.0, None]
        for column_number, (name, value) in enumerate(zip(COLUMN_NAMES, row, strict=True), 2):
            sheet.cell(3, column_number, name)
            sheet.cell(4, column_number, value)
    workbook.save(project.directory / "exports" / "a.xlsx")
    columns = ["source_sheet", "source_line", "product_id", "customer_id", "quantity", "timestamp"]
    assert [[line[column] for column in columns] for line in parse_exports(project)] == [
        ["March", 4, "22423", "17850", 1.234, SALE_TIME],
        ["April", 4, "00123", "17850", 1.234, SALE_TIME],
    ]


def test_continuation_sheet_without_a_header_is_an_error(project):
    workbook = openpyxl.Workbook()
    workbook.active.append(COLUMN_NAMES)
    workbook.create_sheet("More").append([1, "tea", 1, SALE_TIME, "c", "s"])
    workbook.save(project.directory / "exports" / "a.xlsx")
    with pytest.raises(BasketryError, match='"More" has as many columns as the data'):
        parse_exports(project)


def test_workbook_over_the_size_limit_is_rejected(project, monkeypatch):
    monkeypatch.setattr("basketry.jobs.readers.formats.workbook.MAX_WORKBOOK_BYTES", 1000)
    openpyxl.Workbook().save(project.directory / "exports" / "a.xlsx")
    with pytest.raises(BasketryError, match="limit for a workbook"):
        parse_exports(project)


def save_workbook(project, merged_ranges=(), **rows_by_sheet):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for merged_range in merged_ranges:
            sheet.merge_cells(merged_range)
    workbook.save(project.directory / "exports" / "a.xlsx")


def test_merged_cells_apply_to_every_row_of_their_range(project):
    copy_case(project, "xlsx-merged")
    project.set_column_mapping(basket="receipt", product="sku", customer="customer")
    lines = [
        (line["key 0"], line["product_id"], line["customer_id"]) for line in parse_exports(project)
    ]
    assert lines == [("1", "A", "c"), ("1", "B", "c"), ("2", "C", "d")]


def test_merged_title_and_header_are_not_data(project):
    rows = [[], [None, "Sales"], [None, "receipt", "sku"], [], [None, 1, "a"], [None, None, "b"]]
    save_workbook(project, ["B2:C2", "B3:B4", "C3:C4", "B5:B6"], Sales=[*rows, [None, None, "c"]])
    project.set_column_mapping(basket="receipt", product="sku")
    lines = [(line["source_line"], line["key 0"]) for line in parse_exports(project)]
    assert lines == [(5, "1"), (6, "1"), (7, None)]


@pytest.mark.parametrize("decimal", [{}, {"decimal": ","}])
def test_decimal_comma_applies_to_text_cells_but_not_to_number_cells(tmp_path, decimal):
    project = MemoryProject(tmp_path).update_config(transactions=decimal)
    copy_case(project, "xlsx-text-thousands")
    save_workbook(project, Sales=[COLUMN_NAMES, ["r3", "E", 1.234, "2026-11-01 10:00", "c", "s"]])
    project.ingest_exports()
    quantities = {row["product_id"]: row["quantity"] for row in project.read_table("transactions")}
    assert quantities == {"A": 1200, "B": 1.5, "C": 2400.5, "E": 1.234}


def test_side_sheets_that_share_some_columns_are_skipped(project):
    save_workbook(
        project,
        Returns=[["receipt", "sku", "qty", "returned"], [1, "tea", 1, "yes"]],
        Sales=[COLUMN_NAMES, [1, "tea", 1, SALE_TIME, "c", "s"]],
        Products=[["sku", "name", "brand", "size", "cost", "vat"], ["tea", "Tea", "b", 1, 2, 3]],
        Staff=[["first", "last", "role", "from", "to", "pay"], ["A", "B", "c", 1, 2, 3]],
    )
    assert [line["source_sheet"] for line in parse_exports(project)] == ["Sales"]


def test_sheet_of_another_section_is_read_only_by_name(project):
    rows = [COLUMN_NAMES, [1, "tea", 1, SALE_TIME, "c", "s"]]
    save_workbook(project, Sales=rows, Returns=rows)
    settings = project.config.transactions
    (export,) = find_section_exports(project.config, settings)
    export = replace(export, excluded_sheets=("Returns",))
    for sheet, expected in ((None, "Sales"), ("Returns", "Returns")):
        request = build_line_request(settings.model_copy(update={"sheet": sheet}))
        assert [batch.sheet_name for batch in read_batches(export, request)] == [expected]


def test_data_sheet_with_a_renamed_column_is_an_error(project):
    save_workbook(project, March=[COLUMN_NAMES], April=[[*COLUMN_NAMES[:-1], "shop"]])
    with pytest.raises(
        BasketryError, match='"April" has most columns of the data, but not "store"'
    ):
        parse_exports(project)
