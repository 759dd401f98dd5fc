//! A card can do no more than what was approved, and a hold is not a charge.

use futures_util::future::join_all;

use crate::{payouts::ALLOW, support::*};

#[tokio::test]
async fn a_card_is_capped_made_once_and_shown_only_to_its_agent() {
    let buyer = Buyer::with("", ALLOW).await;
    let Buyer { shop, lithic, agent, .. } = &buyer;
    agent.call("request_card", purchase("vendor", "acme", "0", "zero")).await.is("refused");
    agent.call("request_card", purchase("vendor", "Acme ", "1", "spelt")).await.is("refused");
    lithic.inject("POST /v1/cards", json!("lose_reply"), 1).await;
    let id =
        agent.call("request_card", purchase("vendor", "acme", "20.00", "k")).await.is("unknown").id;
    shop.until_status(&id, "confirmed").await;
    let [card] = &lithic.records("cards").await[..] else { panic!("not one card") };
    assert_eq!(
        (&card["type"], &card["spend_limit"], &card["spend_limit_duration"]),
        (&json!("SINGLE_USE"), &json!(2000), &json!("FOREVER"))
    );

    let collected = agent.call("get_card", json!({"id": id})).await.json();
    assert_eq!((&collected["pan"], &collected["cvv"]), (&card["pan"], &card["cvv"]));
    let other = agent.with_key(&shop.add_agent("other").await);
    other.call("get_card", json!({"id": id})).await.says("you have no card");
    other.call("close_card", json!({"id": id})).await.is("failed");
    lithic.inject("PATCH *", json!({"reject": 401}), 1).await;
    agent.call("close_card", json!({"id": id})).await.is("failed").says("401");
    let methods =
        Vec::from_iter(lithic.writes().await.into_iter().map(|mut it| it["method"].take()));
    assert_eq!(methods, ["POST", "POST", "PATCH"]);

    // A read that is held has its result stored, so this one must then give nothing.
    shop.configure_rails(
        lithic,
        "",
        &format!("{ALLOW}[[rules]]\ntool = \"get_card\"\naction = \"ask\""),
    );
    shop.until_logged("policy_changed").await;
    let held = agent.call("get_card", json!({"id": id})).await.held();
    shop.approve(&held.id).await.ok();
    shop.until_status(&held.id, "failed").await;
    let notices: String = shop.inbox.all().into_iter().map(|it| it.text).collect();
    assert_lacks(shop.everything_written().await + &notices, card["pan"].as_str().unwrap());

    assert_eq!(buyer.counted().await, "20.00");
    agent.call("close_card", json!({"id": id})).await.is("confirmed");
    assert_eq!(
        (buyer.counted().await.as_str(), &lithic.records("cards").await[0]["state"]),
        ("0.00", &json!("CLOSED"))
    );
}

#[tokio::test]
async fn an_unused_card_is_closed_even_after_a_restart() {
    let mut buyer = Buyer::with("card_lifetime = \"2s\"", ALLOW).await;
    buyer.lithic.inject("PATCH *", json!({"reject": 500}), 1000).await;
    let (_, card) = buyer.open_card("acme", "20.00").await;
    until("closing is tried", async || {
        buyer.lithic.writes().await.into_iter().find(|it| it["method"] == "PATCH")
    })
    .await;
    assert_eq!(buyer.ask(&buyer.swipe(&card, "ACME", 100).await).await, "CARD_PAUSED");
    buyer.gateway.process.kill().await.unwrap();

    buyer.lithic.control(reqwest::Method::DELETE, "records/faults", json!({})).await;
    let _worker = buyer.shop.worker();
    buyer.shop.until_logged("card_closed").await;
    assert_eq!(buyer.lithic.records("cards").await[0]["state"], "CLOSED");
}

