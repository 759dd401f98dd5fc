//! Changing rules without fear: explain, test, replay and reload.

use crate::support::*;

#[tokio::test]
async fn explain_shows_every_finding_and_leaves_no_trace() {
    let shop = Shop::with(shipped_policy()).await;
    let call = refund("CAPTURE0000000010", "80.00").to_string();
    let explained = shop
        .run(&["policy", "explain", "create_refund", &call])
        .await
        .ok()
        .says("ask: 80.00 USD create_refund");
    explained
        .says("within the 500.00 USD")
        .says("is disputed")
        .says("budget of 2000.00 USD")
        .says("Captured 130.00 USD");
    shop.run(&["policy", "explain", "create_refnd"]).await.exits(2).says("did you mean");
    assert!(shop.log().await.is_empty() && shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn a_test_file_passes_or_fails_with_no_node_and_no_ledger() {
    let shop = Shop::with(shipped_policy()).await;
    let cases = include_str!("../../fixtures/policy/shipped.test.toml");
    let test = async |contents: &str| {
        shop.write("cases.toml", contents);
        Ran::of(shop.command(&["policy", "test", "cases.toml"]).env("PATH", "/nowhere")).await
    };
    test(cases).await.ok().says("9 passed, 0 failed");
    test(&format!("\u{feff}{}", cases.replace('\n', "\r\n").replace("\"allow\"", "\"Allow \"")))
        .await
        .ok();
    test(&cases.replace("list_disputes", "list_dispute"))
        .await
        .exits(2)
        .says("cases.toml:")
        .says("did you mean");
    test("calls = []").await.exits(2).says("nothing to test");
    shop.configure(&shipped_policy().replace("\"50.00 USD\"", "\"51.00 USD\""));
    test(cases)
        .await
        .exits(1)
        .says("FAIL  a third does not: expected ask, got allow")
        .says("budget of 51.00 USD");
    assert!(!shop.path("countersign.db").exists());

    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let mut unread = shop.command(&["policy", "test", "cases.toml"]);
    assert_eq!(
        unread.stdout(closed).stderr(std::process::Stdio::null()).status().await.unwrap().code(),
        Some(1)
    );
}

#[tokio::test]
async fn a_test_file_treats_keys_and_reasons_as_the_gateway_does() {
    let shop = Shop::with_upstream("require_idempotency_key = true", BANDS).await;
    let case = |more: &str, expected: &str| {
        let arguments = r#"capture_id = "A1", amount = { currency_code = "USD", value = "5.00" }"#;
        format!(
            "[[calls]]\ntool = \"create_refund\"\narguments = {{ {arguments}{more} }}\n{expected}\n"
        )
    };
    let cases = [
        case("", "expect = \"refuse\""),
        case(", idempotency_key = \"k\", reason = \"one\"", "expect = \"allow\""),
        case(", idempotency_key = \"k\", reason = \"two\"", "expect = \"replay\"\nafter = \"1m\""),
    ];
    shop.write("cases.toml", cases.concat());
    shop.run(&["policy", "test", "cases.toml"]).await.ok().says("3 passed");
}

#[tokio::test]
async fn replay_shows_what_a_draft_would_change() {
    let shop = Shop::with(shipped_policy()).await;
    let agent = shop.agent().await;
    agent.refund(LAMP, "8.00").await.is("confirmed");
    agent.refund(LAMP, "20.00").await.is("confirmed");
    agent.refund(LAMP, "20.00").await;
    let held = agent.refund(CHAIR, "80.00").await.held();
    shop.approve(&held.id).await.ok();
    agent.until_status(&held.id, "confirmed").await;
    agent.call("list_products", json!({})).await;
    agent.refund(DESK, "900.00").await.is("refused");
    agent.refund(DESK, "1.00").await.held();

    let same = shop.run(&["policy", "replay", "gateway.toml", "--json"]).await.ok().json();
    assert_eq!((&same["changed"], &same["recorded"]), (&json!(0), &same["draft"]));
    shop.write("draft.toml", shop.read("gateway.toml").replace("\"25.00 USD\"", "\"10.00 USD\""));
    let changed = shop.run(&["policy", "replay", "draft.toml", "--json"]).await.ok().json();
    assert_eq!(changed["draft"]["ask"], json!({"calls": 3, "money": ["101.00 USD"]}));
    assert_eq!(changed["draft"]["allow"], json!({"calls": 2, "money": ["8.00 USD"]}));
    shop.run(&["policy", "replay", "draft.toml"])
        .await
        .ok()
        .says("20.00 USD create_refund  allow → ask")
        .says("holds a day  2.0");
    assert_eq!(shop.paypal.writes().await.len(), 3);
}

#[tokio::test]
async fn an_edit_is_picked_up_and_announced_and_a_broken_one_is_not() {
    let mut shop = Shop::with(BANDS).await;
    let (agent, _second) = tokio::join!(shop.agent(), shop.agent());
    let held = agent.refund(CHAIR, "80.00").await.held();
    shop.inbox.nth("approval_requested", &held.id, 0).await;

    // An approval that follows the edit at once already meets the new rules.
    shop.configure(&(BANDS.replace("500.00", "50.00") + NO_LIMITS));
    shop.approve(&held.id).await;
    agent.until_status(&held.id, "refused").await;
    assert_has(
        shop.inbox.nth("news", "", 0).await["text"].to_string(),
        "Now: create_refund passes up to 25.00 USD, then needs a person; refused above 50.00 USD",
    );

    let until_edits = async |shop: &Shop, count| {
        let are_in = async || (shop.events("policy_changed").await.len() == count).then_some(());
        until("both gateways have the edit", are_in).await;
    };
    until_edits(&shop, 2).await;
    shop.configure("[[rules]]\ntool = \"create_refund\"\nallow_up_to = \"$900\"");
    assert_has(shop.inbox.nth("alert", "", 0).await["text"].to_string(), "is broken");
    agent.refund(DESK, "51.00").await.is("refused");
    assert_has(shop.read("gateway.log"), "BROKEN");

    // Taking the channel out does not silence it.
    shop.channels.clear();
    shop.configure(&(BANDS.replace("25.00", "60.00") + NO_LIMITS));
    assert_has(
        shop.inbox.nth("news", "", 1).await["text"].to_string(),
        "[channels] has changed too",
    );
    until_edits(&shop, 4).await;
    agent.refund(DESK, "60.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["60.00"]);
    assert_eq!(
        shop.events("confirmed").await[0]["policy"],
        shop.events("policy").await[2]["policy"]
    );
}

#[tokio::test]
async fn a_test_file_counts_a_captures_earlier_refunds() {
    let shop = Shop::with(BANDS).await;
    let case = |value: &str, more: &str| {
        let arguments = format!(
            "{{ capture_id = \"C\", amount = {{ value = \"{value}\", currency_code = \"USD\" }} }}"
        );
        format!(
            "[[calls]]\ntool = \"create_refund\"\narguments = {arguments}\nfacts = {{ captured = \"30 USD\" }}\n{more}\n"
        )
    };
    shop.write(
        "cases.toml",
        case("21.00", "expect = \"allow\"") + &case("22.00", "after = \"1h\"\nexpect = \"refuse\""),
    );
    shop.run(&["policy", "test", "cases.toml"]).await.ok();
}

#[tokio::test]
async fn a_replay_of_the_same_policy_follows_the_breaker_and_changes_nothing() {
    let mut shop = Shop::with("").await;
    shop.channels.clear();
    shop.configure(shipped_policy());
    let agent = shop.agent().await;
    let denied = agent.refund(CHAIR, "80.00").await.held().id;
    shop.run(&["deny", &denied, "--suspicious"]).await.ok();
    agent.refund(LAMP, "1.00").await.held();
    shop.run(&["resume"]).await.exits(1).says("--agent support");
    shop.type_into(&["clear-breaker", "--agent", "support"], "yes").await.ok();
    agent.refund(DESK, "2.00").await.is("confirmed");
    assert_eq!(
        shop.run(&["policy", "replay", "gateway.toml", "--json"]).await.ok().json()["changed"],
        0
    );
    assert_eq!(shop.paypal.refunds().await, ["2.00"]);
}
