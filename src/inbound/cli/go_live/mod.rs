//! `go-live` takes a rehearsed shop to a service that its agent cannot reach.
//!
//! It runs as the agent's own user, and hands what needs root to `install`. Whatever step a run has
//! reached, the next one goes on from there.

mod connections;
pub mod install;
mod leftovers;
mod machine;
mod order;
mod secrets;
mod service;
mod settings;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use tokio::time::{sleep, timeout};

use self::{
    connections::Connection,
    leftovers::Leftovers,
    order::Order,
    service::{AUDIT_KEY_FILE, HAS_LAUNCHD, Service, environment_text},
    settings::Settings,
};
use super::{
    Context,
    progress::while_working,
    service::Signals,
    setup::{answers::Answers, clients::ClientName, provider::ProviderName},
    terminal::{heading, say, warn},
    upkeep::Consent,
    usage_error,
};
use crate::config::{Config, ConfigError};
use crate::domain::Problem;
use crate::inbound::lock;

const START_WAIT: Duration = Duration::from_secs(90);
const USUAL_ADDRESS: &str = "127.0.0.1:8700";

#[derive(clap::Args)]
pub struct GoLive {
    #[command(flatten)]
    consent: Consent,
    /// The name of the service, its user and its folders. A second shop needs another
    #[arg(long, default_value = "countersign", value_parser = service_name)]
    name: String,
    /// Where the service listens
    #[arg(long, value_name = "ADDR", default_value = USUAL_ADDRESS, value_parser = loopback)]
    address: SocketAddr,
    /// Connect this client too, besides those that use the shop already
    #[arg(long, ignore_case = true)]
    client: Vec<ClientName>,
    #[command(flatten)]
    answers: Answers,
}

fn service_name(name: &str) -> Result<String, Problem> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let rest = name
        .strip_prefix("countersign")
        .filter(|rest| rest.len() <= 20 && rest.chars().all(is_plain));
    let fix = "write countersign, and after it up to 20 small letters, digits and dashes, as in countersign-eu";
    rest.map(|_| name.to_owned())
        .ok_or_else(|| Problem::new("this is not a name for the service", fix))
}

fn loopback(text: &str) -> Result<SocketAddr, Problem> {
    let address =
        text.trim().parse().ok().filter(|it: &SocketAddr| it.ip().is_loopback() && it.port() > 0);
    let fix = format!("write one such as {USUAL_ADDRESS}; other machines come through a TLS proxy");
    address.ok_or_else(|| Problem::new("this is not a loopback address with a port", fix))
}

/// A shop on its way to being live.
struct Move {
    service: Service,
    shop: PathBuf,
    /// This is `None` once the link has taken its place.
    rehearsed: Option<Config>,
    connections: Vec<Connection>,
    leftovers: Leftovers,
}

