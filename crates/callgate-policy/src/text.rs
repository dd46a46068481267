//! Puts other people's text into messages and terminals, where it must stay text.

use std::borrow::Cow;

pub use callgate_shell::is_among;
use std::fmt::Display;

/// Spells out control, direction and invisible characters, so that a value cannot move the cursor, reorder a line or
/// hide a part of itself.
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_hidden(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// Whether a character acts on the text around it, or carries a message, without being seen.
pub fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}')
        || matches!(c, '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}')
        || matches!(c, '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}')
        || matches!(c, '\u{e0000}'..='\u{e0fff}')
}

/// At most `chars` characters, with a mark where the text was cut.
pub fn clipped(text: &str, chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(chars).and_then(|(end, _)| text.get(..end)) {
        Some(start) => format!("{start}…").into(),
        None => text.into(),
    }
}

/// A value of bounded length, between backticks.
pub fn quoted(text: &str) -> String {
    format!("`{}`", visible(&clipped(text, 300)))
}

/// People's names are compared without regard to case.
pub fn same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

/// A time in UTC, to the second.
pub fn clock(unix_ms: i64) -> String {
    format!("{:.0}", jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default())
}

/// The first few items, and how many were left out.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(30).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The choice that a mistyped word most likely stands for.
pub fn closest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clipped(word, 128).to_lowercase();
    let distances = choices.into_iter().map(|choice| (strsim::osa_distance(&word, &choice.to_lowercase()), choice));
    distances.min().filter(|(distance, _)| *distance <= (word.len() / 3).clamp(1, 3)).map(|(_, choice)| choice)
}

/// Names the closest choice, or else all of them.
pub fn suggestion<'a>(word: &str, choices: impl IntoIterator<Item = &'a str> + Clone) -> String {
    match closest(word, choices.clone()) {
        Some(choice) => format!("did you mean {}?", quoted(choice)),
        None if choices.clone().into_iter().next().is_none() => "there is none to choose from".to_owned(),
        None => format!("the choices are: {}", listed(choices.into_iter().map(quoted))),
    }
}

/// Whether `text` is these pieces in order, with anything between them.
pub fn matches_pieces<'a>(mut pieces: impl DoubleEndedIterator<Item = &'a str>, text: &str) -> bool {
    let Some(rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    rest.strip_suffix(last)
        .and_then(|inner| pieces.try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some()
}

/// The lower-case words of an identifier in any of the usual spellings: `filePath`, `file_path`, `file-path`.
pub fn words_of(identifier: &str) -> Vec<String> {
    let mut spaced = String::new();
    let characters: Vec<_> = identifier.chars().collect();
    for (at, c) in characters.iter().enumerate() {
        let (before, after) =
            (at.checked_sub(1).and_then(|at| characters.get(at)), characters.get(at + 1..).unwrap_or_default());
        // The second case is the `P` of `PDFPath`, and not the `L` of `URLs`.
        let starts_word = before.is_some_and(|before| before.is_lowercase())
            || after.iter().take_while(|c| c.is_lowercase()).count() > 1;
        if c.is_uppercase() && starts_word {
            spaced.push(' ');
        }
        spaced.extend(if c.is_alphabetic() { *c } else { ' ' }.to_lowercase());
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
