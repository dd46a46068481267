//! Checks an HTTP source and its requests at load. The transport judges what is sent, and does not rely on this.

use serde_json::Value;
use toml::Spanned;

use super::syntax::{is_one_query, is_plain_path, overrides, pieces};
use super::{Inject, Page, Paging, Post, Request, Verb, names_in};
use crate::Problem;
use crate::manifest::{JsonType, Param, Setting, Table, Upstream, is_loopback};
use crate::source::File;
use crate::text::{quoted, suggestion};

fn unless(faulty: bool, fault: &str) -> Result<(), String> {
    if faulty { Err(fault.to_owned()) } else { Ok(()) }
}

fn check_path(path: &str) -> Result<(), String> {
    let fault = "a path starts with `/`, and has no `?`, `#`, encoded slash, or empty or dot segment";
    unless(!is_plain_path(path) || path.contains(['?', '#']), fault)
}

fn check_keys<'a>(mut keys: impl Iterator<Item = &'a String>) -> Result<(), String> {
    keys.find(|key| overrides(key))
        .map_or(Ok(()), |key| Err(format!("{} would change the method or route", quoted(key))))
}

impl Upstream {
    pub(in crate::manifest) fn check_http(&self, file: File<'_>, name: &Spanned<String>) -> Result<(), Problem> {
        self.inject
            .settings()
            .try_for_each(|setting| setting.check_secret(file, name.span(), "each `inject` value"))?;
        self.check_api()
            .map_err(|fault| file.problem(name.span(), format!("upstream {}: {fault}", quoted(name.get_ref()))))
    }

    fn check_api(&self) -> Result<(), String> {
        unless(
            self.exposes_credentials(),
            "its credentials would cross the network in the clear; use https, or set `plain_http = true`",
        )?;
        let Some(base) = self.http.as_ref().and(self.address()) else {
            let has_any =
                !self.post.is_empty() || self.inject != Inject::default() || (self.plain_http && self.url.is_none());
            return unless(has_any, "`post` and `inject` need `http`, and `plain_http` an address");
        };
        unless(base.query().or(base.fragment()).is_some(), "its address has a query; put that in each `request`")?;
        check_path(base.path())?;
        check_keys(
            self.headers.keys().map(Spanned::get_ref).chain(self.inject.query.keys()).chain(self.inject.body.keys()),
        )?;
        for (path, post) in &self.post {
            check_path(path)?;
            unless(path.contains('{'), "`post` names each address in full, with no parameter")?;
            unless(
                post.methods.is_some() && post.queries.is_some(),
                "an address has `methods` or `queries`, not both",
            )?;
            let is_mixed = ["graphql", "jsonrpc"].iter().any(|word| path.to_lowercase().contains(word));
            unless(
                is_mixed && !post.is_shared(),
                "that `post` address serves writes too; name its `methods` or `queries`",
            )?;
            if let Some((name, _)) = post.queries.iter().flatten().find(|(_, text)| !self.writes && !is_one_query(text))
            {
                return Err(format!(
                    "{} must be one GraphQL query: no mutation, subscription or second operation",
                    quoted(name)
                ));
            }
        }
        Ok(())
    }

    /// Whether a credential would leave this machine unencrypted, with no word from the manifest that it may.
    pub fn exposes_credentials(&self) -> bool {
        let is_clear = self.address().is_some_and(|url| url.scheme() != "https" && !is_loopback(&url));
        is_clear
            && !self.plain_http
            && (self.oauth.is_some() || self.settings().any(|setting| !matches!(setting, Setting::Text(_))))
    }
}

impl Request {
    /// Says why this request could not be sent to its source. `column` is the one that rows are scoped by.
    pub(crate) fn check(&self, upstream: &Upstream, column: Option<&str>) -> Result<(), String> {
        check_path(&self.path)?;
        self.check_method(upstream)?;
        let members =
            self.body.iter().filter(|_| !self.is_wrapped()).filter_map(Value::as_object).flat_map(|all| all.keys());
        let keys = self.query.keys().chain(members).chain(self.page.iter().flat_map(|page| &page.param));
        check_keys(keys.clone())?;
        unless(keys.flat_map(|key| names_in(key)).next().is_some(), "a parameter can be a value, and never a key")?;
        unless(self.fields.0.is_empty() && !upstream.writes, "a request needs `fields`: only those come back")?;
        if let Some(column) = column.filter(|_| !upstream.writes)
            && !self.fields.0.iter().any(|(name, _)| name.eq_ignore_ascii_case(column))
        {
            return Err(format!("the scope's column {} must be among the `fields`", quoted(column)));
        }
        let is_failure = |status: &u16| !(400..500).contains(status) || [401, 408, 429].contains(status);
        unless(self.missing.iter().flatten().any(is_failure), "`missing` takes statuses such as 404, 410 and 403")?;
        unless(
            upstream.writes && (self.page.is_some() || self.missing.is_some()),
            "a write has no `page` or `missing`",
        )?;
        self.page.as_ref().map_or(Ok(()), |page| page.check(self.method()))
    }

