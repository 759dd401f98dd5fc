//! Someone can write the database, and has no audit key.

use sha2::Digest;

use crate::{
    evidence::{audit, with_keys},
    support::*,
};

/// Edits the `approved` entries of an unkeyed chain and hashes it anew, so that nothing else is wrong with it.
pub async fn rebuild(shop: &Shop, edit: impl Fn(&mut Value)) -> String {
    let (mut lines, mut previous) = (String::new(), Value::Null);
    for mut entry in shop.log().await {
        let fields = entry.as_object_mut().unwrap();
        let attached = fields.shift_remove("attached");
        fields.shift_remove("hash");
        if entry["event"] == "approved" {
            edit(&mut entry);
        }
        if !previous.is_null() {
            entry["prev"] = previous;
        }
        previous =
            format!("sha256:{}", hex::encode(sha2::Sha256::digest(entry.to_string()))).into();
        entry["hash"] = previous.clone();
        attached.into_iter().for_each(|attached| entry["attached"] = attached);
        lines += &format!("{entry}\n");
    }
    lines
}

pub async fn record(shop: &Shop, id: &str) -> Value {
    let sql = format!("SELECT record FROM intents WHERE id = '{id}'");
    serde_json::from_str(&shop.database().await.text(&sql).await).unwrap()
}

pub async fn rewrite(shop: &Shop, record: &Value) {
    let [id, status] = ["id", "status"].map(|name| record[name].as_str().unwrap());
    let record = record.to_string().replace('\'', "''");
    let sql = format!(
        "UPDATE intents SET record = '{record}', status = '{status}', due_at = {} WHERE id = '{id}'",
        if status == "approved" { i64::MAX / 2 } else { 0 }
    );
    shop.sql(&sql).await;
}

#[tokio::test]
async fn a_row_that_says_approved_pays_nothing_and_raises_an_alert() {
    let shop = Shop::with("").await;
    with_keys(&shop, "", BANDS).await;
    let agent = shop.agent().await;
    let paid = agent.refund(CHAIR, "80.00").await.held().id;
    shop.approve(&paid).await.ok();
    agent.until_status(&paid, "confirmed").await;
    let large = agent.refund(DESK, "450.00").await.held().id;

    for id in [&large, &paid] {
        let mut forged = record(&shop, id).await;
        forged["approvals"] = record(&shop, &paid).await["approvals"].take();
        forged["approvals"][0]["call"] = forged["request"]["hash"].clone();
        forged["status"] = "approved".into();
        rewrite(&shop, &forged).await;
        shop.inbox.nth("alert", id, 0).await;
        assert_eq!(shop.until_status(id, "awaiting_approval").await["approvals"], json!([]));
    }
    assert_eq!(shop.paypal.writes().await.len(), 1);
}

#[tokio::test]
async fn a_row_that_says_unknown_is_not_sent_as_a_resend() {
    let shop = Shop::with("").await;
    with_keys(&shop, "", BANDS).await;
    let agent = shop.agent().await;
    let paid = record(&shop, &agent.refund(LAMP, "5.00").await.is("confirmed").id).await;
    let id = agent.refund(DESK, "450.00").await.held().id;
    let mut forged = record(&shop, &id).await;
    forged["status"] = "unknown".into();
    forged["claim"] = paid["claim"].clone();
    forged["provider_key"] = json!({"text": id});
    rewrite(&shop, &forged).await;
    shop.until_logged("evidence").await;
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
    shop.run(&["verify-log"]).await.exits(1).says(&id);
}

#[tokio::test]
async fn a_log_in_which_a_held_call_is_sent_with_no_approval_does_not_verify() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    shop.approve(&id).await.ok();
    agent.until_status(&id, "confirmed").await;
    agent.disconnect().await;
    let rebuilt =
        async |event: &str| rebuild(&shop, |approved| approved["event"] = event.into()).await;
    audit(&rebuilt("approved").await, &[]).await.ok();
    let report = audit(&rebuilt("first_approval").await, &["--json"]).await.exits(1).json();
    assert_eq!(report["broken_at"], shop.until_logged("submitted").await["seq"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn verify_log_holds_halts_keys_totals_and_intents_against_the_chain() {
    let shop = Shop::with("").await;
    with_keys(&shop, "", shipped_policy()).await;
    let agent = shop.agent().await;
    agent
        .call("create_refund", with(refund(LAMP, "5.00"), "idempotency_key", "k"))
        .await
        .is("confirmed");
    shop.run(&["deny", &agent.refund(CHAIR, "80.00").await.held().id]).await.ok();
    agent.disconnect().await;
    shop.add_agent("remote").await;
    shop.run(&["agent", "add", "chat", "--customer", "ann@example.com"]).await.ok();
    shop.run(&["halt"]).await.ok();
    let cases = [
        ("halts", "DELETE FROM halts"),
        ("totals", "DELETE FROM totals"),
        ("totals", "UPDATE totals SET minor = 1"),
        ("agents", "INSERT INTO agents (name, digest, added_at) VALUES ('mine', 'x', 1)"),
        ("agents", "UPDATE agents SET digest = 'mine'"),
        ("short_keys", "UPDATE short_keys SET customer = NULL"),
        ("intents", "DELETE FROM intents"),
        ("intents", "UPDATE intents SET target = 'OTHER'"),
        ("intents", "UPDATE intents SET target = 'OTHER' WHERE status = 'denied'"),
        ("intents", "UPDATE intents SET relevant_at = 0 WHERE status = 'denied'"),
        ("intents", "UPDATE intents SET customer = 'OTHER'"),
        ("intents", "UPDATE intents SET amount = 1"),
        ("intent_keys", "DELETE FROM intent_keys"),
    ];
    for (table, sql) in cases {
        shop.run(&["verify-log"]).await.ok();
        shop.sql(&format!("CREATE TABLE kept AS SELECT * FROM {table}; {sql}")).await;
        assert_eq!(shop.run(&["verify-log", "--json"]).await.json()["ok"], false, "{sql}");
        shop.sql(&format!(
            "DELETE FROM {table}; INSERT INTO {table} SELECT * FROM kept; DROP TABLE kept"
        ))
        .await;
    }
}

#[tokio::test]
async fn a_session_cannot_be_made_an_approvers_by_its_row() {
    let chat = Chat::start(Kind::Slack).await;
    let shop = crate::chat::shop_with(&[&chat], "").await;
    with_keys(&shop, "", BANDS).await;
    let _console = crate::console::console(&shop).await;
    let link = shop.run(&["console", "--link"]).await.ok().out;
    let browser = crate::console::Browser::sign_in(link.trim()).await;
    shop.sql(r#"UPDATE visits SET actor = '{"console":["slack","U100002"]}'"#).await;
    assert_eq!(browser.get("queue").await.0, 401);
}
