//! Wraps rmcp's sessions, to mend what happens on the stream of each request.
//!
//! Some clients reuse an id within a session, and rmcp would mix up the answers, so requests that
//! share an id run one at a time. rmcp also keeps every answer for a client that resumes its stream,
//! and goes through all of them at each message, so most of those that were delivered are let go.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{Arc, Mutex, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use rmcp::{
    model::{ClientJsonRpcMessage, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage},
    transport::streamable_http_server::session::{
        ServerSseMessage, SessionId, SessionManager,
        local::{
            LocalSessionHandle, LocalSessionManager, LocalSessionManagerError, SessionTransport,
        },
    },
};
use tokio::{
    sync::{OwnedMutexGuard, mpsc},
    time::timeout,
};

use crate::inbound::lock;

const LONGEST_LOCK: Duration = Duration::from_secs(600);
/// An answer that comes this soon leaves in one write with the headers.
const QUICK_ANSWER: Duration = Duration::from_millis(50);
/// What was written to a connection may still have been lost, so a session keeps this many at least.
const DELIVERED_KEPT: usize = 16;

type Result<T> = std::result::Result<T, LocalSessionManagerError>;

pub struct Sessions {
    pub local: LocalSessionManager,
    requests: Mutex<HashMap<SessionId, Arc<Requests>>>,
}

/// The requests of one session.
struct Requests {
    session: LocalSessionHandle,
    turns: Mutex<HashMap<RequestId, Weak<tokio::sync::Mutex<()>>>>,
    /// rmcp's numbers for the streams that were sent to their end, the oldest first.
    delivered: Mutex<Vec<u64>>,
}

impl Sessions {
    pub fn new(local: LocalSessionManager) -> Self {
        Self { local, requests: Mutex::default() }
    }
}

impl Requests {
    async fn wait_for_turn(&self, id: &RequestId) -> Option<OwnedMutexGuard<()>> {
        let queue = {
            let mut turns = lock(&self.turns);
            turns.retain(|_, queue| queue.strong_count() > 0);
            let queue = turns.get(id).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(id.clone(), Arc::downgrade(&queue));
            queue
        };
        timeout(LONGEST_LOCK, queue.lock_owned()).await.ok()
    }

    fn note_delivered(&self, stream: Option<u64>) {
        let mut delivered = lock(&self.delivered);
        delivered.extend(stream);
        if delivered.len() < 2 * DELIVERED_KEPT {
            return;
        }
        let old = Vec::from_iter(delivered.drain(..DELIVERED_KEPT));
        let session = self.session.clone();
        tokio::spawn(async move {
            let closing = old.into_iter().map(|stream| session.close_request_wise_channel(stream));
            // They can only fail to close if the session has ended.
            futures_util::future::join_all(closing).await
        });
    }
}

/// The rest of a request's stream. It holds the request's turn until it ends, even if the client has left.
struct Answer {
    open: Option<(OwnedMutexGuard<()>, mpsc::Receiver<ServerSseMessage>)>,
    stream: Option<u64>,
    requests: Arc<Requests>,
}

impl Stream for Answer {
    type Item = ServerSseMessage;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let Some((_, messages)) = &mut self.open else { return Poll::Ready(None) };
        let message = ready!(messages.poll_recv(context));
        if message.is_none() {
            self.open = None;
            self.requests.note_delivered(self.stream);
        }
        Poll::Ready(message)
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        if let (Some((turn, mut messages)), Ok(runtime)) =
            (self.open.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(timeout(LONGEST_LOCK, async move {
                while messages.recv().await.is_some() {}
                drop(turn);
            }));
        }
    }
}

impl SessionManager for Sessions {
    type Error = LocalSessionManagerError;
    type Transport = SessionTransport;

    async fn create_stream(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        let requests = lock(&self.requests).get(id).cloned();
        let requests = requests.ok_or_else(|| Self::Error::SessionNotFound(id.clone()))?;
        let JsonRpcMessage::Request(request) = &message else {
            self.local.accept_message(id, message).await?;
            return Ok(stream::iter(None).left_stream());
        };
        let Some(turn) = requests.wait_for_turn(&request.id).await else {
            let error = ErrorData::invalid_request("a request with this id is still running", None);
            let error = JsonRpcMessage::error(error, Some(request.id.clone()));
            return Ok(stream::iter(Some(ServerSseMessage::from_message(error))).left_stream());
        };
        let receiver = requests.session.establish_request_wise_channel().await?;
        let stream = receiver.http_request_id;
        requests.session.push_message(message, stream).await?;
        let mut answer = Answer { open: Some((turn, receiver.inner)), stream, requests };
        // rmcp's first event has no message. It gives the client an id from which to resume.
        let first = answer.next().await;
        let second = timeout(QUICK_ANSWER, answer.next()).await.unwrap_or_default();
        Ok(stream::iter(first.into_iter().chain(second)).chain(answer).right_stream())
    }

    async fn create_session(&self) -> Result<(SessionId, Self::Transport)> {
        let (id, transport) = self.local.create_session().await?;
        if let Some(session) = self.local.sessions.read().await.get(&id).cloned() {
            let requests =
                Requests { session, turns: Mutex::default(), delivered: Mutex::default() };
            lock(&self.requests).insert(id.clone(), Arc::new(requests));
        }
        Ok((id, transport))
    }

    async fn close_session(&self, id: &SessionId) -> Result<()> {
        lock(&self.requests).remove(id);
        self.local.close_session(id).await
    }

    async fn initialize_session(
        &self,
        id: &SessionId,
        message: ClientJsonRpcMessage,
    ) -> Result<ServerJsonRpcMessage> {
        self.local.initialize_session(id, message).await
    }

    async fn has_session(&self, id: &SessionId) -> Result<bool> {
        self.local.has_session(id).await
    }

    async fn accept_message(&self, id: &SessionId, message: ClientJsonRpcMessage) -> Result<()> {
        self.local.accept_message(id, message).await
    }

    async fn create_standalone_stream(
        &self,
        id: &SessionId,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        self.local.create_standalone_stream(id).await
    }

    async fn resume(
        &self,
        id: &SessionId,
        last_event_id: String,
    ) -> Result<impl Stream<Item = ServerSseMessage> + Send + Sync + 'static> {
        self.local.resume(id, last_event_id).await
    }
}
