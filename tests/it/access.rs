//! A proxy opens nothing, a halt always works, and an agent's calls are bounded before they cost anything.

use crate::support::*;

const PUBLIC: &str = "[http]\nurl = \"https://gateway.example.com\"\n";

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_halt_works_with_a_password_in_a_comment_and_without_the_audit_key() {
    let mut shop = Shop::live(BANDS).await;
    let agent = shop.agent().await;
    shop.write("gateway.toml", shop.read("gateway.toml") + "# postgres://shop:secret@db/ledger\n");
    let with_key = std::mem::take(&mut shop.env);
    shop.run(&["halt"]).await.ok();
    agent.refund(LAMP, "1.00").await.is("refused");
    assert!(shop.paypal.writes().await.is_empty());

    shop.env = with_key;
    shop.configure(BANDS);
    shop.until_logged("halted").await;
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_halt_reaches_the_running_gateway_whatever_has_become_of_store() {
    for edit in ["[store]\nurl = 'other.db'", "[store]\nurl = ", "[store]\nurll = 'countersign.db'"]
    {
        let shop = Shop::with(BANDS).await;
        let agent = shop.agent().await;
        shop.configure(&format!("{BANDS}\n{edit}"));
        shop.run(&["halt"]).await.ok().says("countersign.db");
        agent.refund(LAMP, "1.00").await.is("refused");
        assert!(shop.paypal.writes().await.is_empty());
    }
}

#[tokio::test]
async fn lifting_a_halt_and_clearing_a_breaker_each_leave_the_other() {
    let mut shop = Shop::with("").await;
    shop.channels.clear();
    shop.configure(BANDS);
    let agent = shop.agent().await;
    agent.refund(DESK, "900.00").await.is("refused");
    shop.run(&["halt", "--agent", "support"]).await.ok();
    shop.run(&["resume", "--agent", "support"]).await.ok();
    agent.refund(LAMP, "1.00").await.held();

    shop.run(&["halt", "--agent", "support"]).await.ok();
    shop.run(&["clear-breaker", "--agent", "support"]).await.ok();
    agent.refund(CHAIR, "2.00").await.is("refused");
    shop.run(&["resume", "--agent", "support"]).await.ok();
    agent.refund(CHAIR, "3.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["3.00"]);
}

#[tokio::test]
async fn a_gateway_with_no_keys_serves_nobody_through_a_proxy() {
    let shop = Shop::with(&format!("{BANDS}{PUBLIC}")).await;
    shop.run(&["serve", "--http", "127.0.0.1:0", "--agent", "support"]).await.exits(2);

    shop.configure(BANDS);
    let gateway = shop.serve_http(&["--agent", "support"]).await;
    let call = json!({"name": "create_refund", "arguments": refund(LAMP, "1.00")});
    let request = WebClient::stateless(&gateway.url, "none").request("tools/call", call);
    let answer = request.header("x-forwarded-for", "203.0.113.9").send().await.unwrap();
    assert!(answer.status().is_client_error());
    assert!(shop.paypal.writes().await.is_empty());
}

#[tokio::test]
async fn the_metrics_of_a_public_gateway_are_closed_to_what_looks_local() {
    for (table, status) in [("", 200), (PUBLIC, 401)] {
        let shop = Shop::with(table).await;
        let gateway = shop.serve_http(&[]).await;
        let answer = http().get(gateway.url.replace("/mcp", "/metrics")).send().await.unwrap();
        assert_eq!(answer.status(), status);
    }
}

#[tokio::test]
async fn a_public_address_with_a_path_does_not_load() {
    let shop = Shop::with("[http]\nurl = 'https://example.com/gateway'").await;
    shop.run(&["check"]).await.exits(2).says("under a path");
}

#[tokio::test]
async fn a_listed_page_may_call_from_a_browser_and_never_reaches_the_console() {
    let shop = Shop::with("[http]\norigins = ['https://App.example.com:443']").await;
    let gateway = shop.serve_http(&[]).await;
    let cases = [
        ("/mcp", "https://app.example.com", true),
        ("/mcp", "https://other.example.com", false),
        ("/console/queue", "https://app.example.com", false),
    ];
    for (path, origin, is_allowed) in cases {
        let preflight = http()
            .request(reqwest::Method::OPTIONS, gateway.url.replace("/mcp", path))
            .header("origin", origin)
            .header("access-control-request-method", "POST");
        let answer = preflight.send().await.unwrap();
        let allowed = answer.headers().contains_key("access-control-allow-origin");
        assert_eq!(allowed, is_allowed, "{path} from {origin}");
    }
}

#[tokio::test]
async fn the_rate_is_checked_before_paypal_is_asked_whose_payment_it_is() {
    let shop = Shop::with(&format!("{BANDS}[limits]\ncalls_per_minute = 5")).await;
    let serve = ["serve", "--agent", "support", "--customer", "nobody@example.com"];
    let agent = Agent::start(&mut shop.service(&serve)).await;
    let guesses = (0..40).map(|n| {
        let agent = &agent;
        async move { agent.refund(CHAIR, &format!("1.{n:02}")).await.is("refused") }
    });
    futures_util::future::join_all(guesses).await;
    let requests = shop.paypal.records("requests").await;
    let about_it = requests.iter().filter(|it| it["path"].as_str().unwrap().contains(CHAIR));
    assert_eq!(about_it.count(), 5);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn large_reads_cannot_fill_the_log() {
    let shop = Shop::with("").await;
    let agent = shop.agent().await;
    for n in 0..20 {
        agent
            .call("list_transactions", json!({"transaction_id": format!("{n}").repeat(450_000)}))
            .await;
    }
    assert!(shop.run(&["log", "--json"]).await.ok().out.len() < 6 << 20);
    assert!(!agent.call("list_products", json!({})).await.is_error);
}

#[tokio::test]
async fn prune_forgets_the_customer_of_an_expired_key() {
    let shop = Shop::with("").await;
    shop.run(&["agent", "add", "support", "--customer", "ann@example.com"]).await.ok();
    shop.sql("UPDATE short_keys SET expires_at = 1").await;
    shop.run(&["prune", "--before", "1s"]).await;
    let left = shop.database().await.text("SELECT CAST(COUNT(*) AS TEXT) FROM short_keys").await;
    assert_eq!(left, "0");
}

#[tokio::test]
async fn a_receiver_that_is_gone_gets_nothing_more_and_a_new_code_has_a_new_id() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    shop.inbox.answer_with(500);
    let id = agent.refund(CHAIR, "80.00").await.held().id;
    until("the first try fails", async || shop.inbox.refused().pop()).await;
    shop.inbox.answer_with(200);
    shop.approve(&id).await.ok();
    let first_try = &shop.inbox.refused()[0].headers["webhook-id"];
    assert!(shop.inbox.all().iter().all(|it| it.headers["webhook-id"] != first_try));

    shop.inbox.nth("intent_updated", &id, 0).await;
    shop.inbox.answer_with(410);
    let refused = shop.inbox.refused().len();
    let id = agent.refund(DESK, "80.00").await.held().id;
    until("a later try has failed too", async || {
        let sql = format!("SELECT CAST(MAX(attempts) AS TEXT) FROM outbox WHERE intent = '{id}'");
        (shop.database().await.text(&sql).await.parse::<u32>().unwrap() > 2).then_some(())
    })
    .await;
    assert_eq!(shop.inbox.refused().len(), refused + 1);
}