impl GoLive {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let mut signals = Signals::listen()?;
        // Dropping the work removes the draft, which may hold live secrets.
        tokio::select! {
            done = self.go(context) => done,
            () = signals.stop_requested() => bail!("stopped; run `countersign go-live` again to go on"),
        }
    }

    async fn go(&self, context: &Context) -> anyhow::Result<()> {
        let plan = self.survey(context)?;
        let Move { service, shop, rehearsed, connections, leftovers } = &plan;
        self.check_answers(&plan)?;
        let mut agents = Vec::new();
        for connection in connections {
            if connection.lacks_key(service).await {
                agents.push(connection.agent.clone());
            }
        }
        if rehearsed.is_none() && agents.is_empty() && service.is_ready().await {
            say!("This shop is live at {}, and nothing needs to change.", service.url());
            return leftovers.prove(shop, service, &[]).await;
        }
        plan.print()?;
        let fresh = plan.to_install();
        let checked = check(context, fresh, service).await;
        let environment = match checked {
            Err(error) if self.consent.dry_run => {
                warn(&format!("warning: it would stop here, because {error:#}"));
                BTreeMap::new()
            }
            checked => checked?,
        };
        if !self.consent.is_given("Go live, with real money?").await? {
            return Ok(());
        }

        let mut settings = Settings { files: BTreeMap::new(), secrets: Vec::new() };
        if let Some(config) = fresh {
            check_ledger(context, config).await?;
            settings = settings::prepare(config, service, &self.answers).await?;
            settings.files.insert("environment".to_owned(), environment_text(&environment));
            leftovers.note_for_later(shop)?;
        }
        let order = Order {
            service: service.clone(),
            shop: shop.clone(),
            files: settings.files,
            ledger: leftovers.ledger.clone(),
            npm_settings: machine::npm_settings(),
            agents,
        };
        say!("The installation needs root, so sudo may ask for your password.");
        let receipt = order.send().await?;
        for connection in connections {
            receipt.keys.get(&connection.agent).map_or(Ok(()), |key| connection.keep_key(key))?;
        }
        until_ready(service).await?;
        plan.hand_over()?;
        print_next_steps(service, receipt.public_key.as_deref())?;
        leftovers.prove(shop, service, &settings.secrets).await
    }

    /// A service that is installed keeps its settings. Someone who replaces a leaked secret must not
    /// believe that this has done it.
    fn check_answers(&self, plan: &Move) -> anyhow::Result<()> {
        if !plan.service.definition().exists() || self.answers == Answers::default() {
            return Ok(());
        }
        let cause = "the service is installed already, so these answers are not used";
        let fix = format!(
            "to change a secret or a channel, edit its file in {} as root, and restart the service",
            plan.service.settings_folder().display()
        );
        let has_new_secret = plan.rehearsed.is_none() && self.answers.files().any(|it| it.exists());
        ensure!(!has_new_secret, usage_error(cause, &fix));
        warn(&format!("warning: {}", Problem::new(cause, fix)));
        Ok(())
    }

    fn survey(&self, context: &Context) -> anyhow::Result<Move> {
        let path = std::path::absolute(&context.config)?;
        let folder = path.parent().and_then(|it| it.canonicalize().ok()).unwrap_or_default();
        let shop = folder.join(path.file_name().unwrap_or_default());
        let asked = Service { name: self.name.clone(), address: self.address };
        let linked = Service::linked_from(&shop);
        let is_live = linked.is_some();
        let service = Service::installed(&linked.unwrap_or(asked.name.clone())).unwrap_or(asked);
        let connections = connections::find(&shop, &self.client)?;
        if is_live {
            let leftovers = Leftovers::default();
            return Ok(Move { service, shop, rehearsed: None, connections, leftovers });
        }
        let config = context.load()?;
        service.check_is_for(&shop).map_err(ConfigError::from)?;
        connections.iter().try_for_each(|connection| connection.check_against(&config.policy))?;
        let clients = connections.iter().filter_map(|connection| connection.client);
        let leftovers = Leftovers::of(&config, &self.answers, clients)?;
        Ok(Move { service, shop, rehearsed: Some(config), connections, leftovers })
    }
}

/// Returns the variables that a new service gets.
async fn check(
    context: &Context,
    fresh: Option<&Config>,
    service: &Service,
) -> anyhow::Result<BTreeMap<String, String>> {
    machine::check_user()?;
    let Some(config) = fresh else { return Ok(BTreeMap::new()) };
    machine::check_configuration(config)?;
    machine::check_room_for(service).await?;
    machine::environment(context, config)
}

/// Opening the ledger also halts it if it has been rolled back, and that halt moves with it.
async fn check_ledger(context: &Context, config: &Config) -> anyhow::Result<()> {
    let ledger = context.open_ledger(config, config.audit_key()?)?;
    let fix = "close the client and stop `countersign worker`, since the ledger is about to move";
    ensure!(
        !ledger.queries.has_gateway_for(None).await?,
        usage_error("a gateway is running on this ledger", fix)
    );
    let spool = Path::new(&format!("{}-answers", config.location()?)).read_dir();
    let fix = "run `countersign worker` for a moment, which books them";
    ensure!(
        spool.map_or(true, |mut files| files.next().is_none()),
        usage_error("some answers are not in the ledger yet", fix)
    );
    for key in ledger.queries.agents().await? {
        warn(&format!(
            "warning: the agent {} has access from before, which will work live.",
            key.name
        ));
    }
    lock(&context.open_ledgers).clear();
    Ok(())
}

