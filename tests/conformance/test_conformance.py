"""The official conformance suite, run through `callgate serve` in front of a fixture server."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from driver import DEADLINE, ROOT, Bundle, Json, listening, quoted
from rig import node_peer, python_server
from servers.conformance import tools

NODE = ROOT / ".peers" / "node22" / "bin" / "node"
REQUIREMENTS = ROOT / ".peers" / "node" / "node_modules" / "@modelcontextprotocol" / "conformance" / "requirements"

SCORED = {"2025-11-25": 30, "2026-07-28": 37}
# The suite runs these without scoring them. callgate must pass them all the same.
UNSCORED = {
    "2025-11-25": ["server-session-lifecycle", "json-schema-2020-12"],
    "2026-07-28": ["http-header-validation", "http-custom-header-server-validation", "json-schema-2020-12"],
}


@pytest.fixture(params=["http", "stdio"])
def upstream(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[str]:
    """The manifest's line that leads to the fixture server."""
    command = python_server("conformance", request.param)
    if request.param == "stdio":
        yield f"command = {quoted(command)}"
        return
    with listening(command, tmp_path) as (_, address):
        yield f'url = "http://{address}/mcp"'


def manifest(upstream: str) -> str:
    declared = "\n".join(f'tool.{name} = {{ effect = "read" }}' for name in tools)
    return f"""
[upstream.fixture]
{upstream}
relay = ["resources", "prompts", "completion", "logging", "sampling", "elicitation", "roots"]
{declared}

[agent.suite]
tools = ["fixture.*"]
resources = ["*"]
"""


def scored(revision: str) -> list[str]:
    listed = re.search(r"^server:\n((?:  - .*\n)+)", (REQUIREMENTS / f"{revision}.yaml").read_text(), re.MULTILINE)
    assert listed
    return re.findall(r"- (\S+)", listed[1])


def run_suite(address: str, revision: str, results: Path) -> tuple[int, dict[str, list[Json]]]:
    """The suite's exit status, and the checks of each scenario."""
    flags = ["--url", f"http://{address}/mcp", "--requirements", revision, "--timeout", "10000", "-o", results]
    status = subprocess.run([NODE, node_peer("conformance"), "server", *flags], timeout=DEADLINE).returncode
    checks = {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(path.read_bytes())
        for path in results.glob("*/checks.json")
    }
    return status, checks


def shortfalls(scenario: str, checks: list[Json]) -> list[str]:
    """A warning or a skipped check counts too: the fixture server causes neither when it faces the suite alone."""
    found = [
        f"{scenario}: {check['status']} {check['id']}: {check.get('errorMessage') or check.get('details')}"
        for check in checks
        if check["status"] not in ("SUCCESS", "INFO")
    ]
    return found if found or any(check["status"] == "SUCCESS" for check in checks) else [f"{scenario}: did not run"]


@pytest.mark.parametrize("revision", SCORED)
def test_every_required_scenario_passes(bundle: Bundle, upstream: str, revision: str, tmp_path: Path) -> None:
    required = scored(revision)
    assert len(required) == SCORED[revision]
    bundle.write("callgate.toml", manifest(upstream))
    bundle.run("pin")

    with bundle.serve("--anonymous", "suite") as address:
        status, checks = run_suite(address, revision, tmp_path / "results")

    found = [line for name in required + UNSCORED[revision] for line in shortfalls(name, checks.get(name, []))]
    if found:
        pytest.fail("\n".join(found), pytrace=False)
    assert status == 0

    # A refusal is a tool result with text, which is all that some scenarios look for.
    decisions = [record["body"] for record in bundle.records("decision")]
    declared = {f"fixture.{name}" for name in tools}
    judged = [record for record in decisions if record.get("tool") in declared]
    assert judged
    assert [(record["tool"], record["reason"]) for record in judged if record["decision"] != "allow"] == []
    bundle.audit(len(decisions))
