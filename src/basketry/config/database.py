"""The section of the config that names a SQL table or query as a source."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from basketry.config.section import ConfigSection, Proportion

URL_PASSWORD_PATTERN = re.compile(
    r"(?i)(password\d?|pwd|secret|token)\s*=|//[^/?;]*:[^?;]*@|^jdbc:oracle:\w+:[^@]*/[^@]*@"
)
"""Matches a password as a URL parameter, as user information, and in Oracle's `user/password@`."""
PASSWORD_HINT = (
    "Put the password in an environment variable, and set password_env to that variable's name."
)


def _split_table_name(name: Any) -> Any:
    return name.split(".") if isinstance(name, str) else name


class DatabaseSettings(ConfigSection):
    """`[SECTION.database]`: a table or query that is read through JDBC, instead of files."""

    model_config = ConfigDict(hide_input_in_errors=True)

    url: str
    table: Annotated[
        list[Annotated[str, Field(min_length=1)]], BeforeValidator(_split_table_name)
    ] = []
    """The parts of the qualified name, unquoted."""
    query: str | None = None
    user: str | None = None
    password_env: str | None = None
    cursor: str | None = None
    """The date or timestamp column that selects the recent rows. None is the mapped timestamp."""
    lookback_days: Annotated[int, Field(ge=0, le=36_500)] = 7
    max_deleted_share: Proportion = 0.2

    @model_validator(mode="before")
    @classmethod
    def _reject_password(cls, values: Any) -> Any:
        if isinstance(values, dict) and "password" in values:
            raise ValueError(f'"password" is not allowed in the config. {PASSWORD_HINT}')
        return values

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        if URL_PASSWORD_PATTERN.search(url):
            raise ValueError(f"must not contain a password. {PASSWORD_HINT}")
        if not re.match(r"jdbc:\w+:", url):
            raise ValueError('must be a JDBC URL such as "jdbc:postgresql://host:5432/database".')
        return url

    @field_validator("password_env")
    @classmethod
    def _validate_variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError(
                'must be the upper-case name of an environment variable, such as "SALES_PASSWORD". '
                "The value is not shown, since it may be a password."
            )
        return name

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if bool(self.table) == bool(self.query):
            raise ValueError('set exactly one of "table" and "query".')
        return self

    @property
    def is_postgresql(self) -> bool:
        """Whether `url` is for PostgreSQL's driver."""
        return self.url.startswith("jdbc:postgresql:")


def validate_row_source(settings: Any) -> None:
    """Raises ValueError unless `[transactions]` or `[orders]` has one usable source of rows."""
    if bool(settings.path) == bool(settings.database):
        raise ValueError('set exactly one of "path" and "database".')
    if not settings.database:
        return
    if getattr(settings, "layout", "lines") != "lines" or settings.fill_down or settings.lookups:
        raise ValueError(
            '"layout", "fill_down" and "lookups" apply to files only. Reshape or join the rows in '
            "database.query."
        )
    if not (settings.basket or (settings.customer and settings.timestamp)):
        raise ValueError(
            'database rows have no line numbers to identify a basket: set "basket", or both '
            '"customer" and "timestamp".'
        )
