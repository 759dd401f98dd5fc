//! Carries MCP over standard input and output. It stops reading from a client that has too much
//! in flight, or that does not read its answers.

use std::io;

use rmcp::{
    RoleServer,
    model::{ErrorData, GetExtensions, JsonRpcMessage, RequestId},
    service::{RxJsonRpcMessage, TxJsonRpcMessage},
    transport::Transport,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter},
    sync::{mpsc, watch},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    memory::MemoryBudget,
    screen::{Outline, Screen, Screened},
};

const BUFFER_BYTES: usize = 64 << 10;
/// With this much waiting to be written, nothing more is read.
const PAUSE_AT_BYTES: usize = 8 << 20;
/// With this much, the answers that were already under way give way to a short error.
const DROP_AT_BYTES: usize = 64 << 20;
/// The shortest messages reach the limits on bytes well before this one.
const MAX_QUEUED_LINES: usize = 1 << 20;
const DROPPED: &str = "the answer was dropped, because 64 MiB of earlier ones have not been read; \
check countersign_list before any retry";

type Incoming = RxJsonRpcMessage<RoleServer>;
type Outgoing = TxJsonRpcMessage<RoleServer>;

/// rmcp can drop `receive` at any await, so all that has been read is kept in here.
pub struct Stdio {
    input: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    line: Screen,
    waiting_for_room: Option<Screened>,
    budget: MemoryBudget,
    output: Output,
}

struct Output {
    lines: mpsc::Sender<Vec<u8>>,
    unwritten_bytes: watch::Sender<usize>,
}

impl Output {
    fn queue(&self, message: Outgoing) -> io::Result<()> {
        let mut line = serde_json::to_vec(&match message {
            message if *self.unwritten_bytes.borrow() < DROP_AT_BYTES => message,
            JsonRpcMessage::Response(it) => dropped(Some(it.id)),
            JsonRpcMessage::Error(it) => dropped(it.id),
            _ => return Err(io::Error::other(DROPPED)),
        })?;
        line.push(b'\n');
        line.shrink_to_fit();
        let place = self.lines.try_reserve().map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.unwritten_bytes.send_modify(|bytes| *bytes += line.len());
        place.send(line);
        Ok(())
    }
}

impl Stdio {
    /// The task ends once the transport has been dropped and all of its output is written.
    pub fn open() -> (Self, AbortOnDropHandle<()>) {
        let (input, pipe) = rmcp::transport::io::stdio_pipes();
        let (lines, queued) = mpsc::channel(MAX_QUEUED_LINES);
        let output = Output { lines, unwritten_bytes: watch::Sender::new(0) };
        let writing = tokio::spawn(write(queued, pipe, output.unwritten_bytes.clone()));
        let transport = Self {
            input: BufReader::with_capacity(BUFFER_BYTES, Box::new(input) as _),
            line: Screen::default(),
            waiting_for_room: None,
            budget: MemoryBudget::default(),
            output,
        };
        (transport, AbortOnDropHandle::new(writing))
    }

    async fn next_line(&mut self) -> Option<Screened> {
        self.output
            .unwritten_bytes
            .subscribe()
            .wait_for(|bytes| *bytes < PAUSE_AT_BYTES)
            .await
            .ok()?;
        loop {
            let bytes = self.input.fill_buf().await.ok().filter(|it| !it.is_empty())?;
            let piece = bytes.split_inclusive(|byte| *byte == b'\n').next()?;
            let (length, is_last) = (piece.len(), piece.ends_with(b"\n"));
            self.line.push(piece);
            self.input.consume(length);
            if is_last {
                return Some(std::mem::take(&mut self.line).finish());
            }
        }
    }

    /// Answers a request that cannot be used, or fails the request of ours that it answers.
    fn reject(&self, Outline { id, method }: Outline, error: ErrorData) -> Option<Incoming> {
        match (id, method) {
            (Some(id), None) => return Some(JsonRpcMessage::error(error, Some(id))),
            (None, Some(_)) => {}
            (id, _) => drop(self.output.queue(JsonRpcMessage::error(error, id))),
        }
        None
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: Outgoing) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.output.queue(message))
    }

    async fn receive(&mut self) -> Option<Incoming> {
        loop {
            if self.waiting_for_room.is_none() {
                self.waiting_for_room = Some(self.next_line().await?);
            }
            let Screened { outline, cost, .. } = self.waiting_for_room.as_ref()?;
            let is_request = outline.id.is_some() && outline.method.is_some();
            let reservation = self.budget.reserve(if is_request { *cost } else { 0 }).await;
            let Screened { outline, text, .. } = self.waiting_for_room.take()?;
            let error = match text.map(|text| serde_json::from_slice::<Incoming>(&text)) {
                Ok(Ok(mut message)) => {
                    if let JsonRpcMessage::Request(it) = &mut message {
                        it.request.extensions_mut().insert(reservation);
                    }
                    return Some(message);
                }
                Ok(Err(error)) if !error.is_data() && !is_request => continue,
                Ok(Err(_)) => ErrorData::invalid_request("Invalid request", None),
                Err(too_large) => too_large,
            };
            if let Some(message) = self.reject(outline, error) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn dropped(id: Option<RequestId>) -> Outgoing {
    tracing::warn!("{DROPPED}");
    JsonRpcMessage::error(ErrorData::internal_error(DROPPED, None), id)
}

/// Writes the lines that are ready at one moment together. Once the pipe has broken they are
/// thrown away, so that the input is still read to its end.
async fn write(
    mut lines: mpsc::Receiver<Vec<u8>>,
    pipe: impl AsyncWrite + Unpin,
    unwritten_bytes: watch::Sender<usize>,
) {
    let mut pipe = BufWriter::with_capacity(BUFFER_BYTES, pipe);
    while let Some(line) = lines.recv().await {
        if pipe.write_all(&line).await.is_ok() && lines.is_empty() {
            let _ = pipe.flush().await;
        }
        unwritten_bytes.send_modify(|bytes| *bytes -= line.len());
    }
}
