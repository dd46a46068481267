"""callgate and an independent verifier accept the same real exports, and reject the same altered ones."""

import json
import random
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from canonical import canonical
from driver import DEADLINE, ROOT, Api, Bundle, Json
from verifier import Fault, verify

MANIFEST = """
[upstream.shop]
in_process = true
tool.find = { effect = "read", params.text.type = "string" }
tool.refund = { effect = "write", approval = true, params.amount.type = "integer" }

[agent."księgowy 🧾"]
tools = ["*"]
"""


@dataclass
class Log:
    bundle: Bundle
    keys: list[str]
    unpruned: str
    pruned: str


@pytest.fixture(scope="module")
def log(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Log:
    """Three runs of `serve`, each with a bundle and a key of its own, and then erasure and pruning."""
    bundle, keys, times = Bundle(binary, tmp_path_factory.mktemp("log")), [], []
    for run, user in enumerate(["anna", "żaneta", "مریم"]):
        bundle.write("callgate.toml", f"# {run}{MANIFEST}")
        token = bundle.token("księgowy 🧾", "--user", user)
        with bundle.serve() as address, closing(Api(address, token)) as gate:
            found = [gate.call("shop.find", {"text": f"półka {number}"})["record"] for number in range(3)]
            keys.append(bundle.run("log", "rotate-key").stdout.strip())
            bundle.run("approvals", "approve", gate.decide("shop.refund", {"amount": 2**63})["approval"])
            assert gate.decide("shop.refund", {"amount": 2**63})["decision"] == "allow"
        time.sleep(0.002)
        times.append(datetime.now(UTC).isoformat())
    bundle.run("log", "erase", "--record", found[1], "--yes")
    bundle.run("log", "erase", "--user", "żaneta", "--yes")
    unpruned = bundle.run("log", "export", "--payloads").stdout
    bundle.run("log", "prune", "--before", times[0], "--yes")
    return Log(bundle, keys, unpruned, bundle.run("log", "export", "--payloads").stdout)


def verdicts(binary: Path, export: bytes, key: str) -> tuple[int | None, int | None]:
    """The record that callgate and the independent verifier each name, if any."""
    command = [str(binary), "log", "verify", "-", "--key", key, "--json"]
    done = subprocess.run(command, input=export, capture_output=True, timeout=DEADLINE)
    product = json.loads(done.stdout).get("record")
    assert done.returncode == (product is not None), done
    try:
        verify(export, key)
    except Fault as fault:
        return product, fault.seq
    return product, None


def test_real_exports_verify_with_each_key_and_with_no_other(binary: Path, log: Log) -> None:
    for export in (log.unpruned, log.pruned, log.bundle.run("log", "export").stdout):
        assert {verdicts(binary, export.encode(), key) for key in log.keys} == {(None, None)}
        assert verdicts(binary, export.encode(), public(FOREIGN)) == (1, 1)


def test_each_record_verifies_alone(log: Log) -> None:
    for line in log.pruned.splitlines()[:-1]:
        record = json.loads(line)["record"]
        export = log.bundle.run("log", "export", "--record", record["id"], "--payloads").stdout
        assert verify(export.encode(), log.keys[0]) == record["seq"]


def test_the_fixture_of_format_1_verifies() -> None:
    fixture = ROOT / "tests" / "fixtures" / "format-1"
    key = (fixture / "first-key.pub").read_text()
    assert verify((fixture / "export.jsonl").read_bytes(), key) is None
    assert verify((fixture / "record.jsonl").read_bytes(), key)


FOREIGN = Ed25519PrivateKey.from_private_bytes(bytes(32))


def public(key: Ed25519PrivateKey) -> str:
    return f"ed25519:{key.public_key().public_bytes_raw().hex()}"


def signed(label: str, value: Json) -> Json:
    value = value | {"key": sha256(FOREIGN.public_key().public_bytes_raw()).hexdigest()[:16]}
    message = f"callgate {label}\0".encode() + sha256(canonical(value).encode()).digest()
    return {label: value, "signature": FOREIGN.sign(message).hex()}


def dump(*lines: Json) -> bytes:
    return b"".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n" for line in lines)


def test_unknown_kinds_and_fields_are_accepted(binary: Path) -> None:
    shared = {"links": {"later": "x"}, "node": "n", "signed": True, "time": "2030-01-01T00:00:00.000Z", "v": 1, "z": []}
    lines: list[Json] = []
    previous = "0" * 64
    for seq, (kind, body) in enumerate([("key", {"public": public(FOREIGN), "z": 1}), ("later", {"ranges": 1})], 1):
        line = signed("record", shared | {"body": body, "id": f"n-{seq}", "kind": kind, "prev": previous, "seq": seq})
        lines.append(json.loads(canonical(line)))
        previous = sha256(canonical(line["record"]).encode()).hexdigest()
    place = {"hash": previous, "seq": 2, "written": shared["time"]}
    end = signed("checkpoint", shared | place | {"export": {"payloads": True, "z": 1}})
    assert verdicts(binary, dump(*lines, json.loads(canonical(end))), public(FOREIGN)) == (None, None)


def alter(lines: list[Json], dice: random.Random) -> tuple[str, bytes, int | None] | None:
    """One alteration: its name, the export, and the first bad record where that is defined. Nothing if it cannot be."""
    at = dice.randrange(len(lines) - 1)
    before, line, after = lines[:at], lines[at], lines[at + 1 :]
    record, other = line["record"], dice.choice([it for it in lines[:-1] if it is not line])
    seq = record["seq"]
    # Next to a gap, a line that is missing or out of place has no one place of its own.
    place = None if any(it.get("kept") for it in lines[max(at - 1, 0) : at + 1]) else seq

    def changed(member: str, change: Callable[[object], object] | None) -> list[Json] | None:
        rest = {name: value for name, value in line.items() if name != member}
        return [*before, line | {member: change(line[member])} if change else rest, *after] if member in line else None

    text = dump(*lines)
    offset = dice.randrange(len(text) - 1)
    byte = dice.choice([it for it in range(0x21, 0x100) if it != text[offset]])
    erasure = dice.choice([it["record"]["seq"] for it in lines[:-1] if it["record"]["kind"] == "erasure"])
    disguised = {"record": record, "signature": line.get("signature"), "erased": erasure}
    choices: dict[str, tuple[list[Json] | bytes | None, int | None]] = {
        "byte changed": (text[:offset] + bytes([byte]) + text[offset + 1 :], None),
        "cut in a line": (text[:offset], None),
        "cut": (before, place),
        "cut and closed": ([*before, lines[-1]], place),
        "removed": (before + after, place),
        "duplicated": ([*before, line, line, *after], seq + 1),
        "swapped": ([*before, after[0], line, *after[1:]], place),
        "inserted": ([*before, other, line, *after], place if other["record"]["seq"] != seq else None),
        "edited": (changed("record", lambda _: record | {"time": "2001-01-01T00:00:00.000Z"}), seq),
        "signed by a foreign key": ([*before, line | signed("record", record), *after], seq),
        "signature removed": (changed("signature", None), seq),
        "signature replaced": (changed("signature", lambda _: other.get("signature", "00" * 64)), seq),
        "payload edited": (changed("payload", lambda payload: f"{payload} "), seq),
        "payload removed": (changed("payload", None), seq),
        "payload passed off as erased": ([*before, disguised, *after] if "payload" in line else None, None),
        "mark of erasure removed": (changed("erased", None), seq),
        "marked as kept": (None if "kept" in line else [*before, line | {"kept": True}, *after], None),
        "bundle edited": (changed("bundle", lambda _: line["bundle"] | {"lock": ""}), seq),
        "bundle removed": (changed("bundle", None), seq),
    }
    name, (altered, first) = dice.choice([*choices.items()])
    return None if altered is None else (name, altered if isinstance(altered, bytes) else dump(*altered), first)


def test_a_thousand_random_alterations_are_all_detected(binary: Path, log: Log) -> None:
    exports = [[json.loads(line) for line in export.splitlines()] for export in (log.unpruned, log.pruned)]
    assert [dump(*lines).decode() for lines in exports] == [log.unpruned, log.pruned]
    dice, tried = random.Random(6), Counter[str]()
    while tried.total() < 1000:
        if alteration := alter(dice.choice(exports), dice):
            name, export, first = alteration
            named = verdicts(binary, export, dice.choice(log.keys))
            assert None not in named, name
            assert first is None or named == (first, first), name
            tried[name] += 1
    assert len(tried) == 19, tried
