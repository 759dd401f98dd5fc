//! Keys, look-alikes and budgets outlive a change of credentials.

use crate::{never_twice::keyed, support::*};

/// The simulator's number for a merchant whose id it does not show.
const UNNAMED: u64 = 0;

impl Shop {
    async fn agent_with(&mut self, client_id: &str, merchant: u64) -> Agent {
        self.paypal.set("merchant", merchant).await;
        self.upstream = format!(
            "environment = \"sandbox\"\nclient_id = \"{client_id}\"\nclient_secret = {{ env = \"PATH\" }}"
        );
        self.configure(&format!(
            "{BANDS}[[budgets]]\nwindow = \"24h\"\namount = \"100 USD\"\nover = \"refuse\""
        ));
        self.agent().await
    }
}

/// Pays 20.00, and has 60.00 approved once the gateway has stopped. Returns that call's id.
async fn shop_under_old_credentials(merchant: u64) -> (Shop, String) {
    let mut shop = Shop::with("").await;
    let agent = shop.agent_with("old", merchant).await;
    agent.call("create_refund", keyed(LAMP, "20.00", "k")).await.is("confirmed");
    let held = agent.refund(CHAIR, "60.00").await.held().id;
    shop.inbox.code("approval_requested", &held, 0).await;
    agent.disconnect().await;
    shop.approve(&held).await.ok();
    (shop, held)
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn new_credentials_keep_the_books_and_a_yes_holds_only_for_a_proved_merchant() {
    for (before, after) in [(1, 1), (UNNAMED, UNNAMED), (UNNAMED, 1)] {
        let (mut shop, approved) = shop_under_old_credentials(before).await;
        let agent = shop.agent_with("new", after).await;
        if before == UNNAMED {
            shop.inbox.nth("approval_requested", &approved, 1).await;
            assert_eq!(shop.paypal.refunds().await, ["20.00"]);
            shop.approve_with_nth_code(&approved, 1).await.ok();
        }
        agent.until_status(&approved, "confirmed").await;

        assert!(agent.call("create_refund", keyed(LAMP, "20.00", "k")).await.replayed);
        agent.call("create_refund", keyed(LAMP, "20.00", "another")).await.held();
        agent.refund(DESK, "20.01").await.is("refused");
        assert_eq!(shop.paypal.refunds().await, ["20.00", "60.00"]);
    }
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn another_merchant_has_keys_and_budgets_of_its_own() {
    let (mut shop, approved) = shop_under_old_credentials(1).await;
    let agent = shop.agent_with("new", 2).await;
    agent.call("create_refund", keyed(DESK, "21.00", "k")).await.is("confirmed");
    let rest = agent.refund(DESK, "79.00").await.held().id;
    shop.approve(&rest).await.ok();
    agent.until_status(&rest, "confirmed").await;
    agent.status(&approved).await.is("approved");
    assert_eq!(shop.paypal.refunds().await, ["20.00", "21.00", "79.00"]);
}

#[tokio::test]
#[ignore = "slow, so .ci/run runs it"]
async fn an_unknown_call_is_looked_for_under_new_credentials_and_not_resent() {
    let mut shop = Shop::with("").await;
    let agent = shop.agent_with("old", UNNAMED).await;
    shop.paypal.on_next_refund(json!("hold")).await;
    agent.begin_refund(refund(LAMP, "5.00")).await;
    shop.paypal.until_writes(1).await;
    agent.crash().await;
    shop.sql("UPDATE processes SET lease_until = 0").await;

    let agent = shop.agent_with("new", UNNAMED).await;
    let retry = agent.refund(LAMP, "5.00").await;
    agent.until_status(&retry.id, "confirmed").await;
    assert_eq!(shop.paypal.writes().await.len(), 1);
}
