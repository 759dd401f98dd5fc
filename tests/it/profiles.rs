//! Square's profile, the answers of Stripe's hosted server, and the outcomes that come later.

use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};

use crate::support::*;

#[tokio::test]
async fn each_recorded_answer_of_stripes_server_is_read_for_what_it_proves() {
    let mut shop = Shop::on(Provider::Stripe, "").await;
    let server = shop.fixture("stripe", "0").await;
    shop.upstream = format!(
        "environment = \"sandbox\"\nurl = \"{}/mcp\"\nbearer_token = {{ env = \"USER\" }}",
        server.url
    );
    shop.configure(&format!("{BANDS}{NO_LIMITS}"));
    let agent = shop.agent().await;
    let call = |charge: &str| {
        let arguments = Provider::Stripe.arguments(&format!("ch_{charge}"), "1.00");
        with(with(arguments, "stripe_context", "acct_1"), "livemode", false)
    };
    let cases = [
        ("gone", "failed", None),
        ("choice", "failed", None),
        ("missing", "failed", None),
        ("expand", "failed", None),
        ("confirm", "failed", None),
        ("fault", "unknown", None),
        ("prose", "unknown", None),
        ("text", "pending", Some("apreq_text")),
        ("json", "pending", Some("areq_json")),
    ];
    for (charge, status, provider_id) in cases {
        shop.provider().sell_as(json!({"id": charge, "payer": "ana", "amount": "50 USD"})).await;
        let id = agent.call("stripe_api_write", call(charge)).await.is(status).id;
        assert_eq!(shop.show(&id).await["provider_id"], json!(provider_id), "{charge}");
    }
    let confirmed = with(call("confirm"), "human_confirmation", json!({"approval_token": "t1"}));
    agent.call("stripe_api_write", confirmed).await.is("confirmed");
    agent.call("send_money", json!({"stripe_context": "acct_1", "livemode": false})).await.held();
    assert_eq!(shop.payments().len(), cases.len() + 1);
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
    shop.run(&["check"])
        .await
        .ok()
        .says("make_api_request (create_refund)")
        .says("refunds by hand");
    let call = async |service, method, request| at_square(&agent, service, method, request).await;
    call("refunds", "payment", refund("GONE", 2000)).await.is("failed");
    call("refunds", "payment", refund("P1", 2000)).await.is("pending");
    let twin = call("Refunds", "payment", refund("P1", 2000)).await.held().says("looks like").id;
    shop.run(&["show", &twin]).await.ok().says("refunds by hand");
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
    assert!(!call("catalog", "info", json!({})).await.is_error);
    received.lock().unwrap().retain(|path| path != "/v2/refunds/P1");
    assert_eq!(
        *received.lock().unwrap(),
        ["/v2/refunds", "/v2/refunds", "/v2/payments", "/v2/catalog/info"]
    );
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
