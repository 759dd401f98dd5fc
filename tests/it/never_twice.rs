//! Sequences in which a wrong belief about an earlier call would pay it again.

use reqwest::Method;

use crate::support::*;

const PAY: &str = "[[rules]]\ntool = \"pay\"\naction = \"allow\"\n";

pub fn keyed(capture: &str, value: &str, key: &str) -> Value {
    with(refund(capture, value), "idempotency_key", key)
}

/// A server with no idempotency key, which writes each payment down before it does anything else.
async fn shop_with_a_plain_server(kind: &str, more: &str) -> Shop {
    let shop = Shop::with("").await;
    shop.configure_only(&(fixture_table("bank", kind) + more));
    shop
}

impl Shop {
    async fn declare_failed(&self, id: &str) {
        self.run(&["resolve", id, "failed"]).await.exits(1);
        let code = self.inbox.code("resolution_requested", id, 0).await;
        self.run(&["resolve", id, "failed", "--code", &code]).await.ok();
    }

    /// Changes one field of the simulator's nth refund.
    async fn edit_refund(&self, n: usize, field: &str, value: &str) {
        let record = with(self.paypal.records("refunds").await.remove(n), field, value);
        let path = format!("records/refunds/{}", record["id"].as_str().unwrap());
        self.paypal.control(Method::PUT, &path, record).await;
    }
}

