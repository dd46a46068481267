"""Each official client sees the same of each official server through callgate as it does directly."""

import difflib
import itertools
import json
import re
import shutil
from copy import deepcopy
from pathlib import Path

import pytest

from differential.clients import CLIENTS, Step
from differential.subjects import SUBJECTS, Subject
from driver import Bundle, Json, quoted

# What the clock puts into the results of these tools.
CLOCK = {
    "get_file_info": r"\w{3} \w{3} \d\d \d{4} \d\d:\d\d:\d\d",
    "get_current_time": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d|[A-Z][a-z]+day",
    "convert_time": r"\d{4}-\d\d-\d\d|[A-Z][a-z]+day",
}


def drop_meta(holder: Json, key: str) -> None:
    meta = holder.get("_meta") or {}
    if meta.pop(f"io.modelcontextprotocol/{key}", None) is not None and not meta:
        del holder["_meta"]


def comparable(step: Step, entry: Json, bridged: bool) -> Json:
    """Leaves out only what differs by nature: clock times, and the envelope of the revision in use.

    callgate negotiates with the client and with the server apart, so a client can speak one revision to callgate and
    another to the server itself: the runs are then `bridged`.
    """
    entry = deepcopy(entry)
    if clock := CLOCK.get(step.params.get("name", "")):
        entry = json.loads(re.sub(clock, "CLOCK", json.dumps(entry)))
    result = entry.get("result", {})
    for key in ("resultType", "ttlMs", "cacheScope"):
        result.pop(key, None)
    drop_meta(result, "serverInfo")
    if bridged:
        # The modern revision has neither of these fields.
        for tool in result.get("tools", []):
            tool.pop("execution", None)
        for request in entry["asked"]:
            (request.get("params") or {}).pop("elicitationId", None)
    if tools := result.pop("tools", None):
        # Apart, so that a change of order does not bury a change in a definition.
        result |= {"order": " ".join(tool["name"] for tool in tools), "tools": {tool["name"]: tool for tool in tools}}
    for note in entry["heard"]:
        drop_meta(note["params"], "subscriptionId")
    # A server asks for roots when it likes, and keeps the answer. The result of `get-roots-list` shows what it got.
    entry["asked"] = [request for request in entry["asked"] if request["method"] != "roots/list"]
    return entry


def differences(steps: list[Step], direct: Json, relayed: Json) -> list[str]:
    bridged = direct["modern"] != relayed["modern"]
    found = []
    for step, *entries in zip(steps, direct["entries"], relayed["entries"], strict=True):
        # As text, since Python holds 1, 1.0 and true to be equal.
        sides = [
            json.dumps(comparable(step, entry, bridged), indent=1, sort_keys=True).splitlines() for entry in entries
        ]
        if lines := list(difflib.unified_diff(*sides, "directly", "through callgate", lineterm="")):
            found += [f"\n{step.method} {step.params}"[:200], *(line[:200] for line in lines[:60])]
    return found


class Baselines:
    """What the clients see directly. Every run of a server starts from the same files at the same path."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._transcripts: dict[tuple[str, str], Json] = {}

    def fresh(self, server: str) -> Subject:
        shutil.rmtree(self._folder)
        self._folder.mkdir()
        return SUBJECTS[server](self._folder)

    def transcript(self, server: str, client: str) -> Json:
        if (server, client) not in self._transcripts:
            subject = self.fresh(server)
            target = {"command": subject.command[0], "args": subject.command[1:], "env": subject.env}
            transcript = CLIENTS[client](target, subject.steps)
            # callgate does not offer tasks, so a tool that runs only as one is not declared.
            listed = transcript["entries"][0]["result"]
            listed["tools"] = [
                tool for tool in listed["tools"] if tool.get("execution", {}).get("taskSupport") != "required"
            ]
            require_coverage(subject.steps, transcript)
            self._transcripts[server, client] = transcript
        return self._transcripts[server, client]


def tool_names(transcript: Json) -> list[str]:
    return [tool["name"] for tool in transcript["entries"][0]["result"]["tools"]]


def require_coverage(steps: list[Step], transcript: Json) -> None:
    """Two runs that fail alike would prove nothing, so every tool and method must work directly."""
    worked = set()
    for step, entry in zip(steps, transcript["entries"], strict=True):
        assert len(entry["heard"]) == step.times, step
        if "result" in entry and not entry["result"].get("isError"):
            worked |= {step.method, step.params.get("name")}
    assert worked >= {*tool_names(transcript), *(step.method for step in steps)}


@pytest.fixture(scope="module")
def baselines(tmp_path_factory: pytest.TempPathFactory) -> Baselines:
    return Baselines(tmp_path_factory.mktemp("work"))


def manifest(subject: Subject, tools: list[str], prefix: str | None) -> str:
    lines = [
        "[upstream.subject]",
        f"command = {quoted(subject.command)}",
        *([f"relay = {quoted(subject.relay)}"] if subject.relay else []),
        *([f"prefix = {quoted(prefix)}"] if prefix else []),
        *(f"env.{name} = {quoted(value)}" for name, value in subject.env.items()),
        *(f'tool.{name} = {{ effect = "write" }}' for name in tools),
        "[agent.tester]",
        'tools = ["subject.*"]',
        *(['resources = ["*"]'] if "resources" in subject.relay else []),
    ]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("door", "server", "client"),
    [
        *itertools.product(["mcp"], SUBJECTS, CLIENTS),
        *itertools.product(["serve"], ["everything"], CLIENTS),
        ("serve", "filesystem", "typescript2"),
        ("serve", "git", "typescript1"),
        ("alone", "everything", "typescript1"),
    ],
)
def test_a_client_sees_the_same_through_callgate(
    bundle: Bundle, baselines: Baselines, door: str, server: str, client: str
) -> None:
    direct = baselines.transcript(server, client)
    subject = baselines.fresh(server)
    # An upstream that is served alone keeps its own names, whatever its prefix.
    bundle.write("callgate.toml", manifest(subject, tool_names(direct), "other_" if door == "alone" else None))
    bundle.run("pin")

    if door == "serve":
        token = bundle.token("tester")
        with bundle.serve() as address:
            relayed = CLIENTS[client]({"url": f"http://{address}/mcp", "token": token}, subject.steps)
    else:
        arguments = ["mcp", "--agent", "tester", *(["--upstream", "subject"] if door == "alone" else [])]
        target = {"command": str(bundle.binary), "args": arguments, "env": bundle.env, "cwd": str(bundle.folder)}
        relayed = CLIENTS[client](target, subject.steps)

    if found := differences(subject.steps, direct, relayed):
        pytest.fail("\n".join(found), pytrace=False)
    assert relayed["modern"] == (client != "typescript1")
    bundle.audit(len(bundle.records("decision")))
