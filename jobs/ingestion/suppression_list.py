"""The `forgotten` table: salted hashes of the customer and basket ids that ingestion drops."""

from dataclasses import dataclass

from basketry.jobs.ingestion.relation import Relation

CUSTOMER_IDENTITY = "if(contains(customer_id, '@'), lower(customer_id), customer_id)"
"""The SQL for the person behind a customer id. An e-mail address has any letter case."""


@dataclass(frozen=True)
class SuppressionResult[R: Relation]:
    """A batch without its suppressed customers."""

    lines: R
    orders: R | None
    new_baskets: R | None
    """The `basket_id` values that the batch first shows to be theirs. Earlier batches may have
    stored lines of them, without a customer."""


@dataclass(frozen=True)
class SuppressionList[R: Relation]:
    """The `digests` relation has the one column `digest`. `salt` is hexadecimal."""

    digests: R
    salt: str

    def filter_batch(self, lines: R, orders: R | None) -> SuppressionResult[R]:
        """Drops the suppressed customers' lines and headers, and their baskets' anonymous lines."""
        keys = lines.select("customer_id", "basket_id")
        keys = keys if orders is None else keys.union(orders)
        # Format 1 stored an e-mail address in the letter case that it was given in.
        keys = keys.query(f"""
            select customer_id, basket_id,
                {self._build_digest("basket_id")} in (select digest from $digests) as has_basket,
                {self._build_digest("customer_id")} in (select digest from $digests)
                or {self._build_digest("customer_id", CUSTOMER_IDENTITY)}
                    in (select digest from $digests) as has_customer
            from (select distinct customer_id, basket_id from $this) distinct_keys
        """, digests=self.digests)  # fmt: skip
        if (matches := keys.where("has_customer or has_basket").materialize_keys()) is None:
            return SuppressionResult(lines, orders, None)

        customers, baskets = matches.where("has_customer"), matches
        if orders is not None:
            orders = orders.drop_matches(customers, "customer_id")
            # A receipt number that is reused under another customer belongs to that customer.
            baskets = baskets.drop_matches(orders.where("customer_id is not null"), "basket_id")
            orders = _drop_anonymous_rows(orders, baskets)
        lines = _drop_anonymous_rows(lines.drop_matches(customers, "customer_id"), baskets)
        new_baskets = baskets.where("has_customer and not has_basket").select("basket_id")
        return SuppressionResult(
            lines.materialize_rows(),
            orders and orders.materialize_rows(),
            new_baskets.materialize_keys(),
        )

    def hash_ids(self, ids: R) -> R:
        """Returns the `digest` of each value of `ids`, whose one column names the kind of id."""
        (column,) = ids.columns
        value = CUSTOMER_IDENTITY if column == "customer_id" else column
        return ids.select(f"{self._build_digest(column, value)} as digest")

    def _build_digest(self, column: str, value: str = "") -> str:
        # Stored digests depend on this input text: changing it would readmit suppressed customers.
        return f"sha2('{self.salt} {column} ' || {value or column}, 256)"


def _drop_anonymous_rows[R: Relation](rows: R, baskets: R) -> R:
    return rows.query(
        "select a.* from $this a left anti join $baskets b "
        "on a.basket_id = b.basket_id and a.customer_id is null",
        baskets=baskets,
    )
