//! Any change to the log is found, at the entry where it was made.

use crate::support::*;

const KEY: &str = "an-audit-key-for-tests";

/// Entries: 1 policy, 2 start, 3 submitted, 4 confirmed, 5 refused, 6 stop.
async fn trade(shop: &Shop) {
    let agent = shop.agent().await;
    agent.refund(LAMP, "5.00").await;
    agent.refund(DESK, "900.00").await;
    agent.disconnect().await;
}

#[tokio::test]
async fn tampering_with_an_export_is_found_at_that_entry() {
    let shop = Shop::with(BANDS).await;
    trade(&shop).await;
    let export = shop.run(&["log", "--json"]).await.out;
    let lines: Vec<String> = export.lines().map(str::to_owned).collect();
    let head = shop.log().await.pop().unwrap()["hash"].as_str().unwrap().to_owned();
    let verify = async |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = lines.clone();
        change(&mut lines);
        shop.write("export.jsonl", lines.join("\r\n"));
        shop.run(&["--config", "absent.toml", "verify-log", "export.jsonl", "--head", &head]).await
    };

    verify(&|lines| lines[0].insert(0, '\u{feff}')).await.ok().says(&head);
    verify(&|lines| lines[4] = lines[4].replace("\"refused\"", "\"confirmed\""))
        .await
        .exits(1)
        .says("entry 5 ");
    verify(&|lines| lines[2] = lines[2].replace("\"5.00\"", "\"1.00\""))
        .await
        .exits(1)
        .says("entry 3 ")
        .says("arguments");
    verify(&|lines| drop(lines.remove(3))).await.exits(1).says("entry 4 ");
    verify(&|lines| lines.insert(3, lines[2].clone())).await.exits(1).says("entry 4 ");
    verify(&|lines| lines.swap(1, 2)).await.exits(1).says("entry 2 ");
    verify(&|lines| lines[3].truncate(40)).await.exits(1).says("entry 4 ");
    verify(&|lines| lines.truncate(4)).await.exits(1).says("cut short");
    shop.write("empty.jsonl", "");
    shop.run(&["verify-log", "empty.jsonl"]).await.exits(1).says("no entries");
}

#[tokio::test]
async fn tampering_with_the_database_is_found_at_that_entry() {
    let shop = Shop::with(BANDS).await;
    trade(&shop).await;
    shop.sql("CREATE TABLE pristine AS SELECT * FROM entries").await;
    for (sql, seq) in [
        ("UPDATE entries SET body = replace(body, '900.00', '9.00')", 5),
        ("UPDATE entries SET attached = NULL WHERE seq = 4", 4),
        ("UPDATE entries SET intent = NULL WHERE seq = 3", 3),
        ("DELETE FROM entries WHERE seq = 3", 3),
        ("DELETE FROM entries WHERE seq = 6", 6),
        (
            "INSERT INTO entries SELECT 7, intent, body, hash, attached FROM entries WHERE seq = 4",
            7,
        ),
        (
            "UPDATE entries SET body = (SELECT body FROM pristine WHERE seq = 7 - entries.seq) WHERE seq IN (3, 4)",
            3,
        ),
    ] {
        shop.sql(sql).await;
        assert_eq!(
            shop.run(&["verify-log", "--json"]).await.exits(1).json()["broken_at"],
            seq,
            "{sql}"
        );
        shop.sql("DELETE FROM entries; INSERT INTO entries SELECT * FROM pristine").await;
    }
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn an_old_ledger_is_keyed_only_by_seal() {
    let mut shop = Shop::with(BANDS).await;
    trade(&shop).await;
    shop.env = vec![("COUNTERSIGN_AUDIT_KEY", KEY.into())];
    shop.run(&["verify-log"]).await.exits(1).says("not keyed");
    shop.run(&["serve"]).await.exits(2).says("countersign seal");
    shop.run(&["seal"]).await.ok().says("Sealed 6 entries");
    trade(&shop).await;
    shop.run(&["verify-log"]).await.ok().says("entries, keyed");

    shop.env = vec![("COUNTERSIGN_AUDIT_KEY", KEY.to_uppercase())];
    shop.run(&["serve"]).await.exits(2).says("another audit key");
    shop.run(&["verify-log"]).await.exits(1).says("entry 7 ");
    shop.env.clear();
    shop.run(&["serve"]).await.exits(2).says("COUNTERSIGN_AUDIT_KEY");
    shop.run(&["verify-log"]).await.exits(1).says("no audit key is set");
    shop.run(&["log"]).await.ok().says("sealed");
}

#[tokio::test]
async fn a_new_ledger_is_keyed_from_the_start_and_keeps_every_policy() {
    let keyed = |policy: &str| format!("{policy}\n[audit]\nkey = {{ file = \"audit.key\" }}");
    let shop = Shop::with(&keyed(BANDS)).await;
    shop.write("audit.key", format!("{KEY}\n"));
    trade(&shop).await;
    shop.configure(&keyed(&BANDS.replace("25.00", "30.00")));
    trade(&shop).await;

    let (log, policies) = (shop.log().await, shop.events("policy").await);
    assert!(log.iter().all(|entry| entry["hash"].as_str().unwrap().starts_with("hmac-sha256:")));
    assert!(log.iter().all(|entry| policies.iter().any(|kept| kept["policy"] == entry["policy"])));
    assert_has(policies[0]["text"].to_string(), "25.00 USD");
    let recorded: Value = serde_json::from_str(policies[1]["text"].as_str().unwrap()).unwrap();
    let rule = json!({"tool": ["create_refund"], "allow_up_to": ["30.00 USD"], "refuse_above": ["500.00 USD"]});
    assert_eq!(recorded["rules"], json!([rule]));
    let refusals =
        shop.run(&["log", "--event", "refused", "--target", DESK, "--since", "1h"]).await.ok();
    assert_eq!(refusals.says("900.00 USD create_refund").out.matches(" refused ").count(), 2);
    assert_eq!(shop.run(&["log", "--until", "2020-01-01"]).await.ok().out, "");
}
