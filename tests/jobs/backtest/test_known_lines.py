from datetime import date

from basketry.jobs.backtest import known_lines
from basketry.jobs.backtest.known_lines import drop_later_additions, read_known_lines
from basketry.jobs.backtest.periods import Period
from basketry.jobs.ingestion.stage import ingest_exports
from basketry.jobs.runtime.storage import open_storage
from tests.support.project import CSV_HEADER

PERIOD = Period(date(2024, 3, 10), date(2024, 3, 12))


def test_only_returns_that_were_known_cancel_a_sale(project, monkeypatch):
    # Receipt, product, quantity and day of March. One customer has all the receipts.
    lines = [
        *("r1 kept 1 1", "r1 refunded-before 1 1", "r1 refunded-after 1 1", "r1 exchanged 1 1"),
        *("r1 refunded-in-parts 2 1", "r2 returned-before 1 2", "r3 returned-after 1 3"),
        *("r4 refunded-before -1 9", "r4 refunded-in-parts -1 9"),
        *("r5 refunded-after -1 10", "r5 refunded-in-parts -1 10"),
        *("r1 exchanged -1 10", "r1 replacement 1 10"),
        *("r6 voided 1 10", "r6 voided -1 10", "r6 voided-later 1 10", "r6 refunded-later 1 10"),
        *("r6 voided-later -1 11", "r7 refunded-later -1 11", "r8 after-period 1 13"),
    ]
    rows = [
        f"{receipt},{sku},{quantity},2024-03-{int(day):02} 10:00,ann,north\n"
        for receipt, sku, quantity, day in map(str.split, lines)
    ]
    project.write_export("sales.csv", CSV_HEADER + "".join(rows))
    (project.directory / "returns.csv").write_text("receipt,time\nr2,2024-03-09\nr3,2024-03-10\n")
    project.update_config(
        returns={"path": "returns.csv", "basket": "receipt", "timestamp": "time"},
        gates={"max_rejected_share": 1},
    )
    record = ingest_exports(project.config)

    # The first limit selects DuckDB, and the second Spark.
    for max_local_lines in (100, 0):
        monkeypatch.setattr(known_lines, "MAX_LOCAL_LINES", max_local_lines)
        with open_storage(project.config) as storage:
            rows = drop_later_additions(read_known_lines(storage, record, PERIOD), PERIOD).collect()
        assert sorted(row.product_id for row in rows) == [
            *("exchanged", "kept", "refunded-after", "refunded-in-parts", "refunded-later"),
            *("returned-after", "voided-later"),
        ]
