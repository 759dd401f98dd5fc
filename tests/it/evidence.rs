//! An auditor with a public key and a checkpoint from the channel needs nothing else.

use crate::{chat::shop_with, support::*};

const KEYS: &str =
    "[audit]\nkey = { file = \"audit.key\" }\nsigning_key = { file = \"signing.key\" }\n";

/// Gives a shop both keys, and returns the public one.
pub async fn with_keys(shop: &Shop, more: &str, policy: &str) -> String {
    shop.write("audit.key", "an-audit-key-for-tests");
    shop.configure(&format!("{KEYS}{more}\n{policy}"));
    shop.run(&["keygen"]).await.ok().out.trim().to_owned()
}

/// Runs `verify-log` on a file's text, as someone with no configuration, ledger or secret.
pub async fn audit(text: &str, arguments: &[&str]) -> Ran {
    let desk = tempfile::tempdir().unwrap();
    std::fs::write(desk.path().join("given.jsonl"), text).unwrap();
    Ran::of(countersign(desk.path()).args(["verify-log", "given.jsonl"]).args(arguments)).await
}

pub async fn audit_by_script(shop: &Shop, bundle: &str, key: &str) -> Ran {
    shop.write("bundle.jsonl", bundle);
    Ran::of(node("verify-bundle.js").arg(shop.path("bundle.jsonl")).arg(key)).await
}

/// Returns the checkpoint that the channel got when the gateway stopped.
async fn trade(shop: &Shop, value: &str) -> String {
    let agent = shop.agent().await;
    agent.refund(DESK, value).await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await.last().unwrap(), value);
    agent.disconnect().await;
    let mut notices = shop.inbox.all().into_iter().map(|received| received.json);
    let last = notices.rfind(|notice| notice["event"] == "checkpoint").unwrap();
    last["text"].as_str().unwrap().to_owned()
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_checkpoint_from_the_channel_finds_a_cut_tail_and_a_rebuilt_chain() {
    let mut shop = Shop::with("").await;
    let key = with_keys(&shop, "", BANDS).await;
    shop.run(&["keygen"]).await.exits(1).says("never overwritten");
    trade(&shop, "1.00").await;
    let early = shop.run(&["log", "--json"]).await.ok().out;
    shop.run(&["backup", "early.db"]).await.ok();
    let kept = trade(&shop, "2.00").await;
    let whole = shop.run(&["log", "--json"]).await.ok().out;
    let pasted = format!("Audit checkpoint\r\n```{kept}```");
    let anchored = ["--public-key", &key, "--checkpoint", &pasted];

    audit(&whole, &anchored).await.ok().says("were signed");
    let head = audit(&whole, &["--json", "--public-key", &key]).await.ok().json()["head"].clone();
    audit(&whole, &["--public-key", &key, "--head", head.as_str().unwrap()])
        .await
        .ok()
        .says("Later entries could have been");
    let (signed, last) = whole.trim_end().rsplit_once('\n').unwrap();
    let swapped =
        format!("{signed}\n{}", last.replace("\"event\":\"checkpoint\"", "\"event\":\"approved\""));
    audit(&swapped, &anchored).await.ok().says("NOT CHECKED: 1 more");
    let dressed_up = format!("{signed}\n{}", last.replace("\"policy\":", "\"intent\":"));
    audit(&dressed_up, &anchored).await.ok().says("NOT CHECKED: 1 more");
    audit(&early, &anchored[..2]).await.ok().says("tail could have been cut");
    audit(&early, &anchored).await.exits(1).says("cut short");
    audit(&whole.replace("\"submitted\"", "\"refused\""), &anchored)
        .await
        .exits(1)
        .says("changed or rebuilt");
    audit(&whole, &[]).await.exits(1).says("--public-key");
    let stranger = shop.run(&["keygen", "other.key"]).await.ok().out;
    audit(&whole, &["--public-key", &stranger])
        .await
        .exits(1)
        .says("no checkpoint in the log is signed by");
    audit(&whole, &["--public-key", &key, "--checkpoint", &kept.replacen("-1 ", "-1 1", 1)])
        .await
        .exits(2)
        .says("signature");

    // The operator, who has both keys, goes back to the early ledger and makes another history.
    shop.restore("early.db").await;
    shop.resume().await;
    trade(&shop, "3.00").await;
    trade(&shop, "4.00").await;
    shop.run(&["verify-log", "--public-key", &key]).await.ok();
    shop.run(&[&["verify-log"], &anchored[..]].concat()).await.exits(1).says("changed or rebuilt");
}

