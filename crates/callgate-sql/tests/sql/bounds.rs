//! What bounds the rows of a sensitive table.

use super::*;

#[track_caller]
fn bounded(dialects: &[Dialect], lines: &str) {
    each(dialects, lines, |found| found.unbounded.clone(), None);
}

#[track_caller]
fn unbounded(dialects: &[Dialect], lines: &str) {
    each(dialects, lines, |found| found.unbounded.clone(), Some("klienci".to_owned()));
}

#[test]
fn a_literal_limit_within_the_maximum_is_a_bound() {
    bounded(
        ALL,
        "
        SELECT * FROM klienci LIMIT 100
        SELECT * FROM (SELECT * FROM klienci) k LIMIT 5 OFFSET 500
        WITH k AS (SELECT * FROM klienci LIMIT 5) SELECT * FROM k
        SELECT a FROM klienci UNION SELECT a FROM klienci LIMIT 5
        SELECT (SELECT name FROM klienci k WHERE k.id = o.id) FROM orders o LIMIT 5",
    );
    bounded(&[Postgres, Mysql], "SELECT * FROM klienci FETCH FIRST 5 ROWS ONLY");
    unbounded(
        ALL,
        "
        SELECT * FROM klienci
        SELECT * FROM klienci LIMIT 101
        SELECT * FROM klienci LIMIT -1
        SELECT * FROM klienci LIMIT 1 + 999
        SELECT * FROM klienci LIMIT ALL
        SELECT * FROM klienci ORDER BY a FETCH FIRST 1 ROWS WITH TIES
        SELECT * FROM klienci, (SELECT 1 LIMIT 1) x
        SELECT a FROM klienci UNION (SELECT 1 LIMIT 1)
        SELECT * FROM (SELECT a FROM klienci LIMIT 60) x UNION SELECT * FROM (SELECT a FROM klienci LIMIT 60) y
        SELECT (SELECT name FROM klienci k WHERE k.id = o.id LIMIT 1) FROM orders o",
    );
    unbounded(&[Sqlite, Mysql], "SELECT * FROM klienci LIMIT 1, 1000");
    unbounded(
        &[Postgres],
        r#"
        TABLE klienci
        SELECT * FROM generate_series(0, 999) n, LATERAL (TABLE klienci LIMIT 1 OFFSET n) k
        WITH RECURSIVE "A" AS (TABLE klienci), a AS (SELECT 1) TABLE "A""#,
    );
}

#[test]
fn an_equality_in_every_branch_is_a_bound() {
    bounded(
        ALL,
        "
        SELECT * FROM klienci WHERE id = 1
        SELECT * FROM klienci WHERE -1 = id OR (a > 0 AND email = 'x')
        SELECT * FROM klienci WHERE id IN (1, 2) OR id IN (3)
        SELECT * FROM klienci WHERE a BETWEEN 1 AND 2 AND id = 1 AND (b OR c)
        SELECT * FROM orders o JOIN klienci k ON k.id = o.id WHERE k.id = 1
        WITH k AS (SELECT * FROM klienci) SELECT * FROM k WHERE id = 1",
    );
    bounded(&[Postgres], "SELECT * FROM klienci WHERE id = '1'::uuid OR born = DATE '2000-01-01' OR id = $1");
    for filter in [
        "1 = 1",
        "id > 0",
        "id = id",
        "id = 1 OR a",
        "NOT id = 1",
        "NOT (id = 1)",
        "id NOT IN (1)",
        "id IN (1, id)",
        "id IN (SELECT id FROM orders)",
        "(id = 1) = false",
        "id = 1 IS NOT NULL",
        "id * 0 = 0",
        "current_date = '1'",
        "id = 1 AND a BETWEEN 1 AND 2 OR b",
        "id = 1 AND a IS DISTINCT FROM b OR c",
        "id = 1 AND NOT a OR b",
        "id = 1 AND a BETWEEN 1 AND 2 OR b IS NULL",
        "id = 1 AND a BETWEEN 1 AND 2 OR NOT 1 = id",
        "a BETWEEN 1 AND 2 OR b IN (1) AND id = 1",
        "id = 1 AND a BETWEEN 1 AND 2 OR id = 1 IS NOT NULL",
        "id = 1 AND a LIKE b OR c",
        "a BETWEEN 0 AND id = 1",
        "CASE WHEN a THEN b OR c END AND d",
    ] {
        unbounded(ALL, &format!("SELECT * FROM klienci WHERE {filter}"));
    }
    for filter in [
        "id = 1 AND a || b",
        "id = 1 AND a XOR b",
        "@a = 1",
        "id = \"id\"",
        "id = 1 AND a DIV 2 OR b",
        "id = 1 && BINARY a OR b",
    ] {
        unbounded(&[Mysql], &format!("SELECT * FROM klienci WHERE {filter}"));
    }
    unbounded(
        &[Sqlite],
        "
        SELECT *, 1 AS one FROM klienci WHERE one = 1
        SELECT * FROM klienci WHERE \"x\" = 'x'
        SELECT * FROM klienci WHERE id = 1 AND a REGEXP b OR c",
    );
    unbounded(&[Postgres], "SELECT * FROM klienci k WHERE k.num_nulls = 0");
    unbounded(&[Postgres], "SELECT * FROM klienci WHERE id = 1 AND a OR b::int BETWEEN 1 AND 2");
    bounded(&[Postgres], "SELECT * FROM klienci WHERE b::int BETWEEN 1 AND 2 AND id = 1");
}

