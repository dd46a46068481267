"""The scripted server on Streamable HTTP. It is as strict about headers and sessions as the specification allows.

Usage: scripted_http.py FOLDER PORT
"""

import json
import os
import select
import ssl
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from scripted import LIFETIME, STATELESS, Json, Peer, Request, Server, encode


class Listener(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, folder: Path, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.mcp = Server(folder)
        self.sessions: dict[str, Peer] = {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Listener

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        mcp, self._streaming, self._writing = self.server.mcp, False, threading.Lock()
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        message, headers = json.loads(text), {name.lower(): value for name, value in self.headers.items()}
        self._extra: dict[str, str] = {}
        peer, fault = self._admit(message)
        mcp.note("turned-away" if fault else "received", message=message, text=text, headers=headers)
        if fault:
            self._whole(fault[0], encode(id=message.get("id"), error={"code": fault[1], "message": fault[2]}))
        elif "method" not in message or "id" not in message:
            mcp.hear(message, peer)
            self._whole(202, "")
        else:
            response = mcp.answer(Request(message, peer, self._event, lambda: mcp.stateless and self._closed(0)))
            if response is None:
                self.close_connection = True
            elif self._streaming or mcp.script().get("streamed"):
                self._event(response)
                self._chunk(b"")
            else:
                self._whole(200, response)

    def do_GET(self) -> None:
        self._streaming, self._writing, self._extra = False, threading.Lock(), {}
        peer = self._session()
        if not peer:
            self._whole(405 if self.server.mcp.stateless else 404, "")
            return
        self._open()
        peer.push = self._event
        self._closed(LIFETIME)
        peer.push, self.close_connection = None, True

    def do_DELETE(self) -> None:
        self._extra = {}
        ended = self.server.sessions.pop(self.headers.get("Mcp-Session-Id", ""), None)
        self.server.mcp.note("session-ended")
        self._whole(200 if ended else 405, "")

    def _session(self) -> Peer | None:
        """A session expires when the script's `epoch` changes."""
        session = self.headers.get("Mcp-Session-Id", "")
        current = session.startswith(f"{self.server.mcp.script().get('epoch', 0)}-")
        return self.server.sessions.get(session) if current else None

    def _admit(self, message: Json) -> tuple[Peer, tuple[int, int, str] | None]:
        """Whose message this is, and the status, code and text with which it is turned away, if it is."""
        script, method, params = self.server.mcp.script(), message.get("method"), message.get("params", {})
        stranger = Peer()
        if any(self.headers[name] != value for name, value in script.get("required_headers", {}).items()):
            return stranger, (401, -32000, "not signed in")
        if self.server.mcp.stateless:
            named = method in ("tools/call", "prompts/get", "resources/read")
            name = params.get("name", params.get("uri")) if named else None
            sent = [self.headers[header] for header in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name")]
            return stranger, None if sent == [STATELESS, method, name] else (400, -32020, "headers and body differ")
        if method == "initialize":
            session = self._extra["Mcp-Session-Id"] = f"{script.get('epoch', 0)}-{os.urandom(8).hex()}"
            return self.server.sessions.setdefault(session, stranger), None
        if "Mcp-Session-Id" not in self.headers or self.headers["MCP-Protocol-Version"] != script["revision"]:
            return stranger, (400, -32000, "no session, or the wrong revision")
        peer = self._session()
        return (peer, None) if peer else (stranger, (404, -32001, "no such session"))

    def _closed(self, patience: float) -> bool:
        return bool(select.select([self.connection], [], [], patience)[0])

    def _head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | self._extra).items():
            self.send_header(name, value)
        self.end_headers()

    def _whole(self, status: int, text: str) -> None:
        with suppress(OSError):
            self._head(status, {"Content-Type": "application/json", "Content-Length": str(len(text.encode()))})
            self.wfile.write(text.encode())

    def _open(self) -> None:
        self._streaming = True
        self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def _event(self, text: str) -> None:
        with self._writing, suppress(OSError):
            if not self._streaming:
                self._open()
            self._chunk(f"data: {text}\n\n".encode())

    def _chunk(self, data: bytes) -> None:
        with suppress(OSError):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))


def main(folder: Path, port: int) -> None:
    listener = Listener(folder, port)
    if certificate := listener.mcp.script().get("certificate"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        listener.socket = context.wrap_socket(listener.socket, server_side=True)
    print(f"listening on {'https' if certificate else 'http'}://127.0.0.1:{listener.server_port}", flush=True)
    listener.serve_forever()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
