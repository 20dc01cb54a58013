"""Maps an export's columns to the staging schema, and validates each line on its own."""

from collections.abc import Mapping
from enum import StrEnum

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from basketry.config.sources import (
    OrderSettings,
    ReturnSettings,
    TransactionSettings,
    TripSettings,
    normalize_covariate_name,
)
from basketry.errors import BasketryError
from basketry.jobs.readers import values
from basketry.jobs.readers.headers import normalize_column_name
from basketry.jobs.readers.interfaces import RAGGED_CELL_COLUMN, ReadRequest, RowBatch
from basketry.jobs.readers.lookups import replace_looked_up_columns
from basketry.jobs.readers.product_lists import extract_product_ids
from basketry.jobs.readers.refund_columns import (
    negate_refund_rows,
    scale_amounts,
    subtract_refunded_units,
)
from basketry.jobs.readers.reshaping import CELL_QUANTITY_COLUMN, get_product_column_name
from basketry.jobs.readers.timestamps import LOCAL_TIMESTAMP_TYPE, parse_timestamps
from basketry.jobs.readers.values import ParseCandidates, to_numpy_mask
from basketry.ml.models.ids import (
    format_numeric_levels,
    map_distinct_values,
    parse_id,
    parse_ids,
    parse_text,
    parse_weekdays,
)

ALTERNATE_SUFFIX = " (alternate)"
"""The suffix of the staging column that holds a column's day-first or decimal-comma values."""
STATUS_COLUMN_PREFIX = "\0status "
"""Followed by its name, the name under which an unfiltered status-like column is read."""
# The columns of `ConventionEvidence`. Their names are also stored keys of the file manifest.
DATE_EVIDENCE_COLUMN = "date_evidence"
NUMBER_EVIDENCE_COLUMN = "number_evidence"

COLUMN_CONFIG_KEYS = (
    *("product", "basket", "timestamp", "customer", "store", "quantity", "name", "category"),
    *("product_fallback", "hour", "weekday", "covariates", "void_lines_if", "void_baskets_if"),
    *("trip_number", "days_since_previous", "price", "amount", "keep_lines_if", "fill_down"),
    "refunded_quantity",
)
"""The config keys whose values name columns. The first key that names a column owns it."""
REQUIRED_CONFIG_KEYS = ("product", "basket", "timestamp", "quantity")
CURRENCY_PATTERN = r"^\pL{0,3}\p{Sc}|\p{Sc}|^\pL{2,3}\.?\s|\s?\pL{1,3}\.?$"
"""A currency's symbol or abbreviation beside a number, as in `R$5`, `EUR 5` or `5 kr.`."""


class RejectionReason(StrEnum):
    """The `reason` column of `rejected`. The values are stored, and the order is the precedence."""

    MALFORMED = "malformed line"
    REPEATED_HEADER = "repeated header"
    CANCELLED = "cancelled"
    NOT_PURCHASE = "not a purchase"
    NO_PRODUCT = "no product"
    BAD_TIMESTAMP = "unreadable timestamp"
    BAD_QUANTITY = "unreadable quantity"
    MARKED_VOID = "marked void"
    NO_BASKET = "no basket"
    SUPERSEDED = "superseded"
    # These two are for the rows of `[returns]`.
    LISTED_RETURN = "listed return"
    NOT_RETURN = "not a return"
    # The rest depend on other lines or on settings, and are recomputed when those change.
    DUPLICATE = "duplicate"
    BASKET_CANCELLED = "basket cancelled"
    ORDER_NOT_PURCHASE = "order not a purchase"
    EXCLUDED = "excluded product"
    NO_TIMESTAMP = "no timestamp"
    NO_HEADER = "no order header yet"
    IMPOSSIBLE_DATE = "impossible date"
    STOCK_ADJUSTMENT = "stock adjustment"
    RETURN = "return"
    VOID = "void"
    NEGATIVE_PRICE = "negative price"
    RETURNED = "returned"
    REFUNDED = "refunded"
    STRAY_DATE = "stray date"


def get_section_name(settings: TripSettings) -> str:
    """Returns the name of the config section that `settings` is."""
    if isinstance(settings, TransactionSettings):
        return "transactions"
    return "orders" if isinstance(settings, OrderSettings) else "returns"


def get_basket_key_columns(settings: TripSettings) -> list[str]:
    """Returns the export's columns that identify a basket."""
    if isinstance(settings, TransactionSettings):
        return settings.basket_key_columns
    return settings.basket


