//! `console` serves the web console without a gateway, or prints a sign-in link.

use secrecy::ExposeSecret;

use super::{
    Context,
    service::{Signals, console_on, listen},
    terminal::{operator, say, warn},
};
use crate::gate::Monitor;
use crate::inbound::{http::Site, reload};
use crate::ledger::{LINK_LIFE, Ledger};

#[derive(clap::Args)]
pub struct Console {
    /// Listen on this address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8701")]
    http: String,
    /// Only print a link, to a console that is already running
    #[arg(long, conflicts_with = "http")]
    link: bool,
}

impl Console {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        if self.link {
            return print_link(&ledger).await;
        }
        context.keep_serving(&config, &ledger)?;
        let mut signals = Signals::listen()?;
        let listener = listen(&self.http, false).await?;
        let monitor = Monitor::default();
        let refresher = context.refresher(&config, &ledger);
        let console =
            console_on(&listener, &ledger, &config, refresher, monitor.clone())?.open().await?;
        print_link(&ledger).await?;
        tokio::select! {
            result = Site { console, gateway: None }.serve(listener) => result,
            () = reload::watch(ledger, None, monitor, config) => Ok(()),
            () = signals.stop_requested() => Ok(()),
        }
    }
}

async fn print_link(ledger: &Ledger) -> anyhow::Result<()> {
    say!("{}", ledger.decisions.sign_in_link(operator(), None).await??.expose_secret());
    warn(&format!(
        "That link signs in once, within {LINK_LIFE}, to read only. Approvers get theirs with /countersign console in chat."
    ));
    Ok(())
}
