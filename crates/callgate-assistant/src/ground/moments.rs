//! Dates and times as people write them, each with only the parts that it names.

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{Timestamp, ToSpan};

use super::numbers::lookup;
use super::tokens::{Gap, Token};

/// A short name needs a day or a year beside it.
const MONTHS: &[(i16, &str)] = &[
    (1, "january styczen styczniu stycznia jan sty"),
    (2, "february luty lutym lutego feb lut"),
    (3, "march marzec marcu marca mar"),
    (4, "april kwiecien kwietniu kwietnia apr kwi"),
    (5, "may maj maju maja"),
    (6, "june czerwiec czerwcu czerwca jun cze"),
    (7, "july lipiec lipcu lipca jul lip"),
    (8, "august sierpien sierpniu sierpnia aug sie"),
    (9, "september wrzesien wrzesniu wrzesnia sep sept wrz"),
    (10, "october pazdziernik pazdzierniku pazdziernika oct paz"),
    (11, "november listopad listopadzie listopada nov lis"),
    (12, "december grudzien grudniu grudnia dec gru"),
];

const WEEKDAYS: &[(i16, &str)] = &[
    (1, "monday poniedzialek poniedzialku"),
    (2, "tuesday wtorek wtorku"),
    (3, "wednesday sroda srode srody"),
    (4, "thursday czwartek czwartku"),
    (5, "friday piatek piatku"),
    (6, "saturday sobota sobote soboty"),
    (7, "sunday niedziela niedziele niedzieli"),
];

const DAYS_AHEAD: &[(i8, &str)] =
    &[(-2, "przedwczoraj"), (-1, "yesterday wczoraj"), (0, "today tonight dzis dzisiaj"), (1, "tomorrow jutro")];

const OFFSETS: &[(i32, &str)] = &[(0, "z utc gmt"), (3600, "cet"), (7200, "cest")];

/// Words that may stand between the parts of one moment.
const FILLERS: &str = "at on of the o godz godzinie godziny r roku w dnia about around okolo ok";

/// Year, month, day, weekday, hour, minute and second.
type Parts = [Option<i16>; 7];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Moment {
    pub parts: Parts,
    pub zone: Option<Zone>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    /// Seconds east of UTC.
    Fixed(i32),
    Local,
}

impl Moment {
    pub fn date(year: Option<i16>, month: Option<i16>, day: Option<i16>) -> Self {
        Self { parts: [year, month, day, None, None, None, None], zone: None }
    }

    fn of(time: DateTime) -> Self {
        let weekday = time.weekday().to_monday_one_offset();
        let [month, day, weekday, hour, minute, second] =
            [time.month(), time.day(), weekday, time.hour(), time.minute(), time.second()]
                .map(|part| Some(part.into()));
        Self { parts: [Some(time.year()), month, day, weekday, hour, minute, second], zone: None }
    }

    pub fn at(time: Timestamp) -> Self {
        Self { zone: Some(Zone::Fixed(0)), ..Self::of(Offset::UTC.to_datetime(time)) }
    }

    fn civil(self) -> Option<DateTime> {
        let [year, month, day, _, clock @ ..] = self.parts;
        let [hour, minute, second] = clock.map(|part| i8::try_from(part.unwrap_or(0)).unwrap_or(-1));
        DateTime::new(year?, month?.try_into().ok()?, day?.try_into().ok()?, hour, minute, second, 0).ok()
    }

    /// One with no zone is taken to be local.
    pub fn instant(self, local: &TimeZone) -> Option<Timestamp> {
        match self.zone {
            Some(Zone::Fixed(seconds)) => Offset::from_seconds(seconds).ok()?.to_timestamp(self.civil()?).ok(),
            _ => local.to_timestamp(self.civil()?).ok(),
        }
    }

    /// Whether `found` may be written as this. A time with a zone may be given as it stands, in UTC, or as local time.
    pub fn describes(self, found: Self, local: &TimeZone) -> bool {
        let fits = |shown: Self| self.parts.iter().zip(shown.parts).all(|(own, part)| own.is_none() || *own == part);
        let weekday = found.civil().and_then(|time| Self::of(time).parts[3]);
        let as_written = found.joined(Self { parts: [None, None, None, weekday, None, None, None], zone: None });
        let as_written = as_written.unwrap_or(found);
        let Some(instant) = found.instant(local).filter(|_| found.zone.is_some()) else { return fits(as_written) };
        let in_zone = |offset: Offset| fits(Self::of(offset.to_datetime(instant)));
        match self.zone {
            Some(Zone::Fixed(seconds)) => Offset::from_seconds(seconds).is_ok_and(in_zone),
            Some(Zone::Local) => in_zone(local.to_offset(instant)),
            None => fits(as_written) || in_zone(local.to_offset(instant)) || in_zone(Offset::UTC),
        }
    }

