import pytest

from tests.support.alert_servers import start_webhook_server
from tests.support.project import ProjectFixture


@pytest.fixture
def webhook():
    with start_webhook_server() as server:
        yield server


@pytest.fixture
def alerting_project(tmp_path, webhook):
    """A project without exports, whose alerts go to `webhook`."""
    return ProjectFixture(tmp_path).update_config(alerts={"urls": [webhook.url]})
