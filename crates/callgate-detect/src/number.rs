//! Decides what a number is, from its checksum, its layout and the words around it.

use std::cell::OnceCell;

use crate::bytes::{at, back, is_word, part, run_end, run_start, starts_word};
use crate::cues::{self, Cues};
use crate::found::{Found, Kind};
use crate::numeral::{self, Numeral};
use crate::{checksum, iban, phone};

/// The digits of an identity card; everything else has more.
pub const FEWEST_DIGITS: usize = 6;

/// The cues for a number. Reading them costs more than a checksum, so it waits until they are asked for.
pub struct Context<'a> {
    pub text: &'a str,
    start: usize,
    field: Cues,
    near: OnceCell<Cues>,
}

impl Context<'_> {
    pub fn cues(&self) -> Cues {
        *self.near.get_or_init(|| match cues::before(self.text, self.start) {
            Cues::MACHINE => Cues::MACHINE,
            Cues::NONE if self.start == 0 => self.field,
            // A field's name can vouch for a number inside a sentence, but says nothing against one.
            near if self.field.has(Cues::PERSONAL) => near | self.field,
            near => near,
        })
    }

    fn names(&self, class: Cues, numeral: &Numeral) -> bool {
        self.cues().has(class) || !self.is_machine() && cues::after(self.text, numeral.end(), 3).has(class)
    }

    pub fn is_machine(&self) -> bool {
        self.cues().has(Cues::MACHINE)
    }
}

/// Judges the number whose first digit is at `start`. Without a hit, says where the next number can begin.
pub fn find(text: &str, start: usize, field: Cues) -> Result<Found, usize> {
    let context = Context { text, start, field, near: OnceCell::new() };
    if !starts_word(text, start) {
        return with_letters(&context).ok_or_else(|| run_end(text, start, is_word));
    }
    let mut numeral = Numeral::read(text, start);
    let mut next = numeral.end();
    if numeral.digits().len() >= FEWEST_DIGITS && is_continuation(text, start) {
        return Err(run_end(text, start, is_word));
    }
    let mut whole = true;
    while numeral.digits().len() >= FEWEST_DIGITS {
        let bounded = ends_here(text, numeral.end());
        let identity = bounded.then(|| identity(&numeral, &context, whole)).flatten();
        if let Some(found) = identity.or_else(|| phone::find(&numeral, &context, bounded)) {
            return Ok(found);
        }
        next = numeral.end();
        numeral.shorten();
        whole = false;
    }
    Err(if numeral.digits().is_empty() { next } else { start })
}

/// Whether the number is the tail of a decimal fraction, a version, a UUID or the like.
fn is_continuation(text: &str, start: usize) -> bool {
    match back(text, start, 1) {
        b'.' => back(text, start, 2).is_ascii_digit(),
        b'-' => {
            part(text, run_start(text, start - 1, 8, is_word)..start).contains(|digit: char| digit.is_ascii_digit())
        }
        _ => numeral::follows_digit(text, start),
    }
}

fn ends_here(text: &str, end: usize) -> bool {
    match at(text, end) {
        b'.' => !at(text, end + 1).is_ascii_digit(),
        b'-' => !part(text, end..run_end(text, end + 1, is_word)).contains(|digit: char| digit.is_ascii_digit()),
        byte => !byte.is_ascii_alphanumeric(),
    }
}

fn identity(numeral: &Numeral, context: &Context<'_>, whole: bool) -> Option<Found> {
    let digits = numeral.digits();
    let named = |class| context.names(class, numeral);
    let class = match digits.len() {
        _ if numeral.separators(b')') > 0 || matches!(numeral.separators(b'.'), 1) => return None,
        6 => return id_card(numeral, context),
        9 if checksum::regon(digits) && named(Cues::REGON) => "regon",
        9 if checksum::ssn(digits) && is_ssn(numeral, context) => "ssn",
        10 if checksum::nip(digits) && named(Cues::NIP) => "nip",
        10 if checksum::national_code(digits) && named(Cues::NATIONAL_CODE) => "national-code",
        11 if checksum::pesel(digits) && named(Cues::PESEL) => "pesel",
        14 if checksum::regon(digits) && named(Cues::REGON) => "regon",
        12..=19 if checksum::luhn(digits) && is_card(numeral, context, whole) => "card",
        26 if iban::is_polish_account(digits) && (numeral.layout() == 2_444_444 || named(Cues::ACCOUNT)) => "iban",
        _ => return None,
    };
    Some(Found::new(numeral.start..numeral.end(), Kind::Plain(class)))
}

