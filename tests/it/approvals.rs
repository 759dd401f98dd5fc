//! A person's yes covers one exact call, once.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};

use crate::support::*;

/// Holds an $80 refund, and leaves no gateway running.
async fn held_with_the_agent_gone(shop: &Shop) -> String {
    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await.held();
    if !shop.channels.is_empty() {
        shop.until_logged("code_sent").await;
    }
    agent.disconnect().await;
    held.id
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn an_approved_refund_runs_once_with_the_agent_gone() {
    let shop = Shop::with(BANDS).await;
    let id = held_with_the_agent_gone(&shop).await;
    shop.run(&["pending"]).await.ok().says(&id).says("80.00 USD is above the 25.00 USD");

    let code = shop.inbox.code("approval_requested", &id, 0).await;
    let typed = code.to_lowercase().replace('-', " ").replace('0', "O");
    shop.run(&["approve", &id, "--code", &typed]).await.ok().says("no gateway is running");
    assert!(shop.paypal.writes().await.is_empty());

    let _workers = (shop.worker(), shop.worker());
    let provider_id =
        shop.until_status(&id, "confirmed").await["provider_id"].as_str().unwrap().to_owned();
    shop.run(&["approve", &id, "--code", &code]).await.exits(1).says("confirmed");
    assert!(shop.agent().await.refund(CHAIR, "80.00").await.says(&provider_id).replayed);
    assert_eq!(shop.paypal.writes().await.len(), 1);
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
    let story = shop.run(&["show", &id]).await.ok().says("\"value\": \"80.00\"").says(&provider_id);
    story
        .says("by operator (terminal, unverified) with a code from webhook")
        .says("above the 25.00 USD");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_code_approves_nothing_else_and_five_wrong_ones_deny() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let (chair, desk) = (agent.refund(CHAIR, "80.00").await, agent.refund(DESK, "400.00").await);
    assert!(chair.is_error && chair.result.get("structuredContent").is_none());
    let chairs_code = shop.inbox.code("approval_requested", &chair.id, 0).await;
    shop.inbox.code("approval_requested", &desk.id, 0).await;

    for left in ["left: 4", "left: 3", "left: 2", "left: 1", "denied"] {
        shop.run(&["approve", &desk.id, "--code", &chairs_code]).await.exits(1).says(left);
    }
    shop.approve(&desk.id).await.exits(1).says("denied");
    agent.refund(DESK, "400.00").await.is("denied").says("5 wrong codes");

    // Asking for a fresh code leaves the first one good.
    shop.run(&["approve", &chair.id]).await.exits(1).says("A fresh code was sent");
    assert_ne!(shop.inbox.code("approval_requested", &chair.id, 1).await, chairs_code);
    let wait = agent.call("countersign_status", json!({"id": chair.id, "wait_seconds": 50}));
    let (answer, _) = tokio::join!(wait, shop.approve(&chair.id));
    answer.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_tightened_policy_beats_an_earlier_yes_unless_told_not_to() {
    let tight = BANDS.replace("500.00", "50.00");
    let lenient = format!("{tight}[approval]\nrecheck = false\n");
    let spent =
        format!("{lenient}[[budgets]]\nwindow = \"1h\"\namount = \"79 USD\"\nover = \"refuse\"");
    for (policy, status, refunds) in
        [(tight, "refused", 0), (lenient, "confirmed", 1), (spent, "refused", 0)]
    {
        let shop = Shop::with(BANDS).await;
        let id = held_with_the_agent_gone(&shop).await;
        shop.approve(&id).await.ok();
        shop.configure(&policy);
        let _worker = shop.worker();
        shop.until_status(&id, status).await;
        assert_eq!(shop.paypal.writes().await.len(), refunds);
    }
}

#[tokio::test]
async fn the_second_twin_pays_only_if_its_approver_was_shown_the_first() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let twin = async |capture, key| {
        agent
            .call("create_refund", with(refund(capture, "80.00"), "idempotency_key", key))
            .await
            .held()
            .id
    };
    let pay = async |id: &str| {
        shop.approve(id).await.ok();
        agent.until_status(id, "confirmed").await;
    };

    let (first, second) = (twin(CHAIR, "a").await, twin(CHAIR, "b").await);
    assert_has(
        shop.inbox.nth("approval_requested", &second, 0).await["findings"].to_string(),
        &first,
    );
    pay(&first).await;
    shop.approve(&second).await.exits(1).says("out of date");
    shop.approve_with_nth_code(&second, 1).await.ok();
    agent.until_status(&second, "confirmed").await;

    // The other way round, the older twin's approver had been shown nothing.
    let (older, newer) = (twin(DESK, "c").await, twin(DESK, "d").await);
    pay(&newer).await;
    shop.approve(&older).await.exits(1).says("out of date");
    assert_has(
        shop.inbox.nth("approval_requested", &older, 1).await["findings"].to_string(),
        &newer,
    );
    assert_eq!(shop.paypal.writes().await.len(), 3);
    shop.approve_with_nth_code(&older, 1).await.ok();
    agent.until_status(&older, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"; 4]);
}

#[tokio::test]
async fn a_budget_exceeded_since_the_hold_asks_again() {
    let shop =
        Shop::with(&format!("{BANDS}[[budgets]]\nwindow = \"1h\"\namount = \"100 USD\"")).await;
    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await.held();
    agent.refund(LAMP, "25.00").await.is("confirmed");
    shop.approve(&held.id).await;
    let again = shop.inbox.nth("approval_requested", &held.id, 1).await;
    let is_over = |it: &Value| it["source"] == "budget" && it["verdict"] == "ask";
    assert!(again["findings"].as_array().unwrap().iter().any(is_over));
    agent.status(&held.id).await.held();
    assert_eq!(shop.paypal.refunds().await, ["25.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_denial_reaches_the_agent_and_silence_expires() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let denied = agent.refund(CHAIR, "80.00").await;
    shop.run(&["deny", &denied.id, "--reason", "Ask for a photo"]).await.ok();
    agent.status(&denied.id).await.is("denied").says("Ask for a photo");

    shop.configure(&format!("{BANDS}[approval]\nexpires = \"1s\""));
    let agent = shop.agent().await;
    let forgotten = agent.refund(DESK, "90.00").await.held();
    agent.until_status(&forgotten.id, "expired").await;
    shop.run(&["approve", &forgotten.id]).await.exits(1).says("expired");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn a_notice_is_signed_and_retried_across_an_outage_and_a_restart() {
    let mut shop = Shop::with("").await;
    shop.channels += "secret = { env = \"HOOK\" }";
    shop.env.push(("HOOK", format!("whsec_{}", BASE64_STANDARD.encode("a key for one test"))));
    shop.configure(BANDS);
    shop.inbox.answer_with(503);
    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await.says("not delivered yet");
    until("pending says why", async || {
        shop.run(&["pending"]).await.out.contains("answered 503").then_some(())
    })
    .await;
    agent.disconnect().await;

    shop.inbox.answer_with(200);
    let _worker = shop.worker();
    let notice = shop.inbox.nth("approval_requested", &held.id, 0).await;
    assert_eq!(
        (&notice["tool"], &notice["arguments"]),
        (&json!("create_refund"), &refund(CHAIR, "80.00"))
    );
    let received = &shop.inbox.all()[0];
    let header = |name: &str| received.headers[name].to_str().unwrap();
    let mut mac = Hmac::<sha2::Sha256>::new_from_slice(b"a key for one test").unwrap();
    mac.update(
        format!("{}.{}.{}", header("webhook-id"), header("webhook-timestamp"), received.text)
            .as_bytes(),
    );
    mac.verify_slice(&BASE64_STANDARD.decode(&header("webhook-signature")[3..]).unwrap()).unwrap();
}

#[tokio::test]
async fn a_stop_waits_for_a_notice_that_is_on_its_way() {
    let shop = Shop::with(BANDS).await;
    let slow = shop.inbox.answering.lock().await;
    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await.held();
    shop.inbox.nth("approval_requested", &held.id, 0).await;

    let answer_once_stopping = async {
        let is_stopping = async || shop.read("gateway.log").contains("stopping").then_some(());
        until("the gateway is stopping", is_stopping).await;
        drop(slow);
    };
    tokio::join!(agent.disconnect(), answer_once_stopping);
    assert_eq!(shop.events("code_sent").await.len(), 1);
    let waiting = "SELECT CAST(COUNT(*) AS TEXT) FROM outbox";
    assert_eq!(shop.database().await.text(waiting).await, "0");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn with_no_channel_a_terminal_approves_but_a_stricter_gateway_asks_again() {
    let mut shop = Shop::with("").await;
    let channels = std::mem::take(&mut shop.channels);
    shop.configure(BANDS);
    let id = held_with_the_agent_gone(&shop).await;
    shop.run(&["approve", &id]).await.exits(1).says("needs a terminal");
    shop.type_into(&["approve", &id], "no").await.exits(1).says("\"value\": \"80.00\"");
    shop.type_into(&["approve", &id], "yes").await.ok();

    shop.channels = channels;
    shop.configure(BANDS);
    let _worker = shop.worker();
    let asked = shop.inbox.nth("approval_requested", &id, 0).await;
    assert_has(asked["findings"].to_string(), "lacked the code");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn with_no_channel_a_yes_on_a_terminal_pays() {
    let mut shop = Shop::with("").await;
    shop.channels.clear();
    shop.configure(BANDS);
    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await.held();
    shop.type_into(&["approve", &held.id], "yes").await.ok();
    agent.until_status(&held.id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_call_edited_in_the_database_is_not_sent() {
    let shop = Shop::with(BANDS).await;
    let id = held_with_the_agent_gone(&shop).await;
    shop.approve(&id).await.ok();
    shop.sql(&format!("UPDATE intents SET record = replace(record, '{CHAIR}', '{DESK}')")).await;
    let _worker = shop.worker();
    assert_has(
        shop.until_status(&id, "refused").await.to_string(),
        "not the one that was approved",
    );
    assert!(shop.paypal.writes().await.is_empty());
}
