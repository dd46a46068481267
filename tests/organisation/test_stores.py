"""One suite for both stores. Two processes serve each, so whatever one does the other must know."""

import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

import verifier
from driver import Bundle
from organisation.office import STORE, Node, send
from rig import until
from sql.servers import Server

MANIFEST = """
[upstream.app]
in_process = true
tool.read = { effect = "read", params.note.type = "string" }
tool.pay = { effect = "write", approval = true, params.amount.type = "integer" }
[agent.a]
tools = ["*"]
[agent.slow]
tools = ["app.read"]
rate = "10/24h"
"""

Pair = tuple[Node, Node]


@pytest.fixture(params=["sqlite", "postgres"])
def pair(request: pytest.FixtureRequest, bundle: Bundle, node: Callable[..., Node]) -> Pair:
    is_shared = request.param == "postgres" and request.getfixturevalue("database")
    bundle.write("callgate.toml", MANIFEST + (STORE if is_shared else ""))
    one, other = node(), node()
    other.env = {"CALLGATE_STATE": str(bundle.folder.parent / "other")} if is_shared else {}
    one.start()
    other.start()
    return one, other


def test_an_approval_is_used_once_and_a_rate_is_shared(bundle: Bundle, pair: Pair) -> None:
    token, slow = bundle.token("a"), bundle.token("slow")
    pending = pair[0].decide(token, "app.pay", amount=5)
    assert pair[1].decide(token, "app.pay", amount=5)["approval"] == pending["approval"]
    bundle.run("approvals", "approve", pending["approval"])
    with ThreadPoolExecutor(16) as pool:
        paid = list(pool.map(lambda n: pair[n % 2].decide(token, "app.pay", amount=5)["decision"], range(16)))
        read = list(pool.map(lambda n: pair[n % 2].decide(slow, "app.read")["decision"], range(30)))
    assert (paid.count("allow"), read.count("allow")) == (1, 10)
    bundle.audit(48)


def test_freezes_revocations_and_reloads_hold_from_the_next_call(bundle: Bundle, pair: Pair) -> None:
    token = bundle.token("a", "--user", "anna")

    def reasons() -> set[str]:
        answers = [node.decide(token, "app.read") for node in pair]
        return {answer.get("reason") or answer["error"] for answer in answers}

    assert reasons() == {"allowed"}
    bundle.run("freeze", "user", "anna", "--reason", "a test")
    assert reasons() == {"scope-frozen"}
    bundle.run("unfreeze", "user", "anna", "--reason", "a test")
    bundle.write("rules.cedar", '@id("none") forbid (principal, action, resource);')
    bundle.run("reload")
    assert all(reason.startswith("policy-") for reason in reasons())
    bundle.run("token", "revoke", token)
    assert reasons() == {"token-revoked"}


def test_the_log_verifies_after_rotation_erasure_and_pruning(bundle: Bundle, pair: Pair) -> None:
    key = bundle.run("log", "key").stdout.strip()
    tokens = [bundle.token("a", "--user", user) for user in ("anna", "piotr")]
    first = [node.decide(token, "app.read", note="synthetic")["record"] for node in pair for token in tokens]
    bundle.run("log", "rotate-key")
    last = [node.decide(tokens[1], "app.read")["record"] for node in pair]
    bundle.audit(6)
    assert [record in bundle.run("log", "search", "--user", "anna", "--json").stdout for record in first] == [
        True,
        False,
    ] * 2
    bundle.run("log", "erase", "--user", "anna", "--yes")
    assert "synthetic" not in bundle.run("log", "show", first[0]).stdout
    assert "synthetic" in bundle.run("log", "show", first[1]).stdout
    export = bundle.write("export.jsonl", bundle.run("log", "export", "--payloads").stdout)
    bundle.run("log", "verify", export, "--key", key)
    assert verifier.verify(export.read_bytes(), key) is None
    bundle.run("log", "prune", "--before", "1ms", "--yes")
    assert all(node.decide(tokens[1], "app.read")["record"] not in last for node in pair)
    bundle.run("log", "verify")


def test_an_mcp_session_goes_on_at_another_node(bundle: Bundle, pair: Pair) -> None:
    token = bundle.token("a")
    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    session = send(f"{pair[0].url}/mcp", token, hello).headers["mcp-session-id"]
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    is_shared = "CALLGATE_DATABASE" in bundle.env
    assert send(f"{pair[1].url}/mcp", token, ping, mcp_session_id=session).status == (200 if is_shared else 404)
    assert send(f"{pair[1].url}/mcp", bundle.token("slow"), ping, mcp_session_id=session).status == 404


def test_a_console_sign_in_holds_on_every_node(bundle: Bundle, database: Server, node: Callable[..., Node]) -> None:
    bundle.write("callgate.toml", MANIFEST + STORE)
    one, other = node(), node()
    one.start()
    other.start()
    operator = bundle.run("operator", "issue", "ewa").stdout.strip()
    entered = send(f"{one.console}/signin", body=f"token={operator}&next=/approvals", origin=one.console)
    page, cookie = entered.headers["location"], entered.headers["set-cookie"].split(";")[0]
    shown = send(other.console + page, cookie=cookie)
    csrf = re.search(r'name="csrf" value="(\w+)"', shown.text)
    assert csrf
    leave = other.console + page.replace("approvals", "signout")
    assert send(leave, body=f"csrf={csrf[1]}", cookie=cookie, origin=other.console).status == 303
    assert send(one.console + page, cookie=cookie).headers["location"].startswith("/signin")


def test_the_database_holds_no_argument_and_refuses_edits(
    bundle: Bundle, database: Server, node: Callable[..., Node]
) -> None:
    bundle.write("callgate.toml", MANIFEST + STORE)
    only, token = node(), bundle.token("a")
    only.start()
    assert until(lambda: only.decide(token, "app.read", note="synthetic-argument"))["decision"] == "allow"
    bundle.write("callgate.toml", MANIFEST.replace("approval = true", "approval = false") + STORE)
    assert "another bundle active" in bundle.run("mcp", "--agent", "a", status=2).stderr
    with psycopg.connect(bundle.env["CALLGATE_DATABASE"], autocommit=True) as db:
        tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'callgate'").fetchall()
        rows = [db.execute(f"SELECT * FROM callgate.{name}".encode()).fetchall() for (name,) in tables]
        assert not re.search(f"synthetic-argument|{token}", json.dumps(rows, default=repr))
        for statement in ("UPDATE callgate.records SET seq = seq", "DELETE FROM callgate.records"):
            with pytest.raises(psycopg.Error, match="records"):
                db.execute(statement.encode())


def test_a_stalled_database_holds_up_only_the_requests_that_need_it(
    bundle: Bundle, database: Server, node: Callable[..., Node]
) -> None:
    bundle.write("callgate.toml", MANIFEST + STORE)
    one, token = node(), bundle.token("a")
    one.start()
    assert send(f"{one.url}/v1/tools", token).status == 200
    with psycopg.connect(bundle.env["CALLGATE_DATABASE"]) as holder, ThreadPoolExecutor() as pool:
        holder.execute("LOCK callgate.node")
        listing = pool.submit(send, f"{one.url}/v1/tools", token)
        # Each of these would wait behind the listing if that held the thread which serves them.
        assert [send(f"{one.url}/healthz").status for _ in range(20)] == [200] * 20
        assert not listing.done()
        holder.rollback()
        assert listing.result().status == 200
