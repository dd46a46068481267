//! Numbers and lengths of time, in digits and in English and Polish words.

use bigdecimal::BigDecimal;

use super::tokens::{Gap, Token, is_among};

const MOST_DIGITS: usize = 100;

const WORDS: &[(u32, &str)] = &[
    (0, "zero"),
    (1, "one jeden jedna jedno jednego jednej jednym jednemu"),
    (2, "two twice dwukrotnie dwa dwie dwaj dwoje dwoch dwom dwoma dwiema dwu"),
    (3, "three thrice trzykrotnie trzy trzej troje trzech trzem trzema"),
    (4, "four cztery czterej czworo czterech czterem czterema"),
    (5, "five piec pieciu piecioma"),
    (6, "six szesc szesciu szescioma"),
    (7, "seven siedem siedmiu siedmioma"),
    (8, "eight osiem osmiu osmioma"),
    (9, "nine dziewiec dziewieciu dziewiecioma"),
    (10, "ten dziesiec dziesieciu dziesiecioma"),
    (11, "eleven jedenascie jedenastu jedenastoma"),
    (12, "twelve dozen dwanascie dwunastu dwunastoma tuzin"),
    (13, "thirteen trzynascie trzynastu"),
    (14, "fourteen czternascie czternastu"),
    (15, "fifteen pietnascie pietnastu"),
    (16, "sixteen szesnascie szesnastu"),
    (17, "seventeen siedemnascie siedemnastu"),
    (18, "eighteen osiemnascie osiemnastu"),
    (19, "nineteen dziewietnascie dziewietnastu"),
    (20, "twenty dwadziescia dwudziestu"),
    (30, "thirty trzydziesci trzydziestu"),
    (40, "forty czterdziesci czterdziestu"),
    (50, "fifty piecdziesiat piecdziesieciu"),
    (60, "sixty szescdziesiat szescdziesieciu"),
    (70, "seventy siedemdziesiat siedemdziesieciu"),
    (80, "eighty osiemdziesiat osiemdziesieciu"),
    (90, "ninety dziewiecdziesiat dziewiecdziesieciu"),
    (100, "sto stu"),
    (200, "dwiescie dwustu"),
    (300, "trzysta trzystu"),
    (400, "czterysta czterystu"),
    (500, "piecset pieciuset"),
    (600, "szescset szesciuset"),
    (700, "siedemset siedmiuset"),
    (800, "osiemset osmiuset"),
    (900, "dziewiecset dziewieciuset"),
];

const SCALES: &[(u32, &str)] = &[
    (100, "hundred"),
    (1000, "thousand tys tysiac tysiaca tysiace tysiecy"),
    (1_000_000, "million mln milion miliona miliony milionow"),
    (1_000_000_000, "billion mld miliard miliardy miliardow"),
];

const SPANS: &[(f64, &str)] = &[
    (0.001, "ms millisecond milliseconds millis milisekund milisekundy"),
    (1.0, "s sec secs second seconds sek sekunda sekunde sekundy sekund sekundach"),
    (60.0, "m min mins minute minutes minuta minute minuty minut minutach"),
    (3600.0, "h hr hrs hour hours godz godzina godzine godziny godzin godzinach godzinnym"),
    (86_400.0, "d day days dzien dnia dni dniach doba dobe doby dob"),
    (604_800.0, "week weeks tydzien tygodnia tygodnie tygodni tygodniach"),
    (2_592_000.0, "month months miesiac miesiaca miesiace miesiecy miesiacach"),
    (31_536_000.0, "year years lata lat latach"),
];

/// What may be written onto a number without making it a name.
const UNITS: &str = "st nd rd th x k b kb mb gb tb kib mib gib tib bps kbps mbps gbps hz khz mhz ghz v w kw c f km cm mm kg zl \
    db dbm pln eur usd gbp chf";

