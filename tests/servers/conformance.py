"""The tools, resources and prompts that the official conformance suite asks for, on the official Python SDK.

A gateway may speak a different revision to this server than the suite speaks to the gateway, so whatever asks the
client for something does so in the way of the revision in use.
"""

import argparse
import json
import re
import socket
import warnings
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp.shared.message import ServerMessageMetadata

Json = dict[str, Any]
Context = ServerRequestContext[Any]
Call = types.CallToolRequestParams
Answer = types.CallToolResult | types.InputRequiredResult
Handler = Callable[[Context, Call], Awaitable[Answer]]

MODERN = "2026-07-28"
STRING = {"type": "string"}
# One red pixel, and two samples of silence.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
WAV = "UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQQAAAAAAAAA"
IMAGE = {"type": "image", "mimeType": "image/png", "data": PNG}

changes = InMemorySubscriptionBus()
tools: dict[str, tuple[types.Tool, Handler]] = {}
withdrawn: set[str] = set()


def fields(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def embedded(uri: str, mime_type: str, words: str) -> Json:
    return {"type": "resource", "resource": {"uri": uri, "mimeType": mime_type, "text": words}}


def say(words: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=words)])


def tool(name: str, schema: Json | None = None) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        definition = types.Tool(name=name, description=f"The fixture {name}.", input_schema=schema or fields())
        tools[name] = definition, handler
        return handler

    return register


def constant(name: str, *content: Json, schema: Json | None = None, is_error: bool = False) -> None:
    @tool(name, schema)
    async def _(ctx: Context, call: Call) -> Answer:
        return types.CallToolResult.model_validate({"content": content, "isError": is_error})


# Content

constant("test_simple_text", text("This is a simple text response for testing."))
constant("test_image_content", IMAGE)
constant("test_audio_content", {"type": "audio", "mimeType": "audio/wav", "data": WAV})
constant(
    "test_embedded_resource",
    embedded("test://embedded-resource", "text/plain", "This is an embedded resource content."),
)
constant(
    "test_multiple_content_types",
    text("Multiple content types test:"),
    IMAGE,
    embedded("test://mixed-content-resource", "application/json", '{"test":"data","value":123}'),
)
constant("test_error_handling", text("This tool intentionally returns an error for testing"), is_error=True)
constant("test_mirrored_header", text("The header agrees."), schema=fields(region={**STRING, "x-mcp-header": "Region"}))
constant(
    "json_schema_2020_12_tool",
    text("Contact noted."),
    schema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": {"$anchor": "addressDef", "type": "object", "properties": {"street": STRING, "city": STRING}}
        },
        "properties": {
            "name": STRING,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {**STRING, "enum": ["phone", "email"]},
            "phone": STRING,
            "email": STRING,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
)


# Notifications


@tool("test_logging_tool")
@tool("test_tool_with_logging")
async def log(ctx: Context, call: Call) -> Answer:
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await ctx.session.send_log_message("info", line, related_request_id=ctx.request_id)
        await anyio.sleep(0.05)
    return say("Logged.")


@tool("test_tool_with_progress")
async def progress(ctx: Context, call: Call) -> Answer:
    for done in (0, 50, 100):
        await ctx.session.report_progress(done, 100)
        await anyio.sleep(0.05)
    return say("Done.")


constant("test_transient", text("This tool comes and goes."))


@tool("test_trigger_tool_change")
async def change_tools(ctx: Context, call: Call) -> Answer:
    withdrawn.symmetric_difference_update({"test_transient"})
    await changes.publish(ToolsListChanged())
    return say("Announced.")


@tool("test_trigger_prompt_change")
async def announce_prompts(ctx: Context, call: Call) -> Answer:
    await changes.publish(PromptsListChanged())
    return say("Announced.")


# Questions for the client


def form(message: str, schema: Json) -> Json:
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sample(prompt: str, tokens: int = 100) -> Json:
    messages = [{"role": "user", "content": text(prompt)}]
    return {"method": "sampling/createMessage", "params": {"messages": messages, "maxTokens": tokens}}


ROOTS = {"method": "roots/list", "params": {}}
NAME = form("What is your name?", fields(name=STRING))
CONFIRM = form("Please confirm", fields(ok={"type": "boolean"}))


def ask(state: str | None = None, **questions: Json) -> types.InputRequiredResult:
    return types.InputRequiredResult.model_validate({"inputRequests": questions, "requestState": state})


def answers(request: Call | types.GetPromptRequestParams) -> Json:
    given = request.input_responses or {}
    return {key: answer.model_dump(mode="json", by_alias=True, exclude_none=True) for key, answer in given.items()}


