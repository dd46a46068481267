//! Expands a word as far as its text allows, and follows the commands inside it.

use brush_parser::word::{
    self, BraceExpressionMember, BraceExpressionOrText, Parameter, ParameterExpr, TildeExpr, WordPiece,
    WordPieceWithSource,
};

use crate::walk::Walker;

/// Of the words that braces make of one.
const MAX_ALTERNATIVES: usize = 64;

const MAX_BRACES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    Plain,
    /// It stands for the files that match.
    Pattern,
    /// It is one word, whose text is known only when it runs.
    UnknownText,
    /// It may be any number of words.
    Unknown,
}

#[derive(Debug, Clone)]
pub(crate) struct Word {
    /// A home folder is `~`, so a name that starts with that sign has `./` before it.
    pub text: String,
    pub form: Form,
}

/// A word as it is put together: plainly, and with quoted wildcards in brackets.
struct Built {
    plain: String,
    pattern: String,
    form: Form,
}

impl Word {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), form: Form::Plain }
    }

    pub fn known(&self) -> Option<&str> {
        (self.form == Form::Plain).then_some(&self.text)
    }

    /// The same with another text, such as what follows an option's name.
    pub fn part(&self, text: &str) -> Self {
        Self { text: text.to_owned(), form: self.form }
    }

    pub fn under(&self, folder: &str) -> String {
        match self.form {
            _ if self.text.starts_with(['/', '~']) => self.text.clone(),
            Form::Pattern => format!("{}/{}", escaped(folder), self.text),
            _ => format!("{folder}/{}", self.text),
        }
    }
}

fn is_one_string(written: &str) -> bool {
    ['\'', '"'].into_iter().any(|quote| {
        written
            .strip_prefix(quote)
            .and_then(|rest| rest.strip_suffix(quote))
            .is_some_and(|inner| !inner.contains(quote))
    })
}

fn escaped(text: &str) -> String {
    text.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.to_string() }).collect()
}

impl Built {
    fn push(&mut self, text: &str, is_quoted: bool) {
        let dot = if self.plain.is_empty() && text.starts_with('~') { "./" } else { "" };
        self.plain.extend([dot, text]);
        self.pattern.extend([dot.to_owned(), if is_quoted { escaped(text) } else { text.to_owned() }]);
        if !is_quoted && (text.contains(['*', '?']) || text.contains(']') && self.plain.contains('[')) {
            self.form = self.form.max(Form::Pattern);
        }
    }
}

impl Walker {
    pub fn words(&mut self, written: &str) -> Vec<Word> {
        let unknown = || vec![Word { text: written.to_owned(), form: Form::Unknown }];
        // The parser's time doubles with each.
        let braces = written.matches('{').count();
        let is_bare = braces > 0 && !is_one_string(written);
        if is_bare && braces > MAX_BRACES {
            self.script.doubt("a word has too many braces".to_owned());
            return unknown();
        }
        let braces = is_bare.then(|| word::parse_brace_expansions(written, &self.options).ok()).flatten().flatten();
        let (all, is_whole) = braces
            .map_or(Some(vec![written.to_owned()]), |parts| alternatives(&parts))
            .map_or_else(|| (vec![written.to_owned()], false), |all| (all, true));
        let mut words = Vec::new();
        for text in all {
            let Ok(pieces) = word::parse(&text, &self.options) else {
                self.script.doubt("it cannot be read as bash".to_owned());
                return unknown();
            };
            let mut built = Built { plain: String::new(), pattern: String::new(), form: Form::Plain };
            self.pieces(&pieces, false, &mut built);
            let text = match built.form {
                Form::Plain => built.plain,
                Form::Pattern => built.pattern,
                Form::UnknownText | Form::Unknown => text,
            };
            words.push(Word { text, form: built.form });
        }
        if is_whole { words } else { unknown() }
    }

    /// The text of a here-document whose end is not quoted.
    pub fn document(&mut self, text: &str) {
        match word::parse_heredoc(text, &self.options) {
            Ok(pieces) => self.pieces(
                &pieces,
                true,
                &mut Built { plain: String::new(), pattern: String::new(), form: Form::Plain },
            ),
            Err(_) => self.script.doubt("it cannot be read as bash".to_owned()),
        }
    }

    fn pieces(&mut self, pieces: &[WordPieceWithSource], is_quoted: bool, built: &mut Built) {
        for WordPieceWithSource { piece, .. } in pieces {
            let is_named = |wanted: &str| matches!(piece, WordPiece::ParameterExpansion(ParameterExpr::Parameter { parameter: Parameter::Named(name), indirect: false }) if name == wanted);
            match piece {
                WordPiece::Text(text) => built.push(text, is_quoted),
                WordPiece::SingleQuotedText(text) => built.push(text, true),
                WordPiece::AnsiCQuotedText(text) if !text.contains('\\') => built.push(text, true),
                WordPiece::EscapeSequence(text) => {
                    built.push(text.strip_prefix('\\').unwrap_or(text).trim_start_matches('\n'), true)
                }
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(inner, true, built)
                }
                _ if built.plain.is_empty()
                    && (is_named("HOME") || matches!(piece, WordPiece::TildeExpansion(TildeExpr::Home))) =>
                {
                    (built.plain, built.pattern) = ("~".to_owned(), "~".to_owned());
                }
                _ if built.plain.is_empty() && is_named("PWD") => built.push(".", true),
                other => {
                    self.hidden(other);
                    built.form = built.form.max(if is_quoted { Form::UnknownText } else { Form::Unknown });
                }
            }
        }
        if built.plain.starts_with('~') && built.plain.chars().nth(1).is_some_and(|next| next != '/') {
            built.form = Form::Unknown;
        }
    }

    fn hidden(&mut self, piece: &WordPiece) {
        match piece {
            WordPiece::CommandSubstitution(script) => self.text(script),
            WordPiece::BackquotedCommandSubstitution(script) if !script.contains(['\\', '`']) => self.text(script),
            WordPiece::ParameterExpansion(ParameterExpr::Parameter {
                parameter: Parameter::Named(_) | Parameter::Positional(_) | Parameter::Special(_),
                indirect: false,
            })
            | WordPiece::AnsiCQuotedText(_)
            | WordPiece::TildeExpansion(_) => {}
            WordPiece::ArithmeticExpression(sum)
                if sum.value.chars().all(|c| c.is_ascii_digit() || " +-*/%()".contains(c)) => {}
            _ => self.script.doubt("it has an expansion that can run commands".to_owned()),
        }
    }
}

/// Nothing for a sequence, or for too many.
fn alternatives(parts: &[BraceExpressionOrText]) -> Option<Vec<String>> {
    parts.iter().try_fold(vec![String::new()], |heads, part| {
        let tails = match part {
            BraceExpressionOrText::Text(text) => vec![text.clone()],
            BraceExpressionOrText::Expr(members) => {
                let each = |member: &_| {
                    if let BraceExpressionMember::Child(inner) = member { alternatives(inner) } else { None }
                };
                members.iter().map(each).collect::<Option<Vec<_>>>()?.concat()
            }
        };
        let all = heads.iter().flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")));
        (heads.len() * tails.len() <= MAX_ALTERNATIVES).then(|| all.collect())
    })
}
