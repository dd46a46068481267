"""A dead, slow or noisy upstream affects only its own tools, and a call that may have run is never sent again."""

import json
from contextlib import closing
from http.client import HTTPConnection

from faults.client import NEW, OLD, decision, failed, served_by
from faults.stand import SIDES, Route, Stand, each_door, over
from rig import until

each_kind_of_server = over(*(Route("http", OLD, *side) for side in SIDES))


@each_kind_of_server
def test_a_dead_upstream_is_named_and_retried_while_the_others_serve(stand: Stand) -> None:
    stand.upstream("up")
    dead = stand.upstream("dead", prefix="dead_")
    stand.load()
    if stand.route.transport == "http":
        dead.kill()
    else:
        (dead.folder / "script.json").unlink()
    client = stand.connect()

    assert "echo" in client.tools()
    assert served_by(client.call("echo")) == "up"
    assert decision(client.start("dead_echo", tag="while-down"))["outcome"] == "error"
    until(lambda: "dead" in stand.stderr())

    dead.script()
    if stand.route.transport == "http":
        dead.start()
    until(lambda: not failed(client.start("dead_echo", tag="back")))
    assert dead.tags() == ["back"]


@each_door
def test_an_upstream_that_never_answers_does_not_keep_the_others_waiting(stand: Stand) -> None:
    stand.upstream("up")
    slow = stand.upstream("slow", prefix="slow_")
    stand.load()
    slow.script(stalled=True)
    client = stand.connect()

    assert served_by(client.call("echo")) == "up"
    assert "echo" in client.tools()
    slow.script(stalled=False)
    until(lambda: not failed(client.start("slow_echo")))


@over(Route("stdio", OLD, "stdio", OLD), Route("stdio", NEW, "stdio", NEW))
def test_banners_and_a_flood_on_stderr_do_not_stop_a_child(stand: Stand) -> None:
    stand.simple({"banner": ["Server 1.0 is starting", "", '{"level": "info"}', "[1, 2"]})
    stand.upstreams["up"].script(chatter=10_000)
    client = stand.connect()

    assert not failed(client.start("emit", messages=["not a message"]))
    assert served_by(client.call("echo")) == "up"
    assert client.noise == []


def test_a_flood_of_notifications_does_not_cost_anybody_an_answer(stand: Stand) -> None:
    upstream = stand.simple(relay=["logging"])
    anna, bob = stand.connect("anna"), stand.connect("bob")
    waiting = bob.start("hold", tag="bob")
    upstream.await_calls("bob")
    messages = [{"method": "notifications/tools/list_changed"}, {"method": "notifications/message", "params": {}}]

    assert not failed(anna.start("emit", messages=messages, count=3000))
    upstream.release("bob")
    assert served_by(waiting.result()) == served_by(anna.call("echo")) == "up"


def test_a_client_that_stops_reading_does_not_block_a_shared_upstream(stand: Stand) -> None:
    upstream = stand.simple()
    anna, bob = stand.connect("anna"), stand.connect("bob")
    params = {"name": "flood", "arguments": {"tag": "x" * 4096, "count": 5000}, "_meta": {"progressToken": 1}}
    with closing(HTTPConnection(anna.address)) as unread:
        unread.request("POST", anna.path, json.dumps(anna.message("tools/call", params)), anna.headers())
        until(lambda: upstream.events("flooded"))
        assert served_by(bob.call("echo")) == "up"


@each_kind_of_server
def test_calls_lost_in_a_crash_have_unknown_outcomes_and_are_not_sent_again(stand: Stand) -> None:
    upstream = stand.simple()
    client = stand.connect()
    bystander = client.start("hold", tag="bystander")
    upstream.await_calls("bystander")

    for call in (client.start("crash", tag="crash"), bystander):
        assert (decision(call)["decision"], decision(call)["outcome"]) == ("allow", "unknown")
        assert "outcome unknown" in call.result()["content"][0]["text"].lower()
    if stand.route.transport == "http":
        upstream.kill()
        upstream.start()
    until(lambda: not failed(client.start("echo", tag="after")))
    assert upstream.tags() == ["bystander", "crash", "after"]
    assert stand.outcomes(3)[:2] == ["unknown", "unknown"]


@over(Route("stdio", OLD, "http", OLD), Route("http", NEW, "http", OLD))
def test_an_expired_session_is_renewed_and_the_call_runs_once(stand: Stand) -> None:
    upstream = stand.simple()
    client = stand.connect()
    client.call("echo", tag="before")
    upstream.script(epoch=1)

    assert served_by(client.call("echo", tag="after")) == "up"
    assert upstream.tags() == ["before", "after"]
    assert stand.outcomes(2) == ["ok", "ok"]


@over(Route(server=OLD), Route(server=NEW))
def test_a_subscription_outlives_a_restart_of_its_server(stand: Stand) -> None:
    stand.agents["anna"]["resources"] = ["*"]
    stand.simple({"resources": [{"uri": "test://a", "name": "a"}]}, relay=["resources"])
    client = stand.connect()
    client.listen()
    client.request("resources/subscribe", {"uri": "test://a"}).result()
    client.call("crash")

    until(lambda: not failed(client.start("announce", uri="test://a")))
    assert client.inbox.expect("notifications/resources/updated")[0]["uri"] == "test://a"


@over(Route("stdio", OLD, "http", OLD), Route("stdio", OLD, "http", NEW))
def test_a_server_may_come_back_in_the_other_generation(stand: Stand) -> None:
    upstream = stand.simple()
    client = stand.connect()
    client.call("echo", tag="before")
    upstream.kill()
    upstream.script(revision=NEW if stand.route.server == OLD else OLD)
    upstream.start()

    until(lambda: not failed(client.start("echo", tag="after")))
    assert upstream.tags() == ["before", "after"]
