//! Finding calls, closing a month, the digest, and outcome events.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use reqwest::Method;

use crate::{
    chat::{held, on_both},
    console::{Browser, console},
    support::*,
};

on_both!(an_approver_finds_a_call);

const CURRENCIES: [&str; 3] = ["USD", "EUR", "GBP"];
const THREE_BANDS: &str = "[[rules]]\ntool = \"create_refund\"\nallow_up_to = [\"50 USD\", \"50 EUR\", \"50 GBP\"]\n\
    refuse_above = [\"500 USD\", \"500 EUR\", \"500 GBP\"]\n";

const ROOM_FOR_A_MONTH: &str =
    "[[budgets]]\nwindow = '24h'\namount = ['90000 USD', '90000 EUR', '90000 GBP']\n";

pub async fn sell(shop: &Shop, sale: Value) -> Value {
    shop.paypal.control(Method::POST, "orders", sale).await
}

pub fn refund_in(sale: &Value, value: &str, currency: &str) -> Value {
    json!({"capture_id": sale["capture"], "amount": {"value": value, "currency_code": currency}})
}

fn in_berlin(shop: &Shop) {
    shop.write(
        "gateway.toml",
        format!("time_zone = \"Europe/Berlin\"\n{}", shop.read("gateway.toml")),
    );
}

async fn an_approver_finds_a_call(kind: Kind) {
    let (chat, _shop, _agent, id, _) = held(kind, BANDS).await;
    assert_has(chat.command(LEAD, "find $80").await, &id);
    assert_lacks(chat.command(STRANGER, "find $80").await, &id);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_call_is_found_however_it_is_asked_for_until_it_is_pruned() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let sale = sell(&shop, json!({"payer": "mg", "name": "=María O'García", "invoice": "INV-2026/0042", "amount": "90 USD"})).await;
    let paid = agent.call("create_refund", refund_in(&sale, "23.47", "USD")).await.is("confirmed");
    agent.refund(LAMP, "5.00").await.is("confirmed");
    let found = async |text: &str| {
        let rows = shop.run(&["find", "--json", "--", text]).await.ok().json();
        Vec::from_iter(
            rows.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()),
        )
    };
    let shown = shop.show(&paid.id).await;
    let ids = [
        &sale["order"],
        &sale["capture"],
        &shown["provider_id"],
        &shown["request"]["facts"]["customer"],
    ];
    let ids = ids.map(|it| it.as_str().unwrap().to_lowercase());
    let others = [
        "GARCIA",
        " maria  o'garcía ",
        "arci",
        "MG@example.com",
        "inv 2026 0042",
        "0042",
        "23.47",
        "$23.47",
        "23,47 usd",
        &paid.id,
    ];
    for text in ids.iter().map(String::as_str).chain(others) {
        assert_eq!(found(text).await, [&*paid.id], "{text}");
    }
    for text in ["%", "_", "' OR 1=1 --", "\"", "23.4", "garcias"] {
        assert!(found(text).await.is_empty(), "{text}");
    }
    shop.run(&["find", "garcia"]).await.ok().says("García").says(sale["order"].as_str().unwrap());
    shop.run(&["report", "--csv"]).await.ok().says(",'=María");
    agent.disconnect().await;
    until("it is pruned", async || {
        shop.run(&["prune", "--before", "1ms"]).await.ok();
        found("garcia").await.is_empty().then_some(())
    })
    .await;
    assert_lacks(shop.run(&["log", "--json"]).await.out, "García");
    assert_eq!(found("23.47").await, [paid.id]);
}

/// Returns each currency's sum of the `paid_amount` column, in cents.
fn paid_in(csv: &str) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for row in csv::Reader::from_reader(csv.as_bytes())
        .deserialize::<BTreeMap<String, String>>()
        .map(Result::unwrap)
    {
        if !row["paid_amount"].is_empty() {
            assert!(!row["provider_id"].is_empty());
            *sums.entry(row["currency"].clone()).or_default() += cents(&row["paid_amount"]);
        }
    }
    sums
}

