"""`basketry setup`: installs the jars of Spark, runs a sample job and archives its classes.

A JVM maps the archive instead of reading and verifying each class. It ignores an archive that was
made for another Java or for other jars.
"""

import logging
import os
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from basketry.config.loader import load_config
from basketry.config.schema import SparkSettings
from basketry.errors import BasketryError
from basketry.jobs.runtime import spark_install
from basketry.jobs.runtime.java import find_java
from basketry.jobs.runtime.spark_errors import extract_cause
from basketry.options import get_default_config_path

logger = logging.getLogger(__name__)

SAMPLE_FILES = {
    "basketry.toml": '[transactions]\npath = "sales.csv"\nbasket = "basket"\nproduct = "product"\n'
    'customer = "customer"\ntimestamp = "day"\n',
    "sales.csv": "basket,product,customer,day\n"
    + "".join(f"{n // 2},{n % 5},{n // 2 % 3},2024-01-{n // 2:02}\n" for n in range(2, 40)),
}
CLASS_LIST_FILE = "classes.lst"


def set_up_spark(config_path: str | None, s3: bool = False) -> None:
    """Installs the jars, verifies Spark with a sample job and writes the class archive.

    The config at `config_path` is optional, since set-up usually precedes it. `s3` also installs
    the S3 connector. A valid archive shows that the sample job has already passed with this Java
    and these jars. Raises BasketryError with the cause if a step fails.
    """
    has_config = config_path or Path(get_default_config_path()).exists()
    config = load_config(config_path) if has_config else None
    needs_s3 = s3 or bool(config and config.is_remote)
    spark_install.install_spark_jars(config.spark if config else SparkSettings(), needs_s3)
    if config:
        for section in config.transactions, config.orders:
            if section and section.database:
                spark_install.install_driver_jars(config.spark, section.database)
    can_archive = spark_install.is_pip_spark() and os.access(
        spark_install.get_spark_home(), os.W_OK
    )
    if can_archive and _is_archive_valid(spark_install.get_class_archive_path()):
        return
    logger.info("Checking Spark with a sample job. This takes about a minute.")
    # On the archive's file system, so that a rename installs it atomically.
    with tempfile.TemporaryDirectory(
        dir=spark_install.get_spark_home() if can_archive else None
    ) as directory:
        _run_sample_job(Path(directory))
        if can_archive:
            _archive_classes(Path(directory))


def _is_archive_valid(archive: Path) -> bool:
    options = (
        "-Xshare:on",
        f"-XX:SharedArchiveFile={archive}",
        "-cp",
        spark_install.get_class_path(),
    )
    return not subprocess.run([find_java(), *options, "-version"], capture_output=True).returncode


def _run_sample_job(directory: Path) -> None:
    """Curates a few lines in `directory`, and lists the loaded classes in CLASS_LIST_FILE."""
    for name, text in SAMPLE_FILES.items():
        (directory / name).write_text(text)
    spark_directory = spark_install.get_spark_home()
    options = f"-XX:DumpLoadedClassList={CLASS_LIST_FILE} -XX:TieredStopAtLevel=1"
    options += " -XX:+UseParallelGC"
    command = [
        *(str(spark_directory / "bin" / "spark-submit"), "--master", "local[*]"),
        *("--conf", f"spark.driver.defaultJavaOptions={options}"),
        *(str(files("basketry.jobs") / "curate.py"), "--config", "basketry.toml"),
    ]
    environment = os.environ | {
        "SPARK_HOME": str(spark_directory),
        "PYSPARK_PYTHON": sys.executable,
    }
    result = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True, errors="replace"
    )
    if result.returncode:
        raise BasketryError(
            f"Set-up failed: the Spark in {spark_directory} cannot run a sample job with "
            f"{find_java()} (exit status {result.returncode}). "
            f"{extract_cause(result.stderr + result.stdout)}"
        )


def _archive_classes(directory: Path) -> None:
    """Uses a plain JVM, because Java 25 cannot write an archive under spark-submit."""
    archive = directory / "classes.jsa"
    command = [
        *(find_java(), "-Xshare:dump", "-XX:+UseParallelGC", "-cp", spark_install.get_class_path()),
        *(f"-XX:SharedClassListFile={CLASS_LIST_FILE}", f"-XX:SharedArchiveFile={archive}"),
    ]
    result = subprocess.run(
        command, cwd=directory, capture_output=True, text=True, errors="replace"
    )
    if result.returncode or not _is_archive_valid(archive):
        raise BasketryError(
            f"Set-up failed: {find_java()} cannot archive Spark's classes (exit status "
            f"{result.returncode}). {extract_cause(result.stdout + result.stderr)}\n"
            "The sample job passed, so the other commands work. They start more slowly."
        )
    archive.replace(spark_install.get_class_archive_path())
