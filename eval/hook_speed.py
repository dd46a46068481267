"""Times a whole `callgate hook` process, on 200 tools with a rule each, against a Python that does nothing."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from driver import Bundle, default_binary

TOOLS = 200
ROUNDS = 200
COMMAND = "git status && cargo test 2>&1 | tail -5 > test.log"


def prepare(bundle: Bundle) -> None:
    bundle.run("init", "--yes", "--from", bundle.write("settings.json", "{}"))
    tool = '{ effect = "read", params.count.type = "integer", params.name.type = "string" }'
    tools = "".join(f"tool.tool{n} = {tool}\n" for n in range(TOOLS))
    bundle.write(
        "callgate.toml", (bundle.folder / "callgate.toml").read_text() + f"[upstream.app]\nin_process = true\n{tools}"
    )
    condition = "when { context.args has count && context.args.count > 500 }"
    rules = [
        f'@id("r{n}") forbid (principal, action == Action::"app.tool{n}", resource) {condition};' for n in range(TOOLS)
    ]
    bundle.write("rules.cedar", "\n".join(["permit (principal, action, resource);", *rules]))
    bundle.run("pin")
    bundle.run("reload")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callgate", type=Path, default=default_binary())
    parser.add_argument("--python", default="/usr/bin/python3")
    options = parser.parse_args()
    message = json.dumps({"tool_name": "Bash", "tool_input": {"command": COMMAND}}).encode()
    with tempfile.TemporaryDirectory(prefix="callgate-eval-") as home:
        bundle = Bundle(options.callgate.resolve(), Path(home))
        prepare(bundle)
        commands = [[str(bundle.binary), "hook", "claude"], [options.python, "-c", "pass"]]
        times: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for command, own in zip(commands, times, strict=True):
                began = time.perf_counter()
                done = subprocess.run(
                    command, cwd=bundle.folder, env=bundle.env, input=message, capture_output=True, check=True
                )
                own.append(time.perf_counter() - began)
                assert not done.stdout, done.stdout
        bundle.audit(ROUNDS + 1)
    hook, python = (statistics.median(own) * 1000 for own in times)
    print(f"hook {hook:.1f} ms, Python {python:.1f} ms: {hook / python:.2f}x")


if __name__ == "__main__":
    main()
