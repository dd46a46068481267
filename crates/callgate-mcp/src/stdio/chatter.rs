//! What a child writes that is no protocol. It is logged at a bounded rate, and its end is kept for diagnosis.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use callgate_policy::text::clipped;
use parking_lot::Mutex;

use crate::Endpoint;
use crate::endpoint::hide;

const LINES_PER_SECOND: u32 = 50;
const LINES_KEPT: usize = 3;
pub(super) const MAX_LINE: usize = 16 << 10;

pub(super) struct Chatter {
    name: String,
    secrets: Vec<String>,
    state: Mutex<State>,
}

struct State {
    tail: VecDeque<Vec<u8>>,
    second: Instant,
    lines: u32,
}

impl Chatter {
    pub fn new(endpoint: &Endpoint) -> Self {
        let (name, secrets) = (endpoint.name(), endpoint.secrets());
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
        clipped(&hide(&self.secrets, &String::from_utf8_lossy(line)), chars).into_owned()
    }
}
