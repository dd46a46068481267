//! The credentials of one request, kept so that they can be taken out of whatever the server sends back.

use base64::prelude::{BASE64_STANDARD, Engine};
use callgate_net::read_setting;
use callgate_policy::manifest::Setting;
use serde_json::Value;

use super::fill::encoded;
use crate::Fault;

const MARK: &str = "[credential]";

/// Anything shorter would be found all over the data.
const SHORTEST: usize = 4;

/// Every spelling, the longest first.
#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub fn read(&mut self, setting: &Setting) -> Result<String, Fault> {
        let whole = read_setting(setting).map_err(Fault::Unreachable)?;
        let (Setting::Env { prefix, .. } | Setting::File { prefix, .. }) = setting else { return Ok(whole) };
        let secret = whole.strip_prefix(prefix).unwrap_or(&whole).trim();
        let last_word = secret.rsplit(' ').next().unwrap_or_default();
        let account =
            BASE64_STANDARD.decode(last_word).ok().filter(|_| whole.starts_with("Basic ")).unwrap_or_default();
        let account = String::from_utf8_lossy(&account);
        let password =
            account.split_once(':').map(|(user, password)| if password.is_empty() { user } else { password });
        for text in [secret, last_word].into_iter().chain(password).filter(|text| text.len() >= SHORTEST) {
            for spelling in [text.to_owned(), encoded(text).to_string(), text.escape_default().to_string()] {
                self.0.extend(Some(spelling).filter(|spelling| !self.0.contains(spelling)));
            }
        }
        self.0.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        Ok(whole)
    }

    pub fn scrub(&self, value: &mut Value) {
        match value {
            _ if self.0.is_empty() => {}
            Value::String(text) if self.are_in(text) => *text = self.without(text),
            Value::Number(number) if self.are_in(number.as_str()) => *value = MARK.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub(item)),
            Value::Object(members) => {
                if members.keys().any(|key| self.are_in(key)) {
                    *members =
                        std::mem::take(members).into_iter().map(|(key, value)| (self.without(&key), value)).collect();
                }
                members.values_mut().for_each(|member| self.scrub(member));
            }
            _ => {}
        }
    }

    fn are_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| text.contains(secret))
    }

    fn without(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MARK))
    }
}
