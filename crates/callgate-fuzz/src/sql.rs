//! Every dialect gives an answer, and what is taken for a read is one to SQLite, of the tables that were found.

use std::cell::RefCell;
use std::sync::mpsc;

use callgate_sql::{Dialect, Settings, analyse};
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use crate::Target;

pub const TARGET: Target = Target {
    name: "sql",
    check,
    seeds: &[
        "SELECT a.x, count(*) FROM a LEFT JOIN \"b\" USING (x) WHERE y IN (SELECT y FROM c) GROUP BY 1 HAVING 1 LIMIT 5",
        "WITH RECURSIVE b(n) AS (SELECT 1 UNION ALL SELECT n FROM b) SELECT * FROM b, main.[a] -- c\n/* d */;",
        "SELECT CASE WHEN x LIKE 'a''b' THEN CAST(y AS text) END, sum(x) OVER (ORDER BY y) FROM `a` WHERE EXISTS (VALUES (1))",
        "SELECT $q$;$q$, E'\\'', x::int[], y->>'k' FROM a, LATERAL (TABLE b) t FOR UPDATE",
        "INSERT INTO a (x) SELECT x FROM b RETURNING *",
        "EXPLAIN UPDATE a SET x = @v /*!50000 , y = 2 */ WHERE x BETWEEN 1 AND 0x2 # c",
        "DELETE FROM a WHERE x NOT IN (1.5e3, :p, ?1) OR y IS NULL",
    ],
};

thread_local! {
    static SQLITE: RefCell<Connection> = {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("CREATE TABLE a (x, y); CREATE TABLE b (x, y); CREATE TABLE c (x, y)").unwrap();
        db.into()
    };
}

fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let [_, _, found] = [Dialect::Postgres, Dialect::Mysql, Dialect::Sqlite].map(|dialect| {
        let (sensitive_tables, restricted_columns) = (vec!["a".to_owned()], vec!["b.y".to_owned()]);
        analyse(text, &Settings { dialect, functions: Vec::new(), sensitive_tables, restricted_columns, max_rows: 10 })
    });
    let Some(found) = found.ok().filter(|found| found.writes.is_none() && !found.opaque) else { return };
    let (reading, read) = mpsc::channel();
    let note = move |context: AuthContext<'_>| {
        if let AuthAction::Read { table_name, column_name } = context.action {
            reading.send((table_name.to_owned(), column_name.to_owned())).unwrap();
        }
        Authorization::Allow
    };
    SQLITE.with_borrow_mut(|db| {
        db.authorizer(Some(note)).unwrap();
        let Ok(statement) = db.prepare(text) else { return };
        assert!(statement.readonly() || statement.is_explain() > 0);
        // A read with no column may be that of a common table expression.
        for (table, column) in read.try_iter().filter(|(table, column)| table.len() == 1 && !column.is_empty()) {
            assert!(found.tables.iter().any(|name| name.rsplit('.').next().unwrap().eq_ignore_ascii_case(&table)));
            assert!(table != "b" || column != "y" || found.restricted.is_some() || found.wildcard);
        }
    });
}
