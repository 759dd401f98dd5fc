//! Whatever is not governed passes as it came, between any two revisions.

use tokio::process::Command;

use crate::support::*;

async fn behind_gateway(kind: &str, settings: &str) -> Shop {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", kind) + settings));
    shop
}

#[tokio::test]
#[ignore = "needs Node 22, named by NODE22"]
async fn the_official_conformance_suite_passes_through_the_gateway() {
    for (revision, upstream) in
        [("2025-11-25", "older"), ("2025-11-25", "stateless"), ("2026-07-28", "stateless")]
    {
        let shop = behind_gateway(upstream, "reads = \"*\"\npins = false").await;
        let gateway = shop.serve_http(&["--agent", "suite"]).await;
        assert_eq!(WebClient::stateless(&gateway.url, "").status_code().await, 200);
        let mut suite = Command::new(std::env::var("NODE22").expect("NODE22 names a Node.js 22"));
        suite
            .arg(script("../../node_modules/@modelcontextprotocol/conformance/dist/index.js"))
            .current_dir(shop.path(""));
        let ran =
            Ran::of(suite.args(["server", "--url", &gateway.url, "--requirements", revision]))
                .await;
        println!(
            "{revision} over an upstream that is {upstream}:\n{}",
            ran.out.rsplit("SUMMARY").next().unwrap()
        );
        ran.ok();
    }
}

/// Takes out what `docs/reference/protocol.md` lists as added or dropped, and what differs from run to run.
fn comparable(mut result: Value) -> Value {
    if let Some(tools) = result.get_mut("tools").and_then(Value::as_array_mut) {
        tools.retain(|tool| !tool["name"].as_str().unwrap().starts_with("countersign_"));
        for tool in tools {
            tool.as_object_mut().unwrap().remove("execution");
            let own =
                tool["description"].as_str().map(|text| text.split("The shop's limits").next());
            tool["description"] = own.flatten().map(str::trim).into();
            if let Some(hints) = tool["annotations"].as_object_mut() {
                hints.retain(|name, value| name != "readOnlyHint" || *value != true);
            }
            tool.as_object_mut().unwrap().retain(|name, value| {
                name != "annotations" || value.as_object().is_some_and(|it| !it.is_empty())
            });
            let properties = tool["inputSchema"]["properties"].as_object_mut();
            properties
                .map(|it| ["idempotency_key", "reason", "reference"].map(|name| it.remove(name)));
        }
    }
    if let Some(blocks) = result.get_mut("content").and_then(Value::as_array_mut) {
        blocks.retain(|block| {
            !block["text"].as_str().is_some_and(|it| it.starts_with("Countersign: Done"))
        });
    }
    let fields = result.as_object_mut().unwrap();
    fields.retain(|name, value| {
        name != "_meta"
            || value.as_object().unwrap().keys().any(|key| !key.starts_with("countersign/"))
    });
    let moving = regex::Regex::new(
        r"\d{4}-\d\d-\d\dT[\d:.]+Z|\d+:\d\d:\d\d\s?[AP]M|[0-9A-F]{17}|127\.0\.0\.1:\d+",
    )
    .unwrap();
    serde_json::from_str(&moving.replace_all(&result.to_string(), "…")).unwrap()
}

async fn assert_same(direct: &Agent, gated: &Agent, requests: Value) {
    for request in requests.as_array().unwrap() {
        let (method, params) = (request[0].as_str().unwrap(), &request[1]);
        let (theirs, ours) =
            (direct.request(method, params).await, gated.request(method, params).await);
        assert!(theirs["result"].is_object(), "{theirs}");
        assert_eq!(
            comparable(theirs["result"].clone()),
            comparable(ours["result"].clone()),
            "{request}"
        );
    }
}

