//! A copy keeps times as the text that they came in, which does not sort by time: `05.1Z` is before `05Z`, and an offset
//! counts for nothing. So a column that holds any is compared by this collation.

use std::cmp::Ordering;

use jiff::Timestamp;
use rusqlite::Connection;

pub(super) const COLLATION: &str = "callgate_time";

type Key = [u8; 29];

const MIDNIGHT: Key = *b"0000-00-00T00:00:00.000000000";

pub(crate) fn install(db: &Connection) -> rusqlite::Result<()> {
    db.create_collation(COLLATION, compare)
}

/// Other text is compared as it is, so a bound such as `2027-01` still holds.
fn compare(one: &str, other: &str) -> Ordering {
    let (one_key, other_key) = (key(one.as_bytes()), key(other.as_bytes()));
    let one = one_key.as_ref().map_or(one.as_bytes(), |key| key);
    one.cmp(other_key.as_ref().map_or(other.as_bytes(), |key| key))
}

/// The time in UTC at a fixed width. A date is its midnight, and a time with no offset is in UTC.
pub(super) fn key(text: &[u8]) -> Option<Key> {
    let fits = |(shape, byte): (&u8, &u8)| match shape {
        b'0' => byte.is_ascii_digit(),
        b'T' => matches!(byte, b'T' | b' '),
        _ => byte == shape,
    };
    let length = MIDNIGHT.iter().zip(text).take_while(|pair| fits(*pair)).count();
    let (start, zone) = text.split_at_checked(length)?;
    match (length, zone) {
        (10, b"") | (16 | 19 | 21.., b"" | b"Z" | b"+00:00") => {
            let mut key = MIDNIGHT;
            key.get_mut(..length)?.copy_from_slice(start);
            *key.get_mut(10)? = b'T';
            Some(key)
        }
        (16 | 19 | 21.., [b'+' | b'-', ..]) => {
            let time: Timestamp = str::from_utf8(text).ok()?.parse().ok()?;
            format!("{time:.9}").as_bytes().first_chunk().copied()
        }
        _ => None,
    }
}
