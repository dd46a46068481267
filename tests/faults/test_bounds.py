"""Past each limit in docs/limits.md, a gateway whose memory is capped refuses, says why, and goes on serving."""

import json
import resource
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from driver import Api, Bundle, Json, listening
from rig import PATIENCE, python_server, until

MEMORY = 1 << 30
MESSAGE = 16 << 20
FILES = 256

MANIFEST = """
risk.read = { ask = 100, deny = 100 }
risk.write = { ask = 100, deny = 100 }
risk.execute = { ask = 100, deny = 100 }

[upstream.app]
in_process = true
sql_dialect = "postgres"
tool.read = { effect = "read", params.paths.type = "array", targets = { paths = "path" } }
tool.query = { effect = "read", params.sql.type = "string", targets = { sql = "sql" } }
tool.run = { effect = "execute", approval = false, params.script.type = "string", targets = { script = "shell" } }
tool.pay = { effect = "write", approval = true, params.amount.type = "integer" }

[upstream.up]
command = COMMAND
tool.large.effect = "read"
tool.reply.effect = "read"

[agent.a]
tools = ["*"]
paths = ["**"]
tables = ["*"]
commands = ["echo"]
"""


class Gateway:
    def __init__(self, bundle: Bundle, address: str, pid: int, *caller: str) -> None:
        self.bundle, self.address, self.token, self.pid = bundle, address, bundle.token("a", *caller), pid

    def as_user(self, name: str) -> "Gateway":
        return Gateway(self.bundle, self.address, self.pid, "--user", name)

    def connect(self, head: str, body: bytes = b"") -> socket.socket:
        stream = socket.create_connection(("127.0.0.1", int(self.address.rpartition(":")[2])), PATIENCE)
        start = f"POST /v1/decisions HTTP/1.1\r\nHost: {self.address}\r\nAuthorization: Bearer {self.token}\r\n"
        stream.sendall(f"{start}Connection: close\r\n{head}\r\n\r\n".encode() + body)
        return stream

    def post(self, body: str) -> str:
        with self.connect(f"Content-Length: {len(body)}", body.encode()) as stream, stream.makefile() as reply:
            return reply.read()

    def ask(self, tool: str, **arguments: object) -> Json:
        with closing(Api(self.address, self.token)) as api:
            return (api.call if tool.startswith("up.") else api.decide)(tool, arguments)

    def has_read_all(self) -> bool:
        port = f":{int(self.address.rpartition(':')[2]):04X}"
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return all(row[4] == "00000000:00000000" for row in sockets if port in row[1] + row[2] and row[3] == "01")

    def still_serves(self) -> bool:
        return self.ask("app.query", sql="SELECT 1")["decision"] == "allow"


