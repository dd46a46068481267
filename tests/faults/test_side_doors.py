"""What cannot be inspected is refused, and no order of messages switches a gate off."""

import json

import pytest

from faults.client import NEW, OLD, decision, failed, served_by
from faults.stand import EVERYTHING, Route, Stand, each_pairing, over, tool
from rig import until


@each_pairing
def test_a_batch_is_refused_whole_and_recorded(stand: Stand) -> None:
    upstream = stand.simple(relay=EVERYTHING)
    client = stand.connect()
    call = client.message("tools/call", {"name": "echo", "arguments": {}})
    batch = client.transmit(json.dumps([call]), {"Mcp-Method": "tools/call", "Mcp-Name": "echo"})

    assert batch.error()["code"] == -32600
    assert upstream.received() == []
    assert len(until(lambda: stand.bodies("rejection"))) == 1


@each_pairing
def test_tasks_and_unknown_methods_are_not_advertised_and_are_refused(stand: Stand) -> None:
    upstream = stand.simple(relay=EVERYTHING)
    client = stand.connect(capabilities={"tasks": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}})
    assert "tasks" not in json.dumps(client.offer["capabilities"])

    methods = ["tasks/get", "tasks/result", "tasks/list", "tasks/cancel", "vendor/run", "Tools/Call"]
    for method in methods:
        message = client.message(method, {"taskId": "t", "name": "echo"})
        assert client.send(message, {"Mcp-Name": "t"}).error()["code"] == -32601
    assert failed(client.request("tools/call", {"name": "echo", "task": {"ttl": 1000}}))
    assert served_by(client.call("echo")) == "up"

    assert len(upstream.received()) == 1
    assert not [word for word in ("task", "vendor", "Tools/Call") if word in upstream.heard()]
    assert len(stand.bodies("rejection")) == len(methods) + 1


@each_pairing
@pytest.mark.parametrize("kind", ["task", "vendor"])
def test_a_result_of_a_kind_that_cannot_be_followed_is_withheld(stand: Stand, kind: str) -> None:
    stand.simple(relay=EVERYTHING)
    client = stand.connect()
    call = client.start("reply", result=json.dumps({"resultType": kind, "taskId": "handle-1", "status": "working"}))

    assert decision(call)["outcome"] == "withheld"
    assert "handle-1" not in str(client.inbox.messages)
    assert stand.outcomes(1) == ["withheld"]


@each_pairing
def test_a_call_without_an_id_and_unknown_notifications_reach_nothing(stand: Stand) -> None:
    upstream = stand.simple(relay=EVERYTHING)
    client = stand.connect()
    for method in ("tools/call", "notifications/vendor"):
        message = client.message(method, {"name": "echo", "arguments": {"tag": "unjudged"}})
        del message["id"]
        exchange = client.transmit(json.dumps(message), {"Mcp-Method": method, "Mcp-Name": "echo"})
        if stand.route.door == "http":
            client.status(exchange)

    assert served_by(client.call("echo")) == "up"
    assert "unjudged" not in upstream.heard()


@each_pairing
def test_a_read_only_agent_has_no_write_whatever_comes_first(stand: Stand) -> None:
    upstream = stand.upstream("up", {"tools": [tool("echo"), tool("emit"), tool("write"), tool("undeclared")]})
    upstream.settings["tool"] = {"echo": {"effect": "read"}, "emit": {"effect": "read"}, "write": {"effect": "write"}}
    stand.agents["anna"]["read_only"] = True
    stand.load()
    client = stand.connect()
    client.call("emit", messages=[{"method": "notifications/tools/list_changed"}])

    for name in ("write", "undeclared"):
        assert decision(client.start(name))["reason"] == "scope-tool"
    assert client.tools() == ["echo", "emit"]
    assert [params["name"] for params in upstream.received()] == ["emit"]
    assert [reason for _, reason in stand.decisions()] == ["allow", "scope-tool", "scope-tool"]
    assert stand.outcomes(1) == ["ok"]


def test_a_rule_on_arguments_leaves_the_tool_listed_and_one_that_cannot_match_fails_the_load(stand: Stand) -> None:
    stand.forbid("up.echo", 'context.args has tag && context.args.tag == "no"')
    upstream = stand.simple()
    client = stand.connect()
    assert "echo" in client.tools()
    assert decision(client.start("echo", tag="no"))["reason"] == "policy-forbid"
    assert served_by(client.call("echo", tag="yes")) == "up"
    assert upstream.tags() == ["yes"]

    stand.forbid("up.resources/read")
    checked = stand.bundle.run("check", status=1)
    assert "up.resources/read" in checked.stdout + checked.stderr


@over(Route(client=OLD), Route(client=NEW))
def test_a_revoked_token_is_refused_and_recorded_whatever_it_asks(stand: Stand) -> None:
    stand.agents["anna"]["resources"] = ["*"]
    upstream = stand.simple(relay=EVERYTHING)
    client = stand.connect()
    client.call("echo")
    stand.bundle.run("token", "revoke", stand.bodies("decision")[0]["token"])

    requests = {
        "tools/call": {"name": "echo"},
        "resources/read": {"uri": "test://a"},
        "resources/list": {},
        "prompts/list": {},
    }
    for method, params in requests.items():
        assert client.status(client.request(method, params)) == 401
    assert (len(upstream.received()), upstream.received("resources/read")) == (1, [])
    until(lambda: sum(body["count"] for body in stand.bodies("rejection")) == len(requests))
