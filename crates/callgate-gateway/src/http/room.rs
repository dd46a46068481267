//! Shares out the memory that large request bodies may hold together.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use callgate_policy::Caller;
use parking_lot::Mutex;

const FOR_ALL: usize = 256 << 20;

/// Less than the whole, so that one caller cannot keep the others' large messages out.
const FOR_ONE: usize = FOR_ALL / 2;

static TAKEN: LazyLock<Mutex<Taken>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Taken {
    by_all: usize,
    by: HashMap<Option<Arc<Caller>>, usize>,
}

/// What one body holds, until it is dropped.
pub(super) struct Room {
    caller: Option<Arc<Caller>>,
    bytes: usize,
}

impl Room {
    pub fn new(caller: Option<&Arc<Caller>>) -> Self {
        Self { caller: caller.cloned(), bytes: 0 }
    }

    /// False if there is not that much left.
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        if more == 0 {
            return true;
        }
        let mut taken = TAKEN.lock();
        let own = taken.by.get(&self.caller).copied().unwrap_or_default() + more;
        let fits = own <= FOR_ONE && taken.by_all + more <= FOR_ALL;
        if fits {
            taken.by.insert(self.caller.clone(), own);
            taken.by_all += more;
            self.bytes = bytes;
        }
        fits
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let mut taken = TAKEN.lock();
            taken.by_all -= self.bytes;
            if let Some(own) = taken.by.remove(&self.caller).filter(|own| *own > self.bytes) {
                taken.by.insert(self.caller.clone(), own - self.bytes);
            }
        }
    }
}
