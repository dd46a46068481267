//! Changes lists and keys in a manifest's text, and leaves every other byte as it is.

use std::ops::Range;

use callgate_policy::text::is_hidden;
use toml_edit::{Array, Document, Item, Value};

/// A list that was on one line is broken up beyond this.
const WIDTH: usize = 100;

/// A TOML string in which nothing is invisible.
pub(crate) fn string(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        _ if is_hidden(c) => format!("\\U{:08X}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub(crate) fn key(text: &str) -> String {
    let bare = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if bare { text.to_owned() } else { string(text) }
}

/// One table of a manifest. Each change gives nothing if the text has no such table.
pub(super) struct Table<'a> {
    pub text: &'a mut String,
    pub path: &'a [&'a str],
}

impl Table<'_> {
    /// Adds values, written in TOML, to a list, which it starts if there is none.
    pub fn append(&mut self, name: &str, values: &[String]) -> Option<()> {
        let Some(array) = self.array(name) else {
            self.set(name, "[]")?;
            self.array(name)?;
            return self.append(name, values);
        };
        let (span, last) = (array.span()?, array.iter().last().and_then(Value::span));
        let closing = line_start(self.text, span.end - 1);
        if !self.text.get(span.clone())?.contains('\n') {
            let written = array.iter().filter_map(|value| self.written(value)).chain(values.iter().cloned());
            self.rewrite(span, &written.collect::<Vec<_>>());
        } else if self.text.get(closing..span.end - 1)?.trim().is_empty() {
            let indent = last.as_ref().map_or("    ", |last| indent(self.text, last.start));
            let lines: String = values.iter().map(|value| format!("{indent}{value},\n")).collect();
            self.text.insert_str(closing, &lines);
            last.filter(|_| !array.trailing_comma()).inspect(|last| self.text.insert(last.end, ','));
        } else {
            self.text.insert_str(last?.end, &values.iter().map(|value| format!(", {value}")).collect::<String>());
        }
        Some(())
    }

    /// Puts other strings, or none, in the place of each string of a list for which `change` gives any.
    pub fn replace(&mut self, name: &str, mut change: impl FnMut(&str) -> Option<Vec<String>>) -> Option<()> {
        let array = self.array(name)?;
        let mut changes = Vec::new();
        for value in &array {
            let new = change(value.as_str()?).filter(|new| new.iter().map(String::as_str).ne(value.as_str()));
            changes.push((value, new.map(|new| new.iter().map(|text| string(text)).collect::<Vec<_>>())));
        }
        if changes.iter().all(|(_, new)| new.is_none()) {
            return Some(());
        }
        if !self.text.get(array.span()?)?.contains('\n') {
            let kept = |value| Vec::from_iter(self.written(value));
            let values: Vec<_> = changes.into_iter().flat_map(|(old, new)| new.unwrap_or_else(|| kept(old))).collect();
            self.rewrite(array.span()?, &values);
            return Some(());
        }
        for (old, new) in changes.into_iter().rev() {
            match (old.span()?, new) {
                (span, Some(new)) if new.is_empty() => self.remove(span)?,
                (span, Some(new)) => {
                    let joint = format!(",\n{}", indent(self.text, span.start));
                    self.text.replace_range(span, &new.join(&joint));
                }
                (_, None) => {}
            }
        }
        Some(())
    }

    /// Gives a key a value, after the table's other keys if it is new.
    pub fn set(&mut self, name: &str, value: &str) -> Option<()> {
        let document = Document::parse(self.text.clone()).ok()?;
        // Dotted keys are written from the last table that has a header or braces of its own.
        let (mut item, mut holder, mut dotted) = (document.as_item(), document.as_item(), String::new());
        for step in self.path {
            item = item.get(step)?;
            if item.as_table_like()?.is_dotted() {
                dotted = format!("{dotted}{}.", key(step));
            } else {
                (holder, dotted) = (item, String::new());
            }
        }
        if let Some(old) = item.get(name) {
            self.text.replace_range(old.span()?, value);
            return Some(());
        }
        let pair = format!("{dotted}{} = {value}", key(name));
        let values = item.as_table_like()?.get_values();
        let last =
            values.iter().filter_map(|(keys, value)| Some((keys.len() == 1, value.span()?.end, value.span()?.start)));
        let (at, new) = match (last.max(), holder) {
            (Some((_, end, _)), Item::Value(_)) => (end, format!(", {pair}")),
            (None, Item::Value(braces)) => (braces.span()?.start + 1, format!(" {pair} ")),
            (Some((_, end, start)), _) => (line_end(self.text, end), format!("\n{}{pair}", indent(self.text, start))),
            (None, Item::Table(table)) if !table.is_implicit() => {
                (line_end(self.text, table.span()?.start), format!("\n{pair}"))
            }
            (None, _) => {
                let header: Vec<_> = self.path.iter().map(|step| key(step)).collect();
                (self.text.len(), format!("\n[{}]\n{pair}\n", header.join(".")))
            }
        };
        self.text.insert_str(at, &new);
        Some(())
    }

    fn array(&self, name: &str) -> Option<Array> {
        let document = Document::parse(self.text.as_str()).ok()?;
        self.path.iter().chain([&name]).try_fold(document.as_item(), |item, step| item.get(step))?.as_array().cloned()
    }

    fn written(&self, value: &Value) -> Option<String> {
        self.text.get(value.span()?).map(str::to_owned)
    }

    /// For a list on one line, which can hold no comment.
    fn rewrite(&mut self, span: Range<usize>, values: &[String]) {
        let (indent, mut list) = (indent(self.text, span.start), format!("[{}]", values.join(", ")));
        if list.len() > WIDTH && values.len() > 1 {
            list = format!(
                "[\n{}{indent}]",
                values.iter().map(|value| format!("{indent}    {value},\n")).collect::<String>()
            );
        }
        self.text.replace_range(span, &list);
    }

    /// Takes out a value and its comma, and its line unless something else stands there.
    fn remove(&mut self, span: Range<usize>) -> Option<()> {
        let mut rest = self.text.get(span.end..)?.trim_start();
        while rest.starts_with('#') {
            rest = rest.split_once('\n')?.1.trim_start();
        }
        if let Some(after) = rest.strip_prefix(',') {
            let comma = self.text.len() - rest.len()..self.text.len() - after.trim_start_matches(' ').len();
            self.text.replace_range(comma, "");
        }
        self.text.replace_range(span.clone(), "");
        let line = line_start(self.text, span.start)..line_end(self.text, span.start) + 1;
        if self.text.get(line.clone()).is_some_and(|line| line.trim().is_empty()) {
            self.text.replace_range(line, "");
        }
        Some(())
    }
}

fn line_start(text: &str, at: usize) -> usize {
    text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    text.get(at..).and_then(|after| after.find('\n')).map_or(text.len(), |end| at + end)
}

fn indent(text: &str, at: usize) -> &str {
    let line = text.get(line_start(text, at)..).unwrap_or_default();
    line.strip_suffix(line.trim_start_matches([' ', '\t'])).unwrap_or_default()
}
