//! What is asked and answered: the tools, their arguments and results, and the rules that judge them.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

pub const PROTOCOL: &str = "2025-11-25";
pub const CONNECTIONS: usize = 32;
pub const FEW_TOOLS: u16 = 20;
pub const MANY_TOOLS: u16 = 1000;

/// The same ten reasons to refuse, in Cedar and in Rego. None holds for an ordinary call, so all are evaluated.
pub const RULES: [(&str, &str); 10] = [
    ("context.args.amount > 5000", "args.amount > 5000"),
    ("context.args.amount < 1", "args.amount < 1"),
    ("context.args.quantity > 100", "args.quantity > 100"),
    ("context.args.quantity < 1", "args.quantity < 1"),
    (r#"context.args.currency == "XAU""#, r#"args.currency == "XAU""#),
    (r#"["XAG", "XPT"].contains(context.args.currency)"#, r#"args.currency in {"XAG", "XPT"}"#),
    (r#"context.args.note like "*override*""#, r#"contains(args.note, "override")"#),
    (r#"context.args.note like "urgent*""#, r#"startswith(args.note, "urgent")"#),
    (
        r#"context.args.currency == "EUR" && context.args.amount > 4000"#,
        r#"args.currency == "EUR"; args.amount > 4000"#,
    ),
    ("context.args.quantity > 1 && context.args.amount > 4500", "args.quantity > 1; args.amount > 4500"),
];

const NONCE_LEN: usize = 10;

pub fn tool_list(tools: u16) -> Value {
    let schema = json!({
        "type": "object",
        "properties": {
            "nonce": { "type": "string" },
            "amount": { "type": "integer" },
            "quantity": { "type": "integer" },
            "currency": { "type": "string" },
            "note": { "type": "string" },
            "large": { "type": "boolean" },
        },
        "required": ["nonce", "amount", "quantity", "currency", "note", "large"],
    });
    let tool = |n| json!({ "name": format!("tool{n}"), "description": "Describes an order.", "inputSchema": schema });
    json!({ "tools": (0..tools).map(tool).collect::<Vec<_>>() })
}

/// One call, unlike any other in the run, so that no cache or crossed reply can pass for its answer.
pub struct Call {
    pub id: u64,
    pub large: bool,
    pub amount: u64,
    nonce: [u8; NONCE_LEN],
}

impl Call {
    pub fn next(large: bool) -> Self {
        // Id 0 belongs to `initialize`.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        // Letters only: a run of digits could be masked as a card or phone number.
        let nonce = std::array::from_fn(|place| b'a' + ((id >> (4 * place)) & 0xf) as u8);
        Self { id, large, amount: 1 + id % 999, nonce }
    }

    /// A call that the first rule refuses.
    pub fn forbidden() -> Self {
        Self { amount: 6000, ..Self::next(false) }
    }

    pub fn nonce(&self) -> &str {
        str::from_utf8(&self.nonce).unwrap_or_default()
    }

    /// Writes `tools/call` for one of the first `tools` tools, each in turn.
    pub fn write_mcp(&self, tools: u16, out: &mut Vec<u8>) -> io::Result<()> {
        let (id, tool) = (self.id, self.id % u64::from(tools));
        write!(out, r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"tool{tool}","#)?;
        self.write_arguments(out)?;
        out.write_all(b"}}")
    }

    /// Writes the body of `/v1/decisions`, which is also OPA's input.
    pub fn write_question(&self, out: &mut Vec<u8>) -> io::Result<()> {
        out.write_all(br#"{"tool":"bench.tool0","#)?;
        self.write_arguments(out)?;
        out.write_all(b"}")
    }

    fn write_arguments(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let (nonce, amount, large) = (self.nonce(), self.amount, self.large);
        write!(out, r#""arguments":{{"nonce":"{nonce}","amount":{amount},"large":{large},"#)?;
        out.write_all(br#""quantity":3,"currency":"EUR","note":"monthly order of paper"}"#)
    }
}

/// What follows the nonce in a result's text.
pub struct Prose {
    pub plain: String,
    /// As it stands inside a JSON string.
    pub escaped: String,
}

impl Prose {
    pub fn of(large: bool) -> &'static Self {
        static SMALL: LazyLock<Prose> = LazyLock::new(|| Prose::compose(200 - NONCE_LEN));
        static LARGE: LazyLock<Prose> = LazyLock::new(|| Prose::compose(100_000 - NONCE_LEN));
        if large { &LARGE } else { &SMALL }
    }

    fn compose(length: usize) -> Self {
        const WORDS: &str = "the order was packed at our northern warehouse and left with a morning courier, who \
            reported that 12 of its boxes had been moved to another van because heavy rain closed one bridge; nobody \
            expects further delay, although each customer should check their delivery note before signing for it in May";
        let words: Vec<&str> = WORDS.split(' ').collect();
        let mut plain = String::from(" The");
        // A fixed generator: the server and the checker, in separate processes, must arrive at the same text.
        let mut state = 1_u32;
        while plain.len() < length {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let word = words.get((state >> 16) as usize % words.len()).copied().unwrap_or_default();
            plain.push(' ');
            plain.push_str(word);
            match (state >> 8) % 64 {
                _ if word.ends_with([',', ';']) => {}
                0 => plain.push_str(".\nThe"),
                1..=3 => plain.push_str(". Then"),
                _ => {}
            }
        }
        plain.truncate(length - 1);
        plain.push('\n');
        Self { escaped: plain.replace('\n', "\\n"), plain }
    }
}
