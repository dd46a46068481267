//! One state folder: its keys and its SQLite file. Any number of processes may have it open.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callgate_policy::{Bundle, EVALUATOR, Site, Source};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use crate::chain::{Chain, Head, Transaction};
use crate::keeping::Room;
use crate::keys::{self, Keys};
use crate::payload::Opener;
use crate::record::{self, Activation, Body, Record};
use crate::signing::{PublicKey, Signer};
use crate::{Entry, Error, database, random};

pub struct Store {
    pub(crate) dir: PathBuf,
    pub(crate) keys: Arc<Keys>,
    public: PublicKey,
    pub(crate) node: Arc<str>,
    pub(crate) chain: Mutex<Chain>,
    /// A connection of its own, which no writer can hold up.
    pub(crate) reader: Mutex<Connection>,
    compiled: Mutex<Option<Arc<Bundle>>>,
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
    /// For commands that only read: they report a missing log instead of starting one.
    pub fn open_existing(dir: &Path) -> Result<Self, Error> {
        if !dir.join(database::FILE).exists() {
            return Err(Error::NoLog(dir.to_owned()));
        }
        let _room = Room::to_open(dir);
        // Opening would start a new chain in a file that was emptied, and that one would verify.
        let db = database::connect(dir)?;
        let has_begun = || Head::read(&db).is_ok_and(|head| head.seq > 0);
        // Another process may have only just made the file.
        (0..100).take_while(|_| !has_begun()).for_each(|_| std::thread::sleep(std::time::Duration::from_millis(20)));
        if !has_begun() {
            return Err(Error::Damaged(format!("{} holds no record", dir.join(database::FILE).display())));
        }
        Self::open(dir)
    }

    pub fn open(dir: &Path) -> Result<Self, Error> {
        database::make_private_folder(dir)?;
        let _room = Room::to_open(dir);
        // The key is made before the log, so a log without a key has lost it.
        if !dir.join(database::FILE).exists() && !dir.join(keys::FILE).exists() {
            Keys::create(dir)?;
        }
        let keys = Arc::new(Keys::read(dir)?);
        let mut db = database::connect(dir)?;
        let node = node_id(&mut db, dir, &keys)?;
        let signer = Signer::current(dir, &db)?;
        let public = signer.public.clone();
        let mut chain = Chain::new(db, dir, Arc::clone(&keys), signer, Arc::clone(&node))?;
        let reader = database::connect(dir)?;
        if Head::read(&reader)?.seq == 0 {
            let key = record::Key::proof(&public);
            chain.transaction(|log| log.is_empty_chain().then(|| log.append_landmark(&key, None)).transpose())?;
        }
        let (chain, reader) = (Mutex::new(chain), Mutex::new(reader));
        Ok(Self { dir: dir.to_owned(), keys, public, node, chain, reader, compiled: Mutex::default() })
    }

    /// The key that signed when the store was opened. Any key of a log verifies all of it.
    pub fn public_key(&self) -> &PublicKey {
        &self.public
    }

    /// Rises when the active bundle changes or a token is revoked.
    pub fn epoch(&self) -> Result<i64, Error> {
        epoch(&self.reader.lock())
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

    /// A transaction that may change what decisions read. On a full disk it has the reserve to write in.
    pub(crate) fn operate<T>(&self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T, Error>) -> Result<T, Error> {
        let _room = Room::to_write(&self.dir);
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
            log.db().execute("INSERT OR REPLACE INTO bundles VALUES (?, ?)", params![bundle.digest(), source])?;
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
        id.strip_prefix(&*self.node).and_then(|rest| rest.strip_prefix('-')).unwrap_or(id).parse().ok()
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
        let mut query = db.prepare_cached(
            "SELECT seq, record, signature, NULL, NULL, true FROM kept WHERE seq BETWEEN ?1 AND ?2
             UNION ALL
             SELECT seq, record, signature, iif(?3, (SELECT sealed FROM payloads WHERE payloads.seq = records.seq), NULL),
                (SELECT iif(first <= seq, erasure, NULL) FROM erased WHERE last >= seq ORDER BY last LIMIT 1), false
             FROM records WHERE seq BETWEEN ?1 AND ?2 ORDER BY 1",
        )?;
        let mut rows = query.query(params![first, last, payloads])?;
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let mut opener = Opener::new(&self.keys.sealing);
        while let Some(row) = rows.next()? {
            if bytes > 1 << 20 {
                return Ok((entries, Some(row.get(0)?)));
            }
            // Bytes that are no text, and a payload that does not open, are handed on so that they fail verification.
            let record = String::from_utf8_lossy(row.get_ref(1)?.as_bytes().unwrap_or_default()).into_owned();
            let payload = row.get::<_, Option<Vec<u8>>>(3)?.map(|sealed| opener.open(sealed).unwrap_or_default());
            let digest = activation(&record).map(|body| body.digest).filter(|digest| bundles.insert(digest.clone()));
            let bundle = digest.map(|digest| source(&db, &digest)).transpose()?.flatten();
            // A range also spans records that never had a payload.
            let erased = row.get::<_, Option<i64>>(4)?.filter(|_| has_payload(&record));
            let signature = row.get::<_, Option<Vec<u8>>>(2)?.map(const_hex::encode);
            let entry = Entry { record, signature, payload, bundle, erased, kept: row.get(5)? };
            bytes += entry.size();
            entries.push(entry);
        }
        Ok((entries, None))
    }
}

/// Makes the tables if this is a new file.
fn node_id(db: &mut Connection, dir: &Path, keys: &Keys) -> Result<Arc<str>, Error> {
    let format = |db: &Connection| db.pragma_query_value(None, "user_version", |row| row.get::<_, i64>(0));
    if format(db)? == 0 {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if format(&transaction)? == 0 {
            transaction.execute_batch(include_str!("schema.sql"))?;
            let id = const_hex::encode(random::<6>()?);
            let key = Signer::create(dir)?.public;
            transaction.execute("INSERT INTO node VALUES (?, ?, ?, 0)", params![id, key.id(), keys.mark()])?;
            transaction.pragma_update(None, "user_version", database::FORMAT)?;
        }
        transaction.commit()?;
    }
    if format(db)? != database::FORMAT {
        return Err(Error::Format(format(db)?));
    }
    let (id, mark): (String, String) =
        db.query_row("SELECT id, secret FROM node", [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    if mark != keys.mark() {
        return Err(Error::Damaged(format!("{} is not the secret of this log", keys::FILE)));
    }
    Ok(id.into())
}

pub(crate) fn epoch(db: &Connection) -> Result<i64, Error> {
    Ok(db.prepare_cached("SELECT epoch FROM node")?.query_row([], |row| row.get(0))?)
}

fn active(db: &Connection) -> Result<Option<Active>, Error> {
    let query = "WITH newest AS (SELECT seq FROM landmarks WHERE digest IS NOT NULL ORDER BY seq DESC LIMIT 1)
        SELECT record FROM records WHERE seq IN newest UNION ALL SELECT record FROM kept WHERE seq IN newest";
    let record: Option<String> = db.query_row(query, [], |row| row.get(0)).optional()?;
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

fn source(db: &Connection, digest: &str) -> Result<Option<Source>, Error> {
    let text: Option<String> =
        db.query_row("SELECT source FROM bundles WHERE digest = ?", [digest], |row| row.get(0)).optional()?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
}
