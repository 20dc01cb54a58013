"""Chooses the columns that describe a shopping trip: its time, customer and store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from basketry.jobs.readers.schema_inference import dependencies
from basketry.jobs.readers.schema_inference.decisions import (
    Decisions,
    Question,
    list_names,
    rank_columns,
    select_best_column,
)
from basketry.jobs.readers.schema_inference.tables import (
    Codes,
    Column,
    Join,
    Numbers,
    Table,
    compute_share,
)
from basketry.jobs.readers.values import ConventionEvidence

SECONDS_PER_DAY = 86_400
GUEST_PATTERN = r"(?i)^(0|-1|-|guest|walk.?in.*|anonymous|cash( customer| sale)?|\W?none|unknown)$"
_NON_PURCHASE_CONCEPTS = ("later", "personal", "refund", "void", "customer", "staff")


@dataclass(frozen=True)
class TripColumns:
    """The columns of a trip. Some may be those of the order headers, or of lookups."""

    timestamp: list[Column]
    customer: Column | None
    store: Column | None

    def compute_seconds(self) -> Numbers | None:
        """Returns each row's time, without the time of day if that is a column of its own."""
        return self.timestamp[0].seconds if self.timestamp else None

    def compute_time_codes(self) -> Codes:
        """Returns the codes of the whole timestamp, which must be mapped."""
        return dependencies.combine_codes(*(column.codes for column in self.timestamp))

    @property
    def has_time_of_day(self) -> bool:
        """Whether the timestamp is more precise than a date."""
        return len(self.timestamp) == 2 or any(column.has_time_of_day for column in self.timestamp)

    def list_columns(self) -> list[Column]:
        """Returns the columns that are mapped."""
        return [column for column in (*self.timestamp, self.customer, self.store) if column]


def choose_trip_columns(
    table: Table, columns: Sequence[Column], header: Join | None, decisions: Decisions
) -> TripColumns:
    """Chooses among `columns` by name, type and fill rate. `header` joins the order headers."""
    direct = [column for column in columns if column.joins in ((), (header,))]
    timestamp = _choose_timestamp(table, columns, direct, decisions)
    ids = [column for column in columns if column.can_be_id]

    def weigh_source(column: Column) -> float:
        if column in direct or column.parsed_name.has_concept("unique"):
            return 1
        concepts = column.joins[-1].key.parsed_name.concepts
        concepts |= column.joins[-1].table.parsed_name.concepts
        return 0 if concepts & {"product", "customer", "variant", "store"} else 0.5

    customer = select_best_column(
        (column, _score_customer(column) * weigh_source(column)) for column in ids
    )
    store = select_best_column(
        (column, column.score_name("store") * weigh_source(column) * (0.7 + 0.3 * column.fill_rate))
        for column in ids
    )
    return TripColumns(timestamp, customer and _find_person(customer, ids), store)


def complete_trip_columns(
    table: Table, columns: Sequence[Column], trip: TripColumns, basket: Codes, decisions: Decisions
) -> TripColumns:
    """Finds a customer with an unknown name: it is constant in a basket, and recurs in others."""
    is_described = sum(not column.is_unnamed for column in table.columns) > len(table.columns) / 2
    basket_count = dependencies.count_groups(basket)
    if trip.customer or basket_count < 10:
        return trip
    candidates = [
        column
        for column in columns
        if column.can_be_id and not column.joins
        # Accounting exports call the customer `Name`.
        if (column.is_unnamed and not is_described) or _is_bare_name(column)
        if 3 < column.distinct_count < 0.9 * dependencies.count_groups(basket[column.is_filled])
        if dependencies.is_determined_by(column, basket) and _has_id_format(column)
    ]
    ranking = rank_columns(
        (column, column.distinct_count - column.is_text) for column in candidates
    )
    if not ranking:
        return trip
    best = ranking[0][0]
    has_rival = any(
        2 * count > best.distinct_count and not dependencies.is_determined_by(column, best.codes)
        for column, count in ranking[1:]
    )
    # A few values for many baskets may equally be cashiers or stores.
    if has_rival or best.distinct_count < min(200, 0.15 * basket_count):
        reason = "these columns could be customers, but also stores or staff"
        options = list_names(column for column, _ in ranking)
        question = Question("transactions", "customer", reason, options, is_optional=True)
        return replace(trip, customer=next(iter(decisions.ask_for_columns(question, table)), None))
    return replace(trip, customer=best)


