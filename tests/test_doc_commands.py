"""Every `callgate` and `curl` command that the manual shows, run by a shell against a live gateway."""

import json
import re
import shutil
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from console.desk import MANIFEST, RULES, Desk, running
from driver import ROOT, Bundle
from rig import PATIENCE, node_peer

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPERATIONS = """
[upstream.ops]
sqlite = "ops.db"
tool.tickets = { effect = "read", statement = "SELECT :status, :from", params = PARAMS }

[agent.helpdesk]
tools = ["ops.*"]
"""
PARAMS = '{ status.type = "string", from.type = "string" }'
ROW = {"type": "object", "properties": {"id": {"type": "integer"}}}
RESPONSES = {"200": {"content": {"application/json": {"schema": {"type": "array", "items": ROW}}}}}
API = {"openapi": "3.0.0", "paths": {"/sites": {"get": {"operationId": "sites", "responses": RESPONSES}}}}
# These run until they are stopped.
LASTING = re.compile(r"callgate (watch|console|serve|log tail --follow)")


def commands(page: Path) -> list[str]:
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    return [line for line in blocks.splitlines() if re.search(r"(^|\(|[|&] )(callgate|curl) ", line)]


@pytest.fixture
def desk(bundle: Bundle) -> Iterator[Desk]:
    home = bundle.folder.parent
    (home / "bin").mkdir()
    (home / "bin/callgate").symlink_to(bundle.binary)
    bundle.env |= {"PATH": f"{home}/bin:{bundle.env['PATH']}", "HOME": str(home), "BROWSER": "true"}
    command = json.dumps([node_peer("mcp-server-filesystem"), "."])
    manifest = MANIFEST.replace("COMMAND", command).replace("[agent.reporting]", "task.triage = {}\n[agent.reporting]")
    bundle.write("callgate.toml", manifest + OPERATIONS.replace("PARAMS", PARAMS))
    bundle.write("rules.cedar", RULES)
    bundle.write("docs/a.md", "A")
    bundle.write("netbox.yaml", json.dumps(API))
    with closing(sqlite3.connect(bundle.folder / "ops.db")) as database:
        database.execute("CREATE TABLE tickets (id)")
    bundle.run("pin")
    shutil.copytree(bundle.folder, home / "candidate")
    pair = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key.pem -out chain.pem"
    subprocess.run(["openssl", *pair.split()], cwd=bundle.folder, check=True, capture_output=True)
    with running(bundle, "serve", "--listen", "127.0.0.1:0", "--console", "127.0.0.1:0") as said:
        yield Desk(bundle, said(r"listening on http://(\S+)\s"), said(r"console.*http://([\d.:]+)"))


def filled_in(desk: Desk, line: str, number: int) -> str:
    """With the ids and addresses of this gateway in place of the manual's."""
    token = desk.agent("research")
    desk.call(token, "files.read_text_file", {"path": "docs/a.md"})
    refusal = desk.call(token, "files.read_text_file", {"path": "notes.md"}, session="chat-7")["record"]
    request = desk.call(token, "files.write_file", {"path": f"docs/{number}.md", "content": ""})["approval"]
    if "token revoke" in line:
        request = json.loads(desk.bundle.run("token", "list", "--json").stdout)["tokens"][0]["id"]
    desk.bundle.write("log.jsonl", desk.bundle.run("log", "export", "--payloads").stdout)
    admin = desk.operator("admin")
    desk.bundle.env |= {"TOKEN": admin if "/api/" in line else desk.agent("research"), "LAUNCHER": admin}
    replacements = {
        r"\bID\b|3f9a0c51d2e7": request,
        r"RECORD|9f2c41d07be3-12": refusal,
        r"http://127.0.0.1:8787": f"http://{desk.gateway}",
        r"http://127.0.0.1:8788|https://console.example.com": f"http://{desk.console}",
        r"(0\.0\.0\.0|127\.0\.0\.1):(8787|8788|9464)": "127.0.0.1:0",
        r"^callgate (console|serve(?!.*--listen))": r"\g<0> --listen 127.0.0.1:0",
        r"--after \d+": "--after 1",
        r"^curl": "curl --fail-with-body",
        r"^callgate init": r"unset CALLGATE_STATE; mkdir ../new && cd ../new && echo {} > .mcp.json && \g<0> --yes",
    }
    for pattern, replacement in replacements.items():
        line = re.sub(pattern, replacement, line)
    return line


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_a_pages_commands_succeed(desk: Desk, page: Path) -> None:
    for number, shown in enumerate(commands(page)):
        line, lasts = filled_in(desk, shown, number), LASTING.match(shown)
        command = ["bash", "-o", "pipefail", "-c", f"exec timeout 2 {line}" if lasts else line]
        place = {"cwd": desk.bundle.folder, "env": desk.bundle.env, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, **place, capture_output=True, text=True, timeout=PATIENCE)

        finds = line.startswith("callgate rules")
        assert done.returncode == (124 if lasts else int(finds)), f"{line}\n{done.stderr}{done.stdout}"
        assert '"deny"' not in done.stdout or not line.startswith("curl"), done.stdout
