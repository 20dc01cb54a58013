"""`basketry up`: runs Airflow and the MLflow UI on loopback until the command is interrupted."""

import json
import math
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from basketry.config.loader import load_config
from basketry.config.schema import Config
from basketry.console import print_line
from basketry.errors import BasketryError
from basketry.jobs.runtime import spark_install
from basketry.options import get_default_config_path
from basketry.workspace.atomic_write import write_atomically
from basketry.workspace.manifest import Workspace

HOST = "127.0.0.1"
DAG_FILES = (
    "basketry_train.py",
    "basketry_nightly.py",
    "basketry_finetune.py",
    "basketry_backtest.py",
)
MARKER_VARIABLE = "BASKETRY_UP"
"""An environment variable that every started process inherits, and that identifies it later."""
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
STARTUP_TIMEOUT_SECONDS = 300
TERMINATE_TIMEOUT_SECONDS = 15
KILL_TIMEOUT_SECONDS = 2
CLEANUP_INTERVAL_SECONDS = 86_400
AIRFLOW_HISTORY_TABLES = ("log", "job", "task_instance", "dag_run")


class ServiceSupervisor:
    """Starts Python modules as child processes, which log to `<airflow_home>/<name>.log`."""

    def __init__(self, airflow_home: Path, environment: dict[str, str]) -> None:
        self._airflow_home = airflow_home
        self._environment = environment
        self._services: dict[str, subprocess.Popen[bytes]] = {}

    def start_service(self, name: str, *command: str, **variables: str) -> None:
        """Starts `python -m *command` with the additional environment `variables`."""
        self._services[name] = self._start_process(name, *command, **variables)

    def run_airflow_command(self, *arguments: str) -> None:
        """Runs `airflow *arguments` to completion. Raises `BasketryError` if it fails."""
        if self._start_process("setup", "airflow", *arguments).wait():
            raise BasketryError(
                f"`airflow {' '.join(arguments[:2])}` failed. See {self._get_log_path('setup')}."
            )

    def wait_until(self, predicate: Callable[[], bool], timeout_seconds: float) -> None:
        """Polls `predicate`. Raises `BasketryError` on timeout, or if a service exits."""
        deadline = time.monotonic() + timeout_seconds
        while not predicate():
            for name, process in self._services.items():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BasketryError(f"{name} is not running. See {self._get_log_path(name)}.")
            time.sleep(0.5)

    def wait_for(self, seconds: float) -> None:
        """Returns after `seconds`. Raises `BasketryError` if a service exits before."""
        deadline = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() >= deadline, math.inf)

    def _get_log_path(self, name: str) -> Path:
        return self._airflow_home / f"{name}.log"

    def _start_process(self, name: str, *command: str, **variables: str) -> subprocess.Popen[bytes]:
        # In append mode, `basketry maintain` can truncate the log of a running process.
        with self._get_log_path(name).open("ab") as log_file:
            return subprocess.Popen(
                [sys.executable, "-m", *command],
                env=self._environment | variables,
                cwd=self._airflow_home,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )


def run_services(config_path: str | None, airflow_port: int, mlflow_port: int) -> None:
    """Serves until SIGINT, SIGTERM or SIGHUP, and then stops every process that it started."""
    config_file = Path(config_path or get_default_config_path()).absolute()
    config = load_config(config_file)
    if not find_spec("airflow"):
        raise BasketryError("Airflow is not installed. Install basketry[airflow].")
    spark_install.install_spark_jars(config.spark)
    airflow_home = Workspace(config).airflow_home
    airflow_home.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = FileLock(airflow_home / "up.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise BasketryError(
            f"`basketry up` is already running for {airflow_home.parent}."
        ) from None

    _stop_processes(airflow_home)  # Stops the orphans of an earlier command that was killed.
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            _serve_forever(config, config_file, airflow_home, airflow_port, mlflow_port)
    finally:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        _stop_processes(airflow_home)
        lock.release()
    print_line("Stopped.")


def _serve_forever(
    config: Config, config_file: Path, airflow_home: Path, airflow_port: int, mlflow_port: int
) -> None:
    starts_mlflow = not config.has_mlflow_server
    ports = {"airflow": airflow_port} | ({"mlflow": mlflow_port} if starts_mlflow else {})
    for name, port in ports.items():
        if not 0 < port < 2**16 or _is_port_open(port) or airflow_port == mlflow_port:
            raise BasketryError(f"Port {port} is not free. Choose another with --{name}-port.")
    print_line("Starting Airflow and MLflow.")
    _relocate_airflow_config(airflow_home)
    mlflow_url = f"http://{HOST}:{mlflow_port}" if starts_mlflow else config.mlflow_ui
    password = _get_or_create_secret(airflow_home / "passwords.json")
    environment = _build_environment(config, config_file, airflow_home, airflow_port)
    supervisor = ServiceSupervisor(airflow_home, environment | {"BASKETRY_MLFLOW_UI": mlflow_url})
    (airflow_home / "dags").mkdir(exist_ok=True)
    for file_name in DAG_FILES:
        shutil.copyfile(str(files("basketry.dags") / file_name), airflow_home / "dags" / file_name)

    if starts_mlflow:
        _start_mlflow(supervisor, config, mlflow_port)
    _start_airflow(supervisor, config)
    supervisor.wait_until(lambda: all(map(_is_port_open, ports.values())), STARTUP_TIMEOUT_SECONDS)

    print_line(f"Airflow: http://{HOST}:{airflow_port}  (user admin, password {password})")
    print_line(f"MLflow:  {mlflow_url}")
    print_line("Ctrl-C stops every process that this command started.")
    sys.stdout.flush()
    while True:
        _clean_airflow_database(supervisor, config.retention.log_days)
        supervisor.wait_for(CLEANUP_INTERVAL_SECONDS)


