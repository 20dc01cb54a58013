"""Finds the key under which a basket has one customer, one store and about one time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from basketry.jobs.readers.schema_inference import dependencies
from basketry.jobs.readers.schema_inference.decisions import (
    Decisions,
    Question,
    list_names,
    rank_columns,
    select_best_column,
)
from basketry.jobs.readers.schema_inference.dependencies import MAX_CONFLICT_SHARE
from basketry.jobs.readers.schema_inference.tables import Codes, Column, Mask, Table, compute_share
from basketry.jobs.readers.schema_inference.trips import GUEST_PATTERN, SECONDS_PER_DAY, TripColumns

MAX_BASKET_SECONDS = 12 * 3600
MIN_MEAN_LINE_COUNT = 1.05
"""A key with smaller groups identifies lines."""
MIN_NAMED_SCORE = 0.55
MAX_EXTRA_PART_VALUES = 50


@dataclass(frozen=True)
class BasketKey:
    """The columns that identify a basket."""

    columns: list[Column]
    """Empty if the customer and the timestamp do."""
    codes: Codes
    """Each row's basket."""
    is_per_day: bool = False
    fill_down: list[Column] = field(default_factory=list)
    rejected_columns: list[Column] = field(default_factory=list)
    """A supposed customer or store that varies within what is evidently one basket."""

    @property
    def is_single_column(self) -> bool:
        """Whether one column identifies a basket, without other parts."""
        return len(self.columns) == 1 and not self.is_per_day


