//! Hands the chain over to a new signing key.

use crate::record::Key;
use crate::signing::Signer;
use crate::{Error, Operator, PublicKey, Role, Store};

impl Store {
    /// Returns the new key. Its seed is on disk before the hand-over commits, and the old one is destroyed only after,
    /// so a crash at any point leaves the store with the key that it names.
    pub fn rotate_key(&self, operator: &Operator) -> Result<PublicKey, Error> {
        operator.require(operator.role == Role::Admin, Role::Admin)?;
        let key = self.operate(|log| {
            let next = Signer::create(&self.home.dir, log.db(), log.keys())?;
            let (key, previous) = (next.public.clone(), Some(log.signer().public.to_string()));
            let hand_over =
                Key { local: operator.local, operator: Some(operator.name.clone()), previous, ..Key::proof(&key) };
            log.append_landmark(&hand_over, None)?;
            log.sign_with(next)?;
            log.append_landmark(&Key::proof(&key), None).map(|()| key)
        })?;
        if self.home.is_shared() {
            return Ok(key);
        }
        self.operate(|log| log.signer().destroy_others(&self.home.dir)).map(|()| key)
    }
}
