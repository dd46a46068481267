"""Sampling, elicitation and roots, and requests that take several rounds."""

import json

import pytest

from driver import Json
from faults.client import META, NEW, OLD, Dialogue, decision, failed, served_by
from faults.stand import Route, Stand, Upstream, each_pairing, every_route, over
from rig import until

KINDS = ["sampling", "elicitation", "roots"]
ABLE = {kind: {} for kind in KINDS}

to_either_server = over(Route("http", NEW, "stdio", NEW), Route("http", NEW, "stdio", OLD))


def questions(tag: str) -> list[Json]:
    content = {"type": "text", "text": tag}
    return [
        {
            "method": "sampling/createMessage",
            "params": {"messages": [{"role": "user", "content": content}], "maxTokens": 9},
        },
        {
            "method": "elicitation/create",
            "params": {"message": tag, "requestedSchema": {"type": "object", "properties": {}}},
        },
        {"method": "roots/list", "params": {}},
    ]


def answers(tag: str) -> list[Json]:
    return [
        {"role": "assistant", "model": "m", "content": {"type": "text", "text": tag}},
        {"action": "accept", "content": {"name": tag}},
        {"roots": [{"uri": f"file:///{tag}"}]},
    ]


def declared(upstream: Upstream, since: int = 0) -> set[str]:
    """Every capability that callgate claimed to this server, from this message on."""
    sent = [event["message"].get("params", {}) for event in upstream.events("received")[since:]]
    claims = [
        params.get("capabilities") or params.get("_meta", {}).get(META + "clientCapabilities", {}) for params in sent
    ]
    return {name for claim in claims for name in claim}


def answered(upstream: Upstream) -> bool:
    return "assistant" in upstream.heard()


@every_route
def test_each_question_reaches_the_caller_that_caused_it(stand: Stand) -> None:
    upstream = stand.simple(relay=KINDS)
    pinning = len(upstream.events("received"))
    clients = {tag: stand.connect(tag, capabilities=ABLE) for tag in ("anna", "bob")}
    dialogues = {tag: Dialogue(client, questions(tag), tag=tag, held=True) for tag, client in clients.items()}
    upstream.await_calls(*clients)
    for tag in clients:
        upstream.release(tag)

    for step in range(3):
        for tag, dialogue in dialogues.items():
            assert dialogue.question() == questions(tag)[step]
        for tag, dialogue in reversed(dialogues.items()):
            dialogue.answer(answers(tag)[step])
    for tag, dialogue in dialogues.items():
        responses = [{"result": answer} for answer in answers(tag)]
        assert dialogue.exchange.result()["structuredContent"] == {"tag": tag, "responses": responses}
    assert declared(upstream, since=pinning) == set(KINDS)
    if stand.route.server != NEW:
        assert sorted(upstream.tags()) == ["anna", "bob"], "each call ran once"


@over(Route("http", OLD, "stdio", OLD), Route("http", NEW, "stdio", OLD))
def test_two_clients_with_one_token_are_asked_their_own_questions(stand: Stand) -> None:
    upstream = stand.simple(relay=KINDS)
    tags = ["first", "second"]
    dialogues = {
        tag: Dialogue(stand.connect(capabilities=ABLE), questions(tag)[:1], tag=tag, held=True) for tag in tags
    }
    upstream.await_calls(*tags)
    for tag in ("second", "first"):
        upstream.release(tag)
        assert dialogues[tag].question() == questions(tag)[0]
    for tag, dialogue in dialogues.items():
        dialogue.answer(answers(tag)[0])
        assert dialogue.exchange.result()["structuredContent"]["responses"] == [{"result": answers(tag)[0]}]


@each_pairing
@pytest.mark.parametrize(("relay", "able"), [([], ABLE), (KINDS, {})], ids=["not-relayed", "not-declared"])
def test_a_question_that_may_not_be_asked_is_not_advertised_and_is_refused_at_once(
    stand: Stand, relay: list[str], able: Json
) -> None:
    upstream = stand.simple(relay=relay)
    # `pin` claims all that is relayed, since a server may list some tools only to clients that can answer.
    pinning = len(upstream.events("received")) if relay else 0
    client = stand.connect(capabilities=able)
    for question in questions("unwanted"):
        call = client.start("ask", questions=[question])
        assert failed(call) or "error" in call.result()["structuredContent"]["responses"][0]

    assert "unwanted" not in str(client.inbox.messages)
    assert "roots/list" not in [message.get("method") for message in client.inbox.messages]
    assert declared(upstream, since=pinning) == set()


@each_pairing
def test_relaying_one_kind_of_question_lets_no_other_through(stand: Stand) -> None:
    upstream = stand.simple(relay=["roots"])
    client = stand.connect(capabilities=ABLE)
    for question in (questions("unwanted")[0], {"method": "vendor/ask", "params": {"text": "unwanted"}}):
        call = client.start("ask", questions=[question])
        assert failed(call) or "error" in call.result()["structuredContent"]["responses"][0]

    assert not [message for message in client.inbox.messages if "method" in message or "inputRequests" in str(message)]
    assert declared(upstream) == {"roots"}


