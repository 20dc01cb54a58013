import os
from datetime import date

import pytest

from basketry.errors import BasketryError
from basketry.jobs.ingestion.file_manifest import find_section_exports
from basketry.jobs.readers.labels import read_labels
from basketry.ml.models.ids import ProductIdResolver


def read_label_file(project, content, **overrides):
    """Reads `content` as the labels of the task "t". An override of None removes its key."""
    settings = {"path": "exports/labels.csv", "basket": "receipt", "label": "y"} | overrides
    project.update_config(tasks={"t": {key: value for key, value in settings.items() if value}})
    project.write_export("labels.csv", content)
    task = project.config.tasks["t"]
    return read_labels(find_section_exports(project.config, task), task, "t")


@pytest.mark.parametrize(
    ("cells", "overrides", "expected_labels", "expected_classes"),
    [
        ("1e0 0.0 TRUE no NULL", {}, [1, 0, 1, 0, None], ["0", "1"]),
        ("1 0 NA ?", {}, [1, 0, None, None], ["0", "1"]),
        ("kept Left gone", {"positive": "left"}, [0, 1, 0], ["0", "1"]),
        ("Gold gold Gold tin 3", {}, [1, 1, 1, 2, 0], ["3", "Gold", "tin"]),
    ],
)
def test_label_spellings_map_to_class_indices(
    project, cells, overrides, expected_labels, expected_classes
):
    content = "Receipt;Y\n" + "".join(f"007;{cell}\n" for cell in cells.split())
    labels = read_label_file(project, content, **overrides)
    assert (labels.rows["label"].to_pylist(), labels.classes) == (expected_labels, expected_classes)
    assert set(labels.rows["basket_id"].to_pylist()) == {"007"}


def test_newer_label_file_overrides_an_older_one(project):
    os.utime(project.write_export("old.csv", "receipt,y\n1,0\n2,\n3,0\n"), (0, 0))
    rows = read_label_file(project, "receipt,y\n1,1\n2,1\n", path="exports").rows
    assert rows.sort_by("basket_id")["label"].to_pylist() == [1, 1, 0]


def test_composite_keys_are_escaped_and_day_first_dates_are_detected(project):
    content = "shop,receipt,day,y\na|b,1,02/03/2024,1\nc,2,15/03/2024,0\n"
    rows = read_label_file(project, content, basket=["shop", "receipt"], date="day").rows
    assert rows["basket_id"].to_pylist() == ["a\\|b|1", "c|2"]
    assert rows["date"].to_pylist() == [date(2024, 3, 2), date(2024, 3, 15)]


@pytest.mark.parametrize(
    ("content", "overrides", "message"),
    [
        ("receipt,label\n1,1\n", {}, r'no column "y" \(tasks.t.label'),
        ("receipt,y\n1,kept\n2,left\n", {}, "Set the class to predict"),
        ("receipt,y\n1,kept\n2,left\n", {"positive": "lfet"}, 'Did you mean "left"'),
        ("receipt,y\n1,1\n,0\n", {}, 'line 3, has no "receipt"'),
        ('receipt,y\n1,1\n"2,0\n3,1\n', {}, "line 3, has unbalanced quotes"),
        ("receipt,y\n4.71E+12,1\n", {}, "lost digits"),
        ("receipt,day,y\n1,02/03/2024,1\n", {"date": "day"}, "Set date_order"),
        ("receipt,y\n" + "".join(f"1,{label}\n" for label in range(60)), {}, "60 distinct values"),
        ("receipt,y\n", {}, "no rows"),
        ("receipt,y\n1,1\n", {"basket": None, "customer": "receipt"}, '"customer" .* "date"'),
    ],
)
def test_invalid_label_file_is_rejected_with_the_cause(project, content, overrides, message):
    with pytest.raises(BasketryError, match=message):
        read_label_file(project, content, **overrides)


def test_label_ids_are_normalized_and_resolved_to_stored_spellings(project):
    project.write_export("labels.csv", "receipt,sku,y\n17850.0, a1 ,2.0\n\xa0r2,b1,3\nr3,B1,3\n")
    settings = {"path": "exports/labels.csv", "basket": "receipt", "product": "sku", "label": "y"}
    config = project.update_config(tasks={"t": settings | {"positive": 2.0}}).config
    task, resolver = config.tasks["t"], ProductIdResolver(["A1", "B1", "b1"])
    rows = read_labels(find_section_exports(config, task), task, "t", resolver).rows
    assert rows.select(["basket_id", "product_id", "label"]).to_pydict() == {
        "basket_id": ["17850", "r2", "r3"],
        "product_id": ["A1", "b1", "B1"],
        "label": [1, 0, 0],
    }
