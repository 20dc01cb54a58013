"""Infers the input sections of a config from tables. It reads no file and prints nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from basketry.jobs.readers.schema_inference import dependencies, layouts, side_tables, trips
from basketry.jobs.readers.schema_inference.baskets import BasketKey, BasketSearch
from basketry.jobs.readers.schema_inference.composite_keys import (
    SEPARATOR,
    expand_composite_key,
    join_composite_headers,
)
from basketry.jobs.readers.schema_inference.decisions import (
    Decisions,
    Question,
    Section,
    list_names,
    select_best_column,
)
from basketry.jobs.readers.schema_inference.filters import Filters, choose_filters
from basketry.jobs.readers.schema_inference.joins import build_lookups, find_joins, join_side_tables
from basketry.jobs.readers.schema_inference.measures import (
    choose_decimal_mark,
    choose_measures,
    choose_refunded_quantity,
)
from basketry.jobs.readers.schema_inference.non_products import is_non_product_name
from basketry.jobs.readers.schema_inference.products import (
    ProductColumns,
    choose_category,
    choose_product_columns,
)
from basketry.jobs.readers.schema_inference.tables import Column, Join, Mask, Table

KEY_ORDER = [
    *("path", "layout", "basket", "basket_per_day", "fill_down", "product", "product_fallback"),
    *("product_separator", "product_pattern", "product_columns", "name", "category", "quantity"),
    *("refunded_quantity", "price", "amount", "decimal", "timestamp", "date_order", "customer"),
    *("anonymous_ids", "store", "hour", "weekday", "trip_number", "days_since_previous"),
    *("keep_lines_if", "void_baskets_if", "exclude_products", "ignore_columns", "lookups"),
]


class Suggestion(NamedTuple):
    """A value that is not applied, with the reason why the user should review it."""

    value: Any
    reason: str


@dataclass
class Proposal:
    """The result of inference."""

    sections: dict[str, Section]
    """By name. Each `path` is a `Table`, also in `lookups`."""
    questions: list[Question] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unused_tables: dict[Table, str] = field(default_factory=dict)
    """The reason why each table is in no section."""
    suggested_sections: dict[str, Suggestion] = field(default_factory=dict)
    line_column_names: list[str] = field(default_factory=list)
    """The columns that a file needs in order to be read by `[transactions]`."""


def infer_proposal(
    tables: Sequence[Table], answers: Mapping[str, list[str]] | None = None
) -> Proposal:
    """Returns the sections that read `tables`, and the questions that `answers` leaves open."""
    decisions = Decisions(answers or {})
    line_table = side_tables.choose_line_table(tables)
    others = [table for table in tables if table is not line_table and not table.is_ragged]
    proposal = Proposal({}, decisions.questions, decisions.notes)
    if line_table.is_ragged:
        proposal.sections["transactions"] = {"path": line_table, "layout": "baskets"}
        if line_table.header:
            proposal.sections["transactions"]["header"] = True
    else:
        returns = [table for table in others if side_tables.is_returns_table(table)]
        others = [table for table in others if table not in returns]
        others = [table for table in others if not _has_similar_header(table, line_table)]
        lines = join_side_tables(line_table, others)
        header, composite_header = side_tables.choose_header_join(lines), None
        if header is None:
            lines, composite_header = join_composite_headers(lines, others)
        mapper = _LineMapper(lines, header or composite_header, decisions)
        mapper.map_columns()
        proposal.sections = mapper.build_sections(line_table)
        proposal.line_column_names = mapper.list_own_column_names()
        if composite_header:
            expand_composite_key(proposal.sections, lines, composite_header)
        if product := mapper.columns.get("product"):
            candidates = [table for table in others if not _is_used(table, proposal)]
            if section := side_tables.build_product_section(product[0], candidates):
                proposal.sections["products"] = section
        for table in returns:
            _add_returns(table, mapper, proposal)
    for table in tables:
        if not _is_used(table, proposal):
            proposal.unused_tables.setdefault(table, _explain_unused_table(table, tables))
    return proposal


@dataclass
class _LineMapper:
    """Maps config keys to the columns of the lines, joined with their side tables."""

    table: Table
    header: Join | None
    decisions: Decisions
    columns: dict[str, list[Column]] = field(default_factory=dict)
    settings: Section = field(default_factory=dict)
    """The keys of `[transactions]` whose values are not columns."""
    filters: Filters | None = None
    layout_columns: list[Column] = field(default_factory=list)

    def map_columns(self) -> None:
        products = self._map_products()
        has_product = np.ones(self.table.row_count, bool)
        if products:
            has_product = products.flag_product_rows()
        trip = trips.choose_trip_columns(
            self.table, self._list_unmapped(), self.header, self.decisions
        )
        self._set_trip(trip)
        self.filters = choose_filters(
            self._list_unmapped(), has_product, self.header, self.decisions
        )
        is_sale = has_product & self.filters.is_kept & ~self._flag_refunds(products)
        key = self._map_basket(trip, products, is_sale)
        if key:
            trip = replace(
                trip,
                customer=None if trip.customer in key.rejected_columns else trip.customer,
                store=None if trip.store in key.rejected_columns else trip.store,
            )
            candidates = [*self._list_unmapped(), *key.columns[:-1]]
            trip = trips.complete_trip_columns(
                self.table, candidates, trip, key.codes, self.decisions
            )
            self._set_trip(trip)
        if not trip.timestamp:
            self._map_calendar(trip)
        if products and "product_separator" not in self.settings:
            unmapped = self._list_unmapped()
            measures = choose_measures(unmapped, products.product, key.codes if key else None)
            self._set_columns(**measures)
            self.settings["decimal"] = choose_decimal_mark([*measures.values()], self.table.columns)
            refunded = choose_refunded_quantity(self._list_unmapped(), measures.get("quantity"))
            self._set_columns(refunded_quantity=refunded)
            own_columns = [column for column in self._list_unmapped() if _describes_line(column)]
            self._set_columns(category=choose_category(products.product, own_columns))
        if self.settings.get("layout") == "one-hot":
            self.settings["ignore_columns"] = list_names(
                column
                for column in self._list_unmapped()
                if not column.joins and column not in self.filters.kept_values
            )

    def build_sections(self, line_table: Table) -> dict[str, Section]:
        sections = {"transactions": self._build_section(False) | self.settings}
        sections["transactions"]["path"] = line_table
        if self.header and (orders := self._build_section(True)):
            sections["orders"] = orders | {
                "path": self.header.table,
                "basket": self.header.key.name,
            }
        return {
            name: {key: section[key] for key in KEY_ORDER if section.get(key)}
            for name, section in sections.items()
        }

    def list_own_column_names(self) -> list[str]:
        columns = [*self._list_mapped(), *self.layout_columns]
        names = (column.joins[0].on if column.joins else column.name for column in columns)
        return [part for name in names for part in name.split(SEPARATOR)]

    def _map_products(self) -> ProductColumns | None:
        if columns := layouts.find_one_hot_columns(self.table):
            self.settings["layout"] = "one-hot"
        elif columns := layouts.find_wide_columns(self.table):
            self.settings["layout"] = "wide"
            self.settings["product_columns"] = layouts.describe_wide_columns(columns, self.table)
        if columns:
            self.layout_columns = columns
            return None
        header_key = self.header and self.header.on
        candidates = [column for column in self.table.columns if column.name != header_key]
        products = choose_product_columns(replace(self.table, columns=candidates), self.decisions)
        if products is None:
            return None
        self._set_columns(product=products.product)
        if separator := layouts.choose_list_separator(products.product):
            self.settings["product_separator"] = separator
            pattern = layouts.choose_product_pattern(products.product, separator)
            self.settings["product_pattern"] = pattern
            return ProductColumns(products.product, None, has_fallback=False)
        self._set_columns(name=products.name)
        if products.has_fallback:
            self._set_columns(product_fallback=products.name)
            # These have no id, and the name of a charge.
            charges = filter(is_non_product_name, products.list_fallback_names())
            self.settings["exclude_products"] = sorted(charges)
        return products

    def _flag_refunds(self, products: ProductColumns | None) -> Mask:
        measures = choose_measures(
            self._list_unmapped(), products.product if products else None, None
        )
        is_refund = np.zeros(self.table.row_count, bool)
        for column in measures.values():
            assert column.numbers is not None
            is_refund |= column.numbers < 0
        return is_refund

    def _map_basket(
        self, trip: trips.TripColumns, products: ProductColumns | None, is_sale: Mask
    ) -> BasketKey | None:
        columns = [column for column in self._list_unmapped() if not column.joins]
        key: BasketKey | None
        if self.header and (foreign_key := self.table.find_column(self.header.on)):
            key = BasketKey([foreign_key], foreign_key.codes)
            if trip.store and not dependencies.is_determined_by(trip.store, key.codes):
                key = replace(key, rejected_columns=[trip.store])
        elif self.layout_columns or "product_separator" in self.settings:
            key = self._choose_row_key(columns, trip)
        else:
            product = products.product if products else None
            key = BasketSearch(self.table, columns, trip, product, is_sale).choose_key(
                self.decisions
            )
        if key:
            self.columns["basket"] = key.columns
            self.settings["basket_per_day"] = key.is_per_day
            self.columns["fill_down"] = key.fill_down
        return key

    def _choose_row_key(self, columns: list[Column], trip: trips.TripColumns) -> BasketKey | None:
        """Each row is a basket. An id is mapped if it is unique, as a count of products is not."""
        basket = select_best_column(
            (column, column.score_name("basket"))
            for column in columns
            if column.can_be_id and column.fill_rate > 0.9
        )
        if basket is None:
            return None
        if basket.uniqueness > 1 - dependencies.MAX_CONFLICT_SHARE:
            return BasketKey([basket], basket.codes)
        if not trip.timestamp:
            return None
        is_sale = np.ones(self.table.row_count, bool)
        return BasketSearch(self.table, [basket], trip, None, is_sale).choose_key(Decisions())

    def _map_calendar(self, trip: trips.TripColumns) -> None:
        columns = [col for col in self._list_unmapped() if col.joins in ((), (self.header,))]
        self._set_columns(**trips.choose_calendar_columns(columns))
        if self.header and trip.customer:
            counter = trips.find_trip_number(self.header.table, trip.customer, self.header.key)
            for column in columns:
                if counter and column.joins and column.name == counter.name:
                    self._set_columns(trip_number=column)

    def _set_trip(self, trip: trips.TripColumns) -> None:
        self.columns["timestamp"] = trip.timestamp
        self._set_columns(customer=trip.customer, store=trip.store)

    def _set_columns(self, **columns: Column | None) -> None:
        self.columns |= {key: [column] if column else [] for key, column in columns.items()}

    def _list_mapped(self) -> list[Column]:
        columns = [column for columns in self.columns.values() for column in columns]
        if self.filters:
            columns += [*self.filters.kept_values, *self.filters.void_columns]
        return columns

    def _list_unmapped(self) -> list[Column]:
        mapped = {*self._list_mapped(), *self.layout_columns}
        return [column for column in self.table.columns if column not in mapped]

    def _build_section(self, is_orders: bool) -> Section:
        """Returns the keys whose columns come from the order headers, or those of the others."""
        assert self.filters is not None

        def is_member(column: Column) -> bool:
            return is_orders == (self.header is not None and column.joins[:1] == (self.header,))

        section: Section = {}
        for key, columns in self.columns.items():
            if names := list_names(filter(is_member, columns)):
                section[key] = names if len(names) > 1 or key == "fill_down" else names[0]
        if "customer" in section:
            section["anonymous_ids"] = trips.find_anonymous_ids(self.columns["customer"][0])
        if "timestamp" in section:
            section["date_order"] = trips.choose_date_order(
                self.columns["timestamp"][0],
                self.table,
                "orders" if is_orders else "transactions",
                self.decisions,
            )
        section["keep_lines_if"] = {
            column.name: values
            for column, values in self.filters.kept_values.items()
            if is_member(column)
        }
        section["void_baskets_if"] = {
            column.name: ["*"] for column in filter(is_member, self.filters.void_columns)
        }
        section["lookups"] = build_lookups(list(filter(is_member, self._list_mapped())), is_orders)
        return {key: value for key, value in section.items() if value}


def _describes_line(column: Column) -> bool:
    """Whether the column is on the lines, or in a table of categories that they refer to."""
    return all(join.table.parsed_name.has_concept("category", "group") for join in column.joins)


def _add_returns(table: Table, mapper: _LineMapper, proposal: Proposal) -> None:
    mapping = {
        key: columns[0]
        for key in ("basket", "customer", "product")
        if len(columns := mapper.columns.get(key, [])) == 1
        if key != "basket" or not mapper.settings.get("basket_per_day")
    }
    section = side_tables.build_return_section(table, mapping)
    if "product" in section and section.keys() & {"basket", "customer"}:
        proposal.sections.setdefault("returns", section)
    elif "basket" in section:
        reason = "it lists orders, but not which of their products were returned"
        proposal.unused_tables[table] = reason
        proposal.suggested_sections["returns"] = Suggestion(
            {key: section[key] for key in ("path", "basket")},
            "Uncomment this section to cancel every line of the listed orders.",
        )
    else:
        proposal.unused_tables[table] = "its returns name neither an order nor a customer's product"


def _has_similar_header(table: Table, line_table: Table) -> bool:
    """Whether `table` is another export of the lines, with a few columns more or fewer."""
    shared_columns = [column for column in table.columns if column.name in line_table.header]
    has_product = any(column.score_name("product") >= 0.5 for column in shared_columns)
    has_basket = any(column.score_name("basket") >= 0.5 for column in shared_columns)
    return (
        has_product and has_basket and len(shared_columns) >= max(3, 0.75 * len(line_table.header))
    )


def _is_used(table: Table, proposal: Proposal) -> bool:
    return any(
        source["path"] is table
        for section in proposal.sections.values()
        for source in (section, *section.get("lookups", []))
    )


def _explain_unused_table(table: Table, tables: Sequence[Table]) -> str:
    if any(find_joins(other, [table]) for other in tables):
        return "it has no column that is needed"
    return "no column of the sales refers to a unique column of it"
