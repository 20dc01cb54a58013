"""Starts and configures the Spark session, and translates Spark's failures into messages."""

import os
import subprocess
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from basketry.config.schema import Config
from basketry.errors import BasketryError, TemporaryError
from basketry.jobs.runtime import spark_install
from basketry.jobs.runtime.spark_errors import extract_cause
from basketry.workspace.manifest import Workspace

# PySpark warns on each import of its pandas support. Jobs exchange data with it through Arrow.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)

JVM_EXIT_TIMEOUT_SECONDS = 5

SPARK_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # Timestamps are the till's wall time. UTC has no daylight saving, so it never shifts them.
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
    # Otherwise Delta rejects a published version after a week, although its files still exist.
    "spark.databricks.delta.vacuum.enforceTimeTravelWithinDeletedFileRetentionDuration": "false",
    # `maintain` truncates the log: only it knows which table versions the models reference.
    "spark.databricks.delta.properties.defaults.enableExpiredLogCleanup": "false",
    "spark.databricks.delta.optimize.minFileSize": str(32 * 2**20),
    "spark.databricks.delta.optimize.maxFileSize": str(128 * 2**20),
    # Statistics and dictionaries of ids double the time of a write, and enable no data skipping.
    "spark.databricks.delta.properties.defaults.dataSkippingNumIndexedCols": "0",
    "spark.hadoop.parquet.size.statistics.enabled": "false",
    **{
        f"spark.hadoop.parquet.enable.dictionary#{column}": "false"
        for column in ("basket_id", "customer_id", "timestamp", "source_line", "score")
    },
    "spark.sql.files.maxPartitionBytes": "64m",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.ui.showConsoleProgress": "false",
    # Recording the Python call site of every column costs several round trips to the JVM.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}

LOCAL_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    # Every aggregation, sort and broadcast takes a whole page, which is 64 MB on a large heap.
    "spark.buffer.pageSize": "2m",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
}


def get_spark_session(config: Config) -> SparkSession:
    """Returns the active Spark session, or starts one with the settings in `config.spark`."""
    if active_session := SparkSession.getActiveSession():
        return active_session

    log_path = Workspace(config).spark_log_path
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    # Under spark-submit the JVM is already running, so it is too late to change its jars.
    if is_submitted and (
        spark_install.find_missing_artifacts(config.is_remote) or spark_install.find_stale_jars()
    ):
        raise BasketryError(
            "Spark's jars for Delta or S3 are missing or outdated. Run `basketry setup` once."
        )
    spark_install.install_spark_jars(config.spark, config.is_remote)
    # Workers must import basketry, whichever Python is first on PATH.
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)

    with _redirect_stderr(log_path):
        _start_jvm(config, is_submitted, log_path)
        launch_settings = dict(SparkConf().getAll())
        master = launch_settings.get("spark.master", "local[*]")
        # spark-submit reports local[*] when it was given no master.
        if master == "local[*]":
            master = config.spark.master or master
        settings = _build_default_settings(config, master) | launch_settings
        # spark-submit logs to the terminal, where warnings would obscure the job's own messages.
        log_level = "ERROR" if is_submitted else "WARN"
        return (
            SparkSession.builder.config(map={**settings, **config.spark.conf})
            .master(master)
            .appName("basketry")
            .config("spark.log.level", log_level)
            .getOrCreate()
        )


def _start_jvm(config: Config, is_submitted: bool, log_path: Path) -> None:
    """Starts Spark's JVM or, under spark-submit, connects to it."""
    spark_conf = SparkConf()
    if not is_submitted:
        spark_conf.setAll(list(spark_install.build_jvm_settings(config.spark).items()))
    spark_conf.setAll([(key, str(value)) for key, value in config.spark.conf.items()])
    log_offset = log_path.stat().st_size
    try:
        SparkContext._ensure_initialized(conf=spark_conf)
    except RuntimeError:
        cause = extract_cause(log_path.read_bytes()[log_offset:].decode(errors="replace"))
        raise BasketryError(f"Spark did not start: {cause}\nIts log is {log_path}.") from None


def _build_default_settings(config: Config, master: str) -> dict[str, str]:
    settings = SPARK_SETTINGS | (LOCAL_SETTINGS if master.startswith("local") else {})
    # Credentials stay in the environment, where Hadoop reads them.
    if config.is_remote and (endpoint := os.environ.get("AWS_ENDPOINT_URL")):
        settings["spark.hadoop.fs.s3a.endpoint"] = endpoint
        settings["spark.hadoop.fs.s3a.path.style.access"] = "true"
        settings["spark.hadoop.fs.s3a.endpoint.region"] = os.environ.get("AWS_REGION", "us-east-1")
    return settings


@contextmanager
def translate_spark_errors(log_path: Path) -> Iterator[None]:
    """Reraises a Spark failure as a TemporaryError, and appends its stack trace to `log_path`."""
    try:
        yield
    except (Py4JError, PySparkException, ConnectionError) as error:
        if isinstance(error, (Py4JJavaError, PySparkException)):
            cause = extract_cause(str(error))
        elif (exit_status := _wait_for_jvm_exit()) is not None:
            cause = (
                f"its JVM ended with status {exit_status}. If the system ran out of memory, "
                "lower spark.memory in the config."
            )
        else:
            raise
        log_path.parent.mkdir(parents=True, exist_ok=True)
        with log_path.open("a", encoding="utf-8") as file:
            traceback.print_exc(file=file)
        raise TemporaryError(f"Spark failed: {cause}\nIts log is {log_path}.") from None


def _wait_for_jvm_exit() -> int | None:
    """Returns the exit status of the JVM that this process started, or None if it still runs."""
    if process := getattr(SparkContext._gateway, "proc", None):
        # Its connections close before the process can be reaped.
        with suppress(subprocess.TimeoutExpired):
            return int(process.wait(JVM_EXIT_TIMEOUT_SECONDS))
    return None


@contextmanager
def _redirect_stderr(log_path: Path) -> Iterator[None]:
    """A JVM that starts in this context inherits the redirection for its whole lifetime."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    original_descriptor = os.dup(2)
    try:
        with log_path.open("ab") as file:
            os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(original_descriptor, 2)
        os.close(original_descriptor)
