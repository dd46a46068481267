"""One server of each kind on loopback, with passwords and TLS, and with defaults that callgate must override."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from sources.stores import Store
from sql import servers

LOGINS = """local all all trust
host all team 127.0.0.1/32 password
host all all 127.0.0.1/32 md5
"""


@pytest.fixture(scope="session")
def server_files() -> Iterator[Path]:
    """The servers' certificate names 127.0.0.1 only. `other.pem` did not sign it."""
    with servers.folder() as folder:
        leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        for name, more in [("ca", ""), ("other", ""), ("server", leaf)]:
            key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
            command = f"openssl req -x509 {key} -out {name}.pem -subj /CN={name} {more}"
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
        (folder / "logins").write_text(LOGINS)
        if owner := servers.account():
            for path in folder.iterdir():
                os.chown(path, owner["user"], owner["group"])
        yield folder


@pytest.fixture(scope="session")
def postgres_store(server_files: Path) -> Iterator[Store]:
    files = {"ssl_cert_file": "server.pem", "ssl_key_file": "server.key", "hba_file": "logins"}
    options = [f"--{name}={server_files / file}" for name, file in files.items()]
    odd = ["--timezone=Asia/Tehran", "--datestyle=German", "--extra_float_digits=-3", "--bytea_output=escape"]
    port = servers.free_port()
    with servers.postgres("-h", "127.0.0.1", "--ssl=on", "--jit=off", *options, *odd, port=port) as server:
        yield Store("postgres", server, port, server_files / "ca.pem")


@pytest.fixture(scope="session")
def mariadb_store(server_files: Path) -> Iterator[Store]:
    port = servers.free_port()
    network = ["--skip-networking=0", "--bind-address=127.0.0.1", f"--port={port}", "--skip-name-resolve"]
    tls = [f"--ssl-cert={server_files / 'server.pem'}", f"--ssl-key={server_files / 'server.key'}"]
    odd = ["--default-time-zone=+03:30", "--sql-mode=ANSI_QUOTES", "--max-allowed-packet=256M"]
    quick = ["--innodb-flush-method=nosync", "--debug-no-sync", "--character-set-server=utf8mb4"]
    with servers.mariadb(*network, *tls, *odd, *quick) as server:
        yield Store("mysql", server, port, server_files / "ca.pem")


@pytest.fixture
def pg(postgres_store: Store) -> Store:
    postgres_store.reset()
    return postgres_store


@pytest.fixture
def maria(mariadb_store: Store) -> Store:
    mariadb_store.reset()
    return mariadb_store


@pytest.fixture(params=["pg", "maria"])
def store(request: pytest.FixtureRequest) -> Store:
    chosen: Store = request.getfixturevalue(request.param)
    return chosen