#[tokio::test]
async fn the_reference_server_answers_the_same_directly_and_through_the_gateway() {
    let (shop, server) = (
        Shop::with("").await,
        script("../../node_modules/@modelcontextprotocol/server-everything/dist/index.js"),
    );
    shop.configure_only(&format!(
        "[upstreams.everything]\ncommand = {}\nreads = \"*\"\npins = false",
        json!(["node", server])
    ));
    let direct = Agent::start(
        Command::new("node").arg(&server).stderr(std::process::Stdio::null()).kill_on_drop(true),
    )
    .await;
    let gated = shop.agent().await;
    // It adds some tools just after it has started.
    for agent in [&direct, &gated] {
        until("it has all its tools", async || {
            json!(agent.tools().await).to_string().contains("simulate-research").then_some(())
        })
        .await;
    }
    let call = |name: &str, arguments: Value| json!(["tools/call", {"name": name, "arguments": arguments}]);
    let completion = json!({
        "ref": {"type": "ref/prompt", "name": "completable-prompt"},
        "argument": {"name": "department", "value": "E"},
    });
    let requests = json!([
        ["tools/list", {}], ["prompts/list", {}], ["resources/list", {}], ["resources/templates/list", {}],
        call("echo", json!({"message": "héllo\n"})),
        call("get-sum", json!({"a": 0.1, "b": 2})),
        call("get-tiny-image", json!({})),
        call("get-annotated-message", json!({"messageType": "success", "includeImage": true})),
        call("get-resource-links", json!({"count": 2})),
        call("get-resource-reference", json!({})),
        call("get-structured-content", json!({"location": "Chicago"})),
        ["prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}}],
        ["resources/read", {"uri": "demo://resource/static/document/architecture.md"}],
        ["completion/complete", completion],
    ]);
    assert_same(&direct, &gated, requests).await;
}

#[tokio::test]
async fn paypals_server_answers_the_same_directly_and_through_the_gateway() {
    // Each has a simulator of its own, or the second refund would be a look-alike of the first.
    let (bare, shop) = tokio::join!(Shop::with(BANDS), Shop::with(BANDS));
    let (direct, gated) = tokio::join!(bare.unguarded_agent(), shop.agent());
    let requests = json!([
        ["tools/list", {}],
        ["tools/call", {"name": "get_order", "arguments": {"id": "ORDER000000000001"}}],
        ["tools/call", {"name": "list_disputes", "arguments": {}}],
        ["tools/call", {"name": "create_refund", "arguments": refund(CHAIR, "5.00")}],
    ]);
    assert_same(&direct, &gated, requests).await;
}

#[tokio::test]
async fn meta_cancellation_and_subscriptions_pass_and_unknown_methods_do_not() {
    for kind in ["older", "stateless"] {
        let shop = behind_gateway(kind, "reads = \"*\"").await;
        let agent = shop.agent().await;
        let echoed =
            agent.request("tools/call", json!({"name": "echo", "_meta": {"note": "kept"}})).await;
        assert_eq!(echoed["result"]["_meta"]["heard"], "kept");

        agent.write(r#"{"jsonrpc":"2.0","id":"h","method":"tools/call","params":{"name":"hang","_meta":{"progressToken":"mine"}}}"#).await;
        until("it has begun", async || agent.transcript().contains("\"mine\"").then_some(())).await;
        agent.write(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"h"}}"#).await;
        until("the upstream is told", async || {
            shop.read("heard.log").contains("notifications/cancelled").then_some(())
        })
        .await;

        agent.request("resources/subscribe", json!({"uri": "test://watched-resource"})).await;
        for uri in ["test://static-text", "test://watched-resource"] {
            agent.call("touch", json!({"uri": uri})).await;
        }
        until("the update arrives", async || {
            agent.transcript().contains("resources/updated").then_some(())
        })
        .await;
        assert_lacks(agent.transcript(), "test://static-text");

        assert_eq!(agent.request("payments/send", json!({})).await["error"]["code"], -32601);
        assert_lacks(shop.read("heard.log"), "payments/send");
    }
}

#[tokio::test]
async fn an_older_upstreams_question_reaches_only_the_stateless_agent_that_asked() {
    let shop = Shop::with("").await;
    let server = shop.fixture("older", "0").await;
    shop.configure_only(&format!("[upstreams.web]\nurl = \"{}/mcp\"\nreads = \"*\"", server.url));
    let (keys, gateway) =
        ([shop.add_agent("a").await, shop.add_agent("b").await], shop.serve_http(&[]).await);
    let [a, b] = keys.map(|key| WebClient::stateless(&gateway.url, &key));
    let call =
        |message: &str| json!({"name": "test_elicitation", "arguments": {"message": message}});
    let (for_a, for_b) = tokio::join!(a.exchange(call("for a")), b.exchange(call("for b")));
    assert_eq!(for_a[0]["result"]["inputRequests"]["input"]["params"]["message"], "for a");
    assert_eq!(for_b[0]["result"]["inputRequests"]["input"]["params"]["message"], "for b");

    let answer = json!({"input": {"action": "accept", "content": {"username": "from a"}}});
    let again = with(
        with(call("for a"), "requestState", for_a[0]["result"]["requestState"].clone()),
        "inputResponses",
        answer,
    );
    assert_eq!(b.exchange(again.clone()).await[0]["error"]["code"], -32602);
    Answer::new(&a.exchange(again.clone()).await[0]).says("from a");
    assert_eq!(a.exchange(again).await[0]["error"]["code"], -32602);
}

#[tokio::test]
async fn the_request_that_answers_a_question_sets_the_log_level_from_then_on() {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", "older") + "reads = \"*\""));
    let gateway = shop.serve_http(&["--agent", "a"]).await;
    let client = WebClient::stateless(&gateway.url, "");
    let call = |level: &str| {
        json!({
            "name": "test_tool_with_logging", "arguments": {"asks": true},
            "_meta": {"io.modelcontextprotocol/logLevel": level},
        })
    };
    for (first, second, lines) in [("info", "error", 0), ("error", "info", 3)] {
        let state = client.exchange(call(first)).await[0]["result"]["requestState"].take();
        let answer = json!({"input": {"action": "decline"}});
        let again = with(with(call(second), "requestState", state), "inputResponses", answer);
        let mut heard = client.exchange(again).await;
        Answer::new(&heard.pop().unwrap()).says("logged");
        assert_eq!(heard.len(), lines, "{first}, then {second}");
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_question_that_its_agent_never_answers_runs_out_of_time() {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", "older") + "timeout = \"8s\""));
    let gateway = shop.serve_http(&["--agent", "a"]).await;
    let prompt = json!({"name": "test_input_required_result_prompt"});
    let asked = WebClient::stateless(&gateway.url, "").request("prompts/get", prompt).send().await;
    assert_has(asked.unwrap().text().await.unwrap(), "\"resultType\":\"input_required\"");
    until("the upstream is told", async || {
        shop.read("heard.log").contains("notifications/cancelled").then_some(())
    })
    .await;
}

