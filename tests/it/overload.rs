//! A careless client meets a limit, and everyone else goes on. The benchmark measures the cost.

use std::process::Stdio;

use futures_util::future::{join_all, select_all};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::support::*;

fn long_refund(value: &str) -> Value {
    with(refund(DESK, value), "note_to_payer", "x".repeat(1_000_000))
}

#[tokio::test]
async fn a_message_of_two_million_values_is_answered_with_the_limit() {
    let shop = Shop::with(BANDS).await;
    let (agent, gateway) = tokio::join!(shop.agent(), shop.serve_http(&["--agent", "web"]));
    let zeros = format!("[{}0]", "0,".repeat(2_000_000));
    let params = format!(r#"{{"name":"create_refund","arguments":{{"capture_id":{zeros}}}}}"#);

    assert_has(agent.request("tools/call", &params).await["error"].to_string(), "50,000");
    let long = with(json!({}), "name", "x".repeat(17 << 20));
    assert_has(agent.request("tools/call", long).await["error"].to_string(), "16 MiB");
    let body =
        format!(r#"{{"jsonrpc":"2.0","method":"tools/call","params":{params},"id":"last"}}"#);
    let response = WebClient::stateless(&gateway.url, "").post().body(body).send().await.unwrap();
    assert_eq!(response.status(), 413);
    assert_eq!(response.json::<Value>().await.unwrap()["id"], "last");

    agent.refund(LAMP, "5.00").await.is("confirmed");
    assert_eq!(shop.paypal.writes().await.len(), 1);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_flood_of_refusals_is_logged_as_counts_and_still_trips_the_breaker() {
    let shop = Shop::with(&format!("{BANDS}[limits]\nbreaker = \"1h\"")).await;
    let (agent, other) = tokio::join!(shop.agent(), shop.agent_named("other"));
    for cents in 10..20 {
        agent.call("create_refund", long_refund(&format!("1.{cents}0"))).await.is("refused");
    }
    assert_ne!(agent.call("create_refund", long_refund("900.00")).await.is("refused").id, "");
    agent.refund(LAMP, "5.00").await.held();
    assert_ne!(other.call("create_refund", long_refund("1.000")).await.is("refused").id, "");
    agent.disconnect().await;

    let summaries = shop.events("summary").await;
    let counted: u64 = summaries.iter().map(|it| it["counts"]["refused"].as_u64().unwrap()).sum();
    assert_eq!((counted, shop.events("refused").await.len()), (8, 4));
    assert!(shop.paypal.writes().await.is_empty());
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
async fn lists_leave_long_arguments_out_and_the_intent_keeps_them() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    let held = agent.call("create_refund", long_refund("80.00")).await.held();
    let whole = &shop.run(&["pending", "--json"]).await.ok().json()[0];
    assert_eq!(whole["request"]["call"]["arguments"], long_refund("80.00"));

    shop.sql("UPDATE intents SET record = 'a list does not read this'").await;
    assert_eq!(agent.call("countersign_list", json!({})).await.json()["intents"][0]["id"], held.id);
}

#[tokio::test]
async fn a_client_that_never_reads_stderr_loses_log_lines_and_nothing_else() {
    let shop = Shop::with(BANDS).await;
    let noise = json!([
        "sh",
        "-c",
        "yes noise | head -n 50000 >&2; exec node \"$0\" older",
        script("fixture/server.js")
    ]);
    shop.configure(&format!("[upstreams.noisy]\ncommand = {noise}\n{BANDS}"));
    let mut command = shop.service(&["serve", "--http", "127.0.0.1:0", "--agent", "support"]);
    let gateway = Listening::start(command.stderr(Stdio::piped())).await;
    let has_dropped = regex::Regex::new("log_lines_dropped\\S* [1-9]").unwrap();
    until("lines are dropped", async || {
        let metrics = crate::operations::get(&gateway, "/metrics").await.1;
        (has_dropped.is_match(&metrics) && metrics.contains("upstream_up{upstream=\"paypal\"} 1"))
            .then_some(())
    })
    .await;

    let agent = WebClient::stateless(&gateway.url, "");
    agent.call("create_refund", refund(LAMP, "5.00")).await.is("confirmed");
    shop.run(&["halt"]).await.ok();
    agent.call("create_refund", refund(LAMP, "6.00")).await.is("refused");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn answers_that_pile_up_unread_are_dropped_and_each_request_still_gets_one() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("fixture", "older") + "reads = \"*\"\ntimeout = \"5m\""));
    let mut process =
        shop.service(&["serve"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "0"}});
    let request = |id, method, params| {
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string() + "\n"
    };
    let calls: String =
        (1..=16).map(|id| request(id, "tools/call", json!({"name": "big"}))).collect();
    let input = request(0, "initialize", hello) + &calls;
    process.stdin.as_mut().unwrap().write_all(input.as_bytes()).await.unwrap();
    until("answers are dropped", async || {
        shop.read("gateway.log").contains("dropped").then_some(())
    })
    .await;

    let (mut lines, mut dropped) = (BufReader::new(process.stdout.take().unwrap()).lines(), 0);
    for _ in 0..=16 {
        dropped += usize::from(lines.next_line().await.unwrap().unwrap().contains("64 MiB"));
    }
    assert!((1..=3).contains(&dropped), "{dropped}");
}

