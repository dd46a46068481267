"""A bundle is replaced whole, on the record, and in every process."""

import signal

from faults.client import NEW, OLD, decision, served_by
from faults.stand import Route, Stand, each_door, over
from rig import until


@each_door
def test_sighup_activates_the_bundle_for_every_process_and_is_recorded(stand: Stand) -> None:
    upstream = stand.simple()
    signalled, other = stand.connect(), stand.connect(door="stdio")
    under_way = signalled.start("hold", tag="under-way")
    upstream.await_calls("under-way")
    signalled.listen()
    before = len(stand.bodies("bundle"))
    stand.agents["anna"]["tools"] = ["up.hold"]
    stand.write()
    assert served_by(other.call("echo")) == "up", "an edit alone changes nothing"

    stand.process_of(signalled).send_signal(signal.SIGHUP)
    [activated] = until(lambda: stand.bodies("bundle")[before:])
    for client in (other, signalled):
        refused = decision(client.start("echo", tag="refused"))
        assert (refused["reason"], refused["policy_version"]) == ("scope-tool", activated["policy"])
        client.inbox.expect("notifications/tools/list_changed")
        assert client.tools() == ["hold"]
    upstream.release("under-way")
    assert served_by(under_way.result()) == "up"
    assert upstream.tags() == ["under-way"]


@over(Route("stdio", NEW), Route("http", OLD))
def test_reload_adds_and_removes_upstreams_and_leaves_the_rest_running(stand: Stand) -> None:
    kept = stand.upstream("kept")
    stand.upstream("removed", prefix="removed_")
    stand.load()
    client = stand.connect()
    client.call("echo")
    before = len(stand.bodies("bundle"))

    del stand.upstreams["removed"]
    stand.upstream("added", prefix="added_")
    stand.load()
    stand.bundle.run("reload")
    assert len(stand.bodies("bundle")) == before + 1
    assert decision(client.start("removed_echo"))["reason"] == "scope-tool"
    assert [served_by(client.call(name)) for name in ("added_echo", "echo")] == ["added", "kept"]
    assert len({arrival["pid"] for arrival in kept.arrivals()}) == 1


@each_door
def test_a_bad_bundle_leaves_the_old_one_active_and_says_so(stand: Stand) -> None:
    stand.simple()
    client = stand.connect()
    before = stand.bodies("bundle")
    stand.agents["anna"] = {"tools": ["up.hold"], "misspelt": True}
    stand.write()

    said = stand.bundle.run("reload", status=1)
    assert "misspelt" in said.stdout + said.stderr
    assert "active" in said.stdout + said.stderr
    stand.process_of(client).send_signal(signal.SIGHUP)
    until(lambda: "misspelt" in stand.stderr())
    assert served_by(client.call("echo")) == "up"
    assert stand.bodies("bundle") == before


def test_a_reload_does_not_refill_a_rate(stand: Stand) -> None:
    stand.agents["anna"]["rate"] = "1/h"
    stand.simple()
    client = stand.connect()
    client.call("echo")
    stand.agents["bob"]["tools"] = []
    stand.write()
    stand.bundle.run("reload")
    assert decision(client.start("echo"))["reason"] == "scope-rate"


def test_updates_stop_once_a_reload_has_taken_their_resource_away(stand: Stand) -> None:
    stand.agents["anna"]["resources"] = ["test://*"]
    stand.simple(relay=["resources"])
    client = stand.connect()
    client.listen()
    for uri in ("test://taken", "test://kept"):
        client.request("resources/subscribe", {"uri": uri}).result()
    stand.agents["anna"]["resources"] = ["test://kept"]
    stand.write()
    stand.bundle.run("reload")

    updated = "notifications/resources/updated"
    client.call(
        "emit", messages=[{"method": updated, "params": {"uri": uri}} for uri in ("test://taken", "test://kept")]
    )
    assert [note["uri"] for note in client.inbox.expect(updated)] == ["test://kept"]
