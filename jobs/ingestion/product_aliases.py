"""Merges product ids that differ only in letter case and have the same name."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa

from basketry.jobs.ingestion.relation import Relation


def find_aliases[R: Relation](
    named_products: R, known_aliases: Mapping[str, str]
) -> dict[str, str]:
    """Returns `known_aliases` with those that `named_products` (`product_id`, `name`) adds.

    The id that is kept is the first in code point order, whichever was ingested first. Ids without
    a common name stay separate, since some systems do distinguish `aB` from `Ab`.
    """
    rows = named_products.query("""
        select product_id, name from (
            select *, count(*) over (partition by lower(product_id), name) as spelling_count
            from (
                select distinct product_id, lower(name) as name from $this
                where name is not null and lower(product_id) != upper(product_id)
            ) distinct_names
        ) counted_names where spelling_count > 1
    """).collect_rows()
    groups: dict[tuple[str, str], set[str]] = defaultdict(set)
    for row in rows:
        groups[row["product_id"].lower(), row["name"]].add(row["product_id"])
    aliases = dict(known_aliases)
    for spellings in groups.values():
        targets = {aliases.get(spelling, spelling) for spelling in spellings}
        merged = targets | {alias for alias, target in aliases.items() if target in targets}
        aliases |= dict.fromkeys(merged - {min(targets)}, min(targets))
    return dict(sorted(aliases.items()))


def apply_aliases[R: Relation](lines: R, aliases: Mapping[str, str]) -> R:
    """Returns `lines` with each `product_id` that is a key of `aliases` replaced."""
    if not aliases:
        return lines
    table = pa.table({"spelling": list(aliases), "stored_id": list(aliases.values())})
    joined = lines.query(
        "select * from $this a left join $aliases b on a.product_id = b.spelling",
        aliases=lines.create_relation(table),
    )
    return joined.with_columns(product_id="coalesce(stored_id, product_id)").select(*lines.columns)
