"""Installs the jars and default settings with which a bare `spark-submit` can use Delta and S3.

It also installs PostgreSQL's JDBC driver, which a job loads when it needs it.
"""

import logging
import os
import shutil
import subprocess
import tempfile
from importlib.metadata import distribution, version
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import quoteattr

import psutil

from basketry.config.database import DatabaseSettings
from basketry.config.schema import SparkSettings
from basketry.errors import BasketryError
from basketry.jobs.runtime.java import check_java_version, find_java

logger = logging.getLogger(__name__)


class Artifact(NamedTuple):
    """Maven coordinates."""

    group: str
    name: str
    version: str

    @property
    def jar_name(self) -> str:
        """The file name of the artifact's jar."""
        return f"{self.name}-{self.version}.jar"


S3_ARTIFACTS = [
    Artifact("org.apache.hadoop", "hadoop-aws", "3.5.0"),
    Artifact("software.amazon.awssdk", "bundle", "2.35.4"),
    Artifact("software.amazon.s3.analyticsaccelerator", "analyticsaccelerator-s3", "1.3.1"),
]
"""The versions that the Hadoop in PySpark 4.3 is built against."""
DELTA_JAR_PATTERNS = [
    "delta-spark_*.jar",
    "delta-storage-[0-9]*.jar",
    "delta-kernel-api-[0-9]*.jar",
]
S3_JAR_PATTERNS = [f"{artifact.name}-[0-9]*.jar" for artifact in S3_ARTIFACTS]
POSTGRESQL_ARTIFACT = Artifact("org.postgresql", "postgresql", "42.7.15")


def get_spark_home() -> Path:
    """Returns SPARK_HOME if it is set, otherwise the directory of the pyspark package."""
    return Path(os.environ.get("SPARK_HOME") or _get_pip_spark_home())


def _get_pip_spark_home() -> Path:
    # Not pyspark.__file__: under spark-submit, pyspark is imported from a zip file.
    return Path(str(distribution("pyspark").locate_file("pyspark")))


def is_pip_spark() -> bool:
    """Whether the Spark in use is pip's, and not a distribution that SPARK_HOME names."""
    return get_spark_home().resolve() == _get_pip_spark_home().resolve()


def get_class_path() -> str:
    """Returns the Java class path of Spark's jars, with a wildcard."""
    return str(get_spark_home() / "jars" / "*")


def get_class_archive_path() -> Path:
    """Returns the path of the class-data archive that `basketry setup` writes."""
    return get_spark_home() / "classes.jsa"


def build_jvm_settings(settings: SparkSettings) -> dict[str, str]:
    """Returns the Spark settings that have to be known before the JVM starts."""
    # A third of the physical memory leaves enough for the Python workers and for training.
    default_memory_mb = psutil.virtual_memory().total // 3 // 2**20
    options = [
        "-XX:+UseParallelGC",
        # The reason why a JVM does not start then reaches Spark's log.
        "-XX:+DisplayVMOutputToStderr",
        f'"-XX:SharedArchiveFile={get_class_archive_path()}"',
        # A missing or outdated archive is harmless, but its warnings would go to stdout.
        "-Xlog:cds*=off,aot*=off",
    ]
    return {
        "spark.driver.memory": settings.memory or f"{min(max(default_memory_mb, 1024), 31_000)}m",
        "spark.driver.defaultJavaOptions": " ".join(options),
    }


def _list_delta_artifacts() -> list[Artifact]:
    # Delta's other dependencies are in Spark already, or serve catalogs that we do not use.
    minor_version = ".".join(version("pyspark").split(".")[:2])
    names = [f"delta-spark_{minor_version}_2.13", "delta-storage", "delta-kernel-api"]
    return [Artifact("io.delta", name, version("delta-spark")) for name in names]


def _find_jars(patterns: list[str]) -> list[Path]:
    return sorted(jar for pattern in patterns for jar in (get_spark_home() / "jars").glob(pattern))


def find_stale_jars() -> list[Path]:
    """Returns other versions of the jars that are installed here: upgrading PySpark leaves them."""
    # A distribution may bring an S3 connector of its own, which matches its Hadoop.
    patterns = DELTA_JAR_PATTERNS + (S3_JAR_PATTERNS if is_pip_spark() else [])
    current_names = {artifact.jar_name for artifact in _list_delta_artifacts() + S3_ARTIFACTS}
    return [jar for jar in _find_jars(patterns) if jar.name not in current_names]


def find_missing_artifacts(s3: bool = False) -> list[Artifact]:
    """Returns the jars to install. Those for S3 count if `s3`, or to replace an older version."""
    connectors = [
        jar for jar in _find_jars(S3_JAR_PATTERNS[:1]) if jar.name != S3_ARTIFACTS[0].jar_name
    ]
    needs_s3 = is_pip_spark() if connectors else s3
    required = _list_delta_artifacts() + (S3_ARTIFACTS if needs_s3 else [])
    return [
        artifact
        for artifact in required
        if not (get_spark_home() / "jars" / artifact.jar_name).exists()
    ]


