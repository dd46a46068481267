"""Keeps one `callgate serve` under load while readers stall, upstreams crash, the bundle changes and the disk fills.

It mounts a small disk of its own, so it needs Linux's `unshare`, and tests/ on PYTHONPATH for the scripted servers.
"""

import argparse
import itertools
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from driver import Api, Bundle, Json, default_binary, listening
from rig import json_lines, python_server

ROUND = 60  # seconds in which every fault happens once
CALLERS = 4
TOOL = {"inputSchema": {"type": "object", "properties": {"tag": {}, "count": {}, "result": {}}}}
TOOLS = ["crash", "echo", "large", "reply"]


class Soak:
    def __init__(self, binary: Path, home: Path) -> None:
        self.bundle, self.home, self.disk = Bundle(binary, home), home, home / "disk"
        self.bundle.env["CALLGATE_STATE"] = str(self.disk / "state")
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", self.disk], check=True)
        self.answers: list[Json] = []
        self.ended, self.tags = threading.Event(), itertools.count()
        self.address = ""
        manifest = ['environment = "soak"', 'agent.a.tools = ["*"]', "risk.read = { ask = 100, deny = 100 }"]
        for name in ("steady", "shaky"):
            (home / name).mkdir()
            script = {"revision": "2025-11-25", "tools": [{"name": tool, **TOOL} for tool in TOOLS]}
            (home / name / "script.json").write_text(json.dumps(script))
            command = json.dumps(python_server("scripted", home / name))
            manifest += [f"[upstream.{name}]", f"command = {command}", f'prefix = "{name}_"']
            manifest += [f'tool.{tool}.effect = "read"' for tool in TOOLS]
        self.bundle.write("callgate.toml", "\n".join(manifest))
        self.write_rule(0)
        self.bundle.run("pin")
        self.tokens = [self.bundle.token("a", "--user", f"user{number}") for number in range(CALLERS)]

    def write_rule(self, number: int) -> None:
        rule = f'forbid (principal, action, resource) when {{ context.environment == "round {number}" }};'
        self.bundle.write("rules.cedar", f"permit (principal, action, resource);\n{rule}")

    def call(self, api: Api, tool: str, **arguments: object) -> None:
        answer = api.call(tool, {"tag": f"t{next(self.tags)}", **arguments})
        self.answers.append({key: answer.get(key) for key in ("reason", "outcome", "record")})

    def keep_calling(self, token: str) -> None:
        while not self.ended.is_set():
            with closing(Api(self.address, token)) as api:
                for number in range(20):
                    result = {"content": [{"type": "text", "text": f"Write to person{number}@poczta.pl"}]}
                    self.call(api, "steady.reply", result=json.dumps(result))
                    self.call(api, "shaky.echo")
                    self.call(api, "steady.unknown" if number == 0 else "steady.echo")
                    time.sleep(0.2)

    def ask_for_much(self) -> socket.socket:
        body = json.dumps({"tool": "steady.large", "arguments": {"tag": f"t{next(self.tags)}", "count": 8 << 20}})
        head = f"POST /v1/calls HTTP/1.1\r\nHost: {self.address}\r\nAuthorization: Bearer {self.tokens[0]}"
        stream = socket.create_connection(("127.0.0.1", int(self.address.rpartition(":")[2])), timeout=30)
        stream.sendall(f"{head}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        return stream

    def play_round(self, number: int, stalled: ExitStack) -> None:
        """The reader that stalls is never closed from this side."""
        stalled.enter_context(self.ask_for_much())
        with self.ask_for_much() as slow:
            while slow.recv(1 << 16):
                time.sleep(0.1)
        with closing(Api(self.address, self.tokens[0])) as api:
            self.call(api, "shaky.crash")
        self.write_rule(number)
        self.bundle.run("reload")
        with suppress(OSError), (self.disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))
        time.sleep(10)
        (self.disk / "filler").unlink()

    def audit(self) -> None:
        lines = [json.loads(line) for line in self.bundle.run("log", "export", "--payloads").stdout.splitlines()]
        records = [line["record"] for line in lines if "record" in line]
        decisions = [line for line in lines if line.get("record", {}).get("kind") == "decision"]
        allowed = [line for line in decisions if line["record"]["body"]["decision"] == "allow"]
        judged = {json.loads(line["payload"])["call"]["arguments"]["tag"] for line in allowed}
        events = [event for name in ("steady", "shaky") for event in json_lines(self.home / name / "events.jsonl")]
        calls = [event["message"] for event in events if event.get("message", {}).get("method") == "tools/call"]
        ran = [call["params"]["arguments"]["tag"] for call in calls]
        ended = {record["links"]["decision"] for record in records if record["kind"] == "outcome"}
        assert len(ran) == len(set(ran)), "a call ran twice"
        assert set(ran) <= judged, "a call ran with no record"
        assert {answer["record"] for answer in self.answers} <= {None, *(record["id"] for record in records)}
        assert ended == {line["record"]["id"] for line in allowed}, "an allowed call has no outcome"
        self.bundle.audit(len(decisions))
        print(f"{len(decisions):,} decisions verify and replay. Answers:")
        for kind, count in Counter((answer["reason"], answer["outcome"]) for answer in self.answers).most_common():
            print(f"  {count:>7,} {' '.join(filter(None, kind))}")


def usage(pid: int) -> tuple[float, int]:
    """MiB of memory that no file backs, and open descriptors."""
    status = Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2]
    return int(status.split()[0]) / 1024, len(list(Path(f"/proc/{pid}/fd").iterdir()))


def run(soak: Soak, rounds: int) -> None:
    bundle, samples = soak.bundle, []
    serve = listening([str(bundle.binary), "serve", "--listen", "127.0.0.1:0"], bundle.folder, bundle.env)
    with serve as (process, soak.address), ExitStack() as stalled, ThreadPoolExecutor() as pool:
        callers = [pool.submit(soak.keep_calling, token) for token in soak.tokens]
        try:
            for number in range(1, rounds + 1):
                end = time.monotonic() + ROUND
                soak.play_round(number, stalled)
                time.sleep(max(0, end - time.monotonic()))
                samples.append(usage(process.pid))
                print("round {}: {:.0f} MiB, {} descriptors".format(number, *samples[-1]), flush=True)
        finally:
            soak.ended.set()
        for caller in callers:
            caller.result()
    soak.audit()
    third = max(1, rounds // 3)
    for name, series in zip(("MiB", "descriptors"), zip(*samples, strict=True), strict=True):
        first, last = statistics.median(series[:third]), statistics.median(series[-third:])
        print(f"{name}: {first:.0f} in the first third, {last:.0f} in the last")
        assert last <= first * 1.25, "it grows"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callgate", type=Path, default=default_binary())
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--within", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.within:
        return run(Soak(options.callgate.resolve(), options.within), options.minutes)
    with tempfile.TemporaryDirectory(prefix="callgate-soak-") as home:
        status = subprocess.call(["unshare", "-rm", sys.executable, *sys.argv, "--within", home])
    sys.exit(status)


if __name__ == "__main__":
    main()
