"""Fixtures for tests that put callgate between raw clients and scripted servers."""

from collections.abc import Iterator
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("faults.client", "faults.stand")

from driver import Bundle  # noqa: E402
from faults.stand import Route, Stand  # noqa: E402


@pytest.fixture
def route() -> Route:
    """The route of a test that names none."""
    return Route()


@pytest.fixture
def stand(bundle: Bundle, route: Route) -> Iterator[Stand]:
    with ExitStack() as running:
        stand = Stand(bundle, route, running)
        yield stand
        try:
            stand.stop()
        finally:
            print(stand.stderr()[-4000:])
    stand.audit()