#[tokio::test]
async fn a_running_gateway_signs_at_intervals_and_never_signs_a_changed_log() {
    let shop = Shop::with("").await;
    let key = with_keys(&shop, "checkpoint_every = \"200ms\"", BANDS).await;
    let agent = shop.agent().await;
    agent.refund(LAMP, "5.00").await.is("confirmed");
    let paid = shop.events("confirmed").await[0]["seq"].as_i64();
    let covered = async || {
        shop.run(&["verify-log", "--json", "--public-key", &key]).await.json()["signed"].as_i64()
    };
    until("the refund is signed", async || (covered().await >= paid).then_some(())).await;
    agent.disconnect().await;

    shop.run(&["halt"]).await.ok();
    let export = shop.run(&["log", "--json"]).await.out;
    audit(&export, &["--public-key", &key]).await.ok().says("NOT CHECKED: 1 more");
    shop.sql("UPDATE entries SET body = replace(body, 'operator', 'somebody')").await;
    shop.run(&["checkpoint"]).await.exits(1).says("does not verify");
    let _worker = shop.worker();
    assert_has(shop.inbox.nth("alert", "", 0).await.to_string(), "could not be signed");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn changing_either_key_keeps_old_entries_verifiable() {
    let shop = Shop::with("").await;
    let old_key = with_keys(&shop, "", BANDS).await;
    let old_checkpoint = trade(&shop, "1.00").await;
    shop.run(&["backup", "old.db"]).await.ok();
    std::fs::rename(shop.path("audit.key"), shop.path("former.key")).unwrap();
    std::fs::remove_file(shop.path("signing.key")).unwrap();
    let new_key = shop.run(&["keygen"]).await.ok().out;
    shop.write("audit.key", "the-next-audit-key-for-tests");
    shop.run(&["seal"]).await.exits(2).says("former_keys");
    shop.configure(&format!("{KEYS}former_keys = [{{ file = \"former.key\" }}]\n{BANDS}"));
    shop.run(&["verify-log"]).await.exits(1).says("former audit key");
    shop.run(&["seal"]).await.ok().says("Sealed");
    let new_checkpoint = trade(&shop, "2.00").await;

    shop.run(&["verify-log"]).await.ok();
    let export = shop.run(&["log", "--json"]).await.out;
    audit(&export, &["--public-key", &new_key, "--checkpoint", &new_checkpoint]).await.ok();
    let both =
        ["--public-key", &old_key, "--public-key", &new_key, "--checkpoint", &old_checkpoint];
    assert_lacks(audit(&export, &both).await.ok().out, "NOT CHECKED");
    audit(&export, &both[2..]).await.exits(1).says("was not given with --public-key");
    let mut shop = shop;
    shop.restore("old.db").await;
    shop.run(&["seal"]).await.ok().says("Sealed");
    shop.write("audit.key", shop.read("former.key"));
    shop.run(&["agent", "add", "late"]).await.exits(2).says("another audit key");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_bundle_says_who_approved_what_and_verifies_alone() {
    let chat = Chat::start(Kind::Slack).await;
    let shop = shop_with(&[&chat], "").await;
    let key = with_keys(&shop, "", BANDS).await;
    let agent = shop.agent().await;
    agent
        .call("create_refund", with(refund(LAMP, "5.00"), "reason", "another customer's affair"))
        .await;
    let id = agent
        .call("create_refund", with(refund(CHAIR, "80.00"), "reason", "damaged\u{202e} \"é\" 1e3"))
        .await
        .held()
        .id;
    agent.call("list_products", r#"{"page":18446744073709551617,"1":10.10}"#).await;
    assert_has(chat.approve(LEAD, &chat.card(&id).await).await, "You approved");
    agent.until_status(&id, "confirmed").await;
    let bundle = shop.run(&["evidence", &id]).await.ok().out;
    chat.message(&["Audit checkpoint", "countersign-checkpoint-1 "]).await;

    let told = audit(&bundle, &["--public-key", &key]).await.ok();
    let refund_id = shop.paypal.records("refunds").await[1]["id"].as_str().unwrap().to_owned();
    for part in [
        "by support-lead (slack U100001, limit 300.00 USD)",
        "Captured 240.00 USD",
        "\"value\": \"80.00\"",
        "(rule 1)",
        &refund_id,
    ] {
        assert_has(&told.out, part);
    }
    assert_has(&bundle, "allow_up_to");
    assert_lacks(&bundle, "another customer");
    audit_by_script(&shop, &bundle, &key)
        .await
        .ok()
        .says("awaiting_approval code_sent approved submitted confirmed");
    let period = shop.run(&["evidence", "--since", "1h"]).await.ok().out;
    audit_by_script(&shop, &period, &key).await.ok().says("read_refused");
    let longer = period.replacen("\"until\":\"2", "\"until\":\"3", 1);
    audit_by_script(&shop, &longer, &key).await.exits(1).says("the checkpoint's time");
    audit(&bundle, &[]).await.exits(2).says("--public-key");

    let lines: Vec<&str> = bundle.lines().collect();
    let approval = entry_in(&bundle, "approved");
    let forgeries = [
        bundle.replace("support-lead\",\"up_to", "finance\",\"up_to"),
        bundle.replace("\"value\":\"80.00\"", "\"value\":\"8.00\""),
        bundle.replace(approval, &without_attachments(approval)),
        bundle.replace(approval, &approval.replacen('{', "{\"amount\":\"8.00 USD\",", 1)),
        bundle.replace(approval, &as_digest(approval)),
        bundle.replace(lines[1], &as_digest(lines[1])),
        lines[..lines.len() - 1].join("\n"),
        bundle.replacen(
            "{\"omitted\"",
            &format!("{{\"intent\":\"{id}\",\"event\":\"approved\",\"omitted\""),
            1,
        ),
    ];
    for forged in forgeries {
        assert_ne!(forged.trim(), bundle.trim());
        audit(&forged, &["--public-key", &key]).await.exits(1).says("does not verify");
        audit_by_script(&shop, &forged, &key).await.exits(1);
    }
}

fn entry_in<'a>(bundle: &'a str, event: &str) -> &'a str {
    bundle.lines().find(|line| line.contains(&format!("\"event\":\"{event}\""))).unwrap()
}

fn without_attachments(line: &str) -> String {
    let mut entry: serde_json::Map<String, Value> = serde_json::from_str(line).unwrap();
    entry.shift_remove("attached").unwrap();
    Value::Object(entry).to_string()
}

/// An entry left out in the proper way, so that the signature still holds.
fn as_digest(line: &str) -> String {
    use sha2::{Digest, Sha256};
    let mut body: serde_json::Map<String, Value> = serde_json::from_str(line).unwrap();
    let (hash, _) = (body.remove("hash").unwrap(), body.remove("attached"));
    let mut body = Value::Object(body);
    body.sort_all_objects();
    let digest = Sha256::digest(format!("\0{}{}", body, hash.as_str().unwrap()));
    json!({"omitted": {"entries": 1, "digest": hex::encode(digest)}}).to_string()
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_periods_bundle_proves_that_nothing_in_it_is_missing() {
    let shop = Shop::with("").await;
    let key = with_keys(&shop, "", BANDS).await;
    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await.held().id;
    agent.call("create_refund", with(refund(LAMP, "1.00"), "reason", "before the period")).await;
    agent.disconnect().await;
    trade(&shop, "2.00").await;
    shop.run(&["deny", &held]).await.ok();
    let kept = trade(&shop, "3.00").await;
    trade(&shop, "4.00").await;
    assert_eq!(shop.paypal.refunds().await, ["1.00", "2.00", "3.00", "4.00"]);
    let starts = shop.events("gateway_started").await;
    let [since, until] = [1, 2].map(|index| starts[index]["at"].as_str().unwrap());
    let bundle = shop
        .run(&["evidence", "--since", since, "--until", until, "--checkpoint", &kept])
        .await
        .ok()
        .out;

    let anchored = ["--public-key", &key, "--checkpoint", &kept];
    audit(&bundle, &anchored).await.ok().says("It holds every entry from");
    audit_by_script(&shop, &bundle, &key).await.ok().says("confirmed").says("denied");
    assert_has(&bundle, "\"value\":\"80.00\"");
    ["before the period", "3.00 USD"].iter().for_each(|part| assert_lacks(&bundle, part));
    let denial = entry_in(&bundle, "denied");
    let header: Value = serde_json::from_str(bundle.lines().next().unwrap()).unwrap();
    let wider = bundle.replacen(
        header["about"]["period"]["since"].as_str().unwrap(),
        "2020-01-01T00:00:00Z",
        1,
    );
    for forged in [bundle.replace(denial, &as_digest(denial)), wider] {
        audit(&forged, &anchored).await.exits(1).says("the period");
        audit_by_script(&shop, &forged, &key).await.exits(1);
    }
    let first = entry_in(&bundle, "awaiting_approval");
    let forged = bundle.replace(first, &as_digest(first));
    audit(&forged, &anchored).await.exits(1).says("earlier entry");
    audit_by_script(&shop, &forged, &key).await.exits(1);
    let fresh = shop.run(&["evidence", &held]).await.ok().out;
    audit(&fresh, &anchored).await.exits(1).says("another checkpoint");
    shop.run(&["evidence", "--since", "2020-01-01", "--until", "2020-02-01"])
        .await
        .exits(1)
        .says("no entry");
}

#[tokio::test]
async fn the_entry_just_before_a_period_cannot_hide_an_intents_past() {
    let shop = Shop::with("").await;
    let key = with_keys(&shop, "", BANDS).await;
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    shop.until_logged("code_sent").await;
    agent.disconnect().await;
    shop.approve(&id).await.ok();
    let agent = shop.agent().await;
    agent.until_status(&id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
    let log = shop.log().await;
    let approval = log.iter().position(|entry| entry["event"] == "approved").unwrap();
    let since = log[approval + 1]["at"].as_str().unwrap();
    let bundle = shop.run(&["evidence", "--since", since]).await.ok().out;
    audit(&bundle, &["--public-key", &key])
        .await
        .ok()
        .says(&format!("numbers {} to", approval + 2));
    audit_by_script(&shop, &bundle, &key).await.ok();

    let [asked, approved] = ["awaiting_approval", "approved"].map(|event| entry_in(&bundle, event));
    let mut without_its_past = bundle.clone();
    for line in [asked, entry_in(&bundle, "code_sent")] {
        without_its_past = without_its_past.replace(line, &as_digest(line));
    }
    let without_what_was_shown = bundle.replace(approved, &without_attachments(approved));
    for (forged, why) in
        [(without_its_past, "earlier entry"), (without_what_was_shown, "attachments")]
    {
        audit(&forged, &["--public-key", &key]).await.exits(1).says(why);
        audit_by_script(&shop, &forged, &key).await.exits(1).says(why);
    }
}

#[tokio::test]
async fn finance_gets_one_row_for_each_intent_and_no_formula() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let reasons = ["=HYPERLINK(\"http://x\",\"a,b\")", " +1", "-1", "@A1", "\t=1", "a;=1\n=2"];
    for (index, reason) in reasons.into_iter().enumerate() {
        agent
            .call("create_refund", with(refund(DESK, &format!("1.0{index}")), "reason", reason))
            .await
            .is("confirmed");
    }
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    shop.approve(&id).await.ok();
    agent.until_status(&id, "confirmed").await;
    agent.refund(LAMP, "900.00").await.is("refused");
    let table = async |filter: &[&str], column: &str| {
        let text = shop.run(&[&["log", "--csv"], filter].concat()).await.ok().out;
        let rows = csv::Reader::from_reader(text.as_bytes())
            .into_deserialize::<std::collections::HashMap<String, String>>();
        rows.map(|row| row.unwrap()[column].clone()).collect::<Vec<_>>()
    };

    let shown = [
        "'=HYPERLINK(\"http://x\",\"a,b\")",
        "' +1",
        "'-1",
        "'@A1",
        "\\u0009=1",
        "a;'=1\\n=2",
        "",
        "",
    ];
    assert_eq!(table(&[], "reason").await, shown);
    assert_eq!(table(&["--status", "Refused,denied"], "amount").await, ["900.00"]);
    assert_eq!(
        table(&["--target", CHAIR, "--agent", "sup*", "--since", "1h"], "approved_by").await,
        ["operator at a terminal, unverified"]
    );
    assert_eq!(
        table(&["--intent", &id], "provider_id").await,
        [shop.paypal.records("refunds").await[6]["id"].as_str().unwrap()]
    );
    assert!(
        table(&["--tool", "pay_order"], "id").await.is_empty()
            && table(&["--until", "1h"], "id").await.is_empty()
    );
}
