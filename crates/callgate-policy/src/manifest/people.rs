//! The manifest's settings for approvals and the risk score.

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::{Effect, Setting, Span};
use crate::Problem;
use crate::source::File;
use crate::state::SESSION_IDLE;
use crate::words;

/// `[approvals]`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    /// Who answers where a reason names no group.
    pub group: Option<String>,
    expires: Spanned<Span>,
    longest: Spanned<Span>,
    hold: Spanned<Span>,
    /// Where people reach the console, for the link in an announcement.
    pub console_url: Option<Spanned<String>>,
    pub webhook: Option<Spanned<Webhook>>,
    pub slack: Option<Spanned<Setting>>,
    /// A request is announced on this machine's desktop.
    pub notify: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: Setting,
    pub secret: Setting,
}

/// Who must agree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quorum {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    pub approvers: NonZeroU8,
    /// Neither the user that the agent acts for nor one of its owners.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub independent: bool,
}

/// A tool's `approval`: whether it needs one, and from whom.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Consent(pub Option<Quorum>);

words! {
    /// The axes of the risk score, in the order in which records list them.
    Axis {
        Data = "data", Tools = "tools", Autonomy = "autonomy", Memory = "memory", Integrations = "integrations",
        Approval = "approval", Exposure = "exposure", History = "history",
    }
}

/// `[risk]`.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Risk {
    weights: BTreeMap<Axis, Bounded<100>>,
    read: Thresholds,
    write: Thresholds,
    delete: Thresholds,
    send: Thresholds,
    execute: Thresholds,
    pub half_life: Span,
    /// How many allowed calls make an agent's profile.
    pub profile_after: u32,
}

#[derive(Debug, Default, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Thresholds {
    ask: Option<Bounded<100>>,
    deny: Option<Bounded<100>>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Bounded<const MAX: u8>(pub u8);

impl Default for Approvals {
    fn default() -> Self {
        let span = |duration| Spanned::new(0..0, Span(duration));
        Self {
            group: None,
            expires: span(Duration::from_hours(4)),
            longest: span(Duration::from_hours(8)),
            hold: span(Duration::from_secs(45)),
            console_url: None,
            webhook: None,
            slack: None,
            notify: false,
        }
    }
}

impl Approvals {
    /// How long a request waits for its answer, and a rejection stands.
    pub fn expires(&self) -> Span {
        *self.expires.get_ref()
    }

    /// The most that an approval for a limited time may last.
    pub fn longest(&self) -> Span {
        *self.longest.get_ref()
    }

    /// How long an MCP call waits before it answers "pending".
    pub fn hold(&self) -> Duration {
        self.hold.get_ref().0
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = &Setting> {
        let webhook = self.webhook.iter().flat_map(|hook| [&hook.get_ref().url, &hook.get_ref().secret]);
        webhook.chain(self.slack.iter().map(Spanned::get_ref))
    }

    pub(super) fn check(&self, file: File<'_>) -> Result<(), Problem> {
        if let Some(span) =
            [&self.expires, &self.longest, &self.hold].iter().find(|span| span.get_ref().0 > SESSION_IDLE)
        {
            let problem = file.problem(span.span(), "this is longer than 8 hours");
            return Err(problem.help("a request belongs to a session, which ends after 8 idle hours"));
        }
        let is_web = |text: &str| url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if let Some(url) = self.console_url.as_ref().filter(|url| !is_web(url.get_ref())) {
            return Err(file.problem(url.span(), "this is not an http or https URL"));
        }
        self.webhook.iter().try_for_each(|hook| hook.get_ref().check(file, hook.span()))?;
        self.slack.iter().try_for_each(|slack| slack.get_ref().check_secret(file, slack.span(), "a Slack address"))
    }
}

impl Webhook {
    pub(super) fn check(&self, file: File<'_>, span: std::ops::Range<usize>) -> Result<(), Problem> {
        if let Setting::Text(text) = &self.url {
            let url = url::Url::parse(text).ok().filter(super::is_secure);
            let url = url.ok_or_else(|| {
                file.problem(span.clone(), "a webhook's `url` must be https, or http on loopback").without_excerpt()
            })?;
            if super::upstream::holds_credential(&url) {
                self.url.check_secret(file, span.clone(), "this `url`")?;
            }
        }
        self.secret.check_secret(file, span, "a webhook's `secret`")
    }
}

impl Default for Quorum {
    fn default() -> Self {
        Self { group: None, approvers: NonZeroU8::MIN, independent: false }
    }
}

impl TryFrom<toml::Value> for Consent {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        Ok(Self(match value {
            toml::Value::Boolean(needed) => needed.then(Quorum::default),
            toml::Value::Table(_) => Some(value.try_into().map_err(|error| error.message().to_owned())?),
            _ => return Err("write true, false or { group = \"finance\", approvers = 2, independent = true }".into()),
        }))
    }
}

impl Default for Risk {
    fn default() -> Self {
        let [read, write, delete, send, execute] = [Thresholds::default(); 5];
        let half_life = Span(Duration::from_hours(1));
        Self { weights: BTreeMap::new(), read, write, delete, send, execute, half_life, profile_after: 200 }
    }
}

impl Risk {
    /// What an agent does outweighs what it was given, so that no grant alone reaches a default threshold.
    pub fn weight(&self, axis: Axis) -> u8 {
        match (self.weights.get(&axis), axis) {
            (Some(weight), _) => weight.0,
            (None, Axis::History) => 8,
            (None, Axis::Data) => 4,
            (None, _) => 1,
        }
    }

    /// The scores above which a call needs approval, and above which it is denied.
    pub fn thresholds(&self, effect: Effect) -> (u8, u8) {
        let (set, ask, deny) = match effect {
            Effect::Read => (self.read, 74, 100),
            Effect::Write => (self.write, 65, 95),
            Effect::Delete => (self.delete, 65, 90),
            Effect::Send => (self.send, 65, 90),
            Effect::Execute => (self.execute, 65, 90),
        };
        (set.ask.map_or(ask, |ask| ask.0), set.deny.map_or(deny, |deny| deny.0))
    }
}

impl<const MAX: u8> TryFrom<i64> for Bounded<MAX> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let fits = u8::try_from(number).ok().filter(|number| *number <= MAX);
        fits.map(Self).ok_or_else(|| format!("write a whole number from 0 to {MAX}"))
    }
}

crate::words! {
    /// What an operator may do.
    Role { Viewer = "viewer", Approver = "approver", Auditor = "auditor", Admin = "admin", Launcher = "launcher" }
}

impl Role {
    /// Whether it may read requests with their arguments, and answer them.
    pub fn approves(self) -> bool {
        matches!(self, Self::Approver | Self::Admin)
    }

    pub fn reads_payloads(self) -> bool {
        matches!(self, Self::Auditor | Self::Admin)
    }
}
