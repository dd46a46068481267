//! The manifest's way to name a place in a JSON document: `site.slug`, `tags[].name`, or a JSON pointer.

use std::borrow::Cow;

use serde_json::{Value, json};

/// The empty place is the document itself.
pub(super) fn at<'a>(value: &'a Value, place: &str) -> Option<&'a Value> {
    if place.is_empty() || place.starts_with('/') {
        return value.pointer(place);
    }
    place.split('.').try_fold(value, |value, key| value.get(key).or_else(|| value.get(key.parse::<usize>().ok()?)))
}

/// Also gathers a value from each item of a list.
pub(super) fn gather<'a>(value: &'a Value, place: &str) -> Option<Cow<'a, Value>> {
    let Some((list, rest)) = place.split_once("[].") else { return at(value, place).map(Cow::Borrowed) };
    let items = at(value, list)?.as_array()?.iter();
    Some(Cow::Owned(items.map(|item| gather(item, rest).unwrap_or_default().into_owned()).collect()))
}

/// Whether the place is there, or lies inside something that is null.
pub(super) fn is_known(value: &Value, place: &str) -> bool {
    let mut outer = place.match_indices(['.', '/']).filter_map(|(end, _)| gather(value, place.get(..end)?));
    gather(value, place).is_some() || outer.any(|outer| outer.is_null())
}

/// Makes the objects on the way. Gives nothing if something else is there.
pub(super) fn put(document: &mut Value, place: &str, value: Value) -> Option<()> {
    let slot =
        place.split('.').try_fold(document, |at, key| Some(at.as_object_mut()?.entry(key).or_insert(json!({}))))?;
    *slot = value;
    Some(())
}
