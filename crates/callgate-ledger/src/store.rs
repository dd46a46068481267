//! One log with its keys. Any number of processes may have it open.

use std::collections::HashSet;
use std::sync::Arc;

use callgate_policy::{Bundle, EVALUATOR, Site, Source};
use parking_lot::Mutex;

use crate::chain::{Chain, Head, Transaction};
use crate::keeping::Room;
use crate::keys::Keys;
use crate::payload::Opener;
use crate::record::{Activation, Body, Record};
use crate::signing::PublicKey;
use crate::sql::{DEADLINE, Db, values};
use crate::{Entry, Error, Home};

const PAGE_BYTES: usize = 4 << 20;

pub struct Store {
    pub(crate) home: Home,
    pub(crate) keys: Arc<Keys>,
    pub(crate) public: PublicKey,
    /// The log's, which is the `node` of its first record.
    pub(crate) id: Arc<str>,
    /// The `node` of the records that this process writes.
    pub(crate) node: Arc<str>,
    pub(crate) chain: Mutex<Chain>,
    /// A connection of its own, which no writer can hold up.
    pub(crate) reader: Mutex<Db>,
    /// Taken before a thread is, so that a server which stalls holds up only one.
    pub(crate) turn: Arc<tokio::sync::Mutex<()>>,
    pub(crate) compiled: Mutex<Option<Arc<Bundle>>>,
}

/// The bundle that every process decides under.
pub struct Active {
    pub digest: String,
    pub site: Site,
    pub evaluator: u32,
}

impl Active {
    pub fn is(&self, bundle: &Bundle) -> bool {
        self.digest == bundle.digest() && self.site == *bundle.site()
    }

    /// Whether this very evaluator validated this very bundle.
    pub fn was_validated_as(&self, bundle: &Bundle) -> bool {
        self.is(bundle) && self.evaluator == EVALUATOR
    }
}

impl Store {
    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn node(&self) -> &Arc<str> {
        &self.node
    }

