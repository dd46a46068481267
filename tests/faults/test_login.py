"""`callgate login`, against an authorization server on the official Python SDK."""

import subprocess
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from driver import Api, Json, listening
from faults.client import Client, decision
from faults.stand import Route, Stand, toml
from rig import PATIENCE, json_lines, python_server, until


def visit(url: str, verb: str = "GET") -> tuple[int, str]:
    """The status and the `Location`."""
    parts = urlsplit(url)
    assert parts.hostname in ("127.0.0.1", "localhost"), url
    with closing(HTTPConnection(parts.netloc, timeout=PATIENCE)) as connection:
        connection.request(verb, f"{parts.path}?{parts.query}")
        response = connection.getresponse()
        return response.status, response.getheader("Location", "")


def query(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query))


class Protected:
    """The server, as the upstream `remote`."""

    def __init__(self, stand: Stand, address: str, log: Path) -> None:
        self.stand, self.address, self._log = stand, address, log
        self.url = f"{address}/mcp"
        log.unlink(missing_ok=True)
        self.declare()

    def declare(self, **oauth: object) -> None:
        lines = ["[upstream.remote]", f'url = "{self.url}"', 'tool.echo = { effect = "read" }']
        lines += [f"oauth = {toml(oauth)}"] if oauth else []
        self.stand.bundle.write("callgate.toml", "\n".join([*lines, "[agent.anna]", 'tools = ["*"]', ""]))

    def events(self, kind: str) -> list[Json]:
        return [event for event in json_lines(self._log) if event["event"] == kind]

    def grants(self) -> list[str]:
        return [event["form"]["grant_type"] for event in self.events("token-request")]

    def begin(self, *flags: str) -> tuple[subprocess.Popen[bytes], str, str]:
        """Returns the command, the URL that it printed, and the one to which a browser would be sent back."""
        login = self.stand.spawn("login", "remote", "--no-browser", *flags)
        url = login.stdout.readline().decode().strip()
        assert url.startswith(f"{self.address}/authorize?"), self.stand.stderr()
        status, back = visit(url)
        assert (status, "code" in query(back)) == (302, True), back
        return login, url, back

    def login(self) -> dict[str, str]:
        """Signs in and pins. Returns the query of the authorization URL."""
        login, url, back = self.begin()
        assert visit(back)[0] == 200
        assert login.wait(PATIENCE) == 0, self.stand.stderr()
        self.stand.bundle.run("pin")
        return query(url)

    def forget(self, what: str) -> None:
        assert visit(f"{self.address}/forget/{what}", "POST")[0] == 200


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[str, Path]]:
    log = tmp_path_factory.mktemp("oauth") / "events.jsonl"
    with listening(python_server("oauth_upstream", log), log.parent) as (_, address):
        yield f"http://{address}", log


@pytest.fixture
def remote(stand: Stand, server: tuple[str, Path]) -> Protected:
    return Protected(stand, *server)


def echo(client: Client, tag: str) -> str:
    return client.call("echo", tag=tag)["content"][0]["text"]


def test_login_registers_proves_its_code_and_names_the_resource(stand: Stand, remote: Protected) -> None:
    assert "callgate login remote" in stand.bundle.run("pin", status=1).stderr
    asked = remote.login()

    assert (asked["code_challenge_method"], asked["resource"]) == ("S256", remote.url)
    [request] = remote.events("token-request")
    assert request["form"]["resource"] == remote.url
    assert len(remote.events("registered")) == 1
    assert [echo(stand.connect(door=door), door) for door in ("stdio", "http")] == ["stdio", "http"]
    assert remote.grants() == ["authorization_code"]


def test_a_known_client_signs_in_without_registering_and_no_secret_is_shown(stand: Stand, remote: Protected) -> None:
    stand.bundle.env |= {"CLIENT_SECRET": "synthetic-client-secret", "CALLGATE_LOG": "trace"}
    remote.declare(client_id="known", client_secret={"env": "CLIENT_SECRET"}, scopes=["tools"])
    asked = remote.login()
    client = stand.connect()
    remote.forget("access")
    assert echo(client, "known") == "known"
    stand.stop()

    assert (asked["client_id"], asked["scope"], remote.events("registered")) == ("known", "tools", [])
    secrets = ["synthetic-client-secret", *(token for event in remote.events("issued") for token in event["tokens"])]
    shown = stand.stderr() + str(asked) + stand.bundle.run("log", "export", "--payloads").stdout
    shown += "".join(path.read_text() for path in stand.bundle.folder.iterdir())
    assert not [secret for secret in secrets if secret in shown]
    for path in Path(stand.bundle.env["CALLGATE_STATE"]).rglob("*"):
        if path.is_file() and any(secret.encode() in path.read_bytes() for secret in secrets):
            assert path.stat().st_mode & 0o077 == 0, path