#[tokio::test]
async fn an_earlier_failed_refund_does_not_settle_a_later_call() {
    let shop = Shop::with(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.set("listing_lag_seconds", 100).await;
    shop.paypal.on_next_refund(json!("pending")).await;
    let first = agent.call("create_refund", keyed(LAMP, "10.00", "first")).await.is("pending");
    shop.edit_refund(0, "status", "FAILED").await;
    agent.until_status(&first.id, "failed").await;

    shop.paypal.on_next_refund(json!("lose_reply")).await;
    shop.paypal.inject("POST */refund", json!({"reject": 503}), 1000).await;
    let second = agent.call("create_refund", keyed(LAMP, "10.00", "second")).await.is("unknown");
    // The order now lists the first refund, and not yet the second.
    let earlier = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(101);
    shop.edit_refund(0, "create_time", &format!("{earlier:.0}")).await;
    let resends = shop.events("resent").await.len();
    until("the list has been weighed", async || {
        (shop.events("resent").await.len() >= resends + 2).then_some(())
    })
    .await;

    let retry = agent.call("create_refund", keyed(LAMP, "10.00", "second")).await.is("unknown");
    assert_eq!(retry.id, second.id);
    let made = shop.paypal.records("refunds").await;
    assert_eq!(Vec::from_iter(made.iter().map(|it| &it["status"])), ["FAILED", "COMPLETED"]);
}

#[tokio::test]
async fn no_error_of_the_protocol_proves_that_a_write_failed() {
    let budget = "[[budgets]]\nwindow = \"24h\"\ncalls = 6\nover = \"refuse\"";
    let shop = shop_with_a_plain_server("stateless", &format!("{PAY}{budget}")).await;
    let gateway = shop.serve_http(&["--agent", "a"]).await;
    let agent = WebClient::stateless(&gateway.url, "");
    let errors = [-32700, -32600, -32601, -32602, -32603];
    let errors = errors.map(|code| json!({"then": "error", "code": code}));
    for arguments in errors.into_iter().chain([json!({"then": "ask"})]) {
        for _ in 0..3 {
            let answer = agent.exchange(json!({"name": "pay", "arguments": arguments})).await;
            assert_eq!(answer[0]["result"]["_meta"]["countersign/intent"]["status"], "unknown");
        }
    }
    agent.call("pay", json!({})).await.is("refused");
    assert_eq!(shop.payments().len(), 6);
}

#[tokio::test]
async fn a_key_is_answered_by_whichever_of_its_calls_paid() {
    let shop = shop_with_a_plain_server("older", &format!("timeout = \"2s\"\n{PAY}")).await;
    let agent = shop.agent().await;
    let call = |key: &str| json!({"then": "wait", "ticket": key, "idempotency_key": key});
    let mut calls = Vec::new();
    for key in ["cancelled", "approved"] {
        let first = agent.call("pay", call(key)).await.is("unknown").id;
        shop.declare_failed(&first).await;
        calls.push((key, first, agent.call("pay", call(key)).await.held().id));
    }
    shop.write("released", "");

    for (key, first, retry) in calls {
        agent.until_status(&first, "confirmed").await;
        assert_eq!(agent.call("pay", call(key)).await.is("confirmed").id, first);
        if key == "approved" {
            shop.approve(&retry).await;
            let refused = shop.until_status(&retry, "refused").await;
            assert_has(refused["findings"].to_string(), &format!("key:{first}"));
        } else {
            agent.call("countersign_cancel", json!({"id": retry})).await.is("cancelled");
        }
        assert_eq!(agent.call("pay", call(key)).await.is("confirmed").id, first);
    }
    assert_eq!(shop.payments().len(), 2);
}

#[tokio::test]
async fn after_a_clean_stop_the_one_file_is_the_whole_ledger() {
    let shop = shop_with_a_plain_server("older", PAY).await;
    let call = |n: usize| json!({"ticket": n, "idempotency_key": n.to_string()});
    let move_the_file_alone = || {
        shop.write("countersign.db", std::fs::read(shop.path("countersign.db")).unwrap());
        for end in ["-wal", "-shm"] {
            let _ = std::fs::remove_file(shop.path(&format!("countersign.db{end}")));
        }
    };
    for (round, stop) in ["stdin", "TERM", "INT"].into_iter().enumerate() {
        let agent = shop.agent().await;
        // With another connection open, SQLite would not empty its log by itself.
        let reader = shop.database().await;
        reader.text("SELECT hash FROM head").await;
        for n in 0..(round + 1) * 5 {
            assert_eq!(agent.call("pay", call(n)).await.is("confirmed").replayed, n < round * 5);
        }
        match stop {
            "stdin" => agent.disconnect().await,
            name => {
                signal(agent.pid, name);
                until("it has stopped", async || (!is_alive(agent.pid)).then_some(())).await;
            }
        }
        move_the_file_alone();
    }
    shop.run(&["halt"]).await.ok();
    move_the_file_alone();

    let agent = shop.agent().await;
    assert!(agent.call("pay", call(14)).await.replayed);
    agent.call("pay", call(15)).await.is("refused");
    assert_eq!(shop.payments().len(), 15);
}

#[tokio::test]
async fn a_gateway_whose_ledger_is_gone_or_replaced_stops_paying() {
    let harms = [
        "rm countersign.db*",
        "rm countersign.db-wal",
        "rm countersign.db-shm",
        "mv countersign.db elsewhere.db",
        "cp countersign.db copy && mv copy countersign.db",
        ": > countersign.db",
        "cat backup.db > countersign.db",
        "dd if=backup.db of=countersign.db conv=notrunc",
        "dd if=older.db of=countersign.db conv=notrunc",
    ];
    for harm in harms {
        let shop = shop_with_a_plain_server("older", PAY).await;
        let (agent, call) = (shop.agent().await, json!({"idempotency_key": "k"}));
        // Each command that writes leaves the database file up to date as it ends.
        shop.add_agent("one").await;
        std::fs::copy(shop.path("countersign.db"), shop.path("older.db")).unwrap();
        agent.call("pay", &call).await.is("confirmed");
        shop.add_agent("two").await;
        agent.call("pay", json!({"idempotency_key": "j"})).await.held();
        shop.run(&["backup", "backup.db"]).await.ok();
        Ran::of(tokio::process::Command::new("sh").args(["-c", harm]).current_dir(shop.path("")))
            .await
            .ok();

        agent
            .call("pay", json!({"ticket": 2}))
            .await
            .says("Not sent")
            .says("stopped using the ledger");
        until("the log says so", async || {
            shop.read("gateway.log").contains("stopped using the ledger").then_some(())
        })
        .await;
        if harm.ends_with("-wal") {
            // The gateway still had the deleted log open, and saved what was in it.
            assert!(shop.agent().await.call("pay", &call).await.is("confirmed").replayed);
        }
        assert_eq!(shop.payments().len(), 1, "{harm}");
    }
}

#[tokio::test]
async fn a_gateway_whose_write_ahead_log_is_overwritten_stops_paying() {
    for (is_new, harm) in [(true, "empty"), (false, "empty"), (false, "older"), (false, "zeroed")] {
        let shop = shop_with_a_plain_server("older", PAY).await;
        if !is_new {
            shop.add_agent("one").await;
        }
        let (agent, log) = (shop.agent().await, shop.path("countersign.db-wal"));
        let older = std::fs::read(&log).unwrap();
        agent.call("pay", json!({"ticket": 1})).await.is("confirmed");
        let bytes = match harm {
            "empty" => Vec::new(),
            "older" => older,
            _ => vec![0; 1 << 23],
        };
        std::fs::write(&log, bytes).unwrap();
        agent.call("pay", json!({"ticket": 2})).await.says("stopped using the ledger");
        assert_eq!(shop.payments().len(), 1, "{harm}");
    }
}

#[tokio::test]
async fn a_gateway_whose_database_has_lost_its_commits_stops_paying() {
    let shop = shop_with_a_plain_server("older", PAY).await;
    let agent = shop.agent().await;
    agent.call("pay", json!({"ticket": 1})).await.is("confirmed");
    shop.sql(
        "BEGIN; DELETE FROM entries WHERE intent IS NOT NULL; DELETE FROM intents;
         UPDATE head SET seq = 2, hash = (SELECT hash FROM entries WHERE seq = 2); COMMIT",
    )
    .await;
    agent.call("pay", json!({"ticket": 1})).await.says("stopped using the ledger");
    assert_eq!(shop.payments().len(), 1);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_hung_child_is_dead_before_its_call_can_be_resolved() {
    // Only a child that holds the token could still pay.
    let mut shop = Shop::with_stock_server(BANDS).await;
    shop.upstream += "\ntimeout = \"2s\"";
    shop.configure(BANDS);
    let agent = shop.agent().await;
    let hung = agent.server().unwrap();
    // Its whole process group stops, with the watchdog that would otherwise kill it.
    children_of(agent.pid).iter().for_each(|(pid, _)| signal(*pid, "STOP"));
    let call = agent.begin_refund(refund(LAMP, "10.00")).await;
    let id = shop.until_logged("submitted").await["intent"].as_str().unwrap().to_owned();
    shop.run(&["halt"]).await.ok();

    Answer::new(&call.await.unwrap()).is("unknown");
    assert!(!is_alive(hung));
    shop.declare_failed(&id).await;
    until("another child answers", async || {
        (!agent.call("list_products", json!({})).await.is_error).then_some(())
    })
    .await;
    assert_eq!(shop.paypal.writes().await, Vec::<Value>::new());
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_read_finds_a_hung_child_too_and_a_slow_one_is_left_alone() {
    let shop = Shop::with_upstream("timeout = \"2s\"", BANDS).await;
    let agent = shop.agent().await;
    let child = agent.server().unwrap();
    shop.paypal.inject("GET */products", json!("hold"), 1).await;
    assert!(agent.call("list_products", json!({})).await.is_error);
    assert!(is_alive(child));

    signal(child, "STOP");
    assert!(agent.call("list_products", json!({})).await.is_error);
    assert!(!is_alive(child));
}

#[tokio::test]
async fn a_refund_that_is_found_after_it_was_declared_failed_raises_an_alert() {
    let shop = Shop::with_stock_server(BANDS).await;
    let agent = shop.agent().await;
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.on_next_refund(json!("lose_reply")).await;
    let lost = agent.call("create_refund", keyed(LAMP, "10.00", "k")).await.is("unknown").id;
    shop.declare_failed(&lost).await;

    shop.paypal.set("listing_lag_seconds", 0).await;
    agent.until_status(&lost, "confirmed").await;
    shop.inbox.nth("alert", &lost, 1).await;
    assert!(agent.call("create_refund", keyed(LAMP, "10.00", "k")).await.replayed);
    assert_eq!(shop.paypal.refunds().await, ["10.00"]);
}

#[tokio::test]
async fn an_approved_retry_is_refused_if_the_recheck_sees_the_first_refund() {
    let shop = Shop::with_stock_server(BANDS).await;
    let (agent, call) = (shop.agent().await, keyed(LAMP, "10.00", "k"));
    shop.paypal.set("listing_lag_seconds", 3600).await;
    shop.paypal.on_next_refund(json!("lose_reply")).await;
    let lost = agent.call("create_refund", &call).await.is("unknown").id;
    shop.declare_failed(&lost).await;
    let retry = agent.call("create_refund", &call).await.held().id;

    // Recovery is between two looks when the refund appears.
    shop.sql(&format!("UPDATE intents SET due_at = NULL WHERE id = '{lost}'")).await;
    shop.paypal.set("listing_lag_seconds", 0).await;
    shop.approve(&retry).await;
    let refused = shop.until_status(&retry, "refused").await;
    assert_has(refused["findings"].to_string(), &format!("key:{lost}"));
    assert_eq!(shop.paypal.refunds().await, ["10.00"]);
}
