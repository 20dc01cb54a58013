"""Loads JDBC drivers into a running Spark, reads queries, and translates a database's errors."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from basketry.config.database import DatabaseSettings
from basketry.errors import BasketryError, TemporaryError
from basketry.jobs.runtime.spark_errors import MAX_CAUSE_LENGTH
from basketry.text import sanitize_text

FETCH_SIZE = 10_000
"""Rows per round trip. Without it, PostgreSQL's driver loads the whole result into memory."""
POSTGRESQL_PROPERTIES = {
    "ApplicationName": "basketry",
    "loginTimeout": "60",
    "tcpKeepAlive": "true",
    "readOnly": "true",
    "readOnlyMode": "always",
}
TEMPORARY_SQL_STATES = ("08", "40", "53", "55P03", "57", "58", "HYT")
"""SQLSTATE prefixes of connection failures, rollbacks, resource limits, shutdowns and timeouts."""
AUTHENTICATION_SQL_STATES = ("28", "08004")
"""PostgreSQL's driver reports a missing password as 08004."""
UNDEFINED_TABLE_SQL_STATES = ("42P01", "42S02", "42X05")


def read_password(settings: DatabaseSettings, config_key: str) -> str | None:
    """Returns the value of the variable `password_env`. Raises BasketryError if it is unset."""
    if settings.password_env is None:
        return None
    if not (password := os.environ.get(settings.password_env)):
        raise BasketryError(
            f"The environment variable {settings.password_env} ({config_key}.password_env) is not "
            "set. Set it to the database password."
        )
    return password


@dataclass(frozen=True)
class JdbcSource:
    """A database that Spark can read. See `open_jdbc_source`."""

    spark: SparkSession
    identifier_quote: str
    _connection: Any
    _options: dict[str, str] = field(repr=False)

    def quote_identifier(self, name: str) -> str:
        """Returns `name` as a delimited identifier of this database."""
        quote = self.identifier_quote
        return quote + name.replace(quote, quote * 2) + quote

    def list_columns(self, relation: str) -> list[str]:
        """Returns the column names of a table or parenthesized query, and reads none of its rows.

        Spark's own schema inference fails if any column, mapped or not, has an unsupported type.
        """
        statement_text = f"SELECT * FROM {relation} r WHERE 1 = 0"
        with closing(self._connection.prepareStatement(statement_text)) as statement:
            metadata = statement.executeQuery().getMetaData()
            return [metadata.getColumnLabel(i + 1) for i in range(metadata.getColumnCount())]

    def read_query(self, query: str) -> DataFrame:
        """Returns the lazily evaluated result of `query`, as one statement in one task."""
        reader = self.spark.read.format("jdbc").options(**self._options)
        return reader.options(query=query, fetchsize=FETCH_SIZE, preferTimestampNTZ=True).load()

    @contextmanager
    def recover_task_error(self, query: str, columns: list[str]) -> Iterator[None]:
        """If a task of the block fails for an unknown reason, raises the error of `query`, if any.

        Spark's scheduler cannot deserialize the exceptions of a jar that was added at run time.
        The database therefore evaluates the `columns` again, and returns only their counts.
        """
        try:
            yield
        except Py4JJavaError as error:
            if "UnknownReason" in str(error):
                counts = ", ".join(f"COUNT({column})" for column in columns)
                statement_text = f"SELECT {counts} FROM ({query}) q"
                with closing(self._connection.prepareStatement(statement_text)) as statement:
                    statement.executeQuery()
            raise


@contextmanager
def open_jdbc_source(
    spark: SparkSession, settings: DatabaseSettings, jars: list[Path], config_key: str
) -> Iterator[JdbcSource]:
    """Connects to the database of the config section `config_key`, with a driver from `jars`.

    Raises:
        TemporaryError: If the database fails in the block, in a way that a retry may resolve.
        BasketryError: If there is no driver, or the database rejects the login or a statement.
    """
    credentials = {"user": settings.user, "password": read_password(settings, config_key)}
    options = {key: value for key, value in credentials.items() if value is not None}
    options |= POSTGRESQL_PROPERTIES if settings.is_postgresql else {}
    jvm: Any = spark._jvm
    with _suppress_py4j_logging(), _translate_sql_errors(jvm, settings, config_key):
        driver = _load_driver(spark, settings.url, jars, config_key)
        properties = jvm.java.util.Properties()
        for key, value in options.items():
            properties.setProperty(key, value)
        options |= {"url": settings.url, "driver": driver.getClass().getName()}
        with closing(driver.connect(settings.url, properties)) as connection:
            quote = connection.getMetaData().getIdentifierQuoteString().strip() or '"'
            yield JdbcSource(spark, quote, connection, options)


def _load_driver(spark: SparkSession, url: str, jars: list[Path], config_key: str) -> Any:
    """Returns the `java.sql.Driver` for `url`, after adding `jars` to the driver and executors.

    Adding them at run time works under spark-submit too, and keeps the class archive valid.
    """
    jvm: Any = spark._jvm
    for jar in jars:
        spark._jsparkSession.sessionState().resourceLoader().addJar(jar.as_uri())
    class_loader = spark._jsparkSession.sharedState().jarClassLoader()
    driver_class = jvm.java.lang.Class.forName("java.sql.Driver")
    for driver in jvm.java.util.ServiceLoader.load(driver_class, class_loader).iterator():
        if driver.acceptsURL(url):
            return driver
    raise BasketryError(
        f"No JDBC driver accepts {config_key}.url. Check the URL and, for a database other than "
        "PostgreSQL, list its driver's jar in spark.jars."
    )


@contextmanager
def _suppress_py4j_logging() -> Iterator[None]:
    """At DEBUG level, Py4J logs the arguments of every call, which include the password."""
    loggers = [logging.getLogger(f"py4j.{name}") for name in ("clientserver", "java_gateway")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(max(logging.INFO, logger.getEffectiveLevel()))
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def _translate_sql_errors(jvm: Any, settings: DatabaseSettings, config_key: str) -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        sql_exception_class = jvm.java.lang.Class.forName("java.sql.SQLException")
        cause = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
        while cause is not None and not sql_exception_class.isInstance(cause):
            cause = cause.getCause()
        if cause is None:
            raise
        sql_state, message = cause.getSQLState() or "", cause.getMessage() or ""
        raise _create_sql_error(sql_state, message, settings, config_key) from None


def _create_sql_error(
    sql_state: str, message: str, settings: DatabaseSettings, config_key: str
) -> BasketryError:
    # Later lines have positions in the generated statement, and details that may quote rows.
    cause = sanitize_text(message.partition("\n")[0][:MAX_CAUSE_LENGTH]).rstrip(".")
    cause += f" (SQLSTATE {sql_state})." if sql_state else "."
    if sql_state.startswith(AUTHENTICATION_SQL_STATES):
        return BasketryError(
            f"The database rejected the login: {cause} Check {config_key}.user, and the password "
            f"in the environment variable that {config_key}.password_env names."
        )
    if sql_state.startswith(TEMPORARY_SQL_STATES):
        return TemporaryError(f"The database of {config_key}.url is unavailable: {cause}")
    hint = f"Check url and {'table' if settings.table else 'query'} under [{config_key}]."
    if settings.table and sql_state in UNDEFINED_TABLE_SQL_STATES:
        hint += " The table name is case-sensitive."
    return BasketryError(f"The database reported an error: {cause} {hint}")
