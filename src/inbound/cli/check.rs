//! `check` validates the configuration, and shows what it does to each tool.

use std::{sync::Arc, time::Duration};

use anyhow::{anyhow, bail};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::timeout;

use super::{
    Context,
    arguments::{DEFAULT_AGENT, agent_name},
    table::{
        Column::{Status, Text, Whole},
        Table,
    },
    terminal::{heading, json_line, say},
};
use crate::config::{Config, ConfigError};
use crate::domain::{
    Access, CheckpointSigner, Exposure, Offered, Part, PartKind, Period, Policy, Problem,
    ToolTraits,
    passkey::{Fingerprint, Passkey},
    quoted,
};
use crate::gate::{Channel, ConfigMismatch, Directory, Health, Monitor, Route};
use crate::outbound::{channels, mcp::Children, oidc::IdentityProvider, plans::Plan};

const CHANNEL_CHECK: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Check {
    /// Show the rules as they apply to this agent
    #[arg(long, default_value = DEFAULT_AGENT, value_name = "NAME", value_parser = agent_name)]
    agent: String,
    /// End the provider's token first, so that permissions just given to the app take effect
    #[arg(long)]
    renew_token: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    /// The most that the agent can take in any 24 hours, in each currency.
    exposure: Vec<Exposure>,
    tools: Vec<ToolRow>,
    notes: Vec<String>,
    /// What this command's own trials found. Any of these makes it fail.
    faults: Vec<String>,
    /// The parts that it tried, and those of the gateways that are running.
    health: Vec<Part>,
}

impl Report {
    fn add(
        &mut self,
        monitor: &Monitor,
        kind: PartKind,
        name: &str,
        outcome: anyhow::Result<Option<String>>,
    ) {
        let problem = outcome.as_ref().err().map(|error| Problem::new(format!("{error:#}"), ""));
        let owner = if kind == PartKind::Outbox { "channel" } else { "upstream" };
        self.faults.extend(problem.iter().map(|it| format!("{owner} {name}: {}", it.cause)));
        self.notes.extend(outcome.unwrap_or_default());
        monitor.report(kind, name, problem.map_or(Ok(()), Err));
    }

    async fn try_sign_on(&mut self, config: &Config) -> Result<(), ConfigError> {
        let Some(provider) = IdentityProvider::configured(config)? else { return Ok(()) };
        match provider.check().await {
            Ok(()) => self.notes.push(
                "The identity provider answers. Only a sign-in tries the client's secret."
                    .to_owned(),
            ),
            Err(error) => self.faults.push(format!("single sign-on: {error:#}")),
        }
        Ok(())
    }

    /// Money in a sandbox is left out once any upstream is live.
    fn weigh_policy(&mut self, config: &Config, agent: &str, directory: &Directory) {
        let most_real = config.upstreams.iter().map(|upstream| upstream.environment()).max();
        let mut variants = Vec::new();
        for route in &directory.routes {
            let settings = route.upstream.settings();
            let is_real = Some(settings.account.environment) == most_real;
            variants.extend(
                route.variants().iter().map(|tool| (&settings.name, tool.clone(), is_real)),
            );
        }
        let offered = |only_real: bool| {
            let wanted = variants.iter().filter(|(.., is_real)| *is_real || !only_real);
            Vec::from_iter(wanted.map(|(upstream, tool, _)| Offered { upstream, tool }))
        };
        self.exposure = config.policy.exposure(agent, &offered(true));
        let mut faults = config.policy.currency_faults(agent, &offered(false));
        faults.extend(config.policy.passkey_faults());
        self.faults.extend(faults.iter().map(|fault| config.locate(fault).0));
    }

    fn add_schema(&mut self, Route { name, tool, .. }: &Route) {
        let schema = tool.input();
        if let Err(why) = &schema.validator {
            self.faults.push(format!(
                "every call of {name} is refused, because its schema cannot be used: {why}"
            ));
        } else if !schema.set_aside.is_empty() {
            let keywords = Vec::from_iter(schema.set_aside.iter().map(|it| quoted(it))).join(", ");
            self.notes.push(format!("The schema of {name} has keywords that make no sense, and are not checked: {keywords}."));
        }
    }
}