    /// Runs a short look-up for an async task. A server may stall, so it is asked from another thread.
    pub async fn look_up<T: Send + 'static>(
        self: &Arc<Self>,
        read: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if !self.home.is_shared() {
            return read(self);
        }
        let store = Arc::clone(self);
        let asked = async {
            let turn = Arc::clone(&self.turn).lock_owned().await;
            tokio::task::spawn_blocking(move || (read(&store), turn).0).await.ok()
        };
        let answer = Box::pin(tokio::time::timeout(DEADLINE, asked)).await.ok().flatten();
        answer.unwrap_or_else(|| Err(Error::Server(format!("it did not answer within {} s", DEADLINE.as_secs()))))
    }

    /// The key that signed when the store was opened. Any key of a log verifies all of it.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// Rises when the active bundle changes or a token is revoked.
    pub fn epoch(&self) -> Result<i64, Error> {
        self.reader.lock().one("SELECT epoch FROM node", &[])
    }

    pub fn active(&self) -> Result<Option<Active>, Error> {
        active(&self.reader.lock())
    }

    /// Compiled from the log's own copy.
    pub fn active_bundle(&self) -> Result<Arc<Bundle>, Error> {
        let (active, mut compiled) = (self.active()?.ok_or(Error::NoBundle)?, self.compiled.lock());
        match compiled.as_ref().filter(|bundle| active.is(bundle)) {
            Some(bundle) => Ok(Arc::clone(bundle)),
            None => Ok(Arc::clone(compiled.insert(Bundle::restore(self.source(&active.digest)?, active.site)?.into()))),
        }
    }

    /// See [`Bundle::restore_for_hooks`].
    pub fn bundle_for_hooks(&self) -> Result<Bundle, Error> {
        let active = self.active()?.ok_or(Error::NoBundle)?;
        Ok(Bundle::restore_for_hooks(self.source(&active.digest)?, active.site)?)
    }

    /// A transaction that may change what decisions read. On a full disk it has the reserve to write in.
    pub(crate) fn operate<T>(&self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let _room = Room::to_write(&self.home);
        let mut chain = self.chain.lock();
        let result = chain.transaction(work);
        chain.forget_head();
        result
    }

    /// Records a validated bundle as the active one. Returns false if it already was.
    pub fn activate(&self, bundle: &Bundle, operator: &str) -> Result<bool, Error> {
        self.operate(|log| {
            if active(log.db())?.is_some_and(|active| active.was_validated_as(bundle)) {
                return Ok(false);
            }
            let activation = Activation {
                digest: bundle.digest().to_owned(),
                evaluator: EVALUATOR,
                operator: operator.to_owned(),
                policy: bundle.version().to_string(),
                site: bundle.site().clone(),
            };
            log.append_landmark(&activation, Some(bundle.digest()))?;
            let source = serde_json::to_string(bundle.source())?;
            log.db().change(
                "INSERT INTO bundles VALUES (?, ?) ON CONFLICT (digest) DO UPDATE SET source = excluded.source",
                values![bundle.digest(), source],
            )?;
            log.advance_epoch().map(|()| true)
        })
    }

    pub fn source(&self, digest: &str) -> Result<Source, Error> {
        let source = source(&self.reader.lock(), digest)?.filter(|source| source.digest() == digest);
        source.ok_or_else(|| Error::Damaged(format!("the bundle {digest} is missing or was changed")))
    }

    pub fn last_seq(&self) -> Result<i64, Error> {
        Ok(Head::read(&self.reader.lock())?.seq)
    }

    /// The sequence number that an id names in this log. The number alone will do.
    pub fn seq_of(&self, id: &str) -> Option<i64> {
        let (node, seq) = id.rsplit_once('-').map_or((None, id), |(node, seq)| (Some(node), seq));
        let seq = seq.parse().ok()?;
        let is_its = || {
            self.reader.lock().exists("SELECT 1 FROM records WHERE seq = ? AND record ->> 'id' = ?", values![seq, id])
        };
        (node.is_none_or(|node| *node == *self.id) || is_its().unwrap_or(false)).then_some(seq)
    }

    /// The text of one record's payload, if it has one still.
    pub fn payload(&self, seq: i64) -> Result<Option<String>, Error> {
        Ok(self.entries(seq, seq, true).next().transpose()?.and_then(|entry| entry.payload))
    }

    /// The records from `first` to `last`, read a page at a time so that no writer waits and memory stays flat.
    /// Those that outlived pruning are among them. A reading from before record 1 holds the log still while it lasts.
    pub fn entries(&self, first: i64, last: i64, payloads: bool) -> impl Iterator<Item = Result<Entry, Error>> {
        let mut next = Some(first);
        let mut bundles = HashSet::new();
        let stillness = (first < 1 && last >= 1).then(|| self.hold_still());
        let pages = std::iter::from_fn(move || {
            let _held = &stillness;
            let page = self.page(next.take()?, last, payloads, &mut bundles);
            next = page.as_ref().ok().and_then(|(_, next)| *next);
            Some(page.map(|(entries, _)| entries))
        });
        pages.flat_map(|page| {
            page.map_or_else(|error| vec![Err(error)], |entries| entries.into_iter().map(Ok).collect())
        })
    }

    fn page(
        &self,
        first: i64,
        last: i64,
        payloads: bool,
        bundles: &mut HashSet<String>,
    ) -> Result<(Vec<Entry>, Option<i64>), Error> {
        let db = self.reader.lock();
        let query = "SELECT seq, record, signature, NULL, NULL, 1 FROM kept WHERE seq BETWEEN ?1 AND ?2
            UNION ALL
            SELECT seq, record, signature, (SELECT sealed FROM payloads WHERE payloads.seq = records.seq AND ?3 = 1),
                (SELECT CASE WHEN first <= seq THEN erasure END FROM erased WHERE last >= seq ORDER BY last LIMIT 1), 0
            FROM records WHERE seq BETWEEN ?1 AND ?2 ORDER BY 1 LIMIT 1000";
        let (mut entries, mut bytes, mut seq) = (Vec::new(), 0, last);
        let mut opener = Opener::new(&self.keys.sealing);
        db.each(query, values![first, last, payloads], |row| {
            // Bytes that are no text, and a payload that does not open, are handed on so that they fail verification.
            let record = String::from_utf8_lossy(row.bytes(1)).into_owned();
            let payload = row.get::<Option<Vec<u8>>>(3)?.map(|sealed| opener.open(sealed).unwrap_or_default());
            // A range also spans records that never had a payload.
            let erased = row.get::<Option<i64>>(4)?.filter(|_| has_payload(&record));
            let signature = row.get::<Option<Vec<u8>>>(2)?.map(const_hex::encode);
            let entry = Entry { record, signature, payload, bundle: None, erased, kept: row.get(5)? };
            (seq, bytes) = (row.get(0)?, bytes + entry.size());
            entries.push(entry);
            Ok(bytes < PAGE_BYTES)
        })?;
        for entry in &mut entries {
            let digest =
                activation(&entry.record).map(|body| body.digest).filter(|digest| bundles.insert(digest.clone()));
            entry.bundle = digest.map(|digest| source(&db, &digest)).transpose()?.flatten();
        }
        let is_full = bytes >= PAGE_BYTES || entries.len() == 1000;
        Ok((entries, (is_full && seq < last).then(|| seq + 1)))
    }
}

fn active(db: &Db) -> Result<Option<Active>, Error> {
    let query = "WITH newest AS (SELECT seq FROM landmarks WHERE digest IS NOT NULL ORDER BY seq DESC LIMIT 1)
        SELECT record FROM records WHERE seq = (SELECT seq FROM newest)
        UNION ALL SELECT record FROM kept WHERE seq = (SELECT seq FROM newest)";
    let record: Option<String> = db.first(query, &[])?;
    let body = record.as_deref().and_then(activation);
    Ok(body.map(|Activation { digest, site, evaluator, .. }| Active { digest, site, evaluator }))
}

fn activation(record: &str) -> Option<Activation> {
    // The first member rules out nearly every other record without parsing it.
    let record: Record<'_, Activation> =
        serde_json::from_str(record.starts_with(r#"{"body":{"d"#).then_some(record)?).ok()?;
    (record.kind == Activation::KIND).then_some(record.body)
}

fn has_payload(record: &str) -> bool {
    // Inside a string, these quotes would be escaped.
    record.rsplit_once(r#","node":""#).is_some_and(|(_, rest)| rest.contains(r#","payload":""#))
}

fn source(db: &Db, digest: &str) -> Result<Option<Source>, Error> {
    let text: Option<String> = db.first("SELECT source FROM bundles WHERE digest = ?", values![digest])?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
}
