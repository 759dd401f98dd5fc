//! A held call as an MCP task, and the answers that every other client gets.

use crate::support::*;

async fn start(client: &WebClient, arguments: Value) -> Value {
    let call = json!({"name": "create_refund", "arguments": arguments});
    client.respond_to("tools/call", call).await["result"].take()
}

async fn hold(client: &WebClient, capture: &str, value: &str) -> String {
    let task = start(client, refund(capture, value)).await;
    assert_eq!([&task["resultType"], &task["status"]], ["task", "working"], "{task}");
    task["taskId"].as_str().unwrap().to_owned()
}

async fn ask(client: &WebClient, method: &str, id: &str) -> Value {
    client.respond_to(method, json!({"taskId": id, "inputResponses": {}})).await
}

async fn until_task(client: &WebClient, id: &str, status: &str) -> Value {
    until(&format!("{id} is {status}"), async || {
        Some(ask(client, "tasks/get", id).await["result"].take())
            .filter(|it| it["status"] == status)
    })
    .await
}

#[tokio::test]
async fn a_task_outlives_its_gateway_and_ends_with_what_was_paid() {
    let shop = Shop::with(BANDS).await;
    let key = shop.add_agent("support").await;
    let mut first = shop.serve_http(&[]).await;
    let client = WebClient::stateless(&first.url, &key).with_tasks();
    assert_eq!(start(&client, refund(LAMP, "5.00")).await["resultType"], "complete");
    let id = hold(&client, CHAIR, "80.00").await;
    assert_eq!(hold(&client, CHAIR, "80.00").await, id);
    let code = shop.inbox.code("approval_requested", &id, 0).await;
    let answers = json!({"taskId": id, "inputResponses": {"yes": {"action": "accept", "content": {"code": code}}}});
    assert_eq!(
        client.respond_to("tasks/update", answers).await["result"]["resultType"],
        "complete"
    );
    first.process.kill().await.unwrap();

    let second = shop.serve_http(&[]).await;
    let client = WebClient::stateless(&second.url, &key).with_tasks();
    assert_eq!(ask(&client, "tasks/get", &id).await["result"]["status"], "working");
    assert_eq!(shop.show(&id).await["status"], "awaiting_approval");
    shop.run(&["approve", &id, "--code", &code, "--amount", "50"]).await.ok();
    let done =
        Answer::new(&until_task(&client, &id, "completed").await).is("confirmed").says("50.00 USD");
    assert_eq!(done.result["_meta"]["countersign/intent"]["lowered_from"], "80.00 USD");
    assert!(!done.is_error);

    assert_eq!(ask(&client, "tasks/cancel", &id).await["result"]["resultType"], "complete");
    assert_eq!(ask(&client, "tasks/get", &id).await["result"]["status"], "completed");
    assert_eq!(start(&client, refund(CHAIR, "80.00")).await["resultType"], "complete");
    assert_eq!(shop.paypal.refunds().await, ["5.00", "50.00"]);
}

