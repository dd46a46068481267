//! Which tables a statement is found to use, and the other plain findings.

use super::*;

#[track_caller]
fn tables_are(dialects: &[Dialect], lines: &str, expected: &str) {
    each(dialects, lines, |found| found.tables.join(" "), expected.to_owned());
}

#[test]
fn tables_are_found_in_every_position() {
    let lines = "
        SELECT 1 FROM (a JOIN b ON 1 = 1)
        SELECT (SELECT 1 FROM b) FROM a
        SELECT 1 FROM a ORDER BY (SELECT 1 FROM b)
        SELECT 1 FROM a EXCEPT SELECT 1 FROM b
        INSERT INTO a SELECT 1 FROM b
        UPDATE a SET x = (SELECT 1 FROM b)
        DELETE FROM a WHERE x IN (SELECT 1 FROM b)
        CREATE TABLE a AS SELECT 1 FROM b";
    tables_are(ALL, lines, "a b");
    tables_are(&[Postgres], "TABLE ONLY a UNION TABLE b \n DELETE FROM a USING b \n SELECT 1 INTO a FROM b", "a b");
    tables_are(&[Postgres], "MERGE INTO a x USING b ON true WHEN NOT MATCHED THEN INSERT VALUES (1)", "a b");
    tables_are(&[Sqlite], "SELECT 1 FROM 'A' WHERE x IN b \n SELECT 1 FROM [a] WHERE x NOT IN [b]", "a b");
    tables_are(
        &[Mysql],
        "UPDATE a JOIN b SET a.x = 1 \n DELETE x FROM a x JOIN b \n SELECT 1 FROM a STRAIGHT_JOIN b",
        "a b",
    );
}

#[test]
fn a_with_query_hides_a_table_only_where_it_is_in_scope() {
    tables_are(ALL, "WITH a AS (SELECT 1), b AS (SELECT 1 FROM a) SELECT 1 FROM b UNION SELECT 1 FROM a", "");
    tables_are(ALL, "WITH RECURSIVE a AS (SELECT 1 UNION SELECT 1 FROM a) SELECT 1 FROM a", "");
    tables_are(
        ALL,
        "SELECT 1 FROM (WITH a AS (SELECT 1) SELECT 1 FROM a) x, a \n WITH a AS (SELECT 1) DELETE FROM a",
        "a",
    );
    tables_are(ALL, "WITH a AS (SELECT 1) SELECT 1 FROM s.a", "s.a");
    let early = "WITH a AS (SELECT 1 FROM a) SELECT 1 \n WITH b AS (SELECT 1 FROM a), a AS (SELECT 1) SELECT 1";
    tables_are(&[Postgres, Mysql], early, "a");
    tables_are(&[Sqlite], early, "");
    tables_are(&[Postgres, Mysql], "(WITH a AS (SELECT 1) SELECT 1) UNION SELECT 1 FROM a", "a");
    tables_are(&[Postgres], "WITH \"A\" AS (SELECT 1) TABLE a", "a");
    let nested = "WITH a AS (SELECT 1) SELECT 1 FROM (WITH b AS (SELECT 1 FROM a) SELECT 1 FROM a, b) x";
    tables_are(&[Postgres, Sqlite], nested, "");
    tables_are(&[Mysql], nested, "a");
    tables_are(&[Mysql], "WITH A AS (SELECT 1) SELECT 1 FROM a", "a");
}

#[test]
fn names_are_folded_as_the_server_folds_them() {
    tables_are(&[Postgres], "SELECT 1 FROM Shop.ORDERS, \"It\"\"s\", ŻÓŁW", "It\"s shop.orders ŻÓŁw");
    tables_are(&[Postgres], &format!("TABLE {}", "a".repeat(70)), &"a".repeat(63));
    tables_are(&[Sqlite], "SELECT 1 FROM Main.\"ORDERS\"", "main.orders");
    tables_are(&[Mysql], "SELECT (SELECT 1 FROM DUAL) FROM Shop.`Orders`, `dual`", "Shop.Orders dual");
}

#[test]
fn catalogue_functions_read_the_catalogue() {
    let lines = "SELECT pg_get_viewdef(1) \n SELECT 'a'::regclass \n SELECT regtype 'a' \n SELECT current_setting('a')";
    tables_are(&[Postgres], lines, "pg_catalog");
    tables_are(&[Postgres], "SELECT pg_typeof(1) FROM current_date", "");
    tables_are(&[Sqlite], "SELECT 1 FROM pragma_table_info('a')", "sqlite_master");
    tables_are(&[Mysql], "SELECT @@datadir", "information_schema");
}

#[test]
fn findings_describe_the_statement_and_survive_storage() {
    for &dialect in ALL {
        let found =
            analyse("SELECT k.*, upper(Name) FROM s.klienci k WHERE id > 1 LIMIT 5", &settings(dialect)).unwrap();
        let stored = serde_json::json!({
            "statement": "select", "tables": ["s.klienci"], "sensitive_tables": ["s.klienci"],
            "columns": ["id", "name"], "functions": ["upper"], "wildcard": true, "filtered": true, "limit": 5,
        });
        assert_eq!(found, serde_json::from_value(stored).unwrap());
    }
}
