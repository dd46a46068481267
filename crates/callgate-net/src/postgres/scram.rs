//! The client's side of SCRAM-SHA-256 (RFC 7677), by which each side proves that it knows the password.

use std::num::NonZero;

use aws_lc_rs::{digest, hmac, pbkdf2, rand};
use base64::prelude::{BASE64_STANDARD, Engine};
use icu_normalizer::ComposingNormalizerBorrowed;

/// Bounds the work that a server can ask for. PostgreSQL's default is 4,096.
const MOST_ROUNDS: u32 = 1_000_000;

pub(super) struct Scram {
    /// PostgreSQL takes the user from the start-up message instead.
    user: &'static str,
    nonce: String,
}

pub(super) struct Answer {
    pub message: String,
    /// What a server that knows the password says next.
    pub expected: String,
}

impl Scram {
    pub fn new() -> Option<Self> {
        let mut nonce = [0; 18];
        rand::fill(&mut nonce).ok().map(|()| Self { user: "", nonce: BASE64_STANDARD.encode(nonce) })
    }

    pub fn greeting(&self) -> String {
        format!("n,,{}", self.bare_greeting())
    }

    pub fn answer(&self, challenge: &str, password: &str) -> Option<Answer> {
        let field = |name| challenge.split(',').find_map(|field| field.strip_prefix(name));
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let rounds = field("i=")?.parse().ok().filter(|rounds: &NonZero<u32>| rounds.get() <= MOST_ROUNDS)?;
        let (salt, mut salted) = (BASE64_STANDARD.decode(field("s=")?).ok()?, [0; 32]);
        let password = ComposingNormalizerBorrowed::new_nfkc().normalize(password);
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, &salt, password.as_bytes(), &mut salted);
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
        let transcript = format!("{},{challenge},c=biws,r={nonce}", self.bare_greeting());
        let key = sign(&salted, "Client Key");
        let signature = sign(digest::digest(&digest::SHA256, key.as_ref()).as_ref(), &transcript);
        let proof: Vec<_> = key.as_ref().iter().zip(signature.as_ref()).map(|(one, other)| one ^ other).collect();
        Some(Answer {
            message: format!("c=biws,r={nonce},p={}", BASE64_STANDARD.encode(proof)),
            expected: format!("v={}", BASE64_STANDARD.encode(sign(sign(&salted, "Server Key").as_ref(), &transcript))),
        })
    }

    fn bare_greeting(&self) -> String {
        format!("n={},r={}", self.user, self.nonce)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exchange_is_that_of_the_rfc() {
        let scram = Scram { user: "user", nonce: "rOprNGfwEbeRWgbNEkqO".to_owned() };
        let challenge = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
        let answer = scram.answer(challenge, "pencil").unwrap();
        assert!(answer.message.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(answer.expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert!(scram.answer(&challenge.replace("rOpr", "else"), "pencil").is_none());
    }
}
