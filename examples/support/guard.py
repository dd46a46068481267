"""Guards Python functions through callgate's `/v1/decisions`. A function runs only on a clear "allow"."""

import functools
import json
import os
from collections.abc import Callable
from http.client import HTTPException
from typing import Any, TypeVar
from urllib.request import Request, urlopen

T = TypeVar("T")


class Refused(Exception):
    """Its text is for the agent."""


def guarded(tool: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """The function must be called with keywords, which are the tool's arguments."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @functools.wraps(function)
        def call(**arguments: object) -> T:
            answer = decide(tool, arguments)
            if answer.get("decision") != "allow":
                raise Refused(f"{answer.get('reason')}: {answer.get('message')}")
            # What was judged may differ from what was sent, as a resolved path does.
            return function(**answer.get("arguments", arguments))

        return call

    return decorate


def decide(tool: str, arguments: dict[str, object]) -> dict[str, Any]:
    body = json.dumps({"tool": tool, "arguments": arguments}).encode()
    headers = {"Authorization": f"Bearer {os.environ['CALLGATE_TOKEN']}", "Content-Type": "application/json"}
    url = os.environ.get("CALLGATE_URL", "http://127.0.0.1:8787")
    try:
        with urlopen(Request(f"{url}/v1/decisions", body, headers), timeout=10) as response:
            return dict(json.load(response))
    except (OSError, HTTPException, TypeError, ValueError) as error:
        raise Refused(f"callgate gave no decision, so {tool} was not run: {error}") from error
