//! Records a person's decisions: `approve`, `deny`, `resolve`, `halt` and `resume`.

use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Context,
    arguments::agent_name,
    show,
    terminal::{self, operator, say},
};
use crate::config::Config;
use crate::domain::{Code, Intent, IntentId, Outcome, Status};
use crate::gate::{POLL, deliver_due};
use crate::ledger::{self, Ledger, Objection};
use crate::outbound::channels;

/// A command waits this long to report whether its code was sent or its call was run.
const LINGER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Approve {
    id: IntentId,
    /// The one-time code from a channel. Without it, a fresh one is sent
    #[arg(long)]
    code: Option<String>,
}

#[derive(clap::Args)]
pub struct Deny {
    id: IntentId,
    /// A note, which the agent gets
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct Resolve {
    id: IntentId,
    /// What you found at the provider
    #[arg(value_parser = ["confirmed", "failed"], ignore_case = true)]
    outcome: String,
    /// The one-time code that `failed` needs once a channel is set up. Without it, one is sent
    #[arg(long)]
    code: Option<String>,
    /// A note for the log and the agent
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct Halt {
    /// Only this agent's writes
    #[arg(long, value_name = "NAME", value_parser = agent_name)]
    agent: Option<String>,
}

#[derive(clap::Args)]
pub struct Resume {
    /// Lift the halt on this agent, and not the one on everyone
    #[arg(long, value_name = "NAME", value_parser = agent_name)]
    agent: Option<String>,
    /// The one-time code that this needs once a channel is set up. Without it, one is sent
    #[arg(long)]
    code: Option<String>,
}

impl Halt {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_stop().await?;
        if ledger.queries.head().await?.seq == 0 {
            terminal::warn(&format!("warning: no gateway has ever used {}", config.location()?));
        }
        say!("{}", ledger.decisions.halt(self.agent, operator()).await??);
        Ok(())
    }
}

impl Resume {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let code = self.code.as_deref().map(Code::from_typed);
        let ruling = ledger.decisions.resume(self.agent, operator(), code).await?;
        say!("{}", accepted(&config, &ledger, None, ruling).await?);
        Ok(())
    }
}

impl Approve {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let mut round = None;
        if self.code.is_none() && !config.policy.needs_code(&operator()) {
            round = Some(confirm_on_terminal(&show::find(&ledger, &self.id).await?).await?);
        }
        let code = self.code.as_deref().map(Code::from_typed);
        let approve = ledger::Approve { by: operator(), code, round };
        let ruling = ledger.decisions.approve(&self.id, approve).await?;
        let intent = accepted(&config, &ledger, Some(&self.id), ruling).await?;
        say!("Approved {}: {}.", intent.id, intent.request.headline());
        let halts = ledger.queries.halts().await?;
        if let Some(halt) = halts.iter().find(|halt| halt.covers(&intent.request.agent)) {
            terminal::warn(&format!("warning: {halt}, so it waits for `countersign resume`."));
            return Ok(());
        }
        if !ledger.queries.has_gateway_for(Some(&intent.request)).await? {
            terminal::warn(&format!(
                "warning: no gateway is running for this call, so it waits. Start `countersign worker`, \
                 or the agent, before {:.0}.",
                intent.expires_at
            ));
            return Ok(());
        }
        follow(&ledger, intent).await
    }
}

impl Deny {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let ruling = ledger.decisions.deny(&self.id, operator(), self.reason).await?;
        let intent = accepted(&config, &ledger, Some(&self.id), ruling).await?;
        say!("Denied {}: {}. {}", intent.id, intent.request.headline(), intent.effect());
        Ok(())
    }
}

impl Resolve {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let outcome: Outcome = self.outcome.parse()?;
        let code = self.code.as_deref().map(Code::from_typed);
        // With no gateway alive, nothing else would have noticed that the call's owner is gone.
        ledger.sweep().await?;
        let ruling =
            ledger.decisions.resolve(&self.id, outcome, operator(), code, self.reason).await?;
        let intent = accepted(&config, &ledger, Some(&self.id), ruling).await?;
        let status = intent.status();
        let budget =
            if status.counts() { "It stays in its budgets" } else { "Its budgets are freed" };
        say!("{} is now {status}: {}. {budget}.", intent.id, intent.request.headline());
        Ok(())
    }
}

/// Asks the person to approve, and returns the round of approval that they were shown.
async fn confirm_on_terminal(intent: &Intent) -> anyhow::Result<u32> {
    if intent.status() != Status::AwaitingApproval {
        bail!("{}: {}", intent.id, Objection::wrong_status(intent));
    }
    ensure!(
        terminal::is_interactive(),
        "with no channel set up, approving needs a terminal; run this on one, or set up a channel"
    );
    say!("{}\n", show::outline(intent));
    ensure!(terminal::confirm("Approve exactly this call?").await?, "not approved; it still waits");
    Ok(intent.round)
}

async fn accepted<T>(
    config: &Config,
    ledger: &Ledger,
    id: Option<&IntentId>,
    ruling: Result<T, Objection>,
) -> anyhow::Result<T> {
    match ruling {
        Ok(done) => Ok(done),
        Err(Objection::CodeSent) => {
            let sent = send_code(config, ledger, id).await?;
            bail!("this needs a one-time code. {sent} Run the command again with --code.")
        }
        Err(objection) => {
            bail!("{}{objection}", id.map(|id| format!("{id}: ")).unwrap_or_default())
        }
    }
}

/// Waits for a queued code to be delivered, and delivers it here if no gateway is running.
async fn send_code(
    config: &Config,
    ledger: &Ledger,
    id: Option<&IntentId>,
) -> anyhow::Result<String> {
    if !ledger.queries.has_gateway_for(None).await? {
        for channel in channels::configured(config).unwrap_or_default() {
            timeout(LINGER, deliver_due(ledger, channel.as_ref())).await.unwrap_or(Ok(()))?;
        }
    }
    let deadline = Instant::now() + LINGER;
    loop {
        let waiting = ledger.queries.undelivered(id).await?;
        if waiting.is_empty() {
            return Ok(format!("A fresh code was sent to: {}.", config.policy.channels.join(", ")));
        }
        if Instant::now() >= deadline {
            let waiting = show::undelivered(&waiting);
            return Ok(format!("A fresh code is queued for a gateway to send; {waiting}."));
        }
        sleep(POLL).await;
    }
}

async fn follow(ledger: &Ledger, mut intent: Intent) -> anyhow::Result<()> {
    let deadline = Instant::now() + LINGER;
    while matches!(intent.status(), Status::Approved | Status::Submitted)
        && Instant::now() < deadline
    {
        sleep(POLL).await;
        intent = show::find(ledger, &intent.id).await?;
    }
    say!("{}. {}", intent.summary(), intent.effect());
    if matches!(intent.status(), Status::Refused | Status::AwaitingApproval) {
        say!("The check before sending found:\n{}", show::findings(&intent.findings));
    }
    Ok(())
}