    /// Nothing if both name the same part.
    fn joined(mut self, other: Self) -> Option<Self> {
        for (own, part) in self.parts.iter_mut().zip(other.parts).filter(|(_, part)| part.is_some()) {
            own.is_none().then(|| *own = part)?;
        }
        Some(Self { zone: self.zone.or(other.zone), ..self })
    }

    pub fn has_time(self) -> bool {
        self.parts[4].is_some()
    }
}

fn number(text: &str, lengths: std::ops::RangeInclusive<usize>, most: i16) -> Option<i16> {
    let is_digits = lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|number| is_digits && *number <= most)
}

pub(super) fn year(text: &str) -> Option<i16> {
    number(text, 4..=4, 2200).filter(|year| *year >= 1900)
}

pub(super) fn day(text: &str) -> Option<i16> {
    let bare = ["st", "nd", "rd", "th", "-go"].iter().find_map(|ending| text.strip_suffix(ending)).unwrap_or(text);
    number(bare, 1..=2, 31).filter(|day| *day > 0)
}

/// The readings of one token that is a date, a time or both. `01/02/2027` has two.
pub(super) fn written(text: &str) -> impl Iterator<Item = Moment> + use<> {
    let starts_well = text.len() <= 40 && text.starts_with(|c: char| c.is_ascii_digit());
    let readings = match text.split_at_checked("2027-01-31".len()) {
        _ if !starts_well => [None; 2],
        Some((date, time)) if let Some(time) = time.strip_prefix('t').and_then(clock) => {
            dates(date).map(|date| date?.joined(time))
        }
        _ => clock(text).map_or_else(|| dates(text), |time| [Some(time), None]),
    };
    readings.into_iter().flatten()
}

fn dates(text: &str) -> [Option<Moment>; 2] {
    let month = |text| number(text, 1..=2, 12).filter(|month| *month > 0).or_else(|| lookup(MONTHS, text));
    let date = |year: Option<i16>, m, d| Some(Moment::date(Some(year?), Some(month(m)?), Some(day(d)?)));
    let mark = text.chars().find(|c| "-./".contains(*c)).unwrap_or('-');
    match *Vec::from_iter(text.split(mark)).as_slice() {
        [y, m, d] if y.len() == 4 => [date(year(y), m, d), None],
        [d, m, y] if mark == '/' => {
            let year = year(y).or(number(y, 2..=2, 99).map(|year| 2000 + year));
            [date(year, m, d), date(year, d, m)]
        }
        [d, m, y] => [date(year(y), m, d), None],
        [y, m] if mark == '-' && m.len() == 2 => {
            [year(y).zip(month(m)).map(|(y, m)| Moment::date(Some(y), Some(m), None)), None]
        }
        _ => [None; 2],
    }
}

/// `14:05`, `14:05:09.5z`, `14:05+01:00`, `2:05pm` or `2pm`.
fn clock(text: &str) -> Option<Moment> {
    let (digits, ending) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != ':' && c != '.').unwrap_or(text.len()));
    let mut parts = digits.splitn(3, ':');
    let (hour, minute, second) = (number(parts.next()?, 1..=2, 24)?, parts.next(), parts.next());
    let sixtieth = |part: Option<&str>| part.map_or(Some(None), |text| number(text, 2..=2, 60).map(Some));
    let second = sixtieth(second.map(|text| text.split_once('.').map_or(text, |(whole, _)| whole)))?;
    let time = Moment { parts: [None, None, None, None, Some(hour), sixtieth(minute)?, second], zone: None };
    match ending {
        _ if let Some(time) = in_half_of_day(time, ending) => Some(time),
        _ if minute.is_none() => None,
        "" => Some(time),
        // `10:00-12:00` is a range.
        _ if ending.starts_with('-') && second.is_none() => None,
        _ => Some(Moment { zone: Some(zone(ending)?), ..time }),
    }
}

fn in_half_of_day(mut time: Moment, word: &str) -> Option<Moment> {
    let added = lookup(&[(0, "am a.m"), (12, "pm p.m")], word)?;
    time.parts[4] = Some(time.parts[4].filter(|hour| (1..=12).contains(hour))? % 12 + added);
    Some(time)
}

fn zone(text: &str) -> Option<Zone> {
    let (name, shift) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let base = lookup(OFFSETS, name).or((name.is_empty() && !shift.is_empty()).then_some(0))?;
    let digits = shift.get(1..).unwrap_or("0").replace(':', "");
    let (hours, minutes) = digits.split_at_checked(digits.len().min(2))?;
    let minutes = if minutes.is_empty() { 0 } else { number(minutes, 2..=2, 59)? };
    let seconds = i32::from(number(hours, 1..=2, 14)?) * 3600 + i32::from(minutes) * 60;
    Some(Zone::Fixed(base + if shift.starts_with('-') { -seconds } else { seconds }))
}

