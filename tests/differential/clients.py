"""Plays a script with one of the official clients, and returns all that the client saw.

A target is `{command, args, env, cwd}` or `{url, token}`. A transcript says whether the revision was `modern`, and has
one of its `entries` for each step: the `result` or `error`, what the client was `asked` and what it `heard`.
"""

import json
import subprocess
import warnings
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.oauth import BearerAuth
from mcp.shared.exceptions import MCPDeprecationWarning
from pydantic import BaseModel

from driver import DEADLINE, Json
from rig import PATIENCE

LEVEL = "info"
NOTE_PATIENCE = 4  # seconds; `everything` repeats its notifications after five
ANSWERS: Json = {
    "sampling/createMessage": {
        "role": "assistant",
        "content": {"type": "text", "text": "Warsaw"},
        "model": "scripted",
        "stopReason": "endTurn",
    },
    "elicitation/create": {"action": "accept", "content": {"name": "Anna", "check": True, "integer": 7, "number": 2.5}},
    "roots/list": {"roots": [{"uri": "file:///projects/example", "name": "Example"}]},
}


@dataclass(frozen=True)
class Step:
    """A request, and how many `times` it makes the server send the notification that the client then `hears`.

    Requests have their legacy names. A client that has negotiated the modern revision does what took their place.
    """

    method: str
    params: Json = field(default_factory=dict)
    hears: str | None = None
    times: int = 0


def typescript(version: int, target: Json, steps: Sequence[Step]) -> Json:
    job = {
        "version": version,
        "target": target,
        "steps": [asdict(step) for step in steps],
        "answers": ANSWERS,
        "level": LEVEL,
        "patience": NOTE_PATIENCE,
    }
    command = ["node", Path(__file__).with_name("typescript_client.mjs")]
    done = subprocess.run(command, input=json.dumps(job).encode(), stdout=subprocess.PIPE, timeout=DEADLINE, check=True)
    return json.loads(done.stdout)


def dump(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


class PythonClient:
    def __init__(self, target: Json) -> None:
        self.asked: list[Json] = []
        self.heard: list[Json] = []
        self.subscription = AsyncExitStack()
        self.client = Client(
            target.get("url") or StdioServerParameters(**target),
            auth=BearerAuth(target["token"]) if "token" in target else None,
            read_timeout_seconds=PATIENCE,
            sampling_callback=partial(self.answer, "sampling/createMessage", types.CreateMessageResult),
            elicitation_callback=partial(self.answer, "elicitation/create", types.ElicitResult),
            list_roots_callback=partial(self.answer, "roots/list", types.ListRootsResult),
            message_handler=self.hear,
            log_level=LEVEL,
        )

    @property
    def modern(self) -> bool:
        return self.client.protocol_version >= "2026-07-28"

    async def answer(
        self, method: str, kind: type[BaseModel], context: object, params: BaseModel | None = None
    ) -> BaseModel:
        self.asked.append({"method": method, "params": params and dump(params)})
        return kind.model_validate(ANSWERS[method])

    async def hear(self, message: object) -> None:
        if isinstance(message, BaseModel):
            self.heard.append(dump(message))

    async def request(self, method: str, params: Json) -> BaseModel:
        client = self.client
        match method:
            case "tools/list":
                return await client.list_tools()
            case "tools/call":
                return await client.call_tool(**params, meta={"progress_token": "mine"})
            case "resources/list":
                return await client.list_resources()
            case "resources/templates/list":
                return await client.list_resource_templates()
            case "resources/read":
                return await client.read_resource(**params)
            case "resources/subscribe" if self.modern:
                await self.subscription.enter_async_context(client.listen(resource_subscriptions=[params["uri"]]))
            case "resources/subscribe":
                return await client.subscribe_resource(**params)
            case "resources/unsubscribe" if self.modern:
                await self.subscription.aclose()
            case "resources/unsubscribe":
                return await client.unsubscribe_resource(**params)
            case "prompts/list":
                return await client.list_prompts()
            case "prompts/get":
                return await client.get_prompt(**params)
            case "completion/complete":
                reference = types.CompleteRequestParams.model_validate(params).ref
                return await client.complete(reference, params["argument"], params.get("context", {}).get("arguments"))
            case "logging/setLevel" if self.modern:
                pass  # the level goes with each request
            case "logging/setLevel":
                return await client.set_logging_level(LEVEL)
            case _:
                raise ValueError(method)
        return types.EmptyResult()

    async def play(self, step: Step) -> Json:
        self.asked, self.heard = [], []
        entry: dict[str, Any]
        try:
            entry = {"result": dump(await self.request(step.method, step.params))}
        except MCPError as error:
            entry = {"error": dump(error.error)}

        def awaited() -> list[Json]:
            return [note for note in self.heard if note["method"] == step.hears]

        with anyio.move_on_after(NOTE_PATIENCE):
            while len(awaited()) < step.times:  # noqa: ASYNC110 (the change comes from another process)
                await anyio.sleep(0.01)
        return {**entry, "asked": self.asked, "heard": awaited()}

    async def transcript(self, steps: Sequence[Step]) -> Json:
        async with self.client, self.subscription:
            return {"modern": self.modern, "entries": [await self.play(step) for step in steps]}


def python(target: Json, steps: Sequence[Step]) -> Json:
    with warnings.catch_warnings(action="ignore", category=MCPDeprecationWarning):
        return anyio.run(PythonClient(target).transcript, steps)


CLIENTS: dict[str, Callable[[Json, Sequence[Step]], Json]] = {
    "python": python,
    "typescript1": partial(typescript, 1),
    "typescript2": partial(typescript, 2),
}
