"""The rules name products by their stored ids."""

from dataclasses import replace

from basketry.jobs.curation.stage import curate_transactions
from basketry.jobs.ingestion.availability import ingest_availability
from basketry.jobs.runtime.storage import open_storage
from basketry.ml.data.rule_loader import load_rules
from basketry.workspace.metadata import IngestMetadata


def test_rules_and_availability_use_stored_spellings(project):
    sold_ids = ["17850", "A1", "B1", "C1", "D1"]
    project.write_sales(
        "sales.csv", *(f"r{index} {sku}" for index in range(40) for sku in sold_ids)
    )
    project.write_export("list.csv", "sku,name\nD1,Mug\nd1,Plate\nb1,Jam\n")
    project.update_config(products={"path": "exports/list.csv", "product": "sku", "name": "name"})
    curate_transactions(project.config)
    assert ("B1", "Jam") in project.read_rows("products", "product_id", "name")
    record = project.workspace.require_record(IngestMetadata)
    metadata = record.metadata.model_copy(update={"product_aliases": {"a1": "A1"}})
    project.workspace.publish_record(replace(record, metadata=metadata))

    project.write_export("stock.csv", "sku,stock\nA1,0\na1,5\nb1,1\nC1,0\nc1,1\nD1,0\nd1,1\n")
    project.update_config(
        rules={"blocked_products": ["17850.0", " A1\xa0", "b1", "d1", "unknown"]},
        availability={"path": "exports/stock.csv", "product": "sku", "available": "stock"},
    )
    with open_storage(project.config) as storage:
        ingest_availability(storage, project.config)
    assert ("a1",) not in project.read_rows("availability", "product_id")

    rules = load_rules(project.config)
    assert rules.blocked_products == ["17850", "A1", "B1", "d1", "unknown", "a1"]
    assert rules.distinct_products == ["D1", "d1"]
    availability = {row["product_id"]: row["available"] for row in rules.availability.to_pylist()}
    assert availability == {"A1": True, "B1": True, "C1": False, "D1": False, "d1": True}
