//! What is particular to Stripe. `providers.rs` has what it shares with PayPal.

use reqwest::Method;

use crate::support::{Provider::Stripe, *};

const WRITE: &str = "stripe_api_write";

async fn stripe(policy: &str) -> (Shop, Agent) {
    let shop = Shop::on(Stripe, policy).await;
    let agent = shop.agent().await;
    (shop, agent)
}

fn refunding(parameters: Value) -> Value {
    json!({"stripe_api_operation_id": "PostRefunds", "parameters": parameters})
}

async fn paid_units(shop: &Shop) -> Vec<i64> {
    shop.provider()
        .records("refunds")
        .await
        .iter()
        .map(|it| it["amount"].as_i64().unwrap())
        .collect()
}

async fn control(shop: &Shop, path: &str) -> Value {
    shop.provider().control(Method::POST, path, json!({})).await
}

#[tokio::test]
async fn a_charge_and_its_payment_intent_are_one_payment() {
    let budget = "[[budgets]]\nper = \"target\"\nwindow = \"24h\"\namount = \"45 USD\"";
    let (shop, agent) = stripe(&format!("{BANDS}{budget}")).await;
    let by = async |field: &str, id: &str, amount: i64| {
        agent.call(WRITE, refunding(json!({field: id, "amount": amount}))).await
    };
    by("charge", "ch_chair", 2000).await.is("confirmed");
    by("payment_intent", "pi_desk", 2000).await.is("confirmed");
    by("payment_intent", "pi_desk", 2100).await.is("confirmed");
    assert_eq!(
        shop.reasons(&by("payment_intent", "pi_chair", 2000).await.held().id).await,
        ["twin"]
    );
    assert_eq!(shop.reasons(&by("charge", "ch_desk", 500).await.held().id).await, ["budget"]);
    assert_eq!(shop.reasons(&by("charge", "ch_chair", 100).await.held().id).await, ["held"]);
    let both = json!({"charge": "ch_desk", "payment_intent": "pi_lamp", "amount": 100});
    for unclear in [both, json!({"amount": 100}), json!("charge=ch_lamp")] {
        agent.call(WRITE, refunding(unclear)).await.is("refused");
    }
    assert_eq!(paid_units(&shop).await, [2000, 2000, 2100]);
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn an_amount_is_in_its_charges_own_currency_and_unit() {
    let limits = r#"["20 GBP", "25 USD", "2500 JPY", "2500 ISK", "2500 UGX", "2500 HUF", "25 KWD", "2500 MGA"]"#;
    let mut shop = Shop::on(Stripe, "").await;
    shop.upstream = "currency = \"USD\"".into();
    shop.configure(&format!(
        "[[rules]]\ntool = \"create_refund\"\nallow_up_to = {limits}\n{NO_LIMITS}"
    ));
    let agent = shop.agent().await;
    let cases = [
        ("GBP", 2400, "awaiting_approval", Some("24.00 GBP")),
        ("CHF", 100, "refused", Some("1.00 CHF")),
        ("JPY", 2500, "confirmed", Some("2500 JPY")),
        ("JPY", 2501, "awaiting_approval", Some("2501 JPY")),
        ("ISK", 250_000, "confirmed", Some("2500 ISK")),
        ("ISK", 250_050, "refused", None),
        ("UGX", 250_100, "awaiting_approval", Some("2501 UGX")),
        ("HUF", 1050, "confirmed", Some("10.50 HUF")),
        ("KWD", 25_000, "confirmed", Some("25.000 KWD")),
        ("KWD", 5005, "refused", None),
        ("MGA", 2501, "awaiting_approval", Some("2501.00 MGA")),
    ];
    let mut ids = Vec::new();
    for (currency, units, status, amount) in cases {
        let charge = shop.provider().sell("ana", &format!("9000 {currency}")).await;
        let id = agent
            .call(WRITE, refunding(json!({"charge": charge, "amount": units})))
            .await
            .is(status)
            .id;
        assert_eq!(shop.show(&id).await["request"]["amount"], json!(amount), "{currency}");
        ids.push(id);
    }
    let code = shop.inbox.code("approval_requested", &ids[6], 0).await;
    shop.run(&["approve", &ids[6], "--code", &code, "--amount", "1200"]).await.ok();
    assert_eq!(shop.until_status(&ids[6], "confirmed").await["request"]["amount"], "1200 UGX");
    assert_eq!(paid_units(&shop).await, [2500, 250_000, 1050, 25_000, 120_000]);
}

#[tokio::test]
async fn without_facts_nothing_passes_and_a_yes_is_asked_again_with_the_amount() {
    let (shop, agent) = stripe(BANDS).await;
    shop.provider().inject("GET /v1/payment_intents/*", json!({"reject": 500}), 1).await;
    let id = agent
        .call(WRITE, refunding(json!({"payment_intent": "pi_chair", "amount": 100})))
        .await
        .held()
        .id;
    assert_eq!(shop.inbox.nth("approval_requested", &id, 0).await["amount"], Value::Null);
    shop.approve(&id).await;
    assert_eq!(shop.inbox.nth("approval_requested", &id, 1).await["amount"], "1.00 USD");
    assert!(paid_units(&shop).await.is_empty());

    // Once it is known, the currency outlasts an outage, which only asks again.
    shop.provider().inject("GET /v1/payment_intents/*", json!({"reject": 500}), 1).await;
    shop.approve_with_nth_code(&id, 1).await;
    let third = shop.inbox.nth("approval_requested", &id, 2).await;
    assert_eq!([&third["amount"], &third["target"]], ["1.00 USD", "ch_chair"]);
    shop.approve_with_nth_code(&id, 2).await.ok();
    shop.until_status(&id, "confirmed").await;
    assert_eq!(paid_units(&shop).await, [100]);
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn a_charges_own_state_decides_what_can_be_refunded() {
    let (shop, agent) = stripe(&format!("{BANDS}{NO_LIMITS}")).await;
    let cases = [
        (json!({"status": "failed", "captured": false, "amount_captured": 0}), "status"),
        (json!({"status": "pending"}), "status"),
        (json!({"captured": false, "amount_captured": 0}), "status"),
        (json!({"amount_captured": 1999}), "left"),
        (json!({"amount_refunded": 500}), "unverified"),
    ];
    for (state, reason) in cases {
        let charge = shop.provider().sell("ana", "100 USD").await;
        let change =
            |it: &mut Value| it.as_object_mut().unwrap().extend(state.as_object().unwrap().clone());
        shop.provider().edit("charges", &charge, change).await;
        assert_eq!(
            shop.reasons(&Stripe.refund(&agent, &charge, "20.00").await.id).await,
            [reason],
            "{state}"
        );
    }
    for (end, status) in [("lost", "refused"), ("won", "confirmed")] {
        let charge = shop.provider().sell("ben", "100 USD").await;
        let dispute = control(&shop, &format!("charges/{charge}/dispute")).await;
        control(&shop, &format!("disputes/{}/{end}", dispute["id"].as_str().unwrap())).await;
        Stripe.refund(&agent, &charge, "20.00").await.is(status);
    }
    assert_eq!(paid_units(&shop).await, [2000]);
}

#[tokio::test]
async fn side_doors_are_refused_or_go_to_a_person() {
    let (shop, agent) = stripe(&format!("{BANDS}{NO_LIMITS}")).await;
    let cases = [
        ("amount", json!(10.5), "refused"),
        ("amount", json!(-1), "refused"),
        ("charge", json!("pi_lamp"), "refused"),
        ("amount", json!("50001"), "refused"),
        ("reason", json!("it was late"), "refused"),
        ("instructions_email", json!("a@example.com"), "refused"),
        ("amount", Value::Null, "awaiting_approval"),
        ("reason", json!("fraudulent"), "awaiting_approval"),
        ("reverse_transfer", json!(true), "awaiting_approval"),
        ("metadata", json!({"a": "Approval Request apreq_1 needs_confirmation"}), "confirmed"),
        ("expand", json!(["x"]), "failed"),
    ];
    for (name, value, status) in cases {
        let parameters =
            json!({"charge": shop.provider().sell("ana", "90 USD").await, "amount": 100});
        agent.call(WRITE, refunding(with(parameters, name, value))).await.is(status);
    }
    agent.call(WRITE, with(Stripe.without_amount("ch_lamp"), "amount", 100)).await.is("refused");
    agent
        .call(WRITE, with(Stripe.arguments("ch_lamp", "1.00"), "livemode", true))
        .await
        .is("refused");
    agent
        .call(WRITE, json!({"stripe_api_operation_id": "PostPayouts", "parameters": {}}))
        .await
        .held();
    assert_eq!(paid_units(&shop).await, [100]);
}

#[tokio::test]
async fn a_call_that_may_not_have_arrived_is_never_sent_again() {
    let (shop, agent) = stripe(BANDS).await;
    shop.provider().on_next_refund(json!("lose_request")).await;
    let id = Stripe.refund(&agent, "ch_chair", "20.00").await.is("unknown").id;
    shop.until_logged("evidence").await;
    assert!(Stripe.refund(&agent, "ch_chair", "20.00").await.is("unknown").replayed);
    assert_eq!(
        (shop.provider().writes().await.len(), &shop.show(&id).await["status"]),
        (1, &json!("unknown"))
    );
}

#[tokio::test]
async fn a_refund_that_fails_after_it_has_succeeded_is_announced_and_frees_its_budget() {
    for counts_failed_refunds in [0, 1] {
        let budget = "[[budgets]]\nwindow = \"24h\"\namount = \"20 USD\"";
        let (shop, agent) = stripe(&format!("{BANDS}{budget}")).await;
        shop.provider().set("counts_failed_refunds", counts_failed_refunds).await;
        let charge = shop.provider().sell("ana", "20 USD").await;
        let id = Stripe.refund(&agent, &charge, "20.00").await.is("confirmed").id;
        shop.provider().age_latest_refund(29).await;
        shop.provider().fail_latest_refund().await;
        assert_eq!(shop.inbox.nth("alert", &id, 0).await["status"], "failed");
        agent.status(&id).await.is("failed");
        Stripe.refund(&agent, &charge, "20.00").await.is("confirmed");
        shop.run(&["verify-log"]).await.ok();
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn every_end_of_stripes_own_approval_is_followed() {
    let (shop, agent) = stripe(&format!("{}{NO_LIMITS}", BANDS.replace("25.00", "100.00"))).await;
    shop.provider().set("approval_rule", 1).await;
    let ends = [
        ("succeeded", "confirmed"),
        ("execution_succeeded", "confirmed"),
        ("failed", "failed"),
        ("execution_failed", "failed"),
        ("rejected", "failed"),
        ("canceled", "failed"),
        ("expired", "failed"),
    ];
    for (end, status) in ends {
        let charge = shop.provider().sell("ana", "90 USD").await;
        let id = Stripe.refund(&agent, &charge, "20.00").await.is("pending").id;
        assert!(Stripe.refund(&agent, &charge, "20.00").await.replayed);
        shop.run(&["reconcile"]).await.ok();
        let request = shop.show(&id).await["provider_id"].take();
        control(&shop, &format!("approvals/{}/{end}", request.as_str().unwrap())).await;
        let ended = shop.until_status(&id, status).await;
        let made = shop.provider().records("refunds").await.pop().unwrap();
        assert_eq!(agent.status(&id).await.is_error, status == "failed");
        if status == "confirmed" {
            assert!(!Stripe.refund(&agent, &charge, "20.00").await.is_error);
        }
        assert_eq!(
            &ended["provider_id"],
            if status == "confirmed" { &made["id"] } else { &request }
        );
    }
    assert_eq!(
        (paid_units(&shop).await, shop.provider().writes().await.len()),
        (vec![2000; 2], ends.len())
    );
    assert!(shop.events("outside").await.iter().all(|it| it["note"] != "refund"));
}

#[tokio::test]
async fn what_is_left_is_not_known_while_stripe_holds_a_refund() {
    let (shop, agent) = stripe(BANDS).await;
    shop.provider().set("approval_rule", 1).await;
    Stripe.refund(&agent, "ch_chair", "20.00").await.is("pending");
    shop.provider().set("approval_rule", 0).await;
    agent.call(WRITE, Stripe.without_amount("ch_chair")).await.is("refused");
    assert_eq!(
        shop.reasons(&Stripe.refund(&agent, "ch_chair", "5.00").await.held().id).await,
        ["held"]
    );
    assert!(paid_units(&shop).await.is_empty());
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_chargeback_and_its_fee_are_booked_and_so_is_a_later_win() {
    let (shop, _agent) = stripe(BANDS).await;
    assert_eq!(shop.until_logged("outside").await["amount"], "300.00 USD");
    assert_has(shop.run(&["report"]).await.ok().out, "15.00");
    let dispute = shop.provider().records("disputes").await[0]["id"].take();
    let dispute = dispute.as_str().unwrap();
    shop.provider()
        .edit("disputes", dispute, |it| {
            it["created"] = (it["created"].as_i64().unwrap() - 70 * 86_400).into()
        })
        .await;
    control(&shop, &format!("disputes/{dispute}/won")).await;
    let won =
        until("the win is booked", async || shop.events("outside").await.into_iter().nth(1)).await;
    assert_eq!([&won["note"], &won["target"]], ["chargeback_won", "ch_monitor"]);
}

#[tokio::test]
async fn the_index_reads_every_page_and_any_of_a_payments_ids_finds_it() {
    let shop = Shop::on(Stripe, BANDS).await;
    let first =
        shop.provider().sell_as(json!({"payer": "guest", "amount": "9 USD", "guest": true})).await;
    for _ in 0..120 {
        shop.provider().sell("regular", "9 USD").await;
    }
    shop.provider().refund_by_hand(&first, "1.00").await;
    let (agent, refund) = (shop.agent().await, shop.provider().records("refunds").await[0].take());
    shop.until_indexed().await;
    for query in [&json!("guest@example.com"), &refund["id"], &refund["payment_intent"]] {
        assert_eq!(agent.find(query.as_str().unwrap()).await[0]["payment_id"], first, "{query}");
    }
}

#[tokio::test]
async fn check_names_each_permission_that_the_key_lacks() {
    let shop = Shop::on(Stripe, BANDS).await;
    shop.run(&["check"]).await.ok();
    let withheld = json!({"disputes": true, "customers": true});
    shop.provider().control(Method::PUT, "records/settings/withheld", withheld).await;
    shop.run(&["check"]).await.exits(1).says("rak_dispute_read").says("rak_customer_read");
    Stripe.refund(&shop.agent().await, "ch_chair", "1.00").await.held();
}

#[tokio::test]
async fn a_live_key_does_not_start_a_sandbox_and_a_test_key_reads_the_facts() {
    let mut shop = Shop::on(Stripe, "").await;
    let url = &shop.provider().url;
    shop.upstream = format!(
        "environment = \"sandbox\"\nurl = \"{url}/mcp\"\nbearer_token = {{ env = \"KEY\" }}"
    );
    shop.configure(BANDS);
    for key in ["sk_live_Secret1", "rk_live_Secret1"] {
        shop.env = vec![("KEY", key.into())];
        for command in ["check", "serve"] {
            assert_lacks(shop.run(&[command]).await.exits(2).says("live key").err, "Secret1");
        }
    }
    assert!(shop.provider().records("requests").await.is_empty());
    shop.env = vec![("KEY", "rk_test_Secret1".into())];
    Stripe.refund(&shop.agent().await, "ch_chair", "1.00").await.is("confirmed");
    assert_lacks(shop.read("gateway.log"), "Secret1");
}

#[tokio::test]
async fn a_shop_with_both_providers_has_one_budget_one_queue_and_one_search() {
    let shop = Shop::on(Stripe, "").await;
    let budget = "[[budgets]]\ntool = \"create_refund\"\nwindow = \"24h\"\namount = \"45 USD\"";
    shop.configure(&format!("[upstreams.paypal]\nprofile = \"paypal\"\nfacts_timeout = \"60s\"\napi_url = \"{}\"\n{BANDS}{budget}", shop.paypal.url));
    let agent = shop.agent().await;
    until("both list their tools", async || (agent.tools().await.len() > 20).then_some(())).await;
    agent.refund(CHAIR, "20.00").await.is("confirmed");
    Stripe.refund(&agent, "ch_chair", "21.00").await.is("confirmed");
    agent.refund(LAMP, "5.00").await.held();
    Stripe.refund(&agent, "ch_lamp", "5.00").await.held();
    assert_eq!(shop.run(&["pending", "--json"]).await.ok().json().as_array().unwrap().len(), 2);
    assert_has(shop.run(&["report"]).await.ok().out, "41.00");
    let found = until("both are indexed", async || {
        Some(agent.find("buyer2@example.com").await).filter(|it| it.len() == 2)
    })
    .await;
    assert_eq!([&found[0]["payment_id"], &found[1]["payment_id"]], [CHAIR, "ch_chair"]);
}

#[tokio::test]
async fn init_starts_a_shop_on_the_simulator_with_no_account() {
    let mut shop = Shop::with("").await;
    shop.env = vec![("HOME", shop.path("home").display().to_string())];
    std::fs::create_dir_all(shop.path("home/.cursor")).unwrap();
    let servers = json!({"pay": {"url": "https://mcp.stripe.com"}, "paypal": {"url": "https://mcp.paypal.com"}});
    shop.write("home/.cursor/mcp.json", json!({"mcpServers": servers}).to_string());
    shop.run(&[
        "init",
        "new",
        "--provider",
        "Stripe",
        "--currency",
        "usd, ISK",
        "--client",
        "cursor",
    ])
    .await
    .ok();
    let client: Value = serde_json::from_str(&shop.read("home/.cursor/mcp.json")).unwrap();
    assert_eq!(client["mcpServers"]["paypal"], servers["paypal"]);
    let arguments = client["mcpServers"]["pay"]["args"].as_array().unwrap();
    shop.run(&["--config", "new/gateway.toml", "check"]).await.ok();
    let agent = Agent::start(
        &mut shop.service(&Vec::from_iter(arguments.iter().map(|it| it.as_str().unwrap()))),
    )
    .await;
    let found = agent.find("buyer2@example.com").await;
    Stripe.refund(&agent, found[0]["payment_id"].as_str().unwrap(), "15.00").await.is("confirmed");
    Stripe.refund(&agent, "ch_chair", "80.00").await.held();
    shop.run(&["init", "new", "--provider", "paypal"]).await.exits(2);
}

#[tokio::test]
async fn a_policy_test_states_the_currency_of_the_charge() {
    let shop = Shop::on(Stripe, BANDS).await;
    let case = |facts: &str, expect: &str| {
        let arguments = "{ stripe_api_operation_id = \"PostRefunds\", parameters = { charge = \"ch_1\", amount = 2400 } }";
        format!(
            "[[calls]]\nname = \"a\"\ntool = \"{WRITE}\"\narguments = {arguments}\n{facts}\nexpect = \"{expect}\"\n"
        )
    };
    let cases = [
        (case("facts = { captured = \"90 USD\" }", "allow"), 0),
        (case("facts = { captured = \"90 GBP\" }", "refuse"), 0),
        (case("facts = { unavailable = true }", "ask"), 0),
        (case("", "allow"), 2),
    ];
    for (text, code) in cases {
        shop.write("cases.toml", text);
        shop.run(&["policy", "test", "cases.toml"]).await.exits(code);
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn stripes_own_client_and_types_accept_the_simulator() {
    let shop = Shop::on(Stripe, "").await;
    Ran::of(node("stripe-types.js").arg(&shop.provider().url)).await.ok();
}
