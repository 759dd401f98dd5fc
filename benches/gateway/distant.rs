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
    let policy = shipped_policy().replace("[approval]", "[approval]\nterminal = true");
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
    for n in 0..64 {
        sales.push(shop.paypal.sell(&format!("buyer-{n}"), "20.00 USD").await);
    }
    let distance = Distance::to(&shop.paypal.url, PROVIDER_AWAY).await;
    shop.paypal.url = distance.url.clone();
    shop.configure(shipped_policy());
    let gated = Agent::start(shop.command(&["serve"]).env("COUNTERSIGN_LOG", "error")).await;
    let (direct, token) = (shop.unguarded_agent().await, shop.paypal.token().await);
    let (mut times, client) = (Vec::new(), &shop.paypal.client);
    let get = async |path: String| -> Value {
        client
            .get(format!("{}/v2/{path}", distance.url))
            .bearer_auth(&token)
            .send()
            .await
            .unwrap()
            .json()
            .await
            .unwrap()
    };
    for pair in sales.chunks(2) {
        let began = Instant::now();
        assert_eq!(direct.refund(&pair[0], "1.00").await.json()["status"], "COMPLETED");
        let without = began.elapsed();
        // Only the capture names the order, and only the order lists the refunds and the customer.
        let order = &get(format!("payments/captures/{}", pair[1])).await["supplementary_data"]["related_ids"]
            ["order_id"];
        get(format!("checkout/orders/{}", order.as_str().unwrap())).await;
        let look_ups = began.elapsed() - without;
        gated.refund(&pair[1], "1.00").await.is("confirmed");
        times.push(
            [without, look_ups, began.elapsed() - without - look_ups]
                .map(|it| it.as_secs_f64() * 1e3),
        );
    }
    let [without, look_ups, with] = [0, 1, 2].map(|n| median(times.iter().map(|it| it[n])));
    println!(
        "A refund: {without:.1} ms with no gateway, and {with:.1} ms through it. The two look-ups in sequence: {look_ups:.1} ms"
    );
    at_most(
        "A refund against no gateway: ms more than its look-ups",
        10.0,
        with - without - look_ups,
    );
}
