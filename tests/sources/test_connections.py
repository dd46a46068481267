"""Logging in, the pool, the row cap, time-outs, cancellation and restarts."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import pytest

from driver import Bundle
from rig import eventually, over_stdio, until
from sources.stores import COUNT, FREE_SQL, PASSWORD, Desk, Store, doctor, served, tool

SLEEPS = 'sql_functions = ["pg_sleep", "sleep"]'


def sleep(store: Store, *settings: str) -> str:
    return tool("sleep", f"SELECT {store.pick('pg_sleep', 'sleep')}(:seconds)", *settings, seconds="number")


def connection_id(store: Store) -> tuple[str, str]:
    name = store.pick("pg_backend_pid", "connection_id")
    return name, tool("id", f"SELECT {name}() AS id")


def test_a_socket_needs_no_network(store: Store, bundle: Bundle) -> None:
    store.declare(bundle, COUNT)
    keywords = f"host={store.server.home} port={store.port} user=reader dbname=ops"
    bundle.env["OPS_URL"] = store.pick(keywords, f"{store.url(host='')}?socket={store.server.address}")
    assert doctor(bundle, "account")["status"] == "pass"


def test_older_ways_of_checking_a_password_work(pg: Store, bundle: Bundle) -> None:
    pg.declare(bundle, COUNT)
    pg.run(f"SET password_encryption = md5; CREATE USER crew PASSWORD '{PASSWORD}'")
    pg.add_account("team", "SELECT")
    for user in ("crew", "team"):
        bundle.env["OPS_URL"] = pg.url(user)
        assert doctor(bundle, "account")["status"] == "pass"


def test_a_failed_login_says_why_and_shows_no_password(store: Store, bundle: Bundle) -> None:
    store.declare(bundle, COUNT)
    for url, why in [
        (store.url(password="hunter2-wrong"), store.pick("authentication failed", "Access denied")),
        (store.url().replace("hunter2", "hunter2/"), "percent-encode"),
        (store.url() + "?hunter2=1", "has an option"),
    ]:
        bundle.env["OPS_URL"] = url
        done = bundle.run("doctor")
        assert why in done.stdout
        assert "hunter2" not in done.stdout + done.stderr


def test_tls_verifies_the_certificate_and_the_name(store: Store, bundle: Bundle) -> None:
    encrypted = store.pick(
        "SELECT count(*) AS n FROM pg_stat_ssl WHERE ssl",
        "SELECT count(*) AS n FROM information_schema.session_status WHERE variable_name = 'SSL_CIPHER' "
        "AND variable_value <> ''",
    )
    store.declare(bundle, tool("tls", encrypted), settings=f'ca = "{store.ca}"')
    with served(bundle) as desk:
        assert desk.rows("tls")[0]["n"] >= 1
    bundle.env["OPS_URL"] = store.url(host="localhost")
    assert "not valid for name" in doctor(bundle, "account")["message"]
    for settings in (f'ca = "{store.ca.with_name("other.pem")}"', ""):
        store.declare(bundle, COUNT, settings=settings)
        bundle.env["OPS_URL"] += "?sslmode=require"
        assert "certificate" in doctor(bundle, "account")["message"]


def test_a_billion_rows_are_cut_at_once(store: Store, bundle: Bundle) -> None:
    endless = store.pick("SELECT generate_series(1, 1000000000) AS n", "SELECT seq AS n FROM seq_1_to_1000000000")
    store.run(f"CREATE VIEW endless AS {endless}; GRANT SELECT ON endless TO reader")
    store.declare(
        bundle,
        tool("few", "/* first */ SELECT n FROM endless -- last", "max_rows = 3"),
        tool("more", "/* first */ SELECT n FROM endless -- last", "max_rows = 7"),
        tool("own", "SELECT n FROM endless LIMIT 999999999", "max_rows = 3"),
        tool("bytes", "SELECT n FROM endless", "max_rows = 900000000", "max_bytes = 5000"),
        tool("exact", "SELECT id FROM tickets", "max_rows = 12"),
        settings="connections = 1",
    )
    with served(bundle) as desk:
        for name, count in [("few", 3), ("more", 7), ("own", 3), ("few", 3)]:
            result = desk.result(name)
            assert (result["status"], result["rows"]) == ("cut", [{"n": n + 1} for n in range(count)])
        assert desk.result("bytes")["status"] == "cut"
        until(lambda: store.working() == 0)
        assert len(desk.rows("exact")) == 12


def test_a_huge_row_is_a_failure(store: Store, bundle: Bundle) -> None:
    store.declare(
        bundle, COUNT, tool("huge", "SELECT repeat('xxxxxxxxxx', 7000000)"), settings='sql_functions = ["repeat"]'
    )
    with served(bundle) as desk:
        assert "too large" in desk.failure("huge")
        assert desk.rows("count") == [{"n": 12}]


def test_the_server_ends_a_slow_statement_and_the_connection_is_kept(store: Store, bundle: Bundle) -> None:
    name, own_id = connection_id(store)
    tools = [own_id, sleep(store, 'timeout = "400ms"'), sleep(store).replace("tool.sleep", "tool.long")]
    store.declare(bundle, *tools, settings=SLEEPS.replace("[", f'["{name}", '))
    with served(bundle) as desk:
        first = desk.rows("id")
        assert "did not answer in time" in desk.failure("sleep", seconds=60)
        assert desk.rows("id") == first
        # Each tool keeps its own time-out on the connection that they share.
        desk.rows("long", seconds=0.5)
        assert "did not answer in time" in desk.failure("sleep", seconds=60)
        assert desk.rows("id") == first


@pytest.mark.anyio
async def test_a_cancelled_call_stops_at_the_server(store: Store, bundle: Bundle) -> None:
    store.declare(bundle, COUNT, sleep(store, 'timeout = "5m"'), settings=f"{SLEEPS}\nconnections = 1")
    async with over_stdio(bundle, "desk") as client:
        await client.call_tool("count", {})
        async with anyio.create_task_group() as calls:
            calls.start_soon(client.call_tool, "sleep", {"seconds": 200})
            await eventually(lambda: store.working() == 1)
            calls.cancel_scope.cancel()
        await eventually(lambda: store.working() == 0)
        assert not (await client.call_tool("count", {})).is_error


def test_the_pool_is_bounded(store: Store, bundle: Bundle) -> None:
    name, own_id = connection_id(store)
    store.declare(bundle, own_id, settings=f'sql_functions = ["{name}"]\nconnections = 2')
    token = bundle.token("desk")
    with bundle.serve() as address, ThreadPoolExecutor(8) as threads:

        def ids(_: int) -> list[int]:
            with closing(Desk(address, token)) as desk:
                return [desk.rows("id")[0]["id"] for _ in range(10)]

        assert len({one for some in threads.map(ids, range(8)) for one in some}) <= 2


def test_nothing_that_a_call_sets_reaches_the_next(store: Store, bundle: Bundle) -> None:
    store.add_function(
        "meddle",
        "SELECT set_config('TimeZone', 'Asia/Tokyo', false), pg_advisory_lock(1)",
        "SET time_zone = '+09:00'; DO get_lock('held', 0)",
    )
    state = store.pick(
        "SELECT current_setting('TimeZone') AS zone, "
        "(SELECT max(pid) FROM pg_locks WHERE locktype = 'advisory') AS held",
        "SELECT timediff(now(), utc_timestamp()) AS zone, is_used_lock('held') AS held",
    )
    functions = json.dumps(["meddle", "current_setting", "is_used_lock", "timediff", "utc_timestamp"])
    tools = [tool("meddle", "SELECT meddle()"), tool("state", state), FREE_SQL]
    store.declare(bundle, *tools, settings=f"sql_functions = {functions}\nconnections = 1")
    clean = [{"zone": store.pick("UTC", "00:00:00"), "held": None}]
    with served(bundle) as desk:
        desk.rows("meddle")
        assert desk.rows("state") == clean
        desk.failure("sql", sql="SELECT meddle(), (SELECT id FROM tickets)")
        assert desk.rows("state") == clean


def test_prepared_statements_are_bounded_and_survive_a_change_of_schema(store: Store, bundle: Bundle) -> None:
    one = tool("one", "SELECT * FROM tickets WHERE id = :id", id="integer")
    some = tool("some", "SELECT count(*) AS n FROM tickets WHERE id IN (:ids)", ids="array")
    store.declare(bundle, one, some, tool("kept", "SELECT count(*) AS n FROM pg_prepared_statements"))
    with served(bundle) as desk:
        assert desk.rows("one", id=3) == [{"id": 3, "site": "waw", "title": "ticket 3"}]
        store.run("ALTER TABLE tickets DROP COLUMN title, ADD COLUMN age int DEFAULT 7")
        assert desk.rows("one", id=3) == [{"id": 3, "site": "waw", "age": 7}]
        for size in range(80):
            assert desk.rows("some", ids=list(range(size))) == [{"n": min(size, 12)}]
        status = "SHOW STATUS LIKE 'Prepared_stmt_count'"
        assert 64 <= (desk.rows("kept")[0]["n"] if store.is_postgres else int(store.run(status)[0][1])) <= 70


def test_a_restart_heals_unaided(store: Store, bundle: Bundle) -> None:
    store.declare(bundle, COUNT)
    with served(bundle) as desk:
        desk.rows("count")
        store.server.stop()
        store.server.start()
        assert desk.rows("count") == [{"n": 12}]
        store.server.stop()
        try:
            assert "cannot be reached" in desk.failure("count")
        finally:
            store.server.start()
        assert desk.rows("count") == [{"n": 12}]


def test_a_statement_that_may_have_run_is_not_sent_again(store: Store, bundle: Bundle) -> None:
    name, own_id = connection_id(store)
    store.declare(bundle, own_id, sleep(store), settings=SLEEPS.replace("[", f'["{name}", '))
    with served(bundle) as desk, ThreadPoolExecutor(1) as thread:
        first = desk.rows("id")[0]["id"]
        call = thread.submit(desk.failure, "sleep", seconds=20)
        asleep = store.pick(
            "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
            "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'",
        )
        until(lambda: store.run(asleep))
        store.run(store.pick(f"SELECT pg_terminate_backend({first})", f"KILL {first}"))
        assert "the connection failed" in call.result()
        assert desk.rows("id")[0]["id"] != first


def test_an_empty_list_holds_nothing(store: Store, bundle: Bundle) -> None:
    counts = {"id IN (:ids)": 0, "id NOT IN (:ids)": 12, "NOT id IN (:ids)": 12, "title NOT IN (:ids) AND id < 3": 3}
    statements = [f"SELECT count(*) AS n FROM tickets WHERE {test}" for test in counts]
    store.declare(bundle, *(tool(f"t{at}", statement, ids="array") for at, statement in enumerate(statements)))
    with served(bundle) as desk:
        assert [desk.rows(f"t{at}", ids=[])[0]["n"] for at in range(len(counts))] == list(counts.values())
