//! `callgate pin`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use callgate_gateway::files::Location;
use callgate_ledger::Store;
use callgate_mcp::wire::Object;
use callgate_mcp::{Connection, Endpoint};
use callgate_policy::manifest::Manifest;
use callgate_policy::text::{listed, quoted, suggestion, visible};
use callgate_policy::{LOCK_FILE, Lock, Problem, Problems, Server, Source};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::Cli;
use crate::failure::{Failure, Found, count, say};
use crate::{place, process, trace};

#[derive(Default, Serialize)]
struct Changes {
    added: Vec<String>,
    removed: Vec<String>,
    /// Each with a readable diff.
    changed: BTreeMap<String, String>,
    /// Offered by a server and not in the manifest, so no agent sees them.
    undeclared: Vec<String>,
    /// Upstreams that did not answer, with the reason. Their tools stay pinned as they were.
    unreachable: BTreeMap<String, String>,
}

pub fn run(cli: &Cli, check_only: bool) -> Result<Found, Failure> {
    let location = cli.location()?;
    let mut source = location.source()?;
    let old = source.lock.as_deref().and_then(|text| Lock::parse(text).ok()).unwrap_or_default();
    let (lock, mut changes) = process::run(1, fetch(&location, &source, &old))??;
    changes.compare(&old, &lock);
    let text = lock.render();
    let differs = source.lock.is_none() || lock != old;
    if differs && !check_only {
        place::replace_file(&location.dir.join(LOCK_FILE), &text)?;
    }
    if cli.json {
        say!(
            "{}",
            json!({ "ok": changes.unreachable.is_empty(), "written": differs && !check_only, "changes": changes })
        )?;
    } else {
        changes.print()?;
        let tools = count(lock.tools.values().map(Object::len).sum::<usize>(), "tool");
        match (differs, check_only) {
            _ if !changes.unreachable.is_empty() => {}
            (false, _) => say!("{LOCK_FILE} is up to date: {tools}.")?,
            (true, true) => say!("{LOCK_FILE} is out of date; `callgate pin` accepts these changes.")?,
            (true, false) => say!("Pinned {tools} in {LOCK_FILE}.")?,
        }
    }
    if !changes.unreachable.is_empty() {
        changes.unreachable.iter().for_each(|(name, cause)| {
            eprintln!("error: upstream {} cannot be pinned: {}", quoted(name), visible(cause))
        });
        return Ok(Found::Something);
    }
    source.lock = Some(text);
    match location.compile_source(source).map_err(Failure::from).and_then(super::check::validated) {
        Ok((_, warnings)) => super::check::warn(&warnings),
        Err(Failure::Bundle(problems)) => eprintln!("\nThe bundle does not load yet:\n\n{problems}"),
        Err(failure) => return Err(failure),
    }
    Ok(Found::when(differs && check_only))
}

/// Asks every upstream at once.
async fn fetch(location: &Location, source: &Source, old: &Lock) -> Result<(Lock, Changes), Failure> {
    let manifest = Manifest::parse(&location.manifest, &source.manifest)?;
    // Only where there is a store can there be a sign-in.
    let (site, store) = (location.site(), Store::open_existing(location.home()?).ok().map(Arc::new));
    let variables = super::init::journal::Journal::variables(location).unwrap_or_default();
    let ask = |(name, entry): (&'_ toml::Spanned<String>, _)| {
        Some((
            name.get_ref().clone(),
            entry,
            tokio::spawn(list(
                Endpoint::of(name.get_ref(), entry, &site, None)?
                    .given(variables.get(name.get_ref()).cloned().unwrap_or_default()),
                store.clone(),
            )),
        ))
    };
    let asked: Vec<_> = manifest.upstream.iter().filter_map(ask).collect();
    let (mut lock, mut changes, mut problems) = (Lock::default(), Changes::default(), Vec::new());
    lock.rule_files = source.rules.keys().cloned().collect();
    for (upstream, entry, answer) in asked {
        let (server, offered) = match answer.await.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(offered) => offered,
            Err(cause) => {
                lock.tools.extend(old.tools.get(&upstream).map(|tools| (upstream.clone(), tools.clone())));
                lock.servers.extend(old.servers.get(&upstream).map(|server| (upstream.clone(), server.clone())));
                changes.unreachable.insert(upstream, cause);
                continue;
            }
        };
        lock.servers.insert(upstream.clone(), server);
        let (declared, others): (Object, Object) =
            offered.into_iter().partition(|(name, _)| entry.tool.contains_key(name.as_str()));
        for name in entry.tool.keys().filter(|name| !declared.contains_key(name.get_ref())) {
            let message = format!("upstream {} has no tool {}", quoted(&upstream), quoted(name.get_ref()));
            let help = suggestion(name.get_ref(), others.keys().map(String::as_str));
            problems.push(Problem::new(&location.manifest, &source.manifest, name.span(), message).help(help));
        }
        changes.undeclared.extend(others.keys().map(|name| format!("{upstream}.{name}")));
        lock.tools.insert(upstream, declared);
    }
    if problems.is_empty() { Ok((lock, changes)) } else { Err(Problems(problems).into()) }
}

pub(super) async fn list(endpoint: Endpoint, store: Option<Arc<Store>>) -> Result<(Server, Object), String> {
    let connection = Connection::survey(&endpoint, store).await.map_err(|cause| endpoint.hide_secrets(&cause))?;
    let tools = connection.list("tools/list", "tools").await;
    connection.close().await;
    let named = tools
        .map_err(|cause| endpoint.hide_secrets(&cause))?
        .into_iter()
        .filter_map(|tool| Some((tool.get("name")?.as_str()?.to_owned(), tool)));
    Ok((connection.server().clone(), named.collect()))
}

impl Changes {
    fn compare(&mut self, old: &Lock, new: &Lock) {
        let flatten = |lock: &Lock| {
            let tools = lock.tools.iter().flat_map(|(upstream, tools)| {
                tools.iter().map(move |(name, tool)| (format!("{upstream}.{name}"), tool.clone()))
            });
            tools
                .chain(lock.servers.iter().map(|(name, server)| (format!("server {name}"), json!(server))))
                .chain(lock.rule_files.iter().map(|name| (format!("rule file {name}"), Value::Null)))
                .collect::<BTreeMap<_, _>>()
        };
        let (old, new) = (flatten(old), flatten(new));
        for id in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            match (old.get(id), new.get(id)) {
                (None, _) => self.added.push(id.clone()),
                (_, None) => self.removed.push(id.clone()),
                (Some(old), Some(new)) if old != new => drop(self.changed.insert(id.clone(), diff(old, new))),
                _ => {}
            }
        }
    }

    fn print(&self) -> std::io::Result<()> {
        self.added.iter().try_for_each(|id| say!("{} {}", trace::paint("32", "added  "), visible(id)))?;
        self.removed.iter().try_for_each(|id| say!("{} {}", trace::paint("31", "removed"), visible(id)))?;
        for (id, diff) in &self.changed {
            say!("{} {}", trace::paint("33", "changed"), visible(id))?;
            diff.lines().try_for_each(|line| say!("    {}", visible(line)))?;
        }
        if !self.undeclared.is_empty() {
            say!("Not declared, so not visible to any agent: {}.", visible(&listed(&self.undeclared)))?;
        }
        Ok(())
    }
}

fn diff(old: &Value, new: &Value) -> String {
    let pretty = |value: &Value| {
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        format!("{sorted:#}\n")
    };
    similar::TextDiff::from_lines(&pretty(old), &pretty(new)).unified_diff().context_radius(2).to_string()
}
