"""At most one in two hundred source files, or documents full of times and ids, has a finding."""

import json
import sysconfig
import uuid
from pathlib import Path
from random import Random

import pytest

from driver import ROOT, Json
from scanning import scan_files, scan_texts

MOST_TOUCHED = 0.005
IDS = ["id", "order_id", "messageId", "trace_id", "account_id", "card_id", "parent", "user", "serial", "sequence"]
TIMES = ["timestamp", "ts", "created_at", "updatedAt", "start", "last_seen", "t"]


def event(random: Random) -> Json:
    def number(value: int) -> int | str:
        return value if random.random() < 0.5 else str(value)

    length = random.randrange(9, 20)
    return {
        random.choice(IDS): number(random.randrange(10 ** (length - 1), 10**length)),
        random.choice(TIMES): number(random.randrange(1_500_000_000_000, 1_900_000_000_000)),
        "request": str(uuid.UUID(int=random.getrandbits(128))),
        "commit": random.randbytes(20).hex(),
        "peer": ".".join(str(random.randrange(256)) for _ in range(4)),
        "load": random.random(),
        "message": f"call {random.randrange(10**12)} finished at {random.randrange(15 * 10**11, 19 * 10**11)}",
    }


def test_json_full_of_times_and_ids_stays(binary: Path) -> None:
    random = Random(1)
    texts = [json.dumps([event(random) for _ in range(10)], indent=random.choice([None, 2])) for _ in range(2000)]
    touched = [
        text[findings[0]["start"] - 30 : findings[0]["end"]]
        for text, findings in zip(texts, scan_texts(binary, texts), strict=True)
        if findings
    ]
    assert len(touched) <= MOST_TOUCHED * len(texts), touched


@pytest.mark.parametrize(
    ("folder", "pattern"),
    [(Path(sysconfig.get_path("stdlib")), "*.py"), (ROOT / ".peers" / "node" / "node_modules", "*.js")],
    ids=["python", "javascript"],
)
def test_source_files_stay(binary: Path, folder: Path, pattern: str) -> None:
    """Tests are left out, since their sample addresses and passwords are what the detectors should find."""
    left_out = {"test", "tests", "idle_test", "site-packages"}
    files = [
        file
        for file in sorted(folder.rglob(pattern))
        if file.is_file() and left_out.isdisjoint(file.relative_to(folder).parts)
    ]
    touched = [findings[0] for findings in scan_files(binary, files) if findings]
    assert len(files) > 400
    assert len(touched) <= MOST_TOUCHED * len(files), touched
