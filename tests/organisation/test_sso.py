"""Sign-in against npm's oidc-provider."""

import base64
import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from playwright.sync_api import Browser, Page, expect

from driver import ROOT, Bundle, listening
from organisation.office import Node, send, stand_in
from rig import until
from sql.servers import free_port

AUDIENCE, OPERATORS = "https://gate.example.com", "https://console.example.com"
GROUPS = {"ewa": ["approvers", "finance", "choir"], "jan": ["approvers"], "ola": ["choir"]}
KEYS = {name: rsa.generate_private_key(65537, 2048) for name in ("old", "new")}

MANIFEST = """
[oidc]
issuer = "{issuer}"
audience = "{audience}"
scopes = ["tools"]
groups = ["finance"]
claims.task = "callgate.task"
[oidc.operators]
url = "{console}"
client_id = "console"
client_secret = {{ env = "SECRET" }}
audience = "{operators}"
roles = {{ approver = ["approvers"], launcher = ["launchers"] }}
[upstream.app]
in_process = true
tool.read = {{ effect = "read" }}
tool.books = {{ effect = "read" }}
[upstream.app.tool.pay]
effect = "write"
approval = {{ group = "finance", independent = true }}
params.amount.type = "integer"
[agent.support]
tools = ["*"]
task.triage.tools = ["app.read"]
"""

RULES = """@id("all") permit (principal, action, resource);
@id("books") forbid (principal, action, resource == Tool::"app.books")
unless { context.user.groups.contains("finance") };"""


class Site:
    def __init__(self, bundle: Bundle, node: Node) -> None:
        self.bundle, self.node, self.port, self.running = bundle, node, free_port(), ExitStack()
        self.issuer = f"http://127.0.0.1:{self.port}"
        self.manifest = MANIFEST.format(
            issuer=self.issuer, audience=AUDIENCE, console=node.console, operators=OPERATORS
        )

    def provide(self, kid: str) -> None:
        """Starts the provider anew, with this one key."""
        self.running.close()
        key = {**jwt.algorithms.RSAAlgorithm.to_jwk(KEYS[kid], as_dict=True), "kid": kid}
        del key["key_ops"]
        settings = self.bundle.folder.parent / "provider.json"
        settings.write_text(json.dumps({"keys": [key], "console": self.node.console, "groups": GROUPS}))
        peers, script = ROOT / ".peers", Path(__file__).with_name("provider.mjs")
        command = [peers / "node22/bin/node", script, peers / "node", self.port, settings]
        self.running.enter_context(listening(list(map(str, command)), settings.parent))

    def issued(self, resource: str) -> str:
        basic = "Basic " + base64.b64encode(b"support:synthetic-secret").decode()
        form, kind = (
            f"grant_type=client_credentials&scope=tools&resource={resource}",
            "application/x-www-form-urlencoded",
        )
        return str(send(f"{self.issuer}/token", body=form, authorization=basic, content_type=kind).json["access_token"])

    def signed(self, kid: str = "old", key: Any = None, alg: str = "RS256", **claims: object) -> str:  # noqa: ANN401
        """A token under the provider's own key, with what it would not issue. A claim of None is left out."""
        usual = {"iss": self.issuer, "aud": AUDIENCE, "exp": int(time.time()) + 600, "client_id": "support"}
        payload = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.encode(payload, KEYS[kid] if key is None else key, alg, {"kid": kid})


@pytest.fixture
def site(bundle: Bundle, node: Callable[..., Node]) -> Iterator[Site]:
    made = Site(bundle, node())
    bundle.env["SECRET"] = "synthetic-secret"
    bundle.write("callgate.toml", made.manifest)
    bundle.write("rules.cedar", RULES)
    with made.running:
        made.provide("old")
        made.node.start()
        yield made


