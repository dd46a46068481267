"""No user gets a row, or a count, from another site: with a bound scope, row-level security, or a mirror."""

import json
import random
from contextlib import ExitStack, closing

import pytest

from driver import Bundle
from sources.stores import COUNT, FREE_SQL, Desk, Store, served, tool

SITES = ["waw", "krk", "WAW", "waw ", "wąw", "waw,krk", '"waw"', "waw\\", "{waw}", "NULL", "%", "0", "' OR ''='"]
POLICY = """ALTER TABLE tickets ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON tickets USING (site = ANY (nullif(current_setting('app.sites', true), '')::text[]))"""
SECURED = 'scope = { attribute = "sites", setting = "app.sites" }'
CHECKED = 'scope = { attribute = "sites", column = "site" }'
MIRROR = f'[upstream.ops.mirror.table.tickets]\nstatement = "SELECT * FROM tickets"\n{CHECKED}'
CAP = 5


def tools(way: str) -> list[str]:
    own = "site IN (:sites)" if way == "bound" else "1 = 1"
    rows, totals = {"bound": (CHECKED, 'scope.attribute = "sites"'), "secured": (SECURED, SECURED)}.get(way, ("", ""))
    select, cap = "SELECT id, site FROM tickets WHERE", f"max_rows = {CAP}"
    return [
        tool("one", f"{select} {own} AND id = :id", rows, id="integer"),
        tool("search", f"{select} {own} AND title LIKE :text ORDER BY id", rows, cap, text="string"),
        # This one does not filter, so a bound scope rests on the check of each row.
        tool("after", f"{select} id > :id ORDER BY id", rows, cap, id="integer"),
        tool("page", f"{select} {own} ORDER BY id LIMIT 3 OFFSET :skip", rows, skip="integer"),
        tool("count", f"SELECT count(*) AS n FROM tickets WHERE {own} AND id > :id", totals, id="integer"),
        MIRROR if way == "mirror" else "",
    ]


@pytest.mark.parametrize(
    ("store", "way"),
    [("pg", "bound"), ("pg", "secured"), ("pg", "mirror"), ("maria", "bound"), ("maria", "mirror")],
    indirect=["store"],
)
def test_each_user_gets_exactly_the_rows_and_counts_of_their_sites(store: Store, way: str, bundle: Bundle) -> None:
    dice = random.Random(7)
    tickets = [(n, dice.choice([*SITES, None]), dice.choice(["disk", "net", "mail"])) for n in range(200)]
    users = {f"user{n}": dice.sample(SITES, dice.randint(1, 3)) for n in range(8)} | {"anna": ["waw"]}

    def literal(text: str | None) -> str:
        if text is None:
            return "NULL"
        return "'" + text.replace("'", "''").replace("\\", store.pick("\\", "\\\\")) + "'"

    values = ", ".join(f"({n}, {literal(site)}, '{title}')" for n, site, title in tickets)
    store.run(f"DELETE FROM tickets; INSERT INTO tickets VALUES {values}")
    if way == "secured":
        store.run(POLICY)
    if way == "bound" and not store.is_postgres:
        store.run("ALTER TABLE tickets MODIFY site varchar(20) COLLATE utf8mb4_nopad_bin")
    people = [f"[user.{name}]\nsites = {json.dumps(sites)}" for name, sites in users.items()]
    store.declare(bundle, *tools(way), *people, settings="connections = 1")
    if way == "mirror":
        bundle.run("mirror", "sync")
    tokens = {name: bundle.token("desk", "--user", name) for name in users}
    with bundle.serve() as address, ExitStack() as stack:
        desks = {name: stack.enter_context(closing(Desk(address, token))) for name, token in tokens.items()}
        for _ in range(40):
            name, key, word, skip = dice.choice(list(users)), dice.randrange(200), dice.choice("ie"), dice.randrange(20)
            desk, own = desks[name], [ticket for ticket in tickets if ticket[1] in users[name]]
            later = [ticket for ticket in own if ticket[0] > key]
            for result, expected in [
                (desk.result("one", id=key), [ticket for ticket in own if ticket[0] == key]),
                (desk.result("search", text=f"%{word}%"), [ticket for ticket in own if word in ticket[2]]),
                (desk.result("after", id=key), later),
                (desk.result("page", skip=skip), own[skip : skip + 3]),
            ]:
                assert result["rows"] == [{"id": n, "site": site} for n, site, _ in expected[:CAP]]
                assert result["complete"] == (len(expected) <= CAP)
            assert desk.rows("count", id=key) == [{"n": len(later)}]


