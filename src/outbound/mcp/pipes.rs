//! Carries MCP over a child's standard input and output. rmcp makes the handshake and takes what
//! the child sends by itself. The gateway's requests go around it, which saves two tasks each.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicI64, Ordering},
    },
};

use rmcp::{
    RoleClient,
    model::{
        ClientJsonRpcMessage, ErrorData, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
        ServerResult,
    },
    transport::Transport,
};
use serde::Serialize;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    process::{ChildStdin, ChildStdout},
    sync::{mpsc, oneshot},
};

use super::reader::{MAX_MESSAGE_BYTES, Reader};
use crate::domain::Object;
use crate::gate::Message;

const BUFFER_BYTES: usize = 64 << 10;
/// Past this many, a message waits for the child to read.
const QUEUED_LINES: usize = 4096;
/// rmcp counts its few requests from 0. Ours start here, and stay below twice this to fit 32 bits.
const FIRST_ID: i64 = 1_000_000_000;

pub type Response = Result<ServerResult, ErrorData>;

pub struct Pipes {
    /// Dropping this closes the child's input, and fails the requests that wait.
    input: Option<Arc<Input>>,
    output: BufReader<ChildStdout>,
    /// rmcp can drop `receive` at any await, so a line that has begun is kept in here.
    line: Vec<u8>,
    reader: Reader,
}

pub struct Input {
    lines: mpsc::Sender<Vec<u8>>,
    waiting: Mutex<HashMap<i64, oneshot::Sender<Response>>>,
    sent: AtomicI64,
}

#[derive(Serialize)]
struct Request<'a> {
    jsonrpc: &'static str,
    id: i64,
    method: &'a str,
    params: Params<'a>,
}

#[derive(Serialize)]
struct Params<'a> {
    #[serde(rename = "_meta")]
    meta: Object,
    #[serde(flatten)]
    others: &'a Value,
}

impl Input {
    /// Returns the request's id, which is also its progress token. With `None`, nothing was sent.
    pub fn request(
        &self,
        message: &Message,
        mut meta: Object,
    ) -> Option<(i64, oneshot::Receiver<Response>)> {
        let place = self.lines.try_reserve().ok()?;
        let id = FIRST_ID + self.sent.fetch_add(1, Ordering::Relaxed) % FIRST_ID;
        meta.insert("progressToken".to_owned(), id.into());
        let params = Params { meta, others: &message.params };
        let line =
            line_of(&Request { jsonrpc: "2.0", id, method: &message.method, params }).ok()?;
        let (reply, response) = oneshot::channel();
        self.waiting().insert(id, reply);
        place.send(line);
        Some((id, response))
    }

    /// Stops waiting for a response. Some servers give a number back as a string.
    pub fn take_waiting(&self, id: &RequestId) -> Option<oneshot::Sender<Response>> {
        self.waiting().remove(&match id {
            RequestId::Number(id) => *id,
            RequestId::String(id) => id.parse().ok()?,
        })
    }

    /// Hands a response to the request of ours that waits for it. Any other message is returned.
    fn deliver(&self, message: ServerJsonRpcMessage) -> Option<ServerJsonRpcMessage> {
        let (reply, response) = match message {
            JsonRpcMessage::Response(it) if let Some(reply) = self.take_waiting(&it.id) => {
                (reply, Ok(it.result))
            }
            JsonRpcMessage::Error(it)
                if let Some(reply) = it.id.as_ref().and_then(|id| self.take_waiting(id)) =>
            {
                (reply, Err(it.error))
            }
            other => return Some(other),
        };
        // The request may have been given up just now.
        let _ = reply.send(response);
        None
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<i64, oneshot::Sender<Response>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pipes {
    /// The input can be reached only until either pipe is closed.
    pub fn open(input: ChildStdin, output: ChildStdout, reader: Reader) -> (Self, Weak<Input>) {
        let (lines, queued) = mpsc::channel(QUEUED_LINES);
        tokio::spawn(write(queued, input));
        let input = Arc::new(Input { lines, waiting: Mutex::default(), sent: AtomicI64::new(0) });
        let (shared, output) =
            (Arc::downgrade(&input), BufReader::with_capacity(BUFFER_BYTES, output));
        (Self { input: Some(input), output, line: Vec::new(), reader }, shared)
    }

    /// Passes over whatever is no message: a banner, or the pieces of a line that is too long.
    async fn next_for_rmcp(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let mut limited = (&mut self.output).take((MAX_MESSAGE_BYTES - self.line.len()) as u64);
            limited.read_until(b'\n', &mut self.line).await.ok().filter(|count| *count > 0)?;
            if let Some(message) = self.reader.read(std::mem::take(&mut self.line))
                && let Some(message) = self.input.as_ref()?.deliver(message)
            {
                return Some(message);
            }
        }
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (lines, line) = (self.input.as_ref().map(|it| it.lines.clone()), line_of(&message));
        async move {
            let broken = io::ErrorKind::BrokenPipe;
            Ok(lines.ok_or(broken)?.send(line?).await.or(Err(broken))?)
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        let message = self.next_for_rmcp().await;
        self.input.take_if(|_| message.is_none());
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        self.input = None;
        Ok(())
    }
}

fn line_of(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Writes the lines that are ready at one moment together.
async fn write(mut lines: mpsc::Receiver<Vec<u8>>, pipe: ChildStdin) -> io::Result<()> {
    let mut pipe = BufWriter::with_capacity(BUFFER_BYTES, pipe);
    while let Some(line) = lines.recv().await {
        pipe.write_all(&line).await?;
        if lines.is_empty() {
            pipe.flush().await?;
        }
    }
    Ok(())
}