async fn completed_refunds(shop: &Shop) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::new();
    for refund in
        shop.paypal.records("refunds").await.iter().filter(|it| it["status"] == "COMPLETED")
    {
        let [currency, value] =
            ["currency_code", "value"].map(|it| refund["amount"][it].as_str().unwrap());
        *sums.entry(currency.to_owned()).or_default() += cents(value);
    }
    sums
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_month_of_a_thousand_calls_equals_the_providers_books() {
    let shop = Shop::with(&format!("{THREE_BANDS}{ROOM_FOR_A_MONTH}{NO_LIMITS}")).await;
    in_berlin(&shop);
    let (agent, console) = tokio::join!(shop.agent(), console(&shop));
    shop.paypal.on_next_refund(json!("pending")).await;
    shop.paypal.inject("POST */refund", json!({"reject": 422}), 5).await;
    let call = async |n: u64| {
        let (mut random, currency) = (fastrand::Rng::with_seed(n), CURRENCIES[n as usize % 3]);
        let value = dollars(random.i64(match n % 50 {
            7 | 8 => 5001..40_000,
            9 => 50_001..90_000,
            _ => 100..5000,
        }));
        let sale =
            sell(&shop, json!({"payer": format!("p{n}"), "amount": format!("1000 {currency}")}))
                .await;
        let answer = agent.call("create_refund", refund_in(&sale, &value, currency)).await;
        if n % 50 == 7 {
            shop.run(&["deny", &answer.held().id]).await.ok();
        } else if n % 50 == 8 {
            let code = shop.inbox.code("approval_requested", &answer.id, 0).await;
            shop.run(&["approve", &answer.id, "--code", &code, "--amount", "41.23"]).await.ok();
            agent.until_status(&answer.id, "confirmed").await;
        }
    };
    stream::iter(0..1000).for_each_concurrent(8, call).await;

    let theirs = completed_refunds(&shop).await;
    let report = shop.run(&["report", "--json"]).await.ok().json();
    let sum = |it: &Value| {
        (it["currency"].as_str().unwrap().to_owned(), cents(it["amount"].as_str().unwrap()))
    };
    assert_eq!(BTreeMap::from_iter(report["totals"].as_array().unwrap().iter().map(sum)), theirs);
    let count = |table: &str| {
        report[table]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["count"].as_i64().unwrap())
            .sum::<i64>()
    };
    assert_eq!(["paid", "by_approver", "stopped", "open"].map(count), [954, 954, 45, 1]);
    let browser = Browser::sign_in(&console.url).await;
    for csv in [
        shop.run(&["report", "--csv"]).await.out,
        shop.run(&["log", "--csv"]).await.out,
        browser.get("report.csv").await.1,
    ] {
        assert_eq!(paid_in(&csv), theirs);
    }
    let page = browser.get("reports").await.1;
    theirs
        .iter()
        .for_each(|(currency, sum)| assert_has(&page, &format!("{} {currency}", dollars(*sum))));
    assert_eq!(
        shop.run(&["report", "--json", "--environment", "live"]).await.json()["totals"],
        json!([])
    );
    assert_eq!(
        shop.run(&["report", "--json", "--month", "Jul 2020"]).await.json()["until"],
        "2020-07-31T22:00:00Z"
    );
    shop.run(&["report", "--since", "2026-12-02", "--until", "2026-12-01"])
        .await
        .exits(2)
        .says("ends before");
    shop.run(&["policy", "suggest"]).await.exits(1).says("too little history");
}

