//! Agents over Streamable HTTP: who they are, and what they cannot do to each other.

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

async fn echo_gateway(more: &[&str]) -> (Shop, Listening) {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", "older") + "reads = \"*\"" + NO_LIMITS));
    let gateway = shop.serve_http(more).await;
    (shop, gateway)
}

#[tokio::test]
async fn the_key_names_the_agent_in_every_revision_until_it_is_revoked() {
    let shop = Shop::with(&format!("{BANDS}agent = \"support\"")).await;
    let (support, intern) = (shop.add_agent("support").await, shop.add_agent("intern").await);
    shop.run(&["agent", "add", "support"]).await.exits(1).says("has a key already");
    let gateway = shop.serve_http(&[]).await;

    let mut clients = vec![WebClient::stateless(&gateway.url, &support)];
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        clients.push(WebClient::open_session(&gateway.url, &support, revision).await);
    }
    for (n, client) in clients.iter().enumerate() {
        client.call("create_refund", refund(DESK, &format!("1.0{n}"))).await.is("confirmed");
    }
    WebClient::stateless(&gateway.url, &intern)
        .call("create_refund", refund(LAMP, "1.00"))
        .await
        .held();
    assert_eq!(shop.paypal.refunds().await, ["1.00", "1.01", "1.02", "1.03", "1.04"]);
    // The clients call themselves "admin".
    assert!(shop.events("confirmed").await.iter().all(|entry| entry["agent"] == "support"));
    assert_eq!(clients[1].with_key(&intern).status_code().await, 404);

    shop.run(&["agent", "revoke", "support"]).await.ok();
    assert_eq!((clients[0].status_code().await, clients[1].status_code().await), (401, 401));
    assert_lacks(shop.run(&["agent", "list"]).await.ok().says("intern").out, "support");
    assert_lacks(shop.everything_written().await, &intern);
}

#[tokio::test]
async fn keyless_serving_is_for_loopback_and_hosts_and_origins_are_checked() {
    let (shop, gateway) = echo_gateway(&["--agent", "local"]).await;
    shop.run(&["serve", "--http", "0.0.0.0:0", "--agent", "local"])
        .await
        .exits(2)
        .says("127.0.0.1");
    let client = WebClient::stateless(&gateway.url, "none");
    for (header, value, status) in [
        ("host", "evil.example", 403),
        ("origin", "https://evil.example", 403),
        ("origin", "http://localhost:3000", 200),
    ] {
        assert_eq!(
            client
                .request("tools/list", json!({}))
                .header(header, value)
                .send()
                .await
                .unwrap()
                .status(),
            status
        );
    }
}

