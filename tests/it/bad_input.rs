//! What an agent gets wrong is refused with the reason, and nothing is forwarded.

use crate::support::*;

const ALLOW_ALL: &str = "[[rules]]\ntool = \"*\"\naction = \"allow\"";

#[tokio::test]
async fn malformed_calls_are_refused_even_where_everything_is_allowed() {
    let shop = Shop::with(ALLOW_ALL).await;
    let agent = shop.agent().await;
    let forty_digits = "9".repeat(40);
    let amounts = [
        ("15.001", "USD", "more decimals"),
        ("-5", "USD", "not a plain decimal"),
        ("0", "USD", "is zero"),
        ("0.00", "USD", "is zero"),
        ("1e3", "USD", "not a plain decimal"),
        (" 5", "USD", "not a plain decimal"),
        ("5,00", "USD", "not a plain decimal"),
        ("", "USD", "not a plain decimal"),
        ("٥", "USD", "not a plain decimal"),
        (&forty_digits, "USD", "too large"),
        ("5.5", "JPY", "has decimals"),
        ("5.00", "HUF", "has decimals"),
        ("5.50", "TWD", "has decimals"),
        ("5", "XYZ", "not a currency"),
        ("5", "usd", "not a currency"),
    ];
    for (value, currency, why) in amounts {
        let arguments =
            json!({"capture_id": LAMP, "amount": {"value": value, "currency_code": currency}});
        agent.call("create_refund", arguments).await.is("refused").says(why).says("no money moved");
    }

    let misspelt = json!({"capture_id": LAMP, "Amount": {"value": "5", "currency_code": "USD"}});
    agent.call("create_refund", misspelt).await.is("refused").says("did you mean \"amount\"");
    for amount in [json!(5), json!(null), json!({}), json!({"value": 5, "currency_code": "USD"})] {
        agent
            .call("create_refund", with(refund(LAMP, "5"), "amount", amount))
            .await
            .is("refused")
            .says("amount");
    }
    agent.call("create_refund", with(refund(LAMP, "5"), "idempotency_key", 7)).await.is("refused");
    let traversal = json!({"dispute_id": "a/../PP-D-1001", "note": "ok"});
    agent.call("accept_dispute_claim", traversal).await.is("refused").says("dispute_id");
    let tracker =
        json!({"transaction_id": LAMP, "tracking_number": "1/../../x", "status": "SHIPPED"});
    agent.call("update_shipment_tracking", tracker).await.is("refused").says("tracking_number");
    agent.call("list_subscription_plans", json!({"product_id": "a&b=c"})).await.says("product_id");
    assert_has(
        agent.request("tools/call", json!({"name": "create_refnd"})).await["error"].to_string(),
        "did you mean",
    );

    assert_eq!(shop.paypal.asked().await, Vec::<Value>::new());
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn huge_and_deep_arguments_are_refused_and_not_stored() {
    let shop = Shop::with(ALLOW_ALL).await;
    let agent = shop.agent().await;
    let huge = with(refund(LAMP, "5"), "note_to_payer", "x".repeat(1 << 20));
    agent.call("create_refund", huge).await.is("refused").says("1 MiB");
    for levels in [64, 120, 100_000] {
        let deep = format!(r#"{{"capture_id":{}{}}}"#, "[".repeat(levels), "]".repeat(levels));
        agent.call("create_refund", deep).await.is("refused").says("64 levels");
    }
    agent.call("list_products", r#"{"page":1e999999999}"#).await.says("number that is too long");
    agent.write("not json").await;

    agent.refund(LAMP, "5.00").await.is("confirmed");
    assert_eq!(shop.paypal.writes().await.len(), 1);
    assert_lacks(shop.run(&["log", "--json"]).await.out, "xxxxxxxx");
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn an_agents_text_cannot_drive_the_terminal() {
    let shop = Shop::with(BANDS).await;
    let hostile = "\u{1b}[2J\u{9b}\u{202e}\n  Status    confirmed";
    let arguments = with(with(refund(CHAIR, "80.00"), "note_to_payer", hostile), "reason", hostile);
    let held = shop.agent().await.call("create_refund", arguments).await.held();
    for command in [&["show", &held.id][..], &["show", &held.id, "--json"], &["log", "--json"]] {
        let printed = shop.run(command).await.ok().says("\\u202e").out;
        assert!(!printed.contains(['\u{1b}', '\u{9b}', '\u{202e}']));
        assert_lacks(printed, "\n  Status    confirmed");
    }
}
