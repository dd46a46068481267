//! An OpenID provider: its published keys, kept fresh, and the check of its tokens.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use callgate_policy::manifest::{Oidc, TokenClaims};
use callgate_policy::text::quoted;
use callgate_policy::{Site, absolute_path};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use parking_lot::Mutex;
use serde_json::Value;

use crate::fetch::{Document, fetch, text};

/// After this the keys are read again, so a withdrawn one stops working.
const FRESH: Duration = Duration::from_mins(5);

/// How long the keys still serve while the provider cannot be reached.
const STALE: Duration = Duration::from_hours(6);

/// Anyone can send a token that names an unknown key, so the provider is asked no more often than this.
const PAUSE: Duration = Duration::from_secs(2);

/// For a provider whose clock is ahead. An expiry gets none.
const LEEWAY_SECONDS: u64 = 60;

const MAX_TOKEN_BYTES: usize = 32 << 10;

pub struct Provider {
    issuer: String,
    pub ca: Option<PathBuf>,
    published: Mutex<Option<Arc<Published>>>,
    /// When it was last asked, and why that failed.
    asked: tokio::sync::Mutex<Option<(Instant, Option<String>)>>,
}

struct Published {
    metadata: Document,
    keys: Vec<(Option<String>, DecodingKey)>,
    read: Instant,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unverified {
    #[error("the token has expired")]
    Expired,
    #[error("the token is refused: {0}")]
    Invalid(String),
    #[error("the identity provider's keys cannot be read: {0}")]
    NoKeys(String),
}

impl Provider {
    /// `kept` is used again if it is the same provider.
    pub fn of(settings: &Oidc, site: &Site, kept: Option<&Arc<Self>>) -> Arc<Self> {
        let ca = settings.ca.as_ref().map(|path| absolute_path(path, site).unwrap_or_else(|_| path.clone()).into());
        let issuer = settings.issuer().to_owned();
        let same = kept.filter(|kept| kept.issuer == issuer && kept.ca == ca).cloned();
        same.unwrap_or_else(|| Arc::new(Self { issuer, ca, published: Mutex::default(), asked: Default::default() }))
    }

    /// Whether a bearer token has a JWT's form.
    pub fn could_issue(token: &[u8]) -> bool {
        token.starts_with(b"ey") && token.contains(&b'.')
    }

    pub async fn metadata(&self) -> Result<Document, String> {
        Ok(self.published(|_| true).await?.metadata.clone())
    }

    /// Issuer, audience, expiry and signature are all required.
    pub async fn verify(&self, token: &[u8], audience: &str) -> Result<TokenClaims, Unverified> {
        let invalid = |why: &str| Unverified::Invalid(why.to_owned());
        let header = Some(token).filter(|token| token.len() <= MAX_TOKEN_BYTES).map(jsonwebtoken::decode_header);
        let header = header.and_then(Result::ok).filter(|header| header.alg.family() != AlgorithmFamily::Hmac);
        let header = header.ok_or_else(|| invalid("it is not a JWT that is signed with a public key's algorithm"))?;
        let fits = |(id, key): &&(Option<String>, DecodingKey)| {
            key.family() == header.alg.family() && (header.kid.is_none() || *id == header.kid)
        };
        let published =
            self.published(|known| known.keys.iter().any(|key| fits(&key))).await.map_err(Unverified::NoKeys)?;
        let mut rules = Validation::new(header.alg);
        (rules.leeway, rules.reject_tokens_expiring_in_less_than) = (LEEWAY_SECONDS, LEEWAY_SECONDS);
        rules.validate_nbf = true;
        rules.set_required_spec_claims(&["iss", "aud", "exp"]);
        rules.set_issuer(&[&self.issuer]);
        rules.set_audience(&callgate_policy::manifest::spellings(audience));
        for (_, key) in published.keys.iter().filter(fits) {
            return match jsonwebtoken::decode(token, key, &rules).map_err(jsonwebtoken::errors::Error::into_kind) {
                Ok(verified) => Ok(verified.claims),
                Err(ErrorKind::InvalidSignature) => continue,
                Err(ErrorKind::ExpiredSignature) => Err(Unverified::Expired),
                Err(ErrorKind::ImmatureSignature) => Err(invalid("it is not valid yet")),
                Err(ErrorKind::InvalidAudience) => Err(invalid(&format!("its audience is not {}", quoted(audience)))),
                Err(ErrorKind::InvalidIssuer) => Err(invalid(&format!("its issuer is not {}", quoted(&self.issuer)))),
                Err(ErrorKind::MissingRequiredClaim(name)) => {
                    Err(invalid(&format!("it has no claim {}", quoted(&name))))
                }
                Err(_) => Err(invalid("it is malformed")),
            };
        }
        Err(invalid("no key of the provider's signed it"))
    }

    async fn published(&self, suffices: impl Fn(&Published) -> bool) -> Result<Arc<Published>, String> {
        let known = |age: Duration| self.published.lock().clone().filter(|known| known.read.elapsed() < age);
        // While one request waits for the provider, others go on with the keys that there are.
        let is_asking = self.asked.try_lock().is_err();
        if let Some(known) = known(if is_asking { STALE } else { FRESH }).filter(|known| suffices(known)) {
            return Ok(known);
        }
        let mut asked = self.asked.lock().await;
        if asked.as_ref().is_none_or(|(when, _)| when.elapsed() >= PAUSE) {
            let read = self.read().await.map(|published| *self.published.lock() = Some(Arc::new(published)));
            *asked = Some((Instant::now(), read.err()));
        }
        known(STALE).ok_or_else(|| asked.as_ref().and_then(|(_, fault)| fault.clone()).unwrap_or_default())
    }

    async fn read(&self) -> Result<Published, String> {
        let get = async |address: &str| {
            fetch(address, self.ca.as_deref(), http::Request::builder(), Bytes::new()).await?.json()
        };
        let metadata = get(&format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'))).await?;
        if let Some(other) = Some(text(&metadata, "issuer").unwrap_or_default()).filter(|named| *named != self.issuer) {
            return Err(format!("the provider calls itself {}; set `issuer` to exactly that", quoted(other)));
        }
        let set = get(text(&metadata, "jwks_uri").ok_or("its metadata has no `jwks_uri`")?).await?;
        // A key of a kind that is not known here does not spoil the others.
        let usable = |key: &Value| {
            let jwk: jsonwebtoken::jwk::Jwk = serde_json::from_str(&key.to_string()).ok()?;
            let signs = key.get("use").is_none_or(|purpose| purpose == "sig");
            Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok().filter(|_| signs)?))
        };
        let keys = set.get("keys").and_then(Value::as_array).into_iter().flatten().filter_map(usable).collect();
        Ok(Published { metadata, keys, read: Instant::now() })
    }
}
