"""A REST and JSON-RPC inventory that ignores filters, lets anyone write, and logs what it receives."""

import hashlib
import json
import socket
import sys
from pathlib import Path
from typing import Any

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

SITES = [{"slug": "waw"}, {"slug": "krk"}, None]
HOSTS: dict[int, dict[str, Any]] = {n: {"id": n, "name": f"sw{n}", "site": SITES[n % 3]} for n in range(60)}


async def answer(request: Request) -> JSONResponse:
    body, path = (await request.body()).decode(), request.path_params["path"]
    if path == "checksum":
        return JSONResponse(hashlib.sha256(json.dumps(HOSTS).encode()).hexdigest())
    seen = {"method": request.method, "url": str(request.url), "headers": dict(request.headers), "body": body}
    with Path(sys.argv[1]).open("a") as log:  # noqa: ASYNC230 (one short line)
        log.write(json.dumps(seen) + "\n")
    match request.method, path.split("/"):
        case _, ["echo", status]:
            return JSONResponse({"seen": seen}, int(status))
        case "POST", ["rpc"] if json.loads(body)["method"] == "host.get":
            return JSONResponse({"jsonrpc": "2.0", "id": 1, "result": list(HOSTS.values())})
        case "GET", ["hosts"]:
            start = int(request.query_params.get("offset", 0))
            following = str(request.url.include_query_params(offset=start + 2)) if start + 2 < len(HOSTS) else None
            return JSONResponse({"results": list(HOSTS.values())[start : start + 2], "next": following})
        case "GET", ["hosts", number] if int(number) in HOSTS:
            return JSONResponse(HOSTS[int(number)])
        case "GET", ["slow"]:
            await anyio.sleep(60)
        case "GET", _:
            return JSONResponse({"detail": "Not found."}, 404)
    return JSONResponse(HOSTS.popitem()[1])


def main() -> None:
    app = Starlette(routes=[Route("/api/{path:path}", answer, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listener])


if __name__ == "__main__":
    main()