#[derive(Serialize)]
struct ToolRow {
    upstream: String,
    tool: String,
    access: Access,
    /// This is false if the tool counts as a write only because no profile knows it.
    classified: bool,
    treatment: String,
}

impl Check {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, began) = (context.load()?, Timestamp::now());
        config.check_for_live()?;
        let key = config.audit_key()?;
        let channels = channels::configured(&config)?;
        config.metrics_token()?;
        let notes = notes(&config, key.is_some(), config.checkpoint_signer()?);
        let mut report = Report { notes, ..Report::default() };
        context.demand_kept_head(&config)?;
        let ledger = context.open_ledger(&config, key)?;
        for halt in ledger.queries.halts().await? {
            let list = if halt.cause.is_some() { &mut report.faults } else { &mut report.notes };
            list.push(format!("{halt}."));
        }
        report.faults.extend(unusable_passkeys(&config.policy, &ledger.queries.passkeys().await?));
        report.try_sign_on(&config).await?;
        let monitor = Monitor::default();
        monitor.report(PartKind::Configuration, "", Ok(()));
        ledger.probe().await?;
        monitor.report(PartKind::Ledger, "", Ok(()));
        let plans = Plan::all(&config, &context.toolchain, &ledger)?;
        for (settings, provider) in plans.iter().filter_map(Plan::provider) {
            let checked = async {
                if self.renew_token {
                    provider.renew_token().await?;
                }
                provider.ping().await.map_err(|it| anyhow!(it.cause))?;
                provider.check().await
            };
            report.add(&monitor, PartKind::Provider, &settings.name, checked.await);
        }
        let (directory, faults) = discover_tools(&config, plans, &monitor).await?;
        report.faults.extend(faults);
        for channel in channels {
            report.add(&monitor, PartKind::Outbox, channel.name(), try_channel(channel).await);
        }
        report.health = monitor.all_parts(&ledger.queries).await?;
        report.notes.extend(directory.left_out.clone());
        for route in &directory.routes {
            report.tools.extend(rows(&config.policy, &self.agent, route));
            report.add_schema(route);
        }
        report.weigh_policy(&config, &self.agent, &directory);
        if self.json {
            say!("{}", json_line(&report));
        } else {
            print_exposure(&self.agent, &report.exposure)?;
            print(&config, &report, began)?;
        }
        if !report.faults.is_empty() {
            bail!("{}", report.faults.join("\nerror: "));
        }
        Ok(())
    }
}

/// A fingerprint alone verifies nothing, so one whose key the ledger lacks is of no use.
fn unusable_passkeys(policy: &Policy, known: &[Passkey]) -> Vec<String> {
    let listed = policy.signers().flat_map(|it| it.passkeys.iter().map(move |key| (&it.name, key)));
    let fault = |(name, key): (&String, &Fingerprint)| {
        let why = match known.iter().find(|it| it.fingerprint() == *key) {
            Some(passkey) if policy.signer_with(passkey).is_some() => return None,
            Some(passkey) => {
                format!("was made by {}; move it to their entry", quoted(&passkey.made_by))
            }
            None => "was not made on this ledger; check it against the console's Access page, or \
                     have them make a new one there"
                .to_owned(),
        };
        Some(format!("{name}'s passkey {key} {why}"))
    };
    listed.filter_map(fault).collect()
}

async fn try_channel(channel: Arc<dyn Channel>) -> anyhow::Result<Option<String>> {
    timeout(CHANNEL_CHECK, channel.check()).await.map_err(|_| anyhow!("no answer"))??;
    Ok(channel.is_exclusive().then(|| format!("A test message was posted to {}.", channel.name())))
}

/// Starts the upstreams to list their tools and faults, and then stops them again.
pub async fn discover_tools(
    config: &Config,
    plans: Vec<Plan>,
    monitor: &Monitor,
) -> anyhow::Result<(Directory, Vec<String>)> {
    let children = Children::default();
    let started = start_upstreams(config, plans, &children, monitor).await;
    children.stop().await;
    started
}

