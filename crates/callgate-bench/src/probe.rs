//! The kinds of measurement that a round is made of.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::client::{Connection, Dialect, Load, StdioSession, Timings};
use crate::error::{Context, Result, within};
use crate::figures::{Metric, Sample, Work, median};
use crate::process::{Launch, PATIENCE};
use crate::subject::Service;
use crate::subject::callgate::Gateway;
use crate::usage::Family;

const STARTS: usize = 5;
/// Memory is read this long after the first answer, once any start-up work in the background is done.
const SETTLE: Duration = Duration::from_millis(200);
const FLUSHES: usize = 256;
const PAGE: usize = 4096;

/// One subject doing one kind of work, sampled once a round.
pub struct Series {
    pub work: Work,
    pub subject: String,
    pub probe: Probe,
    /// The gateway whose log must hold these calls.
    pub gateway: Option<Rc<Gateway>>,
}

pub enum Probe {
    Load(Load),
    Stdio(Launch),
    /// A flush of the disk that holds this folder.
    Flush(PathBuf),
    StartHttp(Service),
    StartStdio(Launch),
}

impl Series {
    pub async fn sample(&self, length: Duration) -> Result<Sample> {
        let sample = async {
            match &self.probe {
                Probe::Load(load) => Ok(self.summarise(load.run(length).await?)),
                Probe::Stdio(launch) => Ok(self.summarise(StdioSession::start(launch).await?.run(length).await?)),
                Probe::Flush(folder) => flush(folder),
                Probe::StartHttp(service) => starts(async || start_http(service).await).await,
                Probe::StartStdio(launch) => starts(async || start_stdio(launch).await).await,
            }
        };
        within(length + PATIENCE, sample).await.context(format_args!("{} ({})", self.subject, self.work.describe()))
    }

    fn summarise(&self, Timings { latencies, elapsed, cpu }: Timings) -> Sample {
        if let Some(gateway) = &self.gateway {
            gateway.count_answered(latencies.len() as u64);
        }
        let calls = latencies.len() as f64;
        let mut sample =
            vec![(Metric::CallsPerSecond, calls / elapsed.as_secs_f64()), (Metric::P50Micros, median(latencies))];
        sample.extend(cpu.map(|cpu| (Metric::CpuMicros, cpu.as_secs_f64() * 1e6 / calls)));
        sample
    }
}

/// The least that durability can cost: the blocks are written beforehand, so a flush changes no metadata.
fn flush(folder: &Path) -> Result<Sample> {
    let mut file = tempfile::tempfile_in(folder)?;
    // Page by page, or the kernel may cache the file in larger units and write a whole one back each time.
    for _ in 0..FLUSHES {
        file.write_all(&[0; PAGE])?;
    }
    file.sync_all()?;
    let mut times = Vec::new();
    for page in 0..FLUSHES {
        let start = Instant::now();
        file.write_all_at(&[1; PAGE], (page * PAGE) as u64)?;
        file.sync_data()?;
        times.push(start.elapsed().as_secs_f64() * 1e6);
    }
    Ok(vec![(Metric::P50Micros, median(times))])
}

async fn starts(start: impl AsyncFn() -> Result<(Duration, f64)>) -> Result<Sample> {
    let (mut times, mut sizes) = (Vec::new(), Vec::new());
    for _ in 0..STARTS {
        let (time, size) = start().await?;
        times.push(time.as_secs_f64() * 1e3);
        sizes.push(size);
    }
    Ok(vec![(Metric::StartMillis, median(times)), (Metric::IdleMib, median(sizes))])
}

async fn start_http(service: &Service) -> Result<(Duration, f64)> {
    let start = Instant::now();
    let mut process = service.launch.spawn()?;
    let stream = process.connect(service.endpoint.address).await?;
    let mut connection = Connection::over(stream, &service.endpoint, Dialect::Mcp { tools: 1, large: false })?;
    connection.initialize().await.map_err(|error| process.explain(error))?;
    Ok((start.elapsed(), idle_mib(process.id()).await?))
}

async fn start_stdio(launch: &Launch) -> Result<(Duration, f64)> {
    let start = Instant::now();
    let session = StdioSession::start(launch).await?;
    Ok((start.elapsed(), idle_mib(session.process.id()).await?))
}

async fn idle_mib(pid: u32) -> Result<f64> {
    tokio::time::sleep(SETTLE).await;
    Family::of(pid).resident_mib()
}
