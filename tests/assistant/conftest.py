"""The operations example with a scripted model. Each test ends with a log that verifies and replays."""

import json
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import pytest

from assistant.model import Model, scripted
from driver import DEADLINE, Bundle, Json
from operations import operations


@dataclass
class Desk:
    bundle: Bundle
    model: Model

    def ask(self, question: str, user: str = "anna") -> Json:
        command = [self.bundle.binary, "ask", "--json", "--user", user, question]
        done = subprocess.run(
            command, cwd=self.bundle.folder, env=self.bundle.env, capture_output=True, timeout=DEADLINE
        )
        reply: Json = json.loads(done.stdout)
        assert done.returncode == (reply.get("verdict") != "grounded"), done.stderr
        return reply

    def edit(self, old: str, new: str) -> None:
        text = (self.bundle.folder / "callgate.toml").read_text(encoding="utf-8")
        assert old in text
        self.bundle.write("callgate.toml", text.replace(old, new, 1))

    def set(self, setting: str) -> None:
        self.edit("[assistant]", f"[assistant]\n{setting}")

    def sql(self, statement: str, *values: str) -> None:
        with closing(sqlite3.connect(self.bundle.folder / "ops.db")) as db, db:
            db.execute(statement, values)


@pytest.fixture
def ops(bundle: Bundle) -> Iterator[Desk]:
    with scripted() as model, operations(bundle, model.url):
        yield Desk(bundle, model)
    bundle.run("log", "verify")
    bundle.run("replay")
