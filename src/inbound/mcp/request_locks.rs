//! Runs requests that share an id one at a time. Some clients reuse an id within a session, and
//! rmcp would then mix up the answers.

use std::{
    collections::HashMap,
    convert::Infallible,
    pin::Pin,
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{
    StatusCode,
    body::{Body, Frame},
};
use tokio::{sync::OwnedMutexGuard, time::timeout};

use crate::inbound::{
    lock,
    wire::{Refusal, ResponseBody},
};

const LONGEST_LOCK: Duration = Duration::from_secs(600);

type RequestLock = OwnedMutexGuard<()>;
type Piece = Option<Result<Frame<Bytes>, Infallible>>;

#[derive(Default)]
pub struct RequestLocks(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl RequestLocks {
    pub async fn take(&self, request: String) -> Result<RequestLock, Refusal> {
        let queue = {
            let mut locks = lock(&self.0);
            locks.retain(|_, queue| queue.strong_count() > 0);
            let queue = locks.get(&request).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(request, Arc::downgrade(&queue));
            queue
        };
        let lock = timeout(LONGEST_LOCK, queue.lock_owned()).await;
        lock.map_err(|_| (StatusCode::CONFLICT, "a request with this id is still running"))
    }
}

/// This response body holds its request's lock until it ends, even if the client has left.
pub struct LockedAnswer {
    first: Piece,
    rest: Option<(RequestLock, ResponseBody)>,
}

impl LockedAnswer {
    /// Waits for the first piece, so that it leaves in one write with the headers.
    pub async fn begun(lock: RequestLock, body: ResponseBody) -> Self {
        let mut answer = Self { first: None, rest: Some((lock, body)) };
        answer.first = answer.frame().await;
        answer
    }
}

impl Body for LockedAnswer {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Piece> {
        let first = self.first.take();
        let (None, Some((_, body))) = (&first, &mut self.rest) else { return Poll::Ready(first) };
        let piece = ready!(Pin::new(body).poll_frame(context));
        if piece.is_none() {
            self.rest = None;
        }
        Poll::Ready(piece)
    }
}

impl Drop for LockedAnswer {
    fn drop(&mut self) {
        if let (Some((lock, mut body)), Ok(runtime)) =
            (self.rest.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(timeout(LONGEST_LOCK, async move {
                while body.frame().await.is_some() {}
                drop(lock);
            }));
        }
    }
}