@pytest.fixture(scope="module")
def gateway(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    bundle = Bundle(binary, tmp_path_factory.mktemp("bounds"))
    schema = {"type": "object", "properties": {"count": {}, "result": {}}}
    tools = [{"name": name, "inputSchema": schema} for name in ("large", "reply")]
    bundle.write("script.json", json.dumps({"revision": "2025-11-25", "tools": tools}))
    bundle.write("callgate.toml", MANIFEST.replace("COMMAND", json.dumps(python_server("scripted", "."))))
    bundle.run("pin")
    # The allocator would otherwise reserve a gigabyte at once, which counts against the cap before it is used.
    environment = bundle.env | {"MIMALLOC_ARENA_RESERVE": "64MiB"}
    limited = ["sh", "-c", f'ulimit -n {FILES} && exec "$0" serve --listen 127.0.0.1:0', str(binary)]
    with listening(limited, bundle.folder, environment) as (process, address):
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
        yield Gateway(bundle, address, process.pid)
    assert process.returncode == 0
    assert bundle.report("log", "verify")["decisions"] == bundle.report("replay")["matched"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (lambda: '"' + "x" * MESSAGE + '"', "larger than 16 MiB"),
        (lambda: "[" * 1_000_000, "deeper than 64 levels"),
        (lambda: "[" + "0," * 1_000_000 + "0]", "more than 1000000 values"),
        (lambda: "1e1001", "more than 1000 digits"),
    ],
    ids=["size", "nesting", "values", "digits"],
)
def test_a_message(gateway: Gateway, value: Callable[[], str], cause: str) -> None:
    assert cause in gateway.post(f'{{"tool": "app.read", "arguments": {{"paths": {value()}}}}}')
    assert gateway.still_serves()


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        ("read", lambda: {"paths": [f"f{number}" for number in range(10_001)]}, "scope-target"),
        ("read", lambda: {"paths": ["a/" * 2049]}, "scope-target"),
        ("query", lambda: {"sql": "SELECT 1" + " " * (256 << 10)}, "scope-sql-unreadable"),
        ("query", lambda: {"sql": "SELECT 1" + "+1" * 20_001}, "scope-sql-unreadable"),
        ("query", lambda: {"sql": "SELECT " + "(" * 9000 + "1" + ")" * 9000}, "scope-sql-unreadable"),
        ("query", lambda: {"sql": "SELECT 1 FROM " + ",".join(f"t{n}" for n in range(201))}, "scope-sql-unreadable"),
        ("run", lambda: {"script": "echo " + "x" * (256 << 10)}, "approval-pending"),
        ("run", lambda: {"script": "echo " + "$(echo " * 9000 + ")" * 9000}, "approval-pending"),
        ("run", lambda: {"script": "echo " + "{a,b}" * 9000}, "approval-pending"),
    ],
    ids=["targets", "path", "sql", "sql-tokens", "sql-depth", "sql-tables", "shell", "shell-depth", "shell-braces"],
)
def test_a_target(gateway: Gateway, tool: str, arguments: Callable[[], Json], reason: str) -> None:
    assert gateway.ask(f"app.{tool}", **arguments())["reason"] == reason
    assert gateway.still_serves()


def test_requests_for_approval(gateway: Gateway) -> None:
    reasons = [gateway.ask("app.pay", amount=amount)["reason"] for amount in range(101)]
    assert (reasons[0], reasons[-1]) == ("approval-pending", "approval-limit")


def test_a_result(gateway: Gateway) -> None:
    answer = gateway.ask("up.large", count=(64 << 20) + 1)
    assert (answer["outcome"], "64 MiB" in answer["message"]) == ("withheld", True)
    assert gateway.ask("up.large", count=1)["outcome"] == "ok"


def test_values_to_mask(gateway: Gateway) -> None:
    text = " ".join(f"p{number}@poczta.pl" for number in range(100_001))
    answer = gateway.ask("up.reply", result=json.dumps({"content": [{"type": "text", "text": text}]}))
    assert (answer["outcome"], answer["reason"]) == ("withheld", "dlp-oversize")


def test_a_head(gateway: Gateway) -> None:
    with gateway.connect("Padding: " + "x" * (64 << 10)) as stream:
        assert stream.recv(12) == b"HTTP/1.1 431"


def test_large_messages_crowd_out_neither_small_ones_nor_another_caller(gateway: Gateway) -> None:
    large = json.dumps({"tool": "app.query", "arguments": {"sql": "SELECT 1"}}) + " " * (4 << 20)
    second, third = gateway.as_user("second"), gateway.as_user("third")

    def take_share(caller: Gateway) -> None:
        for _ in range(8):
            unfinished.enter_context(caller.connect(f"Content-Length: {MESSAGE}", bytes(MESSAGE - 1)))
        until(gateway.has_read_all)
        assert caller.post(large).startswith("HTTP/1.1 503")

    with ExitStack() as unfinished:
        take_share(gateway)
        assert '"allow"' in third.post(large)
        take_share(second)
        assert "too many large messages" in third.post(large)
        assert gateway.still_serves()
    until(lambda: '"allow"' in gateway.post(large))


def test_more_connections_than_files_wait_and_leave_descriptors_for_calls(gateway: Gateway) -> None:
    with closing(Api(gateway.address, gateway.token)) as early, ExitStack() as crowd:
        assert early.decide("app.query", {"sql": "SELECT 1"})["decision"] == "allow"
        for _ in range(FILES):
            crowd.enter_context(gateway.connect("Content-Length: 1"))
        assert early.call("up.large", {"count": 1})["outcome"] == "ok"
        assert len(list(Path(f"/proc/{gateway.pid}/fd").iterdir())) < FILES / 2
    assert gateway.still_serves()
