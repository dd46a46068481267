"""Runs callgate as a developer does: in a project, with only a home folder to keep things in."""

import json
import os
import subprocess
from pathlib import Path

from driver import Bundle, Json
from rig import PATIENCE, node_peer


class Laptop(Bundle):
    def __init__(self, binary: Path, root: Path) -> None:
        self.binary, self.home = binary, root / "Żaneta's home"
        self.folder = self.home / "my café"
        self.folder.mkdir(parents=True)
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], "USER": "zaneta"}

    def files(self) -> Json:
        return {"command": node_peer("mcp-server-filesystem"), "args": [str(self.home)]}

    def snapshot(self) -> dict[Path, bytes]:
        return {
            path: path.read_bytes() for path in self.home.rglob("*") if path.is_file() and ".local" not in path.parts
        }

    def hook(self, message: object, client: str = "claude") -> subprocess.CompletedProcess[str]:
        text = message if isinstance(message, str) else json.dumps(message)
        command = [self.binary, "hook", client]
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.env,
            input=text,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def use(self, tool: str, **arguments: object) -> str:
        """What Claude Code is told: nothing if the call may go on."""
        done = self.hook(
            {"hook_event_name": "PreToolUse", "cwd": str(self.folder), "tool_name": tool, "tool_input": arguments}
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["hookSpecificOutput"]["permissionDecisionReason"] if done.stdout else ""
