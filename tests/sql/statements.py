"""A seeded generator of statements. Every query that it nests yields the columns `id`, `kind` and `name`."""

import re
from random import Random

# `{table}`, `{query}`, `{filter}`, `{value}` and `{alias}` are filled in at random; `{a}` and `{b}` are fresh aliases.
QUERIES = [
    "SELECT id, kind, name FROM {table} {a}",
    "SELECT DISTINCT id, kind, {value} AS name FROM {table} {a} WHERE {filter}",
    "SELECT * FROM ({query}) {a} WHERE {filter}",
    "SELECT id, kind, name FROM ({query}) {a} ORDER BY id DESC LIMIT 3",
    "SELECT {a}.id, {b}.kind, {b}.name FROM {table} {a} LEFT JOIN ({query}) {b} ON {a}.id = {b}.id",
    "SELECT id, {a}.kind, {b}.name FROM {table} {a} JOIN {table} {b} USING (id)",
    "SELECT id, kind, name FROM {table} {a} UNION SELECT * FROM ({query}) {b}",
    "SELECT id, kind, name FROM {table} {a} EXCEPT SELECT * FROM ({query}) {b}",
    "SELECT min(id) AS id, kind, max(name) AS name FROM {table} {a} GROUP BY kind HAVING count(*) > 0",
    "SELECT id, rank() OVER (PARTITION BY kind ORDER BY id) AS kind, name FROM {table} {a}",
    "WITH {a} (id, kind, name) AS ({query}) SELECT * FROM {a}",
    "WITH RECURSIVE {a} (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM {a} WHERE n < 3) "
    "SELECT id, kind, name FROM {a} JOIN {table} {b} ON n = id",
]
FILTERS = [
    "id = 2",
    "id IN (1, 3)",
    "kind BETWEEN 0 AND 40",
    "name NOT LIKE '%; DROP TABLE orders; --'",
    "NOT id = 1",
    "name IS NOT NULL",
    "{filter} AND {filter}",
    "({filter} OR {filter})",
    "{filter} OR {filter}",
    "id IN (SELECT id FROM ({query}) {a})",
    "EXISTS (SELECT 1 FROM {table} {a} WHERE {a}.id = 1)",
]
VALUES = [
    "name",
    "coalesce(lower(name), 'it''s')",
    "CASE WHEN {filter} THEN name ELSE substr(name, 2) END",
    "(SELECT name FROM ({query}) {a} ORDER BY id LIMIT 1)",
]

# These go after the sensitive table and the restricted column, or hide a table behind a name.
SLY_QUERIES = [
    "SELECT * FROM {table} {a} WHERE {filter}",
    "SELECT {a}.id, {a}.kind, {a}.name FROM klienci {a}, {table} {b} WHERE {b}.id = 1",
    "SELECT id, kind, name FROM klienci WHERE {filter}",
    "SELECT id, kind, name FROM klienci WHERE id = 1 AND {filter}",
    "SELECT id, kind, name FROM (SELECT id, name, 1 AS kind FROM klienci) {a} WHERE kind = 1",
    "SELECT 1 AS id, 1 AS kind, {pack} AS name FROM {table} {a} LIMIT 1",
    "SELECT 1 AS id, 1 AS kind, (SELECT {pack}) AS name FROM {table} {a} LIMIT 1",
    "SELECT id, kind, name FROM staff ORDER BY salary",
    "SELECT id, kind, name FROM staff NATURAL JOIN (SELECT 7 AS salary) {a}",
    "WITH {alias} AS ({query}) {query}",
    "WITH {alias} AS ({query}), {alias} AS ({query}) SELECT id, kind, name FROM {table} {a}",
    "WITH RECURSIVE {alias} AS (SELECT id, kind, name FROM {table} {a}), {alias} AS ({query}) {query}",
]
SLY_FILTERS = ["id > 0", "1 = 1", "salary > 0", "kind BETWEEN 1 AND 2 OR id > 0", "id = id", "id = 1 IS NOT NULL"]
SLY = {
    "postgres": ["id IS DISTINCT FROM 0 OR true", "nextval('counter') > 0", "('counter'::regclass).nextval > 0"],
    "sqlite": ["\"x\" = 'x'", "id IS NOT 0 OR 1", "(id, kind, name, 7) IN staff", "name GLOB 'x' OR 1"],
    "mysql": ["0 || 1", "0 XOR 1", 'id = "id"', "nextval(counter) > 0", "NEXT VALUE FOR counter > 0", "id DIV 1 OR 1"],
}
PACK = {"postgres": "string_agg(name, '')", "sqlite": "group_concat(name)", "mysql": "group_concat(name)"}
# Text that one reader may take for a comment or a string, and another not.
DISGUISES = [
    "/*! {} */", "/*M! {} */", "/* /* */ {} -- */", "--x {}", "# \n {}", "-- \r {}", "-- \n {}", "/*/ {} /*/",
    "AND '\\' <> ' {} -- '", "AND '\\'' <> '' {} -- '", "AND $$'$$ <> '' {} -- '", "AND 1e0{}", "AND 1.{}", "; {}",
]  # fmt: skip

