"""The wall time and peak memory of each user-facing command, on a simulated retailer.

python benchmarks/interfaces.py [--baskets 10000] [--products 3000] [--folder DIR]
"""

import argparse
import os
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from processes import measure_process


def measure_commands(directory: Path, basket_count: int, product_count: int) -> None:
    """Simulates a project in `directory`, and prints the measurement of each command."""

    def report_command(title: str, *command: object, run_count: int = 1) -> None:
        runs = [measure_process(*command, directory=directory) for _ in range(run_count)]
        fastest = min(runs, key=lambda run: run.seconds)
        print(f"{title:34} {fastest}", *fastest.stage_timings, sep="\n    ", flush=True)

    options = "--baskets", basket_count, "--products", product_count, "--config", "basketry.toml"
    measure_process("basketry", "simulate", *options, directory=directory)
    print(f"{basket_count:,} simulated baskets of {product_count:,} products")
    report_command("basketry run", "basketry", "run")
    report_command("basketry run, up to date", "basketry", "run")
    score_job = files("basketry.jobs") / "score.py"
    report_command("spark-submit score.py", "spark-submit", score_job, "--date=2024-12-01")

    os.environ.update(
        BASKETRY_CONFIG=str(directory / "basketry.toml"),
        AIRFLOW_HOME=str(directory / "airflow"),
        AIRFLOW__CORE__DAGS_FOLDER=str(Path(__file__).absolute().parents[1] / "dags"),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
    )
    measure_process("airflow", "db", "migrate", directory=directory)
    report_command("Airflow's score task", "airflow", "tasks", "test", "basketry_nightly", "score")

    import_command = sys.executable, "-c", "import torch, mlflow"
    report_command("importing torch and MLflow", *import_command, run_count=3)
    for command in (["complete", 100_001, 100_002], ["related", 100_001], ["next", 7], ["status"]):
        report_command(f"basketry {command[0]}", "basketry", *command, run_count=3)
    latency_script = Path(__file__).absolute().with_name("latency.py")
    latency = measure_process(sys.executable, latency_script, "basketry.toml", directory=directory)
    print(latency.output)


def main() -> None:
    """Measures the commands on a simulated project of the size in the arguments."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baskets", type=int, default=10_000)
    parser.add_argument("--products", type=int, default=3000)
    parser.add_argument(
        "--folder", dest="directory", type=Path, help="an empty directory to keep the project in"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(arguments.directory or temporary_directory).absolute()
        directory.mkdir(parents=True, exist_ok=True)
        measure_commands(directory, arguments.baskets, arguments.products)


if __name__ == "__main__":
    main()
