"""The examples, by the commands that their READMEs give."""

import json
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from driver import DEADLINE, ROOT, Bundle
from organisation.office import stand_in
from rig import node_peer


def test_operations_passes_doctor_and_keeps_each_user_to_their_sites(binary: Path) -> None:
    command = [sys.executable, "-S", str(ROOT / "examples" / "operations" / "tour.py"), "--callgate", str(binary)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)

    assert done.returncode == 0, done.stdout + done.stderr
    doctor, anna, marek, total, own, foreign, years, named, write = done.stdout.replace("\n\nPassed", "").split("\n\n")
    assert "Failed: 0" in doctor
    assert ("waw-sw-03" in anna, "192.0.2.3" in anna, "krk" in anna + total + years) == (True, True, False)
    assert ("krk-srv-02" in marek, "waw" in marek) == (True, False)
    assert "[[masked:email:" in own
    assert foreign.endswith("empty")
    assert "period was cut" in years
    assert ("schema-undeclared" in named, "scope-tool" in write) == (True, True)


def copy(bundle: Bundle, example: str) -> None:
    shutil.copytree(ROOT / "examples" / example, bundle.folder, dirs_exist_ok=True)


def python(bundle: Bundle, *arguments: str) -> str:
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=bundle.folder,
        env=bundle.env,
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    return done.stdout + done.stderr


def test_the_coding_agents_cases_pass(bundle: Bundle) -> None:
    copy(bundle, "coding-agent")
    assert bundle.report("test")["passed"] == 4


def test_a_large_refund_runs_once_approved_and_nothing_runs_without_the_gateway(bundle: Bundle) -> None:
    copy(bundle, "support")
    with bundle.serve() as address:
        bundle.env |= {"CALLGATE_URL": f"http://{address}", "CALLGATE_TOKEN": bundle.token("support", "--user", "anna")}
        assert ["Refunded" in python(bundle, "shop.py", "7", amount) for amount in ("20", "900", "9000")] == [
            True,
            False,
            False,
        ]
        bundle.run("approvals", "approve", bundle.report("approvals", "list")["approvals"][0]["id"])
        assert ["Refunded" in python(bundle, "shop.py", "7", "900") for _ in range(2)] == [True, False]
    assert python(bundle, "shop.py", "7", "20").startswith("callgate gave no decision")


def test_a_framework_gets_a_result_and_a_refusal_over_mcp(bundle: Bundle) -> None:
    def model(_: BaseHTTPRequestHandler, body: bytes) -> tuple[int, dict[str, str], object]:
        results = [str(message["content"]) for message in json.loads(body)["messages"] if message["role"] == "tool"]
        wanted = [
            {"name": "read_text_file", "arguments": json.dumps({"path": path})}
            for path in ("agent.py", "callgate.toml")
        ]
        calls = [{"id": f"c{at}", "type": "function", "function": call} for at, call in enumerate(wanted)]
        message = {"role": "assistant", **({"content": " ".join(results)} if results else {"tool_calls": calls})}
        return 200, {}, {"id": "1", "choices": [{"index": 0, "finish_reason": "stop", "message": message}]}

    copy(bundle, "framework")
    manifest, launcher = (
        (bundle.folder / "callgate.toml").read_text(),
        '"npx", "-y", "@modelcontextprotocol/server-filesystem"',
    )
    bundle.write("callgate.toml", manifest.replace(launcher, f'"{node_peer("mcp-server-filesystem")}"'))
    bundle.run("pin")
    with bundle.serve() as address, stand_in(model) as url:
        bundle.env |= {"CALLGATE_URL": f"http://{address}", "CALLGATE_TOKEN": bundle.token("reader")}
        said = python(bundle, "agent.py", url, "scripted", "What is here?")
    assert ("An agent on the OpenAI" in said, "Refused by callgate (scope-path)" in said) == (True, True), said
