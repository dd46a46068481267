"""Measures a declared PostgreSQL tool against MCP Toolbox, and a mirror's sync against psql and sqlite3.

Needs wrk, psql and sqlite3 on the PATH, and tests/ on PYTHONPATH for the throwaway server.
"""

import argparse
import json
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from driver import Bundle, default_binary
from rig import until
from sql import servers

COLUMNS = "id, site, status, title, opened"
LOOKUP = f"SELECT {COLUMNS} FROM tickets WHERE id = "
DATA = """CREATE TABLE tickets AS SELECT n AS id, 'site' || n % 20 AS site, 'open' AS status,
    'Printer on floor ' || n AS title, timestamptz '2026-01-01' + n * interval '1 second' AS opened
    FROM generate_series(1, {rows}) n;
ALTER TABLE tickets ADD PRIMARY KEY (id); CREATE ROLE reader LOGIN; GRANT SELECT ON tickets TO reader"""
MANIFEST = f"""agent.desk.tools = ["ops.*"]
[upstream.ops]
postgres = {{ env = "OPS_URL" }}
tool.ticket = {{ effect = "read", statement = "{LOOKUP}:id", params.id.type = "integer" }}
"""
MIRROR = f"""[upstream.ops]
postgres = {{ env = "OPS_URL" }}
mirror.table.tickets.statement = "SELECT {COLUMNS} FROM tickets"
"""
# A reply counts only if it holds the row.
LOAD = """wrk.method, wrk.body = "POST", [[{body}]]
local threads = {{}}
good, bad = 0, 0
function setup(thread) table.insert(threads, thread) end
function response(status, _, body)
  if status == 200 and body:find("Printer on floor 7", 1, true) then good = good + 1 else bad = bad + 1 end
end
function done(summary) print("RESULT", threads[1]:get("good"), threads[1]:get("bad"), summary.duration) end
"""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def toolbox(program: Path, home: Path, database_port: int) -> Iterator[str]:
    source = {"kind": "postgres", "host": "127.0.0.1", "port": str(database_port), "database": "postgres"}
    tool = {"kind": "postgres-sql", "source": "ops", "description": "One ticket", "statement": f"{LOOKUP}$1"}
    settings = {
        "sources": {"ops": {**source, "user": "reader", "password": "unused"}},
        "tools": {"ticket": {**tool, "parameters": [{"name": "id", "type": "integer", "description": "Its id"}]}},
    }
    (home / "tools.yaml").write_text(json.dumps(settings))
    port = servers.free_port()
    command = [str(program), "--config", "tools.yaml", "--port", str(port), "--log-level", "ERROR", "--disable-reload"]
    command.append("--disable-version-check")
    with subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: is_listening(port))
            yield f"127.0.0.1:{port}"
        finally:
            process.terminate()


def calls_a_second(address: str, token: str, home: Path, seconds: int) -> float:
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "wrk", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "ticket", "arguments": {"id": 7}, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    (home / "load.lua").write_text(LOAD.format(body=body))
    headers = ["Content-Type: application/json", "Accept: application/json, text/event-stream", "Mcp-Name: ticket"]
    headers += ["MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call", f"Authorization: Bearer {token}"]
    flags = ["-t1", "-c32", f"-d{seconds}s", *(f"-H{header}" for header in headers)]
    said = run("wrk", *flags, "-s", home / "load.lua", f"http://{address}/mcp")
    good, bad, micros = map(float, re.findall(r"RESULT\s+(\S+)\s+(\S+)\s+(\S+)", said)[0])
    assert (good > 0, bad) == (True, 0), f"{address} gave {bad} wrong replies and {good} right ones"
    return good / micros * 1e6


def sync_seconds(bundle: Bundle, rows: int) -> float:
    start = time.perf_counter()
    bundle.run("mirror", "sync")
    seconds = time.perf_counter() - start
    assert (
        run("sqlite3", Path(bundle.env["CALLGATE_STATE"], "mirrors", "ops.sqlite"), count("copy:tickets"))
        == f"{rows}\n"
    )
    return seconds


def import_seconds(url: str, home: Path, rows: int) -> float:
    text, copy = home / "tickets.csv", home / "tickets.sqlite"
    copy.unlink(missing_ok=True)
    start = time.perf_counter()
    run("psql", "-X", url, "-c", f"\\copy (SELECT {COLUMNS} FROM tickets) TO '{text}' CSV HEADER")
    run("sqlite3", copy, f".import --csv {text} tickets")
    seconds = time.perf_counter() - start
    assert run("sqlite3", copy, count("tickets")) == f"{rows}\n"
    return seconds


def count(table: str) -> str:
    return f'SELECT count(*) FROM "{table}"'


def compare(work: str, target: str, rounds: int, ours: Callable[[], float], theirs: Callable[[], float]) -> None:
    """The first round warms up, and is left out."""
    figures = [(ours(), theirs()) for _ in range(rounds + 1)][1:]
    own, other = (statistics.median(side) for side in zip(*figures, strict=True))
    print(f"| {work} | {own:,.2f} | {other:,.2f} | {own / other:.2f}x | {target} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--toolbox", type=Path, required=True, help="toolbox_server/bin/toolbox, from PyPI's toolbox-server"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--rows", type=int, default=1_000_000)
    flags = parser.parse_args()
    port = servers.free_port()
    url = f"postgres://reader@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder, servers.postgres("-h", "127.0.0.1", port=port) as server:
        home = Path(folder)
        run("psql", "-X", server.address, "-c", DATA.format(rows=flags.rows), "-c", "VACUUM ANALYZE")
        live, mirrored = Bundle(default_binary(), home / "live"), Bundle(default_binary(), home / "mirrored")
        for bundle, manifest in [(live, MANIFEST), (mirrored, MIRROR)]:
            bundle.write("callgate.toml", manifest)
            bundle.env["OPS_URL"] = url
        print("| Work | callgate | Baseline | Ratio | Target |\n|---|--:|--:|--:|---|")
        load = partial(calls_a_second, token=live.token("desk"), home=home, seconds=flags.seconds)
        with live.serve() as ours, toolbox(flags.toolbox, home, port) as theirs:
            compare("Look-ups a second", "At least 2x", flags.rounds, partial(load, ours), partial(load, theirs))
        sync, copy = partial(sync_seconds, mirrored, flags.rows), partial(import_seconds, url, home, flags.rows)
        compare(f"Seconds to copy {flags.rows:,} rows", "At most 1x", flags.rounds, sync, copy)


if __name__ == "__main__":
    main()
