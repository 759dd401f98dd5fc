//! Only proof confirms or fails a call. Everything else is `unknown`, and keeps its budget.

use crate::support::*;

const TIGHT: &str = r#"
[[rules]]
tool = "create_refund"
action = "allow"
[[budgets]]
window = "24h"
amount = "100.00 USD"
over = "refuse"
"#;

#[tokio::test]
async fn a_lost_reply_is_unknown_until_a_person_resolves_it() {
    let shop = Shop::with_stock_server(TIGHT).await;
    let agent = shop.agent().await;
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.on_next_refund(json!("lose_reply")).await;

    let lost = agent.refund(CHAIR, "80.00").await.is("unknown").says("Money may have moved");
    assert!(lost.is_error && agent.refund(CHAIR, "80.00").await.is("unknown").replayed);
    agent.refund(CHAIR, "1.00").await.held().says("on the same target, is unknown");
    agent.refund(DESK, "20.01").await.is("refused").says("on top of 80.00 USD");
    shop.inbox.nth("alert", &lost.id, 0).await;
    shop.run(&["pending"]).await.says("countersign resolve");

    shop.run(&["resolve", &lost.id, "confirmed"]).await.ok();
    agent.refund(CHAIR, "80.00").await.is("confirmed").says("Declared done by operator");
    let [sent] = &shop.paypal.writes().await[..] else { panic!("not one write") };
    assert_eq!(sent["request_id"], Value::Null);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_crash_mid_refund_never_pays_twice() {
    let mut shop = Shop::with_stock_server("").await;
    shop.lease = "8s";
    shop.configure(TIGHT);
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.on_next_refund(json!("hold")).await;
    let agent = shop.agent().await;
    agent.begin_refund(refund(CHAIR, "80.00")).await;
    shop.paypal.until_writes(1).await;
    agent.crash().await;

    let agent = shop.agent().await;
    let retry = agent.refund(CHAIR, "80.00").await;
    assert!(retry.replayed);
    agent.until_status(&retry.id, "unknown").await;
    agent.refund(DESK, "20.01").await.is("refused");
    assert_eq!(shop.paypal.writes().await.len(), 1);
}

#[tokio::test]
async fn declaring_a_failure_takes_a_code_and_a_late_success_overrides_it() {
    let mut shop = Shop::with_stock_server("").await;
    shop.upstream += "\ntimeout = \"3s\"";
    shop.configure(TIGHT);
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.on_next_refund(json!("hold")).await;
    let agent = shop.agent().await;
    let slow = agent.refund(CHAIR, "80.00").await.is("unknown").says("did not answer within 3s");

    shop.run(&["resolve", &slow.id, "failed"]).await.exits(1).says("A fresh code was sent");
    shop.run(&["resolve", &slow.id, "failed", "--code", "0000"]).await.exits(1).says("wrong");
    let code = shop.inbox.code("resolution_requested", &slow.id, 0).await;
    shop.run(&["resolve", &slow.id, "failed", "--code", &code]).await.ok();
    // The budget is free again, but a person decides on the retry.
    let retry = agent.refund(CHAIR, "80.00").await.held().says("a person declared failed");
    shop.inbox.nth("approval_requested", &retry.id, 0).await;

    shop.paypal.release().await;
    agent.until_status(&slow.id, "confirmed").await;
    assert_has(
        shop.inbox.nth("alert", &slow.id, 1).await["text"].to_string(),
        "was declared failed",
    );
    agent.refund(DESK, "20.01").await.is("refused");
    agent.disconnect().await;

    // The retry's approver was told that the first had failed, so their yes is not enough.
    shop.configure(&TIGHT.replace("100.00", "900.00"));
    let _worker = shop.worker();
    shop.approve(&retry.id).await.exits(1);
    assert_has(
        shop.inbox.nth("approval_requested", &retry.id, 1).await.to_string(),
        "already been carried out",
    );
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
async fn a_rejection_fails_and_frees_the_budget_but_a_server_error_does_not() {
    let shop = Shop::with_stock_server(TIGHT).await;
    let agent = shop.agent().await;
    let too_old =
        agent.refund("CAPTURE0000000008", "90.00").await.is("failed").says("no money moved");
    assert!(too_old.is_error);
    assert_eq!(too_old.json()["status"], 422);
    assert_ne!(agent.refund("CAPTURE0000000008", "90.00").await.is("failed").id, too_old.id);

    for (capture, status) in [(LAMP, 500), (CHAIR, 408), (DESK, 409)] {
        shop.paypal.on_next_refund(json!({"reject": status})).await;
        agent.refund(capture, "30.00").await.is("unknown");
    }
    agent.refund("CAPTURE0000000004", "10.01").await.is("refused").says("on top of 90.00 USD");
    assert_eq!((shop.paypal.writes().await.len(), shop.paypal.refunds().await.len()), (5, 0));
}

#[tokio::test]
async fn a_client_that_cancels_and_leaves_cannot_stop_settlement() {
    let shop = Shop::with(BANDS).await;
    shop.paypal.on_next_refund(json!("hold")).await;
    let agent = shop.agent().await;
    agent
        .write(
            &json!({
                "jsonrpc": "2.0", "id": "r", "method": "tools/call",
                "params": {"name": "create_refund", "arguments": refund(LAMP, "5.00")},
            })
            .to_string(),
        )
        .await;
    shop.paypal.until_writes(1).await;
    agent
        .write(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"r"}}"#)
        .await;
    agent.request("ping", json!({})).await;

    let release = async {
        until("the gateway is stopping", async || {
            shop.read("gateway.log").contains("stopping").then_some(())
        })
        .await;
        shop.paypal.release().await;
    };
    tokio::join!(agent.disconnect(), release);
    assert_eq!(shop.events("confirmed").await.len(), 1);
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_paused_owner_is_given_up_on_and_its_late_answer_still_counts() {
    let mut shop = Shop::with_stock_server("").await;
    shop.lease = "8s";
    shop.configure(BANDS);
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.on_next_refund(json!("hold")).await;
    let (owner, other) = tokio::join!(shop.agent(), shop.agent());
    owner.begin_refund(refund(LAMP, "5.00")).await;
    shop.paypal.until_writes(1).await;
    let id = other.refund(LAMP, "5.00").await.id;

    // Holding the ledger's lock makes sure that the owner is not frozen with it.
    let database = shop.lock_ledger().await;
    signal(owner.pid, "STOP");
    drop(database);
    other.until_status(&id, "unknown").await;
    shop.paypal.release().await;
    signal(owner.pid, "CONT");
    other.until_status(&id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}