#[tokio::test]
async fn an_authorization_is_a_yes_only_for_what_was_approved() {
    let buyer = Buyer::with("descriptors = { aws = \"Amazon Web Services*\" }", ALLOW).await;
    let (_, card) = buyer.open_card("aws", "20.00").await;
    let ask = async |card: &str, merchant, cents| {
        buyer.ask(&buyer.swipe(card, merchant, cents).await).await
    };
    assert_eq!(ask(&card, "AWS", 2000).await, "UNAUTHORIZED_MERCHANT");
    assert_eq!(ask(&card, "AMAZON WEB SERVICES", 2001).await, "VELOCITY_EXCEEDED");

    let swipes =
        join_all((0..8).map(|_| buyer.swipe(&card, "Amazon Web Services, Inc.", 2000))).await;
    let answers = join_all(swipes.iter().map(|swipe| buyer.ask(swipe))).await;
    assert_eq!(answers.iter().filter(|answer| *answer == "APPROVED").count(), 1);
    assert_eq!(join_all(swipes.iter().map(|swipe| buyer.ask(swipe))).await, answers);

    let (_, card) = buyer.open_card("acme", "5.00").await;
    assert_eq!(ask(&card, "ACMEVIL", 100).await, "UNAUTHORIZED_MERCHANT");
    assert_eq!(ask(&card, "ACME CASINO", 100).await, "UNAUTHORIZED_MERCHANT");
    let good = buyer.swipe(&card, "ACME.COM", 100).await;
    let forged = with(good.clone(), "body", good["body"].as_str().unwrap().replace("100", "500"));
    let stale = with(
        good.clone(),
        "headers",
        with(good["headers"].clone(), "webhook-timestamp", "1700000000"),
    );
    for bad in [forged, stale, with(good.clone(), "headers", json!({}))] {
        assert_eq!(buyer.deliver("authorize", &bad).await.0, 401);
    }
    assert_eq!(buyer.deliver("events", &good).await.0, 401);
    buyer.shop.run(&["halt"]).await.ok();
    assert_eq!(buyer.ask(&good).await, "CARD_PAUSED");
}

#[tokio::test]
async fn a_charge_that_was_declined_for_time_or_doubt_leaves_the_card_unused() {
    let buyer = Buyer::with("", ALLOW).await;
    let (_, card) = buyer.open_card("acme", "20.00").await;
    let lock = buyer.shop.lock_ledger().await;
    assert_eq!(buyer.ask(&buyer.swipe(&card, "ACME", 2000).await).await, "CARD_PAUSED");
    drop(lock);

    let request = buyer.lithic.client.post(format!("{}/v1/cards", buyer.lithic.url));
    let opened =
        request.header("authorization", "key").json(&json!({"type": "VIRTUAL"})).send().await;
    let stranger = opened.unwrap().json::<Value>().await.unwrap()["token"].take();
    let swipe = buyer.swipe(stranger.as_str().unwrap(), "ACME", 100).await;
    assert_eq!(buyer.ask(&swipe).await, "CARD_PAUSED");
    let declined = buyer.shop.until_logged("card_declined");
    assert_eq!(declined.await["provider_id"], stranger);
    buyer.hold(&card, "ACME", 2000).await;
}

#[tokio::test]
async fn reconcile_releases_a_hold_that_is_older_than_its_period() {
    let buyer = Buyer::with("", ALLOW).await;
    let swipe = buyer.hold(&buyer.open_card("acme", "20.00").await.1, "ACME", 2000).await;
    buyer.event(&swipe, "AUTHORIZATION_EXPIRY", 0).await;
    let old = with(
        buyer.lithic.records("transactions").await.remove(0),
        "created",
        "2020-01-01T00:00:00Z",
    );
    let path = format!("records/transactions/{}", swipe["token"].as_str().unwrap());
    buyer.lithic.control(reqwest::Method::PUT, &path, old).await;
    assert_eq!(buyer.counted().await, "20.00");
    buyer.shop.run(&["reconcile", "--since", "1d"]).await.exits(1).says("are now booked: 1");
    assert_eq!(buyer.counted().await, "0.00");
}

