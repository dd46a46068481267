//! Appends records to the chain, inside a transaction that no other process can enter.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::keys::Keys;
use crate::payload::{Salt, Sealer};
use crate::record::{Body, FORMAT, Links, NO_HASH, Record, RecordId, time_text};
use crate::signing::{Purpose, Signer};
use crate::sql::Bulk;
use crate::sql::sqlite::Anchor;
use crate::sql::{Db, values};
use crate::{Error, Home, sha256};

pub(crate) struct Chain {
    db: Db,
    dir: PathBuf,
    /// For a file only.
    anchor: Option<Anchor>,
    keys: Arc<Keys>,
    signer: Signer,
    node: Arc<str>,
    sealer: Sealer,
    /// The end of the chain as this process last saw it committed.
    head: Option<Head>,
    buffer: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub seq: i64,
    pub hash: [u8; 32],
    time: Timestamp,
    /// Of the connection over which it was seen.
    generation: u64,
}

pub(crate) struct Transaction<'a> {
    chain: &'a mut Chain,
    head: Head,
    time: String,
    resumed: bool,
    epoch: i64,
}

/// What an appended record has besides its body.
#[derive(Default)]
pub(crate) struct Extras {
    pub links: Links,
    /// Covered by the signature of a later record in the same transaction.
    pub unsigned: bool,
    payload: Option<String>,
    /// The decision or question with whose payload this record's is erased.
    follows: Option<i64>,
}

impl Chain {
    pub fn new(db: Db, home: &Home, keys: Arc<Keys>, signer: Signer, node: Arc<str>) -> Result<Self, Error> {
        let (anchor, sealer) =
            ((!home.is_shared()).then(|| Anchor::new(&home.dir)).transpose()?, Sealer::new(&keys.sealing)?);
        Ok(Self { db, dir: home.dir.clone(), anchor, keys, signer, node, sealer, head: None, buffer: Vec::new() })
    }

    #[cfg(test)]
    pub fn connection(&mut self) -> Option<&mut rusqlite::Connection> {
        if let Db::Sqlite(db) = &mut self.db { Some(db) } else { None }
    }

    /// Names the node in the records that follow.
    pub fn write_as(&mut self, node: Arc<str>) {
        self.node = node;
    }

    /// Returns only once everything that `work` appended is on disk.
    pub fn transaction<T>(&mut self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.db.roll_back();
        let result = self.attempt(work);
        self.db.roll_back();
        self.buffer.clear();
        self.buffer.shrink_to(1 << 16);
        result
    }

    /// Makes the next transaction take this one for another process's, so that the writer drops what it keeps in memory.
    pub fn forget_head(&mut self) {
        self.head = None;
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>) -> Result<T, Error> {
        // A failure leaves no head behind, since a commit that reports one may have happened all the same.
        let known = self.head.take();
        let (last, epoch, key) = self.begin().or_else(|error| match error {
            // The server may have restarted since the last commit.
            Error::Server(_) => {
                self.db.roll_back();
                self.begin()
            }
            other => Err(other),
        })?;
        self.anchor.iter_mut().try_for_each(Anchor::check)?;
        let known = known.filter(|head| Some(head.seq) == last && head.generation == self.db.generation());
        let mut head = known.map_or_else(|| Head::read(&self.db), Ok)?;
        if key != self.signer.public.id() {
            self.signer = Signer::current(&self.dir, &self.db, &self.keys)?;
        }
        head.time = Timestamp::now();
        let mut transaction =
            Transaction { time: time_text(head.time), chain: self, head, resumed: known.is_some(), epoch };
        let value = work(&mut transaction)?;
        let head = transaction.head;
        self.db.commit()?;
        self.head = Some(head);
        Ok(value)
    }

    /// Gives the last record's number, the epoch, and the id of the key in use.
    fn begin(&self) -> Result<(Option<i64>, i64, String), Error> {
        self.db.begin()?;
        self.db.one("SELECT (SELECT max(seq) FROM records), epoch, key FROM node", &[])
    }
}

impl Head {
    pub fn read(db: &Db) -> Result<Self, Error> {
        let query = "SELECT seq, record FROM records ORDER BY seq DESC LIMIT 1";
        let last = db.map(query, &[], |row| Ok((row.get(0)?, sha256(row.bytes(1)))))?.pop();
        let (seq, hash) = last.unwrap_or((0, NO_HASH));
        Ok(Self { seq, hash, time: Timestamp::UNIX_EPOCH, generation: db.generation() })
    }
}

