//! Drives a source with no check at load before it, against servers on loopback that keep what they receive.

mod answers;
mod encoding;
mod paging;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use callgate_policy::Site;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use super::{Api, Settings};
use crate::Fault;
use crate::collect::Collector;

const PATIENCE: Duration = Duration::from_secs(30);

type Response = http::Response<String>;

#[derive(Debug, Clone)]
struct Received {
    method: String,
    target: String,
    body: String,
}

impl Received {
    fn param(&self, key: &str) -> Option<String> {
        let url = Url::parse(&format!("http://server{}", self.target)).unwrap();
        url.query_pairs().find(|(name, _)| name == key).map(|(_, value)| value.into_owned())
    }
}

struct Server {
    origin: String,
    log: Arc<Mutex<Vec<Received>>>,
}

impl Server {
    async fn start(answer: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { origin: format!("http://{}", listener.local_addr().unwrap()), log: Arc::default() };
        let shared = Arc::new((Arc::clone(&server.log), answer));
        let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
            let shared = Arc::clone(&shared);
            async move {
                let (method, target) = (request.method().to_string(), request.uri().to_string());
                let body = String::from_utf8(request.collect().await?.to_bytes().into()).unwrap();
                let received = Received { method, target, body };
                shared.0.lock().push(received.clone());
                Ok::<_, hyper::Error>(shared.1(&received).map(Full::<bytes::Bytes>::from))
            }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = hyper_util::rt::TokioIo::new(stream);
                tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(stream, service.clone()));
            }
        });
        server
    }

    /// `more` continues the upstream's table.
    fn api(&self, more: &str) -> Api {
        Api::new(&settings(&format!("{}/api", self.origin), more))
    }

    fn targets(&self) -> Vec<String> {
        self.log.lock().iter().map(|received| received.target.clone()).collect()
    }
}

fn settings(base: &str, more: &str) -> Box<Settings> {
    Settings::of(&toml::from_str(&format!("http = \"{base}\"\n{more}")).unwrap(), &Site::default()).unwrap()
}

fn ok(body: impl ToString) -> Response {
    Response::new(body.to_string())
}

fn with(status: u16, header: (&str, &str), body: impl ToString) -> Response {
    http::Response::builder().status(status).header(header.0, header.1).body(body.to_string()).unwrap()
}

fn request(members: &str) -> callgate_policy::manifest::Request {
    toml::from_str::<toml::Table>(&format!("r = {{ {members} }}")).unwrap()["r"].clone().try_into().unwrap()
}

/// The rows as JSON text, and whether there are more.
async fn fetch(api: &Api, members: &str, values: Value) -> Result<(String, bool), Fault> {
    let sink = Collector::new((100, 1 << 20), None);
    let rows = api.fetch(&request(members), values.as_object().unwrap(), PATIENCE, sink).await?;
    Ok((String::from_utf8(rows.rows).unwrap(), rows.cut))
}
