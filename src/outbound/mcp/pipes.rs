//! Carries MCP over a child's standard input and output, with a limit on the length of a line.

use std::io;

use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ServerJsonRpcMessage},
    transport::Transport,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
};

use super::reader::{MAX_MESSAGE_BYTES, Reader};

const BUFFER_BYTES: usize = 64 << 10;
/// Past this many, a message waits for the child to read.
const QUEUED_LINES: usize = 4096;

pub struct Pipes {
    /// Dropping this closes the child's input.
    input: Option<mpsc::Sender<Vec<u8>>>,
    output: BufReader<ChildStdout>,
    /// rmcp can drop `receive` at any await, so a line that has begun is kept in here.
    line: Vec<u8>,
    reader: Reader,
}

impl Pipes {
    pub fn open(input: ChildStdin, output: ChildStdout, reader: Reader) -> Self {
        let (lines, queued) = mpsc::channel(QUEUED_LINES);
        tokio::spawn(write(queued, input));
        let output = BufReader::with_capacity(BUFFER_BYTES, output);
        Self { input: Some(lines), output, line: Vec::new(), reader }
    }
}

impl Transport<RoleClient> for Pipes {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let lines = self.input.clone();
        let line = line_of(&message);
        async move {
            let broken = io::ErrorKind::BrokenPipe;
            Ok(lines.ok_or(broken)?.send(line?).await.or(Err(broken))?)
        }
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
        self.input = None;
        Ok(())
    }
}

fn line_of(message: &ClientJsonRpcMessage) -> serde_json::Result<Vec<u8>> {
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
            // Other calls that are ready get their turn first, so that they share the write.
            tokio::task::yield_now().await;
        }
        if lines.is_empty() {
            pipe.flush().await?;
        }
    }
    Ok(())
}