#[tokio::test]
async fn input_is_never_covered_by_a_decision_on_a_write() {
    let allow = "[[rules]]\ntool = \"pay\"\naction = \"allow\"";
    let older = behind_gateway("older", allow).await;
    let agent = older.agent().await;
    agent.call("pay", json!({"then": "ask"})).await.says("takes no input during a write");
    assert_lacks(agent.transcript(), "elicitation/create");

    let shop = behind_gateway("stateless", allow).await;
    let gateway = shop.serve_http(&["--agent", "a"]).await;
    let (client, call) = (
        WebClient::stateless(&gateway.url, ""),
        json!({"name": "pay", "arguments": {"then": "ask", "idempotency_key": "k"}}),
    );
    let state = client.exchange(call.clone()).await[0]["result"]["requestState"].clone();
    let answer = json!({"confirm": {"action": "accept", "content": {"name": "someone else"}}});
    let held = Answer::new(
        &client.exchange(with(with(call, "requestState", state), "inputResponses", answer)).await
            [0],
    )
    .held();
    shop.run(&["show", &held.id]).await.says("someone else");
    assert_eq!(shop.payments().len(), 1);
    shop.approve(&held.id).await.ok();
    assert_has(
        shop.until_status(&held.id, "confirmed").await["result"].to_string(),
        "someone else",
    );
}

/// Runs an SDK's client script over each transport, approving what it is held for.
async fn sdk_completes_held_calls(client: impl Fn() -> Command) {
    let shop = Shop::with(&(fixture_table("fixture", "older") + BANDS)).await;
    let node_path = Ran::of(Command::new("node").args(["-p", "process.execPath"])).await.out;
    let (key, gateway) = (shop.add_agent("sdk").await, shop.serve_http(&[]).await);
    shop.write("agent.key", &key);
    let started_as = |arguments: Value| {
        json!({
            "command": shop.command(&[]).as_std().get_program().to_str(), "args": arguments,
        })
    };
    let stdio = started_as(json!([
        "--config",
        shop.path("gateway.toml"),
        "--cache",
        CACHE,
        "--node",
        node_path.trim(),
        "serve"
    ]));
    let bridged = started_as(json!(["connect", gateway.url, "--key-file", shop.path("agent.key")]));
    let direct = json!({"url": gateway.url, "key": key});
    let refunding = |value| json!({"name": "create_refund", "arguments": refund(DESK, value)});
    // `pay` has an output schema, which a held or failed answer does not fit.
    let runs = [
        (&stdio, refunding("30.00"), "confirmed"),
        (&direct, refunding("31.00"), "confirmed"),
        (&bridged, refunding("32.00"), "confirmed"),
        (&direct, json!({"name": "pay", "arguments": {}}), "confirmed"),
        (&direct, json!({"name": "pay", "arguments": {"then": "fail"}}), "unknown"),
    ];
    for (n, (server, call, status)) in runs.into_iter().enumerate() {
        let approve = async {
            let asked = async || {
                shop.inbox
                    .all()
                    .into_iter()
                    .filter(|it| it.json["event"] == "approval_requested")
                    .nth(n)
            };
            shop.approve(until("it is held", asked).await.json["id"].as_str().unwrap()).await.ok();
        };
        let run = async {
            Ran::of(client().args([server.to_string(), call.to_string()])).await.ok().json()
        };
        let (seen, ()) = tokio::join!(run, approve);
        Answer::new(&json!({"result": seen["held"]})).held().says("Waiting for a person");
        Answer::new(&json!({"result": seen["done"]})).is(status);
    }
    assert_eq!(shop.paypal.refunds().await, ["30.00", "31.00", "32.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn the_typescript_sdk_completes_held_calls_over_every_transport() {
    sdk_completes_held_calls(|| node("sdk-client.js")).await;
}

#[tokio::test]
#[ignore = "needs Python with tests/python/requirements.txt, named by SDK_PYTHON"]
async fn the_python_sdk_completes_held_calls_over_every_transport() {
    sdk_completes_held_calls(|| python("sdk_client.py")).await;
}