def test_only_a_signed_token_for_this_audience_is_taken(site: Site) -> None:
    assert site.node.decide(site.issued(AUDIENCE), "app.read")["decision"] == "allow"
    assert send(f"{site.node.url}/v1/tools", site.signed(aud=AUDIENCE + "/")).status == 200
    refused = {
        "its audience is not": [
            site.issued("https://other.example.com"),
            site.signed(aud=OPERATORS),
            site.signed(aud=[]),
        ],
        "no claim `aud`": [site.signed(aud=None)],
        "no claim `exp`": [site.signed(exp=None)],
        "no claim `iss`": [site.signed(iss=None)],
        "its issuer is not": [site.signed(iss="https://other.example.com")],
        "has expired": [site.signed(exp=int(time.time()) - 2)],
        "not valid yet": [site.signed(nbf=int(time.time()) + 300)],
        "not a JWT that is signed": [site.signed(key="", alg="none"), site.signed(key="k" * 32, alg="HS256")],
        "no key of the provider's": [site.signed(key=KEYS["new"]), site.signed().rsplit(".", 1)[0] + "."],
        "is no name": [site.signed(sub="a\0b")],
        "there is no agent": [site.signed(client_id="stranger")],
    }
    for why, tokens in refused.items():
        for token in tokens:
            answer = send(f"{site.node.url}/v1/tools", token)
            assert (answer.status, why in answer.json["message"]) == (401, True), answer
            assert 'error="invalid_token"' in answer.headers["www-authenticate"]
    assert send(f"{site.node.console}/api/approvals", site.signed(sub="ewa", groups=["approvers"])).status == 401
    both = site.signed(aud=[AUDIENCE, OPERATORS], sub="ewa", groups=["approvers"])
    assert send(f"{site.node.console}/api/approvals", both).status == 401
    site.bundle.audit(1)


def test_a_client_without_a_token_is_led_to_the_provider(site: Site) -> None:
    challenge = send(f"{site.node.url}/mcp", body={}).headers["www-authenticate"]
    assert challenge == f'Bearer resource_metadata="{AUDIENCE}/.well-known/oauth-protected-resource", scope="tools"'
    metadata = send(f"{site.node.url}/.well-known/oauth-protected-resource").json
    assert (metadata["resource"], metadata["authorization_servers"]) == (AUDIENCE, [site.issuer])


def test_claims_give_user_groups_and_task(site: Site) -> None:
    ewa, ola = (site.signed(sub=name, groups=GROUPS[name]) for name in ("ewa", "ola"))
    narrow = site.signed(sub="ewa", groups=GROUPS["ewa"], callgate={"task": "triage"})
    assert [site.node.decide(token, "app.books")["decision"] for token in (ewa, ola, narrow)] == [
        "allow",
        "deny",
        "deny",
    ]
    site.bundle.audit(3)
    explained = site.bundle.report("token", "explain", narrow)
    assert [explained[key] for key in ("user", "groups", "tools")] == ["ewa", ["finance"], ["app.read"]]
    assert site.bundle.report("token", "explain", site.issued(AUDIENCE))["user"] is None
    assert (
        "approver"
        in site.bundle.run("token", "explain", site.signed(aud=OPERATORS, sub="jan", groups="approvers")).stdout
    )
    assert "audience" in site.bundle.run("token", "explain", site.signed(aud="other"), status=1).stdout
    site.bundle.write("callgate.toml", site.manifest.replace(AUDIENCE, "https://moved.example.com"))
    site.bundle.run("reload")
    assert site.node.decide(ewa, "app.read")["error"] == "token-invalid"


def test_keys_rotate_and_an_outage_of_the_provider_stops_no_call(site: Site) -> None:
    assert site.node.decide(site.signed(), "app.read")["decision"] == "allow"
    site.provide("new")
    until(lambda: send(f"{site.node.url}/v1/tools", site.issued(AUDIENCE)).status == 200)
    assert send(f"{site.node.url}/v1/tools", site.signed("old", sub="ola")).status == 401
    site.running.close()
    assert site.node.decide(site.signed("new", sub="ola"), "app.read")["decision"] == "allow"


