//! Gathers the messages that are ready at one moment into one write to a pipe.

use tokio::{
    io::{AsyncWrite, DuplexStream, copy, duplex},
    task::JoinHandle,
};

const BUFFER_BYTES: usize = 64 << 10;

/// The task ends when the stream has been dropped and emptied, or the pipe breaks.
pub fn gathered(
    mut pipe: impl AsyncWrite + Unpin + Send + 'static,
) -> (DuplexStream, JoinHandle<()>) {
    let (stream, mut gathered) = duplex(BUFFER_BYTES);
    (stream, tokio::spawn(async move { drop(copy(&mut gathered, &mut pipe).await) }))
}