def test_processes_that_share_a_grant_refresh_it_once(stand: Stand, remote: Protected) -> None:
    remote.login()
    clients = [stand.connect(door=door) for door in ("stdio", "stdio", "http")]
    assert [echo(client, "before") for client in clients] == ["before"] * 3
    remote.forget("access")

    calls = [client.start("echo", tag="after") for client in clients for _ in range(2)]
    assert [call.result()["content"][0]["text"] for call in calls] == ["after"] * 6
    assert remote.grants() == ["authorization_code", "refresh_token"]
    assert remote.events("token-request")[1]["form"]["resource"] == remote.url
    assert len(remote.events("called")) == 9


def test_calls_go_on_as_short_lived_tokens_expire(stand: Stand, remote: Protected) -> None:
    remote.declare(scopes=["tools", "brief"])
    remote.login()
    client = stand.connect()

    def refreshed_twice() -> bool:
        assert echo(client, "again") == "again"
        return remote.grants().count("refresh_token") >= 2

    until(refreshed_twice)


def test_a_lost_grant_fails_calls_until_the_operator_signs_in_again(stand: Stand, remote: Protected) -> None:
    remote.login()
    client = stand.connect()
    echo(client, "before")
    remote.forget("all")

    assert decision(client.start("echo", tag="lost"))["outcome"] == "error"
    until(lambda: "callgate login remote" in stand.stderr())
    remote.login()
    until(lambda: echo(client, "after") == "after")
    assert [event["tag"] for event in remote.events("called")] == ["before", "after"]


@pytest.mark.parametrize("change", [{"state": "another"}, {"state": ""}, {"iss": "http://127.0.0.1/another"}], ids=str)
def test_a_redirect_with_the_wrong_state_or_issuer_is_refused(stand: Stand, remote: Protected, change: Json) -> None:
    login, _, back = remote.begin()
    status, _ = visit(urlsplit(back)._replace(query=urlencode(query(back) | change)).geturl())

    # The command may give up, or turn the visitor away and wait for the true redirect.
    assert status >= 400 or login.wait(PATIENCE) == 1
    stand.bundle.run("pin", status=1)
    assert remote.grants() == []


def test_a_grant_is_not_sent_to_another_url_under_the_same_name(stand: Stand, remote: Protected) -> None:
    remote.login()
    stand.route = Route(transport="http")
    elsewhere = stand.upstream("remote")
    stand.load()
    assert "authorization" not in elsewhere.heard()


def test_each_user_has_a_grant_of_their_own_and_never_the_gateways(stand: Stand, remote: Protected) -> None:
    remote.declare(per_user="grant")
    remote.login()
    login, _, back = remote.begin("--user", "ewa")
    assert (visit(back)[0], login.wait(PATIENCE)) == (200, 0)
    tokens = [stand.bundle.token("anna", "--user", user) for user in ("ewa", "ola")]
    with (
        stand.bundle.serve() as address,
        closing(Api(address, tokens[0])) as ewa,
        closing(Api(address, tokens[1])) as ola,
    ):
        assert ewa.call("remote.echo", {"tag": "first"})["outcome"] == "ok"
        assert "not signed in" in ola.call("remote.echo", {"tag": "other"})["message"]
        remote.forget("access")
        assert ewa.call("remote.echo", {"tag": "renewed"})["outcome"] == "ok"
        stand.bundle.run("log", "erase", "--user", "ewa", "--yes")
        with closing(Api(address, stand.bundle.token("anna", "--user", "ewa"))) as erased:
            assert erased.call("remote.echo", {"tag": "erased"})["outcome"] == "error"
    assert remote.events("token-request")[-1]["form"]["refresh_token"] == remote.events("issued")[1]["tokens"][1]
    assert remote.grants() == ["authorization_code", "authorization_code", "refresh_token"]
