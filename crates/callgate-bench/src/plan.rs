//! Starts what the chosen rows need, and lists the series that each round visits.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::client::{Connection, Dialect, Endpoint, Load};
use crate::error::{Context, Error, Result, within};
use crate::figures::{CALLGATE, DIRECT, FLUSH, NGINX, OPA, Work};
use crate::options::{Options, Row};
use crate::probe::{Probe, Series};
use crate::process::{Launch, PATIENCE, Process, find_program, free_address};
use crate::subject::callgate::{Bundle, Gateway};
use crate::subject::{Service, Subject, nginx, opa, peer};
use crate::workload::{CONNECTIONS, MANY_TOOLS};

#[derive(Default)]
pub struct Plan {
    series: Vec<Series>,
    gateways: Vec<Rc<Gateway>>,
    processes: Vec<Process>,
}

/// What every subject's set-up needs to know.
struct Site<'a> {
    options: &'a Options,
    scratch: &'a Path,
    server: SocketAddr,
}

impl Site<'_> {
    /// Some rows are judged against another's figures, and so need its work too.
    fn wants(&self, work: Work) -> bool {
        let rows: &[Row] = match work {
            Work::Small => &[Row::Throughput, Row::Scale],
            Work::ManyCallers | Work::Shared => &[Row::Throughput],
            Work::Single => &[Row::Latency, Row::Stdio],
            Work::ManyTools | Work::Decisions => &[Row::Scale],
            Work::Stdio => &[Row::Stdio],
            Work::StartHttp | Work::StartStdio => &[Row::Startup],
            Work::Large => &[Row::Large],
        };
        rows.iter().any(|row| self.options.rows.contains(row))
    }
}

impl Plan {
    pub async fn start(options: &Options, scratch: &Path) -> Result<Self> {
        let peers = peer::from_options(options)?;
        let server = match options.upstream_port {
            Some(port) if options.reuse_server => (Ipv4Addr::LOCALHOST, port).into(),
            port => free_address(port)?,
        };
        let site = Site { options, scratch, server };

        let mut plan = Self::default();
        plan.add_direct(&site).await?;
        plan.add_nginx(&site).await?;
        plan.add_opa(&site).await?;
        if !options.no_callgate {
            plan.add_callgate(&site).await?;
        }
        for peer in &peers {
            plan.add_proxy(peer, None);
        }
        let disk = plan.gateways.first().map_or_else(|| scratch.to_owned(), |gateway| gateway.state());
        plan.add(Work::Single, FLUSH, Probe::Flush(disk), None);

        // Figures that are compared are taken back to back.
        plan.series.retain(|series| site.wants(series.work));
        plan.series.sort_by_key(|series| series.work as u8);
        Ok(plan)
    }

    pub fn series(&self) -> &[Series] {
        &self.series
    }

    pub fn explain(&self, error: Error) -> Error {
        self.processes.iter().fold(error, |error, process| process.explain(error))
    }

    /// Ends every process, and returns the gateways, whose logs are now complete.
    pub fn stop(self) -> Vec<Rc<Gateway>> {
        self.processes.into_iter().rev().for_each(drop);
        self.gateways
    }

    async fn add_direct(&mut self, site: &Site<'_>) -> Result<()> {
        let program = std::env::current_exe()?;
        let launch = |log: &str| Launch::new(&program, Some(site.scratch.join(log))).args(["server"]);
        let endpoint = Endpoint::new(site.server, "/mcp");
        let direct = if site.options.reuse_server {
            Subject { name: DIRECT.into(), endpoint, pid: None }
        } else {
            let launch = launch("server.stderr").args(["--port", &site.server.port().to_string()]);
            self.run(DIRECT, Service { launch, endpoint }).await?
        };
        self.add_proxy(&direct, None);
        self.add(Work::Stdio, DIRECT, Probe::Stdio(launch("stdio.stderr").args(["--stdio"])), None);
        Ok(())
    }

    async fn add_nginx(&mut self, site: &Site<'_>) -> Result<()> {
        let Some(program) = baseline(NGINX, &site.options.nginx) else { return Ok(()) };
        let configure = |folder| nginx::configure(&program, &site.scratch.join(folder), site.server);
        let proxy = self.run(NGINX, configure("nginx")?).await?;
        self.add_proxy(&proxy, None);
        self.add(Work::StartHttp, NGINX, Probe::StartHttp(configure("nginx-start")?), None);
        Ok(())
    }

    async fn add_opa(&mut self, site: &Site<'_>) -> Result<()> {
        if site.wants(Work::Decisions)
            && let Some(program) = baseline(OPA, &site.options.opa)
        {
            let opa = self.run(OPA, opa::configure(&program, site.scratch)?).await?;
            rules_hold(&opa, Dialect::Opa).await?;
            self.add(Work::Decisions, OPA, load(&opa, CONNECTIONS, Dialect::Opa), None);
        }
        Ok(())
    }

