//! Carries MCP over a child's standard input and output.

use std::io;

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::{Transport, async_rw::AsyncRwTransport},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader, DuplexStream, Empty, empty},
    process::{ChildStdin, ChildStdout},
};

use super::reader::{MAX_MESSAGE_BYTES, Reader};
use crate::system::pipe;

const BUFFER_BYTES: usize = 64 << 10;

pub struct Pipes {
    input: AsyncRwTransport<RoleClient, Empty, DuplexStream>,
    output: BufReader<ChildStdout>,
    /// rmcp can drop `receive` at any await, so a line that has begun is kept in here.
    line: Vec<u8>,
    reader: Reader,
}

impl Pipes {
    pub fn new(input: ChildStdin, output: ChildStdout, reader: Reader) -> Self {
        let input = AsyncRwTransport::new_client(empty(), pipe::gathered(input).0);
        Self {
            input,
            output: BufReader::with_capacity(BUFFER_BYTES, output),
            line: Vec::new(),
            reader,
        }
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.input.send(message)
    }

    /// Passes over whatever is no message: a banner, or the pieces of a line that is too long.
    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            let mut limited = (&mut self.output).take((MAX_MESSAGE_BYTES - self.line.len()) as u64);
            limited.read_until(b'\n', &mut self.line).await.ok().filter(|count| *count > 0)?;
            if let Some(message) = self.reader.read(std::mem::take(&mut self.line)) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.input.close().await
    }
}