def install_spark_jars(settings: SparkSettings, s3: bool = False) -> None:
    """Installs missing jars, deletes stale ones and writes Spark's default settings.

    `settings` says where to get the jars, and `s3` adds Hadoop's S3 connector. The function is
    idempotent, and needs no network once it has succeeded.
    """
    check_java_version()
    stale_jars = find_stale_jars()
    if stale_jars and not is_pip_spark():
        raise BasketryError(
            f"The Spark in SPARK_HOME has another version of Delta than {version('delta-spark')}. "
            f"Delete {', '.join(map(str, stale_jars))}, or unset SPARK_HOME."
        )
    try:
        for artifact in find_missing_artifacts(s3):
            _install_jar(artifact, settings, get_spark_home() / "jars")
        for jar in stale_jars:
            jar.unlink(missing_ok=True)
        defaults_file = get_spark_home() / "conf" / "spark-defaults.conf"
        if is_pip_spark() and not defaults_file.exists():
            defaults_file.parent.mkdir(exist_ok=True)
            # The JVM uses no archive if a directory, here `conf`, precedes the jars on its path.
            values = build_jvm_settings(SparkSettings()) | {
                "spark.driver.extraClassPath": get_class_path()
            }
            defaults_file.write_text("".join(f"{key} {value}\n" for key, value in values.items()))
    except PermissionError:
        if find_missing_artifacts(s3) or find_stale_jars():
            raise BasketryError(
                f"Spark needs other jars in {get_spark_home() / 'jars'}, where you cannot write. "
                "Run `basketry setup` as its owner, or install into a virtual environment."
            ) from None


def install_driver_jars(settings: SparkSettings, database: DatabaseSettings) -> list[Path]:
    """Returns the jars that may contain the JDBC driver for `database`.

    They are those in `spark.jars` other than Delta's and S3's, and PostgreSQL's driver if it is
    needed and not listed there. That one is installed outside Spark's class path, since any
    change to the class path invalidates the class archive.
    """
    jars = [Path(jar) for jar in settings.jars if not _is_class_path_jar(jar)]
    for jar in jars:
        if not jar.is_file():
            raise BasketryError(f"{jar} (spark.jars in the config) does not exist.")
    if not database.is_postgresql or any(jar.match("postgresql*.jar") for jar in jars):
        return jars
    driver_jar = get_spark_home() / "jdbc" / POSTGRESQL_ARTIFACT.jar_name
    if not driver_jar.exists():
        try:
            driver_jar.parent.mkdir(exist_ok=True)
            _install_jar(POSTGRESQL_ARTIFACT, settings, driver_jar.parent)
        except OSError as error:
            raise BasketryError(
                f"{driver_jar} cannot be written: {error.strerror}. Run `basketry setup` as the "
                "directory's owner, or list PostgreSQL's driver in spark.jars."
            ) from None
    return [*jars, driver_jar]


def _is_class_path_jar(path: str) -> bool:
    return any(Path(path).match(pattern) for pattern in DELTA_JAR_PATTERNS + S3_JAR_PATTERNS)


def _install_jar(artifact: Artifact, settings: SparkSettings, jars_directory: Path) -> None:
    jar_name = artifact.jar_name
    # A rename within one directory is atomic, so an interrupted download leaves no partial jar.
    with tempfile.TemporaryDirectory(dir=jars_directory) as temporary_directory:
        temporary_jar = Path(temporary_directory, jar_name)
        # A list of JDBC drivers alone does not disable the download of the other jars.
        if any(map(_is_class_path_jar, settings.jars)):
            local_jars = [Path(jar) for jar in settings.jars if Path(jar).name == jar_name]
            if not local_jars or not local_jars[0].is_file():
                raise BasketryError(f"spark.jars must list an existing file named {jar_name}.")
            shutil.copyfile(local_jars[0], temporary_jar)
        else:
            _download_jar(artifact, temporary_jar.parent, settings.maven_mirror)
        temporary_jar.replace(jars_directory / jar_name)


def _download_jar(artifact: Artifact, output_directory: Path, mirror_url: str | None) -> None:
    # Runs Ivy directly: Spark's wrapper fails on a partially populated ~/.m2.
    logger.info("Fetching %s.", artifact.jar_name)
    root_attribute = f"root={quoteattr(mirror_url)}" if mirror_url else ""
    (output_directory / "ivy.xml").write_text(
        '<ivysettings><settings defaultResolver="maven"/><resolvers>'
        f'<ibiblio name="maven" m2compatible="true" {root_attribute}/></resolvers></ivysettings>'
    )
    ivy_jar = next((get_spark_home() / "jars").glob("ivy-*.jar"))
    command = [
        *(find_java(), "-jar", str(ivy_jar), "-settings", "ivy.xml"),
        *("-cache", str(output_directory / "cache"), "-dependency", *artifact, "-notransitive"),
        *("-confs", "master", "-retrieve", "[artifact]-[revision].[ext]"),
    ]
    if subprocess.run(command, cwd=output_directory, capture_output=True).returncode:
        raise BasketryError(
            f"{artifact.jar_name} could not be fetched from Maven. Without access to it, set "
            "spark.maven_mirror or spark.jars in the config, and run `basketry setup`."
        )
