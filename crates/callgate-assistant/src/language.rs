//! Tells a question's language, and holds everything that the application itself says in each.

use callgate_evidence::exchange::{Figure, How, Lookup, Standing, cell_text};
use callgate_policy::manifest::Language;
use callgate_policy::text::clipped;

use crate::ground::tokens::{Token, tokens};

const POLISH: &str = "co czy ile jak jaki jakie jaka ktory ktore ktora kto gdzie kiedy dlaczego jest sa nie na w z dla mnie mi \
    moje mojej moim moich mam mamy pokaz podaj prosze sie oraz od po przez byl bylo byly dziala dzis dzisiaj wczoraj zamknij \
    usun zrestartuj otwarte otwartych zgloszenie zgloszenia zgloszen zdarzenia zdarzen hosty hostow awarie lista";

const ENGLISH: &str = "what which who where when why how many much is are was were the of at in my me show list any there and \
    for with from has have please down open close ticket tickets events hosts last today";

/// Nothing where the words do not tell.
pub fn of(text: &str) -> Option<Language> {
    of_tokens(text, &tokens(text))
}

pub(crate) fn of_tokens(text: &str, tokens: &[Token]) -> Option<Language> {
    let count = |words| tokens.iter().filter(|token| token.is(words)).count();
    // An English question may hold a Polish name, so accents only tip the scales.
    let accents = usize::from(text.contains(|c| "ąćęłńśźżĄĆĘŁŃŚŹŻ".contains(c)));
    match (2 * count(POLISH) + accents).cmp(&(2 * count(ENGLISH))) {
        std::cmp::Ordering::Greater => Some(Language::Polish),
        std::cmp::Ordering::Less => Some(Language::English),
        std::cmp::Ordering::Equal => None,
    }
}

/// Why a question got no answer from the model.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mishap {
    Unreachable,
    Late,
    Erred,
    Garbled,
    TooLarge,
}

#[derive(Clone, Copy)]
pub struct Phrases(pub Language);

impl Phrases {
    pub fn pick<T>(self, english: T, polish: T) -> T {
        if self.0 == Language::Polish { polish } else { english }
    }

    pub(crate) fn no_tool(self, offered: &[String]) -> String {
        let lead = self.pick(
            "None of my tools answers this, so I cannot say anything about it.",
            "Żadne z moich narzędzi nie odpowiada na to pytanie, więc nie mogę nic na ten temat powiedzieć.",
        );
        match offered {
            [] => lead.to_owned(),
            tools => format!("{lead} {} {}.", self.pick("I can look up:", "Mogę sprawdzić:"), tools.join("; ")),
        }
    }

    pub(crate) fn cannot_change(self, hint: Option<&str>) -> String {
        let lead = self.pick(
            "I can only read. I cannot change anything, and nothing was changed.",
            "Mam dostęp tylko do odczytu. Nie mogę niczego zmienić i nic nie zostało zmienione.",
        );
        format!("{lead} {}", hint.unwrap_or_default()).trim_end().to_owned()
    }

