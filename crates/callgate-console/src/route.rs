//! The way from a request to its handler, and the checks that come first.

use askama::Template;
use http::{Method, StatusCode};

use crate::exchange::{Fields, Problem, Request, Response, html, json, link, redirect, respond};
use crate::pages::{self, Context};
use crate::signin::Visitor;
use crate::text::Prose;
use crate::visits::ROOTS;
use crate::{Console, api};

/// The script sends this with the requests that keep a page current.
const LIVE: &str = "callgate-live";

pub fn is_api(path: &str) -> bool {
    path == "/api" || path.starts_with("/api/")
}

pub fn handle(console: &Console, request: &Request) -> Result<Response, Problem> {
    let (root, address) = split_root(request.uri().path_and_query().map_or("/", |address| address.as_str()));
    let path = address.split_once('?').map_or(address, |(path, _)| path);
    let parts: Vec<_> = path.split('/').skip(1).collect();
    let asset = |media, text: &'static str| Ok(respond(StatusCode::OK, media, text));
    match (request.method(), parts.as_slice()) {
        (&Method::GET, ["api", "openapi.json"]) => Ok(json(StatusCode::OK, &crate::describe())),
        (_, ["api", rest @ ..]) if root.is_empty() => api::handle(console, request, rest),
        (&Method::GET, ["console.css"]) => asset("text/css; charset=utf-8", include_str!("../assets/console.css")),
        (&Method::GET, ["console.js"]) => asset("text/javascript; charset=utf-8", include_str!("../assets/console.js")),
        (&Method::GET, ["icon.svg"]) => asset("image/svg+xml", include_str!("../assets/icon.svg")),
        (&Method::GET, ["signin"]) => console.sign_in_page(request),
        (&Method::GET, ["signin", "sso"]) => console.begin_sso(request),
        (&Method::GET, ["signin", "callback"]) => console.finish_sso(request).inspect_err(|_| console.note_failure()),
        (&Method::GET, parts) => get(console, request, root, address, parts),
        (&Method::POST, parts) => post(console, request, root, parts),
        _ => Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method-not-allowed", "use GET or POST")),
    }
}

/// The root is empty for a plain link, which leads to the sign-in.
fn split_root(address: &str) -> (&str, &str) {
    let end = address.strip_prefix(ROOTS).and_then(|rest| rest.find('/')).map(|at| ROOTS.len() + at);
    end.and_then(|end| address.split_at_checked(end)).unwrap_or(("", address))
}

fn get(console: &Console, request: &Request, root: &str, address: &str, parts: &[&str]) -> Result<Response, Problem> {
    let live = request.headers().contains_key(LIVE);
    let Some(visitor) = console.visitor(request, root, !live)? else {
        return Ok(match live {
            true => html(StatusCode::UNAUTHORIZED, String::new()),
            false => redirect("", &link("/signin", [("next", Some(address))])),
        });
    };
    let context = Context { console, visitor: &visitor, address, query: Fields::of_query(request), live };
    let page = match parts {
        [""] => return Ok(redirect(root, "/approvals")),
        ["live"] if live => Ok(pages::Page::default()),
        ["approvals"] => pages::inbox::show(&context),
        ["approvals", id] => pages::request::show(&context, id),
        ["decisions"] => pages::decisions::show(&context),
        ["decisions", id] => pages::decision::show(&context, id),
        ["questions"] => pages::questions::list(&context),
        ["questions", id] => pages::questions::show(&context, id),
        ["sessions"] => pages::sessions::list(&context),
        ["sessions", session] => pages::sessions::show(&context, session),
        ["agents"] => pages::agents::list(&context),
        ["agents", name] => pages::agents::show(&context, name),
        ["rules"] => pages::rules::show(&context),
        ["upstreams"] => pages::upstreams::show(&context),
        _ => Err(Problem::missing("page")),
    };
    context.respond(page, &format!("/{}", parts.first().filter(|_| parts.len() > 1).unwrap_or(&"")))
}

fn post(console: &Console, request: &Request, root: &str, parts: &[&str]) -> Result<Response, Problem> {
    console.check_origin(request)?;
    if parts == ["signin"] {
        return console.sign_in(request);
    }
    let back = match parts {
        [section @ ("approvals" | "sessions" | "questions"), id, _] => format!("/{section}/{id}"),
        ["freeze" | "unfreeze"] => "/agents".to_owned(),
        _ => "/".to_owned(),
    };
    let Some(visitor) = console.visitor(request, root, true)? else {
        return Ok(redirect("", &link("/signin", [("next", Some(&*back))])));
    };
    let mut fields = Fields::of_form(request.body());
    let done = match fields.take("csrf") {
        Some(sent) if visitor.visit.has_csrf(&sent) && parts == ["signout"] => return console.sign_out(&visitor),
        Some(sent) if visitor.visit.has_csrf(&sent) => act(console, &visitor, parts, fields),
        _ => Err(Problem::forbidden("this form is out of date; go back, and send it again")),
    };
    match done {
        Ok(()) => Ok(redirect(root, &back)),
        Err(problem) => {
            let context = Context { console, visitor: &visitor, address: &back, query: Fields::default(), live: false };
            context.respond(Err(problem), &back)
        }
    }
}

fn act(console: &Console, visitor: &Visitor, parts: &[&str], fields: Fields) -> Result<(), Problem> {
    let by = &visitor.operator;
    match parts {
        // The request's own page says what came of the vote.
        ["approvals", id, verb] => return console.vote(by, id, verb, fields).map(drop),
        ["questions", id, "case"] => {
            let notice = "The case is in callgate.eval.toml, beside the manifest. `callgate eval` runs it.";
            return console.save_case(by, id).and_then(|()| Ok(console.visits.tell(&visitor.key, notice)?));
        }
        ["sessions", session, verb] => console.steer(by, session, verb, fields),
        [verb @ ("freeze" | "unfreeze")] => console.freeze(by, *verb == "freeze", fields),
        _ => Err(Problem::missing("form")),
    }?;
    Ok(console.visits.tell(&visitor.key, "Done and recorded. It holds from the next decision.")?)
}

/// The answer to a program, or to somebody who is not known.
pub fn failed(problem: &Problem, for_program: bool) -> Response {
    #[derive(Template)]
    #[template(path = "stranger.html")]
    struct Stranger<'a> {
        problem: &'a Problem,
        back: &'a str,
    }

    if !for_program {
        return html(problem.status, Stranger { problem, back: "/" }.render().unwrap_or_default());
    }
    let mut response = json(problem.status, &serde_json::json!({ "error": problem.code, "message": problem.message }));
    if problem.status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(http::header::WWW_AUTHENTICATE, http::HeaderValue::from_static("Bearer"));
    }
    response
}
