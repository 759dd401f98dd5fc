//! Sessions over HTTP and stdio: flawed requests, questions, cancelling and resuming.

use reqwest::RequestBuilder;

use crate::support::*;

const RULES: &str = "reads = [\"test_*\", \"echo\", \"strange\", \"hang\"]
    env = { HEADER_ARGUMENT = \"region\" }
    [[rules]]\ntool = \"*\"\naction = \"allow\"";

async fn serving(kind: &str) -> (Shop, Listening, String) {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", kind) + RULES));
    let (key, gateway) = (shop.add_agent("support").await, shop.serve_http(&[]).await);
    // Listing waits for the upstream to start.
    assert_eq!(WebClient::stateless(&gateway.url, &key).status_code().await, 200);
    (shop, gateway, key)
}

#[tokio::test]
async fn a_payment_whose_stream_breaks_is_answered_when_the_stream_is_resumed() {
    let (shop, gateway, key) = serving("older").await;
    let client = WebClient::open_session(&gateway.url, &key, "2025-11-25").await;
    let call = json!({"name": "pay", "arguments": {"then": "wait"}});
    let mut stream = client.request("tools/call", call).send().await.unwrap();
    let priming = String::from_utf8(stream.chunk().await.unwrap().unwrap().into()).unwrap();
    let last_id = priming.lines().find_map(|line| line.strip_prefix("id: ")).unwrap();
    until("it has arrived", async || shop.payments().pop()).await;
    drop(stream);
    shop.write("released", "");
    shop.until_logged("confirmed").await;
    // Answers that were delivered meanwhile do not push out the one that was not.
    for _ in 0..100 {
        client.call("echo", json!({})).await;
    }

    let (http, resuming) = client.post().header("last-event-id", last_id).build_split();
    let mut resuming = resuming.unwrap();
    *resuming.method_mut() = reqwest::Method::GET;
    let answer = next_message(&mut http.execute(resuming).await.unwrap()).await;
    Answer::new(&answer).is("confirmed");
    assert_eq!(shop.payments().len(), 1);
}

#[tokio::test]
async fn a_payment_with_a_flawed_request_is_not_made() {
    let (shop, gateway, key) = serving("older").await;
    let session = WebClient::open_session(&gateway.url, &key, "2025-11-25").await;
    let stateless = WebClient::stateless(&gateway.url, &key);
    let pay = |client: &WebClient| {
        client.request("tools/call", json!({"name": "pay", "arguments": {"region": "eu"}}))
    };
    let status = async |request: RequestBuilder| request.send().await.unwrap().status().as_u16();
    let replacing = |request: RequestBuilder, name: &'static str, value: &str| {
        request.headers([(name.parse().unwrap(), value.parse().unwrap())].into_iter().collect())
    };
    let echo = || stateless.request("tools/call", json!({"name": "echo"}));
    for (request, name, value, expected) in [
        (pay(&session), "host", "evil.example", 403),
        (pay(&session), "origin", "https://evil.example", 403),
        (pay(&session), "content-type", "text/plain", 415),
        (pay(&session), "mcp-protocol-version", "1999-01-01", 400),
        (pay(&session), "mcp-protocol-version", "2026-07-28", 400),
        (pay(&session), "mcp-session-id", "unknown", 404),
        (pay(&stateless), "mcp-param-region", "us", 400),
        (pay(&stateless), "x-no-region", "", 400),
        (echo(), "mcp-name", "pay", 400),
        (echo(), "mcp-method", "tools/list", 400),
        (echo(), "mcp-protocol-version", "2025-11-25", 400),
    ] {
        assert_eq!(status(replacing(request, name, value)).await, expected, "{name}: {value}");
    }
    assert_eq!(status(pay(&session).header("mcp-session-id", "second")).await, 400);
    let by_position =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": ["pay", {}]});
    assert_eq!(status(session.post().json(&by_position)).await, 400);
    let other = session.with_key(&shop.add_agent("other").await);
    assert_eq!(status(pay(&other)).await, 404);
    close(&session).await;
    assert_eq!(status(pay(&session)).await, 404);
    assert_eq!((shop.payments().len(), shop.events("read").await.len()), (0, 0));

    assert_eq!(status(pay(&stateless).header("mcp-param-region", "eu")).await, 200);
    assert_eq!(shop.payments()[0]["arguments"], json!({"region": "eu"}));
}

