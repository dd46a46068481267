//! Notices a request to change something, and a claim to have done so. Nothing can be changed either way: this only
//! decides what the user is told.

use callgate_policy::text::words_of;

use crate::ground::tokens::{Gap, Token, is_among, tokens};

const VERBS: &str = "close reopen delete remove restart reboot shut shutdown stop start disable enable create add assign \
    reassign change set update edit modify rename acknowledge ack silence mute resolve fix mark cancel drop reset turn \
    escalate kill insert write send zamknij zamknac usun usunac skasuj skasowac zrestartuj zrestartowac restartuj uruchom \
    uruchomic wylacz wylaczyc wlacz wlaczyc zatrzymaj zatrzymac utworz utworzyc zaloz zalozyc dodaj dodac przypisz \
    przypisac zmien zmienic ustaw ustawic zaktualizuj zaktualizowac edytuj wycisz wyciszyc napraw naprawic oznacz oznaczyc \
    anuluj anulowac zresetuj zresetowac wyslij wyslac eskaluj";

/// These ask for a change only with "a" or "new" after them, unlike "open tickets".
const MAKING: &str = "open file raise log otworz";

const POLITE: &str = "please pls kindly can could would will you i d want need like to now just ok go ahead prosze czy \
    mozesz moglbys moglabys chce chcialbym chcialabym trzeba teraz";

const ASKING: &str = "which what who when where why how ktore ktory jakie kto kiedy gdzie ile";

const JOINING: &str = "and then i oraz potem";

/// After one of these, the verb was a noun or asked for information, as in "update me" and "start time".
const TELLING: &str = "me us mi up of time times date dates event events history log logs with by status count and or \
    matches requests on";

const DONE: &str = "closed reopened deleted removed restarted rebooted stopped disabled enabled created assigned \
    reassigned changed updated modified renamed acknowledged silenced muted resolved fixed cancelled escalated";

const DONE_IN_POLISH: &str =
    "zamkn usun skasowa zrestartowa wylaczy wlaczy zatrzyma utworzy przypisa zmieni zaktualizowa wyciszy";

pub(crate) fn asks_for_change(question: &str) -> bool {
    let tokens = tokens(question);
    let starts = (0..tokens.len()).filter(|at| {
        let follows_joiner = at.checked_sub(1).and_then(|at| tokens.get(at)).is_some_and(|word| word.is(JOINING));
        (follows_joiner && !tokens.first().is_some_and(|word| word.is(ASKING)))
            || tokens.get(*at).is_some_and(|word| word.gap >= Gap::Comma)
    });
    starts.filter_map(|at| tokens.get(at..)).any(|clause| {
        match clause.get(clause.iter().take(8).take_while(|word| word.is(POLITE)).count()..).unwrap_or_default() {
            [verb, next, ..] if verb.is(MAKING) => next.is("a an new nowe nowy"),
            [verb, _, what, ..] if verb.is("write send") && what.is("summary report list") => false,
            [verb, next, ..]
                if verb.is("write add")
                    && next.is("the down out")
                    && !clause.iter().any(|word| word.is("to into in on")) =>
            {
                false
            }
            [verb, next, ..] => verb.is(VERBS) && next.gap <= Gap::Mark && !next.is(TELLING),
            _ => false,
        }
    })
}

/// For a tool that the model made up, such as `close_ticket`.
pub(crate) fn names_a_change(tool: &str) -> bool {
    words_of(tool).iter().any(|word| is_among(word, VERBS))
}

pub(crate) fn claims_a_change(answer: &str) -> bool {
    let tokens = tokens(answer);
    let in_polish = |word: &Token| {
        ["lem", "lam", "lismy"].iter().any(|ending| word.text.ends_with(ending))
            && DONE_IN_POLISH.split(' ').any(|stem| word.text.starts_with(stem))
    };
    let is_speaker = |word: &Token| word.is("i we") && (word.is_capital || word.text == "we");
    let in_english = |rest: &[Token]| {
        let mut after =
            rest.iter().skip(1).take(4).skip_while(|word| word.is("have ve just now also already successfully"));
        rest.first().is_some_and(is_speaker) && after.next().is_some_and(|verb| verb.is(DONE))
    };
    tokens.iter().any(in_polish) || (0..tokens.len()).filter_map(|at| tokens.get(at..)).any(in_english)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_for_a_change_is_told_from_a_question_with_the_same_words() {
        let requests = [
            "Close ticket 10",
            "Could you please restart waw-sw-03?",
            "Show ticket 5 and close it",
            "Open a ticket for the switch",
            "Zamknij zgłoszenie 10.",
            "Czy możesz zrestartować waw-sw-03?",
        ];
        let questions = [
            "Open tickets?",
            "Update me on ticket 5",
            "Who closed ticket 10?",
            "Which hosts stop and start often?",
            "Write the names of the failed jobs",
            "Start and stop times of the outage",
            "How many hosts did we restart?",
            "Zamknięte zgłoszenia z wczoraj",
        ];
        assert_eq!(requests.map(asks_for_change), [true; 6]);
        assert_eq!(questions.map(asks_for_change), [false; 8]);
        assert!(claims_a_change("Done. I've closed ticket 10.") && claims_a_change("Zamknąłem zgłoszenie 10."));
        assert!(!claims_a_change("I found 3 closed tickets, and ticket 10 has been closed."));
    }
}
