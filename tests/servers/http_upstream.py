"""A Streamable HTTP server on the official Python SDK, which logs what its tools do."""

import argparse
import json
import socket
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer


def build(log: Path) -> MCPServer:
    server = MCPServer("upstream", log_level="WARNING")

    def note(**event: object) -> None:
        with log.open("a") as file:
            file.write(json.dumps(event) + "\n")

    @server.tool()
    async def add(a: int, b: int) -> int:
        """Adds two integers."""
        note(tool="add", a=a, b=b)
        return a + b

    @server.tool()
    async def count(steps: int, until: str, ctx: Context) -> str:
        """Reports each step as progress, then answers once the file `until` exists."""
        for step in range(1, steps + 1):
            await ctx.report_progress(step, steps, f"step {step}")
        while not await anyio.Path(until).exists():  # noqa: ASYNC110 (the file comes from another process)
            await anyio.sleep(0.02)
        return "counted"

    @server.tool()
    async def wait() -> None:
        """Never answers."""
        note(tool="wait", state="started")
        try:
            await anyio.sleep_forever()
        finally:
            note(tool="wait", state="cancelled")

    return server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--replies", choices=["sse", "json"], default="sse")
    parser.add_argument("--tls", metavar="PEM", help="a file with the certificate and its key")
    options = parser.parse_args()

    app = build(options.log).streamable_http_app(
        json_response=options.replies == "json", json_cancel_on_disconnect=True
    )
    config = uvicorn.Config(app, log_level="warning", ssl_certfile=options.tls, timeout_graceful_shutdown=1)
    with socket.create_server(("127.0.0.1", options.port)) as listener:
        print(f"listening on {'https' if options.tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