#[tokio::test]
async fn in_a_session_only_the_agent_that_was_asked_can_answer() {
    for kind in ["older", "stateless"] {
        let (shop, gateway, key) = serving(kind).await;
        let client = WebClient::open_session(&gateway.url, &key, "2025-11-25").await;
        let call = json!({"name": "test_elicitation", "arguments": {"message": "Who?"}});
        let mut stream = client.request("tools/call", call).send().await.unwrap();
        let question = next_message(&mut stream).await;
        assert_eq!(question["params"]["message"], "Who?");

        let other = client.with_key(&shop.add_agent("other").await);
        for (request, name, expected) in [
            (other.post(), "intruder", 404),
            (client.post().header("origin", "https://evil.example"), "stranger", 403),
            (client.post(), "asked", 202),
        ] {
            let result = json!({"action": "accept", "content": {"username": name}});
            let answer = json!({"jsonrpc": "2.0", "id": question["id"], "result": result});
            assert_eq!(request.json(&answer).send().await.unwrap().status(), expected);
        }
        let told = Answer::new(&next_message(&mut stream).await).json();
        assert_eq!(told["answer"]["content"]["username"], "asked");
    }
}

#[tokio::test]
async fn in_a_session_cancelling_ends_a_read_but_not_a_payment() {
    let (shop, gateway, key) = serving("older").await;
    let client = WebClient::open_session(&gateway.url, &key, "2025-11-25").await;
    let cancel = async || {
        client.post().json(&cancellation(1)).send().await.unwrap().error_for_status().unwrap();
    };
    let told = || shop.read("heard.log").matches("notifications/cancelled").count();

    let call = json!({"name": "hang", "_meta": {"progressToken": "t"}});
    let mut stream = client.request("tools/call", call).send().await.unwrap();
    assert_eq!(next_message(&mut stream).await["method"], "notifications/progress");
    cancel().await;
    assert!(messages_in(&stream.text().await.unwrap()).is_empty());
    until("the upstream is told", async || (told() == 1).then_some(())).await;

    let paying = client.exchange(json!({"name": "pay", "arguments": {"then": "wait"}}));
    let (messages, ()) = tokio::join!(paying, async {
        until("it has arrived", async || shop.payments().pop()).await;
        cancel().await;
    });
    assert!(messages.is_empty());
    shop.write("released", "");
    shop.until_logged("confirmed").await;
    assert_eq!((shop.payments().len(), told()), (1, 1));
}

#[tokio::test]
async fn over_stdio_messages_count_in_the_order_in_which_they_came() {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", "older") + RULES));
    let agent = shop.agent().await;
    agent.call("echo", json!({})).await;
    let request = |id, method, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    let lines = [
        cancellation(901),
        request(901, "tools/call", json!({"name": "pay"})),
        request(902, "logging/setLevel", json!({"level": "error"})),
        request(903, "tools/call", json!({"name": "test_tool_with_logging"})),
    ];
    agent.write(&lines.map(|it| it.to_string()).join("\n")).await;
    let has_answers = || ["paid", "logged"].iter().all(|it| agent.transcript().contains(it));
    until("both are answered", async || has_answers().then_some(())).await;
    assert_lacks(agent.transcript(), "notifications/message");
    assert_eq!(shop.payments().len(), 1);
}

/// The upstream's pipe does not say which of a client's calls a message belongs to.
#[tokio::test]
async fn a_clients_other_calls_do_not_change_which_log_lines_and_questions_it_gets() {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", "older") + RULES));
    let agent = shop.agent().await;
    let until_heard = async |part: &str, count| {
        let has_heard = || shop.read("heard.log").matches(part).count() == count;
        until("the upstream has heard them all", async || has_heard().then_some(())).await;
    };
    let log_lines = async |meta: Value| {
        let count = || agent.transcript().matches("notifications/message").count();
        let before = count();
        agent.request("tools/call", json!({"name": "test_tool_with_logging", "_meta": meta})).await;
        count() - before
    };
    let set_level = async |level| agent.request("logging/setLevel", json!({"level": level})).await;
    let hang = json!({"name": "hang", "_meta": {"progressToken": "t"}});
    for id in 901..=920 {
        let call = json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": hang});
        agent.write(&call.to_string()).await;
    }
    until_heard("\"hang\"", 20).await;

    set_level("error").await;
    assert_eq!(log_lines(json!({})).await, 0);
    let with_its_own_level = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/logLevel": "info",
    });
    assert_eq!(log_lines(with_its_own_level).await, 3);
    set_level("info").await;
    assert_eq!(log_lines(json!({})).await, 3);

    for id in 901..=920 {
        agent.write(&cancellation(id).to_string()).await;
    }
    until_heard("notifications/cancelled", 20).await;
    assert_eq!(log_lines(json!({})).await, 3);
    let _asking = agent.send("tools/call", json!({"name": "test_elicitation"})).await;
    let is_asked = || agent.transcript().contains("elicitation/create");
    until("the agent is asked", async || is_asked().then_some(())).await;
}

fn cancellation(id: u32) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

async fn close(session: &WebClient) {
    let (client, mut closing) = session.post().build_split();
    *closing.as_mut().unwrap().method_mut() = reqwest::Method::DELETE;
    client.execute(closing.unwrap()).await.unwrap().error_for_status().unwrap();
}

async fn next_message(stream: &mut reqwest::Response) -> Value {
    let mut text = String::new();
    loop {
        text += str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
        if let Some(message) = messages_in(&text).pop() {
            return message;
        }
    }
}