impl Move {
    /// The rehearsed configuration, unless an earlier run has installed the service from it.
    fn to_install(&self) -> Option<&Config> {
        self.rehearsed.as_ref().filter(|_| !self.service.definition().exists())
    }

    fn print(&self) -> anyhow::Result<()> {
        let Self { service, leftovers, .. } = self;
        let Service { name, address } = service;
        let mut steps = Vec::new();
        if let Some(config) = self.to_install() {
            steps.extend(config.upstreams.iter().map(|upstream| {
                match ProviderName::of(upstream) {
                    Some(provider) => format!(
                        "Take the upstream {} live, once {} has taken its credentials.",
                        upstream.name,
                        provider.title()
                    ),
                    None => format!(
                        "Leave the upstream {} as it is, which is {}.",
                        upstream.name,
                        upstream.environment()
                    ),
                }
            }));
            steps.extend(
                config
                    .policy
                    .channels
                    .is_empty()
                    .then(|| "Set up the approvers' channel, and try it.".to_owned()),
            );
            steps.push(format!(
                "Make the user {name}, and copy this program to {}.",
                service.program().display()
            ));
            steps.push(format!(
                "Put the rules and the secrets in {}, and make the keys that are missing.",
                service.settings_folder().display()
            ));
            steps.push(match &leftovers.ledger {
                Some(old) => format!(
                    "Move {} to {}, and seal it.",
                    old.display(),
                    service.ledger().display()
                ),
                None => "Seal the ledger.".to_owned(),
            });
        }
        let manager = if HAS_LAUNCHD { "launchd, which nobody has tried yet" } else { "systemd" };
        steps.push(format!("Run the service {name} on {address}, under {manager}."));
        steps.extend(self.connections.iter().map(
            |Connection { client, agent, key_file, .. }| {
                let client = client.map_or("a client of your choice".to_owned(), ClientName::word);
                format!(
                    "Connect {client} as the agent \"{agent}\", with its key in {}.",
                    key_file.display()
                )
            },
        ));
        steps.extend(leftovers.doomed.iter().map(|file| format!("Remove {}.", file.display())));
        steps.push("Prove that you, and so your agent, can read none of it.".to_owned());
        say!("{}", heading("The plan"));
        for (index, step) in steps.iter().enumerate() {
            say!("{:>3}. {step}", index + 1);
        }
        say!("");
        Ok(())
    }

    fn hand_over(&self) -> anyhow::Result<()> {
        let upstreams = self.rehearsed.iter().flat_map(|config| &config.upstreams);
        let providers = Vec::from_iter(upstreams.filter_map(ProviderName::of));
        for connection in &self.connections {
            connection.connect(&self.service, &self.shop, &providers)?;
        }
        if self.rehearsed.is_some() {
            self.leftovers.remove(&self.shop, &self.service)?;
        }
        Ok(())
    }
}

async fn until_ready(service: &Service) -> anyhow::Result<()> {
    let ready = async {
        while !service.is_ready().await {
            sleep(Duration::from_millis(200)).await;
        }
    };
    while_working("Seconds waited for the service", timeout(START_WAIT, ready))
        .await
        .ok()
        .with_context(|| {
            format!(
                "the service has not become ready\nhelp: `{}` says why; then run this again",
                service.where_it_logs()
            )
        })
}

fn print_next_steps(service: &Service, public_key: Option<&str>) -> anyhow::Result<()> {
    let admin = service.admin_command();
    say!("\n{}", heading(&format!("The shop is live at {}", service.url())));
    say!("Run any command on it as in:  {admin} pending");
    say!("Edit its rules with:          sudoedit {}", service.config().display());
    say!(
        "Keep a copy of the keys in {} off this machine. Without {AUDIT_KEY_FILE}, nothing more can be logged.",
        service.settings_folder().display()
    );
    if let Some(key) = public_key {
        say!("Give your auditor the public key {key}");
    }
    Ok(())
}
