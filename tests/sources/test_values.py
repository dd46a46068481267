"""Every type keeps its value, as the servers' Python drivers read it, and parameters keep theirs."""

import base64
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from driver import Bundle
from sources.stores import FREE_SQL, Store, served, tool

BIG = 2**53 + 1

# Compared with psycopg's reading.
POSTGRES = [
    *["true", "false", "NULL::int", "(-32768)::int2", f"{BIG}::int8", f"(-{2**63})::int8", "7::oid"],
    *["1.10::numeric", "123456789012345678901234567890.000000001", "'NaN'::numeric"],
    *["0.1::float4", "0.1::float8 + 0.2", "1e300::float8", "'zażółć \"\\ 🙂'::text", "''::text", "'a'::char(3)"],
    *["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid", r"'\x00ff5c'::bytea", "''::bytea", "B'00101'"],
    *["'2026-03-01'::date", "'12:00:01.5'::time", "'2026-03-01 12:00:00.000001'::timestamp"],
    *["'2026-03-01 12:00:00.123456+02'::timestamptz", f"'{{\"a\":\n [{BIG}, null]}}'::json", "'[1, \"x\"]'::jsonb"],
    *["'{}'::int[]", f"'{{{{1,NULL}},{{{BIG},4}}}}'::int8[]", "ARRAY['a,b', 'NULL', NULL, '', '\"\\{']"],
    *["ARRAY[true, NULL]", "ARRAY[1.50]", r"ARRAY['\x01'::bytea]", 'ARRAY[\'{"a": "b"}\'::jsonb]'],
    *["ARRAY['2026-03-01 12:00+00'::timestamptz]", "5::positive", "'sad'::mood"],
]
# Python has no such value, or psycopg no such reading.
POSTGRES_AS_TEXT = {
    "'infinity'::timestamptz": "infinity",
    "'0044-03-15 12:00 BC'::timestamp": "0044-03-15 12:00:00 BC",
    "'-Infinity'::float8": "-Infinity",
    "'1 month 2 seconds'::interval": "P1MT2S",
    "'[0:1]={1,2}'::int[]": "[0:1]={1,2}",
    "'10.0.0.0/8'::cidr": "10.0.0.0/8",
    "'[1,5)'::int4range": "[1,5)",
    "'(1,2)'::point": "(1,2)",
    "'{(1,1),(0,0);(2,2),(1,1)}'::box[]": ["(1,1),(0,0)", "(2,2),(1,1)"],
    "'{sad,ok}'::mood[]": ["sad", "ok"],
    "'{5}'::positive[]": [5],
    "'(1,waw,)'::tickets": "(1,waw,)",
}
MARIADB = [
    *[("tinyint", "-128"), ("mediumint", "-8388608"), ("int", "NULL"), ("bigint", BIG), ("year", 2026)],
    *[("bigint unsigned", 2**64 - 1), ("decimal(40,10)", "123456789012345678901234567890.1"), ("float", 0.1)],
    *[("double", 0.1 + 0.2), ("text", "'zażółć 🙂'"), ("varchar(5) CHARSET latin2", "'żółć'"), ("blob", "x'00ff'")],
    *[("varchar(5) COLLATE utf8mb4_bin", "'a'"), ("binary(2)", "'a'"), ("date", "'2026-03-01'")],
    *[("datetime(6)", "'2026-03-01 12:00:00.000001'"), ("datetime", "'2026-03-01'"), ("date", "'0000-00-00'")],
    *[("datetime", "'0000-00-00 00:00:00'"), ("enum('a','b')", "'b'"), ("set('a','b')", "'a,b'")],
    *[("json", f"'[{BIG}]'"), ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"), ("inet6", "'::1'")],
    *[("point", "point(1, 2)"), ("time(1)", "'-838:59:58.5'")],
]
MARIADB_AS_TEXT = {
    ("bit(10)", "5"): "0000000101",
    ("timestamp(3)", "'2026-03-01 12:00:00.12'"): "2026-03-01T08:30:00.12Z",
}


def reading(given: Any, like: Any) -> Any:  # noqa: ANN401 (any value of any type)
    """What callgate's JSON stands for, as the driver's type."""
    match like:
        case list():
            return [reading(item, other) for item, other in zip(given, like, strict=True)]
        case bytes():
            return base64.b64decode(given["base64"])
        case datetime():
            assert (given[10], given.endswith("Z")) == ("T", like.tzinfo is not None)
            return datetime.fromisoformat(given)
        case date() | time():
            return type(like).fromisoformat(given)
        case timedelta():
            hours, minutes, seconds = (abs(float(part)) for part in given.split(":"))
            return timedelta(hours=hours, minutes=minutes, seconds=seconds) * (-1 if given[0] == "-" else 1)
        case Decimal() | UUID():
            return like if given == str(like) else given
        case int() if abs(like) >= 2**53:
            return like if given == str(like) else f"not text: {given}"
    return given if type(given) is type(like) else f"of another type: {given}"


def compare(store: Store, bundle: Bundle, read: list[Any], as_text: list[Any]) -> None:
    store.run("GRANT SELECT ON kinds TO reader")
    store.declare(bundle, tool("kinds", "SELECT * FROM kinds"))
    with served(bundle) as desk:
        given = list(desk.rows("kinds")[0].values())
    for value, like in zip(given, read, strict=False):
        assert reading(value, like) is like or reading(value, like) == like
    assert given[len(read) :] == as_text


def test_every_type_of_postgres_keeps_its_value(pg: Store, bundle: Bundle) -> None:
    columns = ", ".join(f"{value} AS c{at}" for at, value in enumerate([*POSTGRES, *POSTGRES_AS_TEXT]))
    pg.run("CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN positive AS int CHECK (VALUE > 0)")
    pg.run(f"CREATE TABLE kinds AS SELECT {columns}")
    pg.run("ALTER ROLE postgres IN DATABASE ops SET DateStyle = ISO")
    pg.run("ALTER ROLE postgres IN DATABASE ops SET extra_float_digits = 1")
    read = pg.run(f"SELECT {', '.join(f'c{at}' for at in range(len(POSTGRES)))} FROM kinds")[0]
    compare(pg, bundle, list(read), list(POSTGRES_AS_TEXT.values()))


def test_every_type_of_mariadb_keeps_its_value(maria: Store, bundle: Bundle) -> None:
    kinds = [*MARIADB, *MARIADB_AS_TEXT]
    maria.run(f"CREATE TABLE kinds ({', '.join(f'c{at} {kind}' for at, (kind, _) in enumerate(kinds))})")
    maria.run(f"INSERT INTO kinds VALUES ({', '.join(str(value) for _, value in kinds)})")
    compare(maria, bundle, list(maria.run("SELECT * FROM kinds")[0][: len(MARIADB)]), list(MARIADB_AS_TEXT.values()))


def test_a_large_id_does_not_match_its_neighbour(store: Store, bundle: Bundle) -> None:
    store.run(f"INSERT INTO tickets VALUES ({BIG - 1}, 'waw', '{BIG - 1}'), ({BIG}, 'waw', '{BIG}')")
    tests = ["id = :key", "title = :key", "id IN (:key, -1)"]
    cases = [(f"{kind}{at}", test, kind) for at, test in enumerate(tests) for kind in ("integer", "string")]
    store.declare(bundle, *(tool(name, f"SELECT id FROM tickets WHERE {test}", key=kind) for name, test, kind in cases))
    with served(bundle) as desk:
        for name, _, kind in cases:
            assert desk.rows(name, key=BIG if kind == "integer" else str(BIG)) == [{"id": str(BIG)}], name


def test_a_parameter_is_only_ever_a_value(store: Store, bundle: Bundle) -> None:
    store.declare(
        bundle,
        tool("echo", "SELECT :text AS text", text="string"),
        tool("maybe", "SELECT count(*) AS n FROM tickets WHERE (site = :site OR :site IS NULL)", site="string"),
        tool("page", "SELECT id FROM tickets WHERE id > :above ORDER BY id LIMIT :n", above="integer", n="integer"),
    )
    with served(bundle) as desk:
        for text in ("'; DELETE FROM tickets; --", "\\' ? $1 :text", "🙂"):
            assert desk.rows("echo", text=text) == [{"text": text}]
        assert (desk.rows("maybe"), desk.rows("maybe", site="waw")) == ([{"n": 12}], [{"n": 4}])
        assert desk.rows("page", above=4, n=2) == [{"id": 5}, {"id": 6}]


def test_postgres_takes_lists_and_says_when_to_cast(pg: Store, bundle: Bundle) -> None:
    pg.declare(
        bundle,
        tool("any", "SELECT id FROM tickets WHERE id = ANY(:ids) ORDER BY id", ids="array"),
        tool("echo", "SELECT :a::text[] AS a, :b::jsonb AS b, :c::numeric AS c", a="array", b="array", c="number"),
        tool("unknown", "SELECT id FROM tickets WHERE (:site IS NULL OR site = :site)", site="string"),
        tool("time", "SELECT :at::timestamptz AS at", at="string"),
    )
    items = ['a","b', None, "NULL", "\\"]
    with served(bundle) as desk:
        assert (desk.rows("any", ids=[]), desk.rows("any", ids=[2, 1])) == ([], [{"id": 1}, {"id": 2}])
        assert "does not fit" in desk.failure("any", ids=["x"])
        assert desk.rows("echo", a=items, b=items, c=10**30 + 1) == [{"a": items, "b": items, "c": str(10**30 + 1)}]
        assert "cast it" in desk.failure("unknown")
        at = datetime(2026, 3, 1, tzinfo=UTC).isoformat()
        assert desk.rows("time", at=at) == [{"at": "2026-03-01T00:00:00Z"}]


def test_honest_analytic_queries_run(store: Store, bundle: Bundle) -> None:
    store.declare(bundle, FREE_SQL)
    queries = [
        "WITH t (s, n) AS (SELECT site, count(*) FROM tickets GROUP BY site) SELECT * FROM t",
        "SELECT id, rank() OVER (PARTITION BY site ORDER BY id) FROM tickets;",
        "EXPLAIN SELECT * FROM tickets",
        *store.pick(
            ["TABLE tickets", "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY id) FROM tickets"],
            ['SELECT "text", group_concat(site) FROM tickets'],
        ),
    ]
    with served(bundle) as desk:
        for sql in queries:
            assert desk.rows("sql", sql=sql), sql
        assert "nothing_here" in json.dumps(desk.failure("sql", sql="SELECT nothing_here FROM tickets"))


def test_what_a_server_would_cut_short_without_an_error_fails(store: Store, bundle: Bundle) -> None:
    by_day = "SELECT 1 AS n WHERE current_date < :v"
    by_id = "SELECT id FROM tickets WHERE id = :v"
    store.declare(bundle, tool("cut", store.pick(by_day, by_id), v="string"))
    with served(bundle) as desk:
        assert "cut" in desk.failure("cut", v=store.pick("2999-01-01T12:00:00Z", "3-abc"))
        assert len(desk.rows("cut", v=store.pick("2999-01-01", "3"))) == 1
