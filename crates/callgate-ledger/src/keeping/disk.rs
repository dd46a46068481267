//! Room on the state folder's disk, and a reserve of it that calls cannot use and operators can.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::home::open_private;
use crate::sql::sqlite;
use crate::{Home, Store};

const RESERVE: &str = "reserve";

/// Enough for a step of erasure and for moving a full journal into the database, several times over.
const RESERVE_BYTES: u64 = 16 << 20;

const CHUNK: u64 = 256 << 10;

/// In bytes.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Disk {
    pub available: u64,
    pub total: u64,
}

/// The reserve while it is released. Dropping this takes back as much of it as the disk has.
pub(crate) struct Room {
    dir: PathBuf,
    reserve: File,
}

impl Disk {
    /// Less than a tenth is left, and less than 5 GiB.
    pub fn is_low(self) -> bool {
        self.available < (self.total / 10).min(5 << 30)
    }

    #[cfg(unix)]
    fn of(dir: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(dir).ok().filter(|disk| disk.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
        Some(Self { available: bytes(disk.f_bavail), total: bytes(disk.f_blocks) })
    }

    #[cfg(not(unix))]
    fn of(_: &Path) -> Option<Self> {
        None
    }
}

impl Store {
    /// Nothing where the system does not say, or the log is on a server.
    pub fn disk(&self) -> Option<Disk> {
        Disk::of(&self.home.dir).filter(|_| !self.home.is_shared())
    }

    /// Makes the reserve, or fills it up.
    pub fn keep_reserve(&self) {
        if self.home.is_shared() {
            return;
        }
        let reserve = open_private(&self.home.dir.join(RESERVE)).ok().filter(|reserve| reserve.try_lock().is_ok());
        reserve.inspect(|reserve| fill(reserve, &self.home.dir));
    }

    pub(super) fn reserve_bytes(&self) -> u64 {
        self.home.dir.join(RESERVE).metadata().map_or(0, |reserve| reserve.len())
    }
}

impl Room {
    /// SQLite cannot even read without making its side files.
    pub fn to_open(home: &Home) -> Option<Self> {
        Self::below(home, CHUNK)
    }

    pub fn to_write(home: &Home) -> Option<Self> {
        Self::below(home, RESERVE_BYTES)
    }

    /// Gives nothing if the disk has that much, or the reserve is released already.
    fn below(home: &Home, bytes: u64) -> Option<Self> {
        let dir = Some(&home.dir).filter(|_| !home.is_shared())?;
        Disk::of(dir).filter(|disk| disk.available < bytes)?;
        let reserve = File::options().write(true).open(dir.join(RESERVE)).ok()?;
        // A process that is filling it holds it for a moment.
        (0..5).find(|_| {
            reserve.try_lock().inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(2))).is_ok()
        })?;
        reserve.set_len(0).ok().map(|()| Self { dir: dir.to_owned(), reserve })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // The database may have grown into the reserve by a copy of the journal, whose own room calls would then reuse.
        drop(sqlite::empty_journal(&self.dir));
        fill(&self.reserve, &self.dir);
    }
}

fn fill(reserve: &File, dir: &Path) {
    let wanted = Disk::of(dir).map_or(0, |disk| RESERVE_BYTES.min(disk.total / 4));
    let mut length = reserve.metadata().map_or(wanted, |reserve| reserve.len());
    // Calls would take whatever is left over.
    for step in [CHUNK, 4096] {
        while length < wanted && allocate(reserve, length, step) {
            length += step;
        }
    }
}

#[cfg(any(target_os = "linux", target_os = "macos", target_os = "freebsd"))]
fn allocate(file: &File, offset: u64, bytes: u64) -> bool {
    rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), offset, bytes).is_ok()
}

#[cfg(not(any(target_os = "linux", target_os = "macos", target_os = "freebsd")))]
fn allocate(_: &File, _: u64, _: u64) -> bool {
    false
}
