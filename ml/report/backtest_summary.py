"""Formats the `backtests` table, for the terminal and for the report."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from basketry.ml.evaluation import backtest_figures as labels
from basketry.ml.model_spec import get_model_spec
from basketry.ml.report.score_tables import ScoreTable
from basketry.workspace import delta_tables
from basketry.workspace.manifest import Workspace

LIFT_COLUMNS = {
    (labels.LIFT, labels.ALL_SEGMENT): "overall",
    (labels.LIFT, labels.TAIL_SEGMENT): "tail",
    (labels.LIFT, labels.NEW_PRODUCT_SEGMENT): "explore",
}
CALIBRATION_COLUMNS = {
    (labels.TOP_CALIBRATION, labels.ALL_SEGMENT): "top score",
    (labels.LIST_CALIBRATION, labels.ALL_SEGMENT): "all listed",
    (labels.LIST_CALIBRATION, labels.RARE_SEGMENT): "rare products",
}


class BacktestSummary(NamedTuple):
    """One model's methods by period, followed by its lifts and its calibration."""

    title: str
    tables: list[ScoreTable]


def load_backtest_summaries(workspace: Workspace) -> list[BacktestSummary]:
    """Returns the summaries of the published `backtests` table, or none without it."""
    if (version := workspace.get_table_versions().get("backtests")) is None:
        return []
    return build_backtest_summaries(delta_tables.read_table(workspace, "backtests", version))


def build_backtest_summaries(figures: pa.Table) -> list[BacktestSummary]:
    """Returns a summary of each model in `figures`, a table of `FIGURE_SCHEMA`."""
    return [
        _summarize_model(name, figures.filter(pc.field("model") == name))
        for name in sorted(pc.unique(figures["model"]).to_pylist())
    ]


def _summarize_model(model_name: str, figures: pa.Table) -> BacktestSummary:
    metric = get_model_spec(model_name).primary_metric
    mean_rows = labels.select_mean_figures(figures).to_pylist()
    span = mean_rows[0]["period_start"], mean_rows[0]["period_end"]
    values = {
        (row["method"], (row["period_start"], row["period_end"]), row["segment"]): row["value"]
        for row in figures.filter(pc.field("metric") == metric.key).to_pylist()
    }
    periods = sorted({period for _, period, _ in values} - {span})
    columns = {f"{period[0]:%m-%d}": (period, labels.ALL_SEGMENT) for period in periods} | {
        "mean": (span, labels.ALL_SEGMENT),
        "tail": (span, labels.TAIL_SEGMENT),
        "explore": (span, labels.NEW_PRODUCT_SEGMENT),
    }
    methods = sorted(
        {method for method, _, _ in values},
        key=lambda method: (-values.get((method, *columns["mean"]), 0), method),
    )
    rows: list[list[object]] = [
        [method, *(values.get((method, *key)) for key in columns.values())] for method in methods
    ]
    tables = [
        ScoreTable(["", *columns], rows),
        _tabulate_intervals("lift (95% interval)", LIFT_COLUMNS, mean_rows),
        _tabulate_intervals("scores / hits", CALIBRATION_COLUMNS, mean_rows),
    ]
    title = f"{model_name}, {metric.title} by period from {span[0]} to {span[1]}"
    return BacktestSummary(title, [table for table in tables if table.rows])


def _tabulate_intervals(
    title: str, columns: dict[tuple[str, str], str], figures: list[dict[str, Any]]
) -> ScoreTable:
    """Returns a row per method and reference. `columns` has a title by (metric, segment)."""
    cells: dict[str, dict[tuple[str, str], str]] = {}
    for figure in figures:
        if (key := (figure["metric"], figure["segment"])) in columns:
            label = " / ".join(filter(None, [figure["method"], figure["reference"]]))
            text = f"{figure['value']:.2f}"
            if figure["lower"] is not None:
                text += f" ({figure['lower']:.2f}-{figure['upper']:.2f})"
            cells.setdefault(label, {})[key] = text
    rows: list[list[object]] = [[label, *map(cells[label].get, columns)] for label in sorted(cells)]
    return ScoreTable([title, *columns.values()], rows)
