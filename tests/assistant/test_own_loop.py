"""The example of an application that has its own loop, and a model server that takes other parameters."""

import subprocess
import sys

import pytest

from assistant.conftest import Desk
from assistant.model import call
from driver import DEADLINE, ROOT


@pytest.mark.parametrize(("answer", "is_shown"), [("The printer is noted.", True), ("There are 4711 of them.", False)])
def test_the_example_shows_only_a_grounded_answer(ops: Desk, answer: str, is_shown: bool) -> None:
    ops.model.will(call("inventory_hosts"), answer)
    environment = ops.bundle.env | {"CALLGATE_TOKEN": ops.bundle.token("helpdesk", "--user", "anna")}
    with ops.bundle.serve() as address:
        command = [sys.executable, ROOT / "examples/operations/own_loop.py", f"http://{address}", ops.model.url]
        shown = subprocess.check_output([*command, "m", "What is down?"], env=environment, text=True, timeout=DEADLINE)

    assert (answer in shown, "waw" in shown) == (is_shown, True)


def test_a_server_that_wants_max_completion_tokens_gets_it(ops: Desk) -> None:
    ops.model.will((400, '{"error": {"message": "Use \'max_completion_tokens\' instead."}}'), "Hello.")
    ops.ask("Hello?")

    assert {"max_tokens", "temperature", "max_completion_tokens"} & {*ops.model.requests[1]} == {
        "max_completion_tokens"
    }
