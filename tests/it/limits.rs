//! Limits that stop split refunds and floods, and the halt.

use crate::support::*;

#[tokio::test]
async fn a_customers_budget_spans_their_orders_and_skips_what_a_person_approved() {
    let budget = "[[budgets]]\nper = \"customer\"\ncounts = \"unattended\"\nwindow = \"1h\"\namount = \"30 USD\"\nover = \"refuse\"";
    let shop = Shop::with(&format!("{BANDS}{budget}")).await;
    let agent = shop.agent().await;
    let (first, second) =
        (shop.paypal.sell("same", "200 USD").await, shop.paypal.sell("same", "200 USD").await);
    let large = agent.refund(&first, "80.00").await.held();
    shop.approve(&large.id).await.ok();
    agent.until_status(&large.id, "confirmed").await;

    agent.refund(&first, "20.00").await.is("confirmed");
    agent
        .refund(&second, "10.01")
        .await
        .is("refused")
        .says("on top of 20.00 USD")
        .says("per customer");
    agent.refund(LAMP, "20.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["80.00", "20.00", "20.00"]);
}

#[tokio::test]
async fn a_no_sends_the_target_and_the_agent_to_a_person() {
    let shop = Shop::with(&format!("{BANDS}[limits]\nbreaker_on = ['amount', 'denial']")).await;
    let (greedy, denied, other) = tokio::join!(
        shop.agent_named("greedy"),
        shop.agent_named("denied"),
        shop.agent_named("other")
    );
    greedy.refund(LAMP, "1.001").await.is("refused");
    greedy.refund(LAMP, "1.00").await.is("confirmed");
    greedy.refund(DESK, "900.00").await.is("refused");
    greedy.refund(LAMP, "2.00").await.held().says("refused for its amount");

    let earlier = denied.refund(DESK, "70.00").await.held();
    shop.run(&["deny", &denied.refund(CHAIR, "80.00").await.id]).await.ok();
    denied.refund(LAMP, "3.00").await.held().says("was denied, so this agent's writes");
    other.refund(CHAIR, "4.00").await.held().says("on the same target, was denied");
    other.refund("CAPTURE0000000005", "5.00").await.is("confirmed");
    // The breaker is about new calls, and does not void a yes to an older one.
    shop.approve(&earlier.id).await.ok();
    denied.until_status(&earlier.id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["1.00", "5.00", "70.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn the_breaker_closes_again() {
    let shop =
        Shop::with(&format!("{BANDS}[limits]\nbreaker = \"8s\"\ncalls_per_minute = 'off'")).await;
    let agent = shop.agent().await;
    agent.refund(DESK, "900.00").await.is("refused");
    let check = json!({"tool": "create_refund", "arguments": refund(LAMP, "1.00")});
    agent.call("countersign_check", &check).await.says("refused for its amount");
    until("it closes", async || {
        agent.call("countersign_check", &check).await.text.contains("would pass").then_some(())
    })
    .await;
}

#[tokio::test]
async fn holds_and_calls_are_capped_for_each_agent_across_processes() {
    let shop =
        Shop::with(&format!("{BANDS}[limits]\nheld_per_agent = 2\ncalls_per_minute = 6")).await;
    let (agent, twin, other) = tokio::join!(shop.agent(), shop.agent(), shop.agent_named("other"));
    let paid = agent.refund(LAMP, "1.00").await.is("confirmed");
    agent.refund(DESK, "31.00").await.held();
    twin.refund(DESK, "32.00").await.held();
    twin.refund(DESK, "33.00").await.is("refused").says("already has 2 calls waiting");
    let read = async || twin.call("get_order", json!({"id": "ORDER000000000001"})).await;
    assert!(!read().await.is_error && !read().await.is_error);

    let asked_of_paypal = shop.paypal.records("requests").await.len();
    read().await.says("6 calls for the minute");
    agent.refund(LAMP, "2.00").await.is("refused").says("6 calls for the minute");
    // A retry must never be told that a paid refund was refused.
    assert_eq!(agent.refund(LAMP, "1.00").await.is("confirmed").id, paid.id);
    assert_eq!(shop.paypal.records("requests").await.len(), asked_of_paypal);
    other.refund(DESK, "34.00").await.held();
}

#[tokio::test]
async fn cancelling_makes_room_for_holds_but_not_without_end() {
    let shop = Shop::with(&format!("{BANDS}[limits]\nheld_per_agent = 1")).await;
    let agent = shop.agent().await;
    for value in ["31.00", "32.00"] {
        let id = agent.refund(DESK, value).await.held().id;
        agent.call("countersign_cancel", json!({"id": id})).await.is("cancelled");
    }
    agent.refund(DESK, "33.00").await.is("refused").says("has cancelled 2");
    agent.refund(DESK, "3.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["3.00"]);
}

#[tokio::test]
async fn waiting_for_statuses_cannot_crowd_out_payments() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let wait = json!({"id": agent.refund(DESK, "31.00").await.held().id, "wait_seconds": 50});
    let waits = (0..257).map(|_| Box::pin(agent.call("countersign_status", &wait)));
    let (first, _, others) = futures_util::future::select_all(waits).await;
    first.held();
    assert!(!agent.call("countersign_list", json!({})).await.is_error);
    agent.refund(LAMP, "3.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["3.00"]);
    // The others were still waiting all the while, and now hear how it ended.
    agent.call("countersign_cancel", json!({"id": wait["id"]})).await;
    assert!(futures_util::future::join_all(others).await.iter().all(|it| it.status == "cancelled"));
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_halt_stops_approved_calls_too_until_a_code_lifts_it() {
    let shop = Shop::with(&format!("{BANDS}[approval]\nrecheck = false")).await;
    let (agent, other) = tokio::join!(shop.agent(), shop.agent_named("other"));
    let held = agent.refund(CHAIR, "80.00").await.held();
    shop.run(&["halt", "--agent", "support"]).await.ok();
    shop.approve(&held.id).await.ok().says("waits for `countersign resume`");
    agent.refund(LAMP, "1.00").await.is("refused").says("halted by operator");
    // This one is approved later and runs, so the first has had every chance to.
    let later = other.refund(DESK, "90.00").await.held();
    shop.approve(&later.id).await.ok();
    other.until_status(&later.id, "confirmed").await;
    agent.status(&held.id).await.is("approved").says("halted");

    shop.run(&["halt"]).await.ok();
    other.refund(LAMP, "2.00").await.is("refused").says("All writes were halted");
    assert!(!other.call("list_products", json!({})).await.is_error);
    shop.run(&["resume"]).await.exits(1).says("A fresh code was sent");
    let code = shop.inbox.code("resume_requested", "", 0).await;
    shop.run(&["resume", "--agent", "support", "--code", &code]).await.exits(1).says("wrong");
    shop.run(&["resume", "--code", &code]).await.ok().says("Still in force: Writes by support");
    assert_eq!(shop.paypal.refunds().await, ["90.00"]);

    shop.run(&["resume", "--agent", "support"]).await.exits(1);
    shop.run(&[
        "resume",
        "--agent",
        "support",
        "--code",
        &shop.inbox.code("resume_requested", "", 1).await,
    ])
    .await
    .ok();
    agent.until_status(&held.id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["90.00", "80.00"]);
    assert_eq!((shop.events("halted").await.len(), shop.events("resumed").await.len()), (2, 2));
}

#[tokio::test]
async fn a_halt_works_despite_a_broken_configuration_and_doubts_a_strange_name() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    shop.run(&["halt", "--agent", "suport"]).await.exits(1).says("THIS STOPS NOTHING");
    shop.add_agent("leaked").await;
    let config = shop.read("gateway.toml");
    shop.write("other.toml", "[store]\nurl = \"another.db\"\n[[rules]\nbroken");
    shop.run(&["--config", "other.toml", "halt"]).await.exits(2);
    shop.write("gateway.toml", config + "\n[[rules]\nbroken");
    shop.run(&["agent", "revoke", "leaked"]).await.ok();
    shop.run(&["halt"]).await.ok();
    agent.refund(LAMP, "1.00").await.is("refused").says("halted");
    assert!(shop.paypal.writes().await.is_empty());
}
