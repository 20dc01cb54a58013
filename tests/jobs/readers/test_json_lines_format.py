import gzip
import io
import json
import zipfile

import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.readers.batches import read_batches
from basketry.jobs.readers.formats import decoding
from basketry.jobs.readers.interfaces import ReadRequest
from tests.jobs.readers.helpers import list_line_outcomes, parse_exports
from tests.support.memory_store import MemoryProject

MALFORMED = "malformed line"
ORDERS = [
    {
        "id": 1,
        "customer": {"id": "ann"},
        "tax_lines": [{"rate": 1}, {"rate": 2}, {"rate": 3}, {"rate": 4}],
        "line_items": [{"product": {"sku": "a"}, "qty": 2}, {"product": {"sku": "b"}}],
    },
    {"id": 2, "customer": None, "line_items": [{"qty": "3", "product": {"sku": "c"}}]},
    {"id": 3, "line_items": []},
]


@pytest.fixture
def json_project(project):
    return project.set_column_mapping(basket="id", product="sku")


def write_orders(project):
    project.write_export("a.jsonl", "\n".join(map(json.dumps, ORDERS)))
    return project.set_column_mapping(
        basket="id",
        customer="customer.id",
        product="line_items.product.sku",
        quantity="line_items.qty",
    )


def test_ids_keep_their_text(json_project):
    ids = ['"007"', "12345678901234567890123", "1.10", '"1.10"', "true"]
    json_project.write_export("a.ndjson", "".join(f'{{"id": 1, "sku": {id}}}\n' for id in ids))
    expected = ["007", "12345678901234567890123", "1.10", "1.10", "true"]
    assert [product for _, product in list_line_outcomes(json_project)] == expected


def test_key_may_first_occur_in_a_later_block(json_project, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_LENGTH", 1)
    json_project.write_export("a.jsonl", '{"ID": 1}\n\n{"SKU": "a", "ID": 2}\n')
    assert list_line_outcomes(json_project) == [(1, "no product"), (3, "a")]


def test_wide_layout_includes_keys_of_later_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_LENGTH", 1)
    project = MemoryProject(tmp_path).set_column_mapping(layout="wide", product_columns="item*")
    project.write_export("a.jsonl", '{"item1": "a"}\n{"item1": "b", "item2": "c"}\n')
    project.ingest_exports()
    assert {row["product_id"] for row in project.read_table("transactions")} == {"a", "b", "c"}


def test_only_an_optional_key_may_be_absent_from_a_file(json_project, caplog):
    json_project.update_config(transactions={"customer": "customer"})
    json_project.write_export("a.jsonl", '{"id": 1, "sku": "a"}')
    assert list_line_outcomes(json_project) == [(1, "a")]
    assert 'no line has the key "customer" (transactions.customer' in caplog.messages[-1]

    json_project.write_export("a.jsonl", '{"id": 1, "skus": "a"}')
    with pytest.raises(BasketryError, match='has no column "sku"'):
        parse_exports(json_project)


def test_array_of_items_is_exploded(project):
    columns = ["source_line", "key 0", "customer_id", "product_id", "quantity"]
    assert [[line[name] for name in columns] for line in parse_exports(write_orders(project))] == [
        [1, "1", "ann", "a", 2],
        [1, "1", "ann", "b", None],
        [2, "2", None, "c", 3],
        [3, "3", None, None, None],
    ]


def test_header_has_the_columns_of_only_the_item_array(project):
    config = write_orders(project).config
    (export,) = find_section_exports(config, config.transactions)
    (batch,) = read_batches(export, ReadRequest(config.transactions, {}))
    assert batch.header == ["id", "customer.id", "line_items.product.sku", "line_items.qty"]


def test_columns_of_two_arrays_are_an_error(project):
    write_orders(project).update_config(transactions={"price": "tax_lines.rate"})
    with pytest.raises(BasketryError, match='both "line_items" and "tax_lines"'):
        parse_exports(project)


def test_array_of_scalars_is_a_list_in_one_cell(json_project):
    json_project.write_export("a.jsonl", '{"id": 1, "sku": ["é", 7]}')
    assert list_line_outcomes(json_project) == [(1, '["é", "7"]')]


@pytest.mark.parametrize(
    "line",
    ['{"id": 1, "sku": "a', "[1]", "7", '{"sku": "\\ud800"}', "[" * 200_000, '{"a": [{}, 1]} x'],
    ids=["truncated", "array", "number", "surrogate", "deep", "trailing text"],
)
def test_bad_line_is_malformed(json_project, line):
    json_project.write_export("a.jsonl", f'{line}\n{{"id": 1, "sku": "a"}}\n')
    assert list_line_outcomes(json_project) == [(1, MALFORMED), (2, "a")]


def test_indented_json_document_is_an_error(json_project):
    json_project.write_export("a.jsonl", json.dumps([{"id": 1, "sku": "a"}], indent=2))
    with pytest.raises(BasketryError, match="is not JSON Lines"):
        parse_exports(json_project)


def test_compressed_files_are_read(json_project):
    content, buffer = b'{"id": 1, "sku": "a"}\n', io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a.jsonl", content)
    json_project.write_export("a.jsonl.gz", gzip.compress(content))
    json_project.write_export("b.ndjson.zip", buffer.getvalue())
    assert list_line_outcomes(json_project) == [(1, "a")] * 2

    json_project.write_export("c.zip", buffer.getvalue())
    with pytest.raises(BasketryError, match=r"rename it to end in \.jsonl\.zip"):
        parse_exports(json_project)
