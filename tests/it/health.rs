//! What the gateway shows of its parts is true, and it goes on when the world around it misbehaves.

use crate::{
    chat::{on_both, shop_with},
    operations::{get, until_readiness},
    support::*,
};

on_both!(a_refused_token_is_shown_and_a_mistyped_halt_is_a_failure);

impl Shop {
    /// Waits for a notice about no intent that has this in its text, and counts those that do.
    async fn until_told(&self, event: &str, part: &str) -> usize {
        let fits = |it: &Value| it["event"] == event && it["text"].as_str().unwrap().contains(part);
        let count = async || Some(self.inbox.all().iter().filter(|it| fits(&it.json)).count());
        until(part, async || count().await.filter(|count| *count > 0)).await
    }
}

async fn until_part(gateway: &Listening, kind: &str, name: &str, is_ok: bool) {
    let line = format!("part_ok{{kind=\"{kind}\",name=\"{name}\"}} {}", u8::from(is_ok));
    until(&line, async || get(gateway, "/metrics").await.1.contains(&line).then_some(())).await;
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_provider_that_goes_down_is_shown_everywhere_and_announced_once() {
    let shop = Shop::with(BANDS).await;
    let (gateway, agent) = tokio::join!(shop.serve_http(&[]), shop.agent());
    until_readiness(&gateway, "ready").await;
    shop.paypal.inject("GET *", json!({"reject": 503}), 100_000).await;
    agent.refund(LAMP, "1.00").await;

    until_part(&gateway, "provider", "paypal", false).await;
    let is_told = |(_, text): &(u16, String)| text.starts_with("ready, except for: provider");
    assert_eq!(
        until("it is not quite ready", async || Some(get(&gateway, "/readyz").await)
            .filter(is_told))
        .await
        .0,
        200
    );
    let report = shop.run(&["check", "--json"]).await.json();
    assert_eq!([&report["health"][0]["kind"], &report["health"][0]["state"]], ["provider", "down"]);
    shop.until_told("alert", "provider paypal").await;

    shop.paypal.control(reqwest::Method::DELETE, "records/faults", json!({})).await;
    assert_eq!(shop.until_told("news", "provider paypal").await, 1);
    assert_eq!(shop.until_told("alert", "provider paypal").await, 1);
    assert_eq!(get(&gateway, "/readyz").await, (200, "ready".to_owned()));
}

#[tokio::test]
async fn a_broken_edit_a_breaker_and_a_halt_are_parts_too() {
    let shop = Shop::with(&format!("{BANDS}[limits]\nbreaker = \"1h\"")).await;
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    WebClient::stateless(&gateway.url, "").call("create_refund", refund(DESK, "900.00")).await;
    until_part(&gateway, "breaker", "support", false).await;

    shop.run(&["halt", "--agent", "suport"]).await.exits(1).says("Did you mean support?");
    shop.run(&["halt", "--agent", "all"]).await.exits(1).says("`halt` with no name");
    assert_eq!(shop.events("halted").await.len(), 2);
    assert_has(get(&gateway, "/readyz").await.1, "halt suport: warning");
    shop.run(&["halt", "--agent", "support"]).await.ok();
    assert_has(get(&gateway, "/readyz").await.1, "halt support: halted");

    let good = shop.read("gateway.toml");
    for (text, is_ok) in [(format!("{good}\n[[rules"), false), (good, true)] {
        shop.write("gateway.toml", text);
        until_part(&gateway, "configuration", "", is_ok).await;
    }
}

async fn a_refused_token_is_shown_and_a_mistyped_halt_is_a_failure(kind: Kind) {
    let chat = Chat::start(kind).await;
    let mut shop = shop_with(&[&chat], BANDS).await;
    let (name, variable) =
        if kind == Kind::Slack { ("slack", "SLACK_APP") } else { ("discord", "DISCORD_BOT") };
    shop.channels = shop.channels.replace(&format!("env = \"{variable}\""), "file = \"token\"");
    shop.configure(BANDS);
    shop.write("token", "xapp-revoked");
    let gateway = shop.serve_http(&["--agent", "Billing-Bot"]).await;
    until_readiness(&gateway, "ready, except for: socket").await;

    shop.write("token", &shop.env.iter().find(|(name, _)| *name == variable).unwrap().1);
    until_part(&gateway, "socket", name, true).await;
    assert_has(chat.command(LEAD, "halt billing-bot").await, "Did you mean Billing-Bot?");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_child_that_hangs_fails_readiness_and_gets_no_write() {
    let shop = Shop::with(BANDS).await;
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    until_readiness(&gateway, "ready").await;
    let children = children_of(gateway.process.id().unwrap());
    let (child, _) = children.iter().find(|(_, line)| line.contains("launcher")).unwrap();
    let agent = WebClient::stateless(&gateway.url, "");

    signal(*child, "STOP");
    until_readiness(&gateway, "an upstream does not answer").await;
    assert_eq!(get(&gateway, "/readyz").await.0, 503);
    agent.call("create_refund", refund(LAMP, "5.00")).await.is("failed").says("Not sent");

    signal(*child, "CONT");
    until_readiness(&gateway, "ready").await;
    agent.call("create_refund", refund(LAMP, "5.00")).await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_full_disk_fails_readiness_until_there_is_room_and_the_channel_hears_of_both() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let shop = Shop::with(BANDS).await;
    let wrapper = ["sh", "-c", "trap '' XFSZ; exec \"$@\" 2>/dev/null", "sh"];
    let gateway =
        Listening::start(&mut shop.command_under(&wrapper, &["serve", "--http", "127.0.0.1:0"]))
            .await;
    let pid = Pid::from_raw(gateway.process.id().unwrap().cast_signed());
    let limit_files =
        |current| prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    until_readiness(&gateway, "ready").await;

    limit_files(Some(std::fs::metadata(shop.path("countersign.db-wal")).unwrap().len() + 50_000));
    until_readiness(&gateway, "the ledger cannot be written").await;
    shop.until_told("alert", "ledger: down").await;
    assert_eq!(get(&gateway, "/readyz").await.0, 503);

    limit_files(None);
    until_readiness(&gateway, "ready").await;
    shop.until_told("news", "ledger").await;
}

#[tokio::test]
async fn after_the_clock_steps_back_calls_and_notices_go_on_and_no_budget_is_freed() {
    let budget = "[[budgets]]\nwindow = \"10m\"\namount = \"100 USD\"\nover = \"refuse\"";
    let shop = Shop::with(&format!("{BANDS}{budget}\n[limits]\ncalls_per_minute = 2")).await;
    shop.inbox.answer_with(500);
    let agent = shop.agent().await;
    agent.refund(LAMP, "20.00").await.is("confirmed");
    let held = agent.refund(CHAIR, "80.00").await.held();
    agent.disconnect().await;

    // All that is stored lies an hour ahead, as it would after the step.
    shop.sql(
        "UPDATE head SET at = at + 3600000; UPDATE call_counts SET second = second + 3600;
         UPDATE outbox SET due_at = due_at + 3600000; UPDATE windows SET start = start + 3600000;
         UPDATE intents SET counted_at = counted_at + 3600000 WHERE status = 'confirmed'",
    )
    .await;
    shop.inbox.answer_with(200);
    let agent = shop.agent().await;
    agent.refund(DESK, "80.01").await.is("refused").says("on top of 20.00 USD");
    shop.approve(&held.id).await.ok();
    agent.until_status(&held.id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["20.00", "80.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn an_answer_that_meets_a_locked_ledger_at_a_stop_is_booked_at_the_next_start() {
    let shop = Shop::with_stock_server(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.on_next_refund(json!("hold")).await;
    let in_flight = agent.begin_refund(refund(LAMP, "5.00")).await;
    shop.paypal.until_writes(1).await;

    let lock = shop.lock_ledger().await;
    signal(agent.pid, "TERM");
    shop.paypal.release().await;
    let id = Answer::new(&in_flight.await.unwrap()).is("submitted").id;
    until("it has stopped", async || (!is_alive(agent.pid)).then_some(())).await;
    drop(lock);

    let answer = shop.agent().await.status(&id).await.is("confirmed");
    assert_eq!(answer.json()["id"], shop.paypal.records("refunds").await[0]["id"]);
    assert!(shop.events("unknown").await.is_empty());
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_yes_outlasts_the_providers_rate_limit() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await.held();
    shop.paypal.inject("POST */refund", json!({"reject": 429}), 2).await;
    shop.approve(&held.id).await.ok();

    agent.until_status(&held.id, "confirmed").await;
    assert_eq!(
        Vec::from_iter(shop.paypal.writes().await.iter().map(|it| it["status"].clone())),
        [429, 429, 201]
    );
    assert_eq!((shop.events("postponed").await.len(), shop.events("approved").await.len()), (2, 1));
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_dead_channel_leaves_three_codes_valid() {
    let shop = Shop::with(BANDS).await;
    shop.inbox.answer_with(500);
    let agent = shop.agent().await;
    let (held, database) = (agent.refund(CHAIR, "80.00").await.held(), shop.database().await);
    let tries = "SELECT CAST(MAX(attempts) AS TEXT) FROM outbox";
    let has_tried =
        async || (database.text(tries).await.parse::<u32>().unwrap() >= 5).then_some(());
    until("it has tried five times", has_tried).await;

    assert_eq!(database.text("SELECT CAST(COUNT(*) AS TEXT) FROM codes").await, "3");
    shop.inbox.answer_with(200);
    shop.approve(&held.id).await.ok();
}
