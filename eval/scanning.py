"""Runs `callgate scan` over many texts at once."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from driver import DEADLINE, DriverError, Json

BATCH = 500  # file names on one command line


def scan_files(binary: Path, files: Sequence[Path]) -> list[list[Json]]:
    """The findings in each file. Their offsets count bytes."""
    found: dict[str, list[Json]] = {str(file): [] for file in files}
    names = list(found)
    with tempfile.TemporaryDirectory() as no_bundle:
        for first in range(0, len(names), BATCH):
            command = [str(binary), "scan", "--json", *names[first : first + BATCH]]
            done = subprocess.run(command, cwd=no_bundle, capture_output=True, encoding="utf-8", timeout=DEADLINE)
            findings = json.loads(done.stdout)["findings"] if done.returncode in (0, 1) else None
            if findings is None or done.returncode != bool(findings):
                raise DriverError(f"`callgate scan` exited with {done.returncode}:\n{done.stderr}")
            for finding in findings:
                found[finding["file"]].append(finding)
    return [found[str(file)] for file in files]


def scan_texts(binary: Path, texts: Sequence[str]) -> list[list[Json]]:
    """The findings in each text, which is scanned alone so that no other lends it context."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / str(number) for number in range(len(texts))]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text.encode())
        return scan_files(binary, files)
