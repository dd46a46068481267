"""A stdio MCP server that offers given tool definitions and logs each call before it answers.

Usage: tool_server.py UPSTREAM TOOLS_JSON CALL_LOG [RESULT_TEXT]
"""

import json
import sys
from pathlib import Path


def main(upstream: str, definitions: str, call_log: str, result: str = "done") -> None:
    results = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": upstream, "version": "1"},
        },
        "ping": {},
        "tools/list": {"tools": json.loads(Path(definitions).read_bytes())},
        "tools/call": {"content": [{"type": "text", "text": result}]},
    }
    with Path(call_log).open("ab", buffering=0) as log:
        for line in sys.stdin.buffer:
            message = json.loads(line)
            method = message.get("method")
            if method == "tools/call":
                params = message["params"]
                call = {"tool": f"{upstream}.{params['name']}", "arguments": params.get("arguments")}
                log.write(json.dumps(call).encode() + b"\n")
            if method is None or "id" not in message:
                continue
            reply = {"jsonrpc": "2.0", "id": message["id"]}
            if method in results:
                reply["result"] = results[method]
            else:
                reply["error"] = {"code": -32601, "message": "Method not found"}
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
