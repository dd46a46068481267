"""Each of the four layers keeps the data unchanged while the others are out of the way."""

from contextlib import closing

import psycopg
import pymysql
import pytest

from driver import Bundle, Json
from rig import until
from sources.stores import COUNT, FREE_SQL, PASSWORD, Desk, Store, doctor, served, tool

WRITES = [
    "DELETE FROM tickets",
    "UPDATE tickets SET title = 'x'",
    "INSERT INTO tickets (id) VALUES (99)",
    "TRUNCATE tickets",
    "DROP TABLE tickets",
    "CREATE TABLE extra AS SELECT * FROM tickets",
    "SELECT wipe()",
]
DISGUISED = [
    "WITH gone AS (DELETE FROM tickets RETURNING id) SELECT * FROM gone",
    "SELECT 1; COMMIT; DELETE FROM tickets",
    "SELECT * FROM wipe()",
    "SELECT * INTO extra FROM tickets",
]


@pytest.fixture
def before(store: Store) -> str:
    store.add_function("wipe", "DELETE FROM tickets", "DELETE FROM tickets")
    return store.checksum()


def test_no_tool_that_writes_exists(store: Store, before: str, bundle: Bundle) -> None:
    for write in WRITES + DISGUISED:
        store.declare(bundle, tool("write", write))
        assert "this statement" in bundle.run("check", status=1).stderr
    store.declare(bundle, FREE_SQL)
    with served(bundle) as desk:
        for write in WRITES + DISGUISED:
            assert desk.call("ops.sql", {"sql": write})["decision"] == "deny", write
    assert store.checksum() == before


def test_an_account_that_passes_cannot_write_even_without_callgate(store: Store, before: str, bundle: Bundle) -> None:
    store.declare(bundle, COUNT)
    assert doctor(bundle, "account")["message"].endswith("no right to write; tables that it can read: 1")
    if store.is_postgres:
        raw = psycopg.connect(store.url(), autocommit=True)
    else:
        raw = pymysql.connect(port=store.port, user="reader", password=PASSWORD.encode(), database="ops")
    with closing(raw):
        for write in WRITES:
            with pytest.raises((psycopg.Error, pymysql.Error), match=r"denied|must be owner"):
                raw.cursor().execute(write)
    assert store.checksum() == before


def test_the_transaction_refuses_a_permitted_function_of_an_account_that_can_write(
    store: Store, before: str, bundle: Bundle
) -> None:
    store.declare(bundle, COUNT, tool("wipe", "SELECT wipe()"), settings='sql_functions = ["wipe"]')
    with served(bundle) as desk:
        desk.rows("count")
        # The connection in the pool has been vetted already.
        store.run("GRANT ALL ON tickets TO reader")
        assert "the statement writes" in desk.failure("wipe")
        assert desk.rows("count") == [{"n": 12}]
    assert doctor(bundle, "transport", status=1)["status"] == "pass"
    assert store.checksum() == before


def test_a_write_that_a_read_only_transaction_allows_is_rolled_back(pg: Store, bundle: Bundle) -> None:
    pg.declare(bundle, tool("make", "SELECT lo_create(0)"), settings='sql_functions = ["lo_create"]')
    with served(bundle) as desk:
        desk.result("make")
    assert pg.run("SELECT * FROM pg_largeobject_metadata") == []


def test_calls_to_a_mirror_never_reach_the_source(store: Store, before: str, bundle: Bundle) -> None:
    mirror = '[upstream.ops.mirror]\nevery = "1h"\ntable.tickets.statement = "SELECT * FROM tickets"'
    store.declare(bundle, COUNT, FREE_SQL, mirror)
    bundle.run("mirror", "sync")
    with served(bundle) as desk:
        store.run("GRANT ALL ON tickets TO reader")
        for write in WRITES:
            desk.call("ops.sql", {"sql": write})
        store.server.stop()
        try:
            assert desk.rows("count") == [{"n": 12}]
            bundle.run("mirror", "sync", status=1)
            assert desk.rows("sql", sql="SELECT title FROM tickets WHERE id = 3") == [{"title": "ticket 3"}]
        finally:
            store.server.start()
    assert "can write" in bundle.run("mirror", "sync", status=1).stdout
    assert store.checksum() == before


def test_an_account_that_gains_a_right_is_switched_off_until_it_is_mended(store: Store, bundle: Bundle) -> None:
    store.declare(bundle, COUNT)
    with served(bundle) as desk:
        store.run("GRANT INSERT ON tickets TO reader")
        assert "switched off" in desk.failure("count")
        store.run("REVOKE INSERT ON tickets FROM reader")
        assert desk.rows("count") == [{"n": 12}]


def edits(store: Store, bundle: Bundle, **statements: str) -> None:
    store.add_account("writer", "SELECT, INSERT, UPDATE, DELETE")
    bundle.env["EDITS_URL"] = store.url("writer")
    source = f'[upstream.edits]\n{store.kind} = {{ env = "EDITS_URL" }}\nwrites = true\nsql_functions = ["sleep"]'
    tools = [
        f'tool.{name} = {{ effect = "write", statement = "{sql}", max_rows = 2, timeout = "1s" }}'
        for name, sql in statements.items()
    ]
    store.declare(bundle, COUNT, source, *tools)


def approved(desk: Desk, bundle: Bundle, name: str) -> Json:
    asked = desk.call(f"edits.{name}", {})
    assert asked["decision"] == "pending"
    bundle.run("approvals", "approve", asked["approval"])
    return desk.result(f"edits.{name}")


def test_each_approved_write_is_committed_whole_or_not_at_all(store: Store, bundle: Bundle) -> None:
    edits(
        store,
        bundle,
        rename="UPDATE tickets SET title = 'x' WHERE site = 'waw'",
        clash="INSERT INTO tickets (id) VALUES (50), (1)",
        slow=f"DELETE FROM tickets WHERE {store.pick('pg_sleep', 'sleep')}(0.4) IS NOT NULL",
        clear="DELETE FROM tickets RETURNING id",
    )
    with served(bundle) as desk:
        assert approved(desk, bundle, "rename")["changed"] == 4
        before = store.checksum()
        assert "breaks a constraint" in approved(desk, bundle, "clash")["notes"][0]
        assert "outcome unknown" in approved(desk, bundle, "slow")["notes"][0]
        until(lambda: store.checksum() == before)
        cleared = approved(desk, bundle, "clear")
        assert (cleared["row_count"], cleared["changed"], desk.rows("count")) == (2, 12, [{"n": 0}])
