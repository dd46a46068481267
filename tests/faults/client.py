"""An MCP client on no SDK, of either generation and for either front door. It keeps every message that it receives."""

import itertools
import json
import socket
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from decimal import Decimal
from http.client import HTTPConnection, HTTPException
from typing import Any, TypeVar

from driver import Json
from rig import PATIENCE

OLDEST, OLD, NEW = "2024-11-05", "2025-11-25", "2026-07-28"
META = "io.modelcontextprotocol/"
Headers = dict[str, str | None]
T = TypeVar("T")


class Inbox:
    def __init__(self) -> None:
        self.messages: list[Json] = []
        self._changed = threading.Condition()
        self._ended = False

    def put(self, message: Json) -> None:
        with self._changed:
            self.messages.append(message)
            self._changed.notify_all()

    def end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def wait(self, find: Callable[[], T]) -> T:
        with self._changed:
            self._changed.wait_for(lambda: find() or self._ended, PATIENCE)
            found = find()
        assert found, f"what was awaited did not come; these did: {str(self.messages[-5:])[:2000]}"
        return found

    def of(self, method: str) -> list[Json]:
        return [message for message in self.messages if message.get("method") == method]

    def expect(self, method: str, count: int = 1) -> list[Json]:
        """The params of all messages with this method, once there are at least `count`."""
        self.wait(lambda: len(self.of(method)) >= count)
        return [message.get("params", {}) for message in self.of(method)]


class Exchange:
    """A message that was sent, and what comes of it. On stdio all exchanges share one inbox."""

    def __init__(self, inbox: Inbox) -> None:
        self.inbox = inbox
        self.id: object = None
        self.status = 0
        self.headers: dict[str, str] = {}
        self.drop: Callable[[], None] = lambda: None

    def responses(self) -> list[Json]:
        return [message for message in self.inbox.messages if "method" not in message and message.get("id") == self.id]

    def response(self) -> Json:
        return self.inbox.wait(self.responses)[0]

    def result(self) -> Json:
        response = self.response()
        assert "result" in response, response
        return response["result"]

    def error(self) -> Json:
        response = self.response()
        assert "error" in response, response
        return response["error"]