def get_covariate_columns(settings: TripSettings) -> dict[str, str]:
    """Maps the name of each covariate, other than the store, to its column in the export."""
    columns = settings.model_dump(include={"hour", "weekday", "trip_number", "days_since_previous"})
    columns |= {normalize_covariate_name(column): column for column in settings.covariates}
    return {name: column for name, column in columns.items() if column}


def build_line_request(settings: TripSettings) -> ReadRequest:
    """Returns the request for every column that the section names in its own files."""
    section = get_section_name(settings)
    config_keys: dict[str, str] = {}
    for key in COLUMN_CONFIG_KEYS:
        value = getattr(settings, key, None) or []
        for column in [value] if isinstance(value, str) else value:
            config_keys.setdefault(column, key)
    columns = {column: f"{section}.{key}" for column, key in config_keys.items()}
    columns = replace_looked_up_columns(columns, settings.lookups, section)
    if isinstance(settings, TransactionSettings) and settings.layout == "baskets":
        return ReadRequest(settings, columns, is_ragged=True, has_header=settings.header)
    required = [column for column in columns if config_keys.get(column) in REQUIRED_CONFIG_KEYS]
    return ReadRequest(settings, columns, required)


def build_line_schema(settings: TripSettings) -> pa.Schema:
    """Returns the schema of the record batches that `parse_lines` returns for `settings`."""
    text_columns = [
        *("source_sheet", "product_id", "customer_id", "store_id", "name", "category", "reason"),
        *(f"key {index}" for index in range(len(get_basket_key_columns(settings)))),
    ]
    candidate_types = {"timestamp": LOCAL_TIMESTAMP_TYPE}
    candidate_types |= dict.fromkeys(["quantity", "price"], pa.float64())
    for name in get_covariate_columns(settings):
        candidate_types[f"covariate {name}"] = pa.string()

    column_types = {
        "source_line": pa.int64(),
        DATE_EVIDENCE_COLUMN: pa.int32(),
        NUMBER_EVIDENCE_COLUMN: pa.int32(),
    }
    column_types |= dict.fromkeys(text_columns, pa.string())
    for name, data_type in candidate_types.items():
        column_types[name] = column_types[name + ALTERNATE_SUFFIX] = data_type
    return pa.schema(column_types)


