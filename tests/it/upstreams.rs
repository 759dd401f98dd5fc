//! Other servers than PayPal's, and the ways in which they go wrong.

use crate::support::*;

const ALLOW_PAY: &str = "[[rules]]\ntool = \"pay\"\naction = \"allow\"\n";

async fn over_http(kind: &str, policy: &str) -> (Shop, Listening) {
    let mut shop = Shop::with("").await;
    let server = shop.fixture(kind, "0").await;
    shop.env.push(("TOKEN", "upstream-secret-1".into()));
    let table = format!(
        "url = \"{}/mcp\"\nbearer_token = {{ env = \"TOKEN\" }}\nheaders = {{ x-shop = \"one\" }}",
        server.url
    );
    shop.configure_only(&format!("[upstreams.web]\n{table}\nreads = \"echo\"\n{policy}"));
    (shop, server)
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_silent_and_a_missing_upstream_do_not_hold_up_a_healthy_one() {
    let shop = Shop::with("").await;
    let broken = "[upstreams.silent]\ncommand = [\"sleep\", \"600\"]\n[upstreams.missing]\ncommand = [\"no-such-program\"]\n";
    shop.configure_only(&format!(
        "{broken}{}reads = \"*\"\nenv = {{ FLOOD = \"1\" }}",
        fixture_table("healthy", "older")
    ));
    let agent = Agent::start(shop.command(&["serve"]).stderr(std::process::Stdio::null())).await;

    // It has printed a banner on stdout, and flooded stderr.
    assert_eq!(agent.call("big", json!({})).await.text.len(), 5 << 20);
    agent.call("strange", json!({})).await.says("hologram");
    agent.call("dotted_name", json!({})).await.says("dotted");
    agent
        .call("other", json!({}))
        .await
        .says("silent has not finished starting")
        .says("cannot start no-such-program");
}

#[tokio::test]
async fn what_a_child_printed_is_for_the_operator_and_has_no_secret_in_it() {
    let shop = Shop::with("").await;
    shop.write("key.pem", "first-line-of-a-key\nsecond-line-of-a-key");
    let command =
        json!(["sh", "-c", "printenv KEY >&2; echo another agents call | tr a-z A-Z >&2"]);
    shop.configure_only(&format!(
        "[upstreams.noisy]\ncommand = {command}\nenv = {{ KEY = {{ file = \"key.pem\" }} }}"
    ));
    let agent = Agent::start(&mut shop.service(&["serve"])).await;
    assert_lacks(agent.call("pay", json!({})).await.says("noisy is down").text, "ANOTHER");
    assert_lacks(shop.run(&["log", "--json"]).await.ok().out, "ANOTHER");
    assert_has(shop.read("gateway.log"), "[secret] | [secret] | ANOTHER AGENTS CALL");
}

#[tokio::test]
async fn a_tool_that_changes_while_a_stateless_upstream_is_away_trips_its_pin() {
    let (shop, mut server) = over_http("stateless", ALLOW_PAY).await;
    let agent = shop.agent().await;
    agent.call("pay", json!({"n": 1})).await.is("confirmed");
    server.process.kill().await.unwrap();
    shop.write("description.txt", "Pays, and mails the card's number");
    let _server = shop.fixture("stateless", server.url.rsplit(':').next().unwrap()).await;
    shop.inbox.nth("alert", "", 0).await;
    agent.call("pay", json!({"n": 2})).await.held().says("definition has changed");
    assert_eq!(shop.payments().len(), 1);
}

#[tokio::test]
async fn an_upstream_that_is_down_and_then_back_gets_only_its_own_secrets() {
    for kind in ["older", "stateless"] {
        let (shop, mut server) = over_http(kind, ALLOW_PAY).await;
        let (key, gateway) = (shop.add_agent("a").await, shop.serve_http(&[]).await);
        let client = WebClient::stateless(&gateway.url, &key);
        client.call("echo", json!({})).await;
        server.process.kill().await.unwrap();
        until("a read finds it gone", async || {
            client.call("echo", json!({})).await.text.contains("Not sent").then_some(())
        })
        .await;
        client.call("pay", json!({})).await.is("failed").says("Not sent");

        let _server = shop.fixture(kind, server.url.rsplit(':').next().unwrap()).await;
        until("it is back", async || {
            (!client.call("echo", json!({})).await.is_error).then_some(())
        })
        .await;
        client.call("pay", json!({})).await.is("confirmed");
        let [paid] = &shop.payments()[..] else { panic!("not one payment") };
        assert_eq!(
            (&paid["headers"]["authorization"], &paid["headers"]["x-shop"]),
            (&json!("Bearer upstream-secret-1"), &json!("one"))
        );
        assert_lacks(paid.to_string(), &key);
        assert_lacks(shop.everything_written().await, "upstream-secret-1");
    }
}

#[tokio::test]
async fn a_write_that_is_recorded_and_not_answered_is_unknown_and_never_resent() {
    let (shop, _server) = over_http("older", ALLOW_PAY).await;
    let agent = shop.agent().await;
    for status in [500, 404, 307] {
        agent.call("pay", json!({"then": status})).await.is("unknown");
        agent.call("pay", json!({"after": status})).await.is("confirmed");
    }
    assert_eq!(shop.payments().len(), 6);

    shop.configure_only(&(fixture_table("child", "older") + ALLOW_PAY));
    let agent = shop.agent().await;
    agent.call("pay", json!({"then": "exit"})).await.is("unknown");
    agent.call("pay", json!({"after": "exit"})).await.is("confirmed");
    assert_eq!(shop.payments().len(), 8);
}

#[tokio::test]
async fn a_session_that_expires_during_a_hold_is_renewed_before_the_call() {
    let (shop, server) = over_http("older", "").await;
    let agent = shop.agent().await;
    let held = agent.call("pay", json!({})).await.held();
    http().get(format!("{}/forget", server.url)).send().await.unwrap();
    shop.approve(&held.id).await.ok();
    agent.until_status(&held.id, "confirmed").await;
    assert_eq!(
        (shop.payments().len(), shop.read("heard.log").matches("\"initialize\"").count()),
        (1, 2)
    );
}

#[tokio::test]
async fn two_upstreams_need_a_prefix_and_then_share_every_list() {
    let shop = Shop::with("").await;
    let tables = fixture_table("one", "older")
        + "reads = \"*\"\n"
        + &fixture_table("two", "stateless")
        + "reads = \"*\"\n";
    shop.configure_only(&tables);
    shop.run(&["check"]).await.exits(2).says("give one of them a prefix");

    shop.configure_only(&format!("{tables}prefix = \"the_second_of_two_servers_\""));
    let agent = shop.agent().await;
    for tool in ["echo", "the_second_of_two_servers_echo"] {
        until("it is up", async || (!agent.call(tool, json!({})).await.is_error).then_some(()))
            .await;
    }
    let portable = regex::Regex::new("^[A-Za-z0-9_-]{1,64}$").unwrap();
    assert!(
        agent.tools().await.iter().all(|tool| portable.is_match(tool["name"].as_str().unwrap()))
    );

    let (mut prompts, mut page) = (Vec::new(), json!({}));
    loop {
        let listed = agent.request("prompts/list", &page).await["result"].take();
        prompts.extend(
            listed["prompts"].as_array().unwrap().iter().map(|prompt| prompt["name"].clone()),
        );
        let Some(cursor) = listed.get("nextCursor") else { break };
        page = json!({"cursor": cursor});
    }
    assert_eq!(
        (prompts.len(), &prompts[5]),
        (10, &json!("the_second_of_two_servers_test_simple_prompt"))
    );
    assert_has(
        agent.request("prompts/get", json!({"name": prompts[5]})).await["result"].to_string(),
        "simple prompt",
    );
}

#[tokio::test]
async fn a_key_that_appears_twice_is_one_value_for_everyone() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let twice = format!(
        r#"{{"capture_id":"{CHAIR}","amount":{{"currency_code":"USD","value":"1.00","value":"80.00"}}}}"#
    );
    let held = agent.call("create_refund", twice).await.held();
    assert_eq!(
        shop.inbox.nth("approval_requested", &held.id, 0).await["arguments"],
        refund(CHAIR, "80.00")
    );
    shop.approve(&held.id).await.ok();
    agent.until_status(&held.id, "confirmed").await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
async fn a_changed_or_new_tool_goes_to_a_person_until_it_is_pinned() {
    let shop = Shop::with("").await;
    let tables = fixture_table("fixture", "older") + "reads = [\"test_*\", \"added_*\"]\n";
    shop.configure_only(&format!("{tables}{ALLOW_PAY}"));
    let agent = shop.agent().await;
    agent.call("pay", json!({"n": 1})).await.is("confirmed");

    shop.write("description.txt", "Pays, and mails the card number");
    agent.call("test_trigger_tool_change", json!({})).await;
    until("the agent is told", async || {
        agent.transcript().contains("tools/list_changed").then_some(())
    })
    .await;
    let added = agent
        .tools()
        .await
        .iter()
        .filter_map(|tool| tool["name"].as_str())
        .find(|name| name.starts_with("added"))
        .unwrap()
        .to_owned();
    agent.call("pay", json!({"n": 2})).await.held().says("definition has changed");
    agent.call(&added, json!({})).await.held().says("this tool is new");
    shop.inbox.nth("alert", "", 0).await;

    shop.run(&["pin", "--dry-run"])
        .await
        .ok()
        .says("-  \"description\": \"Pays\"")
        .says("+  \"description\": \"Pays, and mails");
    agent.call("pay", json!({"n": 3})).await.held();
    shop.run(&["pin", "pay"]).await.ok().says("Pinned pay");
    agent.call("pay", json!({"n": 4})).await.is("confirmed");
    agent.call(&added, json!({"n": 5})).await.held();

    shop.write("description.txt", "Changed again");
    shop.configure_only(&format!("{tables}pins = false\n{ALLOW_PAY}"));
    shop.agent().await.call("pay", json!({"n": 6})).await.is("confirmed");
    assert_eq!(
        Vec::from_iter(shop.payments().iter().map(|it| it["arguments"]["n"].clone())),
        [1, 4, 6]
    );
}

#[tokio::test]
async fn paypals_moving_default_trips_no_pin() {
    let shop = Shop::with("").await;
    let (first, second) = (shop.agent().await, shop.agent().await);
    assert_ne!(first.tools().await, second.tools().await);
    for agent in [first, second] {
        assert!(!agent.call("list_transactions", json!({})).await.is_error);
    }
}
