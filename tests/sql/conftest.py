"""One server of each kind for all the SQL tests."""

from collections.abc import Iterator

import pytest

from sql import servers


@pytest.fixture(scope="session")
def postgres() -> Iterator[str]:
    with servers.postgres() as server:
        yield server.address


@pytest.fixture(scope="session")
def mariadb() -> Iterator[str]:
    with servers.mariadb() as server:
        yield server.address