    async fn add_callgate(&mut self, site: &Site<'_>) -> Result<()> {
        let server = site.server;
        if [Work::Small, Work::Single, Work::Large].into_iter().any(|work| site.wants(work)) {
            let gateway = self.gateway(site, "few-tools", Bundle::Few { server, agents: CONNECTIONS }).await?;
            let mut subject = self.run(CALLGATE, gateway.serve().await?).await?;
            rules_hold(&subject, SMALL).await?;
            self.add_proxy(&subject, Some(&gateway));

            let mut callers = Vec::new();
            for agent in (0..CONNECTIONS).filter(|_| site.wants(Work::ManyCallers)) {
                callers.push(gateway.caller(subject.endpoint.address, agent).await?);
            }
            let many = Load { callers, connections: CONNECTIONS, dialect: SMALL, pid: subject.pid };
            self.add(Work::ManyCallers, CALLGATE, Probe::Load(many), Some(&gateway));

            subject.endpoint.path = "/v1/decisions".into();
            self.add(Work::Decisions, CALLGATE, load(&subject, CONNECTIONS, Dialect::Decisions), Some(&gateway));
        }
        if site.wants(Work::Shared) && site.options.postgres {
            let gateway = self.gateway(site, "postgres", Bundle::Shared(server)).await?;
            let subject = self.run(CALLGATE, gateway.serve().await?).await?;
            rules_hold(&subject, SMALL).await?;
            self.add(Work::Shared, CALLGATE, load(&subject, CONNECTIONS, SMALL), Some(&gateway));
        }
        if site.wants(Work::ManyTools) {
            let gateway = self.gateway(site, "many-tools", Bundle::Many(server)).await?;
            let subject = self.run(CALLGATE, gateway.serve().await?).await?;
            let dialect = Dialect::Mcp { tools: MANY_TOOLS, large: false };
            rules_hold(&subject, dialect).await?;
            self.add(Work::ManyTools, CALLGATE, load(&subject, CONNECTIONS, dialect), Some(&gateway));
        }
        if site.wants(Work::Stdio) {
            let gateway = self.gateway(site, "stdio", Bundle::Child).await?;
            self.add(Work::Stdio, CALLGATE, Probe::Stdio(gateway.mcp()), Some(&gateway));
        }
        if site.wants(Work::StartHttp) {
            // Both use the running server, which leaves the upstream's own start out of the figure.
            let gateway = self.gateway(site, "start-up", Bundle::Few { server, agents: 1 }).await?;
            self.add(Work::StartHttp, CALLGATE, Probe::StartHttp(gateway.serve().await?), None);
            self.add(Work::StartStdio, CALLGATE, Probe::StartStdio(gateway.mcp()), None);
        }
        Ok(())
    }

    /// The work that anything speaking MCP over HTTP can do.
    fn add_proxy(&mut self, subject: &Subject, gateway: Option<&Rc<Gateway>>) {
        self.add(Work::Small, &subject.name, load(subject, CONNECTIONS, SMALL), gateway);
        self.add(Work::Single, &subject.name, load(subject, 1, SMALL), gateway);
        self.add(Work::Large, &subject.name, load(subject, CONNECTIONS, LARGE), gateway);
    }

    fn add(&mut self, work: Work, subject: &str, probe: Probe, gateway: Option<&Rc<Gateway>>) {
        self.series.push(Series { work, subject: subject.into(), probe, gateway: gateway.cloned() });
    }

    async fn gateway(&mut self, site: &Site<'_>, name: &'static str, bundle: Bundle) -> Result<Rc<Gateway>> {
        let beside = std::env::current_exe()?.with_file_name(CALLGATE);
        let program = site.options.callgate.as_ref().unwrap_or(&beside);
        let gateway = Rc::new(Gateway::create(name, program, site.scratch, bundle).await?);
        self.gateways.push(gateway.clone());
        Ok(gateway)
    }

    async fn run(&mut self, name: &str, Service { launch, endpoint }: Service) -> Result<Subject> {
        let mut process = launch.spawn()?;
        process.connect(endpoint.address).await?;
        let pid = Some(process.id());
        self.processes.push(process);
        Ok(Subject { name: name.into(), endpoint, pid })
    }
}

const SMALL: Dialect = Dialect::Mcp { tools: 1, large: false };
const LARGE: Dialect = Dialect::Mcp { tools: 1, large: true };

fn load(subject: &Subject, connections: usize, dialect: Dialect) -> Probe {
    Probe::Load(Load { callers: vec![subject.endpoint.clone()], connections, dialect, pid: subject.pid })
}

async fn rules_hold(subject: &Subject, dialect: Dialect) -> Result<()> {
    let refusal = async { Connection::open(&subject.endpoint, dialect).await?.be_refused().await };
    within(PATIENCE, refusal).await.context(format_args!("sending {} a forbidden call", subject.name))
}

fn baseline(name: &str, given: &Option<PathBuf>) -> Option<PathBuf> {
    let program = given.clone().or_else(|| find_program(name));
    if program.is_none() {
        eprintln!("{name} was not found, so it is not measured; name it with --{name}");
    }
    program
}
