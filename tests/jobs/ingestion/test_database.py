"""Ingestion from a real PostgreSQL, through Spark's JDBC reader."""

import logging
import re
from datetime import date, datetime
from functools import partial

import pytest

from basketry.errors import BasketryError, GateError, TemporaryError
from basketry.jobs.ingestion.batch_plan import plan_batch
from basketry.jobs.ingestion.database_snapshot import fetch_snapshot
from basketry.jobs.runtime.storage import STAGING_DIRECTORY, Storage
from tests.support import memory_store, postgresql

pytestmark = pytest.mark.skipif(
    not postgresql.find_binary_directory(),
    reason="PostgreSQL is not installed: initdb is neither on PATH nor in /usr/lib/postgresql.",
)

PASSWORD_VARIABLE = "SALES_PASSWORD"
CREATE_SALES = """
    create table sales (
        receipt text, sku text, time timestamp, qty int default 1, customer text, store text,
        updated timestamptz, card_number text default 'unmapped'
    );
"""


@pytest.fixture(scope="module")
def running_server():
    with postgresql.run_postgresql() as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    running_server.execute_sql(f"drop schema public cascade; create schema public; {CREATE_SALES}")
    monkeypatch.setenv(PASSWORD_VARIABLE, running_server.password)
    return running_server


@pytest.fixture
def project(spark, server, tmp_path, monkeypatch):
    """Fetches with Spark, and reconciles on DuckDB."""
    project = memory_store.MemoryProject(tmp_path)
    storage = Storage(project.config)
    fetcher = partial(fetch_snapshot, storage, project.config.spark)
    monkeypatch.setattr(memory_store, "plan_batch", partial(plan_batch, fetch_snapshot=fetcher))
    yield project.update_config(transactions=build_section(server))
    storage.release_resources()


def build_section(server, **database):
    values = {"url": server.url, "user": postgresql.USER, "password_env": PASSWORD_VARIABLE}
    values |= ({} if "query" in database else {"table": "public.sales"}) | database
    return {"path": None, "database": {k: v for k, v in values.items() if v is not None}}


def test_stage_ingests_changes_within_the_lookback(spark, server, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "py4j.clientserver")
    project = memory_store.SparkProject(tmp_path / "shop [1]")
    project.update_config(transactions=build_section(server, lookback_days=1))
    server.execute_sql("""
        insert into sales values ('r1', 'A', '2024-03-01 10:00'), ('r2', 'A', '2024-03-02 10:00'),
            ('r3', 'A', '2024-03-03 10:00'), ('r3', 'B', '2024-03-03 10:00'), ('r4', 'A', null)
    """)
    project.ingest_exports()
    assert project.list_purchases() == ["r1 A", "r2 A", "r3 A", "r3 B"]

    versions, log_offset = project.get_table_versions(), len(server.read_log())
    project.ingest_exports()
    assert project.get_table_versions() == versions
    assert "Fetched 4 rows of database:public.sales, from 2024-03-02 on." in caplog.messages
    assert re.search(r""""time" >= .*'2024-03-02 00:00:00'""", server.read_log()[log_offset:])
    assert "card_number" not in server.read_log()[log_offset:]

    server.execute_sql("""
        update sales set qty = 5 where receipt = 'r3';
        update sales set time = '2024-03-04 10:00' where receipt = 'r4';
        delete from sales where receipt = 'r2' or sku = 'B';
        insert into sales values ('late', 'A', '2024-03-02 09:00')
    """)
    project.ingest_exports()
    assert project.read_rows("transactions", "basket_id", "product_id", "quantity") == [
        *(("late", "A", 1), ("r1", "A", 1), ("r3", "A", 5), ("r4", "A", 1))
    ]
    assert project.read_rows("rejected", "basket_id", "product_id", "reason") == [
        *(("r2", "A", "superseded"), ("r3", "B", "superseded"))
    ]

    server.execute_sql("insert into sales values ('r5', null, '2024-03-05 10:00')")
    project.update_config(gates={"max_missing_id_share": 0})
    with pytest.raises(GateError, match=re.escape("database:public.sales@2024-03-05, line 1")):
        project.ingest_exports()
    assert project.get_metadata().transaction_manifest.cursor == date(2024, 3, 4)
    assert not (project.workspace.root / STAGING_DIRECTORY).exists()

    # The session's log is in the directory of the `spark` fixture.
    files = [*project.directory.rglob("*"), *tmp_path.parent.glob("spark*/**/*.log")]
    assert any(file.suffix == ".log" for file in files)
    assert not any(server.password.encode() in f.read_bytes() for f in files if f.is_file())
    executions = spark._jsparkSession.sharedState().statusStore().executionsList()
    plans = [executions.apply(i).physicalPlanDescription() for i in range(executions.size())[-40:]]
    assert server.password not in caplog.text + "".join(plans)


