"""The operations example, from the one command that its README gives."""

import subprocess
import sys
from pathlib import Path

from driver import DEADLINE, ROOT


def test_operations_passes_doctor_and_keeps_each_user_to_their_sites(binary: Path) -> None:
    command = [sys.executable, "-S", str(ROOT / "examples" / "operations" / "tour.py"), "--callgate", str(binary)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)

    assert done.returncode == 0, done.stdout + done.stderr
    doctor, anna, marek, total, own, foreign, years, named, write = done.stdout.replace("\n\nPassed", "").split("\n\n")
    assert "Failed: 0" in doctor
    assert ("waw-sw-03" in anna, "192.0.2.3" in anna, "krk" in anna + total + years) == (True, True, False)
    assert ("krk-srv-02" in marek, "waw" in marek) == (True, False)
    assert "[[masked:email:" in own
    assert foreign.endswith("empty")
    assert "period was cut" in years
    assert ("schema-undeclared" in named, "scope-tool" in write) == (True, True)