def _relocate_airflow_config(airflow_home: Path) -> None:
    """Replaces the home that Airflow wrote into `airflow.cfg`, after a move or a copy."""
    path = airflow_home / "airflow.cfg"
    content = path.read_text() if path.exists() else ""
    match = re.search(r"^dags_folder = (.+/airflow)/dags$", content, re.MULTILINE)
    if match and match[1] != str(airflow_home):
        write_atomically(path, content.replace(f"{match[1]}/", f"{airflow_home}/").encode())
        path.chmod(0o600)  # It contains Airflow's encryption key.


def _clean_airflow_database(supervisor: ServiceSupervisor, retention_days: int) -> None:
    """Deletes the DAG runs and events whose logs have expired, but none of the last day."""
    cutoff = datetime.now(UTC) - timedelta(max(retention_days, 1))
    options = ["--tables", ",".join(AIRFLOW_HISTORY_TABLES), "--skip-archive", "--yes"]
    try:
        supervisor.run_airflow_command(
            "db", "clean", "--clean-before-timestamp", cutoff.isoformat(), *options
        )
    except BasketryError as error:
        print_line(str(error))


def _start_mlflow(supervisor: ServiceSupervisor, config: Config, port: int) -> None:
    from basketry.ml.registry.runs import RunTracker

    RunTracker(config)  # Creates the store or, after a move or a copy, updates its paths.
    # A database URI may contain a password, so it must not appear in the process's arguments.
    variables = {"MLFLOW_BACKEND_STORE_URI": config.tracking_uri}
    if not config.registry_uri.startswith(("http", "databricks")):
        variables["MLFLOW_REGISTRY_STORE_URI"] = config.registry_uri
    options = ["--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    supervisor.start_service("mlflow", "mlflow", "server", *options, **variables)


def _start_airflow(supervisor: ServiceSupervisor, config: Config) -> None:
    supervisor.run_airflow_command("db", "migrate")
    if pool := config.airflow.gpu_pool:
        supervisor.run_airflow_command("pools", "set", pool, "1", "Training")
    supervisor.run_airflow_command("dags", "reserialize")
    for name, *options in (["api-server"], ["scheduler", "--skip-serve-logs"], ["dag-processor"]):
        supervisor.start_service(name, "airflow", name, *options)


def _build_environment(
    config: Config, config_file: Path, airflow_home: Path, port: int
) -> dict[str, str]:
    """Returns the services' environment, without the variables of another Airflow installation."""
    base_url = f"http://{HOST}:{port}"
    airflow_settings = {
        "CORE__DAGS_FOLDER": str(airflow_home / "dags"),
        "CORE__LOAD_EXAMPLES": "false",
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "CORE__PARALLELISM": "4",
        "CORE__DEFAULT_TIMEZONE": config.transactions.timezone or "system",
        "CORE__EXECUTION_API_SERVER_URL": f"{base_url}/execution/",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(airflow_home / "passwords.json"),
        "API__HOST": HOST,
        "API__PORT": str(port),
        "API__BASE_URL": base_url,
        "API__WORKERS": "1",
        "API__SECRET_KEY": _get_or_create_secret(airflow_home / "api.json"),
        "API_AUTH__JWT_SECRET": _get_or_create_secret(airflow_home / "tokens.json", byte_count=64),
    }
    spark_connection = {"conn_type": "spark", "host": config.spark.master or "local[*]"}
    return (
        {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
        | {f"AIRFLOW__{name}": value for name, value in airflow_settings.items()}
        | {
            MARKER_VARIABLE: str(airflow_home),
            "AIRFLOW_HOME": str(airflow_home),
            "AIRFLOW_CONN_BASKETRY_SPARK": json.dumps(spark_connection),
            "BASKETRY_CONFIG": str(config_file),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
        }
    )


def _get_or_create_secret(path: Path, byte_count: int = 16) -> str:
    """Returns the secret in `path`, which has the format of Airflow's passwords file."""
    if not path.exists():
        path.touch(mode=0o600)
        path.write_text(json.dumps({"admin": secrets.token_hex(byte_count)}))
    return str(json.loads(path.read_bytes())["admin"])


def _is_port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _find_started_processes(airflow_home: Path) -> list[psutil.Process]:
    """Returns the descendants of this process, and all processes marked with `airflow_home`.

    An Airflow task leaves its parent's session and may outlive it, so ancestry is not sufficient.
    """
    current_process = psutil.Process()
    marked_processes = (
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(MARKER_VARIABLE) == str(airflow_home)
    )
    return list({*current_process.children(recursive=True), *marked_processes} - {current_process})


def _stop_processes(airflow_home: Path) -> None:
    processes: list[psutil.Process] = []
    for signal_number, timeout_seconds in (
        (signal.SIGTERM, TERMINATE_TIMEOUT_SECONDS),
        (signal.SIGKILL, KILL_TIMEOUT_SECONDS),
    ):
        processes = [*processes, *_find_started_processes(airflow_home)]
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(signal_number)
        _, processes = psutil.wait_procs(processes, timeout_seconds)
