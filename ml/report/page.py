"""The report stage: one HTML page that needs no network."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
from bokeh.embed import json_item
from bokeh.resources import Resources
from markupsafe import Markup

from basketry.config.schema import Config
from basketry.ml.data.dataset import load_dataset
from basketry.ml.data.nightly_inputs import refresh_model_files
from basketry.ml.model_spec import SERVING_WEIGHTS, list_supported_recommenders
from basketry.ml.models.completion_model import CompletionModel
from basketry.ml.registry.client import ModelRegistry
from basketry.ml.registry.version_tags import get_training_run_id
from basketry.ml.report import sections
from basketry.ml.report.backtest_summary import BacktestSummary, load_backtest_summaries
from basketry.progress import track_progress
from basketry.workspace.atomic_write import write_atomically
from basketry.workspace.manifest import Workspace


@dataclass(frozen=True)
class ReportContent:
    """The variables of the template page.html."""

    data: sections.DataSection
    recommenders: list[sections.ModelSection]
    backtests: list[BacktestSummary]
    product_map: sections.ProductMapSection
    covariate_maps: list[sections.CovariateMapSection]
    examples: list[sections.ExampleSection]
    monitoring: list[sections.MonitoringSection]
    tasks: list[sections.ModelSection]


def write_report(config: Config) -> Path:
    """Writes report.html to the workspace, and returns its path.

    The file is also logged to the MLflow run of the basket completion champion.
    """
    workspace, dataset, registry = Workspace(config), load_dataset(config), ModelRegistry(config)
    champion = registry.require_champion()
    with track_progress("Reporting"):
        model = CompletionModel.from_files(
            refresh_model_files(config, registry.download_files(champion, SERVING_WEIGHTS))
        )
        run_id = get_training_run_id(champion)
        content = ReportContent(
            data=sections.build_data_section(config, dataset),
            recommenders=_build_champion_sections(config, list_supported_recommenders(dataset)),
            backtests=load_backtest_summaries(workspace),
            product_map=sections.build_product_map_section(workspace, model, run_id),
            covariate_maps=sections.build_covariate_map_sections(model),
            examples=sections.build_example_sections(model, dataset),
            monitoring=sections.build_monitoring_sections(workspace),
            tasks=_build_champion_sections(config, config.tasks),
        )
        path = workspace.root / "report.html"
        write_atomically(path, render_page(content).encode())
        registry.log_artifact(champion, path)
    return path


def render_page(content: ReportContent) -> str:
    """Returns the HTML of `content`, with all scripts inline."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters |= {
        "serialize_figure": json_item,
        "format_cell": _format_cell,
        "format_count": "{:,.0f}".format,
    }
    template, script = (
        (files(__package__) / name).read_text(encoding="utf-8") for name in ("page.html", "page.js")
    )
    bokeh_script = Resources("inline", components=["bokeh"], log_level="error").render_js()
    return environment.from_string(template).render(
        vars(content), scripts=Markup(f"{bokeh_script}<script>{script}</script>")
    )


def _build_champion_sections(
    config: Config, model_names: Iterable[str]
) -> list[sections.ModelSection]:
    """Returns a section for each of `model_names` that has a champion."""
    model_sections = []
    for model_name in model_names:
        registry = ModelRegistry(config, model_name)
        if champion := registry.get_aliased_version("champion"):
            model_sections.append(sections.build_model_section(registry, champion))
    return model_sections


def _format_cell(value: object) -> object:
    if value is None:
        return ""
    return f"{value:.3f}" if isinstance(value, float) else value
