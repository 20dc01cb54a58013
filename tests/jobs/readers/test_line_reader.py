import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.readers.catalogue import read_catalogue
from basketry.jobs.readers.formats import parquet
from basketry.jobs.readers.product_lists import find_list_separator
from tests.jobs.readers.helpers import list_line_outcomes, parse_exports
from tests.support.project import ProjectFixture

EXTENSIONS = [".csv", ".xlsx", ".parquet", ".jsonl", ".delta"]


@pytest.fixture
def project(tmp_path):
    return ProjectFixture(tmp_path)


def write_table(path, columns):
    """Writes a dict of columns in the format that the extension of `path` names."""
    table = pa.table(columns)
    if path.suffix == ".parquet":
        pq.write_table(table, path)
    elif path.suffix == ".delta":
        write_deltalake(path, table)
    elif path.suffix == ".jsonl":
        table.to_pandas().to_json(path, orient="records", lines=True)
    elif path.suffix == ".xlsx":
        table.to_pandas().to_excel(path, index=False)
    else:
        table.to_pandas().to_csv(path, index=False)


def list_values(project, *columns):
    return [tuple(line[column] for column in columns) for line in parse_exports(project)]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_wide_columns_become_lines(project, extension):
    columns = {"Count": [2, 1], "Item 1": ["oats", "figs"], "Item 2": ["jam", None]}
    write_table(project.directory / f"exports/a{extension}", columns)
    project.set_column_mapping(layout="wide", product_columns="item *")
    lines = list_values(project, "source_line", "product_id")
    assert [(line - lines[0][0], product) for line, product in lines] == [
        (0, "oats"),
        (0, "jam"),
        (1, "figs"),
    ]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_one_hot_columns_become_lines(project, extension):
    columns = {"id": [7, 8, 9], "note": ["x", "y", "z"], "Oats": [True, False, False]}
    write_table(project.directory / f"exports/a{extension}", columns | {"Jam": [2, 1, 0]})
    project.set_column_mapping(layout="one-hot", basket="id", ignore_columns="note")
    assert list_values(project, "key 0", "product_id", "quantity", "reason") == [
        ("7", "Oats", 1, None),
        ("7", "Jam", 2, None),
        ("8", "Jam", 1, None),
        ("9", None, None, "no product"),
    ]


def test_one_hot_header_may_be_numeric_and_repeated(project):
    project.write_export("a.csv", ",101,102\n0,True,False\n,101,102\n1,False,True\n")
    project.set_column_mapping(layout="one-hot")
    assert list_line_outcomes(project) == [(2, "101"), (3, "repeated header"), (4, "102")]


def test_ignored_column_of_basket_rows_is_not_a_product(project):
    project.write_export("a.csv", "count,items\n2,oats,jam\n")
    project.set_column_mapping(layout="baskets", header=True, ignore_columns="count")
    assert list_line_outcomes(project) == [(2, "oats"), (2, "jam")]


def test_text_column_in_one_hot_layout_is_an_error(project):
    project.write_export("a.csv", "city,Oats\nYork,1\nHull,0\n")
    with pytest.raises(BasketryError, match=r'ignore_columns = \["city"\]'):
        parse_exports(project.set_column_mapping(layout="one-hot"))


@pytest.mark.parametrize(
    ("cell", "separator", "expected"),
    [
        ("Oats | Jam|", "|", ["Oats", "Jam"]),
        ("['Oats, rolled', \"Jo's jam\"]", ",", ["Oats, rolled", "Jo's jam"]),
        ('["Caf\\u00e9", 12]', ",", ["Café", "12"]),
        ("{1,2}", ",", ["1", "2"]),
        ("[A] Oats, [B] Jam [1 kg]", ",", ["[A] Oats", "[B] Jam [1 kg]"]),
        ("[]", ",", [None]),
        (["Oats", "Jam"], None, ["Oats", "Jam"]),
    ],
)
def test_list_in_a_cell_is_split(project, cell, separator, expected):
    write_table(project.directory / "exports/a.parquet", {"id": [1], "items": [cell]})
    project.set_column_mapping(basket="id", product="items")
    project.update_config(transactions={"product_separator": separator})
    assert [line["product_id"] for line in parse_exports(project)] == expected


