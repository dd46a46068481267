"""Three nodes behind nginx on one PostgreSQL, under load, while nodes are killed and the database is restarted."""

import json
import random
import signal
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from driver import Bundle, Json
from organisation.office import STORE, Node, send, stand_in, status
from rig import until
from sql.servers import Server, free_port, program

BUDGET = 40
MOST_CALLS = 20_000

MANIFEST = """
[upstream.shop]
http = "{shop}"
[upstream.shop.tool.look]
effect = "read"
description = "Looks"
request = {{ path = "/look", query = {{ n = "{{n}}" }}, fields = ["done"] }}
params.n = {{ type = "string" }}
[upstream.shop.tool.open]
effect = "read"
description = "Opens"
approval = true
request = {{ path = "/open", query = {{ n = "{{n}}" }}, fields = ["done"] }}
params.n = {{ type = "string" }}
[agent.busy]
tools = ["shop.look"]
[agent.asking]
tools = ["shop.open"]
[agent.thrifty]
tools = ["shop.look"]
rate = "{budget}/30d"
"""

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    upstream gates {{ {servers} }}
    server {{ listen {address}; location / {{ proxy_pass http://gates; proxy_set_header Host $http_host; }} }}
}}
"""


@contextmanager
def balancer(home: Path, nodes: list[Node]) -> Iterator[str]:
    address, servers = f"127.0.0.1:{free_port()}", [f"server {node.addresses[0]} max_fails=0;" for node in nodes]
    (home / "nginx.conf").write_text(NGINX.format(address=address, servers=" ".join(servers)))
    with subprocess.Popen([program("nginx"), "-p", home, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            until(lambda: status(f"http://{address}/readyz") == 200)
            yield f"http://{address}"
        finally:
            process.terminate()


class Load:
    """Agents that call until they are told to stop, and an approver who agrees to each call once."""

    def __init__(self, bundle: Bundle, url: str, nodes: list[Node]) -> None:
        self.url, self.nodes, self.numbers, self.stop = url, nodes, count(), threading.Event()
        self.tokens = {agent: bundle.token(agent) for agent in ("busy", "asking", "thrifty")}
        self.operator = bundle.run("operator", "issue", "ewa").stdout.strip()
        self.answers: list[Json] = []

    def post(self, url: str, token: str, body: Json) -> Any:  # noqa: ANN401 (any JSON)
        try:
            answer = send(url, token, body)
        except (OSError, HTTPException):
            return {}
        # A token that cannot be looked up gets 503.
        return {"reason": answer.json["error"]} if answer.status == 503 else answer.json if answer.status == 200 else {}

    def call(self, agent: str, tool: str, number: str) -> Json:
        body = {"tool": f"shop.{tool}", "arguments": {"n": number}}
        answer: Json = self.post(f"{self.url}/v1/calls", self.tokens[agent], body)
        self.answers.append(answer)
        return answer

    def work(self, agent: str) -> None:
        rng = random.Random(agent)
        while not self.stop.wait(0.1 if agent == "thrifty" else 0.002) and len(self.answers) < MOST_CALLS:
            number = f"{agent}-{next(self.numbers)}"
            if agent != "asking":
                self.call(agent, "look", number)
            elif approval := self.call(agent, "open", number).get("approval"):
                self.post(f"{rng.choice(self.nodes).console}/api/approvals/{approval}/approve", self.operator, {})
                with ThreadPoolExecutor(4) as racers:
                    answers = list(racers.map(self.call, [agent] * 4, ["open"] * 4, [number] * 4))
                # The losers' new request would otherwise use up the caller's share of pending ones.
                for again in {answer["approval"] for answer in answers if answer.get("decision") == "pending"}:
                    self.post(f"{rng.choice(self.nodes).console}/api/approvals/{again}/reject", self.operator, {})

    def goes_on(self, reason: str = "allowed") -> None:
        start = len(self.answers)
        until(lambda: sum(answer.get("reason") == reason for answer in self.answers[start:]) >= 60)


def test_nothing_runs_twice_over_budget_or_unrecorded(
    bundle: Bundle, database: Server, node: Callable[..., Node]
) -> None:
    ran: list[str] = []

    def shop(request: BaseHTTPRequestHandler, _: bytes) -> tuple[int, dict[str, str], object]:
        ran.append(parse_qs(urlsplit(request.path).query)["n"][0])
        return 200, {}, {"done": True}

    nodes = [node() for _ in range(3)]
    with stand_in(shop) as address:
        bundle.write("callgate.toml", MANIFEST.format(shop=address, budget=BUDGET) + STORE)
        for number, one in enumerate(nodes):
            one.env = {"CALLGATE_STATE": str(bundle.folder.parent / f"node-{number}")}
            one.start()
        with balancer(bundle.folder.parent, nodes) as url, ThreadPoolExecutor(8) as pool:
            load = Load(bundle, url, nodes)
            agents = [pool.submit(load.work, agent) for agent in ["busy"] * 3 + ["thrifty"] * 3 + ["asking"] * 2]
            try:
                for one, stop in zip(nodes, (signal.SIGINT, signal.SIGQUIT, None), strict=True):
                    load.goes_on()
                    one.kill()
                    load.goes_on()
                    one.start()
                    if stop and database.process:
                        database.process.send_signal(stop)
                        database.process.wait()
                        load.goes_on("record-unavailable")
                        until(lambda: all(status(f"{node.url}/readyz") == 503 for node in nodes))
                        database.start()
                        until(lambda: all(status(f"{node.url}/readyz") == 200 for node in nodes))
                load.goes_on("scope-rate")
            finally:
                load.stop.set()
            assert [agent.result() for agent in agents] == [None] * 8

    by_agent = Counter(number.split("-")[0] for number in ran)
    assert len(ran) == len(set(ran)), "an approval was used twice"
    assert by_agent["asking"] > 0
    assert 0 < by_agent["thrifty"] <= BUDGET
    text = bundle.run("log", "export", "--payloads").stdout
    lines = [line for line in map(json.loads, text.splitlines()) if "record" in line]
    allowed = [line for line in lines if line["record"]["body"].get("decision") == "allow"]
    numbers = Counter(json.loads(line["payload"])["call"]["arguments"]["n"] for line in allowed)
    assert set(ran) <= set(numbers), "a call ran without its record"
    assert max(numbers.values()) == 1
    assert sum(number.startswith("thrifty") for number in numbers) == BUDGET
    assert {answer["record"] for answer in load.answers if answer.get("record")} <= {
        line["record"]["id"] for line in lines
    }
    assert len({line["record"]["node"] for line in allowed}) == 6

    export = bundle.write("export.jsonl", text)
    verified = bundle.report("log", "verify", export, "--key", bundle.run("log", "key").stdout.strip())
    assert bundle.report("replay", export)["matched"] == verified["decisions"]
    print(f"{verified['decisions']} decisions; {by_agent} ran")
