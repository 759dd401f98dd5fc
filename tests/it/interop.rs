//! The clients and servers that people really run, flaws and all.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

const ALLOW_ALL: &str = "[[rules]]\ntool = \"*\"\naction = \"allow\"\n";

async fn flawed(settings: &str) -> Shop {
    let mut shop = Shop::with("").await;
    shop.env.push(("KEY", "an-upstream-key".into()));
    shop.configure_only(&format!(
        "{}reads = \"list\"\n{settings}\n{ALLOW_ALL}",
        fixture_table("bank", "flawed")
    ));
    shop
}

#[tokio::test]
async fn a_flawed_tool_or_keyword_costs_only_itself() {
    let shop = flawed("").await;
    let agent = shop.agent().await;
    let tools = agent.tools().await;
    let names = Vec::from_iter(tools.iter().map(|it| it["name"].as_str().unwrap()));
    assert_eq!(
        names[..6],
        ["transfer", "bare", "indirect", "strict", "list", "countersign_status"]
    );
    let properties = tools[0]["inputSchema"]["properties"].as_object().unwrap();
    assert_eq!(
        Vec::from_iter(properties.keys()),
        ["to", "amount", "note", "idempotency_key", "reason", "reference"]
    );

    agent.call("transfer", json!({"to": "zoë.b", "amount": 1})).await.is("confirmed");
    assert!(agent.call("transfer", json!({"amount": 1, "to": "zoë.b"})).await.replayed);
    for wrong in [json!({"Amount": 1}), json!({"amount": 0}), json!({"amount": "1000"})] {
        agent.call("transfer", wrong).await.is("refused");
    }
    agent.call("bare", "null").await.is("confirmed");
    let own = json!({"idempotency_key": "k", "reason": "r", "sessionId": "s"});
    agent.call("indirect", &own).await.is("confirmed");
    // A second gateway finds another default, and no pin objects.
    assert!(!shop.agent().await.call("list", json!({"page_size": "10"})).await.is_error);
    assert_eq!(
        shop.payments(),
        [json!({"to": "zoë.b", "amount": 1}), json!({}), own, json!({"page_size": 10})]
    );

    shop.run(&["check"]).await.ok().says("\"pattern\"").says("countersign_own");
    flawed("env = { DANGLING = \"1\" }")
        .await
        .run(&["check"])
        .await
        .exits(1)
        .says("every call of dangling");
}

#[tokio::test]
async fn what_n8n_adds_is_dropped_and_a_replay_shows_in_structured_content() {
    let shop = flawed("").await;
    let agent = shop.agent().await;
    let from_n8n = |n: u8, more: Value| {
        with(with(with(more, "toolCallId", n), "action", "sendMessage"), "chatInput", "hi")
    };
    let first = agent.call("bare", from_n8n(1, json!({"n": 1}))).await.is("confirmed");
    assert_eq!(first.result["structuredContent"], json!({"id": "t1"}));
    let second = agent.call("bare", from_n8n(2, json!({"n": 1}))).await;
    assert_eq!(second.result["structuredContent"]["countersign"]["replayed"], true);
    agent.call("bare", json!({"action": "void"})).await.is("confirmed");
    for wait in [json!("1"), serde_json::from_str("1.0").unwrap()] {
        agent
            .call("countersign_status", from_n8n(3, json!({"id": first.id, "wait_seconds": wait})))
            .await
            .is("confirmed");
    }
    agent.call("strict", json!({})).await.is("confirmed");
    let replay = agent.call("strict", json!({})).await.is("confirmed");
    assert!(replay.is_error && replay.result.get("structuredContent").is_none());
    assert_eq!(shop.payments(), [json!({"n": 1}), json!({"action": "void"}), json!({})]);
}

