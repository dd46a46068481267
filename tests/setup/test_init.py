"""From an editor's settings to a refused call on real servers, and back."""

import json
import shutil
import subprocess
import sys
import tomllib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from driver import Json, api, quoted
from rig import PATIENCE, decision, node_peer, text
from setup.laptop import Laptop
from stage import server_command

TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


@asynccontextmanager
async def started(laptop: Laptop, entry: Json) -> AsyncIterator[Client]:
    """As an editor starts the entry: from anywhere, with its variables."""
    command = StdioServerParameters(
        command=entry["command"], args=entry["args"], cwd="/", env=laptop.env | entry.get("env", {})
    )
    async with Client(command, read_timeout_seconds=PATIENCE) as client:
        yield client


@pytest.mark.anyio
async def test_from_one_settings_file_to_a_refusal_and_back(laptop: Laptop) -> None:
    settings = laptop.home / ".claude.json"
    settings.write_text(json.dumps({"theme": "dark", "mcpServers": {"files": laptop.files()}}, indent=2))
    before = laptop.snapshot()
    assert "--yes" in laptop.run("init", status=2).stderr
    assert laptop.snapshot() == before
    assert "Refused by callgate (scope-path)" in laptop.run("init", "--yes").stdout.splitlines()[-1]
    wrapped, records = laptop.snapshot(), laptop.report("log", "verify")["records"]
    assert "Nothing to change" in laptop.run("init", "--yes").stdout
    assert (laptop.snapshot(), laptop.report("log", "verify")["records"]) == (wrapped, records)

    source = laptop.write("main.py", f'# Anna <anna@firma.pl>\npassword = read_password()\ntoken = "{TOKEN}"\n')
    laptop.write(".env", "KEY=synthetic")
    async with (
        started(laptop, laptop.files()) as direct,
        started(laptop, json.loads(settings.read_text())["mcpServers"]["files"]) as client,
    ):
        assert (await client.list_tools()).tools == (await direct.list_tools()).tools
        read = text(await client.call_tool("read_text_file", {"path": str(source)}))
        assert (read.splitlines()[:2], TOKEN in read) == (source.read_text().splitlines()[:2], False)
        assert not (await client.call_tool("write_file", {"path": str(source), "content": read + "# more\n"})).is_error
        assert source.read_text().endswith(f'"{TOKEN}"\n# more\n')
        for path in (laptop.folder / ".env", settings):
            assert decision(await client.call_tool("read_text_file", {"path": str(path)}))["reason"] == "scope-path"

    laptop.run("uninstall", "--yes")
    assert settings.read_bytes() == before[settings]
    assert not (laptop.folder / ".claude").exists()


def cursor(files: Json) -> str:
    entry = f'"command": {quoted(files["command"])}, /* why */\n      "args": {quoted(files["args"])},'
    return f'{{\n  // mine\n  "mcpServers": {{\n    "files": {{\n      {entry}\n    }}\n  }}\n}}\n'


def codex(files: Json) -> str:
    entry = f"command = {quoted(files['command'])} # why\nargs = {quoted(files['args'])}"
    return f'model = "m"\n\n# mine\n[mcp_servers.files]\n{entry}\n'


PLACES: dict[str, Callable[[Json], str]] = {
    "my café/.mcp.json": cursor,
    ".config/Claude/claude_desktop_config.json": cursor,
    ".cursor/mcp.json": cursor,
    "my café/.vscode/mcp.json": lambda files: cursor(files).replace("mcpServers", "servers"),
    ".codex/config.toml": codex,
    "my café/.gemini/settings.json": cursor,
}


