//! Says which page comes next, and whether the last one was really the last.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use callgate_policy::manifest::Request;
use callgate_policy::manifest::http::syntax::scalar_text;
use callgate_policy::manifest::http::{Page, Paging};
use http::Method;
use http::header::LINK;
use serde_json::{Value, json};

use super::transport::{Draft, Reply};
use super::{fill, place};
use crate::Fault;

const TOOL_PAGES: u32 = 20;
const MIRROR_PAGES: u32 = 10_000;

/// Members by which an answer commonly says that it is a part.
const SIGNS_OF_MORE: [&str; 7] =
    ["next", "next_page", "next_cursor", "nextPageToken", "@odata.nextLink", "has_more", "hasMore"];

pub(super) enum Next {
    Page,
    End,
    /// There are more rows, which will not be fetched.
    Unfinished,
}

pub(super) struct Pager<'a> {
    request: &'a Request,
    draft: Draft,
    pages: u32,
    most_pages: u32,
    rows: u64,
    /// The last answer said that another follows.
    was_promised: bool,
    /// Digests of the pages and of the ways to them.
    seen: HashSet<u64>,
    hasher: RandomState,
}

impl<'a> Pager<'a> {
    pub fn new(request: &'a Request, draft: Draft, for_mirror: bool) -> Self {
        let default = if for_mirror { MIRROR_PAGES } else { TOOL_PAGES };
        let most_pages = request.page.as_ref().and_then(|page| page.max).map_or(default, u32::from);
        let (seen, hasher) = (HashSet::new(), RandomState::new());
        let mut pager = Self { request, draft, pages: 0, most_pages, rows: 0, was_promised: false, seen, hasher };
        if let Some((page, position)) = request.page.as_ref().and_then(|page| Some((page, pager.position(page)?))) {
            // If the body has no place for it, that is reported when the second page is asked for.
            pager.aim(page, position).ok();
        }
        pager
    }

    pub fn draft(&self) -> Draft {
        self.draft.clone()
    }

    pub fn is_first(&self) -> bool {
        self.pages == 0
    }

    /// Django's REST framework answers 404 for the page after the last. It is the end unless more were promised.
    pub fn is_past_end(&self, reply: &Reply) -> bool {
        let is_numbered = self.request.page.as_ref().is_some_and(|page| page.by == Paging::Number);
        is_numbered && !self.is_first() && !self.was_promised && reply.status == http::StatusCode::NOT_FOUND
    }

    /// A server that ignores the page's parameter sends the same rows again.
    pub fn repeats(&mut self, rows: &[Value]) -> bool {
        self.request.page.is_some()
            && !rows.is_empty()
            && !self.seen.insert(self.hasher.hash_one(json!(rows).to_string()))
    }

    pub fn advance(&mut self, reply: &Reply, rows: usize) -> Result<Next, Fault> {
        (self.pages, self.rows) = (self.pages + 1, self.rows + rows as u64);
        let body = reply.body.as_ref().unwrap_or(&Value::Null);
        let is_list = place::at(body, self.request.rows()).is_some_and(Value::is_array);
        let has_sign = is_list && (says_more(body) || next_link(reply).is_some());
        let Some(page) = &self.request.page else { return Ok(if has_sign { Next::Unfinished } else { Next::End }) };
        let read = |at: &Option<String>| place::at(body, at.as_ref()?);
        let total = read(&page.total).and_then(scalar_text).and_then(|total| total.parse::<u64>().ok());
        let (more, is_short) = (read(&page.more).and_then(Value::as_bool), total.map(|total| self.rows < total));
        self.was_promised = has_sign || more.or(is_short) == Some(true);
        let position = match page.by {
            _ if more == Some(false) => None,
            Paging::Link if page.next.is_none() => next_link(reply).map(Value::from),
            Paging::Link | Paging::Cursor => read(&page.next).filter(|next| is_set(next)).cloned(),
            // A short page proves nothing: servers lower the size that they are asked for.
            Paging::Number | Paging::Offset => {
                self.position(page).filter(|_| rows > 0 && more.or(is_short) != Some(false))
            }
        };
        let Some(position) = position else {
            // The declared place of the next page may be a wrong one.
            let is_misled =
                has_sign && rows > 0 && matches!(page.by, Paging::Link | Paging::Cursor) && read(&page.next).is_none();
            return Ok(if more.or(is_short).unwrap_or(is_misled) { Next::Unfinished } else { Next::End });
        };
        let is_new = self.seen.insert(self.hasher.hash_one(("to", position.to_string())));
        // Solr ends with an empty page that names its own cursor again.
        if !is_new && rows == 0 && page.by == Paging::Cursor && more.or(is_short) != Some(true) {
            return Ok(Next::End);
        }
        if self.pages >= self.most_pages || !is_new {
            return Ok(Next::Unfinished);
        }
        if page.by == Paging::Link {
            let url = position.as_str().and_then(|link| reply.url.join(link).ok());
            self.draft.url =
                url.ok_or_else(|| Fault::failed("its next page cannot be found", "the link is no address"))?;
            return Ok(Next::Page);
        }
        self.aim(page, position).map(|()| Next::Page)
    }

    /// Nothing where the server names it.
    fn position(&self, page: &Page) -> Option<Value> {
        match page.by {
            Paging::Number => Some(page.start.unwrap_or(1).saturating_add(self.pages.into()).into()),
            Paging::Offset => Some(page.start.unwrap_or(0).saturating_add(self.rows).into()),
            Paging::Link | Paging::Cursor => None,
        }
    }

    fn aim(&mut self, page: &Page, position: Value) -> Result<(), Fault> {
        let param = page.param.as_deref().unwrap_or_default();
        let placed = if self.draft.method == Method::GET {
            scalar_text(&position).map(|text| fill::replace(&mut self.draft.url, param, &text))
        } else {
            let inside =
                self.request.rpc.as_ref().map(|_| "params.").or(self.request.graphql.as_ref().map(|_| "variables."));
            place::put(
                self.draft.body.get_or_insert(json!({})),
                &format!("{}{param}", inside.unwrap_or_default()),
                position,
            )
        };
        placed.ok_or_else(|| Fault::failed("its next page cannot be asked for", format!("`{param}` cannot be set")))
    }
}

fn says_more(body: &Value) -> bool {
    let envelopes = ["links", "_links", "meta", "pagination", "paging"].into_iter().filter_map(|key| body.get(key));
    envelopes.chain([body]).any(|part| SIGNS_OF_MORE.iter().any(|key| part.get(key).is_some_and(is_set)))
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false && *value != ""
}

fn next_link(reply: &Reply) -> Option<&str> {
    let links = reply.headers.get_all(LINK).iter().filter_map(|header| str::from_utf8(header.as_bytes()).ok());
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, value)| {
            name.trim().eq_ignore_ascii_case("rel")
                && value.split(['"', ' ']).any(|word| word.eq_ignore_ascii_case("next"))
        })
    };
    let mut links = links.flat_map(|header| header.split('<')).filter_map(|link| link.split_once('>'));
    links.find(|(_, parameters)| parameters.split([';', ',']).any(is_next)).map(|(target, _)| target)
}
