import pytest

from basketry.errors import BasketryError
from tests.support.project import ProjectFixture

DATABASE = {"url": "jdbc:postgresql://127.0.0.1/shop?sslmode=require", "table": "pos.sales"}


def load_settings(directory, database, /, **settings):
    settings = {"path": None, "database": DATABASE | database} | settings
    return ProjectFixture(directory).update_config(transactions=settings).config.transactions


@pytest.mark.parametrize(
    "database",
    [
        {"password": "hunter2"},
        {"password_env": "hunter2"},
        {"url": "jdbc:postgresql://127.0.0.1/shop?user=a&password=hunter2"},
        {"url": "postgresql://a:hunter2@127.0.0.1/shop"},
        {"url": "jdbc:mysql://a:hunter2/x@127.0.0.1/shop"},
        {"url": "jdbc:sqlserver://127.0.0.1;PWD = hunter2"},
        {"url": "jdbc:oracle:thin:a/hunter2@127.0.0.1"},
    ],
)
def test_password_in_the_config_is_refused_and_not_shown(tmp_path, database):
    with pytest.raises(BasketryError, match="environment variable") as raised:
        load_settings(tmp_path, database)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "jdbc:postgresql://127.0.0.1:5432/shop?user=a@example.org",
        "jdbc:oracle:thin:@//127.0.0.1:1521/shop",
    ],
)
def test_url_without_a_password_is_accepted(tmp_path, url):
    assert load_settings(tmp_path, {"url": url}).database.url == url


def test_table_name_is_split_at_dots_unless_it_is_a_list(tmp_path):
    assert load_settings(tmp_path, {}).database.table == ["pos", "sales"]
    assert load_settings(tmp_path, {"table": ["v1.0"]}).database.table == ["v1.0"]


@pytest.mark.parametrize(
    ("database", "settings", "message"),
    [
        ({"query": "select 1"}, {}, 'one of "table" and "query"'),
        ({"url": "postgresql://127.0.0.1/shop"}, {}, "must be a JDBC URL"),
        ({}, {"path": "exports"}, 'one of "path" and "database"'),
        ({}, {"database": None}, 'one of "path" and "database"'),
        ({}, {"fill_down": "receipt"}, "apply to files only"),
        ({}, {"basket": None, "customer": None, "product_separator": ","}, "no line numbers"),
    ],
)
def test_invalid_source_is_refused(tmp_path, database, settings, message):
    with pytest.raises(BasketryError, match=message):
        load_settings(tmp_path, database, **settings)
