//! What PayPal's own documents say that it does, beyond a plain refund.

use reqwest::Method;

use crate::support::*;

async fn requests_to(shop: &Shop, end: &str) -> Vec<Value> {
    let mut requests = shop.paypal.records("requests").await;
    requests.retain(|it| it["path"].as_str().unwrap().ends_with(end));
    requests
}

#[tokio::test]
async fn card_and_venmo_customers_each_have_a_budget() {
    let shop = Shop::with(shipped_policy()).await;
    let agent = shop.agent().await;
    let sources = [
        json!({"venmo": {"account_id": "VENMO1"}}),
        json!({"card": {"brand": "VISA", "last_digits": "1111", "attributes": {"vault": {"customer": {"id": "C1"}}}}}),
        json!({"card": {"brand": "VISA", "last_digits": "1111", "expiry": "2030-01"}}),
    ];
    for source in sources {
        let mut statuses = Vec::new();
        for value in ["25.00", "5.00", "25.00"] {
            let sale = json!({"payer": "guest", "amount": "90 USD", "payment_source": source});
            let sale = shop.paypal.control(Method::POST, "orders", sale).await;
            let answer = agent.refund(sale["capture"].as_str().unwrap(), value).await;
            statuses.push((answer.status.clone(), answer.text.contains("per customer")));
        }
        assert_eq!(
            json!(statuses),
            json!([["confirmed", false], ["confirmed", false], ["awaiting_approval", true]])
        );
    }
    assert_eq!(shop.paypal.refunds().await.len(), 6);
}

#[tokio::test]
async fn check_names_the_permission_that_the_app_lacks_until_the_token_is_renewed() {
    let shop = Shop::with("").await;
    let withhold = async |scopes| {
        shop.paypal.control(Method::PUT, "records/settings/withheld_scopes", scopes).await
    };
    withhold(json!({"services/disputes/read-seller": true})).await;
    shop.run(&["check"]).await.exits(1).says("disputes/read-seller");
    withhold(json!({"services/reporting/search/read": true})).await;
    shop.run(&["check"]).await.exits(1).says("--renew-token");
    shop.run(&["check", "--renew-token"]).await.ok().says("reporting/search/read");
    assert_eq!(requests_to(&shop, "/terminate").await.len(), 1);
}