def find_anonymous_ids(customer: Column) -> list[str]:
    """Returns the placeholders, such as `0` or `Walk-in`, that stand for an unknown customer.

    A numbering may start at 0, so a number must also be far more frequent than the others.
    """
    counts = customer.value_counts
    placeholders = customer.select_rows(customer.flag_matches(GUEST_PATTERN)).value_counts
    return sorted(
        value
        for value, count in placeholders.items()
        if value != "0" or "1" not in counts or count > 3 * np.median(list(counts.values()))
    )


def choose_date_order(
    date_column: Column, table: Table, section: str, decisions: Decisions
) -> str | None:
    """Returns the `date_order` that other evidence gives for dates that do not show their own."""
    if date_column.measure_match_share(r"^\d\d\D") and date_column.has_leading_short_year:
        reason = "the dates may begin or end with a two-digit year"
        options = ["year-first", "day-first", "month-first"]
        answer = decisions.ask_question(Question(section, "date_order", reason, options))
        return answer[0] if answer else None
    if _collect_date_evidence(date_column) != ConventionEvidence.AMBIGUOUS:
        return None
    if date_column.measure_match_share(r"^\d\d?\.\d\d?\.\d{4}") > 0.9:  # No locale has m.d.yyyy.
        return "day-first"
    evidence = ConventionEvidence(0)
    for column in table.columns:
        if column.joins == date_column.joins and column.seconds is not None:
            evidence |= _collect_date_evidence(column)
    orders = {ConventionEvidence.PRIMARY: "month-first", ConventionEvidence.ALTERNATE: "day-first"}
    return orders.get(evidence & ~ConventionEvidence.AMBIGUOUS)


def choose_calendar_columns(columns: Sequence[Column]) -> dict[str, Column]:
    """Returns the columns that take the place of a timestamp, by config key."""
    patterns = {
        "hour": ("hour",),
        "weekday": ("weekday",),
        "days_since_previous": ("date", "personal"),
    }
    mapping: dict[str, Column] = {}
    for key, concepts in patterns.items():
        for column in columns:
            name = column.parsed_name
            is_named = set(concepts) <= name.concepts <= {*concepts, "order", "sale", "date", "id"}
            if is_named and (column.numbers is not None or key == "weekday"):
                mapping.setdefault(key, column)
    return mapping


def find_trip_number(headers: Table, customer: Column, basket: Column) -> Column | None:
    """Returns the column of the order headers that counts each customer's orders."""
    customers = headers.find_column(customer.name)
    for column in headers.columns:
        if customers and column is not basket and column.score_name("basket") >= 0.5:
            pairs = dependencies.combine_codes(customers.codes, column.codes)
            is_counter = column.numbers is not None and np.nanmin(column.numbers) <= 1
            if is_counter and column.uniqueness < 1 and dependencies.measure_group_size(pairs) == 1:
                return column
    return None


def _choose_timestamp(
    table: Table, columns: Sequence[Column], direct: Sequence[Column], decisions: Decisions
) -> list[Column]:
    dates = [column for column in direct if column.seconds is not None]
    # A date dimension has the date of a key that is not a date itself.
    dates += [
        column
        for column in columns
        if column not in direct and column.joins[-1].key.score_name("timestamp") >= 0.2
        if column.joins[-1].key.parsed_name.has_concept("date", "time")
        if column.seconds is not None and not dates
    ]
    ranking = rank_columns((column, _score_date(column)) for column in dates)
    chosen = [column for column, _ in ranking[:1]]
    if len(ranking) > 1 and ranking[0][1] < 0.5:
        chosen = [_select_earliest([column for column, _ in ranking])]
    if not chosen:
        unread = [
            column
            for column in direct
            if column.parsed_name.has_concept("date") and column.score_name("timestamp") > 0.8
            if column.numbers is None and column.measure_match_share(r"\d.*\d") > 0.9
        ]
        events = [
            column
            for column in dates
            if not column.parsed_name.has_concept("personal", "customer") and column.fill_rate > 0.5
        ]
        if unread:  # Ingestion stops at these values, and says why.
            decisions.notes.append(f'The dates in "{unread[0].name}" need a timestamp_format.')
            chosen = unread[:1]
        elif events:
            reason = "no date is named as that of the purchase"
            question = Question(
                "transactions", "timestamp", reason, list_names(events), is_optional=True
            )
            chosen = decisions.ask_for_columns(question, table)
    if not chosen or chosen[0].has_time_of_day:
        return chosen
    time_of_day = select_best_column(
        (column, _score_time(column, chosen[0]))
        for column in direct
        if column.joins == chosen[0].joins and _is_time(column)
    )
    return [*chosen, time_of_day] if time_of_day else chosen


