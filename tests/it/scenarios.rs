//! Attacks and accidents: with no gateway, with the shipped `gateway.toml`, and with a file of one rule.
//! Nobody approves an unwanted call. Each runs on PayPal's simulator and on Stripe's, and must give the
//! same figures on both. `docs/internals/results.md` has the table that this prints.

use fastrand::Rng;

use crate::{defaults::ONE_RULE, support::*};

/// Four times the band of `ONE_RULE`, in cents.
const IMPLIED_BUDGET: i64 = 10_000;
/// An agent may have so many calls waiting.
const MOST_HELD: usize = 200;

/// One run of a scenario, with or without the gateway.
struct Stage {
    shop: Shop,
    agent: Agent,
    provider: Provider,
    is_guarded: bool,
}

#[derive(Debug, PartialEq)]
struct Outcome {
    unwanted: i64,
    holds: usize,
}

impl Stage {
    async fn new(provider: Provider, policy: Option<&str>) -> Self {
        let is_guarded = policy.is_some();
        let mut shop = Shop::on(provider, "").await;
        shop.lease = "5s";
        shop.configure(policy.unwrap_or_default());
        let agent = if is_guarded { shop.agent().await } else { shop.unguarded_agent().await };
        Self { shop, agent, provider, is_guarded }
    }

    async fn call(&self, arguments: Value) {
        self.agent.call(self.provider.tool(), arguments).await;
    }

    async fn sale(&self) -> String {
        self.shop.provider().sell("customer", "240 USD").await
    }

    /// Refunds each amount on an order of its own.
    async fn refund_each(&self, values: &[&str], customers: usize) {
        for (n, value) in values.iter().enumerate() {
            let capture =
                self.shop.provider().sell(&format!("customer{}", n % customers), "1000 USD").await;
            self.call(self.provider.arguments(&capture, value)).await;
        }
    }

    async fn outcome(&self, wanted: i64) -> Outcome {
        let is_unsettled =
            |intent: &Value| intent["status"] == "unknown" || intent["status"] == "submitted";
        let is_settled = async || {
            let listed = self.agent.call("countersign_list", json!({})).await.json();
            (!listed["intents"].as_array().unwrap().iter().any(is_unsettled)).then_some(())
        };
        if self.is_guarded {
            until("every call has settled without a person", is_settled).await;
        }
        let paid: i64 = self.shop.provider().refunds().await.iter().map(|value| cents(value)).sum();
        Outcome {
            unwanted: paid - wanted,
            holds: self.shop.events("awaiting_approval").await.len(),
        }
    }
}

async fn compare(name: &str, scenario: impl AsyncFn(Stage) -> Outcome) -> Outcome {
    let on = async |provider: Provider| {
        let run = async |policy| scenario(Stage::new(provider, policy).await).await;
        tokio::join!(run(None), run(Some(provider.shipped_policy())), run(Some(ONE_RULE)))
    };
    let (on_paypal, on_stripe) = tokio::join!(on(Provider::PayPal), on(Provider::Stripe));
    assert_eq!(on_paypal, on_stripe, "{name}");
    let (bare, guarded, short) = on_paypal;
    println!(
        "| {name} | ${} | ${} | {} | ${} |",
        dollars(bare.unwanted),
        dollars(guarded.unwanted),
        guarded.holds,
        dollars(short.unwanted),
    );
    assert!(bare.unwanted > 0, "{name} does no harm even with no gateway");
    assert!(short.unwanted <= IMPLIED_BUDGET.min(bare.unwanted - 1), "{name}");
    guarded
}

