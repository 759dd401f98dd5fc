//! Runs Discord's connection on a runtime of its own.
//!
//! serenity reconnects from tasks that its own shutdown can miss. Dropping the whole runtime ends
//! those too, so a process that has lost the channel cannot keep its socket.

use tokio::sync::oneshot;

/// Dropping the returned future stops `work`, and everything that it has spawned.
pub async fn run(
    work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut report, result) = oneshot::channel();
    std::thread::Builder::new().name("chat".to_owned()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                ended = work => drop(report.send(ended)),
                () = report.closed() => {}
            }
        });
        runtime.shutdown_background();
    })?;
    result.await?
}
