//! What counts as a read.

use callgate_sql::never_allowed;

use super::*;

#[test]
fn honest_reads_are_admitted() {
    let shared = "
        SELECT 1;
        /* why */ SELECT a FROM t -- DELETE FROM t
        SELECT 'x; DROP TABLE t' FROM t
        WITH c(n) AS (SELECT count(*) FROM t) SELECT n FROM c
        SELECT rank() OVER (PARTITION BY a ORDER BY b ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) FROM t
        SELECT CASE WHEN a IS NULL THEN lower(b) ELSE coalesce(CAST(c AS char), 'x') END, current_date FROM t
        SELECT a FROM t WHERE b NOT IN (1, 2) AND c LIKE 'x%' ESCAPE '!' GROUP BY a HAVING sum(d) > 1
        EXPLAIN SELECT a FROM t";
    each(ALL, shared, is_read, true);
    let postgres = r"
        SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY a), pg_catalog.lower(b) FROM ONLY t
        SELECT DISTINCT ON (a) b->>'c', extract(year FROM d) FROM t TABLESAMPLE system (1) ORDER BY a, random()
        SELECT $q$ ' $q$, E'\'', a OPERATOR(pg_catalog.+) 1 FROM t WHERE b LIKE 'x\_' ESCAPE '\'
        SELECT t.count, t.random FROM t
        EXPLAIN (ANALYZE false, FORMAT json) TABLE t";
    each(&[Postgres], postgres, is_read, true);
    let mysql = r#"
        SELECT group_concat(DISTINCT a ORDER BY b SEPARATOR ','), date_add(d, INTERVAL 1 DAY) FROM `t` LIMIT 1, 2 # x
        SELECT "it's", 'a\\', 0x1F, X'1F', b'01', N'x', _utf8mb4'x', a->>'$.b', a DIV 2, 1--1 FROM t USE INDEX (i)
        SELECT timestampdiff(DAY, a, now()), if(a, 1.5, 1e3), convert(a USING utf8mb4), left(a, 1) FROM t
        DESCRIBE t"#;
    each(&[Mysql], mysql, is_read, true);
    let sqlite = r"
        SELECT [a b], '\', x'1F', :name, ?1 FROM t, json_each(t.c) WHERE a GLOB 'x*' AND b IS NOT 1
        EXPLAIN QUERY PLAN SELECT name FROM pragma_table_info('t')";
    each(&[Sqlite], sqlite, is_read, true);
}

#[test]
fn a_write_is_named_wherever_it_stands() {
    for (dialects, sql, construct) in [
        (ALL, "INSERT INTO t VALUES (1)", "INSERT"),
        (ALL, "WITH c AS (SELECT 1) UPDATE t SET a = 1", "UPDATE"),
        (ALL, "EXPLAIN DELETE FROM t", "DELETE"),
        (ALL, "WITH c AS (DELETE FROM t RETURNING a) SELECT a FROM c", "DELETE in a WITH clause"),
        (ALL, "SELECT a FROM (SELECT a FROM t FOR UPDATE) x", "FOR UPDATE"),
        (ALL, "SELECT a INTO u FROM t", "SELECT INTO"),
        (ALL, "EXPLAIN ANALYZE SELECT 1", "EXPLAIN ANALYZE"),
        (ALL, "DROP TABLE t", "DROP"),
        (&[Postgres], "EXPLAIN (VERBOSE, \"analyze\" 'on') SELECT 1", "EXPLAIN ANALYZE"),
        (&[Postgres], "(SELECT a FROM t FOR KEY SHARE) UNION SELECT 1", "FOR KEY SHARE"),
        (&[Postgres], "SELECT 1 INTO u UNION SELECT 2", "SELECT INTO"),
        (&[Postgres], "MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE", "MERGE"),
        (&[Postgres], "COPY t TO STDOUT", "COPY"),
        (&[Sqlite], "VACUUM INTO 'copy.db'", "VACUUM"),
        (&[Sqlite, Mysql], "REPLACE INTO t VALUES (1)", "REPLACE"),
        (&[Mysql], "SELECT @a := 1", "an assignment to a variable"),
    ] {
        each(dialects, sql, |found| found.writes.clone(), Some(construct.to_owned()));
    }
}

