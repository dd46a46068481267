"""Times each command, endpoint and console page at one size and at ten times that size.

The large side has 1,000 tools with a rule each, 10,000 callers, 30,000 decisions, and messages of 10 MB. It needs
tests/ on PYTHONPATH for the scripted server.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from driver import Api, Bundle, Json, default_binary
from rig import python_server, until

Work = dict[str, Callable[[], object]]

COMMANDS = [
    "check", "pin --check", "reload", "test", "risk a", "token list", "session list", "approvals list", "rules",
    "learn", "summary", "replay", "diff .", "log status", "log verify", "log export --payloads", "log tail",
    "log search --user user7", "log show 500", "log checkpoint", "doctor --agent a",
]  # fmt: skip
PAGES = ["approvals", "decisions", "questions", "sessions", "agents", "agents/a", "rules", "upstreams"]
API = ["approvals", "sessions", "decisions", "agents/a/risk"]
SCHEMA = {
    "type": "object",
    "properties": {"count": {"type": "integer"}, "result": {}, "rows": {"type": "array", "items": {"type": "object"}}},
}
WORDS = {
    "Polish": "zażółć gęślą jaźń pociąg do Łodzi odjeżdża o 7:45 z peronu trzeciego, opóźnienie może ulec zmianie.",
    "Persian": "قطار تهران ساعت ۷:۴۵ از سکوی سوم حرکت می‌کند و ممکن است ۱۵ دقیقه تأخیر داشته باشد.",  # noqa: RUF001
}


def texts(size: int) -> Iterator[tuple[str, str]]:
    chance = random.Random(1)
    for name, words in WORDS.items():
        yield name, " ".join(chance.choices(words.split(), k=size // 9))
    rows = [{"id": number, "load": chance.random(), "free": chance.randrange(10**6)} for number in range(size // 60)]
    yield "numbers", json.dumps(rows)
    yield "addresses", "".join(f"{f'person{number}@poczta.pl':<199}\n" for number in range(size // 200))


def prepare(bundle: Bundle, tools: int) -> None:
    names = ["reply", *(f"tool{number}" for number in range(tools))]
    script = {"revision": "2025-11-25", "tools": [{"name": name, "inputSchema": SCHEMA} for name in names]}
    bundle.write("up/script.json", json.dumps(script))
    bundle.write("own/script.json", json.dumps({**script, "tools": [{"name": "reply", "inputSchema": SCHEMA}]}))
    manifest = ['agent.a.tools = ["up.*"]', 'agent.b.tools = ["own.*"]']
    for upstream, declared in (("up", names), ("own", names[:1])):
        manifest += [f"[upstream.{upstream}]", f"command = {json.dumps(python_server('scripted', upstream))}"]
        manifest += [f'tool.{name}.effect = "read"' for name in declared]
    bundle.write("callgate.toml", "\n".join(manifest))
    when = "when { context.args has count && context.args.count > 500 }"
    rules = [f'@id("{name}") forbid (principal, action == Action::"up.{name}", resource) {when};' for name in names]
    bundle.write("rules.cedar", "\n".join(["permit (principal, action, resource);", *rules]))
    cases = [f'[[case]]\nname = "{name}"\nagent = "a"\ntool = "up.{name}"\nexpect = "allow"\n' for name in names]
    bundle.write("callgate.test.toml", "".join(cases))
    bundle.run("pin")


def fetch(address: str, path: str, headers: dict[str, str], body: str | None = None) -> str:
    """Gives the cookie that is set, if any."""
    with closing(HTTPConnection(address, timeout=120)) as connection:
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        text = response.read()
        assert response.status in (200, 303), (path, response.status, text[:200])
        return response.getheader("Set-Cookie", "")


@contextmanager
def serving(bundle: Bundle) -> Iterator[list[str]]:
    """Yields the addresses of the console, the metrics and the agents' listener."""
    flags = [f"--{listener}=127.0.0.1:0" for listener in ("listen", "console", "metrics")]
    output = bundle.folder / "serve.log"
    with (
        output.open("w") as sink,
        subprocess.Popen([bundle.binary, "serve", *flags], cwd=bundle.folder, env=bundle.env, stderr=sink) as process,
    ):
        try:
            until(lambda: "listening on" in output.read_text())
            yield re.findall(r"http://([\d.:]+)", output.read_text())
        finally:
            process.terminate()


