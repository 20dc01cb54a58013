"""Addresses, their failures and their secrets."""

import base64
import logging
import time

import pytest
from pydantic import ValidationError

from basketry.alerts.messages import Alert
from basketry.alerts.notifier import Notifier
from basketry.alerts.sender import create_service
from basketry.config.schema import Config
from basketry.errors import BasketryError
from tests.support.alert_servers import SECRET, list_titles, start_smtp_server, start_webhook_server

ALERT = Alert("topic/1", "failure", "first", ["text"])


def send_alerts(project, *alerts):
    Notifier.from_config_path(project.config_path).send_alerts(alerts)


def test_alert_test_posts_to_the_exact_webhook_url_and_to_an_apprise_url(
    alerting_project, webhook, monkeypatch, capsys
):
    path = f"/hook/a%2Fb?sig={SECRET}%3D&format=x&a=1,2"
    monkeypatch.setenv("ALERT_URL", f"http://user:p%40ss@{webhook.address}{path}")
    alerting_project.update_config(
        alerts={"urls": ["env:ALERT_URL", f"json://{webhook.address}/a"]}
    )
    alerting_project.run_cli("alert-test")
    authorization = f"Basic {base64.b64encode(b'user:p@ss').decode()}"
    assert sorted(webhook.requests) == [("/a", None), (path, authorization)]
    assert list_titles(webhook) == ["test alert"] * 2
    assert capsys.readouterr().out.splitlines() == [
        "Delivered to alerts.urls[0] (env:ALERT_URL).",
        "Delivered to alerts.urls[1].",
    ]


def test_alert_test_names_each_failure_without_the_url(alerting_project, webhook, capfd):
    webhook.status = 302
    urls = [webhook.url, f"nosuchservice://{SECRET}", "env:UNSET_ALERT_URL"]
    with pytest.raises(SystemExit) as raised:
        alerting_project.update_config(alerts={"urls": urls}).run_cli("alert-test")
    assert raised.value.code == BasketryError.exit_code
    assert "".join(capfd.readouterr()).splitlines() == [
        "Not delivered to alerts.urls[0]: the server answered with HTTP status 302.",
        "Not delivered to alerts.urls[1]: it is not a valid Apprise URL or http(s) URL.",
        "Not delivered to alerts.urls[2] (env:UNSET_ALERT_URL): the environment variable is not "
        "set.",
    ]


def test_alert_test_without_an_address_names_the_setting(alerting_project):
    with pytest.raises(SystemExit, match=r"Add \[alerts\]"):
        alerting_project.update_config(alerts={"urls": []}).run_cli("alert-test")


def test_native_webhook_urls_select_their_service():
    """Only parses the URLs."""
    slack = "https://hooks.slack.com/services/T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
    teams = (
        "https://prod-1.westus.logic.azure.com:443/workflows/abc123/triggers/manual/paths/invoke"
        "?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=abcdef"
    )
    services = [type(create_service(url)).__name__ for url in (slack, teams)]
    assert services == ["NotifySlack", "NotifyWorkflows"]


def test_email_shows_markup_as_text(alerting_project):
    with start_smtp_server() as server:
        url = f"mailto://{server.address}?from=basketry@shop.test&to=ops@shop.test"
        alerting_project.update_config(alerts={"urls": url})
        send_alerts(alerting_project, Alert("a/1", "failure", "title", ["<b>café</b>\x1b[2J"]))
    (message,) = server.messages
    assert (message["Subject"], message["To"]) == ("basketry: title", "ops@shop.test")
    for part in message.walk():
        if part.get_content_type() == "text/html":
            assert "<b>" not in part.get_content()
    assert "<b>café</b> [2J" in message.get_body(["plain"]).get_content()


def test_hanging_address_times_out_once_and_delays_no_other(alerting_project, webhook, caplog):
    caplog.set_level(logging.DEBUG)
    urls = [f"http://{webhook.address}/slow/{SECRET}", webhook.url]
    alerting_project.update_config(alerts={"urls": urls, "timeout_seconds": 6})
    start_time = time.monotonic()
    send_alerts(alerting_project, ALERT, Alert("topic/2", "warning", "second", []))
    assert time.monotonic() - start_time < 11
    assert list_titles(webhook) == ["first", "second"]
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == [
        "An alert was not delivered to alerts.urls[0]: no response within 6 s "
        "(alerts.timeout_seconds)."
    ]
    assert SECRET not in str(caplog.messages)


def test_only_the_address_that_failed_gets_the_alert_again(alerting_project, webhook):
    with start_webhook_server() as failing_webhook:
        alerting_project.update_config(alerts={"urls": [failing_webhook.url, webhook.url]})
        for failing_webhook.status in (500, 200, 200):
            send_alerts(alerting_project, ALERT)
    assert list_titles(failing_webhook) == list_titles(webhook) == ["first"]
    assert SECRET not in (alerting_project.workspace.root / "alerts.json").read_text()


def test_alert_is_delivered_if_the_workspace_is_unusable(alerting_project, webhook):
    (alerting_project.directory / "workspace").write_text("not a directory")
    send_alerts(alerting_project, ALERT)
    assert list_titles(webhook) == ["first"]


@pytest.mark.parametrize(
    "section",
    [
        {"urls": [f"hooks.example/{SECRET}"]},
        {"urls": [f"env:https://host/{SECRET}"]},
        {"urls": {"slack": f"slack://{SECRET}"}},
        {"url": f"slack://{SECRET}"},
    ],
)
def test_config_errors_do_not_quote_the_url(alerting_project, section):
    with pytest.raises(BasketryError, match="alerts") as raised:
        _ = alerting_project.update_config(alerts=section).config
    with pytest.raises(ValidationError) as raised_by_pydantic:
        Config.model_validate({"alerts": section})
    assert SECRET not in f"{raised.value} {raised_by_pydantic.value}"


def test_config_is_serialized_without_the_url(alerting_project):
    config = alerting_project.config
    assert SECRET not in f"{config!r} {config.model_dump()} {config.model_dump_json()}"