def parse_lines(batch: RowBatch, settings: TripSettings, file_name: str) -> pa.RecordBatch:
    """Returns one row of `build_line_schema(settings)` for each row of `batch`.

    Timestamps, quantities and covariates are parsed under both conventions, because only the
    whole file shows which one applies. `reason` is set for a line that is invalid on its own.
    `file_name` is for error messages.
    """
    row_count, cells = batch.row_count, batch.columns
    output = {"source_line": pa.array(batch.line_numbers)}
    if batch.sheet_name:
        output["source_sheet"] = pa.repeat(batch.sheet_name, row_count)
    rejections = {
        RejectionReason.MALFORMED: batch.is_malformed,
        RejectionReason.REPEATED_HEADER: flag_repeated_headers(batch, file_name),
        RejectionReason.CANCELLED: _flag_matching_rows(batch, settings.void_baskets_if),
        RejectionReason.NOT_PURCHASE: _flag_filtered_rows(batch, settings.keep_lines_if),
    }
    number_evidence = np.zeros(row_count, np.int32)

    def parse_number_column(column_cells: pa.Array) -> ParseCandidates:
        """Also adds the column's evidence to `number_evidence`."""
        is_point_decimal = batch.delimiter is None or (
            batch.delimiter == "," and not settings.decimal
        )
        candidates = values.parse_numbers(column_cells, is_point_decimal)
        if settings.decimal:
            candidates = candidates.select_convention(use_alternate=settings.decimal == ",")
        np.bitwise_or(number_evidence, candidates.compute_evidence(), out=number_evidence)
        return candidates

    def store_candidates(name: str, candidates: ParseCandidates) -> None:
        output[name], output[name + ALTERNATE_SUFFIX] = candidates.primary, candidates.alternate

    def get_candidates(name: str) -> ParseCandidates:
        return ParseCandidates(output[name], output[name + ALTERNATE_SUFFIX])

    for index, column in enumerate(get_basket_key_columns(settings)):
        if column not in settings.timestamp:
            output[f"key {index}"] = parse_id_column(batch, column, file_name)
    if settings.customer:
        customer_ids = parse_id_column(batch, settings.customer, file_name)
        is_anonymous = pc.is_in(customer_ids, pa.array(settings.anonymous_ids, pa.string()))
        output["customer_id"] = pc.if_else(is_anonymous, None, customer_ids)
    if settings.store:
        output["store_id"] = parse_id_column(batch, settings.store, file_name)

    def store_quantities(column: str | None) -> None:
        if column:
            quantities = parse_number_column(cells[column])
            rejections[RejectionReason.BAD_QUANTITY] = _flag_unreadable_cells(
                cells[column], quantities
            )
        else:
            quantities = ParseCandidates(pa.repeat(1.0, row_count), pa.repeat(1.0, row_count))
        store_candidates("quantity", quantities)

    if isinstance(settings, ReturnSettings) and settings.product:
        output["product_id"] = parse_id_column(batch, settings.product, file_name)
        rejections[RejectionReason.NO_PRODUCT] = to_numpy_mask(output["product_id"].is_null())
        store_quantities(settings.quantity)
    if isinstance(settings, TransactionSettings):
        product_ids = parse_id_column(batch, settings.product or RAGGED_CELL_COLUMN, file_name)
        if settings.product_pattern:
            product_ids = extract_product_ids(product_ids, settings.product_pattern)
        if settings.product_fallback:
            fallback_ids = parse_id_column(batch, settings.product_fallback, file_name)
            product_ids = pc.coalesce(product_ids, fallback_ids)
        output["product_id"] = product_ids
        rejections[RejectionReason.NO_PRODUCT] = to_numpy_mask(product_ids.is_null())
        if settings.name:
            output["name"] = parse_ids(cells[settings.name])
        if settings.category:
            output["category"] = parse_ids(cells[settings.category])
        store_quantities(
            CELL_QUANTITY_COLUMN if settings.layout == "one-hot" else settings.quantity
        )
        if price_column := settings.price or settings.amount:
            store_candidates("price", parse_number_column(strip_currency(cells[price_column])))
        if settings.refunded_quantity:
            sold = get_candidates("quantity")
            refunded = parse_number_column(cells[settings.refunded_quantity])
            store_candidates("quantity", kept := subtract_refunded_units(sold, refunded))
            if price_column and not settings.price:
                store_candidates("price", scale_amounts(get_candidates("price"), sold, kept))
        if price_column:
            status_cells = [
                cells[name] for name in (*settings.keep_lines_if, *settings.void_lines_if)
            ]
            quantities = negate_refund_rows(
                get_candidates("quantity"), get_candidates("price"), status_cells
            )
            store_candidates("quantity", quantities)
        rejections[RejectionReason.MARKED_VOID] = _flag_matching_rows(batch, settings.void_lines_if)

    if settings.timestamp:
        timestamps = parse_timestamps([cells[column] for column in settings.timestamp], settings)
        store_candidates("timestamp", timestamps)
        output[DATE_EVIDENCE_COLUMN] = pa.array(timestamps.compute_evidence())
        rejections[RejectionReason.BAD_TIMESTAMP] = _flag_unreadable_cells(
            cells[settings.timestamp[0]], timestamps
        )

    for name, column in get_covariate_columns(settings).items():
        parse_levels = parse_weekdays if name == "weekday" else parse_ids
        numbers = parse_number_column(cells[column])
        levels = _normalize_numeric_levels(parse_levels(cells[column]), numbers)
        store_candidates(f"covariate {name}", levels)
    output[NUMBER_EVIDENCE_COLUMN] = pa.array(number_evidence)
    output["reason"] = _select_first_reason(rejections)

    schema = build_line_schema(settings)
    arrays = [
        output[field.name] if field.name in output else pa.nulls(row_count, field.type)
        for field in schema
    ]
    return pa.record_batch(arrays, schema=schema)


def parse_id_column(batch: RowBatch, column: str, file_name: str) -> pa.Array:
    """Returns a column as ids. Raises `BasketryError` if a spreadsheet has rounded one."""
    ids = parse_ids(batch.columns[column])
    if (index := values.find_rounded_id(ids)) is not None:
        raise BasketryError(
            f'{file_name}, line {batch.line_numbers[index]}: the id "{ids[index]}" has lost digits '
            "in a spreadsheet. Export the file again, with its ids as text."
        )
    return ids