class Client(ABC):
    def __init__(self, revision: str, capabilities: Json) -> None:
        self.revision, self.capabilities = revision, capabilities
        self.stateless = revision == NEW
        self.inbox = Inbox()
        self.offer: Json = {}
        self._ids = itertools.count(1000)

    @abstractmethod
    def transmit(self, text: str, headers: Headers) -> Exchange: ...

    def greet(self) -> None:
        if self.stateless:
            self.offer = self.request("server/discover").result()
            assert NEW in self.offer["supportedVersions"]
            return
        hello = {"capabilities": self.capabilities, "clientInfo": {"name": "raw", "version": "1"}}
        self.offer = self.request("initialize", {"protocolVersion": self.revision, **hello}).result()
        assert self.offer["protocolVersion"] == self.revision
        self.send({"method": "notifications/initialized"})

    def message(self, method: str, params: Json | None = None, id: object = None) -> Json:
        params = dict(params or {})
        if self.stateless:
            meta = {META + "protocolVersion": NEW, META + "clientCapabilities": self.capabilities}
            params["_meta"] = meta | params.get("_meta", {})
        return {"jsonrpc": "2.0", "id": next(self._ids) if id is None else id, "method": method, "params": params}

    def send(self, message: Json, headers: Headers | None = None, text: str | None = None) -> Exchange:
        """`headers` replace the usual ones, where None leaves one out, and `text` replaces the message's own."""
        mirrored: Headers = {}
        if self.stateless and "method" in message:
            mirrored["Mcp-Method"] = message["method"]
            if message["method"] in ("tools/call", "prompts/get", "resources/read"):
                mirrored["Mcp-Name"] = message["params"].get("name", message["params"].get("uri"))
        exchange = self.transmit(text or json.dumps({"jsonrpc": "2.0", **message}), mirrored | (headers or {}))
        exchange.id = message.get("id")
        if "id" not in message or "method" not in message:
            self.delivered(exchange)
        return exchange

    def delivered(self, exchange: Exchange) -> None:  # noqa: B027 (stdio keeps the order by itself)
        """Waits until a message that gets no response has been taken."""

    def request(self, method: str, params: Json | None = None, id: object = None) -> Exchange:
        return self.send(self.message(method, params, id))

    def start(self, tool: str, /, meta: Json | None = None, id: object = None, **arguments: object) -> Exchange:
        params = {"name": tool, "arguments": arguments} | ({"_meta": meta} if meta else {})
        return self.request("tools/call", params, id)

    def call(self, tool: str, /, **arguments: Any) -> Json:  # noqa: ANN401
        return self.start(tool, **arguments).result()

    def cancel(self, exchange: Exchange) -> None:
        self.send({"method": "notifications/cancelled", "params": {"requestId": exchange.id}})

    def listed(self, method: str, kind: str) -> list[Json]:
        page = self.request(method).result()
        items = list(page[kind])
        while "nextCursor" in page:
            page = self.request(method, {"cursor": page["nextCursor"]}).result()
            items += page[kind]
        return items

    def tools(self) -> list[str]:
        return sorted(tool["name"] for tool in self.listed("tools/list", "tools"))

    def listen(self, **notifications: object) -> Exchange | None:
        """Makes sure that change notices can arrive. Only a stateless client has to name the ones that it wants."""
        if not self.stateless:
            return None
        exchange = self.request("subscriptions/listen", {"notifications": notifications})
        acknowledged = "notifications/subscriptions/acknowledged"
        exchange.inbox.wait(
            lambda: any(
                m["params"]["_meta"][META + "subscriptionId"] == exchange.id for m in self.inbox.of(acknowledged)
            )
        )
        return exchange

    @abstractmethod
    def close(self) -> None: ...


def parse(text: bytes) -> Json:
    return json.loads(text, parse_float=Decimal)


class StdioClient(Client):
    def __init__(self, process: subprocess.Popen[bytes], revision: str, capabilities: Json) -> None:
        super().__init__(revision, capabilities)
        self.process = process
        self.noise: list[bytes] = []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        with self.process.stdout as output:
            for line in output:
                try:
                    message = parse(line)
                except ValueError:
                    message = None
                if isinstance(message, dict) and message.get("jsonrpc") == "2.0":
                    self.inbox.put(message)
                else:
                    self.noise.append(line)
        self.inbox.end()

    def transmit(self, text: str, headers: Headers) -> Exchange:
        self.process.stdin.write(text.encode() + b"\n")
        self.process.stdin.flush()
        return Exchange(self.inbox)

    def close(self) -> None:
        with suppress(OSError):
            self.process.stdin.close()
        assert not self.noise, "standard output carries protocol messages only"


