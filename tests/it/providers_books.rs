//! What PayPal knows counts as much as the ledger. `providers.rs` has what holds for any provider.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn what_a_dispute_has_paid_back_counts_as_refunded() {
    let shop = Shop::with(shipped_policy()).await;
    let amount = json!({"currency_code": "USD", "value": "20.00"});
    let dispute = json!({
        "dispute_id": "PP-D-9", "parent": LAMP, "status": "RESOLVED", "dispute_amount": amount,
        "update_time": jiff::Timestamp::now() - jiff::SignedDuration::from_hours(48),
        "dispute_outcome": {"outcome_code": "RESOLVED_BUYER_FAVOUR", "amount_refunded": amount},
    });
    shop.paypal.control(Method::PUT, "records/disputes/PP-D-9", dispute).await;
    let agent = shop.agent().await;
    let id = agent.refund(LAMP, "20.00").await.held().id;
    assert_eq!(shop.reasons(&id).await, ["outside"]);
    agent.refund(LAMP, "41.00").await.is("refused");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn an_equal_refund_is_a_look_alike_after_every_window() {
    let windows = "[approval]\nretry_window = \"1ms\"\nlookalike_window = \"1ms\"";
    let shop = Shop::with(&format!("{BANDS}{windows}")).await;
    let agent = shop.agent().await;
    agent.refund(CHAIR, "20.00").await.is("confirmed");
    let again = until("the first is no longer replayed", async || {
        Some(agent.refund(CHAIR, "20.00").await).filter(|answer| !answer.replayed)
    });
    assert_eq!(shop.reasons(&again.await.held().id).await, ["twin"]);
    assert_eq!(shop.paypal.refunds().await, ["20.00"]);
}

#[tokio::test]
async fn what_cannot_be_refunded_is_refused_and_calls_nobody() {
    let shop = Shop::with(shipped_policy()).await;
    let agent = shop.agent().await;
    let renewal = shop.paypal.sell("subscriber", "15.00 USD").await;
    shop.paypal
        .edit("captures", &renewal, |it| drop(it.as_object_mut().unwrap().remove("parent")))
        .await;
    let whole = agent.refund(&renewal, "15.00").await.held().id;
    shop.approve(&whole).await.ok();
    shop.until_status(&whole, "confirmed").await;
    shop.paypal.edit("captures", LAMP, |it| it["status"] = "DECLINED".into()).await;
    shop.paypal.edit("captures", DESK, |it| it["status"] = "PENDING".into()).await;

    for (id, reason) in
        [(&*renewal, "left"), ("ORDER000000000002", "status"), (LAMP, "status"), (DESK, "status")]
    {
        let refused = agent.refund(id, "14.00").await.is("refused").id;
        assert!(shop.reasons(&refused).await.contains(&reason.to_owned()), "{id}");
    }
    assert_eq!(
        (shop.events("awaiting_approval").await.len(), shop.paypal.writes().await.len()),
        (1, 1)
    );
    agent.refund(CHAIR, "14.00").await.is("confirmed");
}

#[tokio::test]
async fn a_list_that_is_down_or_lags_behind_the_status_goes_to_a_person() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.refund_by_hand(CHAIR, "20.00").await;
    let lagging = agent.refund(CHAIR, "20.00").await.held().id;
    shop.paypal.inject("GET /v2/checkout/orders/*", json!({"reject": 500}), 100).await;
    let down = agent.refund(LAMP, "20.00").await.held().id;
    for id in [lagging, down] {
        assert_eq!(shop.reasons(&id).await, ["unverified"]);
    }
    assert_eq!(shop.paypal.refunds().await, ["20.00"]);
}

#[tokio::test]
async fn an_order_is_booked_for_the_units_that_were_captured() {
    let shop = Shop::with("[[rules]]\ntool = \"pay_order\"\naction = \"allow\"").await;
    let sale = json!({"payer": "ann", "amount": "30.00 USD", "unpaid": true});
    let order = shop.paypal.control(Method::POST, "orders", sale).await["order"].take();
    let declined =
        json!({"custom_id": "DECLINED", "amount": {"currency_code": "USD", "value": "70.00"}});
    let add_unit = |it: &mut Value| it["purchase_units"].as_array_mut().unwrap().push(declined);
    shop.paypal.edit("orders", order.as_str().unwrap(), add_unit).await;
    let agent = shop.agent().await;
    let id = agent.call("pay_order", json!({"id": order})).await.is("pending").id;
    assert_eq!(shop.until_status(&id, "confirmed").await["request"]["amount"], "30.00 USD");
    shop.inbox.nth("alert", &id, 0).await;
}

#[tokio::test]
async fn an_http_error_after_a_remote_server_has_paid_proves_nothing() {
    for status in [429, 401] {
        let shop = Shop::with("").await;
        let server = shop.fixture("older", "0").await;
        shop.configure_only(&format!("[upstreams.bank]\nurl = \"{}/mcp\"", server.url));
        let agent = shop.agent().await;
        let id = agent.call("pay", json!({"amount": 80, "then": status})).await.held().id;
        shop.approve(&id).await;
        shop.until_status(&id, "unknown").await;
        assert!(shop.events("postponed").await.is_empty());
        assert_eq!(shop.payments().len(), 1);
    }
}

#[tokio::test]
async fn a_rate_limit_after_the_payment_does_not_make_a_retry_pay_again() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.on_next_refund(json!({"fail_after": 429})).await;
    let call = with(refund(CHAIR, "20.00"), "idempotency_key", "ticket");
    agent.call("create_refund", &call).await.is("failed");
    let retry = agent.call("create_refund", &call).await.held().id;
    shop.approve(&retry).await;
    shop.until_status(&retry, "confirmed").await;
    assert_eq!(
        (shop.paypal.refunds().await, shop.paypal.writes().await.len()),
        (vec!["20.00".into()], 2)
    );
}