/// Waits until each upstream is ready or down.
async fn start_upstreams(
    config: &Config,
    plans: Vec<Plan>,
    children: &Children,
    monitor: &Monitor,
) -> anyhow::Result<(Directory, Vec<String>)> {
    let mut changes = children.changes.subscribe();
    let upstreams: Vec<_> = plans.into_iter().map(|plan| plan.start(children)).collect();
    while upstreams.iter().any(|upstream| upstream.health() == Health::Starting) {
        changes.changed().await?;
    }
    upstreams.iter().for_each(|upstream| monitor.observe(upstream.as_ref()));
    let directory = Directory::build(&upstreams, config.policy.clone());
    match &directory.mismatch {
        Some(ConfigMismatch::Rule(lint)) => Err(config.locate(lint).into()),
        Some(ConfigMismatch::Name(fault)) => Err(ConfigError(fault.clone()).into()),
        None => Ok((directory, upstreams.iter().filter_map(|upstream| upstream.fault()).collect())),
    }
}

fn rows(policy: &Policy, agent: &str, route: &Route) -> Vec<ToolRow> {
    let (settings, variants) = (route.upstream.settings(), route.variants());
    let row = |traits: &ToolTraits| {
        let rest = (variants.len() > 1).then(|| format!("other {}s", traits.access));
        let kind = traits.operation.clone().or(rest).map(|kind| format!(" ({kind})"));
        ToolRow {
            upstream: settings.name.clone(),
            tool: route.name.clone() + &kind.unwrap_or_default(),
            access: traits.access,
            classified: traits.access == Access::Read || settings.profile.knows(&traits.name),
            treatment: policy.treatment(agent, &settings.name, traits),
        }
    };
    let mut rows: Vec<ToolRow> = variants.iter().map(row).collect();
    rows.dedup_by(|a, b| a.tool == b.tool);
    rows
}

fn notes(config: &Config, has_key: bool, signing: Option<CheckpointSigner>) -> Vec<String> {
    let unsigned = "There is no signing key, so nothing would show that the log's tail was cut. `countersign keygen` makes one.";
    let signed = signing.map(|it| format!("Checkpoints are signed by {}.", it.signer.public_key()));
    let mut notes = vec![signed.unwrap_or(unsigned.to_owned())];
    if !has_key {
        let note =
            "There is no audit key. Live needs one, which `countersign keygen --audit` makes.";
        notes.push(note.to_owned());
    }
    notes.push(match &config.policy.channels[..] {
        [] => "There is no channel, so `approve` asks on the terminal. Live needs one.".to_owned(),
        channels => format!("Approvers are reached through: {}.", channels.join(", ")),
    });
    let by_address =
        config.policy.approvers.iter().filter(|it| it.oidc.iter().any(|it| it.contains('@')));
    notes.extend(by_address.map(|approver| format!(
        "{}'s oidc looks like an email address, and is matched only against the identity provider's subject. \
         The sign-in page shows the line to use.",
        approver.name
    )));
    if config.http.oauth && config.policy.bots.is_empty() && config.oidc.is_none() {
        notes.push("No client can sign in by OAuth yet: consent takes a named approver, and so a chat bot or [oidc].".to_owned());
    }
    let is_bundled = |it: &&crate::config::UpstreamConfig| {
        it.provider() == Some("paypal") && it.table.command.is_none()
    };
    for upstream in config.upstreams.iter().filter(is_bundled) {
        let confinement = match upstream.table.confine {
            Some(false) => "It is not confined, so it can read the gateway's files.".to_owned(),
            _ => crate::system::confine::describe(),
        };
        notes.push(format!("{}'s server holds no token. {confinement}", upstream.name));
    }
    for upstream in config.upstreams.iter().filter(|it| it.provider().is_none()) {
        notes.push(format!(
            "The gateway cannot read {}'s own records. So it cannot see refunds by hand, disputes, what is left of a payment, \
             or one payment under two ids, and it cannot search or reconcile them. A rule or budget on the customer, age, share or \
             dispute sends each call to a person. A lost answer stays unknown until a person resolves it.",
            upstream.name
        ));
    }
    let on_paypal = config.upstreams.iter().filter(|it| it.provider() == Some("paypal"));
    for upstream in on_paypal.filter(|it| it.table.command.is_some()) {
        notes.push(format!(
            "{} runs your own command, which holds the token and is not confined, and the provider gets no idempotency key. It reaches the simulator \
             or api_url only if it reads PAYPAL_API_URL, which PayPal's stock command does not.",
            upstream.name
        ));
    }
    notes
}

