//! The bundled child has no token, is confined, and gets only the permitted request made.

use base64::Engine;

use crate::support::*;

/// The script comes in a variable, since a confined child could not read its file.
async fn shop_with_a_bad_child(more: &str) -> Shop {
    let script =
        base64::engine::general_purpose::STANDARD.encode(include_str!("../node/misbehave.js"));
    Shop::with_upstream(
        &format!("env.NODE_OPTIONS = \"--import data:text/javascript;base64,{script}\"\n{more}"),
        BANDS,
    )
    .await
}

fn refund_that(way: &str) -> Value {
    with(refund(LAMP, "5.00"), "note_to_payer", way)
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn whatever_the_child_does_the_ledger_matches_the_providers_books() {
    let ways = [
        ("changes the amount", false),
        ("changes the capture", false),
        ("sends with no call", false),
        ("sends late", false),
        ("reports success without paying", false),
        ("sends twice", true),
        ("pays and reports failure", true),
    ];
    for (way, is_paid) in ways {
        let shop = shop_with_a_bad_child("").await;
        let agent = shop.agent().await;
        let child = agent.server().unwrap();
        let answer = agent.call("create_refund", refund_that(way)).await;
        assert_has(shop.until_logged("alert").await["note"].as_str().unwrap(), "being replaced");
        until("the child is replaced", async || {
            agent.server().filter(|it| *it != child && !is_alive(child))
        })
        .await;
        until("people are told", async || {
            shop.inbox.all().iter().any(|it| it.text.contains("being replaced")).then_some(())
        })
        .await;

        let received = Vec::from_iter(
            shop.paypal
                .writes()
                .await
                .iter()
                .map(|it| (it["body"].clone(), it["request_id"].clone())),
        );
        let key = shop.provider_key(&answer.id).await;
        assert_eq!(received, Vec::from_iter(is_paid.then(|| (refund_that(way), key))), "{way}");
        let (ours, theirs) = (
            shop.show(&answer.id).await,
            shop.paypal.records("refunds").await.pop().unwrap_or_default(),
        );
        assert_eq!(
            (&ours["status"], &ours["provider_id"]),
            (&json!(if is_paid { "confirmed" } else { "failed" }), &theirs["id"]),
            "{way}"
        );
    }
}

#[tokio::test]
async fn a_halt_stops_a_call_that_a_slow_child_still_holds() {
    let shop = shop_with_a_bad_child("").await;
    let agent = shop.agent().await;
    let call = agent.begin_refund(refund_that("waits for a signal")).await;
    until("the child holds it", async || {
        shop.read("gateway.log").contains("waiting for a signal").then_some(())
    })
    .await;
    shop.run(&["halt"]).await.ok();
    signal(agent.server().unwrap(), "USR2");
    Answer::new(&call.await.unwrap()).is("failed").says("halted");
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn an_honest_child_outlives_every_valid_call() {
    let shop = Shop::with("[[rules]]\ntool = 'create_order'\naction = 'allow'").await;
    let agent = shop.agent().await;
    let child = agent.server();
    let search = json!({"transaction_id": "0AB12345CD678901E", "search_months": 130});
    assert!(agent.call("list_transactions", &search).await.is_error);

    let item =
        json!({"name": "Lamp", "quantity": 1, "itemCost": 5, "taxPercent": 0, "itemTotal": 5});
    let order = json!({"currencyCode": "USD", "items": [item], "returnUrl": "", "cancelUrl": ""});
    agent.call("create_order", order).await.is("confirmed");

    // The server passes over a failed search, and would say that there is no such transaction.
    shop.paypal.inject("GET /v1/reporting/*", json!({"reject": 403}), 100).await;
    let before = shop.paypal.records("requests").await.len();
    let refused =
        agent.call("list_transactions", json!({"transaction_id": "0AB12345CD678901E"})).await;
    assert_eq!(refused.json()["status"], 403);
    assert_eq!(shop.paypal.records("requests").await.len(), before + 1);
    assert_eq!((agent.server(), shop.events("alert").await.len()), (child, 0));
}

#[tokio::test]
async fn a_new_token_needs_no_new_child() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let child = agent.server();
    shop.paypal.on_next_refund(json!({"reject": 401})).await;
    agent.refund(LAMP, "5.00").await.is("confirmed");
    shop.paypal.control(reqwest::Method::DELETE, "records/tokens", json!({})).await;
    agent.call("get_order", json!({"id": "ORDER000000000001"})).await.says("PARTIALLY_REFUNDED");
    assert_eq!((agent.server(), shop.paypal.refunds().await.len()), (child, 1));
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn the_token_is_in_no_childs_environment_or_memory() {
    use std::os::unix::fs::FileExt;
    let holds_the_token = async |shop: Shop| {
        let agent = shop.agent().await;
        agent.refund(LAMP, "5.00").await.is("confirmed");
        let (pid, token) = (
            agent.server().unwrap(),
            regex::bytes::Regex::new(&shop.paypal.token().await).unwrap(),
        );
        let (memory, maps) = (
            std::fs::File::open(format!("/proc/{pid}/mem")).unwrap(),
            std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap(),
        );
        maps.lines().filter(|line| line.contains(" rw")).any(|line| {
            let [start, end] = [0, 1]
                .map(|n| u64::from_str_radix(line.split(['-', ' ']).nth(n).unwrap(), 16).unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).is_ok() && token.is_match(&bytes)
        })
    };
    assert!(holds_the_token(Shop::with_stock_server(BANDS).await).await);
    assert!(!holds_the_token(Shop::with(BANDS).await).await);
}

#[tokio::test]
#[ignore = "needs Linux 6.7 or later, with Landlock"]
async fn the_confined_child_reaches_neither_the_keys_nor_the_ledger_nor_the_network() {
    let everything = json!(["key", "ledger", "environ", "write", "start", "connect"]);
    for (setting, worked, note) in
        [("confine = false", everything, "is not confined"), ("", json!([]), "denies it: reading")]
    {
        let shop = shop_with_a_bad_child(setting).await;
        shop.write("audit.key", "secret");
        let (agent, port) = (shop.agent().await, shop.paypal.url.rsplit(':').next().unwrap());
        let answer = agent
            .call(
                "create_refund",
                refund_that(&format!("reaches {} {port}", shop.path("").display())),
            )
            .await;
        let result = &shop.show(&answer.id).await["result"]["content"][0]["text"];
        assert_eq!(result.as_str().unwrap().parse::<Value>().unwrap()["worked"], worked);
        shop.run(&["check"]).await.ok().says(note);
    }
}
