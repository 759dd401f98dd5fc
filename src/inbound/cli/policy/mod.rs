//! `policy` explains one call, tests a file of calls, or replays history under a draft.

mod replay;
mod suggest;
mod test;

use anyhow::{Context as _, bail};
use jiff::Timestamp;
use serde_json::json;

use super::{
    Context,
    arguments::{DEFAULT_AGENT, agent_name},
    check, show,
    terminal::{indented, json_line, say},
};
use crate::config::ConfigError;
use crate::domain::{Object, Preview, Problem, quoted};
use crate::gate::{Monitor, inspect};
use crate::outbound::plans::Plan;

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Show every finding for one call, without sending it
    Explain(Explain),
    /// Run a file of calls against the rules, with no server
    Test(test::Test),
    /// Show what a draft would have changed in the recorded history
    Replay(replay::Replay),
    /// Print rules and budgets that fit the shop's past refunds
    Suggest(suggest::Suggest),
}

#[derive(clap::Args)]
pub struct Explain {
    /// The tool's name, as the agent sees it
    tool: String,
    /// The call's arguments, as a JSON object
    #[arg(default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Object>(text))]
    arguments: Object,
    /// The agent that makes the call
    #[arg(long, default_value = DEFAULT_AGENT, value_name = "NAME", value_parser = agent_name)]
    agent: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl PolicyCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Explain(explain) => explain.run(context).await,
            Self::Test(test) => test.run(context),
            Self::Suggest(suggest) => suggest.run(context).await,
            Self::Replay(replay) => replay.run(context).await,
        }
    }
}

impl Explain {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = (context.load()?, context.ledger_to_read().await?);
        let plans = Plan::all(&config, &context.toolchain, &ledger)?;
        let (directory, faults) =
            check::discover_tools(&config, plans, &Monitor::default()).await?;
        let Some(route) = directory.route(&self.tool) else {
            if let Some(fault) = faults.first() {
                bail!("{fault}");
            }
            let cause = format!("there is no tool {}", quoted(&self.tool));
            let names = directory.routes.iter().map(|route| &*route.name);
            bail!(ConfigError::from(Problem::unknown_word(cause, &self.tool, names)));
        };
        let mut inspection = inspect::arriving(&self.agent, route, self.arguments, Object::new());
        inspect::look_up(&mut inspection, route.upstream.as_ref()).await;
        let (request, preview) =
            ledger.queries.explain(inspection).await.context("cannot read the ledger")?;
        match (preview, self.json) {
            (Preview::Replay(intent), true) => {
                say!("{}", json_line(&json!({"verdict": "replay", "intent": intent.id})))
            }
            (Preview::Replay(intent), false) => {
                let (id, status) = (&intent.id, intent.status());
                say!("replay: it would be answered with {id}, which is {status}");
            }
            (Preview::Decision(it), true) => {
                let report =
                    json!({"verdict": it.verdict, "findings": it.findings, "request": request});
                say!("{}", json_line(&report));
            }
            (Preview::Decision(decision), false) => {
                let zone = &config.policy.time_zone;
                let findings = zone.localize(&show::findings(&decision.findings));
                say!("{}: {}\n\nFindings\n{findings}", decision.verdict, request.headline());
                if let Some(facts) = &request.facts {
                    say!(
                        "\nFacts\n{}",
                        indented(&zone.localize(&facts.lines(Timestamp::now()).join("\n")), 2)
                    );
                }
            }
        }
        Ok(())
    }
}
