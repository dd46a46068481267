//! Turns a credential into a caller, and records the attempts that fail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use callgate_ledger::Token;
use callgate_ledger::record::{Door, Rejection};
use callgate_mcp::wire::{Reply, RpcError};
use callgate_net::{Provider, Unverified};
use callgate_policy::{Attributes, Caller};
use jiff::Timestamp;

use super::sso::{self, Signed};
use super::traces::Parent;
use super::{Gate, Live};

const MAX_CACHED_TOKENS: usize = 100_000;

/// Anyone who can reach the listener can fail to sign in, so only this many failures a second get a record each. The
/// rest are counted into one.
const RECORDS_PER_SECOND: u32 = 5;

/// After this, a provider's token is verified again, since its key may have been withdrawn.
const VERIFIED_FOR: Duration = Duration::from_mins(1);

/// A token that has been looked up or verified.
pub(super) type Known = (Arc<Token>, Option<Arc<Signed>>);

/// An authenticated caller.
#[derive(Debug, Clone)]
pub struct Identity {
    pub caller: Arc<Caller>,
    /// With the epoch in which it was last seen to be valid.
    token: Option<(Arc<Token>, i64)>,
    signed: Option<Arc<Signed>>,
    /// The trace that its request continues.
    pub(crate) trace: Option<Parent>,
    /// For a caller with no token.
    attributes: Attributes,
}

/// A request that gets no decision.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    #[error("there is no bearer token; send `Authorization: Bearer TOKEN`")]
    Missing,
    #[error("the token is unknown")]
    Unknown,
    #[error("the token has expired")]
    Expired,
    #[error("the token was revoked")]
    Revoked,
    #[error("the token is refused: {0}")]
    Invalid(String),
    #[error("the identity provider cannot be reached; try again later")]
    NoProvider,
    #[error("the log cannot be read: {0}")]
    Unavailable(String),
}

impl Identity {
    /// A caller that whoever started the process vouches for.
    pub fn fixed(caller: Caller) -> Self {
        Self { caller: caller.into(), token: None, signed: None, trace: None, attributes: Attributes::new() }
    }

    #[must_use]
    pub fn with(self, attributes: Attributes) -> Self {
        Self { attributes, ..self }
    }

    pub fn attributes(&self) -> &Attributes {
        self.token.as_ref().map_or(&self.attributes, |(token, _)| &token.attributes)
    }

    pub(super) fn provider_token(&self) -> Option<Arc<str>> {
        self.signed.as_ref().map(|signed| Arc::clone(&signed.secret))
    }

    pub(super) fn token_id(&self) -> Option<Arc<str>> {
        self.token.as_ref().map(|(token, _)| Arc::clone(&token.id))
    }
}

impl From<Rejected> for Reply {
    fn from(rejected: Rejected) -> Self {
        RpcError::new(RpcError::INTERNAL, rejected.to_string()).into()
    }
}

impl Rejected {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Missing => "token-missing",
            Self::Unknown => "token-unknown",
            Self::Expired => "token-expired",
            Self::Revoked => "token-revoked",
            Self::Invalid(_) => "token-invalid",
            Self::NoProvider => "provider-unavailable",
            Self::Unavailable(_) => "record-unavailable",
        }
    }
}

#[derive(Default)]
pub(super) struct Failures {
    window: Option<Instant>,
    recorded: u32,
    /// How many had no record of their own, and the door of the last.
    counted: Option<(u64, Door)>,
}

impl Gate {
    pub(crate) async fn authenticate(&self, secret: Option<&[u8]>, door: Door) -> Result<Identity, Rejected> {
        let secret = secret.ok_or_else(|| self.failed(Rejected::Missing, None, door))?;
        let live = self.live();
        let cached = live.tokens.read().get(secret).cloned();
        let (token, signed) = match cached
            .filter(|(_, signed)| signed.as_ref().is_none_or(|signed| signed.verified.elapsed() < VERIFIED_FOR))
        {
            Some(known) => known,
            None => {
                let known = Box::pin(self.look_up(&live, secret, door)).await?;
                let mut tokens = live.tokens.write();
                if tokens.len() >= MAX_CACHED_TOKENS {
                    tokens.clear();
                }
                tokens.insert(secret.into(), known.clone());
                known
            }
        };
        self.check_token(&token, door)?;
        Ok(Identity {
            caller: Arc::clone(&token.caller),
            token: Some((token, live.epoch)),
            signed,
            trace: None,
            attributes: Attributes::new(),
        })
    }

