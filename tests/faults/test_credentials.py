"""An upstream's credentials stay in callgate, and a client's stay out of the upstream."""

from pathlib import Path

import pytest

from faults.client import NEW, OLD, decision, served_by
from faults.stand import Route, Stand, over
from peers.test_http_upstream import issue_certificates

TOKEN, KEY = "synthetic-token-7f3a9c", "synthetic-key-51be02"
HEADERS = {"Authorization": {"env": "UP_TOKEN", "prefix": "Bearer "}, "X-Key": {"file": "key.txt"}, "X-Team": "blue"}

over_http = over(Route(transport="http"))


@over(Route("http", OLD, "http", NEW), Route("http", NEW, "http", OLD))
def test_the_upstream_gets_the_manifests_headers_and_none_of_the_clients(stand: Stand) -> None:
    stand.bundle.env |= {"UP_TOKEN": TOKEN, "CALLGATE_LOG": "trace"}
    stand.bundle.write("key.txt", KEY + "\n")
    required = {"Authorization": f"Bearer {TOKEN}", "X-Key": KEY, "X-Team": "blue"}
    upstream = stand.simple({"required_headers": required}, headers=HEADERS)
    client = stand.connect()
    message = client.message("tools/call", {"name": "echo"})
    assert served_by(client.send(message, {"Cookie": "of-the-client", "X-Team": "of-the-client"}).result()) == "up"
    assert client.token not in upstream.heard()
    assert "of-the-client" not in upstream.heard()

    upstream.script(required_headers={"X-Key": "another"})
    assert decision(client.start("echo"))["outcome"] == "error"
    stand.stop()
    said = [
        stand.bundle.run("pin", status=1),
        stand.bundle.run("check"),
        stand.bundle.run("log", "export", "--payloads"),
    ]
    lock = (stand.bundle.folder / "callgate.lock").read_text()
    everything = stand.stderr() + str(said) + lock + str(client.inbox.messages)
    assert not [secret for secret in (TOKEN, KEY, client.token) if secret in everything]


@over_http
def test_without_headers_the_upstream_gets_no_authorization_at_all(stand: Stand) -> None:
    upstream = stand.simple()
    stand.connect().call("echo")
    assert "authorization" not in upstream.heard()


@over(Route("stdio"))
def test_a_childs_secret_is_in_no_diagnostic_or_record(stand: Stand) -> None:
    stand.bundle.env |= {"UP_TOKEN": TOKEN, "CALLGATE_LOG": "trace"}
    upstream = stand.upstream(env={"API_TOKEN": {"env": "UP_TOKEN"}})
    upstream.settings["tool"]["environment"]["reveals"] = ["secret"]
    stand.load()
    client = stand.connect()
    assert client.call("environment")["structuredContent"]["variables"]["API_TOKEN"] == TOKEN
    client.call("crash")
    stand.stop()
    assert TOKEN not in stand.stderr() + stand.bundle.run("log", "export", "--payloads").stdout


@over(Route("stdio"))
def test_a_secret_that_a_child_prints_is_not_repeated(stand: Stand) -> None:
    stand.bundle.env |= {"UP_TOKEN": TOKEN, "CALLGATE_LOG": "trace"}
    stand.simple({"banner": [f"Starting with API_TOKEN={TOKEN}"]}, env={"API_TOKEN": {"env": "UP_TOKEN"}})
    stand.connect().call("echo")
    stand.stop()
    assert "Starting with" in stand.stderr()
    assert TOKEN not in stand.stderr()


@pytest.mark.parametrize(
    ("route", "settings"),
    [
        (Route(transport="http"), {"headers": {"Authorization": f"Bearer {TOKEN}"}}),
        (Route(transport="http"), {"headers": {"X-Api-Key": TOKEN}}),
        (Route(transport="stdio"), {"env": {"GITHUB_TOKEN": TOKEN}}),
    ],
    ids=["authorization", "api-key", "variable"],
)
def test_a_credential_written_in_the_manifest_fails_the_load_and_is_not_repeated(stand: Stand, settings: dict) -> None:
    upstream = stand.simple()
    upstream.settings |= settings
    stand.write()
    said = stand.bundle.run("check", status=1)
    [[name]] = settings.values()
    assert name in said.stdout + said.stderr
    assert TOKEN not in said.stdout + said.stderr


@over_http
def test_a_missing_credential_is_named_and_nothing_is_sent_without_it(stand: Stand) -> None:
    upstream = stand.upstream("up", headers={"Authorization": HEADERS["Authorization"]})
    stand.write()
    assert "UP_TOKEN" in stand.bundle.run("pin", status=1).stderr
    assert upstream.events("received") == []


@over_http
def test_a_private_authority_is_trusted_for_its_own_upstream_only(stand: Stand, tmp_path: Path) -> None:
    authority, certificate = issue_certificates(tmp_path / "certificates")
    stand.bundle.write("ca.pem", authority.read_text())
    stand.upstream("up", {"certificate": str(certificate)}, ca="ca.pem")
    other = stand.upstream("other", {"certificate": str(certificate)}, ca="ca.pem", prefix="other_")
    stand.load()
    del other.settings["ca"]
    stand.write()
    client = stand.connect()

    assert served_by(client.call("echo")) == "up"
    assert decision(client.start("other_echo"))["outcome"] == "error"
    assert other.received() == []
