"""An OpenAI-compatible server on loopback that follows a script, and keeps what it was sent."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from driver import Json

# Text to say, a message, a status with its body, or a function of the request that gives one of those.
Reply = str | Json | tuple[int, str]
Step = Reply | Callable[[Json], Reply]


def calls(*wishes: tuple[str, object]) -> Json:
    def one(at: int, name: str, arguments: object) -> Json:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return {"id": f"call{at}", "type": "function", "function": {"name": name, "arguments": text}}

    return {"content": None, "tool_calls": [one(at, *wish) for at, wish in enumerate(wishes)]}


def call(name: str, **arguments: object) -> Json:
    return calls((name, arguments))


@dataclass
class Model:
    url: str = ""
    script: list[Step] = field(default_factory=list)
    requests: list[Json] = field(default_factory=list)

    def will(self, *steps: Step) -> None:
        """The last step is repeated for as long as it is asked."""
        self.script, self.requests = list(steps), []

    def reply(self, request: Json) -> tuple[int, str]:
        self.requests.append(request)
        step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        reply = step(request) if callable(step) else step
        if isinstance(reply, tuple):
            return reply
        message = {"role": "assistant"} | ({"content": reply} if isinstance(reply, str) else reply)
        return 200, json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


@contextmanager
def scripted() -> Iterator[Model]:
    model = Model()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            assert self.path == "/v1/chat/completions"
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body = model.reply(request | {"authorization": self.headers["Authorization"]})
            self.send_response(status)
            self.send_header("Content-Length", str(len(body.encode())))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        model.url = f"http://127.0.0.1:{server.server_port}/v1"
        yield model
        server.shutdown()
