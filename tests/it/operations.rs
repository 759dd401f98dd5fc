//! What whoever runs it relies on: probes, metrics, logs and a clean stop.

use crate::support::*;

pub async fn get(gateway: &Listening, path: &str) -> (u16, String) {
    let response = http().get(gateway.url.replace("/mcp", path)).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

pub async fn until_readiness(gateway: &Listening, word: &str) {
    until(&format!("/readyz says {word}"), async || {
        get(gateway, "/readyz").await.1.starts_with(word).then_some(())
    })
    .await;
}

#[tokio::test]
async fn metrics_count_verdicts_and_show_what_needs_attention() {
    let shop = Shop::with_stock_server(&format!("{BANDS}{NO_LIMITS}")).await;
    shop.inbox.answer_with(500);
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    let agent = WebClient::stateless(&gateway.url, "");
    agent.call("list_products", json!({})).await;
    for value in ["5.00", "5.00", "80.00", "900.00"] {
        agent.call("create_refund", refund(DESK, value)).await;
    }
    shop.paypal.on_next_refund(json!("lose_request")).await;
    agent.call("create_refund", refund(LAMP, "6.00")).await.is("unknown");
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);

    let is_old = |text: &String| {
        !text.contains("oldest_hold_seconds{} 0") && !text.contains("oldest_hold_seconds 0")
    };
    let metrics = until("the hold has an age", async || {
        Some(get(&gateway, "/metrics").await.1).filter(is_old)
    })
    .await
    .replace("{}", "");
    for line in [
        r#"calls_total{access="read",verdict="allow"} 1"#,
        r#"calls_total{access="write",verdict="allow"} 2"#,
        r#"calls_total{access="write",verdict="replay"} 1"#,
        r#"calls_total{access="write",verdict="ask"} 1"#,
        r#"calls_total{access="write",verdict="refuse"} 1"#,
        r#"upstream_seconds_count{upstream="paypal"} 3"#,
        r#"upstream_up{upstream="paypal"} 1"#,
        r#"outbox_depth{channel="webhook"} 2"#,
        "held 1",
        "unknown 1",
    ] {
        assert_has(&metrics, &format!("\ncountersign_{line}\n"));
    }
    for (name, value) in [
        ("x-forwarded-for", "192.0.2.1"),
        ("host", "rebound.example"),
        ("sec-fetch-site", "cross-site"),
    ] {
        let asked = http().get(gateway.url.replace("/mcp", "/metrics")).header(name, value);
        assert_eq!(asked.send().await.unwrap().status(), 401, "{name}");
    }
}

#[tokio::test]
async fn probes_follow_the_upstream_and_the_ledger_and_logs_can_be_json() {
    let mut shop = Shop::with("").await;
    shop.env =
        vec![("COUNTERSIGN_LOG_FORMAT", "json".into()), ("SCRAPER", "a-scraper-token".into())];
    shop.configure_only(
        "[http]\nmetrics_token = { env = \"SCRAPER\" }\n[upstreams.gone]\ncommand = [\"./absent\"]",
    );
    let broken = shop.serve_http(&[]).await;
    assert_eq!(get(&broken, "/healthz").await.0, 200);
    assert_eq!(get(&broken, "/readyz").await, (503, "no upstream is ready".to_owned()));
    assert_eq!(get(&broken, "/metrics").await.0, 401);
    let scraped = http().get(broken.url.replace("/mcp", "/metrics")).bearer_auth("a-scraper-token");
    assert_has(
        scraped.send().await.unwrap().text().await.unwrap(),
        "upstream_up{upstream=\"gone\"} 0",
    );
    drop(broken);

    shop.configure(BANDS);
    let gateway = shop.serve_http(&[]).await;
    until_readiness(&gateway, "ready").await;
    let lock = shop.lock_ledger().await;
    until_readiness(&gateway, "the ledger cannot be written").await;
    drop(lock);
    until_readiness(&gateway, "ready").await;
    let lines: Vec<Value> =
        shop.read("gateway.log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["level"] == "ERROR"
        && line["timestamp"].is_string()
        && line["message"].is_string()));
}

#[tokio::test]
async fn sigterm_turns_new_calls_away_and_answers_those_in_flight() {
    let shop = Shop::with(BANDS).await;
    let (mut gateway, local) = (shop.serve_http(&["--agent", "web"]).await, shop.agent().await);
    let remote = WebClient::stateless(&gateway.url, "");
    shop.paypal.inject("POST */refund", json!("hold"), 2).await;
    let over_stdio = local.begin_refund(refund(CHAIR, "6.00")).await;
    let stop = async {
        shop.paypal.until_writes(2).await;
        signal(local.pid, "TERM");
        signal(gateway.process.id().unwrap(), "TERM");
        until_readiness(&gateway, "stopping").await;
        remote.call("create_refund", refund(DESK, "7.00")).await.says("Not sent").says("stopping");
        shop.paypal.release().await;
    };
    let (over_http, ()) = tokio::join!(remote.call("create_refund", refund(LAMP, "5.00")), stop);

    over_http.is("confirmed");
    Answer::new(&over_stdio.await.unwrap()).is("confirmed");
    assert!(gateway.process.wait().await.unwrap().success());
    assert_eq!(shop.paypal.refunds().await.len(), 2);
}