@dataclass(frozen=True)
class BasketSearch:
    """The evidence for the key of one table."""

    table: Table
    columns: Sequence[Column]
    """The table's own columns, except the product's."""
    trip: TripColumns
    product: Column | None
    is_sale: Mask
    """False for refunds and fees, which may come days later under the same number."""

    def choose_key(self, decisions: Decisions) -> BasketKey | None:
        """Returns the best key, or None after recording a question."""
        ranking = rank_columns((column, self._score_id(column)) for column in self._list_ids())
        named = [column for column, score in ranking if score >= MIN_NAMED_SCORE]
        keys = [key for column in named if (key := self._extend_key(column))]
        if basket_keys := list(filter(self._has_several_lines, keys)):
            scores = dict(ranking)
            # An id that is unique by itself is safer than a number that restarts.
            return max(
                basket_keys,
                key=lambda key: scores[key.columns[-1]] + 0.12 * key.is_single_column,
            )
        line_id = next(iter(keys), None)
        if key := self._find_key_by_values(ranking, allows_any_name=not named):
            return key
        key = self._find_trip_key()
        if key and (self._has_several_lines(key) or not line_id):
            # Two one-line orders of a customer on one date are not one basket.
            is_precise = self.trip.has_time_of_day or not line_id
            if is_precise or dependencies.measure_group_size(key.codes) > 1.3:
                return key
        if line_id:
            return line_id
        options = list_names(
            dict.fromkeys([*dict(ranking), *self.trip.list_columns(), *self.columns])
        )
        reason = "no key gives baskets of one customer, one store and one time"
        question = Question("transactions", "basket", reason, options, allows_several=True)
        if not (columns := decisions.ask_for_columns(question, self.table)):
            return None
        return BasketKey(columns, dependencies.combine_codes(*(part.codes for part in columns)))

    def _list_ids(self) -> list[Column]:
        used_columns = self.trip.list_columns()
        return [
            column
            for column in self.columns
            if column.can_be_id and column not in used_columns and not column.is_email
        ]

    def _score_id(self, column: Column) -> float:
        score = column.score_name("basket")
        if score < 0.3:
            return 0
        if self.table.row_count >= 20:
            has_few_values = column.distinct_count < 4
            if has_few_values or column.measure_match_share(r"\d") < 0.5:
                return 0  # A type, such as `Invoice` and `Credit Note`.
            if dependencies.is_line_counter(column) and column.uniqueness < 0.5:
                score *= 0.5
        fill_rate = self._fill_continuation_rows(column).fill_rate
        return score * (0.2 + 0.8 * fill_rate) * (0.9 + 0.1 * column.fill_rate)

    def _fill_continuation_rows(self, column: Column) -> Column:
        """A row continues the one above if it has a product, but no `column` and no own time."""
        is_blank = ~column.is_filled & self.is_sale
        # A last row alone is the report's total.
        if not is_blank[:-1].any() or not column.is_filled[: np.argmax(self.is_sale) + 1].any():
            return column
        filled = dependencies.fill_down(column, column.is_filled)
        if self.trip.timestamp:
            is_undated = compute_share(~self.trip.timestamp[0].is_filled[is_blank]) > 0.9
            is_same_time = not dependencies.flag_run_starts(self.trip.compute_time_codes())[
                is_blank
            ].any()
            is_continuation = is_undated or (is_same_time and column.uniqueness > 0.9)
        else:
            is_continuation = column.uniqueness > 0.9
        return filled if is_continuation else column

    def _extend_key(self, column: Column) -> BasketKey | None:
        """Returns `column` with the fewest other parts that make its baskets consistent."""
        filled = self._fill_continuation_rows(column)
        if compute_share(filled.is_filled[self.is_sale]) < 0.7:
            return None
        is_start = column.is_filled if filled is not column else None
        key = BasketKey([column], filled.codes, fill_down=[column] if filled is not column else [])
        key = replace(key, rejected_columns=self._find_line_level_columns(filled.codes))
        for parts, is_per_day in self._list_extensions(column, key.rejected_columns):
            candidate = self._add_parts(key, parts, is_per_day, is_start)
            if candidate and self._is_consistent(candidate):
                return candidate
        return None

    def _find_line_level_columns(self, codes: Codes) -> list[Column]:
        """Adjacent lines of one id are a basket if they share a time, or a customer and date."""
        customer = self.trip.customer
        has_one_customer = (
            customer is not None
            and dependencies.measure_coverage(codes, customer) > 0.9
            and customer.distinct_count > 2
            and dependencies.is_determined_by(customer, codes, 0)
        )
        is_precise = self.trip.has_time_of_day or (has_one_customer and self.trip.timestamp)
        if not is_precise or dependencies.measure_adjacency(codes) < 0.95:
            return []
        times = self.trip.compute_time_codes()
        if dependencies.measure_spread_share(codes, np.where(times < 0, np.nan, times)):
            return []
        return [
            column
            for column in (self.trip.customer, self.trip.store, self._find_till())
            if column and dependencies.measure_conflict_share(codes, column) > MAX_CONFLICT_SHARE
        ]

    def _find_till(self) -> Column | None:
        return select_best_column(
            (column, column.score_name("till")) for column in self._list_ids()
        )

    def _list_extensions(
        self, column: Column, rejected_columns: list[Column]
    ) -> Iterator[tuple[list[Column], bool]]:
        """Yields further key parts, and whether to add the date, from the most usual."""
        store, till, customer = (
            [part] if part and part not in rejected_columns else []
            for part in (self.trip.store, self._find_till(), self.trip.customer)
        )
        part_lists = [[], store, till, store + till]
        # A series, a document type or a store with an unknown name.
        others = [
            [other]
            for other in self._list_ids()
            if other is not column and 1 < other.distinct_count <= MAX_EXTRA_PART_VALUES
            if other.parsed_name.concepts <= {"id", "type", "order", "document"}
            if not dependencies.is_line_counter(other) and self._is_constant_in_runs(other, column)
        ]
        if customer and self._counts_per_customer(column, customer[0]):
            part_lists.insert(1, customer)
        for parts in (*part_lists, *others, customer):
            yield parts, False
            if self.trip.compute_seconds() is not None:
                yield parts, True

    def _is_constant_in_runs(self, column: Column, key: Column) -> bool:
        runs = np.cumsum(dependencies.flag_run_starts(key.codes))
        return dependencies.is_determined_by(column, runs, 0.1)

    def _counts_per_customer(self, column: Column, customer: Column) -> bool:
        """Whether nearly every customer has the lowest number."""
        if column.numbers is None or customer.distinct_count < 3:
            return False
        first_customers = customer.codes[column.numbers == np.nanmin(column.numbers)]
        return dependencies.count_groups(first_customers) > 0.8 * customer.distinct_count

    def _add_parts(
        self, key: BasketKey, parts: list[Column], is_per_day: bool, is_start: Mask | None
    ) -> BasketKey | None:
        """Returns None if a part is missing on some lines, even after filling it down."""
        codes, fill_down = key.codes, list(key.fill_down)
        for part in [*parts, *self.trip.timestamp[:is_per_day]]:
            filled = part
            if not part.is_filled[self.is_sale & (codes >= 0)].all():
                run_starts = dependencies.flag_run_starts(key.codes)
                starts = run_starts if is_start is None else is_start
                if compute_share(part.is_filled[starts & (codes >= 0)]) > 0.98:
                    filled = dependencies.fill_down(part, starts | part.is_filled)
                    fill_down += self.trip.timestamp if part in self.trip.timestamp else [part]
                elif compute_share(part.is_filled[self.is_sale]) < 0.98:
                    return None
            part_codes = filled.codes
            if part not in parts and filled.seconds is not None:
                part_codes = dependencies.encode_numbers(filled.seconds // SECONDS_PER_DAY)
            codes = dependencies.combine_codes(codes, part_codes)
        columns = [*parts, *key.columns]
        return BasketKey(columns, codes, is_per_day, fill_down, key.rejected_columns)

    def _is_consistent(self, key: BasketKey) -> bool:
        codes = np.where(self.is_sale, key.codes, -1)
        columns = [self.trip.customer, self.trip.store]
        if dependencies.measure_adjacency(codes) < 0.98:  # One check may be rung up on two tills.
            columns.append(self._find_till())
        shares = [
            dependencies.measure_conflict_share(codes, column)
            for column in columns
            if column and column not in key.rejected_columns
        ]
        if (seconds := self.trip.compute_seconds()) is not None:
            shares.append(dependencies.measure_spread_share(codes, seconds, MAX_BASKET_SECONDS))
        return max(shares, default=0) <= MAX_CONFLICT_SHARE

    def _has_several_lines(self, key: BasketKey) -> bool:
        codes = key.codes[self.is_sale]
        if self.product is None:
            return True
        # A line and its refund, or one row per unit, repeat a single product.
        pairs = dependencies.combine_codes(codes, self.product.codes[self.is_sale] + 1)
        product_count = dependencies.count_groups(pairs) / max(1, dependencies.count_groups(codes))
        return product_count >= MIN_MEAN_LINE_COUNT

    def _find_key_by_values(
        self, ranking: list[tuple[Column, float]], allows_any_name: bool
    ) -> BasketKey | None:
        """An id without a telling name has its lines adjacent, and few reused values."""
        name_scores = dict(ranking)
        keys = []
        for column in self._list_ids():
            concepts = column.parsed_name.concepts
            is_open = concepts <= {"id", "name"} or (
                allows_any_name and concepts <= {"id", "order", "sale", "document", "attribute"}
            )
            if not (is_open or column in name_scores) or column.measure_match_share(r"\d") < 0.9:
                continue
            filled = self._fill_continuation_rows(column)
            run_starts = dependencies.flag_run_starts(filled.codes)
            is_adjacent = compute_share(~run_starts) > 0.04 and (
                column.distinct_count >= 0.25 * run_starts.sum()
            )
            is_recurring = column.distinct_count < 0.8 * run_starts.sum()
            if self.product is None or (column.distinct_count < 2 and self.table.row_count > 5):
                continue
            key = self._extend_key(column)
            if key is None or not self._has_several_lines(key):
                continue
            is_plain = key.is_single_column
            is_verified = is_plain and self.trip.timestamp and column.distinct_count >= 10
            if is_recurring and not is_plain and not _is_serial(column):
                continue  # A customer, who comes back on other days.
            if is_adjacent or is_verified or (is_plain and column in name_scores):
                basket_count = dependencies.count_groups(key.codes)
                is_session = "session" in concepts
                keys.append(((not is_session, is_plain, basket_count, column.fill_rate), key))
        return max(keys, key=lambda pair: pair[0])[1] if keys else None

    def _find_trip_key(self) -> BasketKey | None:
        """Returns the customer with the time or, without customers, the store with the time."""
        trip = self.trip
        if not trip.timestamp:
            day = select_best_column(
                (column, column.score_name("timestamp"))
                for column in self.columns
                if column.parsed_name.has_concept("date")
            )
            if not (trip.customer and day):
                return None
            codes = dependencies.combine_codes(trip.customer.codes, day.codes)
            return BasketKey([trip.customer, day], codes)
        customer = trip.customer or self._find_unnamed_customer()
        parts = [part for part in (trip.store, self._find_till()) if part and part.fill_rate > 0.98]
        codes = trip.compute_time_codes()
        # The guests of one day are not one customer.
        if customer and compute_share(self._flag_identified(customer)[self.is_sale]) > 0.9:
            key = BasketKey([], dependencies.combine_codes(codes, customer.codes))
            if (
                customer is trip.customer
                and self._is_consistent(key)
                and not self._spans_stores(key)
            ):
                return key
            parts = [*(part for part in parts if part is trip.store), customer]
        elif not trip.has_time_of_day:
            return None
        codes = dependencies.combine_codes(codes, *(part.codes for part in parts))
        key = BasketKey([*parts, *trip.timestamp], codes)
        is_plausible = customer in parts or dependencies.measure_group_size(codes) < 50
        return key if is_plausible and self._is_consistent(key) else None

    def _flag_identified(self, customer: Column) -> Mask:
        is_guest = customer.flag_matches(GUEST_PATTERN) & (not self.trip.has_time_of_day)
        return customer.is_filled & ~is_guest

    def _spans_stores(self, key: BasketKey) -> bool:
        store = self.trip.store
        return bool(store and store.fill_rate == 1 and store.distinct_count > 1) and not (
            self.trip.has_time_of_day
        )

    def _find_unnamed_customer(self) -> Column | None:
        """Returns the id that divides the rows of one time into runs of adjacent lines."""
        times = self.trip.compute_time_codes()
        scores = []
        for column in self._list_ids():
            trips = dependencies.combine_codes(times, column.codes)
            if column.is_unnamed and column.distinct_count > 5 and column.uniqueness < 0.9:
                has_runs = dependencies.measure_adjacency(trips) > 0.95
                if has_runs and dependencies.measure_group_size(trips) > 1.3:
                    scores.append((column, float(column.distinct_count)))
        return select_best_column(scores)


def _is_serial(column: Column) -> bool:
    """Whether the values mostly increase from one run of rows to the next."""
    values = column.select_rows(dependencies.flag_run_starts(column.codes) & column.is_filled)
    if values.numbers is not None:
        return compute_share(np.diff(values.numbers) > 0) > 0.65
    texts = column.values.take(values.codes).to_numpy(zero_copy_only=False)
    return compute_share(texts[1:] > texts[:-1]) > 0.65
