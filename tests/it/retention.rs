//! Pruning erases words and nothing else, and a backup is a whole ledger.

use futures_util::future::join_all;

use crate::{
    evidence::{audit, audit_by_script, with_keys},
    support::*,
};

async fn assert_a_held_call_cannot_pass_for_pruned(shop: &Shop, held: &str, key: &str) {
    let strip = |line: &str| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        line.as_object_mut().unwrap().shift_remove("attached");
        format!("{line}\n")
    };
    let stripped: String =
        shop.run(&["evidence", held]).await.ok().out.lines().map(strip).collect();
    audit(&stripped, &["--public-key", key]).await.exits(1).says("had not ended");
    audit_by_script(shop, &stripped, key).await.exits(1).says("attachments");
    for whole in [&["log", "--json"][..], &["evidence", "--since", "1h"]] {
        let text = shop.run(whole).await.ok().out;
        audit(&text, &["--public-key", key]).await.ok();
        let kept = text.lines().find(|line| line.contains("Still wanted")).unwrap();
        let stripped = text.replace(kept, strip(kept).trim());
        audit(&stripped, &["--public-key", key]).await.exits(1).says("had not ended");
        if whole[0] == "log" {
            let last: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
            let fresh_start = json!({
                "hash": last["hash"], "intent": held, "prev": last["hash"],
                "seq": last["seq"].as_i64().unwrap() + 1,
            });
            audit(&format!("{stripped}{fresh_start}"), &["--public-key", key])
                .await
                .exits(1)
                .says("had not ended");
        }
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn prune_erases_what_has_ended_and_no_known_key_pays_again() {
    let shop = Shop::with("").await;
    let key = with_keys(
        &shop,
        "",
        &format!("{BANDS}[[budgets]]\nper = \"customer\"\nwindow = \"24h\"\namount = \"100 USD\""),
    )
    .await;
    let agent = shop.agent().await;
    let paid = with(
        with(refund(LAMP, "5.00"), "note_to_payer", "Dear Ms Personal"),
        "idempotency_key",
        "ticket-1",
    );
    let id = agent
        .call("create_refund", with(paid.clone(), "reason", "A Personal reason"))
        .await
        .is("confirmed")
        .id;
    let held = agent
        .call("create_refund", with(refund(CHAIR, "80.00"), "reason", "Still wanted"))
        .await
        .held()
        .id;
    agent.call("get_order", json!({"id": "PERSONAL000000000"})).await;
    agent.disconnect().await;

    shop.run(&["prune", "--before", "6m"]).await.exits(2);
    shop.run(&["prune", "--before", "2999-01-01"]).await.exits(2).says("future");
    assert_eq!(shop.run(&["prune", "--before", "1h", "--json"]).await.ok().json()["entries"], 0);
    let counted = shop.run(&["prune", "--before", "1ms", "--dry-run", "--json"]).await.ok().json();
    shop.type_into(&["prune", "--before", "1ms"], "no").await.exits(1);
    assert_has(shop.everything_written().await, "Dear Ms Personal");
    let pruned = shop.run(&["prune", "--before", "1ms", "--json"]).await.ok().json();
    assert_eq!(pruned, counted);
    assert_eq!(pruned, json!({"intents": 1, "entries": 3, "kept": 1}));
    let written = shop.everything_written().await;
    assert_lacks(written.to_lowercase(), "personal");
    assert_has(written, "Still wanted");
    shop.run(&["verify-log"]).await.ok().says("as a `prune`");
    audit(&shop.run(&["log", "--json"]).await.out, &["--public-key", &key]).await.ok();
    let bundle = shop.run(&["evidence", &id]).await.ok().out;
    audit(&bundle, &["--public-key", &key]).await.ok().says("as a `prune`");
    audit_by_script(&shop, &bundle, &key).await.ok();

    assert_a_held_call_cannot_pass_for_pruned(&shop, &held, &key).await;

    let agent = shop.agent().await;
    assert!(agent.call("create_refund", &paid).await.is("confirmed").replayed);
    agent
        .call("create_refund", with(paid.clone(), "note_to_payer", "Other"))
        .await
        .is("refused")
        .says("belongs to");
    agent
        .call("create_refund", with(paid, "idempotency_key", "ticket-2"))
        .await
        .held()
        .says("looks like");
    let same_customer = shop.paypal.sell("buyer1", "9.00 USD").await;
    let probe = json!({"tool": "create_refund", "arguments": refund(&same_customer, "1.00")});
    agent.call("countersign_check", probe).await.says("on top of 5.00 USD");
    shop.approve(&held).await.ok();
    agent.until_status(&held, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["5.00", "80.00"]);

    // The prune excuses nothing that came after it.
    shop.sql("UPDATE entries SET attached = NULL").await;
    shop.run(&["verify-log"]).await.exits(1).says("attachments were removed");
    shop.run(&["prune", "--before", "1ms"]).await.exits(1).says("not pruned");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_backup_of_a_busy_ledger_verifies_and_its_restoring_pays_nothing_again() {
    let mut shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let paid = with(refund(LAMP, "5.00"), "idempotency_key", "ticket-1");
    agent.call("create_refund", &paid).await.is("confirmed");
    let held = agent.refund(CHAIR, "80.00").await.held().id;
    let busy = join_all((0..4).map(async |_| {
        loop {
            agent.call("list_products", json!({})).await;
        }
    }));
    tokio::select! {
        _ = busy => {}
        ran = shop.run(&["backup", "copy.db"]) => drop(ran.ok()),
    }
    shop.run(&["backup", "copy.db"]).await.exits(1).says("already exists");
    shop.approve(&held).await.ok();
    agent.until_status(&held, "confirmed").await;
    shop.write("copy.toml", "[store]\nurl = \"copy.db\"\n[upstreams.paypal]\nprofile = \"paypal\"");
    shop.run(&["verify-log", "copy.db"]).await.exits(1).says("[store]");
    shop.run(&["--config", "copy.toml", "verify-log"]).await.ok();
    shop.run(&["--config", "copy.toml", "worker"]).await.exits(1).says("it is a backup");
    agent.disconnect().await;

    shop.run(&["migrate-store", "copy.db"]).await.exits(1).says("already holds a ledger");
    shop.restore("copy.db").await;
    shop.run(&["verify-log"]).await.ok();
    assert_eq!(shop.show(&held).await["status"], "unknown");
    let agent = shop.agent().await;
    agent.refund(DESK, "1.00").await.is("refused").says("halted");
    shop.resume().await;
    assert!(
        agent.call("create_refund", &paid).await.replayed
            && agent.refund(CHAIR, "80.00").await.replayed
    );
    assert_eq!(shop.paypal.refunds().await, ["5.00", "80.00"]);
}

#[tokio::test]
async fn a_mistyped_database_address_does_not_become_a_new_ledger() {
    let mut shop = Shop::with("").await;
    shop.postgres_url = Some(String::new());
    shop.configure("");
    for typed in [
        "host=localhost password=hunter2",
        "postgres:/me:hunter2@localhost/db",
        "hunter2.db",
        "mysql://me:hunter2@localhost",
    ] {
        shop.postgres_url = Some(typed.to_owned());
        assert_lacks(shop.run(&["pending"]).await.exits(2).says("postgres://").err, "hunter2");
    }
}

#[tokio::test]
async fn a_move_that_broke_off_can_be_made_again_without_doubting_held_calls() {
    let shop = Shop::with("").await;
    let config = |file: &str| {
        format!(
            "[store]\nurl = \"{file}\"\n[upstreams.payouts]\nprofile = \"paypal-payouts\"\n{PAYEES}"
        )
    };
    shop.write("gateway.toml", config("old.db"));
    let agent = shop.agent().await;
    let id = agent.call("send_payment", purchase("payee", "printer", "9.00", "k")).await.held().id;
    agent.disconnect().await;

    let old = rusqlite::Connection::open(shop.path("old.db")).unwrap();
    old.execute_batch("ALTER TABLE visits RENAME TO unreadable").unwrap();
    shop.write("gateway.toml", config("new.db"));
    shop.run(&["migrate-store", "old.db"]).await.exits(1);
    old.execute_batch("ALTER TABLE unreadable RENAME TO visits").unwrap();
    shop.write("gateway.toml", config("newer.db"));
    shop.run(&["migrate-store", "old.db"]).await.ok();
    assert_eq!(shop.show(&id).await["status"], "awaiting_approval");
    shop.write("gateway.toml", config("old.db"));
    shop.run(&["halt"]).await.exits(1).says("was moved to");
    shop.write("gateway.toml", config("new.db"));
    shop.run(&["migrate-store", "old.db"]).await.ok();
    assert_eq!(shop.show(&id).await["status"], "unknown");
}

#[tokio::test]
async fn a_period_shows_the_end_of_a_pruned_intent_and_an_error_is_erased_too() {
    let shop = Shop::with("").await;
    let key = with_keys(&shop, "", BANDS).await;
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    shop.paypal.on_next_refund(json!({"reject": 422})).await;
    shop.approve(&id).await.ok();
    let note = shop.until_status(&id, "failed").await["note"].as_str().unwrap().to_owned();
    agent.disconnect().await;
    shop.run(&["prune", "--before", "1ms"]).await.ok();
    assert_lacks(shop.run(&["log"]).await.ok().out, &note);

    let approved = shop.events("approved").await.remove(0);
    let period = ["evidence", "--since", "1h", "--until", approved["at"].as_str().unwrap()];
    let bundle = shop.run(&period).await.ok().out;
    audit(&bundle, &["--public-key", &key]).await.ok().says("as a `prune`");
    audit_by_script(&shop, &bundle, &key).await.ok();
    assert!(shop.paypal.refunds().await.is_empty());
}
