"""Throwaway PostgreSQL and MariaDB servers, which listen on a Unix socket only."""

import os
import pwd
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
import pymysql

from driver import DEADLINE, ROOT
from rig import until


@contextmanager
def postgres() -> Iterator[str]:
    """Yields the connection string of the superuser."""
    with _home() as home:
        data = home / "data"
        setup = [_program("initdb"), "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        server = [_program("postgres"), "-D", data, "-k", home, "-h", "", "-p", "5432", "-F"]
        address = f"host={home} port=5432 user=postgres dbname=postgres"
        with _running(home, setup, server, signal.SIGINT, lambda: psycopg.connect(address).close()):
            yield address


@contextmanager
def mariadb() -> Iterator[str]:
    """Yields the path of the socket, where root has no password."""
    with _home() as home:
        socket = str(home / "socket")
        options = ["--no-defaults", f"--datadir={home / 'data'}", "--innodb-log-file-size=4M"]
        setup = [_program("mariadb-install-db"), *options, "--auth-root-authentication-method=normal", "--skip-test-db"]
        server = [_program("mariadbd"), *options, "--skip-networking", f"--socket={socket}"]

        def probe() -> None:
            pymysql.connect(unix_socket=socket, user="root").close()

        with _running(home, setup, server, signal.SIGTERM, probe):
            yield socket


def _program(name: str) -> Path:
    path = ROOT / ".peers" / "databases" / name
    assert path.exists(), f"{path} is missing; run scripts/databases"
    return path.resolve()


def _account() -> dict[str, Any]:
    """Neither server will run as root."""
    if os.getuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def _home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="callgate-db-") as home:
        if account := _account():
            os.chown(home, account["user"], account["group"])
        yield Path(home)


@contextmanager
def _running(
    home: Path, setup: Sequence[str | Path], command: Sequence[str | Path], stop: int, probe: Callable[[], None]
) -> Iterator[None]:
    log = home / "log"
    with log.open("ab") as sink:
        options = {"cwd": home, "stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink, **_account()}
        assert subprocess.run(setup, timeout=DEADLINE, **options).returncode == 0, log.read_text()
        server = subprocess.Popen(command, **options)

    def ready() -> bool:
        assert server.poll() is None, log.read_text()
        try:
            probe()
        except (psycopg.OperationalError, pymysql.OperationalError):
            return False
        return True

    try:
        until(ready)
        yield
    finally:
        server.send_signal(stop)
        try:
            server.wait(DEADLINE)
        finally:
            server.kill()