class HttpClient(Client):
    def __init__(self, address: str, path: str, token: str, revision: str, capabilities: Json) -> None:
        super().__init__(revision, capabilities)
        self.address, self.path, self.token = address, path, token
        self.session: str | None = None
        self._exchanges: list[Exchange] = []

    def headers(self, changes: Headers | None = None) -> dict[str, str]:
        usual = {
            "Authorization": f"Bearer {self.token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": self.revision if self.stateless or self.session else None,
            "Mcp-Session-Id": self.session,
        }
        return {name: value for name, value in (usual | (changes or {})).items() if value is not None}

    def transmit(self, text: str | None, headers: Headers, verb: str = "POST") -> Exchange:
        connection, exchange = HTTPConnection(self.address, timeout=4 * PATIENCE), Exchange(Inbox())
        connection.request(verb, self.path, text and text.encode(), self.headers(headers))
        stream = connection.sock

        def drop() -> None:
            with suppress(OSError):
                stream.shutdown(socket.SHUT_RDWR)

        exchange.drop = drop
        self._exchanges.append(exchange)
        threading.Thread(target=self._read, args=[connection, exchange], daemon=True).start()
        return exchange

    def _read(self, connection: HTTPConnection, exchange: Exchange) -> None:
        with closing(connection), suppress(OSError, HTTPException), connection.getresponse() as response:
            self.session = self.session or response.getheader("Mcp-Session-Id")
            exchange.headers = {name.lower(): value for name, value in response.getheaders()}
            exchange.status = response.status
            if "event-stream" in exchange.headers.get("content-type", ""):
                exchange.inbox.put({"method": "stream-opened"})
                texts = (line[5:] for line in response if line.startswith(b"data:"))
            else:
                texts = iter([response.read()])
            for message in map(parse, filter(bytes.strip, texts)):
                self.inbox.put(message)
                exchange.inbox.put(message)
        exchange.inbox.end()

    def delivered(self, exchange: Exchange) -> None:
        assert self.status(exchange) == 202, exchange.inbox.messages

    def status(self, exchange: Exchange) -> int:
        return exchange.inbox.wait(lambda: exchange.status)

    def cancel(self, exchange: Exchange) -> None:
        if self.stateless:
            exchange.drop()
        else:
            super().cancel(exchange)

    def listen(self, **notifications: object) -> Exchange | None:
        if self.stateless:
            return super().listen(**notifications)
        stream = self.transmit(None, {"Accept": "text/event-stream"}, "GET")
        assert self.status(stream) == 200
        return stream

    def close(self) -> None:
        for exchange in self._exchanges:
            exchange.drop()


class Dialogue:
    """A call of `ask`, whose questions come as requests to a client with a handshake, and as results to the others."""

    def __init__(self, client: Client, questions: list[Json], **arguments: object) -> None:
        self.client = client
        self.params = {"name": "ask", "arguments": {"questions": questions, **arguments}}
        self._answered = len(self._requests())
        self.exchange = client.request("tools/call", self.params)

    def _requests(self) -> list[Json]:
        return [message for message in self.client.inbox.messages if "method" in message and "id" in message]

    def _asked(self) -> tuple[object, Json]:
        if self.client.stateless:
            result = self.exchange.result()
            assert result["resultType"] == "input_required", result
            [asked] = result["inputRequests"].items()
            return asked
        self.client.inbox.wait(lambda: self._requests()[self._answered :] or self.exchange.responses())
        assert self._requests()[self._answered :], f"nothing was asked: {self.exchange.responses()}"
        request = self._requests()[self._answered]
        return request["id"], request

    def question(self) -> Json:
        question = self._asked()[1]
        return {"method": question["method"], "params": question.get("params", {})}

    def next_round(self, answer: Json) -> Json:
        """The params with which a stateless client would answer."""
        state = self.exchange.result()["requestState"]
        return self.params | {"inputResponses": {self._asked()[0]: answer}, "requestState": state}

    def answer(self, answer: Json) -> None:
        if self.client.stateless:
            self.exchange = self.client.request("tools/call", self.next_round(answer))
        else:
            self.client.send({"id": self._asked()[0], "result": answer})
            self._answered += 1


def decision(exchange: Exchange) -> Json:
    """What callgate says about a request for which it has no result from the upstream."""
    response = exchange.response()
    if "error" in response:
        fields = response["error"].get("data", {})
    else:
        assert response["result"].get("isError"), f"the call ran: {str(response)[:2000]}"
        fields = response["result"].get("_meta", {})
    assert "dev.callgate/decision" in fields, response
    return fields["dev.callgate/decision"]


def failed(exchange: Exchange) -> bool:
    response = exchange.response()
    return "error" in response or bool(response["result"].get("isError"))


def served_by(result: Json) -> str:
    """The upstream that answered `echo` or `hold`."""
    assert not result.get("isError"), result
    return result["content"][0]["text"]