/// The readings of a number in digits. `1,234` has two.
pub(super) fn digits(text: &str) -> Option<Vec<BigDecimal>> {
    let (sign, body) = text.split_at(text.starts_with('-').into());
    if body.len() > MOST_DIGITS || !body.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let read = |point: char| {
        let (whole, fraction) =
            body.split_once(point).map_or((body, None), |(whole, fraction)| (whole, Some(fraction)));
        let groups = Vec::from_iter(whole.split([if point == '.' { ',' } else { '.' }, '\'', ' ']));
        let is_grouped = match groups.as_slice() {
            [first, others @ ..] if !others.is_empty() => {
                first.len() <= 3 && !first.starts_with('0') && others.iter().all(|group| group.len() == 3)
            }
            _ => true,
        };
        let is_sound = is_grouped && groups.iter().copied().chain(fraction).all(is_digits);
        let fraction = fraction.map(|digits| format!(".{digits}")).unwrap_or_default();
        is_sound.then(|| format!("{sign}{}{fraction}", groups.concat()).parse().ok())?
    };
    let mut readings = Vec::from_iter(['.', ','].into_iter().filter_map(read));
    readings.dedup();
    Some(readings).filter(|readings| !readings.is_empty())
}

/// A number, and the unit that is written onto it: `5`, `24h`, `15-minute`, `2gb`.
pub(super) fn with_unit(text: &str) -> Option<(Vec<BigDecimal>, &str)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let is_known = unit.is_empty() || is_among(unit, UNITS) || seconds_in(unit).is_some();
    let scale = if unit == "k" { 1000 } else { 1 };
    let readings = digits(number.trim_end_matches('-')).filter(|_| is_known)?;
    Some((readings.into_iter().map(|reading| reading * scale).collect(), unit))
}

pub(super) fn seconds_in(unit: &str) -> Option<f64> {
    lookup(SPANS, unit)
}

pub(super) fn is_word(word: &str) -> bool {
    lookup(WORDS, word).or_else(|| lookup(SCALES, word)).is_some()
}

pub(super) fn lookup<T: Copy>(table: &[(T, &str)], word: &str) -> Option<T> {
    table.iter().find(|(_, words)| words.contains(word) && is_among(word, words)).map(|(value, _)| *value)
}

/// The number that these tokens start with: its readings, its unit if that is written on, and how many tokens it takes.
pub(super) fn leading(tokens: &[Token], is_polish: bool) -> Option<(Vec<BigDecimal>, String, usize)> {
    let first = tokens.first()?;
    if first.text.starts_with(char::is_alphabetic) {
        return in_words(tokens, is_polish).map(|(number, length)| (vec![number.into()], String::new(), length));
    }
    let (mut text, mut length) = (first.text.clone(), 1);
    let follows = |at: usize| tokens.get(at).filter(|next| next.gap == Gap::Space);
    while let Some(next) = follows(length)
        && !text.contains(['.', ','])
        && with_unit(&format!("{text} {}", next.text)).is_some()
    {
        (text, length) = (format!("{text} {}", next.text), length + 1);
    }
    let (readings, unit) = with_unit(&text)?;
    let scale = follows(length).and_then(|next| lookup(SCALES, &next.text));
    let scaled = readings.into_iter().map(|reading| reading * scale.unwrap_or(1)).collect();
    Some((scaled, unit.to_owned(), length + usize::from(scale.is_some())))
}

fn in_words(tokens: &[Token], is_polish: bool) -> Option<(u64, usize)> {
    let (mut total, mut part, mut room, mut length) = (0_u64, 0_u64, u64::MAX, 0);
    for (at, token) in tokens.iter().enumerate().take(20).take_while(|(at, token)| *at == 0 || token.gap == Gap::Space)
    {
        match (lookup(WORDS, &token.text).map(u64::from), lookup(SCALES, &token.text).map(u64::from)) {
            // The Polish for "this".
            _ if is_polish && token.text == "ten" => break,
            (Some(value), _) if value < room => {
                part += value;
                room = [100, 10].into_iter().find(|step| value >= 20 && value % step == 0).unwrap_or(0);
            }
            (_, Some(100)) if part < 100 => (part, room) = (part.max(1) * 100, 100),
            (_, Some(scale)) => {
                (total, part, room) = (total.saturating_add(part.max(1).saturating_mul(scale)), 0, scale)
            }
            _ if token.text == "and" && at > 0 && room >= 100 => continue,
            _ => break,
        }
        length = at + 1;
    }
    (length > 0).then_some((total.saturating_add(part), length))
}