def test_a_shared_connection_keeps_no_scope_and_free_sql_cannot_choose_one(pg: Store, bundle: Bundle) -> None:
    pg.run(POLICY)
    pg.declare(bundle, COUNT, f"{FREE_SQL}\n{SECURED}", '[user.anna]\nsites = ["waw"]', settings="connections = 1")
    with served(bundle, "--user", "anna") as desk:
        assert desk.rows("sql", sql="SELECT count(*) AS n FROM tickets") == [{"n": 4}]
        assert desk.rows("count") == [{"n": 0}]
        desk.failure("sql", sql="SELECT 1 / (id - id) FROM tickets")
        assert desk.rows("count") == [{"n": 0}]
        widened = "SELECT set_config('app.sites', '{krk}', true), (SELECT count(*) FROM tickets)"
        assert desk.call("ops.sql", {"sql": widened})["decision"] == "deny"


def test_an_account_that_bypasses_row_level_security_runs_no_scoped_tool(pg: Store, bundle: Bundle) -> None:
    pg.run(f"{POLICY}; ALTER ROLE reader BYPASSRLS")
    pg.declare(bundle, COUNT, tool("own", "SELECT id FROM tickets", SECURED), '[user.anna]\nsites = ["waw"]')
    with served(bundle, "--user", "anna") as desk:
        assert desk.rows("count") == [{"n": 12}]
        assert "bypasses row-level security" in desk.failure("own")


def test_a_scope_that_rests_on_row_level_security_runs_only_where_that_holds(pg: Store, bundle: Bundle) -> None:
    pg.run(f"""CREATE TABLE notes AS SELECT * FROM tickets; {POLICY};
        CREATE VIEW owners AS SELECT * FROM tickets;
        CREATE VIEW "Own" WITH (security_invoker) AS SELECT * FROM tickets;
        GRANT SELECT ON notes, owners, "Own" TO reader""")
    tables = {"notes": "notes", "owners": "owners", "own": 'public."Own"', "joined": "tickets JOIN notes USING (id)"}
    counts = [tool(name, f"SELECT count(*) AS n FROM {table}", SECURED) for name, table in tables.items()]
    pg.declare(bundle, *counts, f"{FREE_SQL}\n{SECURED}", '[user.anna]\nsites = ["waw"]')
    with served(bundle, "--user", "anna") as desk:
        assert desk.rows("own") == desk.rows("joined") == [{"n": 4}]
        assert "has no row-level security" in desk.failure("notes")
        assert "security_invoker" in desk.failure("owners")
        assert "`notes` has no" in desk.failure("sql", sql="SELECT count(*) FROM notes, tickets")


def test_a_sync_that_policies_leave_with_no_rows_fails(pg: Store, bundle: Bundle) -> None:
    pg.run(POLICY)
    pg.declare(bundle, COUNT, MIRROR)
    assert "row-level security" in bundle.run("mirror", "sync", status=1).stdout


def test_a_number_in_a_scope_matches_no_name(maria: Store, bundle: Bundle) -> None:
    count = tool("own", "SELECT count(*) AS n FROM tickets WHERE site IN (:sites)", 'scope.attribute = "sites"')
    maria.declare(bundle, count, "[user.anna]\nsites = [0]")
    with served(bundle, "--user", "anna") as desk:
        assert desk.rows("own") == [{"n": 0}]
