//! Reads a number as people write one: in groups, and in ASCII, Arabic, Persian or full-width digits.

use crate::bytes::at;

/// The longest number of interest is a Polish account number.
const MAX_DIGITS: usize = 26;
const MAX_GROUPS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Group {
    /// How many digits the numeral has up to the end of this group.
    digits: u8,
    /// What stands before the group, as one of ` `, `-`, `.` and `)`.
    separator: u8,
    /// The distance from the numeral's start to the end of this group.
    length: u8,
}

#[derive(Clone, Copy, Default)]
pub struct Numeral {
    pub start: usize,
    values: [u8; MAX_DIGITS],
    groups: [Group; MAX_GROUPS],
    count: usize,
}

impl Numeral {
    /// Reads as many whole groups as fit.
    pub fn read(text: &str, start: usize) -> Self {
        let mut numeral = Self { start, ..Self::default() };
        let (mut index, mut digits, mut before) = (start, 0, 0);
        for group in &mut numeral.groups {
            let first = index;
            while let Some((value, length)) = digit(text, index) {
                let Some(slot) = numeral.values.get_mut(usize::from(digits)) else { return numeral };
                *slot = value;
                digits += 1;
                index += length;
            }
            if index == first {
                break;
            }
            *group = Group { digits, separator: before, length: u8::try_from(index - start).unwrap_or(u8::MAX) };
            numeral.count += 1;
            let Some((next, length)) = separator(text, index) else { break };
            before = next;
            index += length;
        }
        numeral
    }

    /// Drops the last word: the groups after the last space, or everything if there is none.
    pub fn shorten(&mut self) {
        self.count = self.groups().iter().rposition(|group| group.separator == b' ').unwrap_or(0);
    }

    fn groups(&self) -> &[Group] {
        self.groups.get(..self.count).unwrap_or_default()
    }

    pub fn end(&self) -> usize {
        self.start + self.groups().last().map_or(0, |group| usize::from(group.length))
    }

    pub fn digits(&self) -> &[u8] {
        self.values.get(..self.groups().last().map_or(0, |group| usize::from(group.digits))).unwrap_or_default()
    }

    /// The sizes of the groups as decimal digits, so that `123-45-6789` gives 324. Nine stands for nine or more.
    pub fn layout(&self) -> u32 {
        let step =
            |(layout, before), group: &Group| (layout * 10 + u32::from(group.digits - before).min(9), group.digits);
        self.groups().iter().fold((0, 0), step).0
    }

    pub fn is_grouped(&self) -> bool {
        self.count > 1
    }

    pub fn separators(&self, wanted: u8) -> usize {
        self.groups().iter().filter(|group| group.separator == wanted).count()
    }
}

/// The value and the length in bytes of the digit at `index`.
#[inline]
pub fn digit(text: &str, index: usize) -> Option<(u8, usize)> {
    match *text.as_bytes().get(index..)? {
        [byte @ b'0'..=b'9', ..] => Some((byte - b'0', 1)),
        [0xd9, byte @ 0xa0..=0xa9, ..] | [0xdb, byte @ 0xb0..=0xb9, ..] => Some((byte & 0xf, 2)),
        [0xef, 0xbc, byte @ 0x90..=0x99, ..] => Some((byte & 0xf, 3)),
        _ => None,
    }
}

pub fn follows_digit(text: &str, index: usize) -> bool {
    (1..=3).any(|length| digit(text, index.wrapping_sub(length)).is_some_and(|(_, found)| found == length))
}

/// The ASCII equivalent and the length in bytes of the separator at `index`.
pub fn separator(text: &str, index: usize) -> Option<(u8, usize)> {
    match *text.as_bytes().get(index..)? {
        [b' ', b'(', ..] | [b')', b' ' | b'-', ..] => Some((b')', 2)),
        [b'(' | b')', ..] => Some((b')', 1)),
        [b' ', b'-', b' ', ..] if at(text, index + 3).is_ascii_digit() => Some((b' ', 3)),
        [byte @ (b' ' | b'-' | b'.'), ..] => Some((byte, 1)),
        [0xc2, 0xa0, ..] => Some((b' ', 2)),
        [0xe2, 0x80, 0x82..=0x8c | 0xaf, ..] | [0xe3, 0x80, 0x80, ..] => Some((b' ', 3)),
        [0xe2, 0x80, 0x90..=0x95, ..] | [0xe2, 0x88, 0x92, ..] | [0xef, 0xbc, 0x8d, ..] => Some((b'-', 3)),
        _ => None,
    }
}
