"""Stale data and drift, from published metadata."""

from datetime import date, timedelta

import pytest

from basketry.alerts.conditions import count_trading_days
from basketry.alerts.job_watch import watch_job
from basketry.workspace.manifest import StageRecord
from basketry.workspace.metadata import IngestMetadata, MonitorMetadata
from tests.support.alert_servers import list_titles

FRIDAY = date(2024, 3, 1)
EVERY_DAY = [FRIDAY - timedelta(offset) for offset in range(30)][::-1]
WEEKDAYS = [day for day in EVERY_DAY if day.weekday() < 5]


def publish_and_watch(project, metadata):
    with watch_job("ingest", project.config_path):
        project.workspace.publish_record(StageRecord({}, "", metadata))


def ingest_days(project, last_date, batch_age_days):
    lines_per_day = {str(last_date - timedelta(offset)): 1 for offset in range(30)}
    batch_date = date.today() - timedelta(batch_age_days)
    metadata = IngestMetadata(lines_per_day=lines_per_day, last_batch_date=batch_date)
    publish_and_watch(project, metadata)


@pytest.mark.parametrize(
    ("trading_days", "expected_count"), [(EVERY_DAY, 4), (WEEKDAYS, 2), (WEEKDAYS[-3:], 4), ([], 4)]
)
def test_closed_weekdays_do_not_count(trading_days, expected_count):
    assert count_trading_days(FRIDAY, FRIDAY + timedelta(4), trading_days) == expected_count


def test_historical_data_is_not_stale_while_it_advances(alerting_project, webhook):
    ingest_days(alerting_project, FRIDAY, batch_age_days=2)
    ingest_days(alerting_project, FRIDAY + timedelta(1), batch_age_days=0)
    assert webhook.messages == []


def test_each_gap_is_alerted_once(alerting_project, webhook):
    for last_date in (FRIDAY, FRIDAY, FRIDAY + timedelta(1)):
        ingest_days(alerting_project, last_date, batch_age_days=3)
    assert list_titles(webhook) == ["no new data"] * 2
    assert "The data ends on 2024-03-01." in webhook.messages[0]["message"]


def test_export_of_the_same_dates_is_not_new_data(alerting_project, webhook):
    ingest_days(alerting_project.update_config(alerts={"stale_after_days": 9}), FRIDAY, 5)
    assert webhook.messages == []
    ingest_days(alerting_project.update_config(alerts={"stale_after_days": 5}), FRIDAY, 0)
    assert list_titles(webhook) == ["no new data"]


def test_zero_days_disables_the_stale_data_alert(alerting_project, webhook):
    ingest_days(alerting_project.update_config(alerts={"stale_after_days": 0}), FRIDAY, 100)
    assert webhook.messages == []


def test_drift_is_alerted_once_until_it_ends(alerting_project, webhook):
    for offset, drift in enumerate([0.4, 0.5, None, 0.6]):
        reason = drift and f"drift is {drift}, over monitor.max_drift of 0.3"
        metadata = MonitorMetadata(retrain_reason=reason, score_date=FRIDAY + timedelta(offset))
        publish_and_watch(alerting_project, metadata)
    assert [message["message"].partition(", over")[0] for message in webhook.messages] == [
        "On 2024-03-01, drift is 0.4",
        "On 2024-03-04, drift is 0.6",
    ]
