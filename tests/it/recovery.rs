//! Unsettled calls end without a person where that is safe, and `reconcile` finds the rest.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn a_lost_call_is_resent_under_the_same_request_id() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    for (capture, fault) in [
        (LAMP, json!("lose_reply")),
        (CHAIR, json!("lose_request")),
        (DESK, json!({"fail_after": 500})),
    ] {
        shop.paypal.on_next_refund(fault).await;
        let lost = agent.refund(capture, "5.00").await.is("unknown");
        assert_eq!(agent.until_status(&lost.id, "confirmed").await.json()["status"], "COMPLETED");
        let attempts: Vec<_> = shop
            .paypal
            .writes()
            .await
            .into_iter()
            .filter(|it| it["body"]["capture_id"] == capture)
            .collect();
        let key = shop.provider_key(&lost.id).await;
        assert!(
            attempts.len() == 2 && attempts.iter().all(|it| it["request_id"] == key),
            "{attempts:?}"
        );
        assert_has(
            shop.inbox.nth("news", &lost.id, 0).await["text"].to_string(),
            "no longer unknown",
        );
    }
    assert_eq!(shop.paypal.refunds().await, ["5.00"; 3]);
}

#[tokio::test]
async fn an_error_on_a_resend_proves_nothing() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.on_next_refund(json!("lose_reply")).await;
    shop.paypal.inject("POST */refund", json!({"reject": 422}), 1000).await;
    let lost = agent.refund(LAMP, "5.00").await;
    assert_eq!(shop.until_logged("inconclusive").await["outcome"], "failed");
    agent.status(&lost.id).await.is("unknown");
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

