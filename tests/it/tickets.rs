//! From the words of a ticket to a refund, for every shape of payment.

use reqwest::Method;

use crate::{books::sell, support::*};

const FIND: &str = "countersign_find_payments";
const CARD: &str = "CAPTURE0000000012";
const RENEWAL: &str = "CAPTURE0000000013";
const INVOICE: &str = "CAPTURE0000000014";
const SEARCH: &str = "GET /v1/reporting/transactions";

fn ids(payments: &[Value]) -> Vec<&str> {
    payments.iter().map(|payment| payment["payment_id"].as_str().unwrap()).collect()
}

async fn agent_for(shop: &Shop, customer: &str, more: &[&str]) -> Agent {
    let arguments = [&["serve", "--agent", "support", "--customer", customer], more].concat();
    Agent::start(&mut shop.service(&arguments)).await
}

#[tokio::test]
async fn each_shape_of_payment_is_refunded_from_the_words_of_its_ticket() {
    let shop = Shop::with(shipped_policy()).await;
    let agent = shop.agent().await;
    shop.until_indexed().await;
    // What the ticket says, and the item and the invoice number of the payment that it means.
    let tickets = [
        (" Buyer4@Example.COM ", "Cable set", Value::Null),
        ("#shop-2012", "Monitor arm", json!("SHOP-2012")),
        ("buyer13@example.com", "Monthly care", Value::Null),
        ("1003", "Desk assembly", json!("1003")),
        ("order000000000015", "Desk mat", json!("SHOP-2015")),
        ("SHOP-2016-B", "Lampshade", json!("SHOP-2016-B")),
    ];
    for (words, item, invoice) in tickets {
        let [payment] = &agent.find(words).await[..] else { panic!("{words} is not one payment") };
        assert_eq!((&payment["items"], &payment["invoice"]), (&json!(item), &invoice));
        assert_eq!(payment["left"], payment["amount"]);
        let id = payment["payment_id"].as_str().unwrap();
        let paid = agent.refund(id, "3.00").await.is("confirmed");
        assert_eq!(shop.paypal.records("refunds").await.last().unwrap()["parent"], id);
        let calls = &agent.find(id).await[0]["calls"];
        assert_eq!((&calls[0]["id"], &calls[0]["status"]), (&json!(paid.id), &json!("confirmed")));
    }
    assert_eq!(ids(&agent.find("i-sim000000003").await), [RENEWAL]);
    assert_eq!(ids(&agent.find("INV2-SIM0-0000-0000-0003").await), [INVOICE]);
    assert_eq!(ids(&agent.find("buyer3@example.com").await), [DESK, INVOICE]);
    assert_has(shop.run(&["report", "--csv"]).await.ok().out, "SHOP-2016-B");
    shop.run(&["find", "buyer5@example.com"]).await.ok().says("CAPTURE0000000005");
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn an_agent_for_one_customer_gets_that_customers_payments_and_no_others() {
    let shop = Shop::with(shipped_policy()).await;
    let keeper = shop.agent().await;
    shop.until_indexed().await;
    let customers: [(_, &[_], &[_]); 4] = [
        ("buyer3@example.com", &[], &[DESK, INVOICE]),
        ("buyer13@example.com", &[], &[RENEWAL]),
        ("ivo@example.com", &["--order", "ORDER000000000012"], &[CARD]),
        ("buyer15@example.com", &[], &["CAPTURE0000000015"]),
    ];
    for (customer, more, own) in customers {
        let agent = agent_for(&shop, customer, more).await;
        let found = agent.call(FIND, json!({})).await.result["structuredContent"].take();
        assert_eq!(ids(found["payments"].as_array().unwrap()), own);
        for payment in own {
            agent.refund(payment, "2.00").await.is("confirmed");
        }
        let nobody = agent.call(FIND, json!({"query": "nobody@example.com"})).await.json();
        for others in ["buyer1@example.com", LAMP, "ORDER000000000016", "SHOP-2016-A"] {
            let found = agent.call(FIND, json!({"query": others})).await.json();
            assert_eq!((&found["payments"], &found["note"]), (&json!([]), &nobody["note"]));
        }
        agent.refund(LAMP, "2.00").await.is("refused");
    }
    assert_eq!(keeper.find(LAMP).await[0]["calls"], json!([]));
    assert_eq!(shop.paypal.refunds().await.len(), 5);
}

#[tokio::test]
async fn a_key_carries_its_orders_and_the_log_vouches_for_them() {
    let shop = Shop::with(BANDS).await;
    let add =
        ["agent", "add", "a", "--customer", "ivo@example.com", "--order", "ORDER000000000012"];
    let key = shop.run(&add).await.ok().out;
    let gateway = shop.serve_http(&[]).await;
    let client = WebClient::stateless(&gateway.url, key.trim());
    client.call("create_refund", refund(CARD, "2.00")).await.is("confirmed");
    shop.run(&["verify-log"]).await.ok();
    shop.sql("UPDATE short_keys SET orders = '[\"ORDER000000000001\"]'").await;
    shop.run(&["verify-log"]).await.exits(1);
}

#[tokio::test]
async fn a_sale_that_the_search_does_not_list_yet_is_found_by_its_id() {
    let shop = Shop::with(shipped_policy()).await;
    let agent = shop.agent().await;
    let sale = sell(&shop, json!({"payer": "new", "amount": "30 USD"})).await;
    let renewal = json!({"payer": "new", "amount": "9 USD", "subscription": "I-NEW0000001"});
    let renewal = sell(&shop, renewal).await;
    shop.until_indexed().await;
    let found = agent.call(FIND, json!({"query": "new@example.com"})).await.json();
    let reach: jiff::Timestamp = found["indexes"][0]["until"].as_str().unwrap().parse().unwrap();
    assert_eq!(found["payments"], json!([]));
    assert_eq!(jiff::Timestamp::now().duration_since(reach).as_hours(), 3);
    assert_eq!(agent.find(sale["order"].as_str().unwrap()).await[0]["payment_id"], sale["capture"]);
    assert_eq!(agent.find("I-NEW0000001").await[0]["payment_id"], renewal["capture"]);
    agent.refund(renewal["capture"].as_str().unwrap(), "9.00").await.is("confirmed");
}

#[tokio::test]
async fn tomorrows_conversation_learns_what_became_of_todays() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let held = agent.refund(CHAIR, "80.00").await.held();
    shop.run(&["deny", &held.id, "--reason", "Ask for a photo first"]).await.ok();
    shop.paypal.refund_by_hand(CHAIR, "15.00").await;
    let payment = &shop.agent_named("other").await.find(CHAIR).await[0];
    assert_eq!(payment["left"], "225.00 USD");
    let call = &payment["calls"][0];
    assert_eq!(
        [&call["status"], &call["note"], &call["id"]],
        [&json!("denied"), &json!("Ask for a photo first"), &Value::Null]
    );
    assert_eq!(agent.find("CAPTURE0000000009").await[0]["disputes"][0]["stage"], "chargeback");
}

