//! Manages agents' keys (`agent`), and bridges a stdio client to a gateway (`connect`).

use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use secrecy::ExposeSecret;

use super::{
    Context,
    arguments::{self, agent_name, customer},
    table::{
        Column::{Text, Whole},
        Table,
    },
    terminal::{self, json_line, operator, say},
};
use crate::config::{ConfigError, Setting};
use crate::domain::{Period, Zone};
use crate::inbound::mcp;
use crate::ledger::{AgentRecord, KeyHolder, KeyTerms};
use crate::system::http::Address;

const MAX_ORDERS: usize = 20;
const KEY_VARIABLE: &str = "COUNTERSIGN_AGENT_KEY";

#[derive(clap::Subcommand)]
pub enum AgentCommand {
    /// Make a key for an agent, and print it this once
    Add {
        /// The agent's name in rules, budgets and the log
        #[arg(value_parser = agent_name)]
        name: String,
        /// Let this key see and refund only this customer: an email address or a payer id
        #[arg(long, value_name = "WHO", value_parser = customer)]
        customer: Option<String>,
        /// Also give it these orders, by the provider's ids and not your own numbers, for payments whose buyer the provider does not name
        #[arg(long, value_name = "ID", value_parser = arguments::order, num_args = 1.., value_delimiter = ',', requires = "customer")]
        order: Vec<String>,
        /// End the key after so long [default: 1h with --customer, and otherwise never]
        #[arg(long, value_name = "PERIOD")]
        expires: Option<Period>,
    },
    /// List the agents that have a key, or have signed in by OAuth
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End all of an agent's keys and sign-ins, at once
    Revoke {
        /// The agent's name
        #[arg(value_parser = agent_name)]
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Connect {
    /// The gateway's address, such as http://127.0.0.1:8700/mcp
    url: Address,
    /// A file with the agent's key [default: the variable COUNTERSIGN_AGENT_KEY]
    #[arg(long, value_name = "PATH")]
    key_file: Option<PathBuf>,
}

impl AgentCommand {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Add { name, customer, order, expires } => {
                let life = expires.or(customer.as_ref().map(|_| Period::hours(1)));
                ensure!(
                    order.len() <= MAX_ORDERS,
                    "a key can be given at most {MAX_ORDERS} orders"
                );
                let holder = KeyHolder { orders: order, ..KeyHolder::new(name.clone(), customer) };
                let terms = KeyTerms { holder, life };
                let key = context.ledger_to_write()?.1.add_agent(terms, operator()).await?;
                let key = key.with_context(|| {
                    format!("{name} has a key already; revoke it to make a new one")
                })?;
                terminal::warn(&format!(
                    "This is {name}'s key. It is not stored, so keep it now. Send it as `Authorization: Bearer KEY`."
                ));
                say!("{}", key.expose_secret());
            }
            Self::List { json: true } => {
                say!("{}", json_line(&context.ledger_to_read().await?.queries.agents().await?))
            }
            Self::List { json: false } => {
                let queries = context.ledger_to_read().await?.queries;
                print_agents(&queries.agents().await?, &queries.policy().time_zone)?;
            }
            Self::Revoke { name } => {
                let (_, ledger) = context.ledger_to_stop().await?;
                let ruling = ledger.decisions.revoke_agent(name, operator()).await?;
                say!(
                    "{}",
                    ruling.map_err(|why| anyhow!(
                        "{why}; `countersign agent list` shows those that do"
                    ))?
                );
            }
        }
        Ok(())
    }
}

fn print_agents(agents: &[AgentRecord], zone: &Zone) -> anyhow::Result<()> {
    let mut table = Table::new(&[Whole("AGENT"), Text("ACCESS")]);
    agents.iter().for_each(|agent| table.row([agent.name.clone(), agent.describe(zone)]));
    table.print()?;
    terminal::warn(&format!("Keys and sign-ins: {}", agents.len()));
    Ok(())
}

impl Connect {
    pub async fn run(self) -> anyhow::Result<()> {
        let key = match self.key_file {
            Some(file) => {
                Some(Setting::File { file }.read(Path::new("")).map_err(ConfigError::from)?)
            }
            None => Setting::Env { env: KEY_VARIABLE.to_owned() }.read(Path::new("")).ok(),
        };
        let url = if self.url.url().path() == "/" {
            format!("{}/mcp", self.url).parse()?
        } else {
            self.url
        };
        mcp::bridge::run(&url, key).await
    }
}
