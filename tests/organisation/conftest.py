"""A shared database, and nodes that end with the test."""

from collections.abc import Callable, Iterator

import psycopg
import pytest

from driver import Bundle
from organisation.office import Node
from sql.servers import Server, free_port, postgres


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with postgres("-h", "127.0.0.1", port=free_port()) as running:
        yield running


@pytest.fixture
def database(server: Server, bundle: Bundle) -> Server:
    """Empty, and named by CALLGATE_DATABASE."""
    with psycopg.connect(server.address, autocommit=True) as admin:
        admin.execute("DROP DATABASE IF EXISTS gate WITH (FORCE)")
        admin.execute("DROP USER IF EXISTS gate")
        admin.execute("CREATE USER gate PASSWORD 'synthetic-password'")
        admin.execute("CREATE DATABASE gate OWNER gate")
        port = admin.info.port
    bundle.env["CALLGATE_DATABASE"] = f"postgres://gate:synthetic-password@127.0.0.1:{port}/gate"
    return server


@pytest.fixture
def node(bundle: Bundle) -> Iterator[Callable[..., Node]]:
    """Makes a node, which has yet to be started."""
    made: list[Node] = []

    def make(*flags: str) -> Node:
        made.append(Node(bundle, *flags))
        return made[-1]

    yield make
    for one in made:
        one.kill()
        print(one.log.read_text() if one.log.exists() else "")
