//! Records a person's decisions: `approve`, `deny`, `resolve`, `halt` and `resume`.

use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Context,
    arguments::agent_name,
    show,
    terminal::{self, operator, say},
    usage_error,
};
use crate::config::Config;
use crate::domain::{
    self, Assent, Code, Intent, IntentId, Objection, Outcome, Question, Shown, Status, Zone,
    approval::set, set_key,
};
use crate::gate::{REFRESH_WAIT, batch_report, deliver_due, until_run};
use crate::ledger::{Ledger, LedgerError};
use crate::outbound::{channels, plans::Plan};

/// A command waits this long to report whether its code was sent.
const LINGER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Approve {
    /// One intent, or several as a set
    #[arg(required = true, value_name = "ID")]
    ids: Vec<IntentId>,
    /// Pay only this much, such as "40.00 USD"
    #[arg(long, allow_hyphen_values = true)]
    amount: Option<String>,
    /// The one-time code from a channel. Without it, a fresh one is sent
    #[arg(long)]
    code: Option<String>,
}

#[derive(clap::Args)]
pub struct Deny {
    /// One intent, or several
    #[arg(required = true, value_name = "ID")]
    ids: Vec<IntentId>,
    /// It looks like an attack, so trip the agent's breaker
    #[arg(long)]
    suspicious: bool,
    /// A note, which the agent gets
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct AskAgain {
    /// The intent that expired
    id: IntentId,
}

#[derive(clap::Args)]
pub struct Resolve {
    /// The intent whose outcome is unknown or pending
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
    /// Lift the halt on this agent, and leave the halt on everyone
    #[arg(long, value_name = "NAME", value_parser = agent_name)]
    agent: Option<String>,
    /// The one-time code that this needs once a channel is set up. Without it, one is sent
    #[arg(long)]
    code: Option<String>,
}

#[derive(clap::Args)]
pub struct ClearBreaker {
    /// The agent whose breaker has tripped
    #[arg(long, value_name = "NAME", value_parser = agent_name)]
    agent: String,
    /// The one-time code that this needs once a channel is set up. Without it, one is sent
    #[arg(long)]
    code: Option<String>,
}

impl Halt {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let opened = context.ledger_to_stop().await;
        let (config, ledger) = opened.inspect_err(|_| terminal::warn("NOTHING WAS HALTED."))?;
        if ledger.queries.head().await?.seq == 0 {
            terminal::warn(&format!("warning: no gateway has ever used {}", config.location()?));
        }
        let ruling = match ledger.decisions.halt(self.agent.clone(), operator()).await {
            Err(
                why @ (LedgerError::KeyMissing | LedgerError::WrongKey | LedgerError::NotSealed),
            ) => {
                terminal::warn(&format!(
                    "warning: a gateway will log and announce this halt, because {why}"
                ));
                ledger.decisions.halt_without_key(self.agent, operator()).await
            }
            ruling => ruling,
        };
        let ruling = ruling.inspect_err(|_| terminal::warn("NOTHING WAS HALTED."))?;
        say!("{}", config.policy.time_zone.localize(&ruling?.to_string()));
        terminal::warn(&format!("This holds for every gateway on {}.", config.location()?));
        Ok(())
    }
}

impl ClearBreaker {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let code = self.code.as_deref().map(Code::from_typed);
        let ruling = ledger.decisions.clear_breaker(self.agent, operator(), code).await?;
        say!("{}", accepted(&config, &ledger, None, ruling).await?);
        Ok(())
    }
}

impl Resume {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let code = self.code.as_deref().map(Code::from_typed);
        let ruling = ledger.decisions.resume(self.agent, None, operator(), code).await?;
        say!("{}", accepted(&config, &ledger, None, ruling).await?);
        Ok(())
    }
}

