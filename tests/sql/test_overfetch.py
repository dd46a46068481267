"""The official client, callgate, an MCP server and PostgreSQL, all real."""

import json
from pathlib import Path

import pytest

from driver import Bundle, quoted
from rig import decision, json_lines, over_stdio, python_server, text
from sql.databases import Postgres

BOUNDED = "SELECT id FROM klienci ORDER BY id LIMIT 2"


@pytest.mark.anyio
async def test_an_unbounded_read_is_denied_at_the_data_gate_and_never_runs(
    bundle: Bundle, postgres: str, tmp_path: Path
) -> None:
    Postgres(postgres).connection.close()
    log = tmp_path / "statements.jsonl"
    manifest = f"""
        [upstream.db]
        command = {quoted(python_server("postgres_upstream", postgres, log))}
        sql_dialect = "postgres"
        sensitive_tables = ["klienci"]
        tool.query = {{ effect = "read", targets = {{ sql = "sql" }} }}

        [agent.analyst]
        tools = ["db.query"]
        tables = ["klienci"]
    """
    bundle.write("callgate.toml", manifest)
    bundle.write("rules.cedar", 'permit (principal, action == Action::"db.query", resource);')
    bundle.run("pin")

    async with over_stdio(bundle, "analyst") as client:
        refusal = decision(await client.call_tool("query", {"sql": "SELECT * FROM klienci"}))
        rows = text(await client.call_tool("query", {"sql": BOUNDED}))

    assert (refusal["decision"], refusal["gate"], refusal["reason"]) == ("deny", "data", "dlp-overfetch")
    assert json.loads(rows) == [{"id": 1}, {"id": 2}]
    assert json_lines(log) == [{"sql": BOUNDED}]
    denied, allowed = (record["body"] for record in bundle.records("decision"))
    assert denied["gates"] == {"schema": "pass", "scope": "pass", "policy": "pass", "data": "deny"}
    assert (denied["reason"], allowed["decision"]) == ("dlp-overfetch", "allow")
    bundle.audit(decisions=2)
