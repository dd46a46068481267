"""HTTP headers must agree with the body that is judged, on the way in and on the way out."""

import base64

from faults.client import META, NEW, OLD, served_by
from faults.stand import Route, Stand, over, tool

SCHEMA = {
    "type": "object",
    "properties": {
        "region": {"type": "string", "x-mcp-header": "Region"},
        "shard": {"type": "integer", "x-mcp-header": "Shard"},
        "dry": {"type": "boolean", "x-mcp-header": "Dry"},
        "path": {"type": "string", "x-mcp-header": "Path"},
    },
}
SCRIPT = {"tools": [tool("echo", inputSchema=SCHEMA), tool("other")]}

stateless = over(Route("http", NEW, "http", NEW))


def wrapped(text: str) -> str:
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@stateless
def test_a_request_whose_headers_differ_from_its_body_is_refused_and_recorded(stand: Stand) -> None:
    upstream = stand.simple(SCRIPT)
    client = stand.connect()
    faults = [
        {"Mcp-Method": "tools/list"},
        {"Mcp-Method": None},
        {"Mcp-Name": "other"},
        {"Mcp-Name": None},
        {"Mcp-Name": wrapped("other")},
        {"MCP-Protocol-Version": OLD},
        {"MCP-Protocol-Version": None},
        {"Mcp-Param-Region": "us"},
        {"Mcp-Param-Region": None},
        {"Mcp-Param-Region": "=?base64?!?="},
        {"Mcp-Param-Shard": "1"},
    ]
    message = client.message("tools/call", {"name": "echo", "arguments": {"region": "eu"}})
    for fault in faults:
        exchange = client.send(message, {"Mcp-Param-Region": "eu"} | fault)
        assert (exchange.response().get("error", {}).get("code"), exchange.status) == (-32020, 400), fault
    assert upstream.received() == []
    assert len(stand.bodies("rejection")) == len(faults)

    assert served_by(client.send(message, {"Mcp-Param-Region": wrapped("eu"), "Mcp-Name": wrapped("echo")}).result())


@stateless
def test_stateless_faults_have_their_own_codes_and_lists_are_private(stand: Stand) -> None:
    stand.simple()
    client = stand.connect()
    future = client.message("tools/list", {"_meta": {META + "protocolVersion": "2099-01-01"}})
    unsupported = client.send(future, {"MCP-Protocol-Version": "2099-01-01"})
    incomplete = client.message("tools/list")
    del incomplete["params"]["_meta"][META + "clientCapabilities"]
    exchanges = [unsupported, client.send(incomplete), client.request("ping")]

    assert [(item.error()["code"], item.status) for item in exchanges] == [(-32022, 400), (-32602, 400), (-32601, 404)]
    assert NEW in unsupported.error()["data"]["supported"]
    assert client.request("tools/list").result()["cacheScope"] == "private"


@over(Route("http", NEW, "http", NEW), Route("stdio", OLD, "http", NEW))
def test_the_upstream_gets_headers_made_from_what_was_judged(stand: Stand) -> None:
    upstream = stand.upstream("up", SCRIPT, prefix="up_")
    upstream.settings["tool"]["echo"]["targets"] = {"path": "path"}
    stand.agents = {"anna": {"tools": ["up.echo"], "paths": ["."]}}
    stand.load()
    client = stand.connect()
    arguments = {"region": "żółć\r\nX: y", "dry": True, "shard": 7, "path": "docs/x/../a"}
    sent = {"Region": wrapped(arguments["region"]), "Dry": "true", "Shard": "7", "Path": arguments["path"]}
    message = client.message("tools/call", {"name": "up_echo", "arguments": arguments})
    assert served_by(client.send(message, {f"Mcp-Param-{key}": value for key, value in sent.items()}).result())
    assert served_by(client.call("up_echo"))

    full, bare = (
        {key.removeprefix("mcp-param-"): value for key, value in arrival["headers"].items() if "mcp-param" in key}
        for arrival in upstream.arrivals()
    )
    judged = str((stand.bundle.folder / "docs" / "a").resolve())
    assert full == {"region": sent["Region"], "dry": "true", "shard": "7", "path": judged}
    assert bare == {}
    assert upstream.arrivals()[0]["headers"]["mcp-name"] == "echo"


@over(Route(client=OLD), Route(client=NEW))
def test_a_foreign_origin_or_host_is_refused_on_every_mcp_path(stand: Stand) -> None:
    upstream = stand.simple()
    for client in (stand.connect(), stand.connect(upstream="up")):
        for header in ({"Origin": "https://page.example"}, {"Host": "page.example"}):
            assert client.status(client.send(client.message("tools/call", {"name": "echo"}), header)) in (403, 421)
    assert upstream.received() == []
