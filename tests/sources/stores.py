"""A help desk's tickets on a real server, and a gateway whose tools are declared on it."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg
import pymysql
from pymysql.constants import CLIENT

from driver import Api, Bundle, Json
from sql.servers import Server

PASSWORD = "hunter2 @:/?%ż"
SITES = ("waw", "krk", "gda")


@dataclass
class Store:
    """The database `ops`, whose account `reader` may read `tickets`."""

    kind: str
    server: Server
    port: int
    ca: Path

    @property
    def is_postgres(self) -> bool:
        return self.kind == "postgres"

    def pick(self, postgres: Any, mariadb: Any) -> Any:  # noqa: ANN401 (whatever differs between the two)
        return postgres if self.is_postgres else mariadb

    def run(self, sql: str, database: str = "ops") -> list[tuple[Any, ...]]:
        """Runs statements with every right, and gives the rows of the first."""
        if self.is_postgres:
            with psycopg.connect(self.server.address, dbname=database, autocommit=True) as connection:
                result = connection.execute(sql.encode())
                return result.fetchall() if result.description else []
        options = {"database": database, "autocommit": True, "client_flag": CLIENT.MULTI_STATEMENTS}
        with pymysql.connect(unix_socket=self.server.address, user="root", **options) as other, other.cursor() as rows:
            rows.execute(sql)
            return list(rows.fetchall())

    def reset(self) -> None:
        if self.is_postgres:
            self.run("DROP DATABASE IF EXISTS ops WITH (FORCE)", "postgres")
            self.run("CREATE DATABASE ops", "postgres")
            self.run("DROP ROLE IF EXISTS reader, writer, team, crew")
        else:
            self.run("CREATE OR REPLACE DATABASE ops; DELETE FROM db WHERE user = 'PUBLIC'; FLUSH PRIVILEGES", "mysql")
            self.run("DROP USER IF EXISTS reader, writer; DROP ROLE IF EXISTS team, crew")
        rows = ", ".join(f"({n}, '{SITES[n % 3]}', 'ticket {n}')" for n in range(12))
        self.run(
            f"CREATE TABLE tickets (id bigint PRIMARY KEY, site text, title text); INSERT INTO tickets VALUES {rows}"
        )
        self.add_account("reader", "SELECT")

    def add_account(self, name: str, rights: str) -> None:
        secret = self.pick("PASSWORD", "IDENTIFIED BY")
        self.run(f"CREATE USER {name} {secret} '{PASSWORD}'; GRANT {rights} ON tickets TO {name}")

    def add_function(self, name: str, postgres: str, mariadb: str) -> None:
        """One that runs with its caller's rights, and returns 1."""
        if self.is_postgres:
            self.run(f"CREATE FUNCTION {name}() RETURNS int LANGUAGE sql AS $$ {postgres}; SELECT 1 $$")
        else:
            self.run(f"CREATE FUNCTION {name}() RETURNS int SQL SECURITY INVOKER BEGIN {mariadb}; RETURN 1; END")
            self.run("GRANT EXECUTE ON ops.* TO reader")

    def url(self, user: str = "reader", password: str = PASSWORD, host: str = "127.0.0.1") -> str:
        return f"{self.kind}://{user}:{quote(password, safe='')}@{host}:{self.port}/ops"

    def checksum(self) -> str:
        tables = "SELECT table_name FROM information_schema.tables WHERE table_schema IN ('public', 'ops') ORDER BY 1"
        contents = [(name, sorted(self.run(f"SELECT * FROM {name}"), key=repr)) for (name,) in self.run(tables)]
        return hashlib.sha256(repr(contents).encode()).hexdigest()

    def working(self) -> int:
        """How many statements of `reader` the server is running."""
        sql = self.pick(
            "SELECT 1 FROM pg_stat_activity WHERE usename = 'reader' AND state <> 'idle'",
            "SELECT 1 FROM information_schema.processlist WHERE user = 'reader' AND command <> 'Sleep'",
        )
        return len(self.run(sql))

    def declare(self, bundle: Bundle, *parts: str, settings: str = "") -> None:
        """Writes a manifest in which the agent `desk` has every tool of the source `ops`."""
        bundle.env["OPS_URL"] = self.url()
        free = ', "ops.sql"' if any("free_sql" in part for part in parts) else ""
        writes = ', "edits.*"' if any("upstream.edits" in part for part in parts) else ""
        agent = f'[agent.desk]\ntools = ["ops.*"{free}{writes}]\n' + ('tables = ["*"]' if free else "")
        source = f'[upstream.ops]\n{self.kind} = {{ env = "OPS_URL" }}\n{settings}'
        bundle.write("callgate.toml", "\n".join([agent, source, *parts]))


def tool(name: str, statement: str, *settings: str, **types: str) -> str:
    params = [f'params.{param} = {{ type = "{kind}", required = false }}' for param, kind in types.items()]
    head = f'[upstream.ops.tool.{name}]\neffect = "read"\nstatement = {json.dumps(statement, ensure_ascii=False)}'
    return "\n".join([head, *settings, *params])


FREE_SQL = '[upstream.ops.tool.sql]\neffect = "read"\nfree_sql = true'
COUNT = tool("count", "SELECT count(*) AS n FROM tickets")


class Desk(Api):
    def result(self, name: str, **arguments: object) -> Json:
        answer = self.call(name if "." in name else f"ops.{name}", arguments)
        assert "result" in answer, answer
        result: Json = answer["result"]["structuredContent"]
        return result

    def rows(self, name: str, **arguments: object) -> list[Json]:
        result = self.result(name, **arguments)
        assert result["status"] in ("rows", "empty"), result
        rows: list[Json] = result["rows"]
        return rows

    def failure(self, name: str, **arguments: object) -> str:
        result = self.result(name, **arguments)
        assert (result["status"], "rows" in result) == ("failed", False), result
        return " ".join(result["notes"])


@contextmanager
def served(bundle: Bundle, *flags: str) -> Iterator[Desk]:
    token = bundle.token("desk", *flags)
    with bundle.serve() as address, closing(Desk(address, token)) as desk:
        yield desk


def doctor(bundle: Bundle, check: str, status: int = 0) -> Json:
    """The first line of this kind."""
    lines = json.loads(bundle.run("doctor", "--json", status=status).stdout)["agents"][0]["checks"]
    return next(line for line in lines if line["check"] == check)
