from importlib.metadata import version

import pytest

from basketry.config.database import DatabaseSettings
from basketry.config.schema import SparkSettings
from basketry.errors import BasketryError
from basketry.jobs.runtime import spark_install
from tests.support.files import write_jars

OLD_DELTA_JARS = ["delta-spark_4.1_2.13-4.4.1.jar", "delta-storage-4.4.1.jar"]
OLD_S3_JARS = ["hadoop-aws-3.4.2.jar", "bundle-2.29.52.jar", "analyticsaccelerator-s3-1.2.1.jar"]


@pytest.mark.parametrize("source", ["jars", "maven_mirror"])
def test_delta_jars_install_from_local_files_or_a_mirror(bare_spark, tmp_path, source):
    mirror, delta, jars = tmp_path / "mirror", version("delta-spark"), []
    for _, artifact, _ in spark_install.find_missing_artifacts():
        directory = mirror / "io" / "delta" / artifact / delta
        directory.mkdir(parents=True)
        jars.append(directory / f"{artifact}-{delta}.jar")
        jars[-1].write_text(artifact)
        jars[-1].with_suffix(".pom").write_text(
            f"<project><groupId>io.delta</groupId><artifactId>{artifact}</artifactId>"
            f"<version>{delta}</version></project>"
        )
    setting = [str(jar) for jar in jars] if source == "jars" else mirror.as_uri()
    spark_install.install_spark_jars(SparkSettings(**{source: setting}))
    assert len(jars) == 3
    assert [(bare_spark / jar.name).read_text() for jar in jars] == [j.read_text() for j in jars]


def test_failed_download_names_the_config_keys_and_leaves_no_file(bare_spark, tmp_path):
    with pytest.raises(BasketryError, match=r"spark\.maven_mirror or spark\.jars"):
        spark_install.install_spark_jars(SparkSettings(maven_mirror=(tmp_path / "empty").as_uri()))
    assert len(list(bare_spark.iterdir())) == 1


def test_install_replaces_the_jars_of_an_older_release(bare_pip_spark, tmp_path):
    current_jars = [artifact.jar_name for artifact in spark_install.find_missing_artifacts(s3=True)]
    unrelated_jar = "delta-storage-s3-dynamodb-4.5.0.jar"
    write_jars(bare_pip_spark, [*OLD_DELTA_JARS, *OLD_S3_JARS, unrelated_jar])
    spark_install.install_spark_jars(SparkSettings(jars=write_jars(tmp_path, current_jars)))
    installed = {jar.name for jar in bare_pip_spark.iterdir() if not jar.is_symlink()}
    assert len(current_jars) == 6
    assert installed == {*current_jars, unrelated_jar}


def test_install_deletes_no_jar_of_the_users_own_spark(bare_spark):
    write_jars(bare_spark, OLD_DELTA_JARS + OLD_S3_JARS)
    with pytest.raises(
        BasketryError, match=r"Delete \S+delta-spark_4.1\S+, \S+delta-storage\S+, or"
    ):
        spark_install.install_spark_jars(SparkSettings())
    assert len(list(bare_spark.iterdir())) == 6


def test_s3_connector_has_the_version_of_sparks_hadoop():
    hadoop_version = spark_install.S3_ARTIFACTS[0].version
    assert (
        spark_install.get_spark_home() / f"jars/hadoop-client-api-{hadoop_version}.jar"
    ).exists()


def test_postgresql_driver_is_installed_outside_the_class_path(bare_spark, tmp_path):
    group, name, driver_version = artifact = spark_install.POSTGRESQL_ARTIFACT
    directory = tmp_path / "mirror" / group.replace(".", "/") / name / driver_version
    directory.mkdir(parents=True)
    (directory / artifact.jar_name).write_text("driver")
    (directory / artifact.jar_name).with_suffix(".pom").write_text(
        f"<project><groupId>{group}</groupId><artifactId>{name}</artifactId>"
        f"<version>{driver_version}</version></project>"
    )
    settings = SparkSettings(maven_mirror=(tmp_path / "mirror").as_uri())
    database = DatabaseSettings(url="jdbc:postgresql:shop", table="sales")
    (jar,) = spark_install.install_driver_jars(settings, database)
    assert jar.read_text() == "driver"
    assert len(list(bare_spark.iterdir())) == 1


@pytest.mark.parametrize("name", ["postgresql", "mysql"])
def test_listed_driver_is_used_without_a_download(bare_spark, tmp_path, name):
    jars = write_jars(tmp_path, [f"{name}-1.0.jar", *OLD_DELTA_JARS])
    database = DatabaseSettings(url=f"jdbc:{name}:shop", table="sales")
    driver_jars = spark_install.install_driver_jars(SparkSettings(jars=jars), database)
    assert driver_jars == [tmp_path / f"{name}-1.0.jar"]
