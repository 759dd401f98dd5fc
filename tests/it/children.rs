//! The gateway keeps the keys, and looks after its children.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn secrets_and_codes_reach_no_child_message_log_or_file() {
    let (secret, key) = ("client-secret-5b1f0c", "audit-key-9d2e7a41c3b8");
    let live = "environment = \"live\"\nclient_id = \"id\"\nclient_secret = { env = \"PAYPAL_CLIENT_SECRET\" }";
    let mut shop = Shop::with_stock_server("").await;
    // The shell writes down what it was started with, then becomes PayPal's server.
    let spy = shop
        .upstream
        .replace("[", r#"["sh", "-c", "(env; echo \"$@\") > child.env; exec \"$@\"", "sh", "#);
    shop.upstream = format!("{spy}\n{live}");
    shop.configure(BANDS);
    shop.env.push(("PAYPAL_CLIENT_SECRET", secret.into()));
    shop.run(&["serve"]).await.exits(2).says("a live upstream needs an audit key");
    shop.run(&["init", "--ledger"]).await.ok();
    shop.env.extend([("COUNTERSIGN_AUDIT_KEY", key.into()), ("UNRELATED", "x".into())]);

    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await;
    shop.approve(&held.id).await.ok();
    agent.until_status(&held.id, "confirmed").await;
    // On this failure PayPal's server prints the whole request, with its token.
    shop.paypal.inject("GET */products", json!("lose_reply"), 1).await;
    assert!(agent.call("list_products", json!({})).await.is_error);
    until("the child's output is logged", async || {
        shop.read("gateway.log").contains("Bearer [secret]").then_some(())
    })
    .await;

    let (code, token) =
        (shop.inbox.code("approval_requested", &held.id, 0).await, shop.paypal.token().await);
    let child = shop.read("child.env");
    assert_has(&child, &format!("PAYPAL_ACCESS_TOKEN={token}"));
    assert_has(&child, "PAYPAL_ENVIRONMENT=PRODUCTION");
    assert_eq!(child.matches(&token).count(), 1);
    let ours = [
        agent.transcript(),
        shop.everything_written().await,
        shop.run(&["log", "--json"]).await.out,
    ]
    .concat();
    for hidden in [secret, key, &code, &code.replace('-', ""), "UNRELATED"] {
        assert!(!child.contains(hidden) && !ours.contains(hidden), "{hidden} got out");
    }
    assert!(!ours.contains(&token));
}

#[tokio::test]
async fn an_agent_cannot_choose_the_providers_idempotency_key() {
    let shop = Shop::with(BANDS).await;
    let call = json!({
        "name": "create_refund", "arguments": refund(LAMP, "5.00"),
        "_meta": {"countersign/request-id": "mine"},
    });
    let answer = Answer::new(&shop.agent().await.request("tools/call", call).await);
    assert_eq!(shop.paypal.writes().await[0]["request_id"], shop.provider_key(&answer.id).await);
}

#[tokio::test]
async fn a_rejected_token_swaps_the_child_without_cutting_calls_in_flight() {
    let shop = Shop::with_stock_server(BANDS).await;
    let agent = shop.agent().await;
    let old = agent.server().unwrap();
    shop.paypal.on_next_refund(json!("hold")).await;
    let in_flight = agent.begin_refund(refund(LAMP, "5.00")).await;
    shop.paypal.until_writes(1).await;

    shop.paypal.control(Method::DELETE, "records/tokens", json!({})).await;
    agent.refund(CHAIR, "6.00").await.is("failed").says("token");
    agent.refund(CHAIR, "6.00").await.is("confirmed");
    assert!(is_alive(old));
    shop.paypal.release().await;
    Answer::new(&in_flight.await.unwrap()).is("confirmed");
    until("the old child is gone", async || (!is_alive(old)).then_some(())).await;

    shop.paypal.control(Method::DELETE, "records/tokens", json!({})).await;
    assert_eq!(
        agent.call("get_order", json!({"id": "ORDER000000000001"})).await.json()["status"],
        "COMPLETED"
    );
    assert_eq!(shop.paypal.refunds().await, ["5.00", "6.00"]);
}

#[tokio::test]
async fn a_token_is_renewed_without_waiting_for_a_rejection() {
    let shop = Shop::with_stock_server(BANDS).await;
    shop.paypal.set("token_seconds", 5).await;
    let lengthen = async {
        until("it has a token", async || shop.paypal.records("tokens").await.pop()).await;
        shop.paypal.set("token_seconds", 3600).await;
    };
    let (agent, ()) = tokio::join!(shop.agent(), lengthen);
    let is_ready_again =
        async || (shop.read("gateway.log").matches("is ready").count() > 1).then_some(());
    until("the child is swapped", is_ready_again).await;

    agent.refund(LAMP, "5.00").await.is("confirmed");
    assert!(shop.paypal.records("requests").await.iter().all(|request| request["status"] != 401));
}

#[tokio::test]
async fn a_dead_child_is_restarted() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let first = agent.server().unwrap();
    signal(first, "KILL");
    until("there is a new child", async || agent.server().filter(|pid| *pid != first)).await;
    until("a refund passes", async || {
        (agent.refund(LAMP, "5.00").await.status == "confirmed").then_some(())
    })
    .await;
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

#[tokio::test]
async fn no_child_outlives_the_gateway_even_one_that_is_deaf_and_never_starts() {
    let stubborn =
        "[upstreams.deaf]\ncommand = [\"sh\", \"-c\", \"trap '' TERM HUP; sleep 600 & wait\"]";
    let shop = Shop::with(stubborn).await;
    for how in ["KILL", "TERM"] {
        // It answers `initialize` although this upstream never will.
        let agent = Agent::start(&mut shop.service(&["serve"])).await;
        assert_has(agent.initialized["instructions"].to_string(), "idempotency_key");
        let family = until("the children have started", async || {
            let children: Vec<u32> =
                children_of(agent.pid).into_iter().map(|(pid, _)| pid).collect();
            let grandchildren: Vec<u32> =
                children.iter().flat_map(|pid| children_of(*pid)).map(|(pid, _)| pid).collect();
            (agent.server().is_some() && !grandchildren.is_empty())
                .then(|| [children, grandchildren].concat())
        })
        .await;
        signal(agent.pid, how);
        until("they are all gone", async || {
            (!family.iter().any(|pid| is_alive(*pid))).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn faults_at_the_start_name_their_fix() {
    let mut shop = Shop::with("").await;
    Ran::of(shop.command(&["check"]).env("PATH", "/nowhere"))
        .await
        .exits(1)
        .says("install Node.js 20");
    shop.paypal.inject("POST */token", json!({"reject": 401}), 99).await;
    shop.run(&["check"]).await.exits(1).says("PayPal rejected client_id and client_secret");

    shop.upstream =
        "environment = \"sandbox\"\nclient_id = \"id\"\nclient_secret = { env = \"UNSET\" }".into();
    shop.configure("");
    shop.run(&["serve"]).await.exits(2).says("gateway.toml:9:").says("UNSET is empty or not set");
    shop.run(&["pending"]).await.ok();
}
