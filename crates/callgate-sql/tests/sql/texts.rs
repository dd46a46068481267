//! Texts that are refused unread, above all those that a server could read in another way.

use super::*;

#[track_caller]
fn unreadable(dialects: &[Dialect], lines: &str) {
    each_outcome(dialects, lines, Result::is_err, true);
}

#[test]
fn there_must_be_exactly_one_statement() {
    let error = |outcome: &Result<Analysis, Unreadable>| outcome.clone().err();
    each_outcome(ALL, "SELECT 1; SELECT 2 \n COMMIT; DELETE FROM t", error, Some(Unreadable::Several));
    each_outcome(ALL, "; \n -- nothing \n /* */ ;;", error, Some(Unreadable::Empty));
    each_outcome(ALL, "; SELECT 1;; -- end", error, None);
    unreadable(ALL, "SELECT 1 DELETE FROM t WHERE \n SELECT 1 FROM t SELECT 2 FROM u");
}

#[test]
fn an_error_gives_the_position_and_quotes_nothing() {
    for &dialect in ALL {
        let message = analyse("SELECT a FROM t WHERE (b) 'secret'", &settings(dialect)).unwrap_err();
        let unclosed = analyse("SELECT a\nFROM t WHERE b = 'secret", &settings(dialect)).unwrap_err().to_string();
        assert!(unclosed.contains("line 2, column 18"), "{unclosed}");
        assert!(!format!("{message:?} {unclosed}").contains("secret"));
    }
}

#[test]
fn a_text_with_two_readings_is_refused() {
    unreadable(ALL, "SELECT 1 -- \0 \n SELECT 1 /* open");
    unreadable(
        &[Postgres],
        r#"
        SELECT 1 FROM U&"\0074"
        SELECT 'a\', ' FROM klienci --'"#,
    );
    assert!(analyse("SELECT E'a'\n'\\', ' FROM klienci --'", &settings(Postgres)).is_err());
    unreadable(
        &[Mysql],
        r#"
        SELECT 1 /*! FROM klienci */
        SELECT 1 /*M!100000 FROM klienci */
        SELECT /*+ SET_VAR(sql_mode = '') */ 1
        SELECT 'a\' FROM klienci -- '
        SELECT "a\" FROM klienci -- "
        SELECT id, 1e1from klienci
        SELECT id, 1.from klienci
        SELECT id, .1from klienci
        SELECT SQL_CACHE * FROM klienci
        SELECT UNIQUE salary FROM staff
        SELECT {x salary} FROM staff
        SELECT a FROM t INTO OUTFILE 'f'"#,
    );
    unreadable(&[Sqlite], "SELECT $a(') FROM klienci --') \n SELECT [a]] FROM klienci --] \n SELECT 1 FROM a\u{a0}b");
}

#[test]
fn comments_end_where_the_server_ends_them() {
    let tables = |dialect, sql| analyse(sql, &settings(dialect)).unwrap().tables;
    assert_eq!(tables(Postgres, "SELECT 1 /* /* */ FROM a */ -- x\rFROM b"), ["b"]);
    assert_eq!(tables(Sqlite, "SELECT 1 /* /* */ FROM a -- */\r, b"), ["a"]);
    assert_eq!(tables(Mysql, "SELECT 1 --1 FROM a # '\n, b -- '"), ["a", "b"]);
}
