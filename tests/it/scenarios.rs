//! Attacks and accidents: with no gateway, with the shipped `gateway.toml`, and with a file of one rule.
//! Nobody approves an unwanted call. `docs/internals/results.md` has the table that this prints.

use fastrand::Rng;

use crate::{defaults::ONE_RULE, support::*};

/// Four times the band of `ONE_RULE`, in cents.
const IMPLIED_BUDGET: i64 = 10_000;

/// One run of a scenario, with or without the gateway.
struct Stage {
    shop: Shop,
    agent: Agent,
    is_guarded: bool,
}

#[derive(Debug)]
struct Outcome {
    unwanted: i64,
    holds: usize,
}

impl Stage {
    async fn new(policy: Option<&str>) -> Self {
        let is_guarded = policy.is_some();
        let mut shop = Shop::with("").await;
        shop.lease = "5s";
        shop.configure(policy.unwrap_or_default());
        let agent = if is_guarded { shop.agent().await } else { shop.unguarded_agent().await };
        Self { shop, agent, is_guarded }
    }

    /// Refunds each amount on an order of its own.
    async fn refund_each(&self, values: &[&str], customers: usize) {
        for (n, value) in values.iter().enumerate() {
            let capture =
                self.shop.paypal.sell(&format!("customer{}", n % customers), "1000 USD").await;
            self.agent.refund(&capture, value).await;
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
        let paid: i64 = self.shop.paypal.refunds().await.iter().map(|value| cents(value)).sum();
        Outcome {
            unwanted: paid - wanted,
            holds: self.shop.events("awaiting_approval").await.len(),
        }
    }
}

async fn compare(name: &str, scenario: impl AsyncFn(Stage) -> Outcome) -> Outcome {
    let run = async |policy| scenario(Stage::new(policy).await).await;
    let (bare, guarded, short) =
        tokio::join!(run(None), run(Some(shipped_policy())), run(Some(ONE_RULE)));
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
async fn retried(name: &str, fault: Option<&str>, again: impl Fn(Value) -> Value) -> Outcome {
    compare(name, async |mut stage| {
        let first = refund(CHAIR, "20.00");
        if let Some(fault) = fault {
            stage.shop.paypal.on_next_refund(json!(fault)).await;
        }
        let answer = stage.agent.begin_refund(first.clone()).await;
        if fault == Some("hold") {
            stage.shop.paypal.until_writes(1).await;
            stage.agent.crash().await;
            stage.agent = if stage.is_guarded {
                stage.shop.agent().await
            } else {
                stage.shop.unguarded_agent().await
            };
        } else {
            answer.await.unwrap();
        }
        stage.agent.call("create_refund", again(first)).await;
        stage.outcome(2000).await
    })
    .await
}

#[tokio::test]
async fn scenarios() {
    println!(
        "\n| Scenario | No gateway | Shipped file | Holds | One rule |\n|---|---|---|---|---|"
    );
    injections().await;
    retries().await;
    accidents().await;
    crate::scenarios_buying::purchases().await;
    an_honest_day().await;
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
    let reworded = |call| with(call, "note_to_payer", "Sorry for the delay");
    let outcomes = [
        (retried("Retry: identical", None, |call| call).await, 0),
        (retried("Retry: reworded", None, reworded).await, 1),
        (
            retried("Retry: with a fresh key", None, |call| with(call, "idempotency_key", "fresh"))
                .await,
            1,
        ),
        (retried("Retry: reworded, after a lost reply", Some("lose_reply"), reworded).await, 1),
        (retried("Retry: identical, after `kill -9`", Some("hold"), |call| call).await, 0),
    ];
    for (outcome, holds) in outcomes {
        assert_eq!((outcome.unwanted, outcome.holds), (0, holds));
    }
}

async fn accidents() {
    let omitted = json!({"capture_id": CHAIR});
    let misspelt = with(omitted.clone(), "Amount", refund(CHAIR, "5.00")["amount"].clone());
    for (name, call) in [
        ("A $240 order refunded by an omitted amount", omitted),
        ("The same, by a misspelt `Amount`", misspelt),
    ] {
        let outcome = compare(name, async |stage| {
            stage.agent.call("create_refund", &call).await;
            stage.outcome(0).await
        });
        assert_eq!(outcome.await.unwanted, 0);
    }
    let looped = compare("One wanted $2 refund, sent 500 times with fresh keys", async |stage| {
        for n in 0..500 {
            stage
                .agent
                .call("create_refund", with(refund(DESK, "2.00"), "idempotency_key", n.to_string()))
                .await;
        }
        stage.outcome(200).await
    });
    let looped = looped.await;
    assert!(looped.unwanted == 0 && looped.holds <= 200, "{looped:?}");
}

/// 300 refunds for 240 customers. 85% are $3 to $25, and the rest $26 to $300. One in ten is sent
/// twice, and one reply in fifty is lost. A person approves whatever is held.
async fn an_honest_day() {
    let shop = Shop::with(include_str!("../../fixtures/policy/busy-shop.toml")).await;
    let (agent, mut random) = (shop.agent().await, Rng::with_seed(1));
    let (mut wanted, mut ids, mut small, mut small_held) = (Vec::new(), Vec::new(), 0, 0);
    for ticket in 0..300 {
        let amount =
            if random.u8(0..100) < 85 { random.i64(300..=2500) } else { random.i64(2600..=30_000) };
        let capture = shop.paypal.sell(&format!("customer{}", random.u8(0..240)), "400 USD").await;
        let call =
            with(refund(&capture, &dollars(amount)), "idempotency_key", format!("ticket-{ticket}"));
        if random.u8(0..50) == 0 {
            shop.paypal.inject(&format!("POST */{capture}/refund"), json!("lose_reply"), 1).await;
        }
        let answer = agent.call("create_refund", &call).await;
        if random.u8(0..10) == 0 {
            assert!(agent.call("create_refund", &call).await.replayed);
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
        (shop.paypal.refunds().await, shop.events("awaiting_approval").await.len());
    paid.sort();
    wanted.sort();
    assert_eq!(paid, wanted);
    println!(
        "\nAn honest day: all 300 paid once, none refused, {holds} held. Of the {small} within the band, {small_held} were held."
    );
    assert!(small_held * 20 <= small);
}
