"""`rules.blocked_categories` follows the current catalogue."""

import pytest

from basketry.errors import BasketryError, PartialFailureError
from basketry.jobs.curation.stage import curate_transactions
from basketry.jobs.inference.stage import score_predictions
from basketry.ml.data.rule_loader import load_rules


def test_blocked_categories_follow_the_catalogue_and_survive_a_malformed_line(
    trained_project, tmp_path
):
    project = trained_project.copy_with_models(tmp_path)
    catalogue = tmp_path / "catalogue.csv"

    def write_catalogue(*lines):
        other_lines = [f"09{index},Food" for index in range(6)]
        catalogue.write_text("\n".join(["sku,kind", *other_lines, *lines, ""]))

    write_catalogue("010,Tobacco", "011,Food")
    project.update_config(
        products={"path": catalogue.name, "product": "sku", "category": "kind"},
        rules={"blocked_categories": ["tobacco"]},
        next_basket={"enabled": False},
    )
    curate_transactions(project.config)
    assert load_rules(project.config).blocked_products == ["010"]

    write_catalogue("010,Food", "011,Tobacco")
    score_predictions(project.config)
    assert load_rules(project.config).blocked_products == ["011"]
    recommended = set(project.read_rows("basket_completions", "product_id"))
    assert ("010",) in recommended
    assert ("011",) not in recommended

    write_catalogue("010,Food", "011,Tobacco,rolled")
    with pytest.raises(PartialFailureError, match=r"catalogue\.csv, line 9"):
        score_predictions(project.config)
    with pytest.raises(BasketryError, match=r"catalogue\.csv, line 9"):
        curate_transactions(project.config)
    assert load_rules(project.config).blocked_products == ["011"]