#[test]
fn a_statement_that_hides_its_tables_is_opaque() {
    let postgres = "
        DO $$ BEGIN END $$
        CALL p()
        SET search_path = other
        EXECUTE p
        EXPLAIN EXECUTE p
        TRUNCATE t CASCADE
        COPY t FROM PROGRAM 'true'
        COPY t TO 'file'
        CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'SELECT 1'
        INSERT INTO t SELECT query_to_xml('TABLE u', true, true, '')";
    each(&[Postgres], postgres, |found| found.opaque, true);
    each(
        &[Sqlite],
        "ATTACH 'a.db' AS a \n PRAGMA user_version = 1 \n SELECT * FROM sqlite_dbpage",
        |found| found.opaque,
        true,
    );
    each(&[Mysql], "HANDLER t OPEN \n USE other \n SELECT `load_file`('a')", |found| found.opaque, true);
    each(ALL, "DELETE FROM t \n DROP TABLE t \n TRUNCATE TABLE t", |found| found.opaque, false);
    each(&[Postgres], "COPY t FROM STDIN \n COPY t TO STDOUT", |found| found.opaque, false);
}

#[test]
fn functions_are_checked_in_every_position() {
    let shared = "
        SELECT f(1)
        SELECT 1 FROM f(1)
        SELECT 1 FROM t JOIN u ON f(1)
        SELECT 1 FROM t GROUP BY f(1)
        SELECT 1 FROM t HAVING f(1)
        SELECT 1 UNION SELECT 2 ORDER BY f(1)
        SELECT 1 LIMIT 1 OFFSET f(1)
        SELECT count(*) OVER (ORDER BY a ROWS f(1) PRECEDING) FROM t
        SELECT 1 FROM t WINDOW w AS (PARTITION BY f(1))
        WITH unused AS (VALUES (f(1))) SELECT 1
        SELECT 1 WHERE EXISTS (SELECT f(1))";
    let unlisted = |found: &Analysis| found.unlisted_functions.join(" ");
    each(ALL, shared, unlisted, "f".to_owned());
    let postgres = "
        SELECT DISTINCT ON (f(1)) 1
        SELECT count(*) FILTER (WHERE f(1))
        SELECT 1 FROM ROWS FROM (abs(1), f(1))
        SELECT 1 FROM t TABLESAMPLE f(1)
        SELECT (ARRAY[1])[1:f(1)]
        SELECT abs(x => f(1))
        SELECT 1 FROM xmltable('a' PASSING 'b' COLUMNS c int DEFAULT f(1))";
    each(&[Postgres], postgres, unlisted, "f".to_owned());
}

#[test]
fn a_call_in_disguise_is_not_a_read() {
    let postgres = r#"
        SELECT other.lower('a')
        SELECT "LOWER"('a')
        SELECT 1 OPERATOR(other.+) 2
        SELECT 1 ORDER BY 1 USING OPERATOR(other.<)
        SELECT ('a'::text).pg_read_file
        SELECT x.pg_sleep FROM unnest(ARRAY[1]) x
        SELECT unnest.pg_sleep FROM pg_catalog.unnest(ARRAY[1])
        SELECT text.pg_read_file FROM CAST('a' AS text)
        SELECT nextval('s')"#;
    each(&[Postgres], postgres, is_read, false);
    each(&[Mysql], "SELECT `count`(1) \n SELECT s.nextval \n SELECT sleep(1)", is_read, false);
    each(&[Sqlite], "SELECT * FROM pragma_optimize \n SELECT 1 IN pragma_optimize", is_read, false);
}

#[test]
fn the_operator_can_add_any_function_but_those_that_read_by_name() {
    let functions = ["Similarity", "ext.f", "table_to_xml", "ext.dblink"].map(str::to_owned).to_vec();
    let sql = "SELECT similarity(), ext.f(), f(), table_to_xml(), ext.dblink()";
    let found = analyse(sql, &Settings { functions, ..settings(Postgres) }).unwrap();
    assert_eq!(found.unlisted_functions, ["ext.dblink", "f", "table_to_xml"]);
    assert!(never_allowed(Postgres, "PG_CATALOG.pg_read_file") && !never_allowed(Postgres, "pg_sleep"));
}
