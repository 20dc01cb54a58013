import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.readers.availability import read_availability

SETTINGS = {"path": "exports/stock.csv", "product": "sku", "store": "shop", "available": "stock"}


def read_stock_file(project, body):
    project.write_export("stock.csv", "shop;sku;stock\n" + body)
    config = project.update_config(availability=SETTINGS).config
    exports = find_section_exports(config, config.availability)
    rows = read_availability(exports, config.availability).rows
    return [tuple(row.values()) for row in rows.to_pylist()]


def test_availability_accepts_booleans_and_stock_counts(project):
    assert read_stock_file(project, "a;01;yes\na;02;2,5\na;03;-1\n;04;7\na;01;no\n") == [
        ("a", "01", False),
        ("a", "02", True),
        ("a", "03", False),
        (None, "04", True),
    ]


def test_availability_file_is_not_read_as_transactions(project):
    read_stock_file(project, "a;01;yes\n")
    assert find_section_exports(project.config, project.config.transactions) == []


def test_other_availability_values_are_rejected(project):
    with pytest.raises(BasketryError, match="line 2, has neither"):
        read_stock_file(project, "a;01;soon\n")