#[tokio::test]
async fn callers_that_share_an_id_and_a_progress_token_each_get_their_own() {
    let (_shop, gateway) = echo_gateway(&["--agent", "local"]).await;
    let session = WebClient::open_session(&gateway.url, "", "2025-11-25").await;
    let clients = [
        session.clone(),
        session,
        WebClient::open_session(&gateway.url, "", "2025-11-25").await,
        WebClient::stateless(&gateway.url, ""),
    ];
    let call = |tag: usize| {
        json!({
            "name": "echo", "arguments": {"tag": tag.to_string(), "wait": 200},
            "_meta": {"progressToken": "t"},
        })
    };
    let heard =
        join_all(clients.iter().enumerate().map(|(tag, client)| client.exchange(call(tag)))).await;
    for (tag, messages) in heard.iter().enumerate() {
        let [progress, response] = &messages[..] else { panic!("{messages:?}") };
        assert_eq!(
            (&progress["params"]["progressToken"], &progress["params"]["message"]),
            (&json!("t"), &json!(tag.to_string()))
        );
        assert_eq!(Answer::new(response).json()["tag"], tag.to_string());
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn bad_requests_are_turned_away_and_others_go_on() {
    let (shop, gateway) = echo_gateway(&[]).await;
    let client = WebClient::stateless(&gateway.url, &shop.add_agent("a").await);
    let key = shop.add_agent("b").await;
    let begin = async |rest: String| {
        let mut socket =
            tokio::net::TcpStream::connect(gateway.url.split('/').nth(2).unwrap()).await.unwrap();
        let head = format!(
            "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\n{rest}"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        socket
    };
    let stalled = [
        begin("content-length: 9000000\r\n\r\n".into()).await,
        begin("content-length: 9\r\n\r\n{".into()).await,
        begin("x".into()).await,
    ];

    assert_eq!(client.with_key("csk_wrong").status_code().await, 401);
    assert!(!client.call("echo", json!({})).await.is_error);
    let deep = (0..110).fold(json!(1), |inner, _| json!([inner]));
    client.call("echo", json!({"deep": deep})).await.says("64 levels");
    for (mut socket, status) in stalled.into_iter().zip([Some("413"), Some("408"), None]) {
        let mut reply = String::new();
        tokio::time::timeout(PATIENCE, socket.read_to_string(&mut reply)).await.unwrap().unwrap();
        assert_eq!(reply.split(' ').nth(1), status);
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn many_clients_share_one_child_and_sigterm_leaves_nothing() {
    let (_shop, mut gateway) = echo_gateway(&["--agent", "local"]).await;
    let client = WebClient::stateless(&gateway.url, "");
    assert!(
        join_all((0..200).map(|n| client.call("echo", json!({"n": n}))))
            .await
            .iter()
            .all(|answer| !answer.is_error)
    );
    // The session that has been idle longest makes room.
    let open = async || WebClient::open_session(&gateway.url, "", "2025-11-25").await;
    let (used, abandoned) = (open().await, open().await);
    for _ in 0..300 {
        assert!(!open().await.call("echo", json!({})).await.is_error);
        used.call("echo", json!({})).await;
    }
    assert_eq!(abandoned.status_code().await, 404);

    let pid = gateway.process.id().unwrap();
    let children = children_of(pid);
    assert_eq!(children.len(), 2, "one server and its keeper: {children:?}");
    signal(pid, "TERM");
    assert!(gateway.process.wait().await.unwrap().success());
    assert!(!children.iter().any(|(child, _)| is_alive(*child)));
}

#[tokio::test]
async fn connect_explains_a_wrong_key_and_outlasts_a_restart_of_the_gateway() {
    let (shop, mut gateway) = echo_gateway(&[]).await;
    let connect = |key: &str| {
        let mut command = shop.service(&["--config", "absent.toml", "connect", &gateway.url]);
        command.env("COUNTERSIGN_AGENT_KEY", key);
        command
    };
    let (mut wrong, mut right) = (connect("csk_wrong"), connect(&shop.add_agent("a").await));
    Agent::try_start(&mut wrong).await;
    assert_has(shop.read("gateway.log"), "agent's key");

    let agent = Agent::start(&mut right).await;
    assert_eq!(agent.call("echo", json!({"n": 1})).await.json()["n"], 1);
    gateway.process.kill().await.unwrap();
    assert!(agent.request("tools/list", json!({})).await["error"].is_object());
    let _again = Listening::start(&mut shop.service(&[
        "serve",
        "--http",
        gateway.url.split('/').nth(2).unwrap(),
    ]))
    .await;
    assert_eq!(agent.call("echo", json!({"n": 2})).await.json()["n"], 2);
}

#[tokio::test]
async fn an_open_stream_and_a_cancelled_call_carry_nothing_to_the_wrong_agent() {
    let (shop, gateway) = echo_gateway(&[]).await;
    let [alice, bob] = [shop.add_agent("alice").await, shop.add_agent("bob").await]
        .map(|key| WebClient::stateless(&gateway.url, &key));
    let hanging = alice
        .request("tools/call", json!({"name": "hang", "_meta": {"progressToken": 1}}))
        .send()
        .await
        .unwrap();
    drop(hanging);
    until("it is cancelled", async || {
        shop.read("heard.log").contains("notifications/cancelled").then_some(())
    })
    .await;
    // These log lines could as well be from Alice's call, which the upstream may still be running.
    let heard = bob.exchange(json!({
        "name": "test_tool_with_logging", "_meta": {"io.modelcontextprotocol/logLevel": "debug"},
    })).await;
    assert_eq!(heard.len(), 1);

    let stream = bob
        .request("subscriptions/listen", json!({"notifications": {"promptsListChanged": true}}))
        .send()
        .await
        .unwrap();
    shop.run(&["agent", "revoke", "bob"]).await.ok();
    alice.call("test_trigger_prompt_change", json!({})).await;
    assert_lacks(stream.text().await.unwrap(), "prompts/list_changed");
}

#[tokio::test]
async fn reading_resources_counts_towards_the_rate() {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", "older") + "[limits]\ncalls_per_minute = 1"));
    let agent = shop.agent().await;
    let read = async || {
        agent.request("resources/read", json!({"uri": "test://static-text"})).await.to_string()
    };
    assert_has(read().await, "The text of");
    assert_has(read().await, "for the minute");
}

#[tokio::test]
async fn connect_ends_when_its_client_leaves_before_the_handshake() {
    let shop = Shop::with("").await;
    shop.run(&["connect", &format!("{}/mcp", shop.inbox.url)]).await.ok();
}
