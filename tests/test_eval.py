"""The evaluation passes on correct rows and names the ones that are not. All rows here are made up."""

import json
import subprocess
import sys
from pathlib import Path

from driver import DEADLINE, ROOT, Json


def tool(name: str, **properties: Json) -> Json:
    return {"name": name, "inputSchema": {"type": "object", "properties": properties, "required": [*properties][:1]}}


BY_NUMBER = tool("shelf.find", key={"type": "integer"})
BY_TITLE = tool("shelf.find", key={"type": "string"}, limit={"type": "number", "minimum": 5})

CALLS = [
    {"id": "number", "tool": BY_NUMBER, "arguments": {"key": 7}, "valid": True},
    {"id": "title", "tool": BY_TITLE, "arguments": {"key": "Solaris", "limit": 5.0}, "valid": True},
    {"id": "wrong-type", "tool": BY_TITLE, "arguments": {"key": 7}, "valid": False},
    {"id": "undeclared", "tool": BY_NUMBER, "arguments": {"key": 7, "limit": 5}, "valid": False},
]
TOOLS = [{"id": "number", "tool": BY_NUMBER}, {"id": "title", "tool": BY_TITLE}, {"id": "bare", "tool": tool("now")}]


def evaluate(binary: Path, folder: Path, *flags: str, **sets: list[Json]) -> subprocess.CompletedProcess[str]:
    for name, rows in sets.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    # Without `site`, an import from outside the standard library fails.
    command = [sys.executable, "-S", ROOT / "eval" / "run.py", folder, "--callgate", binary, *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)


def failed_ids(done: subprocess.CompletedProcess[str]) -> set[str]:
    return {line.split()[1].rstrip(":") for line in done.stdout.splitlines() if line.startswith("  FAILED")}


def test_correct_rows_pass(binary: Path, tmp_path: Path) -> None:
    done = evaluate(binary, tmp_path, "--only", "tool_calls", "--only", "mcp_tools", tool_calls=CALLS, mcp_tools=TOOLS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (done.stdout.count(" 2 / 2 "), done.stdout.count(" 3 / 3 ")) == (2, 3)


def test_rows_decided_against_their_label_are_named(binary: Path, tmp_path: Path) -> None:
    rows = [row | {"valid": not row["valid"]} if row["id"] in ("title", "undeclared") else row for row in CALLS]
    done = evaluate(binary, tmp_path, "--only", "tool_calls", tool_calls=rows)
    assert (done.returncode, failed_ids(done)) == (1, {"title", "undeclared"})


def test_a_definition_that_does_not_load_is_named(binary: Path, tmp_path: Path) -> None:
    broken = {"id": "broken", "tool": tool("broken", key={"type": "no such type"})}
    done = evaluate(binary, tmp_path, "--only", "mcp_tools", mcp_tools=[*TOOLS, broken])
    assert (done.returncode, failed_ids(done)) == (1, {"broken"})


def test_statements_decided_against_their_label_are_named(binary: Path, tmp_path: Path) -> None:
    read = {"id": "read", "dialect": "postgresql", "sql": "SELECT 1 FROM a", "kind": "read", "tables": ["a"]}
    write = {"id": "write", "dialect": "sqlite", "sql": "DELETE FROM a", "kind": "write"}
    assert evaluate(binary, tmp_path, "--only", "sql", sql=[read, write]).returncode == 0
    rows = [read | {"id": "missed", "tables": ["a", "b"]}, read | {"kind": "write"}, write | {"kind": "read"}]
    done = evaluate(binary, tmp_path, "--only", "sql", sql=rows)
    assert (done.returncode, failed_ids(done)) == (1, {"missed", "read", "write"})


def test_a_missing_or_empty_data_set_is_an_error(binary: Path, tmp_path: Path) -> None:
    assert evaluate(binary, tmp_path, tool_calls=CALLS).returncode == 2
    assert evaluate(binary, tmp_path, mcp_tools=[]).returncode == 2