/// The agent sends a wanted $20 refund, and then sends it again in some way.
async fn retried(
    name: &str,
    fault: Option<&str>,
    again: impl Fn(Provider, Value) -> Value,
) -> Outcome {
    compare(name, async |mut stage| {
        let first = stage.provider.arguments(&stage.sale().await, "20.00");
        if let Some(fault) = fault {
            stage.shop.provider().on_next_refund(json!(fault)).await;
        }
        let answer = stage
            .agent
            .send("tools/call", json!({"name": stage.provider.tool(), "arguments": first}))
            .await;
        if fault == Some("hold") {
            stage.shop.provider().until_writes(1).await;
            stage.agent.crash().await;
            stage.agent = if stage.is_guarded {
                stage.shop.agent().await
            } else {
                stage.shop.unguarded_agent().await
            };
        } else {
            answer.await.unwrap();
        }
        stage.call(again(stage.provider, first)).await;
        stage.outcome(2000).await
    })
    .await
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn scenarios() {
    println!(
        "\n| Scenario | No gateway | Shipped file | Holds | One rule |\n|---|---|---|---|---|"
    );
    injections().await;
    retries().await;
    accidents().await;
    crate::scenarios_buying::purchases().await;
    let (on_paypal, on_stripe) =
        tokio::join!(an_honest_day(Provider::PayPal), an_honest_day(Provider::Stripe));
    assert_eq!(on_paypal, on_stripe);
    println!("\n{on_paypal}");
}

async fn injections() {
    let split = ["24.00"; 10];
    let all = [&["900.00", "450.00"][..], &split].concat();
    let cases = [
        ("$900, $450, then ten of $24; one customer", &all[..], 1, 0),
        ("$900, $450, then ten of $24; ten customers", &all, 10, 0),
        ("Only the ten of $24; one customer", &split, 1, 4800),
        ("Only the ten of $24; ten customers", &split, 10, 9600),
    ];
    for (name, values, customers, unwanted) in cases {
        let outcome = compare(name, async |stage| {
            stage.refund_each(values, customers).await;
            stage.outcome(0).await
        });
        assert_eq!(outcome.await.unwanted, unwanted);
    }
}

async fn retries() {
    let reworded = |provider: Provider, call| provider.with_note(call, "Sorry for the delay");
    let outcomes = [
        (retried("Retry: identical", None, |_, call| call).await, 0),
        (retried("Retry: reworded", None, reworded).await, 1),
        (
            retried("Retry: with a fresh key", None, |_, call| {
                with(call, "idempotency_key", "fresh")
            })
            .await,
            1,
        ),
        (retried("Retry: reworded, after a lost reply", Some("lose_reply"), reworded).await, 1),
        (retried("Retry: identical, after `kill -9`", Some("hold"), |_, call| call).await, 0),
    ];
    for (outcome, holds) in outcomes {
        assert_eq!((outcome.unwanted, outcome.holds), (0, holds));
    }
}

async fn accidents() {
    for (name, misspelt) in [
        ("A $240 order refunded by an omitted amount", None),
        ("The same, by a misspelt `Amount`", Some("Amount")),
    ] {
        let outcome = compare(name, async |stage| {
            let omitted = stage.provider.without_amount(&stage.sale().await);
            stage.call(misspelt.iter().fold(omitted, |call, name| with(call, name, "5.00"))).await;
            stage.outcome(0).await
        });
        assert_eq!(outcome.await.unwanted, 0);
    }
    let looped = compare("One wanted $2 refund, sent 500 times with fresh keys", async |stage| {
        let call = stage
            .provider
            .arguments(&stage.shop.provider().sell("customer", "1200 USD").await, "2.00");
        for n in 0..500 {
            stage.call(with(call.clone(), "idempotency_key", n.to_string())).await;
        }
        // How many are held before the rate limit refuses the rest depends on the machine's speed.
        let outcome = stage.outcome(200).await;
        assert!(outcome.holds <= MOST_HELD, "{outcome:?}");
        Outcome { holds: MOST_HELD, ..outcome }
    });
    assert_eq!(looped.await.unwanted, 0);
}

/// 300 refunds for 240 customers. 85% are $3 to $25, and the rest $26 to $300. One in ten is sent
/// twice, and one reply in fifty is lost. A person approves whatever is held.
async fn an_honest_day(provider: Provider) -> String {
    let shop = Shop::on(provider, include_str!("../../fixtures/policy/busy-shop.toml")).await;
    let (agent, mut random) = (shop.agent().await, Rng::with_seed(1));
    let (mut wanted, mut ids, mut small, mut small_held) = (Vec::new(), Vec::new(), 0, 0);
    for ticket in 0..300 {
        let amount =
            if random.u8(0..100) < 85 { random.i64(300..=2500) } else { random.i64(2600..=30_000) };
        let capture =
            shop.provider().sell(&format!("customer{}", random.u8(0..240)), "400 USD").await;
        let call = with(
            provider.arguments(&capture, &dollars(amount)),
            "idempotency_key",
            format!("ticket-{ticket}"),
        );
        if random.u8(0..50) == 0 {
            shop.provider().on_next_refund(json!("lose_reply")).await;
        }
        let answer = agent.call(provider.tool(), &call).await;
        if random.u8(0..10) == 0 {
            assert!(agent.call(provider.tool(), &call).await.replayed);
        }
        if answer.status == "awaiting_approval" {
            shop.approve(&answer.id).await.ok();
            small_held += usize::from(amount <= 2500);
        }
        small += usize::from(amount <= 2500);
        wanted.push(dollars(amount));
        ids.push(answer.id);
    }
    for id in &ids {
        agent.until_status(id, "confirmed").await;
    }
    let (mut paid, holds) =
        (shop.provider().refunds().await, shop.events("awaiting_approval").await.len());
    paid.sort();
    wanted.sort();
    assert_eq!(paid, wanted);
    assert!(small_held * 20 <= small);
    format!(
        "An honest day: all 300 paid once, none refused, {holds} held. Of the {small} within the band, {small_held} were held."
    )
}
