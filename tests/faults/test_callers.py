"""Callers that share an upstream get what is theirs, and nothing else."""

from faults.client import NEW, OLD, served_by
from faults.stand import Route, Stand, over
from rig import until

shared = over(*(Route("http", client, "stdio", server) for client in (OLD, NEW) for server in (OLD, NEW)))


def log(text: str) -> dict:
    return {"method": "notifications/message", "params": {"level": "error", "data": text}}


@over(Route("http", OLD, "stdio", OLD), Route("http", NEW, "stdio", NEW))
def test_200_callers_with_one_request_id_each_get_their_own_answer_and_progress(stand: Stand) -> None:
    upstream = stand.simple()
    clients = {f"user-{n}": stand.connect(user=f"user-{n}") for n in range(200)}
    calls = {
        tag: client.start("gather", {"progressToken": 1}, id=1, tag=tag, count=200) for tag, client in clients.items()
    }

    for tag, call in calls.items():
        assert call.result()["structuredContent"]["tag"] == tag
        notes = [message["params"] for message in clients[tag].inbox.of("notifications/progress")]
        assert notes == [{"progressToken": 1, "progress": step, "message": tag} for step in (1, 2)]
    arrivals = upstream.arrivals()
    assert len({arrival["pid"] for arrival in arrivals}) == 1
    assert len({arrival["message"]["id"] for arrival in arrivals}) == len(arrivals) == 200


@shared
def test_overlapping_requests_of_one_client_may_share_an_id(stand: Stand) -> None:
    upstream = stand.simple()
    client = stand.connect()
    calls = {tag: client.start("hold", {"progressToken": 1}, id=1, tag=tag) for tag in ("first", "second")}
    upstream.await_calls(*calls)

    for tag, call in reversed(calls.items()):
        upstream.release(tag)
        assert call.result()["structuredContent"] == {"tag": tag}
        assert [note["message"] for note in call.inbox.expect("notifications/progress")] == [tag]


@shared
def test_a_cancellation_stops_only_its_senders_call_at_its_own_upstream(stand: Stand) -> None:
    left, right = stand.upstream("left", prefix="left_"), stand.upstream("right", prefix="right_")
    stand.load()
    anna, bob = stand.connect("anna"), stand.connect("bob")
    kept = [bob.start("left_hold", id=1, tag="bob"), anna.start("right_hold", id=2, tag="elsewhere")]
    stopped = anna.start("left_hold", id=1, tag="anna")
    left.await_calls("anna", "bob")
    right.await_calls("elsewhere")

    anna.cancel(stopped)
    until(left.cancelled)
    left.release("bob")
    right.release("elsewhere")
    assert [served_by(call.result()) for call in kept] == ["left", "right"]
    assert (left.cancelled(), right.cancelled()) == (["anna"], [])


def test_a_dropped_connection_does_not_cancel_a_call_in_a_session(stand: Stand) -> None:
    upstream = stand.simple()
    client = stand.connect()
    call = client.start("hold", {"progressToken": 1}, tag="dropped")
    call.inbox.expect("notifications/progress")
    call.drop()
    client.call("echo")

    upstream.release("dropped")
    assert stand.outcomes(2) == ["ok", "ok"]
    assert upstream.received("notifications/cancelled") == []


def test_stray_messages_of_a_server_reach_nobody(stand: Stand) -> None:
    upstream = stand.simple()
    anna, bob = stand.connect("anna"), stand.connect("bob")
    bob.listen()
    waiting = bob.start("hold", {"progressToken": "token"}, id="id", tag="bob")
    upstream.await_calls("bob")
    stray = [
        {"id": "id", "result": {"content": [{"type": "text", "text": "stray"}]}},
        {"method": "notifications/progress", "params": {"progressToken": "token", "progress": 9, "message": "stray"}},
        {"method": "notifications/resources/updated", "params": {"uri": "test://stray"}},
        {"method": "notifications/stray", "params": {}},
        log("stray"),
    ]
    anna.call("emit", messages=stray)

    upstream.release("bob")
    assert served_by(waiting.result()) == "up"
    assert "stray" not in str(anna.inbox.messages + bob.inbox.messages)


def test_logs_of_a_shared_child_are_relayed_only_while_it_has_served_one_caller(stand: Stand) -> None:
    stand.simple(relay=["logging"])
    anna, bob = stand.connect("anna"), stand.connect("bob")
    anna.listen()
    bob.listen()
    anna.request("logging/setLevel", {"level": "debug"}).result()
    anna.call("emit", messages=[log("alone")])
    assert [note["data"] for note in anna.inbox.expect("notifications/message")] == ["alone"]

    bob.call("emit", messages=[log("of bob")])
    anna.call("emit", messages=[log("perhaps of bob")])
    assert len(anna.inbox.of("notifications/message")) == 1
    assert bob.inbox.of("notifications/message") == []


@over(*(Route("http", client, "http", server) for client in (OLD, NEW) for server in (OLD, NEW)))
def test_a_log_on_a_calls_own_stream_reaches_that_caller_alone(stand: Stand) -> None:
    stand.simple(relay=["logging"])
    clients = {agent: stand.connect(agent) for agent in ("anna", "bob")}
    for agent, client in clients.items():
        if not client.stateless:
            client.request("logging/setLevel", {"level": "debug"}).result()
        meta = {"io.modelcontextprotocol/logLevel": "debug"} if client.stateless else None
        client.call("emit", meta=meta, messages=[log(agent)])
    for agent, client in clients.items():
        assert [note["data"] for note in client.inbox.expect("notifications/message")] == [agent]
