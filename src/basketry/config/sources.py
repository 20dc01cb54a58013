"""The sections of the config that name input files and map their columns."""

import codecs
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from basketry.config.database import DatabaseSettings, validate_row_source
from basketry.config.section import OMIT_IF_UNSET, ConfigSection

RESERVED_COVARIATE_NAMES = frozenset(
    {
        *("", "basket_id", "part", "split", "product_indices", "size", "copies", "products"),
        *("customer_id", "store_id", "timestamp", "hour", "weekday", "week", "history"),
        *("trip_number", "days_since_previous", "trips", "as_of"),
        *("product", "product_id", "date", "label", "draw", "task", "covariates"),
    }
)
"""The columns of basketry's own tables, with which a covariate's column would collide."""


def coerce_to_string_list(value: Any) -> list[Any]:
    """Returns `value` as a list, wrapping a scalar and converting integers to strings."""
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) if type(item) is int else item for item in items]


def _normalize_ids(ids: list[str]) -> list[str]:
    """Drops missing values such as "n/a", which no stored id equals."""
    if not ids:
        return ids
    from basketry.ml.models.ids import parse_id_values  # Arrow is slow to import.

    return list(filter(None, parse_id_values(ids)))


def normalize_covariate_name(column: str) -> str:
    """Returns the covariate name of an export's column: `Pay Method` becomes `pay_method`."""
    return re.sub(r"\W+", "_", column.lower()).strip("_")


def _resolve_location(path: str, info: ValidationInfo) -> str:
    """Returns a URI unchanged, and resolves a path against the directory of the config file."""
    if "://" in path:
        return path
    config_directory: Path = (info.context or {}).get("config_directory", Path.cwd())
    return os.path.normpath(config_directory / Path(path).expanduser())


StringList = Annotated[list[str], BeforeValidator(coerce_to_string_list)]
IdList = Annotated[StringList, AfterValidator(_normalize_ids)]
Location = Annotated[str, AfterValidator(_resolve_location)]
Locations = Annotated[list[Location], BeforeValidator(coerce_to_string_list), Field(min_length=1)]


class FileSettings(ConfigSection):
    """The location of a set of files, and how to open them."""

    path: Locations
    encoding: str | None = None
    """None detects the encoding of each file."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    sheet: str | None = None

    @field_serializer("encoding", when_used="json")
    def _serialize_encoding(self, name: str | None) -> str:
        """Stored digests have the default of format 1, whose files detection reads the same."""
        return name or "utf-8"

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f'"{name}" is not an encoding. Try "cp1252" or "utf-16".') from None


class LookupSettings(FileSettings):
    """`[[SECTION.lookups]]`: a side table whose `columns` the section can name as its own."""

    key: str
    """The side table's unique column."""
    on: str
    """The column that has the key: the section's own, or one of an earlier lookup."""
    columns: Annotated[StringList, Field(min_length=1)]


Lookups = Annotated[list[LookupSettings], OMIT_IF_UNSET]
RowFilter = Annotated[dict[str, StringList], OMIT_IF_UNSET]


class DatedFileSettings(FileSettings):
    """Files with date columns, and how to parse the dates."""

    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    timestamp_format: str | None = None
    timezone: str | None = None

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except ZoneInfoNotFoundError, ValueError:
            raise ValueError(f'"{name}" is not a time zone such as "Europe/London".') from None


class TripSettings(DatedFileSettings):
    """Files whose columns describe shopping trips."""

    path: Locations = []
    database: Annotated[DatabaseSettings | None, OMIT_IF_UNSET] = None
    basket: StringList = []
    basket_per_day: bool = False
    customer: str | None = None
    store: str | None = None
    timestamp: Annotated[StringList, Field(max_length=2)] = []
    hour: str | None = None
    weekday: str | None = None
    trip_number: str | None = None
    days_since_previous: str | None = None
    covariates: StringList = []
    void_baskets_if: dict[str, StringList] = {}
    decimal: Literal[".", ","] | None = None
    keep_lines_if: RowFilter = {}
    fill_down: Annotated[StringList, OMIT_IF_UNSET] = []
    lookups: Lookups = []
    ignore_columns: Annotated[StringList, OMIT_IF_UNSET] = []
    anonymous_ids: Annotated[IdList, OMIT_IF_UNSET] = []

    @model_validator(mode="after")
    def _validate_kept_values(self) -> Self:
        for column, values in self.keep_lines_if.items():
            if not values:
                raise ValueError(f'"keep_lines_if" lists no value for "{column}".')
        return self

    @model_validator(mode="after")
    def _validate_row_source(self) -> Self:
        validate_row_source(self)
        return self

    @model_validator(mode="after")
    def _validate_basket_per_day(self) -> Self:
        if self.basket_per_day and not self.timestamp:
            raise ValueError('"basket_per_day" requires "timestamp".')
        return self

    @model_validator(mode="after")
    def _reject_customer_covariate(self) -> Self:
        covariate_names = map(normalize_covariate_name, self.covariates)
        if self.customer and normalize_covariate_name(self.customer) in covariate_names:
            raise ValueError(
                "the customer cannot be a covariate, since models store the values of covariates."
            )
        return self

    @field_validator("covariates")
    @classmethod
    def _validate_covariate_names(cls, columns: list[str]) -> list[str]:
        used_names = set(RESERVED_COVARIATE_NAMES)
        for column in columns:
            if normalize_covariate_name(column) in used_names:
                raise ValueError(
                    f'the name "{column}" is reserved or duplicated. Map an hour, weekday or store '
                    "column with the key of that name, and rename any other such column."
                )
            used_names.add(normalize_covariate_name(column))
        return columns


