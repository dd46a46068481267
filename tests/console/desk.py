"""A running gateway with its console, a synthetic bundle, and plain HTTP clients for both."""

import json
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Page

from driver import Bundle, Json
from rig import PATIENCE, until

MANIFEST = """
[upstream.files]
command = COMMAND
tool.read_text_file = { effect = "read", targets = { path = "path" } }
tool.write_file = { effect = "write", targets = { path = "path" }, approval = true }

[upstream.shop]
in_process = true
tool.find_order = { effect = "read", params.order = { type = "integer", required = true } }

[upstream.shop.tool.refund]
effect = "write"
params.order = { type = "integer", required = true }
params.amount = { type = "integer", required = true }
params.note = { type = "string" }

[upstream.mail]
in_process = true

[upstream.mail.tool.send]
effect = "send"
targets = { to = "email" }
params.to = { type = "string", required = true }
params.subject = { type = "string" }
params.body = { type = "string" }

[agent.research]
tools = ["files.*"]
paths = ["docs/**"]

[agent.support]
tools = ["shop.*", "mail.send"]
emails = ["*@example.com"]

[agent.reporting]
tools = ["shop.find_order"]

[user.olga]
groups = ["finance"]
"""

RULES = """
@id("granted") permit (principal, action, resource);

@id("large-refund") @approval("finance") @reason("A refund above 500 needs the finance team.")
forbid (principal, action == Action::"shop.refund", resource) when { context.args.amount > 500 };

@id("no-scripts") @reason("Scripts are written by people.")
forbid (principal, action == Action::"files.write_file", resource) when { context.args.path like "*.sh" };
"""


@contextmanager
def running(bundle: Bundle, *arguments: str, stdin: int = subprocess.DEVNULL) -> Iterator[Callable[[str], str]]:
    """Runs a command, which must stop cleanly, and yields a way to wait for a pattern in its output."""
    with tempfile.NamedTemporaryFile("ab") as sink:
        command, output = [bundle.binary, *arguments], Path(sink.name)
        process = subprocess.Popen(command, cwd=bundle.folder, env=bundle.env, stdin=stdin, stdout=sink, stderr=sink)
        try:
            yield lambda pattern: until(lambda: re.findall(pattern, output.read_text()))[0]
        finally:
            process.terminate()
            try:
                assert process.wait(PATIENCE) == 0
            finally:
                process.kill()
                print(output.read_text())


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    text: str

    def json(self) -> Json:
        return json.loads(self.text)


def send(address: str, method: str, path: str, headers: Mapping[str, str], body: str | None = None) -> Answer:
    with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request(method, path, body and body.encode(), dict(headers))
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


@dataclass
class Visit:
    """Somebody who is signed in, without a browser."""

    address: str
    cookie: str
    root: str

    @classmethod
    def admitted(cls, address: str, answer: Answer) -> "Visit":
        [(cookie, root)] = re.findall(r"^(\S+); Path=(\S+)/;", answer.headers["Set-Cookie"])
        return cls(address, cookie, root)

    def get(self, path: str) -> Answer:
        return send(self.address, "GET", self.root + path, {"Cookie": self.cookie})

    def csrf(self) -> str:
        return re.findall(r'name="csrf" value="(\w+)"', self.get("/approvals").text)[0]

    def post(self, path: str, **fields: str) -> Answer:
        headers = {"Cookie": self.cookie, "Origin": f"http://{self.address}"}
        return send(self.address, "POST", self.root + path, headers, urlencode({"csrf": self.csrf(), **fields}))


@dataclass
class Desk:
    bundle: Bundle
    gateway: str
    console: str

    def operator(self, role: str, name: str = "olga") -> str:
        return self.bundle.run("operator", "issue", name, "--role", role).stdout.strip()

    def agent(self, name: str, user: str = "anna") -> str:
        return self.bundle.run("token", "issue", "--agent", name, "--user", user).stdout.strip()

    def call(self, token: str, tool: str, arguments: Json, **members: str) -> Json:
        path = "/v1/calls" if tool.startswith("files.") else "/v1/decisions"
        body = json.dumps({"tool": tool, "arguments": arguments, **members})
        return send(self.gateway, "POST", path, {"Authorization": f"Bearer {token}"}, body).json()

    def api(self, token: str, path: str, body: Json | None = None) -> Answer:
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        return send(self.console, method, f"/api/{path}", {"Authorization": f"Bearer {token}"}, text)

    def sign_in(self, token: str, then: str = "/") -> Answer:
        form = urlencode({"token": token, "next": then})
        return send(self.console, "POST", "/signin", {"Origin": f"http://{self.console}"}, form)

    def visit(self, token: str) -> Visit:
        return Visit.admitted(self.console, self.sign_in(token))

    def open(self, page: Page, path: str, role: str = "admin", scripted: bool = True) -> None:
        """Follows a link, and signs in on the way."""
        page.goto(f"http://{self.console}{path}")
        page.get_by_label("Operator token").fill(self.operator(role))
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url(f"http://{self.console}{'' if scripted else '/in/*'}{path}")

    def follow(self, page: Page, path: str) -> None:
        """Follows a plain link in a browser that is signed in."""
        page.goto(f"http://{self.console}{path}")
        page.wait_for_url(f"http://{self.console}{path}")