def populate(gateway: str, launcher: Api, scale: int) -> None:
    for number in range(1000 * scale):
        token = launcher.post("/api/tokens", {"agent": "a", "user": f"user{number}", "ttl": "2h"})["token"]
        with closing(Api(gateway, token)) as caller:
            for count in (1, 2, 501):
                caller.decide(f"up.tool{number % (100 * scale)}", {"count": count})


def call(gateway: str, token: str, path: str, arguments: Json) -> Callable[[], object]:
    body = json.dumps({"tool": "own.reply", "arguments": arguments}, ensure_ascii=False).encode()

    def send() -> None:
        with closing(HTTPConnection(gateway, timeout=120)) as connection:
            connection.request("POST", path, body, {"Authorization": f"Bearer {token}"})
            start = connection.getresponse().read()[:300]
            assert b'"reason":"allowed"' in start, start

    return send


def work(bundle: Bundle, addresses: list[str], scale: int) -> Work:
    console, metrics, gateway = addresses
    admin = bundle.run("operator", "issue", "olga", "--role", "admin").stdout.strip()
    with closing(Api(console, admin)) as launcher:
        populate(gateway, launcher, scale)
    bundle.run("log", "tail")
    bundle.run("log", "search")
    signed_in = fetch(console, "/signin", {"Origin": f"http://{console}"}, urlencode({"token": admin, "next": "/"}))
    [(cookie, root)] = re.findall(r"^(\S+); Path=(\S+)/;", signed_in)
    agent, operator = ({"Authorization": f"Bearer {token}"} for token in (bundle.token("a"), admin))
    listing = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    all_work: Work = {
        f"callgate {line}": partial(bundle.run, *line.split(), status=int(line.startswith(("doctor", "rules"))))
        for line in COMMANDS
    }
    all_work |= {f"Console /{page}": partial(fetch, console, f"{root}/{page}", {"Cookie": cookie}) for page in PAGES}
    all_work |= {f"GET /api/{path}": partial(fetch, console, f"/api/{path}", operator) for path in API}
    all_work["GET /metrics"] = partial(fetch, metrics, "/metrics", {})
    all_work["GET /v1/tools"] = partial(fetch, gateway, "/v1/tools", agent)
    all_work["MCP tools/list"] = partial(fetch, gateway, "/mcp", agent, listing)
    token = bundle.token("b")
    for name, text in texts(scale * 1_000_000):
        result = json.dumps({"content": [{"type": "text", "text": text}]}, ensure_ascii=False)
        all_work[f"A decision on {name}"] = call(gateway, token, "/v1/decisions", {"result": text})
        all_work[f"A call that echoes {name}"] = call(gateway, token, "/v1/calls", {"result": result})
    return all_work


def milliseconds(step: Callable[[], object]) -> float:
    began = time.perf_counter()
    step()
    return (time.perf_counter() - began) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callgate", type=Path, default=default_binary())
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="callgate-eval-") as home:
        small, large = (Bundle(options.callgate.resolve(), Path(home, name)) for name in ("small", "large"))
        prepare(small, 100)
        prepare(large, 1000)
        with serving(small) as near, serving(large) as far:
            sides = [work(small, near, 1), work(large, far, 10)]
            print("| Work | Small, ms | Large, ms | Growth |\n|---|--:|--:|--:|")
            for name in sides[0]:
                rounds = [[milliseconds(side[name]) for side in sides] for _ in range(options.rounds)]
                less, more = map(statistics.median, zip(*rounds, strict=True))
                print(f"| {name} | {less:,.1f} | {more:,.1f} | {more / less:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
