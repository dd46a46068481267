//! Closed-loop load: each connection sends its next call when the last is answered.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::{Connection, Dialect, Endpoint};
use crate::error::{Error, Result};
use crate::usage::Family;

pub struct Load {
    /// Connections take these in turn; they differ in who is calling.
    pub callers: Vec<Endpoint>,
    pub connections: usize,
    pub dialect: Dialect,
    /// The process whose CPU time is charged to the calls.
    pub pid: Option<u32>,
}

pub struct Timings {
    /// One for each call, in microseconds.
    pub latencies: Vec<f64>,
    pub elapsed: Duration,
    pub cpu: Option<Duration>,
}

impl Load {
    pub async fn run(&self, length: Duration) -> Result<Timings> {
        let mut connections = Vec::new();
        for endpoint in self.callers.iter().cycle().take(self.connections) {
            connections.push(Connection::open(endpoint, self.dialect).await?);
        }
        let family = self.pid.map(Family::of);
        let cpu = || family.as_ref().map(Family::cpu).transpose();

        let cpu_before = cpu()?;
        let start = Instant::now();
        let mut tasks: JoinSet<_> = connections.into_iter().map(|one| call_until(one, start + length)).collect();
        let mut finished = Vec::new();
        while let Some(task) = tasks.join_next().await {
            finished.push(task.map_err(|error| Error::Failed(error.to_string()))??);
        }
        let elapsed = start.elapsed();
        let cpu = cpu()?.zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
        Ok(Timings { latencies: finished.concat(), elapsed, cpu })
    }
}

async fn call_until(mut connection: Connection, end: Instant) -> Result<Vec<f64>> {
    let mut latencies = Vec::new();
    let mut sent = Instant::now();
    loop {
        connection.call().await?;
        let answered = Instant::now();
        latencies.push((answered - sent).as_secs_f64() * 1e6);
        if answered >= end {
            return Ok(latencies);
        }
        sent = answered;
    }
}
