"""Throwaway PostgreSQL and MariaDB servers, which listen on a Unix socket only unless their options say more."""

import os
import pwd
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from socket import create_server
from typing import Any

import psycopg
import pymysql  # type: ignore[import-untyped]

from driver import DEADLINE, ROOT
from rig import until

Command = Sequence[str | Path]


@dataclass
class Server:
    address: str
    home: Path
    command: Command
    stop_signal: int
    probe: Callable[[], None]
    process: subprocess.Popen[bytes] | None = None

    @property
    def log(self) -> Path:
        return self.home / "log"

    def spawn(self, command: Command) -> subprocess.Popen[bytes]:
        with self.log.open("ab") as sink:
            return subprocess.Popen(
                command, cwd=self.home, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink, **account()
            )

    def start(self) -> None:
        process = self.process = self.spawn(self.command)

        def ready() -> bool:
            assert process.poll() is None, self.log.read_text()
            try:
                self.probe()
            except (psycopg.OperationalError, pymysql.OperationalError):
                return False
            return True

        until(ready)

    def stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)
            try:
                self.process.wait(DEADLINE)
            finally:
                self.process.kill()


@contextmanager
def postgres(*options: str, port: int = 5432) -> Iterator[Server]:
    """Its address is the connection string of the superuser."""
    with folder() as home:
        data = home / "data"
        setup: Command = [
            program("initdb"),
            "-D",
            data,
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        command: Command = [program("postgres"), "-D", data, "-k", home, "-h", "", "-p", str(port), "-F", *options]
        address = f"host={home} port={port} user=postgres dbname=postgres"
        server = Server(address, home, command, signal.SIGINT, lambda: psycopg.connect(address).close())
        with _running(server, setup):
            yield server


@contextmanager
def mariadb(*options: str) -> Iterator[Server]:
    """Its address is the path of the socket, where root has no password."""
    with folder() as home:
        socket = str(home / "socket")
        files = ["--no-defaults", f"--datadir={home / 'data'}", "--innodb-log-file-size=4M"]
        setup: Command = [
            program("mariadb-install-db"),
            *files,
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
        ]
        command: Command = [program("mariadbd"), *files, "--skip-networking", f"--socket={socket}", *options]

        def probe() -> None:
            pymysql.connect(unix_socket=socket, user="root").close()

        with _running(Server(socket, home, command, signal.SIGTERM, probe), setup) as server:
            yield server


def free_port() -> int:
    with create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def program(name: str) -> Path:
    path = ROOT / ".peers" / "databases" / name
    assert path.exists(), f"{path} is missing; run scripts/databases"
    return path.resolve()


def account() -> dict[str, Any]:
    """Neither server will run as root."""
    if os.getuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="callgate-db-") as home:
        if owner := account():
            os.chown(home, owner["user"], owner["group"])
        yield Path(home)


@contextmanager
def _running(server: Server, setup: Command) -> Iterator[Server]:
    assert server.spawn(setup).wait(DEADLINE) == 0, server.log.read_text()
    try:
        server.start()
        yield server
    finally:
        server.stop()