def test_a_launcher_mints_a_task_token_and_can_do_nothing_else(site: Site) -> None:
    launcher, api = site.signed(aud=OPERATORS, sub="ci", groups=["launchers"]), f"{site.node.console}/api"
    minted = send(f"{api}/tokens", launcher, {"agent": "support", "task": "triage", "user": "ola", "ttl": "5m"}).json
    assert [tool["id"] for tool in send(f"{site.node.url}/v1/tools", minted["token"]).json["tools"]] == ["app.read"]
    assert send(f"{api}/tokens", launcher, {"agent": "support", "ttl": "30d"}).status == 400
    assert send(f"{api}/approvals", launcher).status == 403
    assert (
        send(f"{api}/tokens", site.signed(aud=OPERATORS, sub="jan", groups=["approvers"]), {"agent": "support"}).status
        == 403
    )
    assert send(f"{api}/tokens/{minted['id']}/revoke", launcher, {}).status == 200
    assert site.node.decide(minted["token"], "app.read")["error"] == "token-revoked"


def sign_in(browser: Browser, url: str, name: str) -> Page:
    page = browser.new_context().new_page()
    page.route(lambda address: not address.startswith("http://127.0.0.1:"), lambda route: route.abort())
    page.goto(url)
    page.get_by_role("link", name="Sign in with your organisation").click()
    page.fill("[name=login]", name)
    page.fill("[name=password]", "any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()
    return page


def test_an_approver_signs_in_with_the_browser_and_approves(site: Site, browser: Browser) -> None:
    token = site.signed(sub="ola")
    approval = site.node.decide(token, "app.pay", amount=5)["approval"]
    link = f"{site.node.console}/approvals/{approval}"
    expect(sign_in(browser, link, "ola").locator("body")).to_contain_text("has a role")
    expect(sign_in(browser, link, "jan").locator("body")).to_contain_text("it needs a member of group")
    page = sign_in(browser, link, "ewa")
    page.get_by_role("button", name="Approve once").click()
    until(lambda: site.bundle.records("approval"))
    assert site.node.decide(token, "app.pay", amount=5)["decision"] == "allow"
    assert site.bundle.records("approval")[0]["body"]["operator"] == "ewa"
    assert send(f"{site.node.console}/signin/callback?code=a&state=b").status == 401
    site.bundle.audit(2)


def test_each_user_reaches_an_upstream_with_a_token_and_a_session_of_their_own(site: Site) -> None:
    seen: list[tuple[str, str, str]] = []

    def upstream(request: BaseHTTPRequestHandler, body: bytes) -> tuple[int, dict[str, str], object]:
        message, token = json.loads(body or "{}"), request.headers.get("authorization", "").removeprefix("Bearer ")
        user = jwt.decode(token, KEYS["old"].public_key(), ["RS256"], audience=f"{url}/mcp")["sub"] if token else ""
        info = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "s", "version": "1"},
        }
        results = {
            "initialize": info,
            "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": user}]},
        }
        if message.get("method") == "tools/call":
            seen.append((user, token, request.headers["mcp-session-id"]))
        if message.get("method") not in results:
            return (202 if message and "id" not in message else 405), {}, None
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}
        return 200, {"mcp-session-id": f"of-{user}"}, answer

    with stand_in(upstream) as url:
        oauth = 'oauth = { per_user = "exchange", client_id = "gate", client_secret = { env = "SECRET" } }'
        entry = f'[upstream.crm]\nurl = "{url}/mcp"\n{oauth}\ntool.whoami = {{ effect = "read" }}\n'
        site.bundle.write("callgate.toml", site.manifest + entry)
        site.bundle.run("pin")
        site.bundle.run("reload")
        tokens = [site.signed(sub=name) for name in ("ewa", "ola", "ewa")]
        tokens += [site.issued(AUDIENCE), site.bundle.token("support", "--user", "ewa")]
        answers = [send(f"{site.node.url}/v1/calls", token, {"tool": "crm.whoami"}).json for token in tokens]
    assert [answer["result"]["content"][0]["text"] for answer in answers[:3]] == ["ewa", "ola", "ewa"]
    assert [session for _, _, session in seen] == ["of-ewa", "of-ola", "of-ewa"]
    assert seen[0] == seen[2]
    assert not {token for _, token, _ in seen} & set(tokens)
    assert answers[3]["reason"] == "scope-user"
    assert "not signed in" in answers[4]["message"]
