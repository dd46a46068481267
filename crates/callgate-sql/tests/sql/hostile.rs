//! No text overflows a small stack, and no wrapping hides what a query does.

use callgate_sql::{MAX_BYTES, MAX_DEPTH};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn on_small_stack(sql: String, dialect: Dialect) -> Result<Analysis, Unreadable> {
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    let outcome = thread.spawn(move || analyse(&sql, &settings(dialect))).ok().and_then(|thread| thread.join().ok());
    assert!(outcome.is_some(), "the analysis panicked");
    outcome.unwrap_or(Err(Unreadable::Empty))
}

#[test]
fn long_chains_are_read() {
    for link in [" OR a = 1", " AND a", " || a", "+1", " UNION SELECT 1", ", a"] {
        for &dialect in ALL {
            let found = on_small_stack(format!("SELECT a{} FROM t", link.repeat(5_000)), dialect);
            assert_eq!(found.map(|found| found.tables), Ok(vec!["t".to_owned()]), "{dialect:?} {link}");
        }
    }
}

#[test]
fn deep_nesting_gets_an_answer() {
    let shapes = [
        ("SELECT ", "(", "1", ")"),
        ("SELECT ", "NOT ", "1", ""),
        ("SELECT ", "- ", "a", ""),
        ("SELECT ", "abs(", "1", ")"),
        ("SELECT ", "CAST(", "1", " AS char)"),
        ("SELECT ", "CASE WHEN ", "1", " THEN 1 END"),
        ("SELECT ", "(SELECT ", "1", ")"),
        ("SELECT ", "a BETWEEN 1 AND ", "1", ""),
        ("SELECT ", "INTERVAL ", "1", " DAY"),
        ("SELECT ", "", "a", " IS NULL"),
        ("SELECT ", "", "a", "::int"),
        ("SELECT ", "", "a", ".a"),
        ("SELECT ", "", "a::int", "[]"),
        ("SELECT 1 FROM ", "(", "t", ")"),
        ("SELECT 1 FROM ", "(SELECT 1 FROM ", "t", ") x"),
        ("SELECT 1 FROM ", "t JOIN ", "t", " ON true"),
        ("SELECT 1 FROM ", "t, ", "t", ""),
        ("SELECT 1 FROM ", "a.", "t", ""),
        ("", "WITH a AS (", "SELECT 1", ") SELECT 1"),
        ("", "EXPLAIN ", "SELECT 1", ""),
    ];
    for (start, open, middle, close) in shapes {
        for levels in [MAX_DEPTH / 4, MAX_DEPTH - 1, 4_000, 19_000] {
            for &dialect in ALL {
                let unclosed = format!("{start}{}{middle}", open.repeat(levels));
                drop(on_small_stack(format!("{unclosed}{}", close.repeat(levels)), dialect));
                drop(on_small_stack(unclosed, dialect));
            }
        }
    }
}

#[test]
fn limits_are_reported_as_such() {
    let error = |outcome: &Result<Analysis, Unreadable>| outcome.clone().err();
    each_outcome(ALL, &format!("SELECT '{}'", "a".repeat(MAX_BYTES)), error, Some(Unreadable::TooLong));
    each_outcome(ALL, &format!("SELECT {0}1{1}", "(".repeat(101), ")".repeat(101)), error, Some(Unreadable::TooDeep));
    each_outcome(ALL, &format!("SELECT 1 FROM t{}", ", t".repeat(200)), error, Some(Unreadable::TooDeep));
}

const WORDS: &str = "SELECT FROM WHERE WITH AS UNION JOIN ON IN NOT AND OR CASE WHEN END LIMIT ORDER BY VALUES TABLE \
    INSERT INTO UPDATE SET EXPLAIN OVER CAST ARRAY BETWEEN ( ) ( ) , . * = - :: [ ] ' \" ` \\ $$ -- /* */ # @ ; a t 1 ż";

const WRAPPERS: &[&str] = &[
    "SELECT * FROM (?) x",
    "SELECT (?)",
    "WITH c AS (?) SELECT * FROM c",
    "SELECT 1 UNION SELECT * FROM (?) x",
    "SELECT * FROM t JOIN (?) x ON 1 = 1",
    "SELECT CASE WHEN a THEN abs((?)) END FROM t WHERE t.a = 1",
];

proptest! {
    #![proptest_config(Config { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_gets_an_answer(words in prop::collection::vec(select(WORDS.split(' ').collect::<Vec<_>>()), 0..16)) {
        for &dialect in ALL {
            drop(analyse(&format!("SELECT {}", words.join(" ")), &settings(dialect)));
        }
    }

    #[test]
    fn wrapping_a_query_hides_nothing(wrappers in prop::collection::vec(select(WRAPPERS), 1..6), dialect in select(ALL)) {
        let core = "SELECT f(salary) FROM staff, klienci".to_owned();
        let sql = wrappers.iter().fold(core, |inner, wrapper| wrapper.replace('?', &inner));
        let found = analyse(&sql, &settings(dialect)).unwrap();
        prop_assert!(found.unbounded.is_some() && found.restricted.is_some() && !is_read(&found), "{}", sql);
    }
}
