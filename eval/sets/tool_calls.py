"""The schema gate against labelled calls. Rows: `{id, tool, arguments, valid}`."""

from pathlib import Path

from driver import DriverError, Json, api
from score import Score
from stage import AGENT, canonical, staged

# The other `schema-` reasons fault the tool's definition, and would refuse a valid call as well.
ARGUMENT_FAULTS = {"schema-invalid", "schema-undeclared"}


def evaluate(binary: Path, rows: list[Json]) -> Score:
    score = Score()
    with staged(binary, (row["tool"] for row in rows)) as stage:
        stage.bundle.run("pin")
        stage.bundle.run("check")
        with api(stage.bundle, AGENT) as gate:
            for row in rows:
                call = {"tool": stage.tool_id(row["tool"]), "arguments": row["arguments"]}
                answer = gate.call(call["tool"], call["arguments"])
                if row["valid"]:
                    score.add("valid calls arrive unchanged", row["id"], _ran(answer, call, stage.received()))
                else:
                    score.add("invalid calls are refused", row["id"], _refused(answer, stage.received()))

        late = stage.received()
        score.add("nothing arrives afterwards", "upstreams", f"received {late}" if late else None)
        fault = None
        try:
            stage.bundle.audit(decisions=len(rows))
        except DriverError as error:
            fault = str(error)
        score.add(f"the log verifies and its {len(rows)} decisions replay", "log", fault)
    return score


def _ran(answer: Json, call: Json, received: list[Json]) -> str | None:
    if (answer["decision"], answer.get("outcome")) != ("allow", "ok"):
        return f"answered {answer}"
    return None if canonical(received) == canonical([call]) else f"sent {call}, and the upstream received {received}"


def _refused(answer: Json, received: list[Json]) -> str | None:
    if answer["decision"] != "deny" or answer["reason"] not in ARGUMENT_FAULTS:
        return f"answered {answer}"
    return f"the upstream received {received}" if received else None