def test_parallel_lists_give_each_product_its_own_values(project):
    project.write_export("a.csv", "items,units,title\nA;B,2;3,Oats;Jam\nA;C,1,Gift set\n")
    project.set_column_mapping(product="items", quantity="units", name="title")
    project.update_config(transactions={"product_separator": ";"})
    assert list_values(project, "product_id", "quantity", "name") == [
        ("A", 2, "Oats"),
        ("B", 3, "Jam"),
        ("A", 1, None),
        ("C", 1, None),
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["Oats | Jam | Figs", "Jam | Oats", "Figs", "Rye | Jam"], "|"),
        (["['a', 'b']", "['c', 'd']", "['e', 'f']"], ","),
        (["Shirt, red", "Shirt, blue", "Cap, red", "Cap, blue", "Shirt"], None),
        (["Cola 0,5", "Cola 1,5", "Beer 0,5", "5"], None),
    ],
)
def test_lists_are_told_from_names_with_separators(values, expected):
    assert find_list_separator(values) == expected


@pytest.mark.parametrize(("batch_rows", "split_rows"), [(100, 100), (1, 100), (1, 2)])
def test_continuation_rows_and_statuses_cross_batches_and_splits(
    project, monkeypatch, batch_rows, split_rows
):
    monkeypatch.setattr(parquet, "ROWS_PER_BATCH", batch_rows)
    monkeypatch.setattr(parquet, "ROWS_PER_SPLIT", split_rows)
    columns = {
        "order": [1, 2, None, None, 3, None],
        "customer": ["ann", "bob", None, None, None, None],
        "status": pa.array(["paid", "void", None, None, "PAID", None]).dictionary_encode(),
        "sku": list("ABCDEF"),
    }
    pq.write_table(pa.table(columns), project.directory / "exports/a.parquet", row_group_size=2)
    project.set_column_mapping(basket="order", product="sku", customer="customer")
    project.update_config(
        transactions={"fill_down": ["order", "customer"], "keep_lines_if": {"status": ["paid"]}}
    )
    assert list_values(project, "key 0", "customer_id", "reason") == [
        ("1", "ann", None),
        *[("2", "bob", "not a purchase")] * 3,
        *[("3", None, None)] * 2,
    ]


def test_rows_after_a_malformed_one_do_not_join_the_order_above(project):
    project.write_export("a.csv", "order,sku\n1,A\norder,sku\n,B\n2,C,extra\n,D\n")
    project.set_column_mapping(basket="order", product="sku", fill_down="order")
    lines = [line for line in parse_exports(project) if not line["reason"]]
    assert [(line["key 0"], line["product_id"]) for line in lines] == [
        ("1", "A"),
        ("1", "B"),
        (None, "D"),
    ]


def test_mark_on_a_first_line_does_not_spread_if_only_blanks_are_kept(project):
    project.write_export("a.csv", "order,sku,void\n1,A,Y\n1,B,\n")
    project.set_column_mapping(basket="order", product="sku", keep_lines_if={"void": [""]})
    assert list_line_outcomes(project) == [(2, "not a purchase"), (3, "B")]


def test_catalogue_takes_its_category_from_two_joins_away(project):
    project.write_export("products.csv", "sku,aisle_id\nA,1\nB,9\n")
    project.write_export("aisles.csv", "id,department_id\n1,5\n")
    project.write_export("departments.csv", "id,department\n5,Pantry\n")
    lookups = [
        {"path": "exports/aisles.csv", "key": "id", "on": "aisle_id", "columns": "department_id"},
        {"path": "exports/dep*.csv", "key": "id", "on": "department_id", "columns": "department"},
    ]
    products = {"path": "exports", "product": "sku", "category": "department", "lookups": lookups}
    config = project.update_config(products=products).config
    catalogue = read_catalogue(find_section_exports(config, config.products), config.products)
    assert catalogue["category"].to_pylist() == ["Pantry", None]
