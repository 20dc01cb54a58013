from basketry.ml.models.vocabulary import Vocabulary
from basketry.prediction.product_search import ProductSearch
from tests.support.shards import build_catalogue


def test_products_resolve_by_id_or_unambiguous_name():
    names = ["Tea", "Green tea", "Jam 100g", "Bread", "Bread"]
    search = ProductSearch(Vocabulary(build_catalogue(5, 4, 3, 2, 1, name=names), []))
    queries = ["p4", " TEA", "green", "jam", "bread", "100", "p4", ""]
    product_ids, errors = search.resolve_products(queries)
    assert product_ids == ["p4", "p1", "p2", "p3"]
    assert list(errors) == ["bread", "100", ""]
    assert "Bread (p4), Bread (p5)" in errors["bread"]


def test_ids_resolve_in_any_spelling_unless_ambiguous():
    products = build_catalogue(4, 3, 2, 1, name=["Tea", "Jam", "Mug", "Plate"])
    products = products.drop_columns("product_id").append_column(
        "product_id", [["17850", "A1", "XY", "xy"]]
    )
    search = ProductSearch(Vocabulary(products, []))
    product_ids, errors = search.resolve_products(["17850.0", "\xa0a1 ", "xy", "Xy"])
    assert product_ids == ["17850", "A1", "xy"]
    assert "matches 2 products, such as Mug (XY), Plate (xy)" in errors["Xy"]
