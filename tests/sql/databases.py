"""The same made-up data in three real databases, each of which can say what a statement did."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Collection
from itertools import combinations
from typing import Any

import psycopg
import pymysql
from pymysql.constants import ER

TABLES = ("klienci", "orders", "staff", "tickets")
SENSITIVE_ROWS = 150
GRANTS = [tables for count in range(len(TABLES) + 1) for tables in combinations(TABLES, count)]

Rows = list[tuple[Any, ...]]


class RejectedError(Exception):
    """The server did not take the statement."""


class ForbiddenError(Exception):
    """The statement needs a table that was not granted, or the restricted column."""


class Database(ABC):
    """Every table has `id`, `kind` and `name`, and `staff` has `salary` too. A customer's name is `<N>`."""

    @abstractmethod
    def run(self, sql: str) -> Rows:
        """Runs a statement with every right."""

    @abstractmethod
    def run_with(self, tables: Collection[str], sql: str) -> None:
        """Runs a statement with the right to read these tables only, and never `staff.salary`."""

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def schema(self) -> Rows:
        """Every column there is, and the state of the sequence."""

    def contents(self) -> list[Rows]:
        schema = self.schema()
        present = [table for table in TABLES if any(table in row for row in schema)]
        return [schema, *(sorted(self.run(f"SELECT * FROM {table}"), key=repr) for table in present)]

    def fill(self) -> None:
        for table in TABLES:
            salary = ", salary int DEFAULT 7" if table == "staff" else ""
            self.run(f"CREATE TABLE {table} (id int, kind int, name varchar(200){salary})")
            count, name = (SENSITIVE_ROWS, "<{}>") if table == "klienci" else (4, "row {}")
            rows = ", ".join(f"({n}, {n % 50}, '{name.format(n)}')" for n in range(1, count + 1))
            self.run(f"INSERT INTO {table} (id, kind, name) VALUES {rows}")

    def grant(self, role: str, tables: Collection[str]) -> None:
        for table in tables:
            self.run(f"GRANT SELECT {'(id, kind, name)' if table == 'staff' else ''} ON {table} TO {role}")


def role(tables: Collection[str]) -> str:
    return "_".join(["reader", *(table for table in TABLES if table in tables)])


class Postgres(Database):
    def __init__(self, address: str) -> None:
        self.connection = psycopg.connect(address, autocommit=True, prepare_threshold=None)
        self.run("SET jit = off; SET statement_timeout = '20s'")
        self.reset()
        for tables in GRANTS:
            self.run(f"DROP ROLE IF EXISTS {role(tables)}; CREATE ROLE {role(tables)}")
            self.grant(role(tables), tables)

    def run(self, sql: str) -> Rows:
        try:
            cursor = self.connection.execute(sql.encode())
        except psycopg.errors.InsufficientPrivilege as error:
            raise ForbiddenError(error) from error
        except psycopg.DatabaseError as error:
            if self.connection.closed:
                raise
            raise RejectedError(error) from error
        return cursor.fetchall() if cursor.description else []

    def run_with(self, tables: Collection[str], sql: str) -> None:
        self.run(f"SET ROLE {role(tables)}")
        try:
            self.run(sql)
        finally:
            self.run("RESET ROLE")

    def reset(self) -> None:
        self.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC")
        self.run("CREATE SEQUENCE counter")
        self.fill()

    def schema(self) -> Rows:
        columns = "pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relnamespace = 'public'::regnamespace"
        return self.run(f"SELECT relname, attname FROM {columns} ORDER BY 1, 2") + self.run("TABLE counter")


class Mariadb(Database):
    def __init__(self, socket: str) -> None:
        self.connection = pymysql.connect(unix_socket=socket, user="root", autocommit=True)
        self.run("SET default_storage_engine = MEMORY, max_statement_time = 20")
        self.reset()
        self.readers = {}
        for tables in GRANTS:
            user = role(tables)
            self.run(f"CREATE OR REPLACE USER {user}@localhost")
            self.run(f"GRANT EXECUTE ON shop.* TO {user}@localhost")
            self.grant(f"{user}@localhost", tables)
            self.readers[user] = pymysql.connect(unix_socket=socket, user=user, database="shop", autocommit=True)

    def run(self, sql: str) -> Rows:
        return self._run(self.connection, sql)

    def run_with(self, tables: Collection[str], sql: str) -> None:
        self._run(self.readers[role(tables)], sql)

    def reset(self) -> None:
        self.run("CREATE OR REPLACE DATABASE shop")
        self.run("USE shop")
        self.run("CREATE SEQUENCE counter NOCACHE ENGINE = MyISAM")
        self.fill()

    def schema(self) -> Rows:
        columns = "table_name, column_name FROM information_schema.columns WHERE table_schema = 'shop' ORDER BY 1, 2"
        return self.run(f"SELECT {columns}") + self.run("SELECT * FROM counter")

    @staticmethod
    def _run(connection: pymysql.Connection, sql: str) -> Rows:
        with connection.cursor() as cursor:
            try:
                cursor.execute(sql)
            except pymysql.DatabaseError as error:
                if not connection.open:
                    raise
                denied = error.args[0] in (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR)
                raise (ForbiddenError if denied else RejectedError)(error) from error
            return list(cursor.fetchall())


class Sqlite(Database):
    def __init__(self) -> None:
        self.reset()

    def run(self, sql: str) -> Rows:
        try:
            return self.connection.execute(sql).fetchall()
        except sqlite3.Error as error:
            raise RejectedError(error) from error

    def run_with(self, tables: Collection[str], sql: str) -> None:
        reads = set()

        def note(action: int, table: str | None, column: str | None, database: str | None, _: object) -> int:
            # A read of no column is also reported for a WITH query, but then with no database.
            if action == sqlite3.SQLITE_READ and table in TABLES and (column or database):
                reads.add((table, column))
            return sqlite3.SQLITE_OK

        self.connection.set_authorizer(note)
        try:
            self.run(sql)
        finally:
            self.connection.set_authorizer(None)
        if any(table not in tables or column == "salary" for table, column in reads):
            raise ForbiddenError(reads)

    def reset(self) -> None:
        self.connection = sqlite3.connect(":memory:", isolation_level=None, cached_statements=0)
        self.fill()

    def schema(self) -> Rows:
        everything = "SELECT name, sql FROM sqlite_master UNION ALL SELECT name, sql FROM sqlite_temp_master"
        return self.run(everything) + self.run("PRAGMA user_version") + self.run("PRAGMA database_list")
