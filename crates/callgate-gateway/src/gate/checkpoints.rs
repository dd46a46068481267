//! Sends signed checkpoints to the file and the webhook that `[log]` names.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use callgate_ledger::{Chore, SignedCheckpoint};
use callgate_policy::{Bundle, absolute_path};

use super::Gate;
use crate::webhook::Message;

impl Gate {
    /// Blocks. With `closing`, it does not wait for the period to end.
    pub(super) fn send_checkpoint(&self, closing: bool) -> Result<(), String> {
        let (bundle, store) = (&self.live().bundle, &self.hub.store);
        let Some(settings) = bundle.manifest().log.checkpoints() else { return Ok(()) };
        let claimed = store.claim(Chore::Checkpoint, if closing { Default::default() } else { settings.every.0 });
        if !closing && !claimed.map_err(|error| error.to_string())? {
            return Ok(());
        }
        let checkpoint = store.checkpoint().map_err(|error| error.to_string())?;
        if let Some(hook) = &settings.webhook {
            let claim = &checkpoint.claim;
            let id = format!("{}-{}-{}", claim.node, claim.seq, claim.time.replace(|c: char| !c.is_ascii_digit(), ""));
            let body = format!(r#"{{"type":"log.checkpoint","timestamp":"{}","data":{checkpoint}}}"#, claim.time);
            self.outbox.send(Message::signed("the checkpoint", id, hook.get_ref(), bundle.site(), body));
        }
        let appended = settings
            .file
            .iter()
            .try_for_each(|file| append(bundle, file, &checkpoint).map_err(|error| format!("{file}: {error}")));
        let noted = store.conclude(Chore::Checkpoint, appended.is_ok());
        appended.and(noted.map_err(|error| error.to_string()))
    }
}

fn append(bundle: &Bundle, file: &str, checkpoint: &SignedCheckpoint) -> io::Result<()> {
    let path = absolute_path(file, bundle.site()).map_err(|_| io::Error::from(io::ErrorKind::InvalidFilename))?;
    // A line that a crash or a full disk has torn must not spoil this one.
    let mut last = [b'\n'];
    drop(File::open(&path).and_then(|mut file| file.seek(SeekFrom::End(-1)).and_then(|_| file.read_exact(&mut last))));
    let mut file = File::options().append(true).create(true).open(&path)?;
    file.write_all(format!("{}{checkpoint}\n", if last == [b'\n'] { "" } else { "\n" }).as_bytes())?;
    file.sync_data()
}
