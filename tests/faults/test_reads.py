"""Resources, prompts and completion go through the gates and the log."""

import pytest

from driver import Json
from faults.client import NEW, OLD, Client, decision
from faults.stand import EVERYTHING, Route, Stand, Upstream, each_pairing, every_route, over

PUBLIC, SECRET, PRIVATE = "test://public/a", "test://public/secret.txt", "test://private/a"
GRANT = ["test://public/*", "!test://public/secret*"]


def catalogue(uris: list[str], prompts: list[str], templates: list[str]) -> Json:
    return {
        "resources": [{"uri": uri, "name": "a resource"} for uri in uris],
        "prompts": [{"name": name, "arguments": [{"name": "topic"}]} for name in prompts],
        "resourceTemplates": [{"uriTemplate": template, "name": "a template"} for template in templates],
        "page_size": 2,
    }


CATALOGUE = catalogue(
    [PRIVATE, SECRET, PUBLIC], ["internal", "other", "greet"], ["test://private/{x}", "test://public/{x}"]
)


def completion(**reference: str) -> Json:
    return {
        "ref": {"type": "ref/prompt" if "name" in reference else "ref/resource", **reference},
        "argument": {"name": "x", "value": ""},
    }


def read(client: Client, uri: str) -> str:
    return client.request("resources/read", {"uri": uri}).result()["contents"][0]["text"]


def prompt(client: Client, name: str) -> str:
    return client.request("prompts/get", {"name": name}).result()["messages"][0]["content"]["text"]


def complete(client: Client, **reference: str) -> str:
    return client.request("completion/complete", completion(**reference)).result()["completion"]["values"][0]


def refusal(client: Client, method: str, params: Json) -> str:
    exchange = client.request(method, params)
    assert exchange.error()
    return decision(exchange)["reason"]


def uris(client: Client) -> list[str]:
    return [item["uri"] for item in client.listed("resources/list", "resources")]


def prompts(client: Client) -> list[str]:
    return [item["name"] for item in client.listed("prompts/list", "prompts")]


@pytest.fixture
def upstream(stand: Stand) -> Upstream:
    stand.agents["anna"] |= {"resources": GRANT, "prompts": ["greet"]}
    return stand.simple(CATALOGUE, relay=EVERYTHING)


@every_route
def test_only_granted_reads_are_listed_and_run_and_each_is_recorded(stand: Stand, upstream: Upstream) -> None:
    client = stand.connect()
    assert {"resources", "prompts", "completions"} <= set(client.offer["capabilities"])
    assert (uris(client), prompts(client)) == ([PUBLIC], ["greet"])
    templates = client.listed("resources/templates/list", "resourceTemplates")
    assert [item["uriTemplate"] for item in templates] == ["test://public/{x}"]

    assert read(client, PUBLIC) == prompt(client, "greet") == "up"
    assert complete(client, name="greet") == complete(client, uri="test://public/{x}") == "up"
    refused = [
        ("resources/read", {"uri": SECRET}, "scope-resource"),
        ("resources/read", {"uri": PRIVATE}, "scope-resource"),
        ("prompts/get", {"name": "internal"}, "scope-prompt"),
        ("completion/complete", completion(name="internal"), "scope-prompt"),
        ("completion/complete", completion(uri="test://private/{x}"), "scope-resource"),
    ]
    for method, params, reason in refused:
        assert refusal(client, method, params) == reason

    assert not [word for word in ("secret", "test://private", "internal") if word in upstream.heard()]
    allowed = ["resources/read", "prompts/get", "completion/complete", "completion/complete"]
    assert stand.decisions()[:4] == [(f"up.{method}", "allow") for method in allowed]
    assert stand.decisions()[4:] == [(f"up.{method}", reason) for method, _, reason in refused]


@pytest.mark.parametrize(
    "uri",
    [
        "test://public/../private/a",
        "test://public/%2e%2e/private/a",
        "test://public/..%2Fprivate/a",
        "test://public/..\\private/a",
        "test://public/./secret.txt",
        "test://public/x/../secret.txt",
        "test://public//secret.txt",
        "test://public/%73ecret.txt",
        "test://public/SECRET.txt",
        "test://public-not/a",
    ],
)
def test_no_spelling_of_a_uri_leads_outside_the_grant(stand: Stand, upstream: Upstream, uri: str) -> None:
    assert refusal(stand.connect(), "resources/read", {"uri": uri}) == "scope-resource"
    assert upstream.received("resources/read") == []


def test_a_second_spelling_of_a_member_does_not_reach_the_server(stand: Stand, upstream: Upstream) -> None:
    client = stand.connect()
    client.request("resources/read", {"uri": PUBLIC, "URI": SECRET}).response()
    client.request("prompts/get", {"name": "greet", "Name": "internal"}).response()
    assert not [word for word in ("secret", "internal") if word in upstream.heard()]


def test_by_default_an_agent_has_no_resources_and_the_prompts_of_its_own_upstreams(stand: Stand) -> None:
    stand.upstream("up", CATALOGUE, relay=EVERYTHING)
    other = stand.upstream("other", catalogue([], ["foreign"], []), relay=EVERYTHING)
    stand.agents = {"anna": {"tools": ["up.echo"]}}
    stand.load()
    client = stand.connect()

    assert sorted(prompts(client)) == ["greet", "internal", "other"]
    assert client.request("resources/list").response().get("result", {}).get("resources", []) == []
    assert client.request("resources/read", {"uri": PUBLIC}).error()
    assert client.request("prompts/get", {"name": "foreign"}).error()
    assert other.received("prompts/get") == stand.upstreams["up"].received("resources/read") == []


