//! A ledger that was deleted or rolled back does no harm.

use crate::support::*;

fn ticket() -> Value {
    with(refund(CHAIR, "20.00"), "idempotency_key", "ticket")
}

async fn pay_the_ticket(shop: &Shop) -> Answer {
    let agent = shop.agent().await;
    let answer = agent.call("create_refund", ticket()).await;
    agent.disconnect().await;
    answer
}

async fn hold(shop: &Shop, value: &str) -> (String, String) {
    let agent = shop.agent().await;
    let id = agent.refund(CHAIR, value).await.held().id;
    let code = shop.inbox.code("approval_requested", &id, 0).await;
    until("the code is logged", async || shop.events("code_sent").await.pop()).await;
    agent.disconnect().await;
    (id, code)
}

fn forget_the_head(shop: &Shop) {
    std::fs::remove_dir_all(shop.path("state")).unwrap();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_deleted_ledger_starts_halted_and_a_retry_pays_nothing_even_with_a_yes() {
    let shop = Shop::with(shipped_policy()).await;
    pay_the_ticket(&shop).await.is("confirmed");
    shop.delete_ledger();
    pay_the_ticket(&shop).await.is("refused");
    shop.run(&["check"]).await.exits(1).says("the ledger is behind").says("`resume`");
    assert_eq!(shop.events("restored").await.len(), 1);

    shop.resume().await;
    let retry = pay_the_ticket(&shop).await.held().id;
    let _worker = shop.worker();
    shop.approve(&retry).await;
    shop.until_status(&retry, "confirmed").await;
    shop.inbox.nth("alert", &retry, 0).await;
    assert_eq!(
        (shop.paypal.refunds().await, shop.paypal.writes().await.len()),
        (vec!["20.00".into()], 2)
    );
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn after_the_documented_restore_a_retry_goes_to_a_person() {
    let mut shop = Shop::with(shipped_policy()).await;
    shop.agent().await.disconnect().await;
    shop.run(&["backup", "old.db"]).await.ok();
    pay_the_ticket(&shop).await.is("confirmed");
    shop.restore("old.db").await;
    shop.paypal.set("reporting_lag_seconds", 0).await;
    shop.run(&["reconcile"]).await.exits(1);
    shop.resume().await;
    pay_the_ticket(&shop).await.held();
    assert_eq!(
        (shop.paypal.refunds().await, shop.events("restored").await.len()),
        (vec!["20.00".into()], 1)
    );
}

#[tokio::test]
async fn with_no_head_and_no_list_the_providers_key_still_holds_for_payouts_and_cards() {
    let shop = Shop::with("").await;
    let lithic = Simulator::start("lithic", &shop.path("")).await;
    shop.configure_rails(&lithic, "", "[[rules]]\ntool = \"*\"\naction = \"allow\"");
    for _ in 0..2 {
        let agent = shop.agent().await;
        let payout = agent.call("send_payment", purchase("payee", "printer", "20.00", "a")).await;
        agent.until_status(&payout.id, "confirmed").await;
        agent.call("request_card", purchase("vendor", "acme", "20.00", "b")).await.is("confirmed");
        agent.disconnect().await;
        shop.delete_ledger();
        forget_the_head(&shop);
    }
    assert_eq!(
        (shop.paypal.records("payouts").await.len(), lithic.records("cards").await.len()),
        (1, 1)
    );
}

#[tokio::test]
async fn only_a_command_that_says_so_makes_a_live_ledger() {
    let mut shop = Shop::with("").await;
    shop.env = vec![("COUNTERSIGN_AUDIT_KEY", "an-audit-key-for-tests".into())];
    shop.configure_only(&(fixture_table("bank", "older") + "environment = \"live\""));
    for command in ["worker", "check", "pending", "halt", "console"] {
        shop.run(&[command]).await.exits(2).says("init --ledger");
        assert!(!shop.path("countersign.db").exists(), "{command}");
    }
    shop.run(&["init", "--ledger"]).await.ok();
    shop.run(&["check"]).await.ok();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_copy_from_before_a_denial_does_not_pay_what_was_denied() {
    let shop = Shop::with(shipped_policy()).await;
    let (id, code) = hold(&shop, "80.00").await;
    shop.run(&["approve", &id, "--code", &code]).await.ok();
    let copy = shop.copy_ledger();
    shop.run(&["deny", &id]).await.ok();
    let newer = shop.copy_ledger();
    shop.put_back(&copy);
    shop.run(&["verify-log"]).await.exits(1);

    let agent = shop.agent().await;
    agent.status(&id).await.is("unknown");
    agent.refund(LAMP, "1.00").await.is("refused");
    agent.disconnect().await;
    assert!(shop.paypal.writes().await.is_empty());

    shop.put_back(&newer);
    let agent = shop.agent().await;
    agent.status(&id).await.is("denied");
    agent.refund(LAMP, "1.00").await.is("confirmed");
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn on_a_server_with_no_key_a_spent_code_and_a_retry_pay_nothing_after_a_rollback() {
    let shop = Shop::with_stock_server(shipped_policy()).await;
    let (id, code) = hold(&shop, "80.00").await;
    let copy = shop.copy_ledger();
    let agent = shop.agent().await;
    shop.run(&["approve", &id, "--code", &code]).await.ok();
    agent.until_status(&id, "confirmed").await;
    agent.disconnect().await;

    shop.put_back(&copy);
    shop.run(&["approve", &id, "--code", &code]).await.exits(1);
    shop.resume().await;
    assert!(shop.agent().await.refund(CHAIR, "80.00").await.replayed);
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn an_answer_with_another_amount_is_booked_as_the_provider_has_it() {
    let shop = Shop::with(shipped_policy()).await;
    let (id, code) = hold(&shop, "80.00").await;
    let copy = shop.copy_ledger();
    let agent = shop.agent().await;
    shop.run(&["approve", &id, "--code", &code]).await.ok();
    agent.until_status(&id, "confirmed").await;
    agent.disconnect().await;

    // As on another machine, which has never seen this ledger.
    shop.put_back(&copy);
    forget_the_head(&shop);
    let _worker = shop.worker();
    shop.run(&["approve", &id, "--code", &code, "--amount", "30"]).await;
    shop.approve_with_nth_code(&id, 1).await;
    assert_eq!(shop.until_status(&id, "confirmed").await["request"]["amount"], "80.00 USD");
    shop.inbox.nth("alert", &id, 0).await;
    assert_eq!(shop.paypal.refunds().await, ["80.00"]);
    shop.run(&["verify-log"]).await.ok();
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn a_shop_that_moves_to_another_machine_goes_on_at_once() {
    let (old, new) = (Shop::with(BANDS).await, Shop::with(BANDS).await);
    let id = pay_the_ticket(&old).await.is("confirmed").id;
    new.put_back(&old.copy_ledger());
    assert_eq!(pay_the_ticket(&new).await.id, id);
    new.agent().await.refund(LAMP, "1.00").await.is("confirmed");
}

#[tokio::test]
async fn an_old_copy_under_another_name_is_noticed_and_a_moved_ledger_is_not_halted() {
    let shop = Shop::with(BANDS).await;
    let (id, code) = hold(&shop, "80.00").await;
    shop.write("old.db", shop.copy_ledger());
    shop.run(&["deny", &id]).await.ok();
    shop.write("moved.db", shop.copy_ledger());
    let config = shop.read("gateway.toml");
    let tables = &config[config.find("[upstreams").unwrap()..];
    let point_at = |name| shop.write("gateway.toml", format!("[store]\nurl = '{name}'\n{tables}"));

    point_at("old.db");
    assert!(!shop.run(&["pending"]).await.ok().err.is_empty());
    shop.run(&["approve", &id, "--code", &code]).await.exits(1);
    assert_eq!(shop.show(&id).await["status"], "unknown");
    point_at("moved.db");
    shop.agent().await.refund(LAMP, "5.00").await.is("confirmed");
    assert_eq!(shop.paypal.refunds().await, ["5.00"]);
}
