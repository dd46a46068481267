//! Every way to get at a restricted column.

use super::*;

#[track_caller]
fn used(dialects: &[Dialect], lines: &str) {
    each(dialects, lines, |found| found.restricted.clone(), Some("staff.Salary".to_owned()));
}

#[test]
fn a_restricted_column_is_found_in_every_clause() {
    used(
        ALL,
        r#"
        SELECT SALARY FROM hr.Staff
        SELECT "salary" FROM staff
        SELECT id FROM staff s WHERE s.salary > 1
        SELECT id FROM staff ORDER BY salary
        SELECT count(*) FROM staff GROUP BY salary
        SELECT rank() OVER (ORDER BY salary) FROM staff
        SELECT id FROM staff JOIN t USING (salary)
        SELECT (SELECT salary FROM t) FROM staff
        (SELECT id FROM staff) ORDER BY salary
        UPDATE staff SET id = 1 RETURNING salary"#,
    );
    used(
        &[Sqlite],
        "
        SELECT s.'salary' FROM staff s
        SELECT salary 'alias' FROM staff
        WITH c AS (SELECT salary) SELECT (SELECT * FROM c) FROM staff",
    );
    used(
        &[Mysql],
        "
        SELECT id FROM staff WHERE MATCH (salary) AGAINST ('1')
        SELECT DISTINCTROW BINARY salary FROM staff
        INSERT INTO t SELECT id FROM staff ON DUPLICATE KEY UPDATE a = salary",
    );
}

#[test]
fn a_restricted_column_is_found_where_it_is_not_named() {
    used(
        ALL,
        "
        SELECT * FROM staff
        SELECT s.* FROM t, staff s
        SELECT 1 FROM staff NATURAL JOIN t
        SELECT c FROM staff s (a, b, c)
        SELECT j.* FROM (staff JOIN t ON true) j
        SELECT 1 WHERE EXISTS (SELECT * FROM staff INTERSECT SELECT 1, 2)",
    );
    used(
        &[Postgres],
        "
        TABLE staff
        COPY staff TO STDOUT
        SELECT s FROM staff s
        SELECT (s).salary FROM staff s
        SELECT to_json(staff.*) FROM staff
        SELECT s.to_json FROM staff s
        SELECT id FROM staff s ORDER BY s
        (SELECT id FROM staff s) ORDER BY s
        (SELECT id FROM staff s) ORDER BY s.to_jsonb
        SELECT v FROM staff s, json_each(to_json(s)) v
        SELECT c FROM (staff CROSS JOIN t) j (a, b, c)
        DELETE FROM staff RETURNING old
        DELETE FROM staff RETURNING WITH (OLD AS o) to_json(o)",
    );
    used(
        &[Sqlite],
        "SELECT (1, 2) IN staff \n SELECT id FROM staff WHERE staff MATCH 'x' \n SELECT id FROM staff WHERE staff.staff = 'x'",
    );
}

#[test]
fn other_columns_and_other_tables_stay_open() {
    let lines = "
        SELECT count(*), max(id) FROM staff
        SELECT * FROM (SELECT id FROM staff) s
        SELECT t.*, t.salary FROM t JOIN staff s ON s.id = t.id
        SELECT salary FROM t WHERE EXISTS (SELECT * FROM staff WHERE id = 1)
        SELECT 'salary' FROM staff";
    each(ALL, lines, |found| found.restricted.clone(), None);
}

#[test]
fn a_column_without_a_table_is_restricted_in_every_table() {
    let settings = Settings { restricted_columns: vec!["pesel".to_owned()], ..settings(Postgres) };
    for (sql, used) in [("SELECT pesel FROM a", true), ("TABLE a", true), ("SELECT * FROM abs(1)", false)] {
        assert_eq!(analyse(sql, &settings).unwrap().restricted.is_some(), used, "{sql}");
    }
}
