//! The secret of a shared log. It is kept in the database, locked with a passphrase that the database does not hold, so
//! that a copy of the tables opens no payload and signs no record.

use std::num::NonZero;

use aws_lc_rs::pbkdf2;
use callgate_net::read_setting;

use crate::keys::Keys;
use crate::payload::{Opener, Sealer};
use crate::sql::{Db, values};
use crate::{Error, Home, random};

/// The passphrase may be a password that a person chose. Every command pays for this once.
const ROUNDS: NonZero<u32> = NonZero::new(100_000).unwrap();

pub(crate) fn create(home: &Home, db: &Db) -> Result<Keys, Error> {
    let (secret, salt) = (random::<32>()?, random::<32>()?);
    let none = || {
        Error::Invalid("the store's address has no password to lock its keys with; set `secret` in [store]".to_owned())
    };
    let locked = lock(&secret, passphrases(home)?.first().filter(|first| !first.is_empty()).ok_or_else(none)?, &salt)?;
    db.change("INSERT INTO keys VALUES (?, ?, '')", values![salt, locked])?;
    Ok(Keys::derive(&secret))
}

/// A secret that only the password opens is locked anew, once there is a `secret` in the manifest.
pub(crate) fn unlock(home: &Home, db: &Db) -> Result<Keys, Error> {
    let ((salt, locked), known): ((Vec<u8>, Vec<u8>), _) =
        (db.one("SELECT salt, locked FROM keys", &[])?, passphrases(home)?);
    let open = |passphrase: &String| {
        const_hex::decode_to_array(Opener::new(&key(passphrase, &salt)).open(locked.clone())?).ok()
    };
    let opened = known.iter().enumerate().find_map(|(at, passphrase)| Some((at, open(passphrase)?)));
    let wrong = "the store's keys are locked with another passphrase. Set `secret` in [store] to the one that the other \
        nodes have, or to the database password with which the store was made";
    let (at, secret) = opened.ok_or_else(|| Error::Invalid(wrong.to_owned()))?;
    if let Some(first) = known.first().filter(|_| at > 0) {
        db.count_changes("UPDATE keys SET locked = ?", values![lock(&secret, first, &salt)?])?;
    }
    Ok(Keys::derive(&secret))
}

/// Those of `secret`, one to a line and the present one first, and then the database's password.
fn passphrases(home: &Home) -> Result<Vec<String>, Error> {
    let Some(server) = &home.server else { return Ok(Vec::new()) };
    let given = server.secret.as_ref().map(read_setting).transpose().map_err(Error::Invalid)?;
    let mut all = Vec::from_iter(given.iter().flat_map(|text| text.lines()).map(str::to_owned));
    if given.is_some() && all.iter().all(String::is_empty) {
        return Err(Error::Invalid("the store's `secret` is empty".to_owned()));
    }
    all.retain(|line| !line.is_empty());
    all.push(server.address()?.password);
    Ok(all)
}

fn lock(secret: &[u8; 32], passphrase: &str, salt: &[u8]) -> Result<Vec<u8>, Error> {
    let mut text = const_hex::encode(secret).into_bytes();
    Sealer::new(&key(passphrase, salt))?.seal(&mut text).map(|()| text)
}

fn key(passphrase: &str, salt: &[u8]) -> [u8; 32] {
    let mut key = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, passphrase.as_bytes(), &mut key);
    key
}
