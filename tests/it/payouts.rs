//! A payout reaches the configured payee, once.

use reqwest::Method;

use crate::support::*;

pub const ALLOW: &str = "[[rules]]\ntool = \"*\"\naction = \"allow\"\n[[budgets]]\nwindow = \"24h\"\namount = \"1000 USD\"\nover = \"refuse\"\n";

async fn receivers(shop: &Shop) -> Vec<Value> {
    shop.paypal
        .records("payouts")
        .await
        .iter()
        .map(|payout| payout["item"]["receiver"].clone())
        .collect()
}

#[tokio::test]
async fn a_payout_killed_mid_call_is_paid_once() {
    let mut buyer = Buyer::with("", ALLOW).await;
    buyer.shop.paypal.inject("POST */payouts", json!("hold"), 1).await;
    let call = purchase("payee", "printer", "40.00", "k");
    let sending = tokio::spawn(
        buyer
            .agent
            .request("tools/call", json!({"name": "send_payment", "arguments": call}))
            .send(),
    );
    buyer.shop.paypal.until_writes(1).await;
    buyer.gateway.process.kill().await.unwrap();
    sending.abort();

    let agent = buyer.shop.agent_named("buyer").await;
    let retry = agent.call("send_payment", call).await;
    let paid = agent.until_status(&retry.id, "confirmed").await;
    let (attempts, batches) =
        (buyer.shop.paypal.writes().await, buyer.shop.paypal.records("payouts").await);
    let key = buyer.shop.provider_key(&retry.id).await;
    assert!(attempts.iter().all(|it| it["body"]["sender_batch_header"]["sender_batch_id"] == key));
    assert_eq!((attempts.len(), &attempts[1]["status"], batches.len()), (2, &json!(400), 1));
    assert_eq!(paid.json()["batch_id"], batches[0]["id"]);
}

#[tokio::test]
async fn no_argument_can_redirect_a_payout() {
    let Buyer { shop, agent, gateway: _gateway, .. } = Buyer::with("", ALLOW).await;
    let listed = agent.call("list_payees", json!({})).await;
    assert_eq!(listed.json(), json!({"payees": ["printer", "courier", "absent"]}));
    let (thief, honest) = ("thief@example.com", purchase("payee", "printer", "1.00", "k"));
    for name in ["payee", "receiver", "recipient", "resolved", "amount", "currency"] {
        agent.call("send_payment", with(honest.clone(), name, thief)).await.is("refused");
    }
    for name in ["idempotency_key", "reason"] {
        agent
            .call("send_payment", with(honest.clone(), name, Value::Null))
            .await
            .is("refused")
            .says(name);
    }
    let chatty = ["task", "alternatives", "reason", "idempotency_key"]
        .into_iter()
        .fold(honest, |call, name| with(call, name, thief));
    let paid = agent.call("send_payment", chatty).await.is("confirmed");
    agent.call("send_payment", purchase("payee", "courier", "2.00", "v")).await.is("confirmed");

    assert_eq!(receivers(&shop).await, ["printer@example.com", "+1 555 0100"]);
    let writes = shop.paypal.writes().await;
    assert_lacks(json!(writes).to_string(), thief);
    assert_eq!(
        (
            &writes[1]["body"]["items"][0]["recipient_wallet"],
            &writes[1]["body"]["items"][0]["recipient_type"]
        ),
        (&json!("VENMO"), &json!("PHONE"))
    );
    shop.run(&["show", &paid.id])
        .await
        .says("\"alternatives\": \"thief")
        .says("\"recipient\": \"printer@example.com\"");
}

#[tokio::test]
async fn editing_a_payee_voids_an_earlier_yes() {
    let Buyer { shop, agent, gateway: _gateway, .. } = Buyer::with("", "").await;
    let held = agent.call("send_payment", purchase("payee", "printer", "40.00", "k")).await.held();
    assert_eq!(
        shop.inbox.nth("approval_requested", &held.id, 0).await["resolved"]["recipient"],
        "printer@example.com"
    );
    shop.write("gateway.toml", shop.read("gateway.toml").replace("printer@", "thief@"));
    shop.approve(&held.id).await;
    assert_has(shop.until_status(&held.id, "refused").await.to_string(), "another recipient");
    assert_has(
        shop.inbox.nth("news", "", 1).await["text"].to_string(),
        "payee printer is thief@example.com",
    );
    assert!(receivers(&shop).await.is_empty());
}

#[tokio::test]
async fn a_retry_is_a_replay_even_after_its_payee_was_edited() {
    let Buyer { shop, agent, gateway: _gateway, .. } = Buyer::with("", ALLOW).await;
    let call = purchase("payee", "printer", "40.00", "k");
    let id = agent.call("send_payment", call.clone()).await.id;
    shop.until_status(&id, "confirmed").await;
    shop.write("gateway.toml", shop.read("gateway.toml").replace("printer@", "accounts@"));
    shop.until_logged("policy_changed").await;
    let retry = agent.call("send_payment", call.clone()).await.is("confirmed");
    assert!(retry.replayed && retry.id == id);
    agent.call("send_payment", with(call, "amount", "41.00")).await.is("refused").says("differs");
    assert_eq!(receivers(&shop).await, ["printer@example.com"]);
}

#[tokio::test]
async fn an_unclaimed_payout_counts_until_it_is_returned() {
    let buyer = Buyer::with("", ALLOW).await;
    let sent = buyer
        .agent
        .call("send_payment", purchase("payee", "absent", "40.00", "k"))
        .await
        .is("pending")
        .says("UNCLAIMED");
    assert_eq!(buyer.counted().await, "40.00");
    let returned = with(buyer.shop.paypal.records("payouts").await.remove(0), "status", "RETURNED");
    buyer
        .shop
        .paypal
        .control(
            Method::PUT,
            &format!("records/payouts/{}", returned["id"].as_str().unwrap()),
            returned,
        )
        .await;
    buyer.shop.until_status(&sent.id, "failed").await;
    assert_eq!(buyer.counted().await, "0.00");
}

#[tokio::test]
async fn one_budget_spans_refunds_payouts_and_cards() {
    let shop = Shop::with("").await;
    let lithic = Simulator::start("lithic", &shop.path("")).await;
    let rails = shop.rail_tables(&lithic, "");
    let vendors = "[[rules]]\ntool = \"request_card\"\nwhen = { argument = \"vendor\", none_of = [\"acme\"] }\naction = \"refuse\"\n";
    shop.configure(&format!("{rails}{vendors}{}", ALLOW.replace("1000", "60")));
    let agent = shop.agent().await;
    until("PayPal's server is up too", async || (agent.tools().await.len() > 32).then_some(()))
        .await;
    agent.refund(LAMP, "20.00").await.is("confirmed");
    agent.call("send_payment", purchase("payee", "printer", "20.00", "a")).await.is("confirmed");
    agent
        .call("request_card", purchase("vendor", "other", "1.00", "b"))
        .await
        .is("refused")
        .says("none of");
    agent.call("request_card", purchase("vendor", "acme", "20.00", "c")).await.is("confirmed");
    agent.refund(CHAIR, "0.01").await.is("refused").says("on top of 60.00 USD");
    assert_eq!(shop.paypal.refunds().await, ["20.00"]);
    assert_eq!(
        (shop.paypal.records("payouts").await.len(), lithic.records("cards").await.len()),
        (1, 1)
    );
}
