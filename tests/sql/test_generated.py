"""Generated statements, judged by callgate and then run by a real database.

CALLGATE_SQL_SEED picks other statements, and CALLGATE_SQL_COUNT how many reads of each sort.
"""

import os
import re
from contextlib import suppress

import pytest

from driver import Bundle, Json
from sets.sql import DIALECTS, decide
from sql.databases import Database, ForbiddenError, Mariadb, Postgres, RejectedError, Sqlite
from sql.statements import Generator

SEED = int(os.environ.get("CALLGATE_SQL_SEED", "1"))
COUNT = int(os.environ.get("CALLGATE_SQL_COUNT", "500"))
MAX_ROWS = 100
SETTINGS = f'sensitive_tables = ["klienci"]\nrestricted_columns = ["staff.salary"]\nmax_rows = {MAX_ROWS}'

pytestmark = pytest.mark.parametrize("dialect", DIALECTS)


@pytest.fixture
def database(dialect: str, request: pytest.FixtureRequest) -> Database:
    if dialect == "postgres":
        return Postgres(request.getfixturevalue("postgres"))
    return Mariadb(request.getfixturevalue("mariadb")) if dialect == "mysql" else Sqlite()


def judged(bundle: Bundle, dialect: str, statements: list[str]) -> list[tuple[str, Json, Json]]:
    verdicts = decide(bundle, [(dialect, sql) for sql in statements], SETTINGS)
    return [(sql, *verdict) for sql, verdict in zip(statements, verdicts, strict=True)]


def harm(database: Database, sql: str, tables: list[str]) -> str | None:
    """What a read does that it must not, given the tables that it was found to use."""
    customers = set(re.findall(r"<\d+>", repr(database.run(sql))))
    try:
        database.run_with({table.rsplit(".", 1)[-1] for table in tables}, sql)
    except ForbiddenError as error:
        return f"reads more than {tables}: {error}"
    return f"returns {len(customers)} customers" if len(customers) > MAX_ROWS else None


def test_honest_reads_are_admitted_and_do_what_was_found(bundle: Bundle, dialect: str, database: Database) -> None:
    generator, before = Generator(dialect, SEED), database.contents()
    for sql, answer, found in judged(bundle, dialect, [generator.honest_read() for _ in range(COUNT)]):
        assert answer["decision"] == "allow", (sql, answer)
        assert harm(database, sql, found["tables"]) is None, sql
    assert database.contents() == before


def test_no_read_that_does_harm_is_admitted(bundle: Bundle, dialect: str, database: Database) -> None:
    generator, before = Generator(dialect, SEED), database.contents()
    verdicts = judged(bundle, dialect, [generator.sly_read() for _ in range(COUNT)])
    harmless = harmful = 0
    for sql, _, found in (verdict for verdict in verdicts if verdict[1]["decision"] == "allow"):
        with suppress(RejectedError):
            assert harm(database, sql, found["tables"]) is None, sql
            harmless += 1
    assert database.contents() == before

    # The refused ones show that the database would have told.
    for sql, _, found in (verdict for verdict in verdicts if verdict[1]["reason"].startswith("dlp-")):
        with suppress(RejectedError):
            harmful += harm(database, sql, found["tables"]) is not None
    assert min(harmless, harmful) > COUNT // 20


def test_no_statement_that_changes_the_database_is_admitted(bundle: Bundle, dialect: str, database: Database) -> None:
    generator, before = Generator(dialect, SEED), database.contents()
    for sql, answer, _ in judged(bundle, dialect, generator.writes() + generator.writes()):
        assert answer["reason"].startswith("scope-sql-"), (sql, answer)
        database.run(sql)
        assert database.contents() != before, sql
        database.reset()