    pub(crate) fn withheld(self) -> &'static str {
        self.pick(
            "The model's answer was withheld, because it stated something that the results do not show. The results follow.",
            "Odpowiedź modelu została wstrzymana, bo zawierała coś, czego nie ma w wynikach. Poniżej są same wyniki.",
        )
    }

    pub(crate) fn no_data(self) -> &'static str {
        self.pick(
            "I cannot answer, because some of the data could not be read.",
            "Nie mogę odpowiedzieć, bo części danych nie udało się odczytać.",
        )
    }

    pub(crate) fn mishap(self, mishap: Mishap) -> String {
        let cause = match mishap {
            Mishap::Unreachable => self.pick("the model cannot be reached", "nie można połączyć się z modelem"),
            Mishap::Late => self.pick("the time limit ran out", "minął limit czasu"),
            Mishap::Erred => self.pick("the model's server reported an error", "serwer modelu zgłosił błąd"),
            Mishap::Garbled => self.pick("the model gave no usable reply", "model nie zwrócił poprawnej odpowiedzi"),
            Mishap::TooLarge => {
                self.pick("it does not fit the model's context", "dane nie mieszczą się w kontekście modelu")
            }
        };
        self.pick(
            format!("There is no answer: {cause}. This says nothing about your systems."),
            format!("Brak odpowiedzi: {cause}. To nic nie mówi o stanie systemów."),
        )
    }

    /// What must be said of a call, unless it simply gave its rows.
    pub(crate) fn standing(self, call: &Lookup, status: Standing) -> Option<String> {
        let Some(tool) = &call.tool else {
            let text = self.pick(
                "The model asked for a tool that it was not given. That was refused.",
                "Model poprosił o narzędzie, którego nie otrzymał. Wywołanie zostało odrzucone.",
            );
            return Some(text.to_owned());
        };
        let (rows, reason, time) = (call.rows.len(), &call.reason, call.as_of.as_deref().unwrap_or_default());
        Some(match status {
            Standing::Rows => return None,
            Standing::Empty => self.pick(format!("{tool} found no matching rows."), format!("{tool}: brak pasujących wierszy.")),
            Standing::Cut => self.pick(
                format!("The result of {tool} was cut: these are only its first {rows} rows, and there are more. It is no total."),
                format!("Wynik {tool} został obcięty: to tylko pierwsze wiersze ({rows}), a jest ich więcej. To nie jest pełna liczba."),
            ),
            Standing::Stale => self.pick(
                format!("The data of {tool} is stale: it was copied at {time}, and may have changed since."),
                format!("Dane z {tool} są nieaktualne: skopiowano je {time} i mogły się od tej pory zmienić."),
            ),
            Standing::Failed => self.pick(
                format!("{tool} failed, so its data is unknown. This is a failure, and not an empty result."),
                format!("Wywołanie {tool} nie powiodło się, więc jego dane są nieznane. To błąd, a nie pusty wynik."),
            ),
            Standing::Denied if reason == "approval-pending" => self.pick(
                format!("{tool} needs a person's approval, and did not run. Ask again once that is given."),
                format!("{tool} wymaga zatwierdzenia i nie zostało uruchomione. Zapytaj ponownie po zatwierdzeniu."),
            ),
            Standing::Denied => self.pick(
                format!("The call to {tool} was denied ({reason}). This says nothing about the data."),
                format!("Odmowa dostępu do {tool} ({reason}). To nic nie mówi o samych danych."),
            ),
        })
    }

    pub(crate) fn narrowed(self, call: &Lookup) -> String {
        let tool = call.tool.as_deref().unwrap_or_default();
        let used = assignments(call.arguments.iter().filter(|(name, _)| call.narrowed.contains(name)));
        self.pick(
            format!("The request to {tool} was cut to its limits, and covers only {used}."),
            format!("Zapytanie do {tool} zawężono do dozwolonych granic i obejmuje ono tylko {used}."),
        )
    }

    /// The call's first line: its tool, arguments and scope.
    pub fn heading(self, call: &Lookup) -> String {
        let tool = call.tool.as_deref().unwrap_or(self.pick("(no such tool)", "(nieznane narzędzie)"));
        format!("{tool} {}", assignments(call.arguments.iter().chain(&call.scope))).trim_end().to_owned()
    }

    /// Its status, size, age and record.
    pub fn details(self, call: &Lookup) -> String {
        let status = match call.status {
            Standing::Rows | Standing::Empty => None,
            Standing::Cut => Some(self.pick("cut", "obcięty").to_owned()),
            Standing::Stale => Some(self.pick("stale", "nieaktualne").to_owned()),
            Standing::Failed => Some(self.pick("failed", "błąd").to_owned()),
            Standing::Denied => Some(format!("{} ({})", self.pick("denied", "odmowa"), call.reason)),
        };
        let rows = call.has_data().then(|| format!("{}: {}", self.pick("rows", "wiersze"), call.rows.len()));
        let as_of = call.as_of.as_ref().map(|time| format!("{} {time}", self.pick("as of", "stan na")));
        let age = call.age_seconds.map(|seconds| {
            let age = jiff::SignedDuration::from_secs(i64::try_from(seconds).unwrap_or(i64::MAX));
            format!("{} {age:#}", self.pick("age", "wiek"))
        });
        let record = call.record.as_ref().map(|id| format!("{} {id}", self.pick("record", "rekord")));
        Vec::from_iter([status, rows, as_of, age, record].into_iter().flatten()).join(" · ")
    }

    /// Where a figure was found. Calls and rows are counted from 1.
    pub fn origin(self, figure: &Figure) -> String {
        let how = match figure.how {
            How::Cell | How::About => None,
            How::Argument => Some("argument"),
            How::Count => Some(self.pick("count", "liczba")),
            How::Sum => Some(self.pick("sum", "suma")),
            How::Duration => Some(self.pick("duration", "czas")),
        };
        let row = match figure.rows.as_slice() {
            [row] if figure.how != How::Count => Some(format!("{} {}", self.pick("row", "wiersz"), row + 1)),
            _ => None,
        };
        let parts = [Some(format!("[{}]", figure.call + 1)), row, how.map(str::to_owned), figure.column.clone()];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    }

    pub fn more_rows(self, count: usize) -> String {
        self.pick(format!("Rows not shown here: {count}."), format!("Wiersze, których tu nie pokazano: {count}."))
    }
}

fn assignments<'a>(members: impl Iterator<Item = (&'a String, &'a serde_json::Value)>) -> String {
    let set = members.filter(|(_, value)| !value.is_null() && *value != "");
    Vec::from_iter(set.map(|(name, value)| format!("{name}={}", clipped(&cell_text(value), 500)))).join(", ")
}
