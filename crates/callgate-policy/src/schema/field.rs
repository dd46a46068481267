//! The manifest's way to name an argument inside lists and objects: `pages[].url`.

use serde_json::Value;

use crate::json::is_lookalike;
use crate::text::quoted;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Step {
    Key(String),
    Each,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Field(pub Vec<Step>);

/// Where one value is in the arguments of one call.
#[derive(Debug, Clone, Default)]
pub(crate) struct Place<'a>(Vec<Hop<'a>>);

#[derive(Debug, Clone, Copy)]
enum Hop<'a> {
    Key(&'a str),
    Index(usize),
}

impl Field {
    pub fn parse(text: &str) -> Self {
        let mut steps = Vec::new();
        for part in text.split('.') {
            let key = part.trim_end_matches("[]");
            steps.push(Step::Key(key.to_owned()));
            steps.extend(std::iter::repeat_n(Step::Each, (part.len() - key.len()) / 2));
        }
        Self(steps)
    }

    /// `paths` and `paths[]` name the same values.
    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|step| match step {
            Step::Key(key) => Some(key.as_str()),
            Step::Each => None,
        })
    }

    /// Every value that this field names. Lists are entered wherever they are met, so that none hides a value. Under a
    /// `recursive` schema the field can come again at any depth, so its last key is looked for everywhere.
    pub fn values<'a>(&'a self, arguments: &'a Value, recursive: bool) -> Result<Vec<(Place<'a>, &'a Value)>, String> {
        let (keys, mut found) = (self.keys().collect::<Vec<_>>(), Vec::new());
        match keys.last().filter(|_| recursive) {
            Some(key) => search(key, arguments, &mut Place::default(), &mut found),
            None => collect(&keys, arguments, &mut Place::default(), &mut found),
        }?;
        Ok(found)
    }
}

fn search<'a>(
    key: &'a str,
    value: &'a Value,
    place: &mut Place<'a>,
    found: &mut Vec<(Place<'a>, &'a Value)>,
) -> Result<(), String> {
    if value.is_object() {
        collect(&[key], value, place, found)?;
    }
    let items = value.as_array().into_iter().flatten().enumerate().map(|(at, item)| (Hop::Index(at), item));
    let members = value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| *name != key)
        .map(|(name, member)| (Hop::Key(name), member));
    for (hop, inner) in items.chain(members) {
        place.0.push(hop);
        search(key, inner, place, found)?;
        place.0.pop();
    }
    Ok(())
}

fn collect<'a>(
    keys: &[&'a str],
    value: &'a Value,
    place: &mut Place<'a>,
    found: &mut Vec<(Place<'a>, &'a Value)>,
) -> Result<(), String> {
    let mut enter = |hop, keys, value| {
        place.0.push(hop);
        let result = collect(keys, value, place, found);
        place.0.pop();
        result
    };
    match (value, keys.split_first()) {
        (Value::Null, _) => Ok(()),
        (Value::Array(items), _) => {
            items.iter().enumerate().try_for_each(|(at, item)| enter(Hop::Index(at), keys, item))
        }
        (Value::Object(map), Some((key, rest))) => match map.keys().find(|other| is_lookalike(other, key)) {
            Some(other) => Err(format!("{} could be taken for {}. Spell it exactly.", quoted(other), quoted(key))),
            None => map.get(*key).map_or(Ok(()), |value| enter(Hop::Key(key), rest, value)),
        },
        // A server may read a bare value as shorthand for the object, so it is judged as the target.
        _ => {
            found.push((place.clone(), value));
            Ok(())
        }
    }
}

impl Place<'_> {
    pub fn get_mut<'v>(&self, arguments: &'v mut Value) -> Option<&'v mut Value> {
        self.0.iter().try_fold(arguments, |value, hop| match hop {
            Hop::Key(key) => value.get_mut(key),
            Hop::Index(index) => value.get_mut(index),
        })
    }
}

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, hop)| match hop {
            Hop::Key(key) => write!(f, "{}{key}", if at == 0 { "" } else { "." }),
            Hop::Index(index) => write!(f, "[{index}]"),
        })
    }
}

impl std::fmt::Display for Field {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().enumerate().try_for_each(|(at, step)| match step {
            Step::Key(key) => write!(f, "{}{key}", if at == 0 { "" } else { "." }),
            Step::Each => f.write_str("[]"),
        })
    }
}
