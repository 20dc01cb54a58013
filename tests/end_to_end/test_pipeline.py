"""`basketry run`, `train` and `evaluate` on a trained project."""

from basketry.ml.registry.client import ModelRegistry


def get_champion_run(registry):
    return registry.client.get_run(registry.require_champion().run_id)


def test_mlflow_run_has_settings_loss_history_deciles_and_data_version(trained_project):
    registry = ModelRegistry(trained_project.config)
    run = get_champion_run(registry)
    assert run.data.params.items() >= {"dimensions": "32", "baskets_version": "0"}.items()
    assert len(registry.client.get_metric_history(run.info.run_id, "validation/loss")) >= 3
    assert run.data.metrics["test/decile_10_accuracy_at_10"] > 0.9
    assert run.data.metrics["popularity/accuracy_at_10"] < 0.3


def test_evaluate_adds_an_optional_baseline_to_the_default_ones(trained_project, tmp_path, capsys):
    project = trained_project.copy_with_models(tmp_path)
    project.run_cli("evaluate", "--baselines", "ease", "shopper")
    output = capsys.readouterr().out
    for row_name in ("model", "ease", "shopper", "zhang", "cooccurrence", "random"):
        assert row_name in output
    run = get_champion_run(ModelRegistry(project.config))
    assert run.data.metrics["ease/accuracy_at_10"] > 0.9
    assert run.data.metrics["shopper/accuracy_at_10"] > 0.8
    assert "penalty" in run.data.tags["ease/chosen"]


def test_train_applies_the_preset_option(trained_project, tmp_path):
    project = trained_project.copy_without_models(tmp_path)
    project.run_cli("train", "--preset", "paper-base")
    run = get_champion_run(ModelRegistry(project.config))
    assert run.data.params.items() >= {"preset": "paper-base", "dimensions": "128"}.items()
    assert (run.data.metrics["epochs"], run.data.metrics["upsampling"]) == (10, 0)
    assert run.data.metrics["test/accuracy_at_10"] > 0.8


def test_second_run_skips_every_stage_and_prints_the_summary(
    trained_project, tmp_path, capsys, monkeypatch
):
    # The copy's MLflow runs still store their artifacts in the shared project.
    monkeypatch.setattr(ModelRegistry, "log_artifact", lambda *_: None)
    project = trained_project.copy_with_models(tmp_path)
    table_versions = project.get_table_versions()
    project.run_cli("run")
    output = capsys.readouterr().out
    assert project.get_table_versions() == table_versions
    assert output.count("up to date") == 4
    tables_directory = project.directory / "workspace" / "tables"
    for expected in ("popularity", "gp-topfreq", "Item [b]0", str(tables_directory)):
        assert expected in output