#[tokio::test]
async fn budgets_count_what_is_captured_and_still_held() {
    let buyer = Buyer::with("", ALLOW).await;
    let first = buyer.hold(&buyer.open_card("acme", "200.00").await.1, "ACME", 20_000).await;
    let (cleared, released) = (
        buyer.event(&first, "CLEARING", 15_000).await,
        buyer.event(&first, "AUTHORIZATION_EXPIRY", 0).await,
    );
    for webhook in [&released, &cleared, &released] {
        buyer.deliver("events", webhook).await;
        assert_eq!(buyer.counted().await, "150.00");
    }
    buyer.report(&first, "RETURN", 15_000).await;

    let second = buyer.hold(&buyer.open_card("acme", "100.00").await.1, "ACME", 10_000).await;
    buyer.report(&second, "CLEARING", 6000).await;
    assert_eq!(buyer.counted().await, "100.00");
    buyer.report(&second, "AUTHORIZATION_REVERSAL", 4000).await;
    assert_eq!(buyer.counted().await, "60.00");
    assert!(buyer.shop.events("alert").await.is_empty());
}

#[tokio::test]
async fn a_recurring_card_needs_a_person_and_a_renewed_hold_counts_once() {
    let buyer = Buyer::with("", ALLOW).await;
    let held = buyer
        .agent
        .call("request_card", with(purchase("vendor", "acme", "50.00", "k"), "recurring", true))
        .await
        .held();
    buyer.shop.approve(&held.id).await.ok();
    let card = buyer.shop.until_status(&held.id, "confirmed").await["provider_id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(buyer.lithic.records("cards").await[0]["spend_limit_duration"], "MONTHLY");

    buyer.report(&buyer.hold(&card, "ACME", 5000).await, "AUTHORIZATION_REVERSAL", 5000).await;
    buyer.hold(&card, "ACME", 5000).await;
    assert_eq!(buyer.counted().await, "50.00");
    assert_eq!(buyer.ask(&buyer.swipe(&card, "ACME", 1).await).await, "VELOCITY_EXCEEDED");
}

#[tokio::test]
async fn what_went_round_the_gateway_is_booked_and_raises_an_alert() {
    let buyer = Buyer::with("", ALLOW).await;
    let (id, card) = buyer.open_card("acme", "20.00").await;
    let alert = async |n| buyer.shop.inbox.nth("alert", &id, n).await["text"].to_string();
    buyer.report(&buyer.hold(&card, "ACME", 2000).await, "CLEARING", 2400).await;
    assert_has(alert(0).await, "over its cap");

    // The webhook for this force post is lost.
    buyer.event(&buyer.swipe(&card, "ELSEWHERE", 700).await, "CLEARING", 700).await;
    buyer.shop.run(&["reconcile", "--since", "1d"]).await.exits(1).says("are now booked: 1");
    assert_has(alert(1).await + &alert(2).await, "no authorization");
    assert_eq!(buyer.counted().await, "31.00");
    buyer.shop.run(&["reconcile", "--since", "1d"]).await.ok();

    buyer.agent.call("send_payment", purchase("payee", "printer", "9.00", "k")).await;
    buyer.report(&buyer.swipe(&card, "ACME", 0).await, "RETURN", 9900).await;
    assert_has(alert(3).await, "More has been returned");
    assert_eq!(buyer.counted().await, "9.00");
}

#[tokio::test]
async fn a_newcomer_can_swipe_a_card_and_check_says_whether_the_route_is_enrolled() {
    let buyer = Buyer::with("", ALLOW).await;
    let (id, _) = buyer.open_card("acme", "20.00").await;
    let swipe = async |merchant| {
        buyer
            .shop
            .run(&[
                "simulate",
                "swipe",
                &id,
                "20 USD",
                "--merchant",
                merchant,
                "--capture",
                "15 USD",
                "--gateway",
                &buyer.gateway.url,
            ])
            .await
    };
    swipe("Other").await.exits(1).says("UNAUTHORIZED_MERCHANT");
    swipe("Acme, Inc.").await.ok().says("held 0.00 USD, captured 15.00 USD");
    swipe("Acme, Inc.").await.exits(1).says("CARD_CLOSED");

    buyer.shop.run(&["show", &id]).await.says("20.00 USD at Other (wrong_merchant)");
    buyer.shop.run(&["check"]).await.ok().says("is not enrolled").says("always needs a person");
    let sdk = Ran::of(node("lithic-client.js").args([
        &buyer.lithic.url,
        &format!("https://gateway.example/{}/hooks/cards/authorize", "long".repeat(20)),
    ]))
    .await
    .ok()
    .json();
    assert_eq!(
        sdk,
        json!({
            "type": "SINGLE_USE", "asked": "ACME", "reported": "card_transaction.updated",
            "rejectsForgery": true,
        })
    );
    buyer.shop.run(&["check"]).await.ok().says("is enrolled");
}

/// Prints figures, and judges only the answers.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark, best run alone with --release"]
async fn benchmark_authorizations_under_load() {
    let policy = format!(
        "[[rules]]\ntool = \"*\"\naction = \"allow\"\n{NO_LIMITS}{}reads = \"echo\"",
        fixture_table("fixture", "older")
    );
    let buyer = Buyer::with("", &policy).await;
    let mut swipes = Vec::new();
    for n in 0..600 {
        swipes.push(
            buyer
                .swipe(&buyer.open_card(&format!("v{n}"), "5.00").await.1, &format!("V{n}"), 500)
                .await,
        );
    }
    let measure = async |name: &str, swipes: &[Value]| {
        let mut times = Vec::new();
        for swipe in swipes {
            let began = std::time::Instant::now();
            assert_eq!(buyer.ask(swipe).await, "APPROVED");
            times.push(began.elapsed());
        }
        times.sort();
        println!(
            "{name}: median {:.1?}, p99 {:.1?}",
            times[times.len() / 2],
            times[times.len() * 99 / 100]
        );
    };
    measure("idle", &swipes[..300]).await;
    let load = join_all((0..32).map(async |worker| {
        for n in 0.. {
            buyer
                .agent
                .call(if worker < 8 { "pay" } else { "echo" }, json!({"worker": worker, "n": n}))
                .await;
        }
    }));
    tokio::select! {
        _ = load => {}
        () = measure("with 32 calls in flight", &swipes[300..]) => {}
    }
}

#[tokio::test]
async fn a_check_of_the_card_does_not_use_it_and_optional_fields_may_be_missing() {
    let buyer =
        Buyer::with("account_token = \"00000000-0000-4000-8000-000000000001\"", ALLOW).await;
    buyer.lithic.set("account_holders", 1).await;
    let (id, card) = buyer.open_card("shop", "50.00").await;
    buyer.hold(&card, "SQ *SHOP*#02943", 0).await;
    buyer.lithic.set("no_events", 1).await;
    let swipe = buyer.hold(&card, "SQ *SHOP*#02943", 4000).await;
    buyer.report(&swipe, "CLEARING", 4000).await;
    buyer.shop.run(&["show", &id]).await.ok().says("captured 40.00 USD");
    buyer.shop.run(&["reconcile"]).await.ok();
    assert!(buyer.shop.events("alert").await.is_empty());
}

#[tokio::test]
async fn a_recurring_cards_later_charges_meet_the_budgets() {
    let buyer = Buyer::with("", "[[budgets]]\nwindow = \"24h\"\namount = \"100 USD\"\n[[rules]]\ntool = \"send_payment\"\naction = \"allow\"").await;
    let asked = with(purchase("vendor", "acme", "90.00", "k"), "recurring", true);
    let id = buyer.agent.call("request_card", asked).await.held().id;
    buyer.shop.approve(&id).await.ok();
    let card =
        buyer.shop.until_status(&id, "confirmed").await["provider_id"].as_str().unwrap().to_owned();
    buyer.hold(&card, "ACME", 1000).await;
    buyer
        .agent
        .call("send_payment", purchase("payee", "printer", "80.00", "p"))
        .await
        .is("confirmed");
    assert_eq!(buyer.ask(&buyer.swipe(&card, "ACME", 1001).await).await, "VELOCITY_EXCEEDED");
    buyer.shop.inbox.nth("alert", &id, 0).await;
    buyer.hold(&card, "ACME", 1000).await;
}
