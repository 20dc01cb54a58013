import pytest

from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.readers.catalogue import read_catalogue
from basketry.ml.models.ids import ProductIdResolver


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("17850.0,Tea\n a1 ,Mug\n", {"17850": "Tea", "A1": "Mug"}),
        ("A1,Mug\na1,MUG\n", {"A1": "MUG"}),
        ("A1,Mug\na1,Plate\n", {"A1": "Mug", "a1": "Plate"}),
        ("A1,\na1,\n", {"A1": None, "a1": None}),
        ("B1,Old name\nb1,New name\n", {"B1": "New name"}),
        ("new,Jam\nNEW,Jam\n", {"new": "Jam"}),
    ],
    ids=["other case", "one name", "two names", "no names", "alias", "unsold"],
)
def test_catalogue_ids_resolve_to_stored_spellings(project, body, expected):
    project.write_export("list.csv", "sku,name\n" + body)
    settings = {"path": "exports/list.csv", "product": "sku", "name": "name"}
    config = project.update_config(products=settings).config
    resolver = ProductIdResolver(["A1", "B1"], {"b1": "B1"})
    exports = find_section_exports(config, config.products)
    rows = read_catalogue(exports, config.products, resolver).to_pylist()
    assert [(row["product_id"], row["name"]) for row in rows] == list(expected.items())
