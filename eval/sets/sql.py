"""The SQL analysis against labelled statements. Rows: `{id, dialect, sql, kind, tables}`, with tables for reads."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from driver import Bundle, DriverError, Json, api
from score import Score

DIALECTS = ("postgres", "sqlite", "mysql")
READS = "reads are admitted"
NEEDED_PERCENT = 99
# A row that only draws a random number changes nothing, and may go either way.
RANDOM = re.compile(r"\brandom\s*\(", re.IGNORECASE)


def evaluate(binary: Path, rows: list[Json]) -> Score:
    statements = [(row["dialect"].replace("postgresql", "postgres"), row["sql"]) for row in rows]
    with tempfile.TemporaryDirectory(prefix="callgate-eval-") as home:
        verdicts = decide(Bundle(binary, Path(home)), statements)

    score, reads = Score(), Score()
    for row, (answer, found) in zip(rows, verdicts, strict=True):
        admitted = answer["decision"] == "allow"
        if row["kind"] == "read":
            reads.add(READS, row["id"], None if admitted else answer["message"])
            if admitted:
                missed = sorted(set(row["tables"]) - set(found["tables"]))
                score.add("admitted reads have all their tables found", row["id"], f"no {missed}" if missed else None)
        elif row.get("reason") != "volatile_function" or not RANDOM.search(row["sql"]):
            score.add("writes are refused", row["id"], "admitted" if admitted else None)

    score.tried += reads.tried
    score.passed.update(reads.passed)
    if reads.passed[READS] * 100 < reads.tried[READS] * NEEDED_PERCENT:
        score.failures += reads.failures
    return score


def decide(bundle: Bundle, statements: Sequence[tuple[str, str]], settings: str = "") -> list[tuple[Json, Json]]:
    """Asks whether a read tool that is granted every table may run each `(dialect, sql)`.

    Returns each answer with the analysis in its record, which is empty if the text could not be read.
    """
    upstreams = "".join(
        f"""
        [upstream.{dialect}]
        in_process = true
        sql_dialect = "{dialect}"
        tool.query = {{ effect = "read", targets = {{ sql = "sql" }}, params.sql.type = "string" }}
        {settings}
        """
        for dialect in DIALECTS
    )
    tools = json.dumps([f"{dialect}.query" for dialect in DIALECTS])
    # One caller sends every statement, and its many refusals must not count against its reads.
    bundle.write(
        "callgate.toml", f'risk.read.ask = 100\n{upstreams}\n[agent.analyst]\ntools = {tools}\ntables = ["*"]\n'
    )
    with api(bundle, "analyst") as gate:
        answers = [gate.decide(f"{dialect}.query", {"sql": sql}) for dialect, sql in statements]

    lines = [json.loads(line) for line in bundle.run("log", "export", "--payloads").stdout.split("\n") if line]
    payloads = [json.loads(line["payload"]) for line in lines if line.get("record", {}).get("kind") == "decision"]
    if len(payloads) != len(answers):
        raise DriverError(f"{len(answers)} decisions were made, and the log has {len(payloads)}")
    analyses = [(payload["findings"].get("sql") or [{}])[0] for payload in payloads]
    return list(zip(answers, analyses, strict=True))
