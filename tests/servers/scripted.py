"""An MCP server on no SDK, of either generation, which misbehaves on request and logs all that it receives.

Usage: scripted.py FOLDER

It obeys FOLDER/script.json, read anew for each request, and logs to FOLDER/events.jsonl. This file serves stdio, and
scripted_http.py serves the same over Streamable HTTP.
"""

import fcntl
import itertools
import json
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Send = Callable[[str], None]

STATELESS = "2026-07-28"
META = "io.modelcontextprotocol/"
LIFETIME = 120  # seconds for which anything here waits, so that a failed test leaves nothing behind for long
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
    "tasks": {"list": {}, "requests": {"tools": {"call": {}}}},
    "extensions": {"io.modelcontextprotocol/tasks": {}},
}


def encode(**members: object) -> str:
    return json.dumps({"jsonrpc": "2.0", **members})


class RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        self.error = {"code": code, "message": message}


class CancelledError(Exception):
    pass


class Peer:
    """A connection on stdio, or a session on HTTP."""

    def __init__(self, push: Send | None = None) -> None:
        self.push = push
        self.initialized = False
        self.subscribed: set[str] = set()
        self.cancelled: set[object] = set()
        self.answers: dict[str, queue.SimpleQueue[Json]] = {}


class Request:
    def __init__(self, message: Json, peer: Peer, send: Send, closed: Callable[[], bool]) -> None:
        self.id, self.method, self.params = message["id"], message["method"], message.get("params", {})
        self.meta, self.arguments = self.params.get("_meta", {}), self.params.get("arguments", {})
        self.tag = self.arguments.get("tag")
        self.peer, self.send, self._closed = peer, send, closed

    def notify(self, method: str, **params: object) -> None:
        self.send(encode(method=method, params=params))

    def progress(self, step: int) -> None:
        if "progressToken" in self.meta:
            token = self.meta["progressToken"]
            self.notify("notifications/progress", progressToken=token, progress=step, message=self.tag)

    def wait(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + LIFETIME
        while not condition():
            if self.id in self.peer.cancelled or self._closed() or time.monotonic() > deadline:
                raise CancelledError
            time.sleep(0.01)


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stateless = self.script()["revision"] == STATELESS
        self.peers: list[Peer] = []
        self._listeners: list[Request] = []
        self._barriers: dict[int, threading.Barrier] = {}
        self._numbers = itertools.count(1)
        self._log = (folder / "events.jsonl").open("ab", buffering=0)
        self.note("started")

    def script(self) -> Json:
        script: Json = json.loads((self.folder / "script.json").read_bytes())
        return script

    def note(self, event: str, **details: object) -> None:
        self._log.write(json.dumps({"event": event, "pid": os.getpid(), **details}).encode() + b"\n")

    def hear(self, message: Json, peer: Peer) -> None:
        """Takes a notification or a response."""
        if message.get("method") == "notifications/cancelled":
            peer.cancelled.add(message["params"]["requestId"])
        elif "method" not in message and message["id"] in peer.answers:
            peer.answers[message["id"]].put(message)

    def answer(self, request: Request) -> str | None:
        """The response, or nothing if the request was cancelled."""
        try:
            result = self._result(request)
        except RpcError as fault:
            return encode(id=request.id, error=fault.error)
        except CancelledError:
            self.note("cancelled", tag=request.tag, method=request.method)
            return None
        text = result if isinstance(result, str) else json.dumps(result)
        if self.stateless and '"resultType"' not in text:
            text = '{"resultType":"complete"' + ("" if text == "{}" else ",") + text[1:]
        return f'{{"jsonrpc":"2.0","id":{json.dumps(request.id)},"result":{text}}}'

    def _result(self, request: Request) -> Json | str:
        script, method, params = self.script(), request.method, request.params
        if script.get("stalled"):
            request.wait(lambda: not self.script().get("stalled"))
        identity = {"name": self.folder.name, "version": "1"}
        cache = {"ttlMs": 0, "cacheScope": "public"} if self.stateless else {}
        if self.stateless:
            if method in ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"):
                raise RpcError(-32601, "this revision has no such method")
            if (
                request.meta.get(META + "protocolVersion") != STATELESS
                or META + "clientCapabilities" not in request.meta
            ):
                raise RpcError(-32602, "the request's _meta is incomplete")
        elif method == "initialize":
            request.peer.initialized = True
            self.peers.append(request.peer)
            return {"protocolVersion": script["revision"], "capabilities": CAPABILITIES, "serverInfo": identity}
        elif not request.peer.initialized:
            raise RpcError(-32601, "initialize first")
        elif META + "protocolVersion" in request.meta:
            raise RpcError(-32600, "a stateless request on a connection with a handshake")

        match method:
            case "server/discover" if self.stateless:
                meta = {META + "serverInfo": identity}
                return {"supportedVersions": [STATELESS], "capabilities": CAPABILITIES, "_meta": meta, **cache}
            case "subscriptions/listen" if self.stateless:
                return self._listen(request)
            case _ if method in LISTS:
                return page(script, LISTS[method], int(params.get("cursor") or 0), "cursor" in params) | cache
            case "tools/call":
                tool: Callable[[Request], Json | str] = getattr(self, f"tool_{params['name']}", self.tool_echo)
                return tool(request)
            case "resources/read" | "prompts/get" if "questions" in script and "requestState" not in params:
                return {"resultType": "input_required", "inputRequests": script["questions"], "requestState": "theirs"}
            case "resources/read":
                return {"contents": [{"uri": params["uri"], "text": self.folder.name}], **cache}
            case "prompts/get":
                if params["name"] not in [prompt["name"] for prompt in script["prompts"]]:
                    raise RpcError(-32602, "no such prompt")
                return {"messages": [{"role": "user", "content": {"type": "text", "text": self.folder.name}}]}
            case "completion/complete":
                return {"completion": {"values": [self.folder.name]}}
            case "resources/subscribe":
                request.peer.subscribed.add(params["uri"])
            case "resources/unsubscribe":
                request.peer.subscribed.discard(params["uri"])
            case "ping" | "logging/setLevel":
                pass
            case _:
                raise RpcError(-32601, "no such method")
        return {}

    def _listen(self, request: Request) -> Json:
        meta, wanted = {META + "subscriptionId": request.id}, request.params["notifications"]
        request.notify("notifications/subscriptions/acknowledged", notifications=wanted, _meta=meta)
        self._listeners.append(request)
        try:
            request.wait(lambda: False)
        finally:
            self._listeners.remove(request)
        return {}

    def _audience(self, kind: str, uri: str | None) -> list[tuple[Send, Json]]:
        audience: list[tuple[Send, Json]] = [
            (peer.push, {}) for peer in self.peers if peer.push and (not uri or uri in peer.subscribed)
        ]
        for listener in list(self._listeners):
            wanted = listener.params["notifications"]
            if uri in wanted.get("resourceSubscriptions", []) if uri else wanted.get(f"{kind}ListChanged"):
                audience.append((listener.send, {"_meta": {META + "subscriptionId": listener.id}}))
        return audience

    def tool_echo(self, request: Request) -> Json:
        return {"content": [{"type": "text", "text": self.folder.name}], "structuredContent": request.arguments}

    def tool_reply(self, request: Request) -> str:
        """Answers with the very text of `result`."""
        return str(request.arguments["result"])

    def tool_fail(self, request: Request) -> Json:
        """Reports progress, and fails with its tag as the message."""
        request.progress(1)
        raise RpcError(-32000, request.tag)

    def tool_hold(self, request: Request) -> Json:
        """Reports progress, and answers once the test has released its tag."""
        request.progress(1)
        request.wait((self.folder / f"released-{request.tag}").exists)
        return self.tool_echo(request)

    def tool_gather(self, request: Request) -> Json:
        """Answers once `count` calls are under way."""
        count = request.arguments["count"]
        request.progress(1)
        self._barriers.setdefault(count, threading.Barrier(count)).wait(LIFETIME)
        request.progress(2)
        return self.tool_echo(request)

    def tool_ask(self, request: Request) -> Json:
        """Puts each of `questions` to the client, whatever it has declared, and answers with the responses."""
        questions, responses = request.arguments["questions"], []
        if request.arguments.get("held"):
            request.wait((self.folder / f"released-{request.tag}").exists)
        if self.stateless:
            if "requestState" in request.params:
                responses = json.loads(request.params["requestState"])["responses"]
                responses.append({"result": request.params["inputResponses"]["question"]})
            if len(responses) < len(questions):
                state = json.dumps({"tag": request.tag, "responses": responses})
                asked = {"question": questions[len(responses)]}
                return {"resultType": "input_required", "inputRequests": asked, "requestState": state}
        for question in questions[len(responses) :]:
            key = f"question-{next(self._numbers)}"
            box = request.peer.answers[key] = queue.SimpleQueue()
            request.send(encode(id=key, **question))
            request.wait(box.qsize)
            responses.append({name: value for name, value in box.get().items() if name in ("result", "error")})
        return {"content": [], "structuredContent": {"tag": request.tag, "responses": responses}}

    def tool_announce(self, request: Request) -> Json:
        """Says that the list of this `kind`, or the resource at `uri`, has changed, once anybody listens."""
        kind, uri = request.arguments.get("kind", "resources"), request.arguments.get("uri")
        method = "notifications/resources/updated" if uri else f"notifications/{kind}/list_changed"
        request.wait(lambda: self._audience(kind, uri))
        for send, params in self._audience(kind, uri):
            send(encode(method=method, params=params | ({"uri": uri} if uri else {})))
        return self.tool_echo(request)

    def tool_emit(self, request: Request) -> Json:
        """Sends `messages` as they are, `count` times over, and then answers."""
        for message in request.arguments["messages"] * request.arguments.get("count", 1):
            request.send(message if isinstance(message, str) else encode(**message))
        return {"content": []}

    def tool_flood(self, request: Request) -> Json:
        """Reports `count` steps of progress, each with its tag."""
        for step in range(request.arguments["count"]):
            request.progress(step)
        self.note("flooded")
        return {"content": []}

    def tool_large(self, request: Request) -> Json:
        return {"content": [{"type": "image", "mimeType": "image/png", "data": "A" * request.arguments["count"]}]}

    def tool_environment(self, request: Request) -> Json:
        return {"content": [], "structuredContent": {"variables": dict(os.environ), "folder": str(Path.cwd())}}

    def tool_crash(self, request: Request) -> Json:
        os._exit(1)


def page(script: Json, kind: str, start: int, continued: bool) -> Json:
    """With `page_size`, the first cursor is the empty string, which does not end a list."""
    items, size = script[kind], script.get("page_size")
    if not size:
        return {kind: items}
    start = (start or size) if continued else 0
    result: Json = {kind: items[start : start + size]}
    if start + size < len(items):
        result["nextCursor"] = str(start + size) if start else ""
    elif script.get("endless"):
        result["nextCursor"] = str(start)
    return result


def leave_stubborn_child(folder: Path) -> None:
    """Both processes ignore SIGTERM and the end of input. They hold a lock, by which a test sees that they live."""
    import signal

    lock = os.open(folder / "alive", os.O_CREAT | os.O_RDWR)
    fcntl.flock(lock, fcntl.LOCK_SH)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    if os.fork() == 0:
        os.closerange(0, 3)
        time.sleep(LIFETIME)
        os._exit(0)


def main(folder: Path) -> None:
    server, writing = Server(folder), threading.Lock()
    script = server.script()

    def send(text: str) -> None:
        with writing:
            sys.stderr.write("chatter\n" * script.get("chatter", 0))
            sys.stdout.write(text + "\n")
            sys.stdout.flush()

    def respond(request: Request) -> None:
        if response := server.answer(request):
            send(response)

    if script.get("stubborn"):
        leave_stubborn_child(folder)
    for line in script.get("banner", []):
        send(line)
    peer = Peer(send)
    for line in sys.stdin:
        message = json.loads(line)
        server.note("received", message=message, text=line)
        if "method" in message and "id" in message:
            threading.Thread(target=respond, args=[Request(message, peer, send, lambda: False)], daemon=True).start()
        else:
            server.hear(message, peer)
    time.sleep(LIFETIME if script.get("stubborn") else 0)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
