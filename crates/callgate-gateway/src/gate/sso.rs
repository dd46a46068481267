//! Callers whose token comes from the identity provider.

use std::sync::Arc;
use std::time::Instant;

use callgate_ledger::Token;
use callgate_net::{Provider, Unverified};
use callgate_policy::Bundle;
use callgate_policy::manifest::{TokenClaims, spellings};
use jiff::Timestamp;

/// A token of the provider's that has been verified.
pub(super) struct Signed {
    pub secret: Arc<str>,
    pub claims: TokenClaims,
    pub verified: Instant,
}

impl std::fmt::Debug for Signed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Signed")
    }
}

/// Checks an agent's token against the bundle's provider, and gives its claims and what they grant.
pub async fn verify_token(
    bundle: &Bundle,
    provider: &Provider,
    secret: &[u8],
) -> Result<(Token, TokenClaims), Unverified> {
    let audience = bundle.manifest().oidc.as_ref().and_then(|oidc| oidc.audience.as_ref());
    let none = || Unverified::Invalid("[oidc] has no `audience` for agents".to_owned());
    let claims = provider.verify(secret, audience.ok_or_else(none)?).await?;
    Ok((granted(bundle, secret, &claims).map_err(Unverified::Invalid)?, claims))
}

/// What verified claims stand for under this bundle, which may not be the one that they were verified under.
pub(super) fn granted(bundle: &Bundle, secret: &[u8], claims: &TokenClaims) -> Result<Token, String> {
    let has = |name: &str, wanted: &str| {
        let is_wanted = |value: &serde_json::Value| value == wanted;
        claims
            .get(name)
            .is_some_and(|value| is_wanted(value) || value.as_array().is_some_and(|all| all.iter().any(is_wanted)))
    };
    let oidc = bundle.manifest().oidc.as_ref();
    let oidc = oidc.filter(|oidc| {
        has("iss", oidc.issuer())
            && oidc.audience.as_ref().is_some_and(|own| spellings(own).iter().any(|own| has("aud", own)))
    });
    let (caller, attributes) = oidc.ok_or("the sign-in settings have changed")?.caller(claims)?;
    // Only a known agent gets state and records of its own.
    if bundle.agent(&caller.agent).is_none() {
        return Err(format!("there is no agent {}", callgate_policy::text::quoted(&caller.agent)));
    }
    let expires = claims.get("exp").and_then(|time| Timestamp::from_second(time.as_f64()? as i64).ok());
    let expires = expires.ok_or("its `exp` is no time")?;
    Ok(Token { id: Token::id_of(secret).into(), caller: caller.into(), attributes, expires, revoked: false })
}
