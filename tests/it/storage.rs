//! When the ledger cannot be written, nothing is sent and nothing is lost.

use crate::support::*;

#[tokio::test]
async fn a_locked_ledger_stops_writes_and_keeps_an_answer_for_later() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.on_next_refund(json!("hold")).await;
    let in_flight = agent.begin_refund(refund(LAMP, "5.00")).await;
    shop.paypal.until_writes(1).await;

    let lock = shop.lock_ledger().await;
    shop.paypal.release().await;
    assert!(agent.refund(CHAIR, "6.00").await.says("Not sent").says("locked").is_error);
    let unrecorded =
        Answer::new(&in_flight.await.unwrap()).is("submitted").says("not recorded yet");
    drop(lock);

    agent.until_status(&unrecorded.id, "confirmed").await;
    agent.refund(CHAIR, "6.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["5.00", "6.00"]);
}

#[tokio::test]
async fn a_full_disk_stops_writes_and_loses_nothing() {
    let shop = Shop::with(BANDS).await;
    // A limit on file size fails writes as a full disk does, and takes no privileges.
    let limited = ["sh", "-c", "trap '' XFSZ; ulimit -f 2500; exec \"$@\" 2>/dev/null", "sh"];
    let agent = Agent::start(&mut shop.command_under(&limited, &["serve"])).await;
    let mut sent = 0;
    loop {
        let answer = agent.refund(DESK, &format!("1.{sent:02}")).await;
        if answer.id.is_empty() {
            answer.says("Not sent").says("free space");
            break;
        }
        sent += 1;
        assert!(sent < 100, "the disk never filled");
    }
    agent.crash().await;

    assert!(sent > 0);
    assert_eq!(shop.paypal.writes().await.len(), sent);
    assert_eq!(shop.events("submitted").await.len(), sent);
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn a_damaged_or_newer_ledger_is_not_opened_or_touched() {
    let shop = Shop::with(BANDS).await;
    shop.run(&["pending"]).await.ok();
    shop.sql("UPDATE schema_version SET version = 99").await;
    shop.run(&["serve"]).await.exits(1).says("newer Countersign");

    let rubbish = "this is not a database ".repeat(500);
    shop.write("countersign.db", &rubbish);
    shop.run(&["serve"]).await.exits(1).says("damaged").says("backup");
    assert_eq!(shop.read("countersign.db"), rubbish);
}
