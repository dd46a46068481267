//! CPU time and memory of a process and its descendants, from `/proc`.

use std::fs;
use std::time::Duration;

use crate::error::{Context, Error, Result};

/// `/proc` counts in USER_HZ, which is 100 whatever the kernel's own tick.
const TICK: Duration = Duration::from_millis(10);

/// A process and its descendants at one moment, such as nginx's master and its worker.
pub struct Family(Vec<u32>);

impl Family {
    pub fn of(root: u32) -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let parents: Vec<(u32, u32)> = pids.filter_map(|pid| Some((pid, Stat::read(pid).ok()?.parent))).collect();

        let mut family = vec![root];
        let mut visited = 0;
        while let Some(&member) = family.get(visited) {
            family.extend(parents.iter().filter(|(_, parent)| *parent == member).map(|(pid, _)| pid));
            visited += 1;
        }
        Self(family)
    }

    pub fn pids(&self) -> &[u32] {
        &self.0
    }

    /// User and system time of all threads, including those that have ended.
    pub fn cpu(&self) -> Result<Duration> {
        self.0.iter().map(|&pid| Ok(TICK * Stat::read(pid)?.ticks)).sum()
    }

    pub fn resident_mib(&self) -> Result<f64> {
        let resident = |&pid| {
            let status = read(pid, "status")?;
            let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
            let kib = kib.and_then(|kib| kib.trim().parse::<f64>().ok());
            kib.map(|kib| kib / 1024.0).ok_or_else(|| Error::Failed(format!("process {pid} has ended")))
        };
        self.0.iter().map(resident).sum()
    }
}

#[derive(Debug, PartialEq)]
struct Stat {
    parent: u32,
    ticks: u32,
}

impl Stat {
    fn read(pid: u32) -> Result<Self> {
        Self::parse(&read(pid, "stat")?).ok_or_else(|| Error::Failed(format!("cannot parse /proc/{pid}/stat")))
    }

    fn parse(stat: &str) -> Option<Self> {
        // The second field is the program's name, which may hold spaces and brackets of its own.
        let (_, rest) = stat.rsplit_once(") ")?;
        let field = |number: usize| rest.split(' ').nth(number - 3)?.parse::<u32>().ok();
        Some(Self { parent: field(4)?, ticks: field(14)?.checked_add(field(15)?)? })
    }
}

fn read(pid: u32, file: &str) -> Result<String> {
    let path = format!("/proc/{pid}/{file}");
    fs::read_to_string(&path).context(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_program_name_does_not_shift_the_fields() {
        let stat = "42 (a) b) S 7 42 42 0 -1 4194304 90 0 0 0 120 35 1 2 20 0 3 0";
        assert_eq!(Stat::parse(stat), Some(Stat { parent: 7, ticks: 155 }));
    }
}