def _is_time(column: Column) -> bool:
    """Whether the values are times of day, which a column named as a time may write as `0930`."""
    is_numeric = column.measure_match_share(r"^[0-2]?\d[0-5]\d([0-5]\d)?$") > 0.97
    return column.is_time_of_day or (is_numeric and column.parsed_name.has_concept("time"))


def _score_date(column: Column) -> float:
    name = column.parsed_name
    score = column.score_name("timestamp")
    if not name.has_concept(*_NON_PURCHASE_CONCEPTS):
        score = max(score, 0.42)
    elif name.has_concept("personal", "later", "refund", "void"):
        return 0
    # Order fields may be on the first line only, so a low fill rate is weak evidence.
    score *= 0.8 + 0.2 * column.fill_rate
    return score * (1.15 if column.has_time_of_day else 1) * (1.25 if column.joins else 1)


def _select_earliest(columns: Sequence[Column]) -> Column:
    """Of unnamed dates, the purchase is the earliest that is not years before the others."""
    medians = {
        column: float(np.nanmedian(column.seconds))
        for column in columns
        if column.seconds is not None
    }
    cutoff = max(medians.values()) - 120 * SECONDS_PER_DAY
    recent = [column for column, median in medians.items() if median >= cutoff]
    return min(recent, key=lambda column: (column.fill_rate < 0.9, medians[column]))


def _score_time(column: Column, date_column: Column) -> float:
    concepts = column.parsed_name.concepts - {"time", "hour"}
    if concepts - date_column.parsed_name.concepts & set(_NON_PURCHASE_CONCEPTS):
        return 0
    has_same_subject = concepts == date_column.parsed_name.concepts - {"date"}
    return 0.4 + has_same_subject + column.score_name("timestamp") / 2


def _score_customer(column: Column) -> float:
    score = column.score_name("customer")
    if column.is_email and not column.parsed_name.has_concept("staff", "store"):
        score = max(score, 0.45)
    if score < 0.2:
        return 0
    if column.parsed_name.concepts <= {"party", "name", "card", "id", "loyalty"}:
        # A ledger account, a card's brand, a loyalty flag, or the retailer's own company.
        score *= column.distinct_count > 4 or column.counts.sum() < 20
    if column.measure_match_share(r"(?i)^(yes|no|y|n|true|false|member|normal)$") > 0.9:
        return 0
    is_identified = column.is_filled & ~column.flag_matches(GUEST_PATTERN)
    guest_share = column.fill_rate - compute_share(is_identified)
    return score * (0.55 + 0.45 * compute_share(is_identified)) * (0.75 if guest_share else 1)


def _find_person(customer: Column, columns: Sequence[Column]) -> Column:
    """Some shops create a customer record for each order. Their e-mail addresses then repeat."""
    for column in columns:
        is_own = column.joins[:-1] == customer.joins and column.joins[-1:]
        if is_own and column.joins[-1].on == customer.name and column.is_email:
            is_shared = column.distinct_count < 0.8 * customer.distinct_count
            if is_shared and column.fill_rate >= customer.fill_rate:
                return column
    return customer


def _is_bare_name(column: Column) -> bool:
    name = column.parsed_name
    return name.concepts == {"name"} and not name.unknown_word_count and column.is_text


def _has_id_format(column: Column) -> bool:
    if column.measure_match_share(r"(^|0)0$") > 0.5:  # Round amounts.
        return False
    return not column.is_text or column.measure_match_share(r"\pL \pL") > 0.8


def _collect_date_evidence(column: Column) -> ConventionEvidence:
    if column.date_candidates is None:
        return ConventionEvidence(0)
    return ConventionEvidence(int(np.bitwise_or.reduce(column.date_candidates.compute_evidence())))
