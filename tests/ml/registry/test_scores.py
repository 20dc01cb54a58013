"""Scores in version tags, and in the training run of a version that lacks the tags."""

import json
from types import SimpleNamespace

import torch

from basketry.ml.model_spec import EVALUATION_WEIGHTS, EvaluationResult, get_model_spec
from basketry.ml.registry.scores import get_baseline_setting, record_scores
from basketry.ml.registry.version_tags import VersionTags
from basketry.ml.report.sections import build_model_section
from basketry.ml.stages.fallback_selection import select_fallback_model
from tests.support.registry import SCORES, purge_deleted_runs, register_placeholder_version


def test_incremental_evaluation_keeps_earlier_tags(registry):
    version = register_placeholder_version(registry)
    record_scores(registry, version, "dataset", SCORES, {"ease": "penalty 10"})
    version = registry.require_champion()
    scores = VersionTags(version.tags).scores | {"lda": {"accuracy_at_10": 0.2}}
    record_scores(registry, version, "dataset", scores, {"lda": "8 topics"})
    tags = registry.require_champion().tags
    assert json.loads(tags["baseline_settings"]) == {"ease": "penalty 10", "lda": "8 topics"}
    assert json.loads(tags["decile_scores"])["test"][1] == 0.25


def test_version_without_tags_reads_run_until_purged(empty_project, registry, monkeypatch):
    version = register_placeholder_version(registry, inputs="dataset")
    registry.client.log_metric(version.run_id, "upsampling", 0.5)
    record_scores(registry, version, "dataset", SCORES, {"ease": "penalty 10"})
    for key in ("baseline_settings", "decile_scores"):
        registry.client.delete_model_version_tag(registry.model_name, version.version, key)
    version = registry.require_champion()
    monkeypatch.setattr("basketry.ml.report.score_tables.format_score_title", lambda *_: "")

    registry.client.delete_run(version.run_id)
    section = build_model_section(registry, version)
    assert section.upsampling == 0.5
    assert section.decile_chart is not None
    assert get_baseline_setting(registry, version, "ease") == "penalty 10"

    purge_deleted_runs(empty_project.config)
    section = build_model_section(registry, version)
    assert (section.upsampling, section.decile_chart) == (None, None)

    # Without the stored setting, promotion tunes the baseline again.
    evaluator = SimpleNamespace(
        dataset_id="dataset",
        evaluate_baselines=lambda names: [EvaluationResult("ease", "penalty 20", {})],
        compute_sample_metrics=lambda files: {
            "accuracy": torch.full([4], float("setting" in files))
        },
    )
    spec = get_model_spec(registry.model_name)
    monkeypatch.setattr(
        spec,
        "build_fallback_files",
        lambda data, baseline, setting: {EVALUATION_WEIGHTS: {"setting": setting.encode()}},
    )
    select_fallback_model(empty_project.config, registry, spec, None, evaluator)
    files = registry.download_files(registry.require_champion(), EVALUATION_WEIGHTS)
    assert files["setting"] == b"penalty 20"
