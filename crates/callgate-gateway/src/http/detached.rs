//! Lets a request's work outlast its connection.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use tokio::sync::watch;

/// What keeps shutdown waiting, and the body, which keeps its room.
type Held = (watch::Receiver<()>, Bytes);

/// A request's work, which shutdown waits for. It can go on by itself if the client hangs up.
pub(super) struct Detached<T: Send + 'static> {
    work: Option<Pin<Box<dyn Future<Output = T> + Send>>>,
    held: Option<Held>,
    outlives_client: bool,
}

impl<T: Send + 'static> Detached<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static, held: Held, outlives_client: bool) -> Self {
        Self { work: Some(Box::pin(work)), held: Some(held), outlives_client }
    }
}

impl<T: Send + 'static> Future for Detached<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let done = std::task::ready!(work.as_mut().poll(context));
        self.work = None;
        Poll::Ready(done)
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take().filter(|_| self.outlives_client && !std::thread::panicking())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(Self { work: Some(work), held: self.held.take(), outlives_client: false });
        }
    }
}
