"""Validation of config files, and resolution of their paths."""

import pytest

from basketry.config.loader import load_config
from basketry.errors import BasketryError
from tests.support.project import ProjectFixture


@pytest.mark.parametrize(
    ("sections", "expected_message"),
    [
        (
            {"curate": {"basket_sise": 10}},
            'curate: unknown key "basket_sise". Did you mean "basket_size"',
        ),
        ({"trian": {}}, 'Did you mean "train"'),
        ({"curate": {"basket_size": 0}}, "curate.basket_size"),
        ({"transactions": {"product": None}}, '"product" is missing'),
        ({"transactions": {"basket": None, "customer": None}}, "nothing identifies a basket"),
        ({"transactions": {"encoding": "klingon"}}, "not an encoding"),
        ({"transactions": {"timezone": "Mars/Olympus"}}, "not a time zone"),
        ({"transactions": {"covariates": ["Size"]}}, '"Size" is reserved'),
        ({"train": {"layers": 2, "masking": "each"}}, "leak the target"),
        ({"transactions": {"covariates": ["Customer"]}}, "customer cannot be a covariate"),
        ({"train": {"heads": 7}}, "multiple of"),
    ],
)
def test_invalid_config_raises_error_that_names_the_cause(tmp_path, sections, expected_message):
    project = ProjectFixture(tmp_path).update_config(**sections)
    with pytest.raises(BasketryError, match=expected_message):
        load_config(project.config_path)


def test_paths_are_relative_to_the_config_file(tmp_path):
    config = load_config(ProjectFixture(tmp_path).config_path)
    assert config.workspace == str(tmp_path / "workspace")
    assert config.transactions.path == [str(tmp_path / "exports")]


def test_ids_are_normalized_as_in_ingestion(tmp_path):
    ids = ["17850.0", "\xa0A1 ", 7, "n/a"]
    project = ProjectFixture(tmp_path).update_config(
        transactions={"exclude_products": ids}, curate={"guests": ids, "not_guests": ids}
    )
    config, expected = project.config, ["17850", "A1", "7"]
    assert config.transactions.exclude_products == expected
    assert config.curate.guests == config.curate.not_guests == expected