    fn check_method(&self, upstream: &Upstream) -> Result<(), String> {
        let (method, post) = (self.method(), upstream.post.get(&self.path));
        unless(self.rpc.is_some() && self.graphql.is_some(), "a request has `rpc` or `graphql`, not both")?;
        unless(self.is_wrapped() && method != Verb::Post, "`rpc` and `graphql` are sent by POST")?;
        unless(self.is_wrapped() && !self.query.is_empty(), "`rpc` and `graphql` take a `body`, and no `query`")?;
        unless(self.body.is_some() && method == Verb::Get, "a `body` needs `method = \"POST\"`")?;
        let is_whole = |body: &Value| body.is_object() || (body.is_array() && self.rpc.is_some());
        unless(!self.body.as_ref().is_none_or(is_whole), "a `body` is a table, whose values may be parameters")?;
        let inject = &upstream.inject;
        let is_bare = !inject.body.is_empty() && inject.query.is_empty() && upstream.headers.is_empty();
        unless(
            is_bare && method == Verb::Get,
            "a GET has no body, so it would go without the `inject.body` credential",
        )?;
        let is_message = self.body.as_ref().is_some_and(|body| body.get("jsonrpc").is_some());
        unless(is_message, "write `rpc = \"METHOD\"`, and only its `params` as the `body`")?;
        unless(self.rpc.iter().flat_map(|name| names_in(name)).next().is_some(), "a method's name takes no parameter")?;
        unless(post.is_some_and(Post::is_shared) && !self.is_wrapped(), "this address takes only `rpc` or `graphql`")?;
        let named = |name: &String, list: &str, known: Vec<&String>| {
            let help = suggestion(name, known.iter().map(|name| name.as_str()));
            let fault =
                format!("{} is not among this address's `{list}` in the upstream's `post`; {help}", quoted(name));
            unless(!known.contains(&name), &fault)
        };
        if let Some(name) = &self.graphql {
            named(name, "queries", post.iter().flat_map(|post| &post.queries).flat_map(|all| all.keys()).collect())?;
        }
        match (method, &self.rpc) {
            (Verb::Get, _) => Ok(()),
            _ if upstream.writes => Ok(()),
            (Verb::Post, Some(name)) => {
                named(name, "methods", post.iter().flat_map(|post| &post.methods).flatten().collect())
            }
            (Verb::Post, None) => unless(
                post.is_none(),
                &format!("if a POST there only reads, add `post.{:?} = {{}}` to the upstream", self.path),
            ),
            _ => Err(format!("{method} writes, and this source only reads")),
        }
    }

    /// Text around a value is often a language of the API's own, whose quoting is not known here. And were the value left
    /// out, the text would go with it.
    pub(crate) fn check_params(&self, params: &Table<Param>) -> Result<(), String> {
        let inside: Vec<_> =
            self.templates().into_iter().filter(|text| pieces(text).len() > 1).flat_map(names_in).collect();
        for (name, param) in params.iter().map(|(name, param)| (name.get_ref().as_str(), param)) {
            let is_optional = param.required == Some(false) && param.default.is_none();
            if is_optional && (inside.contains(&name) || self.path_names().any(|other| other == name)) {
                return Err(format!(
                    "{} is part of a longer text, so it must be required or have a `default`",
                    quoted(name)
                ));
            }
            if inside.contains(&name) && is_free_text(param) {
                return Err(format!(
                    "{} is part of a longer text, so it needs an `enum`, or a `pattern` of the form `^…$`",
                    quoted(name)
                ));
            }
        }
        Ok(())
    }
}

fn is_free_text(param: &Param) -> bool {
    match param.r#type {
        _ if param.r#enum.is_some() => false,
        Some(JsonType::String) => !param.pattern.as_deref().is_some_and(is_anchored),
        Some(JsonType::Array) => param
            .items
            .as_deref()
            .is_none_or(|items| items.r#type.is_none() && items.r#enum.is_none() || is_free_text(items)),
        _ => false,
    }
}

/// Whether a pattern must match the whole value: no alternative of it lies outside the anchors.
fn is_anchored(pattern: &str) -> bool {
    let (mut depth, mut escaped) = (0, false);
    let mut splits = |c| {
        let is_plain = !std::mem::replace(&mut escaped, false);
        match c {
            '\\' if is_plain => escaped = true,
            '(' | '[' if is_plain => depth += 1,
            ')' | ']' if is_plain => depth -= 1,
            _ => {}
        }
        c == '|' && is_plain && depth == 0
    };
    pattern.split(&mut splits).all(|branch| branch.starts_with('^') && branch.ends_with('$'))
}

impl Page {
    fn check(&self, method: Verb) -> Result<(), String> {
        let (next, param, start) = (self.next.is_some(), self.param.is_some(), self.start.is_some());
        match self.by {
            Paging::Link => {
                unless(param || start || method != Verb::Get, "paging by link is for GET, with no `param` or `start`")
            }
            Paging::Cursor => {
                unless(!next || !param || start, "paging by cursor needs `next` and `param`, and no `start`")
            }
            Paging::Number | Paging::Offset => unless(next || !param, "this paging needs `param`, and no `next`"),
        }
    }
}