#[tokio::test]
async fn a_renewal_that_was_partly_refunded_by_hand_goes_to_a_person() {
    let shop = Shop::with(BANDS).await;
    shop.paypal.refund_by_hand(RENEWAL, "5.00").await;
    shop.agent().await.refund(RENEWAL, "5.00").await.held();
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}

#[tokio::test]
async fn a_search_is_ruled_on_and_logged_and_takes_no_pattern() {
    let rule =
        |action| format!("[[rules]]\ntool = '{FIND}'\nagent = '{action}'\naction = '{action}'\n");
    let shop = Shop::with(&(rule("ask") + &rule("refuse"))).await;
    let agent = shop.agent().await;
    for query in ["", "  ", "*", "%@example.com", "@example.com", "buyer1@"] {
        let answer = agent.call(FIND, json!({"query": query})).await;
        assert!(answer.is_error && answer.result["structuredContent"].is_null(), "{query}");
    }
    assert_eq!(agent.find("buyer").await, Vec::<Value>::new());
    assert_eq!(shop.events("read").await.len(), 7);
    assert!(shop.agent_named("refuse").await.call(FIND, json!({"query": LAMP})).await.is_error);
    let asking = shop.agent_named("ask").await;
    let held = asking.call(FIND, json!({"query": LAMP})).await.held();
    shop.approve(&held.id).await.ok();
    asking.until_status(&held.id, "confirmed").await.says("Desk lamp");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn the_index_loses_no_row_to_a_limit_or_a_restart_and_holds_no_address() {
    let shop = Shop::live(BANDS).await;
    for day in 1..=18 {
        sell(&shop, json!({"payer": "regular", "amount": "5 USD", "days_ago": day * day / 2 + 1}))
            .await;
    }
    shop.paypal.set("search_rows", 4).await;
    shop.paypal.inject(SEARCH, json!({"reject": 429}), 5).await;
    let first = shop.agent().await;
    until("the first pass has begun", async || {
        shop.run(&["report", "--json"]).await.json()["outside_complete_since"].as_str().map(drop)
    })
    .await;
    first.disconnect().await;
    let agent = shop.agent().await;
    shop.until_indexed().await;
    let found = agent.find("regular@example.com").await;
    assert_eq!(std::collections::BTreeSet::from_iter(ids(&found)).len(), 18);
    assert_eq!(found.len(), 18);
    let backup = shop.path("copy.db");
    shop.run(&["backup", backup.to_str().unwrap()]).await.ok();
    let stored = String::from_utf8_lossy(&std::fs::read(backup).unwrap()).to_lowercase();
    assert_has(&stored, "capture0000000012");
    for personal in ["buyer1@", "souza", "shop-2012"] {
        assert_lacks(&stored, personal);
    }
}

#[tokio::test]
async fn without_the_search_permission_check_says_so_and_ids_still_work() {
    let shop = Shop::with(BANDS).await;
    let withheld = json!({"services/reporting/search/read": true});
    shop.paypal.control(Method::PUT, "records/settings/withheld_scopes", withheld).await;
    shop.run(&["check"]).await.ok().says("Transaction search");
    let agent = shop.agent().await;
    assert_eq!(ids(&agent.find("ORDER000000000001").await), [LAMP]);
    let found = agent.call(FIND, json!({"query": "buyer1@example.com"})).await.json();
    assert_eq!((&found["payments"], &found["indexes"][0]["until"]), (&json!([]), &Value::Null));
}

#[tokio::test]
async fn a_claim_is_shown_with_its_particulars_and_meets_the_shipped_cap() {
    let shop = Shop::with(shipped_policy()).await;
    let mut large = shop.paypal.records("disputes").await.remove(0);
    large["dispute_id"] = "PP-D-2001".into();
    large["parent"] = DESK.into();
    large["disputed_transactions"][0]["seller_transaction_id"] = DESK.into();
    large["dispute_amount"]["value"] = "1200.00".into();
    shop.paypal.control(Method::PUT, "records/disputes/PP-D-2001", large).await;
    let agent = shop.agent().await;
    let accept = async |id| {
        agent.call("accept_dispute_claim", json!({"dispute_id": id, "note": "ok"})).await
    };
    let held = accept("PP-D-1001").await.held();
    let card = shop.inbox.nth("approval_requested", &held.id, 0).await.to_string();
    for shown in ["Noor Haddad", "Keyboard", "not received", "chargeback", "respond_by"] {
        assert_has(&card, shown);
    }
    accept("PP-D-2001").await.is("refused");
    assert!(shop.paypal.writes().await.is_empty());

    shop.approve(&held.id).await.ok();
    agent.until_status(&held.id, "confirmed").await;
    let payment = &agent.find("CAPTURE0000000009").await[0];
    assert_eq!(
        (&payment["left"], &payment["refunded_outside_the_gateway"]),
        (&json!("0.00 USD"), &Value::Null)
    );
    shop.paypal.control(Method::POST, "disputes/PP-D-1002/lose", json!({})).await;
    accept("PP-D-1002").await.is("refused");
    assert_eq!(shop.paypal.writes().await.len(), 1);
}

#[tokio::test]
async fn the_support_set_is_small_and_a_governed_tool_states_its_limits() {
    let shop = Shop::with_upstream("tools = 'support'", shipped_policy()).await;
    let agent = shop.agent().await;
    let tools = agent.tools().await;
    let bytes = json!(tools).to_string().len();
    assert!(bytes < 14_000, "{bytes}");
    let refund = tools.iter().find(|tool| tool["name"] == "create_refund").unwrap();
    assert_has(refund["description"].as_str().unwrap(), "500.00 USD");
    let hidden =
        agent.request("tools/call", json!({"name": "list_transactions", "arguments": {}})).await;
    assert_eq!(hidden["error"]["code"], -32602);
    Shop::with_upstream("tools = 'suport'", "")
        .await
        .run(&["check"])
        .await
        .exits(2)
        .says("support");
}
