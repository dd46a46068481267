//! Keeps the index close behind the log, with time that the gate does not need.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::{History, Result};

const PAUSE: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(300);

/// How long to index before looking at the load again.
const STRETCH: Duration = Duration::from_millis(500);

/// Records a second, above which the gate gets the whole machine.
const BUSY: f64 = 1000.0;

impl History {
    /// Catches up whenever the log is growing slowly, until `stop` is set. Unpark the thread to have that noticed at
    /// once.
    pub fn keep_up(&self, stop: &AtomicBool) {
        let (mut seen, mut indexed, mut pause) = (None, 0, PAUSE);
        while !stop.load(Ordering::Relaxed) {
            match self.tend(&mut seen, &mut indexed, stop) {
                Ok(()) => pause = PAUSE,
                Err(error) => {
                    if std::mem::replace(&mut pause, PAUSE_AFTER_FAULT) == PAUSE {
                        tracing::warn!("the search index is falling behind: {error}");
                    }
                }
            }
            std::thread::park_timeout(pause);
        }
    }

    fn tend(&self, seen: &mut Option<(Instant, i64)>, indexed: &mut i64, stop: &AtomicBool) -> Result<()> {
        let (now, last) = (Instant::now(), self.store.extent()?.1);
        let Some((then, before)) = seen.replace((now, last)) else { return Ok(()) };
        if last == *indexed {
            // Its page cache goes with it.
            self.file.try_lock().iter_mut().for_each(|file| file.close());
        } else if ((last - before) as f64) < BUSY * (now - then).as_secs_f64() {
            while *indexed != last && now.elapsed() < STRETCH && !stop.load(Ordering::Relaxed) {
                if self.step(last)? == 0 {
                    *indexed = last;
                }
            }
        }
        Ok(())
    }
}
