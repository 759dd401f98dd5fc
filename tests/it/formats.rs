//! What a release stored opens whole. The files in `fixtures/format-1` and `format-2` never change.

use crate::{
    evidence::{audit, audit_by_script},
    support::*,
};

const EXPORT: &str = include_str!("../../fixtures/format-1/export.jsonl");
const PUBLIC_KEY: &str = include_str!("../../fixtures/format-1/public-key.txt");

pub async fn shop_with_the_old_ledger() -> Shop {
    let mut shop =
        Shop::with(&format!("{BANDS}[[budgets]]\nwindow = \"3650d\"\namount = \"1000 USD\"")).await;
    shop.write("countersign.db", include_bytes!("../../fixtures/format-1/ledger.sqlite"));
    shop.env = vec![("COUNTERSIGN_AUDIT_KEY", "the-audit-key-of-format-1".into())];
    shop
}

pub async fn assert_it_is_whole(shop: &Shop) {
    shop.run(&["verify-log", "--public-key", PUBLIC_KEY]).await.ok();
    assert!(shop.run(&["log", "--json"]).await.ok().out.starts_with(EXPORT));
    let (rows, released) = (
        shop.run(&["log", "--csv"]).await.ok().out,
        include_str!("../../fixtures/format-1/intents.csv"),
    );
    assert_eq!(rows.lines().count(), released.lines().count());
    assert!(
        rows.lines().zip(released.lines()).all(|(row, old)| row.starts_with(&format!("{old},"))),
        "{rows}"
    );
    shop.run(&["find", "15"]).await.ok().says("15.00 USD");
    shop.run(&["agent", "list"]).await.ok().says("remote");

    let agent = shop.agent().await;
    assert!(
        agent
            .call("create_refund", with(refund(LAMP, "15.00"), "idempotency_key", "ticket-1"))
            .await
            .is("confirmed")
            .replayed
    );
    let probe = json!({"tool": "create_refund", "arguments": refund(DESK, "1.00")});
    agent.call("countersign_check", probe).await.says("on top of 135.00 USD");
    agent.refund(DESK, "2.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["2.00"]);
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn a_ledger_of_format_1_opens_and_goes_on() {
    assert_it_is_whole(&shop_with_the_old_ledger().await).await;
}

#[tokio::test]
async fn an_export_and_a_bundle_of_format_1_verify() {
    let checkpoint = include_str!("../../fixtures/format-1/checkpoint.txt");
    audit(EXPORT, &["--public-key", PUBLIC_KEY, "--checkpoint", checkpoint]).await.ok();
    let bundle = include_str!("../../fixtures/format-1/bundle.jsonl");
    audit(bundle, &["--public-key", PUBLIC_KEY])
        .await
        .ok()
        .says("80.00 USD")
        .says("with a code from webhook");
}

const EXPORT_2: &str = include_str!("../../fixtures/format-2/export.jsonl");
const PUBLIC_KEY_2: &str = include_str!("../../fixtures/format-2/public-key.txt");

pub async fn shop_with_a_ledger_of_format_2() -> Shop {
    let budget = "[[budgets]]\nwindow = \"3650d\"\namount = \"1000 USD\"";
    let mut shop = Shop::with(&format!("{BANDS}{budget}")).await;
    shop.write("countersign.db", include_bytes!("../../fixtures/format-2/ledger.sqlite"));
    shop.env = vec![("COUNTERSIGN_AUDIT_KEY", "the-audit-key-of-format-2".into())];
    shop
}

/// The calls that waited go on, with the codes and the provider keys that they had.
pub async fn assert_format_2_is_whole(shop: &Shop) {
    shop.run(&["verify-log", "--public-key", PUBLIC_KEY_2]).await.ok();
    assert!(shop.run(&["log", "--json"]).await.ok().out.starts_with(EXPORT_2));
    let rows = shop.run(&["log", "--csv"]).await.ok().out;
    let released = include_str!("../../fixtures/format-2/intents.csv");
    assert_eq!(rows.lines().count(), released.lines().count());
    assert!(rows.lines().zip(released.lines()).all(|(row, old)| row.starts_with(old)), "{rows}");
    let waiting: Value = include_str!("../../fixtures/format-2/waiting.json").parse().unwrap();
    let [held, code, approved, unknown] =
        ["held", "code", "approved", "unknown"].map(|name| waiting[name].as_str().unwrap());
    assert_eq!(shop.provider_key(unknown).await, unknown);

    let agent = shop.agent().await;
    let first = with(refund(LAMP, "15.00"), "idempotency_key", "ticket-1");
    assert!(agent.call("create_refund", first).await.is("confirmed").replayed);
    shop.run(&["resume", "--agent", "night"]).await.exits(1);
    let resumption = shop.inbox.code("resume_requested", "", 0).await;
    shop.run(&["resume", "--agent", "night", "--code", &resumption]).await.ok();
    shop.until_status(approved, "confirmed").await;
    // The old code did not record that the payment's dispute was shown with it.
    shop.run(&["approve", held, "--code", code]).await;
    shop.approve(held).await.ok();
    shop.until_status(held, "confirmed").await;
    let keys = Vec::from_iter(
        shop.paypal.writes().await.into_iter().map(|mut it| it["request_id"].take()),
    );
    assert_eq!(Vec::from_iter(keys.iter().filter(|key| *key != unknown)), [approved, held]);
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn a_ledger_of_format_2_opens_and_goes_on() {
    assert_format_2_is_whole(&shop_with_a_ledger_of_format_2().await).await;
}

#[tokio::test]
async fn an_export_and_a_bundle_of_format_2_verify() {
    let checkpoint = include_str!("../../fixtures/format-2/checkpoint.txt");
    audit(EXPORT_2, &["--public-key", PUBLIC_KEY_2, "--checkpoint", checkpoint]).await.ok();
    let bundle = include_str!("../../fixtures/format-2/bundle.jsonl");
    audit(bundle, &["--public-key", PUBLIC_KEY_2]).await.ok();
    audit_by_script(&Shop::with("").await, bundle, PUBLIC_KEY_2.trim()).await.ok();
}