#[tokio::test]
async fn idle_connections_make_room_for_an_agent() {
    let shop = Shop::with(BANDS).await;
    let few_files = ["sh", "-c", "ulimit -n 256; exec \"$@\" 2>/dev/null", "sh"];
    let serve = ["serve", "--http", "127.0.0.1:0", "--agent", "support"];
    let gateway = Listening::start(&mut shop.command_under(&few_files, &serve)).await;
    let agent = WebClient::stateless(&gateway.url, "");
    shop.paypal.on_next_refund(json!("hold")).await;

    let crowd = async {
        shop.paypal.until_writes(1).await;
        let address = gateway.url.split('/').nth(2).unwrap();
        let mut idle = join_all((0..300).map(|_| TcpStream::connect(address))).await;
        agent.call("create_refund", refund(CHAIR, "6.00")).await.is("confirmed");
        // The oldest has been closed, while the call that is older still is not cut off.
        assert_eq!(idle[0].as_mut().unwrap().read(&mut [0]).await.unwrap(), 0);
        shop.paypal.release().await;
    };
    tokio::join!(agent.call("create_refund", refund(LAMP, "5.00")), crowd).0.is("confirmed");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn slow_reads_use_up_only_their_own_agents_share_of_reads() {
    let shop = Shop::with("").await;
    let allow = "reads = [\"hang\", \"echo\"]\ntimeout = \"5m\"\n[[rules]]\ntool = \"pay\"\naction = \"allow\"";
    shop.configure_only(&(fixture_table("fixture", "older") + allow + NO_LIMITS));
    let (greedy, other) = (shop.add_agent("greedy").await, shop.add_agent("other").await);
    let gateway = shop.serve_http(&[]).await;
    let [greedy, other] = [greedy, other].map(|key| WebClient::stateless(&gateway.url, &key));
    other.call("echo", json!({})).await;
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let most = rustix::process::Rlimit { current: files.maximum.map(|it| it.min(8192)), ..files };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, most).unwrap();

    let reads = (0..1025).map(|_| Box::pin(greedy.call("hang", json!({}))));
    let (refused, _, _hanging) = select_all(reads).await;
    refused.says("its share of reads");
    assert!(!other.call("echo", json!({})).await.is_error);
    other.call("pay", json!({"n": 1})).await.is("confirmed");
    greedy.call("pay", json!({"n": 2})).await.is("confirmed");
    assert_eq!(shop.payments().len(), 2);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_thousand_rules_are_reloaded_against_five_thousand_tools() {
    let shop = Shop::with("").await;
    let table =
        fixture_table("fixture", "older") + "env = { MORE_TOOLS = \"5000\" }\npins = false\n";
    shop.configure_only(&table);
    let agent = shop.agent().await;
    let rules: String = (4000..5000)
        .map(|n| format!("[[rules]]\ntool = \"more_{n}\"\naction = \"allow\"\n"))
        .collect();
    shop.configure_only(&(table + &rules));

    shop.until_logged("policy_changed").await;
    agent.call("more_4999", json!({})).await.is("confirmed");
    agent.call("more_3999", json!({})).await.held();
}
