"""The same data, saved another way, gives the same table or an error that names the ambiguity."""

import csv
import io
from datetime import datetime

import pytest

from basketry.errors import BasketryError
from tests.support.memory_store import MemoryProject
from tests.support.project import CSV_HEADER

ROWS = [
    ["1", "Café crème", 2.0, datetime(2024, 3, 2, 9, 5), "Zoë", "north"],
    ["1", 'Käse; 7", mild', 1.5, datetime(2024, 3, 2, 9, 5), "Zoë", "north"],
    ["2", "007", 1200.0, datetime(2024, 3, 15, 17, 30), "17850", "south"],
]
COLUMNS = ["basket_id", "product_id", "quantity", "timestamp", "customer_id", "store_id"]
VARIANTS = {
    "plain": {},
    "semicolons and decimal commas": {"delimiter": ";", "decimal_mark": ",", "encoding": "cp1252"},
    "tabs": {"delimiter": "\t", "encoding": "utf-16", "header": CSV_HEADER.upper()},
    "pipes": {"delimiter": "|", "encoding": "utf-8-sig", "date_format": "%d.%m.%Y %H:%M"},
    "title": {"title": "Sales, March; all stores\n\n", "date_format": "%m/%d/%y %I:%M %p"},
    "empty rows": {"row_suffix": "\r\n,,,,,\r\n\r\n", "date_format": "%d-%b-%y %H:%M:%S"},
}


def ingest_rows(
    directory,
    rows,
    *,
    delimiter=",",
    decimal_mark=".",
    encoding="utf-8",
    header=CSV_HEADER,
    date_format="%Y-%m-%d %H:%M",
    title="",
    row_suffix="",
):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)
    for basket, product, quantity, time, *others in rows:
        number = f"{quantity:g}".replace(".", decimal_mark)
        writer.writerow([basket, product, number, time.strftime(date_format), *others])
        buffer.write(row_suffix)
    content = title + header.replace(",", delimiter) + buffer.getvalue()
    project = MemoryProject(directory)
    project.write_export("a.csv", content.encode(encoding))
    project.ingest_exports()
    return sorted([row[name] for name in COLUMNS] for row in project.read_table("transactions"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_gives_the_same_table(tmp_path, variant):
    assert ingest_rows(tmp_path, ROWS, **VARIANTS[variant]) == ROWS


@pytest.mark.parametrize(
    ("rows", "variant", "setting"),
    [
        (ROWS[:2], {"date_format": "%d/%m/%Y %H:%M"}, "date_order"),
        (ROWS, {"date_format": "%y/%m/%d %H:%M"}, "year-first"),
        ([["1", "a", 1.234, *ROWS[0][3:]]], {"delimiter": ";"}, "decimal"),
    ],
)
def test_ambiguous_variant_names_the_setting(tmp_path, rows, variant, setting):
    with pytest.raises(BasketryError, match=rf"a\.csv.*{setting}"):
        ingest_rows(tmp_path, rows, **variant)