/// The readings of the moment that starts at a token, and how many tokens it takes. `today` is the local date.
pub(super) fn leading(tokens: &[Token], start: usize, today: Date) -> Option<(Vec<Moment>, usize)> {
    let (mut readings, mut end) = part(tokens, start, today)?;
    loop {
        let follows = |at: usize| {
            tokens
                .get(at)
                .filter(|token| token.gap <= Gap::Comma || tokens.get(at - 1).is_some_and(|last| last.is("r")))
        };
        let next = (end..end + 4).find(|at| follows(*at).is_none_or(|token| !token.is(FILLERS))).unwrap_or(end);
        let Some(token) = follows(next) else { break };
        let has_time = readings.iter().all(|reading| reading.has_time());
        let named = zone(&token.text).filter(|_| next == end).or(token.is("local lokalnego").then_some(Zone::Local));
        let (more, after) = match named {
            Some(zone) if has_time && token.text != "z" => {
                (vec![Moment { zone: Some(zone), ..Moment::default() }], next + 1)
            }
            _ if has_time
                && token.is("czasu")
                && tokens.get(next + 1).is_some_and(|word| word.is("lokalnego polskiego")) =>
            {
                (vec![Moment { zone: Some(Zone::Local), ..Moment::default() }], next + 2)
            }
            // "Warsaw time" is taken for the manifest's zone.
            _ if has_time && token.is_capital && tokens.get(next + 1).is_some_and(|word| word.is("time")) => {
                (vec![Moment { zone: Some(Zone::Local), ..Moment::default() }], next + 2)
            }
            _ => part(tokens, next, today).unwrap_or_default(),
        };
        let joined = Vec::from_iter(readings.iter().flat_map(|one| more.iter().filter_map(|other| one.joined(*other))));
        if joined.is_empty() {
            break;
        }
        (readings, end) = (joined, after);
    }
    // "Today" alone is a manner of speaking.
    let is_vague = end == start + 1 && lookup(DAYS_AHEAD, &tokens.get(start)?.text).is_some();
    (!is_vague).then_some((readings, end - start))
}

/// A date, a weekday or a time of day, and the token after it.
fn part(tokens: &[Token], at: usize, today: Date) -> Option<(Vec<Moment>, usize)> {
    let first = tokens.get(at)?;
    let next = |ahead: usize| tokens.get(at + ahead).filter(|token| token.gap == Gap::Space);
    let year_at = |ahead: usize| year(&tokens.get(at + ahead).filter(|token| token.gap <= Gap::Comma)?.text);
    // "May" and "się" are other words too.
    let month = |token: &Token, has_year: bool| {
        lookup(MONTHS, &token.text).filter(|_| has_year || token.is_capital || !token.is("may sie mar lis maja"))
    };
    let is_hour = at.checked_sub(1).and_then(|at| tokens.get(at)).is_some_and(|token| token.is("godz godzinie o"));
    let dotted = || clock(&first.text.replace('.', ":")).filter(|_| is_hour);
    let with_half =
        next(1).and_then(|word| clock(&format!("{}{}", first.text, word.text)).filter(|_| word.is("am pm a.m p.m")));
    let readings = Vec::from_iter(written(&first.text).chain(dotted()));
    let of = usize::from(next(1).is_some_and(|word| word.is("of")));
    let (moment, length) = match () {
        () if let Some(time) = with_half => (time, 2),
        () if !readings.is_empty() => return Some((readings, at + 1)),
        () if let Some(day) = day(&first.text) => {
            let year = year_at(2 + of);
            (
                Moment::date(
                    year,
                    Some(month(next(1 + of)?, year.is_some() || first.text.len() > 2 || next(1)?.is("maja"))?),
                    Some(day),
                ),
                2 + of + usize::from(year.is_some()),
            )
        }
        () if let Some(number) = month(first, year_at(1).is_some()) => match next(1).and_then(|token| day(&token.text))
        {
            Some(day) => (Moment::date(year_at(2), Some(number), Some(day)), 2 + usize::from(year_at(2).is_some())),
            None if year_at(1).is_some() => (Moment::date(year_at(1), Some(number), None), 2),
            None if first.text.len() > 3 && !first.is("maja sept") => (Moment::date(None, Some(number), None), 1),
            None => return None,
        },
        () if let Some(weekday) = lookup(WEEKDAYS, &first.text) => {
            (Moment { parts: [None, None, None, Some(weekday), None, None, None], zone: None }, 1)
        }
        () => {
            let date = today.checked_add(lookup(DAYS_AHEAD, &first.text)?.days()).ok()?;
            (Moment::date(Some(date.year()), Some(date.month().into()), Some(date.day().into())), 1)
        }
    };
    Some((vec![moment], at + length))
}