#[test]
fn an_equality_on_another_source_is_no_bound() {
    unbounded(
        ALL,
        "
        SELECT * FROM klienci k, orders o WHERE o.id = 1
        SELECT * FROM klienci, orders WHERE id = 1
        SELECT * FROM klienci a, klienci b WHERE a.id = 1
        SELECT * FROM klienci k LEFT JOIN orders o ON k.id = 1
        SELECT * FROM (SELECT *, 1 AS one FROM klienci) k WHERE one = 1
        SELECT (SELECT name FROM klienci k WHERE k.one = 1) FROM (SELECT 1 AS one) k",
    );
    unbounded(
        &[Postgres],
        "SELECT * FROM (SELECT 1 AS one) x, LATERAL (SELECT k.*, one FROM klienci k) q WHERE q.one = 1",
    );
}

#[test]
fn counts_and_sums_alone_are_a_bound() {
    bounded(
        ALL,
        "
        SELECT count(*), round(sum(a) / count(DISTINCT b), 2), 'all' FROM klienci
        SELECT id, (SELECT count(*) FROM klienci k WHERE k.id = o.id) FROM orders o
        SELECT * FROM orders WHERE id IN (SELECT id FROM klienci)
        EXPLAIN SELECT * FROM klienci",
    );
    unbounded(
        ALL,
        "
        SELECT count(*), name FROM klienci
        SELECT sum(a) FROM klienci GROUP BY id
        SELECT sum(a) OVER (PARTITION BY id) FROM klienci
        SELECT (SELECT sum(a) FROM klienci k WHERE k.id = o.id) FROM orders o",
    );
}

#[test]
fn rows_packed_into_one_value_escape_a_later_limit() {
    let lines = "
        SELECT PACK(name) FROM klienci LIMIT 1
        SELECT PACK(name) OVER () FROM klienci LIMIT 1
        SELECT * FROM (SELECT PACK(name) FROM klienci) x LIMIT 1
        SELECT (SELECT PACK(k.name)) FROM klienci k LIMIT 1
        SELECT 1 WHERE 1 = (SELECT PACK(name) FROM klienci)
        SELECT (SELECT PACK(k.a) FROM (SELECT a FROM klienci x WHERE x.id > o.id LIMIT 99) k) FROM orders o LIMIT 99
        WITH RECURSIVE r AS (SELECT 1 n, '' s UNION SELECT n + 1, concat(s, a) FROM r, klienci) SELECT s FROM r LIMIT 1";
    let honest = "
        SELECT PACK(name) FROM (SELECT name FROM klienci LIMIT 5) k
        SELECT PACK(name) FROM klienci WHERE id = 1
        SELECT name, (SELECT PACK(o.id) FROM orders o WHERE o.id = k.id) FROM klienci k LIMIT 5";
    for (dialect, name) in [(Postgres, "json_agg"), (Sqlite, "group_concat"), (Mysql, "json_arrayagg")] {
        unbounded(&[dialect], &lines.replace("PACK", name));
        bounded(&[dialect], &honest.replace("PACK", name));
    }
    unbounded(
        &[Postgres],
        "
        SELECT ARRAY(SELECT name FROM klienci) LIMIT 1
        SELECT json_array(SELECT name FROM klienci) LIMIT 1
        SELECT k.json_agg FROM klienci k LIMIT 1",
    );
}

#[test]
fn rows_that_a_change_returns_or_copies_need_a_bound() {
    unbounded(
        ALL,
        "
        DELETE FROM klienci RETURNING *
        INSERT INTO notes SELECT * FROM klienci
        CREATE TABLE notes AS SELECT * FROM klienci
        UPDATE notes SET a = (SELECT name FROM klienci k WHERE k.id = notes.id LIMIT 1)",
    );
    unbounded(
        &[Postgres],
        "COPY klienci TO STDOUT \n COPY (TABLE klienci) TO STDOUT \n UPDATE notes SET a = name FROM klienci",
    );
    unbounded(&[Mysql], "UPDATE klienci k JOIN notes n SET n.a = k.name");
    bounded(
        ALL,
        "
        UPDATE klienci SET a = a + 1
        DELETE FROM klienci WHERE id = 1 RETURNING *
        INSERT INTO klienci VALUES (1) RETURNING id
        INSERT INTO notes SELECT * FROM klienci WHERE id = 1",
    );
}
