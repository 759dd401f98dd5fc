//! PostgreSQL across a network: few round trips, news between replicas, and a failover.

use std::time::Duration;

use futures_util::future::join_all;

use crate::{chat::shop_with, console::Browser, support::*};

const ROOM: &str = "[[budgets]]\nwindow = '24h'\namount = '10000 USD'";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_refund_takes_nine_round_trips_at_most_and_an_idle_gateway_three_a_second() {
    let (cluster, chat) = (Cluster::new().await, Chat::start(Kind::Slack).await);
    let (mut shop, distance) = (
        shop_with(&[&chat], "").await,
        Distance::to(&cluster.url(), Duration::from_millis(20)).await,
    );
    (shop.postgres_url, shop.lease) = (Some(distance.url.clone()), "15s");
    shop.configure(shipped_policy());
    let (key, gateway) = (shop.add_agent("support").await, shop.serve_http(&[]).await);
    let agent = WebClient::stateless(&gateway.url, &key);
    let round_trips = distance.round_trips_of_a_refund(&shop, &agent).await;
    assert!((2..=9).contains(&round_trips), "a refund took {round_trips}");
    chat.message(&["was given a key"]).await;
    // A slow machine can only lower this count.
    let idle = distance.round_trips_within(Duration::from_secs(20)).await;
    assert!((1..=60).contains(&idle), "20 s took {idle}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_approval_is_announced_to_the_replicas_and_a_stuck_page_holds_up_no_payment() {
    let (cluster, mut shop) = (Cluster::new().await, Shop::with("").await);
    shop.postgres_url = Some(cluster.url());
    shop.configure(&format!("{BANDS}{ROOM}{NO_LIMITS}"));
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    let agent = WebClient::stateless(&gateway.url, "");
    let id = agent.call("create_refund", refund(CHAIR, "80.00")).await.held().id;
    let is_listening = "SELECT 1 FROM pg_stat_activity WHERE query = 'LISTEN countersign'";
    until("the gateway listens", async || (cluster.sql(is_listening).await == 1).then_some(()))
        .await;
    shop.approve(&id).await.ok();
    shop.until_status(&id, "confirmed").await;

    // Of what this test goes on to do, only the page reads this table, and only the refund's arrival writes it.
    let browser = Browser::sign_in(shop.run(&["console", "--link"]).await.ok().out.trim()).await;
    shop.sql("ALTER TABLE daily RENAME TO daily_rows; CREATE VIEW daily AS SELECT * FROM daily_rows WHERE pg_sleep(9) IS NOT NULL").await;
    let pay = async {
        let is_stuck = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        until("the page is stuck", async || (cluster.sql(is_stuck).await == 1).then_some(())).await;
        agent.call("create_refund", refund(LAMP, "5.00")).await.is("confirmed");
    };
    tokio::select! {
        _ = browser.get("overview") => panic!("the refund waited for the page"),
        () = pay => {}
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_standby_is_promoted_under_load_and_nothing_is_paid_twice() {
    let (mut primary, mut shop) = (Cluster::new().await, Shop::with("").await);
    let standby = primary.synchronous_standby().await;
    shop.postgres_url =
        Some(primary.url().replace("/postgres", &format!(",127.0.0.1:{}/postgres", standby.port)));
    shop.lease = "10s";
    shop.configure(&format!("{BANDS}{ROOM}{NO_LIMITS}"));
    let replicas = join_all((0..2).map(|_| shop.serve_http(&["--agent", "support"]))).await;
    let agents = Vec::from_iter(replicas.iter().map(|it| WebClient::stateless(&it.url, "")));
    let values = Vec::from_iter((100..180).map(dollars));
    let insist = async |value: &String| {
        let capture = shop.paypal.sell(value, "20.00 USD").await;
        let arguments = with(refund(&capture, value), "idempotency_key", value.as_str());
        let ask = async || {
            let answer =
                agents[fastrand::usize(..2)].call("create_refund", arguments.clone()).await;
            (answer.status == "confirmed").then_some(())
        };
        until(&format!("{value} is confirmed"), ask).await;
    };
    let load = join_all(values.chunks(10).map(async |tickets| {
        for value in tickets {
            insist(value).await;
        }
    }));
    let fail_over = async {
        shop.paypal.until_writes(16).await;
        primary.crash().await;
        assert!(shop.paypal.writes().await.len() < values.len(), "the load had ended");
        standby.sql("SELECT pg_promote()").await;
    };
    tokio::join!(load, fail_over);
    let mut paid = shop.paypal.refunds().await;
    paid.sort();
    assert_eq!(paid, values);
    shop.run(&["verify-log"]).await.ok();
}