#[tokio::test]
async fn a_rate_limit_is_waited_out_and_an_error_keeps_its_debug_id() {
    let shop = Shop::with(shipped_policy()).await;
    let agent = shop.agent().await;
    shop.paypal.inject("GET */captures/*", json!({"reject": 429}), 2).await;
    agent.refund(LAMP, "5.00").await.is("confirmed");
    assert_eq!(
        Vec::from_iter(requests_to(&shop, LAMP).await.iter().map(|it| it["status"].clone())),
        [429, 429, 200]
    );
    shop.paypal.inject("GET */captures/*", json!({"reject": 500}), 1).await;
    agent.refund(DESK, "5.00").await.held().says("debug_id");
    shop.paypal.on_next_refund(json!({"reject": 422})).await;
    assert_lacks(
        agent.refund(CHAIR, "5.00").await.is("failed").says("debug_id").text,
        "safe to call again",
    );
    shop.paypal.on_next_refund(json!({"reject": 429})).await;
    agent.refund(CHAIR, "6.00").await.is("failed").says("safe to call again");
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

#[tokio::test]
async fn a_capture_is_confirmed_only_by_its_own_status_and_a_hold_ends_with_its_order() {
    let shop = Shop::with("").await;
    let agent = shop.agent().await;
    let held = agent.call("pay_order", json!({"id": "ORDER000000000011"})).await.held();
    let expires: jiff::Timestamp =
        shop.show(&held.id).await["expires_at"].as_str().unwrap().parse().unwrap();
    assert_eq!(expires.duration_since(jiff::Timestamp::now()).as_hours(), 2);
    shop.paypal.inject("POST */capture", json!("pending"), 1).await;
    shop.approve(&held.id).await.ok();
    let id = shop.until_status(&held.id, "pending").await["provider_id"].take();
    let capture =
        shop.paypal.records("captures").await.into_iter().find(|it| it["id"] == id).unwrap();
    shop.paypal
        .control(
            Method::PUT,
            &format!("records/captures/{}", id.as_str().unwrap()),
            with(capture, "status", "DECLINED"),
        )
        .await;
    agent.until_status(&held.id, "failed").await;
    assert_eq!(shop.paypal.writes().await.len(), 1);
}

#[tokio::test]
async fn a_dispute_whose_amount_cannot_be_had_is_not_approved_past_a_cap() {
    let shop =
        Shop::with("[[rules]]\ntool = \"accept_dispute_claim\"\nrefuse_above = \"50 USD\"").await;
    let agent = shop.agent().await;
    shop.paypal.inject("GET */disputes/*", json!({"reject": 403}), 100).await;
    let held = agent
        .call("accept_dispute_claim", json!({"dispute_id": "PP-D-1001", "note": "Fine"}))
        .await
        .held();
    shop.approve(&held.id).await;
    agent.until_status(&held.id, "refused").await;
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn reconcile_copes_with_lag_large_windows_and_refunds_received() {
    let shop = Shop::with(BANDS).await;
    shop.agent().await.refund(LAMP, "5.00").await.is("confirmed");
    let comparison = async |since, code| {
        shop.run(&["reconcile", "--since", since, "--json"]).await.exits(code).json()[0]["comparison"].take()
    };
    for since in ["10m", "31d"] {
        assert_eq!(comparison(since, 0).await["too_recent"], 1);
    }
    let record = |id: &str, days: i64| {
        json!({
            "id": id, "parent": DESK, "status": "COMPLETED", "amount": {"currency_code": "USD", "value": "1.00"},
            "create_time": format!("{:.0}", jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days)),
        })
    };
    for (kind, id, days) in [
        ("refunds", "A", 2),
        ("refunds", "B", 9),
        ("refunds", "C", 20),
        ("refunds_received", "D", 5),
    ] {
        shop.paypal.control(Method::PUT, &format!("records/{kind}/{id}"), record(id, days)).await;
    }
    shop.paypal.set("search_rows", 1).await;
    let found = comparison("30d", 1).await["differences"].take();
    assert_eq!(
        Vec::from_iter(found.as_array().unwrap().iter().map(|it| it["provider_id"].clone())),
        ["C", "B", "A"]
    );
}

#[tokio::test]
async fn payouts_share_a_token_and_are_reconciled() {
    let Buyer { shop, agent, .. } = &Buyer::with("", crate::payouts::ALLOW).await;
    let pay = async |amount| {
        agent
            .call("send_payment", purchase("payee", "printer", amount, amount))
            .await
            .is("confirmed")
    };
    pay("1.00").await;
    let tokens = requests_to(shop, "/token").await.len();
    pay("2.00").await;
    assert_eq!(requests_to(shop, "/token").await.len(), tokens);
    shop.paypal.control(Method::DELETE, "records/tokens", json!({})).await;
    pay("3.00").await;
    let paid = shop.paypal.records("payouts").await;
    assert_eq!(paid.len(), 3);

    shop.paypal.set("reporting_lag_seconds", 0).await;
    let outside = with(with(paid[0].clone(), "id", "OUTSIDE"), "parent", "by-hand");
    shop.paypal.control(Method::PUT, "records/payouts/OUTSIDE", outside).await;
    let comparison =
        shop.run(&["reconcile", "--json"]).await.exits(1).json()[1]["comparison"].take();
    assert_eq!(
        (&comparison["matched"], &comparison["differences"][0]["provider_id"]),
        (&json!(3), &json!("TOUTSIDE"))
    );
    assert!(comparison["differences"][1].is_null());
}
