//! PostgreSQL's syntax tree, built from the parser's events without spaces and comments.

use squawk_parser::{EntryPoint, LexedStr, StrStep, SyntaxKind as K};

use crate::Unreadable;

/// The server cuts longer names to this many bytes.
const NAME_BYTES: usize = 63;

/// A construct, or a token, which has text and no children.
pub(super) struct Node<'a> {
    pub(super) kind: K,
    pub(super) text: &'a str,
    pub(super) children: Vec<Node<'a>>,
}

pub(super) fn parse(sql: &str) -> Result<Node<'_>, Unreadable> {
    let lexed = LexedStr::new(sql);
    let mut error = lexed.errors().next().map(|(range, _)| range.start as usize);
    let output = EntryPoint::SourceFile.parse(&lexed.to_input());
    let (mut open, mut root, mut offset) = (Vec::<Node>::new(), None, 0);
    lexed.intersperse_trivia(&output, &mut |step| {
        let finished = match step {
            StrStep::Enter { kind } => return open.push(Node { kind, text: "", children: Vec::new() }),
            StrStep::Error { pos, .. } => return error = Some(error.map_or(pos, |first| first.min(pos))),
            StrStep::Exit => open.pop().map(|node| with_operand(node, &mut open)),
            StrStep::Token { kind, text } => {
                offset += text.len();
                let text = sql.get(offset - text.len()..offset).unwrap_or_default();
                (!matches!(kind, K::WHITESPACE | K::COMMENT)).then(|| Node { kind, text, children: Vec::new() })
            }
        };
        if finished.as_ref().is_some_and(|node| node.kind == K::ERROR) {
            error.get_or_insert(offset);
        }
        match open.last_mut() {
            Some(parent) => parent.children.extend(finished),
            None => root = finished,
        }
    });
    // The parser recovers from errors, and what it recovers is a guess.
    match error.or((offset < sql.len()).then_some(offset)) {
        Some(offset) => Err(Unreadable::at("a syntax error", sql, offset)),
        None => root.ok_or(Unreadable::Empty),
    }
}

/// After a cast, the parser leaves the first operand of `BETWEEN` outside it, as the node before.
fn with_operand<'a>(mut node: Node<'a>, open: &mut [Node<'a>]) -> Node<'a> {
    if node.kind == K::BETWEEN_EXPR
        && node.children.first().is_some_and(|first| first.children.is_empty())
        && let Some(holder) = open.iter_mut().rfind(|outer| !outer.children.is_empty())
        && let Some(operand) = holder.children.pop_if(|last| !last.children.is_empty())
    {
        node.children.insert(0, operand);
    }
    node
}

impl Node<'_> {
    /// The children that are not tokens.
    pub(super) fn nodes(&self) -> impl DoubleEndedIterator<Item = &Self> {
        self.children.iter().filter(|child| !child.children.is_empty())
    }

    pub(super) fn child(&self, kind: K) -> Option<&Self> {
        self.children.iter().find(|child| child.kind == kind)
    }

    pub(super) fn has(&self, kind: K) -> bool {
        self.child(kind).is_some()
    }

    /// The first node of a kind, at any depth.
    pub(super) fn find(&self, kind: K) -> Option<&Self> {
        if self.kind == kind { Some(self) } else { self.nodes().find_map(|node| node.find(kind)) }
    }

    pub(super) fn is_query(&self) -> bool {
        self.is_change()
            || matches!(
                self.kind,
                K::SELECT | K::SELECT_INTO | K::COMPOUND_SELECT | K::PAREN_SELECT | K::TABLE | K::VALUES
            )
    }

    pub(super) fn is_change(&self) -> bool {
        matches!(self.kind, K::INSERT | K::UPDATE | K::DELETE | K::MERGE)
    }

    pub(super) fn first_token(&self) -> &Self {
        let mut node = self;
        while let Some(first) = node.children.first() {
            node = first;
        }
        node
    }

    /// The first token, folded as the server folds a name.
    pub(super) fn first_word(&self) -> String {
        let text = self.first_token().text;
        let mut name = match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(quoted) => quoted.replace("\"\"", "\""),
            None => text.to_ascii_lowercase(),
        };
        name.truncate(name.floor_char_boundary(NAME_BYTES));
        name
    }

    /// The parts of a dotted name.
    pub(super) fn path(&self) -> Vec<String> {
        let mut parts = Vec::new();
        self.each_token(&mut |token| {
            if token.kind != K::DOT {
                parts.push(token.first_word());
            }
        });
        parts
    }

    fn each_token(&self, visit: &mut impl FnMut(&Self)) {
        if !self.text.is_empty() {
            visit(self);
        }
        self.children.iter().for_each(|child| child.each_token(visit));
    }
}
