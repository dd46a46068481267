"""The official Python client, callgate, and the official filesystem server."""

from collections.abc import Callable
from pathlib import Path

import pytest
from mcp import Client, MCPError
from mcp.client.oauth import AuthorizationRequiredError, BearerAuth

from driver import Bundle, Json, quoted
from rig import PATIENCE, decision, json_lines, node_peer, python_server, text

pytestmark = pytest.mark.anyio

MANIFEST = """
[upstream.files]
command = COMMAND
tool.write_file = { effect = "write", targets = { path = "path" } }
tool.list_directory = { effect = "read", targets = { path = "path" } }

[upstream.files.tool.read_text_file]
effect = "read"
targets = { path = "path" }
params.head = { maximum = 100 }

[agent.research]
tools = ["files.read_text_file", "files.write_file"]
paths = ["docs/**"]
"""

RULES = """
permit (principal, action, resource);

@id("published-is-final") @reason("Published pages are not edited.")
forbid (principal, action == Action::"files.write_file", resource)
when { context.args.path like "*/docs/published/*" };
"""

GUIDE = "Zażółć gęślą jaźń.\n"
PRIVATE = "Nobody but the operator reads this.\n"

Received = Callable[[], list[tuple[str, Json]]]


@pytest.fixture
def received(bundle: Bundle, tmp_path: Path) -> Received:
    """Pins the bundle, and returns a view of the calls that the server has been sent.

    The server may read and write the whole folder, so only callgate stands between the agent and `private/`.
    """
    log = tmp_path / "server-input.jsonl"
    command = python_server("wiretap", log, node_peer("mcp-server-filesystem"), ".")
    bundle.write("callgate.toml", MANIFEST.replace("COMMAND", quoted(command)))
    bundle.write("rules.cedar", RULES)
    bundle.write("docs/guide.md", GUIDE)
    bundle.write("docs/published/index.md", "Final.\n")
    (bundle.folder / "docs/shortcut.md").symlink_to(bundle.write("private/notes.md", PRIVATE))
    (bundle.folder / "docs/elsewhere").symlink_to("../private")
    bundle.run("pin")

    def calls() -> list[tuple[str, Json]]:
        sent = [message["params"] for message in json_lines(log) if message.get("method") == "tools/call"]
        return [(call["name"], call["arguments"]) for call in sent]

    return calls


def resolved(bundle: Bundle, name: str) -> str:
    return str((bundle.folder / name).resolve())


async def refused(client: Client, reason: str, tool: str, **arguments: object) -> str:
    """Makes a call that must be refused for this reason, and returns what the model is told."""
    result = await client.call_tool(tool, arguments)
    fields = decision(result)
    assert (fields["decision"], fields["reason"]) == ("deny", reason)
    for part in ("reason", "message", "policy_version", "record"):
        assert fields[part] in text(result)
    return text(result)


@pytest.mark.usefixtures("received")
async def test_the_client_sees_only_granted_tools_with_the_tightened_schema(connect: Callable) -> None:
    async with connect("research") as client:
        assert client.protocol_version == "2026-07-28"
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}

    assert sorted(tools) == ["read_text_file", "write_file"]
    properties = tools["read_text_file"].input_schema["properties"]
    assert properties["head"]["maximum"] == 100
    assert "maximum" not in properties["tail"]
    assert tools["read_text_file"].output_schema
    assert tools["read_text_file"].annotations.read_only_hint


async def test_allowed_calls_run_on_the_paths_that_were_judged(
    bundle: Bundle, connect: Callable, received: Received
) -> None:
    async with connect("research") as client:
        read = await client.call_tool("read_text_file", {"path": "docs/published/../guide.md"})
        written = await client.call_tool("write_file", {"path": "docs/draft.md", "content": "A draft."})

    assert (read.is_error, text(read), read.structured_content) == (False, GUIDE, {"content": GUIDE})
    assert not written.is_error
    assert (bundle.folder / "docs/draft.md").read_text() == "A draft."
    assert received() == [
        ("read_text_file", {"path": resolved(bundle, "docs/guide.md")}),
        ("write_file", {"path": resolved(bundle, "docs/draft.md"), "content": "A draft."}),
    ]


async def test_refusals_are_explained_and_never_reach_the_server(
    bundle: Bundle, connect: Callable, received: Received
) -> None:
    outside = [
        "private/notes.md",
        resolved(bundle, "private/notes.md"),
        "docs/../private/notes.md",
        "docs/shortcut.md",
        "docs/elsewhere/notes.md",
    ]
    async with connect("research") as client:
        for path in outside:
            assert "docs/**" in await refused(client, "scope-path", "read_text_file", path=path)

        told = await refused(client, "policy-forbid", "write_file", path="docs/published/index.md", content="Edited.")
        assert "Published pages are not edited." in told

        told = await refused(client, "schema-invalid", "read_text_file", path="docs/guide.md", head=101)
        assert "head" in told
        assert "at most 100" in told

        await refused(client, "scope-tool", "list_directory", path="docs")
        await refused(client, "scope-tool", "move_file", source="docs/guide.md", destination="docs/moved.md")

        # The server reads in order, so anything sent earlier is in its log once this is answered.
        assert text(await client.call_tool("read_text_file", {"path": "docs/guide.md"})) == GUIDE

    assert received() == [("read_text_file", {"path": resolved(bundle, "docs/guide.md")})]
    assert (bundle.folder / "docs/published/index.md").read_text() == "Final.\n"
    bundle.audit(decisions=len(outside) + 5)


@pytest.mark.usefixtures("received")
async def test_the_log_verifies_and_replays_in_place_and_from_an_export_alone(
    bundle: Bundle, connect: Callable, tmp_path: Path
) -> None:
    async with connect("research") as client:
        await client.call_tool("read_text_file", {"path": "docs/guide.md"})
        await client.call_tool("read_text_file", {"path": "docs/shortcut.md"})
        await client.call_tool("write_file", {"path": "docs/published/index.md", "content": "Edited."})

    reasons = [record["body"]["reason"] for record in bundle.records("decision")]
    assert reasons == ["allowed", "scope-path", "policy-forbid"]
    bundle.audit(decisions=3)

    key, export = bundle.run("log", "key").stdout.strip(), bundle.run("log", "export", "--payloads").stdout
    # The auditor has neither the bundle nor the state, and the link that was judged is gone.
    (bundle.folder / "docs/shortcut.md").unlink()
    auditor = Bundle(bundle.binary, tmp_path / "auditor")
    auditor.write("log.jsonl", export)
    assert auditor.report("log", "verify", "log.jsonl", "--key", key)["decisions"] == 3
    assert auditor.report("replay", "log.jsonl")["matched"] == 3

    auditor.write("edited.jsonl", export.replace("scope-path", "scope-host"))
    auditor.run("log", "verify", "edited.jsonl", "--key", key, status=1)


async def test_a_client_without_a_valid_token_cannot_connect(bundle: Bundle, received: Received) -> None:
    with bundle.serve() as address:
        url = f"http://{address}/mcp"
        with pytest.RaisesGroup(pytest.RaisesExc(MCPError, match="token"), flatten_subgroups=True):
            async with Client(url, read_timeout_seconds=PATIENCE):
                pass
        with pytest.raises(AuthorizationRequiredError):
            async with Client(url, auth=BearerAuth("not-a-token"), read_timeout_seconds=PATIENCE):
                pass

    assert received() == []
