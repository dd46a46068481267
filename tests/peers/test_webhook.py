"""The announcement of a request for approval, as the Standard Webhooks library receives it."""

import base64
import queue
import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from driver import Bundle, api
from rig import PATIENCE

MANIFEST = """
[upstream.app]
in_process = true
tool.pay = {{ effect = "write", approval = {{ group = "finance" }}, params.amount.type = "integer" }}

[agent.shop]
tools = ["app.pay"]

[approvals]
console_url = "https://gate.example.com"
webhook = {{ url = "http://127.0.0.1:{port}/hook", secret = {{ env = "HOOK_SECRET" }} }}
"""


def test_the_webhook_is_signed_and_holds_no_argument(bundle: Bundle) -> None:
    received: queue.Queue[tuple[bytes, dict[str, str]]] = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            received.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    secret = bundle.env["HOOK_SECRET"] = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        bundle.write("callgate.toml", MANIFEST.format(port=server.server_port))
        with api(bundle, "shop") as gate:
            answer = gate.decide("app.pay", {"amount": 987654321})
            body, headers = received.get(timeout=PATIENCE)

    request = Webhook(secret).verify(body, headers)["data"]
    assert request["url"] == f"https://gate.example.com/approvals/{answer['approval']}"
    assert (request["tool"], request["asks"][0]["group"]) == ("app.pay", "finance")
    assert b"987654321" not in body
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body.replace(b"finance", b"finanse"), headers)
