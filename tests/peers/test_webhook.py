"""Announcements and checkpoints, as the Standard Webhooks library receives them."""

import base64
import json
import queue
import secrets
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from driver import Bundle, api
from rig import PATIENCE

MANIFEST = """
[upstream.app]
in_process = true
tool.pay = { effect = "write", approval = { group = "finance" }, params.amount.type = "integer" }

[agent.shop]
tools = ["app.pay"]
"""
APPROVALS = '[approvals]\nconsole_url = "https://gate.example.com"'

Received = queue.Queue[tuple[bytes, dict[str, str]]]


@pytest.fixture
def received(bundle: Bundle, table: str) -> Iterator[Received]:
    """What reaches the webhook that this table of the manifest names."""
    messages = Received()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            messages.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    bundle.env["HOOK_SECRET"] = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = f'webhook = {{ url = "http://127.0.0.1:{server.server_port}/hook", secret = {{ env = "HOOK_SECRET" }} }}'
        bundle.write("callgate.toml", f"{MANIFEST}\n{table}\n{hook}\n")
        yield messages
        server.shutdown()


@pytest.mark.parametrize("table", [APPROVALS], ids=["approvals"])
def test_the_webhook_is_signed_and_holds_no_argument(bundle: Bundle, received: Received) -> None:
    with api(bundle, "shop") as gate:
        answer = gate.decide("app.pay", {"amount": 987654321})
        body, headers = received.get(timeout=PATIENCE)

    hook = Webhook(bundle.env["HOOK_SECRET"])
    request = hook.verify(body, headers)["data"]
    assert request["url"] == f"https://gate.example.com/approvals/{answer['approval']}"
    assert (request["tool"], request["asks"][0]["group"]) == ("app.pay", "finance")
    assert b"987654321" not in body
    with pytest.raises(WebhookVerificationError):
        hook.verify(body.replace(b"finance", b"finanse"), headers)


@pytest.mark.parametrize("table", ["[log.checkpoint]"])
def test_checkpoints_are_posted_and_serve_as_their_receiver_stores_them(bundle: Bundle, received: Received) -> None:
    with api(bundle, "shop") as gate:
        first = received.get(timeout=PATIENCE)
        gate.decide("app.pay", {"amount": 1})

    events = [Webhook(bundle.env["HOOK_SECRET"]).verify(*message) for message in (first, received.get_nowait())]
    kept = bundle.write("kept.jsonl", "\n".join(map(json.dumps, events)))
    verified = bundle.report("log", "verify", "--checkpoint", kept)
    assert (verified["checkpoints"], verified["records"]) == (2, events[1]["data"]["checkpoint"]["seq"])
