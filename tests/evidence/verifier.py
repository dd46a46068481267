"""Verifies an export as docs/format.md specifies it, with no code of callgate's: `verifier.py EXPORT KEY`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from canonical import canonical

Json = dict[str, Any]
MEMBERS = {"record", "signature", "payload", "bundle", "erased", "kept"}


class Fault(Exception):
    def __init__(self, seq: int, message: str) -> None:
        super().__init__(f"record {seq}: {message}")
        self.seq = seq


def verify(export: bytes, trusted: str) -> int | None:
    """Raises a Fault, or returns the one record that the export proves, or nothing for a whole log."""
    chain, closing = Chain(), None
    for text in filter(bytes.strip, export.removeprefix(b"\xef\xbb\xbf").split(b"\n")):
        with blaming(chain.seq + 1):
            need(closing is None, "something follows the closing checkpoint")
            line = parse(text.decode())
            if "checkpoint" in line:
                closing = chain.close(line)
            else:
                chain.add(line)
    if closing is None:
        raise Fault(chain.seq + 1, "the closing checkpoint is missing")
    if trusted.strip() not in chain.proved:
        raise Fault(1, "the trusted key is none of this log's")
    check_gaps(chain.lines, closing["export"])
    check_payloads(chain.lines, closing["export"])
    only: int | None = closing["export"].get("record")
    return only


class Chain:
    def __init__(self) -> None:
        self.lines: list[Json] = []
        self.seq, self.hash, self.node, self.key = 0, "0" * 64, "", ""
        self.proved: list[str] = []
        self.bundles: set[str] = set()
        self.settled = False  # the last record is signed, and is no hand-over

    def add(self, line: Json) -> None:
        record, last = line["record"], self.lines[-1] if self.lines else None
        if last is None:
            self.node, self.key = record["node"], record["body"]["public"]
        gap = last is not None and last.get("kept") and self.settled and record["seq"] > self.seq + 1
        with blaming(record["seq"] if gap else self.seq + 1):
            need(line.keys() <= MEMBERS and record["v"] == 1, "it is not of this log")
            need(gap or record["seq"] == self.seq + 1, "it was removed or moved")
            need(not line.get("kept") or last is None or last.get("kept"), "it is kept, in the midst of the chain")
            need(record["key"] == sha256(raw(self.key)).hexdigest()[:16], "it names another key")
            if record["signed"] or record["kind"] != "outcome" or "signature" in line:
                self.check_signature("record", line)
            if "payload" in line:
                need(sha256(line["payload"].encode()).hexdigest() == record["payload"], "its payload was edited")
            if not gap and record["prev"] != self.hash:
                raise Fault(self.seq + (last is None or last["record"]["signed"]), "the chain breaks")
            self.take_key(record)
            self.take_bundle(line)
        self.lines.append(line)
        self.seq, self.hash = record["seq"], place(line)["hash"]
        self.settled = record["signed"] and self.key == self.proved[-1]

    def take_key(self, record: Json) -> None:
        body = record["body"] if record["kind"] == "key" else {}
        if self.proved[-1:] != [self.key]:
            need(body.get("public") == self.key and "previous" not in body, "a key should prove itself here")
            self.proved.append(self.key)
        elif record["kind"] == "key":
            need(body["previous"] == self.key, "it is no hand-over by the key in use")
            self.key = body["public"]

    def take_bundle(self, line: Json) -> None:
        digest = line["record"]["body"]["digest"] if line["record"]["kind"] == "bundle" else None
        if "bundle" in line:
            manifest, lock, rules = (line["bundle"][name] for name in ("manifest", "lock", "rules"))
            files = [("callgate.toml", manifest)] + [("callgate.lock", lock)] * (lock is not None)
            files += [(f"rules/{name}", rules[name]) for name in sorted(rules)]
            parts = (part.encode() for file in files for part in file)
            found = sha256(b"".join(part + len(part).to_bytes(8, "big") for part in parts)).hexdigest()
            need(found == digest and len(line["bundle"]) == 3, "its bundle was edited")
            self.bundles.add(found)
        need(digest is None or digest in self.bundles, "its bundle is missing")

    def close(self, line: Json) -> Json:
        closing: Json = line["checkpoint"]
        self.check_signature("checkpoint", line)
        need(isinstance(closing["written"], str), "the closing checkpoint does not date its record")
        need(len(line) == 2 and (closing["v"], closing["node"]) == (1, self.node), "it does not close this log")
        whole = "record" not in closing["export"]
        need(self.settled and (not whole or (closing["seq"], closing["hash"]) == (self.seq, self.hash)), "it is gone")
        return closing

    def check_signature(self, label: str, line: Json) -> None:
        signature = bytes.fromhex(line["signature"])
        need(signature.hex() == line["signature"], "its signature is misspelt")
        message = f"callgate {label}\0".encode() + sha256(canonical(line[label]).encode()).digest()
        Ed25519PublicKey.from_public_bytes(raw(self.key)).verify(signature, message)


def check_gaps(lines: list[Json], export: Json) -> None:
    kept = [place(line) for line in lines if line.get("kept")]
    rest = [line["record"] for line in lines[len(kept) :]]
    with blaming(rest[0]["seq"] if rest else 1):
        if "record" in export:
            need(not rest and kept == places(export), "the export of one record was changed")
        elif kept:
            prune = [record["body"] for record in rest if record["kind"] == "prune"][-1]
            if (rest[0]["seq"] - 1, rest[0]["prev"]) != (prune["seq"], prune["hash"]):
                raise Fault(min(rest[0]["seq"], prune["seq"] + 1), "it was removed or put back")
            need(kept == places(prune), "the records kept before it were changed")


def check_payloads(lines: list[Json], export: Json) -> None:
    records = [line["record"] for line in lines if not line.get("kept")]
    ranges = [(*span, it["seq"]) for it in records if it["kind"] == "erasure" for span in it["body"]["ranges"]]
    for line in lines:
        seq, had_one = line["record"]["seq"], "payload" in line["record"] and not line.get("kept")
        erased = next((by for first, last, by in ranges if had_one and first <= seq <= last), None)
        due = seq == export["record"] if "record" in export else had_one and erased is None
        if (line.get("erased"), "payload" in line) != (erased, export["payloads"] and due):
            raise Fault(seq, "its payload was removed or added")


def parse(text: str) -> Json:
    """A line, whose record or checkpoint must stand in it in its canonical form."""

    def unique(pairs: list[tuple[str, object]]) -> Json:
        need(len(dict(pairs)) == len(pairs), "a member is there twice")
        return dict(pairs)

    line: Json = json.loads(text, object_pairs_hook=unique)
    name = "checkpoint" if "checkpoint" in line else "record"
    need(f'"{name}":{canonical(line[name])}' in text, "it is not in its canonical form")
    return line


def place(line: Json) -> Json:
    return {"hash": sha256(canonical(line["record"]).encode()).hexdigest(), "seq": line["record"]["seq"]}


def places(holder: Json) -> list[Json]:
    return [{"hash": listed["hash"], "seq": listed["seq"]} for listed in holder["kept"]]


def raw(key: str) -> bytes:
    return bytes.fromhex(key.removeprefix("ed25519:"))


def need(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)


@contextmanager
def blaming(seq: int) -> Iterator[None]:
    """Whatever cannot be read or does not hold is this record's fault."""
    try:
        yield
    except (ArithmeticError, AttributeError, InvalidSignature, LookupError, TypeError, ValueError) as error:
        raise Fault(seq, repr(error)) from error


if __name__ == "__main__":
    try:
        alone = verify(Path(sys.argv[1]).read_bytes(), sys.argv[2])
    except Fault as fault:
        sys.exit(f"The log does NOT verify. At {fault}.")
    print("The log verifies." if alone is None else f"Record {alone} verifies. The rest of the log is not proved.")
