//! Opens a log, and begins one where there is none.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::chain::{Chain, Head};
use crate::keeping::Room;
use crate::keys::{self, Keys};
use crate::signing::Signer;
use crate::sql::{Db, sqlite, values};
use crate::{Error, Home, Store, keyring, random, record};

/// In the folder of a node on a shared store, so that a command which lacks the manifest starts no second log there.
const SHARED_MARK: &str = "shared";

impl Store {
    /// For commands that only read: they report a missing log instead of starting one.
    pub fn open_existing(home: impl Into<Home>) -> Result<Self, Error> {
        let home = home.into();
        check_mark(&home)?;
        if !home.is_shared() && !home.dir.join(sqlite::FILE).exists() {
            return Err(Error::NoLog(home.dir));
        }
        let _room = Room::to_open(&home);
        // Opening would start a new chain in a file that was emptied, and that one would verify.
        let db = Db::open(&home)?;
        if home.is_shared() && !db.is_set_up()? {
            return Err(Error::NoLog("the shared store".into()));
        }
        let has_begun = || Head::read(&db).is_ok_and(|head| head.seq > 0);
        // Another process may have only just made the tables.
        (0..100).take_while(|_| !has_begun()).for_each(|_| std::thread::sleep(Duration::from_millis(20)));
        if !has_begun() {
            return Err(Error::Damaged(format!("{} holds no record", home.dir.join(sqlite::FILE).display())));
        }
        Self::open(home)
    }

    pub fn open(home: impl Into<Home>) -> Result<Self, Error> {
        let home = home.into();
        check_mark(&home)?;
        sqlite::make_private_folder(&home.dir)?;
        let _room = Room::to_open(&home);
        let (db, keys) = if home.is_shared() { open_shared(&home) } else { open_own(&home) }?;
        let (id, mark): (String, String) = db.one("SELECT id, secret FROM node", &[])?;
        if mark != keys.mark() {
            return Err(Error::Damaged(format!("{} is not the secret of this log", keys::FILE)));
        }
        let (keys, id, reader) = (Arc::new(keys), Arc::<str>::from(id), Db::open(&home)?);
        let (signer, is_new) = (Signer::current(&home.dir, &db, &keys)?, Head::read(&db)?.seq == 0);
        let public = signer.public.clone();
        let mut chain = Chain::new(db, &home, Arc::clone(&keys), signer, Arc::clone(&id))?;
        if is_new {
            let key = record::Key::proof(&public);
            chain.transaction(|log| log.is_empty_chain().then(|| log.append_landmark(&key, None)).transpose())?;
        }
        let node = if home.is_shared() { own_node()? } else { Arc::clone(&id) };
        chain.write_as(Arc::clone(&node));
        let (chain, reader) = (Mutex::new(chain), Mutex::new(reader));
        Ok(Self { home, keys, public, id, node, chain, reader, turn: Arc::default(), compiled: Mutex::default() })
    }
}

fn check_mark(home: &Home) -> Result<(), Error> {
    let mark = home.dir.join(SHARED_MARK);
    if home.is_shared() || !mark.exists() {
        return Ok(());
    }
    let advice =
        format!("name its manifest with --config, or remove {} to use a log of this folder's own", mark.display());
    Err(Error::Invalid(format!("this state folder belongs to a node whose log is in PostgreSQL; {advice}")))
}

fn open_own(home: &Home) -> Result<(Db, Keys), Error> {
    // The key is made before the log, so a log without a key has lost it.
    if !home.dir.join(sqlite::FILE).exists() && !home.dir.join(keys::FILE).exists() {
        Keys::create(&home.dir)?;
    }
    let (keys, db) = (Keys::read(&home.dir)?, Db::open(home)?);
    db.migrate(|db| begin_log(home, db, &keys))?;
    Ok((db, keys))
}

fn open_shared(home: &Home) -> Result<(Db, Keys), Error> {
    let db = Db::open(home)?;
    db.migrate(|db| begin_log(home, db, &keyring::create(home, db)?))?;
    let keys = keyring::unlock(home, &db)?;
    if !home.dir.join(sqlite::FILE).exists() {
        crate::home::open_private(&home.dir.join(SHARED_MARK))?;
    }
    Ok((db, keys))
}

fn begin_log(home: &Home, db: &Db, keys: &Keys) -> Result<(), Error> {
    let (id, key) = (const_hex::encode(random::<6>()?), Signer::create(&home.dir, db, keys)?.public);
    db.change("INSERT INTO node VALUES (?, ?, ?, 0)", values![id, key.id(), keys.mark()])
}

/// On a shared store, each process is a node.
fn own_node() -> Result<Arc<str>, Error> {
    static NODE: std::sync::OnceLock<Arc<str>> = std::sync::OnceLock::new();
    let fresh = random::<6>()?;
    Ok(Arc::clone(NODE.get_or_init(|| const_hex::encode(fresh).into())))
}
