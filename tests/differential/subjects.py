"""The official servers: how each is started, and what is asked of it."""

import base64
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from differential.clients import Step
from driver import Json
from rig import node_peer
from servers.conformance import PNG

PROSE = 'Zażółć gęślą jaźń 🦀\n"quoted" \\ \u2028 and\ta tab\n'


@dataclass(frozen=True)
class Subject:
    """A server, with a script that starts with its tool list and calls every tool."""

    command: list[str]
    steps: list[Step]
    env: dict[str, str] = field(default_factory=dict)
    relay: list[str] = field(default_factory=list)


def call(name: str, /, **arguments: object) -> Step:
    return Step("tools/call", {"name": name, "arguments": arguments})


def hearing(step: Step, notification: str, times: int = 1) -> Step:
    return replace(step, hears=f"notifications/{notification}", times=times)


def read(uri: str) -> Step:
    return Step("resources/read", {"uri": uri})


def prompt(name: str, /, **arguments: str) -> Step:
    return Step("prompts/get", {"name": name, "arguments": arguments})


def complete(reference: Json, name: str, value: str, **context: str) -> Step:
    params = {"ref": reference, "argument": {"name": name, "value": value}, "context": {"arguments": context}}
    return Step("completion/complete", params)


def python_peer(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


def filesystem(folder: Path) -> Subject:
    notes, image, drafts = folder / "notes.txt", folder / "pixel.png", folder / "drafts"
    notes.write_text(PROSE, encoding="utf-8")
    image.write_bytes(base64.b64decode(PNG))
    draft, final, absent = str(drafts / "a.txt"), str(drafts / "b.txt"), str(folder / "absent.txt")
    edits = [{"oldText": "second", "newText": "last"}]
    steps = [
        Step("tools/list"),
        call("list_allowed_directories"),
        call("read_file", path=str(notes)),
        call("read_text_file", path=str(notes), head=1),
        call("read_text_file", path=absent),
        call("read_media_file", path=str(image)),
        call("read_multiple_files", paths=[str(notes), absent]),
        call("create_directory", path=str(drafts)),
        call("write_file", path=draft, content=f"first\nsecond\n{PROSE}"),
        call("edit_file", path=draft, edits=edits, dryRun=True),
        call("edit_file", path=draft, edits=edits),
        call("move_file", source=draft, destination=final),
        call("read_text_file", path=final),
        call("write_file", path=draft, content=PROSE * 5000),
        call("read_text_file", path=draft),
        call("list_directory", path=str(folder)),
        call("list_directory_with_sizes", path=str(drafts), sortBy="size"),
        call("directory_tree", path=str(folder), excludePatterns=["*.png"]),
        call("search_files", path=str(folder), pattern="**/*.txt"),
        call("get_file_info", path=str(notes)),
    ]
    return Subject([node_peer("mcp-server-filesystem"), str(folder)], steps)


def memory(folder: Path) -> Subject:
    graph = {"uri": "memory://knowledge-graph"}
    people = [{"name": name, "entityType": "person", "observations": [PROSE]} for name in ("Anna", "Piotr")]
    knows = [{"from": "Anna", "to": "Piotr", "relationType": "knows"}]
    steps = [
        Step("tools/list"),
        call("read_graph"),
        call("create_entities", entities=people),
        call("create_relations", relations=knows),
        call("add_observations", observations=[{"entityName": "Anna", "contents": ["likes tea"]}]),
        call("add_observations", observations=[{"entityName": "Nobody", "contents": ["is absent"]}]),
        call("search_nodes", query="tea"),
        call("open_nodes", names=["Anna", "Piotr"]),
        call("delete_observations", deletions=[{"entityName": "Anna", "observations": ["likes tea"]}]),
        call("delete_relations", relations=knows),
        Step("resources/list"),
        Step("resources/subscribe", graph),
        hearing(call("delete_entities", entityNames=["Piotr"]), "resources/updated"),
        Step("resources/unsubscribe", graph),
        read(graph["uri"]),
    ]
    env = {"MEMORY_FILE_PATH": str(folder / "graph.jsonl")}
    return Subject([node_peer("mcp-server-memory")], steps, env, ["resources"])


def everything(folder: Path) -> Subject:
    document = {"uri": "demo://resource/static/document/architecture.md"}
    team = {"type": "ref/prompt", "name": "completable-prompt"}
    template = {"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"}
    # Left to its default, the tool that compresses would fetch from the internet.
    data = "data:text/plain,compress%20me"
    steps = [
        Step("tools/list"),
        call("get-roots-list"),
        call("echo", message=PROSE),
        call("get-sum", a=0.1, b=2e-7),
        call("get-env"),
        call("get-tiny-image"),
        call("get-annotated-message", messageType="error", includeImage=True),
        call("get-structured-content", location="Chicago"),
        call("get-resource-links", count=4),
        call("get-resource-reference", resourceType="Text", resourceId=2),
        call("get-resource-reference", resourceType="Blob", resourceId=3),
        call("get-resource-reference", resourceId=-1),
        hearing(call("trigger-long-running-operation", duration=0.15, steps=3), "progress", 3),
        call("trigger-sampling-request", prompt="What is the capital of Poland?", maxTokens=20),
        call("trigger-elicitation-request"),
        call("trigger-url-elicitation", url="http://127.0.0.1/never-opened", elicitationId="e-1"),
        Step("logging/setLevel"),
        hearing(call("toggle-simulated-logging"), "message"),
        call("toggle-simulated-logging"),
        call("gzip-file-as-resource", name="inline.gz", data=data, outputType="resource"),
        call("gzip-file-as-resource", name="linked.gz", data=data, outputType="resourceLink"),
        read("demo://resource/session/linked.gz"),
        Step("resources/list"),
        Step("resources/templates/list"),
        read(document["uri"]),
        read("demo://resource/dynamic/text/7"),
        read("demo://resource/dynamic/blob/8"),
        read("demo://resource/dynamic/text/0"),
        Step("resources/subscribe", document),
        hearing(call("toggle-subscriber-updates"), "resources/updated"),
        call("toggle-subscriber-updates"),
        Step("resources/unsubscribe", document),
        Step("prompts/list"),
        prompt("simple-prompt"),
        prompt("args-prompt", city="Łódź"),
        prompt("args-prompt"),
        prompt("completable-prompt", department="Sales", name="Eve"),
        prompt("resource-prompt", resourceType="Blob", resourceId="5"),
        complete(team, "department", "S"),
        complete(team, "name", "", department="Sales"),
        complete(template, "resourceId", "12"),
    ]
    command = ["node", "--import", Path(__file__).with_name("steady.mjs").as_uri(), node_peer("mcp-server-everything")]
    relay = ["resources", "prompts", "completion", "logging", "sampling", "elicitation", "roots"]
    return Subject(command, steps, {"GREETING": "hello"}, relay)


def git(folder: Path) -> Subject:
    # With the author and the time fixed, commits get the same ids in every run.
    identity = {"NAME": "Anna", "EMAIL": "anna@example.com", "DATE": "1700000000 +0000"}
    env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    notes = folder / "notes.txt"
    notes.write_text("first\n", encoding="utf-8")
    for arguments in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Start"]):
        subprocess.run(["git", *arguments], cwd=folder, env={"PATH": os.environ["PATH"], **env}, check=True)
    notes.write_text(f"first\n{PROSE}", encoding="utf-8")

    def in_repository(name: str, **arguments: object) -> Step:
        return call(f"git_{name}", repo_path=str(folder), **arguments)

    steps = [
        Step("tools/list"),
        in_repository("status"),
        in_repository("diff_unstaged", context_lines=1),
        in_repository("add", files=["notes.txt"]),
        in_repository("diff_staged"),
        in_repository("reset"),
        in_repository("create_branch", branch_name="topic", base_branch=None),
        in_repository("checkout", branch_name="topic"),
        in_repository("checkout", branch_name="absent"),
        in_repository("add", files=["notes.txt"]),
        in_repository("commit", message="Add a line"),
        in_repository("diff", target="main"),
        in_repository("log", max_count=5),
        in_repository("show", revision="HEAD"),
        in_repository("branch", branch_type="local"),
    ]
    return Subject([python_peer("mcp-server-git"), "--repository", str(folder)], steps, env)


def time(folder: Path) -> Subject:
    # None of these zones has summer time, so only the date and the clock can change between two runs.
    steps = [
        Step("tools/list"),
        call("get_current_time", timezone="Asia/Tokyo"),
        call("get_current_time", timezone="Nowhere/Land"),
        call("convert_time", source_timezone="UTC", time="16:30", target_timezone="Asia/Kathmandu"),
    ]
    return Subject([python_peer("mcp-server-time"), "--local-timezone", "UTC"], steps)


# Each fills an empty folder with the server's working files.
SUBJECTS: dict[str, Callable[[Path], Subject]] = {
    subject.__name__: subject for subject in (filesystem, memory, everything, git, time)
}
