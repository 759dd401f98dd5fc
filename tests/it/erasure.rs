//! `erase` removes one customer, and leaves the chain, the books and everyone else as they were.

use crate::{
    evidence::{audit, audit_by_script, with_keys},
    support::*,
};

const HER: &str = "zuleika@example.com";
const ERASE: [&str; 4] = ["erase", "--customer", " Zuleika <Zuleika@Example.com.>", "--yes"];

async fn sell(shop: &Shop, payer: &str, name: &str, item: &str) -> String {
    let sale =
        json!({"payer": payer, "name": name, "item": item, "amount": "200.00 USD", "days_ago": 2});
    shop.paypal.sell_as(sale).await
}

async fn held_about(shop: &Shop, who: &str) -> Value {
    shop.run(&["find", "--customer", who, "--json"]).await.ok().json()
}

/// The gateway's own log of its run is no part of the ledger.
async fn stored(shop: &Shop) -> String {
    shop.write("gateway.log", "");
    shop.everything_written().await.to_lowercase()
}

#[tokio::test]
async fn nothing_of_the_customer_is_left_and_her_key_still_never_pays_again() {
    let shop = Shop::with("").await;
    let key = with_keys(&shop, "", BANDS).await;
    let hers = sell(&shop, "zuleika", "Zuleika Quaresma", "Harpsichord").await;
    let theirs = sell(&shop, "mazuleika", "Bob Neighbour", "Trombone").await;
    let agent = shop.agent().await;
    shop.until_indexed().await;
    let paid = with(refund(&hers, "5.00"), "idempotency_key", format!("ticket-{HER}"));
    let paid = with(paid, "note_to_payer", "Get well from your surgery");
    let id = agent.call("create_refund", &paid).await.is("confirmed").id;
    let naming = with(refund(&theirs, "6.00"), "reason", format!("The same fault as {HER}."));
    let naming = agent.call("create_refund", naming).await.is("confirmed").id;
    let other = with(refund(&theirs, "7.00"), "reason", "A dent");
    let other = agent.call("create_refund", other).await.is("confirmed").id;
    agent.call("countersign_find_payments", json!({"query": HER})).await;
    agent.disconnect().await;
    shop.run(&["agent", "add", "chat", "--customer", HER]).await.ok();
    let payer_id =
        shop.show(&id).await["request"]["facts"]["customer"].as_str().unwrap().to_owned();
    let books = shop.run(&["report", "--json"]).await.ok().json();

    let export = held_about(&shop, HER).await;
    assert_eq!(export, held_about(&shop, &payer_id).await);
    assert_eq!((&export["calls"][0]["id"], &export["named_in"]), (&json!(id), &json!([naming])));
    assert_eq!(export["payments"][0]["id"], hers);
    assert_has(export.to_string(), "Harpsichord");
    assert_lacks(export.to_string(), "Neighbour");
    shop.run(&["erase", "--customer", HER, "--dry-run"]).await.ok().says(&id);
    shop.run(&["erase", "--customer", HER]).await.exits(2);
    shop.type_into(&["erase", "--customer", HER], "no").await.exits(1);
    assert_eq!(held_about(&shop, HER).await, export);

    shop.run(&ERASE).await.ok();
    let left = stored(&shop).await.replace("mazuleika", "").replace("azuleika", "");
    for word in ["quaresma", "harpsichord", "surgery", "ticket-z", &payer_id.to_lowercase()] {
        assert!(!left.contains(word), "{word} is left");
    }
    let log = shop.run(&["log", "--json"]).await.ok().out;
    assert_lacks(log.replace("mazuleika", ""), "zuleika");
    assert_eq!(shop.show(&other).await["request"]["reason"], "A dent");
    assert_eq!(shop.run(&["report", "--json"]).await.ok().json(), books);
    assert_eq!(shop.run(&["agent", "list", "--json"]).await.ok().json(), json!([]));
    shop.run(&["verify-log"]).await.ok();
    audit(&log, &["--public-key", &key]).await.ok();
    for about in [&["evidence", &id][..], &["evidence", "--since", "1h"]] {
        let bundle = shop.run(about).await.ok().out;
        audit(&bundle, &["--public-key", &key]).await.ok();
        audit_by_script(&shop, &bundle, &key).await.ok();
    }

    // The index is made again from the provider's list, which still has her.
    shop.sql("DELETE FROM indexes").await;
    let agent = shop.agent().await;
    shop.until_indexed().await;
    assert_eq!(held_about(&shop, HER).await["payments"], json!([]));
    assert!(agent.call("create_refund", &paid).await.is("confirmed").replayed);
    let reworded = with(paid, "note_to_payer", "Other words");
    agent.call("create_refund", reworded).await.is("refused");
    assert_eq!(shop.paypal.refunds().await, ["5.00", "6.00", "7.00"]);

    // The erasure excuses no other entry.
    shop.sql(&format!("UPDATE entries SET attached = NULL WHERE intent = '{other}'")).await;
    shop.run(&["verify-log"]).await.exits(1);
}

#[tokio::test]
async fn a_customer_whose_address_ends_in_hers_keeps_everything() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let mut ids = Vec::new();
    for payer in ["zuleika", "maria-zuleika", "maria_zuleika", "shop+zuleika"] {
        let capture = sell(&shop, payer, "A Buyer", "Trombone").await;
        let call = with(refund(&capture, "5.00"), "reason", format!("{payer}@example.com wrote"));
        ids.push(agent.call("create_refund", call).await.is("confirmed").id);
    }
    agent.disconnect().await;

    shop.run(&ERASE).await.ok();
    let mut erased = Vec::new();
    for id in &ids {
        erased.push(shop.show(id).await["is_pruned"] == true);
    }
    assert_eq!(erased, [true, false, false, false]);
}

#[tokio::test]
async fn an_open_call_waits_for_a_second_run_and_a_retry_from_her_conversation_is_a_replay() {
    let shop = Shop::with(BANDS).await;
    let hers = sell(&shop, "zuleika", "Zuleika Quaresma", "Harpsichord").await;
    let serve = ["serve", "--agent", "chat", "--customer", HER];
    let agent = Agent::start(&mut shop.service(&serve)).await;
    let paid = with(refund(&hers, "5.00"), "idempotency_key", "ticket-1");
    agent.call("create_refund", &paid).await.is("confirmed");
    let held = agent.refund(&hers, "80.00").await.held().id;
    agent.disconnect().await;
    shop.run(&["prune", "--before", "1ms"]).await.ok();

    shop.run(&ERASE).await.exits(1).says(&held);
    assert_eq!(shop.show(&held).await["request"]["bound_to"], HER);
    shop.run(&["deny", &held, "--reason", "Zuleika has had enough"]).await.ok();
    shop.type_into(&ERASE[..3], "yes").await.ok();
    assert!(!stored(&shop).await.contains("zuleika"));
    shop.run(&["verify-log"]).await.ok();

    let agent = Agent::start(&mut shop.service(&serve)).await;
    assert!(agent.call("create_refund", &paid).await.is("confirmed").replayed);
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}
