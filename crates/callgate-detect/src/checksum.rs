//! Check digits and other validity rules. Each function takes the values of the digits, not their characters.

fn weighted(digits: &[u8], weights: &[u32]) -> u32 {
    digits.iter().zip(weights).map(|(digit, weight)| u32::from(*digit) * weight).sum()
}

fn ends_in(digits: &[u8], check: u32) -> bool {
    digits.last().is_some_and(|last| u32::from(*last) == check)
}

/// The number that the first `count` digits spell.
pub fn leading(digits: &[u8], count: usize) -> u32 {
    digits.iter().take(count).fold(0, |number, digit| number * 10 + u32::from(*digit))
}

pub fn pesel(digits: &[u8]) -> bool {
    if digits.len() != 11 || !weighted(digits, &[1, 3, 7, 9, 1, 3, 7, 9, 1, 3, 1]).is_multiple_of(10) {
        return false;
    }
    let date = leading(digits, 6);
    let (month, day) = (date / 100 % 100, date % 100);
    // The month also carries the century, in steps of twenty.
    let year = date / 10_000 + if month >= 80 { 1800 } else { 1900 + month / 20 * 100 };
    let days = match month % 20 {
        1 | 3 | 5 | 7 | 8 | 10 | 12 => 31,
        4 | 6 | 9 | 11 => 30,
        2 => 28 + u32::from(year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400))),
        _ => 0,
    };
    (1..=days).contains(&day)
}

pub fn nip(digits: &[u8]) -> bool {
    digits.len() == 10 && ends_in(digits, weighted(digits, &[6, 5, 7, 2, 3, 4, 5, 6, 7]) % 11)
}

pub fn regon(digits: &[u8]) -> bool {
    match digits.len() {
        9 => ends_in(digits, weighted(digits, &[8, 9, 2, 3, 4, 5, 6, 7]) % 11 % 10),
        14 => {
            digits.get(..9).is_some_and(regon)
                && ends_in(digits, weighted(digits, &[2, 4, 8, 5, 0, 9, 7, 3, 6, 1, 2, 4, 8]) % 11 % 10)
        }
        _ => false,
    }
}

/// A Polish identity card, whose first digit checks the three letters of its series and the other five digits.
pub fn id_card(series: &str, digits: &[u8]) -> bool {
    let letters: u32 = series.chars().filter_map(|letter| letter.to_digit(36)).zip([7, 3, 1]).map(|(a, b)| a * b).sum();
    digits.len() == 6 && (letters + weighted(digits, &[9, 7, 3, 1, 7, 3])).is_multiple_of(10)
}

/// An Iranian national code. Ten equal digits pass the check, and are what people type in place of one.
pub fn national_code(digits: &[u8]) -> bool {
    let remainder = weighted(digits, &[10, 9, 8, 7, 6, 5, 4, 3, 2]) % 11;
    digits.len() == 10 && !all_equal(digits) && ends_in(digits, if remainder < 2 { remainder } else { 11 - remainder })
}

pub fn all_equal(digits: &[u8]) -> bool {
    digits.iter().all(|digit| Some(digit) == digits.first())
}

pub fn ssn(digits: &[u8]) -> bool {
    let number = leading(digits, 9);
    let (area, group, serial) = (number / 1_000_000, number / 10_000 % 100, number % 10_000);
    digits.len() == 9 && !matches!(area, 0 | 666 | 900..) && group != 0 && serial != 0
}

pub fn luhn(digits: &[u8]) -> bool {
    let value =
        |(place, digit): (usize, &u8)| u32::from(if place % 2 == 0 { *digit } else { digit * 2 % 10 + digit / 5 });
    digits.iter().rev().enumerate().map(value).sum::<u32>().is_multiple_of(10)
}

/// Whether a large card network issues numbers of this length with this beginning.
pub fn card_network(digits: &[u8]) -> bool {
    matches!(
        (digits.len(), leading(digits, 4)),
        (16, 4000..=5599 | 2221..=2720 | 3528..=3589 | 6011 | 6037 | 6200..=6299 | 6440..=6599)
            | (15, 3400..=3499 | 3700..=3799)
    )
}

/// The remainder that an IBAN is checked by. Letters have the values 10 to 35.
pub fn mod_97(values: impl Iterator<Item = u8>) -> u32 {
    values.fold(0, |remainder, value| (remainder * if value < 10 { 10 } else { 100 } + u32::from(value)) % 97)
}
