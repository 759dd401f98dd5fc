//! Decisions rest on what PayPal itself says.

use crate::support::*;

const ALLOW: &str = "[[rules]]\ntool = \"create_refund\"\naction = \"allow\"\n";

#[tokio::test]
async fn what_is_left_counts_outside_refunds_and_ours_that_are_not_listed_yet() {
    let shop = Shop::with(ALLOW).await;
    let agent = shop.agent().await;
    shop.paypal.refund_directly(&refund(LAMP, "10.00"), None).await;
    agent.refund(LAMP, "20.00").await.is("confirmed");
    let over = agent.refund(LAMP, "30.01").await.is("refused").says("the 30.00 USD that is left");
    let facts = &shop.show(&over.id).await["entries"][0]["attached"]["facts"]["value"];
    assert_eq!(
        (&facts["captured"], &facts["refunded"], &facts["disputed"]),
        (&json!("60.00 USD"), &json!("30.00 USD"), &json!(false))
    );
    shop.run(&["show", &over.id]).await.says("Captured 60.00 USD, 3 days ago").says("Customer ");

    shop.paypal.set("listing_lag_seconds", 3600).await;
    let racing = (0..10).map(|n| agent.call("create_refund", refund(CHAIR, &format!("100.0{n}"))));
    let answers = futures_util::future::join_all(racing).await;
    assert_eq!(answers.iter().filter(|answer| answer.status == "refused").count(), 8);
    assert_eq!(shop.paypal.writes().await.len(), 4);
}

#[tokio::test]
async fn a_refund_with_no_amount_is_priced_and_asked_again_if_the_price_moves() {
    let shop = Shop::with(&format!("{ALLOW}refuse_above = \"500 USD\"")).await;
    let agent = shop.agent().await;
    agent
        .call("create_refund", json!({"capture_id": DESK}))
        .await
        .is("refused")
        .says("1200.00 USD is above the 500.00 USD");
    let all = agent
        .call("create_refund", json!({"capture_id": LAMP}))
        .await
        .held()
        .says("all that is left, which is 60.00 USD");

    shop.paypal.refund_directly(&refund(LAMP, "15.00"), None).await;
    shop.approve(&all.id).await;
    let again = shop.inbox.nth("approval_requested", &all.id, 1).await;
    assert_eq!(again["amount"], "45.00 USD");
    assert_has(again["findings"].to_string(), "its amount was 60.00 USD");
    assert_eq!(shop.paypal.refunds().await, ["15.00"]);

    shop.approve_with_nth_code(&all.id, 1).await.ok();
    agent.until_status(&all.id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["15.00", "45.00"]);
    let keyed = json!({"capture_id": LAMP, "idempotency_key": "again"});
    agent.call("create_refund", keyed).await.is("refused").says("nothing is left");
}

#[tokio::test]
async fn a_refund_with_no_amount_cannot_count_on_an_unknown_one_having_paid() {
    let shop = Shop::with_stock_server(&format!(
        "{ALLOW}refuse_above = \"500 USD\"\n[limits]\nbreaker = \"1h\""
    ))
    .await;
    let agent = shop.agent().await;
    shop.paypal.on_next_refund(json!("lose_request")).await;
    agent.refund(CHAIR, "120.00").await.is("unknown");
    agent
        .call("create_refund", json!({"capture_id": CHAIR}))
        .await
        .is("refused")
        .says("state the amount");
    agent.refund(LAMP, "1.00").await.is("confirmed");
    assert_eq!(shop.paypal.writes().await.len(), 2);
}

