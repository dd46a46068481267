//! Appends records to the chain, inside a transaction that no other process can enter.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use crate::database::Anchor;
use crate::keys::Keys;
use crate::payload::{Salt, Sealer};
use crate::record::{Body, FORMAT, Links, NO_HASH, Record, RecordId, time_text};
use crate::signing::{self, Purpose, Signer};
use crate::{Error, sha256};

pub(crate) struct Chain {
    db: Connection,
    dir: PathBuf,
    anchor: Anchor,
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
}

pub(crate) struct Transaction<'a> {
    chain: &'a mut Chain,
    head: Head,
    time: String,
    resumed: bool,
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
    pub fn new(db: Connection, dir: &Path, keys: Arc<Keys>, signer: Signer, node: Arc<str>) -> Result<Self, Error> {
        let (anchor, sealer) = (Anchor::new(dir)?, Sealer::new(&keys.sealing)?);
        Ok(Self { db, dir: dir.to_owned(), anchor, keys, signer, node, sealer, head: None, buffer: Vec::new() })
    }

    #[cfg(test)]
    pub fn connection(&mut self) -> &mut Connection {
        &mut self.db
    }

    /// Returns only once everything that `work` appended is on disk.
    pub fn transaction<T>(&mut self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.roll_back();
        let result = self.attempt(work);
        self.roll_back();
        self.buffer.clear();
        self.buffer.shrink_to(1 << 16);
        result
    }

    /// Makes the next transaction take this one for another process's, so that the writer drops what it keeps in memory.
    pub fn forget_head(&mut self) {
        self.head = None;
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        self.anchor.check()?;
        // A failure leaves no head behind, since a commit that reports one may have happened all the same.
        let last: Option<i64> =
            self.db.prepare_cached("SELECT max(seq) FROM records")?.query_row([], |row| row.get(0))?;
        let known = self.head.take().filter(|head| Some(head.seq) == last);
        let mut head = known.map_or_else(|| Head::read(&self.db), Ok)?;
        // A hand-over appends records, so the key cannot have changed while the head has not.
        if known.is_none() && signing::current_id(&self.db)? != self.signer.public.id() {
            self.signer = Signer::current(&self.dir, &self.db)?;
        }
        head.time = Timestamp::now();
        let mut transaction = Transaction { time: time_text(head.time), chain: self, head, resumed: known.is_some() };
        let value = work(&mut transaction)?;
        let head = transaction.head;
        self.db.prepare_cached("COMMIT")?.execute([])?;
        self.head = Some(head);
        Ok(value)
    }

    fn roll_back(&mut self) {
        if !self.db.is_autocommit()
            && let Err(error) = self.db.execute_batch("ROLLBACK")
        {
            tracing::error!("the log's transaction could not be rolled back: {error}");
        }
    }
}

impl Head {
    pub fn read(db: &Connection) -> Result<Self, Error> {
        let mut query = db.prepare_cached("SELECT seq, record FROM records ORDER BY seq DESC LIMIT 1")?;
        let last = query.query_row([], |row| Ok((row.get(0)?, sha256(row.get_ref(1)?.as_bytes()?)))).optional()?;
        let (seq, hash) = last.unwrap_or((0, NO_HASH));
        Ok(Self { seq, hash, time: Timestamp::UNIX_EPOCH })
    }
}

impl Transaction<'_> {
    pub fn db(&self) -> &Connection {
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
        self.db().execute("UPDATE node SET key = ?", [signer.public.id()])?;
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

    pub fn next_seq(&self) -> i64 {
        self.head.seq + 1
    }

    pub fn id_of(&self, seq: i64) -> RecordId {
        RecordId { node: Arc::clone(&self.chain.node), seq }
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
        Ok(self.db().prepare_cached("SELECT 1 FROM payloads WHERE seq = ?")?.exists([seq])?)
    }

    pub fn salt(&mut self) -> Result<Salt, Error> {
        self.chain.sealer.salt()
    }

    /// Makes every process drop what it keeps in memory, before its next decision.
    pub fn advance_epoch(&self) -> Result<(), Error> {
        self.db().execute("UPDATE node SET epoch = epoch + 1", [])?;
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
        db.prepare_cached("INSERT INTO payloads VALUES (?, ?, ?)")?.execute(params![
            self.head.seq + 1,
            extras.follows,
            buffer.as_slice()
        ])?;
        self.append(body, Extras { payload: Some(digest), ..extras })
    }

    /// Appends a record that outlives pruning: one of a key, or with its `digest`, one of a bundle.
    pub fn append_landmark<B: Body>(&mut self, body: &B, digest: Option<&str>) -> Result<(), Error> {
        let id = self.append(body, Extras::default())?;
        Ok(self.db().execute("INSERT INTO landmarks VALUES (?, ?)", params![id.seq, digest]).map(drop)?)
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
        db.prepare_cached("INSERT INTO records VALUES (?, ?, ?)")?.execute(params![
            id.seq,
            text,
            signature.as_ref().map(AsRef::<[u8]>::as_ref)
        ])?;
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