def strip_currency(cells: pa.Array) -> pa.Array:
    """Returns text `cells` without currency symbols and codes, and typed cells as they are."""
    if not (pa.types.is_string(cells.type) or pa.types.is_string_view(cells.type)):
        return cells
    return map_distinct_values(
        lambda texts: pc.replace_substring_regex(texts, CURRENCY_PATTERN, ""), cells
    )


def flag_repeated_headers(batch: RowBatch, file_name: str) -> npt.NDArray[np.bool_]:
    """Returns a mask of the rows that repeat the header, as in concatenated text files.

    Raises `BasketryError` if such a row has the columns in a different order.
    """
    if batch.is_repeated_header is not None:
        return batch.is_repeated_header
    can_repeat_header = bool(batch.delimiter) and RAGGED_CELL_COLUMN not in batch.columns
    is_header = np.full(batch.row_count, can_repeat_header)
    has_same_order = is_header.copy()
    for name, cells in batch.columns.items():
        if is_header.any() and not name.startswith(STATUS_COLUMN_PREFIX):
            texts = pc.utf8_trim(cells, "\ufeff")
            key = normalize_column_name(get_product_column_name(name, batch) or name)
            own_names = [cell for cell in batch.header if normalize_column_name(cell) == key]
            # In a one-hot matrix, 0 and 1 are values even if two products have these ids.
            all_names = [*own_names, *(cell for cell in batch.header if cell not in ("", "0", "1"))]
            is_header &= to_numpy_mask(pc.is_in(texts, pa.array(all_names, pa.string())))
            has_same_order &= to_numpy_mask(pc.is_in(texts, pa.array(own_names, pa.string())))
    if len(reordered_lines := batch.line_numbers[is_header & ~has_same_order]):
        raise BasketryError(
            f"{file_name}, line {reordered_lines[0]}, is a second header with the columns in a "
            "different order. Split the file at that line."
        )
    return is_header


def flag_listed_values(cells: pa.Array, listed_values: list[str]) -> npt.NDArray[np.bool_]:
    """Flags the cells that have a listed value, ignoring case. "*" is any value but a blank."""
    texts = pc.utf8_lower(parse_ids(cells))
    value_set = pc.utf8_lower(parse_ids(pa.array(listed_values, pa.string())))
    is_listed = to_numpy_mask(pc.is_in(texts, value_set))
    return is_listed | to_numpy_mask(texts.is_valid()) if "*" in listed_values else is_listed


def _flag_filtered_rows(
    batch: RowBatch, kept_values: Mapping[str, list[str]]
) -> npt.NDArray[np.bool_]:
    """Flags rows where any column has none of its listed values. "" is a blank."""
    is_kept = np.ones(batch.row_count, bool)
    for column, listed_values in kept_values.items():
        is_kept &= flag_listed_values(batch.columns[column], listed_values)
    return ~is_kept


def _flag_unreadable_cells(cells: pa.Array, candidates: ParseCandidates) -> npt.NDArray[np.bool_]:
    """Returns a mask of the cells that have a value, but parse under neither convention."""
    is_unparsed = candidates.flag_unparsed_rows()
    if not is_unparsed.any():
        return is_unparsed
    return is_unparsed & to_numpy_mask(parse_text(cells).is_valid())


def _flag_matching_rows(
    batch: RowBatch, conditions: Mapping[str, list[str]]
) -> npt.NDArray[np.bool_]:
    """Flags rows where any column has one of its listed values. A blank never matches."""
    is_match = np.zeros(batch.row_count, bool)
    for column, listed_values in conditions.items():
        non_blank_values = list(filter(parse_id, listed_values))
        is_match |= flag_listed_values(batch.columns[column], non_blank_values)
    return is_match


def _normalize_numeric_levels(levels: pa.Array, numbers: ParseCandidates) -> ParseCandidates:
    """Makes `1,50` and `1.5` one level of a covariate, under each decimal mark."""
    return ParseCandidates(
        format_numeric_levels(levels, numbers.primary),
        format_numeric_levels(levels, numbers.alternate),
    )


def _select_first_reason(rejections: Mapping[RejectionReason, npt.NDArray[np.bool_]]) -> pa.Array:
    """Returns each row's first reason in the order of `RejectionReason`, or null."""
    reasons = [reason for reason in RejectionReason if reason in rejections]
    indices = np.select([rejections[reason] for reason in reasons], range(len(reasons)), -1)
    return pa.array([str(reason) for reason in reasons]).take(pa.array(indices, mask=indices < 0))