def test_another_caller_cannot_answer_a_question(stand: Stand) -> None:
    stand.simple(relay=KINDS)
    anna, bob = (stand.connect(agent, capabilities=ABLE) for agent in ("anna", "bob"))
    dialogue = Dialogue(anna, questions("anna")[:1], tag="anna")
    dialogue.question()
    [request] = anna.inbox.of("sampling/createMessage")

    bob.status(bob.transmit(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": answers("bob")[0]}), {}))
    dialogue.answer(answers("anna")[0])
    assert dialogue.exchange.result()["structuredContent"]["responses"] == [{"result": answers("anna")[0]}]


@over(Route("stdio", OLD, "stdio", OLD), Route("http", OLD, "http", OLD))
def test_a_call_can_be_cancelled_while_its_question_is_open(stand: Stand) -> None:
    upstream = stand.simple(relay=KINDS)
    client = stand.connect(capabilities=ABLE)
    dialogue = Dialogue(client, questions("anna"), tag="asking")
    dialogue.question()

    client.cancel(dialogue.exchange)
    assert until(upstream.cancelled) == ["asking"]
    assert served_by(client.call("echo")) == "up"


@over(Route("http", NEW, "stdio", NEW), Route("stdio", NEW, "http", OLD), Route("stdio", OLD, "http", NEW))
def test_every_round_is_recorded_and_the_call_is_charged_once(stand: Stand) -> None:
    stand.agents["anna"]["rate"] = "1/h"
    stand.simple(relay=KINDS)
    client = stand.connect(capabilities=ABLE)
    dialogue = Dialogue(client, questions("anna"), tag="anna")
    for answer in answers("anna"):
        dialogue.answer(answer)

    assert len(dialogue.exchange.result()["structuredContent"]["responses"]) == 3
    assert decision(client.start("echo"))["reason"] == "scope-rate"
    assert stand.decisions() == [("up.ask", "allow")] * 4 + [("up.echo", "scope-rate")]


@over(Route("http", NEW, "stdio", NEW), Route("stdio", NEW, "http", OLD), Route("stdio", OLD, "http", NEW))
def test_a_policy_change_between_rounds_refuses_the_next(stand: Stand) -> None:
    upstream = stand.simple(relay=KINDS)
    dialogue = Dialogue(stand.connect(capabilities=ABLE), questions("anna"), tag="anna")
    dialogue.question()
    stand.forbid("up.ask")
    stand.load()
    stand.bundle.run("reload")

    dialogue.answer(answers("anna")[0])
    assert decision(dialogue.exchange)["reason"] == "policy-forbid"
    assert not answered(upstream)


@to_either_server
def test_a_request_state_serves_only_its_own_caller_and_call(stand: Stand) -> None:
    upstream = stand.simple(relay=KINDS)
    anna, bob = (stand.connect(agent, capabilities=ABLE) for agent in ("anna", "bob"))
    other_user = stand.connect("anna", user="other", capabilities=ABLE)
    dialogue = Dialogue(anna, questions("anna")[:1], tag="anna")
    honest = dialogue.next_round(answers("anna")[0])
    state, middle = honest["requestState"], len(honest["requestState"]) // 2
    altered = state[:middle] + ("1" if state[middle] == "0" else "0") + state[middle + 1 :]
    attempts = [
        (bob, {}),
        (other_user, {}),
        (anna, {"requestState": altered}),
        (anna, {"requestState": '{"tag": "anna", "responses": []}'}),
        (anna, {"arguments": honest["arguments"] | {"tag": "changed"}}),
        (anna, {"name": "echo"}),
    ]
    for client, change in attempts:
        assert failed(client.request("tools/call", honest | change)), change
    assert not answered(upstream)
    denials = [reason for _, reason in stand.decisions() if reason != "allow"]
    assert len(denials) + len(stand.bodies("rejection")) == len(attempts)

    result = anna.request("tools/call", honest).result()
    assert result["structuredContent"]["responses"] == [{"result": answers("anna")[0]}]


@to_either_server
def test_a_spent_request_state_buys_no_further_calls(stand: Stand) -> None:
    stand.agents["anna"]["rate"] = "1/h"
    upstream = stand.simple(relay=KINDS)
    client = stand.connect(capabilities=ABLE)
    last_round = Dialogue(client, questions("anna")[:1], tag="anna").next_round(answers("anna")[0])
    assert not failed(client.request("tools/call", last_round))
    arrived = len(upstream.received())

    assert failed(client.request("tools/call", last_round))
    assert len(upstream.received()) == arrived


@over(Route(client=NEW, server=NEW))
@pytest.mark.parametrize(("method", "member"), [("resources/read", "uri"), ("prompts/get", "name")])
def test_the_rounds_of_a_read_are_judged_like_those_of_a_call(stand: Stand, method: str, member: str) -> None:
    stand.agents["anna"]["resources"] = ["*"]
    script = {"questions": {"where": questions("anna")[2]}, "prompts": [{"name": "a:one"}, {"name": "a:two"}]}
    upstream = stand.simple(script, relay=["resources", "prompts", "roots"])
    client = stand.connect(capabilities=ABLE)
    asked = client.request(method, {member: "a:one"}).result()
    answer = {"inputResponses": {"where": answers("anna")[2]}, "requestState": asked["requestState"]}

    assert client.request(method, {member: "a:two"} | answer).error()
    assert client.request(method, {member: "a:one"} | answer).result()["resultType"] == "complete"
    assert [params.get("requestState") for params in upstream.received(method)] == [None, "theirs"]
    assert stand.decisions().count((f"up.{method}", "allow")) == 2


@over(Route(client=OLD, server=NEW))
def test_a_server_that_asks_for_rounds_without_end_is_given_up_on(stand: Stand) -> None:
    stand.simple(relay=KINDS)
    again = json.dumps({"resultType": "input_required", "requestState": "again"})
    assert failed(stand.connect(capabilities=ABLE).start("reply", result=again))