def declares(ctx: Context, capability: str) -> bool:
    return getattr(ctx.session.client_capabilities, capability, None) is not None


def require(ctx: Context, capability: str) -> None:
    if not declares(ctx, capability):
        needs: Json = {"requiredCapabilities": {capability: {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"This needs {capability}", needs)


async def consult(ctx: Context, call: Call, heading: str, question: Json) -> Answer:
    """Asks one question: by another round in the modern revision, and by a request of its own before that."""
    sampling = question["method"] == "sampling/createMessage"
    require(ctx, "sampling" if sampling else "elicitation")
    if ctx.protocol_version >= MODERN:
        given = answers(call)
        return say(f"{heading}: {json.dumps(given['only'])}") if "only" in given else ask(only=question)
    related = ServerMessageMetadata(related_request_id=ctx.request_id)
    answer: types.Result
    if sampling:
        request = types.CreateMessageRequest.model_validate(question)
        answer = await ctx.session.send_request(request, types.CreateMessageResult, metadata=related)
    else:
        elicitation = types.ElicitRequest.model_validate(question)
        answer = await ctx.session.send_request(elicitation, types.ElicitResult, metadata=related)
    return say(f"{heading}: {answer.model_dump_json(by_alias=True, exclude_none=True)}")


@tool("test_sampling", fields(prompt=STRING))
async def sampling(ctx: Context, call: Call) -> Answer:
    return await consult(ctx, call, "LLM response", sample((call.arguments or {})["prompt"]))


@tool("test_missing_capability")
async def missing_capability(ctx: Context, call: Call) -> Answer:
    require(ctx, "sampling")
    return say("The client can sample.")


@tool("test_elicitation", fields(message=STRING))
async def elicitation(ctx: Context, call: Call) -> Answer:
    question = form((call.arguments or {})["message"], fields(username=STRING, email=STRING))
    return await consult(ctx, call, "User response", question)


@tool("test_streaming_elicitation")
async def streaming_elicitation(ctx: Context, call: Call) -> Answer:
    return await consult(ctx, call, "User response", NAME)


@tool("test_elicitation_sep1034_defaults")
async def defaults(ctx: Context, call: Call) -> Answer:
    properties = {
        "name": {**STRING, "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {**STRING, "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    question = form("Check these", {"type": "object", "properties": properties})
    return await consult(ctx, call, "Elicitation completed", question)


@tool("test_elicitation_sep1330_enums")
async def enums(ctx: Context, call: Call) -> Answer:
    plain = {**STRING, "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    properties = {
        "untitledSingle": plain,
        "titledSingle": {**STRING, "oneOf": titled},
        "legacyEnum": {**STRING, "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    question = form("Choose", {"type": "object", "properties": properties})
    return await consult(ctx, call, "Elicitation completed", question)


def two_rounds(name: str, state: str | None = None, **questions: Json) -> None:
    """A tool that asks until it has every answer and its state back, and then repeats the answers."""

    @tool(f"test_input_required_result_{name}")
    async def _(ctx: Context, call: Call) -> Answer:
        given = answers(call)
        if call.request_state != state or not questions.keys() <= given.keys():
            return ask(state, **questions)
        return say(f"state-ok {json.dumps([given[key] for key in questions])}")


two_rounds("elicitation", user_name=NAME)
two_rounds("sampling", capital_question=sample("What is the capital of France?"))
two_rounds("list_roots", client_roots=ROOTS)
two_rounds("request_state", "asked", confirm=CONFIRM)
two_rounds("tampered_state", "asked", confirm=CONFIRM)
two_rounds("multiple_inputs", "asked", user_name=NAME, greeting=sample("Generate a greeting", 50), client_roots=ROOTS)


@tool("test_input_required_result_multi_round")
async def three_rounds(ctx: Context, call: Call) -> Answer:
    given = answers(call)
    if call.request_state == "second" and "step2" in given:
        return say("Both steps are answered.")
    if call.request_state == "first" and "step1" in given:
        return ask("second", step2=form("Step 2: What is your favorite color?", fields(color=STRING)))
    return ask("first", step1=form("Step 1: What is your name?", fields(name=STRING)))


@tool("test_input_required_result_capabilities")
async def only_what_is_declared(ctx: Context, call: Call) -> Answer:
    possible = {"elicitation": NAME, "sampling": sample("Generate a greeting"), "roots": ROOTS}
    questions = {capability: question for capability, question in possible.items() if declares(ctx, capability)}
    return ask(None, **questions) if questions and not answers(call) else say("Nothing more to ask.")


async def list_tools(ctx: Context, _: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[definition for name, (definition, _) in tools.items() if name not in withdrawn])


async def call_tool(ctx: Context, call: Call) -> Answer:
    if call.name not in tools or call.name in withdrawn:
        raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {call.name}")
    return await tools[call.name][1](ctx, call)


# Resources

RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "This is the content of the static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": PNG},
    "test://watched-resource": {"mimeType": "text/plain", "text": "This never changes."},
}


async def list_resources(ctx: Context, _: object) -> types.ListResourcesResult:
    listed = [types.Resource(uri=uri, name=uri.removeprefix("test://"), description="A fixture.") for uri in RESOURCES]
    return types.ListResourcesResult(resources=listed)


async def list_templates(ctx: Context, _: object) -> types.ListResourceTemplatesResult:
    template = types.ResourceTemplate(uri_template="test://template/{id}/data", name="data", description="A fixture.")
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(ctx: Context, request: types.ReadResourceRequestParams) -> types.ReadResourceResult:
    if found := re.fullmatch(r"test://template/([^/]+)/data", request.uri):
        data = {"id": found[1], "templateTest": True, "data": f"Data for ID: {found[1]}"}
        content = {"mimeType": "application/json", "text": json.dumps(data)}
    elif request.uri in RESOURCES:
        content = RESOURCES[request.uri]
    else:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": request.uri})
    return types.ReadResourceResult.model_validate({"contents": [{"uri": request.uri, **content}]})


# Prompts

# By name: the arguments, and what makes the messages from them.
PROMPTS: dict[str, tuple[list[str], Callable[..., list[Json]]]] = {
    "test_simple_prompt": ([], lambda: [text("This is a simple prompt for testing.")]),
    "test_prompt_with_arguments": (
        ["arg1", "arg2"],
        lambda first, second: [text(f"Prompt with arguments: arg1='{first}', arg2='{second}'")],
    ),
    "test_prompt_with_embedded_resource": (
        ["resourceUri"],
        lambda uri: [
            embedded(uri, "text/plain", "Embedded resource content for testing."),
            text("Please process the embedded resource above."),
        ],
    ),
    "test_prompt_with_image": ([], lambda: [IMAGE, text("Please analyze the image above.")]),
    "test_input_required_result_prompt": ([], lambda: [text("Use the context that was given.")]),
}


async def list_prompts(ctx: Context, _: object) -> types.ListPromptsResult:
    listed = [
        {"name": name, "description": "A fixture.", "arguments": [{"name": key, "required": True} for key in keys]}
        for name, (keys, _) in PROMPTS.items()
    ]
    return types.ListPromptsResult.model_validate({"prompts": listed})


async def get_prompt(
    ctx: Context, request: types.GetPromptRequestParams
) -> types.GetPromptResult | types.InputRequiredResult:
    if request.name not in PROMPTS:
        raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {request.name}")
    if request.name == "test_input_required_result_prompt" and "user_context" not in answers(request):
        return ask(user_context=form("What context should the prompt use?", fields(context=STRING)))
    keys, make = PROMPTS[request.name]
    parts = make(*((request.arguments or {})[key] for key in keys))
    return types.GetPromptResult.model_validate({"messages": [{"role": "user", "content": part} for part in parts]})


async def complete(ctx: Context, request: types.CompleteRequestParams) -> types.CompleteResult:
    values = [word for word in ("paris", "park", "party") if word.startswith(request.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values, total=len(values), has_more=False))


async def acknowledge(ctx: Context, _: object) -> types.EmptyResult:
    return types.EmptyResult()


def build() -> Server[Any]:
    server = Server(
        "conformance",
        version="1",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
        on_subscribe_resource=acknowledge,
        on_unsubscribe_resource=acknowledge,
        on_subscriptions_listen=ListenHandler(changes),
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
        on_completion=complete,
        on_set_logging_level=acknowledge,
    )
    # Seals `requestState` on the way out, and refuses one that comes back changed.
    server.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience="conformance"))
    return server


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transport", choices=["stdio", "http"])
    options = parser.parse_args()
    # The suite tests logging and sampling, which the modern revision deprecates.
    warnings.simplefilter("ignore", MCPDeprecationWarning)

    if options.transport == "stdio":
        anyio.run(serve_stdio, build())
        return
    config = uvicorn.Config(build().streamable_http_app(), log_level="warning", timeout_graceful_shutdown=1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