impl Approve {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let code = self.code.as_deref().map(Code::from_typed);
        if code.is_none() {
            context.refresher(&config, &ledger).refresh(&self.ids, REFRESH_WAIT).await;
        }
        let [id] = &self.ids[..] else {
            ensure!(
                self.amount.is_none(),
                usage_error("--amount is for one call", "lower each in a command of its own")
            );
            return approve_set(&config, &ledger, self.ids, code).await;
        };
        let assent = match code {
            Some(code) => Assent::Code(code),
            None if config.policy.needs_code(&operator()) => Assent::None,
            None => {
                let shown = show::find(&ledger, id).await?;
                let lower =
                    |typed: &String| config.policy.lowered(&shown, typed, jiff::Timestamp::now());
                let lowered = self.amount.as_ref().map(lower).transpose()?;
                confirm_on_terminal(lowered.as_ref().unwrap_or(&shown), &config.policy.time_zone)
                    .await?;
                Assent::Prompt(vec![Shown::of(&shown)])
            }
        };
        let approve = domain::Approve { by: operator(), assent, amount: self.amount };
        let ruling = ledger.decisions.approve_one(id, approve).await?;
        let intent = accepted(&config, &ledger, Some(id), ruling).await?;
        say!("Approved {}: {}.", intent.id, intent.request.headline());
        let halts = ledger.queries.halts().await?;
        if let Some(halt) = halts.iter().find(|halt| halt.covers(&intent.request.agent)) {
            let warning = format!("warning: {halt}, so it waits for `countersign resume`.");
            terminal::warn(&config.policy.time_zone.localize(&warning));
            return Ok(());
        }
        if !ledger.queries.has_gateway_for(Some(&intent.request)).await? {
            terminal::warn(&format!(
                "warning: no gateway is running for this call, so it waits. Start `countersign worker`, \
                 or the agent, before {}.",
                config.policy.time_zone.show(intent.expires_at)
            ));
            return Ok(());
        }
        for intent in until_run(&ledger.queries, &[intent.id]).await? {
            let is_stopped = matches!(intent.status(), Status::AwaitingApproval | Status::Refused);
            ensure!(!is_stopped, "{} was not sent. {}", intent.id, intent.standing());
            say!("{}", intent.standing());
            intent.surprise().iter().for_each(|it| terminal::warn(&format!("warning: {it}")));
        }
        Ok(())
    }
}

async fn approve_set(
    config: &Config,
    ledger: &Ledger,
    ids: Vec<IntentId>,
    code: Option<Code>,
) -> anyhow::Result<()> {
    let question = Question::ApproveSet(set_key(&ids));
    let assent = match code {
        Some(code) => Assent::Code(code),
        None => {
            let card = ledger.decisions.request_set(ids, operator()).await??;
            say!(
                "{}\nThe set has {}.",
                config.policy.time_zone.localize(&card.lines().join("\n")),
                set::outline(&card.members)
            );
            ensure!(
                card.takes_a_code(),
                "each of these needs a passkey, so no code was sent; sign them from their card, or in the console"
            );
            if config.policy.needs_code(&operator()) {
                return accepted(config, ledger, None, Err(Objection::CodeSent)).await;
            }
            confirm("Approve exactly these calls?").await?;
            Assent::Prompt(card.shown)
        }
    };
    let approve = domain::Approve { by: operator(), assent, amount: None };
    let ruling = ledger.decisions.approve(question, approve).await?;
    report(batch_report(&ledger.queries, &accepted(config, ledger, None, ruling).await?).await?)
}

fn report((lines, is_whole): (Vec<String>, bool)) -> anyhow::Result<()> {
    say!("{}", lines.join("\n"));
    ensure!(is_whole, "some of these calls did not go through");
    Ok(())
}

impl Deny {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let deny = crate::domain::Deny {
            by: operator(),
            note: self.reason,
            is_suspicious: self.suspicious,
        };
        let [id] = &self.ids[..] else {
            return report(ledger.decisions.deny_all(&self.ids, deny).await?);
        };
        let intent =
            accepted(&config, &ledger, Some(id), ledger.decisions.deny(id, deny).await?).await?;
        say!("Denied {}: {}. {}", intent.id, intent.request.headline(), intent.effect());
        Ok(())
    }
}

impl AskAgain {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        // Without the provider's credentials it is still asked, and its card says that facts are missing.
        let plans = Plan::all(&config, &context.toolchain, &ledger).unwrap_or_default();
        let ruling =
            Plan::refresher(&plans, &ledger).ask_again(self.id.clone(), operator()).await?;
        let intent = accepted(&config, &ledger, Some(&self.id), ruling).await?;
        ensure!(intent.status() == Status::AwaitingApproval, "{}", intent.as_asked_again());
        say!("{}", intent.as_asked_again());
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

async fn confirm_on_terminal(intent: &Intent, zone: &Zone) -> anyhow::Result<()> {
    if intent.status() != Status::AwaitingApproval {
        bail!("{}", about(Some(&intent.id), &Objection::wrong_status(intent)));
    }
    confirm(&format!("{}\n\nApprove exactly this call?", show::outline(intent, zone))).await
}

async fn confirm(question: &str) -> anyhow::Result<()> {
    ensure!(
        terminal::is_interactive(),
        "with no channel set up, approving needs a terminal; run this on one, or set up a channel"
    );
    ensure!(
        terminal::confirm(question).await?,
        "not approved, since the answer was not the word yes; it still waits"
    );
    Ok(())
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
        Err(objection) => bail!("{}", about(id, &objection)),
    }
}

fn about(id: Option<&IntentId>, objection: &Objection) -> String {
    match (id, objection) {
        (Some(id), Objection::WrongStatus(Status::Expired, _)) => {
            format!("{id}: {objection}\nhelp: `countersign ask-again {id}` asks it afresh")
        }
        (Some(id), _) => format!("{id}: {objection}"),
        (None, _) => objection.to_string(),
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
        sleep(ledger.poll_period()).await;
    }
}
