"""Evaluates the callgate binary on labelled data sets, each a NAME.jsonl or a folder NAME in DATA_FOLDER.

Exit status: 0 every row passed, 1 some did not, 2 bad usage or input.
"""

import argparse
import json
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from driver import DriverError, Json, default_binary
from score import Score
from sets import agent_tasks, clean_text, jcs, mcp_tools, pii, sql, tool_calls


def evaluators(folder: Path) -> dict[str, Callable[[Path, list[Json]], Score]]:
    return {
        "tool_calls": tool_calls.evaluate,
        "mcp_tools": mcp_tools.evaluate,
        "sql": sql.evaluate,
        "pii": pii.evaluate,
        "clean_text": clean_text.evaluate,
        "jcs": jcs.evaluate,
        "agent_tasks": partial(agent_tasks.evaluate, folder=folder),
    }


SETS = list(evaluators(Path()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA_FOLDER", type=Path)
    parser.add_argument(
        "--callgate",
        metavar="PATH",
        type=Path,
        default=default_binary(),
        help="the binary; $CALLGATE_BIN or target/debug/callgate if left out",
    )
    parser.add_argument(
        "--only", metavar="NAME", action="append", choices=SETS, help=f"one of {', '.join(SETS)}; may be repeated"
    )
    options = parser.parse_args()
    if not options.callgate.is_file():
        parser.error(f"there is no binary at {options.callgate}; run `cargo build`, or pass --callgate")
    try:
        data = {name: read_rows(options.data, name) for name in options.only or SETS}
    except (OSError, ValueError) as error:
        parser.error(str(error))

    failed = False
    for name, rows in data.items():
        print(f"{name}: {len(rows)} rows", flush=True)
        try:
            score = evaluators(options.data)[name](options.callgate.resolve(), rows)
        except DriverError as error:
            score = Score(failures=["".join(traceback.format_exception_only(error))])
        print(*score.lines(), sep="\n", flush=True)
        failed |= bool(score.failures)
    return int(failed)


def read_rows(folder: Path, name: str) -> list[Json]:
    path = folder / (name if name == "jcs" else f"{name}.jsonl")
    try:
        if name == "jcs":
            rows = jcs.read_rows(path)
        else:
            rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except ValueError as error:
        raise ValueError(f"{path} is not JSON Lines: {error}") from error
    if not rows:
        raise ValueError(f"{path} has no rows")
    return rows


if __name__ == "__main__":
    sys.exit(main())