class TransactionSettings(TripSettings):
    """`[transactions]`: the exports that contain purchases."""

    layout: Literal["lines", "baskets", "wide", "one-hot"] = "lines"
    product: str | None = None
    product_fallback: str | None = None
    quantity: str | None = None
    name: str | None = None
    category: str | None = None
    exclude_products: IdList = []
    void_lines_if: dict[str, StringList] = {}
    header: bool = False
    changed_file: Literal["replaces", "adds"] | None = None
    price: Annotated[str | None, OMIT_IF_UNSET] = None
    amount: Annotated[str | None, OMIT_IF_UNSET] = None
    product_separator: Annotated[str | None, OMIT_IF_UNSET] = None
    """An empty string states that the products are not lists, although they look like it."""
    product_columns: Annotated[StringList, OMIT_IF_UNSET] = []
    product_pattern: Annotated[str | None, OMIT_IF_UNSET] = None
    refunded_quantity: Annotated[str | None, OMIT_IF_UNSET] = None

    @model_validator(mode="after")
    def _validate_column_mapping(self) -> Self:
        if (self.layout == "wide") != bool(self.product_columns):
            raise ValueError(
                'layout = "wide" and "product_columns", such as ["Item *"], require each other.'
            )
        if self.layout != "lines":
            if self.product or self.quantity or self.name or self.category:
                raise ValueError(
                    f'with layout = "{self.layout}" a row has many products: remove "product", '
                    '"quantity", "name" and "category".'
                )
            names_column = self.basket or self.customer or self.store or self.timestamp
            if self.layout == "baskets" and names_column and not self.header:
                raise ValueError('with layout = "baskets", naming a column requires header = true.')
        elif not self.product:
            raise ValueError('"product" is missing: name the column that contains the product id.')
        elif not (self.basket_key_columns or self.product_separator):
            raise ValueError(
                'nothing identifies a basket: set "basket", or both "customer" and "timestamp".'
            )
        return self

    @property
    def basket_key_columns(self) -> list[str]:
        """The columns that identify a basket. If empty, its file and line number do."""
        if self.basket or not (self.customer and self.timestamp):
            return self.basket
        return [self.customer, *self.timestamp]


class OrderSettings(TripSettings):
    """`[orders]`: order headers that are exported separately from their lines."""

    basket: Annotated[StringList, Field(min_length=1)]


class ProductSettings(FileSettings):
    """`[products]`: the product catalogue."""

    product: str
    name: str | None = None
    category: str | None = None
    lookups: Lookups = []


class ReturnSettings(TripSettings):
    """`[returns]`: returned orders or products that are listed apart from the sales."""

    product: str | None = None
    quantity: str | None = None
    changed_file: Literal["replaces", "adds"] | None = None

    @model_validator(mode="after")
    def _validate_sale_key(self) -> Self:
        if not (self.basket or (self.customer and self.product)):
            raise ValueError(
                'nothing identifies the sale: set "basket", or both "customer" and "product".'
            )
        if self.database:
            raise ValueError(
                '"database" is not supported here. Add the returns to '
                "transactions.database.query, with negative quantities."
            )
        if self.quantity and not self.product:
            raise ValueError('"quantity" requires "product".')
        for key in ("hour", "weekday", "trip_number", "days_since_previous", "covariates"):
            if getattr(self, key):
                raise ValueError(f'"{key}" describes a sale, not a return. Remove it.')
        return self


class AvailabilitySettings(FileSettings):
    """`[availability]`: the products that each store can sell."""

    product: str
    store: str | None = None
    available: str | None = None


class TaskSettings(DatedFileSettings):
    """`[tasks.NAME]`: the label files of a classification task."""

    label: str
    basket: StringList = []
    customer: str | None = None
    product: str | None = None
    date: str | None = None
    positive: Annotated[str, BeforeValidator(str)] | None = None
    base_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    score: Literal["listed", "unlabelled", "current"] = "listed"

    @model_validator(mode="after")
    def _validate_example_key(self) -> Self:
        if bool(self.basket) == bool(self.customer) or (self.customer and not self.date):
            raise ValueError('a label belongs to a "basket", or else to a "customer" at a "date".')
        if self.score == "current" and (self.product or (self.basket and self.date)):
            raise ValueError(
                'score = "current" is for labels of a basket alone, or of a customer at a date.'
            )
        return self
