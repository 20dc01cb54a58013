"""Random sequences of nightly deliveries, against a model of what the shop really sold.

NIGHT_SEQUENCES=500 pytest tests/jobs/ingestion/test_random_nights.py -k duckdb
"""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from basketry.errors import BasketryError
from tests.support.memory_store import MemoryProject, SparkProject
from tests.support.project import CSV_HEADER

FIRST_DAY = datetime(2024, 3, 1)
PRODUCTS, CUSTOMERS = "ABCDE", ["ann", "bob", "cy", "di", ""]
DELIVERIES = ["own file", "overwritten", "overlapping", "rolling window", "appended"]
RANDOMS = st.randoms(use_true_random=True)


@dataclass(frozen=True, order=True)
class Line:
    time: datetime
    receipt: str
    product: str
    quantity: int
    customer: str


def format_lines(lines):
    return "".join(
        f"{line.receipt},{line.product},{line.quantity},{line.time},{line.customer},north\n"
        for line in sorted(lines)
    )


def compute_purchases(lines):
    """The reference model: each return takes units from sales, in the documented order."""
    remaining = {line: line.quantity for line in sorted(lines)}

    def cancel_sales(is_match):
        for refund in [line for line, units in remaining.items() if units < 0]:
            for sale in reversed([line for line, units in remaining.items() if units > 0]):
                if sale.product == refund.product and is_match(sale, refund):
                    units = min(remaining[sale], -remaining[refund])
                    remaining[sale] -= units
                    remaining[refund] += units

    def is_earlier_sale(sale, refund):
        return sale.customer and sale.customer == refund.customer and sale.time <= refund.time

    cancel_sales(lambda sale, refund: sale.receipt == refund.receipt)
    cancel_sales(
        lambda sale, refund: is_earlier_sale(sale, refund) and remaining[sale] == -remaining[refund]
    )
    cancel_sales(is_earlier_sale)
    return {replace(line, quantity=units) for line, units in remaining.items() if units > 0}


