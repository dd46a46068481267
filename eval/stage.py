"""Puts tool definitions behind callgate, and watches what reaches them."""

import json
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from driver import Bundle, Json, quoted

AGENT = "evaluation"
SERVER = Path(__file__).resolve().with_name("tool_server.py")
CALL_LOG = "calls.jsonl"


def canonical(value: object) -> str:
    """A form to compare by. Python's own equality takes 1, 1.0 and true for the same value."""
    return json.dumps(value, sort_keys=True)


def server_command(home: Path, upstream: str, tools: list[Json]) -> list[str]:
    """Starts a server that offers these tools."""
    definitions = home / f"{upstream}.json"
    definitions.write_text(json.dumps(tools))
    return [sys.executable, "-S", str(SERVER), upstream, str(definitions), str(home / CALL_LOG)]


class Stage:
    """A bundle, not yet pinned, that grants every tool to one agent.

    The n-th definition of a name goes to the n-th upstream, whose prefix keeps the names apart for clients.
    """

    def __init__(self, binary: Path, home: Path, tools: Iterable[Json]) -> None:
        self.bundle = Bundle(binary, home)
        self._log = home / CALL_LOG
        self._log.touch()
        self._read = 0
        self._ids: dict[str, str] = {}

        upstreams: defaultdict[str, list[Json]] = defaultdict(list)
        seen: Counter[str] = Counter()
        for key, tool in {canonical(tool): tool for tool in tools}.items():
            seen[tool["name"]] += 1
            upstream = f"u{seen[tool['name']]}"
            upstreams[upstream].append(tool)
            self._ids[key] = f"{upstream}.{tool['name']}"

        lines = []
        for upstream, offered in upstreams.items():
            command = server_command(home, upstream, offered)
            lines += [f"[upstream.{upstream}]", f"command = {quoted(command)}", f'prefix = "{upstream}_"']
            lines += [f"tool.{quoted(tool['name'])} = {{ {settings(tool)} }}" for tool in offered]
        lines += [f"[agent.{AGENT}]", f"tools = {quoted([f'{upstream}.*' for upstream in upstreams])}"]
        # One caller makes all the refused calls of a set, which would rightly escalate it.
        lines += ["[risk]", "write = { ask = 100, deny = 100 }"]
        self.bundle.write("callgate.toml", "\n".join(lines) + "\n")

    def tool_id(self, tool: Json) -> str:
        return self._ids[canonical(tool)]

    def received(self) -> list[Json]:
        """The calls that reached any upstream since this was last asked."""
        with self._log.open("rb") as log:
            log.seek(self._read)
            lines = log.readlines()
            self._read = log.tell()
        return [json.loads(line) for line in lines]


@contextmanager
def staged(binary: Path, tools: Iterable[Json]) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="callgate-eval-") as home:
        yield Stage(binary, Path(home), tools)


def settings(tool: Json) -> str:
    """What an operator would declare. Neither effect needs approval."""
    effect = "write" if (tool.get("annotations") or {}).get("readOnlyHint") is False else "read"
    takes_password = "password" in tool["inputSchema"].get("properties", {})
    return f'effect = "{effect}"' + (', accepts = [{ class = "password", field = "password" }]' * takes_password)
