import gzip

import pytest

from basketry.errors import BasketryError
from basketry.jobs.readers.formats import decoding
from tests.jobs.readers.helpers import copy_case, list_line_outcomes, parse_exports
from tests.support.project import CSV_HEADER


def build_csv(*products):
    return CSV_HEADER + "".join(f"1,{product},1,2024-03-15,,\n" for product in products)


@pytest.mark.parametrize(
    ("encoding", "products"),
    [
        *((encoding, ["Café"]) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        ("utf-16-le", ["tea"]),
        ("utf-16-be", ["Café", "上海青"]),
        ("cp1252", ["Ben\u2019s", "Coca-Cola®"]),
        ("cp1252", ["Käse", "Brötchen", "Müsli", "Weißbier"] * 40),
        ("cp1252", ["Jalapeño", "Piña", "Limón", "Azúcar"] * 40),
        ("cp1250", ["Masło", "Żurek", "Śmietana", "Mąka"]),
        ("utf-16", ["上海青", "Ċ", "Øl", "ØÜ"]),
        ("utf-32", ["上海青", "Café"]),
        ("utf-8", ["OTTO Käse"]),
        ("cp1251", ["Молоко", "Хлеб"]),
        ("cp932", ["牛乳", "食パン", "おにぎり"]),
        ("ascii", ["A+AOk-B", "~{<:Ky2;S{~}", "a\x01b"]),
    ],
)
def test_encoding_is_detected(project, encoding, products):
    project.write_export("a.csv", build_csv(*products).encode(encoding))
    assert [product for _, product in list_line_outcomes(project)] == products


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_only_non_ascii_character_may_be_at_the_end_of_a_large_file(project, encoding):
    content = build_csv(*["tea" * 1000] * 1500, "Café").encode(encoding)
    assert len(content) > 2 * decoding.BLOCK_LENGTH
    project.write_export("a.csv.gz", gzip.compress(content, 1))
    assert list_line_outcomes(project)[-1] == (1502, "Café")


def test_each_file_has_its_own_encoding(project):
    copy_case(project, "mixed-encodings")
    assert list_line_outcomes(project) == [(2, "Café")] * 2


def test_gbk_names_are_readable(project):
    copy_case(project, "gbk-advice")
    header, *rows = (project.directory / "exports/orders.csv").read_text("gbk").splitlines()
    project.set_column_mapping(layout="baskets", header=True)
    cells = {cell for row in rows for cell in row.split(",")}
    assert not header.isascii() or not all(map(str.isascii, cells))
    assert {line["product_id"] for line in parse_exports(project)} == cells


def test_configured_encoding_overrides_detection(project):
    project.write_export("a.csv", build_csv("Café").encode("cp1252"))
    project.update_config(transactions={"encoding": "cp1251"})
    assert list_line_outcomes(project) == [(2, "Cafй")]

    project.update_config(transactions={"encoding": "utf-8"})
    with pytest.raises(BasketryError, match=r'a\.csv is not utf-8 text\. Set "encoding"'):
        parse_exports(project)


def test_binary_file_is_rejected(project):
    project.write_export("a.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    with pytest.raises(BasketryError, match=r'a\.csv (is not text .* "encoding"|has no column)'):
        parse_exports(project)