#[tokio::test]
async fn odd_messages_are_read_and_our_secret_is_taken_out_of_them() {
    let shop = flawed("cwd = \"work\"\nenv = { KEY = { env = \"KEY\" } }").await;
    shop.run(&["check"]).await.exits(2).says("there is no folder");
    std::fs::create_dir(shop.path("work")).unwrap();
    let agent = shop.agent().await;
    let cut = agent.call("bare", r#"{"note": "cut", "to": "a \ud83d"}"#).await.is("confirmed");
    assert_eq!(cut.text, "cut \u{fffd}");
    agent
        .call("bare", json!({"note": "leak"}))
        .await
        .is("confirmed")
        .says("the key [secret] works");
    assert_lacks(shop.everything_written().await, "an-upstream-key");
    assert_has(shop.read("work/payments.log"), "a \u{fffd}");
}

#[tokio::test]
async fn a_lost_session_is_renewed_however_the_server_says_so() {
    let shop = Shop::with("").await;
    let server = shop.fixture("flawed", "0").await;
    shop.configure_only(&format!(
        "[upstreams.bank]\nurl = \"{}/moved?to=/mcp\"\nreads = \"list\"\n{ALLOW_ALL}",
        server.url
    ));
    let agent = shop.agent().await;
    for status in [400, 500, 200] {
        let forget = async || {
            http().get(format!("{}/forget?status={status}", server.url)).send().await.unwrap()
        };
        forget().await;
        assert!(!agent.call("list", json!({})).await.is_error, "{status}");
        forget().await;
        agent.call("bare", json!({"note": "cut", "n": status})).await.is("confirmed");
    }
    assert_eq!(
        Vec::from_iter(shop.payments().iter().filter_map(|it| it["n"].as_u64())),
        [400, 500, 200]
    );
}

#[tokio::test]
async fn check_names_what_is_wrong_with_an_address() {
    let shop = Shop::with("").await;
    let server = shop.fixture("older", "0").await;
    let elsewhere = format!("moved?to={}", shop.inbox.url);
    for (path, cause) in
        [(&*elsewhere, "307, a redirect"), ("sse", "older SSE"), ("nothing", "404, so nothing")]
    {
        shop.configure_only(&format!("[upstreams.bank]\nurl = \"{}/{path}\"", server.url));
        shop.run(&["check"]).await.exits(1).says(cause);
    }
    assert!(shop.inbox.all().is_empty());
}

#[tokio::test]
async fn a_client_that_asks_for_no_stream_gets_json() {
    let shop = flawed("").await;
    let gateway = shop.serve_http(&["--agent", "local"]).await;
    let session = WebClient::open_session(&gateway.url, "", "2025-11-25").await;
    for (n, accept) in ["*/*", "application/json"].into_iter().enumerate() {
        let mut request = session
            .request("tools/call", json!({"name": "bare", "arguments": {"n": n}}))
            .build()
            .unwrap();
        request.headers_mut().insert("accept", accept.parse().unwrap());
        Answer::new(&http().execute(request).await.unwrap().json().await.unwrap()).is("confirmed");
    }
    assert_eq!(shop.payments().len(), 2);
}

async fn governs_an_sdks_server(command: [&str; 2]) {
    let shop = Shop::with("").await;
    shop.configure_only(&format!(
        "[upstreams.bank]\ncommand = {}\nreads = \"balance\"",
        json!(command)
    ));
    shop.run(&["check"]).await.ok();
    let (agent, call) = (shop.agent().await, json!({"to": "Zoë", "cents": 1000}));
    assert_eq!(
        agent.call("balance", json!({"page_size": "10"})).await.result["structuredContent"]["result"],
        10
    );
    agent.call("transfer", with(call.clone(), "cents", "1000")).await.is("refused");
    let held = agent.call("transfer", &call).await.held();
    shop.approve(&held.id).await.ok();
    agent.until_status(&held.id, "confirmed").await;
    assert!(agent.call("transfer", &call).await.replayed);
    assert_eq!(shop.payments(), [call]);
}

#[tokio::test]
async fn a_server_made_with_the_typescript_sdk_works_unchanged() {
    governs_an_sdks_server(["node", &script("sdk-server.js")]).await;
}

#[tokio::test]
#[ignore = "needs Python with tests/python/requirements.txt, named by SDK_PYTHON"]
async fn a_server_made_with_the_python_sdk_works_unchanged() {
    governs_an_sdks_server([&python_program(), &script("../python/sdk_server.py")]).await;
}

#[tokio::test]
#[ignore = "needs Python with tests/python/requirements.txt, named by SDK_PYTHON"]
async fn pydantic_ai_and_openai_agents_poll_a_held_refund_to_its_end() {
    let shop = Shop::with(shipped_policy()).await;
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    WebClient::stateless(&gateway.url, "").status_code().await;
    for (framework, value) in [("pydantic", "80.00"), ("openai", "81.00")] {
        let mut agent = python("frameworks.py");
        agent
            .args([framework, &gateway.url, &refund(DESK, value).to_string()])
            .env("NO_PROXY", "127.0.0.1");
        let mut agent = agent.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(agent.stdout.take().unwrap()).lines();
        assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("polled"), "{framework}");
        let waiting = shop.run(&["pending", "--json"]).await.json();
        shop.approve(waiting[0]["id"].as_str().unwrap()).await.ok();
        assert_eq!(lines.next_line().await.unwrap().as_deref(), Some("paid"), "{framework}");
    }
    assert_eq!(shop.paypal.refunds().await, ["80.00", "81.00"]);
}
