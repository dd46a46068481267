//! Reads request bodies, each within its own limit and all within the memory that the process allows them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use callgate_policy::Caller;
use callgate_policy::json::MAX_MESSAGE_BYTES;
use http::header::EXPECT;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::room::Room;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// A body up to this size needs no room, so that large ones cannot crowd out ordinary calls.
const SMALL_BYTES: usize = 64 << 10;

pub struct Unread {
    pub status: StatusCode,
    pub cause: &'static str,
    pub message: String,
}

struct Large {
    bytes: Vec<u8>,
    room: Room,
}

impl AsRef<[u8]> for Large {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Unread {
    pub(super) fn malformed(message: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, cause: "malformed", message }
    }

    fn too_large(limit: usize) -> Self {
        let size = if limit < 1 << 20 { format!("{} KiB", limit >> 10) } else { format!("{} MiB", limit >> 20) };
        let message = format!("the message is larger than {size}");
        Self { status: StatusCode::PAYLOAD_TOO_LARGE, cause: "too-large", message }
    }

    fn busy() -> Self {
        let message = "too many large messages are under way, so this one was not read; send it again later".to_owned();
        Self { status: StatusCode::SERVICE_UNAVAILABLE, cause: "busy", message }
    }
}

/// A caller's whole message. It keeps its room until it is dropped, so hold it for as long as what was parsed from it.
pub async fn read_message(from: &Arc<Caller>, headers: &HeaderMap, body: Incoming) -> Result<Bytes, Unread> {
    read(Some(from), headers, body, MAX_MESSAGE_BYTES).await
}

/// A whole body that is small enough to be read before its sender is known.
pub async fn read_small_body(headers: &HeaderMap, body: Incoming) -> Result<Bytes, Unread> {
    read(None, headers, body, SMALL_BYTES).await
}

async fn read(
    from: Option<&Arc<Caller>>,
    headers: &HeaderMap,
    mut body: Incoming,
    limit: usize,
) -> Result<Bytes, Unread> {
    let (unread, is_being_sent) = if body.size_hint().lower() > limit as u64 {
        (Unread::too_large(limit), !headers.contains_key(EXPECT))
    } else {
        match timeout(BODY_TIMEOUT, collect(from, &mut body, limit)).await {
            Ok(Ok(bytes)) => return Ok(bytes),
            Ok(Err(unread)) => (unread, true),
            Err(_) => {
                let message = format!("the body did not arrive within {BODY_TIMEOUT:?}");
                (Unread { status: StatusCode::REQUEST_TIMEOUT, ..Unread::malformed(message) }, false)
            }
        }
    };
    if is_being_sent {
        Box::pin(skip(body)).await;
    }
    Err(unread)
}

async fn collect(from: Option<&Arc<Caller>>, body: &mut Incoming, limit: usize) -> Result<Bytes, Unread> {
    let mut whole = Large { bytes: Vec::new(), room: Room::new(from) };
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Unread::malformed(format!("the body cannot be read: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        let size = whole.bytes.len() + data.len();
        if size > limit {
            return Err(Unread::too_large(limit));
        }
        if size <= SMALL_BYTES && whole.bytes.is_empty() && body.is_end_stream() {
            return Ok(data);
        }
        // Room is taken as bytes come, since to announce a length costs a sender nothing.
        if size > SMALL_BYTES && !whole.room.grow_to(size) {
            return Err(Unread::busy());
        }
        whole.bytes.extend_from_slice(&data);
    }
    Ok(Bytes::from_owner(whole))
}

pub fn parse(body: &[u8]) -> Result<serde_json::Value, String> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    callgate_policy::json::parse(body).map_err(|error| format!("the body cannot be read: {error}"))
}

/// Many clients read no response until they have sent their whole body, and would see only a broken pipe.
pub(super) async fn skip(mut body: Incoming) {
    let discard = async { while let Ok(Some(Ok(_))) = timeout(Duration::from_millis(200), body.frame()).await {} };
    drop(timeout(Duration::from_secs(2), discard).await);
}
