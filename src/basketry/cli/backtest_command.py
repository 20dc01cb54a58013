"""The handler of `basketry backtest`."""

from basketry.config.schema import Config
from basketry.console import print_line, print_table
from basketry.jobs.backtest.stage import run_backtest
from basketry.ml.report.backtest_summary import build_backtest_summaries
from basketry.workspace.manifest import Workspace


def handle_backtest(
    config: Config,
    period_count: int,
    compare_path: str | None,
    model_name: str | None,
    device: str | None,
) -> None:
    """Runs or resumes the backtest, and prints a summary of each model."""
    figures = run_backtest(config.with_device(device), period_count, compare_path, model_name)
    for summary in build_backtest_summaries(figures):
        print_line(f"\n{summary.title}:")
        for table in summary.tables:
            print_table(*table)
            print_line()
    print_line(f"All figures: {Workspace(config).get_table_uri('backtests')}")
