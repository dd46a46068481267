"""Command output, logs, measurements and lock files stay as they are. Rows: `{id, text}`."""

from pathlib import Path

from driver import Json
from scanning import scan_texts
from score import Score

MOST_TOUCHED = 0.005


def evaluate(binary: Path, rows: list[Json]) -> Score:
    """False alarms fail the set once there are too many."""
    score = Score()
    for row, findings in zip(rows, scan_texts(binary, [row["text"] for row in rows]), strict=True):
        fault = ", ".join(f"{found['detector']} on line {found['line']}" for found in findings)
        score.add(f"snippets are untouched (at most {MOST_TOUCHED:.1%} may be touched)", row["id"], fault or None)
    if len(score.failures) <= MOST_TOUCHED * len(rows):
        score.failures.clear()
    return score
