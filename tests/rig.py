"""Starts the peers, and connects the official Python client to callgate."""

import json
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.types import CallToolResult, TextContent

from driver import ROOT, Bundle, Json

PATIENCE = 30  # seconds; only a hang should reach it

T = TypeVar("T")


def node_peer(name: str) -> str:
    """The command that a package in tests/package.json installs."""
    path = ROOT / ".peers" / "node" / "node_modules" / ".bin" / name
    assert path.exists(), f"{path} is missing; run scripts/peers"
    return str(path)


def python_server(name: str, *arguments: str | Path) -> list[str]:
    """The command that starts a program in tests/servers."""
    return [sys.executable, str(ROOT / "tests" / "servers" / f"{name}.py"), *map(str, arguments)]


@asynccontextmanager
async def over_stdio(bundle: Bundle, agent: str) -> AsyncIterator[Client]:
    """The client starts `callgate mcp`, as an editor does."""
    arguments = ["mcp", "--agent", agent]
    command = StdioServerParameters(command=str(bundle.binary), args=arguments, cwd=bundle.folder, env=bundle.env)
    async with Client(command, read_timeout_seconds=PATIENCE) as client:
        yield client


@asynccontextmanager
async def over_http(bundle: Bundle, agent: str) -> AsyncIterator[Client]:
    """The client reaches `callgate serve` over Streamable HTTP, with a bearer token."""
    auth = BearerAuth(bundle.token(agent))
    with bundle.serve() as address:
        async with Client(f"http://{address}/mcp", auth=auth, read_timeout_seconds=PATIENCE) as client:
            yield client


def text(result: CallToolResult) -> str:
    return "".join(part.text for part in result.content if isinstance(part, TextContent))


def decision(result: CallToolResult) -> Json:
    """What callgate says about a call for which it has no result from the upstream."""
    assert result.is_error, f"the call ran: {result}"
    assert result.meta, f"the error is the upstream's own: {result}"
    fields: Json = result.meta["dev.callgate/decision"]
    return fields


def json_lines(path: Path) -> list[Json]:
    """The complete lines of a log that another process may still be writing."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


async def eventually(condition: Callable[[], bool]) -> None:
    with anyio.fail_after(PATIENCE):
        while not condition():  # noqa: ASYNC110 (the change comes from another process)
            await anyio.sleep(0.02)


def until(find: Callable[[], T]) -> T:
    """Waits for a change that another process makes, and returns the first value that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, "what was awaited did not happen"
        time.sleep(0.01)
    return found
