"""Personal data in sentences is found. Rows: `{id, text, spans: [{type, start, end}]}`, counted in code points."""

from pathlib import Path

from driver import Json
from scanning import scan_texts
from score import Score

TYPES = ("CREDIT_CARD", "IBAN_CODE", "US_SSN", "EMAIL_ADDRESS", "PHONE_NUMBER")
LEAST_RECALL = 0.92


def evaluate(binary: Path, rows: list[Json]) -> Score:
    """A span counts only if one finding covers all of it. Misses fail the set once there are too many."""
    score = Score()
    for row, findings in zip(rows, scan_texts(binary, [row["text"] for row in rows]), strict=True):
        for span in row["spans"]:
            if span["type"] in TYPES:
                start, end = (len(row["text"][: span[side]].encode()) for side in ("start", "end"))
                covered = any(found["start"] <= start and end <= found["end"] for found in findings)
                fault = None if covered else f"missed characters {span['start']} to {span['end']}"
                score.add(f"{span['type']} spans are masked", row["id"], fault)
    tried, passed = score.tried.total(), score.passed.total()
    check = f"spans of these types are masked (at least {LEAST_RECALL:.0%} must be)"
    score.tried[check], score.passed[check] = tried, passed
    if passed >= LEAST_RECALL * tried:
        score.failures.clear()
    return score