impl Transaction<'_> {
    pub fn db(&self) -> &Db {
        &self.chain.db
    }

    pub fn keys(&self) -> &Keys {
        &self.chain.keys
    }

    pub fn signer(&self) -> &Signer {
        &self.chain.signer
    }

    /// Signs the records that follow with this key, here and in every other process.
    pub fn sign_with(&mut self, signer: Signer) -> Result<(), Error> {
        self.db().change("UPDATE node SET key = ?", values![signer.public.id()])?;
        self.chain.signer = signer;
        Ok(())
    }

    pub fn now(&self) -> Timestamp {
        self.head.time
    }

    /// False only if the last transaction on this store was this process's own, and succeeded.
    pub fn follows_other_writes(&self) -> bool {
        !self.resumed
    }

    /// As it was when the transaction began.
    pub fn epoch(&self) -> i64 {
        self.epoch
    }

    pub fn next_seq(&self) -> i64 {
        self.head.seq + 1
    }

    /// That of an earlier record, which another node may have written.
    pub fn id_of(&self, seq: i64) -> Result<String, Error> {
        let stored = self.db().first("SELECT record ->> 'id' FROM records WHERE seq = ?", values![seq])?;
        Ok(stored.unwrap_or_else(|| format!("{}-{seq}", self.chain.node)))
    }

    /// Encrypts a value as JSON. [`Keys::unseal`] gives it back.
    pub fn seal(&mut self, value: &impl Serialize) -> Result<Vec<u8>, Error> {
        let mut bytes = serde_json::to_vec(value)?;
        self.chain.sealer.seal(&mut bytes).map(|()| bytes)
    }

    pub fn is_empty_chain(&self) -> bool {
        self.head.seq == 0
    }

    pub fn has_payload(&self, seq: i64) -> Result<bool, Error> {
        self.db().exists("SELECT 1 FROM payloads WHERE seq = ?", values![seq])
    }

    pub fn salt(&mut self) -> Result<Salt, Error> {
        self.chain.sealer.salt()
    }

    /// Makes every process drop what it keeps in memory, before its next decision.
    pub fn advance_epoch(&self) -> Result<(), Error> {
        self.db().change("UPDATE node SET epoch = epoch + 1", &[])?;
        Ok(())
    }

    pub fn append_with_payload<B: Body>(
        &mut self,
        body: &B,
        extras: Extras,
        payload: &impl Serialize,
    ) -> Result<RecordId, Error> {
        let Chain { db, sealer, buffer, .. } = &mut *self.chain;
        buffer.clear();
        serde_json::to_writer(&mut *buffer, payload)?;
        let digest = const_hex::encode(sha256(buffer));
        sealer.seal(buffer)?;
        db.append(Bulk::Payloads, [&(self.head.seq + 1), &extras.follows, buffer])?;
        self.append(body, Extras { payload: Some(digest), ..extras })
    }

    /// Appends a record that outlives pruning: one of a key, or with its `digest`, one of a bundle.
    pub fn append_landmark<B: Body>(&mut self, body: &B, digest: Option<&str>) -> Result<(), Error> {
        let id = self.append(body, Extras::default())?;
        self.db().change("INSERT INTO landmarks VALUES (?, ?)", values![id.seq, digest]).map(drop)
    }

    pub fn append<B: Body>(&mut self, body: &B, extras: Extras) -> Result<RecordId, Error> {
        let Chain { db, signer, node, buffer, .. } = &mut *self.chain;
        let id = RecordId { node: Arc::clone(node), seq: self.head.seq + 1 };
        let mut prev = const_hex::Buffer::<32, false>::new();
        let record = Record {
            body,
            id: id.to_string().into(),
            key: signer.public.id().into(),
            kind: B::KIND.into(),
            links: extras.links,
            node: (&**node).into(),
            payload: extras.payload.map(Into::into),
            prev: (&*prev.format(&self.head.hash)).into(),
            seq: id.seq,
            signed: !extras.unsigned,
            time: self.time.as_str().into(),
            v: FORMAT,
        };
        buffer.clear();
        serde_json::to_writer(&mut *buffer, &record)?;
        let hash = sha256(buffer);
        let signature = record.signed.then(|| signer.sign(Purpose::Record, &hash)).transpose()?;
        let text = str::from_utf8(buffer).map_err(|error| Error::Damaged(error.to_string()))?;
        db.append(Bulk::Records, [&id.seq, &text, &signature.as_ref().map(AsRef::<[u8]>::as_ref)])?;
        self.head = Head { seq: id.seq, hash, ..self.head };
        Ok(id)
    }
}

impl Extras {
    pub fn linked(links: Links) -> Self {
        Self::following(links.decision_seq(), links)
    }

    pub fn following(follows: Option<i64>, links: Links) -> Self {
        Self { follows, links, ..Self::default() }
    }

    pub fn linked_to(decision: &RecordId, unsigned: bool) -> Self {
        Self { unsigned, ..Self::linked(Links { decision: Some(decision.to_string()), ..Links::default() }) }
    }
}
