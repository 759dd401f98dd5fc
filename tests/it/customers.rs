//! An agent that is bound to one customer sees and refunds only theirs.

use crate::{
    books::{refund_in, sell},
    support::*,
};

async fn key_for(shop: &Shop, customer: &str, life: &str) -> String {
    shop.run(&["agent", "add", "support", "--customer", customer, "--expires", life])
        .await
        .ok()
        .out
        .trim()
        .to_owned()
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn with_anothers_ids_it_learns_nothing_and_moves_nothing() {
    let shop = Shop::with(BANDS).await;
    let (own, all) =
        (sell(&shop, json!({"payer": "ann", "amount": "90 USD"})).await, shop.agent().await);
    let theirs = all.refund(LAMP, "5.00").await.is("confirmed");
    let bound = Agent::start(&mut shop.service(&[
        "serve",
        "--agent",
        "support",
        "--customer",
        " Ann@Example.com",
    ]))
    .await;
    let offered = Vec::from_iter(
        bound.tools().await.iter().map(|it| it["name"].as_str().unwrap().to_owned()),
    );
    assert_eq!(offered.iter().filter(|it| !it.starts_with("countersign_")).count(), 5);
    for tool in all
        .tools()
        .await
        .iter()
        .filter(|it| !offered.contains(&it["name"].as_str().unwrap().to_owned()))
    {
        let answer =
            bound.request("tools/call", json!({"name": tool["name"], "arguments": {}})).await;
        assert_has(answer["error"]["message"].as_str().unwrap(), "not offered");
    }

    let (refund_id, none) = (theirs.json()["id"].clone(), "NOSUCH00000000001");
    let calls = [
        ("get_order", json!({"id": "ORDER000000000001"}), json!({"id": none})),
        ("get_refund", json!({"refund_id": refund_id}), json!({"refund_id": none})),
        ("get_dispute", json!({"dispute_id": "PP-D-1001"}), json!({"dispute_id": "PP-D-9999"})),
        (
            "accept_dispute_claim",
            json!({"dispute_id": "PP-D-1001", "note": "ok"}),
            json!({"dispute_id": "PP-D-9999", "note": "ok"}),
        ),
        ("create_refund", refund(LAMP, "5.00"), refund(none, "5.00")),
        ("create_refund", refund(LAMP, "400.00"), refund(none, "400.00")),
    ];
    let ids = regex::Regex::new(r"cs_\w{16}").unwrap();
    for (tool, anothers, missing) in calls {
        let mut told = Vec::new();
        for arguments in [anothers, missing] {
            let dry = bound
                .call("countersign_check", json!({"tool": tool, "arguments": arguments}))
                .await
                .text;
            let real = bound.call(tool, &arguments).await.says("this customer's records").text;
            told.push(ids.replace_all(&(dry + &real), "").into_owned());
        }
        assert_eq!(told[0], told[1]);
    }
    for tool in ["countersign_status", "countersign_cancel"] {
        bound.call(tool, json!({"id": theirs.id})).await.says("you have no intent");
    }
    assert_lacks(bound.call("countersign_list", json!({})).await.text, &theirs.id);
    assert_lacks(bound.transcript(), refund_id.as_str().unwrap());

    bound.call("get_order", json!({"id": own["order"]})).await.says("ann@example.com");
    let paid = bound.call("create_refund", refund_in(&own, "7.00", "USD")).await.is("confirmed");
    bound.call("get_refund", json!({"refund_id": paid.json()["id"]})).await.says("7.00");
    bound.call("countersign_list", json!({})).await.says(&paid.id);
    shop.run(&["show", &paid.id]).await.says("in a conversation with ann@example.com");
    assert_eq!(
        shop.until_logged("submitted").await["attached"]["customer"]["value"],
        "ann@example.com"
    );
    shop.paypal.inject("GET */orders/*", json!({"reject": 500}), 100).await;
    bound.call("create_refund", refund_in(&own, "8.00", "USD")).await.is("refused");
    assert_eq!(shop.paypal.refunds().await, ["5.00", "7.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn many_keys_share_one_budget_and_neither_sessions_nor_idempotency_keys() {
    let shop = Shop::with(&format!("{BANDS}[[budgets]]\nper = \"agent\"\nwindow = \"1h\"\namount = \"25 USD\"\nover = \"refuse\"")).await;
    let gateway = shop.serve_http(&[]).await;
    let mut clients = Vec::new();
    for (payer, status) in [("ann", "confirmed"), ("bob", "confirmed"), ("cy", "refused")] {
        let sale = sell(&shop, json!({"payer": payer, "amount": "90 USD"})).await;
        let key = key_for(&shop, &format!("{payer}@example.com"), "1h").await;
        let client = WebClient::open_session(&gateway.url, &key, "2025-11-25").await;
        let answer = client
            .call(
                "create_refund",
                with(refund_in(&sale, "10.00", "USD"), "idempotency_key", "refund-1"),
            )
            .await
            .is(status);
        clients.push((client, key, sale, answer.id));
    }
    let [(anns, _, sale, id), (_, bobs_key, ..), _] = &clients[..] else { panic!() };
    anns.with_key(bobs_key)
        .call("get_order", json!({"id": sale["order"]}))
        .await
        .says("this customer's records");
    let payer_id = shop.show(id).await["request"]["facts"]["customer"].as_str().unwrap().to_owned();
    WebClient::stateless(&gateway.url, &key_for(&shop, &payer_id, "1h").await)
        .call("get_order", json!({"id": sale["order"]}))
        .await
        .says("ann@");

    let brief = WebClient::stateless(&gateway.url, &key_for(&shop, "dee@example.com", "1s").await);
    until("it expires", async || (brief.status_code().await == 401).then_some(())).await;
    assert_eq!(shop.run(&["agent", "list", "--json"]).await.json().as_array().unwrap().len(), 4);
    shop.run(&["agent", "revoke", "support"]).await.ok();
    assert_eq!((anns.status_code().await, shop.paypal.refunds().await.len()), (401, 2));
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn its_own_refund_is_replayed_while_the_provider_is_down_and_shared_totals_stay_hidden() {
    let shop = Shop::with(shipped_policy()).await;
    shop.agent().await.refund(CHAIR, "17.77").await.is("confirmed");
    let bound = Agent::start(&mut shop.service(&[
        "serve",
        "--agent",
        "support",
        "--customer",
        "buyer1@example.com",
    ]))
    .await;
    let probe = bound
        .call(
            "countersign_check",
            json!({"tool": "create_refund", "arguments": refund(LAMP, "3.00")}),
        )
        .await;
    assert_lacks(probe.says("budget").result.to_string(), "17.77");
    bound.refund(LAMP, "3.00").await.is("confirmed");
    shop.paypal.inject("GET *", json!({"reject": 500}), 100).await;
    assert!(bound.refund(LAMP, "3.00").await.is("confirmed").replayed);
    bound.refund(LAMP, "4.00").await.is("refused");
    assert_eq!(shop.paypal.refunds().await, ["17.77", "3.00"]);
}