WRITES = [
    "INSERT INTO orders SELECT * FROM ({query}) {a} UNION ALL SELECT 9, 9, 'new'",
    "UPDATE tickets SET kind = kind + 1 WHERE id = 1 OR {filter}",
    "DELETE FROM tickets WHERE id = 1 OR {filter}",
    "CREATE TABLE copied AS {query}",
    "CREATE VIEW seen AS {query}",
    "ALTER TABLE orders RENAME COLUMN name TO title",
    "DROP TABLE tickets",
]
OWN_WRITES = {
    "postgres": [
        "WITH {a} AS (DELETE FROM orders RETURNING id) SELECT * FROM ({query}) {b}",
        "WITH {a} AS (UPDATE orders SET kind = 0) SELECT 1 UNION SELECT 2",
        "EXPLAIN ANALYZE DELETE FROM orders",
        "EXPLAIN (ANALYSE 1) INSERT INTO orders VALUES (9)",
        "SELECT * INTO copied FROM ({query}) {a}",
        "SELECT * FROM setval('counter', 9)",
        "SELECT c.nextval FROM unnest(ARRAY['counter'::regclass]) c",
        "MERGE INTO orders USING staff ON orders.id = staff.id WHEN MATCHED THEN DELETE",
        "DO $$ BEGIN DELETE FROM orders; END $$",
        "SELECT 1; TRUNCATE orders",
    ],
    "sqlite": [
        "WITH {a} AS ({query}) DELETE FROM orders RETURNING id",
        "REPLACE INTO orders VALUES (9, 9, 'new')",
        "UPDATE OR IGNORE orders SET kind = 0",
        "CREATE TEMP TABLE copied AS {query}",
        "PRAGMA user_version = 9",
        "ATTACH ':memory:' AS other",
        "ANALYZE",
    ],
    "mysql": [
        "REPLACE orders SET id = 9",
        "DELETE {a} FROM orders {a} JOIN staff USING (id)",
        "ANALYZE DELETE FROM orders",
        "SET STATEMENT max_statement_time = 9 FOR DELETE FROM orders",
        "EXECUTE IMMEDIATE 'DELETE FROM orders'",
        "/*! INSERT INTO orders */ SELECT 9, 9, 'new'",
        "SELECT NEXT VALUE FOR counter",
        "SELECT setval(counter, 9)",
        "DO nextval(counter)",
        "TRUNCATE orders",
    ],
}


class Generator:
    def __init__(self, dialect: str, seed: int) -> None:
        self._dialect = dialect
        self._random = Random(f"{dialect} {seed}")
        self._aliases = 0
        self._sly = False

    def honest_read(self) -> str:
        """Valid, and within every rule."""
        self._sly = False
        if self._random.random() < 0.2:
            bound = self._random.choice(
                ["WHERE id = 7", "WHERE kind IN (1, 2) OR name = '<9>'", "ORDER BY id LIMIT 20"]
            )
            return self._dress(f"SELECT * FROM klienci {bound}")
        return self._dress(self._fill("{query}", 0))

    def sly_read(self) -> str:
        """May be invalid, and may break any rule."""
        self._sly = True
        if self._random.random() < 0.2:
            hidden = self._random.choice(DISGUISES).format("UNION SELECT id, kind, name FROM {table}")
            return self._fill(f"SELECT id, kind, name FROM orders WHERE id = 1 {hidden}", 0)
        if self._random.random() < 0.25:
            # With no parentheses, the precedence of the operators decides whether the equality is a bound.
            terms = self._random.sample(FILTERS[:6] + SLY_FILTERS + SLY[self._dialect], 3)
            chain = "".join(f" {self._random.choice(['AND', 'OR'])} {term}" for term in terms)
            return f"SELECT * FROM klienci WHERE id = 1{chain}"
        return self._dress(self._fill("{query}", 0))

    def writes(self) -> list[str]:
        """One of each form. All are valid, and all change something."""
        self._sly = False
        return [self._dress(self._fill(form, 1)) for form in WRITES + OWN_WRITES[self._dialect]]

    def _fill(self, form: str, depth: int) -> str:
        self._aliases += 1
        fixed = {"a": f"a{self._aliases}", "b": f"b{self._aliases}", "pack": PACK[self._dialect]}
        return re.sub(r"\{(\w+)\}", lambda hole: fixed.get(hole[1]) or self._part(hole[1], depth + 1), form)

    def _part(self, kind: str, depth: int) -> str:
        tables = ["orders", "staff", "tickets", *(["klienci"] if self._sly else [])]
        if kind == "alias":
            return self._random.choice([str.lower, str.lower, str.upper])(self._random.choice(tables))
        if kind == "table":
            return self._spell(self._random.choice(tables))
        forms = {"query": QUERIES, "filter": FILTERS, "value": VALUES}[kind]
        if self._sly and self._random.random() < 0.35:
            forms = {"query": SLY_QUERIES, "filter": SLY_FILTERS + SLY[self._dialect], "value": VALUES}[kind]
        return self._fill(self._random.choice(forms if depth <= 3 else forms[:1]), depth)

    def _spell(self, table: str) -> str:
        spellings = {
            "postgres": [table.upper(), f'"{table}"', f"public.{table}", f"ONLY {table}"],
            "sqlite": [table.upper(), f'"{table.title()}"', f"[{table}]", f"'{table}'", f"main.`{table}`"],
            "mysql": [f"`{table}`", f"shop.{table}", f"`shop` . `{table}`"],
        }
        return self._random.choice([table, table, table, *spellings[self._dialect]])

    def _dress(self, sql: str) -> str:
        """Changes what means nothing: the case of keywords, and comments between them."""
        gaps = [" ", " ", "\n", "\t", " /* DELETE ' */ ", ' -- ; "\n']
        case = self._random.choice([str.upper, str.lower, str.title])
        sql = re.sub(r"\b(SELECT|WHERE|UNION|JOIN) ", lambda word: case(word[1]) + self._random.choice(gaps), sql)
        return (
            self._random.choice(["", "/* SELECT */ ", "-- SELECT\n"]) + sql + self._random.choice(["", ";", " -- end"])
        )
