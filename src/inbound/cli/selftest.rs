//! `selftest` proves a shop's own set-up end to end, with no real money.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context as _, anyhow, bail, ensure};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Context,
    client::{AgentAnswer, Client},
    service::Signals,
    terminal::{operator, say},
    usage_error,
};
use crate::config::UpstreamConfig;
use crate::domain::{
    Approve, Assent, Environment, IntentId, Lookup, Money, Outcome, Period, Shown, visible,
};
use crate::gate::Provider;
use crate::ledger::Ledger;
use crate::outbound::{paypal, plans::Plan};
use crate::system::random;

/// A provider can take a while to list a refund.
const LISTING_WAIT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Selftest {
    /// Test this upstream [default: the first that is not live]
    #[arg(long, value_name = "NAME")]
    upstream: Option<String>,
    /// Refund this sandbox payment, of 20.00 USD or more, and make no test payment
    #[arg(long, value_name = "ID")]
    capture: Option<String>,
    /// How long to wait for the approval
    #[arg(long, value_name = "PERIOD", default_value = "10m")]
    wait: Period,
}

struct Trial<'a> {
    client: &'a Client<'a>,
    ledger: &'a Ledger,
    provider: &'a dyn Provider,
    /// What comes before the names of the upstream's tools.
    prefix: &'a str,
    capture: String,
    /// This makes the idempotency keys of each run new.
    run: String,
    wait: Period,
}

impl Selftest {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let config = context.load()?;
        let is_for_tests = |it: &&UpstreamConfig| {
            can_be_tested(it) && self.upstream.iter().all(|name| name.trim() == it.name)
        };
        let fix = "run it on a gateway.toml whose PayPal or Stripe upstream has environment = \"sandbox\" or \"simulator\"";
        let upstream = config
            .upstreams
            .iter()
            .find(is_for_tests)
            .ok_or_else(|| usage_error("the self-test never runs live", fix))?;
        let (version, system) = (env!("CARGO_PKG_VERSION"), std::env::consts::OS);
        say!(
            "Countersign {version} on {system}, with upstream {} on the {}.",
            upstream.name,
            upstream.environment()
        );

        let ledger = context.open_ledger(&config, config.audit_key()?)?;
        step("The ledger can be written", "", async { Ok(ledger.probe().await?) }).await?;
        let plans = Plan::all(&config, &context.toolchain, &ledger)?;
        let (_, provider) = plans
            .iter()
            .filter_map(Plan::provider)
            .find(|(it, _)| it.name == upstream.name)
            .context("it has no provider")?;
        step("The provider takes the credentials", "", provider.check()).await?;
        if upstream.provider() == Some("paypal") {
            let installing = context.toolchain.install(&paypal::PACKAGE);
            step("PayPal's server is installed", "", installing).await?;
        }
        let capture = self.payment(provider).await?;
        let starting = Client::start(context, config.source.path.clone(), &["--selftest"]);
        let client = step(
            "A gateway starts, and an MCP client connects",
            "run `countersign check`",
            starting,
        )
        .await?;
        let result = Trial {
            client: &client,
            ledger: &ledger,
            provider,
            prefix: &upstream.table.prefix,
            capture,
            run: random::token(),
            wait: self.wait,
        }
        .run()
        .await;
        client.close().await.and(result)?;
        say!("The self-test passed. No budget or breaker has counted it.");
        for other in
            config.upstreams.iter().filter(|it| can_be_tested(it) && it.name != upstream.name)
        {
            say!(
                "It has not tried {0}, which `countersign selftest --upstream {0}` does.",
                other.name
            );
        }
        Ok(())
    }

    /// Returns the id of the capture to refund.
    async fn payment(&self, provider: &dyn Provider) -> anyhow::Result<String> {
        let Some(capture) = self.capture.as_deref().map(str::trim) else {
            let fix = "let these credentials make card payments, or name a sandbox payment of your own with --capture";
            return step(
                "A test payment of 20.00 USD is made",
                fix,
                provider.make_test_payment("20.00 USD".parse::<Money>()?),
            )
            .await;
        };
        let facts = provider.facts(Lookup::Capture, capture).await;
        let found = async { facts.captured.with_context(|| facts.why_missing().to_owned()) };
        step("The provider has the payment", "give the id of a payment in this account", found)
            .await?;
        Ok(capture.to_owned())
    }
}

