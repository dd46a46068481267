"""What the tests of an organisation's deployment share: plain requests, a shared store, and nodes."""

import json
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.message import Message
from http.client import HTTPConnection, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from driver import Bundle
from rig import PATIENCE, until
from sql.servers import free_port

STORE = '[store]\npostgres = { env = "CALLGATE_DATABASE" }\n'


@dataclass
class Answer:
    status: int
    headers: Message
    text: str

    @property
    def json(self) -> Any:  # noqa: ANN401 (any JSON)
        return json.loads(self.text)


def send(url: str, token: str = "", body: object = None, tls: ssl.SSLContext | None = None, **headers: str) -> Answer:
    """A POST if there is a body, which is JSON unless it is text."""
    parts = urlsplit(url)
    assert parts.hostname in ("127.0.0.1", "localhost"), url
    fields = {"content-type": "application/json", **({"authorization": f"Bearer {token}"} if token else {})}
    fields |= {name.replace("_", "-"): value for name, value in headers.items()}
    plain = HTTPConnection(parts.netloc, timeout=PATIENCE)
    with closing(HTTPSConnection(parts.netloc, timeout=PATIENCE, context=tls) if tls else plain) as connection:
        payload = None if body is None else body if isinstance(body, str) else json.dumps(body)
        connection.request("GET" if body is None else "POST", f"{parts.path}?{parts.query}", payload, fields)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


def status(url: str) -> int:
    """0 while nothing listens."""
    try:
        return send(url).status
    except OSError:
        return 0


class Node:
    """One `serve` on fixed ports, which can be killed and started again."""

    def __init__(self, bundle: Bundle, *flags: str) -> None:
        self.bundle, self.flags = bundle, flags
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(3)]
        self.url, self.console, self.metrics = (f"http://{address}" for address in self.addresses)
        self.log = bundle.folder.parent / f"{self.addresses[0]}.log"
        self.env: dict[str, str] = {}
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        ports = [
            word for pair in zip(("--listen", "--console", "--metrics"), self.addresses, strict=True) for word in pair
        ]
        command = [str(self.bundle.binary), "serve", *ports, *self.flags]
        with self.log.open("ab") as sink:
            env = self.bundle.env | self.env
            process = subprocess.Popen(command, cwd=self.bundle.folder, env=env, stdin=subprocess.DEVNULL, stderr=sink)
        self.process = process
        until(lambda: process.poll() is not None or status(f"{self.metrics}/readyz") == 200)
        assert process.poll() is None, self.log.read_text()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def decide(self, token: str, tool: str, **arguments: object) -> Any:  # noqa: ANN401 (any JSON)
        return send(f"{self.url}/v1/decisions", token, {"tool": tool, "arguments": arguments}).json


Handler = Callable[[BaseHTTPRequestHandler, bytes], tuple[int, dict[str, str], object]]


@contextmanager
def stand_in(answer: Handler) -> Iterator[str]:
    """A server on loopback whose answers are JSON. Yields its URL."""

    class Reply(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            code, headers, value = answer(self, self.rfile.read(int(self.headers.get("content-length", 0))))
            body = b"" if value is None else json.dumps(value).encode()
            self.send_response(code)
            for name, text in {"content-type": "application/json", "content-length": str(len(body)), **headers}.items():
                self.send_header(name, text)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_DELETE = do_POST

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_: object) -> None:
            """A killed node hangs up."""

    with Server(("127.0.0.1", 0), Reply) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
