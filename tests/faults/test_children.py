"""What a child process is given, and that none outlives callgate."""

import fcntl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from faults.client import NEW, OLD, decision, served_by
from faults.stand import Route, Stand, Upstream, over
from rig import PATIENCE, until


def all_gone(upstream: Upstream) -> bool:
    """Each stubborn server and its child hold this lock for as long as they live."""
    with (upstream.folder / "alive").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def hang_up(process: subprocess.Popen[bytes]) -> None:
    process.stdin.close()


@over(Route("stdio"))
def test_no_process_is_left_after_100_connects_and_abrupt_disconnects(stand: Stand) -> None:
    upstream = stand.simple()
    upstream.script(stubborn=True)
    endings = [hang_up, subprocess.Popen.terminate, subprocess.Popen.kill]

    def visit(number: int) -> subprocess.Popen[bytes]:
        client = stand.connect()
        # Some leave while their server starts, some when it is idle, and some in the middle of a call.
        if number % 4:
            assert served_by(client.call("echo")) == "up"
            assert not all_gone(upstream)
        if number % 4 == 3 and number < 50:
            client.start("hold", {"progressToken": 1}, tag="unanswered")
            client.inbox.expect("notifications/progress")
        endings[number % 3](client.process)
        return client.process

    with ThreadPoolExecutor(2) as visitors:
        processes = list(visitors.map(visit, range(100)))
    for process in processes:
        process.wait(PATIENCE)
    until(lambda: all_gone(upstream))


def test_the_child_of_a_session_ends_with_it(stand: Stand) -> None:
    upstream = stand.simple(relay=["roots"])
    stand.connect("bob").call("echo")
    upstream.script(stubborn=True)
    client = stand.connect(capabilities={"roots": {}})
    client.call("echo")
    assert len({arrival["pid"] for arrival in upstream.arrivals()}) == 2
    assert not all_gone(upstream)

    assert client.status(client.transmit(None, {}, "DELETE")) in (200, 204)
    until(lambda: all_gone(upstream))


@over(Route(client=NEW, server=OLD))
def test_a_stateless_client_does_not_cost_a_child_for_each_call(stand: Stand) -> None:
    upstream = stand.simple(relay=["roots"])
    client = stand.connect(capabilities={"roots": {}})
    for _ in range(5):
        assert served_by(client.call("echo")) == "up"
    assert len({arrival["pid"] for arrival in upstream.arrivals()}) == 1


def test_a_crashed_servers_own_children_are_ended(stand: Stand) -> None:
    upstream = stand.simple()
    upstream.script(stubborn=True)
    client = stand.connect()
    client.call("echo")
    upstream.script(stubborn=False)

    assert decision(client.start("crash"))["outcome"] == "unknown"
    until(lambda: all_gone(upstream))


@over(Route("stdio"))
def test_a_child_gets_a_minimal_environment_and_what_the_manifest_names(stand: Stand) -> None:
    stand.bundle.env |= {"UNNAMED_SECRET": "unnamed", "SOURCE": "from the environment"}
    stand.bundle.write("value.txt", "from a file\n")
    stand.simple(env={"ONE": "from the manifest", "TWO": {"env": "SOURCE"}, "THREE": {"file": "value.txt"}})
    seen = stand.connect().call("environment")["structuredContent"]

    variables = seen["variables"]
    assert [variables[name] for name in ("ONE", "TWO", "THREE")] == [
        "from the manifest",
        "from the environment",
        "from a file",
    ]
    assert variables["PATH"] == stand.bundle.env["PATH"]
    assert not {"UNNAMED_SECRET", "SOURCE", "CALLGATE_STATE"} & set(variables)
    assert Path(seen["folder"]) == stand.bundle.folder.resolve()


def test_a_command_that_is_not_found_is_named_with_the_path_that_was_searched(stand: Stand) -> None:
    stand.upstream("up", command=["no-such-server"])
    stand.write()
    said = stand.bundle.run("pin", status=1).stderr
    assert "no-such-server" in said
    assert stand.bundle.env["PATH"] in said