#[tokio::test]
async fn missing_facts_never_make_a_yes_go_further() {
    let disputed = "[[rules]]\ntool = \"create_refund\"\nwhen = { disputed = true }\ntwo_people_above = \"100 USD\"\n";
    let budget = "[[budgets]]\nper = \"customer\"\nwindow = \"1h\"\namount = \"100 USD\"\nover = \"refuse\"\n";
    let chat = Chat::start(Kind::Slack).await;
    let shop = crate::chat::shop_with(&[&chat], &format!("{BANDS}{disputed}")).await;
    let agent = shop.agent().await;
    shop.paypal.inject("GET /v1/customer/disputes", json!({"reject": 403}), 1000).await;
    let id = agent.refund(CHAIR, "150.00").await.held().id;
    assert_has(chat.approve(LEAD, &chat.card(&id).await).await, "needs a second person");
    assert!(shop.paypal.writes().await.is_empty());

    // The customer was known when it was held, and cannot be looked up when it is claimed.
    let shop = Shop::with(&format!("{BANDS}{budget}[approval]\nrecheck = false")).await;
    let agent = shop.agent().await;
    let other = shop.paypal.sell("buyer2", "100.00 USD").await;
    let first = agent.refund(CHAIR, "80.00").await.id;
    let second = agent.refund(&other, "70.00").await.id;
    shop.paypal.inject("GET /v2/checkout/orders/*", json!({"reject": 500}), 1000).await;
    shop.approve(&first).await;
    shop.approve_with_nth_code(&first, 1).await.ok();
    agent.until_status(&first, "confirmed").await;
    shop.approve(&second).await;
    agent.until_status(&second, "refused").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
async fn a_yes_does_not_stand_over_a_rule_that_has_not_changed() {
    let shop = Shop::with(&format!("{BANDS}[approval]\nrecheck = false")).await;
    let agent = shop.agent().await;
    shop.paypal.inject("GET /v2/payments/captures/*", json!({"reject": 500}), 1).await;
    let id = agent.call("create_refund", json!({"capture_id": DESK})).await.held().id;
    shop.until_logged("code_sent").await;
    agent.disconnect().await;
    shop.approve(&id).await.ok();
    shop.write("gateway.toml", shop.read("gateway.toml") + "\n# An edit elsewhere\n");
    shop.agent().await.until_status(&id, "refused").await.says("1200.00 USD is above");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn the_same_call_is_a_look_alike_even_when_its_price_cannot_be_had() {
    let shop = Shop::with("[[rules]]\ntool = \"pay_order\"\naction = \"allow\"").await;
    let agent = shop.agent().await;
    let pay = async |key| {
        agent.call("pay_order", json!({"id": "ORDER000000000011", "idempotency_key": key})).await
    };
    pay("first").await.is("confirmed");
    shop.paypal.inject("GET /v2/checkout/orders/*", json!({"reject": 500}), 1).await;
    pay("second").await.held();
    assert_eq!(shop.paypal.writes().await.len(), 1);
}

#[tokio::test]
async fn disputes_and_orders_are_priced_at_what_is_at_stake() {
    let shop = Shop::with(
        "[[rules]]\ntool = [\"accept_dispute_claim\", \"pay_order\"]\nallow_up_to = \"40 USD\"",
    )
    .await;
    let agent = shop.agent().await;
    let accept = async |id| {
        agent.call("accept_dispute_claim", json!({"dispute_id": id, "note": "ok"})).await
    };
    accept("PP-D-1001").await.held().says("75.00 USD is above");
    accept("PP-D-1002").await.is("confirmed");
    accept("PP-D-404").await.is("refused");
    let paid = agent.call("pay_order", json!({"id": "ORDER000000000011"})).await.is("confirmed");
    assert_eq!(shop.show(&paid.id).await["request"]["amount"], "35.00 USD");
    let paths =
        Vec::from_iter(shop.paypal.writes().await.into_iter().map(|mut it| it["path"].take()));
    assert_eq!(
        paths,
        [
            "/v1/customer/disputes/PP-D-1002/accept-claim",
            "/v2/checkout/orders/ORDER000000000011/capture"
        ]
    );
}

#[tokio::test]
async fn rules_can_turn_on_age_disputes_and_arguments() {
    let rule = |when: &str, action: &str| {
        format!("[[rules]]\ntool = \"create_refund\"\nwhen = {{ {when} }}\naction = \"{action}\"\n")
    };
    let rules = [
        rule("older_than = \"10d\", disputed = false", "ask"),
        rule("disputed = true", "refuse"),
        rule("argument = \"note_to_payer\", pattern = \"(?i)gift card\"", "refuse"),
        rule("argument = \"invoice_id\", one_of = [\"A\", \"B\"]", "ask"),
        rule("argument = \"amount.value\", equals = \"13.37\"", "ask"),
        rule("argument = \"amount.currency_code\", none_of = \"USD\"", "refuse"),
    ];
    let shop = Shop::with(&format!("{ALLOW}{}", rules.concat())).await;
    let agent = shop.agent().await;
    let send = async |value, name, text| {
        agent.call("create_refund", with(refund(DESK, value), name, text)).await
    };
    agent.refund("CAPTURE0000000004", "1.00").await.held().says("older than 10d");
    agent.refund("CAPTURE0000000010", "1.00").await.is("refused").says("has an open dispute");
    send("1.00", "note_to_payer", "Your Gift Card is here").await.is("refused");
    send("3.00", "invoice_id", "C").await.is("confirmed");
    send("2.00", "invoice_id", "B").await.held();
    agent.refund(LAMP, "13.37").await.held();
    let euros = json!({
        "capture_id": "CAPTURE0000000006", "amount": {"currency_code": "EUR", "value": "1.00"},
    });
    agent.call("create_refund", euros).await.is("refused").says("is none of");
    assert_eq!(shop.paypal.refunds().await, ["3.00"]);

    shop.configure(&rule("argument = \"note_to_payr\", equals = \"x\"", "ask"));
    shop.run(&["check"]).await.exits(2).says("has no such argument");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn when_facts_cannot_be_had_a_person_decides_and_is_told_why() {
    let mut shop = Shop::with("").await;
    shop.facts_timeout = "8s";
    shop.configure(shipped_policy());
    let agent = shop.agent().await;
    shop.paypal.inject("GET /v2/checkout/orders/*", json!({"reject": 500}), 1).await;
    agent.refund(LAMP, "5.00").await.held().says("500");
    shop.paypal.inject("GET /v1/customer/disputes", json!("hold"), 1).await;
    let slow =
        agent.refund("CAPTURE0000000010", "5.00").await.held().says("did not answer within 8s");

    // By the claim the facts are back, and show what the approver did not see.
    shop.approve(&slow.id).await;
    assert_has(shop.inbox.nth("approval_requested", &slow.id, 1).await.to_string(), "is now open");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn a_refund_with_no_amount_stays_under_the_cap_when_facts_are_missing() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.inject("GET /v2/checkout/orders/*", json!({"reject": 500}), 99).await;
    agent
        .call("create_refund", json!({"capture_id": DESK}))
        .await
        .is("refused")
        .says("1200.00 USD is above");
    shop.paypal.inject("GET /v2/payments/captures/*", json!({"reject": 500}), 99).await;
    let blind = agent.call("create_refund", json!({"capture_id": DESK})).await.held();
    shop.approve(&blind.id).await;
    agent.until_status(&blind.id, "refused").await.says("state the amount");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn refunds_resolved_by_hand_are_counted_once() {
    let shop = Shop::with_stock_server(ALLOW).await;
    let agent = shop.agent().await;
    shop.paypal.set("listing_lag_seconds", 3600).await;
    for value in ["14.00", "16.00"] {
        shop.paypal.on_next_refund(json!("lose_reply")).await;
        let lost = agent.refund(LAMP, value).await.is("unknown");
        shop.run(&["resolve", &lost.id, "confirmed"]).await.ok();
    }
    shop.paypal.set("listing_lag_seconds", 0).await;
    agent.refund(LAMP, "30.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["14.00", "16.00", "30.00"]);
}
