//! What a child writes that is no protocol. It is logged at a bounded rate, and its end is kept for diagnosis.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use callgate_policy::manifest::Setting;
use callgate_policy::text::{clipped, visible};
use parking_lot::Mutex;

use crate::endpoint::read_setting;

const LINES_PER_SECOND: u32 = 50;
const LINES_KEPT: usize = 3;
pub(super) const MAX_LINE: usize = 16 << 10;

pub(super) struct Chatter {
    name: String,
    /// What the child was given, longest first. Editors save this log, and servers print their settings.
    secrets: Vec<String>,
    state: Mutex<State>,
}

struct State {
    tail: VecDeque<Vec<u8>>,
    second: Instant,
    lines: u32,
}

impl Chatter {
    pub fn new<'a>(name: &str, settings: impl Iterator<Item = &'a Setting>) -> Self {
        let bare = settings.filter_map(|setting| match setting {
            Setting::Text(_) => None,
            Setting::Env { prefix, .. } | Setting::File { prefix, .. } => {
                Some(read_setting(setting).ok()?.strip_prefix(prefix)?.to_owned())
            }
        });
        let parts = |secret: String| {
            let password = url::Url::parse(&secret).ok().and_then(|url| url.password().map(str::to_owned));
            secret.lines().map(str::to_owned).chain(password).collect::<Vec<_>>()
        };
        let mut secrets: Vec<_> = bare.flat_map(parts).filter(|secret| secret.len() >= 4).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self {
            name: name.to_owned(),
            secrets,
            state: Mutex::new(State { tail: VecDeque::new(), second: Instant::now(), lines: 0 }),
        }
    }

    pub fn note(&self, line: &[u8]) {
        let (line, mut state) = (line.get(..MAX_LINE).unwrap_or(line), self.state.lock());
        if state.second.elapsed() > Duration::from_secs(1) {
            (state.second, state.lines) = (Instant::now(), 0);
        }
        state.lines = state.lines.saturating_add(1);
        if state.lines <= LINES_PER_SECOND {
            tracing::info!("[{}] {}", self.name, self.shown(line, 2000));
        }
        if state.tail.len() == LINES_KEPT {
            state.tail.pop_front();
        }
        state.tail.push_back(line.to_vec());
    }

    pub fn last_words(&self) -> String {
        let tail: Vec<_> = self.state.lock().tail.iter().map(|line| self.shown(line, 200)).collect();
        if tail.is_empty() { String::new() } else { format!("; it last wrote: {}", tail.join(" | ")) }
    }

    fn shown(&self, line: &[u8], chars: usize) -> String {
        let text = self
            .secrets
            .iter()
            .fold(String::from_utf8_lossy(line).into_owned(), |text, secret| text.replace(secret, "[secret]"));
        visible(&clipped(&text, chars)).into_owned()
    }
}