    async fn look_up(&self, live: &Live, secret: &[u8], door: Door) -> Result<Known, Rejected> {
        let Some(provider) = live.provider.as_ref().filter(|_| Provider::could_issue(secret)) else {
            let secret = secret.to_owned();
            let stored = self.hub.store.look_up(move |store| store.token(&secret)).await;
            let stored = stored.map_err(|error| Rejected::Unavailable(error.to_string()))?;
            return Ok((stored.ok_or_else(|| self.failed(Rejected::Unknown, None, door))?.into(), None));
        };
        let rejected = match sso::verify_token(&live.bundle, provider, secret).await {
            Ok((token, claims)) => {
                let signed =
                    Signed { secret: String::from_utf8_lossy(secret).into(), claims, verified: Instant::now() };
                return Ok((token.into(), Some(signed.into())));
            }
            Err(Unverified::Expired) => Rejected::Expired,
            Err(Unverified::Invalid(why)) => Rejected::Invalid(why),
            Err(fault) => {
                if self.failures.lock().recorded == 0 {
                    tracing::warn!("{fault}");
                }
                Rejected::NoProvider
            }
        };
        Err(self.failed(rejected, None, door))
    }

    /// Looks a token up again if it was checked in another epoch than the one that a decision will be made in.
    pub(crate) fn confirm(&self, identity: &Identity, live: &Live, door: Door) -> Result<(), Rejected> {
        let Some((token, _)) =
            identity.token.as_ref().filter(|(token, epoch)| *epoch != live.epoch || token.expires <= Timestamp::now())
        else {
            return Ok(());
        };
        if let Some(signed) = &identity.signed {
            let now =
                sso::granted(&live.bundle, signed.secret.as_bytes(), &signed.claims).map_err(Rejected::Invalid)?;
            let is_same = now.caller == token.caller && now.attributes == token.attributes;
            let changed = || Err(Rejected::Invalid("what it grants has just changed; send it again".to_owned()));
            return if is_same { self.check_token(token, door) } else { changed() };
        }
        let stored =
            self.ledger.store().token_by_id(&token.id).map_err(|error| Rejected::Unavailable(error.to_string()))?;
        self.check_token(&stored.ok_or(Rejected::Unknown)?, door)
    }

    fn check_token(&self, token: &Token, door: Door) -> Result<(), Rejected> {
        match token {
            Token { revoked: true, .. } => Err(self.failed(Rejected::Revoked, Some(token), door)),
            Token { expires, .. } if *expires <= Timestamp::now() => {
                Err(self.failed(Rejected::Expired, Some(token), door))
            }
            _ => Ok(()),
        }
    }

    fn failed(&self, rejected: Rejected, token: Option<&Token>, door: Door) -> Rejected {
        self.record_stranger(rejected.code(), token, door);
        rejected
    }

    /// Records a request whose sender is not known to be a caller, at a bounded rate.
    pub(crate) fn record_stranger(&self, cause: &'static str, token: Option<&Token>, door: Door) {
        self.metrics.turned_away(cause);
        self.record_failures(false);
        let mut failures = self.failures.lock();
        failures.window.get_or_insert_with(Instant::now);
        if failures.recorded >= RECORDS_PER_SECOND {
            failures.counted = Some((failures.counted.map_or(0, |(count, _)| count) + 1, door));
            return;
        }
        failures.recorded += 1;
        let (agent, token) = token.map(|token| (token.caller.agent.clone(), token.id.to_string())).unzip();
        let rejection = Rejection { agent, cause: cause.into(), count: 1, door, token, user: None };
        drop(self.ledger.reject(rejection, String::new()));
    }

    /// Once a second has passed, or `now`, records the failures that were only counted.
    pub(super) fn record_failures(&self, now: bool) {
        let mut failures = self.failures.lock();
        if (now || failures.window.is_some_and(|start| start.elapsed() >= Duration::from_secs(1)))
            && let Some((count, door)) = std::mem::take(&mut *failures).counted
        {
            let rejection =
                Rejection { agent: None, cause: "unauthenticated".into(), count, door, token: None, user: None };
            drop(self.ledger.reject(rejection, String::new()));
        }
    }
}
