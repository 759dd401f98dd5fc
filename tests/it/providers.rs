//! One contract for every provider that has facts. Each test runs on PayPal's simulator and on Stripe's.

use crate::support::*;

macro_rules! on_each_provider {
    ($($(#[$slow:meta])? $test:ident),+ $(,)?) => {
        mod paypal {
            $(#[tokio::test] $(#[$slow])? async fn $test() { super::$test(super::Provider::PayPal).await })+
        }
        mod stripe {
            $(#[tokio::test] $(#[$slow])? async fn $test() { super::$test(super::Provider::Stripe).await })+
        }
    };
}

on_each_provider!(
    a_refund_by_hand_voids_a_yes_that_did_not_know_of_it,
    a_refund_by_hand_holds_its_twin_and_no_other_amount,
    parts_wait_for_a_held_whole_which_is_asked_again_if_they_pay,
    the_card_names_the_sale_and_a_lower_amount_is_what_is_paid,
    rules_and_budgets_rest_on_the_facts,
    what_cannot_be_refunded_is_refused,
    a_lost_reply_is_settled_and_pays_once,
    a_pending_refund_is_followed_and_can_be_made_again_if_it_fails,
    a_ticket_leads_to_its_payment,
    an_agent_for_one_customer_reaches_only_their_payments,
    #[ignore = "slow, so .ci/run runs it"]
    the_books_hold_what_left_outside_the_gateway,
    rules_are_suggested_from_the_providers_own_refunds,
    the_selftest_passes,
);

/// A shop with the shipped rules, and a sale of 240.00 USD to Ana.
async fn selling(provider: Provider) -> (Shop, Agent, String) {
    let shop = Shop::on(provider, provider.shipped_policy()).await;
    shop.provider().set("reporting_lag_seconds", 0).await;
    let sale = json!({"payer": "ana", "name": "Ana Souza", "amount": "240.00 USD", "item": "Chair", "invoice": "INV-77"});
    let (payment, agent) = (shop.provider().sell_as(sale).await, shop.agent().await);
    (shop, agent, payment)
}

async fn a_refund_by_hand_voids_a_yes_that_did_not_know_of_it(provider: Provider) {
    let (shop, agent, payment) = selling(provider).await;
    let id = provider.refund(&agent, &payment, "80.00").await.held().id;
    shop.inbox.nth("approval_requested", &id, 0).await;
    shop.provider().refund_by_hand(&payment, "80.00").await;
    shop.approve(&id).await;

    let again = shop.inbox.nth("approval_requested", &id, 1).await;
    assert!(again["text"].as_str().unwrap().starts_with("80.00 USD of this payment"), "{again}");
    assert_has(again["text"].to_string(), "80.00 USD was refunded outside");
    assert_eq!(again["facts"]["refunded"], "80.00 USD");
    assert_eq!(shop.provider().refunds().await, ["80.00"]);
    let first_yes = shop.until_logged("approved").await;
    assert_eq!(first_yes["attached"]["facts"]["value"]["refunded"], "0.00 USD");

    shop.approve_with_nth_code(&id, 1).await.ok();
    shop.until_status(&id, "confirmed").await;
    assert_eq!(shop.provider().refunds().await, ["80.00", "80.00"]);
}

async fn a_refund_by_hand_holds_its_twin_and_no_other_amount(provider: Provider) {
    let (shop, agent, payment) = selling(provider).await;
    shop.provider().refund_by_hand(&payment, "20.00").await;
    provider.refund(&agent, &payment, "19.00").await.is("confirmed");
    let id = provider.refund(&agent, &payment, "20.00").await.held().id;
    assert_eq!(shop.reasons(&id).await, ["outside"]);
    let outside = &shop.inbox.nth("approval_requested", &id, 0).await["facts"]["outside"][0];
    assert_eq!(outside["id"], shop.provider().records("refunds").await[0]["id"]);
    assert_eq!(shop.provider().refunds().await, ["20.00", "19.00"]);
}

async fn parts_wait_for_a_held_whole_which_is_asked_again_if_they_pay(provider: Provider) {
    let (shop, agent, payment) = selling(provider).await;
    let other = shop.agent_named("sales").await;
    let whole = provider.refund(&agent, &payment, "49.00").await.held().id;
    let first_code = shop.inbox.code("approval_requested", &whole, 0).await;
    let part = provider.refund(&agent, &payment, "25.00").await.held().id;
    provider.refund(&other, &payment, "24.00").await.held();
    shop.approve(&part).await.ok();
    shop.until_status(&part, "confirmed").await;

    shop.run(&["approve", &whole, "--code", &first_code]).await.exits(1);
    let again = shop.inbox.nth("approval_requested", &whole, 1).await;
    assert_eq!(again["facts"]["refunded"], "25.00 USD");
    assert_eq!(shop.provider().refunds().await, ["25.00"]);
    assert!(shop.events("wrong_code").await.is_empty());
}

async fn the_card_names_the_sale_and_a_lower_amount_is_what_is_paid(provider: Provider) {
    let (shop, agent, payment) = selling(provider).await;
    let id = provider.refund(&agent, &payment, "80.00").await.held().id;
    let card = shop.inbox.nth("approval_requested", &id, 0).await;
    let sale = ["name", "email", "items", "invoice"].map(|name| &card["facts"]["sale"][name]);
    assert_eq!(sale, ["Ana Souza", "ana@example.com", "Chair", "INV-77"]);
    assert_eq!([&card["amount"], &card["facts"]["captured"]], ["80.00 USD", "240.00 USD"]);
    let code = card["code"].as_str().unwrap();
    shop.run(&["approve", &id, "--code", code, "--amount", "40,50"]).await.ok();
    shop.until_status(&id, "confirmed").await;
    assert_eq!(shop.provider().refunds().await, ["40.50"]);
    shop.run(&["verify-log"]).await.ok();
}

async fn rules_and_budgets_rest_on_the_facts(provider: Provider) {
    let share =
        "[[rules]]\ntool = \"create_refund\"\nwhen = { share_above = \"50%\" }\naction = \"ask\"";
    let shop = Shop::on(provider, &format!("{share}\n{}", provider.shipped_policy())).await;
    let (agent, sales) = (shop.agent().await, shop.provider());
    let old = json!({"payer": "dora", "amount": "100 USD", "days_ago": 100});
    let disputed = sales.sell("cleo", "100 USD").await;
    sales.open_dispute(&disputed).await;
    let cases = [
        (sales.sell("ana", "100 USD").await, None),
        (sales.sell("ana", "100 USD").await, None),
        (sales.sell("ana", "100 USD").await, Some("budget")),
        (sales.sell("ben", "30 USD").await, Some("rule")),
        (disputed, Some("disputed")),
        (sales.sell_as(old).await, Some("rule")),
    ];
    for (payment, reason) in cases {
        let id = provider.refund(&agent, &payment, "20.00").await.id;
        assert_eq!(shop.reasons(&id).await, Vec::from_iter(reason));
    }
    assert_eq!(sales.refunds().await, ["20.00", "20.00"]);
}

async fn what_cannot_be_refunded_is_refused(provider: Provider) {
    let shop = Shop::on(provider, &format!("{BANDS}{NO_LIMITS}")).await;
    let (agent, payment) = (shop.agent().await, shop.provider().sell("ana", "30 USD").await);
    shop.provider().refund_by_hand(&payment, "15.00").await;
    let missing = format!("{}X", &payment[..payment.len() - 1]);
    for (payment, reason) in [(&payment, "left"), (&missing, "status")] {
        let id = provider.refund(&agent, payment, "16.00").await.is("refused").id;
        assert!(shop.reasons(&id).await.contains(&reason.to_owned()), "{payment}");
    }
    assert_eq!(shop.provider().writes().await.len(), 1);
}

async fn a_lost_reply_is_settled_and_pays_once(provider: Provider) {
    let (shop, agent, payment) = selling(provider).await;
    for (effect, value) in [(json!("lose_reply"), "10.00"), (json!({"fail_after": 500}), "11.00")] {
        shop.provider().on_next_refund(effect).await;
        let id = provider.refund(&agent, &payment, value).await.id;
        let made = shop.provider().records("refunds").await.pop().unwrap();
        assert_eq!(shop.until_status(&id, "confirmed").await["provider_id"], made["id"]);
        assert!(!agent.status(&id).await.is_error);
    }
    assert_eq!(shop.provider().refunds().await, ["10.00", "11.00"]);
}

async fn a_pending_refund_is_followed_and_can_be_made_again_if_it_fails(provider: Provider) {
    let (shop, agent, payment) = selling(provider).await;
    shop.provider().on_next_refund(json!("pending")).await;
    let call = with(provider.arguments(&payment, "20.00"), "idempotency_key", "ticket");
    let id = agent.call(provider.tool(), &call).await.is("pending").id;
    shop.provider().fail_latest_refund().await;
    assert_eq!(shop.inbox.nth("alert", &id, 0).await["status"], "failed");
    agent.call(provider.tool(), &call).await.is("confirmed");
    assert_eq!(shop.provider().refunds().await, ["20.00", "20.00"]);
}

async fn a_ticket_leads_to_its_payment(provider: Provider) {
    let (shop, agent, payment) = selling(provider).await;
    let id = provider.refund(&agent, &payment, "20.00").await.is("confirmed").id;
    shop.until_indexed().await;
    for query in [" ANA@Example.com", "inv-77", &payment, &payment.to_lowercase()] {
        let [found] = &agent.find(query).await[..] else { panic!("{query}") };
        let shown = [&found["payment_id"], &found["left"], &found["calls"][0]["id"]];
        assert_eq!(shown, [&*payment, "220.00 USD", &id], "{query}");
    }
    assert!(agent.find("nobody@example.com").await.is_empty());
}

async fn an_agent_for_one_customer_reaches_only_their_payments(provider: Provider) {
    let (shop, _gateway, own) = selling(provider).await;
    let other = shop.provider().sell("ben", "100 USD").await;
    shop.until_indexed().await;
    let agent =
        Agent::start(&mut shop.service(&["serve", "--no-shell", "--customer", "Ana@example.com"]))
            .await;
    assert_eq!(Vec::from_iter(agent.find("").await.iter().map(|it| &it["payment_id"])), [&*own]);
    assert!(agent.find(&other).await.is_empty());
    provider.refund(&agent, &other, "5.00").await.is("refused");
    provider.refund(&agent, &own, "6.00").await.is("confirmed");
    assert_eq!(shop.provider().refunds().await, ["6.00"]);
}

async fn the_books_hold_what_left_outside_the_gateway(provider: Provider) {
    let (shop, agent, payment) = selling(provider).await;
    provider.refund(&agent, &payment, "20.00").await.is("confirmed");
    shop.provider().refund_by_hand(&payment, "35.00").await;
    let by_hand = shop.provider().records("refunds").await[1]["id"].take();
    until("the refund by hand is booked", async || {
        shop.events("outside").await.into_iter().find(|it| it["provider_id"] == by_hand)
    })
    .await;
    assert!(shop.events("outside").await.iter().all(|it| it["amount"] != "20.00 USD"));
    assert_has(shop.run(&["report"]).await.ok().out, "35.00");
    let compared = shop.run(&["reconcile", "--json"]).await.exits(1).out;
    assert_has(&compared, "\"matched\":1");
    assert_has(&compared, by_hand.as_str().unwrap());
    assert_eq!(compared.matches("outside_gateway").count(), 1);
}

async fn rules_are_suggested_from_the_providers_own_refunds(provider: Provider) {
    let shop = Shop::on(provider, BANDS).await;
    let payment = shop.provider().sell("ana", "1000 USD").await;
    shop.run(&["init", "--ledger"]).await.ok();
    for day in 0..40 {
        shop.provider().refund_by_hand(&payment, "10.00").await;
        shop.provider().age_latest_refund(day + 1).await;
    }
    assert_eq!(shop.run(&["policy", "suggest", "--json"]).await.ok().json()[0]["refunds"], 40);
}

async fn the_selftest_passes(provider: Provider) {
    let mut shop = Shop::on(provider, "").await;
    shop.channels.clear();
    shop.configure(BANDS);
    shop.run(&["selftest"]).await.ok();
    assert_eq!(shop.provider().refunds().await, ["1.00", "2.00"]);
}
