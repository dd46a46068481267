//! International bank account numbers. Country, length and check digits together need no context.

use crate::bytes::at;
use crate::checksum::mod_97;
use crate::numeral::{digit, separator};

const LENGTHS: &[(usize, &str)] = &[
    (15, "NO"),
    (16, "BE"),
    (18, "DK FI FK FO GL NL SD"),
    (19, "MK SI"),
    (20, "AT BA EE KZ LT LU MN XK"),
    (21, "CH HR LI LV"),
    (22, "BG BH CR DE GB GE IE ME RS VA"),
    (23, "AE GI IL IQ OM SO TL"),
    (24, "AD CZ ES MD PK RO SA SE SK TN VG"),
    (25, "LY PT ST"),
    (26, "IR IS TR"),
    (27, "BI DJ FR GR IT MC MR SM"),
    (28, "AL AZ BY CY DO GT HN HU LB NI PL SV"),
    (29, "BR EG PS QA UA"),
    (30, "JO KW MU YE"),
    (31, "MT SC"),
    (32, "LC"),
    (33, "RU"),
];

/// The end of the IBAN that begins at `start`, if one does.
pub fn end(text: &str, start: usize) -> Option<usize> {
    digit(text, start + 2 + digit(text, start + 2)?.1)?;
    let country = [at(text, start), at(text, start + 1)].map(|letter| letter.to_ascii_uppercase());
    let (length, _) =
        LENGTHS.iter().find(|(_, codes)| codes.as_bytes().chunks(3).any(|code| code.starts_with(&country)))?;
    let mut values = [0; 33];
    let values = values.get_mut(..*length)?;
    let mut index = start;
    for value in values.iter_mut() {
        if let Some((b' ' | b'-', length)) = separator(text, index) {
            index += length;
        }
        let letter = at(text, index).to_ascii_uppercase();
        let (read, length) = if letter.is_ascii_uppercase() { (letter - b'A' + 10, 1) } else { digit(text, index)? };
        *value = read;
        index += length;
    }
    values.rotate_left(4);
    (!at(text, index).is_ascii_alphanumeric() && mod_97(values.iter().copied()) == 1).then_some(index)
}

/// Within Poland, an IBAN is written without its `PL`.
pub fn is_polish_account(digits: &[u8]) -> bool {
    let country = [b'P' - b'A' + 10, b'L' - b'A' + 10];
    mod_97(digits.iter().skip(2).chain(&country).chain(digits.iter().take(2)).copied()) == 1
}
