"""Puts callgate between scripted servers and raw clients, and ends all of them afterwards."""

import json
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from driver import Bundle, Json, listening
from faults.client import NEW, OLD, OLDEST, Client, HttpClient, StdioClient
from rig import PATIENCE, json_lines, python_server, until

EVERYTHING = ["resources", "prompts", "completion", "logging", "sampling", "elicitation", "roots"]
ANYTHING = {"type": "object", "properties": {"tag": {"type": "string"}}, "additionalProperties": True}
TOOLS = ["announce", "ask", "crash", "echo", "emit", "environment", "flood", "gather", "hold", "large", "reply"]


@dataclass(frozen=True)
class Route:
    """The way from a client to a server: each has a transport and a revision."""

    door: str = "http"
    client: str = OLD
    transport: str = "stdio"
    server: str = OLD

    def __str__(self) -> str:
        return f"{self.door}-{self.client[:4]}-to-{self.transport}-{self.server[:4]}"


SIDES = [(transport, revision) for transport in ("stdio", "http") for revision in (OLD, NEW)]


def over(*routes: Route) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("route", routes, ids=str)


every_route = over(*(Route(*near, *far) for near in SIDES for far in SIDES), Route("stdio", OLDEST, "stdio", OLDEST))
# Each kind of client, each kind of server and each pairing of generations, once.
PAIRINGS = [
    Route("stdio", OLD, "http", OLD),
    Route("http", OLD, "stdio", NEW),
    Route("http", NEW, "stdio", OLD),
    Route("stdio", NEW, "http", NEW),
]
each_pairing = over(*PAIRINGS)
each_door = over(Route("stdio"), Route("http"))


def tool(name: str, **members: object) -> Json:
    return {"name": name, "description": "Does it.", "inputSchema": ANYTHING, **members}


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(member)}" for key, member in value.items()) + " }"
    return json.dumps(value)


class Upstream:
    """A scripted server. `settings` is its table in the manifest."""

    def __init__(self, folder: Path, transport: str, script: Json, running: ExitStack) -> None:
        self.folder, self._script, self._running = folder, {}, running
        self._port = "0"
        folder.mkdir()
        self.script(**script)
        self.settings: Json = {"tool": {item["name"]: {"effect": "read"} for item in script["tools"]}}
        if transport == "stdio":
            # It needs no installed package, and starts sooner for not looking.
            self.settings["command"] = [sys.executable, "-S", *python_server("scripted", folder)[1:]]
        else:
            self.start()

    def script(self, **changes: object) -> None:
        self._script |= changes
        draft = self.folder / "draft.json"
        draft.write_text(json.dumps(self._script))
        draft.replace(self.folder / "script.json")

    def start(self) -> None:
        """Starts an HTTP server, on its earlier port if it had one."""
        server = listening(python_server("scripted_http", self.folder, self._port), self.folder)
        self._process, address = self._running.enter_context(server)
        self._port = address.rpartition(":")[2]
        self.settings["url"] = f"{'https' if 'certificate' in self._script else 'http'}://{address}/mcp"

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def release(self, tag: str) -> None:
        (self.folder / f"released-{tag}").touch()

    def events(self, kind: str) -> list[Json]:
        return [event for event in json_lines(self.folder / "events.jsonl") if event["event"] == kind]

    def arrivals(self, method: str = "tools/call") -> list[Json]:
        return [event for event in self.events("received") if event["message"].get("method") == method]

    def received(self, method: str = "tools/call") -> list[Json]:
        return [event["message"].get("params", {}) for event in self.arrivals(method)]

    def tags(self) -> list[str]:
        """The tags of the calls that arrived, in order."""
        return [params["arguments"]["tag"] for params in self.received() if "tag" in params.get("arguments", {})]

    def await_calls(self, *tags: str) -> None:
        until(lambda: set(tags) <= set(self.tags()))

    def cancelled(self) -> list[str]:
        return [event["tag"] for event in self.events("cancelled") if event["method"] == "tools/call"]

    def heard(self) -> str:
        return json.dumps(self.events("received") + self.events("turned-away"))


