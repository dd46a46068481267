//! One JSON message to an address that is no upstream, such as a webhook's.

use std::time::Duration;

use callgate_policy::manifest::is_secure;
use http::Request;
use http::header::CONTENT_TYPE;
use url::{Position, Url};

use crate::Client;

const TIMEOUT: Duration = Duration::from_secs(15);

/// Succeeds on a 2xx answer. No error quotes the address's path or query, which may be a secret.
pub async fn post_json(address: &str, headers: Vec<(&str, String)>, body: String) -> Result<(), String> {
    let url = Url::parse(address).ok().filter(is_secure).ok_or("its address must be https, or http on loopback")?;
    let request =
        Request::post(&url[Position::BeforePath..Position::AfterQuery]).header(CONTENT_TYPE, "application/json");
    let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let request = request.body(body.into()).map_err(|error| error.to_string())?;
    let sent = tokio::time::timeout(TIMEOUT, Client::new(&url, None, true)?.send(request)).await;
    let status =
        sent.unwrap_or(Err(crate::Failure::TimedOut(TIMEOUT))).map_err(|failure| failure.to_string())?.head.status;
    status.is_success().then_some(()).ok_or_else(|| format!("the answer was {status}"))
}
