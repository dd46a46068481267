//! Guesses a tool's effect from its definition. A read needs every sign to agree, since it runs with no one watching.

use callgate_policy::likely_targets;
use callgate_policy::manifest::{Effect, TargetKind};
use callgate_policy::text::words_of;
use serde_json::Value;

use crate::is_among;

const READS: &str = "get list read search find show describe view lookup retrieve inspect count summarize summarise explain preview query fetch browse";

const DELETES: &str =
    "delete remove drop destroy purge uninstall erase wipe clear kill terminate truncate prune revoke rm";
const EXECUTES: &str =
    "exec execute run eval evaluate start spawn launch deploy install restart trigger invoke interact shell";
const SENDS: &str = "send post publish email mail notify share upload tweet forward navigate";
const WRITES: &str = "create add update set write edit modify change insert append put patch replace rename move copy save \
    store apply assign mark manage merge push fork close reopen resolve submit dismiss enable disable cancel reset restore import \
    upsert format convert generate make register toggle scale stop rerun sync download export checkout approve reject archive \
    star unstar lock unlock subscribe unsubscribe click fill press acknowledge overwrite transfer pay pop";

/// These are also nouns, as in `get_workflow_run` and `merge_request_get`.
const NOUNS_TOO: &str = "run post email mail merge update change patch deploy install trigger store format fork star archive shell \
    import export download checkout lock set start edit copy transfer scale share upload push tweet";

const CODE: &str = "command commands cmd script code sql statement shell javascript js eval expression";
const OUTPUTS: &str =
    "output destination dest save replace replacement overwrite clear delete remove new write mark consume";

/// An effect, and whether anything bears it out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guess {
    pub effect: Effect,
    pub is_sure: bool,
}

