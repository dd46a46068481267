//! An HTTP upstream's event streams: the one that answers a request, and the one on which it speaks unasked.

use callgate_net::Response;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::Transport;
use crate::Failure;
use crate::wire::Events;
use crate::wire::{Frame, Reply};

impl Transport {
    /// Keeps the second kind open for as long as the connection lasts. Returns once it is open, or soon anyway.
    pub async fn listen(self: &Arc<Self>) {
        let (transport, mut signals) = (Arc::clone(self), self.router.signals.subscribe());
        let (opened, open) = oneshot::channel();
        tokio::spawn(async move {
            tokio::select! {
                () = transport.keep_listening(opened) => {}
                _ = signals.wait_for(|signals| signals.closed.is_some()) => {}
            }
        });
        // Some servers send the response's head only with their first event.
        drop(timeout(Duration::from_millis(250), open).await);
    }

    async fn keep_listening(self: &Arc<Self>, opened: oneshot::Sender<()>) {
        let (mut events, mut opened) = (Events::default(), Some(opened));
        loop {
            match (self.get(&mut events).await, opened.take().is_none()) {
                (Ok(mut response), again) => {
                    // Whatever was announced while no stream was open is found by looking.
                    self.router.signals.send_modify(|signals| signals.list_changes += u64::from(again));
                    drop(self.pump(None, &mut response, &mut events).await);
                }
                (Err(Failure::Expired), true) => return self.router.close(&Failure::Expired.to_string()),
                (Err(Failure::Lost(_)), _) => sleep(Duration::from_secs(5)).await,
                (Err(_), _) => return,
            }
            sleep(events.retry.unwrap_or(Duration::from_secs(1)).max(Duration::from_millis(100))).await;
        }
    }

    pub(super) async fn read_stream(self: &Arc<Self>, id: u64, mut response: Response) -> Result<Reply, Failure> {
        let mut events = Events::default();
        loop {
            match self.pump(Some(id), &mut response, &mut events).await {
                Ok(reply) => {
                    response.discard();
                    return Ok(reply);
                }
                // Before 2026-07-28, a server that numbers its events may end the stream and go on when asked.
                Err(Failure::Lost(cause))
                    if events.last_id.is_some()
                        && self.revision.get().is_some_and(|revision| !revision.is_modern()) =>
                {
                    sleep(events.retry.unwrap_or(Duration::from_millis(100)).max(Duration::from_millis(10))).await;
                    response = self.get(&mut events).await.map_err(|_| Failure::Lost(cause))?;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Routes a stream's messages until the reply to `id` comes or the stream ends.
    async fn pump(
        self: &Arc<Self>,
        id: Option<u64>,
        response: &mut Response,
        events: &mut Events,
    ) -> Result<Reply, Failure> {
        let responder = || {
            let transport = Arc::clone(self);
            move |response| transport.tell_later(response)
        };
        while let Some(chunk) = response.chunk().await? {
            events.push(&chunk);
            while let Some(data) = events.take()? {
                match Frame::parse(&data) {
                    Some(Frame::Response { id: answered, reply }) if id.is_some() && answered == id => {
                        return Ok(reply);
                    }
                    Some(Frame::Response { .. }) | None => {}
                    Some(frame) => self.router.route(frame, id, responder),
                }
                tokio::task::consume_budget().await;
            }
        }
        Err(Failure::Lost("the server ended the stream without an answer".to_owned()))
    }

    async fn get(&self, events: &mut Events) -> Result<Response, Failure> {
        events.restart();
        let from = events.last_id.clone().and_then(|id| HeaderValue::from_maybe_shared(id).ok());
        let from = from.map(|id| (HeaderName::from_static("last-event-id"), id));
        let response = self.send(Method::GET, Bytes::new(), from.as_slice()).await?;
        match response.head.status {
            status if status.is_success() && response.is_event_stream() => Ok(response),
            StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST if self.has_session() => Err(Failure::Expired),
            status if status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED => {
                Err(Failure::Lost(status.to_string()))
            }
            status => Err(Failure::Refused(status.to_string())),
        }
    }
}