#[tokio::test]
async fn one_digest_goes_out_for_each_day_however_many_gateways_run() {
    let shop = Shop::with(&format!("{BANDS}[digest]\nat = \"0:00\"")).await;
    shop.add_agent("support").await;
    let today = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
    shop.sql(&format!("INSERT INTO digests VALUES ('{}')", today - jiff::Span::new().days(4)))
        .await;
    let (one, _other) = tokio::join!(shop.agent(), shop.agent_named("sales"));
    assert_has(
        shop.inbox.nth("digest", "", 2).await["text"].as_str().unwrap(),
        "Reconciling paypal",
    );
    // The outbox keeps its order, so a fourth digest would have come before this.
    shop.inbox.nth("approval_requested", &one.refund(CHAIR, "80.00").await.held().id, 0).await;
    assert_eq!(shop.inbox.all().iter().filter(|it| it.json["event"] == "digest").count(), 3);
}

#[tokio::test]
async fn every_outcome_reaches_the_shop_and_a_dead_receiver_delays_nothing() {
    let (mut shop, receiver) = (Shop::with("").await, Inbox::start().await);
    shop.env.push(("EVENTS", "whsec_c2VjcmV0LXNlY3JldC1zZWNyZXQtc2VjcmV0".into()));
    shop.configure(&format!(
        "{BANDS}[events]\nurl = \"{}\"\nsecret = {{ env = \"EVENTS\" }}",
        receiver.url
    ));
    receiver.answer_with(503);
    let agent = shop.agent().await;
    let ids = [
        agent.refund(LAMP, "5.00").await.id,
        agent.refund(CHAIR, "80.00").await.id,
        agent.refund(DESK, "900.00").await.id,
    ];
    shop.approve(&ids[1]).await.ok();
    agent.until_status(&ids[1], "confirmed").await;
    receiver.answer_with(200);
    for (id, status) in ids.iter().zip(["confirmed", "confirmed", "refused"]) {
        assert_eq!(receiver.nth("outcome", id, 0).await["status"], status);
    }
    assert_eq!(receiver.nth("held", &ids[1], 0).await["email"], "buyer2@example.com");
    let all = receiver.all();
    assert!(
        all.len() == 4
            && all
                .iter()
                .all(|it| it.headers.contains_key("webhook-signature")
                    && it.json.get("code").is_none())
    );
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn in_chromium_figures_are_exact_and_long_text_keeps_its_place() {
    let limits = json!(["50 USD", "50 EUR", "50 GBP", "50 CAD", "50 AUD"]);
    let budget = format!(
        "[[budgets]]\ntool = \"create_refund\"\nper = \"customer\"\nwindow = \"7d\"\namount = {limits}"
    );
    let shop = Shop::with(&format!(
        "[[rules]]\ntool = \"create_refund\"\nallow_up_to = {limits}\n{budget}"
    ))
    .await;
    in_berlin(&shop);
    let name = "Long-".repeat(12) + "name";
    let (agent, console) = tokio::join!(shop.agent_named(&name), console(&shop));
    let sale = sell(&shop, json!({"payer": "mg", "name": "Åsa Öberg", "amount": "900 USD"})).await;
    agent.call("create_refund", refund_in(&sale, "48.50", "USD")).await.is("confirmed");
    for n in 0..55 {
        let currency = ["USD", "EUR", "GBP", "CAD", "AUD"][n % 5];
        let sale =
            sell(&shop, json!({"payer": format!("p{n}"), "amount": format!("9 {currency}")})).await;
        agent.call("create_refund", refund_in(&sale, "1.00", currency)).await.is("confirmed");
    }
    shop.run(&["deny", &agent.refund(DESK, "200.00").await.held().id]).await.ok();
    agent.refund(&"C".repeat(250), "1.00").await;
    shop.paypal.on_next_refund(json!({"reject": 422})).await;
    agent.refund(CHAIR, "19.00").await.is("failed");
    shop.run(&["halt", "--agent", &name]).await.ok();
    Ran::of(node("browser.js").args([
        "figures",
        &console.url,
        sale["order"].as_str().unwrap(),
        &name,
    ]))
    .await
    .ok();
}
