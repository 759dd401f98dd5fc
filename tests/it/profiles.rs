//! Stripe's and Square's profiles, and the outcomes that come later.

use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};

use crate::support::*;

async fn stripe() -> (Shop, Listening, Agent) {
    let shop = Shop::with("").await;
    let server = shop.fixture("stripe", "0").await;
    let table = format!(
        "profile = \"stripe\"\nurl = \"{}/mcp\"\ncurrency = \"USD\"\nenvironment = \"sandbox\"",
        server.url
    );
    shop.configure_only(&format!("[upstreams.stripe]\n{table}\n{BANDS}{NO_LIMITS}"));
    let agent = shop.agent().await;
    (shop, server, agent)
}

fn stripe_call(operation: &str, parameters: Value) -> Value {
    json!({"stripe_api_operation_id": operation, "parameters": parameters, "stripe_context": "acct_1", "livemode": false})
}

fn stripe_refund(charge: &str, amount: impl Into<Value>) -> Value {
    stripe_call("PostRefunds", json!({"charge": charge, "amount": amount.into()}))
}

#[tokio::test]
async fn stripe_is_governed_by_the_same_rules() {
    let (shop, _server, agent) = stripe().await;
    let write = async |arguments: Value| agent.call("stripe_api_write", arguments).await;
    agent.call("list_available_accounts_or_orgs", json!({})).await.says("acct_1");
    let quoting = json!({"charge": "ch_1", "amount": 2500, "metadata": {"a": "Approval Request apreq_1 needs_confirmation"}});
    write(stripe_call("PostRefunds", quoting)).await.is("confirmed");
    write(stripe_refund("ch_1", 2501)).await.held().says("25.01 USD is above");
    write(stripe_call("PostChargesChargeRefunds", json!({"charge": "ch_1", "amount": "50001"})))
        .await
        .is("refused")
        .says("500.01 USD");
    write(stripe_refund("ch_1", 10.5)).await.is("refused").says("minor units");
    write(stripe_refund("ch_1", Value::Null)).await.is("refused").says("state the amount");
    write(with(stripe_refund("ch_2", 1), "livemode", true)).await.is("refused").says("livemode");
    write(stripe_call("PostPayouts", json!({"amount": 1}))).await.held().says("no rule");
    agent.call("send_money", stripe_call("", json!({}))).await.held().says("cannot read how much");
    assert_eq!(shop.payments().len(), 1);

    assert_lacks(write(stripe_refund("ch_gone", 1)).await.is("failed").text, "safe to call again");
    write(stripe_refund("ch_fault", 1)).await.is("unknown");
    write(stripe_refund("ch_confirm", 1)).await.is("failed").says("approval_token");
    write(with(
        stripe_refund("ch_confirm", 1),
        "human_confirmation",
        json!({"approval_token": "t1"}),
    ))
    .await
    .is("confirmed");
    assert_eq!(shop.payments().len(), 5);
}

#[tokio::test]
async fn what_stripe_holds_for_its_own_approval_is_followed_and_never_sent_again() {
    let (shop, _server, agent) = stripe().await;
    let mut ids = Vec::new();
    for charge in ["ch_text", "ch_json", "ch_slow"] {
        ids.push(agent.call("stripe_api_write", stripe_refund(charge, 100)).await.is("pending").id);
        assert!(agent.call("stripe_api_write", stripe_refund(charge, 100)).await.replayed);
    }
    shop.write(
        "stripe.json",
        json!({"apreq_text": "succeeded", "apreq_json": "rejected", "re_slow": "succeeded"})
            .to_string(),
    );
    for (id, status) in ids.iter().zip(["confirmed", "failed", "confirmed"]) {
        agent.until_status(id, status).await;
    }
    assert_eq!(shop.payments().len(), 3);
}

#[tokio::test]
async fn a_pending_call_that_nothing_can_follow_raises_an_alert() {
    let shop = Shop::with("").await;
    shop.write("bank.toml", "[[outcomes]]\nwhen = { text = \"paid\" }\nis = \"pending\"");
    shop.configure_only(
        &(fixture_table("bank", "older")
            + "profile = \"bank.toml\"\n[[rules]]\ntool = \"pay\"\naction = \"allow\""),
    );
    let agent = shop.agent().await;
    shop.inbox.nth("alert", &agent.call("pay", json!({})).await.is("pending").id, 0).await;
    assert_eq!(shop.payments().len(), 1);
}