class Stand:
    """Both `anna` and `bob` are granted every tool, unless a test says otherwise before `load`."""

    def __init__(self, bundle: Bundle, route: Route, running: ExitStack) -> None:
        self.bundle, self.route, self._running = bundle, route, running
        self.upstreams: dict[str, Upstream] = {}
        self.agents: dict[str, Json] = {"anna": {"tools": ["*"]}, "bob": {"tools": ["*"]}}
        self.server: subprocess.Popen[bytes] | None = None
        self._address = ""
        self._clients: list[Client] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._tokens: dict[tuple[str, ...], str] = {}
        self._stderr = bundle.folder.parent / "stderr"
        self._stderr.touch()

    def upstream(self, name: str = "up", script: Json | None = None, **settings: object) -> Upstream:
        usual = {"revision": self.route.server, "tools": [*map(tool, TOOLS)]}
        script = usual | {"prompts": [], "resources": [], "resourceTemplates": []} | (script or {})
        upstream = Upstream(self.bundle.folder.parent / name, self.route.transport, script, self._running)
        upstream.settings |= settings
        self.upstreams[name] = upstream
        return upstream

    def write(self) -> None:
        tables = {f"upstream.{name}": upstream.settings for name, upstream in self.upstreams.items()}
        tables |= {f"agent.{name}": agent for name, agent in self.agents.items()}
        lines = []
        for name, table in tables.items():
            lines += [f"[{name}]", *(f"{key} = {toml(value)}" for key, value in table.items())]
        self.bundle.write("callgate.toml", "\n".join(lines) + "\n")

    def load(self) -> None:
        self.write()
        self.bundle.run("pin")

    def simple(self, script: Json | None = None, **settings: object) -> Upstream:
        """Loads a bundle with one upstream, `up`."""
        upstream = self.upstream("up", script, **settings)
        self.load()
        return upstream

    def forbid(self, action: str, condition: str = "true") -> None:
        rule = f'forbid (principal, action == Action::"{action}", resource) when {{ {condition} }};'
        self.bundle.write("rules.cedar", f"permit (principal, action, resource);\n{rule}\n")

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        with self._stderr.open("ab") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
            process = subprocess.Popen(
                [self.bundle.binary, *arguments], cwd=self.bundle.folder, env=self.bundle.env, **pipes
            )
        self._processes.append(process)
        return process

    def stderr(self) -> str:
        """All that the processes from `spawn` have said."""
        return self._stderr.read_text(errors="replace")

    def address(self) -> str:
        if not self.server:
            self.server = self.spawn("serve", "--listen", "127.0.0.1:0")
            until(lambda: self.server.poll() is not None or "\n" in self.stderr().partition("listening on http://")[2])
            assert self.server.poll() is None, self.stderr()
            self._address = self.stderr().partition("listening on http://")[2].split()[0]
        return self._address

    def token(self, *caller: str) -> str:
        if caller not in self._tokens:
            self._tokens[caller] = self.bundle.run("token", "issue", *caller).stdout.strip()
        return self._tokens[caller]

    def connect(
        self,
        agent: str = "anna",
        *,
        user: str | None = None,
        door: str | None = None,
        upstream: str | None = None,
        capabilities: Json | None = None,
    ) -> Client:
        caller = ["--agent", agent, *(["--user", user] if user else [])]
        if (door or self.route.door) == "stdio":
            process = self.spawn("mcp", *caller, *(["--upstream", upstream] if upstream else []))
            client = StdioClient(process, self.route.client, capabilities or {})
        else:
            path = f"/mcp/{upstream}" if upstream else "/mcp"
            client = HttpClient(self.address(), path, self.token(*caller), self.route.client, capabilities or {})
        self._clients.append(client)
        client.greet()
        return client

    def process_of(self, client: Client) -> subprocess.Popen[bytes]:
        return client.process if isinstance(client, StdioClient) else self.server

    def bodies(self, kind: str) -> list[Json]:
        return [record["body"] for record in self.bundle.records(kind)]

    def decisions(self) -> list[tuple[str, str]]:
        """Each decision's tool, with `allow` or the reason for the denial."""
        bodies = self.bodies("decision")
        return [(body["tool"], "allow" if body["decision"] == "allow" else body["reason"]) for body in bodies]

    def outcomes(self, count: int) -> list[str]:
        """The statuses of the outcomes, once so many are recorded."""
        return until(lambda: len(bodies := self.bodies("outcome")) >= count and [body["status"] for body in bodies])

    def stop(self) -> None:
        try:
            for client in self._clients:
                client.close()
            for process in self._processes:
                process.terminate()
            for process in self._processes:
                process.wait(PATIENCE)
        finally:
            for process in self._processes:
                process.kill()
                process.wait()

    def audit(self) -> None:
        """Whatever happened, nothing panicked, the log verifies, and every decision replays."""
        assert "panicked" not in self.stderr()
        if self._clients:
            assert self.bundle.report("log", "verify")["decisions"] == self.bundle.report("replay")["matched"]
