"""Complete DAG runs with `airflow dags test`."""

from datetime import date

import pytest

from tests.dags.helpers import TASK_SETTINGS
from tests.support.project import REPOSITORY_ROOT, ProjectFixture, generate_export

pytestmark = pytest.mark.scenario

MINIMAL_DAG = """
from airflow.sdk import DAG, Variable, task
import basketry.dags.defaults

with DAG("minimal"):
    @task
    def read_variable():
        Variable.get("missing", None)

    read_variable()
"""


def run_airflow(project, dags_directory, *arguments):
    """Runs `airflow *arguments`, asserts success without a traceback, and returns its stdout."""
    result = project.run_process(
        *("airflow", *arguments),
        BASKETRY_CONFIG=str(project.config_path),
        AIRFLOW_HOME=str(project.directory / "airflow"),
        AIRFLOW__CORE__DAGS_FOLDER=str(dags_directory),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
    )
    output = result.stdout + result.stderr
    assert result.returncode == 0, output[-6000:]
    assert "Traceback" not in output, output[output.find("Traceback") :][:6000]
    return result.stdout


def test_all_dags_run_in_a_new_airflow_installation(tmp_path):
    project = ProjectFixture(tmp_path).update_config(
        train={"dimensions": 16, "max_epochs": 1},
        next_basket={"max_epochs": 1},
        tasks={"tea": TASK_SETTINGS},
        promote={"serve_baselines": False},
    )
    export_path = project.write_export("march.csv", generate_export(300, day_count=10))
    last_skus = dict(line.split(",")[:2] for line in export_path.read_text().splitlines()[1:])
    label_lines = "".join(f"{receipt},{sku < '05'}\n" for receipt, sku in last_skus.items())
    project.write_export("labels.csv", f"receipt,y\n{label_lines}")
    dags_directory = REPOSITORY_ROOT / "dags"

    run_airflow(project, dags_directory, "db", "migrate")
    run_airflow(project, dags_directory, "dags", "test", "basketry_train")
    run_airflow(project, dags_directory, "dags", "test", "basketry_finetune")
    next_export = generate_export(120, day_count=1, first_day=10)
    export_with_new_products = next_export.replace(",01", ",new").replace(",02", ",odd")
    project.write_export("night.csv", export_with_new_products)
    output = run_airflow(project, dags_directory, "dags", "test", "basketry_nightly")

    assert "over monitor.max_unknown_share" in output
    for table_name in ("basket_completions", "next_baskets", "task_scores"):
        rows = project.read_rows(table_name, "score_date", "model_version")
        assert set(rows) == {(date(2024, 3, 11), 1)}
    assert (project.workspace.root / "report.html").exists()

    params = '{"periods": 1, "model": "next-basket"}'
    run_airflow(project, dags_directory, "dags", "test", "basketry_backtest", "--conf", params)
    periods = set(project.read_rows("backtests", "model", "period_end"))
    assert periods == {("next-basket", date(2024, 3, 11))}


def test_airflow_dags_test_exits_without_a_traceback(tmp_path):
    project, dags_directory = ProjectFixture(tmp_path), tmp_path / "dags"
    dags_directory.mkdir()
    (dags_directory / "minimal.py").write_text(MINIMAL_DAG)
    run_airflow(project, dags_directory, "db", "migrate")
    run_airflow(project, dags_directory, "dags", "test", "minimal")
