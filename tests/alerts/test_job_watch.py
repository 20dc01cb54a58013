"""Alerts from commands and spark-submit jobs."""

import signal
import sys

import pytest

from basketry.alerts.job_watch import watch_job
from basketry.errors import BasketryError
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.runtime.submit import run_job
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.version_tags import TagKey
from basketry.ml.stages.promote import PromotionDecision
from tests.support.alert_servers import SECRET, list_titles
from tests.support.project import CSV_HEADER


def run_failing_job(project, error):
    with pytest.raises(type(error)), watch_job("run", project.config_path):
        raise error


def test_failure_names_the_stage_and_not_the_error_message(alerting_project, webhook, capsys):
    alerting_project.write_export("ann@shop.test.csv", "ann@shop.test,b\n1,2\n")
    with pytest.raises(SystemExit) as raised:
        alerting_project.run_cli("curate")
    assert raised.value.code == BasketryError.exit_code
    assert "ann@shop.test" in capsys.readouterr().err
    assert list_titles(webhook) == ["curate failed"]
    assert "Stage: ingest" in webhook.messages[0]["message"]
    assert "ann@shop.test" not in str(webhook.messages)


def test_spark_submit_job_alerts(alerting_project, webhook, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["jobs/ingest.py", f"--config={alerting_project.config_path}"])
    with pytest.raises(SystemExit):
        run_job(ingest_exports)
    assert list_titles(webhook) == ["ingest failed"]


def test_invalid_config_alerts_for_a_pipeline_command_only(alerting_project, webhook):
    alerting_project.update_config(score={"k": "ten"})
    for command in ("status", "run"):
        with pytest.raises(SystemExit, match=r"score\.k"):
            alerting_project.run_cli(command)
    assert list_titles(webhook) == ["run failed"]
    assert "Stage: loading the config" in webhook.messages[0]["message"]


def test_repeated_failure_alerts_again_only_after_a_success(alerting_project, webhook):
    for _ in range(2):
        run_failing_job(alerting_project, KeyError("customer-17"))
    assert len(webhook.messages) == 1
    with watch_job("run", alerting_project.config_path):
        pass
    run_failing_job(alerting_project, KeyError("customer-17"))
    assert len(webhook.messages) == 2
    assert "customer-17" not in str(webhook.messages)


def test_interrupt_and_torchrun_workers_send_no_alert(alerting_project, webhook, monkeypatch):
    run_failing_job(alerting_project, KeyboardInterrupt())
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("RANK", "1")
    run_failing_job(alerting_project, RuntimeError())
    assert webhook.messages == []


def test_unset_variable_is_reported_before_any_failure(alerting_project, caplog):
    alerting_project.update_config(alerts={"urls": ["env:UNSET_ALERT_URL"]})
    with watch_job("run", alerting_project.config_path):
        assert "(env:UNSET_ALERT_URL) gets no alerts" in caplog.messages[0]


def test_killed_process_group_alerts(alerting_project, webhook):
    script = """
import os, signal
from basketry.alerts.job_watch import watch_job

os.setsid()
with watch_job("run", "basketry.toml"):
    os.killpg(os.getpid(), signal.SIGKILL)
"""
    # The call returns when the watchdog, which inherits stderr, has exited.
    result = alerting_project.run_process(sys.executable, "-c", script)
    assert (result.returncode, result.stderr) == (-signal.SIGKILL, "")
    assert list_titles(webhook) == ["run failed"]
    assert "killed" in webhook.messages[0]["message"]


def test_failed_gate_alerts_once_with_its_checks(spark, alerting_project, webhook):
    lines = [f"r{index},milk,1,ann@shop.test,ann,north\n" for index in range(30)]
    alerting_project.write_export("ann.csv", CSV_HEADER + "r,tea,1,2024-03-01,,\n" + "".join(lines))
    for command in ("ingest", "curate"):
        with pytest.raises(SystemExit, match="gate failed"):
            alerting_project.run_cli(command)
    assert list_titles(webhook) == ["a data quality gate failed"]
    text = webhook.messages[0]["message"].rpartition("From ")[0]
    assert "- rejected_share is 0.9677, and the maximum is 0.5." in text
    assert "ann" not in text


def test_lost_promotion_alerts_once(trained_project, tmp_path, webhook, capsys):
    project = trained_project.copy_with_models(tmp_path)
    project.update_config(alerts={"urls": [webhook.url], "stale_after_days": 0})
    project.run_cli("promote")
    assert webhook.messages == []

    registry = ModelRegistry(project.config)
    decision = PromotionDecision(False, "accuracy@10 0.100 against 0.500 of version 1")
    tags = {TagKey.DECISION: decision.summary}
    challenger = registry.copy_version(registry.require_champion(), {}, tags)
    registry.set_alias("challenger", challenger)
    for _ in range(2):
        with watch_job("promote", project.config_path, promotes_models=True):
            pass
    assert list_titles(webhook) == ["a challenger was not promoted"]
    assert f"basket-completion version 2 is {decision.summary}." in webhook.messages[0]["message"]

    project.run_cli("status", "--json")
    assert SECRET not in "".join(capsys.readouterr())
    files = [path for path in project.workspace.root.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
