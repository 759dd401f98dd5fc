//! Gateways and their children are killed and paused, and replies are lost, while agents retry and
//! approvals arrive. `CRASH_KILLS` and `CRASH_SEED` set the size and the seed. The seed fixes each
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
const KILLS_PER_ROUND: u64 = 40;
const LEASE: Duration = Duration::from_secs(3);
/// A round's budget grows with its length, and runs out before its end.
const BUDGET_CENTS_PER_KILL: i64 = 4000;

struct Round {
    shop: Shop,
    /// One wanted refund each, on a capture that could take many.
    tickets: RefCell<Vec<Value>>,
    kills_left: Cell<u64>,
    pauses: Cell<u64>,
}

#[tokio::test]
async fn no_crash_pays_twice_or_without_a_grant() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (kills, seed): (u64, u64) = (setting("CRASH_KILLS", 15), setting("CRASH_SEED", 1));
    let mut totals = BTreeMap::new();
    for (index, done) in (0..kills).step_by(KILLS_PER_ROUND as usize).enumerate() {
        let counts =
            run_round((kills - done).min(KILLS_PER_ROUND), seed * 1000 + index as u64).await;
        for (name, count) in counts {
            *totals.entry(name).or_insert(0) += count;
        }
        println!("after round {}: {totals:?}", index + 1);
    }
    assert!(totals["refunds"] > 0 && totals["unknown"] > 0, "the run proved nothing");
}

async fn run_round(kills: u64, seed: u64) -> Vec<(&'static str, usize)> {
    let budget = BUDGET_CENTS_PER_KILL * kills as i64;
    let mut shop = Shop::with("").await;
    shop.lease = "3s";
    shop.configure(&format!(
        "{BANDS}[[budgets]]\nwindow = \"24h\"\namount = \"{} USD\"\nover = \"refuse\"",
        dollars(budget)
    ));
    let round =
        Round { shop, tickets: RefCell::default(), kills_left: kills.into(), pauses: 0.into() };
    let mut random = Rng::with_seed(seed);
    let lives = join_all((0..GATEWAYS).map(|_| round.live_and_die(random.fork())));
    tokio::select! {
        _ = lives => {}
        () = round.decide(random.fork()) => {}
    }

    let shop = &round.shop;
    shop.paypal.control(reqwest::Method::DELETE, "records/faults", json!({})).await;
    let _worker = shop.worker();
    let unsettled = "SELECT COUNT(*) FROM intents WHERE status IN ('approved', 'submitted', 'pending', 'unknown')";
    let is_calm = async || {
        (shop.database().query_row(unsettled, [], |row| row.get(0)) == Ok(0)).then_some(())
    };
    until("nothing is stuck", is_calm).await;
    shop.run(&["verify-log"]).await.ok();
    let (log, refunds) = (shop.log().await, shop.paypal.records("refunds").await);
    check_promises(&log, &refunds, &shop.paypal.writes().await, budget);

    let count =
        |event: &'static str| (event, log.iter().filter(|entry| entry["event"] == event).count());
    let events = ["unknown", "resent", "approved", "replayed", "refused"].map(count);
    [("kills", kills as usize), ("pauses", round.pauses.get() as usize), ("refunds", refunds.len())]
        .into_iter()
        .chain(events)
        .collect()
}

fn check_promises(log: &[Value], refunds: &[Value], requests: &[Value], budget: i64) {
    let amount = |refund: &Value| cents(refund["amount"]["value"].as_str().unwrap());
    let find = |event: &str, field: &str, value: &Value| {
        log.iter().find(|entry| entry["event"] == event && entry[field] == *value)
    };
    let mut captures = HashSet::new();
    for refund in refunds {
        let capture = &refund["links"][1]["href"];
        assert!(captures.insert(capture.to_string()), "{capture} was refunded twice");
        let entry = find("confirmed", "provider_id", &refund["id"])
            .unwrap_or_else(|| panic!("not in the log: {refund}"));
        assert_eq!(entry["amount"], format!("{} USD", dollars(amount(refund))));
        assert!(
            amount(refund) <= 2500 || find("approved", "intent", &entry["intent"]).is_some(),
            "paid without a grant: {refund}"
        );
    }
    for request in requests {
        assert!(
            find("submitted", "intent", &request["request_id"]).is_some(),
            "sent without a claim: {request}"
        );
    }
    assert_eq!(log.iter().filter(|entry| entry["event"] == "confirmed").count(), refunds.len());
    assert!(refunds.iter().map(amount).sum::<i64>() <= budget, "the budget was overspent");
}

impl Round {
    /// Starts a gateway, and keeps it busy through mishaps until one of them is its death.
    async fn live_and_die(&self, mut random: Rng) {
        while self.kills_left.get() > 0 {
            // A paused gateway may be holding the ledger's lock, so a start can fail.
            let Some(agent) = Agent::try_start(&mut self.shop.service(&["serve"])).await else {
                continue;
            };
            while self.kills_left.get() > 0 && !self.suffer(&agent, &mut random).await {}
            agent.crash().await;
        }
    }

    /// Sends calls, and strikes while they are in flight. True if the gateway is to die.
    async fn suffer(&self, agent: &Agent, random: &mut Rng) -> bool {
        let warm = agent.send("tools/call", json!({"name": "list_products"})).await;
        let _ = timeout(PATIENCE, warm).await;
        let writes = self.shop.paypal.writes().await.len();
        for _ in 0..4 {
            agent.begin_refund(self.next_call(random).await).await;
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
    async fn next_call(&self, random: &mut Rng) -> Value {
        let recent = self.tickets.borrow().iter().rev().nth(random.usize(0..8)).cloned();
        if let Some(call) = recent.filter(|_| random.bool()) {
            return match random.u8(0..5) {
                0 => with(with(call, "note_to_payer", "again"), "idempotency_key", Value::Null),
                1 => with(call, "idempotency_key", random.u64(..).to_string()),
                2 => with(call, "idempotency_key", Value::Null),
                _ => call,
            };
        }
        let capture = self.shop.paypal.sell("buyer", "1000 USD").await;
        let faults = [
            json!("lose_reply"),
            json!("lose_request"),
            json!({"fail_after": 500}),
            json!({"reject": 422}),
            json!({"delay": 200}),
        ];
        if let Some(fault) = faults.get(random.usize(0..10)) {
            self.shop.paypal.inject(&format!("POST */{capture}/refund"), fault.clone(), 1).await;
        }
        let amount =
            if random.u8(0..4) == 0 { random.i64(2501..8000) } else { random.i64(100..=2500) };
        let call = with(refund(&capture, &dollars(amount)), "idempotency_key", capture.as_str());
        self.tickets.borrow_mut().push(call.clone());
        call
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
