//! Which names hold a credential, and which values are one, as opposed to code or a stand-in for one.

use crate::cues::Word;
use crate::found::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    /// Chosen by a person, so it may look like anything.
    Password,
    /// Made by a machine, so it looks random. Its names, such as "token", have other meanings too.
    Key,
}

const STAND_INS: &[&str] = &[
    "changeme",
    "change_me",
    "change-me",
    "changeit",
    "password",
    "passwd",
    "pass",
    "none",
    "null",
    "nil",
    "true",
    "false",
    "undefined",
    "empty",
    "string",
    "str",
    "text",
    "required",
    "optional",
    "redacted",
    "hidden",
    "masked",
    "example",
    "placeholder",
    "dummy",
    "todo",
    "yes",
    "no",
    "n/a",
    "unset",
    "default",
    "bytes",
    "boolean",
];

impl Credential {
    pub fn named(name: &str) -> Option<Self> {
        // Nearly every name can be dismissed by how it ends.
        let [.., second_last, last] = name.as_bytes() else { return None };
        let ending = [*second_last, *last].map(|byte| byte.to_ascii_lowercase());
        if !matches!(&ending, b"rd" | b"wd" | b"ss" | b"se" | b"lo" | b"et" | b"en" | b"ey" | b"on" | [0x80..=0xff, _])
        {
            return None;
        }
        // A path in code, such as `Error::BadToken`, names a type or a case.
        if name.rsplit(' ').next().is_some_and(|last| last.contains("::")) {
            return None;
        }
        let floor = name.len().saturating_sub(64);
        let word = Word::before(name, floor, name.len())?;
        let before = Word::before(name, floor, word.start).unwrap_or_default();
        match (before.letters(), word.letters()) {
            (b"has" | b"is" | b"use" | b"show" | b"forgot" | b"require" | b"no" | b"invalid" | b"wrong", _) => None,
            (b"db" | b"smtp" | b"mail" | b"admin" | b"user" | b"root" | b"ftp" | b"redis" | b"mysql", b"pass")
            | (_, b"passwd" | b"pwd" | b"passphrase" | b"haslo") => Some(Self::Password),
            (_, last) if last.ends_with(b"password") => Some(Self::Password),
            (_, last) if ["hasło", "hasŁo", "گذرواژه", "رمز"].iter().any(|name| name.as_bytes() == last) => {
                Some(Self::Password)
            }
            (before, last) if before == "رمز".as_bytes() && last == "عبور".as_bytes() => Some(Self::Password),
            // These mark a place in a list or make a request repeatable, and must come back in the next call.
            (
                b"next" | b"page" | b"continuation" | b"pagination" | b"starting" | b"sync" | b"resume" | b"client"
                | b"request" | b"idempotency" | b"progress" | b"change" | b"lock" | b"forward" | b"backward",
                b"token",
            ) => None,
            (
                b"api" | b"secret" | b"access" | b"private" | b"account" | b"auth" | b"signing" | b"encryption",
                b"key",
            )
            | (_, b"secret" | b"token" | b"apikey" | b"authtoken" | b"authorization" | b"pass") => Some(Self::Key),
            _ => None,
        }
    }

    /// Judges a value that is known to be data, such as a quoted string. Returns where the credential starts in it.
    pub fn judge(self, value: &str) -> Option<(usize, Kind)> {
        match self {
            Self::Password => {
                let sentence =
                    value.split(' ').count() > 1 && (value.ends_with([':', '.', ' ', '?']) || mentions_password(value));
                let path = value.starts_with('/') && value.matches('/').count() > 1;
                (value.len() >= 3 && !is_stand_in(value) && !sentence && !path && !value.contains('\n'))
                    .then_some((0, Kind::Password("named-password")))
            }
            Self::Key => {
                let start = scheme_length(value);
                let key = value.get(start..)?;
                let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+/=~!@#$%^*:|".contains(&byte);
                let random = (has_digit(key) || start > 0 && key.len() >= 12 && !key.contains('_'))
                    && key.contains(|letter: char| letter.is_ascii_alphabetic());
                let constant =
                    key.matches('_').count() > 1 && !key.contains(|letter: char| letter.is_ascii_lowercase());
                let reference = constant
                    || key.starts_with("arn:")
                    || key.contains("://")
                    || key.contains("::")
                    || key.starts_with('/');
                (key.len() >= 10 && random && key.bytes().all(allowed) && !reference && !is_stand_in(key))
                    .then_some((start, Kind::NAMED_SECRET))
            }
        }
    }
}

/// The length of the `Bearer ` or the like with which `value` begins.
pub fn scheme_length(value: &str) -> usize {
    let begins = |scheme: &&str| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    ["bearer ", "basic ", "token "].into_iter().find(begins).map_or(0, str::len)
}

pub fn has_digit(value: &str) -> bool {
    value.bytes().any(|byte| byte.is_ascii_digit())
}

pub fn mentions_password(value: &str) -> bool {
    [&b"passw"[..], b"pwd"]
        .iter()
        .any(|word| value.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word)))
}

pub fn is_stand_in(value: &str) -> bool {
    is_template(value) || STAND_INS.iter().any(|word| word.eq_ignore_ascii_case(value))
}

/// Variables, blanked-out values and instructions to the reader.
pub fn is_template(value: &str) -> bool {
    let begins = |start: &str| value.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start));
    let wrapped = |open, close| value.starts_with(open) && value.ends_with(close);
    let variable = value.strip_prefix('$').is_some_and(|name| {
        name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_' || byte.is_ascii_digit())
            || name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    });
    variable
        || value.chars().all(|character| matches!(character, '*' | 'x' | 'X' | '.' | '•' | '…' | '-' | '?' | ' '))
        || [('<', '>'), ('{', '}'), ('[', ']'), ('%', '%'), ('(', ')')]
            .into_iter()
            .any(|(open, close)| wrapped(open, close))
        || ["${", "$(", "{{", "#{", "%(", "your_", "your-", "env:"].into_iter().any(begins)
        || matches!(value, "%s" | "changeme")
}