impl Trial<'_> {
    async fn run(&self) -> anyhow::Result<()> {
        let fix = "`countersign check` shows a halt, a changed tool or a part that is down";
        let first = step("A refund of 1.00 USD passes", fix, async {
            self.until_confirmed(self.refund("1.00").await?).await
        })
        .await?;
        step("Its repeat gets the first answer", fix, async {
            let again = self.refund("1.00").await?;
            ensure!(
                again.is_replay && again.id == first.as_str(),
                "the answer was: {}",
                again.text
            );
            Ok(())
        })
        .await?;
        let held = step("A refund of 2.00 USD is held", fix, async {
            expect(self.refund("2.00").await?, "awaiting_approval")
        })
        .await?;
        let fix = "approve it in time; if no message came, run `countersign check`";
        let second = step("It is approved, and then paid", fix, self.have_approved(held)).await?;
        step("A refund of 10.00 USD is refused", "", async {
            expect(self.refund("10.00").await?, "refused")
        })
        .await?;
        step(
            "The provider lists exactly the ledger's two refunds",
            "run `countersign reconcile`",
            self.compare([first, second]),
        )
        .await?;
        step("The audit log verifies", "", async {
            let (is_whole, output) = self.client.command(&["verify-log"]).await?;
            is_whole.then_some(()).ok_or(anyhow!(output))
        })
        .await
    }

    async fn refund(&self, value: &str) -> anyhow::Result<AgentAnswer> {
        let amount = format!("{value} USD").parse()?;
        let (tool, mut arguments) = self.provider.test_refund(&self.capture, amount).await?;
        arguments["reason"] = "Countersign's self-test".into();
        arguments["idempotency_key"] = format!("{}-{value}", self.run).into();
        self.client.call(&format!("{}{tool}", self.prefix), arguments).await
    }

    async fn have_approved(&self, held: AgentAnswer) -> anyhow::Result<IntentId> {
        let mut signals = Signals::listen()?;
        let (id, policy) = (held.id.parse::<IntentId>()?, self.ledger.policy());
        if policy.channels.is_empty() {
            say!("        There is no channel, so the self-test approves it itself.");
            let assent =
                Assent::Prompt(vec![Shown::of(&super::show::find(self.ledger, &id).await?)]);
            let approve = Approve { by: operator(), assent, amount: None };
            self.ledger.decisions.approve_one(&id, approve).await??;
        } else {
            say!(
                "        Approve {id} with the code that is sent to {}. Waiting up to {}.",
                policy.channels.join(" and "),
                self.wait
            );
        }
        let approved = tokio::select! {
            approved = self.until_confirmed(held) => approved,
            () = signals.stop_requested() => Err(anyhow!("the self-test was stopped")),
        };
        if approved.is_ok() {
            return approved;
        }
        let undelivered = self.ledger.queries.undelivered(Some(&id)).await?;
        // Whatever has become of it, it must not go on waiting in the shop's queue.
        let _ = self.ledger.cancel(&id).await?;
        match undelivered.into_iter().find_map(|it| Some((it.channel, it.last_error?))) {
            Some((channel, error)) => bail!("{channel} did not take the message: {error}"),
            None => approved,
        }
    }

    async fn until_confirmed(&self, mut answer: AgentAnswer) -> anyhow::Result<IntentId> {
        let waiting = async {
            while matches!(
                &*answer.status,
                "awaiting_approval" | "approved" | "submitted" | "pending"
            ) {
                sleep(PAUSE).await;
                answer = self.client.await_decision(&answer.id).await?;
            }
            Ok(expect(answer, "confirmed")?.id.parse()?)
        };
        timeout(self.wait.0, waiting)
            .await
            .unwrap_or_else(|_| bail!("it still waited after {}", self.wait))
    }

    async fn compare(&self, ids: [IntentId; 2]) -> anyhow::Result<()> {
        let (paid, deadline) =
            (self.ledger.queries.these(&ids).await?, Instant::now() + LISTING_WAIT);
        let ours = BTreeSet::from_iter(paid.iter().filter_map(|it| {
            Some(format!("{} of {}", it.provider_id.as_ref()?, it.request.amount?))
        }));
        // A capture that was named may have had refunds before.
        let before = paid
            .first()
            .and_then(|it| it.request.facts.as_ref()?.refunds.clone())
            .unwrap_or_default();
        loop {
            let facts = self.provider.facts(Lookup::Capture, &self.capture).await;
            let listed = facts.refunds.iter().flatten().filter(|it| {
                it.outcome != Outcome::Failed && before.iter().all(|old| old.id != it.id)
            });
            let theirs =
                BTreeSet::from_iter(listed.map(|it| format!("{} of {}", it.id, it.amount)));
            if theirs == ours && ours.len() == ids.len() {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "the ledger has {ours:?}, and the provider {theirs:?} {}",
                facts.gap.unwrap_or_default()
            );
            sleep(PAUSE).await;
        }
    }
}

fn can_be_tested(upstream: &UpstreamConfig) -> bool {
    matches!(upstream.provider(), Some("paypal" | "stripe"))
        && upstream.environment() != Environment::Live
}

fn expect(answer: AgentAnswer, status: &str) -> anyhow::Result<AgentAnswer> {
    ensure!(answer.status == status, "the answer was: {}", answer.text);
    Ok(answer)
}

/// Prints the step's result as soon as there is one. `fix` is empty where the cause names its own.
async fn step<T>(
    what: &str,
    fix: &str,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let result = work.await;
    say!("{:6}  {what}", if result.is_ok() { "ok" } else { "FAILED" });
    result.map_err(|error| {
        let cause = Vec::from_iter(format!("{error:#}").lines().map(visible)).join("\n");
        if fix.is_empty() { anyhow!(cause) } else { anyhow!("{cause}\nhelp: {fix}") }
    })
}
