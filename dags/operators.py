"""Operators that run basketry's stages. They import neither Spark nor torch, and use no shell."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import BaseOperator, BaseOperatorLink, Connection, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException
from airflow.sdk.log import mask_secret

from basketry.config.loader import load_config
from basketry.config.schema import Config
from basketry.dags.callbacks import build_alert_variables
from basketry.errors import MLFLOW_RUN_LINK_PREFIX, BasketryError
from basketry.options import DEPLOY_MODE_KEY, DEPLOY_MODE_SETTING, find_deploy_mode_error

SPARK_CONNECTION_ID = "basketry_spark"
SECRET_SETTING_PATTERN = re.compile(
    r"(?i)secret|password|(token|(access|account|private).?key)(\.|$)"
)

type RunArgumentsGetter = Callable[[Context], Sequence[str]]
"""Returns the command line arguments that depend on the DAG run. It may skip the task instead."""


def require_config() -> Config:
    """Returns the config in $BASKETRY_CONFIG, or fails the task without a retry."""
    if "BASKETRY_CONFIG" not in os.environ:
        raise AirflowFailException("Set BASKETRY_CONFIG to the path of your basketry.toml.")
    try:
        return load_config()
    except BasketryError as error:
        raise AirflowFailException(str(error)) from None


class SparkJobOperator(SparkSubmitOperator):
    """Submits `jobs/<job>.py` with `arguments`, followed by those of `get_run_arguments`.

    Without a `basketry_spark` connection it uses `spark.master`, where the base class uses YARN.
    """

    def __init__(
        self,
        *,
        job: str,
        arguments: Sequence[str] = (),
        get_run_arguments: RunArgumentsGetter | None = None,
        **options: Any,
    ) -> None:
        application = str(files("basketry.jobs") / f"{job}.py")
        super().__init__(
            name=f"basketry-{job}", conn_id=SPARK_CONNECTION_ID, application=application, **options
        )
        self.arguments = arguments
        self.get_run_arguments = get_run_arguments

    def execute(self, context: Context) -> None:
        """Runs the job. If it exits with the code of `BasketryError`, the task is not retried."""
        from basketry.jobs.runtime import spark_install

        config = require_config()
        run_arguments = self.get_run_arguments(context) if self.get_run_arguments else ()
        self.application_args = [*self.arguments, *run_arguments]
        _ensure_spark_connection(config)
        _validate_deploy_mode(config)
        spark_install.install_spark_jars(config.spark, config.is_remote)
        self.conf = spark_install.build_jvm_settings(config.spark) | {
            key: str(value) for key, value in config.spark.conf.items()
        }
        # The hook logs its command line, in which it masks only "secret" and "password".
        for key, value in config.spark.conf.items():
            if isinstance(value, str) and SECRET_SETTING_PATTERN.search(key):
                mask_secret(value)
        # Airflow may have been started by its full path, without activating its environment.
        bin_directory = str(Path(sys.executable).parent)
        if bin_directory not in os.environ["PATH"].split(os.pathsep):
            os.environ["PATH"] = bin_directory + os.pathsep + os.environ["PATH"]
        # The operator's `env_vars` does not reach a client-mode driver on YARN or Kubernetes.
        os.environ.update(build_alert_variables(context))
        try:
            super().execute(context)
        except Exception as error:
            if f"Error code is: {BasketryError.exit_code}." in str(error):
                raise AirflowFailException(
                    "The job failed with an error that a retry cannot fix. Its message is above."
                ) from None
            raise


def _ensure_spark_connection(config: Config) -> None:
    """Defines the Spark connection for this process, from `spark.master`, if Airflow has none."""
    try:
        Connection.get(SPARK_CONNECTION_ID)
    except AirflowNotFoundException:
        connection = {"conn_type": "spark", "host": config.spark.master or "local[*]"}
        os.environ[f"AIRFLOW_CONN_{SPARK_CONNECTION_ID.upper()}"] = json.dumps(connection)


def _validate_deploy_mode(config: Config) -> None:
    connection = Connection.get(SPARK_CONNECTION_ID)
    master = connection.host or ""
    # As in SparkSubmitHook: a connection that is given as a URI has no scheme in its host.
    if "://" not in master and connection.port:
        master = f"{connection.conn_type}://{master}"
    master += f":{connection.port}" if connection.port else ""
    # spark-submit prefers the connection's --deploy-mode to the property.
    deploy_mode = connection.extra_dejson.get("deploy-mode")
    setting = f'"deploy-mode" in the Airflow connection {SPARK_CONNECTION_ID}'
    if not deploy_mode:
        deploy_mode, setting = config.spark.conf.get(DEPLOY_MODE_KEY), DEPLOY_MODE_SETTING
    if message := find_deploy_mode_error(master, deploy_mode, setting):
        raise AirflowFailException(message)


class MlflowRunLink(BaseOperatorLink):
    """The button in Airflow's UI that opens a task's MLflow run."""

    name = "MLflow run"

    @property
    def xcom_key(self) -> str:
        """The key under which Airflow's database stores the links of past task instances."""
        return "_link_MlflowRun"

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        """Returns the URL that `operator` read from its command's output, or ""."""
        return str(getattr(operator, "mlflow_run_url", ""))


class CommandOperator(BaseOperator):
    """Runs `basketry` with `arguments`, followed by those of `get_run_arguments`.

    The command runs in a child process, whose exit releases its memory and its GPU.
    """

    operator_extra_links = (MlflowRunLink(),)

    def __init__(
        self,
        *,
        arguments: Sequence[str],
        get_run_arguments: RunArgumentsGetter | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.arguments = arguments
        self.get_run_arguments = get_run_arguments
        self.mlflow_run_url = ""
        self._process: subprocess.Popen[str] | None = None

    def execute(self, context: Context) -> None:
        """Runs the command. If it exits with the code of `BasketryError`, it is not retried."""
        variables = {"BASKETRY_MLFLOW_UI": require_config().mlflow_ui, "PYTHONUNBUFFERED": "1"}
        run_arguments = self.get_run_arguments(context) if self.get_run_arguments else ()
        arguments = [*self.arguments, *run_arguments]
        # Airflow's SubprocessHook returns only the last line of output, which loses the link.
        with subprocess.Popen(
            [sys.executable, "-m", "basketry", *arguments],
            env=os.environ | variables | build_alert_variables(context),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as self._process:
            try:
                for line in self._process.stdout or ():
                    self.log.info("%s", line.rstrip())
                    if line.startswith(MLFLOW_RUN_LINK_PREFIX):
                        self.mlflow_run_url = line.removeprefix(MLFLOW_RUN_LINK_PREFIX).strip()
                        context["ti"].xcom_push(MlflowRunLink().xcom_key, self.mlflow_run_url)
            except BaseException:  # A task timeout must also stop the child process.
                self.on_kill()
                raise
        if exit_code := self._process.returncode:
            is_permanent = exit_code == BasketryError.exit_code
            error_type = AirflowFailException if is_permanent else RuntimeError
            raise error_type(
                f"`basketry {arguments[0]}` exited with code {exit_code}. Its message is above."
            )

    def on_kill(self) -> None:
        """Kills the child process, if it is running."""
        if self._process:
            with suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGKILL)
