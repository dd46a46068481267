"""Runs a stdio server, and logs each line of its input before the server can read it.

Usage: wiretap.py LOG COMMAND...
"""

import subprocess
import sys
from pathlib import Path


def main(log_path: str, *command: str) -> int:
    with Path(log_path).open("ab", buffering=0) as log, subprocess.Popen(command, stdin=subprocess.PIPE) as server:
        assert server.stdin
        for line in sys.stdin.buffer:
            log.write(line)
            server.stdin.write(line)
            server.stdin.flush()
    return server.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