#[tokio::test]
async fn a_task_says_who_declined_and_can_be_cancelled_while_it_waits() {
    let shop = Shop::with(BANDS).await;
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    let client = WebClient::stateless(&gateway.url, "").with_tasks();
    let denied = hold(&client, CHAIR, "80.00").await;
    shop.run(&["deny", &denied, "--reason", "Ask for a photo"]).await.ok();
    let end = Answer::new(&until_task(&client, &denied, "completed").await);
    assert!(end.is("denied").says("operator").says("Ask for a photo").is_error);

    let withdrawn = hold(&client, DESK, "90.00").await;
    ask(&client, "tasks/cancel", &withdrawn).await;
    until_task(&client, &withdrawn, "cancelled").await;
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn a_task_whose_outcome_is_unknown_goes_on_and_cannot_be_cancelled() {
    let shop = Shop::with_stock_server(BANDS).await;
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    let client = WebClient::stateless(&gateway.url, "").with_tasks();
    let id = hold(&client, CHAIR, "80.00").await;
    shop.paypal.on_next_refund(json!({"reject": 500})).await;
    shop.approve(&id).await.ok();
    shop.until_status(&id, "unknown").await;
    ask(&client, "tasks/cancel", &id).await;
    let task = ask(&client, "tasks/get", &id).await["result"].take();
    assert_eq!(task["status"], "working");
    assert_has(task["statusMessage"].as_str().unwrap(), "no longer be cancelled");
    shop.run(&["resolve", &id, "confirmed"]).await.ok();
    until_task(&client, &id, "completed").await;
    assert_eq!(shop.paypal.writes().await.len(), 1);
}

#[tokio::test]
async fn only_its_own_agent_and_customer_reach_a_task() {
    let shop = Shop::with(BANDS).await;
    let key_for = async |customer| {
        shop.run(&["agent", "add", "support", "--customer", customer]).await.ok().out
    };
    let (own, neighbour) =
        (key_for("buyer2@example.com").await, key_for("buyer1@example.com").await);
    let other = shop.add_agent("other").await;
    let gateway = shop.serve_http(&[]).await;
    let client = WebClient::stateless(&gateway.url, own.trim()).with_tasks();
    let id = hold(&client, CHAIR, "80.00").await;
    let unknown = ask(&client, "tasks/get", "cs_0000000000000000").await["error"].take();
    assert_eq!(unknown["code"], -32602);
    assert_eq!(ask(&client, "tasks/get", "x").await["error"], unknown);
    for key in [neighbour.trim(), &other] {
        for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
            assert_eq!(ask(&client.with_key(key), method, &id).await["error"], unknown, "{method}");
        }
    }
    assert_eq!(shop.show(&id).await["status"], "awaiting_approval");
}

#[tokio::test]
async fn no_task_goes_to_a_client_that_did_not_ask_or_to_an_agent_for_which_they_are_off() {
    let shop = Shop::with(&format!("{BANDS}[tasks]\noff_for = 'blocking-*'")).await;
    let (plain, blocking) = (shop.add_agent("support").await, shop.add_agent("blocking-sdk").await);
    let gateway = shop.serve_http(&[]).await;
    let client = WebClient::stateless(&gateway.url, &plain);
    let id = client.call("create_refund", refund(CHAIR, "80.00")).await.held().id;
    assert_eq!(ask(&client, "tasks/get", &id).await["error"]["code"], -32021);
    client
        .with_key(&blocking)
        .with_tasks()
        .call("create_refund", refund(DESK, "90.00"))
        .await
        .held();
}

#[tokio::test]
async fn a_model_is_told_how_long_to_wait_and_then_to_stop() {
    let shop = Shop::with(BANDS).await;
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    let mut client = WebClient::stateless(&gateway.url, "");
    let id = client
        .call("create_refund", refund(CHAIR, "80.00"))
        .await
        .held()
        .says("wait_seconds 4 ")
        .id;
    shop.until_logged("code_sent").await;
    client.name = "claude-code";
    let mut is_told_to_poll = Vec::new();
    for _ in 0..4 {
        let status = client.call("countersign_status", json!({"id": id})).await.held();
        assert!(!status.is_error && status.text.len() < 200 && !status.text.contains('\n'));
        is_told_to_poll.push(status.text.contains("wait_seconds 50"));
    }
    assert_eq!(is_told_to_poll, [true, true, false, false]);
}

#[tokio::test]
async fn a_first_success_states_its_amount_and_id_and_the_list_can_be_narrowed() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let paid = agent.call("create_refund", with(refund(CHAIR, "15"), "reference", "T-7")).await;
    let ours = paid.result["content"][1]["text"].as_str().unwrap();
    for part in ["15.00 USD", &paid.id, paid.json()["id"].as_str().unwrap()] {
        assert_has(ours, part);
    }
    let held = agent.refund(CHAIR, "80.00").await.held();
    let other = agent.refund(LAMP, "5.00").await;
    let filters = [
        (json!({"payment": format!(" {} ", CHAIR.to_lowercase())}), vec![&held.id, &paid.id]),
        (json!({"status": "confirmed"}), vec![&other.id, &paid.id]),
        (json!({"payment": CHAIR, "status": "Confirmed"}), vec![&paid.id]),
        (json!({"payment": DESK}), vec![]),
    ];
    for (filter, expected) in filters {
        let listed = agent.call("countersign_list", &filter).await.json();
        let ids = Vec::from_iter(listed["intents"].as_array().unwrap().iter().map(|it| &it["id"]));
        assert_eq!(json!(ids), json!(expected), "{filter}");
    }
    assert!(
        agent.call("countersign_list", json!({"status": "paid"})).await.says("confirmed").is_error
    );
    assert!(shop.paypal.writes().await.iter().all(|write| !write.to_string().contains("T-7")));
}