def test_every_editor_as_its_file_is_really_saved(binary: Path, tmp_path: Path) -> None:
    results = []
    for name, saved in {
        "clean": str.encode,
        "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    }.items():
        laptop = Laptop(binary, tmp_path / name)
        for place, write in PLACES.items():
            (laptop.home / place).parent.mkdir(parents=True, exist_ok=True)
            (laptop.home / place).write_bytes(saved(write(laptop.files())))
        before = laptop.snapshot()
        assert len(laptop.report("init", "--yes")["editors"]) == 6
        texts = [(laptop.home / place).read_bytes().decode() for place in PLACES]
        assert all("mine" in one and "why" in one and '"--upstream", "files"' in " ".join(one.split()) for one in texts)
        assert all(one.encode() == saved(one.lstrip("\ufeff").replace("\r\n", "\n")) for one in texts)
        results.append(
            [
                one.lstrip("\ufeff").replace("\r\n", "\n").replace(f"/{name}/", "/")
                for one in [*texts, (laptop.folder / "callgate.toml").read_text()]
            ]
        )
        laptop.run("uninstall", "--yes")
        assert {
            path: data for path, data in laptop.snapshot().items() if not path.name.startswith("callgate.")
        } == before
    assert results[0] == results[1]


@pytest.mark.anyio
async def test_secrets_stay_in_the_editors_settings_and_later_edits_survive(laptop: Laptop) -> None:
    everything = {
        "command": node_peer("mcp-server-everything"),
        "args": ["stdio", "--token", "synthetic-argument"],
        "env": {"GREETING": "synthetic-variable"},
    }
    broken = {"command": "no-such-program", "env": {"KEY": TOKEN}}
    settings = laptop.write("settings.json", json.dumps({"mcpServers": {"all things": everything, "broken": broken}}))
    done = laptop.run("init", "--yes", "--from", settings)
    laptop.run("pin", "--check")
    shown = (
        done.stdout
        + done.stderr
        + laptop.run("log", "export", "--payloads").stdout
        + (laptop.folder / "callgate.toml").read_text()
    )
    assert not [secret for secret in ("synthetic-argument", "synthetic-variable", TOKEN) if secret in shown]
    assert "stays unguarded" in done.stdout
    now = json.loads(settings.read_text())
    async with started(laptop, now["mcpServers"]["all things"]) as client:
        assert "synthetic-variable" in text(await client.call_tool("get-env", {}))
    settings.write_text(json.dumps({**now, "added": 1}).replace("synthetic-argument", "rotated"))
    everything["args"] = ["stdio", "--token", "rotated"]
    laptop.run("uninstall", "--yes")
    assert json.loads(settings.read_text()) == {"mcpServers": {"all things": everything, "broken": broken}, "added": 1}


def test_a_moved_binary_is_followed_and_a_moved_project_is_named(laptop: Laptop) -> None:
    settings = laptop.home / ".claude.json"
    settings.write_text(original := json.dumps({"mcpServers": {"files": {**laptop.files(), "args": ["."]}}}))
    laptop.run("init", "--yes")
    laptop.binary = Path(shutil.copy(laptop.binary, laptop.home / "callgate"))
    laptop.run("init", "--yes")
    entry, project = json.loads(settings.read_text())["mcpServers"]["files"], laptop.folder
    assert entry["command"] == str(laptop.binary)
    laptop.folder = laptop.home / "other"
    laptop.folder.mkdir()
    assert "would work in" in laptop.run(*entry["args"], status=2).stderr
    laptop.folder = project.rename(laptop.home / "renamed")
    assert "which is gone" in laptop.run("init", "--yes", status=2).stderr
    laptop.folder = laptop.folder.rename(project)
    laptop.run("uninstall", "--yes")
    assert settings.read_text() == original


def test_a_file_that_cannot_be_read_changes_nothing(laptop: Laptop) -> None:
    laptop.write(".mcp.json", '{"mcpServers": {\n"a": {"command": "x"} "b": {}}}')
    assert "line 2" in laptop.run("init", "--yes", status=2).stderr
    assert [path.name for path in laptop.snapshot()] == [".mcp.json"]


@pytest.mark.anyio
async def test_the_git_and_memory_presets_ask_only_before_a_delete(laptop: Laptop) -> None:
    git = ["git", "-C", str(laptop.folder), "-c", "user.name=Anna", "-c", "user.email=anna@firma.pl"]
    for words in (["init", "-q"], ["commit", "-qm", "First", "--allow-empty"]):
        subprocess.run(git + words, check=True)  # noqa: ASYNC221 (nothing else runs yet)
    memory = {"command": node_peer("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(laptop.home / "memory.json")}}
    servers = {"git": {"command": str(Path(sys.executable).with_name("mcp-server-git"))}, "memory": memory}
    settings = laptop.write(".mcp.json", json.dumps({"mcpServers": servers}))
    report = laptop.report("init", "--yes")
    assert [(server["preset"], server["unsure"]) for server in report["servers"]] == [("git", []), ("memory", [])]
    assert report["servers"][1]["effects"].count("delete") == 3
    laptop.write("a.txt", "a")
    async with started(laptop, json.loads(settings.read_text())["mcpServers"]["git"]) as client:
        for tool, arguments in [
            ("git_status", {}),
            ("git_add", {"files": ["a.txt"]}),
            ("git_commit", {"message": "Second"}),
        ]:
            assert not (await client.call_tool(tool, {"repo_path": str(laptop.folder), **arguments})).is_error
        laptop.write(".env", "synthetic")
        staged = await client.call_tool("git_add", {"repo_path": str(laptop.folder), "files": [".env"]})
        assert "scope-path" in text(staged)
        assert "anna@firma.pl" in text(
            await client.call_tool("git_show", {"repo_path": str(laptop.folder), "revision": "HEAD~1"})
        )


def tool(name: str, description: str = "", **parameters: str) -> Json:
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": {key: {"type": kind} for key, kind in parameters.items()}},
    }


def offer(laptop: Laptop, **servers: list[Json]) -> Json:
    commands = {name: server_command(laptop.home, name, tools) for name, tools in servers.items()}
    laptop.write(
        ".mcp.json",
        json.dumps(
            {"mcpServers": {name: {"command": words[0], "args": words[1:]} for name, words in commands.items()}}
        ),
    )
    laptop.run("init", "--yes")
    return tomllib.loads((laptop.folder / "callgate.toml").read_text())["upstream"]


def test_only_what_plainly_reads_is_drafted_as_a_read(laptop: Laptop) -> None:
    reads = [
        tool("list_workflow_runs", "List runs"),
        tool("pull_request_read", "Get a pull request"),
        tool("nodes_log", "Gets a log"),
    ]
    others = [
        tool("get_page", url="string"),
        tool("query", sql="string"),
        tool("get_or_create_user"),
        tool("frobnicate"),
    ]
    others += [
        tool("find_and_replace"),
        tool("mark_as_read"),
        tool("get_inbox", "Reads and deletes mail"),
        tool("get_report", output_path="string"),
    ]
    drafted = offer(laptop, things=reads + others)["things"]["tool"]
    assert [name for name, entry in drafted.items() if entry["effect"] == "read"] == [one["name"] for one in reads]
    assert drafted["frobnicate"]["approval"]


def test_the_github_fetch_and_postgres_presets(laptop: Laptop) -> None:
    laptop.write(".git/config", '[remote "origin"]\n\turl = git@github.com:acme/shop.git\n')
    where = {"owner": "string", "branch": "string", "path": "string"}
    github = [
        tool("get_file_contents", **where),
        tool("search_repositories"),
        tool("create_or_update_file", **where),
        tool("merge_pull_request"),
    ]
    offer(laptop, github=github, web=[tool("fetch", url="string")], postgres=[tool("query", sql="string")])
    expected = [
        ("github.get_file_contents", {"owner": "other", "path": "/"}, "allow"),
        ("github.create_or_update_file", {"owner": "acme", "branch": "topic"}, "allow"),
        ("github.create_or_update_file", {"owner": "acme", "branch": "main"}, "pending"),
        ("github.create_or_update_file", {"owner": "other", "branch": "topic"}, "pending"),
        ("github.merge_pull_request", {}, "pending"),
        ("web.fetch", {"url": "https://example.com"}, "allow"),
        ("postgres.query", {"sql": "DELETE FROM users"}, "deny"),
        ("postgres.query", {"sql": "SELECT id FROM users"}, "allow"),
        ("web.fetch", {"url": "https://example.com"}, "pending"),
    ]
    with api(laptop, "editor") as gate:
        assert [gate.decide(name, arguments)["decision"] for name, arguments, _ in expected] == [
            word for _, _, word in expected
        ]


@pytest.mark.anyio
async def test_two_servers_keep_the_tool_name_that_they_share(laptop: Laptop) -> None:
    offer(laptop, one=[tool("list_items")], other=[tool("list_items")])
    for entry in json.loads((laptop.folder / ".mcp.json").read_text())["mcpServers"].values():
        async with started(laptop, entry) as client:
            assert [listed.name for listed in (await client.list_tools()).tools] == ["list_items"]


def test_completions_and_man_pages_name_the_commands(laptop: Laptop) -> None:
    script = laptop.run("completions", "bash").stdout
    assert ("uninstall" in script, subprocess.run(["bash", "-n"], input=script, text=True, check=False).returncode) == (
        True,
        0,
    )
    laptop.run("man", "pages")
    assert "from" in (laptop.folder / "pages" / "callgate-init.1").read_text()


def test_github_is_known_by_its_command_and_an_hours_approval_covers_one_repository(laptop: Laptop) -> None:
    offer(laptop, **{"github-mcp": [tool("merge_pull_request", owner="string", repo="string", number="integer")]})
    with api(laptop, "editor") as gate:

        def merge(repo: str, number: int) -> Json:
            return gate.decide("github-mcp.merge_pull_request", {"owner": "anna", "repo": repo, "number": number})

        laptop.run("approvals", "approve", merge("shop", 1)["approval"], "--for", "1h")
        assert [merge("shop", 2)["decision"], merge("bank", 2)["decision"]] == ["allow", "pending"]
