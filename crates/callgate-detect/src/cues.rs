//! Words that say what a nearby number is, in English, Polish and Persian.

use std::ops::{BitOr, BitOrAssign};

use crate::bytes::{at, back, follows_escape, is_blank, part, run_end, run_start};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cues(u16);

impl Cues {
    pub const NONE: Self = Self(0);
    pub const PESEL: Self = Self(1);
    pub const NIP: Self = Self(1 << 1);
    pub const REGON: Self = Self(1 << 2);
    pub const ID_CARD: Self = Self(1 << 3);
    pub const NATIONAL_CODE: Self = Self(1 << 4);
    pub const SSN: Self = Self(1 << 5);
    pub const CARD: Self = Self(1 << 6);
    pub const ACCOUNT: Self = Self(1 << 7);
    pub const PHONE: Self = Self(1 << 8);
    /// A word such as "call", which has other uses than telephones.
    pub const CALL: Self = Self(1 << 9);
    /// The number is a machine's: an id, a time or a size.
    pub const MACHINE: Self = Self(1 << 10);
    /// A word such as "number", which leaves the meaning to the words around it.
    pub const NEUTRAL: Self = Self(1 << 11);

    /// A word such as "author".
    pub const CREDIT: Self = Self(1 << 12);

    /// The classes whose own names may be followed by "id", as in `tax_id`. A `phone_id` is a row's key instead.
    const NATIONAL: Self = Self(0b11_1111);
    pub const PERSONAL: Self = Self(0b1_1111_1111);

    pub fn has(self, any: Self) -> bool {
        self.0 & any.0 != 0
    }

    fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Cues {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Cues {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// A word in lower case, cut to a length that no word of interest reaches.
#[derive(Clone, Copy, Default)]
pub struct Word {
    letters: [u8; 24],
    length: usize,
    pub start: usize,
}

impl Word {
    /// The last word between `floor` and `end`. `camelCase` is two words.
    pub fn before(text: &str, floor: usize, end: usize) -> Option<Self> {
        let window = text.as_bytes().get(floor..end)?;
        let end = floor + window.iter().rposition(|byte| is_letter(*byte))? + 1;
        let mut start = end - 1;
        let capitals = at(text, start).is_ascii_uppercase();
        while start > floor && is_letter(back(text, start, 1)) {
            let (this, previous) = (at(text, start), back(text, start, 1));
            if this.is_ascii_uppercase() && (!capitals || previous.is_ascii_lowercase()) {
                break;
            }
            start -= 1;
        }
        let skipped = usize::from(follows_escape(text, start + 1));
        Some(Self { start, ..Self::new(text.as_bytes().get(start + skipped..end)?) })
    }

    fn new(spelling: &[u8]) -> Self {
        let mut word = Self::default();
        for (letter, byte) in word.letters.iter_mut().zip(spelling) {
            *letter = byte.to_ascii_lowercase();
        }
        Self { length: spelling.len().min(word.letters.len()), ..word }
    }

    pub fn letters(&self) -> &[u8] {
        self.letters.get(..self.length).unwrap_or_default()
    }

    fn cues(&self) -> Cues {
        match self.letters() {
            [b'p', b'e', b's', b'e', b'l', ..] => Cues::PESEL,
            b"nip" | b"nipu" | b"vat" | b"vatin" | b"vatid" | b"tax" | b"taxid" | b"podatkowy" => Cues::NIP,
            b"taxpayer" | b"tin" => Cues::NIP | Cues::SSN,
            b"regon" | b"regonu" => Cues::REGON,
            b"dowod" | b"dowodu" | b"dowodem" | b"osobisty" | b"osobistego" | b"idcard" | b"seria" => Cues::ID_CARD,
            b"identity" | b"dokument" | b"dokumentu" | b"document" => Cues::ID_CARD,
            b"national" | b"nationalid" => Cues::NATIONAL_CODE | Cues::PESEL | Cues::ID_CARD | Cues::SSN,
            b"nationalcode" | b"melli" | b"meli" | b"codemelli" | b"codemeli" | b"kodemelli" => Cues::NATIONAL_CODE,
            b"ssn" | b"ssns" | b"social" => Cues::SSN,
            b"card" | b"cards" | b"cardnumber" | b"creditcard" | b"cc" | b"ccn" | b"ccnum" | b"pan" | b"credit"
            | b"debit" | b"visa" | b"mastercard" | b"amex" | b"maestro" | b"karta" | b"karty" | b"karcie" => Cues::CARD,
            b"iban" | b"nrb" | b"account" | b"konto" | b"konta" | b"rachunek" | b"rachunku" | b"sheba" => Cues::ACCOUNT,
            b"phone" | b"phones" | b"phonenumber" | b"telephone" | b"tel" | b"mobile" | b"cellphone" | b"fax"
            | b"faks" | b"msisdn" | b"whatsapp" | b"landline" | b"hotline" | b"kom" | b"komorka" => Cues::PHONE,
            [b't', b'e', b'l', b'e', b'f', b'o', b'n', ..] => Cues::PHONE,
            b"call" | b"called" | b"calling" | b"calls" | b"dial" | b"ring" | b"text" | b"sms" | b"message"
            | b"messages" | b"reach" | b"reached" | b"contact" | b"answering" | b"answer" | b"registered" | b"desk"
            | b"office" | b"cell" | b"kontakt" => Cues::CALL,
            b"id" | b"ids" | b"uid" | b"uuid" | b"guid" | b"order" | b"orders" | b"ticket" | b"serial" | b"sn"
            | b"invoice" | b"ref" | b"reference" | b"tracking" | b"sku" | b"part" | b"imei" | b"hash" | b"checksum"
            | b"seq" | b"sequence" | b"offset" | b"cursor" | b"nonce" | b"seed" | b"trace" | b"span" | b"snowflake"
            | b"ts" | b"time" | b"timestamp" | b"date" | b"created" | b"updated" | b"expires" | b"epoch" | b"ms"
            | b"us" | b"ns" | b"count" | b"size" | b"bytes" | b"total" | b"amount" | b"version" | b"build"
            | b"inode" | b"txn" | b"zamowienie" => Cues::MACHINE,
            b"number" | b"numbers" | b"numer" | b"num" | b"no" | b"nr" | b"value" | b"values" | b"home" | b"work"
            | b"primary" => Cues::NEUTRAL,
            b"author" | b"authors" | b"maintainer" | b"maintainers" | b"contributors" | b"committer" => Cues::CREDIT,
            letters if letters.is_ascii() => Cues::NONE,
            letters => beyond_ascii(letters),
        }
    }
}

/// Stems, since these languages inflect, and punctuation outside ASCII is not split from a word.
fn beyond_ascii(word: &[u8]) -> Cues {
    const STEMS: &[(&str, Cues)] = &[
        ("dowód", Cues::ID_CARD),
        ("dowÓd", Cues::ID_CARD),
        ("tożsamo", Cues::ID_CARD),
        ("kartą", Cues::CARD),
        ("kartę", Cues::CARD),
        ("komórk", Cues::PHONE),
        ("zadzwo", Cues::CALL),
        ("dzwoń", Cues::CALL),
        ("zamówieni", Cues::MACHINE),
        ("ملی", Cues::NATIONAL_CODE),
        ("ملي", Cues::NATIONAL_CODE),
        ("کدمل", Cues::NATIONAL_CODE),
        ("كدمل", Cues::NATIONAL_CODE),
        ("کد\u{200c}مل", Cues::NATIONAL_CODE),
        ("کارت", Cues::CARD),
        ("شبا", Cues::ACCOUNT),
        ("تلفن", Cues::PHONE),
        ("موبایل", Cues::PHONE),
        ("همراه", Cues::PHONE),
        ("تماس", Cues::PHONE),
        ("سفارش", Cues::MACHINE),
    ];
    let marks = ["«", "„", "“", "\u{feff}", "\u{200f}"];
    let word = marks.iter().find_map(|mark| word.strip_prefix(mark.as_bytes())).unwrap_or(word);
    // A non-breaking space or a dash may follow a word that is otherwise ASCII.
    let ascii = word.iter().take_while(|byte| byte.is_ascii()).count();
    match (word.get(..ascii), word.get(ascii)) {
        (Some(head), None | Some(0xc2 | 0xe2 | 0xef)) => Word::new(head).cues(),
        _ => STEMS.iter().find(|(stem, _)| word.starts_with(stem.as_bytes())).map_or(Cues::NONE, |(_, cues)| *cues),
    }
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || !byte.is_ascii()
}

/// What the name of a field or column says.
pub fn of_name(name: &str) -> Cues {
    read_back(name, name.len().saturating_sub(64), name.len())
}

/// What the words that lead up to `start` say: those of its key if it is assigned to one, or else those on its line.
pub fn before(text: &str, start: usize) -> Cues {
    let gap = run_start(text, start, 24, |byte| byte.is_ascii_whitespace() || b"\"'\\".contains(&byte));
    let floor = if back(text, gap, 1) == b'=' {
        let key = run_start(text, gap - 1, 4, |byte| byte == b' ');
        run_start(text, key, 48, |byte| byte > b' ' && !b"&,;=".contains(&byte))
    } else {
        run_start(text, gap, 80, |byte| byte != b'\n')
    };
    read_back(text, floor, gap)
}

fn read_back(text: &str, floor: usize, mut end: usize) -> Cues {
    let mut all = Cues::NONE;
    let mut only_neutral = true;
    // A long name such as `FAX_JOB_STATUS_LIMIT` is about its last words.
    let phone_reach = if part(text, floor..end).contains('_') { 3 } else { 5 };
    for distance in 0..7 {
        let Some(word) = Word::before(text, floor, end) else { break };
        let mut cues = word.cues();
        let previous = || Word::before(text, floor, word.start).unwrap_or_default();
        if cues == Cues::MACHINE {
            if word.letters() == b"id" && previous().cues().has(Cues::NATIONAL) {
                cues = Cues::NONE;
            } else if only_neutral && !has_own_number(part(text, word.start..end)) {
                return Cues::MACHINE;
            } else {
                // What is said before "order" is about another number, unless a checksum shows otherwise.
                return all | read_national(text, floor, word.start);
            }
        } else if cues == Cues::CARD && previous().letters() == b"id" {
            cues |= Cues::ID_CARD;
        }
        only_neutral &= cues == Cues::NEUTRAL;
        all |= if distance < phone_reach { cues } else { cues.without(Cues::PHONE | Cues::CALL) };
        end = word.start;
    }
    if only_neutral { all } else { all.without(Cues::NEUTRAL) }
}

/// Whether a word is followed by a short number that it is about, as in "ticket 12: ". A long one begins a list.
fn has_own_number(phrase: &str) -> bool {
    let (_, tail) = phrase.split_once(' ').unwrap_or_default();
    (1..9).contains(&tail.bytes().filter(u8::is_ascii_digit).count())
}

fn read_national(text: &str, floor: usize, end: usize) -> Cues {
    let words = std::iter::successors(Word::before(text, floor, end), |word| Word::before(text, floor, word.start));
    Cues(words.take(3).fold(0, |all, word| all | word.cues().0) & (Cues::NATIONAL | Cues::CARD).0)
}

/// What the words after `end` say, as in "555 0100 (fax)". A key belongs to the value that follows it.
pub fn after(text: &str, mut end: usize, words: usize) -> Cues {
    let mut all = Cues::NONE;
    for _ in 0..words {
        let start = run_end(text, end, |byte| is_blank(byte) || matches!(byte, b'-' | b'('));
        end = run_end(text, start, is_letter);
        if end == start
            || matches!(at(text, end), b':' | b'=' | b'_')
            || at(text, end) != b'\n' && at(text, end + 1).is_ascii_digit()
        {
            break;
        }
        all |= Word::new(part(text, start..end).as_bytes()).cues();
    }
    all
}