pub fn classify(tool: &Value) -> Guess {
    let text = |key: &str| tool.get(key).and_then(Value::as_str).unwrap_or_default();
    let (name, schema, hint) = (
        words_of(text("name")),
        tool.get("inputSchema").unwrap_or(&Value::Null),
        tool.pointer("/annotations/readOnlyHint"),
    );
    let lead =
        text("description").trim().split(". ").next().and_then(|sentence| sentence.lines().next()).unwrap_or_default();
    let said = Vec::from_iter(words_of(&lead.replace([',', '/'], " and ")).iter().map(|word| stem(word)));
    let parameters = Vec::from_iter(schema.get("properties").and_then(Value::as_object).into_iter().flatten());
    let is_free = |shape: &Value| {
        shape.get("enum").is_none()
            && shape.get("type").is_none_or(|kind| kind != "boolean" && kind != "integer" && kind != "number")
    };
    let named =
        |test: &dyn Fn(&[String], &Value) -> bool| parameters.iter().any(|(name, shape)| test(&words_of(name), shape));
    let runs_code = named(&|words, shape| {
        is_free(shape) && words.last().is_some_and(|last| is_among(last, CODE) && (words.len() == 1 || last != "code"))
    }) || (said.iter().chain(&name).any(|word| is_among(word, "sql cypher graphql database db"))
        && named(&|words, _| words == ["query"]));
    let takes_url = likely_targets(text("name"), Effect::Read, schema, false)
        .iter()
        .any(|(_, kind)| matches!(kind, TargetKind::Url))
        || named(&|words, shape| {
            words.iter().any(|word| is_among(word, "url urls")) || (is_free(shape) && offers_url(shape))
        });
    let has_output = named(&|words, shape| {
        let is_format = words.last().is_some_and(|last| is_among(last, "format mode type"))
            || words.first().is_some_and(|first| first == "output") && !is_free(shape);
        let about = words_of(shape.get("description").and_then(Value::as_str).unwrap_or_default());
        let is_place = words.last().is_some_and(|last| is_among(last, "path file dir directory folder filename"));
        let is_saved = is_place
            && (about.iter().any(|word| is_among(word, "save saved write written"))
                || words.iter().any(|word| is_among(word, "target response")));
        is_saved || (words.first().is_some_and(|first| is_among(first, OUTPUTS)) && !is_format && words != ["output"])
    });
    let actions = parameters
        .iter()
        .filter(|(name, _)| is_among(name, "method action operation command op"))
        .filter_map(|(_, shape)| shape.get("enum")?.as_array());
    let by_action = actions.flatten().filter_map(|action| changes(words_of(action.as_str()?).first()?)).max();
    // The verb that leads a text, and each that is joined to it.
    let verbs = |words: &[String]| {
        let joined = words.windows(2).filter_map(|pair| {
            pair.last().filter(|_| pair.first().is_some_and(|first| is_among(first, "and or then")))
        });
        joined
            .filter(|verb| !is_among(verb, NOUNS_TOO) || is_among(verb, "update edit set"))
            .filter_map(|verb| changes(verb))
            .max()
    };
    let first = name.iter().find(|word| is_among(word, READS) || changes(word).is_some());
    let ends_reading = name.last().is_some_and(|last| is_among(last, "get read list"))
        && first.is_some_and(|verb| is_among(verb, NOUNS_TOO))
        && name.len() > 2;
    let says_read = said.first().is_some_and(|verb| is_among(verb, READS) || is_among(verb, "return display"));
    let by_name = first.filter(|_| !(ends_reading && says_read)).and_then(|verb| changes(verb));
    let last_writes = name.last().filter(|last| !is_among(last, NOUNS_TOO)).and_then(|last| changes(last));
    let by_text =
        said.first().filter(|verb| !is_among(verb, "download format")).and_then(|verb| changes(verb)).max(verbs(&said));
    let all_said = words_of(text("description"));
    let admits = all_said.windows(2).any(|pair| matches!(pair, [first, verb] if is_among(first, "can and also") && is_among(verb, "write writes modify modifies delete deletes")));
    let ends_in_read =
        name.last().is_some_and(|last| last == "read") && says_read && first.is_some_and(|verb| verb == "manage");
    let named_change = by_name.filter(|_| !ends_in_read).max(verbs(&name)).max(last_writes);
    let sure = |effect| Guess { effect, is_sure: true };
    match named_change.max(by_action) {
        Some(Effect::Write) | None if runs_code => sure(Effect::Execute),
        Some(effect) => sure(effect),
        None if takes_url => sure(Effect::Send),
        None if let Some(effect) = by_text => Guess { effect, is_sure: false },
        None if has_output || admits || hint == Some(&Value::Bool(false)) => {
            Guess { effect: Effect::Write, is_sure: false }
        }
        None if first.is_some() || says_read || hint == Some(&Value::Bool(true)) => sure(Effect::Read),
        None => Guess { effect: Effect::Write, is_sure: false },
    }
}

fn changes(verb: &str) -> Option<Effect> {
    let kinds =
        [(DELETES, Effect::Delete), (EXECUTES, Effect::Execute), (SENDS, Effect::Send), (WRITES, Effect::Write)];
    kinds.into_iter().find(|(verbs, _)| is_among(verb, verbs)).map(|(_, effect)| effect)
}

/// `lists` and `fetches` as their verbs.
fn stem(word: &str) -> String {
    let forms = [word.strip_suffix('s'), word.strip_suffix("es")].into_iter().flatten();
    forms
        .into_iter()
        .find(|stem| is_among(stem, READS) || is_among(stem, "return display") || changes(stem).is_some())
        .unwrap_or(word)
        .to_owned()
}

/// As in "The path or URL of the file".
fn offers_url(shape: &Value) -> bool {
    let words = words_of(shape.get("description").and_then(Value::as_str).unwrap_or_default());
    words.iter().take(8).any(|word| is_among(word, "url urls uri"))
        && !words.iter().any(|word| is_among(word, "slug id encoded"))
}
