"""Rates, concurrency, deadlines, and the end of the process."""

import socket

from faults.client import NEW, OLD, decision, failed, served_by
from faults.stand import Route, Stand, each_door, each_pairing, over
from rig import PATIENCE, until


def test_a_rate_is_one_callers_and_holds_across_processes(stand: Stand) -> None:
    stand.agents["anna"]["rate"] = "5/h"
    upstream = stand.simple()
    clients = [stand.connect(door=door) for door in ("http", "stdio", "stdio")]
    for client in clients:
        client.tools()
    calls = [client.start("echo") for _ in range(4) for client in clients]

    assert [decision(call)["reason"] for call in calls if failed(call)] == ["scope-rate"] * 7
    assert len(upstream.received()) == 5
    assert decision(stand.connect(door="stdio").start("echo"))["reason"] == "scope-rate"
    assert served_by(stand.connect("anna", user="other").call("echo")) == served_by(stand.connect("bob").call("echo"))


def test_a_rate_recovers_with_time(stand: Stand) -> None:
    stand.agents["anna"]["rate"] = "1/s"
    stand.simple()
    client = stand.connect()
    until(lambda: failed(client.start("echo")))
    until(lambda: not failed(client.start("echo")))


def test_relayed_reads_count_towards_the_rate(stand: Stand) -> None:
    stand.agents["anna"] |= {"rate": "1/h", "resources": ["*"]}
    stand.simple(relay=["resources"])
    client = stand.connect()
    assert not failed(client.request("resources/read", {"uri": "test://a"}))
    assert decision(client.request("resources/read", {"uri": "test://a"}))["reason"] == "scope-rate"


@over(Route("stdio", OLD), Route("http", NEW))
def test_concurrency_is_limited_for_each_caller_and_every_ending_frees_a_place(stand: Stand) -> None:
    stand.agents["anna"]["concurrency"] = 2
    upstream = stand.simple()
    anna = stand.connect()
    finishing, stopped = anna.start("hold", tag="finishing"), anna.start("hold", tag="stopped")
    upstream.await_calls("finishing", "stopped")

    assert decision(anna.start("echo", tag="excess"))["reason"] == "scope-concurrency"
    assert served_by(stand.connect("anna", user="other").call("echo")) == "up"
    anna.cancel(stopped)
    upstream.release("finishing")
    finishing.result()
    stand.outcomes(3)

    assert not any(failed(call) for call in [anna.start("gather", count=2) for _ in range(2)])
    assert "excess" not in upstream.tags()


@each_pairing
def test_a_call_past_its_tools_deadline_is_cancelled_and_not_sent_again(stand: Stand) -> None:
    upstream = stand.upstream("up")
    upstream.settings["tool"]["hold"]["timeout"] = "1s"
    stand.load()
    client = stand.connect()
    client.call("echo")
    patient = client.start("gather", count=2)

    assert decision(client.start("hold", tag="late"))["outcome"] == "unknown"
    assert until(upstream.cancelled) == ["late"]
    assert served_by(client.call("gather", count=2)) == served_by(patient.result()) == "up"
    assert upstream.tags() == ["late"]


def refuses_connections(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) != 0


@over(Route("stdio", OLD), Route("stdio", NEW), Route("http", OLD), Route("http", NEW))
def test_sigterm_lets_calls_under_way_finish(stand: Stand) -> None:
    upstream = stand.simple()
    client = stand.connect()
    client.listen(toolsListChanged=True)
    call = client.start("hold", tag="under-way")
    upstream.await_calls("under-way")
    process = stand.process_of(client)

    process.terminate()
    if stand.route.door == "http":
        until(lambda: refuses_connections(stand.address()))
    upstream.release("under-way")
    assert served_by(call.result()) == "up"
    assert process.wait(PATIENCE) == 0
    assert stand.outcomes(1) == ["ok"]


@each_door
def test_a_refusal_for_a_limit_has_a_decision_and_no_outcome(stand: Stand) -> None:
    stand.agents["anna"]["rate"] = "1/h"
    stand.simple()
    client = stand.connect()
    client.call("echo")
    refused = decision(client.start("echo"))

    assert [record["id"] for record in stand.bundle.records("decision")][1:] == [refused["record"]]
    assert stand.outcomes(1) == ["ok"]
