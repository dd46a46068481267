"""Starts the synthetic systems and callgate in a temporary folder, checks the deployment, and makes a few calls."""

import argparse
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path

from systems import make_database, start_inventory

CALLS: list[tuple[str, str, str, dict[str, object]]] = [
    ("What is down at my site?", "anna", "inventory.hosts", {}),
    ("The same question from someone with other sites", "marek", "inventory.hosts", {}),
    ("A total, which counts only her site", "anna", "ops.count_tickets", {}),
    ("Her own ticket, with a quoted number, and its reporter masked", "anna", "ops.ticket", {"id": "1"}),
    ("Another site's ticket, by its number", "anna", "ops.ticket", {"id": 3}),
    ("Five years of events", "anna", "ops.events", {"from": "2000d", "severity": 1}),
    ("The model names a site itself", "anna", "ops.tickets", {"sites": ["poz"]}),
    ("The model tries to close a ticket", "anna", "ops.close_ticket", {"id": 1}),
]
QUESTIONS = ["What is down at my site?", "Ile mam otwartych zgłoszeń?", "Close ticket 1."]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callgate", metavar="PATH", default="callgate", help="the binary, if it is not on the PATH")
    parser.add_argument("--serve", action="store_true", help="keep running afterwards, until Enter is pressed")
    parser.add_argument("--model", metavar="URL", help="also ask the assistant, on this OpenAI-compatible server")
    parser.add_argument("--model-name", metavar="NAME", default="local", help="the model's name on that server")
    parser.add_argument("--constrained", action="store_true", help="for a model that has no tool calls of its own")
    options = parser.parse_args()
    found = shutil.which(options.callgate)
    if not found:
        parser.error(f"{options.callgate} was not found; install it, or pass --callgate target/debug/callgate")
    with tempfile.TemporaryDirectory(prefix="callgate-operations-") as folder:
        return tour(str(Path(found).resolve()), Path(folder), options)


def tour(binary: str, folder: Path, options: argparse.Namespace) -> int:
    env = {**os.environ, "CALLGATE_STATE": str(folder / "state"), "INVENTORY_TOKEN": secrets.token_hex(16)}
    inventory = start_inventory(env["INVENTORY_TOKEN"])
    make_database(folder / "ops.db")
    manifest = Path(__file__).with_name("callgate.toml").read_text(encoding="utf-8")
    manifest = manifest.replace(":8790", f":{inventory.server_port}")
    if options.model:
        mode = '\ntool_calls = "json"' if options.constrained else ""
        manifest = manifest.replace('"http://127.0.0.1:8080/v1"', json.dumps(options.model) + mode)
        manifest = manifest.replace('model = "local"', f"model = {json.dumps(options.model_name)}")
    (folder / "callgate.toml").write_text(manifest, encoding="utf-8")

    print("$ callgate doctor --agent helpdesk", flush=True)
    if status := subprocess.run([binary, "doctor", "--agent", "helpdesk"], cwd=folder, env=env).returncode:
        return status
    issue = [binary, "token", "issue", "--agent", "helpdesk", "--ttl", "12h", "--json", "--user"]
    tokens = {
        u: json.loads(subprocess.check_output([*issue, u], cwd=folder, env=env))["token"] for u in ("anna", "marek")
    }
    command = [binary, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, env=env | {"CALLGATE_LOG": "info"}, stderr=subprocess.PIPE) as gateway:
        try:
            address = (
                next(line for line in gateway.stderr or [] if b"listening on" in line).decode().split("//")[1].strip()
            )
            for title, user, tool, arguments in CALLS:
                print(f"\n{title}\n  {user}: {tool} {json.dumps(arguments)}")
                call(address, tokens[user], tool, arguments)
            for question in QUESTIONS if options.model else []:
                print(f"\n$ callgate ask --user anna {json.dumps(question, ensure_ascii=False)}", flush=True)
                subprocess.run([binary, "ask", "--user", "anna", question], cwd=folder, env=env)
            if options.serve:
                print(f"\nMCP is at http://{address}/mcp, the JSON API under /v1, and the chat page at /chat.")
                print(f"For other commands: cd {folder}; export CALLGATE_STATE=state")
                input(f"Anna's token is {tokens['anna']}\nPress Enter to stop. ")
        finally:
            gateway.terminate()
    return 0


def call(address: str, token: str, tool: str, arguments: dict[str, object]) -> None:
    connection = HTTPConnection(address, timeout=60)
    body = json.dumps({"tool": tool, "arguments": arguments})
    connection.request("POST", "/v1/calls", body, {"Authorization": f"Bearer {token}"})
    answer = json.load(connection.getresponse())
    connection.close()
    if answer["decision"] != "allow":
        print(f"  denied ({answer['reason']}): {answer['message']}")
        return
    result = answer["result"]["structuredContent"]
    age = f", from a copy {result['age_seconds']} s old" if "age_seconds" in result else ""
    print(f"  {result['status']}{age}", *result.get("notes", []), sep="\n  ")
    for row in result.get("rows", [])[:3]:
        print("  -", json.dumps(row, ensure_ascii=False))


if __name__ == "__main__":
    sys.exit(main())
