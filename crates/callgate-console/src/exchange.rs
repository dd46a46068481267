//! A request that has been read whole, and the kinds of answer to it.

use std::fmt::Display;
use std::str::FromStr;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderName, LOCATION};
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use url::form_urlencoded;

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<Full<Bytes>>;

/// Why a request gets no page or data. It is shown as a page, or as JSON under `/api`.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string() }
    }

    pub fn malformed(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed", message)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn missing(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not-found", format!("there is no such {what}"))
    }

    pub fn unavailable(cause: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", cause)
    }

    pub fn heading(&self) -> &'static str {
        match self.status {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::SERVICE_UNAVAILABLE => "Not available",
            _ => "That did not work",
        }
    }
}

impl From<callgate_ledger::Error> for Problem {
    fn from(error: callgate_ledger::Error) -> Self {
        use callgate_ledger::Error::{Conflict, Forbidden, Invalid, NotFound};
        match error {
            Invalid(message) => Self::malformed(message),
            NotFound(message) => Self::new(StatusCode::NOT_FOUND, "not-found", message),
            Forbidden(message) => Self::forbidden(message),
            Conflict(message) => Self::new(StatusCode::CONFLICT, "conflict", message),
            other => Self::unavailable(other),
        }
    }
}

impl From<callgate_evidence::HistoryError> for Problem {
    fn from(error: callgate_evidence::HistoryError) -> Self {
        Self::unavailable(error)
    }
}

impl From<askama::Error> for Problem {
    fn from(error: askama::Error) -> Self {
        Self::unavailable(error)
    }
}

/// Named values from a query, a form or a flat JSON object. An empty one counts as absent.
#[derive(Debug, Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn of_query(request: &Request) -> Self {
        Self::of_form(request.uri().query().unwrap_or_default().as_bytes())
    }

    pub fn of_form(form: &[u8]) -> Self {
        Self(form_urlencoded::parse(form).into_owned().filter(|(_, value)| !value.trim().is_empty()).collect())
    }

    pub fn of_json(body: &[u8]) -> Result<Self, Problem> {
        let body = if body.is_empty() { b"{}" } else { body };
        let serde_json::Value::Object(members) = callgate_policy::json::parse(body).map_err(Problem::malformed)? else {
            return Err(Problem::malformed("the body must be a JSON object"));
        };
        let field = |(name, value): (String, serde_json::Value)| match value.as_str() {
            Some(text) if !text.trim().is_empty() => Ok((name, text.to_owned())),
            _ => Err(Problem::malformed(format!("`{name}` must be a string that is not empty"))),
        };
        members.into_iter().filter(|(_, value)| !value.is_null()).map(field).collect::<Result<_, _>>().map(Self)
    }

    /// A mistyped name would otherwise widen a search, or aim a control at another caller.
    pub fn only(self, known: &[&str]) -> Result<Self, Problem> {
        match self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => {
                let help = callgate_policy::text::suggestion(name, known.iter().copied());
                Err(Problem::malformed(format!("there is no field `{name}`; {help}")))
            }
            None => Ok(self),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        let at = self.0.iter().position(|(key, _)| key == name)?;
        Some(self.0.remove(at).1)
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Problem> {
        self.parsed(name)?.ok_or_else(|| Problem::malformed(format!("`{name}` is required")))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Problem> {
        self.get(name).map(str::parse).transpose().map_err(|error| Problem::malformed(format!("`{name}`: {error}")))
    }

    /// `path` with these fields as its query, and one of them changed.
    pub fn link(&self, path: &str, name: &str, value: Option<&str>) -> String {
        let kept =
            self.0.iter().filter(|(key, _)| key != name).map(|(key, value)| (key.as_str(), Some(value.as_str())));
        link(path, kept.chain([(name, value)]))
    }
}

pub fn link<'a>(path: &str, fields: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let present = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(present).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn respond(status: StatusCode, media: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    with_header(response, CONTENT_TYPE, media)
}

pub fn html(status: StatusCode, page: String) -> Response {
    respond(status, "text/html; charset=utf-8", page)
}

pub fn json(status: StatusCode, value: &serde_json::Value) -> Response {
    respond(status, "application/json", value.to_string())
}

/// Leads to a page under `root` and nowhere else, whatever `to` holds.
pub fn redirect(root: &str, to: &str) -> Response {
    // Browsers read `//host` and `/\host` as another site, and drop tabs and line ends first.
    let here = to.starts_with('/') && !to.starts_with("//") && to.bytes().all(|b| b.is_ascii_graphic() && b != b'\\');
    with_header(html(StatusCode::SEE_OTHER, String::new()), LOCATION, &format!("{root}{}", if here { to } else { "/" }))
}

pub fn with_header(mut response: Response, name: HeaderName, value: &str) -> Response {
    response.headers_mut().extend(HeaderValue::from_str(value).ok().map(|value| (name, value)));
    response
}