#[tokio::test]
async fn tools_are_listed_while_the_child_starts_and_a_call_waits_for_it() {
    let shop = Shop::with("").await;
    let start = format!(
        "until [ -e go ]; do sleep 0.05; done; exec node {} $(cat go)",
        script("fixture/server.js")
    );
    shop.configure_only(&format!(
        "[upstreams.slow]\nreads = '*'\npins = false\ncommand = {}",
        json!(["sh", "-c", start])
    ));
    shop.write("go", "older");
    let first = shop.agent().await;
    let listed = first.tools().await;
    first.call("test_simple_text", json!({})).await;
    first.disconnect().await;

    std::fs::remove_file(shop.path("go")).unwrap();
    let second = Agent::start(&mut shop.service(&["serve"])).await;
    let mut call = second.send("tools/call", json!({"name": "test_simple_text"})).await;
    assert_eq!(second.tools().await, listed);
    assert!(call.try_recv().is_err());
    // The child comes up with other tools, so the call meets those and the client is told.
    shop.write("go", "stripe");
    assert_eq!(call.await.unwrap()["error"]["code"], -32602);
    until("the change is announced", async || {
        second.transcript().contains("tools/list_changed").then_some(())
    })
    .await;
    assert_ne!(second.tools().await, listed);
}

/// Stands for a person who says yes to every call but those that are meant to take long.
async fn approve_quick_calls(shop: &Shop) {
    for count in 0.. {
        let asked =
            || shop.inbox.all().into_iter().filter(|it| it.json["event"] == "approval_requested");
        let notice = until("a call is held", async || asked().nth(count)).await.json;
        if notice["arguments"]["seconds"].as_u64().is_none_or(|seconds| seconds < 10) {
            shop.approve(notice["id"].as_str().unwrap()).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Node 22, named by NODE22"]
async fn the_conformance_suites_scenarios_for_a_servers_own_tasks_pass() {
    // Two checks do not apply: a held call's task is never `failed`, and never asks for input.
    let scenarios: [(_, &[&str]); 6] = [
        ("lifecycle", &["sep-2663-tasks-get-status-failed"]),
        ("capability-negotiation", &[]),
        ("wire-fields", &[]),
        ("request-state-removal", &[]),
        ("request-headers", &[]),
        ("dispatch-and-envelope", &["tasks-result-type-complete-on-non-task-responses"]),
    ];
    let shop = Shop::with("").await;
    let rules = "reads = '*'\n[[rules]]\ntool = ['slow_compute', '*_job']\naction = 'ask'\n";
    shop.configure_only(&(fixture_table("fixture", "tasks") + rules));
    let gateway = shop.serve_http(&["--agent", "suite"]).await;
    let run_all = async {
        for (name, not_applying) in scenarios {
            let mut suite = tokio::process::Command::new(
                std::env::var("NODE22").expect("NODE22 names a Node.js 22"),
            );
            suite.arg(script("../../node_modules/@modelcontextprotocol/conformance/dist/index.js"));
            suite.args([
                "server",
                "--url",
                &gateway.url,
                "--scenario",
                &format!("tasks-{name}"),
                "-o",
                name,
            ]);
            let ran = Ran::of(suite.current_dir(shop.path(""))).await;
            let folder =
                std::fs::read_dir(shop.path(name)).unwrap().next().unwrap().unwrap().path();
            let checks: Vec<Value> =
                serde_json::from_slice(&std::fs::read(folder.join("checks.json")).unwrap())
                    .unwrap();
            let with_status = |status| {
                Vec::from_iter(
                    checks.iter().filter(|it| it["status"] == status).map(|it| &it["id"]),
                )
            };
            assert_eq!(json!(with_status("FAILURE")), json!(not_applying), "{name}: {}", ran.out);
            assert!(!with_status("SUCCESS").is_empty(), "{name}: {}", ran.out);
        }
    };
    tokio::select! {
        () = run_all => {}
        () = approve_quick_calls(&shop) => {}
    }
}