def test_types_keep_their_meaning_and_names_are_quoted(project, server):
    server.execute_sql("""
        create table "Till; ""A"".1" (
            "Receipt ""No""; --" numeric, "select" char(6), "Größe.`x`" numeric(10, 3),
            "when" timestamptz, customer numeric(10, 3), store uuid, void boolean, shape polygon
        );
        insert into "Till; ""A"".1" values
            (1234567890123456789012345, '007', 1.5, '2024-07-01 23:30+00', 12,
                'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', false),
            (100, 'A', 1000, '2024-07-01 22:30+00', 0, null, null),
            (100, 'B', 1, '2024-07-01 22:30+00', 0, null, true),
            (101, 'C', 1, 'infinity', 0, null, null)
    """)
    mapping = {"basket": 'Receipt "No"; --', "product": "select", "quantity": "Größe.`x`"}
    mapping |= {"timestamp": "WHEN", "void_lines_if": {"void": "true"}}
    section = build_section(server, table=['Till; "A".1'], lookback_days=0)
    project.update_config(transactions=section | mapping)
    with pytest.raises(BasketryError, match=r"timestamp with time zone.*Set timezone"):
        project.ingest_exports()

    project.update_config(transactions={"timezone": "Europe/London"})
    store_id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    for _ in range(2):  # The second run starts at local midnight, 30 minutes before the last sale.
        project.ingest_exports()
        assert project.read_rows("transactions") == [
            ("100", "A", 1000, datetime(2024, 7, 1, 23, 30), "0", None),
            ("1234567890123456789012345", "007", 1.5, datetime(2024, 7, 2, 0, 30), "12", store_id),
        ]


def test_cursor_column_fetches_whole_baskets_of_a_query(project, server):
    query = "select *, time::date as day, time::time as clock from sales -- all stores"
    mapping = {"timestamp": ["day", "clock"], "basket_per_day": True}
    project.update_config(
        transactions=build_section(server, query=query, cursor="updated") | mapping
    )
    server.execute_sql("""
        insert into sales (receipt, sku, time, updated) values
            ('1', 'A', '2024-03-01 10:30', '2024-03-01'),
            ('1', 'B', '2024-03-01 10:30', '2024-03-01'),
            ('1', 'A', '2024-03-02 10:30', '2024-03-02'),
            ('2', 'A', '2024-03-02 10:30', '2024-03-20')
    """)
    project.ingest_exports()
    server.execute_sql("update sales set sku = 'C', updated = '2024-03-21' where sku = 'B'")
    project.ingest_exports()
    assert project.list_purchases() == [
        *("1|2024-03-01 A", "1|2024-03-01 C", "1|2024-03-02 A", "2|2024-03-02 A")
    ]
    assert {row["timestamp"].minute for row in project.read_table("transactions")} == {30}


def test_unfiltered_status_column_fails_the_gate(project, server):
    server.execute_sql("""
        alter table sales add status text;
        insert into sales (receipt, sku, time, status) values
            ('r1', 'A', '2024-03-01', 'completed'), ('r2', 'A', '2024-03-01', 'failed')
    """)
    with pytest.raises(GateError, match='Nothing filters the column "status"'):
        project.ingest_exports()


def test_order_headers_are_read_from_a_second_table(project, server, caplog):
    server.execute_sql("""
        create table orders (id int, placed date, customer text);
        insert into orders values (1, '2024-03-01', 'c1');
        insert into sales values ('1', 'A'), ('2', 'B')
    """)
    orders = {"basket": "id", "timestamp": "placed", "customer": "customer"}
    project.update_config(
        transactions={"timestamp": None, "customer": None},
        orders=build_section(server, table="orders") | orders,
    )
    project.ingest_exports()
    assert any(message.startswith("Every run reads all rows") for message in caplog.messages)
    assert project.list_purchases() == ["1 A"]
    server.execute_sql("insert into orders values (2, '2024-03-02', 'c2')")
    project.ingest_exports()
    assert project.read_rows("transactions", "product_id", "customer_id") == [
        *(("A", "c1"), ("B", "c2"))
    ]


@pytest.mark.parametrize(
    ("database", "message"),
    [
        ({"password_env": "WRONG_PASSWORD"}, "rejected the login: .*authentication failed"),
        ({"password_env": None}, "rejected the login: .*password_env"),
        ({"password_env": "UNSET_PASSWORD"}, "UNSET_PASSWORD .* is not set"),
        ({"table": "Sales"}, '"Sales" does not exist.*case-sensitive'),
        ({"query": "select * frm sales"}, "syntax error.*Check url and query"),
        ({"query": "select receipt from sales"}, r'no column "sku" \(transactions\.product'),
        ({"query": "select * from sales where 1 / (qty - 1) = 1"}, "division by zero"),
        ({"query": "select * from sales where nextval('ids') > 0"}, "read-only transaction"),
        ({"cursor": "update"}, r'(?s)database\.cursor.*Did you mean "updated"'),
        ({"cursor": "qty"}, "must have the type date or timestamp"),
        ({"url": "jdbc:mysql://127.0.0.1/shop"}, r"No JDBC driver.*spark\.jars"),
    ],
)
def test_invalid_setting_is_a_permanent_error(project, server, monkeypatch, database, message):
    monkeypatch.setenv("WRONG_PASSWORD", f"{server.password}!")
    server.execute_sql("create sequence ids; insert into sales values ('r1', 'A', '2024-03-01')")
    project.update_config(transactions=build_section(server, **database))
    with pytest.raises(BasketryError, match=message) as raised:
        project.ingest_exports()
    assert raised.value.exit_code == 65
    assert server.password not in str(raised.value)


def test_stopped_server_is_a_temporary_error(project, server):
    server.stop_server()
    try:
        with pytest.raises(TemporaryError, match=r"unavailable: Connection to \S+ refused"):
            project.ingest_exports()
    finally:
        server.start_server()
