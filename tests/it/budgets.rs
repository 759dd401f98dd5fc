//! Rules and budgets.

use futures_util::future::join_all;

use crate::support::*;

fn budget(lines: &str) -> String {
    format!(
        "{BANDS}\n[[budgets]]\ntool = \"create_refund\"\nover = \"refuse\"\n{lines}\n{NO_LIMITS}"
    )
}

#[tokio::test]
async fn fifty_racing_refunds_never_overspend() {
    let shop = Shop::with(&budget("window = \"24h\"\namount = \"100.00 USD\"")).await;
    let agents: [Agent; 2] = tokio::join!(shop.agent_named("a"), shop.agent_named("b")).into();
    let captures = join_all((0..50).map(|_| shop.paypal.sell("buyer", "20 USD"))).await;

    let answers = join_all(
        captures.iter().enumerate().map(|(n, capture)| agents[n % 2].refund(capture, "7.00")),
    )
    .await;

    assert_eq!(answers.iter().filter(|answer| answer.status == "refused").count(), 36);
    assert_eq!(shop.paypal.refunds().await, ["7.00"; 14]);
}

#[tokio::test]
async fn ten_and_twenty_cents_fit_thirty() {
    let shop = Shop::with(&budget("window = \"24h\"\namount = \"0.30 USD\"")).await;
    let agent = shop.agent().await;
    agent.refund(LAMP, "0.10").await.is("confirmed");
    agent.refund(LAMP, "0.20").await.is("confirmed");
    agent
        .refund(LAMP, "0.01")
        .await
        .is("refused")
        .says("0.01 USD on top of 0.30 USD is over the budget of 0.30 USD");
    assert_eq!(shop.paypal.refunds().await, ["0.10", "0.20"]);
}

#[tokio::test]
async fn budgets_count_per_agent_and_per_target() {
    let per_target = "[[budgets]]\nper = \"target\"\nwindow = \"1h\"\ncalls = 1";
    let shop = Shop::with(&budget(&format!(
        "per = \"agent\"\nwindow = \"1h\"\namount = \"10 USD\"\n{per_target}"
    )))
    .await;
    let (a, b) = tokio::join!(shop.agent_named("a"), shop.agent_named("b"));
    a.refund(LAMP, "10.00").await.is("confirmed");
    a.refund(CHAIR, "1.00").await.is("refused").says("per agent");
    b.refund(LAMP, "2.00").await.held().says("1 call on top of 1 call");
    b.refund(CHAIR, "3.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["10.00", "3.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn the_window_rolls_but_an_unsettled_refund_never_ages_out() {
    let shop = Shop::with(&budget("window = \"8s\"\namount = \"10 USD\"")).await;
    let agent = shop.agent().await;
    shop.paypal.on_next_refund(json!("pending")).await;
    assert!(!agent.refund(LAMP, "4.00").await.is("pending").is_error);
    agent.refund(CHAIR, "6.00").await.is("confirmed");

    let check = json!({"tool": "create_refund", "arguments": refund(DESK, "6.00")});
    let passes = async || {
        agent.call("countersign_check", &check).await.text.contains("would pass").then_some(())
    };
    agent.call("countersign_check", &check).await.says("on top of 10.00 USD");
    until("the $6 ages out", passes).await;
    agent.refund(DESK, "6.01").await.is("refused").says("on top of 4.00 USD");
}

#[tokio::test]
async fn bands_are_inclusive_and_per_currency() {
    let shop = Shop::with(
        r#"[[rules]]
        tool = "create_refund"
        allow_up_to = ["25 USD", "1000 JPY"]
        refuse_above = ["500 USD", "5000 JPY"]
        [limits]
        breaker = "off""#,
    )
    .await;
    let agent = shop.agent().await;
    let priced = |capture: &str, value: &str, code: &str| {
        json!({
            "capture_id": capture, "amount": {"currency_code": code, "value": value},
        })
    };
    agent.refund(DESK, "25.00").await.is("confirmed");
    agent.refund(DESK, "25.01").await.held();
    agent.refund(DESK, "500.00").await.held();
    agent.refund(DESK, "500.01").await.is("refused").says("500.01 USD is above the 500.00 USD");
    agent.call("create_refund", priced("CAPTURE0000000007", "1000", "JPY")).await.is("confirmed");
    agent
        .call("create_refund", priced("CAPTURE0000000006", "1.00", "EUR"))
        .await
        .is("refused")
        .says("nothing about EUR");

    assert_eq!(shop.paypal.refunds().await, ["25.00", "1000"]);
}

#[tokio::test]
async fn rules_can_hide_tools_and_hold_reads() {
    let policy = r#"
        [[rules]]
        tool = "create_refund"
        refuse_above = "500 USD"
        [[rules]]
        tool = "get_order"
        action = "ask"
        [[rules]]
        tool = "*_dispute*"
        agent = "support"
        action = "refuse""#;
    let shop = Shop::with_upstream("unmatched = \"refuse\"", policy).await;
    let agent = shop.agent().await;
    let listed =
        json!(agent.tools().await.iter().map(|tool| &tool["name"]).collect::<Vec<_>>()).to_string();
    assert_has(&listed, "create_refund");
    assert_lacks(&listed, "dispute");
    assert_lacks(&listed, "pay_order");

    agent
        .call("pay_order", json!({"id": "ORDER000000000011"}))
        .await
        .is("refused")
        .says("no rule permits");
    assert!(agent.call("list_disputes", json!({})).await.says("refused this read").is_error);
    // A cap alone lets nothing through.
    agent.refund(LAMP, "1.00").await.held();
    let read = agent.call("get_order", json!({"id": "ORDER000000000001"})).await.held();
    assert!(shop.paypal.writes().await.is_empty());

    shop.approve(&read.id).await.ok();
    assert_eq!(agent.until_status(&read.id, "confirmed").await.json()["id"], "ORDER000000000001");
}