@each_pairing
def test_what_is_not_relayed_is_neither_advertised_nor_passed_on(stand: Stand) -> None:
    stand.agents["anna"]["resources"] = ["*"]
    upstream = stand.simple(CATALOGUE)
    client = stand.connect()
    assert set(client.offer["capabilities"]) == {"tools"}

    requests = {
        "resources/list": {},
        "resources/read": {"uri": PUBLIC},
        "resources/subscribe": {"uri": PUBLIC},
        "prompts/list": {},
        "prompts/get": {"name": "greet"},
        "completion/complete": completion(name="greet"),
    }
    for method, params in requests.items():
        assert client.request(method, params).error()
        assert upstream.received(method) == []


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("resources/read", {"uri": PUBLIC}),
        ("resources/subscribe", {"uri": PUBLIC}),
        ("prompts/get", {"name": "greet"}),
        ("completion/complete", completion(name="greet")),
    ],
    ids=["read", "subscribe", "prompt", "completion"],
)
def test_a_rule_can_forbid_a_read(stand: Stand, upstream: Upstream, method: str, params: Json) -> None:
    stand.forbid(f"up.{method}")
    stand.load()
    assert refusal(stand.connect(), method, params) == "policy-forbid"
    assert upstream.received(method) == []


@each_pairing
def test_each_read_goes_to_the_upstream_that_has_it(stand: Stand) -> None:
    stand.agents["anna"]["resources"] = ["test://*"]
    for name in ("left", "right"):
        script = catalogue([f"test://{name}/a"], ["greet"], [f"test://{name}/items/{{x}}"])
        stand.upstream(name, script, relay=EVERYTHING, prefix=f"{name}_")
    stand.load()
    client = stand.connect()

    for name, upstream in reversed(stand.upstreams.items()):
        assert read(client, f"test://{name}/a") == read(client, f"test://{name}/items/1") == name
        assert prompt(client, f"{name}_greet") == complete(client, name=f"{name}_greet") == name
        assert [params["name"] for params in upstream.received("prompts/get")] == ["greet"]
        assert [params["ref"]["name"] for params in upstream.received("completion/complete")] == ["greet"]
    assert [len(upstream.received("resources/read")) for upstream in stand.upstreams.values()] == [2, 2]
    assert sorted(uris(client)) == ["test://left/a", "test://right/a"]
    assert sorted(prompts(client)) == ["left_greet", "right_greet"]
    assert [tool for tool, _ in stand.decisions()][::4] == ["right.resources/read", "left.resources/read"]


def subscribe(client: Client, *wanted: str) -> None:
    client.listen(resourceSubscriptions=wanted)
    for uri in () if client.stateless else wanted:
        client.request("resources/subscribe", {"uri": uri}).response()


@each_pairing
def test_an_update_reaches_only_those_whose_subscription_was_allowed(stand: Stand, upstream: Upstream) -> None:
    stand.agents["bob"]["resources"] = ["*"]
    stand.load()
    anna, bob = stand.connect("anna"), stand.connect("bob")
    subscribe(anna, SECRET, PUBLIC)
    assert "secret" not in upstream.heard()
    subscribe(bob, SECRET, PRIVATE)

    for client, uri in ((bob, SECRET), (anna, PUBLIC), (bob, PRIVATE)):
        client.call("announce", uri=uri)
    method = "notifications/resources/updated"
    assert [note["uri"] for note in bob.inbox.expect(method, 2)] == [SECRET, PRIVATE]
    assert [note["uri"] for note in anna.inbox.expect(method)] == [PUBLIC]
    subscriptions = [reason for tool, reason in stand.decisions() if tool == "up.resources/subscribe"]
    assert sorted(subscriptions) == ["allow"] * 3 + ["scope-resource"]


@over(Route(server=OLD), Route(server=NEW))
def test_one_clients_unsubscribing_leaves_anothers_subscription(stand: Stand, upstream: Upstream) -> None:
    leaving, staying = stand.connect(user="leaving"), stand.connect(user="staying")
    subscribe(leaving, PUBLIC, "test://public/last")
    subscribe(staying, PUBLIC)
    leaving.request("resources/unsubscribe", {"uri": PUBLIC}).result()

    for uri in (PUBLIC, "test://public/last"):
        staying.call("announce", uri=uri)
    method = "notifications/resources/updated"
    assert [note["uri"] for note in staying.inbox.expect(method)] == [PUBLIC]
    assert [note["uri"] for note in leaving.inbox.expect(method)] == ["test://public/last"]


@each_pairing
def test_changes_to_the_lists_of_prompts_and_resources_are_announced(stand: Stand, upstream: Upstream) -> None:
    client = stand.connect()
    client.listen(promptsListChanged=True, resourcesListChanged=True)
    assert (uris(client), prompts(client)) == ([PUBLIC], ["greet"])
    upstream.script(**catalogue([SECRET, "test://public/new"], ["internal"], []))

    for kind in ("prompts", "resources"):
        client.call("announce", kind=kind)
        client.inbox.expect(f"notifications/{kind}/list_changed")
    assert (uris(client), prompts(client)) == (["test://public/new"], [])
