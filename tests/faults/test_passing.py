"""Allowed traffic keeps its meaning, whichever generations and transports meet."""

import json
from decimal import Decimal

from faults.client import META, NEW, OLD, decision, parse, served_by
from faults.stand import TOOLS, Route, Stand, each_pairing, every_route, over, tool
from rig import until

NUMBERS = '{"id":18446744073709551617,"odd":9007199254740993,"exact":0.10000000000000000001}'
RESULT = (
    '{"content":[{"type":"image","data":"AAAA","mimeType":"image/png"},{"type":"hologram","depth":3}],'
    f'"structuredContent":{NUMBERS},"isError":false,"_meta":{{"example.com/trace":"t"}},"x-unknown":{NUMBERS}}}'
)


@every_route
def test_calls_results_progress_and_cancellation_cross_every_route(stand: Stand) -> None:
    upstream = stand.simple()
    client = stand.connect()
    assert client.tools() == TOOLS

    params = {"name": "reply", "arguments": {"result": RESULT, "value": "NUMBERS"}, "x-unknown": [1]}
    message = client.message("tools/call", params | {"_meta": {"example.com/trace": "t"}})
    result = client.send(message, text=json.dumps(message).replace('"NUMBERS"', NUMBERS)).result()
    arrived = parse(upstream.arrivals()[0]["text"])["params"]
    assert arrived["arguments"]["value"] == parse(NUMBERS)
    assert (arrived["x-unknown"], arrived["_meta"]["example.com/trace"]) == ([1], "t")
    if client.stateless:
        assert result["resultType"] == "complete"
    result.pop("resultType", None)
    result["_meta"].pop(META + "serverInfo", None)
    assert result == parse(RESULT)
    assert result["structuredContent"]["exact"] == Decimal("0.10000000000000000001")

    kept = client.start("hold", {"progressToken": 7}, id="a", tag="kept")
    stopped = client.start("hold", {"progressToken": "7"}, id="b", tag="stopped")
    notes = client.inbox.expect("notifications/progress", 2)
    assert {note["message"]: note["progressToken"] for note in notes} == {"kept": 7, "stopped": "7"}
    client.cancel(stopped)
    until(upstream.cancelled)
    upstream.release("kept")
    assert kept.result()["structuredContent"] == {"tag": "kept"}
    assert upstream.cancelled() == ["stopped"]
    assert sorted(stand.outcomes(3)) == ["ok", "ok", "unknown"]


@each_pairing
def test_a_structured_result_and_an_error_are_not_held_to_each_others_rules(stand: Stand) -> None:
    output = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    stand.simple({"tools": [tool("reply", outputSchema=output)]})
    client = stand.connect()
    for sent in ({"content": [], "structuredContent": {"n": 1}}, {"content": [], "isError": True}):
        result = client.call("reply", result=json.dumps(sent))
        assert {key: value for key, value in result.items() if key not in ("resultType", "_meta")} == sent
    assert stand.outcomes(2) == ["ok", "error"]


@over(Route(client=OLD, server=NEW), Route(client=NEW, server=OLD))
def test_definitions_keep_their_references_prose_and_unknown_fields(stand: Stand) -> None:
    node = {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/$defs/node"}}}
    schema = {"type": "object", "properties": {"tree": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}}
    prose = 'Runs `a | b; c && $(d)` <on> the "logs" — żółć\\n\n'
    definition = tool("query", description=prose, inputSchema=schema, **{"x-unknown": {"n": 2**64 + 1}})
    upstream = stand.simple({"tools": [definition]})
    client = stand.connect()

    assert client.listed("tools/list", "tools") == [definition]
    assert served_by(client.call("query", tree={"next": {"n": 1}})) == "up"
    assert decision(client.start("query", tree={"next": {"next": {"n": "x"}}}))["reason"] == "schema-invalid"
    assert len(upstream.received()) == 1


def test_a_schema_that_points_elsewhere_switches_off_only_its_own_tool(stand: Stand) -> None:
    dangling = {"type": "object", "properties": {"a": {"$ref": "#/$defs/absent"}}}
    upstream = stand.simple({"tools": [tool("echo"), tool("broken", inputSchema=dangling)]})
    client = stand.connect()

    assert client.tools() == ["echo"]
    assert decision(client.start("broken"))["reason"] == "schema-unusable"
    assert served_by(client.call("echo")) == "up"
    assert "broken" in stand.stderr()
    assert len(upstream.received()) == 1


@over(Route("stdio", OLD, "stdio", NEW), Route("http", NEW, "http", OLD))
def test_megabytes_pass_in_both_directions(stand: Stand) -> None:
    stand.simple({"streamed": True})
    client = stand.connect()
    assert client.call("echo", value="ż" * 2**19)["structuredContent"] == {"value": "ż" * 2**19}
    assert len(client.call("large", count=2**22)["content"][0]["data"]) == 2**22


@over(Route(), Route(transport="http"), Route(transport="http", server=NEW))
def test_a_result_over_the_limit_is_withheld_and_other_calls_go_on(stand: Stand) -> None:
    upstream = stand.simple({"streamed": stand.route.server == NEW})
    client = stand.connect()
    bystander = client.start("hold", tag="bystander")
    upstream.await_calls("bystander")

    assert decision(client.start("large", count=64 * 2**20 + 1))["outcome"] == "withheld"
    upstream.release("bystander")
    assert served_by(bystander.result()) == "up"
    assert stand.outcomes(2) == ["withheld", "ok"]
