"""An application's own loop around a local model, with callgate's tools and its check of the answer.

Usage: CALLGATE_TOKEN=... own_loop.py GATEWAY_URL MODEL_URL MODEL QUESTION
"""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen

MOST_STEPS = 6


def send(url: str, body: object = None, token: str = "") -> dict[str, Any]:
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    with urlopen(Request(url, json.dumps(body).encode() if body else None, headers), timeout=120) as response:
        answer: dict[str, Any] = json.load(response)
    return answer


def ask(gateway: str, model_url: str, model: str, question: str) -> str:
    def gate(path: str, body: object = None) -> dict[str, Any]:
        return send(f"{gateway}/v1/{path}", body, os.environ["CALLGATE_TOKEN"])

    # A function's name may hold no dot.
    tools = {tool["id"].replace(".", "_"): tool for tool in gate("tools")["tools"]}
    functions = [
        {"name": name, "description": tool.get("description", ""), "parameters": tool["inputSchema"]}
        for name, tool in tools.items()
    ]
    exchange = gate("exchanges", {"question": question})["exchange"]
    messages: list[object] = [{"role": "user", "content": question}]
    request = {"model": model, "messages": messages, "tools": [{"type": "function", "function": f} for f in functions]}
    for _ in range(MOST_STEPS):
        message = send(f"{model_url}/chat/completions", request)["choices"][0]["message"]
        if not message.get("tool_calls"):
            checked = gate(f"exchanges/{exchange}/answer", {"answer": message["content"]})
            return str(checked["markdown"])
        messages.append(message)
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
            tool = tools[name]["id"] if name in tools else name
            answer = gate("calls", {"tool": tool, "arguments": arguments, "exchange": exchange})
            told = answer["result"]["content"][0]["text"] if "result" in answer else answer["message"]
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": told})
    return "The model did not come to an answer."


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