/// Each of these is looked at again, which the `evidence` entry shows, and is not resent.
#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn nothing_is_resent_in_a_halt_after_an_hour_or_without_the_key() {
    let this_century = (r#""at":"20"#, r#""at":"19"#);
    let edits = [None, Some(this_century), Some((r#""keyed":true"#, r#""keyed":false"#))];
    let try_after = async |edit| {
        let shop = Shop::with(BANDS).await;
        let agent = shop.agent().await;
        shop.paypal.set("listing_lag_seconds", 3600).await;
        shop.paypal.on_next_refund(json!("hold")).await;
        agent.begin_refund(refund(LAMP, "5.00")).await;
        shop.paypal.until_writes(1).await;
        match edit {
            Some((from, to)) => {
                shop.sql(&format!("UPDATE intents SET record = replace(record, '{from}', '{to}')"))
                    .await
            }
            None => drop(shop.run(&["halt"]).await.ok()),
        }
        signal(agent.server().unwrap(), "KILL");

        shop.until_logged("evidence").await;
        assert_eq!(shop.paypal.writes().await.len(), 1);
    };
    futures_util::future::join_all(edits.map(try_after)).await;
}

#[tokio::test]
async fn a_tool_that_the_profile_does_not_mark_safe_is_not_resent() {
    let shop = Shop::with("[[rules]]\ntool = \"*\"\naction = \"allow\"").await;
    let agent = shop.agent().await;
    shop.paypal.inject("POST *", json!("lose_reply"), 2).await;
    let claim = agent
        .call("accept_dispute_claim", json!({"dispute_id": "PP-D-1001", "note": "ok"}))
        .await
        .is("unknown");
    let later = agent.refund(LAMP, "5.00").await.is("unknown");
    agent.until_status(&later.id, "confirmed").await;
    agent.status(&claim.id).await.is("unknown");
    let writes = shop.paypal.writes().await;
    assert_eq!(writes.iter().filter(|it| it["path"].to_string().contains("disputes")).count(), 1);
}

#[tokio::test]
async fn the_stock_server_confirms_only_on_an_unambiguous_match() {
    let shop = Shop::with_stock_server(BANDS).await;
    let agent = shop.agent().await;
    let lose = async |fault: &str, capture| {
        shop.paypal.on_next_refund(json!(fault)).await;
        agent.refund(capture, "5.00").await.is("unknown").id
    };
    let evidence = async |id: &str, words: &str| {
        until("there is evidence", async || {
            shop.run(&["show", id]).await.out.contains(words).then_some(())
        })
        .await;
        agent.status(id).await.is("unknown");
    };

    let found = lose("lose_reply", LAMP).await;
    agent
        .until_status(&found, "confirmed")
        .await
        .says(shop.paypal.records("refunds").await[0]["id"].as_str().unwrap());

    // An equal refund from before the call is not the call's.
    shop.paypal.refund_directly(&refund(CHAIR, "5.00"), None).await;
    let twin = agent.refund(CHAIR, "5.00").await.held().id;
    shop.paypal.on_next_refund(json!("lose_request")).await;
    shop.approve(&twin).await.ok();
    evidence(&twin, "does not prove").await;

    shop.paypal.set("listing_lag_seconds", 3600).await;
    let doubtful = lose("lose_reply", DESK).await;
    shop.paypal.refund_directly(&refund(DESK, "5.00"), None).await;
    shop.paypal.set("listing_lag_seconds", 0).await;
    evidence(&doubtful, "none is certainly").await;
    assert_eq!(shop.paypal.writes().await.len(), 5);
}

#[tokio::test]
async fn a_pending_refund_is_followed_and_a_failed_one_frees_its_budget() {
    let shop = Shop::with(&format!(
        "{BANDS}[[budgets]]\nwindow = \"1h\"\namount = \"20 USD\"\nover = \"refuse\""
    ))
    .await;
    let agent = shop.agent().await;
    for (end, status) in [("FAILED", "failed"), ("COMPLETED", "confirmed")] {
        shop.paypal.on_next_refund(json!("pending")).await;
        let pending = agent.refund(LAMP, "20.00").await.is("pending");
        agent.refund(CHAIR, "1.00").await.is("refused");
        let record = with(shop.paypal.records("refunds").await.pop().unwrap(), "status", end);
        shop.paypal
            .control(
                Method::PUT,
                &format!("records/refunds/{}", record["id"].as_str().unwrap()),
                record,
            )
            .await;
        assert_eq!(agent.until_status(&pending.id, status).await.is_error, status == "failed");
    }
    assert_eq!(shop.paypal.writes().await.len(), 2);
}

#[tokio::test]
async fn a_held_read_that_gets_no_answer_can_be_made_again() {
    let shop = Shop::with("[[rules]]\ntool = \"list_products\"\naction = \"ask\"").await;
    let agent = shop.agent().await;
    shop.paypal.inject("GET /v1/catalogs/*", json!("lose_reply"), 1).await;
    let id = agent.call("list_products", json!({})).await.held().id;
    shop.approve(&id).await.ok();
    agent.until_status(&id, "failed").await;
    assert_ne!(agent.call("list_products", json!({})).await.held().id, id);
    assert_eq!(shop.paypal.asked().await.len(), 1);
}

#[tokio::test]
async fn an_old_unknown_does_not_explain_a_refund_that_went_round_the_gateway() {
    let shop = Shop::with_stock_server(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.on_next_refund(json!("lose_request")).await;
    agent.refund(LAMP, "24.00").await.is("unknown");
    agent.disconnect().await;
    shop.sql(r#"UPDATE intents SET record = replace(record, '"at":"20', '"at":"19')"#).await;
    shop.paypal.set("reporting_lag_seconds", 0).await;
    shop.paypal.refund_directly(&refund(LAMP, "24.00"), None).await;
    until("it is reported", async || {
        let report = shop.run(&["reconcile", "--since", "1d", "--json"]).await.out;
        report.contains("outside_gateway").then_some(())
    })
    .await;
    assert_eq!(shop.paypal.refunds().await, ["24.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn reconcile_compares_both_ways_across_pages_and_windows() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    for (capture, value) in [(LAMP, "1.00"), (CHAIR, "2.00"), (DESK, "3.00")] {
        agent.refund(capture, value).await.is("confirmed");
    }
    shop.run(&["reconcile", "--since", "1d"]).await.ok().says("3 are too recent");
    shop.paypal.set("reporting_lag_seconds", 0).await;
    until("all three match", async || {
        shop.run(&["reconcile", "--since", "1d"])
            .await
            .out
            .contains("3 match, 0 differ")
            .then_some(())
    })
    .await;

    let put = async |record: Value| {
        shop.paypal
            .control(
                Method::PUT,
                &format!("records/refunds/{}", record["id"].as_str().unwrap()),
                record,
            )
            .await
    };
    let made = shop.paypal.records("refunds").await;
    put(with(made[0].clone(), "create_time", "2020-01-01T00:00:00Z")).await;
    put(with(made[1].clone(), "amount", json!({"currency_code": "USD", "value": "20.00"}))).await;
    let days_ago = |days: i64| {
        (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days)).to_string()
    };
    for (n, days) in std::iter::repeat_n(45, 501).chain([80, 200]).enumerate() {
        put(with(
            with(made[2].clone(), "id", format!("OUTSIDE{n}")),
            "create_time",
            days_ago(days),
        ))
        .await;
    }

    let count = |report: &Value, kind: &str| {
        report[0]["comparison"]["differences"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] == kind)
            .count()
    };
    let report = until("the missing one is old enough", async || {
        Some(shop.run(&["reconcile", "--since", "90d", "--json"]).await.exits(1).json())
            .filter(|it| count(it, "missing_at_provider") == 1)
    })
    .await;
    assert_eq!((count(&report, "outside_gateway"), count(&report, "amount_differs")), (502, 1));
    shop.run(&["reconcile", "--since", "1d"])
        .await
        .exits(1)
        .says("ours 2.00 USD, theirs 20.00 USD")
        .says("is not at the provider");
}