fn print_exposure(agent: &str, exposure: &[Exposure]) -> anyhow::Result<()> {
    say!("The most that \"{agent}\" can take in any 24 hours, if someone steers it");
    for Exposure { currency, unattended, with_approval } in exposure {
        let [unattended, with_approval] =
            [unattended, with_approval].map(|most| match (&most.amount, currency) {
                (Some(amount), Some(currency)) => format!("{amount} {currency}"),
                (Some(_), None) => "nothing".to_owned(),
                (None, _) => format!("no limit ({})", most.unlimited_tools.join(", ")),
            });
        let name = match currency {
            Some(currency) => currency.code(),
            None if exposure.len() == 1 => "any currency",
            None => "other currencies",
        };
        say!("  {name:16}  unattended: {unattended}; with a person's yes: {with_approval}");
    }
    say!("");
    Ok(())
}

fn print(config: &Config, report: &Report, began: Timestamp) -> anyhow::Result<()> {
    say!("{} is valid. Its digest is {}", config.source.path.display(), config.policy.digest);
    for upstream in &config.upstreams {
        say!("\n{}", heading(&format!("Upstream {} ({})", upstream.name, upstream.environment())));
        let rows = report.tools.iter().filter(|row| row.upstream == upstream.name);
        let mut table = Table::new(&[Whole("TOOLS"), Whole("ACCESS"), Text("WHAT HAPPENS")]);
        for (row, names) in treated_alike(rows) {
            let assumed =
                if row.classified { "" } else { " (taken for a write: no profile knows it)" };
            let treatment = format!("{}{assumed}", row.treatment);
            let clauses = Vec::from_iter(treatment.split("; "));
            for line in 0..names.len().max(clauses.len()) {
                let [name, clause] =
                    [&names, &clauses].map(|all| all.get(line).copied().unwrap_or_default());
                let access = if line == 0 { row.access.as_str() } else { "" };
                table.row([name, access, clause].map(str::to_owned));
            }
        }
        table.print()?;
    }
    say!("\n{}", heading("Health"));
    let zone = &config.policy.time_zone;
    let mut table = Table::new(&[Status("STATE", 0), Whole("PART"), Text("")]);
    // That no gateway runs is no news to someone who is still setting one up.
    let (idle, parts): (Vec<_>, Vec<_>) =
        report.health.iter().partition(|part| part.kind == PartKind::Gateway && part.is_faulty());
    for part in parts {
        let is_known_since = part.is_faulty() && part.since < Period::seconds(1).before(began);
        let since =
            if is_known_since { format!("since {:.0}. ", part.since) } else { String::new() };
        table.row([
            part.state.to_string(),
            part.title(),
            zone.localize(&format!("{since}{}", part.explanation())),
        ]);
    }
    idle.iter().for_each(|part| table.row(["idle".to_owned(), part.title(), part.explanation()]));
    table.print()?;
    say!("\n{}", zone.localize(&report.notes.join("\n")));
    Ok(())
}

/// Groups the tools that are treated alike. The writes that have rules of their own come first.
fn treated_alike<'a>(rows: impl Iterator<Item = &'a ToolRow>) -> Vec<(&'a ToolRow, Vec<&'a str>)> {
    let mut groups: Vec<(&ToolRow, Vec<&str>)> = Vec::new();
    for row in rows {
        let is_alike = |other: &ToolRow| {
            (other.access, other.classified, &other.treatment)
                == (row.access, row.classified, &row.treatment)
        };
        match groups.iter_mut().find(|(first, _)| is_alike(first)) {
            Some((_, names)) => names.push(&row.tool),
            None => groups.push((row, vec![&row.tool])),
        }
    }
    groups.sort_by_key(|(row, _)| std::cmp::Reverse((row.access, row.treatment.len())));
    groups
}
