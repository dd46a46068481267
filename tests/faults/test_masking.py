"""A value is masked on every way by which a server's words reach a client."""

from faults.client import NEW, OLD, Client, Dialogue
from faults.stand import Route, Stand, each_pairing, over, tool

ADDRESS = "jan.kowalski@poczta.example.pl"
MASKED = "[[masked:email:"


def assert_masked(client: Client, text: str) -> None:
    assert text.startswith(MASKED)
    assert ADDRESS not in str(client.inbox.messages)


@each_pairing
def test_an_error_and_the_progress_before_it_carry_one_placeholder(stand: Stand) -> None:
    stand.simple({"tools": [tool("fail")]})
    client = stand.connect()
    call = client.start("fail", {"progressToken": 1}, tag=ADDRESS)
    message = call.error()["message"]
    assert [note["message"] for note in call.inbox.expect("notifications/progress")] == [message]
    assert_masked(client, message)


@over(*(Route("http", client, "http", server) for client in (OLD, NEW) for server in (OLD, NEW)))
def test_a_log_message_is_masked(stand: Stand) -> None:
    stand.simple(relay=["logging"])
    client = stand.connect()
    if not client.stateless:
        client.request("logging/setLevel", {"level": "debug"}).result()
    meta = {"io.modelcontextprotocol/logLevel": "debug"} if client.stateless else None
    log = {"method": "notifications/message", "params": {"level": "error", "data": ADDRESS}}
    client.call("emit", meta=meta, messages=[log])
    [note] = client.inbox.expect("notifications/message")
    assert_masked(client, note["data"])


@each_pairing
def test_a_request_to_the_clients_model_is_masked(stand: Stand) -> None:
    stand.simple(relay=["sampling"])
    client = stand.connect(capabilities={"sampling": {}})
    params = {"messages": [{"role": "user", "content": {"type": "text", "text": ADDRESS}}], "maxTokens": 9}
    asked = Dialogue(client, [{"method": "sampling/createMessage", "params": params}]).question()
    assert_masked(client, asked["params"]["messages"][0]["content"]["text"])
