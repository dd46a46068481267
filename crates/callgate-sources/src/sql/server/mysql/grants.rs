//! Reads the lines of `SHOW GRANTS`. Names keep the server's own quoting, and what follows them, such as a password's
//! hash, is dropped.

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Grant {
    Privileges { privileges: Vec<String>, object: String, grantee: String },
    Roles { roles: Vec<String>, grantee: String },
}

impl Grant {
    pub fn parse(line: &str) -> Option<Self> {
        let (what, rest) = split(line.strip_prefix("GRANT ")?, " TO ")?;
        let grantee = split(rest, " ").map_or(rest, |(grantee, _)| grantee).to_owned();
        let Some((privileges, object)) = split(what, " ON ") else {
            return Some(Self::Roles { roles: items(what), grantee });
        };
        let mut privileges = items(privileges);
        if split(rest, " GRANT OPTION").is_some() && privileges != ["PROXY"] {
            privileges.push("GRANT OPTION".to_owned());
        }
        Some(Self::Privileges { privileges, object: object.to_owned(), grantee })
    }
}

/// The database and the table or routine of a grant's object, unquoted. Either may be `*`.
pub(super) fn names(object: &str) -> (String, String) {
    let object = split(object, " ").map_or(object, |(_, name)| name);
    let (database, name) = split(object, ".").unwrap_or((object, ""));
    let bare =
        |name: &str| name.strip_prefix('`').and_then(|name| name.strip_suffix('`')).unwrap_or(name).replace("``", "`");
    (bare(database), bare(name))
}

fn items(mut list: &str) -> Vec<String> {
    let mut items = Vec::new();
    while let Some((item, rest)) = split(list, ",") {
        items.push(item.trim().to_owned());
        list = rest;
    }
    items.push(list.trim().to_owned());
    items
}

/// At the first separator that is outside quotes and brackets.
fn split<'a>(text: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let (mut quote, mut in_brackets) = (None, false);
    for (at, letter) in text.char_indices() {
        let (before, rest) = text.split_at(at);
        match (quote, letter) {
            (Some(open), _) => quote = quote.filter(|_| letter != open),
            (None, '`' | '\'') => quote = Some(letter),
            (None, '(' | ')') => in_brackets = letter == '(',
            _ if !in_brackets && rest.starts_with(separator) => return Some((before, rest.strip_prefix(separator)?)),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_keyword_and_no_hash_is_kept() {
        let line = "GRANT SELECT, UPDATE (`a, b`, `c`) ON `x TO y`.`t``.` TO `u ON`@`%` IDENTIFIED BY PASSWORD '*AB' \
                    WITH GRANT OPTION";
        let privileges = ["SELECT", "UPDATE (`a, b`, `c`)", "GRANT OPTION"].map(str::to_owned).to_vec();
        let (object, grantee) = ("`x TO y`.`t``.`".to_owned(), "`u ON`@`%`".to_owned());
        assert_eq!(names(&object), ("x TO y".to_owned(), "t`.".to_owned()));
        assert_eq!(Grant::parse(line), Some(Grant::Privileges { privileges, object, grantee }));
    }

    #[test]
    fn several_roles_share_a_line() {
        let (roles, grantee) = (vec!["`a`@`%`".to_owned(), "`b`@`%`".to_owned()], "`u`@`%`".to_owned());
        assert_eq!(Grant::parse("GRANT `a`@`%`,`b`@`%` TO `u`@`%`"), Some(Grant::Roles { roles, grantee }));
    }
}
