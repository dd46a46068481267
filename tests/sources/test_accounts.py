"""`serve` refuses an account with any right to write, and starts once the statements that it prints are run."""

import re

import pytest

from driver import Bundle
from sources.stores import COUNT, FREE_SQL, Store, served

POSTGRES = {
    "table": 'CREATE TABLE "A ""b" (x int); GRANT ALL ON "A ""b" TO reader WITH GRANT OPTION',
    "public": "GRANT DELETE ON tickets TO PUBLIC",
    "column": "GRANT UPDATE (title) ON tickets TO reader",
    "view": "CREATE VIEW v AS SELECT * FROM tickets; GRANT INSERT ON v TO reader",
    "sequence": "CREATE SEQUENCE s; GRANT USAGE ON s TO reader",
    "schema": "GRANT CREATE ON SCHEMA public TO PUBLIC",
    "database": "GRANT CREATE ON DATABASE ops TO reader",
    "owner": "CREATE TABLE own (id serial); ALTER TABLE own OWNER TO reader",
    "database-owner": "ALTER DATABASE ops OWNER TO reader",
    "nested-role": "CREATE ROLE crew; GRANT TRUNCATE ON tickets TO crew; CREATE ROLE team NOINHERIT IN ROLE crew;"
    "GRANT team TO reader",
    "other-grantor": "CREATE ROLE team; GRANT INSERT ON tickets TO team WITH GRANT OPTION; SET ROLE team;"
    "GRANT INSERT ON tickets TO reader",
    "attributes": "ALTER ROLE reader SUPERUSER CREATEROLE CREATEDB REPLICATION",
    "superuser-role": "GRANT postgres TO reader",
    "all-data": "GRANT pg_write_all_data TO reader",
    "programs": "GRANT pg_execute_server_program TO reader",
    "files": "GRANT EXECUTE ON FUNCTION lo_export TO reader",
    "definer": "CREATE FUNCTION wipe(int) RETURNS void SECURITY DEFINER LANGUAGE sql AS 'DELETE FROM tickets'",
}
MARIADB = {
    "global": "GRANT FILE, SUPER ON *.* TO reader",
    "everything": "GRANT ALL ON *.* TO reader WITH GRANT OPTION",
    "database": "GRANT SELECT, CREATE, DROP ON `o%`.* TO reader",
    "table": "CREATE TABLE `a ``b` (x int); GRANT INSERT ON `a ``b` TO reader WITH GRANT OPTION",
    "column": "GRANT UPDATE (title, site) ON tickets TO reader",
    "public": "GRANT DELETE ON ops.* TO PUBLIC",
    "inactive-role": "CREATE ROLE crew, team; GRANT DELETE ON tickets TO crew; GRANT crew TO team;GRANT team TO reader",
    "default-role": "CREATE ROLE team; GRANT DELETE ON ops.* TO team; GRANT team TO reader;"
    "SET DEFAULT ROLE team FOR reader",
    "definer": "CREATE PROCEDURE wipe() DELETE FROM tickets; GRANT EXECUTE ON PROCEDURE wipe TO reader",
    "proxy": "CREATE USER writer; GRANT PROXY ON writer TO reader",
}


def refusal(bundle: Bundle) -> str:
    said = bundle.run("serve", "--listen", "127.0.0.1:0", status=2).stderr
    assert "can write" in said
    assert not re.search("hunter2|IDENTIFIED", said)
    return said


@pytest.mark.parametrize(
    ("store", "grant"),
    [
        pytest.param(store, grant, id=f"{store}-{name}")
        for store, grants in [("pg", POSTGRES), ("maria", MARIADB)]
        for name, grant in grants.items()
    ],
    indirect=["store"],
)
def test_the_printed_statements_take_a_right_away(store: Store, grant: str, bundle: Bundle) -> None:
    store.declare(bundle, COUNT)
    store.run(grant)
    for remedy in re.findall(r"^\s*(.*);  -- ", refusal(bundle), re.MULTILINE):
        store.run(remedy)
    with served(bundle) as desk:
        assert desk.rows("count") == [{"n": 12}]


def test_the_list_of_rights_is_bounded(pg: Store, bundle: Bundle) -> None:
    pg.declare(bundle, COUNT)
    pg.run("".join(f"CREATE TABLE t{n} (); GRANT INSERT ON t{n} TO reader;" for n in range(45)))
    assert "and 5 more" in refusal(bundle)


def test_an_account_may_read_through_a_role(store: Store, bundle: Bundle) -> None:
    store.declare(bundle, COUNT, FREE_SQL)
    store.run("REVOKE SELECT ON tickets FROM reader; CREATE ROLE team; GRANT team TO reader")
    store.run(
        store.pick("GRANT pg_read_all_data TO team", "GRANT SELECT ON ops.* TO team; SET DEFAULT ROLE team FOR reader")
    )
    with served(bundle) as desk:
        assert desk.rows("sql", sql="SELECT id FROM tickets")
        assert desk.rows("count") == [{"n": 12}]


def test_the_grants_on_test_count_only_there(maria: Store, bundle: Bundle) -> None:
    maria.declare(bundle, COUNT)
    maria.run(r"CREATE OR REPLACE DATABASE test; GRANT ALL ON test.* TO PUBLIC; GRANT ALL ON `test\_%`.* TO PUBLIC")
    with served(bundle) as desk:
        assert desk.rows("count") == [{"n": 12}]
    bundle.env["OPS_URL"] = maria.url().replace("/ops", "/test")
    assert "`test`.* FROM PUBLIC" in refusal(bundle)