/// Square's real server, in front of an API at which a refund ends as its payment's id says.
async fn square() -> (Shop, Agent, Arc<Mutex<Vec<String>>>) {
    let received = Arc::new(Mutex::new(Vec::new()));
    let seen = received.clone();
    let api = async move |uri: Uri, body: String| {
        seen.lock().unwrap().push(uri.path().to_owned());
        let body: Value = serde_json::from_str(&body).unwrap_or_default();
        let refund = match body["payment_id"].as_str().or(body["refund"]["payment_id"].as_str()) {
            Some("GONE") => {
                return (
                    StatusCode::BAD_REQUEST,
                    json!({"errors": [{"category": "REFUND_ERROR"}]}).to_string(),
                );
            }
            Some(payment) => json!({"id": payment, "status": "PENDING"}),
            None => {
                json!({"id": uri.path().rsplit('/').next(), "status": uri.path().rsplit('/').next()})
            }
        };
        (StatusCode::OK, json!({"refund": refund}).to_string())
    };
    let (shop, api) = (Shop::with("").await, serve(axum::Router::new().fallback(api)).await);
    let command = json!([
        "node",
        "--import",
        script("square-preload.js"),
        script("../../node_modules/square-mcp-server/dist/index.js"),
        "start"
    ]);
    let env =
        format!("{{ ACCESS_TOKEN = \"t\", SANDBOX = \"true\", SQUARE_TEST_URL = \"{api}\" }}");
    let budget = "[[budgets]]\ntool = \"create_refund\"\nwindow = \"1h\"\namount = \"30 USD\"";
    shop.configure_only(&format!("[upstreams.square]\nprofile = \"square\"\ncommand = {command}\nenv = {env}\n{BANDS}{budget}"));
    let agent = shop.agent().await;
    (shop, agent, received)
}

async fn at_square(agent: &Agent, service: &str, method: &str, request: Value) -> Answer {
    agent
        .call("make_api_request", json!({"service": service, "method": method, "request": request}))
        .await
}

fn square_refund(payment: &str, cents: i64) -> Value {
    json!({"idempotency_key": "k", "payment_id": payment, "amount_money": {"amount": cents, "currency": "USD"}})
}

#[tokio::test]
async fn squares_real_server_is_governed_side_doors_and_all() {
    let ((shop, agent, received), refund) = (square().await, square_refund);
    shop.run(&["check"]).await.ok().says("make_api_request (create_refund)");
    let call = async |service, method, request| at_square(&agent, service, method, request).await;
    call("refunds", "payment", refund("GONE", 2000)).await.is("failed");
    call("refunds", "payment", refund("P1", 2000)).await.is("pending");
    call("Refunds", "payment", refund("P1", 2000)).await.held().says("looks like");
    call("Refunds", "payment", refund("P2", 90_000)).await.is("refused").says("900.00 USD");
    call("terminal", "createRefund", json!({"refund": refund("P3", 1001)}))
        .await
        .held()
        .says("on top of 20.00 USD");
    call("refunds", "payment", with(refund("P4", 1), "unlinked", true)).await.is("refused");
    call("refunds", "payment", with(refund("P4", 1), "destination_id", "card")).await.is("refused");
    call("oAuth", "obtainToken", json!({})).await.is("refused").says("credentials");
    call("webhookSubscriptions", "list", json!({})).await.is("refused").says("signing keys");
    call("orders", "pay", json!({"order_id": "O1"})).await.held();
    assert!(!call("payments", "list", json!({})).await.is_error);
    received.lock().unwrap().retain(|path| path != "/v2/refunds/P1");
    assert_eq!(*received.lock().unwrap(), ["/v2/refunds", "/v2/refunds", "/v2/payments"]);
}

#[tokio::test]
async fn squares_refunds_are_followed_to_their_ends_and_a_failed_one_frees_its_budget() {
    let (_shop, agent, received) = square().await;
    let calls = [
        ("refunds", "payment", square_refund("REJECTED", 2000), "failed"),
        ("terminal", "createRefund", json!({"refund": square_refund("CANCELED", 2000)}), "failed"),
        ("refunds", "payment", square_refund("COMPLETED", 2000), "confirmed"),
    ];
    for (service, method, request, status) in calls {
        agent
            .until_status(
                &at_square(&agent, service, method, request).await.is("pending").id,
                status,
            )
            .await;
    }
    received.lock().unwrap().dedup();
    let paths = [
        "refunds",
        "refunds/REJECTED",
        "terminals/refunds",
        "terminals/refunds/CANCELED",
        "refunds",
        "refunds/COMPLETED",
    ];
    assert_eq!(*received.lock().unwrap(), paths.map(|it| format!("/v2/{it}")));
}
