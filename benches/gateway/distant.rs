//! A database, and a provider, that are across a network.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::{
    client::Until,
    median,
    rig::Rig,
    support::*,
    targets::{at_least, at_most},
};

const DATABASE_AWAY: Duration = Duration::from_millis(10);
const PROVIDER_AWAY: Duration = Duration::from_millis(100);
const TURN: Until = Until::Elapsed(Duration::from_secs(3));

pub async fn database() {
    let cluster = Cluster::new().await;
    let distance = Distance::to(&cluster.url(), DATABASE_AWAY).await;
    one_refund(&distance).await;
    many_refunds(&distance).await;
}

async fn one_refund(distance: &Distance) {
    let (mut shop, chat) = (Shop::with("").await, Chat::start(Kind::Slack).await);
    shop.use_postgres(&distance.url).await;
    (shop.channels, shop.env, shop.lease) = (chat.bot_table(), Chat::tokens(), "15s");
    let policy = format!("{}\n[approval]\nterminal = true", shipped_policy());
    shop.configure(&format!("{policy}\n[[approvers]]\nname = \"lead\"\nslack = \"U{LEAD}\""));
    let key = shop.add_agent("support").await;
    let gateway = Listening::start(
        shop.command(&["serve", "--http", "127.0.0.1:0"]).env("COUNTERSIGN_LOG", "error"),
    )
    .await;
    let agent = WebClient::stateless(&gateway.url, &key);
    at_most(
        "Round trips to PostgreSQL that a refund waits for",
        9.0,
        distance.round_trips_of_a_refund(&shop, &agent).await as f64,
    );
    chat.message(&["was given a key"]).await;
    at_most(
        "Round trips a second when idle",
        3.0,
        distance.round_trips_within(Duration::from_secs(30)).await as f64 / 30.0,
    );

    // The gateway itself takes an approval in chat. A terminal is another process, as a replica is.
    let mut times = [Vec::new(), Vec::new()];
    for n in 0..14 {
        let capture = shop.paypal.sell(&format!("approved-{n}"), "50.00 USD").await;
        let id = agent.call("create_refund", refund(&capture, "30.00")).await.held().id;
        let card = chat.card(&id).await;
        if n % 2 == 0 {
            chat.approve(LEAD, &card).await;
        } else {
            shop.run(&["approve", &id, "--code", &card.code().unwrap()]).await.ok();
        }
        shop.until_status(&id, "confirmed").await;
        let log = shop.log().await;
        let at = |event: &str| {
            let entry = log.iter().find(|it| it["intent"] == *id && it["event"] == event).unwrap();
            entry["at"].as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond() as f64
        };
        times[n % 2].push(at("submitted") - at("approved"));
    }
    let [same, other] = times.map(median);
    println!(
        "From an approval to its claim: {same:.0} ms in one process, and {other:.0} ms across two"
    );
    at_most("From approval to send across replicas: ms more than on one", 50.0, other - same);
}

async fn many_refunds(distance: &Distance) {
    let mut rig = Rig::new();
    rig.env.push(("LEDGER_URL", distance.url.clone()));
    rig.edit(|text| format!("[store]\nurl = {{ env = \"LEDGER_URL\" }}\n{text}"));
    let (mut first, mut second, mut rates) =
        (rig.over_http(true).await, rig.over_http(true).await, Vec::new());
    for _ in 0..5 {
        let (one, many) = (first.run("pay", 1, TURN).await, first.run("pay", 32, TURN).await);
        let (left, right) = tokio::join!(first.run("pay", 16, TURN), second.run("pay", 16, TURN));
        rates.push([one.per_second, many.per_second, left.per_second + right.per_second]);
    }
    let [one, many, shared] = [0, 1, 2].map(|n| median(rates.iter().map(|it| it[n])));
    println!(
        "Writes/s: {one:.1} at 1 in flight, {many:.0} at 32, and {shared:.0} at 16 on each of two replicas"
    );
    at_least("Writes/s at 32 in flight against 1, database 10 ms away", 10.0, many / one);
    at_least("The same on two replicas, against one", 1.0, shared / many);
}

pub async fn provider() {
    let mut shop = Shop::with("").await;
    let mut sales = Vec::new();
    for n in 0..72 {
        // The provider's search lists only the older ones yet, so only those are indexed.
        let sale = json!({"payer": format!("buyer-{n}"), "amount": "20.00 USD", "days_ago": n % 3});
        sales.push(
            shop.paypal.control(reqwest::Method::POST, "orders", sale).await["capture"].take(),
        );
    }
    let distance = Distance::to(&shop.paypal.url, PROVIDER_AWAY).await;
    shop.paypal.url = distance.url.clone();
    shop.configure(shipped_policy());
    let gated = Agent::start(shop.command(&["serve"]).env("COUNTERSIGN_LOG", "error")).await;
    let direct = shop.unguarded_agent().await;
    shop.until_indexed().await;
    let time = async |agent: &Agent, capture: &Value| {
        let began = Instant::now();
        assert_eq!(
            agent.refund(capture.as_str().unwrap(), "1.00").await.json()["status"],
            "COMPLETED"
        );
        began.elapsed().as_secs_f64() * 1e3
    };
    let mut times = Vec::new();
    for three in sales.chunks(3) {
        times.push([
            time(&gated, &three[0]).await,
            time(&gated, &three[1]).await,
            time(&direct, &three[2]).await,
        ]);
    }
    let [unseen, indexed, without] = [0, 1, 2].map(|n| median(times.iter().map(|turn| turn[n])));
    println!(
        "A refund: {without:.1} ms with no gateway. Through it, {indexed:.1} ms if the payment is indexed, and {unseen:.1} ms if not"
    );
    at_most("A refund of an indexed payment, against no gateway", 2.2, indexed / without);
}
