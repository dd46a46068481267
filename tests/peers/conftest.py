"""Fixtures for tests that use the official Python client."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

import pytest
from mcp import Client

from driver import Bundle
from rig import over_http, over_stdio


@pytest.fixture(params=[over_stdio, over_http], ids=["stdio", "http"])
def connect(request: pytest.FixtureRequest, bundle: Bundle) -> Callable[[str], AbstractAsyncContextManager[Client]]:
    """Connects as an agent. A test that takes this runs once for each of MCP's front doors."""
    return partial(request.param, bundle)
