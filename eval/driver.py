"""Drives the callgate binary through its public surface. The evaluation and the peer tests share it."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
DEADLINE = 120  # seconds for any one step; only a hang should reach it


class DriverError(Exception):
    """A process did not do what the next step depends on."""


def default_binary() -> Path:
    built = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "callgate"
    return Path(os.environ.get("CALLGATE_BIN") or built).resolve()


def quoted(value: str | Sequence[str]) -> str:
    """A string, or a list of them, as TOML and Cedar write it."""
    return json.dumps(value, ensure_ascii=False)


class Bundle:
    """A bundle's folder with a state directory of its own, and the commands that run there."""

    def __init__(self, binary: Path, home: Path) -> None:
        self.binary = binary
        self.folder = home / "bundle"
        self.folder.mkdir(parents=True)
        self.env = {**os.environ, "CALLGATE_STATE": str(home / "state")}

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def run(self, *arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
        """Runs a command, which must exit with `status`."""
        done = subprocess.run(
            [self.binary, *arguments],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=DEADLINE,
        )
        if done.returncode != status:
            command = " ".join(map(str, arguments))
            raise DriverError(f"`callgate {command}` exited with {done.returncode}:\n{done.stderr}{done.stdout}")
        return done

    def report(self, *arguments: str | Path) -> Json:
        report: Json = json.loads(self.run(*arguments, "--json").stdout)
        return report

    def token(self, agent: str, *flags: str) -> str:
        return self.run("token", "issue", "--agent", agent, *flags).stdout.strip()

    def records(self, kind: str) -> list[Json]:
        records = (json.loads(line).get("record") for line in self.run("log", "export").stdout.splitlines())
        return [record for record in records if record and record["kind"] == kind]

    def audit(self, decisions: int) -> None:
        """Requires that the log verifies, and that it holds this many decisions, all of which replay."""
        verified, replayed = self.report("log", "verify"), self.report("replay")
        if not verified["decisions"] == replayed["matched"] == decisions:
            raise DriverError(f"{decisions} decisions were made; `log verify` says {verified} and `replay` {replayed}")

    @contextmanager
    def serve(self, *flags: str) -> Iterator[str]:
        """Runs `serve` on a free port, and yields its address. It must then stop cleanly."""
        command = [str(self.binary), "serve", "--listen", "127.0.0.1:0", *flags]
        with listening(command, self.folder, self.env) as (process, address):
            yield address
        if process.returncode != 0:
            raise DriverError(f"`callgate serve` exited with {process.returncode}")


@contextmanager
def listening(
    command: Sequence[str], folder: Path, env: Mapping[str, str] | None = None
) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    """Runs a server that prints `listening on SCHEME://ADDRESS`, and yields it with that address."""
    with tempfile.NamedTemporaryFile("ab") as sink:
        output = Path(sink.name)
        process = subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
        try:
            deadline = time.monotonic() + DEADLINE
            while not (found := re.search(rb"listening on https?://(\S+)\s", output.read_bytes())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise DriverError(f"{command[0]} did not start to listen")
                time.sleep(0.02)
            yield process, found[1].decode()
        except Exception as error:
            error.add_note(f"Output of {' '.join(command)}:\n{output.read_text(errors='replace')}")
            raise
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


class Api:
    """One agent's connection to the JSON API."""

    def __init__(self, address: str, token: str) -> None:
        self._connection = HTTPConnection(address, timeout=DEADLINE)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def call(self, tool: str, arguments: object) -> Json:
        return self._post("/v1/calls", tool, arguments)

    def decide(self, tool: str, arguments: object) -> Json:
        """Asks for a decision, and runs nothing."""
        return self._post("/v1/decisions", tool, arguments)

    def _post(self, path: str, tool: str, arguments: object) -> Json:
        return self.post(path, {"tool": tool, "arguments": arguments})

    def post(self, path: str, body: Json, status: int = 200) -> Json:
        self._connection.request("POST", path, json.dumps(body).encode(), self._headers)
        response = self._connection.getresponse()
        text = response.read().decode()
        if response.status != status:
            raise DriverError(f"{path} answered {response.status} for {body.get('tool', 'this body')}: {text}")
        answer: Json = json.loads(text)
        return answer

    def close(self) -> None:
        self._connection.close()


@contextmanager
def api(bundle: Bundle, agent: str) -> Iterator[Api]:
    """Serves the bundle, and connects to it as this agent."""
    token = bundle.token(agent)
    with bundle.serve() as address, closing(Api(address, token)) as connection:
        yield connection
