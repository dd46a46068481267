"""HTTP sources, from the manifest to a server that would take any write."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest

from driver import Api, Bundle, Json, listening
from rig import json_lines, python_server

SECRETS = {"HEADER_KEY": "header-4f9a1c", "QUERY_KEY": "query+7b/2e=", "BODY_KEY": 'body-"5d80'}

MANIFEST = """
[user.anna]
sites = ["waw"]

[agent.ops]
tools = ["inv.*"]

[upstream.inv]
http = "BASE"
headers.Authorization = { env = "HEADER_KEY", prefix = "Token " }
"""

RPC = 'post."/rpc".methods = ["host.get"]\ninject.body.auth = { env = "BODY_KEY" }\n'
FIELDS = 'fields = { id = "id", site = "site.slug" }'
SCOPE = 'scope = { attribute = "sites", column = "site" }'
PAGED = f'path = "/hosts", rows = "results", {FIELDS}, page = {{ by = "link", next = "next" }}'
ID = 'params.id = { type = "integer" }'
WAW = [{"id": n, "site": "waw"} for n in range(0, 60, 3)]


def tool(name: str, request: str, *more: str, effect: str = "read") -> str:
    return f"tool.{name} = {{ {', '.join([f'effect = {effect!r}', f'request = {{ {request} }}', *more])} }}\n"


class Inventory:
    def __init__(self, bundle: Bundle, base: str, log: Path) -> None:
        self.bundle, self.base, self.log = bundle, base, log

    def declare(self, *lines: str) -> None:
        self.bundle.write("callgate.toml", MANIFEST.replace("BASE", self.base) + "".join(lines))

    def received(self) -> list[Json]:
        return json_lines(self.log)

    def checksum(self) -> str:
        with urlopen(f"{self.base}/checksum") as response:
            return json.load(response)

    @contextmanager
    def anna(self) -> Iterator[Api]:
        token = self.bundle.token("ops", "--user", "anna")
        with self.bundle.serve() as address, closing(Api(address, token)) as connection:
            yield connection


def result(api: Api, name: str, **arguments: object) -> Json:
    return api.call(f"inv.{name}", arguments)["result"]["structuredContent"]


@pytest.fixture
def inventory(bundle: Bundle, tmp_path: Path) -> Iterator[Inventory]:
    """Every test ends by requiring that the data is as it was."""
    bundle.env.update(SECRETS)
    log = tmp_path / "received.jsonl"
    with listening(python_server("inventory", log), tmp_path) as (_, address):
        server = Inventory(bundle, f"http://{address}/api", log)
        before = server.checksum()
        yield server
        assert server.checksum() == before


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        (tool("t", f'method = "DELETE", path = "/hosts/1", {FIELDS}'), "DELETE writes"),
        (tool("t", 'method = "DELETE", path = "/hosts/1"', effect="delete"), "is no read"),
        (tool("t", f'method = "POST", path = "/hosts", {FIELDS}'), "if a POST there only reads"),
        (tool("t", f'path = "/hosts/1", query._method = "DELETE", {FIELDS}'), "would change the method"),
        ('headers.X-HTTP-Method-Override = "DELETE"', "would change the method"),
        (RPC + tool("t", f'path = "/rpc", rpc = "host.delete", {FIELDS}'), "is not among"),
        (RPC + tool("t", f'path = "/rpc", method = "POST", body.method = "x", {FIELDS}'), "takes only `rpc`"),
        ('post."/graphql" = {}', "serves writes too"),
        ('post."/graphql".queries.q = "query { a } mutation { b }"', "must be one GraphQL query"),
        (tool("t", f'path = "/../admin", {FIELDS}'), "dot segment"),
        (tool("t", 'path = "/hosts"'), "needs `fields`"),
        (tool("t", 'path = "/hosts", fields = ["id"]', SCOPE), "must be among the `fields`"),
        (tool("t", f'path = "/hosts", query.q = "a={{x}}", {FIELDS}', 'params.x.type = "string"'), "`pattern`"),
        ('inject.query.key = "outright"', "is a credential"),
        ('[upstream.far]\nhttp = "http://api.invalid"\nheaders.X-Key = { env = "K" }', "in the clear"),
    ],
)
def test_the_manifest_refuses(inventory: Inventory, lines: str, fault: str) -> None:
    inventory.declare(lines)

    assert fault in inventory.bundle.run("check", status=1).stderr
    assert inventory.received() == []


def test_an_ignored_filter_shows_no_other_site_and_no_row_without_one(inventory: Inventory) -> None:
    paged = PAGED.replace('"next" }', '"next", max = 30 }')
    inventory.declare(
        RPC,
        tool("hosts", f'{paged}, query.site = "{{sites}}"', SCOPE),
        tool("rpc", f'path = "/rpc", rpc = "host.get", body.sites = "{{sites}}", {FIELDS}', SCOPE),
    )
    with inventory.anna() as api:
        assert result(api, "hosts")["rows"] == result(api, "rpc")["rows"] == WAW

    *pages, call = inventory.received()
    assert all(page["method"] == "GET" and "site=waw" in page["url"] for page in pages)
    sent = {"jsonrpc": "2.0", "id": 1, "method": "host.get", "params": {"sites": ["waw"]}, "auth": SECRETS["BODY_KEY"]}
    assert json.loads(call["body"]) == sent


def test_a_record_at_another_site_looks_like_one_that_does_not_exist(inventory: Inventory) -> None:
    lookup = f'path = "/hosts/{{id}}", {FIELDS}'
    inventory.declare(tool("host", lookup, ID, SCOPE), tool("unscoped", lookup, ID))
    with inventory.anna() as api:
        assert result(api, "host", id=3)["rows"] == [{"id": 3, "site": "waw"}]
        assert result(api, "unscoped", id=999)["status"] == "failed"
        hidden = [result(api, "host", id=number) for number in (1, 2, 999)]

    alike = [{**one, "arguments": None, "record": None, "as_of": None} for one in hidden]
    assert alike == [{**alike[0], "status": "empty"}] * 3


def test_with_a_mirror_no_call_reaches_the_source(inventory: Inventory) -> None:
    inventory.declare(
        f"mirror = {{ external = true, table.hosts = {{ request = {{ {PAGED} }}, {SCOPE} }} }}\n",
        'tool.hosts = { effect = "read", statement = "SELECT id, site FROM hosts ORDER BY id" }\n',
    )
    inventory.bundle.run("mirror", "sync")
    with inventory.anna() as api:
        assert result(api, "hosts")["rows"] == WAW

    assert [request["method"] for request in inventory.received()] == ["GET"] * 30


def test_echoed_credentials_are_in_no_result_and_no_log(inventory: Inventory) -> None:
    echo = 'method = "POST", path = "/echo/STATUS", fields = ["seen"]'
    sources = 'inject = { query.key = { env = "QUERY_KEY" }, body.auth = { env = "BODY_KEY" } }\n'
    posts = 'post = { "/echo/200" = {}, "/echo/500" = {} }\n'
    inventory.declare(sources, posts, tool("echo", echo.replace("STATUS", "200")))
    with inventory.anna() as api:
        shown = json.dumps(result(api, "echo"))
    inventory.declare(sources, posts, f"mirror.table.t.request = {{ {echo.replace('STATUS', '500')} }}\n")
    failed = inventory.bundle.run("mirror", "sync", status=1)

    for text in (shown, failed.stdout + failed.stderr):
        assert "[credential]" in text
        assert not any(part in text for part in ("header-4f", "query+", "query%2B", "body-")), text
    assert inventory.received()[0]["headers"]["authorization"] == f"Token {SECRETS['HEADER_KEY']}"


def test_a_source_that_does_not_answer_is_a_failure(inventory: Inventory) -> None:
    inventory.declare(tool("slow", f'path = "/slow", {FIELDS}', 'timeout = "300ms"'))
    with inventory.anna() as api:
        answer = result(api, "slow")

    assert answer["status"] == "failed"
    assert "in time" in answer["notes"][0]
