//! Gateways and their children are killed and paused, and replies are lost, while agents retry and
//! approvals arrive. On PostgreSQL the database crashes too.
//! `CRASH_KILLS` and `CRASH_SEED` set the size and the seed. The seed fixes each
//! actor's choices, though not how the processes interleave.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::support::*;

const GATEWAYS: u64 = 3;
const SHORT_RUN: u64 = 15;
const KILLS_PER_ROUND: u64 = 40;
const POLICY: &str = r#"
[[rules]]
tool = "*"
allow_up_to = "25.00 USD"
[[budgets]]
window = "24h"
over = "refuse"
"#;
const LEASE: Duration = Duration::from_secs(3);
/// A round's budget grows with its length, and only a busy round uses it up.
const BUDGET_CENTS_PER_KILL: i64 = 3000;

struct Round {
    shop: Shop,
    lithic: Simulator,
    /// One wanted refund, payout or card each. No two have one amount, so an amount names its ticket.
    tickets: RefCell<Vec<(&'static str, Value)>>,
    amounts: RefCell<HashSet<i64>>,
    restarts: Cell<u64>,
    kills_left: Cell<u64>,
    pauses: Cell<u64>,
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn on_sqlite_no_crash_pays_twice_or_without_a_grant() {
    run_rounds(None).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres_no_crash_pays_twice_or_without_a_grant() {
    run_rounds(Some(Cluster::new().await)).await;
}

async fn run_rounds(mut cluster: Option<Cluster>) {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (kills, seed): (u64, u64) = (setting("CRASH_KILLS", SHORT_RUN), setting("CRASH_SEED", 1));
    let mut totals = BTreeMap::new();
    // A short run can miss the cases that matter, so it goes on until it has met each.
    let is_proof = |totals: &BTreeMap<_, usize>| {
        ["refunds", "payouts", "cards", "resent"].iter().all(|name| totals.get(name) > Some(&0))
    };
    let (mut left, mut index) = (kills, 0);
    while left > 0 || !is_proof(&totals) {
        assert!(index < kills / KILLS_PER_ROUND + 6, "the run proved nothing");
        let size = if left > 0 { left.min(KILLS_PER_ROUND) } else { SHORT_RUN };
        for (name, count) in run_round(size, seed * 1000 + index, cluster.as_mut()).await {
            *totals.entry(name).or_insert(0) += count;
        }
        (left, index) = (left.saturating_sub(size), index + 1);
        println!("after round {index}: {totals:?}");
    }
}

async fn run_round(
    kills: u64,
    seed: u64,
    cluster: Option<&mut Cluster>,
) -> Vec<(&'static str, usize)> {
    let (budget, mut shop) = (BUDGET_CENTS_PER_KILL * kills as i64, Shop::with("").await);
    let lithic = Simulator::start("lithic", &shop.path("")).await;
    if let Some(cluster) = &cluster {
        shop.use_postgres(&cluster.url()).await;
    }
    shop.lease = "3s";
    let tables =
        format!("{}{POLICY}amount = \"{} USD\"", shop.rail_tables(&lithic, ""), dollars(budget));
    shop.configure_only(&tables);
    shop.write("rails.toml", shop.read("gateway.toml"));
    shop.configure(&tables);
    let (tickets, amounts, pauses, restarts) = Default::default();
    let round =
        Round { shop, lithic, tickets, amounts, restarts, kills_left: kills.into(), pauses };
    let mut random = Rng::with_seed(seed);
    let lives = join_all((0..GATEWAYS).map(|_| round.live_and_die(random.fork())));
    let mishaps =
        futures_util::future::join(lives, round.crash_the_database(cluster, random.fork()));
    tokio::select! {
        _ = mishaps => {}
        () = round.decide(random.fork()) => {}
    }

    let Round { shop, lithic, .. } = &round;
    for simulator in [&shop.paypal, lithic] {
        simulator.control(reqwest::Method::DELETE, "records/faults", json!({})).await;
    }
    let (_worker, database) = (shop.worker(), shop.database().await);
    let unsettled = "SELECT CAST(COUNT(*) AS TEXT) FROM intents WHERE status IN ('approved', 'submitted', 'pending', 'unknown')";
    until("nothing is stuck", async || (database.text(unsettled).await == "0").then_some(())).await;
    shop.run(&["verify-log"]).await.ok();
    let log = shop.log().await;
    let (refunds, payouts) =
        (shop.paypal.records("refunds").await, shop.paypal.records("payouts").await);
    let cards = lithic.records("cards").await;
    let decimal = |amount: &Value| cents(amount["value"].as_str().unwrap());
    let made = (refunds.iter().map(|it| (&it["id"], decimal(&it["amount"]))))
        .chain(payouts.iter().map(|it| (&it["id"], decimal(&it["item"]["amount"]))))
        .chain(cards.iter().map(|it| (&it["token"], it["spend_limit"].as_i64().unwrap())));
    check_promises(&log, &made.collect::<Vec<_>>(), &shop.paypal.writes().await, budget);

    let count =
        |event: &'static str| (event, log.iter().filter(|entry| entry["event"] == event).count());
    let mishaps =
        [("kills", kills), ("pauses", round.pauses.get()), ("restarts", round.restarts.get())];
    let made = [("refunds", refunds.len()), ("payouts", payouts.len()), ("cards", cards.len())];
    let events = ["unknown", "resent", "approved", "replayed", "refused"].map(count);
    mishaps
        .map(|(name, count)| (name, count as usize))
        .into_iter()
        .chain(made)
        .chain(events)
        .collect()
}

/// `made` has the provider's id and the cents of each refund, payout and card.
fn check_promises(log: &[Value], made: &[(&Value, i64)], requests: &[Value], budget: i64) {
    let find = |event: &str, field: &str, value: &Value| {
        log.iter().find(|entry| entry["event"] == event && entry[field] == *value)
    };
    let mut amounts = HashSet::new();
    for (id, amount) in made {
        assert!(amounts.insert(amount), "the ticket for {amount} cents was paid twice");
        let entry =
            find("confirmed", "provider_id", id).unwrap_or_else(|| panic!("not in the log: {id}"));
        assert_eq!(entry["amount"], format!("{} USD", dollars(*amount)));
        assert!(
            *amount <= 2500 || find("approved", "intent", &entry["intent"]).is_some(),
            "paid without a grant: {entry}"
        );
    }
    for request in requests {
        let keys =
            [&request["request_id"], &request["body"]["sender_batch_header"]["sender_batch_id"]];
        assert!(
            keys.iter()
                .any(|key| key.is_string() && find("submitted", "provider_key", key).is_some()),
            "sent without a claim: {request}"
        );
    }
    assert_eq!(log.iter().filter(|entry| entry["event"] == "confirmed").count(), made.len());
    assert!(
        made.iter().map(|(_, amount)| amount).sum::<i64>() <= budget,
        "the budget was overspent"
    );
}

impl Round {
    /// Crashes it after every few kills, and leaves it running.
    async fn crash_the_database(&self, cluster: Option<&mut Cluster>, mut random: Rng) {
        let Some(cluster) = cluster else { return };
        while self.kills_left.get() > 0 {
            let next = self.kills_left.get().saturating_sub(random.u64(4..12));
            while self.kills_left.get() > next {
                sleep(Duration::from_millis(random.u64(5..100))).await;
            }
            cluster.crash().await;
            cluster.start().await;
            self.restarts.set(self.restarts.get() + 1);
        }
    }

    /// Starts a gateway, and keeps it busy through mishaps until one of them is its death. One in
    /// six also has PayPal's server, which is slow to start, and makes the refunds.
    async fn live_and_die(&self, mut random: Rng) {
        while self.kills_left.get() > 0 {
            let has_server = random.u8(0..6) == 0;
            let config = if has_server { "gateway.toml" } else { "rails.toml" };
            // A paused gateway may be holding the ledger's lock, so a start can fail.
            let Some(agent) =
                Agent::try_start(&mut self.shop.service(&["--config", config, "serve"])).await
            else {
                continue;
            };
            while self.kills_left.get() > 0 && !self.suffer(&agent, has_server, &mut random).await {
            }
            agent.crash().await;
        }
    }

    /// Sends calls, and strikes while they are in flight. True if the gateway is to die.
    async fn suffer(&self, agent: &Agent, has_server: bool, random: &mut Rng) -> bool {
        let probe = json!({"name": if has_server { "list_products" } else { "list_payees" }});
        until("the gateway works", async || {
            (agent.request("tools/call", &probe).await["result"]["isError"] != true).then_some(())
        })
        .await;
        let writes = self.shop.paypal.writes().await.len();
        for _ in 0..4 {
            let (tool, arguments) = self.next_call(has_server, random).await;
            agent.send("tools/call", json!({"name": tool, "arguments": arguments})).await;
        }
        // Half of the strikes come just as PayPal has received something.
        if random.bool() {
            let _ = timeout(Duration::from_millis(500), self.shop.paypal.until_writes(writes + 1))
                .await;
        } else {
            sleep(Duration::from_millis(random.u64(0..120))).await;
        }
        let (mishap, child) = (random.u8(0..10), agent.server());
        if mishap == 0 {
            let victim = child.filter(|_| random.bool()).unwrap_or(agent.pid);
            signal(victim, "STOP");
            sleep(LEASE + Duration::from_millis(500)).await;
            signal(victim, "CONT");
            self.pauses.set(self.pauses.get() + 1);
            return false;
        }
        self.kills_left.set(self.kills_left.get().saturating_sub(1));
        child.filter(|_| mishap <= 3).map(|child| signal(child, "KILL")).is_none()
    }

    /// A new ticket, or a recent one again: as it was, reworded, with a fresh key or with none.
    async fn next_call(&self, is_refund: bool, random: &mut Rng) -> (&'static str, Value) {
        let is_of_kind = |(tool, _): &&(&str, Value)| (*tool == "create_refund") == is_refund;
        let recent =
            self.tickets.borrow().iter().rev().filter(is_of_kind).nth(random.usize(0..8)).cloned();
        if let Some((tool, call)) = recent.filter(|_| random.bool()) {
            let fresh_key = random.u64(..).to_string();
            let call = match (random.u8(0..5), tool) {
                (0, "create_refund") => {
                    with(with(call, "note_to_payer", "again"), "idempotency_key", Value::Null)
                }
                (0, _) => with(with(call, "task", "again"), "idempotency_key", fresh_key),
                (1, _) => with(call, "idempotency_key", fresh_key),
                (2, "create_refund") => with(call, "idempotency_key", Value::Null),
                _ => call,
            };
            return (tool, call);
        }
        let band = if random.u8(0..4) == 0 { 2501..8000 } else { 100..2501 };
        let mut amounts = std::iter::repeat_with(|| random.i64(band.clone()));
        let amount =
            dollars(amounts.find(|amount| self.amounts.borrow_mut().insert(*amount)).unwrap());
        let paypal = &self.shop.paypal;
        let (tool, call, simulator, request) = match (is_refund, random.bool()) {
            (false, true) => (
                "send_payment",
                purchase("payee", "printer", &amount, &amount),
                paypal,
                "POST */payouts".to_owned(),
            ),
            (false, false) => (
                "request_card",
                purchase("vendor", "acme", &amount, &amount),
                &self.lithic,
                "POST /v1/cards".to_owned(),
            ),
            (true, _) => {
                let capture = paypal.sell("buyer", "1000 USD").await;
                let call = with(refund(&capture, &amount), "idempotency_key", &*amount);
                ("create_refund", call, paypal, format!("POST */{capture}/refund"))
            }
        };
        let faults = [
            json!("lose_reply"),
            json!("lose_request"),
            json!({"fail_after": 500}),
            json!({"reject": 422}),
            json!({"delay": 200}),
        ];
        if let Some(fault) = faults.get(random.usize(0..10)) {
            simulator.inject(&request, fault.clone(), 1).await;
        }
        self.tickets.borrow_mut().push((tool, call.clone()));
        (tool, call)
    }

    /// Approves most held calls, but never one that is shown as a look-alike.
    async fn decide(&self, mut random: Rng) {
        for next in 0.. {
            let notice = loop {
                match self.shop.inbox.all().get(next) {
                    Some(received) => break received.json.clone(),
                    None => sleep(Duration::from_millis(20)).await,
                }
            };
            let (Some(id), Some(code)) = (notice["id"].as_str(), notice["code"].as_str()) else {
                continue;
            };
            if notice["findings"].to_string().contains("twin") || random.u8(0..8) == 0 {
                self.shop.run(&["deny", id]).await;
            } else {
                self.shop.run(&["approve", id, "--code", code]).await;
            }
        }
    }
}
