//! The pages, and the frame around them. Each module turns what its reader may see into the fields of one template.
//!
//! Links are relative to the frame's `<base>`, which is the visitor's root.

pub mod agents;
pub mod decision;
pub mod decisions;
pub mod inbox;
pub mod questions;
pub mod request;
mod rows;
pub mod rules;
pub mod sessions;
pub mod upstreams;

use askama::Template;
use callgate_ledger::Role;
use http::{HeaderName, StatusCode};

use crate::exchange::{Fields, Problem, Response, html, with_header};
use crate::signin::Visitor;
use crate::text::{Prose, Text};
use crate::{Console, index};

/// Each one's path, name and icon.
const SECTIONS: [(&str, &str, &str); 7] = [
    ("/approvals", "Approvals", "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5"),
    ("/decisions", "Decisions", "M3 7l2 2 3-4M3 16l2 2 3-4M12 7h9M12 16h9"),
    ("/questions", "Questions", "M4 5h16v11H10l-4 4v-4H4z"),
    ("/sessions", "Sessions", "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2"),
    ("/agents", "Agents", "M4 8h16v12H4zM12 8V4M9 13v2M15 13v2"),
    ("/rules", "Rules", "M12 3l8 3v6c0 4-3 7.5-8 9-5-1.5-8-5-8-9V6z"),
    ("/upstreams", "Upstreams", "M4 4h16v6H4zM4 14h16v6H4zM8 7h0M8 17h0"),
];

pub struct Context<'a> {
    pub console: &'a Console,
    pub visitor: &'a Visitor,
    /// The path below the visitor's root, and the query.
    pub address: &'a str,
    pub query: Fields,
    /// Only the regions that update themselves are wanted.
    pub live: bool,
}

#[derive(Default)]
pub struct Page {
    title: String,
    content: String,
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    title: &'a str,
    content: &'a str,
    address: &'a str,
    visitor: &'a Visitor,
    waiting: &'a str,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct Failed<'a> {
    problem: &'a Problem,
    back: &'a str,
}

#[derive(Template)]
#[template(path = "indexing.html")]
struct Indexing<'a> {
    address: &'a str,
    done: u64,
    total: u64,
}

impl Page {
    fn new(title: &str, content: &impl Template) -> Result<Self, Problem> {
        Ok(Self { title: title.to_owned(), content: content.render()? })
    }
}

impl Context<'_> {
    /// `back` is where a page that failed leads.
    pub fn respond(&self, page: Result<Page, Problem>, back: &str) -> Result<Response, Problem> {
        let (status, Page { title, content }) = match page {
            Ok(page) => (StatusCode::OK, page),
            Err(problem) if problem.code == index::BEHIND => {
                let (done, total) = self.console.index.progress()?;
                (StatusCode::OK, Page::new("Indexing", &Indexing { done, total, address: self.address })?)
            }
            Err(problem) => (
                problem.status,
                Page::new(problem.heading(), &Failed { problem: &problem, back: &format!(".{back}") })?,
            ),
        };
        let waiting = match self.console.store.approvals(true, 100)?.len() {
            100 => "99+".to_owned(),
            count => count.to_string(),
        };
        if self.live {
            return Ok(with_header(html(status, content), HeaderName::from_static("callgate-waiting"), &waiting));
        }
        let (address, visitor) = (self.address, self.visitor);
        Ok(html(status, Frame { title: &title, content: &content, address, visitor, waiting: &waiting }.render()?))
    }

    fn role(&self) -> Role {
        self.visitor.operator.role
    }

    fn csrf(&self) -> &str {
        &self.visitor.visit.csrf
    }

    /// Whether to offer the controls. The store checks again.
    fn controls(&self) -> bool {
        self.role() == Role::Admin
    }
}