class NightlyDeliveries(RuleBasedStateMachine):
    def __init__(self, project_type):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.project = project_type(self.directory.name)
        # A few receipts a day are too few for the shares that the gates limit.
        self.project.update_config(gates={"max_reused_key_share": 1, "min_volume_ratio": 0})
        self.lines, self.late_receipts, self.forgotten_customers = set(), set(), set()
        self.contents, self.stored_keys = {}, set()
        self.day_count = self.sequence_number = 0

    def teardown(self):
        self.directory.cleanup()

    @initialize(rng=RANDOMS, delivery=st.sampled_from(DELIVERIES))
    def open_shop(self, rng, delivery):
        self.deliver_new_day(rng, delivery, is_truncated=False)

    @rule(rng=RANDOMS, delivery=st.sampled_from(DELIVERIES), is_truncated=st.booleans())
    def deliver_new_day(self, rng, delivery, is_truncated):
        day, self.day_count = self.day_count, self.day_count + 1
        midnight = FIRST_DAY + timedelta(day)
        lines = self.create_refunds(rng, midnight)
        if self.lines and rng.random() < 0.3:
            last_line = max(self.lines)
            lines.add(replace(last_line, time=midnight, product=f"N{day}", quantity=1))
        for hour in sorted(rng.sample(range(8, 20), rng.randint(4, 6))):
            lines |= self.create_receipt(rng, midnight + timedelta(hours=hour))
        self.lines |= lines

        name = {"own file": f"day-{day}", "overlapping": f"days-to-{day}"}.get(delivery, delivery)
        if delivery in ("overlapping", "rolling window"):
            start = midnight - timedelta(hours=rng.choice([10, 24, 48]))
            lines = {line for line in self.lines if line.time >= start}
        header = self.contents.get(name, CSV_HEADER) if delivery == "appended" else CSV_HEADER
        self.deliver_file(rng, name, header + format_lines(lines), is_truncated)

    @rule(rng=RANDOMS)
    def deliver_late_receipt(self, rng):
        offset = timedelta(rng.randrange(self.day_count), hours=rng.randrange(8, 20), minutes=30)
        lines = self.create_receipt(rng, FIRST_DAY + offset)
        self.lines |= lines
        self.late_receipts |= {line.receipt for line in lines}
        self.deliver_file(rng, f"late-{self.sequence_number}", CSV_HEADER + format_lines(lines))

    @rule(
        rng=RANDOMS,
        correction=st.sampled_from(["product", "quantity", "line", "receipt"]),
        name=st.sampled_from(["day-{day}", "fixed-{number}", "overwritten"]),
        is_truncated=st.booleans(),
    )
    def deliver_corrected_day(self, rng, correction, name, is_truncated):
        day = rng.randrange(self.day_count)
        lines = sorted(line for line in self.lines if (line.time - FIRST_DAY).days == day)
        # On so small a day, a file without its first or last receipt is a partial export. A late
        # file is not changed by the re-export of another.
        sales = [
            line
            for line in lines
            if line.receipt not in self.late_receipts
            and line.customer not in self.forgotten_customers
            and line.quantity > 0
        ]
        if not (sales := [line for line in sales if sales[0].time < line.time < sales[-1].time]):
            return
        wrong_line, self.sequence_number = rng.choice(sales), self.sequence_number + 1
        removed = {line for line in lines if line.receipt == wrong_line.receipt}
        removed = removed if correction == "receipt" else {wrong_line}
        added = {
            "product": {replace(wrong_line, product=f"F{self.sequence_number}")},
            "quantity": {replace(wrong_line, quantity=wrong_line.quantity + 1)},
        }.get(correction, set())
        self.lines = self.lines - removed | added
        content = CSV_HEADER + format_lines(set(lines) - removed | added)
        self.deliver_file(
            rng, name.format(day=day, number=self.sequence_number), content, is_truncated
        )

    @rule(customer=st.sampled_from(CUSTOMERS[:2]))
    def forget_customer(self, customer):
        self.project.forget_customer(customer)
        self.forgotten_customers.add(customer)
        self.check_tables()

    def create_receipt(self, rng, time):
        self.sequence_number += 1
        customer = rng.choice(CUSTOMERS)
        return {
            Line(time, f"r{self.sequence_number}", product, rng.randint(1, 3), customer)
            for product in rng.sample(PRODUCTS, rng.randint(1, 3))
        }

    def create_refunds(self, rng, midnight):
        """Returns whole and partial refunds, under the sale's number or on credit notes."""
        sales = sorted(line for line in self.lines if line.quantity > 0)
        refunds = set()
        for index, sale in enumerate(rng.sample(sales, min(len(sales), rng.randint(0, 2)))):
            self.sequence_number += 1
            receipt = rng.choice([sale.receipt, f"credit{self.sequence_number}"])
            time, quantity = midnight + timedelta(hours=5 + index), rng.randint(1, sale.quantity)
            refunds.add(replace(sale, time=time, receipt=receipt, quantity=-quantity))
        return refunds

    def deliver_file(self, rng, name, content, is_truncated=False):
        if is_truncated:
            previous = self.contents.get(name, "")
            start = len(previous) if content.startswith(previous) else 0
            self.project.write_export(f"{name}.csv", content[: rng.randint(start, len(content))])
            with suppress(BasketryError):
                self.project.ingest_exports()
        self.contents[name] = content
        self.project.write_export(f"{name}.csv", content)
        self.project.ingest_exports()
        self.check_tables()

    def check_tables(self):
        purchases = [
            Line(time, receipt, product, quantity, customer or "")
            for receipt, product, quantity, time, customer, _ in self.project.read_rows(
                "transactions"
            )
        ]
        lines = {line for line in self.lines if line.customer not in self.forgotten_customers}
        assert sorted(purchases) == sorted(compute_purchases(lines))
        assert self.project.get_metadata().purchase_count == len(purchases)

        key_columns = "basket_id", "product_id", "customer_id"
        keys = set(self.project.read_rows("transactions", *key_columns))
        rejected_keys = set(self.project.read_rows("rejected", *key_columns))
        lost_keys = self.stored_keys - keys - rejected_keys
        assert {customer for *_, customer in lost_keys} <= self.forgotten_customers
        assert self.forgotten_customers.isdisjoint(customer for *_, customer in rejected_keys)
        reasons = {reason for (reason,) in self.project.read_rows("rejected", "reason")}
        assert reasons <= {"duplicate", "superseded", "return", "void", "refunded"}
        self.stored_keys = keys


def play_sequences(project_type, default_count, night_count):
    options = settings(
        max_examples=int(os.environ.get("NIGHT_SEQUENCES", default_count)),
        stateful_step_count=night_count,
        phases=[Phase.generate],
    )
    run_state_machine_as_test(lambda: NightlyDeliveries(project_type), settings=options)


def test_random_nights_match_the_model_on_duckdb():
    play_sequences(MemoryProject, default_count=8, night_count=6)


@pytest.mark.usefixtures("spark")
def test_random_nights_match_the_model_on_spark():
    play_sequences(SparkProject, default_count=2, night_count=3)
