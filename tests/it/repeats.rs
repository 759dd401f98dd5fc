//! Retries pay once, and look-alikes go to a person.

use futures_util::future::join_all;

use crate::support::*;

async fn race(agents: &[Agent; 2], arguments: impl Fn(usize) -> Value) -> Vec<Answer> {
    join_all((0..20).map(|n| agents[n % 2].call("create_refund", arguments(n)))).await
}

#[tokio::test]
async fn twenty_calls_across_two_processes_make_one_refund() {
    let shop = Shop::with(BANDS).await;
    let agents: [Agent; 2] = tokio::join!(shop.agent(), shop.agent()).into();

    let identical = race(&agents, |_| refund(LAMP, "10.00")).await;
    assert!(identical.iter().all(|answer| answer.id == identical[0].id));
    assert_eq!(identical.iter().filter(|answer| answer.replayed).count(), 19);

    let reworded =
        race(&agents, |n| with(refund(CHAIR, "11.00"), "note_to_payer", format!("sorry {n}")))
            .await;
    let rekeyed =
        race(&agents, |n| with(refund(DESK, "12.00"), "idempotency_key", format!("key-{n}"))).await;
    for answers in [reworded, rekeyed] {
        assert_eq!(
            answers.iter().filter(|answer| answer.status == "awaiting_approval").count(),
            19
        );
    }
    assert_eq!(shop.paypal.refunds().await, ["10.00", "11.00", "12.00"]);
    assert_eq!(shop.paypal.writes().await.len(), 3);
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn a_key_names_one_call_for_good() {
    let shop = Shop::with(&format!("{BANDS}[approval]\nretry_window = \"1ms\"")).await;
    let agent = shop.agent().await;
    let keyed = |value| with(refund(LAMP, value), "idempotency_key", "ticket-7");

    agent.call("create_refund", keyed("5.001")).await.is("refused");
    let first =
        agent.call("create_refund", with(keyed("5.00"), "reason", "late")).await.is("confirmed");
    agent
        .call("create_refund", keyed("6.00"))
        .await
        .is("refused")
        .says("differs in \"amount.value\"");
    let replay = agent.call("create_refund", keyed("5.00")).await.says("new idempotency_key");
    assert!(replay.replayed && !replay.is_error);
    assert_eq!((replay.json(), &replay.id), (first.json(), &first.id));
    // With no key, and past the retry window, it is no replay but a look-alike, however it is spelt.
    agent.refund(LAMP, "5.00").await.held().says(&first.id);
    agent.refund(LAMP, "5").await.held().says(&first.id);

    let [sent] = &shop.paypal.writes().await[..] else { panic!("not one write") };
    assert_eq!(sent["body"], refund(LAMP, "5.00"));
    assert_eq!(sent["request_id"], shop.provider_key(&first.id).await);
}

#[tokio::test]
async fn an_agent_sees_only_its_own_intents() {
    let shop = Shop::with(BANDS).await;
    let (first, second) = tokio::join!(shop.agent_named("first"), shop.agent_named("second"));
    let paid = first.refund(LAMP, "5.00").await.is("confirmed");
    let held = first.refund(CHAIR, "80.00").await.held();

    let twin = second.refund(LAMP, "5.00").await.held().says("another agent's call");
    second.status(&paid.id).await.says("you have no intent");
    second.call("countersign_cancel", json!({"id": held.id})).await.says("you have no intent");
    assert_lacks(&twin.text, &paid.id);
    assert_eq!(
        second.call("countersign_list", json!({})).await.json()["intents"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_has(
        shop.inbox.nth("approval_requested", &twin.id, 0).await["findings"].to_string(),
        &paid.id,
    );
    first.status(&held.id).await.held();
}

#[tokio::test]
async fn cancelling_frees_the_key_and_a_dry_run_sends_nothing() {
    let shop = Shop::with_upstream("require_idempotency_key = true", BANDS).await;
    let agent = shop.agent().await;
    let keyed = with(refund(CHAIR, "80.00"), "idempotency_key", "k");
    let tool =
        agent.tools().await.into_iter().find(|tool| tool["name"] == "create_refund").unwrap();
    assert_eq!(tool["inputSchema"]["required"], json!(["capture_id", "idempotency_key"]));
    agent.refund(LAMP, "5.00").await.is("refused").says("needs an idempotency_key");

    let small = with(refund(LAMP, "5.00"), "idempotency_key", "small");
    agent
        .call("countersign_check", json!({"tool": "create_refund", "arguments": small}))
        .await
        .says("would pass");
    let held = agent.call("create_refund", &keyed).await.held();
    let code = shop.inbox.code("approval_requested", &held.id, 0).await;
    assert!(
        !agent.call("countersign_cancel", json!({"id": held.id})).await.is("cancelled").is_error
    );
    shop.run(&["approve", &held.id, "--code", &code]).await.exits(1).says("cancelled");

    let again = agent.call("create_refund", &keyed).await.held();
    assert_ne!(again.id, held.id);
    assert_eq!(agent.call("create_refund", &keyed).await.id, again.id);
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn nothing_from_the_simulator_runs_replays_or_counts_elsewhere() {
    let policy =
        format!("{BANDS}[[budgets]]\nwindow = \"1h\"\namount = \"100 USD\"\nover = \"refuse\"");
    let mut shop = Shop::with(&policy).await;
    let agent = shop.agent().await;
    let keyed = with(refund(LAMP, "20.00"), "idempotency_key", "k");
    agent.call("create_refund", &keyed).await.is("confirmed");
    let held = agent.refund(CHAIR, "30.00").await.held();
    shop.inbox.code("approval_requested", &held.id, 0).await;
    agent.disconnect().await;
    shop.approve(&held.id).await.ok();

    // The sandbox has books of its own.
    shop.paypal.control(reqwest::Method::DELETE, "records/refunds", json!({})).await;
    shop.upstream =
        "environment = \"sandbox\"\nclient_id = \"id\"\nclient_secret = { env = \"PATH\" }".into();
    shop.configure(&policy);
    let agent = shop.agent().await;
    let fresh = agent.call("create_refund", &keyed).await.is("confirmed");
    let rest_of_budget = agent.refund(DESK, "80.00").await.held();
    shop.approve(&rest_of_budget.id).await.ok();
    agent.until_status(&rest_of_budget.id, "confirmed").await;

    assert_eq!(fresh.result["_meta"]["countersign/intent"]["simulated"], false);
    agent.status(&held.id).await.is("approved");
    assert_eq!(shop.paypal.refunds().await, ["20.00", "80.00"]);
}

#[tokio::test]
async fn a_retry_hears_of_the_refund_that_paid_and_not_of_its_denied_twin() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let paid = agent.refund(LAMP, "11.00").await.is("confirmed");
    let twin = agent
        .call("create_refund", with(refund(LAMP, "11.00"), "idempotency_key", "k"))
        .await
        .held();
    shop.run(&["deny", &twin.id]).await.ok();
    assert_eq!(agent.refund(LAMP, "11.00").await.id, paid.id);
}
