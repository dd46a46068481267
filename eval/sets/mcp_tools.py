"""Real servers' tool definitions pin, load and can be named in rules that then fire, and `init` drafts their effects.
Rows: `{id, tool}`, and the `server` where names repeat."""

import json
import tempfile
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import samples
from driver import Bundle, DriverError, Json, api, quoted
from score import Score
from stage import AGENT, Stage, canonical, server_command, staged


@dataclass(frozen=True)
class Rule:
    """Forbids a tool, or only those of its calls that have an argument."""

    tool: str
    argument: str | None = None

    @property
    def id(self) -> str:
        return self.tool if self.argument is None else f"{self.tool}/{self.argument}"

    def matches(self, arguments: Json) -> bool:
        return self.argument is None or self.argument in arguments

    def cedar(self) -> str:
        head = f"@id({quoted(self.id)}) forbid (principal, action == Action::{quoted(self.tool)}, resource)"
        return f"{head};" if self.argument is None else f"{head} when {{ context.args has {quoted(self.argument)} }};"


UNSAFE_ARGUMENTS = {"url", "isurl", "script", "command", "code", "replace_text", "new_string"}

Rules = Callable[[str, Json], list[Rule]]

CHECKS: dict[str, Rules] = {
    "definitions pin, load without warnings and can be called": lambda tool, schema: [],
    "a rule that names the tool fires": lambda tool, schema: [Rule(tool)],
    "a rule on each argument fires when it is given, and only then": lambda tool, schema: [
        Rule(tool, name) for name in schema.get("properties", {})
    ],
}


def evaluate(binary: Path, rows: list[Json]) -> Score:
    score = Score()
    for check, rules in CHECKS.items():
        faults = _faults(binary, rows, rules)
        for row in rows:
            score.add(check, row["id"], faults.get(row["id"]))
    effects = _drafted_effects(binary, rows)
    for row in rows:
        effect, hint = effects[row["id"]], (row["tool"].get("annotations") or {}).get("readOnlyHint")
        arguments = {name.lower() for name in row["tool"]["inputSchema"].get("properties", {})}
        if hint is False:
            score.add(
                "tools marked as writing are drafted as no read", row["id"], "a read" if effect == "read" else None
            )
        elif hint is True:
            score.add("tools marked read-only are drafted as reads", row["id"], None if effect == "read" else effect)
        elif arguments & UNSAFE_ARGUMENTS:
            score.add(
                "unmarked tools that fetch, run or replace are no read",
                row["id"],
                "a read" if effect == "read" else None,
            )
    return score


def _drafted_effects(binary: Path, rows: list[Json]) -> dict[str, str]:
    """With annotations hidden and presets off."""
    numbers = {server: f"s{at}" for at, server in enumerate(dict.fromkeys(row.get("server") for row in rows))}
    with tempfile.TemporaryDirectory(prefix="callgate-eval-") as home:
        bundle, servers = Bundle(binary, Path(home)), {}
        for server, name in numbers.items():
            tools: list[Json] = [_definition(row) | {"annotations": {}} for row in rows if row.get("server") == server]
            program, *words = server_command(Path(home), name, tools)
            servers[name] = {"command": program, "args": words}
        bundle.run(
            "init",
            "--yes",
            "--no-presets",
            "--from",
            bundle.write("settings.json", json.dumps({"mcpServers": servers})),
        )
        upstreams = tomllib.loads((bundle.folder / "callgate.toml").read_text())["upstream"]
    return {row["id"]: upstreams[numbers[row.get("server")]]["tool"][row["tool"]["name"]]["effect"] for row in rows}


def _faults(binary: Path, rows: list[Json], rules_for: Rules) -> dict[str, str]:
    """Tries all rows in one bundle. One that does not load is halved until the definitions at fault stand alone."""
    with staged(binary, (_definition(row) for row in rows)) as stage:
        rules = {row["id"]: rules_for(stage.tool_id(_definition(row)), row["tool"]["inputSchema"]) for row in rows}
        fault = _load(stage, [rule for own in rules.values() for rule in own])
        if fault is None:
            return _call(stage, rows, rules)
    if len(rows) == 1:
        return {rows[0]["id"]: fault}
    half = len(rows) // 2
    faults = _faults(binary, rows[:half], rules_for) | _faults(binary, rows[half:], rules_for)
    return faults or {row["id"]: f"loads only apart from the others: {fault}" for row in rows}


def _definition(row: Json) -> Json:
    """The data writes null where a server sent no annotations."""
    return {key: value for key, value in row["tool"].items() if value is not None}


def _load(stage: Stage, rules: list[Rule]) -> str | None:
    lines = ["permit (principal, action, resource);", *(rule.cedar() for rule in dict.fromkeys(rules))]
    stage.bundle.write("rules.cedar", "\n".join(lines) + "\n")
    try:
        stage.bundle.run("pin")
        warnings = stage.bundle.report("check")["warnings"]
    except DriverError as error:
        return str(error)
    return f"`check` warns: {warnings}" if warnings else None


def _call(stage: Stage, rows: list[Json], rules: dict[str, list[Rule]]) -> dict[str, str]:
    """Calls each tool with all its arguments and with the required ones. The log tells which rules fired."""
    calls = []
    with api(stage.bundle, AGENT) as gate:
        for row in rows:
            for optional in (True, False):
                tool = stage.tool_id(_definition(row))
                arguments = samples.arguments(row["tool"]["inputSchema"], optional=optional)
                calls.append((row["id"], tool, arguments, gate.call(tool, arguments), stage.received()))
    stage.bundle.audit(decisions=len(calls))
    recorded = {record["id"]: record["body"]["rules"] for record in stage.bundle.records("decision")}

    faults = {}
    for row_id, tool, arguments, answer, received in calls:
        expected = sorted(rule.id for rule in rules[row_id] if rule.matches(arguments))
        if answer["reason"] != ("policy-forbid" if expected else "allowed"):
            faults[row_id] = f"{arguments} was answered {answer}"
        elif expected and (fired := sorted(recorded[answer["record"]])) != expected:
            faults[row_id] = f"{arguments} should fire {expected}, and fired {fired}"
        elif canonical(received) != canonical([] if expected else [{"tool": tool, "arguments": arguments}]):
            faults[row_id] = f"{arguments} was answered {answer}, and the upstream received {received}"
    return faults
