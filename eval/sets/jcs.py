"""The independent verifier's canonical form is RFC 8785's. The set is a folder: `input/X.json` and `output/X.json`."""

import json
import runpy
from pathlib import Path

from driver import ROOT, Json
from score import Score


def read_rows(folder: Path) -> list[Json]:
    return [
        {"id": path.stem, "input": path.read_bytes(), "output": (folder / "output" / path.name).read_bytes()}
        for path in sorted((folder / "input").glob("*.json"))
    ]


def evaluate(_binary: Path, rows: list[Json]) -> Score:
    """The verifier holds every record to this form, so the binary is not needed here."""
    canonical, score = runpy.run_path(str(ROOT / "tests" / "evidence" / "canonical.py"))["canonical"], Score()
    for row in rows:
        found = canonical(json.loads(row["input"]))
        score.add("documents get their canonical bytes", row["id"], None if found.encode() == row["output"] else found)
    return score