fn is_ssn(numeral: &Numeral, context: &Context<'_>) -> bool {
    let dashed = numeral.layout() == 324 && numeral.separators(b'-') == 2;
    let vouched = dashed && !context.cues().has(Cues::MACHINE | Cues::PHONE) && stands_alone(numeral, context.text);
    vouched || matches!(numeral.layout(), 9 | 324) && context.names(Cues::SSN, numeral)
}

fn is_card(numeral: &Numeral, context: &Context<'_>, whole: bool) -> bool {
    let (digits, text) = (numeral.digits(), context.text);
    let printed = matches!(numeral.layout(), 4444 | 465 | 464 | 44443);
    if context.cues().has(Cues::CARD) {
        // No card begins with 14 to 17 or 19, and times in milliseconds do.
        return !checksum::all_equal(digits) && !matches!(checksum::leading(digits, 2), 14..=17 | 19);
    }
    // Four groups out of a longer row of four-digit numbers are not a card.
    let row = |index| (0..4).all(|place| at(text, usize::wrapping_add(index, place)).is_ascii_digit());
    let after_row = back(text, numeral.start, 1) == b' ' && row(numeral.start.wrapping_sub(5));
    let in_row = printed && (after_row || !whole && row(numeral.end() + 1));
    let plausible = if printed { !in_row } else { !numeral.is_grouped() && !context.is_machine() };
    plausible && checksum::card_network(digits) && stands_alone(numeral, text)
}

/// Whether nothing ties the number to a name, a path or a sign.
pub fn stands_alone(numeral: &Numeral, text: &str) -> bool {
    !matches!(back(text, numeral.start, 1), b'-' | b'_' | b'/' | b'.')
        && !matches!(at(text, numeral.end()), b'_' | b'/')
}

/// Numbers that begin with letters, and those written hard against their name, such as `PESEL44051401359`.
fn with_letters(context: &Context<'_>) -> Option<Found> {
    let (text, digits) = (context.text, context.start);
    let mut start = run_start(text, digits, 7, |byte| byte.is_ascii_alphabetic());
    start += usize::from(crate::bytes::follows_escape(text, start + 1));
    if !starts_word(text, start) || digits < start + 2 {
        return None;
    } else if let Some(end) = iban::end(text, start) {
        return Some(Found::new(start..end, Kind::Plain("iban")));
    }
    // Three letters are a card's series or a name such as NIP; hexadecimal text has many runs of two.
    if digits == start + 2 && part(text, start..digits) != "PL" {
        return None;
    }
    let mut numeral = Numeral::read(text, digits);
    while numeral.digits().len() >= FEWEST_DIGITS {
        if ends_here(text, numeral.end()) {
            if part(text, start..digits) == "PL" && checksum::nip(numeral.digits()) && !context.is_machine() {
                return Some(Found::new(start..numeral.end(), Kind::Plain("nip")));
            }
            let named = numeral.digits().len() == 6 || cues::of_name(part(text, start..digits)).has(Cues::PERSONAL);
            if named && let Some(found) = identity(&numeral, context, true) {
                return Some(found);
            }
        }
        numeral.shorten();
    }
    None
}

fn id_card(numeral: &Numeral, context: &Context<'_>) -> Option<Found> {
    let text = context.text;
    let end = numeral.start - usize::from(back(text, numeral.start, 1) == b' ');
    let start = end.checked_sub(3)?;
    let series = text.get(start..end).filter(|series| series.bytes().all(|byte| byte.is_ascii_alphabetic()))?;
    let valid = starts_word(text, start) && !numeral.is_grouped() && checksum::id_card(series, numeral.digits());
    let context = Context { start, near: OnceCell::new(), ..*context };
    (valid && context.names(Cues::ID_CARD, numeral)).then(|| Found::new(start..numeral.end(), Kind::Plain("id-card")))
}
